"""What one column's own cells say about its type, before the rest of the file is asked."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyarrow import compute

from predlearn.data.dates import find_dates, read_dates
from predlearn.data.labels import mostly_numbers
from predlearn.data.spellings import TRUTH_VALUES, USUAL_GAPS
from predlearn.data.texts import SAMPLE_SIZE, TextColumn, as_array, matching, share_read
from predlearn.reading.cells import Cells, try_cast
from predlearn.reading.numerals import common_unit, read_numerals, without_unit

#: 1.234 could be a thousand; 0.234, 1.25 and 1234.567 could not.
_SURELY_POINT = re.compile(r"^[-+]?(0?\.|\d{4,}\.|\d*\.(\d{0,2}|\d{4,})$|.*\..*[eE])", re.MULTILINE)


@dataclass(kw_only=True)
class Guess(TextColumn):
    """A column's ``kind``, with its values or with each convention's reading of them."""

    kind: str
    #: Set where nothing is left to decide.
    values: pa.ChunkedArray | None = None
    #: The convention that the column proves.
    vote: str | None = None
    unit: str | None = None


def guess_quickly(cells: Cells, kind: str | None) -> Guess | None:
    """Numbers and dates as programs write them, which one cast reads."""
    if cells.written is not None:
        stored = cells.values.type
        parsed = "date" if isinstance(stored, pa.TimestampType) else "number"
        if kind not in (None, parsed):
            return None
        pointed = pa.types.is_floating(stored) and _SURELY_POINT.search(cells.head)
        return Guess(kind=parsed, values=cells.values, vote="." if pointed else None)
    if not cells.is_text:
        return Guess(kind="stored", values=cells.values)
    values, types = cells.values, {"number": ["i8", "f8"], "date": ["timestamp[us]"]}
    wanted = [(name, t) for name in types for t in types[name] if kind in (None, name)]
    head = _with_gaps(values[:SAMPLE_SIZE].combine_chunks())
    for name, arrow_type in wanted if head.null_count < len(head) else []:
        # A cast is slow where it fails often, so the first rows go ahead.
        if try_cast(head, arrow_type) is None:
            continue
        cast = None if head.null_count else try_cast(values, arrow_type)
        cast = try_cast(_with_gaps(values), arrow_type) if cast is None else cast
        if cast is None:
            continue
        if arrow_type == "i8" and kind is None and _may_be_codes(values, cast):
            return None
        proof = arrow_type == "f8" and cells.stored is None
        proof = proof and bool(matching(head.drop_null(), _SURELY_POINT.pattern).any())
        return Guess(kind=name, values=cast, vote="." if proof else None)
    return None


def guess(cells: Cells, kind: str | None, order: str | None = None) -> Guess:
    """The column as numbers, dates or text. A given ``kind`` leaves only its convention open."""
    cells = cells.as_written()
    column = TextColumn.of(cells.values, find_gaps=kind != "text")
    text = Guess(**vars(column), kind="text")
    if kind == "text":
        return text
    texts, sample = column.texts, column.sample()
    if not len(sample):
        if kind is None and {"None", "none", "NONE", "-"} & set(texts.to_pylist()):
            return text
        readings = {"dmy" if kind == "date" else ".": np.full(len(texts), np.nan)}
        return replace(text, kind=kind or "number", readings=readings)
    if kind is None and not any(re.search(r"\d", each) for each in sample.to_pylist()):
        return text
    dates = replace(column, readings=read_dates(texts, order)) if kind == "date" else None
    if dates := find_dates(column, order) if kind is None else dates:
        return Guess(**vars(dates), kind="date", vote=dates.proven())
    unit = common_unit(sample.to_pylist())
    if kind is None and share_read(_numbers(sample, unit)) < 0.25 and cells.stored is None:
        return text
    if kind is None and _are_codes(texts.filter(~column.gaps)):
        return text
    found = replace(text, kind="number", readings=_numbers(texts, unit), unit=unit)
    _add_known_numbers(found, cells, truth=kind == "number")
    numbers = found.readings[found.likeliest()[0]]
    if kind is None and np.isnan(numbers[~found.gaps]).any():
        # One entry for each of the column's texts, as a workbook's numbers have one for each row.
        by_text = np.empty(len(texts))
        by_text[column.codes] = numbers[found.codes]
        counts = np.bincount(column.codes, minlength=len(texts))
        if not mostly_numbers(by_text[~column.gaps], counts[~column.gaps]):
            return text
    return replace(found, vote=found.proven())


def _with_gaps(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return compute.if_else(compute.is_in(values, pa.array(USUAL_GAPS)), None, values)


def _may_be_codes(texts: pa.ChunkedArray, numbers: pa.ChunkedArray) -> bool:
    """Whether whole numbers have leading zeros, or could be dates such as 20240131."""
    low, high = compute.min_max(numbers).as_py().values()
    if low >= 19000101 and high <= 20991231:
        return True
    long = compute.greater(compute.binary_length(texts), 2)
    return bool(compute.any(compute.and_(long, compute.starts_with(texts, "0"))).as_py())


def _are_codes(texts: pa.Array) -> bool:
    """Postcodes such as 01234, and labels such as (1), are no quantities."""
    padded = matching(texts, r"^0(\d\d|[xX])").any() and not matching(texts, r"[-+.,]").any()
    return bool(padded or matching(texts, r"^\(\d\d?\)$").all())


def _numbers(texts: pa.Array, unit: str | None) -> dict[str, np.ndarray]:
    readings = read_numerals(texts if unit is None else without_unit(texts, unit))
    return {mark: values / 100 if unit == "%" else values for mark, values in readings.items()}


def _add_known_numbers(found: Guess, cells: Cells, truth: bool) -> None:
    """Some cells have one value under any convention."""
    if cells.stored is not None:
        # The same text may stand in another cell as text, so these get entries of their own.
        rows = np.flatnonzero(cells.stored)
        stored = cells.values.take(rows).combine_chunks().cast(found.texts.type)
        numbers = as_array(stored.cast("f8"))
        found.gaps = found.gaps | ~np.isin(np.arange(len(found.texts)), found.codes[~cells.stored])
        for mark, values in found.readings.items():
            found.readings[mark] = np.concatenate([np.where(found.gaps, np.nan, values), numbers])
        found.codes = found.codes.copy()
        found.codes[rows] = len(found.texts) + np.arange(len(rows))
        found.gaps = np.concatenate([found.gaps, np.zeros(len(rows), bool)])
        found.texts = pa.concat_arrays([found.texts, stored])
    for word, number in TRUTH_VALUES.items() if truth else ():
        meant = as_array(compute.equal(compute.utf8_lower(found.texts), word))
        for values in found.readings.values():
            values[meant] = number
