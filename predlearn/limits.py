"""Sizes past which work is refused, within seconds and before its memory is taken.

To change a limit, assign to it, or set an environment variable such as
``PREDLEARN_MAX_GRID=5000``, which also reaches the command and its workers.

Attributes
----------
MAX_TERMS : int, default=100_000
    The terms of a polynomial or basis, and the pairs of classes under ``ovo``.
MAX_ENTRIES : int, default=2**30
    The entries of one matrix (8 GiB): expanded features, dummies, a kernel, a covariance or a
    network's weights. A fit may hold a few such matrices.
MAX_EXPANDED_BYTES : int, default=2**27
    The bytes (128 MiB) to which any compressed text, workbook or Parquet file may expand.
MAX_EXPANSION : int, default=100
    Past those bytes, how many times its own size such a file may become.
MAX_SHEET_CELLS : int, default=30_000_000
    The cells in the rectangle around an ``.xlsx`` sheet's values.
MAX_IMAGE_PIXELS : int, default=80_000_000
    The pixels of one image file.
MAX_IMAGE_VALUES : int, default=2**22
    Channels x height x width of an image, as a model takes it.
MAX_CONFIG_BYTES : int, default=2**18
    The size of a config file (256 KiB).
MAX_CONFIG_VALUES : int, default=100_000
    The values of a config, with its aliases written out.
MAX_CONFIG_DEPTH : int, default=30
    How deeply those values are nested.
MAX_GRID : int, default=1_000
    The combinations of ``sweep`` and ``tune`` in one model, and ``trials`` and ``seeds``.
MAX_CANDIDATES : int, default=10_000
    Those combinations in all models of a study.
MAX_SPLITS : int, default=100_000
    Folds x repeats of a study.
MAX_LEVELS : int, default=1_000
    The levels of a text column that ``categorical`` does not name, where each becomes a dense
    dummy. Linear models, splines and networks have no such limit.
MAX_SPARSE_COLUMNS : int, default=2**25
    The columns of sparse input.
MAX_DENSE_COLUMNS : int, default=5_000
    The columns of sparse input, or dummies of many levels, for what needs them as a dense matrix:
    summaries, posteriors, intervals, selection and derivatives of a fit.
MAX_DENSE_ENTRIES : int, default=2**28
    The entries (2 GiB) of that matrix.

Examples
--------
>>> import predlearn as pr
>>> before = pr.limits.MAX_GRID
>>> pr.limits.MAX_GRID = 5000
>>> pr.limits.MAX_GRID = before
"""

import os
import warnings

from predlearn.errors import InputError

MAX_TERMS = 100_000
MAX_ENTRIES = 2**30
MAX_EXPANDED_BYTES = 2**27
MAX_EXPANSION = 100
MAX_SHEET_CELLS = 30_000_000
MAX_IMAGE_PIXELS = 80_000_000
MAX_IMAGE_VALUES = 2**22
MAX_CONFIG_BYTES = 2**18
MAX_CONFIG_VALUES = 100_000
MAX_CONFIG_DEPTH = 30
MAX_GRID = 1_000
MAX_CANDIDATES = 10_000
MAX_SPLITS = 100_000
MAX_LEVELS = 1_000
MAX_SPARSE_COLUMNS = 2**25
MAX_DENSE_COLUMNS = 5_000
MAX_DENSE_ENTRIES = 2**28


def check_entries(subject: str, rows: int, columns: int) -> None:
    """Refuse a matrix that is too large; ``subject`` says what would make it."""
    size = f"{rows:,} x {columns:,} entries ({rows * columns / 2**27:,.1f} GiB)"
    check("MAX_ENTRIES", rows * columns, f"{subject} of {size}")


def check_dense(purpose: str, shape: tuple[int, ...], cause: str) -> None:
    """Refuse to make a large sparse matrix dense; ``cause`` says whose columns they are."""
    rows, columns = shape
    subject = (
        f"{purpose} needs a dense matrix of {rows:,} x {columns:,} entries for the columns of "
        f"{cause}. Use fewer columns or levels"
    )
    check("MAX_DENSE_COLUMNS", columns, subject)
    check("MAX_DENSE_ENTRIES", rows * columns, subject)


def check_terms(subject: str, count: int) -> None:
    """Refuse too many expanded columns."""
    check("MAX_TERMS", count, f"{subject} would have {count:,} terms")


def check(name: str, count: float, subject: str) -> None:
    """Refuse a ``count`` above the limit ``name``; ``subject`` says what is too large."""
    if count > globals()[name]:
        raise InputError(
            f"{subject}. The limit is {globals()[name]:,}; to raise it, set "
            f"predlearn.limits.{name} or the environment variable PREDLEARN_{name}."
        )


def check_expansion(source: str, packed: int, expanded: int) -> None:
    """Refuse ``packed`` bytes of a file that become far too many ``expanded`` ones."""
    if expanded > MAX_EXPANDED_BYTES:
        ratio = expanded / max(packed, 1)
        subject = f"{source} expands to {expanded / 2**20:,.0f} MiB or more, {ratio:,.0f}-fold"
        check("MAX_EXPANSION", ratio, subject)


def _read_environment() -> None:
    """Variables reach the command and its workers, which no assignment can."""
    for name in [name for name in globals() if name.startswith("MAX_")]:
        if (text := os.environ.get(f"PREDLEARN_{name}")) is not None:
            try:
                globals()[name] = int(float(text))
            except (ValueError, OverflowError):
                warnings.warn(
                    f"PREDLEARN_{name}={text} is no number, and is ignored.", stacklevel=1
                )


_read_environment()
