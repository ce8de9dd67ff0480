"""What a table's columns say about its target, before any model is fitted."""

import numpy as np
import pandas as pd

#: Of a longer table, a sample of so many rows is looked at.
_MOST_ROWS = 20_000
#: A value with fewer rows than this says too little.
_FEWEST_ROWS = 10
#: Fewer values than this lie in order by chance too often.
_FEWEST_ORDERED = 5
_BINS = 8


def gives_away(column: pd.Series, y: pd.Series) -> bool:
    """Whether ``y`` is a function of ``column``: a monotone one, or a table of few levels."""
    both = _sample(pd.DataFrame({"x": column.array, "y": y.array}))
    known = both.dropna()
    counts = known["y"].value_counts()
    # A target that hardly varies is a function of many columns by chance.
    if len(known) < max(3 * _FEWEST_ROWS, len(both) / 2) or counts.iloc[1:].sum() < _FEWEST_ROWS:
        return False
    numbers = known.select_dtypes("number")
    if numbers.shape[1] == 2 and abs(numbers.corr("spearman").iloc[0, 1]) > 0.999:
        return True
    levels = known["x"].nunique()
    if len(known.drop_duplicates()) > levels:
        return False
    if _FEWEST_ROWS * levels <= len(known):
        return True
    # Or else each value of the target has a range of the column to itself.
    if "x" not in numbers or _FEWEST_ROWS * len(counts) > len(known):
        return False
    changes = np.diff(pd.factorize(known.sort_values("x")["y"])[0])
    return bool(np.count_nonzero(changes) < len(counts))


def follows_order(X: pd.DataFrame, y: pd.Series) -> bool:
    """Whether rows differ the more, the further apart their values of ``y`` are.

    That holds for ratings, and not for the codes of classes. The chi-square distances between the
    values' rows are tested for being a Robinson matrix.
    """
    common = (y.map(y.value_counts()) >= _FEWEST_ROWS * max(1, len(y) / _MOST_ROWS)).to_numpy()
    X, y = _sample(X[common]), _sample(y[common])
    value, values = pd.factorize(y, sort=True)
    if len(values) < _FEWEST_ORDERED:
        return False
    sizes, distance = np.bincount(value), np.zeros((len(values), len(values)))
    for _, column in X.items():
        if column.dtype.kind in "iufM":
            column = (_BINS * column.rank(pct=True)).round()
        level, levels = pd.factorize(column, use_na_sentinel=False)
        counts = np.zeros((len(values), len(levels)))
        np.add.at(counts, (value, level), 1)
        profiles = counts / sizes[:, None] / np.sqrt(counts.sum(0) / len(y))
        inner = profiles @ profiles.T
        # Chance alone sets a rare value's rows further from all others.
        own = inner.diagonal() - (len(levels) - 1) / sizes
        distance += own[:, None] + own - 2 * inner
    low, middle, high = np.nonzero(_ascending_triples(len(values)))
    nearer = np.maximum(distance[low, middle], distance[middle, high])
    return bool(np.mean(distance[low, high] > nearer) >= 0.9)


def _ascending_triples(count: int) -> np.ndarray:
    below = np.triu(np.ones((count, count), dtype=bool), 1)
    return below[:, :, None] & below


def _sample[T: (pd.DataFrame, pd.Series)](rows: T) -> T:
    if len(rows) <= _MOST_ROWS:
        return rows
    return rows.iloc[np.random.default_rng(0).choice(len(rows), _MOST_ROWS, replace=False)]
