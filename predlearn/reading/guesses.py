"""What one column's own cells say about its type, before the rest of the file is asked."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from pyarrow import compute

from predlearn.data.spellings import MISSING_MARKERS, USUAL_GAPS
from predlearn.reading.cells import Cells, as_array, matching, trimmed
from predlearn.reading.dates import read_dates
from predlearn.reading.numerals import common_unit, mostly_numbers, read_numerals, without_unit

_SAMPLE = 200
_TRUTH = {"true": 1.0, "false": 0.0}
#: 1.234 could be a thousand; 0.234, 1.25 and 1234.567 could not.
_SURELY_POINT = re.compile(r"^[-+]?(0?\.|\d{4,}\.|\d*\.(\d{0,2}|\d{4,})$|.*\..*[eE])", re.MULTILINE)


@dataclass
class Guess:
    """A column's ``kind``, with its values or with each convention's reading of them."""

    kind: str
    #: Set where nothing is left to decide.
    values: pa.ChunkedArray | None = None
    #: The distinct texts, and each row's place among them.
    texts: pa.Array | None = None
    codes: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    #: A mask of the texts that mark a gap.
    gaps: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    #: For each decimal mark or date order, the value of each text, or NaN.
    readings: dict[str, np.ndarray] = field(default_factory=dict)
    #: The convention that the column proves.
    vote: str | None = None
    unit: str | None = None

    def likeliest(self) -> list[str]:
        """The conventions under which most texts have a value."""
        read = {name: int((~np.isnan(values)).sum()) for name, values in self.readings.items()}
        return [name for name, count in read.items() if count == max(read.values())]

    def first_row(self, texts: np.ndarray) -> int | None:
        """The first row that has one of the ``texts`` of this mask."""
        rows = texts[self.codes] if texts.any() else texts[:0]
        return int(rows.argmax()) if rows.any() else None

    def first_stray(self, convention: str) -> int | None:
        """The first row that has no value under ``convention``, and is no gap."""
        return self.first_row(np.isnan(self.readings[convention]) & ~self.gaps)

    def first_doubt(self, conventions: list[str]) -> int | None:
        """The first row on which the ``conventions`` disagree."""
        first, *others = (np.nan_to_num(self.readings[name]) for name in conventions)
        return self.first_row(np.any([first != other for other in others] or [first < first], 0))


def guess_quickly(cells: Cells, kind: str | None) -> Guess | None:
    """Numbers and dates as programs write them, which one cast reads."""
    if cells.written is not None:
        parsed = "date" if pa.types.is_timestamp(cells.values.type) else "number"
        if kind not in (None, parsed):
            return None
        pointed = pa.types.is_floating(cells.values.type) and _SURELY_POINT.search(cells.head)
        return Guess(parsed, cells.values, vote="." if pointed else None)
    if not cells.is_text:
        return Guess("stored", cells.values)
    values, types = cells.values, {"number": ["i8", "f8"], "date": ["timestamp[us]"]}
    wanted = [(name, t) for name in types for t in types[name] if kind in (None, name)]
    head = _with_gaps(values[:_SAMPLE].combine_chunks())
    for name, arrow_type in wanted if head.null_count < len(head) else []:
        # A cast is slow where it fails often, so the first rows go ahead.
        if _cast(head, arrow_type) is None:
            continue
        cast = None if head.null_count else _cast(values, arrow_type)
        cast = _cast(_with_gaps(values), arrow_type) if cast is None else cast
        if cast is None:
            continue
        if arrow_type == "i8" and kind is None and _may_be_codes(values, cast):
            return None
        proof = arrow_type == "f8" and cells.stored is None
        proof = proof and bool(matching(head.drop_null(), _SURELY_POINT.pattern).any())
        return Guess(name, cast, vote="." if proof else None)
    return None


def guess(cells: Cells, kind: str | None, order: str | None = None) -> Guess:
    """The column as numbers, dates or text. A given ``kind`` leaves only its convention open."""
    cells = cells.as_written()
    texts, codes = _distinct(cells)
    text = Guess("text", texts=texts, codes=codes)
    if kind == "text":
        return text
    gaps = as_array(compute.is_in(compute.utf8_lower(texts), pa.array(sorted(MISSING_MARKERS))))
    present = np.flatnonzero(~gaps)
    if not len(present):
        if kind is None and {"None", "none", "NONE", "-"} & set(texts.to_pylist()):
            return text
        readings = {"dmy" if kind == "date" else ".": np.full(len(texts), np.nan)}
        return Guess(kind or "number", None, texts, codes, gaps, readings)
    sample = texts.take(present[:: -(-len(present) // _SAMPLE)])
    if kind is None and not any(re.search(r"\d", each) for each in sample.to_pylist()):
        return text
    counts = np.bincount(codes, minlength=len(texts))[present]
    if kind == "date" or (kind is None and _share(read_dates(sample, order)) >= 0.5):
        found = Guess("date", None, texts, codes, gaps, read_dates(texts, order))
        dated = ~np.isnan(found.readings[found.likeliest()[0]][present])
        if kind == "date" or _are_dates(sample, dated, counts):
            return _with_vote(found)
    unit = common_unit(sample.to_pylist())
    if kind is None and _share(_numbers(sample, unit)) < 0.25 and cells.stored is None:
        return text
    found = Guess("number", None, texts, codes, gaps, _numbers(texts, unit), unit=unit)
    _add_known_numbers(found, cells, truth=kind == "number")
    numbers = found.readings[found.likeliest()[0]]
    if kind is None and _are_codes(texts.take(present)):
        return text
    if kind is None and np.isnan(numbers[~found.gaps]).any():
        # One entry for each of the column's texts, as a workbook's numbers have one for each row.
        by_text = np.empty(len(texts))
        by_text[codes] = numbers[found.codes]
        if not mostly_numbers(by_text[present], counts):
            return text
    return _with_vote(found)


def _distinct(cells: Cells) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts without padding, and each row's place among them."""
    encoded = cells.values.fill_null("").dictionary_encode().combine_chunks()
    texts, codes = trimmed(encoded.dictionary), as_array(encoded.indices)
    if not texts.equals(encoded.dictionary):
        again = texts.dictionary_encode()
        texts, codes = again.dictionary, as_array(again.indices)[codes]
    return texts, codes


