"""The forms in which users hand over features, targets and per-row values."""

import os
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from predlearn.data.dates import as_dates
from predlearn.data.images import as_images, is_image_list, stack_images
from predlearn.data.labels import in_order
from predlearn.data.sparse_tables import SparseTable, as_sparse_table, is_sparse
from predlearn.data.spilling import spilled_rows
from predlearn.errors import InputError, InputTypeError

type Table = pd.DataFrame | np.ndarray | SparseTable


def _plain(values: Any) -> Any:
    """``values`` as pandas or NumPy has them."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().to_dense()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    if sparse.issparse(values):
        raise InputTypeError("Only X may be sparse; convert anything else with .toarray().")
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    if hasattr(values, "to_pandas"):
        return values.to_pandas()
    if isinstance(values, pd.DataFrame | pd.Series):
        return values
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError("The rows do not all have the same length.") from error
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        # NumPy would turn the numbers in a mixed list into text.
        return np.asarray(values, dtype=object)
    return array


def as_table(X: Any) -> Table:
    """``X`` as an array (n, d), a frame, sparse rows or images (n, c, h, w); rarely a copy."""
    if X is None or isinstance(X, str | os.PathLike) or type(X) is dict:
        raise InputTypeError(
            f"X must be a data frame, an array or a tensor, not a {type(X).__name__}. "
            "predlearn.read_table reads a file."
        )
    if is_sparse(X):
        return as_sparse_table(X)
    table = stack_images(X) if is_image_list(X) else _plain(X)
    if table.ndim > 2:
        return as_images(table)
    if isinstance(table, pd.Series):
        table = table.to_frame()
    if table.ndim != 2:
        raise InputError(
            f"X must have one row per example and one column per feature, not the shape "
            f"{table.shape}. Reshape your data: X.reshape(-1, 1) for one feature, "
            "X.reshape(1, -1) for one row."
        )
    if table.shape[1] == 0:
        raise InputError(
            f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required."
        )
    if isinstance(table, np.ndarray) and table.dtype.kind in "biuf":
        return table
    frame = pd.DataFrame(table).infer_objects()
    frame.attrs = getattr(table, "attrs", {})
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"X has more than one column named {name!r}.")
    if any(dtype.kind == "c" for dtype in set(frame.dtypes.tolist())):
        raise InputError("Complex data not supported: X holds complex numbers.")
    return frame


def take_rows(table: Table, rows: np.ndarray) -> Table:
    """These rows of ``table``."""
    if not isinstance(table, pd.DataFrame):
        return table[rows]
    return table.iloc[rows] if (taken := spilled_rows(table, rows)) is None else taken


def take_columns(table: Table, places: list[int]) -> pd.DataFrame:
    """A few columns of ``table``, with all their entries."""
    if isinstance(table, SparseTable):
        return pd.DataFrame(table.csr[:, places].toarray(), table.index)
    return pd.DataFrame(table, copy=False).iloc[:, places]


def as_column(values: Any, name: str, table: Table) -> np.ndarray:
    """``values`` as an array (n,) with one entry for each row of ``table``."""
    if isinstance(values, str):
        raise InputTypeError(f"{name} must hold a value for each row, not the name {values!r}.")
    column = _plain(values)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column.iloc[:, 0] if isinstance(column, pd.DataFrame) else column[:, 0]
    if column.ndim != 1:
        raise InputError(f"{name} should be a 1d array, not one of shape {column.shape}.")
    if len(column) != len(table):
        raise InputError(f"X has {len(table)} rows but {name} has {len(column)}.")
    if isinstance(column, pd.Series) and (index := getattr(table, "index", None)) is not None:
        _check_alignment(index, column.index, name)
    return np.asarray(column)


def as_target(y: Any, table: Table) -> Any:
    """``y`` as (n,), or (n, t) for several targets.

    An ordered categorical stays one, as it orders the classes.
    """
    given = _plain(y) if hasattr(y, "to_pandas") else y
    if not isinstance(y, str) and (plain := _plain(given)).ndim == 2 and plain.shape[1] > 1:
        as_column(plain.iloc[:, 0] if isinstance(plain, pd.DataFrame) else plain[:, 0], "y", table)
        if isinstance(plain, pd.DataFrame):
            _refuse_reversed_labels(plain)
        return np.asarray(plain)
    column = as_column(given, "y", table)
    dtype = (
        given.dtypes.iloc[0] if isinstance(given, pd.DataFrame) else getattr(given, "dtype", None)
    )
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return pd.Categorical(column, dtype=dtype)
    return column


def _refuse_reversed_labels(y: pd.DataFrame) -> None:
    """Several labels keep no declared order, so one that names another positive class is lost."""
    for name, column in y.items():
        if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
            declared = column.cat.remove_unused_categories().cat.categories.tolist()
            if len(declared) == 2 and in_order(declared) != declared:
                raise InputError(
                    f"y's column {name!r} makes {declared[1]!r} its positive class, but several "
                    f"labels follow no declared order. Give y[{name!r}] == {declared[1]!r} instead."
                )


def target_names(y: Any) -> list[str] | None:
    """The names of several targets, if they have any."""
    labels = list(getattr(y, "columns", []))
    if len(labels) < 2 or labels == list(range(len(labels))):
        return None
    if len(names := list(map(str, labels))) > len(set(names)):
        raise InputError("y has two columns of the same name.")
    return names


def _check_alignment(ours: pd.Index, theirs: pd.Index, name: str) -> None:
    """Rows are matched by position, unless the indexes suggest that this would mix them up."""
    if ours.equals(theirs):
        return
    shared, fault = theirs.isin(ours), None
    if shared.all() and ours.isin(theirs).all():
        fault = "have the same index in a different order"
    elif ours.is_unique and not any(i.equals(pd.RangeIndex(len(i))) for i in (ours, theirs)):
        # A constant offset is a lag, which is meant to be matched by position.
        offsets = ours.get_indexer(theirs[shared]) - np.flatnonzero(shared)
        fault = "have indexes that overlap in part" if len(np.unique(offsets)) > 1 else None
    if fault:
        raise InputError(
            f"X and {name} {fault}, so it is unclear which rows belong together. Pass "
            f"{name}.reindex(X.index) to match them by index, or {name}.to_numpy() to match them "
            "by position."
        )


def as_complete_column(values: Any, name: str, table: Table) -> np.ndarray:
    """``as_column``, refusing missing values."""
    column = as_column(values, name, table)
    missing = np.flatnonzero(pd.isna(column))
    if len(missing):
        raise InputError(
            f"{name} is missing (NaN) in {len(missing)} row(s), first at position {missing[0]}."
        )
    return column


def as_times(time: np.ndarray) -> np.ndarray:
    """``time`` (n,) in a form that sorts: text would sort by spelling, with 10/01 before 9/30."""
    return as_moments(time) if len(time) and isinstance(time[0], str) else time


def as_moments(time: np.ndarray) -> np.ndarray:
    """Dates (n,) in any form, as NumPy's."""
    since = as_dates("time", pd.Series(time), None)
    if since.isna().any():
        raise InputError(f"time is missing at position {since.isna().argmax()}.")
    return since.to_numpy() + np.datetime64(0, "us")


