"""Repeated rows: copies within a table, and training rows among new ones.

Both must be told from the repeats that discrete data have by chance.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from scipy import sparse, special
from torch import Tensor

from predlearn.data.dummies import WithUnseenLevels
from predlearn.data.inputs import Table
from predlearn.data.numeric import as_matrix
from predlearn.data.sparse_tables import SparseTable
from predlearn.errors import InputError
from predlearn.linalg.sparse import Matrix, Sparse
from predlearn.linalg.threads import map_blocks, slices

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
#: More sparse columns than that are summed into so many, as a sample of them would be all zeros.
_FOLDED_COLUMNS = 32
#: With this many distinct rows, two samples do not hold each equally often by chance.
_DISTINCT_IN_A_COPY = 12
#: The shares of training rows that pass for duplicates: in any table, and in one that has many.
_STRAYS, _COPIES = 0.005, 0.2
#: The chance of refusing rows that only repeat training rows by chance.
_FALSE_ALARM = 1e-4
#: Entries that are hashed at a time. A table of no more is copied or hashed during the fit, before
#: the caller can change it.
_BLOCK_ENTRIES = 2**15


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
    distinct = np.column_stack([target[first], _examined(table, first)])
    copied = (sizes > 1) & _has_own_value(distinct, sizes > 1)
    pairs = (sizes * (sizes - 1) / 2)[~copied].sum()
    if pairs and count <= _MOST_REPEATS * len(sizes):
        chance = _chance_pairs(distinct, sizes)
        copied |= special.pdtrc(pairs - 1, _EXCESS * chance) < _LEVEL
    copied &= (sizes > 1) & (sizes <= _COMMON_SHARE * count)
    if not copied.any():
        return None
    return pd.factorize(np.where(copied[codes], first[codes], np.arange(count)))[0]


def _examined(table: Table, rows: np.ndarray) -> np.ndarray:
    if not isinstance(table, SparseTable) or table.shape[1] <= _COLUMNS_EXAMINED:
        return as_matrix(table, rows, _COLUMNS_EXAMINED)
    csr, shape = table.csr, (len(table), _FOLDED_COLUMNS)
    folded = sparse.csr_array((csr.data, csr.indices % _FOLDED_COLUMNS, csr.indptr), shape)
    return folded.toarray()[rows]


def equal_rows(table: Table, target: np.ndarray) -> np.ndarray:
    """A number for each row (n,), from 0 up, that equal rows share."""
    rows, codes = np.arange(len(target)), np.arange(len(target))
    targets = target.reshape(len(target), -1)
    if np.diff(np.sort(targets[:, 0])).all():
        return codes
    hashes = _hash_rows(targets, seed=0)
    if isinstance(table, SparseTable):
        factors = _factors(table.shape[1], seed=1)
        hashes += _row_sums(table, lambda values, places: _bits(values) * factors[places])
        return pd.factorize(hashes)[0]
    # Most rows differ from all others in their first columns, and are not read further.
    for start, stop in pairwise([0, *range(1, table.shape[1] + 64, 64)]):
        part = (table.iloc if isinstance(table, pd.DataFrame) else table)[:, start:stop]
        hashes += _hash_rows(as_matrix(part, rows), seed=stop)
        if np.diff(np.sort(hashes)).all():
            return codes
        if start:
            tied = pd.Series(hashes).duplicated(keep=False).to_numpy()
            rows, hashes = rows[tied], hashes[tied]
    codes[rows] = len(target) + pd.factorize(hashes)[0]
    return pd.factorize(codes)[0]


def are_training_rows(training: np.ndarray, new: np.ndarray, most_chance: float = 1.0) -> bool:
    """Whether clearly more of the ``new`` rows repeat ``training`` rows than chance explains.

    Equal rows have equal numbers in both arrays. By Good and Turing, a new row repeats a training
    row as often as those repeat each other, unless that is known to be at most ``most_chance``.
    """
    alike = len(training) == len(new) and np.array_equal(np.sort(training), np.sort(new))
    if alike and len(np.unique(new)) >= _DISTINCT_IN_A_COPY:
        return True
    chance = _repeated_share(training)
    chance += 3 * math.sqrt(2 * chance * (1 - chance) / len(training)) + 3 / len(training)
    chance = min(1.0, min(chance, most_chance) + _STRAYS)
    return bool(special.bdtrc(_among(new, training).sum() - 1, len(new), chance) < _FALSE_ALARM)


class RowHashes:
    """A hash of every training row, by which a fitted model recognizes it later.

    Hashing a large table would slow its fit, so that waits until the hashes are needed or stored.
    """

    def __init__(self, rows: tuple[Matrix, Tensor] | None, hashes: Tensor | None = None) -> None:
        self.rows, self._hashes = rows, hashes

    def hashes(self) -> Tensor:
        """The hashes (n,), sorted. The rows are let go."""
        if (rows := self.rows) is not None:
            hashes = _stored_hashes(*rows) if self._hashes is None else self._hashes
            self._hashes, self.rows = torch.from_numpy(np.sort(hashes.numpy())), None
        assert self._hashes is not None
        return self._hashes

    def __getstate__(self) -> dict[str, Tensor | None]:
        return {"_hashes": self.hashes(), "rows": None}

    def __deepcopy__(self, memo: dict) -> "RowHashes":
        return self


def hash_training_rows(x: Matrix, y: Tensor) -> RowHashes:
    """What recognizes these rows later."""
    if isinstance(x, Sparse):
        return RowHashes((x, y), _stored_hashes(x, y) if x.csr.nnz <= _BLOCK_ENTRIES else None)
    return RowHashes((x.clone(), y.clone()) if x.numel() <= _BLOCK_ENTRIES else (x, y))


def refuse_training_rows(row_hashes: RowHashes, x: Matrix, y: Tensor, purpose: str) -> None:
    """Raise if these encoded rows include rows that the model was fitted to."""
    training, new = row_hashes.hashes().numpy(), _stored_hashes(x, y).numpy()
    matched = _among(new, training)
    # Among many rows, a few hashes of 32 bits meet by chance.
    few = (matches := matched.sum()) <= _STRAYS * len(new)
    if few and _among(training, new[matched]).mean() <= 0.5:
        return
    # A file of format 1 has only a sample of the hashes, all of which a whole table holds.
    whole = len(training) >= 8 and _among(training, new).mean() > _repeated_share(new) + 0.5
    copied = are_training_rows(training, new, _COPIES) and _never_meet_by_chance(training, x, y)
    if whole or copied or are_training_rows(training, new):
        raise InputError(
            f"{matches} of these {len(new)} rows are training rows, whose errors are too small. "
            f"{purpose} needs rows that the fit did not see: hold some out before fitting, with "
            "all copies of a row on one side."
        )


def _never_meet_by_chance(training: np.ndarray, x: Matrix, y: Tensor) -> bool:
    """Whether rows with each other's targets match no training row, so that repeats are copies."""
    other = y[torch.randperm(len(y), generator=torch.Generator().manual_seed(0))]
    differs = (other != y).reshape(len(y), -1).any(1)
    decoys = _among(_stored_hashes(x, other)[differs].numpy(), training)
    return len(y.unique()) >= max(10, len(y) / 10) and bool(decoys.mean() < _STRAYS)