def _with_gaps(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return compute.if_else(compute.is_in(values, pa.array(USUAL_GAPS)), None, values)


def _cast(values: pa.ChunkedArray, arrow_type: str) -> pa.ChunkedArray | None:
    try:
        return values.cast(arrow_type)
    except pa.ArrowInvalid:
        return None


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


def _are_dates(sample: pa.Array, dated: np.ndarray, counts: np.ndarray) -> bool:
    texts = sample.to_pylist()
    if any(text.isdigit() for text in texts):
        return bool(dated.all()) and len(dated) >= 5
    # Seasons such as 2011-12 and 2012-13 are levels.
    if all(re.fullmatch(r"\d{4}[-/]\d\d", text) for text in texts):
        seasons = len(texts) > 1 and all(int(t[2:4]) + 1 == int(t[5:]) for t in texts)
        return bool(dated.all()) and not seasons
    return bool(2 * counts[dated].sum() > counts.sum())


def _share(readings: dict[str, np.ndarray]) -> float:
    return max(float(np.mean(~np.isnan(values))) for values in readings.values())


def _numbers(texts: pa.Array, unit: str | None) -> dict[str, np.ndarray]:
    readings = read_numerals(texts if unit is None else without_unit(texts, unit))
    return {mark: values / 100 if unit == "%" else values for mark, values in readings.items()}


def _add_known_numbers(found: Guess, cells: Cells, truth: bool) -> None:
    """Some cells have one value under any convention."""
    assert found.texts is not None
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
    for word, number in _TRUTH.items() if truth else ():
        meant = as_array(compute.equal(compute.utf8_lower(found.texts), word))
        for values in found.readings.values():
            values[meant] = number


def _with_vote(found: Guess) -> Guess:
    best = found.likeliest()
    if len(best) == 1 and found.first_stray(best[0]) is None:
        found.vote = best[0]
    return found
