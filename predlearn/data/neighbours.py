"""Finding out whether rows resemble their neighbours, as in a series or in adjacent clusters.

The test is for serial correlation in the target and in its least squares residuals. An order that
only comes from sorting by a column says nothing about dependence, so that column's effect is
taken out first.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from predlearn.data.autocorrelation import lagged_products, persistence
from predlearn.data.inputs import Table
from predlearn.data.numeric import as_matrix, is_text, spaced

_FEWEST_ROWS = 20
#: Of a long table, the test reads this many stretches of this many rows.
_STRETCHES, _STRETCH_ROWS = 16, 512
_COLUMNS_EXAMINED, _CLASSES_EXAMINED = 100, 10
#: A row is compared with the mean of so many rows before it. Long windows find faint drifts.
_WINDOWS = (1, 4, 16, 64)
#: It is also compared with each single row up to this far back, as units may take turns in a panel.
_LONGEST_LAG = 256
#: The chance that each of those two tests takes independent rows for dependent.
_LEVEL = 0.01
#: The effect of a sorted column is a parabola on each piece of this many rows. Whole numbers and
#: dates may be a clock, along which a drift must not pass for an effect, so their pieces are long.
_PIECE_ROWS, _CLOCK_PIECE_ROWS, _MOST_CLOCK_PIECES = 12, 40, 40
#: What is left of a curve after short pieces, as a share of its SD, and is no sign of a series.
_CURVE_REMAINDER = 0.1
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
    # Of several targets, the first stands for all where the order of the rows is looked into.
    further = target.reshape(len(target), -1)[rows, 1:_CLASSES_EXAMINED]
    target, classify = target.reshape(len(target), -1)[:, 0], classify and target.ndim == 1
    y = pd.factorize(target[rows])[0] if classify else target[rows]
    raw, coded = np.column_stack([y, x]), np.append(classify, text)
    values, head = _standardized(raw), raw[:: 1 + len(raw) // 200]
    order = _Sorting.of(values, coded, (head == head.round()).all(0))
    features = order.removed(values[:, 1:])
    series = features
    if not order.by_target:
        series = _target_series(np.column_stack([y, further]), classify, features, order)
    if not order.by_target and (cells := _grid_cells(x)) is not None:
        # A factorial design lists its replicates together, and each cell has a mean of its own.
        series = series - pd.DataFrame(series).groupby(cells).transform("mean").to_numpy()
    series = series[:, series.std(0) > order.remainder]
    if order.key is not None and not order.by_target:
        # The target may follow any curve in the key. A drift still shows in the other features.
        others = _Sorting.of(values, coded, np.ones_like(coded)).removed(values[:, 1:])
        series = np.hstack([series, others[:, others.std(0) > _CURVE_REMAINDER]])
    if not series.size:
        return None
    ranks = np.column_stack([*map(_centred_ranks, series.round(9).T)])
    span = _drift_span(ranks) or _panel_span(ranks)
    return (span, _jumps(table, target, values, classify)) if span else None


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    """The ranks less their mean; ties share their average."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts + len(values)) / 2)[place]


def _grid_cells(x: np.ndarray) -> np.ndarray | None:
    """Each row's combination of levels, if the rows could hold every combination twice."""
    cells, size = np.zeros(len(x), dtype=np.int64), 1
    for column in x.T:
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        cells, size = cells * len(levels) + codes, size * len(levels)
        if len(levels) > _PIECE_ROWS or 2 * size > len(x):
            return None
    return cells


def _standardized(matrix: np.ndarray) -> np.ndarray:
    """Columns of mean 0 and SD 1 or 0, in which a gap repeats the value before it."""
    if not np.isfinite(matrix).all():
        frame = pd.DataFrame(np.where(np.isfinite(matrix), matrix, np.nan))
        matrix = frame.ffill().bfill().fillna(0.0).to_numpy()
    matrix = matrix - matrix[0]
    matrix /= np.maximum(matrix.max(0), -matrix.min(0)).clip(1e-300)
    matrix -= matrix.mean(0)
    matrix /= np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / len(matrix)).clip(1e-300)
    return matrix


