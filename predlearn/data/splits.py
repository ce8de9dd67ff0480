"""Dividing rows into folds that respect classes, groups, time and dependence between rows."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from predlearn.data.dependence import Dependence
from predlearn.errors import InputError

Split = tuple[np.ndarray, np.ndarray]

#: Alike neighbours are cut into blocks this many times as long as their resemblance lasts,
#: with at most so many blocks to a part.
BLOCK_SPANS, MOST_BLOCKS = 2, 4
#: More parts than this may have blocks too short to part neighbours, and then get a margin.
PARTS_WITHOUT_MARGIN = 10

GROUPS_OVERLAP = (
    "The groups overlap in time, so no split can keep each group whole and also put training rows "
    "before test rows. For repeated measurements of the same groups, time alone is the usual "
    "split; groups alone asks how well new groups are predicted."
)


@dataclass(frozen=True)
class RowStructure:
    """What ties ``count`` rows together: classes, groups and times, or else what was found."""

    count: int
    classes: np.ndarray | None = None
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    dependence: Dependence = field(default_factory=Dependence)

    @property
    def independent(self) -> bool:
        """Whether nothing ties one row to another."""
        return self.groups is None and self.time is None and not self.dependence.findings()

    def take(self, rows: np.ndarray) -> "RowStructure":
        """The structure of these rows."""
        classes, groups, time = (
            None if a is None else a[rows] for a in (self.classes, self.groups, self.time)
        )
        return RowStructure(len(rows), classes, groups, time, self.dependence.take(rows))

    def units(self) -> np.ndarray:
        """For each row, the index of the set of rows that no split may separate.

        With time, units are numbered in time order; a group then stands at its first moment.
        """
        if self.time is None:
            ties = self.dependence.copies if self.groups is None else self.groups
            return np.arange(self.count) if ties is None else pd.factorize(ties)[0]
        moment = pd.Series(pd.factorize(self.time, sort=True)[0])
        if self.groups is not None:
            moment = moment.groupby(pd.factorize(self.groups)[0]).transform("min")
        return pd.factorize(moment, sort=True)[0]

    def parts(self, count: int, seed: int) -> np.ndarray:
        """Each row's part among ``count``: periods, whole groups, blocks, or classes in shares."""
        unit = self.units()
        sizes = np.bincount(unit)
        if len(sizes) < count:
            self.refuse_overlap()
            kind = "rows" if len(sizes) == self.count else "distinct rows"
            kind = kind if self.groups is None else "groups"
            kind = kind if self.time is None else "distinct times"
            raise InputError(f"Cannot make {count} parts of n_samples={len(sizes)} {kind}.")
        if self.time is not None:
            return _periods(sizes, count)[unit]
        random = np.random.default_rng(seed)
        order = random.permutation(len(sizes))
        if self.groups is not None:
            return _balanced(unit, order, count, self.classes)[unit]
        first = np.arange(self.count) if len(sizes) == self.count else np.unique(unit, True)[1]
        label = np.zeros_like(first) if self.classes is None else self.classes[first]
        if self.dependence.jumps is not None:
            each = self.blocks(count) // count
            return _blocked(self.dependence.jumps[first], label, count, each, random)[unit]
        if self.classes is not None or len(sizes) < self.count:
            # Dealt in turn, each part gets its share of every class and of the larger sets.
            order = order[np.lexsort((-sizes[order], label[order]))]
        part = np.empty(len(sizes), dtype=np.int64)
        part[order] = np.arange(len(sizes)) % count
        return part[unit]

    def blocks(self, parts: int) -> int:
        """Into how many blocks alike neighbours are cut for so many ``parts``."""
        length = BLOCK_SPANS * self.dependence.span
        return parts * int(np.clip((self.units().max() + 1) / (parts * length), 1, MOST_BLOCKS))

    def usable(self, tested: np.ndarray, parts: int) -> np.ndarray:
        """A mask of the training rows: all but the ``tested`` and a margin around short blocks."""
        if not self.dependence.serial or parts <= PARTS_WITHOUT_MARGIN:
            return ~tested
        unit = self.units()
        held = np.bincount(unit, tested) > 0
        rows = len(held) / np.count_nonzero(np.diff(held, prepend=False) & held)
        length = min(BLOCK_SPANS * self.dependence.span, rows / PARTS_WITHOUT_MARGIN)
        margin = max(0, round((length - rows / parts) / 2))
        before, places = np.cumsum(np.append(0, held)), np.arange(len(held))
        first, last = (places - margin).clip(0), (places + margin + 1).clip(max=len(held))
        near = (before[last] > before[first])[unit]
        if (label := self.classes) is not None:
            # A small class in one stretch must still be learned.
            near &= (2 * np.bincount(label, near) <= np.bincount(label))[label]
        return ~(near | tested)

    def inner_folds(self, wanted: int, seed: int) -> list[Split]:
        """Folds for tuning: fewer than ``wanted`` where the rows allow no more.

        A row is not tested if its class is absent from the fold's training rows. Its loss would
        grow without bound as a model becomes more sure, and decide the tuning by itself.
        """
        count = min(wanted, int(self.units().max()) + (self.time is None))
        folds = [fold for fold in self.folds(count, seed) if len(fold[0])] if count >= 2 else []
        if not folds:
            self.refuse_overlap()
            raise InputError(
                "Tuning needs at least two folds, but there are too few rows, groups or times "
                f"(n_samples={self.count}). Give a number in place of 'cv' or tune."
            )
        if (label := self.classes) is None:
            return folds
        known = [(train, test[np.isin(label[test], label[train])]) for train, test in folds]
        return [fold for fold in known if len(fold[1])] or folds

    def folds(self, count: int, seed: int) -> list[Split]:
        """Training and test rows for cross-validation; with time, training precedes testing."""
        if self.time is None:
            part = self.parts(count, seed)
            tests = (part == k for k in range(count))
            return [(np.flatnonzero(self.usable(t, count)), np.flatnonzero(t)) for t in tests]
        part = self.parts(count + 1, seed)
        moment = pd.factorize(self.time, sort=True)[0]
        splits = []
        for period in range(1, count + 1):
            test = np.flatnonzero(part == period)
            # A group that began earlier may run on into the test period.
            splits.append((np.flatnonzero((part < period) & (moment < moment[test].min())), test))
        return splits

    def refuse_overlap(self) -> None:
        """Raise if some group begins before an earlier one has ended."""
        if self.groups is not None and self.time is not None:
            moment = pd.Series(pd.factorize(self.time, sort=True)[0])
            spans = moment.groupby(pd.factorize(self.groups)[0]).agg(["min", "max"])
            spans = spans.sort_values(["min", "max"]).to_numpy()
            if (spans[1:, 0] < spans[:-1, 1]).any():
                raise InputError(GROUPS_OVERLAP)


