"""How one input column becomes features."""

import datetime
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
from pandas.api import types

from predlearn.data.dates import as_dates, row_name, written_order
from predlearn.data.features import Feature
from predlearn.data.labels import as_number, in_order, mostly_numbers, positions, spelling
from predlearn.data.spellings import MISSING_LEVEL, MISSING_MARKERS, TRUTH_VALUES, merged_spellings
from predlearn.errors import InputError, InputTypeError
from predlearn.linalg.moments import present_means

_GAPS = MISSING_MARKERS | {MISSING_LEVEL}


@dataclass
class Numeric:
    """Numbers, or ``dates`` in days. Gaps take ``fill``, and a ``flag`` column may mark them."""

    name: str
    fill: float
    flag: bool = False
    dates: bool = False
    #: How training wrote its dates, which decides a later 03/04/2020.
    date_order: str | None = None

    @property
    def width(self) -> int:
        """The number of encoded columns."""
        return 1 + self.flag

    def features(self) -> list[Feature]:
        """The encoded columns."""
        own = [Feature(self.name, self.name)]
        if self.flag:
            own.append(Feature(f"{self.name}[{MISSING_LEVEL}]", self.name, indicator=True))
        return own

    def encode(self, values: pd.Series, out: np.ndarray) -> None:
        """Write the features of ``values`` to ``out`` (n, width)."""
        numbers = _as_floats(
            self.name, as_dates(self.name, values, self.date_order) if self.dates else values
        )
        gaps = np.isnan(numbers)
        out[:, 0] = np.where(gaps, self.fill, numbers)
        if self.flag:
            out[:, 1] = gaps


@dataclass
class Categorical:
    """Levels with their ``shares`` of the training rows; an unseen level gets that average."""

    name: str
    levels: list[str]
    shares: list[float]
    coding: str

    def features(self) -> list[Feature]:
        """The encoded columns."""
        if self.coding == "codes":
            return [Feature(self.name, self.name, levels=len(self.levels))]
        coded = self.levels[self.first :]
        marked = self.levels[0] if self.coding == "marked" else None
        return [Feature(f"{self.name}[{v}]", self.name, True, reference=v == marked) for v in coded]

    @property
    def first(self) -> int:
        """The place of the first level that has a dummy."""
        return int(self.coding == "reference")

    @property
    def width(self) -> int:
        """The number of encoded columns."""
        return 1 if self.coding == "codes" else len(self.levels) - self.first

    def encode(self, values: pd.Series, out: np.ndarray) -> str:
        """Write the features of ``values`` to ``out``; the result tells of unseen spellings."""
        level, notice = self.codes(values)
        if self.coding == "codes":
            out[:, 0] = level
        else:
            out[:] = 0.0
            rows = np.flatnonzero(level >= self.first)
            out[rows, level[rows] - self.first] = 1.0
            out[level < 0] = self.shares[self.first :]
        return notice

    def codes(self, values: pd.Series) -> tuple[np.ndarray, str]:
        """Each value's place among the levels, or -1; and what to tell of unseen spellings."""
        codes, distinct = _factorize(values)
        found = positions(distinct, self.levels)
        unseen = [spelling(distinct[index]) for index in np.flatnonzero(found < 0)]
        notices = []
        if unseen:
            notices.append(
                f"Column {self.name!r} has levels that training did not see: "
                f"{', '.join(map(repr, unseen[:10]))}. They get the column's average effect."
            )
        pairs = zip(distinct, found.tolist(), strict=True)
        meant = {spelling(value): self.levels[place] for value, place in pairs if place >= 0}
        if merged := merged_spellings(meant):
            notices.append(f"In column {self.name!r}, {merged}.")
        return found[codes], " ".join(notices)


Column = Numeric | Categorical


def learn_column(
    name: str,
    values: pd.Series,
    weight: np.ndarray,
    declared: dict[str, list | None],
    coding: str,
    date_order: str | None = None,
) -> tuple[Column, np.ndarray | None]:
    """What the training rows say about one column, and each row's place among any levels."""
    dates = _holds_dates(values)
    if name not in declared and not dates and not _holds_numbers(values):
        dates, date_order = written_order(values, date_order)
    if name not in declared and (dates or _holds_numbers(values)):
        numbers = _as_floats(name, as_dates(name, values, date_order) if dates else values)
        fill = float(present_means(numbers[:, None], weight)[0])
        flag = coding == "codes" and bool(np.isnan(numbers).any())
        return Numeric(name, fill, flag, dates, date_order if dates else None), None
    codes, distinct = _factorize(values)
    seen_levels = {spelling(value) for value in distinct}
    levels = in_order(seen_levels - {MISSING_LEVEL})
    if isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.ordered:
        levels = _declared_order(name, levels, list(values.dtype.categories))
    if name not in declared:
        _refuse_false_categories(name, values, codes, distinct)
    elif (listed := declared[name]) is not None:
        levels = _declared_order(name, levels, listed)
        coding = "reference" if coding == "full" else coding
    if coding == "marked" and declared.get(name) is None:
        coding = "full"
    levels += [MISSING_LEVEL] * (MISSING_LEVEL in seen_levels)
    level = positions(distinct, levels)[codes]
    shares = np.bincount(level, weight, len(levels))
    return Categorical(name, levels, shares.tolist(), coding), level