def as_numbers(column: np.ndarray, name: str, advice: str = "") -> np.ndarray:
    """``column`` as finite float64 values."""
    column = np.asarray(column)
    if column.dtype.kind in "cmM":
        raise InputError(f"{name} must hold real numbers, not {column.dtype}.")
    try:
        # Like X, a large table of targets is not copied.
        numbers = column.astype(np.float64, copy=column.ndim == 1 or column.size < 2**18)
    except (TypeError, ValueError):
        place = int(np.argmax(pd.to_numeric(pd.Series(column.ravel()), errors="coerce").isna()))
        value, row = str(column.flat[place]), place // column[:1].size
        raise InputError(
            f"{name} must hold numbers, but has {value!r} at position {row}.{advice}"
        ) from None
    if not np.isfinite(numbers).all():
        place = int(np.argmin(np.isfinite(numbers)))
        row = place // column[:1].size
        raise InputError(f"{name} must be finite, but has {numbers.flat[place]} at position {row}.")
    return numbers


def as_weights(sample_weight: Any, table: Table) -> np.ndarray:
    """Row weights (n,) of at least 0, not all 0."""
    if len(table) == 0:
        raise InputError("X has no rows.")
    if sample_weight is None:
        return np.ones(len(table))
    weight = as_numbers(as_complete_column(sample_weight, "sample_weight", table), "sample_weight")
    if weight.min() < 0:
        raise InputError(f"sample_weight is negative at position {int(weight.argmin())}.")
    if weight.max() == 0:
        raise InputError("Every sample_weight is zero, so there are no rows to use.")
    return weight


def view_as_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the memory of ``array``. It may be the caller's data: never write to it."""
    if not (array.flags.c_contiguous or array.flags.f_contiguous) or min(array.strides) < 0:
        array = array.copy()
    if not array.flags.writeable:
        # torch warns of such arrays, and a filter for that would reach every thread.
        layout = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=layout, owner=array))
    return torch.from_numpy(array)
