"""Dates as people write them in files and frames, read in each order that their numbers allow."""

import datetime
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types
from pyarrow import compute

from predlearn.data.texts import SAMPLE_SIZE, TextColumn, as_array, plain_forms, share_read
from predlearn.errors import InputError

#: Two-digit years from this one on are of the twentieth century, as in POSIX.
PIVOT = 69

_MONTHS = [
    "jan january januar jän janv janvier ene enero", "feb february februar févr février febrero",
    "mar march mär märz mrz mars marzo", "apr april avr avril abr abril", "may mai mayo",
    "jun june juni juin junio", "jul july juli juil juillet julio", "aug august août ago agosto",
    "sep sept september septembre septiembre", "oct october okt oktober octobre octubre",
    "nov november novembre noviembre", "dec december dez dezember déc décembre dic diciembre",
]  # fmt: skip
_NUMBER_OF = {name: month for month, names in enumerate(_MONTHS, 1) for name in names.split()}
_NAME = rf"(?P<name>{'|'.join(_NUMBER_OF)})\.?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:t|:|,? +| at )(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?)?"
    r" ?(?P<half>[ap]\.?m\.?)? ?(?:z|utc|gmt)?(?:(?P<zone>[-+]\d\d):?(?P<shift>\d\d)?)?)?"
)
#: Every form has three digits or more, and no letter right before the first, as codes have.
_ANY_FORM = r"^(?:\D*[-/ ])?\d\D*\d\D*\d"
_FORMS = [
    r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)[.日]?",
    r"(?P<first>\d\d?)(?P<mark>[-/])(?P<middle>\d\d?)[-/]" + _YEAR,
    # Without padding or a century, 1.2.10 is a version.
    r"(?P<first>\d\d?)(?P<mark>\.) ?(?P<middle>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<first>\d\d)(?P<mark>\.)(?P<middle>\d\d)\.(?P<year>\d\d)",
    rf"{_DAY}[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
    rf"{_NAME}[-/ ]{_DAY},?[-/ ]{_YEAR}",
    rf"(?P<year>\d{{4}})[-/ ]{_NAME}[-/ ]{_DAY}",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<year>(?:19|20)\d\d)[-/](?P<month>0\d|1[012])",
    r"(?P<month>0?\d|1[012])/(?P<year>(?:19|20)\d\d)",
    rf"{_NAME}[-/ ](?P<year>\d{{4}})",
]


def read_dates(texts: pa.Array, order: str | None = None) -> dict[str, np.ndarray]:
    """For each order, the moments that ``texts`` spell in microseconds from 1970, or NaN.

    An order that no one writes in this form, such as 01.31.2024, is read only if it is ``order``,
    or the only one that gives dates. Times with a zone become UTC.
    """
    texts = compute.utf8_lower(plain_forms(texts))
    readings = {name: np.full(len(texts), np.nan) for name in ("dmy", "mdy", "ymd")}
    # Compiling every form would be wasted on categories.
    left = np.flatnonzero(as_array(compute.extract_regex(texts, _ANY_FORM).is_valid()))
    marks: set[str] = set()
    for form in _FORMS:
        if not len(left):
            break
        found = compute.extract_regex(texts.take(left), f"^{_WEEKDAY}(?:{form}){_TIME}$")
        matched = as_array(found.is_valid())
        if matched.any():
            found = found.filter(matched)
            parts = {field.name: found.field(field.name) for field in found.type}
            marks |= set(parts["mark"].unique().to_pylist()) if "mark" in parts else set()
            for name, moments in _moments(parts).items():
                readings[name][left[matched]] = moments
        left = left[~matched]
    read = {name: np.isfinite(moments).sum() for name, moments in readings.items()}
    unusual = {"ymd"} if marks == {"/"} else {"mdy", "ymd"} if marks == {"."} else set()
    usual = max(count for name, count in read.items() if name not in unusual)
    skipped = {name for name in unusual - {order} if read[name] <= usual or name == "ymd"}
    return {name: moments for name, moments in readings.items() if name not in skipped}


