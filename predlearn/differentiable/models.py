"""From an ``ERM`` and its training rows to the problem that it solved."""

import copy
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.data.dummies import dense_rows
from predlearn.data.features import Features
from predlearn.data.inputs import as_table
from predlearn.data.labels import class_indices, class_weights
from predlearn.data.rows import Rows
from predlearn.differentiable.minimum import check_smooth, check_status
from predlearn.errors import InputError, InputTypeError
from predlearn.estimator import ERM
from predlearn.estimator.fitted import Fitted
from predlearn.hypotheses import FeatureMap, Task
from predlearn.linear.model import FittedProblem
from predlearn.linear.problem import LinearProblem
from predlearn.losses.targets import with_offset


def check_model(model: Any) -> None:
    """Refuse, before any fitting, a model that cannot be differentiated."""
    if not isinstance(model, ERM):
        raise InputTypeError(f"model must be a pr.ERM or pr.OLS, not {type(model).__name__}.")
    settings = model.settings()
    if not settings.hypothesis.linear_in_parameters:
        raise InputError(
            "Differentiating a fit needs a hypothesis that is linear in its parameters, and "
            f"{type(settings.hypothesis).__name__} is not. For its held-out risk, use pr.compare."
        )
    check_smooth(settings.loss)


@dataclass(frozen=True)
class FitOnRows:
    """A fitted model's ``problem`` and its minimizer ``theta`` (p, c), on the rows ``index``."""

    fitted: Fitted
    hypothesis: FeatureMap
    problem: LinearProblem
    theta: Tensor
    index: pd.Index
    #: The rows as they were given: their weights know no ``class_weight``.
    rows: Rows

    @classmethod
    def of(cls, model: ERM, X: Any, y: Any, sample_weight: Any) -> "FitOnRows":
        """For a fitted model, on the rows of its fit; any other is fitted as a copy."""
        check_model(model)
        if not model.__sklearn_is_fitted__():
            model = copy.copy(model).fit(X, y, sample_weight)
        fitted, table = model.fitted_state(), as_table(X)
        check_status(fitted.result.status)
        # Positions ride along as groups, to tell which rows were kept.
        positions = np.arange(len(table))
        rows = Rows.of(table, y, sample_weight, positions, None, model.missing == "drop")
        if (index := getattr(table, "index", None)) is None:
            index = pd.RangeIndex(len(table))
        hypothesis, penalty = cast(FeatureMap, fitted.hypothesis), copy.deepcopy(fitted.penalty)
        penalty.bind(hypothesis.layout())
        form = penalty.form()
        if form is None or form.group is not None:
            raise InputError(
                f"Differentiating a fit needs ridge, roughness or lasso penalties, not {penalty}."
            )
        weight = rows.weight
        if fitted.classes is not None and (setting := model.settings().class_weight) is not None:
            indices = class_indices(rows.y, fitted.classes)
            shares = np.bincount(indices, weight.numpy(), len(fitted.classes)).clip(1e-300)
            factor = class_weights(setting, fitted.classes, shares)[indices]
            weight = rows.reweighted(torch.from_numpy(factor)).weight
        x = fitted.encoder.transform(rows.table)
        features = Features.of(dense_rows(x, hypothesis.columns, "Differentiating a fit"), weight)
        stated = with_offset(fitted.loss, fitted.targets(rows), fitted.encoder.offsets(rows.table))
        task = Task(*stated, weight, bool(penalty.terms()))
        fit = FittedProblem.of(hypothesis, features, task, penalty, reduced=True)
        if not fit.reproduces(hypothesis, fitted.result.objective):
            raise InputError(
                "These are not the rows and weights that the model was fitted to, as its objective "
                "on them differs. Pass those, or a model that is not fitted."
            )
        return cls(fitted, hypothesis, fit.problem, fit.theta, index[rows.groups], rows)
