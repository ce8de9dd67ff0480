"""A study's rows: checked once, and divided into the splits that every model sees."""

import warnings
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from predlearn.data.inputs import (
    Table,
    as_column,
    as_complete_column,
    as_numbers,
    as_table,
    as_weights,
    take_rows,
)
from predlearn.data.labels import class_indices, learn_classes
from predlearn.data.splits import RowStructure, Split
from predlearn.errors import DataWarning, InputError, check_integer, check_number
from predlearn.studies.metrics import Truth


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

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> "Sample":
        """These rows, with the same list of classes."""
        names = ["y", "target", "row", "weight", "groups", "time"]
        columns = {n: getattr(self, n)[rows] for n in names if getattr(self, n) is not None}
        return replace(self, X=take_rows(self.X, rows), **columns)

    def truth(self) -> Truth:
        """What predictions for these rows are scored against."""
        return Truth(self.target, np.ones(len(self)) if self.weight is None else self.weight)

    def structure(self) -> RowStructure:
        """What a split of these rows must respect."""
        strata = None if self.classes is None else self.target
        return RowStructure(len(self), strata, self.groups, self.time)


def gather(given: tuple, test: Any, classify: bool) -> tuple[Sample, int]:
    """The rows of ``(X, y, sample_weight, groups, time)`` and then of ``test``, checked.

    The second result is the number of rows that the user gave for training.
    """
    parts = [_checked(*given)]
    if test is not None:
        if not isinstance(test, tuple | list) or not 2 <= len(test) <= 5:
            raise InputError("test must be (X, y), or (X, y, sample_weight, groups, time).")
        parts.append(_checked(*test))
    X, y, weight, groups, time = parts[0] if test is None else _joined(*parts)
    row = np.arange(len(y))
    sample = Sample(X, y, y, None, row, weight, groups, time)
    keep = ~pd.isna(y) & (True if weight is None else weight > 0)
    if not keep[: len(parts[0][1])].any() or not keep[-len(parts[-1][1]) :].any():
        raise InputError("The target is missing in every row.")
    if not keep.all():
        sample = sample.take(row[keep])
    if classify:
        classes = learn_classes(sample.y)
        sample = replace(sample, classes=classes, target=class_indices(sample.y, classes))
    else:
        advice = " For classes, give each model a classification loss, such as 'logistic'."
        numbers = as_numbers(sample.y, "The target", advice)
        sample = replace(sample, y=numbers, target=numbers)
    return sample, len(parts[0][1])


def _checked(X: Any, y: Any, weight: Any = None, groups: Any = None, time: Any = None) -> list[Any]:
    table = as_table(X)
    as_weights(weight, table)
    if y is None:
        raise InputError("A study needs a target y.")
    y = as_column(y, "y", table)
    if unlabelled := int(pd.isna(y).sum()):
        warnings.warn(f"{unlabelled} row(s) have no target, and are left out.", DataWarning, 4)
    named = {"sample_weight": weight, "groups": groups, "time": time}
    weight, groups, time = (
        None if values is None else as_complete_column(values, name, table)
        for name, values in named.items()
    )
    return [table, y, None if weight is None else weight.astype(float), groups, _moments(time)]


def _moments(time: np.ndarray | None) -> np.ndarray | None:
    """Text would sort by its spelling, which puts 10/01 before 9/30."""
    if time is None or not isinstance(time[0], str):
        return time
    parsed = pd.to_datetime(pd.Series(time), format="ISO8601", utc=True, errors="coerce")
    if parsed.isna().any():
        raise InputError(
            "time must hold numbers, or dates such as 2020-04-03, but has "
            f"{str(time[parsed.isna().argmax()])!r}."
        )
    return parsed.dt.tz_localize(None).to_numpy()


