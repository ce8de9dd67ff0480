"""Choosing among a contender's candidates, from the training rows of one split alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

from predlearn import losses
from predlearn.errors import InputError, is_shortage
from predlearn.estimator import OLS
from predlearn.studies.metrics import Metric, explained
from predlearn.studies.planning.contenders import Contender, variants
from predlearn.studies.planning.effort import Planned, budget
from predlearn.studies.planning.grids import Range, has_range
from predlearn.studies.planning.sample import Sample
from predlearn.studies.records import Record
from predlearn.studies.running.adapters import fit_all, predict
from predlearn.studies.running.search import Search, batches
from predlearn.validation import CrossValidation

#: Inner fits handed to the stacked trainer at once.
TUNING_STACK = 20


@dataclass(frozen=True)
class _Tried:
    """A candidate's inner score, which is NaN after a ``failure``."""

    score: float
    failure: Exception | None = None
    #: The candidate, if scoring it took a fit to all training rows that can be kept.
    fitted: Any = None


def on_paths(contender: Planned, metric: Metric, inner_folds: int) -> Planned:
    """``contender`` with tuned strengths left to ``"cv"``, whose fits share one path."""

    def as_cv(strength: Any, ranges: int = 1) -> Any:
        values = strength.get("tune") if isinstance(strength, Mapping) else None
        # Two ranges would make a path of the square of the budget.
        if isinstance(values, Mapping) and ranges == 1 and (contender.trials or 0) > 1:
            span = Range.of(values)
            spaced: Any = np.geomspace if span.log else np.linspace
            if not span.integer:
                values = spaced(span.low, span.high, contender.trials or 0).tolist()
        if values is None or not all(isinstance(v, int | float) and v > 0 for v in values):
            return strength
        return {"strength": "cv", "grid": list(values), "folds": inner_folds}

    if len(contender.candidates) == 1 or not _risk_decides(contender, metric):
        return contender
    template = clone(contender.template)
    if isinstance(template, OLS):
        template.set_params(ridge=as_cv(template.ridge))
    elif isinstance(penalty := template.penalty, Mapping):
        ranges = sum(map(has_range, penalty.values()))
        template.set_params(penalty={n: as_cv(s, ranges) for n, s in penalty.items()})
    choices, candidates = zip(*variants(template, "tune"), strict=True)
    space = None if budget(template, len(candidates), contender.trials) is None else template
    return replace(contender, candidates=list(candidates), choices=list(choices), space=space)


def choose(
    contender: Planned, splits: Sequence[tuple[Record, Sample]], metric: Metric, inner_folds: int,
    seed: int,
) -> list[tuple[Any, bool]]:  # fmt: skip
    """For each split, a copy of the best candidate and whether it is fitted to the split's rows."""
    if contender.space is not None:
        return _searched(contender, splits, metric, inner_folds, seed)
    chosen = []
    for record, train in splits:
        fitted = None
        if len(contender.candidates) > 1:
            trials = [(0, model) for model in contender.candidates]
            tried = _try(contender, trials, [train], metric, inner_folds, seed)
            record.candidate = _best(tried, metric, record)
            scores, fitted = [each.score for each in tried], tried[record.candidate].fitted
            curve = {"x": "", "y": metric.name, "values": contender.choices, "scores": scores}
            record.tuning.append(curve)
        record.chosen = dict(contender.choices[record.candidate])
        chosen.append(_ready(contender.candidates[record.candidate], fitted))
    return chosen


def _searched(
    contender: Planned, splits: Sequence[tuple[Record, Sample]], metric: Metric, inner_folds: int,
    seed: int,
) -> list[tuple[Any, bool]]:  # fmt: skip
    """One search for each split, side by side.

    A stack has one learning rate, so it is mostly the splits that can share one. With the same
    seed, their searches begin with the same trials. No search sees another's rows or scores.
    """
    searches, trains = [Search(contender, metric, seed) for _ in splits], [s[1] for s in splits]
    # By split and picks, as a trial that is drawn again need not be fitted again.
    models: dict[tuple[int, tuple], Any] = {}
    tried: dict[tuple[int, tuple], _Tried] = {}
    for count in batches(contender):
        asked = [search.ask(count) for search in searches]
        for turn in zip(*asked, strict=True):
            models |= {(place, draw.picks): model for place, (draw, model) in enumerate(turn)}
        new = [key for key in models if key not in tried]
        trials = [(key[0], models[key]) for key in new]
        found = _try(contender, trials, trains, metric, inner_folds, seed)
        tried |= zip(new, found, strict=True)
        for place, search in enumerate(searches):
            search.tell([tried[place, draw.picks].score for draw, _ in asked[place]])
    chosen = []
    for place, (search, (record, _)) in enumerate(zip(searches, splits, strict=True)):
        best = search.draws[_best([tried[place, d.picks] for d in search.draws], metric, record)]
        record.picks, record.chosen = list(best.picks), dict(best.choices)
        record.tuning += search.curves()
        chosen.append(_ready(models[place, best.picks], tried[place, best.picks].fitted))
    return chosen


