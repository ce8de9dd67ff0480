"""One ridge strength for each feature, found by the gradient of the cross-validated risk."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional as F

from predlearn.data.dummies import dense_rows
from predlearn.differentiable.models import check_model
from predlearn.differentiable.tensors import linear_problem, solve_linear
from predlearn.errors import InputError, check_integer, check_number
from predlearn.estimator import ERM
from predlearn.estimator.fitted import Fitted
from predlearn.linalg.factors import Cholesky
from predlearn.linalg.threads import single_threaded
from predlearn.linear.problem import LinearProblem
from predlearn.linear.solvers.folds import FoldProblems
from predlearn.objective import risk
from predlearn.penalties import ColumnRidge, Ridge
from predlearn.validation import CrossValidation

#: A strength stays within this many powers of e of the shared one, so that every fit exists.
_LOG_RANGE = (-12.0, 12.0)


@dataclass(frozen=True)
class RidgeTuning:
    """The ridge strengths that ``tune_ridge`` found, and the model that has them.

    Attributes
    ----------
    model : ERM
        A model with the ``column_ridge`` penalty, fitted to all rows.
    strengths : Series
        One for each column; in a polynomial or basis, for each set of columns that a term uses.
    shared : float
        The best single strength, where the search began.
    validation : list of float
        The cross-validated risk there and after each step. Having been minimized, it flatters.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Sparse(features=4, active=1).sample(200)
    >>> tuned = pr.differentiable.tune_ridge(pr.OLS(), X, y, steps=2)
    >>> tuned.strengths.index.tolist()
    ['x0', 'x1', 'x2', 'x3']
    """

    model: ERM
    strengths: pd.Series
    shared: float
    validation: list[float]

    def __repr__(self) -> str:
        return f"Ridge strengths, from a shared {self.shared:.4g}:\n{self.strengths.to_string()}"


def tune_ridge(
    model: ERM,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    *,
    folds: int = 5,
    spread: float | None = 3.0,
    steps: int = 30,
    independent: bool = False,
) -> RidgeTuning:
    """Give each column its own ridge strength, by the gradient of the cross-validated risk.

    L-BFGS starts from the best single strength. A column's dummies share one strength.

    Parameters
    ----------
    model : ERM
        A linear, polynomial or basis model with a smooth loss. It stays as it is.
    X : data frame, array or tensor of shape (n, d)
        The rows.
    y : array-like of shape (n,) or (n, t)
        Their targets or class labels.
    sample_weight : array-like of shape (n,), default=None
        The rows' relative weights, as in ``ERM.fit``.
    groups : array-like of shape (n,), default=None
        Rows with the same value stay on one side of every split.
    time : array-like of shape (n,), default=None
        The rows' order: folds train on the past and test on the future.
    folds : int, default=5
        The number of folds, which share the preprocessing of the full fit.
    spread : float or None, default=3.0
        The SD of a normal prior on the logarithms of the strengths, about their mean. It keeps
        many strengths from overfitting the folds; None removes it.
    steps : int, default=30
        The most steps of L-BFGS.
    independent : bool, default=False
        As in ``ERM.fit``.

    Returns
    -------
    RidgeTuning
        The strengths, and the model fitted with them.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Sparse(features=4, active=1).sample(200)
    >>> pr.differentiable.tune_ridge(pr.OLS(), X, y, steps=5).strengths.idxmin()
    'x0'
    """
    check_model(model)
    steps, settings = check_integer("steps", steps), model.settings()
    precision = 0.0 if spread is None else check_number("spread", spread) ** -2
    if not settings.hypothesis.has_coefficients:
        raise InputError(
            "tune_ridge needs a linear, polynomial or basis hypothesis: the weights of "
            f"{type(settings.hypothesis).__name__} are not those of features."
        )
    if not all(isinstance(term, Ridge | ColumnRidge) for term in settings.penalty.terms()):
        raise InputError(f"tune_ridge sets the penalty itself, so leave out {settings.penalty}.")

    def fitted_with(penalty: ColumnRidge) -> ERM:
        arguments = {name: getattr(model, name) for name in ERM().get_params()}
        unfitted = ERM(**arguments).set_params(penalty=penalty)
        return unfitted.fit(X, y, sample_weight, groups, time, independent=independent)

    start = fitted_with(ColumnRidge("cv", folds=folds))
    [shared] = start.strengths_.values()
    with torch.inference_mode(False), torch.no_grad(), single_threaded():
        held_out = _HeldOut(start.fitted_state(), folds, shared)
        count = len(held_out.names)
        validation = [held_out(torch.full((count,), shared, dtype=torch.float64)).item()]
    latest = validation[0]

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal latest
        with torch.inference_mode(False), torch.enable_grad():
            logs = torch.tensor(values, requires_grad=True)
            value = held_out(shared * logs.exp())
            latest = value.item()
            # For a squared loss, this is the rows' negative log-likelihood near the start.
            misfit = len(held_out.y) / 2 * value / (abs(validation[0]) or 1.0)
            total = misfit + precision / 2 * (logs - logs.mean()).square().sum()
            return total.item(), torch.autograd.grad(total, logs)[0].numpy()

    # SciPy's and torch's thread pools would fight over the many short steps.
    with single_threaded():
        best = minimize(
            cost, np.zeros(count), jac=True, method="L-BFGS-B", bounds=[_LOG_RANGE] * count,
            callback=lambda _: validation.append(latest), options={"maxiter": steps, "gtol": 1e-3},
        )  # fmt: skip
    strengths = {name: shared * math.exp(v) for name, v in zip(held_out.names, best.x, strict=True)}
    tuned = fitted_with(ColumnRidge(1.0, strengths))
    return RidgeTuning(tuned, pd.Series(strengths, name="ridge"), shared, validation)


class _HeldOut:
    """The cross-validated risk as a function of the strengths, on one fit's preprocessing."""

    def __init__(self, fitted: Fitted, folds: int, shared: float) -> None:
        assert fitted.inference is not None and fitted.inference.training is not None
        hypothesis, data = fitted.inference.hypothesis, fitted.inference.training
        x = dense_rows(data.features.x, data.features.columns, "Tuning a ridge for each column")
        expanded, layout = cast(Tensor, hypothesis.expand_rows(x)), hypothesis.layout()
        # In these columns the coefficients are the weights that penalties act on.
        self.x = (expanded - hypothesis.center) / (hypothesis.scale * hypothesis.unit)
        self.y, self.weight = data.task.y, data.task.weight
        self.loss, self.intercept = data.task.loss, hypothesis.intercept
        self.names, self.block = list(layout.names), layout.block
        self.folds = CrossValidation.of(data.structure, self.weight, folds, data.task.seed)
        self.risks: Callable[[Tensor], Tensor] = self._by_refits
        if self.loss.quadratic:
            none = self.x.new_zeros(self.intercept + self.x.shape[1])
            center = none[self.intercept :]
            problem = linear_problem(
                self.loss, self.intercept, self.x, center, center + 1, self.y, self.weight, none,
                none,
            )  # fmt: skip
            self.risks = _by_gram_matrices(problem, self.folds, shared)

    def __call__(self, strengths: Tensor) -> Tensor:
        return self.folds.mean(self.risks(strengths[self.block]))

    def _by_refits(self, ridge: Tensor) -> Tensor:
        x, y, weight = self.x, self.y, self.weight

        def held_out(train: np.ndarray, test: np.ndarray) -> Tensor:
            table = solve_linear(
                x[train], y[train], weight[train], self.loss, ridge, torch.zeros_like(ridge),
                self.intercept, standardize=False,
            )  # fmt: skip
            score = torch.addmm(table[0], x[test], table[1:]).squeeze(1)
            return risk(self.loss, score, y[test], weight[test])

        return self.folds.risks(held_out)


