"""Far values, such as 9999 among 0 to 10, which must not set a flexible hypothesis's scales."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from predlearn.data.columns import Numeric
from predlearn.data.dummies import dense_rows
from predlearn.data.encoding import Encoder
from predlearn.data.features import Features
from predlearn.data.inputs import Table
from predlearn.linalg.moments import column_moments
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
        return self.high.isfinite()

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
    """The places of the columns that are ``_long_tailed``. Sparse dummies are passed over."""
    x, places = features.x.flatten(1), torch.arange(len(features.mean))
    if isinstance(x, Sparse):
        places = places[~features.indicator]
        x = dense_rows(x.columns(places.numpy()), features.columns, "A curve in each column")
    return places[_long_tailed(x, features.weight)].tolist()


def _long_tailed(x: Tensor, weight: Tensor) -> Tensor:
    """A mask (d,) of the columns that could have far values, which spares sorting the others."""
    draws = torch.rand(_SAMPLE_ROWS, generator=torch.Generator().manual_seed(0), dtype=weight.dtype)
    sample = x[torch.searchsorted(weight.cumsum(0)[:-1], draws)].double()
    median, low, high = sample.median(0).values, x.amin(0), x.amax(0)
    distance, rank = (sample - median).abs(), 1 + len(sample) * 4 // 5
    usual = distance.kthvalue(rank, 0).values
    inner = distance.masked_fill((sample == low) | (sample == high), 0).kthvalue(rank, 0).values
    return torch.maximum(high - median, median - low) > _RATIO * inner.where(inner > 0, usual)


def _ordinary(values: Tensor, weight: Tensor) -> Tensor:
    """A mask (n,) of the values before the first wide gap that has few rows beyond it."""
    distinct, place = values.unique(return_inverse=True)
    mass = place.bincount(weight)
    median = distinct[(mass.cumsum(0) < 0.5 - 1e-9).sum()]
    distance, order = (distinct - median).abs().sort()
    within = mass[order].cumsum(0)[:-1]
    # Or else the entries of a column of mostly zeros would all be far.
    few = _ORDINARY_PER_FAR * (1 - within) <= within - mass.max() + 1e-9
    few[-1:] |= len(distinct) > _CODE_AMONG and bool(mass[order[-1]] > 0.05)
    near, beyond = distance[:-1], distance[1:]
    tail = near - distance[(within < 0.75 - 1e-9).sum()]
    ends = near[few & (near > 0) & (beyond > _RATIO * near) & (beyond - near > _GAP * tail)]
    return (values - median).abs() <= (ends[0] if len(ends) else torch.inf)
