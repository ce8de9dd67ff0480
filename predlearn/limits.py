"""Sizes past which work is refused before memory is taken. Assign to a name to change it."""

import os
import warnings

from predlearn.errors import InputError

#: Columns that a hypothesis may expand the features to.
MAX_TERMS = 100_000
#: Entries of one expanded float64 matrix: 8 GiB.
MAX_ENTRIES = 2**30
#: Bytes to which any compressed text, workbook or Parquet file may expand.
MAX_EXPANDED_BYTES = 2**27
#: Past those bytes, how many times its own size it may become.
MAX_EXPANSION = 100
#: Cells in the rectangle around a worksheet's values.
MAX_SHEET_CELLS = 30_000_000
#: Pixels of one image file, and values of one image as a model takes it.
MAX_IMAGE_PIXELS = 80_000_000
MAX_IMAGE_VALUES = 2**22
#: A config's bytes, and its values and levels with its aliases written out.
MAX_CONFIG_BYTES = 2**18
MAX_CONFIG_VALUES = 100_000
MAX_CONFIG_DEPTH = 30
#: Combinations of sweeps and tunes in one model, and in all models of a study.
MAX_GRID = 1_000
MAX_CANDIDATES = 10_000
#: Splits of a study, over all its repeats.
MAX_SPLITS = 100_000
#: Levels of a text column that was not declared categorical.
MAX_LEVELS = 1_000


def check_entries(subject: str, rows: int, columns: int) -> None:
    """Refuse a matrix that is too large; ``subject`` says what would make it."""
    if rows * columns > MAX_ENTRIES:
        raise InputError(
            f"{subject} of {rows:,} x {columns:,} ({rows * columns / 2**27:,.1f} GiB). The limit "
            f"is {MAX_ENTRIES:,} entries; to raise it, set predlearn.limits.MAX_ENTRIES."
        )


def check_terms(subject: str, count: int) -> None:
    """Refuse too many expanded columns."""
    if count > MAX_TERMS:
        raise InputError(
            f"{subject} would have {count:,} terms. The limit is {MAX_TERMS:,}; to raise it, set "
            "predlearn.limits.MAX_TERMS."
        )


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
