"""One ridge strength for each feature, found by the gradient of the cross-validated risk."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from torch import Tensor

from predlearn.data.dependence import Dependence
from predlearn.data.rows import Rows
from predlearn.differentiable.models import check_model
from predlearn.differentiable.tensors import solve_linear
from predlearn.errors import InputError, check_integer, check_number
from predlearn.estimator import ERM
from predlearn.estimator.encoded import encode_targets
from predlearn.estimator.settings import Settings
from predlearn.hypotheses import FeatureMap
from predlearn.linalg.threads import single_threaded
from predlearn.losses import ClassLoss
from predlearn.objective import risk
from predlearn.penalties import ColumnRidge, Ridge
from predlearn.validation import CrossValidation

#: A strength stays within this many powers of e of the shared one, so that every fit exists.
_REACH = 12.0


@dataclass(frozen=True)
class RidgeTuning:
    """The ``model`` fitted to all rows, at ``strengths`` (one for each input column or term).

    ``shared`` is the best single strength, where the search began. ``validation`` is the
    cross-validated risk there and after each step; having been minimized, it flatters.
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
    """Give each column of ``X`` (n, d) its own ridge strength, for predicting ``y`` (n,).

    Up to ``steps`` steps of L-BFGS lower the risk on ``folds`` folds. Many strengths can overfit
    the folds, so their logarithms have a normal prior of SD ``spread`` about their mean; None
    removes it. A column's dummies share one strength. ``model`` itself stays as it is.
    The folds follow ``groups``, ``time`` and ``independent`` as in ``fit``.

    >>> import predlearn as pr
    >>> X, y = pr.simulators.Sparse(features=4, active=1).sample(200)
    >>> tune_ridge(pr.OLS(), X, y).strengths.idxmin()
    'x0'
    """
    check_model(model)
    steps, settings = check_integer("steps", steps), model.settings()
    precision = 0.0 if spread is None else check_number("spread", spread) ** -2
    if settings.hypothesis.linear_in_parameters and not settings.hypothesis.has_coefficients:
        raise InputError(
            "tune_ridge needs a linear, polynomial or basis hypothesis: the weights of "
            f"{type(settings.hypothesis).__name__} are not those of features."
        )
    if not all(isinstance(term, Ridge | ColumnRidge) for term in settings.penalty.terms()):
        raise InputError(f"tune_ridge sets the penalty itself, so leave out {settings.penalty}.")

    def fitted_with(penalty: ColumnRidge) -> ERM:
        arguments = {name: getattr(model, name) for name in Settings.ARGUMENTS}
        arguments["penalty"] = penalty
        return ERM(**arguments).fit(X, y, sample_weight, groups, time, independent=independent)

    start = fitted_with(ColumnRidge("cv", folds=folds))
    [shared] = start.strengths_.values()
    complete, dependence = settings.missing == "drop", Dependence.declared(independent)
    rows = Rows.of(X, y, sample_weight, groups, time, complete, dependence)
    rows = rows.examined(isinstance(settings.loss, ClassLoss))
    held_out = _HeldOut(start, rows, folds, settings.seed)
    count = len(held_out.names)
    with torch.no_grad():
        validation = [held_out(torch.full((count,), shared, dtype=torch.float64)).item()]
    latest = validation[0]

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal latest
        with torch.inference_mode(False), torch.enable_grad():
            logs = torch.tensor(values, requires_grad=True)
            value = held_out(shared * logs.exp())
            latest = value.item()
            # For a squared loss, this is the rows' negative log-likelihood near the start.
            evidence = len(rows.y) / 2 * value / (abs(validation[0]) or 1.0)
            total = evidence + precision / 2 * (logs - logs.mean()).square().sum()
            return total.item(), torch.autograd.grad(total, logs)[0].numpy()

    # SciPy's and torch's thread pools would fight over the many short steps.
    with single_threaded():
        best = minimize(
            cost, np.zeros(count), jac=True, method="L-BFGS-B", bounds=[(-_REACH, _REACH)] * count,
            callback=lambda _: validation.append(latest), options={"maxiter": steps, "gtol": 1e-3},
        )  # fmt: skip
    strengths = {name: shared * math.exp(v) for name, v in zip(held_out.names, best.x, strict=True)}
    tuned = fitted_with(ColumnRidge(1.0, strengths))
    return RidgeTuning(tuned, pd.Series(strengths, name="ridge"), shared, validation)


class _HeldOut:
    """The cross-validated risk as a function of the strengths, on one fit's preprocessing."""

    def __init__(self, model: ERM, rows: Rows, folds: int, seed: int) -> None:
        hypothesis, classes = model.module_, getattr(model, "classes_", None)
        assert isinstance(hypothesis, FeatureMap)
        expanded = hypothesis.expand_rows(model.transform_features(rows.table))
        # In these columns the coefficients are the weights that penalties act on.
        self.x = (expanded - hypothesis.center) / (hypothesis.scale * hypothesis.unit)
        self.loss, self.intercept = model.loss_, hypothesis.intercept
        self.y, self.weight = encode_targets(rows, self.loss, classes), rows.weight
        layout = hypothesis.layout()
        self.names, self.block = list(layout.names), layout.block
        strata = None if classes is None else self.y.long().clamp_min(0).numpy()
        self.folds = CrossValidation.of(rows.structure(strata), self.weight, folds, seed)

    def __call__(self, strengths: Tensor) -> Tensor:
        ridge, x, y, weight = strengths[self.block], self.x, self.y, self.weight

        def held_out(train: np.ndarray, test: np.ndarray) -> Tensor:
            table = solve_linear(
                x[train], y[train], weight[train], self.loss, ridge, torch.zeros_like(ridge),
                self.intercept, standardize=False,
            )  # fmt: skip
            score = torch.addmm(table[0], x[test], table[1:]).squeeze(1)
            return risk(self.loss, score, y[test], weight[test])

        return self.folds.mean(self.folds.risks(held_out))