def find_dates(column: TextColumn, order: str | None) -> TextColumn | None:
    """``column`` with its readings as dates, or None unless it holds dates and few strays."""
    sample = column.sample()
    texts = sample.to_pylist()
    if not any(re.search(r"\d", t) for t in texts) or share_read(read_dates(sample, order)) < 0.5:
        return None
    column = replace(column, readings=read_dates(column.texts, order))
    dated = ~np.isnan(column.readings[column.likeliest()[0]][~column.gaps])
    if any(text.isdigit() for text in texts):
        return column if dated.all() and len(dated) >= 5 else None
    # Seasons such as 2011-12 and 2012-13 are levels.
    if all(re.fullmatch(r"\d{4}[-/]\d\d", text) for text in texts):
        seasons = len(texts) > 1 and all(int(t[2:4]) + 1 == int(t[5:]) for t in texts)
        return column if dated.all() and not seasons else None
    counts = np.bincount(column.codes, minlength=len(column.texts))[~column.gaps]
    return column if 2 * counts[dated].sum() > counts.sum() else None


def as_moments(microseconds: np.ndarray) -> np.ndarray:
    """Readings as ``datetime64``, with NaT for NaN."""
    whole = np.where(np.isnan(microseconds), np.iinfo(np.int64).min, microseconds)
    return whole.astype(np.int64).view("datetime64[us]")


def _moments(parts: dict[str, pa.Array]) -> dict[str, np.ndarray]:
    def number(name: str, default: float) -> np.ndarray:
        if name not in parts:
            return np.full(len(parts["year"]), default)
        digits = compute.replace_substring(parts[name], ",", ".")
        return as_array(compute.if_else(compute.equal(digits, ""), str(default), digits).cast("f8"))

    hour, minute, second = number("hour", 0), number("minute", 0), number("second", 0)
    half = as_array(compute.utf8_slice_codeunits(parts["half"], 0, 1))
    valid = (hour <= np.where(half == "", 24, 12)) & (minute < 60) & (second < 61)
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
    zone = number("zone", 0)
    minutes = (hour - zone) * 60 + minute - np.copysign(number("shift", 0), zone)
    time = np.where(valid, np.round((minutes * 60 + second) * 1e6), np.nan)
    short = as_array(compute.utf8_length(parts["year"])) == 2
    year = np.where(short, _with_century(number("year", 0)), number("year", 0))
    if "first" in parts:
        first, middle = number("first", 0), number("middle", 0)
        padded = short & (as_array(compute.utf8_length(parts["first"])) == 2)
        backwards = _midnight(_with_century(first), middle, number("year", 0))
        return {
            "dmy": _midnight(year, middle, first) + time,
            "mdy": _midnight(year, first, middle) + time,
            "ymd": np.where(padded, backwards, np.nan) + time,
        }
    month = number("month", 0)
    if "name" in parts:
        month = np.array([_NUMBER_OF[name] for name in parts["name"].to_pylist()])
    return dict.fromkeys(("dmy", "mdy", "ymd"), _midnight(year, month, number("day", 1)) + time)


def _with_century(year: np.ndarray) -> np.ndarray:
    return year + np.where(year < PIVOT, 2000, 1900)


def _midnight(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    start = ((year - 1970) * 12 + month - 1).astype(np.int64).view("datetime64[M]")
    date = start.astype("datetime64[D]") + (day - 1).astype(np.int64).view("timedelta64[D]")
    valid = (month >= 1) & (month <= 12) & (year >= 1000) & (date.astype("datetime64[M]") == start)
    return np.where(valid, date.astype(np.int64) * 86_400e6, np.nan)


def row_name(values: pd.Series, row: int) -> str:
    """A row as its owner knows it; in a fold, its position would mean nothing."""
    if values.index.equals(pd.RangeIndex(len(values))):
        return f"data row {row + 1}"
    return f"the row with index {values.index[row]}"


def written_order(values: pd.Series, order: str | None) -> tuple[bool, str | None]:
    """Whether text holds dates, and the order that it proves, or else ``order``."""
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype.kind == "b":
        return False, None
    head = values.iloc[: 2 * SAMPLE_SIZE].dropna()
    head = (values.dropna() if len(head) < SAMPLE_SIZE else head).iloc[:SAMPLE_SIZE]
    found = find_dates(_as_texts(head), order)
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
