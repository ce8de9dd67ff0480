"""The exact solvers against CVXPY, SciPy and scikit-learn."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import (
    CLASSIFYING,
    KINDS,
    LOG_LINK,
    in_range,
    loss_spec,
    minimum,
    optimum,
    penalty_value,
    problem,
    standardized,
    value_at,
)
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression, QuantileRegressor, lasso_path
from torch import nn

import predlearn as pr
from predlearn.linear.solvers import hessian_estimate as curvature

GROUPS = {"strength": 0.04, "groups": [[0, 1]]}
PENALTIES = {
    "none": {},
    "ridge": {"ridge": 0.03},
    "lasso": {"lasso": 0.03},
    "elastic": {"lasso": 0.02, "ridge": 0.01},
    "group": {"group_lasso": GROUPS},
    "sparse_group": {"group_lasso": GROUPS, "lasso": 0.01, "ridge": 0.001},
}
KINKED = ["absolute", "quantile", "hinge"]
COMBINATIONS = [
    (loss, name)
    for loss in ["squared", "squared_margin", "huber", "logistic", *LOG_LINK, *KINKED]
    for name in PENALTIES
    if not (loss in KINKED and "group" in name)
]


def expected_solver(loss, penalty):
    if loss in KINKED:
        return "interior_point"
    if set(penalty) - {"ridge"}:
        return "proximal"
    return "least_squares" if loss.startswith("squared") else "newton"


def check_against_cvxpy(loss, penalty, X, y, weight):
    y = in_range(loss, y)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*separation", pr.FitWarning)
        model = pr.ERM("linear", loss_spec(loss), penalty).fit(X, y, weight)
    result, best = model.result_, optimum(loss, penalty, X, y, weight)
    assert result.solver == expected_solver(loss, penalty)
    assert result.status == "optimal" or (result.status == "separation" and not penalty)
    reached = value_at(model, loss, penalty, X, y, weight)
    assert model.objective_ == pytest.approx(reached, rel=1e-8, abs=1e-9)
    assert reached <= best + 1e-7 * abs(best) + 1e-8
    if result.certificate_kind == "duality_gap":
        assert model.objective_ - result.certificate <= best + 1e-10


@pytest.mark.parametrize(("loss", "name"), COMBINATIONS)
@settings(max_examples=2)
@given(seed=st.integers(1, 10**6))
def test_optimum_matches_cvxpy(loss, name, seed):
    for kind in KINDS:
        check_against_cvxpy(loss, PENALTIES[name], *problem(kind, seed, loss in CLASSIFYING))


@pytest.mark.parametrize("kind", ["weighted", "tied", "rare", "heavy_tailed"])
@pytest.mark.parametrize(("loss", "name"), [("quantile", "none"), ("hinge", "elastic")])
def test_merging_settled_rows_keeps_the_optimum(loss, name, kind):
    check_against_cvxpy(loss, PENALTIES[name], *problem(kind, 1, loss == "hinge", rows=3000))


@pytest.mark.parametrize("kind", ["plain", "rare", "heavy_tailed", "weighted"])
def test_sampled_hessians_keep_the_optimum(kind):
    X, y, weight = problem(kind, 2, True, rows=200_000)
    model = pr.ERM(loss="logistic").fit(X, y, weight)
    peer = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)
    peer.fit(X, y, weight * len(y))
    assert model.result_.status == "optimal"
    np.testing.assert_allclose(model.coef_, peer.coef_[0], atol=2e-4)
    assert model.objective_ == pytest.approx(
        weight @ np.logaddexp(0, -y * peer.decision_function(X)), rel=1e-11
    )


def several_classes(seed, classes=4, n=120):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 5))
    y = (X @ random.normal(size=(5, classes)) + 2 * random.gumbel(size=(n, classes))).argmax(1)
    return X, y, np.full(n, 1 / n)


@pytest.mark.parametrize("name", PENALTIES)
def test_softmax_matches_cvxpy(name):
    X, y, weight = several_classes(0)
    w, b = cp.Variable((5, 4)), cp.Variable((1, 4))
    score = standardized(X, weight) @ w + np.ones((len(y), 1)) @ b
    loss = cp.log_sum_exp(score, axis=1) - cp.sum(cp.multiply(np.eye(4)[y], score), axis=1)
    best = minimum(weight @ loss + sum(penalty_value(PENALTIES[name], w[:, k]) for k in range(4)))
    model = pr.ERM(loss="logistic", penalty=PENALTIES[name]).fit(X, y)
    assert model.result_.status == "optimal"
    assert model.objective_ == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("limit", [3, 10])
def test_newton_without_a_hessian_reaches_the_same_optimum(classes, limit, monkeypatch):
    X, y, _ = several_classes(1, classes)
    model = pr.ERM(loss="logistic", penalty={"ridge": 1e-3})
    expected = model.fit(X, y).objective_
    monkeypatch.setattr(curvature, "MAX_ORDER", limit)
    assert model.fit(X, y).result_.status == "optimal"
    assert model.objective_ == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("strategy", ["ovr", "ovo"])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_margin"])
def test_reductions_add_up_their_binary_optima(loss, strategy):
    X, y, weight = several_classes(2, classes=3)
    Z, best = standardized(X, weight), 0.0
    if strategy == "ovr":
        labels = [np.where(y == k, 1.0, -1.0) for k in range(3)]
    else:
        labels = [1.0 * (y == b) - (y == a) for a, b in [(0, 1), (0, 2), (1, 2)]]
    for label in labels:
        w, b = cp.Variable(5), cp.Variable()
        margin = cp.multiply(label, Z @ w + b)
        terms = {"logistic": cp.logistic(-margin), "hinge": cp.pos(1 - margin)}
        each = terms.get(loss, cp.square(1 - margin))
        best += minimum((weight * abs(label)) @ each + 0.02 * cp.sum_squares(w))
    model = pr.ERM("linear", loss, {"ridge": 0.02}, multiclass=strategy).fit(X, y)
    assert model.objective_ == pytest.approx(best, rel=1e-7)
    assert model.decision_function(X).shape == (120, 3)
    assert model.score(X, y) > 0.45


@pytest.mark.parametrize("strategy", ["auto", "ovr", "ovo"])
@pytest.mark.parametrize(
    "loss", ["logistic", "probit", "hinge", "squared_margin", "smooth_zero_one"]
)
def test_every_classification_loss_takes_three_classes(loss, strategy):
    X, y = pr.datasets.penguins()
    model = pr.ERM("linear", loss, {"ridge": 1e-3}, multiclass=strategy).fit(X, y)
    assert (model.predict(X) == y).mean() > 0.98


def test_probit_matches_scipy():
    X, y, weight = problem("weighted", 3, True)
    Z = np.column_stack([np.ones(len(y)), standardized(X, weight)])

    def objective(theta):
        return -weight @ stats.norm.logcdf(y * (Z @ theta)) + 0.01 * theta[1:] @ theta[1:]

    best = optimize.minimize(objective, np.zeros(Z.shape[1]), tol=1e-10).fun
    model = pr.ERM("linear", "probit", {"ridge": 0.01}).fit(X, y, weight)
    assert model.objective_ == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("shape", [(200, 30), (40, 300)])
def test_lasso_path_matches_scikit_learn(shape):
    random = np.random.default_rng(4)
    X = random.normal(size=shape) + random.normal(size=(shape[0], 1))
    X -= X.mean(0)
    y = X[:, :8] @ random.normal(size=8) + random.normal(size=shape[0])
    path = pr.ERM(penalty={"lasso": "cv"}, standardize=False).path(X, y)
    alphas = path.strengths["lasso"][:70] / 2
    peer = lasso_path(X, y - y.mean(), alphas=alphas, tol=1e-13, max_iter=10**6)[1].T
    assert set(path.status) == {"optimal"}
    np.testing.assert_allclose(path.coef[:70], peer, atol=1e-6)
    np.testing.assert_array_equal(path.coef[1:70] == 0, peer[1:] == 0)


def test_kinked_loss_with_lasso_has_exact_zeros():
    X, y, _ = problem("plain", 5, False)
    model = pr.ERM(loss="quantile", penalty={"lasso": 0.08}, standardize=False).fit(X, y)
    peer = QuantileRegressor(alpha=0.08).fit(X, y)
    assert 0 < (peer.coef_ == 0).sum() < X.shape[1]
    np.testing.assert_array_equal(model.coef_ == 0, peer.coef_ == 0)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([0, 0, 0, 0, 1, 1, 1], [0, 1, 0, 1, 1, 1, 1]),
        ([1, 2, 3, 4], [0, 0, 1, 1]),
        ([1, 2, 3, 4, 5, 6], [0, 0, 1, 1, 2, 2]),
        ([1, 2, 3, 4, 8, 9], [0, 1, 0, 1, 2, 2]),
    ],
)
@pytest.mark.parametrize("loss", ["logistic", "probit"])
def test_separation_is_named(x, y, loss):
    with pytest.warns(pr.FitWarning, match="separation.*penalty"):
        model = pr.ERM(loss=loss).fit(np.c_[x], y)
    assert model.result_.status == "separation"
    assert pr.ERM("linear", loss, {"ridge": 1e-6}).fit(np.c_[x], y).result_.status == "optimal"


def test_one_separated_rare_category_is_found_among_many_rows():
    X, y, _ = problem("rare", 6, True, rows=100_000)
    y[:4] = 1
    with pytest.warns(pr.FitWarning, match="separation"):
        pr.ERM(loss="logistic").fit(X, y)


def test_confident_rows_are_not_mistaken_for_separation():
    x, y = [-900, -1, 0, 1, 2, 900], [0, 0, 1, 0, 1, 1]
    assert pr.ERM(loss="logistic").fit(np.c_[x], y).result_.status == "optimal"


@pytest.mark.parametrize(
    ("solver", "loss", "penalty"),
    [
        ("newton", "logistic", {}),
        ("proximal", "logistic", {"lasso": 0.01}),
        ("interior_point", "hinge", {}),
    ],
)
def test_a_fit_that_fell_short_says_so(solver, loss, penalty):
    X, y, weight = problem("plain", 7, True)
    with pytest.warns(pr.FitWarning, match="short"):
        model = pr.ERM("linear", loss, penalty, solver={solver: {"max_iterations": 1}}).fit(X, y)
    assert model.result_.status == "not_converged"
    assert model.result_.certificate > 1e-5
    if solver == "interior_point":
        assert model.objective_ - model.result_.certificate <= optimum(loss, penalty, X, y, weight)


def test_the_gradient_certificate_is_the_gradient():
    X, y, weight = problem("plain", 8, True)
    with pytest.warns(pr.FitWarning):
        model = pr.ERM(loss="logistic", solver={"newton": {"max_iterations": 2}}).fit(X, y)
    slope = -y * weight / (1 + np.exp(y * model.decision_function(X)))
    gradient = np.r_[slope.sum(), slope @ standardized(X, weight)]
    assert model.result_.certificate == pytest.approx(abs(gradient).max(), rel=1e-6)


@pytest.mark.parametrize(
    ("solver", "arguments", "able"),
    [
        ("least_squares", {"loss": "huber"}, "newton"),
        ("least_squares", {"penalty": {"lasso": 1}}, "proximal"),
        ("newton", {"loss": "absolute"}, "interior_point"),
        ("proximal", {"loss": "quantile"}, "interior_point"),
        ("interior_point", {}, "least_squares"),
        ("interior_point", {"loss": "absolute", "penalty": {"group_lasso": 1}}, "lightning"),
        ("newton", {"hypothesis": "mlp"}, "lightning"),
    ],
)
def test_a_refusal_names_a_solver_that_can(solver, arguments, able):
    X, y, _ = problem("plain", 9, False)
    with pytest.raises(pr.InputError, match=f"{solver} cannot.*solver='{able}'"):
        pr.ERM(solver=solver, **arguments).fit(X, y)


def test_a_convex_problem_beyond_the_four_is_trained_and_uncertified():
    X, y, weight = problem("plain", 10, False)
    model = pr.ERM(loss="absolute", penalty=PENALTIES["group"]).fit(X, y)
    assert (model.result_.solver, model.result_.status) == ("lightning", "uncertified")
    best = optimum("absolute", PENALTIES["group"], X, y, weight)
    assert model.objective_ == pytest.approx(best, rel=2e-3)


class Poisson(nn.Module):
    def forward(self, score, y):
        return score.exp() - y * score

    def inverse_link(self, score):
        return score.exp()


class Exponential(pr.losses.MarginLoss):
    convex = smooth = True

    def of_margin(self, margin):
        return torch.exp(-margin)


class SquaredHinge(pr.losses.MarginLoss):
    convex = smooth = True

    def of_margin(self, margin):
        return (1 - margin).relu().square()


def test_separated_classes_leave_a_minimum_to_a_loss_that_becomes_flat():
    x, y = [[0], [1], [2], [5], [6]], [0, 0, 0, 1, 1]
    assert pr.ERM(loss=SquaredHinge()).fit(x, y).result_.status == "optimal"
    with pytest.warns(pr.FitWarning, match="separation"):
        pr.ERM(loss=Exponential()).fit(x, y)


def test_own_smooth_losses_get_newton():
    X, y, weight = problem("plain", 11, True)
    counts = np.random.default_rng(0).poisson(np.exp(5 + X[:, 0] / 2))
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    model = pr.ERM(loss=Exponential()).fit(X, y)
    assert (model.result_.solver, model.result_.status) == ("newton", "optimal")
    assert model.objective_ == pytest.approx(minimum(weight @ cp.exp(-cp.multiply(y, X @ w + b))))
    model = pr.ERM(loss=Poisson()).fit(X, counts)
    assert (model.result_.solver, model.result_.status) == ("newton", "stationary")
    score = X @ w + b
    best = minimum(weight @ (cp.exp(score) - cp.multiply(counts, score)))
    assert model.objective_ == pytest.approx(best, rel=1e-9)


def test_own_loss_with_an_undeclared_kink_is_handed_to_lightning():
    X, y, weight = problem("plain", 12, False)
    model = pr.ERM(loss=nn.L1Loss()).fit(X, y)
    assert (model.result_.solver, model.result_.status) == ("lightning", "uncertified")
    assert model.objective_ == pytest.approx(optimum("absolute", {}, X, y, weight), rel=1e-3)


def test_smooth_zero_one_improves_on_its_convex_start_and_is_never_called_optimal():
    random = np.random.default_rng(13)
    X = random.normal(size=(400, 2))
    y = X[:, 0] > 0
    X[:20], y[:20] = random.normal([-3, 8], size=(20, 2)), True
    robust, convex = (
        pr.ERM("linear", s, {"ridge": 1e-4}).fit(X, y) for s in ("smooth_zero_one", "logistic")
    )
    assert robust.result_.status == "stationary"
    assert robust.risk(X, y, "zero_one") < convex.risk(X, y, "zero_one")


def test_ill_conditioned_columns_do_not_hide_the_optimum():
    random = np.random.default_rng(14)
    x = random.uniform(1, 2, 300)
    y = np.sin(9 * x) + random.normal(size=300) > 0
    raw, orthogonal = np.vander(x, 9)[:, :-1], np.polynomial.legendre.legvander(2 * x - 3, 8)[:, 1:]
    for loss in ("logistic", "hinge"):
        objectives = [pr.ERM(loss=loss).fit(X, y).objective_ for X in (raw, orthogonal)]
        assert objectives[0] == pytest.approx(objectives[1], rel=1e-6)


@pytest.mark.cuda
@pytest.mark.parametrize(("loss", "name"), COMBINATIONS)
@pytest.mark.parametrize("rows", [100, 50_000])
def test_cuda_equals_cpu(loss, name, rows):
    X, y, weight = problem("weighted", 15, loss in CLASSIFYING, rows)
    y = in_range(loss, y)
    cpu, cuda = (
        pr.ERM("linear", loss_spec(loss), PENALTIES[name], device=device).fit(X, y, weight)
        for device in ("cpu", "cuda")
    )
    assert cuda.result_.status == "optimal"
    assert cuda.objective_ == pytest.approx(cpu.objective_, rel=1e-7)
    assert cuda.module_.theta.device.type == "cpu"


def test_auto_keeps_small_problems_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    # This build of torch has no CUDA, so any move there would raise.
    assert pr.OLS().fit(*problem("plain", 16, False)).result_.status == "optimal"
