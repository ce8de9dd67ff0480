"""Leave-one-out and influence against refits, and ridge strengths found by gradient."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge

import predlearn as pr
from predlearn.differentiable import fit, influence, leave_one_out, tune_ridge


def regression(seed=0, rows=30, columns=3):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns)) * random.uniform(0.1, 10, columns) + 3
    return X, X[:, 0] + random.normal(size=rows), random.uniform(0.5, 2, rows)


def standardized(X, weight=None):
    X = np.asarray(X, dtype=float)
    centred = X - np.average(X, axis=0, weights=weight)
    deviation = np.sqrt(np.average(centred**2, axis=0, weights=weight))
    return centred / deviation, deviation


def refits(peer, X, y, weight):
    for row in range(len(y)):
        rest = np.arange(len(y)) != row
        yield X[[row]], peer.fit(X[rest], y[rest], weight[rest])


@given(st.integers(0, 999), st.integers(4, 14), st.integers(1, 30), st.floats(1e-3, 10))
def test_ridge_equals_refitting(seed, rows, columns, strength):
    X, y, weight = regression(seed, rows, columns)
    Z, deviation = standardized(X, weight)
    peer = Ridge(alpha=strength * weight.sum())
    whole = peer.fit(Z, y, weight).coef_
    found = [(m.predict(row)[0], whole - m.coef_) for row, m in refits(peer, Z, y, weight)]
    predictions, changes = map(np.array, zip(*found, strict=True))
    model = pr.OLS(strength).fit(X, y, weight)
    ours = leave_one_out(model, X, y, weight)
    np.testing.assert_allclose(ours.table["prediction"], predictions, atol=1e-8)
    assert ours.risk == pytest.approx(np.average((y - predictions) ** 2, weights=weight))
    coef = influence(model, X, y, weight).coef
    np.testing.assert_allclose(coef.iloc[:, 1:], changes / deviation, atol=1e-8)


@pytest.mark.parametrize(("name", "step", "ridge"), [("anes96", 3, 0.0), ("wdbc", 2, 0.01)])
def test_logistic_risk_is_within_a_hundredth_of_refitting(shared, name, step, ridge):
    table = pd.read_csv(shared / "reference" / "data" / f"{name}.csv")[::step]
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    sign = np.where(y == max(y), 1, -1)
    options = {"solver": "newton-cholesky", "tol": 1e-9, "warm_start": True}
    peer = LogisticRegression(alpha=2 * ridge * len(y), **options)
    fits = refits(peer, standardized(X)[0], sign, np.ones(len(y)))
    scores = np.array([m.decision_function(row)[0] for row, m in fits])
    expected = np.logaddexp(0, -sign * scores).mean()
    model = pr.ERM("linear", "logistic", {"ridge": ridge}).fit(X, y)
    assert leave_one_out(model, X, y).risk == pytest.approx(expected, rel=0.01)
    assert model.risk(X, y) < 0.9 * expected


def test_refit_gives_the_exact_scores():
    X, y = pr.simulators.HalfSpace().sample(30)
    peer = LogisticRegression(alpha=2 * 0.01 * 30, solver="newton-cholesky", tol=1e-11)
    fits = refits(peer, standardized(X)[0], y.to_numpy(), np.ones(30))
    expected = np.array([m.decision_function(row)[0] for row, m in fits])
    model = pr.ERM("linear", "logistic", {"ridge": 0.01})
    none, some, every = (
        abs(leave_one_out(model, X, y, refit=k).scores - expected) for k in (0, 5, 99)
    )
    assert every.max() < 1e-7 < some.max() < none.max() / 3


MODELS = {
    "softmax": pr.ERM("linear", "logistic", {"ridge": 0.02}),
    "softmax, no penalty": pr.ERM({"basis": {"terms": ["bill_length_mm"]}}, "logistic"),
    "softmax, lasso": pr.ERM("linear", "logistic", {"lasso": 0.03}),
    "ovr": pr.ERM("linear", "squared_margin", {"ridge": 0.02}),
    "ovo": pr.ERM("linear", "logistic", {"ridge": 0.02}, multiclass="ovo"),
    "huber": pr.ERM("linear", "huber"),
    "lasso": pr.ERM(penalty={"lasso": 30.0}),
    "spline": pr.ERM({"spline": {"knots": 5}}, penalty={"roughness": 0.01}),
    "kernel": pr.ERM("kernel", penalty={"ridge": 0.01}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_approximation_follows_exact_refits(name):
    classifies = MODELS[name].loss in ("logistic", "squared_margin")
    X, y = (
        part[::5] for part in pr.datasets.load("penguins", None if classifies else "body_mass_g")
    )
    model = pr.ERM(**MODELS[name].get_params(deep=False)).fit(X, y)
    ours, exact = (leave_one_out(model, X, y, refit=count) for count in (0, len(y)))
    optimism = exact.risk - model.risk(X, y)
    allowed = 1e-8 if name in ("ovr", "spline", "kernel") else 0.25
    assert abs(ours.risk - exact.risk) < allowed * optimism
    assert ours.table.index.equals(X.index)
    effect = influence(model, X, y)
    if hasattr(model, "edf_"):
        assert effect.coef is None
        assert effect.table["leverage"].sum() == pytest.approx(model.edf_)
    else:
        assert effect.coef.columns.equals(model.summary().table.index)


def test_a_badly_conditioned_polynomial_equals_refitting():
    X, y = pr.simulators.Sine().sample(60)
    X, model = np.exp(2 * X), pr.ERM({"polynomial": {"degree": 9}})
    ours, effect = leave_one_out(model, X, y), influence(model, X, y)
    whole = model.fit(X, y).coef_
    for row in (0, 1, 2):
        model.fit(X.drop(row), y.drop(row))
        assert ours.scores[row] == pytest.approx(model.predict(X.loc[[row]])[0], rel=1e-6)
        np.testing.assert_allclose(effect.coef.loc[row][1:], whole - model.coef_, rtol=1e-4)


def test_distance_is_cooks_in_the_units_of_the_target():
    X, y, _ = regression()
    design = np.c_[np.ones(30), X]
    hat = design @ np.linalg.pinv(design)
    residual, leverage = y - hat @ y, hat.diagonal()
    variance = residual @ residual / (30 - 4)
    cooks = residual**2 * leverage / (4 * variance * (1 - leverage) ** 2)
    table = influence(pr.OLS(), X, y).table
    np.testing.assert_allclose(table["leverage"], leverage)
    np.testing.assert_allclose(30 * table["distance"] ** 2 / (4 * variance), cooks)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_derivative_is_autograd_through_the_fit(classes):
    X, y, weight = map(torch.tensor, regression(rows=60))
    y = (y + 5 * torch.sin(7 * y)).argsort().argsort() * classes // 60
    train, test, weight = (X[:45], y[:45]), (X[45:], y[45:]), weight[:45]
    model = pr.ERM("linear", "logistic", {"ridge": 0.1}, standardize=False)
    ours = influence(model, *train, weight, test=test, kind="derivative")

    def outcome(logs):
        varied = weight * logs.exp()
        penalty = {"ridge": 0.1 * weight.sum() / varied.sum()}
        own = fit(*train, "logistic", penalty, sample_weight=varied, standardize=False)
        table = torch.cat([own.intercept.unsqueeze(-1), own.coef], dim=-1)
        return torch.cat([table.flatten(), own.risk(*test).view(1)])

    expected = torch.autograd.functional.jacobian(outcome, torch.zeros_like(weight)).T
    np.testing.assert_allclose(np.c_[ours.coef, ours.table["test_risk"]], expected, atol=1e-8)


def test_flipped_labels_harm_the_test_risk_most():
    world = pr.simulators.HalfSpace(sharpness=8)
    X, y = world.sample(200)
    flipped = X.sum(axis=1).abs().nlargest(4).index
    y[flipped] *= -1
    table = influence(pr.ERM("linear", "logistic"), X, y, test=world.sample(500, seed=1)).table
    assert set(table.nlargest(4, "test_risk").index) == set(flipped)


def test_absent_rows_are_absent_and_a_saved_model_serves(tmp_path):
    X, y, weight = regression()
    X = pd.DataFrame(X, [f"row{i}" for i in range(30)], ["a", "b", "c"])
    X.iloc[1, 0], weight[0] = np.nan, 0.0
    pr.OLS("cv", missing="drop").fit(X, y, weight).save(tmp_path / "model.safetensors")
    model = pr.load(tmp_path / "model.safetensors")
    expected = leave_one_out(pr.OLS(model.strengths_["ridge"]), X[2:], y[2:], weight[2:])
    pd.testing.assert_frame_equal(leave_one_out(model, X, y, weight).table, expected.table)


def test_the_only_row_of_a_level_has_no_answer():
    X, y, _ = regression()
    X = pd.DataFrame(X, columns=["a", "b", "c"]).assign(site=["rare"] + ["usual"] * 29)
    with pytest.warns(pr.DataWarning, match="1 row.*leverage of 1"):
        ours = leave_one_out(pr.OLS(), X, y)
    assert ours.table["loss"].isna().tolist() == [True] + [False] * 29
    assert ours.risk == pytest.approx(leave_one_out(pr.OLS(), X.iloc[1:, :3], y[1:]).risk)


X, Y, _ = regression()


@pytest.mark.parametrize("function", [leave_one_out, influence])
@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (lambda: pr.ERM("resnet"), 30, "linear in its parameters"),
        (lambda: pr.ERM(loss="absolute"), 30, "has a kink"),
        (lambda: pr.ERM(penalty={"group_lasso": 0.1}), 30, "ridge, roughness or lasso"),
        (lambda: pr.OLS().fit(X, Y), 29, "not the rows"),
        (pr.OLS, 3, "interpolates"),
        (Ridge, 30, "pr.ERM"),
    ],
)
def test_refusals(function, model, rows, message):
    with pytest.raises(pr.InputError, match=message):
        function(model(), X[:rows], Y[:rows])


def test_separated_classes_are_refused():
    with pytest.warns(pr.FitWarning), pytest.raises(pr.InputError, match="separated"):
        leave_one_out(pr.ERM(loss="logistic"), X, X[:, 0] > 3)


def test_tuned_strengths_single_out_the_active_features(tmp_path):
    world = pr.simulators.Sparse(features=20, active=3)
    X, y = world.sample(80)
    tuned = tune_ridge(pr.OLS(), X, y)
    assert set(tuned.strengths.nsmallest(3).index) == {"x0", "x1", "x2"}
    assert world.excess_risk(tuned.model) < 0.7 * world.excess_risk(pr.OLS("cv").fit(X, y))
    Z, deviation = standardized(X)
    expected = np.linalg.solve(Z.T @ Z / 80 + np.diag(tuned.strengths), Z.T @ y / 80)
    tuned.model.save(tmp_path / "tuned.safetensors")
    again = pr.load(tmp_path / "tuned.safetensors").fit(X.iloc[:, ::-1], y)
    np.testing.assert_allclose(tuned.model.coef_, expected / deviation)
    np.testing.assert_allclose(again.coef_[::-1], expected / deviation)


def test_tuning_starts_from_cv_and_keeps_a_columns_dummies_together():
    X, y = pr.datasets.load("penguins", "sex")
    groups = np.arange(len(y)) // 9
    tuned = tune_ridge(pr.ERM(loss="logistic"), X, y, groups=groups, steps=4)
    shared = pr.ERM(loss="logistic", penalty={"ridge": "cv"}).fit(X, y, groups=groups)
    assert list(tuned.strengths.index) == list(X.columns)
    assert tuned.shared == pytest.approx(shared.strengths_["ridge"])
    assert tuned.validation[0] == pytest.approx(shared.path_.validation.min(), rel=1e-3)
    assert tuned.validation[-1] < tuned.validation[0]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (pr.ERM("kernel"), {}, "linear, polynomial or basis"),
        (pr.ERM(penalty={"lasso": 1}), {}, "sets the penalty itself"),
        (pr.OLS(), {"spread": 0}, "spread"),
        (pr.OLS(), {"folds": 1}, "folds"),
    ],
)
def test_tuning_refusals(model, options, message):
    with pytest.raises(pr.InputError, match=message):
        tune_ridge(model, X, Y, **options)


@pytest.mark.parametrize(("targets", "intercept", "timed"), [(1, True, False), (2, False, True)])
def test_tuning_on_gram_matrices_follows_tuning_by_refits(targets, intercept, timed):
    class Undeclared(pr.losses.Squared):
        quadratic = False

    random = np.random.default_rng(0)
    X, weight = random.normal(1, 2, size=(90, 3)), random.uniform(0.5, 2, 90)
    y = (X[:, :targets] / 4 + random.normal(size=(90, targets))).squeeze()
    models = (pr.ERM(pr.hypotheses.Linear(intercept), loss) for loss in ("squared", Undeclared()))
    time = np.arange(90) if timed else None
    quick, slow = (tune_ridge(own, X, y, weight, time=time, folds=3, steps=2) for own in models)
    assert len(quick.validation) == 3
    np.testing.assert_allclose(quick.validation, slow.validation, rtol=1e-6)
    np.testing.assert_allclose(quick.strengths, slow.strengths, rtol=1e-4)
