"""The standard error of one model's score, on the terms of the study's tests."""

import math

import numpy as np

from predlearn.studies.judging import pooling, significance
from predlearn.studies.judging.results import Results
from predlearn.studies.metrics import Metric
from predlearn.studies.records import Plan, Record


def standard_error(study: Results, model: str, metric: str) -> float:
    """Nadeau and Bengio's over several splits, and the jackknife's over a single test set."""
    plan, records, scorer = study.plan, study.records_of(model), study.metrics[metric]
    if not math.isfinite(study.table.loc[model, metric]):
        return math.nan
    if len(plan.tests) > 1:
        scores = _fold_values(plan, scorer, records).reshape(-1, plan.folds)
        ratio = sum(map(len, plan.tests)) / sum(plan.train_sizes)
        units = int(plan.unit.max()) + 1
        return significance.over_folds(scores, np.zeros_like(scores), ratio, units).se
    rows, output = study.out_of_fold(model)
    truth, unit = plan.truth(rows), plan.unit[rows]
    if plan.unit_name == "periods":
        by_row = [each.of_rows(truth, output) for each in study.metrics.values() if each.of_rows]
        losses = next((own for own in by_row if np.isfinite(own).all()), None)
        if losses is None:
            return math.nan
        unit = significance.periods(losses, unit)
    unit = np.unique(unit, return_inverse=True)[1]
    count = int(unit.max()) + 1
    if count < 2:
        return math.nan
    if scorer.of_rows is None:
        count = min(count, significance.JACKKNIFE_BLOCKS)
        block = np.random.default_rng(0).permutation(unit.max() + 1)[unit] % count
        kept = (np.flatnonzero(block != index) for index in range(count))
        left_out = np.array([scorer(truth.take(own), output.take(own)) for own in kept])
    else:
        totals = np.bincount(unit, truth.weight * scorer.of_rows(truth, output))
        weights = np.bincount(unit, truth.weight)
        left_out = (totals.sum() - totals) / (weights.sum() - weights).clip(1e-300)
        left_out = np.sqrt(left_out.clip(0)) if scorer.root else left_out
    if not np.isfinite(left_out).all():
        return math.nan
    # The score is a mean over the seeds, whose error adds to that of the rows.
    seeds = [record.scores[metric] for record in study._seeds[model, 0]]
    luck = np.var(seeds, ddof=1) / len(seeds) if len(seeds) > 1 else 0.0
    return math.sqrt((count - 1) * left_out.var() + luck)


def _fold_values(plan: Plan, metric: Metric, records: list[Record]) -> np.ndarray:
    """A value for each split, whose mean varies as the score does."""
    if metric.basis is None:
        # Paired with itself, a pooled score gives the values of the delta method.
        return pooling.fold_scores(plan, metric, [records, records])[0]
    # R² is a ratio, and a fold with large errors tends to have a large variance too.
    tested = plan.truth(np.concatenate(plan.tests))
    centre, scale = np.average(tested.target, axis=0, weights=tested.weight), plan.scale
    squares = ((plan.target - centre) / (1 if scale is None else scale)) ** 2
    squares = squares.reshape(len(squares), -1).mean(1)
    totals = np.array([plan.weight[rows] @ squares[rows] for rows in plan.tests])
    weights = np.array([plan.weight[rows].sum() for rows in plan.tests])
    power = 2 if metric.basis.root else 1
    errors = weights * np.array([record.scores[metric.basis.name] for record in records]) ** power
    ratio = errors.sum() / totals.sum()
    return 1 - ratio - (errors - ratio * totals) / totals.mean()
