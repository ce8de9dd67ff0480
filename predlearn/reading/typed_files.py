"""Files that declare their columns and types: Parquet, Stata and ARFF."""

import io
import re

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, parquet

from predlearn import limits
from predlearn.data.labels import spelling
from predlearn.data.spellings import tidy
from predlearn.errors import InputError
from predlearn.reading.cells import Cells, Sheet

#: How each kind of file begins. A text file's first column may be named PAR1.
PARQUET = re.compile(rb"PAR1[^ -~\t\r\n]")
STATA = re.compile(rb"<stata_dta>|[f-s][\x01\x02]\x01")
ARFF = re.compile(rb"(?:\s|%[^\r\n]*+)*+@relation\s", re.IGNORECASE)
_ARFF_NAME = r"""(?im)^([ \t]*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)"""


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
        return _sheet(table, source)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{source} is a Parquet file, but cut short or damaged: {error}"
        ) from error


def read_stata(raw: bytes, source: str) -> Sheet:
    """The table in ``raw``, with labels for labelled values, less the row numbers of pandas."""
    try:
        frame = pd.read_stata(io.BytesIO(raw))
    except Exception as error:  # Damage surfaces as any kind of error.
        raise InputError(f"{source} is a Stata file that cannot be read: {error}") from error
    if "index" in frame and frame["index"].tolist() == list(range(len(frame))):
        del frame["index"]
    for name in frame.select_dtypes("category"):
        # Values without a label stand among the labels as numbers.
        frame[name] = frame[name].astype(object).map(spelling, na_action="ignore")
    return _sheet(pa.Table.from_pandas(frame, preserve_index=False), source)


def read_arff(content: bytes, source: str) -> Sheet:
    """The table in UTF-8 ``content``. Nominal values are text, even if they spell numbers."""
    # This is liac-arff, OpenML's parser. SciPy's refuses strings, accents and most quoting.
    from sklearn.externals import _arff

    # It has no dates, and would cut the fraction off an "integer", which to Weka is any number.
    text = content.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    text = re.sub(_ARFF_NAME + r"date\b.*", r"\1string", text)
    lines = re.sub(_ARFF_NAME + r"integer\b.*", r"\1real", text).split("\n")
    width = sum(line.lstrip()[:10].lower() == "@attribute" for line in lines)
    limits.check_entries(f"{source} would fill a table", len(lines) - width, width)
    try:
        parsed = _arff.load(line.strip().replace("\t", " ") for line in lines)
    except (_arff.ArffException, ValueError, IndexError) as error:
        raise InputError(f"{source} is an ARFF file that cannot be read: {error}") from error
    columns = {
        name: pa.array([row[j] for row in parsed["data"]])
        for j, (name, _) in enumerate(parsed["attributes"])
    }
    return _sheet(pa.table(columns), source)


def _sheet(table: pa.Table, source: str) -> Sheet:
    columns = [
        Cells(tidy(name), _plain(values))
        for name, values in zip(table.column_names, table.columns, strict=True)
        if not re.fullmatch(r"__index_level_\d+__", name)
    ]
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
