"""The standard error of one model's score, on the terms of the study's tests."""

import math

import numpy as np

from predlearn.studies.judging import pooling, significance
from predlearn.studies.judging.results import Results


def standard_error(study: Results, model: str, metric: str) -> float:
    """Nadeau and Bengio's over several splits, and the jackknife's over a single test set."""
    plan, records, scorer = study.plan, study.records_of(model), study.metrics[metric]
    if not math.isfinite(study.table.loc[model, metric]):
        return math.nan
    if len(plan.tests) > 1:
        # Paired with itself, a pooled score gives the values of the delta method.
        scores = pooling.fold_scores(plan, scorer, [records, records])[0].reshape(-1, plan.folds)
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
    return math.sqrt((count - 1) * left_out.var()) if np.isfinite(left_out).all() else math.nan
