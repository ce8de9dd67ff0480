"""Reading a table from a CSV file."""

import io
import os
from collections.abc import Collection
from pathlib import Path
from typing import overload

import pandas as pd
import pyarrow as pa
from charset_normalizer import from_bytes
from pyarrow import compute, csv

from predlearn.errors import InputError, unknown

MISSING_MARKERS = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A"]

FilePath = str | os.PathLike[str]


@overload
def read_table(
    path: FilePath, target: None = None, *, text: Collection[str] = ()
) -> pd.DataFrame: ...
@overload
def read_table(
    path: FilePath, target: str, *, text: Collection[str] = ()
) -> tuple[pd.DataFrame, pd.Series]: ...
def read_table(
    path: FilePath, target: str | None = None, *, text: Collection[str] = ()
) -> pd.DataFrame | tuple[pd.DataFrame, pd.Series]:
    """Read a CSV file with a header row: the whole table, or features and ``target``.

    A column of numbers becomes numeric, with ``NA`` and the like as gaps. Any other column, and
    any that ``text`` names, stays text, and only its empty cells are gaps.
    """
    table = _read_cells(Path(path).expanduser())
    names = [name.strip() for name in table.column_names]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{path} has more than one column named {repeated!r}.")
    columns = [_typed(c, name in text) for name, c in zip(names, table.columns, strict=True)]
    frame = pa.table(columns, names).to_pandas()
    if target is None:
        return frame
    if target not in names:
        raise unknown(f"target column of {path}:", target, names)
    return frame.drop(columns=target), frame[target]


def _read_cells(path: Path) -> pa.Table:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    decoded = from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if decoded is None:
        raise InputError(f"{path} is not a text file.")
    content = str(decoded).rstrip("\r\n").encode() + b"\n"
    try:
        parsing = csv.ParseOptions(newlines_in_values=True)
        names = csv.open_csv(io.BytesIO(content), parse_options=parsing).schema.names
        # In a table of one column, an empty line is a row with a gap.
        parsing.ignore_empty_lines = len(names) > 1
        as_text = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        return csv.read_csv(io.BytesIO(content), parse_options=parsing, convert_options=as_text)
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} is not a comma-separated table: {error}") from error


def _typed(cells: pa.ChunkedArray, keep_text: bool) -> pa.ChunkedArray:
    cells = compute.utf8_trim_whitespace(cells)

    def with_gaps(markers: list[str]) -> pa.ChunkedArray:
        return compute.if_else(compute.is_in(cells, pa.array(markers)), None, cells)

    if not keep_text:
        numbers = with_gaps(MISSING_MARKERS)
        for kind in (pa.int64(), pa.float64()):
            try:
                # A failing cast is slow, so the first rows go ahead.
                numbers.slice(0, 100).cast(kind)
                return numbers.cast(kind)
            except pa.ArrowInvalid:
                continue
    return with_gaps([""])