def _declared_order(name: str, seen: list[str], listed: list) -> list[str]:
    places = positions(seen, listed)
    if (places < 0).any():
        raise InputError(
            f"Column {name!r} has the level {seen[int(places.argmin())]!r}, which its entry in "
            f"categorical does not list: {listed}."
        )
    return [seen[index] for index in places.argsort()]


def _refuse_false_categories(
    name: str, values: pd.Series, codes: np.ndarray, distinct: list
) -> None:
    """Numbers with a stray word, and identifiers, would silently become a heap of dummies."""
    advice = f"If it really is categorical, pass categorical=[{name!r}]."
    present = np.array([not _is_gap(value) for value in distinct])
    counts = np.bincount(codes, minlength=len(distinct))[present]
    numbers = np.array([as_number(value) for value in distinct], dtype=np.float64)
    meant = isinstance(values.dtype, pd.CategoricalDtype)
    if not meant and present.any() and mostly_numbers(numbers[present], counts):
        if (stray := (present & np.isnan(numbers))[codes]).any():
            row = int(stray.argmax())
            raise InputError(
                f"Column {name!r} holds mostly numbers, but {row_name(values, row)} has "
                f"{str(distinct[codes[row]])!r}. Correct it or leave it empty. {advice}"
            )
        if len(counts) > 5 and (numbers[present] % 1 != 0).any():
            raise InputError(
                f"Column {name!r} holds numbers as text, such as "
                f"{str(distinct[present.argmax()])!r}. Convert it with pandas.to_numeric. {advice}"
            )
    levels, rows = len(counts), int(counts.sum())
    if (levels > 50 and 2 * levels > rows) or (levels > 20 and levels > 0.9 * rows):
        raise InputError(
            f"Column {name!r} has {levels} different texts in {rows} rows, like an identifier or "
            f"free text. Drop it (data.drop in a config), or convert it to numbers. {advice}"
        )


def _is_gap(value: object) -> bool:
    return isinstance(value, str) and value.strip().casefold() in _GAPS


def _factorize(values: pd.Series) -> tuple[np.ndarray, list]:
    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise InputTypeError(
            f"In column {values.name!r}, each argument must be a string or a number: {error}."
        ) from error
    gaps = codes < 0
    # Python's own strings are far quicker to go through than pandas' are.
    listed = distinct.tolist() if types.is_string_dtype(distinct) else list(distinct)
    return np.where(gaps, len(listed), codes), listed + [MISSING_LEVEL] * int(gaps.any())


def _holds_dates(values: pd.Series) -> bool:
    periods = isinstance(values.dtype, pd.PeriodDtype)
    return periods or types.is_datetime64_any_dtype(values) or _all_instances(values, datetime.date)


def _holds_numbers(values: pd.Series) -> bool:
    if types.is_numeric_dtype(values) or types.is_timedelta64_dtype(values):
        return True
    empty = values.iloc[:1].isna().all() and values.isna().all()
    return empty or _all_instances(values, (Real, Decimal, np.bool_))


def _all_instances(values: pd.Series, kinds: type | tuple[type, ...]) -> bool:
    if values.dtype != object or values.isna().all():
        return False
    return all(isinstance(value, kinds) for value in values.dropna())


def _as_floats(name: str, values: pd.Series) -> np.ndarray:
    if types.is_timedelta64_dtype(values):
        values = values / pd.Timedelta(days=1)
    if types.is_numeric_dtype(values):
        numbers = values.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        codes, distinct = _factorize(values)
        parsed = [
            np.nan if _is_gap(v) else TRUTH_VALUES.get(str(v).casefold(), as_number(v))
            for v in distinct
        ]
        if None in parsed:
            place = parsed.index(None)
            raise InputError(
                f"Column {name!r} must hold numbers, but "
                f"{row_name(values, int(np.argmax(codes == place)))} has {str(distinct[place])!r}."
            )
        numbers = np.array(parsed, dtype=np.float64)[codes]
    if np.isinf(numbers).any():
        row = int(np.isinf(numbers).argmax())
        raise InputError(f"Column {name!r} holds infinity in {row_name(values, row)}.")
    return numbers
