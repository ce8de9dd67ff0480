"""Far values, such as 9999 among 0 to 10, which must not set a flexible hypothesis's scales."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from predlearn.data.columns import Numeric
from predlearn.data.dummies import dense_rows
from predlearn.data.encoding import Encoder
from predlearn.data.features import Features
from predlearn.data.inputs import Table
from predlearn.linalg.moments import column_moments
from predlearn.linalg.products import is_even
from predlearn.linalg.sparse import Matrix, Sparse, column_of

#: A far value is this many times further from the median than every ordinary one.
_RATIO = 4.0
#: The gap before it is this many times as long as the tail that holds a quarter of the rows.
_GAP = 8.0
#: There are this many ordinary rows for each far one, not counting those at the commonest value.
_ORDINARY_PER_FAR = 8.0
#: Among more distinct values than this, one far value may fill up to half of the rows.
_CODE_AMONG = 16
_SAMPLE_ROWS = 512
#: Where the sampled rows lie in the cumulative weight.
_DRAWS = np.sort(np.random.default_rng(0).random(_SAMPLE_ROWS))


@dataclass(frozen=True)
class Bulk:
    """The range and moments (d,) of each column without its far values.

    A column that has none has an infinite range, and the moments of its ``Features``.
    """

    low: Tensor
    high: Tensor
    mean: Tensor
    scale: Tensor

    @classmethod
    def whole(cls, features: Features) -> "Bulk":
        """Every value of every column."""
        high = torch.full_like(features.mean, torch.inf)
        return cls(-high, high, features.mean.clone(), features.scale.clone())

    @classmethod
    def of(cls, features: Features) -> "Bulk":
        """The bulk of the numeric columns."""
        column, bulk = column_of(features.x.flatten(1)), cls.whole(features)
        for j in _suspects(features):
            if features.columns[j].indicator or features.columns[j].levels:
                continue
            values = column(j).double()
            ordinary = _ordinary(values, features.weight)
            if not ordinary.all():
                values, weight = values[ordinary].unsqueeze(1), features.weight[ordinary]
                bulk.low[j], bulk.high[j] = values.aminmax()
                bulk.mean[j], bulk.scale[j] = column_moments(values, weight / weight.sum())
        return bulk

    @property
    def has_far(self) -> Tensor:
        """A mask (d,) of the columns with far values."""
        return self.high < torch.inf

    def holds(self, x: Matrix, column: int) -> Tensor:
        """A mask (n,) of the rows of ``x`` whose value in this column is not far."""
        values = column_of(x)(column)
        return (values >= self.low[column]) & (values <= self.high[column])

    def far_rows(self, x: Matrix) -> Tensor | None:
        """A mask (n,) of the rows of ``x`` with a far value, unless there are none."""
        held = [self.holds(x, j) for j in self.has_far.nonzero()[:, 0].tolist()]
        return ~torch.stack(held).all(0) if held else None

    def notes(self, features: Features, set_apart: bool = True) -> list[str]:
        """What a result says about the far values, which the hypothesis may have ``set_apart``."""
        found = [
            f"{features.columns[j].name!r} (outside {self.low[j]:g} to {self.high[j]:g})"
            for j in self.has_far.nonzero()[:, 0].tolist()
        ]
        if not found:
            return []
        listed = ", ".join(found[:5]) + (f" and {len(found) - 5} more" if found[5:] else "")
        if set_apart:
            return [f"Far values in {listed} were set apart, so that they do not flatten the fit."]
        return [
            f"Far values in {listed} can dominate this hypothesis. If they are codes or mistakes, "
            "make them gaps; the default spline, kernel, mlp and resnet set them apart."
        ]


def fill_from_bulk(encoder: Encoder, features: Features, table: Table) -> Features:
    """Let ``encoder`` fill gaps with the mean of the ordinary values; the features that result."""
    numeric = {column.name: column for column in encoder.columns if isinstance(column, Numeric)}
    refilled = False
    for j in _suspects(features):
        if (column := numeric.get(features.columns[j].name)) is None:
            continue
        values = column_of(features.x)(j)
        present = values != column.fill
        values, weight = values[present], features.weight[present]
        if len(values) and not (ordinary := _ordinary(values, weight / weight.sum())).all():
            column.fill = float(values[ordinary] @ weight[ordinary] / weight[ordinary].sum())
            refilled |= column.name in features.imputed
    if not refilled:
        return features
    x = encoder.transform(table)
    mean, deviation = column_moments(x, features.weight)
    return replace(features, x=x, mean=mean, deviation=deviation)


def _suspects(features: Features) -> list[int]:
    """The places of the columns that could have far values. Sparse dummies are passed over."""
    if _suspects not in features.learned:
        x, places = features.x.flatten(1), np.arange(len(features.mean))
        if isinstance(x, Sparse):
            places = places[~features.indicator.numpy()]
            x = dense_rows(x.columns(places), features.columns, "A curve in each column")
        found = _with_gap_in_tail(x.numpy(), features.weight.numpy())
        features.learned[_suspects] = places[found].tolist()
    return features.learned[_suspects]


def _with_gap_in_tail(x: np.ndarray, weight: np.ndarray) -> list[int]:
    """The columns that a lenient test on a sample's median picks, which spares sorting the rest."""
    sample = x.T[:, weight.cumsum()[:-1].searchsorted(_DRAWS)].astype(np.float64, order="C")
    sample.sort()
    median, (low, high) = sample[:, (_SAMPLE_ROWS - 1) // 2], _extremes(x)
    distance, rank = np.abs(sample - median[:, None]), _SAMPLE_ROWS * 4 // 5
    inside = (sample > low[:, None]) & (sample < high[:, None])
    start, found = np.sort(distance * inside)[:, rank], []
    if not start.all():
        start = np.where(start > 0, start, np.sort(distance)[:, rank])
    for j in np.flatnonzero(np.maximum(high - median, median - low) > _RATIO * start).tolist():
        distance = np.abs(x[:, j] - median[j])
        tail = np.sort(distance[distance >= start[j] if start[j] else distance > 0])
        if (tail[1:] >= _RATIO / 2 * tail[:-1]).any():
            found.append(j)
    return found


def _extremes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value (d,) of each column."""
    count, width = x.shape
    if x.flags.c_contiguous and count > 256 and 0 < width < 64:
        # Short rows are reduced slowly, so many are laid end to end.
        cut = count - count % 32
        long = x[:cut].reshape(-1, 32 * width)
        x = np.vstack([long.min(0).reshape(32, -1), long.max(0).reshape(32, -1), x[cut:]])
    return x.min(0), x.max(0)


def _ordinary(column: Tensor, weight: Tensor) -> Tensor:
    """A mask (n,) of the values before the first wide gap that has few rows beyond it."""
    values = column.numpy()
    if is_even(weight):
        distinct, counts = np.unique(values, return_counts=True)
        mass = counts / len(values)
    else:
        distinct, place = np.unique(values, return_inverse=True)
        mass = np.bincount(place, weight.numpy())
    median = distinct[(mass.cumsum() < 0.5 - 1e-9).sum()]
    distance = np.abs(distinct - median)
    # A stable sort only has to merge the two sides of the median.
    order = distance.argsort(stable=True)
    distance, within = distance[order], mass[order].cumsum()[:-1]
    # Or else the entries of a column of mostly zeros would all be far.
    few = _ORDINARY_PER_FAR * (1 - within) <= within - mass.max() + 1e-9
    few[-1:] |= len(distinct) > _CODE_AMONG and mass[order[-1]] > 0.05
    near, beyond = distance[:-1], distance[1:]
    tail = near - distance[(within < 0.75 - 1e-9).sum()]
    ends = near[few & (near > 0) & (beyond > _RATIO * near) & (beyond - near > _GAP * tail)]
    return torch.from_numpy(np.abs(values - median) <= (ends[0] if len(ends) else np.inf))
