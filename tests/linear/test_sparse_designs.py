"""Fits on a sparse design equal those on the dense matrix, and the optimum according to CVXPY."""

import itertools

import numpy as np
import pytest
import torch
from problems import CLASSIFYING, in_range, loss_spec, optimum
from scipy import sparse

import predlearn as pr
from predlearn.linalg import design, sparse_design, standardized
from predlearn.linalg.moments import column_moments
from predlearn.linalg.sparse import Sparse
from predlearn.linear import columns
from predlearn.linear.solvers import conjugate_gradients, proximal, separation, sparse_piecewise

RIDGE, LASSO, NET = {"ridge": 0.02}, {"lasso": 0.02}, {"ridge": 0.01, "lasso": 0.01}
GROUPS = {"group_lasso": {"strength": 0.03, "groups": [["x0", "x1"]]}}


class Compressed(pr.hypotheses.Linear):
    """Hands the solvers a sparse matrix, whatever the encoder made of the input."""

    def expand_rows(self, x):
        return Sparse(sparse.csr_array(x.numpy()))


@pytest.fixture(params=["narrow", "wide"])
def width(request, monkeypatch):
    """Small problems take the routes of large ones."""
    monkeypatch.setattr(standardized, "COPIED", 0)
    if request.param == "wide":
        for module, names in {
            design: ["NARROW"], conjugate_gradients: ["NARROW"], columns: ["_AS_DENSE"],
            proximal: ["_ONE_HESSIAN", "_MANY_HESSIANS"], sparse_piecewise: ["_GROWTH"],
        }.items():  # fmt: skip
            for name in names:
                monkeypatch.setattr(module, name, 4)


def rows(loss="squared", n=90, d=24, seed=0):
    """Common and rare columns, one with a far centre and one of a tiny scale; and weights."""
    random = np.random.default_rng(seed)
    X = random.exponential(size=(n, d)) * (random.random((n, d)) < np.geomspace(0.6, 0.04, d))
    X[random.permutation(max(n, d))[:d] % n, np.arange(d)] = 1.0
    y = X[:, :6] @ random.normal(size=6) + random.normal(size=n)
    X[:, 2], X[:, 3] = 1e6 + X[:, 2], 1e-7 * X[:, 3]
    y = np.where(y > np.median(y), 1.0, -1.0) if loss in CLASSIFYING else in_range(loss, y)
    weight = random.uniform(0.2, 2, n)
    return X, y, weight / weight.sum()


def both(X, y, weight, *settings, intercept=True, **more):
    kinds = Compressed(intercept), pr.hypotheses.Linear(intercept)
    return [pr.ERM(kind, *settings, **more).fit(X, y, sample_weight=weight) for kind in kinds]


def assert_alike(own, dense, rel=1e-8):
    own, dense = own.result_, dense.result_
    assert (own.solver, own.status, own.certificate_kind) == (
        dense.solver, dense.status, dense.certificate_kind,
    )  # fmt: skip
    assert own.objective == pytest.approx(dense.objective, rel=rel)


@pytest.mark.parametrize("block", [2**19, 40])
def test_the_operator_is_that_of_the_standardized_matrix(block, monkeypatch):
    monkeypatch.setattr(sparse_design, "_BLOCK", block)
    X, _, weight = rows()
    X[:, 4] *= 1e160
    matrix, weight = Sparse(sparse.csr_array(X)), torch.tensor(weight)
    center, scale = column_moments(matrix, weight)
    torch.testing.assert_close(
        (center, scale), column_moments(torch.tensor(X), weight), rtol=1e-9, atol=0
    )
    some, chosen = torch.tensor([70, 3, 5, 41, 8]), torch.tensor([0, 9, 3, 4, 5])
    whole = torch.cat([torch.ones(90, 1), (torch.tensor(X) - center) / scale], 1)
    Z, weight = whole[some][:, chosen], weight[some]
    own = sparse_design.SparseDesign.of(matrix.csr, center, scale, torch.arange(25))
    torch.testing.assert_close(own.gram(torch.ones(90).double()), whole.T @ whole)
    own, gram = own.keep(chosen).take(some), (Z.T * weight) @ Z
    for side in (Z[:, 1:2], Z[:, :3]):
        torch.testing.assert_close((own.matvec(side), own.rmatvec(side)), (Z @ side, Z.T @ side))
    found = own.dense(), own.gram(weight), own.column_squares(weight), own.row_squares
    torch.testing.assert_close(found, (Z, gram, gram.diagonal(), Z.square().sum(1)))
    torch.testing.assert_close(own.gram_times(weight, Z[:, 1:2]), gram @ Z[:, 1:2])


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        *itertools.product(["squared", "logistic", "quantile"], [None, RIDGE, NET]),
        ("squared", GROUPS), ("huber", GROUPS), ("poisson", LASSO), ("hinge", NET),
    ],
    ids=str,
)  # fmt: skip
def test_a_fit_is_that_of_the_dense_matrix(loss, penalty, width):
    X, y, weight = rows(loss, *(90, 24) if penalty else (150, 8))
    own, dense = both(X, y, weight, loss_spec(loss), penalty)
    assert_alike(own, dense)
    assert own.result_.status == "optimal"
    if loss in ("squared", "logistic"):
        np.testing.assert_allclose(own.coef_, dense.coef_, rtol=1e-4)


