"""Whether a difference between two models is more than chance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from predlearn.data.autocorrelation import persistence
from predlearn.data.splits import RowStructure
from predlearn.studies.metrics import Metric, Output, Truth

#: Differences below this share of the scores are rounding, however regular they are.
ROUNDING = 1e-10
JACKKNIFE_BLOCKS = 50
#: A period lasts this many times as long as the differences between two models persist.
PERIOD_LENGTH = 5


@dataclass(frozen=True)
class Estimate:
    """A difference with its standard error and degrees of freedom; NaN if undefined."""

    difference: float = math.nan
    se: float = math.nan
    df: float = math.nan

    def p(self) -> float:
        """The two-sided p-value."""
        if self.se == 0:
            return float(self.difference == 0)
        return float(2 * special.stdtr(self.df, -abs(self.difference / self.se)))

    def interval(self, level: float) -> tuple[float, float]:
        """The confidence interval."""
        reach = float(special.stdtrit(self.df, (1 + level) / 2)) * self.se
        return self.difference - reach, self.difference + reach


def over_folds(first: np.ndarray, second: np.ndarray, test_to_train: float, units: int) -> Estimate:
    """Nadeau and Bengio's corrected resampled t-test, for scores (repeats, folds).

    Training sets overlap, so the variance of the mean of the J defined differences is taken as
    ``(1 / J + test_to_train)`` times their sample variance. Repeats of a few groups add no
    degrees of freedom beyond the number of independent ``units``.
    """
    defined = np.isfinite(first) & np.isfinite(second)
    gaps = first[defined] - second[defined]
    if len(gaps) < 2:
        return Estimate()
    noise = ROUNDING * np.abs(first[defined]).max()
    df = min(len(gaps), units) - 1
    if np.abs(gaps).max() <= noise:
        return Estimate(0.0, 0.0, df)
    variance = gaps.var(ddof=1) * (1 / len(gaps) + test_to_train)
    if defined.all() and min(first.shape) > 1:
        variance = max(variance, _unstable_variance(first - second))
    return Estimate(float(gaps.mean()), math.sqrt(variance) if np.ptp(gaps) > noise else 0.0, df)


def _unstable_variance(gaps: np.ndarray) -> float:
    """A floor for learners that depend much on their training rows, where the correction is short.

    To the variance from the test rows it adds that from the training rows. Splitting anew
    exchanges about one in K of those, so it is K times the variance between repeats.
    """
    folds = gaps.shape[1]
    return float(gaps.var(ddof=1) / folds + folds * gaps.mean(1).var(ddof=1))


def over_rows(
    metric: Metric, truth: Truth, first: Output, second: Output, unit: np.ndarray
) -> Estimate:
    """A paired t-test of two fixed predictors, in which the rows of one ``unit`` count as one."""
    ours, theirs = metric(truth, first), metric(truth, second)
    unit = np.unique(unit, return_inverse=True)[1]
    count = int(unit.max()) + 1
    if count < 2 or math.isnan(ours - theirs):
        return Estimate(ours - theirs)
    if metric.of_rows is None:
        count = min(count, JACKKNIFE_BLOCKS)
        block = np.random.default_rng(0).permutation(unit.max() + 1)[unit] % count
        left = [np.flatnonzero(block != index) for index in range(count)]
        gaps = [
            metric(truth.take(rows), first.take(rows)) - metric(truth.take(rows), second.take(rows))
            for rows in left
        ]
        se = math.sqrt((count - 1) * np.var(gaps))
    else:
        gap = metric.of_rows(truth, first) - metric.of_rows(truth, second)
        share = truth.weight / truth.weight.sum()
        totals = np.bincount(unit, share * (gap - truth.mean(gap)))
        # Leaving each unit out in turn keeps the test's level when a few units carry much weight.
        moves = totals / (1 - np.bincount(unit, share)).clip(1e-15)
        se = math.sqrt((count - 1) * moves.var())
        # sqrt(a) - sqrt(b) = (a - b) / (sqrt(a) + sqrt(b))
        se /= (ours + theirs or 1.0) if metric.root else 1.0
    if max(abs(ours - theirs), se) <= ROUNDING * abs(ours):
        return Estimate(0.0, 0.0, count - 1)
    return Estimate(ours - theirs, se, count - 1)


def over_seeds(by_rows: Sequence[Estimate], scores: Sequence[Sequence[float]]) -> Estimate:
    """One test set's estimates, one for each seed, as one; with each model's ``scores`` by seed.

    The rows' error does not shrink with the seeds, which share those rows. The error of each
    model's mean over its seeds adds to it, with Satterthwaite's degrees of freedom.
    """
    if len(by_rows) == 1:
        return by_rows[0]
    parts = [(float(np.mean([each.se**2 for each in by_rows])), by_rows[0].df)]
    parts += [(float(np.var(s, ddof=1)) / len(s), len(s) - 1) for s in scores if np.ptp(s) > 0]
    difference = float(np.mean([each.difference for each in by_rows]))
    variance = sum(part for part, _ in parts)
    if variance == 0:
        return Estimate(difference, 0.0, by_rows[0].df)
    df = 1 / sum((part / variance) ** 2 / own for part, own in parts)
    return Estimate(difference, math.sqrt(variance), df)


def periods(gap: np.ndarray, moment: np.ndarray) -> np.ndarray:
    """Each row's period, among so few unbroken ones that their means of ``gap`` are independent.

    A faint drift under much noise hardly shows in a short series, so n moments never make more
    periods than the cube root of n.
    """
    moment = np.unique(moment, return_inverse=True)[1]
    series = np.bincount(moment, gap) / np.bincount(moment)
    count = len(series)
    most = min(count ** (1 / 3), count / (PERIOD_LENGTH * persistence(series)))
    return RowStructure(len(moment), time=moment).parts(min(count, max(2, round(most))), 0)


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjusted p-values. Undefined ones stay undefined and do not count."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
