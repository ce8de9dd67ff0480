"""Finding the row that names the columns, below any titles and notes."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import filterfalse, zip_longest

from predlearn.data.spellings import MISSING_MARKERS, name_key, tidy
from predlearn.errors import DataWarning, InputError
from predlearn.reading.cells import listed
from predlearn.reading.settings import NAMES_ADVICE, Reading, setting

Row = Sequence[str]

#: How far down a header is looked for.
HEAD_ROWS = 1000
_VALUE = re.compile(r"[-+\u2212($€£.,]*\d[-+\d.,:/'\seET]*[%)Z€]?")
_NUMBERS = re.compile(r"(?:-?[0-9][-+0-9.eE]*+\n)++")


def is_value(cell: str) -> bool:
    """Whether ``cell`` looks like a number or a date, rather than a name."""
    return _VALUE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Whether ``cell`` is neither a value nor a gap."""
    return not is_value(cell) and cell.casefold() not in MISSING_MARKERS


@dataclass(frozen=True)
class Header:
    """The likeliest header among some rows, and how many requested names it ``matches``."""

    index: int
    matches: int
    #: The rows above it that are wide enough to be data.
    doubtful: list[int]


def find_header(rows: Sequence[Row], wanted: Collection[str]) -> Header:
    """The row above the data that has most of the ``wanted`` names, and names most columns."""
    sizes = [len(row) - row.count("") for row in rows]
    used, numeric, width = _body([row for row, size in zip(rows, sizes, strict=True) if size])
    keys = set(map(name_key, wanted))

    def matches(row: Row) -> int:
        return len(keys & {name_key(cell.removeprefix("#")) for cell in row}) if keys else 0

    def has_index(row: Row) -> bool:
        """pandas leaves the name of its index empty, and R leaves it out."""
        short = 1 < len(row) == width - 1 and not row[0].startswith("# ")
        return short or (used[0] < len(row) and not row[used[0]])

    def begins_data(index: int) -> bool:
        row, complete = rows[index], top[1] == len(used)
        if top[0] < 0 or 2 * (sizes[best] + has_index(rows[best])) <= len(used):
            return False
        values = sum(is_value(row[column]) for column in numeric if column < len(row))
        looks_so = 2 * values > len(numeric) if numeric else complete
        if not looks_so or not (complete or sizes[index] > top[1]):
            return False
        # The details of an export can look like a small table, with the real one below it.
        below = (row for row in rows[index : index + 30] if not any(map(is_value, row)))
        return top[0] > 0 or not any(map(matches, below))

    best, top = 0, (-1, 0, False, False, False)
    for index, row in enumerate(rows):
        if not sizes[index]:
            continue
        if begins_data(index):
            break
        named = min(len(used), len(set(row) - {""}) + has_index(row))
        joined = index + 1 == len(rows) or sizes[index + 1] > 0
        found = matches(row) if 2 * named > len(used) else 0
        fits = sizes[index] <= width
        score = (found, named, not row[0].startswith("#"), fits, joined or not numeric)
        if score > top:
            best, top = index, score
    wide = [i for i in range(best) if 2 * sizes[i] > len(used)]
    # Where all columns are text, nothing tells a row of names from a row of data.
    wide = [i for i in wide if not numeric or any(map(is_value, rows[i]))]
    return Header(best, max(top[0], 0), [i for i in wide if not rows[i][0].startswith("#")])


def read_header(
    rows: Sequence[Row],
    numbers: Sequence[int],
    wanted: Collection[str],
    reading: Reading,
    source: str,
) -> tuple[list[str], int]:
    """The names, and the data's first place among ``rows``, whose ``numbers`` are the file's."""
    if not any(map(any, rows)):
        raise InputError(f"{source} is empty.")
    if (given := reading.header_row) is not None:
        if given not in numbers or not (reading.names or any(rows[numbers.index(given)])):
            raise InputError(f"header_row is {given}, but {source} has no names in that row.")
        index = numbers.index(given)
        return list(reading.names) or _names(rows[index]), index + 1
    header = find_header(rows, reading.names or wanted)
    # One config may serve a file without a header and a file that has these very names.
    if header.matches < len(reading.names):
        data = (i for i, row in enumerate(rows) if any(row) and not row[0].startswith("# "))
        return list(reading.names), next(data, len(rows))
    number, row = numbers[header.index], rows[header.index]
    advice = setting("header_row", "N").replace("'", "")
    if not header.matches and (cell := _data_cell(row, rows[header.index + 1 :])):
        raise InputError(
            f"{source} seems to have no header: row {number} has {cell[:40]!r}, which looks like "
            f"data. Add a header, or {NAMES_ADVICE}. If some row does hold the names, give its "
            f"number as {advice}."
        )
    if header.doubtful and not header.matches:
        warnings.warn(
            f"{source}: the header is taken to be row {number}, which leaves out "
            f"{listed([numbers[i] for i in header.doubtful])}. To choose another, set {advice}.",
            DataWarning,
            stacklevel=5,
        )
    return _names(row), header.index + 1


def _names(row: Row) -> list[str]:
    """The names in a header; NumPy begins its own with ``#``, unlike ``# of rooms``."""
    names = list(map(tidy, row))
    return [re.sub(r"^# (?!of )", "", names[0]), *names[1:]]


def _data_cell(row: Row, below: Sequence[Row]) -> str | None:
    """A cell that shows ``row`` to be data: a value, or a level of the column below it."""
    values = list(filter(is_value, row))
    counted = _counts(values, alone=len(values) == len(row) - row.count(""))
    if 2 * len(values) > len(row) - row.count("") and not counted:
        return values[0]
    below = [other for other in below if any(other) and other != row]
    numeric = [row[column] for column in _body(below)[1] if column < len(row)]
    if any(map(is_word, numeric)):
        return None
    levels = (a for other in below for a, b in zip(row, other, strict=False) if a == b)
    return next(filter(None, [] if counted else numeric), None) or next(
        filter(is_word, levels), None
    )


def _body(rows: list[Row]) -> tuple[list[int], list[int], int]:
    """The columns that the later rows use, those that hold values, and the rows' usual length."""
    body = rows[len(rows) // 2 :][-20:]
    widths = Counter(map(len, body))
    width = max(widths, key=lambda w: widths[w] * w, default=0)
    # A wide table of plain numbers is spared a look at each cell.
    if len(widths) == 1 and all(_NUMBERS.fullmatch("\n".join([*row, ""])) for row in body):
        return [*range(width)], [*range(width)], width
    filled, numeric = [], []
    for column, cells in enumerate(zip_longest(*body, fillvalue="")):
        if not (present := len(cells) - cells.count("")):
            continue
        others = list(filterfalse(_VALUE.fullmatch, filter(None, cells)))
        gaps = sum(cell.casefold() in MISSING_MARKERS for cell in others) if others else 0
        filled.append(column)
        if 2 * (present - len(others)) > present - gaps:
            numeric.append(column)
    return filled or [0], numeric, width


def _counts(values: list[str], alone: bool) -> bool:
    """Whether the values run 0, 1, 2, as pandas names columns, or 2019, 2020, 2021."""
    if len(values) < 2 - alone or not re.fullmatch(r"0|(19|20)\d\d", values[0]):
        return False
    start = int(values[0])
    return values == [str(start + i) for i in range(len(values))] and (len(values) > 1 or not start)