def _among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """``np.isin`` by a hash table, which is several times as fast as sorting."""
    return pd.Index(values).isin(others)


def _repeated_share(hashes: np.ndarray) -> float:
    return float(pd.Series(hashes).duplicated(keep=False).mean())


def _bits(matrix: np.ndarray) -> np.ndarray:
    """Each value as a 64-bit integer. Adding 0 makes a copy, in which -0.0 is 0.0."""
    bits = np.add(matrix, 0.0, dtype=np.float64).view(np.uint64)
    # Round numbers differ in their top bits alone, which multiplying would push out.
    return np.bitwise_xor(bits, bits >> np.uint64(32), out=bits)


def _factors(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def _hash_rows(matrix: np.ndarray, seed: int) -> np.ndarray:
    """A random linear hash (n,) of the bits of each row, a block of rows at a time."""
    factors = _factors(matrix.shape[1], seed)
    blocks = np.array_split(matrix, 1 + matrix.size // _BLOCK_ENTRIES)
    return np.concatenate([_bits(block) @ factors for block in blocks])


def _row_sums(x: Sparse, terms: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Each row's sum (n,), modulo 2**64, of the ``terms`` of its values and their places."""
    parts = []
    for block in x.split(max(1, 8 * _BLOCK_ENTRIES * len(x) // max(1, x.csr.nnz))):
        own = terms(block.csr.data, block.csr.indices)
        parts.append(np.diff(np.insert(own.cumsum(), 0, 0)[block.csr.indptr]))
    return np.concatenate(parts)


def _stored_hashes(x: Matrix, y: Tensor) -> Tensor:
    """32 bits for each row (n,). Model files hold these, so the formula must never change."""
    width, y = x.shape[1:].numel(), y.double().reshape(len(y), -1)
    of_targets = _stored_terms(y, width + torch.arange(y.shape[1])).sum(1)
    if isinstance(x, WithUnseenLevels):
        # No training row has an unseen level, so a mark serves as well as its average.
        of_targets += torch.from_numpy(np.diff(x.unseen.indptr))
        x = Sparse(x.known)
    if isinstance(x, Sparse):
        sums = _row_sums(x, lambda *entries: _stored_terms(*map(torch.tensor, entries)).numpy())
        return (torch.from_numpy(sums) + of_targets).int()
    places = torch.arange(width)
    blocks = slices(max(1, len(x)), max(1, 2 * _BLOCK_ENTRIES // max(1, width)))

    def add(rows: slice) -> None:
        of_targets[rows] += _stored_terms(x[rows].flatten(1).double(), places).sum(1)

    map_blocks(add, blocks, x)
    return of_targets.int()


def _stored_terms(values: Tensor, places: Tensor) -> Tensor:
    """What each value adds to the hash of its row. A zero adds nothing."""
    bits = values.contiguous().view(torch.int64)
    terms = (bits >> 32).bitwise_xor_(bits).mul_((2 * places.long() + 1) * 0x2545F4914F6CDD1D)
    return terms.bitwise_xor_(terms >> 29)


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
    # The terms of each row's hash. Without one term, it is the hash of the other columns.
    hashes = _bits(distinct) * _factors(distinct.shape[1], seed=0)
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
