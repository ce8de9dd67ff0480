"""Finding out whether rows resemble their neighbours, as in a series or in adjacent clusters.

The test is for serial correlation in the target and in its least squares residuals. An order that
only comes from sorting by a column says nothing about dependence, so that column's effect is
taken out first.
"""

import numpy as np
import pandas as pd
from scipy import special

from predlearn.data.inputs import Table
from predlearn.data.numeric import as_matrix, is_text, spaced

_FEWEST_ROWS = 20
#: Of a long table, the test reads this many stretches of this many rows.
_STRETCHES, _STRETCH_ROWS = 16, 512
_COLUMNS_EXAMINED, _CLASSES_EXAMINED = 100, 10
#: A row is compared with the mean of so many rows before it. Long windows find faint drifts.
_WINDOWS = (1, 4, 16, 64)
#: The chance that independent rows are taken for dependent.
_LEVEL = 0.02
#: The effect of a sorted column is fitted by a parabola on each piece of about this many rows.
_PIECE_ROWS, _MOST_PIECES = 40, 40
_COLUMNS_FOR_JUMPS = 8


def find_alike_neighbours(
    table: Table, target: np.ndarray, rows: np.ndarray, classify: bool
) -> tuple[float, np.ndarray] | None:
    """None if these ``rows`` look independent of their order.

    Otherwise, over how many rows the resemblance lasts, and the distance of each of the table's
    rows from the one before (n,), which is large where a cluster ends.
    """
    if len(rows) < _FEWEST_ROWS:
        return None
    if len(rows) > _STRETCHES * _STRETCH_ROWS:
        starts = spaced(len(rows) - _STRETCH_ROWS + 1, _STRETCHES)
        rows = rows[(starts[:, None] + np.arange(_STRETCH_ROWS)).ravel()]
    x, text = as_matrix(table, rows, _COLUMNS_EXAMINED), is_text(table, _COLUMNS_EXAMINED)
    y = pd.factorize(target[rows])[0] if classify else target[rows]
    values = _standardized(np.column_stack([y, x]))
    pieces, key, by_target = _sorting(values, np.append(classify, text))
    features = _detrended(values[:, 1:], pieces, key)
    series = features if by_target else _target_series(y, classify, features, pieces, key)
    series = series[:, series.std(0) > 1e-7]
    if not series.size:
        return None
    ranks = pd.DataFrame(series.round(9)).rank().to_numpy() - (len(series) + 1) / 2
    z = np.max([_serial_z(ranks, window) for window in _WINDOWS if 5 * window <= len(ranks)], 0)
    alike = z > -special.ndtri(_LEVEL / (len(_WINDOWS) * len(z)))
    if not alike.any():
        return None
    span = float(np.median([persistence(column) for column in ranks.T[alike]]))
    return span, _jumps(table, target, values, classify)


def persistence(series: np.ndarray) -> float:
    """The integrated autocorrelation time, summed up to the first lag that is not positive."""
    spectrum = np.fft.rfft(series - series.mean(), 2 * len(series))
    covariance = np.fft.irfft(np.abs(spectrum) ** 2)[: len(series)]
    if not covariance[0] > 0:
        return 1.0
    return float(2 * covariance @ np.cumprod(covariance > 0) / covariance[0] - 1)


def _standardized(matrix: np.ndarray) -> np.ndarray:
    """Columns of mean 0 and SD 1 or 0, in which a gap repeats the value before it."""
    if not np.isfinite(matrix).all():
        frame = pd.DataFrame(np.where(np.isfinite(matrix), matrix, np.nan))
        matrix = frame.ffill().bfill().fillna(0.0).to_numpy()
    matrix = matrix - matrix[0]
    matrix /= np.abs(matrix).max(0).clip(1e-300)
    matrix -= matrix.mean(0)
    return matrix / matrix.std(0).clip(1e-300)


