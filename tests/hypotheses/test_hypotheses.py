"""Hypotheses that are linear in their parameters, against other libraries and mathematics."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import make_smoothing_spline
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import PolynomialFeatures, scale
from sklearn.svm import SVC

import predlearn as pr
from predlearn.data.terms import parse


def curved(n=120, d=2, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(1, 5, size=(n, d))
    return X, np.sin(2 * X).sum(1) + 0.2 * random.normal(size=n)


def test_polynomial_coefficients_are_those_of_raw_monomials():
    X, y = curved(d=3)
    model = pr.ERM({"polynomial": {"degree": 3}}).fit(X, y)
    powers = PolynomialFeatures(3, include_bias=False)
    peer = LinearRegression(tol=1e-14).fit(powers.fit_transform(X), y)
    assert model.terms_ == [name.replace(" ", "*") for name in powers.get_feature_names_out()]
    np.testing.assert_allclose(model.coef_, peer.coef_, rtol=1e-6)
    assert model.intercept_ == pytest.approx(peer.intercept_)


def test_polynomial_penalty_acts_on_standardized_monomials_of_centred_features():
    X, y = curved()
    Z = scale(PolynomialFeatures(2, include_bias=False).fit_transform(X - X.mean(0)))
    model = pr.ERM("polynomial", penalty={"ridge": 0.1}).fit(X, y)
    np.testing.assert_allclose(model.predict(X), Ridge(0.1 * len(y)).fit(Z, y).predict(Z))


def test_polynomial_terms_skip_what_dummies_make_redundant():
    X = pd.DataFrame({"x": np.arange(30.0), "g": list("abc") * 10})
    terms = [
        pr.ERM({"polynomial": {"interactions": i}}).fit(X, X.x**2).terms_ for i in (True, False)
    ]
    assert terms[0] == ["x", "g[b]", "g[c]", "x^2", "x*g[b]", "x*g[c]"]
    assert terms[1] == ["x", "g[b]", "g[c]", "x^2"]


def test_a_huge_expansion_is_refused():
    with pytest.raises(pr.InputError, match="46,897,636,623,980 terms"):
        pr.ERM({"polynomial": {"degree": 10}}).fit(*curved(d=100))


def test_basis_recovers_engineered_features():
    random = np.random.default_rng(1)
    X = pd.DataFrame(random.uniform(1, 4, (80, 2)), columns=["a", "b c"]).assign(g=list("uv") * 40)
    a, b, v = X["a"], X["b c"], X["g"] == "v"
    columns = {
        "log(a)": np.log(a), "sqrt(`b c`)": b**0.5, "-a^2": -(a**2), "a**-1.5": a**-1.5,
        "a*`b c`": a * b, "a / (1 + `b c`)": a / (1 + b), "a > 2": a > 2, "b c": b, "g": v,
        "a * (g == 'u')": a * ~v,
    }  # fmt: skip
    y = 7 + sum(k * column for k, column in enumerate(columns.values(), 1))
    model = pr.ERM({"basis": {"terms": list(columns)}}).fit(X, y)
    np.testing.assert_allclose([model.intercept_, *model.coef_], [7, *range(1, 11)], rtol=1e-8)
    assert model.terms_[8] == "g[v]"


def test_basis_gives_each_level_a_slope_unless_a_common_one_is_there():
    X = pd.DataFrame({"x": np.arange(12.0), "g": list("uvw") * 4})
    y = X.x * X.g.map({"u": 1, "v": 2, "w": 4})
    np.testing.assert_allclose(pr.ERM({"basis": {"terms": ["x:g"]}}).fit(X, y).coef_, [1, 2, 4])
    np.testing.assert_allclose(
        pr.ERM({"basis": {"terms": ["x", "x:g"]}}).fit(X, y).coef_, [1, 1, 3]
    )


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("__import__('os')", "function"),
        ("lgo(x0)", "Did you mean 'log'"),
        ("x7", "column"),
        ("log(x0 - 3)", "not finite where x0 ="),
        ("(x0", "not closed"),
        ("2", "no column"),
        ("(" * 5000 + "x0", "more than 100 parts"),
    ],
    ids=range(7),
)
def test_a_bad_term_is_named(term, message):
    with pytest.raises(pr.InputError, match=message):
        pr.ERM({"basis": {"terms": [term]}}).fit(*curved())


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"()+-*/^:<>`'[]. 2xé", "==", "log", "'a'", "1e999"])).map("".join)
)
def test_the_term_parser_answers_or_raises_its_own_error(text):
    try:
        tree = parse(text)
    except pr.InputError:
        return
    assert tree.evaluate(lambda name: torch.ones(2), torch.ones(2)).shape == (2,)


@pytest.mark.parametrize("n", [5, 60, 500])
def test_spline_matches_scipy(n):
    random = np.random.default_rng(n)
    x = (np.arange(n) + random.uniform(0, 0.9, n)) * 10 / n
    y = np.sin(x) + 0.3 * random.normal(size=n)
    model = pr.ERM("spline", penalty={"roughness": 1e-3}, standardize=False).fit(np.c_[x], y)
    peer, grid = make_smoothing_spline(x, y, lam=1e-3 * n), np.linspace(x[0], x[-1], 77)
    np.testing.assert_allclose(model.predict(np.c_[grid]), peer(grid), atol=1e-6)
    for end, away in ((x[0], -4), (x[-1], 4)):
        assert model.predict([[end + away]])[0] == pytest.approx(
            peer(end) + away * peer(end, 1), abs=1e-5
        )


def test_first_derivative_spline_solves_its_tridiagonal_system():
    X, y = curved(40, 1)
    order = X[:, 0].argsort()
    x, y = X[order, 0], y[order]
    steps = np.diff(np.eye(40), axis=0)
    smoother = np.linalg.inv(np.eye(40) + 40 * 0.01 * steps.T @ (steps / np.diff(x)[:, None]))
    model = pr.ERM({"spline": {"derivative": 1}}, penalty={"roughness": 0.01}, standardize=False)
    fitted = model.fit(np.c_[x], y).predict(np.c_[[-9, *x, 99]])
    np.testing.assert_allclose(fitted, (smoother @ y)[[0, *range(40), -1]], atol=1e-9)
    assert model.edf_ == pytest.approx(smoother.trace())


@pytest.mark.parametrize(("knots", "edf"), [(4, 7), ([1, 2, 3, 4, 5], 9), (2, 3)])
def test_knots_set_the_size_of_an_unpenalized_spline(knots, edf):
    assert pr.ERM({"spline": {"knots": knots}}, penalty=None).fit(*curved()).edf_ == pytest.approx(
        edf
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"kernel": "rbf"}, {"kernel": "rbf"}),
        ({"kernel": "polynomial", "degree": 3, "gamma": 0.2}, {"kernel": "poly", "gamma": 0.2}),
        ({"kernel": "linear"}, {"kernel": "linear"}),
    ],
)
def test_kernel_ridge_matches_scikit_learn(ours, theirs):
    (X, y), new = curved(d=3), curved(d=3, seed=1)[0]
    model = pr.ERM(
        {"kernel": {**ours, "intercept": False}}, penalty={"ridge": 1e-3}, standardize=False
    )
    peer = KernelRidge(alpha=1e-3 * len(y), **theirs).fit(X, y)
    np.testing.assert_allclose(model.fit(X, y).predict(new), peer.predict(new), atol=1e-6)


def test_kernel_hinge_is_a_support_vector_machine():
    X, y = curved()
    model = pr.ERM("kernel", "hinge", {"ridge": 1e-3}).fit(X, y > 0)
    peer = SVC(C=1 / (2e-3 * len(y)), gamma=0.5, tol=1e-9).fit(scale(X), y > 0)
    np.testing.assert_allclose(
        model.decision_function(X), peer.decision_function(scale(X)), atol=1e-3
    )


def test_a_low_rank_kernel_is_stated_and_close():
    X, y = curved(600)
    exact, rough = (
        pr.ERM({"kernel": {"landmarks": m}}, penalty={"ridge": 1e-3}).fit(X, y) for m in (600, 100)
    )
    assert exact.result_.notes == []
    assert "low-rank" in rough.result_.notes[0]
    assert exact.objective_ <= rough.objective_ <= 1.01 * exact.objective_


@pytest.mark.parametrize(
    "hypothesis", ["spline", "kernel", {"basis": {"terms": ["sin(2*x0)", "sin(2*x1)"]}}], ids=str
)
@pytest.mark.parametrize("loss", [name for name in pr.losses.FAMILY.members if name != "zero_one"])
def test_every_loss_learns_a_curve(hypothesis, loss):
    (X, y), (new, truth) = curved(200), curved(seed=1)
    if isinstance(pr.losses.resolve(loss), pr.losses.MarginLoss):
        y, truth = y > 0, truth > 0
    if pr.losses.resolve(loss).support:
        y, truth = np.exp(y / 2), np.exp(truth / 2)
    name = "roughness" if hypothesis == "spline" else "ridge"
    # Under a weaker penalty the SD would shrink to 0 wherever the mean can pass through a row.
    model = pr.ERM(hypothesis, loss, {name: 0.01 if loss == "gaussian" else 1e-5}).fit(X, y)
    assert model.result_.status in ("optimal", "stationary")
    assert model.score(new, truth) > 0.8


@pytest.mark.parametrize("hypothesis", ["spline", "kernel", "polynomial"])
@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_the_objective_is_that_of_the_final_predictor(hypothesis, name):
    X, y = curved()
    model = pr.ERM(hypothesis, "huber", {name: 0.01}).fit(X, y)
    penalty = pr.penalties.resolve({name: 0.01})(model.module_.penalized().detach())
    assert model.objective_ == pytest.approx(model.risk(X, y) + float(penalty), rel=1e-9)


class Waves(pr.hypotheses.FeatureMap):
    def expand(self, x):
        return torch.cat([(2 * x).sin(), (2 * x).cos()], dim=1)


def test_an_own_feature_map_gets_the_exact_solvers(tmp_path):
    X, y = curved()
    model = pr.ERM(Waves(), "absolute").fit(X, y)
    assert model.result_.solver == "interior_point"
    np.testing.assert_allclose(model.coef_, [1, 1, 0, 0], atol=0.1)
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(
        pr.load(tmp_path / "m", hypothesis=Waves()).predict(X), model.predict(X)
    )
