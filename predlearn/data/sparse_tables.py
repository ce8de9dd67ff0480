"""Sparse input from SciPy, pandas or torch, as one kind of table."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from predlearn import limits
from predlearn.errors import InputError
from predlearn.linalg.sparse import Sparse


class SparseTable(Sparse):
    """The user's sparse rows, with a frame's ``names`` and ``index``, and the type as ``given``."""

    def __init__(
        self, csr: sparse.csr_array, names: list[str] | None = None, index: pd.Index | None = None,
        given: Any = np.float64,
    ) -> None:  # fmt: skip
        super().__init__(csr)
        self.names, self.index, self.given = names, index, given

    def __getitem__(self, rows: Any) -> "SparseTable":
        index = None if self.index is None else self.index[rows]
        return SparseTable(self.csr[rows], self.names, index, self.given)

    @property
    def size(self) -> int:
        """The number of stored entries."""
        return self.csr.nnz

    def for_scipy(self) -> sparse.csr_array:
        """A copy for other libraries, some of which write to it or take only 32-bit indices."""
        kind = np.int32 if max(self.size, *self.shape) < 2**31 else np.int64
        places = self.csr.indices.astype(kind), self.csr.indptr.astype(kind)
        return sparse.csr_array((self.csr.data.copy(), *places), self.csr.shape)

    def frame(self, purpose: str) -> pd.DataFrame:
        """All entries, for a ``purpose`` that needs them, unless they are too many."""
        limits.check_dense(purpose, self.shape, "the sparse matrix X")
        return pd.DataFrame(self.csr.toarray(), self.index, self.names, copy=False)


def is_sparse(X: Any) -> bool:
    """Whether ``X`` holds numbers and leaves its zeros out."""
    if isinstance(X, pd.DataFrame):
        first = X.shape[1] and isinstance(X.iloc[:0, 0].dtype, pd.SparseDtype)
        return bool(first) and all(map(_leaves_out_numbers, X.dtypes))
    if isinstance(X, Tensor):
        return X.layout != torch.strided
    return isinstance(X, Sparse) or sparse.issparse(X)


def _leaves_out_numbers(dtype: Any) -> bool:
    numbers = isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf"
    return numbers and (pd.isna(dtype.fill_value) or dtype.fill_value == 0)


def as_sparse_table(X: Any) -> SparseTable:
    """``X``, of which ``is_sparse`` holds, checked. A CSR matrix of float64 is not copied."""
    if isinstance(X, Sparse):
        return X if isinstance(X, SparseTable) else SparseTable(X.csr)
    if X.ndim != 2:
        raise InputError(
            f"Sparse X must have one row per example and one column per feature, not the shape "
            f"{tuple(X.shape)}. Reshape your data: X.reshape(1, -1) for one row."
        )
    if X.shape[1] == 0:
        raise InputError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    limits.check("MAX_SPARSE_COLUMNS", X.shape[1], f"X has {X.shape[1]:,} columns")
    names = index = None
    if isinstance(X, pd.DataFrame):
        names, index, X = _own_names(X), X.index, _from_frame(X)
    elif isinstance(X, Tensor):
        X = _from_tensor(X)
    if X.dtype.kind == "c":
        raise InputError("Complex data not supported: X holds complex numbers.")
    try:
        csr = sparse.csr_array(X)
        # Compiled loops trust the indices.
        csr.check_format()
    except ValueError as error:
        raise InputError(f"X is not a valid sparse matrix: {error}.") from error
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    csr.data = csr.data.astype(np.float64, copy=False)
    _refuse_gaps(csr, names)
    return SparseTable(csr, names, index, X.dtype)


def _own_names(frame: pd.DataFrame) -> list[str] | None:
    if frame.columns.equals(pd.RangeIndex(frame.shape[1])):
        return None
    names = pd.Index(list(map(str, frame.columns.tolist())), dtype=object)
    if names.has_duplicates:
        raise InputError(f"X has more than one column named {names[names.duplicated()][0]!r}.")
    return names.tolist()


def _from_frame(frame: pd.DataFrame) -> sparse.csc_array:
    columns = [column.array for _, column in frame.items()]
    for name, column in zip(frame.columns, columns, strict=True):
        if pd.isna(column.fill_value) and column.sp_index.npoints < len(frame):
            raise InputError(
                f"The sparse column {name!r} leaves out NaN, not 0. If those entries are zeros, "
                "pass X.fillna(0); if they are gaps, X.sparse.to_dense()."
            )
    rows = [column.sp_index.to_int_index().indices for column in columns]
    values = np.concatenate([column.sp_values for column in columns])
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csc_array((values, np.concatenate(rows), starts), shape=frame.shape)


def _from_tensor(tensor: Tensor) -> sparse.coo_array:
    entries = tensor.detach().cpu().to_sparse_coo().coalesce()
    if entries.sparse_dim() != 2:
        raise InputError("A sparse tensor X must be sparse in both of its dimensions.")
    values = entries.values()
    values = values.float() if values.dtype in (torch.bfloat16, torch.float16) else values
    return sparse.coo_array((values.numpy(), tuple(entries.indices().numpy())), tuple(tensor.shape))


def _refuse_gaps(csr: sparse.csr_array, names: list[str] | None) -> None:
    finite = np.isfinite(csr.data)
    if not finite.all():
        place = int(finite.argmin())
        row, column = np.searchsorted(csr.indptr, place, "right") - 1, csr.indices[place]
        raise InputError(
            f"X holds {'NaN' if np.isnan(csr.data[place]) else 'infinity'} at position {row} of "
            f"the column {names[column] if names else f'x{column}'!r}. Sparse input must be "
            "finite, as its gaps are not imputed: replace those entries, or leave their rows out."
        )
