"""The dummies of many levels as a sparse matrix, and back where all entries are needed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from predlearn import limits
from predlearn.data.features import Feature, Features, SparseColumns
from predlearn.linalg.sparse import Matrix, Sparse


class WithUnseenLevels(Sparse):
    """``known + unseen @ shares``: rows in which an unseen level stands for its column's average.

    ``unseen`` (n, k) marks the rows, and ``shares`` (k, d) has the average of each such column.
    """

    def __init__(
        self, known: sparse.csr_array, unseen: sparse.csr_array, shares: sparse.csr_array
    ) -> None:
        self.known, self.unseen, self.shares = known, unseen, shares
        self.shape = torch.Size(known.shape)

    @cached_property
    def csr(self) -> sparse.csr_array:
        """The rows filled in, which ``affine`` does without."""
        limits.check_entries("Unseen levels make a matrix", self.unseen.nnz, self.shares.nnz)
        return (self.known + self.unseen @ self.shares).sorted_indices()

    def __getitem__(self, rows: Any) -> Sparse:
        rows = rows.numpy() if isinstance(rows, Tensor) else rows
        return WithUnseenLevels(self.known[rows], self.unseen[rows], self.shares)

    def columns(self, places: np.ndarray) -> Sparse:
        return WithUnseenLevels(self.known[:, places], self.unseen, self.shares[:, places])

    def column(self, place: int) -> Tensor:
        filled = self.unseen @ self.shares[:, [place]].toarray()[:, 0]
        return super().column(place) + torch.from_numpy(filled)

    @cached_property
    def _by_columns(self) -> sparse.csc_array:
        return self.known.tocsc()

    def affine(self, function: Callable[[Sparse], Tensor]) -> Tensor:
        nothing = sparse.csr_array((1, self.shape[1]))
        effects = function(Sparse(sparse.vstack([nothing, self.shares], format="csr")))
        unseen = torch.from_numpy(self.unseen.toarray()).to(effects)
        return function(Sparse(self.known)) + torch.tensordot(unseen, effects[1:] - effects[0], 1)


class SparseRows:
    """Gathers a matrix from left to right, of input columns that give a row one entry at most."""

    def __init__(self, rows: int, width: int) -> None:
        self.shape = rows, width
        self._entries: list[tuple[np.ndarray, ...]] = []
        self._unseen: list[np.ndarray] = []
        self._shares: list[sparse.csr_array] = []

    def add(self, place: int | np.ndarray, values: np.ndarray) -> None:
        """Give each row its value (n,) at its ``place``."""
        rows = np.flatnonzero(values).astype(np.int32)
        places = np.broadcast_to(place, len(values))[rows].astype(np.int32)
        self._entries.append((values[rows].astype(np.float64, copy=False), rows, places))

    def add_average(self, rows: np.ndarray, start: int, shares: list[float]) -> None:
        """Give the rows of a mask these ``shares``, from the place ``start`` on."""
        entries = shares, start + np.arange(len(shares)), [0, len(shares)]
        self._unseen.append(rows)
        self._shares.append(sparse.csr_array(entries, (1, self.shape[1]), np.float64))

    def matrix(self) -> Sparse:
        """All that was gathered."""
        values, rows, places = map(np.concatenate, zip(*self._entries, strict=True))
        csr = sparse.csr_array((values, (rows, places)), self.shape)
        if not self._unseen:
            return Sparse(csr)
        unseen = sparse.csr_array(np.column_stack(self._unseen), dtype=np.float64)
        return WithUnseenLevels(csr, unseen, sparse.vstack(self._shares, format="csr"))


def dense_rows(x: Matrix, columns: Sequence[Feature], purpose: str) -> Tensor:
    """``x`` with all its entries, for a ``purpose`` that needs them, unless they are too many."""
    if not isinstance(x, Sparse):
        return x
    cause = "the sparse matrix X"
    if not isinstance(columns, SparseColumns):
        [(name, count)] = Counter(column.source for column in columns).most_common(1)
        cause = f"X, where the column {name!r} alone has {count:,}" if count > 1 else "X"
    limits.check_dense(purpose, x.shape, cause)
    return x.dense()


def dense_features(features: Features, purpose: str) -> Features:
    """``features`` with ``dense_rows``."""
    if not isinstance(features.x, Sparse):
        return features
    return replace(features, x=dense_rows(features.x, features.columns, purpose))