@dataclass(frozen=True)
class _Sorting:
    """How a table is sorted: pieces of rows, on which the sorted columns hardly change."""

    starts: np.ndarray
    #: The sorted column with many values, if there is one.
    key: np.ndarray | None
    by_target: bool
    #: The SD below which what is left of a standardized column counts as nothing.
    remainder: float = 1e-7

    @classmethod
    def of(cls, values: np.ndarray, coded: np.ndarray, whole: np.ndarray) -> "_Sorting":
        """For the target and the features, with masks of those that are codes or whole numbers."""
        rows, steps = len(values), np.diff(values, axis=0)
        rises, falls = (steps > 0).sum(0), (steps < 0).sum(0)
        # The dummy of a sorted column rises once and falls once.
        is_sorted = (np.minimum(rises, falls) == 0) | (rises + falls == 2)
        count = int(np.clip(rows // _CLOCK_PIECE_ROWS, 1, _MOST_CLOCK_PIECES))
        # Each level of text, or of a column with few values, is a piece of its own.
        levelled = is_sorted & (coded | (rises + falls < max(count, _PIECE_ROWS)))
        starts = np.union1d([0], np.flatnonzero(steps[:, levelled].any(1)) + 1)
        if not (smooth := is_sorted & ~levelled).any():
            return cls(starts, None, is_sorted[0])
        key = np.argmax(smooth * (rises + falls))
        clock = whole[smooth].any() and not is_sorted[0]
        # A value of the key is never divided, or the effect of a cluster would pass for a curve.
        changes = np.flatnonzero(steps[:, key]) + 1
        count = count if clock else max(1, len(changes) // _PIECE_ROWS)
        starts = np.union1d(starts, changes[np.arange(1, count) * len(changes) // count])
        return cls(starts, values[:, key], is_sorted[0], 1e-7 if clock else _CURVE_REMAINDER)

    def removed(self, values: np.ndarray) -> np.ndarray:
        """Centred columns, less a constant or a parabola in ``key`` on each piece."""
        if len(self.starts) == 1 and self.key is None:
            return values
        sizes = np.diff(self.starts, append=len(values))

        def without(basis: np.ndarray, matrix: np.ndarray) -> np.ndarray:
            squares = np.add.reduceat(basis**2, self.starts)
            products = np.add.reduceat(basis * matrix, self.starts)
            slope = products / np.where(squares > 1e-20, squares, np.inf)
            return matrix - basis * slope.repeat(sizes, 0)

        bases = [np.ones((len(values), 1))]
        if self.key is not None:
            line = without(bases[0], self.key[:, None])
            bases += [line, without(line, without(bases[0], line**2))]
        for basis in bases:
            values = without(basis, values)
        return values


def _target_series(
    y: np.ndarray, classify: bool, features: np.ndarray, order: _Sorting
) -> np.ndarray:
    """The targets (n, t), or the indicators of the commonest classes; then their residuals."""
    targets = y
    if classify:
        commonest = np.argsort(-np.bincount(y[:, 0].astype(np.int64)), kind="stable")
        targets = targets == commonest[: 1 if len(commonest) == 2 else _CLASSES_EXAMINED]
    targets = order.removed(_standardized(targets.astype(np.float64)))
    if 4 * features.shape[1] > len(y):
        return targets
    gram = features.T @ features + 1e-9 * len(y) * np.eye(features.shape[1])
    return np.hstack([targets, targets - features @ np.linalg.solve(gram, features.T @ targets)])


def _drift_span(series: np.ndarray) -> float:
    """For how long the columns of ``series`` resemble the rows just before; 0 if none does.

    The z-statistics are self-normalized, so a few rare values side by side are no evidence.
    """
    totals, z = series.cumsum(0), []
    for window in [window for window in _WINDOWS if 5 * window <= len(series)]:
        before = totals[:-1].copy()
        before[window:] -= totals[: -1 - window]
        products = series[1:] * before
        z.append(products.sum(0) / np.linalg.norm(products, axis=0).clip(1e-300))
    alike = np.max(z, 0) > -special.ndtri(_LEVEL / np.size(z))
    return float(np.median([*map(persistence, series.T[alike])])) if alike.any() else 0.0


def _panel_span(series: np.ndarray) -> float:
    """The same for the rows a fixed number back, where that is more than one."""
    lags = slice(min(_LONGEST_LAG, len(series) // 4) + 1)
    products, squares = lagged_products(series)[lags], lagged_products(series**2)[lags]
    z = products[1:] / np.sqrt(squares[1:].clip(1e-9 * squares[0]))
    lag, column = np.add(np.unravel_index(z.argmax(), z.shape), (1, 0))
    correlation = products[lag, column] / products[0, column] / (1 - lag / len(series))
    # A column that repeats exactly was laid out so by design.
    if lag == 1 or z.max() < -special.ndtri(_LEVEL / z.size) or correlation > 0.99:
        return 0.0
    return float(lag * (1 + correlation) / (1 - correlation))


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
