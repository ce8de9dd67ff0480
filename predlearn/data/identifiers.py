"""Columns of numbers that identify rows, and so can give the target away."""

import re
from typing import Any

import numpy as np
import pandas as pd

from predlearn.data.encoding import declared_levels
from predlearn.data.inputs import Table
from predlearn.errors import InputError

_FEWEST_ROWS = 21
#: ``id``, ``patient_id``, ``PassengerId``, and what pandas and R call row numbers.
_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid|identifier)|id[\W_].*|idx|index|row[\W_]?(id|names?|num(ber)?|no)?"
    r"|unnamed: 0)|.*[a-z](Id|ID)"
)


def refuse_identifiers(table: Table, categorical: Any = None) -> None:
    """Raise for a column that is named as an identifier, and has a whole number for each row."""
    if not isinstance(table, pd.DataFrame) or len(table) < _FEWEST_ROWS:
        return
    names = list(map(str, table.columns))
    for place, name in enumerate(names):
        suspect = _NAME.fullmatch(name) and _numbers_rows(table.iloc[:, place])
        if suspect and name not in declared_levels(categorical, names):
            raise InputError(
                f"The column {name!r} looks like an identifier: it has another whole number in "
                "every row. A model would learn the order of the rows from it, which new rows "
                "will not follow. Drop the column, or rename it if it is a quantity."
            )


def telltale_counters(table: Table, target: np.ndarray, classify: bool) -> list[str]:
    """The names of columns that number the rows in an order that is sorted by ``target``."""
    if table.ndim != 2 or len(table) < _FEWEST_ROWS or table.shape[1] < 2:
        return []
    frame, found = pd.DataFrame(table, copy=False), []
    head = frame.iloc[:_FEWEST_ROWS].select_dtypes("number")
    for name in head.columns[(head.round() == head).all()]:
        if _numbers_rows(frame[name]):
            ordered = target[frame[name].argsort().to_numpy()]
            steps = np.diff(pd.factorize(ordered)[0] if classify else ordered)
            if steps.any() and (steps.min() >= 0 or steps.max() <= 0):
                found.append(f"x{name}" if isinstance(table, np.ndarray) else str(name))
    return found


def _numbers_rows(column: pd.Series) -> bool:
    if column.dtype.kind not in "iuf" or column.isna().any():
        return False
    return bool(column.is_unique and (column.round() == column).all())
