"""Splitting text into the cells of a table."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa

from predlearn import limits
from predlearn.data.cells import Cells, Sheet
from predlearn.data.header import HEAD_ROWS, Row, find_header, header_index, is_value, names_of
from predlearn.data.reading import Reading, setting
from predlearn.data.regular import Body
from predlearn.data.spellings import MISSING_MARKERS
from predlearn.errors import InputError

#: Stands for the separator of a table with one column.
_NONE = "\x1f"
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
#: How R's write.table begins: quoted names, and then a quoted row name.
_R_TABLE = re.compile(r'(?:"[^"\n]*"[ \t])*"[^"\n]*"\n"[^"\n]*"([ \t])(?![ ,;|])')
_WORD_FOR = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


def read_delimited(content: bytes, source: str, wanted: Collection[str], reading: Reading) -> Sheet:
    """The table in UTF-8 ``content``. The ``wanted`` names help to find separator and header."""
    end = max(
        _after_lines(content, (reading.header_row or 0) + 12),
        _after_lines(content, HEAD_ROWS, 2**15),
    )
    head = _text(content[:end])
    if len(_CONTROL.findall(head)) > 3 + len(head) / 10:
        raise InputError(f"{source} is not a table: it holds binary data, or UTF-16 with no mark.")
    declared = re.match(r'"?sep=([,;\t|])"?[,;]*\n', head, re.IGNORECASE)
    if declared:
        head = head[declared.end() - 1 :]
    separator = reading.separator or (declared[1] if declared else _separator(head, wanted))
    numbers, rows = _sample(head, separator)
    # A lone name above R's row numbers would pass for a title.
    lone = 1 if re.match(r'"[^"\n]+"\n"\d+"[ \t]', head) and len(rows[-1]) == 2 else None
    index = header_index(rows, numbers, wanted, reading.header_row or lone, source)
    names = _names(rows[index], rows[index + 1 :], index == 0 and bool(_R_TABLE.match(head)))
    first = numbers[index] + 1 + "".join(rows[index]).count("\n")
    start = _after_lines(content, first - 1)
    body = Body(content, start, separator)
    limits.check_entries(f"{source} would fill a table", body.most_rows, len(names))
    short: frozenset[int] = frozenset()
    if (columns := body.columns(names, rows[index + 1 :])) is None:
        values, places, short = _split_with_care(
            _text(content[start:]), separator, len(names), first, source
        )
        columns = [Cells(name, cells) for name, cells in zip(names, values, strict=True)]
    else:
        places = np.arange(first, first + body.lines)
    return Sheet(source, columns, places, None if separator == _NONE else separator, short)


def _after_lines(content: bytes, count: int, most: float = math.inf) -> int:
    """Where the content goes on after ``count`` lines, or after the line that passes ``most``."""
    ends = (match.end() for match in re.finditer(rb"\r\n?|\n|\Z", content))
    end = 0
    for end in islice(ends, min(count, len(content))):
        if end >= most:
            break
    return end


def _text(content: bytes) -> str:
    return content.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def _sample(head: str, separator: str) -> tuple[list[int], list[Row]]:
    """The first rows, and the line on which each begins."""
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    numbers, rows = [1], list[Row]()
    # With a wrong separator, a line may pass the limit on the size of a cell.
    with suppress(csv.Error):
        for row in reader:
            rows.append([cell.strip(" \t\xa0\ufeff") for cell in row])
            numbers.append(reader.line_num + 1)
    return numbers[:-1], rows


def _separator(head: str, wanted: Collection[str]) -> str:
    """The separator that finds most ``wanted`` names, and then gives most rows of one length."""
    if from_r := _R_TABLE.match(head):
        return from_r[1]
    lines = [row[0] for row in _sample(head, _NONE)[1] if any(row)]
    later = [line for line in lines[1:] if line.casefold() not in MISSING_MARKERS]
    if later and not re.search(r"[,;\t|]", lines[0]) and not is_value(lines[0]):
        # One column of numbers such as 1,5 looks much like two columns.
        lone = re.compile(r"[-+]?\d+([. \xa0]\d{3})*(,\d+)?|[-+]?\d{1,3}(,\d{3})+(\.\d+)?")
        if all(map(lone.fullmatch, later)) and (" " not in lines[0] or " " not in later[0]):
            return _NONE
    scores = {_NONE: (find_header(_sample(head, _NONE)[1], wanted).matches, 0.0)}
    for separator in "\t;|, ":
        if separator not in head or (separator == " " and len(scores) > 1):
            continue
        rows = [row for row in _sample(head, separator)[1] if any(row)]
        widths = [len(row) for row in rows[len(rows) // 2 :] if len(row) > 1]
        if not widths or 4 * len(widths) < len(rows):
            continue
        header, usual = find_header(rows, wanted), Counter(widths).most_common(1)[0][0]
        if separator == " " and header.matches <= scores[_NONE][0]:
            # Spaces stand in names and text too, so they must separate numbers or quotes.
            numbers = 2 * sum(map(is_value, rows[-1])) > len(rows[-1]) or '" ' in head
            if (
                header.matches < scores[_NONE][0]
                or not numbers
                or any(map(is_value, rows[header.index]))
            ):
                continue
        even = sum(len(row) == usual for row in rows) + (len(rows[0]) > 1) / 2
        scores[separator] = (header.matches, even)
    return max(scores, key=scores.__getitem__)


def _names(header: Row, below: list[Row], from_r: bool) -> list[str]:
    """One name for each cell of a data row."""
    names = names_of(header)
    longer = [row for row in below if len(row) == len(names) + 1]
    if longer and len(longer) >= sum(map(any, below)) - 1:
        if not any(row[-1] for row in longer):
            return [*names, ""]
        # R writes no name above its row names. An unquoted decimal comma is not to pass for that.
        firsts = [row[0] for row in longer]
        counted = all(name.isdigit() for name in firsts) and len(firsts) > 1
        counted = counted and sorted(firsts, key=lambda n: (len(n), n)) == firsts
        if len(set(firsts)) == len(firsts) and (
            from_r or counted or not any(map(is_value, firsts))
        ):
            return ["", *names]
    return names


def _split_with_care(
    text: str, separator: str, width: int, first: int, source: str
) -> tuple[list[pa.ChunkedArray], np.ndarray, frozenset[int]]:
    """The columns, the line of each row, and the lines of the rows that were short."""
    places, short = [], set()

    def padded() -> Iterator[list[str]]:
        for line, row in _records(text.rstrip("\n"), separator, first, source):
            if len(row) != width:
                if width > 1 and len(row) < 2 and "".join(row).strip()[:1] in ("", "#"):
                    continue
                if any(cell.strip() for cell in row[width:]):
                    raise InputError(
                        f"{source}: row {line} has {len(row)} cells, but the header has {width}: "
                        f"{separator.join(row)[:80]!r}. Put quotes around a value that holds "
                        f"{_WORD_FOR.get(separator, 'the separator')}, or set "
                        f"{setting('separator', ';')} if the separator is another."
                    )
                if 0 < len(row) < width:
                    short.add(line)
                row = [*row[:width], *[""] * (width - len(row))]
            places.append(line)
            yield row

    rows, chunks = padded(), list[list[pa.Array]]([] for _ in range(width))
    while batch := list(islice(rows, max(200, 2**16 // width))):
        for chunk, column in zip(chunks, zip(*batch, strict=True), strict=True):
            chunk.append(pa.array(column, pa.string()))
    columns = [pa.chunked_array(chunk, pa.string()) for chunk in chunks]
    return columns, np.array(places, dtype=np.int64), frozenset(short)


def _records(text: str, separator: str, first: int, source: str) -> Iterator[tuple[int, list[str]]]:
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for match in re.finditer(r"[^\n]*\n|[^\n]+", text):
            taken.append(match[0])
            yield match[0]

    try:
        for row in csv.reader(lines(), delimiter=separator, skipinitialspace=True):
            if len(taken) > 1:
                # A stray quote swallows the rows below it, and is not closed as a cell would be.
                next(csv.reader(taken, delimiter=separator, skipinitialspace=True, strict=True))
            yield first, row
            first += len(taken)
            taken.clear()
    except csv.Error as error:
        raise InputError(
            f"{source}: row {first} opens a quote that is not closed, or has a huge cell ({error})."
        ) from error
