"""``s(a)``, ``s(a, b)`` and ``.`` in a basis."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

import predlearn as pr
from predlearn.data.terms import parse, smooth_term


def basis(terms, loss="squared", penalty="auto", weights=None, **arguments):
    return pr.ERM({"basis": {"terms": terms, "weights": weights}}, loss, penalty, **arguments)


def table(rows=600, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.uniform(-2, 2, (rows, 3)), columns=["a", "b", "c"])
    return X.assign(g=random.choice(list("uvw"), rows)), random.normal(size=rows)


@pytest.mark.parametrize("penalty", [None, {"ridge": 0.1}, {"lasso": 0.05}])
def test_the_dot_is_the_linear_model(penalty):
    X, y = table(100)
    dot, linear = basis(["."], penalty=penalty).fit(X, y), pr.ERM(penalty=penalty).fit(X, y)
    assert dot.terms_ == linear.terms_
    assert dot.coef_ == pytest.approx(linear.coef_, abs=1e-7)
    assert basis(["g", ".", "a"], penalty=penalty).fit(X, y).coef_.shape == linear.coef_.shape


def test_an_unpenalized_curve_is_the_natural_cubic_spline():
    x, y = np.arange(8.0) ** 1.1, np.random.default_rng(0).normal(size=8)
    model, grid = basis(["s(x0)"], penalty=None).fit(x[:, None], y), np.linspace(0, x[-1], 50)
    assert model.predict(grid[:, None]) == pytest.approx(CubicSpline(x, y, bc_type="natural")(grid))


def test_a_rough_curve_does_not_swing_out_between_uneven_values():
    values = np.r_[0:4:0.02, 10, 20][[0, 1, 2, 3, 4, 100, 101, 102, 103, 200, 201]]
    x = np.repeat(values, 20)[:, None]
    y = np.repeat(np.arange(len(values)) % 2, 20)
    model = basis(["s(x0)"], penalty={"roughness": 1e-6}).fit(x, y)
    assert np.abs(model.predict(np.linspace(0, 20, 500)[:, None]) - 0.5).max() < 3


def test_a_strong_roughness_leaves_the_lines():
    X, y = table(200)
    stiff = basis(["s(a, b)"], penalty={"roughness": 1e9}).fit(X, y)
    assert stiff.predict(X) == pytest.approx(pr.OLS().fit(X[["a", "b"]], y).predict(X), abs=1e-6)


TRUTHS = {
    "s(a)": lambda X: np.sin(2 * X.a),
    "s(a, b)": lambda X: np.sin(X.a * X.b),
    "s(a, g)": lambda X: np.where(X.g == "u", X.a**2, np.sin(2 * X.a)),
    "s(g)": lambda X: 2.0 * (X.g == "v"),
}


@pytest.mark.parametrize("term", TRUTHS)
def test_a_tuned_term_recovers_the_truth_and_is_saved(term, tmp_path):
    (X, noise), (fresh, _) = table(), table(seed=1)
    model = basis([".", term]).fit(X, TRUTHS[term](X) + X.c + 0.2 * noise)
    assert np.std(model.predict(fresh) - TRUTHS[term](fresh) - fresh.c) < 0.09
    model.save(tmp_path / "model.safetensors")
    assert (pr.load(tmp_path / "model.safetensors").predict(fresh) == model.predict(fresh)).all()
    fitted = model.fitted_state()
    effect = fitted.hypothesis.effect(term, fitted.encoder.transform(fresh)).numpy()
    assert np.std(effect - TRUTHS[term](fresh)) < 0.1


@pytest.mark.parametrize("loss", ["huber", "absolute", "poisson", "logistic", "hinge"])
def test_every_kind_of_loss_is_solved_exactly(loss):
    X, noise = table(300)
    y = np.exp(np.sin(2 * X.a) + 0.2 * noise)
    y = np.digitize(y, [0.6, 1.6]) if loss in ("logistic", "hinge") else y
    model = basis(["s(a)"], loss, {"roughness": 1e-4}).fit(X, y)
    assert model.result_.status == "optimal"
    assert model.score(X, y) > 0.75


def test_weights_scale_the_roughness_of_their_term():
    X, y = table(200)
    one = basis(["s(a, b)"], penalty={"roughness": 0.02}).fit(X, y)
    doubled = dict.fromkeys(["s(a)", "s( b )", "s(b, a)"], 2.0)
    other = basis(["s(a, b)"], penalty={"roughness": 0.01}, weights=doubled).fit(X, y)
    assert other.predict(X) == pytest.approx(one.predict(X))
    ridge = basis(["."], penalty={"roughness": 0.1}, weights={".": 3.0}).fit(X, y)
    assert ridge.coef_ == pytest.approx(pr.OLS(0.3).fit(X, y).coef_)


def test_units_skew_and_gaps_do_not_hinder_a_curve():
    X, noise = table()
    truth = np.where(X.b > 1.5, 3.0, np.sin(2 * X.a))
    skewed = pd.DataFrame({"a": np.exp(3 * X.a).mask(X.b > 1.5)})
    fits = [
        basis(["s(a)"]).fit(own, truth + 0.2 * noise).predict(own)
        for own in (skewed, 1e6 * skewed + 5)
    ]
    assert np.std(fits[0] - truth) < 0.15
    assert fits[0] == pytest.approx(fits[1], abs=1e-6)


def test_many_levels_stay_sparse_and_give_the_dense_fit(monkeypatch):
    X, noise = table(1500)
    X["g"] = (np.arange(1500) % 150).astype(str) + "x"
    y = np.sin(2 * X.a) + noise
    model = basis([".", "s(a, g)"], penalty={"roughness": 0.01}, weights={"g": 1.0})
    dense = model.fit(X, y).predict(X)
    monkeypatch.setattr("predlearn.data.encoding._SMALL_ENTRIES", 0)
    assert model.fit(X, y).fitted_state().encoder.sparse
    assert model.predict(X) == pytest.approx(dense, abs=1e-5)


def test_a_smooth_model_is_differentiable_in_its_inputs():
    X, y = table(200)
    model = basis(["s(a, b)"], penalty={"roughness": 0.01}).fit(X[["a", "b"]], y)
    x = torch.tensor([[0.31, -0.72], [1.1, 0.4]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(model.fitted_state().hypothesis, x)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.text("as `,()[].1é", min_size=1), min_size=1, max_size=2, unique=True))
def test_any_column_names_can_be_written(names):
    assert parse(smooth_term(names), alone=True).names() == names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"terms": ["s(a) * b"]}, "whole term"),
        ({"terms": ["b + s(a)"]}, "whole term"),
        ({"terms": ["s(a, a)"]}, "two different"),
        ({"terms": ["s(a, b, c)"]}, "two different"),
        ({"terms": ["s(log(a))"]}, "one column"),
        ({"terms": ["s(aa)"]}, "column in the term"),
        ({"terms": ["s(a)"], "weights": {"s(b)": 1}}, "term in weights"),
        ({"terms": ["s(a)"], "weights": {"s(a)": -1}}, "at least 0"),
        ({"terms": ["a"], "offset": "s(b)"}, "whole term"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(pr.InputError, match=message):
        basis(**arguments).fit(*table(30))


def test_a_repeated_term_has_a_coefficient_each_time():
    X, y = table(50)
    twice = basis(["a", "a", "b"], penalty={"ridge": 0.1}).fit(X, y)
    assert twice.coef_ == pytest.approx(pr.OLS(0.1).fit(X[["a", "a", "b"]].to_numpy(), y).coef_)


def test_integer_weights_are_repeated_rows():
    X, noise = table(200)
    y, counts = np.sin(2 * X.a) + noise, np.random.default_rng(1).integers(0, 4, len(X))
    X = X.assign(a=np.exp(2 * X.a).mask(X.c > 1))
    model, rows = basis(["s(a, b)"], penalty={"roughness": 1e-3}), X.index.repeat(counts)
    weighted = model.fit(X, y, sample_weight=counts).predict(X)
    assert weighted == pytest.approx(model.fit(X.loc[rows], y[rows]).predict(X))


@pytest.mark.parametrize("values", [2, 3])
def test_a_far_code_does_not_merge_a_few_ordinary_values(values):
    z = np.r_[np.arange(120.0) % values, [99999] * 3]
    y = (z == 1) + 0.05 * np.random.default_rng(0).normal(size=len(z))
    assert basis(["s(x0)"]).fit(z[:, None], y).score(z[:, None], y) > 0.95


def test_a_far_value_does_not_choose_the_roughness():
    X, noise = table(300)
    truth, spoilt = X.a**2 + X.b * X.c, X.assign(b=X.b.mask(X.index == 0, 1e12))
    model = basis(["s(a)", "s(b, c)"]).fit(spoilt, truth + 0.3 * noise)
    assert np.std(model.predict(X) - truth) < 0.16


@pytest.mark.cuda
def test_smooth_terms_on_cuda_match_the_cpu():
    X, y = table(100)
    X["a"] = X.a.mask(X.c > 1)
    on_cpu, on_gpu = (
        basis([".", "s(a, g)"], penalty={"roughness": 0.01}, device=device).fit(X, y).predict(X)
        for device in ("cpu", "cuda")
    )
    assert on_gpu == pytest.approx(on_cpu, abs=1e-6)
