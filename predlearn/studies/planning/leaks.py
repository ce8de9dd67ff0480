"""Refusing splits whose test rows the models would already know."""

import math
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy import special

from predlearn.data.copies import find_copies
from predlearn.data.identifiers import DISTINCT_IN_STUDY, refuse_identifiers, telltale_counters
from predlearn.data.inputs import Table, take_rows
from predlearn.errors import DataWarning, InputError

_UNLIKELY = 1e-4
#: With this many distinct rows, two samples do not hold each equally often by chance.
_DISTINCT_IN_A_COPY = 12
#: Public test sets often share a few rows with their training sets.
_TOLERATED_COPIES = 0.05


def check_columns(
    table: Table, target: np.ndarray, copies: np.ndarray | None, classify: bool, models: list[Any]
) -> list[str]:
    """Refuse an identifier; warn of each column that may be one, and return those warnings."""
    if copies is not None:
        first = np.unique(copies, return_index=True)[1]
        table, target = take_rows(table, first), target[first]
    # A pipeline of the user's may drop the column itself, so it gets the warning.
    for model in models:
        refuse_identifiers(table, model.categorical, DISTINCT_IN_STUDY)
    notes = [
        f"The column {name!r} numbers the rows in the order of the target, so it gives the target "
        "away. If it is an identifier, drop it."
        for name in telltale_counters(table, target, classify)
    ]
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=3)
    return notes


def refuse_future(train: np.ndarray, test: np.ndarray, subject: str, advice: str) -> None:
    """Raise if any of the training times is later than a test time."""
    if train.max() > test.min():
        raise InputError(
            f"{subject} has rows from before the last training row ({test.min()} against "
            f"{train.max()}), so the models would learn from the future. {advice}, or leave out "
            "time if the order does not matter."
        )


def refuse_copies(train: Table, test: Table, target: np.ndarray) -> None:
    """Raise if most test rows are training rows. ``target`` covers both, in that order."""
    ours, theirs = np.split(_row_codes(train, test, target), [len(train)])
    counts = np.unique(ours, return_counts=True)[1]
    repeated = int(np.isin(theirs, ours).sum())
    # By Good and Turing, a new row repeats a training row as often as those repeat each other.
    chance = (counts[counts > 1].sum() + 1) / (len(ours) + 2)
    chance = min(1.0, chance + 3 * math.sqrt(chance * (1 - chance) / len(ours)))
    mostly = 2 * repeated > len(theirs)
    copy = len(counts) >= _DISTINCT_IN_A_COPY and np.array_equal(np.sort(ours), np.sort(theirs))
    if copy or (mostly and special.bdtrc(repeated - 1, len(theirs), chance) < _UNLIKELY):
        raise InputError(
            f"{repeated:,} of the {len(theirs):,} test rows are training rows, so the scores would "
            "favour whichever model memorizes most. Test on rows that were held out, or let folds "
            "or test_fraction split the data."
        )


def refuse_divided_copies(train: Table, test: Table, target: np.ndarray) -> None:
    """Raise if rows were copied before the table was divided, as by oversampling a class."""
    both = pd.concat([train, test]) if isinstance(train, pd.DataFrame) else np.vstack([train, test])
    copies = find_copies(both, target)
    if copies is None:
        return
    shared = int(np.isin(copies[len(train) :], copies[: len(train)]).sum())
    if shared > max(2, _TOLERATED_COPIES * len(test)):
        raise InputError(
            f"{shared:,} of the {len(test):,} test rows are copies of training rows, so the scores "
            "would favour whichever model memorizes most. Divide the table before copying rows, or "
            "let folds or test_fraction split it. If new rows will repeat old ones as often, set "
            "independent."
        )


def _row_codes(train: Table, test: Table, target: np.ndarray) -> np.ndarray:
    """One number for each row, which equal rows share."""
    texts = []
    if isinstance(train, pd.DataFrame) or isinstance(test, pd.DataFrame):
        train, test = pd.DataFrame(train), pd.DataFrame(test)
        ours, theirs = (np.array([*map(is_numeric_dtype, t.dtypes)]) for t in (train, test))
        for place in np.flatnonzero(~ours & ~theirs):
            texts.append(pd.concat([t.iloc[:, place].astype(str) for t in (train, test)]))
        # A column of numbers on one side and text on the other is passed over.
        train, test = (
            t.iloc[:, ours & theirs].to_numpy(float, na_value=np.nan) for t in (train, test)
        )
    # In single precision, as a copy that went through a file may have lost its last digits.
    with np.errstate(over="ignore"):
        numbers = [hash(row.astype(np.float32).tobytes()) for t in (train, test) for row in t]
        columns = [numbers, target.astype(np.float32), *(text.factorize()[0] for text in texts)]
    frame = pd.DataFrame(dict(enumerate(columns)))
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()
