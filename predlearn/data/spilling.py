"""A large table's numbers in a temporary file, so that a fit's copy of them is the only one.

The file is mapped into memory. The system reads the pages that are used, and may drop them again.
"""

import ctypes
import mmap
import tempfile
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

#: Smaller tables stay in memory.
SPILLED_BYTES = 2**26


class _Spill(mmap.mmap):
    """A read-only map, whose pages can be dropped without loss."""


def spilled(frame: pd.DataFrame) -> pd.DataFrame:
    """An equal frame with its floats in a file, if they are many and there is room for them."""
    floats = frame.columns[frame.dtypes == np.float64]
    if 8 * len(frame) * len(floats) < SPILLED_BYTES or not hasattr(_Spill, "madvise"):
        return frame
    try:
        with tempfile.TemporaryFile() as file:
            file.writelines(np.ascontiguousarray(frame[name]).data for name in floats)
            file.flush()
            spill = _Spill(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:
        return frame
    block: np.ndarray = np.ndarray((len(floats), len(frame)), np.float64, spill)
    return _with_floats(frame, block, frame.drop(columns=floats).copy())


def release(table: Any) -> None:
    """If ``table`` is spilled, give its pages and all freed memory back to the system."""
    if (spill := _spill_of(table)) is None:
        return
    spill.madvise(mmap.MADV_DONTNEED)
    pa.default_memory_pool().release_unused()
    # glibc keeps freed arrays of up to 32 MB, and a study frees many with an entry for each row.
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def spilled_rows(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame | None:
    """These rows of a ``spilled`` frame, read a column at a time; None for any other frame."""
    if (spill := _spill_of(frame)) is None:
        return None
    release(frame)
    floats = frame.columns[frame.dtypes == np.float64]
    block = np.empty((len(floats), len(rows)))
    for place, name in enumerate(floats):
        block[place] = frame[name].to_numpy()[rows]
        spill.madvise(mmap.MADV_DONTNEED)
    return _with_floats(frame, block, frame.drop(columns=floats).iloc[rows])


def _spill_of(table: Any) -> _Spill | None:
    if not isinstance(table, pd.DataFrame) or 8 * table.size < SPILLED_BYTES:
        return None
    floats = np.flatnonzero(table.dtypes == np.float64)
    owner: Any = table.iloc[:, floats[0]].to_numpy() if len(floats) else None
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, _Spill) else None


def _with_floats(like: pd.DataFrame, block: np.ndarray, others: pd.DataFrame) -> pd.DataFrame:
    floats = like.columns.drop(others.columns)
    frame = pd.DataFrame(block.T, others.index, floats, copy=False)
    frame = pd.concat([frame, others], axis=1)[like.columns] if others.shape[1] else frame
    frame.attrs = like.attrs
    return frame
