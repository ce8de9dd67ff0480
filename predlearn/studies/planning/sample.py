"""A study's rows: the checked training rows, joined to those of any separate test set."""

import itertools
import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from predlearn.data.dependence import Dependence
from predlearn.data.inputs import Table, as_moments, as_numbers, as_table, take_rows
from predlearn.data.labels import class_indices, learn_classes, positions
from predlearn.data.rows import Rows
from predlearn.data.sparse_encoding import SparseEncoder
from predlearn.data.sparse_tables import SparseTable
from predlearn.data.spilling import release
from predlearn.data.splits import RowStructure
from predlearn.errors import DataWarning, InputError, check_flag
from predlearn.studies.metrics import Truth
from predlearn.studies.planning.leaks import refuse_copies, refuse_divided_copies, refuse_future

_COLUMNS = ["y", "sample_weight", "groups", "time"]


@dataclass(frozen=True)
class Sample:
    """Rows with a target and a weight. ``target`` holds numbers, or positions among ``classes``."""

    X: Table
    y: np.ndarray
    target: np.ndarray
    classes: np.ndarray | None
    #: Each row's position in what the user gave; the rows of a test set follow the others.
    row: np.ndarray
    weight: np.ndarray | None
    groups: np.ndarray | None
    time: np.ndarray | None
    #: The features of a separate test set. Joined to ``X``, they would change its columns' kinds.
    test_X: Table | None
    #: How many rows the user gave as ``X``, with those that do not count.
    rows_given: int
    #: Whether the user gave ``X`` as one text for each row, without columns.
    texts: bool
    #: Whether the user declared the order of ``classes``.
    ordered: bool
    #: Whether the user declared the rows independent, so that they are not examined.
    independent: bool
    #: What was found in the rows of ``X``.
    dependence: Dependence = field(default_factory=Dependence)
    #: The names of several targets; ``y`` is then (n, t), and any ``classes`` are (t, 2).
    target_names: list[str] | None = None
    #: The units (t,) in which several numeric targets are scored.
    scale: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> "Sample":
        """These rows, with the same list of classes. All are of ``X``, or all of ``test_X``."""
        names = ["y", "target", "row", "weight", "groups", "time"]
        columns = {n: getattr(self, n)[rows] for n in names if getattr(self, n) is not None}
        if self.test_X is not None and rows[0] >= len(self.X):
            X, dependence = take_rows(self.test_X, rows - len(self.X)), Dependence()
        else:
            X, dependence = take_rows(self.X, rows), self.dependence.take(rows)
        return replace(self, X=X, test_X=None, dependence=dependence, **columns)

    def column(self, place: int) -> "Sample":
        """The same rows with one of their several targets."""
        classes = None if self.classes is None else self.classes[place]
        y, target = self.y[:, place], self.target[:, place]
        return replace(self, y=y, target=target, classes=classes, target_names=None, scale=None)

    def tables(self) -> list[Table]:
        """The features of all rows, in one table or two."""
        return [self.X] if self.test_X is None else [self.X, self.test_X]

    def truth(self) -> Truth:
        """What predictions for these rows are scored against."""
        weight = np.ones(len(self)) if self.weight is None else self.weight
        return Truth(self.target, weight, scale=self.scale)

    def rescaled(self) -> "Sample":
        """The same rows, with several targets scored in their standard deviations among these."""
        if self.target_names is None or self.classes is not None:
            return self
        deviation = np.sqrt(self.truth().variance())
        return replace(self, scale=np.where(deviation > 0, deviation, 1.0))

    def structure(self) -> RowStructure:
        """What a split of these rows must respect."""
        strata = None if self.classes is None or self.target_names else self.target
        return RowStructure(len(self), strata, self.groups, self.time, self.dependence)

    def examined(self) -> "Sample":
        """The same rows, with the dependence found in ``X``. Groups and time take its place."""
        if self.independent or self.groups is not None or self.time is not None:
            return self
        found = Dependence.find(self.X, self.target[: len(self.X)], self.classes is not None)
        return replace(self, dependence=found)

    def as_given(self) -> Any:
        """``X`` for an estimator that is not predlearn's."""
        if isinstance(self.X, SparseTable):
            return self.X.for_scipy()
        return pd.DataFrame(self.X).iloc[:, 0] if self.texts else self.X

    def labels(self) -> Any:
        """``y`` for predlearn's estimators, with the targets' names or the order of the classes."""
        if self.target_names and self.target_names != _numbered(len(self.target_names)):
            return pd.DataFrame(self.y, getattr(self.X, "index", None), self.target_names)
        if not self.ordered:
            return self.y
        return pd.Categorical.from_codes(self.target, self.classes, ordered=True)


