"""Refusing splits whose test rows the models would already know."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from predlearn.data.copies import are_training_rows, equal_rows, find_copies
from predlearn.data.encoding import column_names, declared_levels
from predlearn.data.identifiers import DISTINCT_IN_STUDY, refuse_identifiers, telltale_counters
from predlearn.data.inputs import Table, take_rows
from predlearn.data.numeric import is_text
from predlearn.data.sparse_tables import SparseTable
from predlearn.errors import DataWarning, InputError
from predlearn.studies.planning.offsets import offset_table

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
    declared = set()
    for model in models:
        # An offset's columns are meant to bear on the target.
        own = [] if model.offset is None else list(offset_table(model.offset, table)[1])
        exempt = model.categorical
        if own:
            exempt = [*declared_levels(exempt, column_names(table)), *own]
        refuse_identifiers(table, exempt, DISTINCT_IN_STUDY)
        declared.update(own)
    counters = [
        name
        for column in target.reshape(len(target), -1).T
        for name in telltale_counters(table, column, classify)
    ]
    notes = [
        f"The column {name!r} numbers the rows in the order of the target, so it gives the target "
        "away. If it is an identifier, drop it."
        for name in dict.fromkeys(counters)
        if name not in declared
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
    # In single precision, as a copy that went through a file may have lost its last digits.
    with np.errstate(over="ignore"):
        codes = equal_rows(_joined(train, test, np.float32), target.astype(np.float32))
    ours, theirs = np.split(codes, [len(train)])
    repeated = int(np.isin(theirs, ours).sum())
    if 2 * repeated > len(theirs) and are_training_rows(ours, theirs):
        raise InputError(
            f"{repeated:,} of the {len(theirs):,} test rows are training rows, so the scores would "
            "favour whichever model memorizes most. Test on rows that were held out, or let folds "
            "or test_fraction split the data."
        )


def refuse_divided_copies(train: Table, test: Table, target: np.ndarray) -> None:
    """Raise if rows were copied before the table was divided, as by oversampling a class."""
    copies = find_copies(_joined(train, test, np.float64), target)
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


def _joined(train: Table, test: Table, precision: type) -> Table:
    """One table of both, with its fractional numbers in this ``precision``."""
    if isinstance(train, SparseTable) and isinstance(test, SparseTable):
        csr = sparse.vstack([train.csr, test.csr], format="csr")
        return SparseTable(csr.astype(precision).astype(np.float64))
    if isinstance(train, np.ndarray) and isinstance(test, np.ndarray):
        both = np.vstack([train, test])
        return both.astype(precision, copy=False) if both.dtype.kind == "f" else both
    frames = [pd.DataFrame(t).set_axis(range(t.shape[1]), axis=1) for t in (train, test)]
    # A column that is text on one side only is passed over.
    joined = pd.concat(frames).loc[:, is_text(frames[0]) == is_text(frames[1])]
    return joined.astype(dict.fromkeys(joined.select_dtypes("floating"), precision))
