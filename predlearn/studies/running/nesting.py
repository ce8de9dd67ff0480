"""Choosing among a contender's candidates, from the training rows of one split alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

from predlearn import losses
from predlearn.errors import InputError, is_shortage
from predlearn.estimator import OLS
from predlearn.studies.metrics import Metric, explained
from predlearn.studies.planning.contenders import Contender, variants
from predlearn.studies.planning.sample import Sample
from predlearn.studies.records import Record
from predlearn.studies.running.adapters import fit_all, predict
from predlearn.validation import CrossValidation

#: Inner fits handed to the stacked trainer at once.
TUNING_STACK = 20


def on_paths(contender: Contender, metric: Metric, inner_folds: int) -> Contender:
    """``contender`` with tuned strengths left to ``"cv"``, whose fits share one path."""

    def as_cv(strength: Any) -> Any:
        values = strength.get("tune") if isinstance(strength, Mapping) else None
        if values is None or not all(isinstance(v, int | float) and v > 0 for v in values):
            return strength
        return {"strength": "cv", "grid": list(values), "folds": inner_folds}

    if len(contender.candidates) == 1 or not _risk_decides(contender, metric):
        return contender
    template = clone(contender.template)
    if isinstance(template, OLS):
        template.set_params(ridge=as_cv(template.ridge))
    elif isinstance(template.penalty, Mapping):
        template.set_params(penalty={n: as_cv(s) for n, s in template.penalty.items()})
    choices, candidates = zip(*variants(template, "tune"), strict=True)
    return replace(contender, candidates=list(candidates), choices=list(choices))


def choose(
    contender: Contender, train: Sample, metric: Metric, inner_folds: int, seed: int, record: Record
) -> tuple[Any, bool]:
    """A copy of the best candidate, and whether it is already fitted to ``train``."""
    if len(contender.candidates) == 1:
        record.chosen = dict(contender.choices[0])
        return clone(contender.candidates[0]), False
    models = [clone(candidate) for candidate in contender.candidates]
    if fitted := _validate_themselves(contender, metric, inner_folds):
        errors = fit_all([(model, train) for model in models])
        _stop_at_shortage(errors)
        risks = [
            np.nan if e else m.path_.validation.min() for m, e in zip(models, errors, strict=True)
        ]
        scores = np.sqrt(risks) if metric.root else metric.factor * np.array(risks)
        failure = next(filter(None, errors), None)
    else:
        scores, failure = _inner_scores(contender, train.rescaled(), metric, inner_folds, seed)
    if np.isnan(scores).all():
        fault = "infinite, as predictions are 0 or less," if metric.support else "undefined"
        raise failure or InputError(f"Cannot tune: {metric.name} is {fault} on the inner folds.")
    if failure is not None:
        record.notes.append(f"A tuning candidate failed and was passed over: {failure}")
    best = int(np.nanargmin(metric.sign * scores))
    record.candidate, record.chosen = best, dict(contender.choices[best])
    curve = {"x": "", "y": metric.name, "values": contender.choices, "scores": scores.tolist()}
    record.tuning.append(curve)
    # A fit that fell short is made again, so that its warning is heard.
    return models[best], fitted and models[best].result_.status == "optimal"


def _stop_at_shortage(errors: list[Exception | None]) -> None:
    """A candidate that lacked memory or time may be the best, so no choice can be made."""
    if shortage := next(filter(is_shortage, errors), None):
        raise shortage


def _risk_decides(contender: Contender, metric: Metric) -> bool:
    """Whether every candidate is solved exactly, for the very loss that the study measures."""
    if not contender.ours or contender.stacks or metric.loss is None:
        return False
    measured = losses.resolve(metric.loss)
    return all(
        type(settings.loss) is type(measured)
        and settings.loss.arguments() == measured.arguments()
        # Metrics take no class weights.
        and settings.class_weight is None
        and settings.multiclass in ("auto", "softmax")
        and settings.missing == "impute"
        for settings in (candidate.settings() for candidate in contender.candidates)
    )


def _validate_themselves(contender: Contender, metric: Metric, inner_folds: int) -> bool:
    """Whether all candidates run ``"cv"`` on the same folds, whose risks can then rank them."""
    if not _risk_decides(contender, metric):
        return False
    settings = [candidate.settings() for candidate in contender.candidates]
    return len({each.seed for each in settings}) == 1 and all(
        {term.folds for term in each.penalty.terms() if term.strength == "cv"} == {inner_folds}
        for each in settings
    )


def _inner_scores(
    contender: Contender, train: Sample, metric: Metric, inner_folds: int, seed: int
) -> tuple[np.ndarray, Exception | None]:
    """Each candidate's mean score on inner folds, NaN if a fit failed; and one such failure."""
    weight = torch.tensor(train.truth().weight)
    folds = CrossValidation.of(train.structure(), weight, inner_folds, seed)
    asked, metric = metric, metric.basis or metric
    scores = np.full((len(contender.candidates), len(folds)), np.nan)
    failures: dict[int, Exception] = {}
    cells = [(fold, place) for fold in range(len(folds)) for place in range(len(scores))]
    size = TUNING_STACK if contender.stacks else len(scores)
    for start in range(0, len(cells), size):
        stack = cells[start : start + size]
        used = {fold for fold, _ in stack}
        sides = {fold: [train.take(rows) for rows in folds.splits[fold]] for fold in used}
        fits = [(clone(contender.candidates[place]), sides[fold][0]) for fold, place in stack]
        for (fold, place), (model, _), failure in zip(stack, fits, fit_all(fits), strict=True):
            held_out = sides[fold][1]
            try:
                if failure is not None:
                    raise failure
                scores[place, fold] = metric(held_out.truth(), predict(model, held_out))
            except Exception as error:
                _stop_at_shortage([error])
                failures[place] = error
    defined = np.isfinite(scores).any(0)
    # Pooled over rows, as "cv" pools its risks, so that either way makes the same choice.
    power, means = 2 if metric.root else 1, np.full(len(scores), np.nan)
    if defined.any():
        risks = torch.from_numpy(scores[:, defined].T ** power)
        means = folds.where(defined).mean(risks).numpy() ** (1 / power)
    if asked.basis is not None:
        tested = np.concatenate([held_out for _, held_out in folds])
        means = explained(means**2, train.truth().take(tested))
    means[list(failures)] = np.nan
    return means, next(iter(failures.values()), None)
