"""The splits that every model of a study sees."""

from fractions import Fraction
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from predlearn import limits
from predlearn.data.sparse_tables import SparseTable
from predlearn.data.splits import GROUPS_OVERLAP, PARTS_WITHOUT_MARGIN, Split
from predlearn.errors import InputError, check_integer, check_number
from predlearn.studies.planning.leaks import refuse_future
from predlearn.studies.planning.sample import Sample


class Splits(NamedTuple):
    """The training and test rows of each split, how many make one repeat, and the method."""

    pairs: list[Split]
    folds: int
    method: str


def make_splits(sample: Sample, folds: Any, repeats: int, fraction: Any, seed: int) -> Splits:
    """The splits by ``folds``, by a test ``fraction``, or by the sample's separate test set."""
    test = sample.test_X
    if sum(choice is not None for choice in (folds, fraction, test)) > 1:
        raise InputError("Give only one of folds, test_fraction and test.")
    counted = folds is None or isinstance(folds, Number | str)
    if repeats > 1 and (test is not None or sample.time is not None or not counted):
        raise InputError(
            "repeats must be 1 with time, a separate test set or given folds: these splits are "
            "not random, so a repeat would count the same evidence twice."
        )
    single = fraction is not None or test is not None
    count = repeats * (folds if isinstance(folds, int) else 1 if single else 5)
    limits.check("MAX_SPLITS", count, f"The folds and repeats make {count:,} splits")
    limits.check_entries("The splits' rows would fill a table", count, len(sample))
    if test is not None:
        splits = [(np.arange(len(sample.X)), np.arange(len(sample.X), len(sample)))]
        method = "a separate test set"
    elif fraction is not None:
        splits = holdout(sample, fraction, repeats, seed)
        method = f"a holdout of {fraction:.0%}"
    else:
        splits = cross_validation(sample, 5 if folds is None else folds, repeats, seed)
        method = f"{len(splits) // repeats}-fold cross-validation"
    if not all(len(train) for train, _ in splits):
        raise InputError(GROUPS_OVERLAP)
    if not counted:
        method = f"{len(splits)} given split(s)"
    elif test is None:
        method += ", forward in time" if sample.time is not None else ""
        method += " by groups" if sample.groups is not None else ""
        method += f", repeated {repeats} times" if repeats > 1 else ""
    method += _found(sample, outer=counted and test is None)
    rounds = repeats if counted else getattr(folds, "n_repeats", 1)
    return Splits(splits, len(splits) // rounds, method)


def _found(sample: Sample, outer: bool) -> str:
    """What was found in the rows, and which splits follow it: ``outer`` ones too, or only inner."""
    dependence = sample.dependence
    if not (findings := dependence.findings()):
        return ""
    done = ["keeps copies together"] * (dependence.copies is not None)
    done += ["cuts the rows in unbroken blocks"] * dependence.serial
    splits = "every split" if outer else "every split within the training rows"
    return f"; {' and '.join(findings)}, so {splits} {' and '.join(done)}"


def evidence_units(sample: Sample, splits: list[Split]) -> tuple[np.ndarray, str]:
    """Each row's unit (n,) in a test of two models, and what such units are called."""
    if sample.test_X is not None:
        unit, tested = np.zeros(len(sample), dtype=np.int64), splits[0][1]
        unit[tested], name = evidence_units(sample.take(tested).examined(), splits)
        return unit, name
    structure = sample.structure()
    unit = structure.units()
    if sample.time is not None or (sample.dependence.serial and len(splits) == 1):
        return unit, "periods"
    if sample.dependence.serial:
        folds = round(len(sample) / np.mean([len(test) for _, test in splits]))
        # Blocks that need a margin are too short to count as evidence of their own.
        blocks = structure.blocks(min(max(2, folds), PARTS_WITHOUT_MARGIN))
        return unit * blocks // (unit.max() + 1), "blocks"
    if sample.groups is not None:
        return unit, "groups"
    return unit, "rows" if sample.dependence.copies is None else "distinct rows"


def cross_validation(sample: Sample, folds: Any, repeats: int, seed: int) -> list[Split]:
    """``repeats`` times the ``folds``: a number, a scikit-learn splitter or pairs of rows."""
    if isinstance(folds, Number | str):
        count, structure = check_integer("folds", folds, least=2), sample.structure()
        seeds = [seed] + [_derived(seed, repeat) for repeat in range(1, repeats)]
        return [split for each in seeds for split in structure.folds(count, each)]
    if hasattr(folds, "split"):
        groups = {} if sample.groups is None else {"groups": sample.groups}
        X = sample.as_given() if isinstance(sample.X, SparseTable) else sample.X
        pairs = folds.split(X, sample.target, **groups)
        folds = [(sample.row[train], sample.row[test]) for train, test in pairs]
    splits = [_given_split(sample, pair) for pair in folds]
    if not splits:
        raise InputError("folds is empty.")
    return splits


def _derived(seed: int, repeat: int) -> int:
    """Not ``seed + repeat``, or studies with neighbouring seeds would share splits."""
    return int(np.random.SeedSequence([seed, repeat]).generate_state(1)[0])


def _given_split(sample: Sample, pair: Any) -> Split:
    rows = sample.rows_given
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
    if sample.time is not None:
        advice = "Give folds as a number, which splits forward in time"
        refuse_future(sample.time[train], sample.time[test], "A fold's test set", advice)
    return train, test


def holdout(sample: Sample, fraction: float, repeats: int, seed: int) -> list[Split]:
    """Test sets of about ``fraction`` of the rows: the latest, groups, blocks or class shares."""
    fraction = check_number("test_fraction", fraction, below=1.0)
    structure = sample.structure()
    units = int(structure.units().max()) + 1
    if sample.dependence.serial:
        # A finer fraction would need more and shorter blocks.
        units = min(units, max(10, round(1 / min(fraction, 1 - fraction))))
    share = Fraction(fraction).limit_denominator(max(2, min(units, 1000)))
    if not 0 < share < 1:
        structure.refuse_overlap()
        raise InputError(f"test_fraction={fraction} leaves no test rows, or no training rows.")
    splits = []
    for repeat in range(repeats):
        part = structure.parts(share.denominator, _derived(seed, repeat))
        if sample.time is None:
            # Evenly spaced parts, so that a small class is still divided in the right shares.
            tested = part * share.numerator % share.denominator < share.numerator
            usable = structure.usable(tested, share.denominator)
        else:
            tested = part >= share.denominator - share.numerator
            usable = ~tested & (sample.time < sample.time[tested].min())
        splits.append((np.flatnonzero(usable), np.flatnonzero(tested)))
    return splits