def _by_gram_matrices(
    problem: LinearProblem, folds: CrossValidation, shared: float
) -> Callable[[Tensor], Tensor]:
    """The folds' risks under a squared loss, as a function of the ridge that reads no rows."""
    parts, share = FoldProblems(problem, folds.splits), problem.loss.output_share
    trains, first = parts.problems()[1:], int(problem.coordinates.intercept)
    origins = [train.origin() for train in trains]
    grams, test_grams = (
        share * torch.stack([own.gram() for own in side]) for side in (trains, parts.tests)
    )
    constants = torch.stack([origin.theta for origin in origins])
    right = torch.stack([origin.gradient for origin in origins]) / -2

    def fits(ridge: Tensor) -> Tensor:
        ridge = F.pad(ridge, (first, 0))
        factor = Cholesky.nearest(grams + ridge.detach().diag())
        steps = factor.solve(right)
        # The last term is 0, and has the derivative that the implicit function theorem gives.
        return constants + steps - factor.solve((ridge - ridge.detach()).unsqueeze(1) * steps)

    # Expanded about the first fits, a risk that is small beside a constant's keeps its digits.
    starts = fits(grams.new_full((problem.design.width - first,), shared))
    points = [test.evaluate(start) for test, start in zip(parts.tests, starts, strict=True)]
    risks = grams.new_tensor([point.risk for point in points])
    gradients = torch.stack([point.gradient for point in points])

    def held_out(ridge: Tensor) -> Tensor:
        steps = fits(ridge) - starts
        return risks + (steps * torch.baddbmm(gradients, test_grams, steps)).sum((1, 2))

    return held_out
