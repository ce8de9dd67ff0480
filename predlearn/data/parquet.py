"""The columns of a Parquet file."""

import re

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from predlearn import limits
from predlearn.data.cells import Cells, Sheet
from predlearn.data.spellings import tidy
from predlearn.errors import InputError

MAGIC = b"PAR1"


def read_parquet(raw: bytes, source: str) -> Sheet:
    """The table in ``raw``, less an unnamed index from pandas."""
    try:
        metadata = parquet.read_metadata(pa.BufferReader(raw))
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        size = sum(group.total_byte_size for group in groups)
        limits.check_entries(
            f"{source} would fill a table", metadata.num_rows, metadata.num_columns
        )
        # At a byte for a cell, tables of dummies, which pack to a bit for each, stay in bounds.
        size += metadata.num_rows * metadata.num_columns
        limits.check_expansion(source, len(raw), size)
        leaves = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
        table = parquet.ParquetFile(pa.BufferReader(raw), read_dictionary=leaves).read()
        table.validate(full=True)
        limits.check_expansion(source, len(raw), size + sum(map(_text_bytes, table.columns)))
        columns = [
            Cells(tidy(name), _plain(values))
            for name, values in zip(table.column_names, table.columns, strict=True)
            if not re.fullmatch(r"__index_level_\d+__", name)
        ]
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{source} is a Parquet file, but cut short or damaged: {error}"
        ) from error
    return Sheet(source, columns, np.arange(1, table.num_rows + 1), typed=True)


def _text_bytes(values: pa.ChunkedArray) -> int:
    """What a column of repeated texts will take once each row has its own copy."""
    if not pa.types.is_dictionary(values.type) or pa.types.is_primitive(values.type.value_type):
        return 0
    lengths = (compute.binary_length(c.dictionary).take(c.indices) for c in values.chunks)
    return sum(compute.sum(chunk).as_py() or 0 for chunk in lengths)


def _plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """``values`` in the types that a text file of the same table would get."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    kind = values.type
    if pa.types.is_boolean(kind):
        return compute.if_else(values, "True", "False")
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return values.cast(pa.float64())
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return values.cast(pa.timestamp("us"), safe=False)
    return values
