"""Scores that are taken over the test rows of all folds together.

The mean of the folds' rmse is too low, and favours a model whose large errors fall in few folds.
The same holds for R², and for any metric on folds of a few rows.
"""

import math
from collections.abc import Sequence

import numpy as np

from predlearn.studies.metrics import Metric, Truth, explained
from predlearn.studies.records import Plan, Record

#: Where the typical fold has fewer test rows, the rows of all folds are scored together.
FEWEST_ROWS = 5


def applies(plan: Plan, metric: Metric) -> bool:
    """Whether ``metric`` is taken over all test rows at once, instead of fold by fold."""
    small = np.median([len(rows) for rows in plan.tests]) < FEWEST_ROWS
    pooled = metric.root or metric.basis is not None or (small and metric.of_rows is not None)
    return bool(pooled and len(plan.tests) > 1)


def score(plan: Plan, metric: Metric, records: Sequence[Record]) -> float:
    """The metric over the test rows of all of one model's ``records``."""
    mean = float(_mean_losses(metric, records) @ _shares(plan))
    if metric.basis is not None:
        return explained(mean, _tested(plan))
    return math.sqrt(mean) if metric.root else mean


def fold_scores(plan: Plan, metric: Metric, pair: Sequence[Sequence[Record]]) -> np.ndarray:
    """Values (2, splits) for a paired test, whose means differ as the two models' scores do."""
    if not applies(plan, metric):
        return np.array([[record.scores[metric.name] for record in own] for own in pair])
    losses, shares = np.array([_mean_losses(metric, own) for own in pair]), _shares(plan)
    means = (losses @ shares)[:, None]
    values = means + len(shares) * shares * (losses - means)
    if metric.basis is not None:
        return explained(values, _tested(plan))
    # sqrt(a) - sqrt(b) = (a - b) / (sqrt(a) + sqrt(b))
    return values / (np.sqrt(means).sum() or 1.0) if metric.root else values


def _mean_losses(metric: Metric, records: Sequence[Record]) -> np.ndarray:
    metric = metric.basis or metric
    scores = np.array([record.scores.get(metric.name, math.nan) for record in records])
    return np.square(scores) if metric.root else scores


def _tested(plan: Plan) -> Truth:
    return plan.truth(np.concatenate(plan.tests))


def _shares(plan: Plan) -> np.ndarray:
    totals = np.array([plan.weight[rows].sum() for rows in plan.tests])
    return totals / totals.sum()
