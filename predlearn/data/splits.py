"""Dividing rows into folds that respect classes, groups and time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from predlearn.errors import InputError

Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class RowStructure:
    """What ties ``count`` rows together: their classes, groups and times, where they have any."""

    count: int
    classes: np.ndarray | None = None
    groups: np.ndarray | None = None
    time: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "RowStructure":
        """The structure of these rows."""
        parts = [None if a is None else a[rows] for a in (self.classes, self.groups, self.time)]
        return RowStructure(len(rows), *parts)

    def units(self) -> np.ndarray:
        """For each row, the index of the set of rows that no split may separate.

        With time, units are numbered in time order; a group then stands at its first moment.
        """
        if self.time is None:
            return np.arange(self.count) if self.groups is None else pd.factorize(self.groups)[0]
        moment = pd.Series(pd.factorize(self.time, sort=True)[0])
        if self.groups is not None:
            moment = moment.groupby(pd.factorize(self.groups)[0]).transform("min")
        return pd.factorize(moment, sort=True)[0]

    def parts(self, count: int, seed: int) -> np.ndarray:
        """Each row's part among ``count``: unbroken periods, whole groups, or classes in shares."""
        unit = self.units()
        sizes = np.bincount(unit)
        if len(sizes) < count:
            kind = "rows" if self.groups is None else "groups"
            kind = kind if self.time is None else "distinct times"
            raise InputError(f"Cannot make {count} parts of n_samples={len(sizes)} {kind}.")
        if self.time is not None:
            return _periods(sizes, count)[unit]
        random = np.random.default_rng(seed)
        order = random.permutation(len(sizes))
        if self.groups is not None:
            return _balanced(unit, order, count, self.classes)[unit]
        if self.classes is not None:
            order = order[np.argsort(self.classes[order], kind="stable")]
        part = np.empty(self.count, dtype=np.int64)
        part[order] = np.arange(self.count) % count
        return part

    def folds(self, count: int, seed: int) -> list[Split]:
        """Training and test rows for cross-validation; with time, training precedes testing."""
        if self.time is None:
            part = self.parts(count, seed)
            return [(np.flatnonzero(part != k), np.flatnonzero(part == k)) for k in range(count)]
        part = self.parts(count + 1, seed)
        moment = pd.factorize(self.time, sort=True)[0]
        splits = []
        for period in range(1, count + 1):
            test = np.flatnonzero(part == period)
            # A group that began earlier may run on into the test period.
            splits.append((np.flatnonzero((part < period) & (moment < moment[test].min())), test))
        return splits


def _periods(sizes: np.ndarray, count: int) -> np.ndarray:
    """Consecutive runs of units with about equal numbers of rows, none empty."""
    before = np.cumsum(sizes) - sizes
    steps = np.arange(1, count)
    starts = np.searchsorted(before, steps * sizes.sum() / count)
    starts = np.maximum.accumulate(np.clip(starts - steps, 0, len(sizes) - count)) + steps
    return np.searchsorted(starts, np.arange(len(sizes)), side="right")


def _balanced(
    unit: np.ndarray, order: np.ndarray, count: int, classes: np.ndarray | None
) -> np.ndarray:
    """Deal groups in ``order``, each to the part that has least of the classes it holds."""
    label = np.zeros_like(unit) if classes is None else classes
    content = np.zeros((len(order), label.max() + 1))
    np.add.at(content, (unit, label), 1.0)
    content /= content.sum(0).clip(1)
    # Large groups go first, or one of them would upset the balance at the end.
    order = order[np.argsort(content[order].max(1) < 0.5 / count, kind="stable")]
    load = np.zeros((count, content.shape[1]))
    part = np.empty(len(order), dtype=np.int64)
    for group in order:
        part[group] = np.argmin(load @ content[group] + 1e-6 * load.sum(1) / len(unit))
        load[part[group]] += content[group]
    return part
