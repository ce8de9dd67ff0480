"""From Arrow's columns to a data frame, without holding a large table twice."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from predlearn.reading.threads import in_threads

#: So many numbers are moved at a time.
_BATCH_ENTRIES = 2**22


def as_frame(columns: dict[str, Any]) -> pd.DataFrame:
    """The frame of these ``columns``, which are taken out of the dict as they are copied."""
    names, rows = list(columns), len(next(iter(columns.values()), ()))
    coded = [name for name in names if isinstance(columns[name], pa.DictionaryArray)]
    decoded = in_threads(lambda name: columns[name].dictionary_decode(), coded, rows)
    columns.update(zip(coded, decoded, strict=True))
    double = pa.float64()
    floats = [name for name in names if columns[name].type == double]
    if rows * len(floats) < _BATCH_ENTRIES and len(floats) < 100:
        return pa.table(columns).to_pandas()
    block, step = np.empty((len(floats), rows)), max(1, _BATCH_ENTRIES // rows)
    for start in range(0, len(floats), step):
        _fill(block[start : start + step], [columns.pop(n) for n in floats[start : start + step]])
        if block.size > _BATCH_ENTRIES:
            pa.default_memory_pool().release_unused()
    frame = pd.DataFrame(block.T, columns=floats, copy=False)
    return pd.concat([frame, pa.table(columns).to_pandas()], axis=1)[names] if columns else frame


def _fill(block: np.ndarray, columns: list[Any]) -> None:
    """Write each column into its row of ``block``, with NaN for a gap."""
    start = 0
    for batch in pa.Table.from_arrays(columns, names=[""] * len(columns)).to_batches():
        values = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        block[:, start : start + len(values)] = values.T
        start += len(values)
