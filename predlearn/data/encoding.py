"""Turning a table into numbers, with levels and fill values learned from training rows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from predlearn import limits
from predlearn.data.columns import Categorical, Column, Numeric, learn_column
from predlearn.data.dummies import SparseRows
from predlearn.data.features import Feature, Features, Numbered
from predlearn.data.inputs import Table, take_columns, view_as_tensor
from predlearn.data.schema import CONVENTIONS, Schema, checked_conventions
from predlearn.data.sparse_tables import SparseTable
from predlearn.data.spellings import find_name, match_names
from predlearn.data.terms import Node, parse
from predlearn.errors import DataWarning, InputError, unknown
from predlearn.linalg.design import MAX_GRAM
from predlearn.linalg.moments import EPSILON, column_moments, present_means
from predlearn.linalg.sparse import Matrix, Sparse

#: Dummies less the first; all dummies; all, with a declared reference marked; or level numbers.
Coding = Literal["reference", "full", "marked", "codes"]
#: Dummies are sparse if they are more than so many, and so many times the other columns.
_FEWEST_SPARSE, _SPARSE_RATIO = 100, 4
#: But a dense matrix of no more entries and columns than this costs next to nothing.
_SMALL_ENTRIES, _SMALL_COLUMNS = 2**20, 1_000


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
    #: Whether a frame becomes a ``Sparse``.
    sparse: bool = False

    @classmethod
    def learn(
        cls, table: Table, weight: Tensor, *, categorical: Any, coding: Coding, standardize: bool,
        offset: str | int | None = None, takes_sparse: bool = False, penalized: bool = True,
    ) -> tuple["Encoder", Features]:  # fmt: skip
        """The encoder for these training rows, and the rows encoded for a hypothesis."""
        assert not isinstance(table, SparseTable)
        given, names = _names(table), column_names(table)
        if len(set(names)) < len(names):
            raise InputError("Two columns of X have names that are spelled alike.")
        declared = declared_levels(categorical, names)
        encoder = cls(named=bool(given))
        encoder.conventions = checked_conventions(getattr(table, "attrs", {}).get(CONVENTIONS))
        dtypes = _dtypes(table)
        x: Any = None
        mean = deviation = None
        imputed: tuple[str, ...] = ()
        if not declared and all(_is_plain_number(dtype) for dtype in dtypes):
            x = view_as_tensor(np.asarray(table, dtype=np.float64))
            mean, deviation = column_moments(x, weight)
            encoder.columns = list(map(Numeric, names, mean.tolist()))
        if x is None or mean is None or deviation is None or not mean.isfinite().all():
            frame, order = pd.DataFrame(table), encoder.conventions.get("date_order")
            places, block = _number_block(frame, [name not in declared for name in names])
            fills = present_means(block, row_weight := weight.numpy()).tolist()
            flags = (np.isnan(block).any(0) & (coding == "codes")).tolist()
            plain = {
                place: Numeric(names[place], fill, flag)
                for place, fill, flag in zip(places, fills, flags, strict=True)
            }
            learned = [
                (plain[index], None)
                if index in plain
                else learn_column(name, frame.iloc[:, index], row_weight, declared, coding, order)
                for index, name in enumerate(names)
            ]
            encoder.columns = [column for column, _ in learned]
            if coding != "codes" and takes_sparse:
                needs_dense = not penalized and encoder._is_wide_but_fits(len(frame), declared)
                encoder.sparse = not needs_dense and encoder._is_mostly_zeros(frame)
            elif coding != "codes":
                _refuse_many_levels(encoder.columns, declared)
            levels = [level for _, level in learned]
            x = encoder._sparsely(frame, levels) if encoder.sparse else encoder._by_column(frame)
            imputed = tuple(compress(names, frame.isna().to_numpy().any(0)))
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

    def transform(self, table: Table) -> Any:
        """The rows of ``table`` as a ``Matrix`` (n, d). Named columns are matched by name."""
        table = self.aligned(table)
        if isinstance(table, SparseTable):
            limits.check_entries("For a model of dense rows, X makes a matrix", *table.shape)
            table = table.csr.toarray()
        if (array := self._as_numbers(table)) is not None:
            with np.errstate(all="ignore"):
                if np.isfinite(array.sum()):
                    return self._kept(view_as_tensor(array))
        return self._kept(self._by_column(pd.DataFrame(table)))

    def unchecked(self, table: Table) -> Tensor | None:
        """What ``transform`` gives if all values are finite; None if it has more to do."""
        if isinstance(table, SparseTable) or not (self.columns and self._passes_numbers):
            return None
        array = self._as_numbers(self.aligned(table))
        return None if array is None else self._kept(view_as_tensor(array))

    def _as_numbers(self, table: pd.DataFrame | np.ndarray) -> np.ndarray | None:
        plain = self._passes_numbers and all(map(_is_plain_number, _dtypes(table)))
        return np.asarray(table, dtype=np.float64) if plain else None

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
        table, values = self.aligned(table), {}
        for name, source in self._offset_columns.items():
            column = take_columns(table, [self.names.index(source)]).iloc[:, 0]
            numbers = pd.to_numeric(column, errors="coerce")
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

    def aligned(self, table: Table) -> Table:
        """``table`` with this encoder's columns, in their order."""
        if table.ndim != 2:
            raise InputError(
                f"This model was fitted to a table, but X has the shape {table.shape}."
            )
        if isinstance(table, SparseTable):
            return self._in_order(table)
        if isinstance(table, pd.DataFrame) and types.is_integer_dtype(table.columns):
            # Numbers that label the same columns in another order are names after all.
            labels = list(self.names if self.named else map(str, range(len(self.names))))
            places = table.columns.astype(str)
            if sorted(places) == sorted(labels) and list(places) != labels:
                table = table.iloc[:, places.get_indexer(labels)]
        if self.named and isinstance(table, pd.DataFrame) and (given := _names(table)):
            table = table if given == self.names else table.iloc[:, self._places_among(given)]
        self._check_width(table)
        return table

    def _in_order(self, table: SparseTable) -> SparseTable:
        places = None
        if self.named and table.names and table.names != self.names:
            places = self._places_among(table.names)
        elif not self.named and table.names and table.names[0].isdecimal():
            found = pd.Index(table.names).get_indexer(list(map(str, range(len(self.names)))))
            places = found if len(found) == table.shape[1] and found.min() >= 0 else None
        if places is not None:
            table = SparseTable(table.csr[:, places].sorted_indices(), index=table.index)
        self._check_width(table)
        return table

    def _places_among(self, given: list[str]) -> Any:
        present = {name: index for index, name in enumerate(given)}
        matched = match_names(self.names, given, "X")
        for name in self.names:
            if name not in matched:
                hint = str(unknown("column", name, present)).split(".", 1)[-1]
                raise InputError(f"The data lack the model's column {name!r}.{hint}")
        return [present[matched[name]] for name in self.names]

    def _check_width(self, table: Table) -> None:
        if table.shape[1] != len(self.names):
            raise InputError(
                f"X has {table.shape[1]} features, but ERM is expecting {len(self.names)} "
                "features as input."
            )

    @cached_property
    def names(self) -> Sequence[str]:
        """The names of the input columns."""
        return [column.name for column in self.columns]

    def features(self) -> list[Feature]:
        """The encoded columns."""
        encoded = [feature for column in self.columns for feature in column.features()]
        if not (dropped := set(self.dropped)):
            return encoded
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
        return {"named": self.named, "columns": columns, "sparse": self.sparse, **learned}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoder":
        """The inverse of ``to_json``."""
        kinds = {"numeric": Numeric, "categorical": Categorical}
        columns = [kinds[column.pop("kind")](**column) for column in stored["columns"]]
        conventions = checked_conventions(stored.get("conventions"))
        learned = stored["dropped"], stored.get("offset"), stored.get("sparse", False)
        return cls(columns, stored["named"], conventions, *learned)

    @cached_property
    def _passes_numbers(self) -> bool:
        return all(self._is_number) and not self.sparse

    @cached_property
    def _is_number(self) -> list[bool]:
        return [isinstance(c, Numeric) and not (c.flag or c.dates) for c in self.columns]

    @cached_property
    def _starts(self) -> np.ndarray:
        """Where each column's features begin, and where the last one's end."""
        return np.cumsum([0, *(column.width for column in self.columns)])

    def _kept(self, values: Any) -> Any:
        if not self.dropped:
            return values
        kept = np.delete(np.arange(values.shape[-1]), self.dropped)
        return values.columns(kept) if isinstance(values, Sparse) else values[..., kept.tolist()]

    def _is_mostly_zeros(self, frame: pd.DataFrame) -> bool:
        width = int(self._starts[-1])
        full = sum(not isinstance(dtype, pd.SparseDtype) for dtype in frame.dtypes.tolist())
        small = width <= _SMALL_COLUMNS and len(frame) * width <= _SMALL_ENTRIES
        return not small and width - full > max(_FEWEST_SPARSE, _SPARSE_RATIO * full)

    def _is_wide_but_fits(self, rows: int, declared: Mapping[str, Any]) -> bool:
        """Whether the dummies are too many for a sparse fit without a penalty, but may be dense."""
        width = int(self._starts[-1])
        fits = rows * width <= limits.MAX_ENTRIES and not _of_many_levels(self.columns, declared)
        return fits and width >= min(MAX_GRAM, rows)

    def _sparsely(self, frame: pd.DataFrame, levels: list[np.ndarray | None]) -> Sparse:
        """The matrix of ``frame``, of whose columns the places of some ``levels`` are known."""
        rows, starts = SparseRows(len(frame), int(self._starts[-1])), self._starts[:-1].tolist()
        parts = zip(self.columns, starts, levels, frame.items(), strict=True)
        for column, start, known, (_, values) in parts:
            if isinstance(column, Numeric):
                numbers = np.empty((len(frame), 1))
                column.encode(values, numbers)
                rows.add(start, numbers[:, 0])
                continue
            level, notice = column.codes(values) if known is None else (known, "")
            rows.add(start + level - column.first, level >= column.first)
            if level.min(initial=0) < 0:
                rows.add_average(level < 0, start, column.shares[column.first :])
            if notice:
                warnings.warn(notice, DataWarning, stacklevel=6)
        return rows.matrix()

    def _by_column(self, frame: pd.DataFrame) -> Matrix:
        if self.sparse:
            return self._sparsely(frame, [None] * len(self.columns))
        starts, columns = self._starts, self.columns
        shape = len(frame), int(starts[-1])
        limits.check_entries("The columns and their dummies make a matrix", *shape)
        matrix = np.empty(shape, order="F")
        places, block = _number_block(frame, self._is_number)
        fills = [columns[place].fill for place in places]  # type: ignore[union-attr]
        matrix[:, starts[places]] = np.where(np.isnan(block), fills, block)
        for index in sorted(set(range(len(columns))) - set(places)):
            out = matrix[:, starts[index] : starts[index + 1]]
            if notice := columns[index].encode(frame.iloc[:, index], out):
                warnings.warn(notice, DataWarning, stacklevel=5)
        return torch.from_numpy(matrix)