def _sorting(values: np.ndarray, coded: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """Where the pieces start; the sorted column of many values; whether column 0 is sorted.

    Each level of a sorted column of few values, or of text, is a piece of its own.
    """
    steps = np.diff(values, axis=0)
    rises, falls = (steps > 0).sum(0), (steps < 0).sum(0)
    # The dummy of a sorted column rises once and falls once.
    is_sorted = (np.minimum(rises, falls) == 0) | (rises + falls == 2)
    count = int(np.clip(len(values) // _PIECE_ROWS, 1, _MOST_PIECES))
    levelled = is_sorted & (coded | (rises + falls < max(count, 12)))
    starts = [np.zeros(1, dtype=np.int64), np.flatnonzero(steps[:, levelled].any(1)) + 1]
    smooth, key = np.flatnonzero(is_sorted & ~levelled), None
    if len(smooth):
        key = values[:, smooth[(rises + falls)[smooth].argmax()]]
        starts.append(np.arange(count) * len(values) // count)
    return np.unique(np.concatenate(starts)), key, bool(is_sorted[0])


def _detrended(values: np.ndarray, starts: np.ndarray, key: np.ndarray | None) -> np.ndarray:
    """The residuals of each column from a constant, or a parabola in ``key``, on each piece."""
    sizes = np.diff(starts, append=len(values))

    def without(basis: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        squares = np.add.reduceat(basis**2, starts)
        slope = np.add.reduceat(basis * matrix, starts) / np.where(squares > 1e-20, squares, np.inf)
        return matrix - basis * slope.repeat(sizes, 0)

    bases = [np.ones((len(values), 1))]
    if key is not None:
        line = without(bases[0], key[:, None])
        bases += [line, without(line, without(bases[0], line**2))]
    for basis in bases:
        values = without(basis, values)
    return values


def _target_series(
    y: np.ndarray, classify: bool, features: np.ndarray, starts: np.ndarray, key: np.ndarray | None
) -> np.ndarray:
    """The target, or the indicators of its commonest classes; then their residuals."""
    targets = y[:, None]
    if classify:
        commonest = np.argsort(-np.bincount(y), kind="stable")
        targets = targets == commonest[: 1 if len(commonest) == 2 else _CLASSES_EXAMINED]
    targets = _detrended(_standardized(targets.astype(np.float64)), starts, key)
    if 4 * features.shape[1] > len(y):
        return targets
    gram = features.T @ features + 1e-9 * len(y) * np.eye(features.shape[1])
    return np.hstack([targets, targets - features @ np.linalg.solve(gram, features.T @ targets)])


def _serial_z(series: np.ndarray, window: int) -> np.ndarray:
    """Each column's z-statistic for a correlation with the sum of the ``window`` rows before.

    It is self-normalized, so that a few rare values side by side do not count as evidence.
    """
    totals = series.cumsum(0)
    before = totals[:-1].copy()
    before[window:] -= totals[: -1 - window]
    products = series[1:] * before
    return products.sum(0) / np.linalg.norm(products, axis=0).clip(1e-300)


def _jumps(table: Table, target: np.ndarray, values: np.ndarray, classify: bool) -> np.ndarray:
    """Squared steps from row to row, in the columns that change least between neighbours."""
    roughness = np.square(np.diff(values, axis=0)).mean(0)
    steady = np.argsort(np.where(roughness > 0, roughness, np.inf))[:_COLUMNS_FOR_JUMPS]
    steady = steady[roughness[steady] < 1.5]
    whole = as_matrix(table, np.arange(len(target)), _COLUMNS_EXAMINED)
    coded = np.append(classify, is_text(table, _COLUMNS_EXAMINED))
    jumps = np.zeros(len(target))
    for place in steady:
        column = (whole[:, place - 1] if place else target).astype(np.float64)
        step = np.diff(_standardized(column[:, None])[:, 0])
        step = (step != 0) if coded[place] else np.square(step)
        jumps[1:] += step / (step.mean() or 1.0)
    return jumps
