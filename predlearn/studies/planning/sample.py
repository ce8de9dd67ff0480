"""A study's rows, checked once."""

import itertools
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from predlearn.data.dependence import Dependence
from predlearn.data.inputs import (
    Table,
    as_complete_column,
    as_moments,
    as_numbers,
    as_table,
    as_target,
    as_times,
    as_weights,
    take_rows,
)
from predlearn.data.labels import class_indices, learn_classes, positions
from predlearn.data.splits import RowStructure
from predlearn.errors import DataWarning, InputError
from predlearn.studies.metrics import Truth
from predlearn.studies.planning.leaks import refuse_copies, refuse_divided_copies, refuse_future


@dataclass(frozen=True)
class Sample:
    """Rows with a target and a weight. ``target`` holds numbers, or positions among ``classes``."""

    X: Table
    y: np.ndarray
    target: np.ndarray
    classes: np.ndarray | None
    #: Each row's position in what the user gave; the rows of a test set follow the others.
    row: np.ndarray
    weight: np.ndarray | None = None
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    #: The features of a separate test set. Joined to ``X``, they would change its columns' kinds.
    test_X: Table | None = None
    #: What was found in the rows of ``X``.
    dependence: Dependence = field(default_factory=Dependence)
    #: Whether the user gave ``X`` as one text for each row, without columns.
    texts: bool = False
    #: Whether the user declared the order of ``classes``.
    ordered: bool = False

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> "Sample":
        """These rows, with the same list of classes. Rows of ``X`` must come first."""
        names = ["y", "target", "row", "weight", "groups", "time"]
        columns = {n: getattr(self, n)[rows] for n in names if getattr(self, n) is not None}
        later = rows >= len(self.X)
        columns["dependence"] = self.dependence.take(rows[~later])
        tables = [] if later.all() and len(rows) else [take_rows(self.X, rows[~later])]
        if self.test_X is not None and later.any():
            tables.append(take_rows(self.test_X, rows[later] - len(self.X)))
        return replace(self, X=tables[0], test_X=tables[1] if len(tables) > 1 else None, **columns)

    def tables(self) -> list[Table]:
        """The features of all rows, in one table or two."""
        return [self.X] if self.test_X is None else [self.X, self.test_X]

    def truth(self) -> Truth:
        """What predictions for these rows are scored against."""
        return Truth(self.target, np.ones(len(self)) if self.weight is None else self.weight)

    def structure(self) -> RowStructure:
        """What a split of these rows must respect."""
        strata = None if self.classes is None else self.target
        return RowStructure(len(self), strata, self.groups, self.time, self.dependence)

    def examined(self) -> "Sample":
        """The same rows, with the dependence found in ``X``. Groups and time take its place."""
        if self.groups is not None or self.time is not None:
            return self
        found = Dependence.find(self.X, self.target[: len(self.X)], self.classes is not None)
        return replace(self, dependence=found)

    def as_given(self) -> Any:
        """``X`` for an estimator that is not predlearn's."""
        return pd.DataFrame(self.X).iloc[:, 0] if self.texts else self.X

    def labels(self) -> Any:
        """``y`` for predlearn's estimators, with any declared order of the classes."""
        return (
            pd.Categorical.from_codes(self.target, self.classes, True) if self.ordered else self.y
        )


def gather(given: tuple, test: Any, classify: bool, independent: bool) -> tuple[Sample, int]:
    """The rows of ``(X, y, sample_weight, groups, time)`` and then of ``test``, checked.

    The second result is the number of rows that the user gave for training.
    """
    parts = [_checked(*given)]
    declared = parts[0][1].categories if isinstance(parts[0][1], pd.Categorical) else None
    if test is not None:
        if not isinstance(test, tuple | list) or not 2 <= len(test) <= 5:
            raise InputError("test must be (X, y), or (X, y, sample_weight, groups, time).")
        parts.append(_checked(*test))
    for part in parts:
        part[1] = np.asarray(part[1])
    X, test_X = parts[0][0], None if test is None else _aligned(parts[0][0], parts[1][0])
    y, weight, groups, time = (
        parts[0][1:] if test is None else _joined(parts[0], parts[1], classify)
    )
    row = np.arange(len(y))
    sample = Sample(X, y, y, None, row, weight, groups, time, test_X, texts=_holds_texts(given[0]))
    keep = ~pd.isna(y) & (True if weight is None else weight > 0)
    if not keep[: len(parts[0][1])].any() or not keep[-len(parts[-1][1]) :].any():
        raise InputError("The target is missing in every row.")
    if not keep.all():
        sample = sample.take(row[keep])
    if classify:
        classes = learn_classes(sample.y)
        if declared is not None:
            classes = classes[np.argsort(declared.get_indexer(classes), kind="stable")]
        target = class_indices(sample.y, classes)
        sample = replace(sample, classes=classes, target=target, ordered=declared is not None)
    else:
        advice = " For classes, give each model a classification loss, such as 'logistic'."
        numbers = as_numbers(sample.y, "The target", advice)
        sample = replace(sample, y=numbers, target=numbers)
    if sample.test_X is not None:
        _check_test_set(sample, sample.test_X, independent)
    return sample if independent else sample.examined(), len(parts[0][1])


