"""Columns of numbers that identify rows, and so can give the target away."""

import re
from typing import Any

import numpy as np
import pandas as pd

from predlearn.data.encoding import column_names, declared_levels
from predlearn.data.inputs import Table, take_columns
from predlearn.data.sparse_tables import SparseTable
from predlearn.errors import InputError

_FEWEST_ROWS = 21
#: An identifier may have some gaps and repeats: this share of the rows has a number of its own.
#: A study asks for less than a fit, as its folds have fewer repeats than the whole table.
_DISTINCT_IN_FIT, DISTINCT_IN_STUDY = 0.95, 0.75
#: ``id``, ``patient_id``, ``PassengerId``, and what pandas and R call row numbers.
_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid|identifier)|id[\W_].*|idx|index|row[\W_]?(id|names?|num(ber)?|no)?"
    r"|unnamed: 0)|.*[a-z](Id|ID)"
)


def refuse_identifiers(
    table: Table, categorical: Any = None, share: float = _DISTINCT_IN_FIT
) -> None:
    """Raise for a column that is named as an identifier, and numbers a ``share`` of the rows."""
    if not isinstance(table, pd.DataFrame) or len(table) < _FEWEST_ROWS:
        return
    names, least = list(map(str, table.columns.tolist())), share * len(table)
    for place, name in enumerate(names):
        suspect = _NAME.fullmatch(name) and _whole_numbers(table.iloc[:, place]) >= least
        if suspect and name not in declared_levels(categorical, names):
            raise InputError(
                f"The column {name!r} looks like an identifier: it has another whole number in "
                "most rows. A model would learn the order of the rows from it, which new rows "
                "will not follow. Drop the column, or rename it if it is a quantity."
            )


def telltale_counters(table: Table, target: np.ndarray, classify: bool) -> list[str]:
    """The names of columns that number the rows in an order that is sorted by ``target``."""
    if table.ndim != 2 or len(table) < _FEWEST_ROWS or table.shape[1] < 2:
        return []
    if isinstance(table, SparseTable):
        # Only a column that is nearly full can number the rows.
        filled = np.bincount(table.csr.indices, minlength=table.shape[1])
        places = np.flatnonzero(filled >= _DISTINCT_IN_FIT * len(table) - 1).tolist()
        names = column_names(table)
        named = [names[place] for place in places]
        frame = take_columns(table, places).set_axis(named, axis=1)
        return _sorted_counters(frame, target, classify)
    found = _sorted_counters(pd.DataFrame(table, copy=False), target, classify)
    return [f"x{name}" for name in found] if isinstance(table, np.ndarray) else found


def _sorted_counters(frame: pd.DataFrame, target: np.ndarray, classify: bool) -> list[str]:
    found = []
    head = frame.iloc[:_FEWEST_ROWS].select_dtypes("number", exclude="timedelta")
    for name in head.columns[((head.round() == head) | head.isna()).all()]:
        # Under an identifier's name, it may also number patients who have several rows.
        least = _FEWEST_ROWS if _NAME.fullmatch(str(name)) else _DISTINCT_IN_FIT * len(frame)
        if _whole_numbers(frame[name]) >= least:
            ordered = target[frame[name].reset_index(drop=True).dropna().sort_values().index]
            steps = np.diff(pd.factorize(ordered)[0] if classify else ordered)
            if steps.any() and (steps.min() >= 0 or steps.max() <= 0):
                found.append(str(name))
    return found


def _whole_numbers(column: pd.Series) -> int:
    """How many distinct numbers ``column`` holds, or 0 unless all are whole."""
    if column.dtype.kind not in "iuf":
        return 0
    values = column.dropna().to_numpy()
    return len(pd.unique(values)) if (values.round() == values).all() else 0
