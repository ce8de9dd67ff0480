"""Sizes past which work is refused before memory is taken. Assign to a name to change it."""

from predlearn.errors import InputError

#: Columns that a hypothesis may expand the features to.
MAX_TERMS = 100_000
#: Entries of one expanded float64 matrix: 8 GiB.
MAX_ENTRIES = 2**30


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
