"""The encoder for sparse input, which learns nothing of any single column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from predlearn.data.encoding import Encoder, column_named
from predlearn.data.features import Features, Numbered, SparseColumns
from predlearn.data.inputs import Table, as_table
from predlearn.data.schema import Schema
from predlearn.data.sparse_tables import SparseTable
from predlearn.errors import InputError
from predlearn.linalg.moments import EPSILON, column_moments
from predlearn.linalg.sparse import Sparse


@dataclass
class SparseEncoder(Encoder):
    """Passes on the numbers of ``width`` columns, which have ``labels`` if they are ``named``."""

    width: int = 0
    labels: list[str] | None = None

    @classmethod
    def of(
        cls, table: SparseTable, weight: Tensor, standardize: bool, offset: str | int | None
    ) -> tuple["SparseEncoder", Features]:
        """The encoder for these training rows, and the rows encoded."""
        encoder = cls(named=bool(table.names), width=table.shape[1], labels=table.names)
        if offset is not None:
            names = encoder.names
            encoder.offset = offset if isinstance(offset, str) else column_named(offset, names)
            encoder.dropped = sorted(set(map(names.index, encoder._offset_columns.values())))
        x = encoder._kept(Sparse(table.csr))
        precision = float(np.finfo(np.float32).eps) if table.given == np.float32 else EPSILON
        moments = column_moments(x, weight)
        return encoder, Features(x, weight, encoder.features(), *moments, standardize, precision)

    def transform(self, table: Table) -> Sparse:
        return self._kept(Sparse(self.aligned(table).csr))

    def aligned(self, table: Table) -> Any:
        table = super().aligned(table)
        if isinstance(table, SparseTable):
            return table
        try:
            if isinstance(table, pd.DataFrame):
                table = table.to_numpy(np.float64, na_value=np.nan)
            return as_table(sparse.csr_array(table.astype(np.float64, copy=False)))
        except (TypeError, ValueError) as error:
            raise InputError(f"This model was fitted to sparse numbers. {error}") from error

    @cached_property
    def names(self) -> Sequence[str]:
        return self.labels or Numbered(range(self.width))

    def features(self) -> Any:
        if not self.dropped:
            return SparseColumns(self.names)
        kept = np.delete(np.arange(self.width), self.dropped)
        return SparseColumns([self.labels[j] for j in kept] if self.labels else Numbered(kept))

    def schema(self) -> Schema:
        return Schema(dict.fromkeys(self.labels or (), "number"))

    def to_json(self) -> dict[str, Any]:
        stored = ["named", "dropped", "offset", "width", "labels"]
        return {name: getattr(self, name) for name in stored}
