"""Each shortcut gives the answer of the plain way, and hands over where it cannot."""

import gc
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from problems import KINDS, problem
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import predlearn as pr
from predlearn.importing import import_quickly
from predlearn.linalg.design import Design
from predlearn.linalg.products import product
from predlearn.linear.problem import Coordinates, LinearProblem
from predlearn.linear.solvers import interior_point, separation


def curved(rows, columns, labels=False):
    random = np.random.default_rng(rows)
    X = random.normal(size=(rows, columns))
    y = np.sin(2 * X[:, 0]) + X[:, 0] * X[:, -1] + 0.3 * random.normal(size=rows)
    return X, y > 0 if labels else y


@pytest.mark.parametrize("loss", ["hinge", "absolute"])
@pytest.mark.parametrize(("hypothesis", "penalty"), [("kernel", "ridge"), ("spline", "roughness")])
def test_multipliers_agree_with_the_interior_point(hypothesis, penalty, loss, monkeypatch):
    X, y = curved(250, 5, loss == "hinge")
    model = pr.ERM(hypothesis, loss, {penalty: {"grid": [1e-1, 1e-2, 1e-3, 1e-4]}})
    with monkeypatch.context() as patch:
        patch.delattr(interior_point.ScreenedProblem, "run")
        value, curve = model.fit(X, y).objective_, model.path_.validation
    assert model.result_.status == "optimal"
    monkeypatch.setattr(interior_point, "_suits_multipliers", lambda problem: False)
    assert model.fit(X, y).objective_ == pytest.approx(value, rel=1e-8)
    np.testing.assert_allclose(model.path_.validation, curve, rtol=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_multipliers_that_fall_short_hand_over(kind, monkeypatch):
    model, rows = pr.ERM("linear", "hinge", {"ridge": 0.01}), problem(kind, 1, classify=True)
    value = model.fit(*rows).objective_
    monkeypatch.setattr(interior_point, "MULTIPLIER_STEPS", 1)
    assert model.fit(*rows).result_.status == "optimal"
    assert model.objective_ == pytest.approx(value, rel=1e-8)


def clusters(classes, columns, distance):
    """Pairs of classes that overlap, about centres at this distance."""
    random = np.random.default_rng(0)
    y = np.arange(100 * classes) % classes
    centres = distance * random.normal(size=(classes // 2, columns))
    return centres[y // 2] + random.normal(size=(len(y), columns)), y


def test_many_classes_reach_the_minimum():
    X, y = clusters(24, 30, 0.5)
    model = pr.ERM("linear", "logistic", {"ridge": 0.5 / len(y)}, standardize=False).fit(X, y)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    assert model.result_.status == "optimal"
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-4)


def test_separated_groups_of_classes_need_no_linear_program(monkeypatch):
    monkeypatch.delattr(separation, "_can_raise_all")
    with pytest.warns(pr.FitWarning, match="separation"):
        pr.ERM(loss="logistic").fit(*clusters(10, 8, 5.0))


def test_the_linear_program_finds_the_one_row_that_forbids_a_direction():
    gains = torch.from_numpy(np.random.default_rng(0).random((500, 3)))
    assert separation._can_raise_all(gains)
    assert not separation._can_raise_all(torch.cat([gains, -gains.mean(0, keepdim=True)]))


def test_a_kernel_hinge_is_a_support_vector_machine():
    X, y = curved(300, 6, labels=True)
    model = pr.ERM("kernel", "hinge", {"ridge": 0.5 / (10 * 300)}, standardize=False).fit(X, y)
    expected = SVC(C=10, gamma=1 / 6, tol=1e-9).fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)


def test_weak_ridges_on_separable_rows_all_validate_as_the_hard_margin():
    X, y = curved(150, 8, labels=True)
    penalty = {"ridge": {"grid": np.geomspace(1e-2, 1e-12, 11)}}
    model = pr.ERM("kernel", "hinge", penalty, solver="interior_point").fit(X, y)
    np.testing.assert_allclose(model.path_.validation[5:], model.path_.validation[5], rtol=1e-2)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("repeated", [True, False])
def test_a_wide_ridge_solves_its_normal_equations(repeated, intercept):
    X, y = curved(30, 200)
    X[1] = X[0] if repeated else X[1]
    weight = np.arange(1, 31) / 465
    model = pr.OLS(0.1, intercept=intercept, standardize=False).fit(X, y, weight)
    np.testing.assert_allclose((weight * (y - model.predict(X))) @ X, 0.1 * model.coef_, atol=1e-12)


@pytest.mark.parametrize("hypothesis", ["polynomial", "spline", "kernel"])
def test_scores_in_blocks_are_those_of_the_module(hypothesis):
    X, y = curved(12_000, 6)
    frame = pd.DataFrame(X).add_prefix("x").assign(text=np.where(X[:, 1] > 0, "a", "b"))
    model = pr.ERM(hypothesis, "logistic", {"ridge": 0.01})
    model.fit(frame[:200], np.digitize(y[:200], [-0.5, 0.5]))
    expected = model.module_(model.transform_features(frame)).detach()
    np.testing.assert_allclose(model.decision_function(frame), expected, rtol=1e-9, atol=1e-9)


def test_gaps_in_a_wide_frame_get_their_columns_weighted_means():
    X, y = curved(40, 30)
    weight = np.arange(1.0, 41)
    X[:, 3] = 0.1
    gaps = np.random.default_rng(0).random(X.shape) < 0.2
    frame = pd.DataFrame(np.where(gaps, np.nan, X)).add_prefix("x")
    frame.insert(5, "text", ["a", "b"] * 20)
    encoded = pr.OLS(1.0).fit(frame, y, weight).transform_features(frame).numpy()
    means = weight @ (X * ~gaps) / (weight @ ~gaps)
    np.testing.assert_allclose(np.delete(encoded, [5, 6], axis=1), np.where(gaps, means, X))
    assert set(encoded[:, 3]) == {0.1}
    frame.loc[7, "x20"] = np.inf
    with pytest.raises(pr.InputError, match="'x20' holds infinity"):
        pr.OLS(1.0).fit(frame, y)


def test_a_product_in_pieces_is_the_product():
    a, b = torch.randn(2, 601, 1500, dtype=torch.float64, generator=torch.Generator())
    torch.testing.assert_close(product(a, a.T), a @ a.T)
    torch.testing.assert_close(product(a, b.T), a @ b.T)


@pytest.mark.parametrize("enabled", [True, False])
def test_importing_leaves_the_collector_as_it_was(enabled, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    frozen = gc.get_freeze_count()
    try:
        (gc.enable if enabled else gc.disable)()
        assert import_quickly("colorsys").__name__ == "colorsys"
        assert (gc.isenabled(), gc.get_freeze_count()) == (enabled, frozen)
    finally:
        gc.enable()


def test_softmax_converges_from_a_start_that_is_shifted_over_the_classes():
    X, y = curved(200, 4)
    design = Design(torch.from_numpy(np.column_stack([np.ones(200), X])))
    own = LinearProblem(
        design, torch.from_numpy(np.digitize(y, [-0.5, 0.5])), design.matrix[:, 0] / 200,
        pr.losses.Logistic().for_classes(3), pr.penalties.resolve({"ridge": 1e-6}),
        Coordinates(5, torch.arange(5), torch.arange(5).sign().double(), intercept=True),
    )  # fmt: skip
    solver = pr.solvers.Newton(max_iterations=20)
    [cold] = solver.path(own, [own.penalty])
    [warm] = solver.path(own, [own.penalty], start=cold.theta + 5)
    assert warm.status == "optimal"
    assert warm.objective == pytest.approx(cold.objective, rel=1e-12)


def test_a_path_on_few_of_many_columns_meets_the_conditions_of_all():
    X, y = curved(600, 400, labels=True)
    strengths = np.geomspace(0.1, 0.02, 6)
    model = pr.ERM("linear", "logistic", {"lasso": {"grid": strengths}}, standardize=False)
    path = model.path(X, y)
    slopes = X.T @ (1 / (1 + np.exp(-X @ path.coef.T - path.intercept)) - y[:, None]) / len(y)
    assert (np.abs(slopes) <= strengths + 1e-8).all()
    assert np.abs(slopes + strengths * np.sign(path.coef.T))[path.coef.T != 0].max() < 1e-8


@pytest.mark.parametrize("several", ["quantiles", "targets"])
def test_one_huge_target_leaves_the_grid_of_a_ridge_in_place(several):
    X, y = curved(60, 2)
    loss = {"quantile": {"tau": [0.3, 0.7]}} if several == "quantiles" else "absolute"
    y = y if several == "quantiles" else np.column_stack([y, -y])
    wild = y.copy()
    wild[0] = 1e12
    tame, other = (pr.ERM("linear", loss, "ridge").path(X, own).strengths for own in (y, wild))
    assert 0.1 < other["ridge"][0] / tame["ridge"][0] < 10
