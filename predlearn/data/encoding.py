"""Turning a table into numbers, with levels and fill values learned from training rows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.data.columns import Categorical, Column, Numeric, learn_column
from predlearn.data.features import Feature, Features
from predlearn.data.inputs import Table, view_as_tensor
from predlearn.errors import DataWarning, InputError, unknown
from predlearn.limits import check_entries
from predlearn.linalg.moments import EPSILON, column_moments

#: Dummies less the first; all dummies; all, with a declared reference marked; or level numbers.
Coding = Literal["reference", "full", "marked", "codes"]


@dataclass
class Encoder:
    """Maps a table to a float64 matrix. Its fields are plain values, so it is saved as JSON."""

    columns: list[Column] = field(default_factory=list)
    named: bool = False
    #: The places of encoded columns that were constant, and that the hypothesis never sees.
    dropped: list[int] = field(default_factory=list)

    @classmethod
    def learn(
        cls, table: Table, weight: Tensor, *, categorical: Any, coding: Coding, standardize: bool
    ) -> tuple["Encoder", Features]:
        """The encoder for these training rows, and the rows encoded."""
        names = _names(table) or _default_names(table.shape[1])
        if len(set(names)) < len(names):
            raise InputError("Two columns of X have names that are spelled alike.")
        declared = declared_levels(categorical, names)
        encoder = cls(named=bool(_names(table)))
        dtypes = {table.dtype} if isinstance(table, np.ndarray) else set(table.dtypes)
        x = mean = deviation = None
        imputed: tuple[str, ...] = ()
        if not declared and all(_is_plain_number(dtype) for dtype in dtypes):
            x = view_as_tensor(np.asarray(table, dtype=np.float64))
            mean, deviation = column_moments(x, weight)
            encoder.columns = list(map(Numeric, names, mean.tolist()))
        if x is None or mean is None or deviation is None or not mean.isfinite().all():
            frame = pd.DataFrame(table)
            encoder.columns = [
                learn_column(name, frame.iloc[:, index], weight.numpy(), declared, coding)
                for index, name in enumerate(names)
            ]
            x = encoder._by_column(frame)
            imputed = tuple(compress(names, frame.isna().any()))
            mean, deviation = column_moments(x, weight)
        if coding == "codes" and deviation.any() and not deviation.all():
            # A network would give a constant random weights, and so a different fit.
            encoder.dropped = (deviation == 0).nonzero()[:, 0].tolist()
            x, mean, deviation = (encoder._kept(part) for part in (x, mean, deviation))
        precision = float(np.finfo(np.float32).eps) if np.dtype(np.float32) in dtypes else EPSILON
        return encoder, Features(
            x, weight, encoder.features(), mean, deviation, standardize, precision, imputed
        )

    def transform(self, table: Table) -> Tensor:
        """The rows of ``table`` as a matrix (n, d). Named columns are matched by name."""
        if table.ndim != 2:
            raise InputError(
                f"This model was fitted to a table, but X has the shape {table.shape}."
            )
        if self.named and isinstance(table, pd.DataFrame) and (given := _names(table)):
            present = {name: index for index, name in enumerate(given)}
            for name in self.names:
                if name not in present:
                    hint = str(unknown("column", name, present)).split(".", 1)[-1]
                    raise InputError(f"The data lack the model's column {name!r}.{hint}")
            table = table.iloc[:, [present[name] for name in self.names]]
        if table.shape[1] != len(self.columns):
            raise InputError(
                f"X has {table.shape[1]} features, but ERM is expecting {len(self.columns)} "
                "features as input."
            )
        dtypes = [table.dtype] if isinstance(table, np.ndarray) else table.dtypes
        if self._passes_numbers and all(map(_is_plain_number, dtypes)):
            array = np.asarray(table, dtype=np.float64)
            with np.errstate(all="ignore"):
                if np.isfinite(array.sum()):
                    return self._kept(view_as_tensor(array))
        return self._kept(self._by_column(pd.DataFrame(table)))

    @cached_property
    def names(self) -> list[str]:
        """The names of the input columns."""
        return [column.name for column in self.columns]

    def features(self) -> list[Feature]:
        """The encoded columns."""
        encoded = [feature for column in self.columns for feature in column.features()]
        dropped = set(self.dropped)
        return (
            [f for place, f in enumerate(encoded) if place not in dropped] if dropped else encoded
        )

    def to_json(self) -> dict[str, Any]:
        """The encoder as plain values."""
        columns = [{"kind": type(c).__name__.lower(), **vars(c)} for c in self.columns]
        return {"named": self.named, "columns": columns, "dropped": self.dropped}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoder":
        """The inverse of ``to_json``."""
        kinds = {"numeric": Numeric, "categorical": Categorical}
        columns = [kinds[column.pop("kind")](**column) for column in stored["columns"]]
        return cls(columns, stored["named"], stored["dropped"])

    @cached_property
    def _passes_numbers(self) -> bool:
        return all(isinstance(c, Numeric) and not (c.flag or c.dates) for c in self.columns)

    def _kept(self, values: Tensor) -> Tensor:
        if not self.dropped:
            return values
        return values[..., np.delete(np.arange(values.shape[-1]), self.dropped)]

    def _by_column(self, frame: pd.DataFrame) -> Tensor:
        widths = [len(column.features()) for column in self.columns]
        check_entries("The columns and their dummies make a matrix", len(frame), sum(widths))
        matrix = np.empty((len(frame), sum(widths)), order="F")
        start = 0
        for index, (column, width) in enumerate(zip(self.columns, widths, strict=True)):
            notice = column.encode(frame.iloc[:, index], matrix[:, start : start + width])
            if notice:
                warnings.warn(notice, DataWarning, stacklevel=5)
            start += width
        return torch.from_numpy(matrix)


def _default_names(count: int) -> list[str]:
    return [f"x{index}" for index in range(count)]


def _names(table: Table) -> list[str]:
    """The columns' names, or none if they have only their positions."""
    if isinstance(table, np.ndarray) or list(table.columns) == list(range(table.shape[1])):
        return []
    return [str(name) for name in table.columns]


def _is_plain_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def column_named(key: Any, names: Sequence[str]) -> str:
    """The column that a user's ``key`` means: a name, or else a position."""
    if str(key) in names:
        return str(key)
    if isinstance(key, int | np.integer) and 0 <= key < len(names):
        return names[int(key)]
    raise unknown("column", key, names)


def declared_levels(categorical: Any, names: list[str]) -> dict[str, list | None]:
    """The columns that ``categorical`` names, each with its levels or None."""
    if categorical is None:
        return {}
    if isinstance(categorical, str):
        categorical = [categorical]
    if not isinstance(categorical, Mapping):
        categorical = dict.fromkeys(categorical)
    return {
        column_named(key, names): None if levels is None else list(levels)
        for key, levels in categorical.items()
    }