@pytest.mark.parametrize("penalty", [RIDGE, LASSO], ids=str)
@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge", "absolute"])
def test_more_columns_than_rows_reach_the_optimum(loss, penalty, width):
    X, y, weight = rows(loss, 30, 60)
    result = pr.ERM(Compressed(), loss, penalty).fit(X, y, sample_weight=weight).result_
    assert result.status == "optimal"
    assert result.objective == pytest.approx(optimum(loss, penalty, X, y, weight), rel=1e-7)


@pytest.mark.parametrize("penalty", [RIDGE, LASSO], ids=str)
def test_several_outputs_and_no_intercept(penalty, width):
    X, y, weight = rows()
    X[:, 2] -= 1e6
    assert_alike(*both(X, np.digitize(y, np.quantile(y, [0.3, 0.6])), weight, "logistic", penalty))
    assert_alike(*both(X, np.stack([y, 100 * y[::-1]], 1), weight, "squared", penalty))
    for loss in ("squared", "absolute"):
        assert_alike(*both(X, y, weight, loss, penalty, intercept=False, standardize=False))


@pytest.mark.parametrize(
    ("loss", "name"), [("squared", "ridge"), ("logistic", "lasso"), ("hinge", "ridge")]
)
def test_cross_validation_finds_the_same_risks(loss, name, width):
    own, dense = both(*rows(loss, d=12), loss, {name: {"grid": [0.2, 0.05, 0.01], "folds": 2}})
    np.testing.assert_allclose(own.path_.validation, dense.path_.validation, rtol=0.02)
    assert_alike(own, dense)


def test_multipliers_finish_what_dual_descent_leaves(width, monkeypatch):
    monkeypatch.setattr(sparse_piecewise, "_PASSES", 1)
    monkeypatch.setattr(sparse_piecewise, "MAX_GRAM", 0)
    assert_alike(*both(*rows("hinge"), "hinge", RIDGE))


def test_dependent_levels_are_left_out_as_in_the_dense_fit(width):
    random = np.random.default_rng(0)
    town = random.permutation(400) % 150
    X = np.hstack([np.eye(150)[town], np.eye(5)[town % 5], random.normal(size=(400, 1))])
    own, dense = both(X, random.normal(size=400), None, "squared", None)
    assert own.rank_ == dense.rank_ == 151
    np.testing.assert_allclose(own.coef_, dense.coef_, atol=1e-10)


@pytest.mark.parametrize(("loss", "classes"), [("logistic", 2), ("logistic", 3), ("poisson", 3)])
def test_a_level_of_one_outcome_is_found_among_any_number(loss, classes, width, monkeypatch):
    monkeypatch.setattr(separation, "MAX_GRAM", 0)
    town, y = np.arange(120) // 12, np.arange(120) % classes
    model = pr.ERM(Compressed(), loss, None)
    assert model.fit(np.eye(10)[town][:, 1:], y).result_.status == "optimal"
    with pytest.warns(pr.FitWarning):
        assert model.fit(np.eye(10)[town][:, 1:], y * (town != 4)).result_.status == "separation"


def test_too_many_columns_without_a_penalty_are_refused():
    X = sparse.random_array((1500, 3000), density=0.002, rng=0).toarray()
    with pytest.raises(pr.InputError, match="too many to fit without a penalty"):
        pr.ERM(Compressed(), "squared", None).fit(X, X.sum(1))


@pytest.mark.cuda
def test_asking_for_a_gpu_gives_the_same_fit(width):
    assert_alike(*both(*rows("logistic"), "logistic", RIDGE, device="cuda"))
