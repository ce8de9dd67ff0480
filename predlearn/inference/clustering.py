"""Which rows may have correlated errors: those of one group, and those near in time."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy import fft
from torch import Tensor

from predlearn.linear.problem import LinearProblem

#: Fewer cosines than this would leave a covariance too noisy to be of use.
_FEWEST_COSINES = 10
#: Cosines per time that dependence lasts. This many capture nine tenths of a variance.
_COSINES_PER_MEMORY = 0.2


@dataclass(frozen=True)
class Clustering:
    """Codes (n,) of each row's group and of its place among the distinct times, or None.

    ``counts`` (n,) says for how many identical rows each one stands, where weights are counts.
    """

    groups: Tensor | None = None
    times: Tensor | None = None
    counts: Tensor | None = None
    #: How many slow cosines in time estimate a covariance.
    cosines: int = 0

    def periods(self) -> Tensor | None:
        """Codes (n,) of unbroken periods, which have as many degrees of freedom as the cosines."""
        if self.times is None:
            return None
        return self.times * (self.cosines + 1) // (int(self.times.max()) + 1)

    def partitions(self) -> list[Tensor | None]:
        """Each way in which rows form independent units; None stands for single rows."""
        return [codes for codes in (self.groups, self.periods()) if codes is not None] or [None]

    def combined(
        self, by_unit: Callable[[Tensor | None], Tensor], over_time: Callable[[], Tensor]
    ) -> Tensor:
        """The covariance that allows for groups and time, from those that allow for one.

        With both it is two-way: the one by group, plus what time adds between groups.
        """
        if (periods := self.periods()) is None:
            return by_unit(self.groups)
        if self.groups is None:
            return over_time()
        cells = (self.groups * (self.cosines + 1) + periods).unique(return_inverse=True)[1]
        sizes, vectors = torch.linalg.eigh(over_time() - by_unit(cells))
        return by_unit(self.groups) + (vectors * sizes.clamp_min(0)) @ vectors.T


def gradient_sums(problem: LinearProblem, slope: Tensor, codes: Tensor) -> Tensor:
    """The risk's gradient (units, p * c) within each unit, for the loss's slopes (n, c)."""
    design, weighted = problem.design, slope * problem.weight.unsqueeze(1)
    sums = slope.new_zeros(int(codes.max()) + 1, design.width * slope.shape[1])
    for rows in design.row_blocks():
        block = design.dense(rows).unsqueeze(2) * weighted[rows].unsqueeze(1)
        sums.index_add_(0, codes[rows], block.flatten(1))
    return sums


def cosine_count(series: Tensor) -> int:
    """How many cosines are slow beside the dependence in these series (times, k)."""
    length = len(series)
    longest = float(correlation_time(series, series.shape[1]).max())
    slow = _COSINES_PER_MEMORY * length / max(longest, 1e-9)
    return int(min(max(_FEWEST_COSINES, min(slow, length ** (2 / 3))), length - 1))


def cosine_covariance(series: Tensor, cosines: int) -> Tensor:
    """The equal-weighted cosine estimate (k, k) of the covariance of the sums of ``series``."""
    waves = torch.from_numpy(fft.dct(series.numpy(), norm="ortho", axis=0)[1 : cosines + 1])
    return waves.T @ waves * (len(series) / max(cosines, 1))


def correlation_time(series: Tensor, tested: int = 1) -> Tensor:
    """For how many steps (k,) each of the series (times, k) stays correlated.

    It is ``2 r / (1 - r ** 2)`` for an autoregression with the coefficient ``r``. Sums over longer
    and longer runs are looked at too, as noise from step to step can hide a slow drift. They count
    only once some correlation is beyond what chance gives among so many ``tested`` series.
    """
    # Fourth powers follow, which targets in extreme units would take out of range.
    series = series / series.abs().amax(0)
    longest, run = series.new_zeros(series.shape[1]), 1
    dependent, threshold = longest > 0, math.sqrt(2 * math.log(40 * tested))
    while len(series) >= (4 if run == 1 else 16):
        products = series[1:] * series[:-1]
        r = products.sum(0) / series.square().sum(0)
        # Kendall's correction: in a short series the sample correlation is too small.
        r = (r + (1 + 3 * r) / len(series)).clamp_max(0.995)
        statistic = products.sum(0) / products.norm(dim=0)
        dependent |= statistic > threshold
        clear = (statistic > 1) & (dependent | (run == 1))
        longest = longest.maximum(torch.where(clear, run * 2 * r / (1 - r.square()), 0.0))
        series, run = series[: len(series) // 2 * 2].unflatten(0, (-1, 2)).sum(1), 2 * run
    return longest


def captured_share(series: Tensor, unabsorbed: Tensor, cosines: int, by_period: bool) -> Tensor:
    """The share (k,) of each sum's variance that cosines, or whole periods, should capture.

    A fit absorbs the slowest part of the noise, so that residuals have a shorter memory than it.
    That is made up for by the share of the variance that is ``unabsorbed`` (k,).
    """
    ratio = (correlation_time(series) / unabsorbed * (cosines + 1) / len(series)).clamp_min(1e-9)
    if by_period:
        return 1 + ratio * torch.expm1(-1 / ratio)
    return torch.atan(math.pi * ratio) / (math.pi * ratio)
