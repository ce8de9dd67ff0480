"""Turning a table into numbers, with levels and fill values learned from training rows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from predlearn.data.columns import Categorical, Column, Numeric, learn_column
from predlearn.data.features import Feature, Features
from predlearn.data.inputs import Table, view_as_tensor
from predlearn.data.schema import CONVENTIONS, Schema, checked_conventions
from predlearn.data.spellings import find_name, match_names
from predlearn.data.terms import Node, parse
from predlearn.errors import DataWarning, InputError, unknown
from predlearn.limits import check_entries
from predlearn.linalg.moments import EPSILON, column_moments, present_means

#: Dummies less the first; all dummies; all, with a declared reference marked; or level numbers.
Coding = Literal["reference", "full", "marked", "codes"]


@dataclass
class Encoder:
    """Maps a table to a float64 matrix. Its fields are plain values, so it is saved as JSON."""

    columns: list[Column] = field(default_factory=list)
    named: bool = False
    #: What decided the reading of the training file, such as its decimal mark.
    conventions: dict[str, Any] = field(default_factory=dict)
    #: The places of encoded columns that the hypothesis never sees: constants, and the offset's.
    dropped: list[int] = field(default_factory=list)
    #: A column's name, or a term in several, that is added to the scores.
    offset: str | None = None

    @classmethod
    def learn(
        cls, table: Table, weight: Tensor, *, categorical: Any, coding: Coding, standardize: bool,
        offset: str | int | None = None,
    ) -> tuple["Encoder", Features]:  # fmt: skip
        """The encoder for these training rows, and the rows encoded."""
        given, names = _names(table), column_names(table)
        if len(set(names)) < len(names):
            raise InputError("Two columns of X have names that are spelled alike.")
        declared = declared_levels(categorical, names)
        encoder = cls(named=bool(given))
        encoder.conventions = checked_conventions(getattr(table, "attrs", {}).get(CONVENTIONS))
        dtypes = {table.dtype} if isinstance(table, np.ndarray) else set(table.dtypes)
        x = mean = deviation = None
        imputed: tuple[str, ...] = ()
        if not declared and all(_is_plain_number(dtype) for dtype in dtypes):
            x = view_as_tensor(np.asarray(table, dtype=np.float64))
            mean, deviation = column_moments(x, weight)
            encoder.columns = list(map(Numeric, names, mean.tolist()))
        if x is None or mean is None or deviation is None or not mean.isfinite().all():
            frame, order = pd.DataFrame(table), encoder.conventions.get("date_order")
            places, block = _number_block(frame, [name not in declared for name in names])
            fills = present_means(block, weight.numpy()).tolist()
            flags = (np.isnan(block).any(0) & (coding == "codes")).tolist()
            plain = {
                place: Numeric(names[place], fill, flag)
                for place, fill, flag in zip(places, fills, flags, strict=True)
            }
            encoder.columns = [
                plain.get(index)
                or learn_column(name, frame.iloc[:, index], weight.numpy(), declared, coding, order)
                for index, name in enumerate(names)
            ]
            x = encoder._by_column(frame)
            imputed = tuple(compress(names, frame.isna().any()))
            mean, deviation = column_moments(x, weight)
        unseen = torch.zeros_like(deviation, dtype=torch.bool)
        if offset is not None:
            encoder.offset = offset if isinstance(offset, str) else column_named(offset, names)
            used = encoder._offset_columns.values()
            unseen = torch.tensor([feature.source in used for feature in encoder.features()])
        if coding == "codes" and deviation[~unseen].any():
            # A network would give a constant random weights, and so a different fit.
            unseen |= deviation == 0
        if unseen.any():
            encoder.dropped = unseen.nonzero()[:, 0].tolist()
            x, mean, deviation = (encoder._kept(part) for part in (x, mean, deviation))
        precision = float(np.finfo(np.float32).eps) if np.dtype(np.float32) in dtypes else EPSILON
        return encoder, Features(
            x, weight, encoder.features(), mean, deviation, standardize, precision, imputed
        )

    def transform(self, table: Table) -> Tensor:
        """The rows of ``table`` as a matrix (n, d). Named columns are matched by name."""
        table = self._aligned(table)
        dtypes = [table.dtype] if isinstance(table, np.ndarray) else table.dtypes
        if self._passes_numbers and all(map(_is_plain_number, dtypes)):
            array = np.asarray(table, dtype=np.float64)
            with np.errstate(all="ignore"):
                if np.isfinite(array.sum()):
                    return self._kept(view_as_tensor(array))
        return self._kept(self._by_column(pd.DataFrame(table)))

    def by_input_column(self, table: Table) -> Tensor:
        """A number (n, columns) for each cell: its value, or the place of its level."""
        columns: list[Column] = [
            replace(c, coding="codes") if isinstance(c, Categorical) else replace(c, flag=False)
            for c in self.columns
        ]
        return Encoder(columns, self.named).transform(table)

    def offsets(self, table: Table) -> Tensor | None:
        """Each row's offset (n,), if there is one. A gap is refused, as no value could stand in."""
        if self.offset is None:
            return None
        frame, values = pd.DataFrame(self._aligned(table), copy=False), {}
        for name, source in self._offset_columns.items():
            numbers = pd.to_numeric(frame.iloc[:, self.names.index(source)], errors="coerce")
            values[name] = torch.tensor(numbers.to_numpy(np.float64, na_value=np.nan))
        offset = self._offset_term.evaluate(values.__getitem__, next(iter(values.values())))
        known = torch.stack([offset, *values.values()]).isfinite().all(0)
        if not known.all():
            row = int((~known).nonzero()[0])
            where = ", ".join(f"{name} = {float(own[row]):g}" for name, own in values.items())
            raise InputError(
                f"The offset {self.offset!r} is not finite in {int((~known).sum())} row(s), first "
                f"where {where}. Correct those rows, or leave them out."
            )
        return offset

    @cached_property
    def _offset_term(self) -> Node:
        assert self.offset is not None
        return Node("name", self.offset) if self.offset in self.names else parse(self.offset)

    @cached_property
    def _offset_columns(self) -> dict[str, str]:
        """For each name in the offset, the column that it means."""
        found = {name: column_named(name, self.names) for name in self._offset_term.names()}
        for column in self.columns:
            if column.name in found.values() and (isinstance(column, Categorical) or column.dates):
                raise InputError(f"The offset needs numbers, which {column.name!r} does not hold.")
        return found

    def _aligned(self, table: Table) -> Table:
        """``table`` with this encoder's columns, in their order."""
        if table.ndim != 2:
            raise InputError(
                f"This model was fitted to a table, but X has the shape {table.shape}."
            )
        if isinstance(table, pd.DataFrame) and types.is_integer_dtype(table.columns):
            # Numbers that label the same columns in another order are names after all.
            labels = self.names if self.named else [str(j) for j in range(len(self.columns))]
            places = table.columns.astype(str)
            if sorted(places) == sorted(labels) and list(places) != labels:
                table = table.iloc[:, places.get_indexer(labels)]
        if self.named and isinstance(table, pd.DataFrame) and (given := _names(table)):
            present = {name: index for index, name in enumerate(given)}
            matched = match_names(self.names, given, "X")
            for name in self.names:
                if name not in matched:
                    hint = str(unknown("column", name, present)).split(".", 1)[-1]
                    raise InputError(f"The data lack the model's column {name!r}.{hint}")
            table = table.iloc[:, [present[matched[name]] for name in self.names]]
        if table.shape[1] != len(self.columns):
            raise InputError(
                f"X has {table.shape[1]} features, but ERM is expecting {len(self.columns)} "
                "features as input."
            )
        return table

    @cached_property
    def names(self) -> list[str]:
        """The names of the input columns."""
        return [column.name for column in self.columns]

    def features(self) -> list[Feature]:
        """The encoded columns."""
        encoded = [feature for column in self.columns for feature in column.features()]
        dropped = set(self.dropped)
        return [feature for place, feature in enumerate(encoded) if place not in dropped]

    def schema(self) -> Schema:
        """How to read a file of further rows."""
        numeric = [column for column in self.columns if isinstance(column, Numeric)]
        orders = {column.date_order for column in numeric} - {None}
        conventions = ({"date_order": orders.pop()} if len(orders) == 1 else {}) | self.conventions
        if not self.named:
            return Schema(conventions=conventions)
        types = dict.fromkeys(self.names, "text")
        types |= {column.name: "date" if column.dates else "number" for column in numeric}
        levels = {c.name: c.levels for c in self.columns if isinstance(c, Categorical)}
        return Schema(types, levels, conventions)

    def to_json(self) -> dict[str, Any]:
        """The encoder as plain values."""
        columns = [{"kind": type(c).__name__.lower(), **vars(c)} for c in self.columns]
        learned = {"dropped": self.dropped, "conventions": self.conventions, "offset": self.offset}
        return {"named": self.named, "columns": columns, **learned}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoder":
        """The inverse of ``to_json``."""
        kinds = {"numeric": Numeric, "categorical": Categorical}
        columns = [kinds[column.pop("kind")](**column) for column in stored["columns"]]
        conventions = checked_conventions(stored.get("conventions"))
        return cls(columns, stored["named"], conventions, stored["dropped"], stored.get("offset"))

    @cached_property
    def _passes_numbers(self) -> bool:
        return all(self._is_number)

    @cached_property
    def _is_number(self) -> list[bool]:
        return [isinstance(c, Numeric) and not (c.flag or c.dates) for c in self.columns]

    @cached_property
    def _starts(self) -> np.ndarray:
        """Where each column's features begin, and where the last one's end."""
        pairs = zip(self.columns, self._is_number, strict=True)
        return np.cumsum([0, *(1 if number else len(c.features()) for c, number in pairs)])

    def _kept(self, values: Tensor) -> Tensor:
        if not self.dropped:
            return values
        return values[..., np.delete(np.arange(values.shape[-1]), self.dropped).tolist()]

    def _by_column(self, frame: pd.DataFrame) -> Tensor:
        starts, columns = self._starts, self.columns
        check_entries("The columns and their dummies make a matrix", len(frame), int(starts[-1]))
        matrix = np.empty((len(frame), starts[-1]), order="F")
        places, block = _number_block(frame, self._is_number)
        fills = [cast(Numeric, columns[place]).fill for place in places]
        matrix[:, starts[places]] = np.where(np.isnan(block), fills, block)
        for index in sorted(set(range(len(columns))) - set(places)):
            out = matrix[:, starts[index] : starts[index + 1]]
            if notice := columns[index].encode(frame.iloc[:, index], out):
                warnings.warn(notice, DataWarning, stacklevel=5)
        return torch.from_numpy(matrix)


