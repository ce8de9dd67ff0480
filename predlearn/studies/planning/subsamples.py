"""The training rows of a learning curve: within each split, subsamples that hold one another."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from predlearn import limits
from predlearn.data.splits import RowStructure, Split
from predlearn.errors import InputError
from predlearn.studies.planning.sample import Sample


def subsamples(
    sample: Sample, splits: list[Split], sizes: Any, seed: int
) -> dict[int, list[Split]]:
    """By the mean number of training rows, the splits with their training rows cut to each size."""
    sizes = _checked(sizes, min(len(train) for train, _ in splits), len(splits))
    structure = sample.structure()
    classes = None if sample.classes is None else sample.target.reshape(len(sample), -1)
    cuts = []
    for place, (train, _) in enumerate(splits):
        random = np.random.default_rng([seed, place])
        turn = _turns(structure.take(train), None if classes is None else classes[train], random)
        totals = np.bincount(turn).cumsum()
        wanted = [size * len(train) if size <= 1 else size for size in sizes]
        cuts.append([train[turn <= np.abs(totals - rows).argmin()] for rows in wanted])
    found = {}
    for kept in zip(*cuts, strict=True):
        rows = round(float(np.mean([len(train) for train in kept])))
        found[rows] = [(train, test) for train, (_, test) in zip(kept, splits, strict=True)]
    return dict(sorted(found.items()))


def _turns(
    structure: RowStructure, classes: np.ndarray | None, random: np.random.Generator
) -> np.ndarray:
    """The turn (n,) at which each row joins. Groups, copies and rows of one time join together."""
    unit = structure.units()
    if structure.time is not None:
        # Less data means a shorter history, which still ends where the test rows begin.
        return unit.max() - unit
    unit = random.permutation(unit.max() + 1)[unit]
    if classes is None:
        return unit
    # A unit counts for its rarest class, and each class is spread evenly over the order.
    shares = np.column_stack([np.bincount(own)[own] + own / (own.max() + 1) for own in classes.T])
    rarest = pd.Series(shares.min(1)).groupby(unit).min()
    alike = rarest.groupby(rarest)
    position = ((alike.cumcount() + 0.5) / alike.transform("size")).to_numpy()
    turn = position.argsort(kind="stable").argsort()[unit]
    # The first turn has every class, so that no model is tested on one that it never saw.
    first = np.concatenate([pd.Series(turn).groupby(own).min() for own in classes.T])
    return pd.factorize(np.where(np.isin(turn, first), -1, turn), sort=True)[0]


def _checked(sizes: Any, most: int, splits: int) -> list[Any]:
    listed = isinstance(sizes, Iterable) and not isinstance(sizes, str | dict)
    if not listed or not (sizes := list(sizes)):
        raise InputError(f"sizes must list numbers of training rows, not {sizes!r}.")
    limits.check("MAX_SPLITS", len(sizes) * splits, "The sizes and folds make too many splits")
    for size in sizes:
        number = isinstance(size, Real) and not isinstance(size, bool)
        if not number or not (0 < size <= 1 or (size > 1 and size % 1 == 0)):
            raise InputError(
                f"Each of sizes must be a whole number of rows, or a share up to 1, not {size!r}."
            )
        if size > most:
            raise InputError(
                f"sizes has {size:,}, but a split has only {most:,} training rows. Give at most "
                "that, or shares of each split's training rows, where 1.0 is all."
            )
    return list(sizes)
