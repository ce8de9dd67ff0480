"""A matrix of mostly zeros, which stands where a dense tensor of features would."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


class Sparse:
    """Rows (n, d) in float64 on the CPU, with the few methods of a tensor that they need.

    ``csr`` has sorted indices without repeats. It may be the caller's data: never write to it.
    """

    ndim, dtype, device, is_cuda = 2, torch.float64, torch.device("cpu"), False

    def __init__(self, csr: sparse.csr_array) -> None:
        self.csr, self.shape = csr, torch.Size(csr.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Tensor | np.ndarray) -> "Sparse":
        return Sparse(self.csr[rows.numpy() if isinstance(rows, Tensor) else rows])

    @property
    def nbytes(self) -> int:
        """The memory that the entries and their places take."""
        return self.csr.data.nbytes + self.csr.indices.nbytes + self.csr.indptr.nbytes

    def flatten(self, start: int) -> "Sparse":
        """Itself, as it has no further axes."""
        return self

    def double(self) -> "Sparse":
        """Itself, as it is in float64."""
        return self

    def columns(self, places: np.ndarray) -> "Sparse":
        """The columns at these ascending places."""
        return Sparse(self.csr[:, places])

    def column(self, place: int) -> Tensor:
        """All entries (n,) of one column."""
        stored, values = self._by_columns, np.zeros(len(self))
        own = slice(*stored.indptr[place : place + 2])
        values[stored.indices[own]] = stored.data[own]
        return torch.from_numpy(values)

    @cached_property
    def _by_columns(self) -> sparse.csc_array:
        return self.csr.tocsc()

    def arrays(self) -> list[np.ndarray]:
        """All that identifies it, whatever the width of its indices."""
        places = (self.shape, self.csr.indptr, self.csr.indices)
        return [self.csr.data, *(np.asarray(own, np.int64) for own in places)]

    def split(self, size: int) -> "list[Sparse]":
        """Blocks of so many rows."""
        return [self[start : start + size] for start in range(0, max(1, len(self)), size)]

    def affine(self, function: "Callable[[Sparse], Tensor]") -> Tensor:
        """An affine ``function`` of each row, for which a subclass may have a cheaper way."""
        return function(self)

    def dense(self) -> Tensor:
        """All entries, zeros too. It is meant for a block of few rows or columns."""
        return torch.from_numpy(self.csr.toarray())


type Matrix = Tensor | Sparse
#: From a column's place to its values (n,).
type Column = Callable[[int], Tensor]


def column_of(x: Matrix) -> Column:
    """The way to get a column of ``x`` (n, d), whether that is dense or sparse."""
    return x.column if isinstance(x, Sparse) else lambda place: x[:, place]