def _number_block(frame: pd.DataFrame, wanted: list[bool]) -> tuple[list[int], np.ndarray]:
    """The places and values of the ``wanted`` columns that are better handled as one array.

    That spares pandas' cost for each column, which only long columns outweigh. An infinity is
    left for its own column to report.
    """
    if len(frame) <= 10_000 and sum(wanted) > 8:
        places = [j for j, kind in enumerate(frame.dtypes) if wanted[j] and _is_plain_number(kind)]
        block = frame.iloc[:, places].to_numpy(np.float64)
        if not np.isinf(block).any():
            return places, block
    return [], np.empty((len(frame), 0))


def _names(table: Table) -> list[str]:
    """The columns' names, or none if they have only their positions."""
    labels = [] if isinstance(table, np.ndarray) else table.columns.tolist()
    return [] if labels == list(range(len(labels))) else list(map(str, labels))


def column_names(table: Table) -> list[str]:
    """The names by which a model knows the columns of ``table``: their own, or x0, x1, ..."""
    return _names(table) or [f"x{index}" for index in range(table.shape[1])]


def _is_plain_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def column_named(key: Any, names: Sequence[str]) -> str:
    """The column that a user's ``key`` means: a name, or else a position."""
    if str(key) in names:
        return str(key)
    if isinstance(key, int | np.integer) and 0 <= key < len(names):
        return names[int(key)]
    if (found := find_name(str(key), names, "X")) is not None:
        return found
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
