"""The objective is the weighted mean loss plus the penalty, whoever asks for it."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import predlearn as pr
from predlearn.data.features import Features
from predlearn.data.splits import RowStructure
from predlearn.linear.model import make_objective
from predlearn.objective import risk
from predlearn.penalties import Sum
from predlearn.solving import Solver
from predlearn.validation import CrossValidation

seeds = st.integers(0, 10**6)


def rows(seed, count=30):
    """Features, targets and integer weights."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 3)) * [1, 10, 0.1] + 5
    y = x[:, 0] + random.normal(size=count)
    return map(torch.from_numpy, (x, y, random.integers(1, 4, count).astype(float)))


def ridge(strength):
    return Sum([pr.penalties.Ridge(strength)])


def objective_of(x, y, weight, strength):
    parts = pr.losses.Squared(), ridge(strength), Features.of(x, weight), y, RowStructure(len(y))
    return make_objective(pr.hypotheses.Linear(), *parts)


def solved(objective):
    return pr.solvers.LeastSquares().solve([objective], "cpu")[0]


@settings(max_examples=10)
@given(seed=seeds)
def test_integer_weights_are_repeated_rows_for_each_stacked_model(seed):
    (x, y, weight), loss = rows(seed), pr.losses.Absolute()
    repeated = [part.repeat_interleave(weight.long(), -1) for part in (x.T, y)]
    alone = torch.stack([risk(loss, score, repeated[1]) for score in repeated[0]])
    assert_close(risk(loss, x.T, y.expand(3, -1), weight), alone)


def test_a_loss_that_averages_is_refused():
    class Averaging(pr.losses.Loss):
        def forward(self, score, y):
            return (score - y).square().mean()

    with pytest.raises(pr.InputError, match="one value per row"):
        risk(Averaging(), torch.zeros(3), torch.ones(3))


@settings(max_examples=5)
@given(seed=seeds, strength=st.floats(1e-3, 10))
def test_the_value_is_the_formula_and_the_solvers_objective(seed, strength):
    x, y, weight = rows(seed)
    objective, share = objective_of(x, y, weight, strength), weight / weight.sum()
    z = (x - share @ x) / (share @ (x - share @ x).square()).sqrt()
    w = torch.linalg.solve((z.T * share) @ z + strength * torch.eye(3).double(), z.T @ (share * y))
    expected = float(share @ (y - share @ y - z @ w).square() + strength * w @ w)
    fit = solved(objective)
    assert objective.value(fit.hypothesis) == pytest.approx(expected, rel=1e-12)
    assert fit.result.objective == pytest.approx(expected, rel=1e-12)


def test_other_rows_and_strengths_equal_a_fresh_objective():
    x, y, weight = rows(0)
    whole, part = objective_of(x, y, weight, 0.1), np.arange(0, 30, 2)
    before = solved(whole).result.objective
    pairs = [
        (whole.on_rows(part, ridge(2.0)), objective_of(x[part], y[part], weight[part], 2.0)),
        (whole.at(ridge(2.0)), objective_of(x, y, weight, 2.0)),
    ]
    for derived, fresh in pairs:
        assert_close(solved(derived).hypothesis.scores(x), solved(fresh).hypothesis.scores(x))
    assert solved(whole).result.objective == pytest.approx(before, rel=1e-14)


@settings(max_examples=10)
@given(seed=seeds, count=st.integers(2, 7), unscored=st.integers(0, 5))
def test_the_mean_over_folds_is_the_mean_over_scored_rows(seed, count, unscored):
    _, losses, weight = rows(seed)
    skipped = np.arange(30) < unscored
    folds = CrossValidation.of(RowStructure(30), weight, count, seed, skipped)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(unscored, 30))
    assert not any(np.intersect1d(train, test).size for train, test in folds)
    risks = folds.risks(lambda _, test: losses[test] @ weight[test] / weight[test].sum())
    assert_close(folds.mean(risks), losses[~skipped] @ weight[~skipped] / weight[~skipped].sum())


def test_equal_folds_have_the_usual_standard_error():
    folds = CrossValidation.of(RowStructure(30), torch.ones(30).double(), 5, 0)
    risks, kept = next(rows(0, 5)), np.array([True, False, True, True, False])
    assert_close(folds.standard_error(risks), risks.std(0) / 5**0.5)
    assert_close(folds.where(kept).mean(risks[kept]), risks[kept].mean(0))


def test_folds_as_row_weights_equal_fits_to_each_fold():
    objective, solver = objective_of(*rows(1), 1e-12), pr.solvers.LeastSquares()
    # Only a negligible ridge is the same under each fold's own standardization.
    arguments = [ridge(1e-12)], CrossValidation.of(objective.rows, objective.weight, 4, 0), "cpu"
    expected = Solver.validate(solver, objective, *arguments).risks
    assert_close(solver.validate(objective, *arguments).risks, expected)