def _of_many_levels(columns: list[Column], declared: Mapping[str, Any]) -> list[Categorical]:
    found = (c for c in columns if isinstance(c, Categorical) and c.name not in declared)
    return [column for column in found if len(column.levels) > limits.MAX_LEVELS]


def _refuse_many_levels(columns: list[Column], declared: Mapping[str, Any]) -> None:
    for column in _of_many_levels(columns, declared):
        raise InputError(
            f"Column {column.name!r} has {len(column.levels):,} levels, of which this model needs "
            f"dense dummies; more than {limits.MAX_LEVELS:,} (predlearn.limits.MAX_LEVELS) must be "
            f"asked for with categorical=[{column.name!r}]. The hypotheses 'linear', 'spline', "
            "'mlp' and 'resnet' take any number. If it is an identifier, drop it (data.drop in a "
            "config), or split by it (groups)."
        )


def _number_block(frame: pd.DataFrame, wanted: list[bool]) -> tuple[list[int], np.ndarray]:
    """The places and values of the ``wanted`` columns that are better handled as one array.

    That spares pandas' cost for each column, which only long columns outweigh. An infinity is
    left for its own column to report.
    """
    if len(frame) <= 10_000 and sum(wanted) > 8:
        kinds = frame.dtypes.tolist()
        plain = set(filter(_is_plain_number, set(kinds)))
        places = [j for j, kind in enumerate(kinds) if wanted[j] and kind in plain]
        block = (frame if len(places) == len(kinds) else frame.iloc[:, places]).to_numpy(np.float64)
        if not np.isinf(block).any():
            return places, block
    return [], np.empty((len(frame), 0))


def _names(table: Table) -> list[str]:
    """The columns' names, or none if they have only their positions."""
    if isinstance(table, SparseTable):
        return table.names or []
    labels = [] if isinstance(table, np.ndarray) else table.columns.tolist()
    return [] if labels == list(range(len(labels))) else list(map(str, labels))


def column_names(table: Table) -> Sequence[str]:
    """The names by which a model knows the columns of ``table``: their own, or x0, x1, ..."""
    return _names(table) or Numbered(range(table.shape[1]))


def _dtypes(table: pd.DataFrame | np.ndarray) -> set[Any]:
    return {table.dtype} if isinstance(table, np.ndarray) else set(table.dtypes.tolist())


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


def declared_levels(categorical: Any, names: Sequence[str]) -> dict[str, list | None]:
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
