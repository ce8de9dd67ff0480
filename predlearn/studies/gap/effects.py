"""Each term's part of the score on a grid, so that it can be drawn without the rows."""

from typing import Any

import numpy as np
import pandas as pd

from predlearn import losses
from predlearn.data.columns import Categorical, Column
from predlearn.data.inputs import Table
from predlearn.data.labels import spelling
from predlearn.estimator import ERM
from predlearn.studies.gap.findings import CURVES, LEVELS, Axis, Effect

#: The points of a curve, and of each side of a surface.
CURVE_POINTS, SURFACE_POINTS = 80, 24
#: A numeric column with no more values is shown value by value.
FEW_VALUES = 5
#: This share of the rows at each end is left off an axis, which a wild value would stretch.
TAIL = 0.005


def scale_of(model: ERM, target: str) -> tuple[str, list[str]]:
    """What the model's scores measure, and their names if there are several."""
    fitted = model.fitted_state()
    logistic = "logistic" in (losses.FAMILY.describe(losses.resolve(model.loss)) or {})
    scale = "log-odds" if logistic else "score"
    if fitted.outputs is not None:
        return scale, list(map(spelling, fitted.outputs))
    if fitted.classes is not None:
        return f"{scale} of {target} = {spelling(fitted.classes[-1])}", []
    if not fitted.loss.has_link:
        return target, []
    logarithm = fitted.loss.support and losses.FAMILY.describe(fitted.loss)
    return f"log of mean {target}" if logarithm else scale, []


def effect_of(model: ERM, term: str, names: tuple[str, ...], X: Table) -> Effect:
    """The effect of ``term``, whose columns have these ``names``, around the rows ``X``."""
    fitted, frame = model.fitted_state(), pd.DataFrame(X)
    places = [fitted.encoder.names.index(name) for name in names]
    columns = {place: fitted.encoder.columns[place] for place in places}
    numbers = {place: _numbers(columns[place], frame.iloc[:, place]) for place in places}
    by_level = {place: _has_levels(columns[place], numbers[place]) for place in places}
    places.sort(key=by_level.__getitem__)
    curved = sum(not levels for levels in by_level.values())
    grids = [
        _levels(columns[place], numbers[place], frame.iloc[:, place], CURVES if curved else LEVELS)
        if by_level[place]
        else _span(columns[place], numbers[place], CURVE_POINTS if curved == 1 else SURFACE_POINTS)
        for place in places
    ]
    axes, cells, nearest = zip(*grids, strict=True)
    shape = tuple(len(axis.points) for axis in axes)
    grid = frame.iloc[np.zeros(np.prod(shape), int)].reset_index(drop=True)
    for place, own, index in zip(places, cells, np.indices(shape), strict=True):
        grid.isetitem(place, own.iloc[index.ravel()].reset_index(drop=True))

    def effect(rows: pd.DataFrame) -> np.ndarray:
        hypothesis: Any = fitted.hypothesis
        part = hypothesis.effect(term, fitted.encoder.transform(rows))
        return part.detach().numpy().reshape(len(rows), -1)

    values = effect(grid) - effect(frame.iloc[:: -(-len(frame) // 2000)]).mean(0)
    counts, shown = np.zeros(shape, np.int64), np.min(nearest, axis=0) >= 0
    np.add.at(counts, tuple(own[shown] for own in nearest), 1)
    return Effect(list(axes), values.reshape(*shape, -1), counts)


def _numbers(column: Column, cells: pd.Series) -> np.ndarray:
    """Each cell as a number, with NaN for a gap, or as the place of its level."""
    if isinstance(column, Categorical):
        codes = column.codes(cells)[0]
        return np.where(codes < 0, np.nan, codes)
    column.encode(cells, encoded := np.empty((len(cells), column.width)))
    return np.where(cells.isna(), np.nan, encoded[:, 0])


def _has_levels(column: Column, numbers: np.ndarray) -> bool:
    return isinstance(column, Categorical) or pd.Series(numbers).nunique() <= FEW_VALUES


def _levels(
    column: Column, numbers: np.ndarray, cells: pd.Series, most: int
) -> tuple[Axis, pd.Series, np.ndarray]:
    """The axis, a cell for each of its points, and each row's point or -1."""
    kept = pd.Series(numbers).value_counts().head(most).index.sort_values()
    own = cells.iloc[[int(np.argmax(numbers == value)) for value in kept]]
    if isinstance(column, Categorical):
        names = [column.levels[int(value)] for value in kept]
    else:
        names = [f"{cell:g}" if isinstance(cell, float) else spelling(cell) for cell in own]
    return Axis(column.name, "levels", names), own, kept.get_indexer(numbers)


def _span(column: Any, numbers: np.ndarray, count: int) -> tuple[Axis, pd.Series, np.ndarray]:
    """As ``_levels``, for a range of numbers or dates."""
    present = numbers[~np.isnan(numbers)]
    low, high = np.quantile(present, [TAIL, 1 - TAIL], method="nearest")
    if low == high:
        low, high = present.min(), present.max()
    kind = "dates" if column.dates else "numbers"
    if kind == "numbers" and low > 0 and high > 30 * low and high > 8 * np.median(present):
        # Most rows would lie in one corner of the plot.
        kind, low, high = "logarithms", np.log10(low), np.log10(high)
        numbers = np.log10(np.where(numbers > 0, numbers, np.nan))
    elif not (present % 1).any():
        # Points between whole numbers would look as if their rows were missing.
        count = int(min(count, high - low + 1))
    points, step = np.linspace(low, high, count, retstep=True)
    nearest = np.rint((numbers - low) / step)
    nearest = np.where((nearest >= 0) & (nearest < count), nearest, -1).astype(int)
    cells = 10**points if kind == "logarithms" else points
    cells = (points * 86_400e6).astype("datetime64[us]") if column.dates else cells
    return Axis(column.name, kind, points.tolist()), pd.Series(cells), nearest
