"""The quick way through text in which each line is one whole row, as programs write it."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from pyarrow import csv

from predlearn.data.spellings import USUAL_GAPS
from predlearn.reading.cells import Cells, try_cast
from predlearn.reading.header import Row

_GAP = "|".join(map(re.escape, USUAL_GAPS))
_FORMS = {
    pa.int64(): r"(?!(?:19|20)\d{6}\n)-?\d{1,18}",
    pa.float64(): r"-?(?:0|[1-9]\d*)(?:\.\d*)?(?:[eE][-+]?\d+)?",
    pa.timestamp("us"): r"[12]\d{3}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?",
}
_COLUMNS = {
    kind: re.compile(rf"(?:(?:{form}|{_GAP})\n)*+", re.ASCII) for kind, form in _FORMS.items()
}


class Body:
    """The lines of ``content`` from ``start``, less empty ones at the end."""

    def __init__(self, content: bytes, start: int, separator: str) -> None:
        tail = content[max(start, len(content) - 1000) :]
        end = len(content) - len(tail) + len(tail.rstrip(b"\r\n"))
        self.content, self.separator = content, separator
        self.bytes = np.frombuffer(content, np.uint8)[start:end]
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
        if pa.int64() in types and self._has_leading_zeros():
            types = [pa.string() if kind == pa.int64() else kind for kind in types]
        values = self._parsed(types)
        if values is None and pa.int64() in types:
            # A column may have its first fraction far down.
            values = self._parsed([pa.float64() if kind == pa.int64() else kind for kind in types])
            values = None if values is None else list(map(try_cast, values, types, values))
        if values is None:
            return None if self._texts is None else list(map(Cells, names, self._texts))
        return [
            Cells(name, cells)
            if kind == pa.string()
            else Cells(name, cells, None, partial(self._text, index), head)
            for index, (name, cells, kind, head) in enumerate(
                zip(names, values, types, heads, strict=True)
            )
        ]

    @cached_property
    def _texts(self) -> list[pa.ChunkedArray] | None:
        return self._parsed([pa.string()] * self.width)

    def _text(self, index: int) -> pa.ChunkedArray:
        assert self._texts is not None
        return self._texts[index]

    def _parsed(self, types: list[pa.DataType]) -> list[pa.ChunkedArray] | None:
        names = list(map(str, range(len(types))))
        # Wide tables would otherwise come in many tiny pieces.
        block = min(2**28, max(2**21, 1000 * len(self.bytes) // self.lines))
        try:
            table = csv.read_csv(
                pa.py_buffer(self.bytes),
                csv.ReadOptions(column_names=names, block_size=block),
                csv.ParseOptions(delimiter=self.separator),
                csv.ConvertOptions(
                    column_types=dict(zip(names, types, strict=True)),
                    null_values=USUAL_GAPS,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        # Fewer rows mean empty lines, or a quote that runs over lines and may be a stray.
        return table.columns if table.num_rows == self.lines else None

    def _blocks(self, overlap: int = 0) -> Iterator[np.ndarray]:
        """Pieces that stay in the processor's cache."""
        size = 2**18
        return (self.bytes[at : at + size + overlap] for at in range(0, len(self.bytes), size))

    def _count(self, character: str) -> int:
        return sum(int(np.count_nonzero(block == ord(character))) for block in self._blocks())

    def _quotes_after_spaces(self) -> bool:
        """Arrow would keep the quotes of ``1, "a"`` as text."""
        separator, space, quote = f'{self.separator} "'.encode()
        return b'"' in self.content and any(
            ((b[:-2] == separator) & (b[1:-1] == space) & (b[2:] == quote)).any()
            for b in self._blocks(2)
        )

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
    if re.search(r"\d", head):
        for kind, pattern in _COLUMNS.items():
            if pattern.fullmatch(head) and (kind != pa.float64() or re.search("[.eE]", head)):
                return kind
    return pa.string()
