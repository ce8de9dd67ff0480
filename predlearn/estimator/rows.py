"""From the arguments of ``fit`` to an objective."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.data import inputs
from predlearn.data.dependence import Dependence
from predlearn.data.encoding import Encoder
from predlearn.data.features import Features
from predlearn.data.identifiers import refuse_identifiers
from predlearn.data.inputs import Table
from predlearn.data.labels import class_indices, learn_classes
from predlearn.data.pixels import ImageEncoder
from predlearn.data.splits import RowStructure
from predlearn.errors import DataWarning, InputError
from predlearn.estimator.settings import Settings
from predlearn.hypotheses import Linear
from predlearn.hypotheses.far_values import fill_from_bulk
from predlearn.linalg.moments import largest
from predlearn.losses import ClassLoss, Loss, MarginLoss
from predlearn.objective import Objective
from predlearn.tuning import residual_deviation

_FOR_LABELS = " For class labels, use a classification loss such as loss='logistic'."


@dataclass(frozen=True)
class Rows:
    """The rows that count: those with a target and a weight above 0."""

    table: Table
    y: np.ndarray
    weight: Tensor
    #: The sum of the weights as they were given.
    weight_total: float
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    #: None until the rows have been examined.
    dependence: Dependence | None = None

    @classmethod
    def of(
        cls, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None,
        complete: bool = False, dependence: Dependence | None = None,
    ) -> "Rows":  # fmt: skip
        """Checked rows whose weights sum to 1; if ``complete``, only those without gaps."""
        table = inputs.as_table(X)
        if y is None:
            raise InputError("ERM requires y to be passed, but the target y is None.")
        weight = inputs.as_weights(sample_weight, table)
        target = inputs.as_target(y, table)
        ties = [
            None if values is None else inputs.as_complete_column(values, name, table)
            for name, values in (("groups", groups), ("time", time))
        ]
        ties[1] = None if ties[1] is None else inputs.as_times(ties[1])
        keep, unlabelled = weight > 0, pd.isna(target)
        if count := int((keep & unlabelled).sum()):
            if count == keep.sum():
                raise InputError("y is missing (NaN) in every row.")
            warnings.warn(f"{count} row(s) have no target, and are left out.", DataWarning, 5)
        keep &= ~unlabelled
        if complete:
            keep &= ~np.asarray(pd.isna(table)).reshape(len(table), -1).any(axis=1)
            if not keep.any():
                raise InputError("Every row has a missing value, so missing='drop' leaves none.")
        if not keep.all():
            rows = np.flatnonzero(keep)
            table, target, weight = inputs.take_rows(table, rows), target[rows], weight[rows]
            ties = [None if values is None else values[rows] for values in ties]
            dependence = dependence and dependence.take(rows)
        shares, heaviest = weight / weight.max(), float(weight.max())
        total = float(shares.sum())
        shared = torch.from_numpy(shares / total)
        return cls(table, target, shared, total * heaviest, ties[0], ties[1], dependence)

    def examined(self, classify: bool) -> "Rows":
        """The same rows, with the dependence that splits of them must follow."""
        if self.dependence is not None or self.groups is not None or self.time is not None:
            return self
        y = pd.factorize(self.y)[0] if classify else inputs.as_numbers(self.y, "y", _FOR_LABELS)
        return replace(self, dependence=Dependence.find(self.table, y, classify))

    def structure(self, classes: np.ndarray | None) -> RowStructure:
        """What a split must respect, given each row's class position, if it has one."""
        dependence = self.dependence or Dependence()
        return RowStructure(len(self.y), classes, self.groups, self.time, dependence)

    def targets(self, loss: Loss, classes: np.ndarray | None) -> Tensor:
        """``y`` as ``loss`` takes it."""
        if classes is None or not isinstance(loss, ClassLoss):
            return torch.from_numpy(inputs.as_numbers(self.y, "y", _FOR_LABELS))
        return loss.targets(torch.from_numpy(class_indices(self.y, classes)))


def _encoded(settings: Settings, rows: Rows) -> tuple[Encoder, Features]:
    if isinstance(rows.table, np.ndarray) and rows.table.ndim == 4:
        if settings.categorical:
            raise InputError("categorical names columns of a table, but X holds images.")
        return ImageEncoder.of(rows.table, rows.weight, settings.standardize)
    refuse_identifiers(rows.table, settings.categorical)
    encoder, features = Encoder.learn(
        rows.table,
        rows.weight,
        categorical=settings.categorical,
        coding=settings.hypothesis.coding(bool(settings.penalty.terms())),
        standardize=settings.standardize,
    )
    # For a line, the mean is the one fill value that leaves the slope alone.
    if not isinstance(settings.hypothesis, Linear):
        features = fill_from_bulk(encoder, features, rows.table)
    return encoder, features


def build_objective(settings: Settings, rows: Rows) -> tuple[Objective, Encoder, np.ndarray | None]:
    """The objective on these rows, with the encoder and the classes learned from them."""
    loss, hypothesis, penalty = settings.loss, settings.hypothesis, settings.penalty
    classes = None
    if isinstance(loss, MarginLoss):
        classes = learn_classes(rows.y)
        loss = loss.for_classes(len(classes), settings.multiclass)
    y = rows.targets(loss, classes)
    if (size := largest(y)) and not 1e-100 <= size <= 1e100:
        raise InputError(
            f"The largest target is {size:g} in size, and its square would leave the range of "
            "floating point numbers. Rescale y to between 1e-100 and 1e100."
        )
    encoder, features = _encoded(settings, rows)
    indices = None if classes is None else y.long().clamp_min(0).numpy()
    # A fit that holds no rows out is spared the examination.
    if penalty.is_tuned() or loss.needs_residual_scale or not hypothesis.linear_in_parameters:
        rows = rows.examined(classes is not None)
    structure = rows.structure(indices)
    if loss.needs_residual_scale:
        loss.set_residual_scale(residual_deviation(hypothesis, features, y, structure))
    objective = Objective(hypothesis, loss, penalty, features, y, structure, settings.seed)
    return objective, encoder, classes