def _holds_texts(X: Any) -> bool:
    """Whether ``X`` is a series, array or list of strings, as a text vectorizer takes."""
    flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    return flat and any(isinstance(value, str) for value in itertools.islice(X, 100))


def _checked(X: Any, y: Any, weight: Any = None, groups: Any = None, time: Any = None) -> list[Any]:
    table = as_table(pd.Series(X) if _holds_texts(X) and not hasattr(X, "to_frame") else X)
    as_weights(weight, table)
    if y is None:
        raise InputError("A study needs a target y.")
    y = as_target(y, table)
    if unlabelled := int(pd.isna(y).sum()):
        warnings.warn(f"{unlabelled} row(s) have no target, and are left out.", DataWarning, 4)
    named = {"sample_weight": weight, "groups": groups, "time": time}
    weight, groups, time = (
        None if values is None else as_complete_column(values, name, table)
        for name, values in named.items()
    )
    weight = None if weight is None else weight.astype(float)
    return [table, y, weight, groups, None if time is None else as_times(time)]


def _aligned(first: Table, second: Table) -> Table:
    """The test table ``second``, with the columns of the training table ``first``."""
    if isinstance(first, pd.DataFrame) and isinstance(second, pd.DataFrame):
        if absent := [name for name in first.columns if name not in second.columns]:
            raise InputError(f"The test set lacks the column {absent[0]!r}.")
        second = second[first.columns]
    if first.shape[1:] != second.shape[1:]:
        raise InputError(
            f"Training rows have the shape {first.shape[1:]}, but test rows {second.shape[1:]}."
        )
    if isinstance(first, pd.DataFrame):
        return pd.DataFrame(second).set_axis(first.columns, axis=1)
    return as_table(second.to_numpy()) if isinstance(second, pd.DataFrame) else second


def _joined(train: list[Any], test: list[Any], classify: bool) -> list[Any]:
    joined: list[Any] = []
    names = ["y", "sample_weight", "groups", "time"]
    for name, ours, theirs in zip(names, train[1:], test[1:], strict=True):
        if (ours is None) != (theirs is None):
            raise InputError(
                f"{name} must be given for both the training and the test rows, as "
                "test=(X, y, sample_weight, groups, time) with None for what is not used."
            )
        if ours is None:
            joined.append(None)
            continue
        if ours.dtype != theirs.dtype and (name == "groups" or (name == "y" and classify)):
            theirs = _spelled_like(ours, theirs)
        if name == "time" and (ours.dtype.kind in "iuf") != (theirs.dtype.kind in "iuf"):
            raise InputError("time must be numbers for both training and test rows, or dates.")
        if name == "time" and ours.dtype.kind not in "iuf" and ours.dtype != theirs.dtype:
            ours, theirs = as_moments(ours), as_moments(theirs)
        joined.append(np.concatenate([ours, theirs]))
    return joined


def _spelled_like(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The labels ``theirs``, with each that ``ours`` has in another type taken from there."""
    known = pd.unique(ours[~pd.isna(ours)])
    codes, distinct = pd.factorize(theirs, use_na_sentinel=False)
    found = positions(distinct, list(known))[codes]
    if (found >= 0).all():
        return known[found]
    spelled = theirs.astype(object)
    spelled[found >= 0] = known[found[found >= 0]]
    return spelled


def _check_test_set(sample: Sample, test_X: Table, independent: bool) -> None:
    count = len(sample.X)
    refuse_copies(sample.X, test_X, sample.target)
    if not independent and sample.groups is None and sample.time is None:
        refuse_divided_copies(sample.X, test_X, sample.target)
    if sample.time is not None:
        advice = "Test on the later rows"
        refuse_future(sample.time[:count], sample.time[count:], "The test set", advice)
    groups = sample.groups
    if groups is not None and (shared := set(groups[:count]) & set(groups[count:])):
        message = (
            f"{len(shared)} group(s) have both training and test rows, so the test scores may "
            "be too good for new groups."
        )
        warnings.warn(message, DataWarning, 4)
