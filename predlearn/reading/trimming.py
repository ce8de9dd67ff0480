"""What surrounds the data below a header: an index, units, totals, notes and empty rows."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
from pyarrow import compute

from predlearn.data.spellings import MISSING_MARKERS
from predlearn.data.texts import as_array, trimmed
from predlearn.errors import InputError
from predlearn.reading.cells import Cells, Sheet, listed, second_header
from predlearn.reading.header import is_value
from predlearn.reading.numerals import read_numerals

_INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)*|\.\.\.1|rownames|row\.names")
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|totale|average|mean|mittelwert)\s*:?", re.IGNORECASE
)
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}")
_UNIT = re.compile(r"[\[(].*[\])]|[^\d<>=~+-].{0,19}|1/.{1,10}")


def without_margins(sheet: Sheet, every_row: bool, levels: Collection[str]) -> Sheet:
    """The data alone. With ``every_row``, rows of empty cells stay.

    A row that begins with one of the training ``levels`` is no total and no note.
    """
    sheet = replace(sheet, columns=[c for c in sheet.columns if c.name or _filled(c).any()])
    if sheet.columns and not sheet.typed:
        _refuse_repeated_header(sheet)
        sheet = _without_empty_rows(sheet, every_row)
        sheet = _without_units(_without_footer(sheet, levels))
        if every_row and sheet.separator is None and (np.diff(sheet.rows) > 1).any():
            before = sheet.rows[:-1][np.diff(sheet.rows) > 1]
            sheet.warn(f"the empty rows below {listed(before)} are left out.")
        if short := sorted(sheet.short.intersection(sheet.rows.tolist())) if sheet.short else []:
            if sheet.separator == " ":
                raise InputError(
                    f"{sheet.source}: cells are missing from {listed(short)}, and spaces do not "
                    "show which. Write NA for each."
                )
            sheet.warn(f"cells are missing from the end of {listed(short)}; they count as gaps.")
    columns = list(sheet.columns)
    while len(columns) > 1 and _is_index(sheet, columns[0]):
        if len(sheet.rows) and _DATE.match(columns[0].text(0)):
            sheet.warn(
                "the unnamed first column is left out as an index. To use its dates, name it."
            )
        del columns[0]
    named = [c if c.name else replace(c, name=f"column {i + 1}") for i, c in enumerate(columns)]
    return replace(sheet, columns=named)


def _filled(cells: Cells) -> np.ndarray:
    if not cells.is_text:
        return as_array(cells.values.is_valid())
    return as_array(compute.not_equal(trimmed(cells.values), ""))


def _refuse_repeated_header(sheet: Sheet) -> None:
    named, rows = [cells for cells in sheet.columns if cells.name], None
    if len(named) < 2 or not all(cells.is_text for cells in named) or is_value(named[-1].name):
        return
    for cells in named:
        values = cells.values if rows is None else cells.values.take(rows)
        same = np.flatnonzero(as_array(compute.equal(trimmed(values), cells.name)))
        rows = same if rows is None else rows[same]
    if rows is not None and len(rows):
        raise second_header(sheet.source, sheet.rows[rows[0]], [cells.name for cells in named])


def _without_empty_rows(sheet: Sheet, every_row: bool) -> Sheet:
    if len(sheet.columns) == 1 and sheet.separator is None:
        return sheet
    if any(not cells.is_text and not cells.values.null_count for cells in sheet.columns):
        return sheet
    first, *rest = sheet.columns
    empty = np.flatnonzero(~_filled(first))
    # The parser makes NA a null too, so at last the text itself is asked.
    for index, cells in enumerate([*rest, *(c for c in sheet.columns if c.written)]):
        if len(empty):
            some = cells.take(empty)
            empty = empty[~_filled(some if index < len(rest) else some.as_written())]
    if every_row and len(empty):
        sheet.warn(f"every cell is empty in {listed(sheet.rows[empty])}; they count as gaps.")
        return sheet
    return sheet.take(np.delete(np.arange(len(sheet.rows)), empty)) if len(empty) else sheet


def _without_footer(sheet: Sheet, levels: Collection[str]) -> Sheet:
    """Notes fill one cell, and stand apart or lack separators. Totals say so, and add up."""
    end = len(sheet.rows)
    if len(sheet.columns) < 2:
        return sheet

    def words(row: int) -> str:
        return next(filter(None, (cells.text(row) for cells in sheet.columns)), "")

    def first_of(belongs: Callable[[Sheet, int], object], earliest: int) -> int:
        """Where the run of such rows begins that ends at ``end``."""
        start = end
        while start > earliest and belongs(sheet, start - 1) and words(start - 1) not in levels:
            start -= 1
        return start

    for row in range(first_of(_is_note, max(1, end - 20)), end):
        if sheet.rows[row] in sheet.short or sheet.rows[row] > sheet.rows[row - 1] + 1:
            end = row
            break
    start = first_of(_summary_label, max(2, end - 5))
    if start < end and _sums_up(sheet, start):
        end = start
    if end == len(sheet.rows):
        return sheet
    shown = words(end)[:40]
    sheet.warn(f"the totals or notes in {listed(sheet.rows[end:])} are left out: {shown!r}.")
    return sheet.take(np.arange(end))


def _is_note(sheet: Sheet, row: int) -> bool:
    first, *rest = sheet.columns
    if any(cells.text(row) for cells in rest):
        return False
    return first.is_text and not is_value(first.text(row)) and not _recurs(first, row)


def _recurs(cells: Cells, row: int) -> bool:
    return compute.sum(compute.equal(cells.values, cells.values[row])).as_py() > 1


def _summary_label(sheet: Sheet, row: int) -> Cells | None:
    label = next((cells for cells in sheet.columns if cells.text(row)), None)
    is_summary = label and _SUMMARY.fullmatch(label.text(row)) and not _recurs(label, row)
    return label if is_summary else None


def _sums_up(sheet: Sheet, row: int) -> bool:
    """A firm may be called Total, so the label needs support."""
    label = _summary_label(sheet, row)
    if label is not None and all(is_value(label.text(above)) for above in (0, row - 1)):
        return True
    numeric = [cells for cells in sheet.columns if is_value(cells.text(row))]
    for cells in numeric[:10]:
        texts = trimmed(cells.as_written().values[: row + 1]).combine_chunks()
        for numbers in read_numerals(texts).values():
            above, last = numbers[:-1][np.isfinite(numbers[:-1])], numbers[-1]
            if len(set(above)) > 1 and np.isclose([above.sum(), above.mean()], last, 2e-3, 0).any():
                return True
    return not any(cells.text(row) for cells in sheet.columns if cells is not label)


def _without_units(sheet: Sheet) -> Sheet:
    """A first row that has no value at all, and a short word above columns of numbers."""
    if len(sheet.rows) < 2 or len(sheet.columns) < 2:
        return sheet
    if any(is_value(cells.text(0)) for cells in sheet.columns):
        return sheet
    units, ruled = [], False
    for cells in sheet.columns:
        text = cells.text(0)
        below = [t for t in map(cells.text, range(1, min(len(sheet.rows), 20))) if t]
        numeric = 2 * sum(map(is_value, below)) > len(below)
        if text and not text.strip("-=:"):
            ruled |= numeric
        elif text.casefold() in MISSING_MARKERS and (numeric or not text):
            continue
        elif numeric and _UNIT.fullmatch(text) and not _recurs(cells, 0):
            units.append(text)
        elif numeric or _recurs(cells, 0):
            return sheet
        else:
            ruled = False
            break
    only_rules = ruled and not any(cells.text(0).strip("-=:") for cells in sheet.columns)
    if not (only_rules or len(units) + ruled > 1 or any(u[0] in "[($€£%°" for u in units)):
        return sheet
    shown = ", ".join(units[:3]) or "-"
    sheet.warn(f"row {sheet.rows[0]} holds units ({shown}) and no values, so it is left out.")
    return sheet.take(np.arange(1, len(sheet.rows)))


def _is_index(sheet: Sheet, cells: Cells) -> bool:
    """Row numbers or row names, which pandas and R write under an empty name. None repeats."""
    if not _INDEX_NAME.fullmatch(cells.name):
        return False
    whole = pa.types.is_integer(cells.values.type)
    cells = cells if whole else cells.as_written()
    if not whole and not cells.is_text:
        return False
    head = [cells.text(row) for row in range(min(1000, len(sheet.rows)))]
    filled = cells.values.filter(_filled(cells))
    if len(filled.unique()) < len(filled):
        steps = sum(a.isdecimal() and b == str(int(a[:18]) + 1) for a, b in pairwise(head))
        if 2 * steps >= len(head):
            sheet.warn(
                "the unnamed first column has repeats, so it is kept. If it only numbers the rows, "
                f"set drop=[{cells.name or 'column 1'!r}] (data.drop in a config)."
            )
        return False
    if whole:
        return True
    # R numbers the copies of a row 7, 7.1, 7.2.
    numbered = all(re.fullmatch(r"\d+(\.\d)?", t) and t.split(".")[0] in head for t in head if t)
    measured = all(re.fullmatch(r"[-+]?\d*[.,]?\d*([eE][-+]?\d+)?", text) for text in head)
    return numbered or not measured
