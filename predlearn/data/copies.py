"""Telling rows that were copied from the repeats that discrete data have by chance."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from predlearn.data.inputs import Table
from predlearn.data.numeric import as_matrix

#: A column with this many fractional values is continuous: it repeats none by chance.
_CONTINUOUS_VALUES = 30
#: Repeats are copies where they are significantly over this many times what chance would give.
_EXCESS, _LEVEL = 3.0, 0.01
#: With more rows than this for each distinct one, the data are discrete, whatever they hold.
_MOST_REPEATS = 10
#: A row that makes up more than this share of the table is a common value, not a copy.
_COMMON_SHARE = 0.2
#: So many distinct rows do not all occur a multiple of some number of times by chance.
_FEWEST_DISTINCT = 20
_COLUMNS_EXAMINED = 200


def find_copies(table: Table, target: np.ndarray) -> np.ndarray | None:
    """A number for each row (n,) that only its copies share, or None if there are no copies."""
    count = len(target)
    codes = equal_rows(table, target)
    if codes.max() + 1 == count:
        return None
    first, sizes = np.unique(codes, return_index=True, return_counts=True)[1:]
    if (times := np.gcd.reduce(sizes)) > 1 and len(sizes) >= _FEWEST_DISTINCT:
        # The whole table was repeated. Any further repeats were in it before, by chance.
        turn = pd.Series(codes).groupby(codes).cumcount().to_numpy()
        return pd.factorize(codes * count + turn // times)[0]
    distinct = np.column_stack([target[first], as_matrix(table, first, _COLUMNS_EXAMINED)])
    copied = (sizes > 1) & _has_own_value(distinct, sizes > 1)
    pairs = (sizes * (sizes - 1) / 2)[~copied].sum()
    if pairs and count <= _MOST_REPEATS * len(sizes):
        chance = _chance_pairs(distinct, sizes)
        copied |= special.pdtrc(pairs - 1, _EXCESS * chance) < _LEVEL
    copied &= (sizes > 1) & (sizes <= _COMMON_SHARE * count)
    if not copied.any():
        return None
    return pd.factorize(np.where(copied[codes], first[codes], np.arange(count)))[0]


def equal_rows(table: Table, target: np.ndarray) -> np.ndarray:
    """A number for each row (n,), from 0 up, that equal rows share."""
    if np.diff(np.sort(target)).all():
        return np.arange(len(target))
    rows, hashes = np.arange(len(target)), _row_hashes(target[:, None], seed=0)
    # Most rows differ from all others in their first columns, and are not read further.
    for columns in _growing_slices(table.shape[1]):
        part = table.iloc[:, columns] if isinstance(table, pd.DataFrame) else table[:, columns]
        hashes += _row_hashes(as_matrix(part, rows), seed=columns.stop)
        if np.diff(np.sort(hashes)).all():
            return np.arange(len(target))
        if columns.start:
            tied = pd.Series(hashes).duplicated(keep=False).to_numpy()
            rows, hashes = rows[tied], hashes[tied]
    codes = np.arange(len(target))
    codes[rows] = len(target) + pd.factorize(hashes)[0]
    return pd.factorize(codes)[0]


def _growing_slices(count: int) -> Iterator[slice]:
    start = 0
    while start < count:
        stop = start + 64 if start else 1
        yield slice(start, stop)
        start = stop


def _row_hashes(matrix: np.ndarray, seed: int) -> np.ndarray:
    """A random linear hash (n,) of the bits of each row, a block of rows at a time."""
    factors = np.random.default_rng(seed).integers(2**64, size=matrix.shape[1], dtype=np.uint64)
    parts = []
    for block in np.array_split(matrix, 1 + matrix.size // 2**15):
        bits = np.add(block, 0.0, dtype=np.float64).view(np.uint64)
        bits ^= bits >> np.uint64(32)
        parts.append(bits @ (factors | np.uint64(1)))
    return np.concatenate(parts)


def _hashes(matrix: np.ndarray) -> np.ndarray:
    """A hash of each value and its column (n, d), so that their sums are hashes of rows."""
    bits = np.add(matrix, 0.0, dtype=np.float64).view(np.uint64)
    bits = _mixed(bits)
    bits += np.arange(1, matrix.shape[1] + 1, dtype=np.uint64)
    return _mixed(bits)


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Scramble ``bits`` in place."""
    # Round numbers differ in their top bits alone, which multiplying would push out.
    bits ^= bits >> np.uint64(32)
    bits *= np.uint64(0x2545F4914F6CDD1D)
    bits ^= bits >> np.uint64(29)
    return bits


def _has_own_value(distinct: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A mask of the rows with a value of a continuous column that no other row has."""
    found = np.zeros(len(distinct), dtype=bool)
    for column in distinct.T:
        if found[wanted].all():
            break
        fractional = np.isfinite(column) & (column != np.round(column))
        if fractional.sum() >= _CONTINUOUS_VALUES:
            own = fractional & ~pd.Series(column).duplicated(keep=False).to_numpy()
            # Rounded values are alone now and then, and are repeated by chance all the same.
            if own.sum() >= max(_CONTINUOUS_VALUES, 0.98 * fractional.sum()):
                found |= own
    return found


def _chance_pairs(distinct: np.ndarray, sizes: np.ndarray) -> float:
    """How many pairs of equal rows to expect, if ``sizes`` rows of each were drawn one by one.

    Independent columns give one estimate. Dependent ones give more repeats than that, and also
    more pairs that differ in one column or two, from which the other estimates extrapolate.
    """
    hashes = _hashes(distinct)
    whole, pairs = hashes.sum(1), sizes.sum() * (sizes.sum() - 1) / 2

    def matching(keys: np.ndarray) -> float:
        totals = np.bincount(pd.factorize(keys)[0], sizes)
        return float(totals @ (totals - 1) / 2)

    equal = matching(whole)
    agree = np.array([matching(column) for column in hashes.T]) / pairs
    near = np.array([matching(whole - column) for column in hashes.T]) - equal
    # A nearly constant column has too few differences to extrapolate from.
    odds = agree / np.maximum(1 - agree, 0.1)
    two = np.array([matching(whole - both) for both in (hashes[:, 1:] + hashes[:, :-1]).T])
    two -= equal + near[1:] + near[:-1]
    # Ten pairs are added, as a ratio of a few is mostly noise.
    by_ratio = near[1:] @ near[:-1] / (two.sum() + 10 * sizes.mean() ** 2)
    return max(pairs * agree.prod(), (near * odds).max(), by_ratio)
