"""Splitting text into the cells of a table."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice

import numpy as np
import pyarrow as pa

from predlearn import limits
from predlearn.data.spellings import MISSING_MARKERS
from predlearn.errors import InputError
from predlearn.reading.cells import Cells, Sheet, second_header
from predlearn.reading.header import (
    HEAD_ROWS,
    Header,
    Row,
    find_header,
    is_value,
    is_word,
    read_header,
)
from predlearn.reading.regular import Body
from predlearn.reading.settings import Reading, setting

#: From a separator, the ``_sample`` of one file.
type Sampler = Callable[[str], tuple[list[int], list[Row]]]

#: Stands for the separator of a table with one column.
_NONE = "\x1f"
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
#: How R's write.table begins: quoted names, and then a quoted row name.
_R_TABLE = re.compile(r'(?:"[^"\n]*"[ \t])*"[^"\n]*"\n"[^"\n]*"([ \t])(?![ ,;|])')
_WORD_FOR = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


def read_delimited(
    content: memoryview, source: str, wanted: Collection[str], reading: Reading
) -> Sheet:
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
    separator = reading.separator or (declared and declared[1])
    sample = cache(partial(_sample, head))
    separator = separator or _separator(head, sample, wanted, len(reading.names))
    numbers, rows = sample(separator)
    # A lone name above R's row numbers would pass for a title.
    if re.match(r'"[^"\n]+"\n"\d+"[ \t]', head) and len(rows[-1]) == 2:
        reading = replace(reading, header_row=reading.header_row or 1)
    names, index = read_header(rows, numbers[:-1], wanted, reading, source)
    names = _fitted(names, rows[index:], index == 1 and bool(_R_TABLE.match(head)), reading)
    first = numbers[index]
    start = _after_lines(content, first - 1)
    body = Body(content, start, separator)
    limits.check_entries(f"{source} would fill a table", body.most_rows, len(names))
    short: frozenset[int] = frozenset()
    if (columns := body.columns(names, rows[index:])) is None:
        values, places, short = _split_with_care(
            _text(content[start:]), separator, len(names), first, source
        )
        columns = [Cells(name, cells) for name, cells in zip(names, values, strict=True)]
    else:
        places = np.arange(first, first + body.lines)
    return Sheet(source, columns, places, None if separator == _NONE else separator, short)


def _after_lines(content: memoryview, count: int, most: float = math.inf) -> int:
    """Where the content goes on after ``count`` lines, or after the line that passes ``most``."""
    ends = (match.end() for match in re.finditer(rb"[^\r\n]*+(?:\r\n?|\n|\Z)", content))
    end = 0
    for end in islice(ends, min(count, len(content))):
        if end >= most:
            break
    return end


def _text(content: memoryview) -> str:
    return str(content, "utf-8", "replace").replace("\r\n", "\n").replace("\r", "\n")


def _sample(head: str, separator: str) -> tuple[list[int], list[Row]]:
    """The first rows, and the line on which each begins, and the next one would."""
    if separator == " ":
        # NumPy's header is free text, which people also write with commas.
        head = _with_spaces(re.sub(r"(?m)^# .*", lambda line: line[0].replace(",", " "), head))
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    numbers, rows = [1], list[Row]()
    # With a wrong separator, a line may pass the limit on the size of a cell.
    with suppress(csv.Error):
        for row in reader:
            rows.append([cell.strip(" \t\xa0\ufeff") for cell in row])
            numbers.append(reader.line_num + 1)
    if separator == " ":
        # The mark that begins a comment, or NumPy's header, is no cell.
        rows = [[f"# {r[1]}", *r[2:]] if len(r) > 1 and r[0] == "#" else r for r in rows]
    return numbers, rows


def _with_spaces(text: str) -> str:
    """Where spaces separate cells, tabs do too, and neither ends a line with an empty cell."""
    return "\n".join(line.rstrip(" ") for line in text.replace("\t", " ").split("\n"))


def _separator(head: str, sample: Sampler, wanted: Collection[str], width: int) -> str:
    """The separator that gives the ``width``, if known, or most ``wanted`` names and even rows."""
    if from_r := _R_TABLE.match(head):
        return from_r[1]
    for separator in "\t;|, " + _NONE if width else "":
        sizes = [len(row) for row in sample(separator)[1] if any(row)]
        if 2 * sizes.count(width) > len(sizes) and (width > 1 or separator == _NONE):
            return separator
    lines = [row[0] for row in sample(_NONE)[1] if any(row)]
    later = [line for line in lines[1:] if line.casefold() not in MISSING_MARKERS]
    if later and not re.search(r"[,;\t|]", lines[0]) and not is_value(lines[0]):
        # One column of numbers such as 1,5 looks much like two columns.
        lone = re.compile(r"[-+]?\d+([. \xa0]\d{3})*(,\d+)?|[-+]?\d{1,3}(,\d{3})+(\.\d+)?")
        if all(map(lone.fullmatch, later)) and (" " not in lines[0] or " " not in later[0]):
            return _NONE
    scores = {_NONE: (find_header(sample(_NONE)[1], wanted).matches if wanted else 0, 0.0)}
    for separator in "\t;|, ":
        if separator not in head or (separator == " " and len(scores) > 1):
            continue
        rows = [row for row in sample(separator)[1] if any(row)]
        widths = [len(row) for row in rows[len(rows) // 2 :] if len(row) > 1]
        if not widths or 4 * len(widths) < len(rows):
            continue
        usual = Counter(widths).most_common(1)[0][0]
        needs_header = wanted or separator == " "
        header = find_header(rows, wanted) if needs_header else Header(0, 0, [])
        if separator == " " and header.matches <= scores[_NONE][0]:
            # Spaces stand in names and text too, so they must separate numbers or quotes.
            last = next((row for row in rows[::-1] if not row[0].startswith("#")), [])
            values = sum(map(is_value, last))
            aligned = values and usual > 2 and {len(row) for row in rows} == {usual}
            numbers = 2 * values > len(last) or '" ' in head
            numbers = numbers and not any(map(is_value, rows[header.index]))
            if header.matches < scores[_NONE][0] or not (aligned or numbers):
                continue
        even = sum(len(row) == usual for row in rows) + (len(rows[0]) > 1) / 2
        scores[separator] = (header.matches, even)
    best = max(scores, key=scores.__getitem__)
    return " " if best in ("\t", _NONE) and _mixes_tabs_and_spaces(head, sample, wanted) else best


def _mixes_tabs_and_spaces(head: str, sample: Sampler, wanted: Collection[str]) -> bool:
    """Whether all rows fit the header once spaces separate too, and no phrase is cut by that."""
    if "\t" not in head or " " not in head:
        return False
    tabbed, spaced = (sample(separator)[1] for separator in "\t ")
    pairs = list(zip(tabbed, spaced, strict=False))[find_header(spaced, wanted).index :]
    pairs = [(tabs, spaces) for tabs, spaces in pairs if spaces]
    if len({len(spaces) for _, spaces in pairs}) != 1:
        return False
    if any(sum(map(is_word, spaces)) > sum(map(is_word, tabs)) for tabs, spaces in pairs[1:]):
        return False
    uneven = len({len(tabs) - tabs.count("") for tabs, _ in pairs}) > 1
    return uneven or any(re.search(r"\d  +-?\d", cell) for tabs, _ in pairs for cell in tabs)


def _fitted(names: list[str], below: list[Row], from_r: bool, reading: Reading) -> list[str]:
    """One name for each cell of a data row."""
    while len(names) > max([1, *map(len, below)]) and not names[-1]:
        names = names[:-1]
    longer = [row for row in below if len(row) == len(names) + 1]
    if longer and len(longer) >= sum(map(any, below)) - 1:
        if not any(row[-1] for row in longer):
            return [*names, ""]
        # R writes no name above its row names. An unquoted decimal comma is not to pass for that.
        firsts = [row[0] for row in longer]
        counted = all(name.isdigit() for name in firsts) and len(firsts) > 1
        counted = counted and sorted(firsts, key=lambda n: (len(n), n)) == firsts
        labels = not reading.names and (counted or not any(map(is_value, firsts)))
        if len(set(firsts)) == len(firsts) and (from_r or labels):
            return ["", *names]
    return names


def _split_with_care(
    text: str, separator: str, width: int, first: int, source: str
) -> tuple[list[pa.ChunkedArray], np.ndarray, frozenset[int]]:
    """The columns, the line of each row, and the lines of the rows that were short."""
    places, short = list[int](), set()
    text = _with_spaces(text) if separator == " " else text

    def padded() -> Iterator[list[str]]:
        for line, row in _records(text.rstrip("\n"), separator, first, source):
            if separator == " " and row[:1] == ["#"]:
                continue
            if len(row) != width:
                if width > 1 and len(row) < 2 and "".join(row).strip()[:1] in ("", "#"):
                    continue
                if any(cell.strip() for cell in row[width:]):
                    apart = places and (line > places[-1] + 1 or places[-1] in short)
                    if apart and all(map(is_word, row)):
                        raise second_header(source, line, row)
                    raise InputError(
                        f"{source}: row {line} has {len(row)} cells, but there are {width} names: "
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
    if short and len(short) == len(places):
        raise InputError(
            f"{source}: every row has fewer cells than the {width} names, so it is unclear which "
            f"column is missing. Correct the names, or set {setting('separator', ';')} if the "
            "separator is another."
        )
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