def _ready(candidate: Any, fitted: Any) -> tuple[Any, bool]:
    return (clone(candidate), False) if fitted is None else (fitted, True)


def _best(tried: Sequence[_Tried], metric: Metric, record: Record) -> int:
    scores = np.array([each.score for each in tried])
    failure = next((each.failure for each in tried if each.failure is not None), None)
    if not np.isfinite(scores).any():
        fault = "infinite, as predictions are 0 or less," if metric.support else "undefined"
        raise failure or InputError(f"Cannot tune: {metric.name} is {fault} on the inner folds.")
    if failure is not None:
        record.notes.append(f"A tuning candidate failed and was passed over: {failure}")
    return int(np.nanargmin(metric.sign * scores))


def _try(
    contender: Planned, trials: Sequence[tuple[int, Any]], trains: Sequence[Sample], metric: Metric,
    inner_folds: int, seed: int,
) -> list[_Tried]:  # fmt: skip
    """Score each of the ``trials``: a place among the ``trains``, and a candidate for its rows."""
    if not _validate_themselves(contender, metric, inner_folds):
        return _on_inner_folds(contender, trials, trains, metric, inner_folds, seed)
    fits = [(clone(model), trains[place]) for place, model in trials]
    errors, tried = fit_all(fits), []
    _stop_at_shortage(errors)
    for (model, _), error in zip(fits, errors, strict=True):
        risk = np.nan if error else model.path_.validation.min()
        # A fit that fell short is made again, so that its warning is heard.
        fitted = model if not error and model.result_.status == "optimal" else None
        score = np.sqrt(risk) if metric.root else metric.factor * risk
        tried.append(_Tried(float(score), error, fitted))
    return tried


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


def _on_inner_folds(
    contender: Planned, trials: Sequence[tuple[int, Any]], trains: Sequence[Sample], metric: Metric,
    inner_folds: int, seed: int,
) -> list[_Tried]:  # fmt: skip
    """Each trial's mean score on the inner folds of its training rows."""
    trains, stacks = [train.rescaled() for train in trains], contender.stacks
    holdout = stacks and contender.space is not None
    folds = [_inner_folds(train, inner_folds, seed, holdout) for train in trains]
    scores = np.full((len(trials), max(map(len, folds))), np.nan)
    failures: dict[int, Exception] = {}
    cells = [
        (trial, (place, fold))
        for fold in range(scores.shape[1])
        for trial, (place, _) in enumerate(trials)
        if fold < len(folds[place])
    ]
    size = TUNING_STACK if stacks else max(1, len(trials))
    for start in range(0, len(cells), size):
        stack = cells[start : start + size]
        used = {side for _, side in stack}
        sides = {(p, f): [trains[p].take(rows) for rows in folds[p].splits[f]] for p, f in used}
        fits = [(clone(trials[trial][1]), sides[side][0]) for trial, side in stack]
        for (trial, side), (model, _), failure in zip(stack, fits, fit_all(fits), strict=True):
            held_out = sides[side][1]
            try:
                if failure is not None:
                    raise failure
                output = predict(model, held_out)
                scores[trial, side[1]] = (metric.basis or metric)(held_out.truth(), output)
            except Exception as error:
                _stop_at_shortage([error])
                failures[trial] = error
    places, means = np.array([place for place, _ in trials]), np.full(len(trials), np.nan)
    for place, (train, own) in enumerate(zip(trains, folds, strict=True)):
        rows = scores[places == place, : len(own)]
        # A search's later batches are compared with this one, so it may not skip a bad fold.
        counted = np.isfinite(rows) if contender.space is None else ~np.isnan(rows)
        means[places == place] = _pooled(rows, counted.any(0), own, train, metric)
    means[list(failures)] = np.nan
    return [_Tried(mean, failures.get(trial)) for trial, mean in enumerate(means.tolist())]


def _inner_folds(train: Sample, count: int, seed: int, holdout: bool) -> CrossValidation:
    """As a ``holdout``, only the last fold, which with time has the most training rows."""
    folds = CrossValidation.of(train.structure(), torch.tensor(train.truth().weight), count, seed)
    return folds.where(np.arange(len(folds)) == len(folds) - 1) if holdout else folds


def _pooled(
    scores: np.ndarray, defined: np.ndarray, folds: CrossValidation, train: Sample, metric: Metric
) -> Any:
    """Scores (trials, folds) over all rows, as ``"cv"`` pools risks, so that both choose alike."""
    if not defined.any():
        return np.nan
    power = 2 if (metric.basis or metric).root else 1
    risks = torch.from_numpy(scores[:, defined].T ** power)
    means = folds.where(defined).mean(risks).numpy() ** (1 / power)
    if metric.basis is None:
        return means
    return explained(means**2, train.truth().take(np.concatenate([test for _, test in folds])))
