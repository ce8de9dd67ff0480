"""The share of the gap between two models that a third one closes, with its interval."""

import math
from dataclasses import replace
from typing import NamedTuple

from scipy import special

from predlearn.studies.judging.results import Results
from predlearn.studies.judging.verdict import LEVEL
from predlearn.studies.records import Record


class Share(NamedTuple):
    """A share of the gap, and its 95% interval. Neither is confined to 0 and 1."""

    share: float
    low: float
    high: float


def wins(study: Results, model: str, against: str) -> bool:
    """Whether ``model`` beats ``against`` by the rule of the verdict."""
    test = study.test(model, against)
    return test.p_holm < LEVEL and study.metrics[study.metric].sign * test.difference < 0


def share_closed(study: Results, model: str, against: str, third: list[Record]) -> Share:
    """The share that the fits ``third``, one for each split of ``study``, close."""
    records = [replace(record, model="third") for record in third]
    for role, name in (("model", model), ("against", against)):
        for split in range(len(study.plan.tests)):
            records += [replace(record, model=role) for record in study._seeds[name, split]]
    three = Results(replace(study.plan, models=["third", "model", "against"]), records)
    metric = three.metrics[study.metric]
    score = three.table[study.metric]
    pairs = [("against", "third"), ("against", "model"), ("model", "third")]
    gaps, variances, dfs = [], [], []
    for first, second in pairs:
        estimate = three._estimate(first, second, metric)
        # a - b = (sqrt(a) - sqrt(b)) * (sqrt(a) + sqrt(b))
        factor = float(score[first] + score[second]) if metric.root else 1.0
        gaps.append(float(score[first] - score[second]) * factor)
        variances.append((estimate.se * factor) ** 2)
        dfs.append(estimate.df)
    # The third difference is that of the other two, so its variance gives their covariance.
    covariance = (variances[0] + variances[1] - variances[2]) / 2
    return fieller(gaps[0], gaps[1], variances[0], variances[1], covariance, min(dfs))


def fieller(
    top: float, bottom: float, of_top: float, of_bottom: float, covariance: float, df: float
) -> Share:
    """``top / bottom``, and all ratios r for which a t-test does not reject ``top = r * bottom``.

    ``of_top`` and ``of_bottom`` are their variances. See Fieller (1954).
    """
    if math.isnan(of_top + of_bottom + covariance + df):
        return Share(top / bottom, math.nan, math.nan)
    # Variances that were widened one by one need not belong to one covariance matrix.
    covariance = math.copysign(min(abs(covariance), math.sqrt(of_top * of_bottom)), covariance)
    t2 = float(special.stdtrit(df, 1 - LEVEL / 2)) ** 2
    a, b, c = bottom**2 - t2 * of_bottom, top * bottom - t2 * covariance, top**2 - t2 * of_top
    if a <= 0:
        return Share(top / bottom, -math.inf, math.inf)
    reach = math.sqrt(max(b**2 - a * c, 0.0))
    return Share(top / bottom, (b - reach) / a, (b + reach) / a)