def gather(given: tuple, test: Any, classify: bool, independent: bool) -> Sample:
    """The rows of ``(X, y, sample_weight, groups, time)`` and then of ``test``, checked."""
    release(given[0])
    independent, train = check_flag("independent", independent), _checked(*given)
    kept, test_X, columns = train.kept, None, _columns(train)
    if test is not None:
        if not isinstance(test, tuple | list) or not 2 <= len(test) <= 5:
            raise InputError("test must be (X, y), or (X, y, sample_weight, groups, time).")
        held_out = _with_targets_of(train, _checked(*test))
        kept, test_X = np.append(kept, held_out.kept), _aligned(train.table, held_out.table)
        columns = list(map(partial(_joined, classify), _COLUMNS, columns, _columns(held_out)))
    y, weight, groups, time = columns
    declared = train.y.categories if classify and isinstance(train.y, pd.Categorical) else None
    if classify:
        classes = learn_classes(y)
        if declared is not None:
            classes = classes[np.argsort(declared.get_indexer(classes), kind="stable")]
        target = class_indices(y, classes)
    else:
        advice = " For classes, give each model a classification loss, such as 'logistic'."
        classes = None
        y = target = as_numbers(y, "The target", advice)
    sample = Sample(
        train.table, y, target, classes, np.flatnonzero(kept), weight, groups, time, test_X,
        len(train.kept), _holds_texts(given[0]), declared is not None, independent,
        target_names=None if y.ndim == 1 else train.target_names or _numbered(y.shape[1]),
    )  # fmt: skip
    if test_X is not None:
        _check_test_set(sample, test_X)
    return sample.examined().rescaled()


def _numbered(count: int) -> list[str]:
    return [f"y{place}" for place in range(count)]


def _with_targets_of(train: Rows, test: Rows) -> Rows:
    """The ``test`` rows with the targets of ``train``. Named ones are matched by name."""
    if train.target_names and test.target_names:
        if absent := [name for name in train.target_names if name not in test.target_names]:
            raise InputError(f"The test set lacks the target {absent[0]!r}.")
        test = replace(test, y=test.y[:, list(map(test.target_names.index, train.target_names))])
    if train.target_count != test.target_count:
        raise InputError(
            f"Training rows have {train.target_count} target(s), but test rows {test.target_count}."
        )
    return test


def _holds_texts(X: Any) -> bool:
    """Whether ``X`` is a series, array or list of strings, as a text vectorizer takes."""
    flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    return flat and any(isinstance(value, str) for value in itertools.islice(X, 100))


def _checked(X: Any, y: Any, *columns: Any) -> Rows:
    if y is None:
        raise InputError("A study needs a target y.")
    bare_texts = _holds_texts(X) and not hasattr(X, "to_frame")
    return Rows.of(pd.Series(X) if bare_texts else X, y, *columns)


def _columns(rows: Rows) -> list[Any]:
    return [np.asarray(rows.y), rows.given_weight, rows.groups, rows.time]


def _aligned(first: Table, second: Table) -> Table:
    """The test table ``second``, with the columns of the training table ``first``."""
    if isinstance(first, SparseTable) != isinstance(second, SparseTable):
        raise InputError("The training and the test rows must both be sparse, or both dense.")
    if isinstance(first, SparseTable) and isinstance(second, SparseTable):
        width, names = first.shape[1], first.names
        return SparseEncoder(named=bool(names), width=width, labels=names).aligned(second)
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


def _joined(classify: bool, name: str, ours: Any, theirs: Any) -> np.ndarray | None:
    """The column ``name`` of the training rows, followed by that of the test rows."""
    if (ours is None) != (theirs is None):
        raise InputError(
            f"{name} must be given for both the training and the test rows, as "
            "test=(X, y, sample_weight, groups, time) with None for what is not used."
        )
    if ours is None:
        return None
    if ours.dtype != theirs.dtype and (name == "groups" or (name == "y" and classify)):
        theirs = _spelled_like(ours.ravel(), theirs.ravel()).reshape(theirs.shape)
    if name == "time" and (ours.dtype.kind in "iuf") != (theirs.dtype.kind in "iuf"):
        raise InputError("time must be numbers for both training and test rows, or dates.")
    if name == "time" and ours.dtype.kind not in "iuf" and ours.dtype != theirs.dtype:
        ours, theirs = as_moments(ours), as_moments(theirs)
    return np.concatenate([ours, theirs])


def _spelled_like(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The labels ``theirs``, with each that ``ours`` has in another type taken from there."""
    known = pd.unique(ours)
    codes, distinct = pd.factorize(theirs)
    found = positions(distinct, list(known))[codes]
    if (found >= 0).all():
        return known[found]
    return np.where(found >= 0, known.astype(object)[found], theirs.astype(object))


def _check_test_set(sample: Sample, test_X: Table) -> None:
    count = len(sample.X)
    refuse_copies(sample.X, test_X, sample.target)
    if not sample.independent and sample.groups is None and sample.time is None:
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
