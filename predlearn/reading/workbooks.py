"""The cells of an Excel workbook."""

import datetime
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from predlearn import limits
from predlearn.data.spellings import find_name
from predlearn.errors import InputError, unknown
from predlearn.reading.cells import Cells, Sheet
from predlearn.reading.header import HEAD_ROWS, find_header, read_header
from predlearn.reading.settings import Reading, setting

ZIP, OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"

_CELL = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Za-z]+)(\d+)["'][^<>]*(?<!/)>""")
_SHARED = re.compile(rb"""\bt=["']s["'][^<>]*>\s*<(?:\w+:)?v>(\d{1,9})<""")


def read_workbook(raw: bytes, source: str, wanted: Collection[str], reading: Reading) -> Sheet:
    """The table on the chosen sheet, or else on the one that has most of the ``wanted`` names."""
    with _damage_reported(source):
        if raw.startswith(ZIP):
            _check_sizes(raw, source)
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        name, *rivals = _sheet_names(book, source, wanted, reading.sheet)
        found = book.get_sheet_by_name(name, load_merged_cells=True)
        rows, corner = found.to_python(), found.start or (0, 0)
        merged = np.array(found.merged_cell_ranges, dtype=np.int64).reshape(-1, 2, 2) - corner
    head = _as_text(rows[: HEAD_ROWS + (reading.header_row or 0)])
    source = f"{source}, sheet {name!r}" if len(book.sheet_names) > 1 else source
    top = corner[0] + 1
    names, start = read_header(head, range(top, top + len(head)), wanted, reading, source)
    if len(names) != len(rows[0]):
        raise InputError(f"{source} has {len(rows[0])} columns, but names has {len(names)}.")
    places = [i for i in range(start, len(rows)) if rows[i].count("") < len(rows[i])]
    if places and sum(map(any, zip(names, *head[start:], strict=True))) == 1:
        # In a table of one column, an empty row is a row with a gap.
        places = list(range(start, places[-1] + 1))
    _unmerge(rows, merged, names, start, source)
    columns = [_column(label, [rows[i][j] for i in places]) for j, label in enumerate(names)]
    sheet = Sheet(source, columns, np.array(places, dtype=np.int64) + top)
    if rivals:
        advice = setting("sheet", rivals[0])
        sheet.warn(f"the sheet {rivals[0]!r} would fit too. To read that one, set {advice}.")
    return sheet


def _unmerge(
    rows: list[list[Any]], merged: np.ndarray, names: list[str], start: int, source: str
) -> None:
    """Give a merged cell's value to all that it covers. The data begin at the row ``start``."""
    size = len(rows), len(names)
    inside = ((merged[:, 0] >= 0) & (merged[:, 0] < size)).all(1)
    merged = np.minimum(merged[inside] + [[0], [1]], size)
    cells = int(np.diff(merged, axis=1).clip(0).prod(2).sum())
    limits.check("MAX_SHEET_CELLS", cells, f"{source} has merged cells that cover {cells:,} cells")
    for (top, left), (bottom, right) in merged.tolist():
        value = rows[top][left]
        if top < start <= bottom:
            names[left] = names[left] or _text(value).strip()
        # A note that is merged across an otherwise empty row stays one cell.
        elif top >= start and (right == left + 1 or rows[top].count("") < len(names) - 1):
            for row in rows[top:bottom]:
                row[left:right] = [value] * (right - left)


def _sheet_names(book: Any, source: str, wanted: Collection[str], given: Any) -> list[str]:
    """The sheet to read, and then any that would do as well."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if given is not None:
        if name := find_name(str(given), names, source):
            return [name]
        if str(given) in map(str, range(1, len(names) + 1)):
            return [names[int(given) - 1]]
        raise unknown(f"sheet of {source}:", given, names)
    names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible] or names
    if len(names) == 1:
        return names
    scores = {}
    for name in names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        head = _as_text(list(islice(sheet.iter_rows(), 100))) if sheet.height else []
        matches = find_header(head, wanted).matches if any(map(any, head)) else 0
        scores[name] = (matches, sheet.height * sheet.width)
    most = max(matches for matches, _ in scores.values())
    largest = max(size for matches, size in scores.values() if matches == most)
    # Notes and lists of variables are far smaller than the data that they describe.
    return [n for n, (matches, size) in scores.items() if matches == most and 5 * size >= largest]


def _as_text(rows: list[list[Any]]) -> list[list[str]]:
    return [[_text(cell).strip() for cell in row] for row in rows]


def _text(cell: Any) -> str:
    if type(cell) is float and cell.is_integer() and abs(cell) < 1e18:
        return str(int(cell))
    if isinstance(cell, datetime.timedelta):
        return str(cell / datetime.timedelta(days=1))
    return str(cell)


def _column(name: str, cells: list[Any]) -> Cells:
    stored = np.array([type(cell) in (float, int, datetime.timedelta) for cell in cells], bool)
    values = pa.chunked_array([pa.array(map(_text, cells), pa.string())])
    return Cells(name, values, stored if stored.any() else None)


def _check_sizes(raw: bytes, source: str) -> None:
    """The reader holds a sheet as a full rectangle, with a copy of a shared text in each cell."""
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        members = [m for m in archive.infolist() if m.filename.lower().endswith((".xml", ".rels"))]
        if not any(member.filename.lower() == "xl/workbook.xml" for member in members):
            raise InputError(
                f"{source} is a zip archive, but no .xlsx workbook. Unpack it, or save the table "
                "as .xlsx or CSV."
            )
        size = sum(member.file_size for member in archive.infolist())
        limits.check_expansion(source, len(raw), size)
        shared = [m for m in members if m.filename.lower().endswith("sharedstrings.xml")]
        texts = re.split(
            rb"</(?:\w+:)?si>|<(?:\w+:)?si/>", archive.read(shared[0]) if shared else b""
        )
        lengths = np.array([0, *map(len, texts[1:])])
        lengths[0] = len(re.split(rb"<(?:\w+:)?si>", texts[0])[-1])
        for member in members:
            letters, top, bottom = set(), 2**63, 0
            for chunk in _whole_cells(archive, member):
                used = np.array(list(map(int, _SHARED.findall(chunk))), dtype=np.int64)
                size += int(lengths.take(used, mode="clip").sum())
                limits.check_expansion(source, len(raw), size)
                if found := _CELL.findall(chunk):
                    columns, rows = map(set, zip(*found, strict=True))
                    letters |= columns
                    top, bottom = min(top, *map(int, rows)), max(bottom, *map(int, rows))
            if letters:
                last = max(letters, key=_column_number).decode()
                cells = (bottom - top + 1) * _column_number(last.encode())
                subject = f"{source} has values as far as column {last} and row {bottom}"
                limits.check("MAX_SHEET_CELLS", cells, f"{subject}, which spans {cells:,} cells")


def _whole_cells(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    with archive.open(member) as stream:
        rest = b""
        while chunk := stream.read(2**22):
            done, end, rest = (rest + chunk).rpartition(b"c>")
            yield done + end
        yield rest


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters.upper()[:-9:-1]))


@contextmanager
def _damage_reported(source: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except BaseException as error:
        damage = (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
        # A panic in Rust arrives as an exception that cannot be imported.
        panic = type(error).__name__ == "PanicException"
        if not panic and not isinstance(error, (*damage, ValueError, OverflowError)):
            raise
        raise InputError(
            f"{source} is a workbook that is cut short, damaged or locked by a password: {error}"
        ) from error
