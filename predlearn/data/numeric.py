"""Any table as a plain matrix, for checks that look at rows before a model encodes them."""

import math

import numpy as np
import pandas as pd

from predlearn.data.inputs import Table
from predlearn.data.sparse_tables import SparseTable


def as_matrix(table: Table, rows: np.ndarray, most: int | None = None) -> np.ndarray:
    """These ascending rows in float64, with text as codes in order of appearance, and NaN for gaps.

    Of more than ``most`` columns, evenly spaced ones are taken.
    """
    columns = spaced(math.prod(table.shape[1:]), most)
    if isinstance(table, SparseTable):
        return table.csr[:, columns][rows].toarray()
    if isinstance(table, np.ndarray):
        if table.ndim > 2:
            places = np.unravel_index(columns, table.shape[1:])
            return table[rows[:, None], *places].astype(np.float64)
        part = table if len(columns) == table.shape[1] else table[:, columns]
        return (part if len(rows) == len(part) else part[rows]).astype(np.float64, copy=False)
    frame = (table if len(columns) == table.shape[1] else table.iloc[:, columns]).iloc[rows]
    if all(kind.kind in "biuf" for kind in frame.dtypes):
        return frame.to_numpy(np.float64, na_value=np.nan)
    return np.column_stack([_numbers(column) for _, column in frame.items()])


def spaced(count: int, most: int | None) -> np.ndarray:
    """At most so many of ``count`` positions, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most or count)).round().astype(np.int64)


def is_text(table: Table, most: int | None = None) -> np.ndarray:
    """A mask of the columns of ``as_matrix`` that hold codes."""
    columns = spaced(math.prod(table.shape[1:]), most)
    if not isinstance(table, pd.DataFrame):
        return np.zeros(len(columns), dtype=bool)
    return np.array([kind.kind not in "biufmM" for kind in table.dtypes.iloc[columns]])


def _numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "mM":
        return (column - column.min()).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    # As text, cells such as lists can be compared too.
    return pd.factorize(column.astype(str) if column.dtype == object else column)[0].astype(float)
