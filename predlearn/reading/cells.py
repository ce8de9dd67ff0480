"""A table as its file holds it: cells with their places, before any has a type."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from predlearn.errors import DataWarning, InputError


@dataclass(frozen=True)
class Cells:
    """One column. ``values`` are text, unless the file or its parser gave them all a type."""

    name: str
    values: pa.ChunkedArray
    #: A mask of the cells that a workbook stores as numbers; no decimal setting applies to them.
    stored: np.ndarray | None = None
    #: Where the parser gave the type: how to get the text after all, and its first lines.
    written: Callable[[], pa.ChunkedArray] | None = None
    head: str = ""

    @property
    def is_text(self) -> bool:
        """Whether the values are text."""
        return pa.types.is_string(self.values.type) or pa.types.is_large_string(self.values.type)

    def text(self, row: int) -> str:
        """One cell, without padding."""
        value = self.values[row].as_py()
        return "" if value is None else str(value).strip()

    def take(self, rows: np.ndarray) -> "Cells":
        """These rows."""
        stored = None if self.stored is None else self.stored[rows]
        written = self.written
        later = None if written is None else lambda: written().take(rows)
        return Cells(self.name, self.values.take(rows), stored, later, self.head)

    def as_written(self) -> "Cells":
        """The column as the file has it."""
        return self if self.written is None else Cells(self.name, self.written())


@dataclass(frozen=True)
class Sheet:
    """The columns below a header, and the number in the file of each of their ``rows``."""

    source: str
    columns: list[Cells]
    rows: np.ndarray
    separator: str | None = None
    #: The numbers of the rows that have fewer cells than the header.
    short: frozenset[int] = frozenset()
    #: Whether the file declares its types, so that text is meant as text.
    typed: bool = False

    def take(self, rows: np.ndarray) -> "Sheet":
        """These rows."""
        return replace(self, columns=[c.take(rows) for c in self.columns], rows=self.rows[rows])

    def quote(self, cells: Cells, row: int) -> str:
        """A cell and its place, to open a message."""
        place = f"row {self.rows[row]}" + f" (data row {row + 1})" * (not self.typed)
        return f"{self.source}: column {cells.name!r} has {cells.text(row)[:80]!r} in {place}"

    def warn(self, message: str) -> None:
        """Tell of a decision about this file."""
        warnings.warn(f"{self.source}: {message}", DataWarning, stacklevel=4)


def second_header(source: str, number: int, names: list[str]) -> InputError:
    """The refusal of a file in which another table begins."""
    return InputError(
        f"{source}: row {number} is a second header ({', '.join(filter(None, names))[:80]}). Save "
        "each table as a file of its own, or delete that row if the rows are of one table."
    )


def try_cast(values: pa.ChunkedArray, kind: Any, otherwise: Any = None) -> Any:
    """``values`` in the Arrow type ``kind``, or ``otherwise`` if some value does not fit it."""
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        return otherwise


def listed(numbers: np.ndarray | list[int]) -> str:
    """``row 4``, or ``rows 4, 9``."""
    shown = ", ".join(map(str, numbers[:5]))
    more = f" and {len(numbers) - 5:,} more" * (len(numbers) > 5)
    return f"row{'s' * (len(numbers) > 1)} {shown}{more}"
