"""From an ``ERM`` and its training rows to the problem that it solved."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.data.features import Features
from predlearn.data.inputs import as_table
from predlearn.differentiable.minimum import check_smooth, check_status
from predlearn.errors import InputError, InputTypeError
from predlearn.estimator import ERM
from predlearn.estimator.fitted import Fitted
from predlearn.estimator.rows import Rows
from predlearn.hypotheses import FeatureMap, Task
from predlearn.objective import LinearObjective
from predlearn.objective.coordinates import linear_objective


def check_model(model: Any) -> None:
    """Refuse, before any fitting, a model that cannot be differentiated."""
    if not isinstance(model, ERM):
        raise InputTypeError(f"model must be a pr.ERM or pr.OLS, not {type(model).__name__}.")
    settings = model.settings()
    if not isinstance(settings.hypothesis, FeatureMap):
        raise InputError(
            "Differentiating a fit needs a hypothesis that is linear in its parameters, and "
            f"{type(settings.hypothesis).__name__} is not. For its held-out risk, use pr.compare."
        )
    check_smooth(settings.loss)


@dataclass(frozen=True)
class Solved:
    """A fitted model's ``problem`` and its minimizer ``theta`` (p, c), on the rows ``index``."""

    fitted: Fitted
    hypothesis: FeatureMap
    problem: LinearObjective
    theta: Tensor
    index: pd.Index

    @classmethod
    def of(cls, model: ERM, X: Any, y: Any, sample_weight: Any) -> "Solved":
        """For a fitted model, on the rows of its fit; any other is fitted as a copy."""
        check_model(model)
        if not model.__sklearn_is_fitted__():
            model = copy.copy(model).fit(X, y, sample_weight)
        fitted, table = model.fitted_state(), as_table(X)
        check_status(fitted.result.status)
        # Positions ride along as groups, to tell which rows were kept.
        rows = Rows.of(
            table, y, sample_weight, np.arange(len(table)), None, model.missing == "drop"
        )
        index = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(len(table))
        hypothesis, penalty = copy.deepcopy((fitted.hypothesis, fitted.penalty))
        assert isinstance(hypothesis, FeatureMap)
        penalty.bind(hypothesis.layout())
        form = penalty.form()
        if form is None or form.group is not None:
            raise InputError(
                f"Differentiating a fit needs ridge, roughness or lasso penalties, not {penalty}."
            )
        features = Features.of(fitted.encoder.transform(rows.table), rows.weight)
        target = rows.targets(fitted.loss, fitted.classes)
        task = Task(fitted.loss, target, rows.weight, bool(penalty.terms()))
        with torch.no_grad():
            expanded = hypothesis.expand_rows(features.x)
            problem = linear_objective(hypothesis, expanded, features, task, penalty)
            theta = problem.coordinates.lower(hypothesis.theta.detach())
            _check_same_rows(problem, theta, fitted.result.objective)
        return cls(fitted, hypothesis, problem, theta, index[rows.groups])


def _check_same_rows(problem: LinearObjective, theta: Tensor, expected: float) -> None:
    found = problem.value(problem.evaluate(theta))
    # An exact fit leaves only rounding, which is on the scale of the constant predictor's risk.
    rounding = 1e-12 * abs(problem.evaluate(problem.constant()).risk)
    if not math.isclose(found, expected, rel_tol=1e-7, abs_tol=rounding):
        raise InputError(
            f"These are not the rows and weights that the model was fitted to: its objective on "
            f"them is {found:.8g}, not {expected:.8g}. Pass those, or a model that is not fitted."
        )