def _blocked(
    jumps: np.ndarray, label: np.ndarray, count: int, each: int, random: np.random.Generator
) -> np.ndarray:
    """Each row's part, where a part has ``each`` unbroken blocks from all along the table."""
    part = _dealt_blocks(jumps, count, each, random)
    shares = np.zeros((label.max() + 1, count))
    np.add.at(shares, (label, part), 1.0)
    # A class that lies in one stretch is cut on its own, or some fold could not learn it.
    crowded = shares.max(1) > shares.sum(1) * (1 + 1 / count) / 2
    in_one_run = np.bincount(label[np.flatnonzero(np.diff(label, prepend=-1))]) == 1
    if len(shares) == 1 or not (crowded | in_one_run).any():
        return part
    apart = part.copy()
    for rows in (np.flatnonzero(label == own) for own in np.flatnonzero(crowded | in_one_run)):
        apart[rows] = _dealt_blocks(
            jumps[rows], count, max(1, each * len(rows) // len(part)), random
        )
    return apart if len(np.unique(apart)) == count else part


def _dealt_blocks(
    jumps: np.ndarray, count: int, each: int, random: np.random.Generator
) -> np.ndarray:
    """Blocks from a random start, cut at the largest jump nearby, so that clusters stay whole."""
    rows, blocks = len(jumps), count * each
    # The last block runs on into the first rows.
    circle = np.roll(np.arange(rows), -random.integers(rows))
    around = np.where(circle == 0, np.inf, jumps[circle])
    reach, cuts = rows // (4 * blocks), np.arange(blocks) * rows // blocks
    nearby = cuts[:, None] + np.arange(2 * reach + 1)
    cuts = cuts + around[nearby % rows].argmax(1)
    dealt = random.permuted(np.tile(np.arange(count), (each, 1)), axis=1).ravel()
    part = np.empty(rows, dtype=np.int64)
    part[circle] = dealt[np.searchsorted(cuts, np.arange(rows), side="right") - 1]
    return part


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
