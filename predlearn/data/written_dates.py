"""Dates in a data frame, which may hold them as text."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from predlearn.data.dates import as_moments, find_dates, read_dates
from predlearn.data.texts import SAMPLE_SIZE, TextColumn
from predlearn.errors import InputError


def row_name(values: pd.Series, row: int) -> str:
    """A row as its owner knows it; in a fold, its position would mean nothing."""
    if values.index.equals(pd.RangeIndex(len(values))):
        return f"data row {row + 1}"
    return f"the row with index {values.index[row]}"


def written_order(values: pd.Series, order: str | None) -> tuple[bool, str | None]:
    """Whether text holds dates, and the order that it proves, or else ``order``."""
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype.kind == "b":
        return False, None
    found = find_dates(_as_texts(values.dropna().iloc[:SAMPLE_SIZE]), order)
    found = found and find_dates(_as_texts(values), order)
    return (True, found.proven() or order) if found else (False, None)


def as_dates(name: str, values: pd.Series, order: str | None) -> pd.Series:
    """The time since 1970 of each date. ``order`` decides only what the text leaves open."""
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if types.is_datetime64_any_dtype(values):
        moments = pd.to_datetime(values, utc=True).dt.tz_localize(None)
        return moments - np.datetime64(0, "s")
    found = _as_texts(values)
    found.readings = read_dates(found.texts, order)
    best = found.likeliest()
    chosen = order if order in best else best[0]
    if (row := found.first_stray(chosen)) is not None:
        raise InputError(
            f"Column {name!r} must hold dates such as 2020-04-03, but {row_name(values, row)} has "
            f"{str(values.iloc[row])!r}."
        )
    if order not in best and (row := found.first_doubt(best)) is not None:
        raise InputError(
            f"Column {name!r} has {values.iloc[row]!r} in {row_name(values, row)}, where the order "
            "of day and month is unclear. Convert it with pandas.to_datetime(..., format=...), or "
            "read the file with read_table(..., date_order='dmy' or 'mdy')."
        )
    since = as_moments(found.readings[chosen])[found.codes] - np.datetime64(0, "us")
    return pd.Series(since, index=values.index)


def _as_texts(values: pd.Series) -> TextColumn:
    if not isinstance(values.dtype, pd.StringDtype):
        values = values.astype(object).map(_text, na_action="ignore").astype(object)
    texts = pa.array(values, pa.large_string(), from_pandas=True)
    return TextColumn.of(pa.chunked_array(getattr(texts, "chunks", [texts]), texts.type))


def _text(value: object) -> str:
    text = value.isoformat() if isinstance(value, datetime.date) else str(value)
    return text.encode(errors="replace").decode()
