"""The rows that a user hands over, checked."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.data import inputs
from predlearn.data.dependence import Dependence
from predlearn.data.inputs import Table
from predlearn.data.sparse_tables import SparseTable
from predlearn.data.splits import RowStructure
from predlearn.errors import DataWarning, InputError

_FOR_LABELS = " For class labels, use a classification loss such as loss='logistic'."


@dataclass(frozen=True)
class Rows:
    """The rows that count: those with every target and a weight above 0."""

    table: Table
    #: (n,), or (n, t) for several targets.
    y: np.ndarray
    weight: Tensor
    #: The sum of the weights as they were given.
    weight_total: float
    #: The weights as they were given, if any were.
    given_weight: np.ndarray | None
    #: For each row that was given, whether it counts.
    kept: np.ndarray
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    #: None until the rows have been examined.
    dependence: Dependence | None = None
    target_names: list[str] | None = None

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
        if groups is not None:
            groups = inputs.as_complete_column(groups, "groups", table)
        if time is not None:
            time = inputs.as_times(inputs.as_complete_column(time, "time", table))
        keep, unlabelled = weight > 0, pd.isna(target)
        if unlabelled.ndim == 2:
            unlabelled = unlabelled.any(1) if unlabelled.any() else unlabelled[:, 0]
        if count := int((keep & unlabelled).sum()):
            if count == keep.sum():
                raise InputError("y is missing (NaN) in every row.")
            lack = "have no target" if target.ndim == 1 else "lack one of the targets"
            warnings.warn(f"{count} row(s) {lack}, and are left out.", DataWarning, 5)
        keep &= ~unlabelled
        if complete and not isinstance(table, SparseTable):
            keep &= ~np.asarray(pd.isna(table)).reshape(len(table), -1).any(axis=1)
            if not keep.any():
                raise InputError("Every row has a missing value, so missing='drop' leaves none.")
        if not keep.all():
            rows = np.flatnonzero(keep)
            table, target, weight = inputs.take_rows(table, rows), target[rows], weight[rows]
            groups, time = (None if values is None else values[rows] for values in (groups, time))
            dependence = dependence and dependence.take(rows)
        shares, heaviest = weight / weight.max(), float(weight.max())
        total = float(shares.sum())
        shared, given = torch.from_numpy(shares / total), None if sample_weight is None else weight
        return cls(
            table, target, shared, total * heaviest, given, keep, groups, time, dependence,
            inputs.target_names(y),
        )  # fmt: skip

    @property
    def target_count(self) -> int:
        """The number of targets in each row."""
        return 1 if self.y.ndim == 1 else self.y.shape[1]

    def with_targets(self, names: list[str] | None, count: int) -> "Rows":
        """The same rows with a model's ``count`` targets. Named ones are matched by name."""
        rows = self
        if names and self.target_names:
            if missing := [name for name in names if name not in self.target_names]:
                raise InputError(f"y lacks the model's target {missing[0]!r}.")
            y = self.y[:, list(map(self.target_names.index, names))]
            rows = replace(self, y=y, target_names=names)
        if rows.target_count != count:
            raise InputError(f"The model has {count} target(s), but y has {rows.target_count}.")
        return rows

    def reweighted(self, factor: Tensor) -> "Rows":
        """The same rows, with each one's weight multiplied by its ``factor`` (n,)."""
        total = float(self.weight @ factor)
        weight = self.weight * factor / total
        return replace(self, weight=weight, weight_total=self.weight_total * total)

    def examined(self, classify: bool) -> "Rows":
        """The same rows, with the dependence that splits of them must follow."""
        if self.dependence is not None or self.groups is not None or self.time is not None:
            return self
        y = pd.factorize(self.y.ravel())[0].reshape(self.y.shape) if classify else self.numbers()
        return replace(self, dependence=Dependence.find(self.table, y, classify))

    def structure(self, classes: np.ndarray | None) -> RowStructure:
        """What a split must respect, given each row's class position, if it has one."""
        dependence = self.dependence or Dependence()
        return RowStructure(len(self.y), classes, self.groups, self.time, dependence)

    def numbers(self) -> np.ndarray:
        """``y`` as the target of a regression."""
        return inputs.as_numbers(self.y, "y", _FOR_LABELS)