def _joined(train: list[Any], test: list[Any]) -> list[Any]:
    first, second = train[0], test[0]
    if isinstance(first, pd.DataFrame) and isinstance(second, pd.DataFrame):
        if absent := [name for name in first.columns if name not in second.columns]:
            raise InputError(f"The test set lacks the column {absent[0]!r}.")
        second = second[first.columns]
    if first.shape[1:] != second.shape[1:]:
        raise InputError(
            f"Training rows have the shape {first.shape[1:]}, but test rows {second.shape[1:]}."
        )
    if isinstance(first, pd.DataFrame):
        second = pd.DataFrame(second).set_axis(first.columns, axis=1)
        joined: list[Any] = [pd.concat([first, second], ignore_index=True)]
    else:
        joined = [np.concatenate([first, np.asarray(second)])]
    names = ["y", "sample_weight", "groups", "time"]
    for name, ours, theirs in zip(names, train[1:], test[1:], strict=True):
        if (ours is None) != (theirs is None):
            raise InputError(
                f"{name} must be given for both the training and the test rows, as "
                "test=(X, y, sample_weight, groups, time) with None for what is not used."
            )
        joined.append(None if ours is None else np.concatenate([ours, theirs]))
    if train[3] is not None and (shared := set(train[3]) & set(test[3])):
        message = (
            f"{len(shared)} group(s) have both training and test rows, so the test scores may "
            "be too good for new groups."
        )
        warnings.warn(message, DataWarning, 4)
    return joined


def cross_validation(sample: Sample, folds: Any, repeats: int, seed: int, rows: int) -> list[Split]:
    """``repeats`` times the ``folds``: a number, a scikit-learn splitter or pairs of rows."""
    if isinstance(folds, Number | str):
        count, structure = check_integer("folds", folds, least=2), sample.structure()
        seeds = [seed] + [_derived(seed, repeat) for repeat in range(1, repeats)]
        return [split for each in seeds for split in structure.folds(count, each)]
    if hasattr(folds, "split"):
        groups = {} if sample.groups is None else {"groups": sample.groups}
        pairs = folds.split(sample.X, sample.target, **groups)
        folds = [(sample.row[train], sample.row[test]) for train, test in pairs]
    splits = [_given_split(sample, pair, rows) for pair in folds]
    if not splits:
        raise InputError("folds is empty.")
    return splits


def _derived(seed: int, repeat: int) -> int:
    """Not ``seed + repeat``, or studies with neighbouring seeds would share splits."""
    return int(np.random.SeedSequence([seed, repeat]).generate_state(1)[0])


def _given_split(sample: Sample, pair: Any, rows: int) -> Split:
    sides = [np.asarray(side) for side in pair] if isinstance(pair, tuple | list) else []
    if len(sides) != 2 or not all(
        side.ndim == 1 and side.dtype.kind in "iu" and ((side >= 0) & (side < rows)).all()
        for side in sides
    ):
        raise InputError(f"Each fold must be (train, test): row positions from 0 to {rows - 1}.")
    train, test = (np.flatnonzero(np.isin(sample.row, side)) for side in sides)
    if not len(train) or not len(test) or np.isin(test, train).any():
        raise InputError("A fold needs training rows and test rows, with no row among both.")
    if sample.groups is not None and set(sample.groups[train]) & set(sample.groups[test]):
        raise InputError("A fold has rows of one group among both training and test rows.")
    return train, test


def holdout(sample: Sample, fraction: float, repeats: int, seed: int) -> list[Split]:
    """Test sets of about ``fraction`` of the rows: the latest, whole groups, or class shares."""
    fraction = check_number("test_fraction", fraction, below=1.0)
    structure = sample.structure()
    units = int(structure.units().max()) + 1
    share = Fraction(fraction).limit_denominator(max(2, min(units, 1000)))
    if not 0 < share < 1:
        raise InputError(f"test_fraction={fraction} leaves no test rows, or no training rows.")
    splits = []
    for repeat in range(repeats):
        part = structure.parts(share.denominator, _derived(seed, repeat))
        if sample.time is None:
            # Evenly spaced parts, so that a small class is still divided in the right shares.
            tested = part * share.numerator % share.denominator < share.numerator
            usable = ~tested
        else:
            tested = part >= share.denominator - share.numerator
            usable = ~tested & (sample.time < sample.time[tested].min())
        splits.append((np.flatnonzero(usable), np.flatnonzero(tested)))
    return splits


def independent_units(sample: Sample, tests: list[np.ndarray]) -> np.ndarray:
    """For each row, the set of rows whose errors may be correlated with its own."""
    structure = sample.structure()
    unit = structure.units()
    if sample.time is not None and len(tests) == 1:
        # Neighbours in time err alike, so the test rows count as a few unbroken periods.
        tested = structure.take(tests[0])
        moments = int(tested.units().max()) + 1
        unit[tests[0]] = tested.parts(min(moments, max(2, round(moments**0.5))), 0)
    return unit
