"""Tables as UTF-8 CSV, with an apostrophe before any text that a spreadsheet would evaluate."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
#: So many cells are text at a time.
_BATCH_CELLS = 2**18


def csv(frame: pd.DataFrame, parts: Iterable[pd.DataFrame] | None = None) -> Iterator[bytes]:
    """The file in pieces: the header of ``frame``, and its rows or those of the ``parts``."""
    yield b",".join(map(_cell, frame.columns)) + b"\n"
    step = max(1, _BATCH_CELLS // max(1, frame.shape[1]))
    for part in [frame] if parts is None else (p.reindex(columns=frame.columns) for p in parts):
        for start in range(0, len(part), step):
            columns = [_cells(column) for _, column in part.iloc[start : start + step].items()]
            # A reader would skip an empty line.
            gap = b'""' if len(columns) == 1 else b""
            lines = compute.binary_join_element_wise(
                *columns, b",", null_handling="replace", null_replacement=gap
            )
            whole = pa.ListArray.from_arrays([0, len(lines)], lines)
            yield compute.binary_join(whole, b"\n")[0].as_py() + b"\n"


def _cells(column: pd.Series) -> pa.Array:
    """Each cell as bytes, or null if it is empty."""
    kind = column.dtype.kind if isinstance(column.dtype, np.dtype) else "O"
    if kind not in "iuf":
        codes, distinct = pd.factorize(column.astype("str") if kind == "M" else column)
        if column.dtype == object and not all(isinstance(each, str) for each in distinct):
            # 1, 1.0 and True would count as one value.
            codes, distinct = np.where(codes < 0, -1, np.arange(len(codes))), column
        texts = pa.array([_cell(each) or None for each in distinct], pa.binary())
        return texts.take(pa.array(codes, mask=codes < 0))
    values = column.to_numpy()
    texts = pa.array(values, from_pandas=True).cast(pa.string())
    if kind == "f":
        # Arrow is ten times as fast as Python, but spells 1.0 as 1, and exponents in its own way.
        size = np.abs(values)
        if (odd := (size < 1.1e-4) | (size >= 1e6) | (values == values.round())).any():
            texts = compute.replace_with_mask(
                texts, odd, pa.array(values[odd].astype(str).tolist())
            )
    return texts.cast(pa.binary())


def _cell(value: Any) -> bytes:
    text = str(value)
    evaluated = isinstance(value, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    text = f"'{text}" if evaluated and text not in ("+", "-") else text
    if re.search(r'[,"\r\n]', text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="replace")
