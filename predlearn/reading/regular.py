"""The quick way through text in which each line is one whole row, as programs write it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from pyarrow import csv

from predlearn.data.spellings import USUAL_GAPS
from predlearn.reading.cells import Cells, try_cast
from predlearn.reading.header import Row
from predlearn.reading.unpacking import pieces

_GAP = "|".join(map(re.escape, USUAL_GAPS))
_WHOLE, _FLOAT, _DATE, _TEXT = pa.int64(), pa.float64(), pa.timestamp("us"), pa.string()
_FORMS = [
    (_FLOAT, r"-?(?:0|[1-9]\d*+)(?:\.\d*+)?(?:[eE][-+]?\d+)?"),
    (_WHOLE, r"(?!(?:19|20)\d{6}\n)-?\d{1,18}"),
    (_DATE, r"[12]\d{3}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?"),
]
_COLUMNS = [(kind, re.compile(rf"(?:(?:{form}|{_GAP})\n)*+", re.ASCII)) for kind, form in _FORMS]
_DIGIT = re.compile(r"\d")
#: Arrow takes as long to set up a column as to parse some hundred numbers.
_SHORT_COLUMNS, _MANY_COLUMNS = 2000, 200


class Body:
    """The lines of ``content`` from ``start``, less empty ones at the end."""

    def __init__(self, content: memoryview, start: int, separator: str) -> None:
        tail = content[max(start, len(content) - 1000) :].tobytes()
        end = len(content) - len(tail) + len(tail.rstrip(b"\r\n"))
        self.bytes, self.separator = content[start:end], separator
        self.lines = self._count("\n") + bool(len(self.bytes))
        self.most_rows = self.lines + (self._count("\r") if self.lines == 1 else 0)

    def columns(self, names: list[str], sample: Sequence[Row]) -> list[Cells] | None:
        """The columns, typed where the ``sample`` of rows suggests it; None if a line is odd."""
        self.width = len(names)
        whole = [row for row in sample[:200] if len(row) == len(names)]
        if not whole or self.separator == " " or self._quotes_after_spaces():
            return None
        heads = ["\n".join(column) + "\n" for column in zip(*whole, strict=True)]
        types = list(map(_likely_type, heads))
        has_whole = any(kind is _WHOLE for kind in types)
        if has_whole and self._has_leading_zeros():
            types = [_TEXT if kind is _WHOLE else kind for kind in types]
        values = self._parsed(types)
        if values is None and any(kind is _WHOLE for kind in types):
            # A column may have its first fraction far down.
            values = self._parsed([_FLOAT if kind is _WHOLE else kind for kind in types])
            values = None if values is None else list(map(try_cast, values, types, values))
        if values is None:
            return None if self._texts is None else list(map(Cells, names, self._texts))
        return [
            Cells(name, cells)
            if kind is _TEXT
            else Cells(name, cells, None, partial(self._text, index), head)
            for index, (name, cells, kind, head) in enumerate(
                zip(names, values, types, heads, strict=True)
            )
        ]

    @cached_property
    def _texts(self) -> list[pa.ChunkedArray] | None:
        return self._parsed([_TEXT] * self.width)

    def _text(self, index: int) -> pa.ChunkedArray:
        assert self._texts is not None
        return self._texts[index]

    def _parsed(self, types: list[pa.DataType]) -> list[pa.ChunkedArray] | None:
        short = self.lines < _SHORT_COLUMNS and len(types) > _MANY_COLUMNS
        if short and all(kind is _FLOAT for kind in types) and (found := self._as_one_column()):
            return found
        # Wide tables would otherwise come in many tiny pieces.
        block = min(2**28, max(2**21, 1000 * len(self.bytes) // self.lines))
        size = max(2**24, min(block * pa.cpu_count(), 2**26))
        table = self._read(pieces(self.bytes, size), types, block)
        # Fewer rows mean empty lines, or a quote that runs over lines and may be a stray.
        return table.columns if table is not None and table.num_rows == self.lines else None

    def _as_one_column(self) -> list[pa.ChunkedArray] | None:
        """The columns of a wide table of fractions, parsed with each cell on a line of its own."""
        separator, newline = f"{self.separator}\n".encode()
        block, start = np.empty((self.width, self.lines)), 0
        for piece in pieces(self.bytes, 2**21):
            text = np.frombuffer(piece, np.uint8)
            between = text == separator
            rows = np.split(between, np.flatnonzero(text[:-1] == newline))
            if {np.count_nonzero(row) for row in rows} != {self.width - 1}:
                return None
            cells = text ^ between.view(np.uint8) * np.uint8(separator ^ newline)
            table = self._read([cells.data], [_FLOAT], 2**18, skip_empty=False)
            if table is None or table.num_rows != len(rows) * self.width:
                return None
            block[:, start : start + len(rows)] = table[0].to_numpy().reshape(len(rows), -1).T
            start += len(rows)
        values = pa.chunked_array([pa.array(block.ravel(), from_pandas=True)])
        return [values.slice(at, self.lines) for at in range(0, block.size, self.lines)]

    def _read(
        self, parts: Iterable[memoryview], types: list[pa.DataType], block: int,
        skip_empty: bool = True,
    ) -> pa.Table | None:  # fmt: skip
        names = list(map(str, range(len(types))))
        read = partial(
            csv.read_csv,
            read_options=csv.ReadOptions(column_names=names, block_size=block),
            parse_options=csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=skip_empty),
            convert_options=csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)),
                null_values=USUAL_GAPS,
                check_utf8=False,
            ),
        )
        try:
            return pa.concat_tables([read(pa.py_buffer(part)) for part in parts])
        except pa.ArrowInvalid:
            return None

    def _blocks(self, overlap: int = 0) -> Iterator[np.ndarray]:
        """Pieces that stay in the processor's cache."""
        size, everything, start = 2**18, np.frombuffer(self.bytes, np.uint8), 0
        for piece in pieces(self.bytes):
            end = start + len(piece)
            for at in range(start, end, size):
                yield everything[at : min(at + size, end) + overlap]
            start = end

    def _count(self, character: str) -> int:
        return sum(int(np.count_nonzero(block == ord(character))) for block in self._blocks())

    def _quotes_after_spaces(self) -> bool:
        """Arrow would keep the quotes of ``1, "a"`` as text."""
        separator, space, quote = f'{self.separator} "'.encode()
        for block in self._blocks(2):
            if (quoted := block[2:] == quote).any():
                quoted &= block[1:-1] == space
                if quoted.any() and (block[:-2][quoted] == separator).any():
                    return True
        return False

    def _has_leading_zeros(self) -> bool:
        """Whether some cell begins like 012 or 0x1, which as a number would lose its spelling."""
        for b in self._blocks(3):
            starts = (b[:-3] == ord(self.separator)) | (b[:-3] <= ord('"'))
            digit = b - np.uint8(ord("0")) < 10
            goes_on = (digit[2:-1] & digit[3:]) | (b[2:-1] | 32 == ord("x"))
            if (starts & (b[1:-2] == ord("0")) & goes_on).any():
                return True
        return re.match(rb"0\w\w", self.bytes[:3].tobytes()) is not None


def _likely_type(head: str) -> pa.DataType:
    """Whole numbers such as 20240131 stay text for now, as they may be dates."""
    if _DIGIT.search(head):
        for kind, pattern in _COLUMNS["." not in head and "e" not in head.lower() :]:
            if pattern.fullmatch(head):
                return kind
    return _TEXT
