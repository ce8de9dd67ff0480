"""Strengths chosen by cross-validation, and Huber's default threshold."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from problems import KINDS, problem

import predlearn as pr
from predlearn.data.rows import Rows
from predlearn.data.splits import RowStructure
from predlearn.estimator.encoded import encode
from predlearn.solvers.auto import choose


def sparse(n=150, d=30, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d))
    return X, X[:, :3] @ [2, -1, 1] + random.normal(size=n)


@pytest.mark.parametrize(
    ("loss", "name"),
    [("squared", "ridge"), ("squared", "lasso"), ("logistic", "ridge"), ("logistic", "lasso"),
     ("huber", "group_lasso"), ("absolute", "lasso"), ("hinge", "ridge")],
)  # fmt: skip
@pytest.mark.parametrize(
    "ties", [{}, {"groups": np.arange(80) // 4}, {"time": np.arange(80)}], ids=list
)
def test_the_validation_curve_equals_separate_fits(loss, name, ties):
    X, y, weight = problem("weighted", 0, loss in ("logistic", "hinge"), rows=80)
    loss = {"huber": {"delta": 1}} if loss == "huber" else loss
    grid = np.geomspace(0.1, 0.004, 15 if loss == "squared" else 2)
    model = pr.ERM("linear", loss, {name: {"grid": grid}}, standardize=False).fit(
        X, y, weight, **ties
    )
    classes = (y > 0).astype(int) if hasattr(model, "classes_") else None
    folds = RowStructure(80, classes, **ties).folds(5, 0)
    for place in (0, -1):
        alone = pr.ERM("linear", loss, {name: grid[place]}, standardize=False)
        risks = [
            alone.fit(X[a], y[a], weight[a]).risk(X[b], y[b], None, weight[b]) for a, b in folds
        ]
        expected = np.average(risks, weights=[weight[b].sum() for _, b in folds])
        assert model.path_.validation[place] == pytest.approx(expected, rel=3e-3)
    chosen = pr.ERM("linear", loss, model.strengths_, standardize=False).fit(X, y, weight)
    assert model.strengths_[name] == grid[model.path_.validation.argmin()]
    assert model.objective_ == pytest.approx(chosen.objective_)
    np.testing.assert_allclose(model.path_.coef[model.path_.best], chosen.coef_, atol=5e-3)


@pytest.mark.parametrize(
    "penalty", [{"lasso": "cv"}, {"group_lasso": "cv"}, {"lasso": "cv", "ridge": "cv"}], ids=str
)
@pytest.mark.parametrize("d", [30, 300])
def test_a_tuned_lasso_finds_a_sparse_truth(penalty, d):
    model = pr.ERM(penalty=penalty).fit(*sparse(d=d))
    assert set(model.strengths_) == set(penalty)
    assert model.score(*sparse(500, d, seed=1)) > 0.8
    assert (model.coef_[3:] == 0).mean() > 0.4


@pytest.mark.parametrize("hypothesis", ["spline", "kernel"])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_smoothers_tune_themselves_in_any_units(hypothesis, loss, unit):
    random = np.random.default_rng(2)
    x = random.uniform(0, 8, 100)
    model = pr.ERM(hypothesis, loss).fit(
        np.c_[x] / unit, unit * (np.sin(x) + 0.3 * random.normal(size=100))
    )
    assert np.std(model.predict(np.c_[x] / unit) / unit - np.sin(x)) < 0.15
    assert 4 < model.edf_ < 20


def test_groups_keep_duplicates_from_favouring_interpolation():
    X, y = sparse(40, 30)
    X, y, groups = X.repeat(5, 0), y.repeat(5), np.arange(40).repeat(5)
    leaky = pr.OLS("cv").fit(X, y, independent=True).strengths_["ridge"]
    honest = pr.OLS("cv").fit(X, y, groups=groups).strengths_["ridge"]
    assert honest > 10 * leaky


@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_folds_respect_groups_and_time(seed, grouped, timed):
    random = np.random.default_rng(seed)
    time = random.integers(0, 40, 200)
    groups = time // 2 if timed else random.integers(0, 12, 200)
    structure = RowStructure(200, None, groups if grouped else None, time if timed else None)
    for train, test in structure.folds(4, seed):
        assert len(train) and len(test) and not set(train) & set(test)
        assert not grouped or not set(groups[train]) & set(groups[test])
        assert not timed or time[train].max() < time[test].min()


def test_a_trained_hypothesis_is_tuned_too():
    X, y = sparse(60, 4)
    penalty = {"ridge": {"grid": [100, 1e-4], "folds": 2}}
    model = pr.ERM("perceptron", penalty=penalty, solver={"lightning": {"epochs": 100}}).fit(X, y)
    assert model.strengths_ == {"ridge": 1e-4}


@pytest.mark.parametrize("unit", [1e-5, 1e5])
def test_huber_threshold_follows_the_noise_and_not_the_outliers(unit):
    X, y = sparse(4000, 3)
    y[:40] += 1000
    assert pr.ERM(loss="huber").fit(X, y * unit).loss_.delta == pytest.approx(
        1.345 * unit, rel=0.07
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("loss", "name", "classes"),
    [("logistic", "ridge", 2), ("logistic", "ridge", 3), ("probit", "ridge", 3),
     ("hinge", "ridge", 2), ("hinge", "lasso", 3), ("quantile", "lasso", 0)],
)  # fmt: skip
def test_stacked_refits_reach_the_optimum_of_each_weighting(kind, loss, name, classes):
    X, y, weight = problem(kind, 3, classify=False)
    y = y.argsort().argsort() * classes // len(y) if classes else y
    settings = pr.ERM("linear", loss, {name: 1.0}).settings()
    objective = encode(settings, Rows.of(X, y, weight)).objective
    solver, whole = (
        choose(settings.solver, objective).solver,
        objective.problem("cpu"),
    )
    counts = np.random.default_rng(0).poisson(1.5, (3, len(y)))
    weights = torch.from_numpy(weight * counts / (counts @ weight)[:, None])
    penalties = [pr.penalties.resolve({name: strength}) for strength in (0.1, 1e-2, 1e-4)]
    for penalty, thetas in zip(penalties, solver.refits(whole, penalties, weights), strict=True):
        for own, theta in zip(weights, thetas, strict=True):
            alone = whole.reweighted(own).at(penalty)
            [exact] = solver.path(alone, [penalty])
            reached = float(alone.risks(theta[None])) + alone.shrinkage.value(theta)
            assert reached == pytest.approx(exact.objective, rel=1e-4, abs=1e-5)


def test_dates_written_as_text_order_the_folds_by_time():
    X, y = sparse(120, 4)
    days = pd.date_range("2020-08-20", periods=120)
    written = [f"{day.month}/{day.day}/{day.year}" for day in days]
    curves = [pr.OLS("cv").fit(X, y, time=time).path_.validation for time in (days, written)]
    np.testing.assert_array_equal(*curves)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_the_curve_holds_at_tiny_strengths_between_separated_classes(loss):
    X, y = sparse(60, 25)
    grid = np.geomspace(1e-2, 1e-10, 5)
    model = pr.ERM("linear", loss, {"ridge": {"grid": grid}}, standardize=False).fit(X, y > 0)
    folds = RowStructure(60, (y > 0).astype(int)).folds(5, 0)
    for strength, found in zip(grid, model.path_.validation, strict=False):
        alone = pr.ERM("linear", loss, {"ridge": strength}, standardize=False)
        risks = [alone.fit(X[a], y[a] > 0).risk(X[b], y[b] > 0) for a, b in folds]
        assert found == pytest.approx(np.mean(risks), rel=0.01)


def with_a_class_of_one_row():
    random = np.random.default_rng(5)
    X = random.normal(size=(150, 10))
    y = (2 * X[:, :3].sum(1) + random.logistic(size=150) > 0).astype(int)
    return X, y, np.r_[2, y[1:]]


def test_a_class_of_one_row_does_not_decide_the_strength():
    X, *labels = with_a_class_of_one_row()
    without, with_one = (pr.ERM("linear", "logistic", "lasso").fit(X, y) for y in labels)
    assert 0.5 < with_one.strengths_["lasso"] / without.strengths_["lasso"] < 2


@pytest.mark.parametrize("solver", ["auto", {"lightning": {"epochs": 100}}], ids=str)
def test_a_class_that_a_fold_never_saw_is_not_in_its_risk(solver):
    X, _, y = with_a_class_of_one_row()
    penalty = {"ridge": {"grid": [0.1], "folds": 2}}
    model = pr.ERM("linear", "logistic", penalty, solver=solver, standardize=False)
    risks = []
    for train, test in RowStructure(150, y).folds(2, 0):
        # Softmax shares the weights out between two classes, which halves their ridge.
        ridge, rows = 0.1 if 0 in train else 0.05, test[test != 0]
        fit = pr.ERM("linear", "logistic", {"ridge": ridge}, standardize=False)
        risks += [fit.fit(X[train], y[train]).risk(X[rows], y[rows])] * len(rows)
    assert model.fit(X, y).path_.validation[0] == pytest.approx(np.mean(risks), rel=0.02)


def test_only_rows_of_unseen_classes_leave_the_test_folds():
    classes = np.append(np.arange(20) % 2, 2)
    tested = np.concatenate([test for _, test in RowStructure(21, classes).inner_folds(5, 0)])
    assert sorted(tested) == list(range(20))
