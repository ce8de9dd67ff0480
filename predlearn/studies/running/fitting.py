"""Tuning, fitting and scoring one contender on some of a study's splits."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from predlearn.data.labels import spelling
from predlearn.data.splits import Split
from predlearn.errors import DivergenceError, FitWarning, InputError, is_shortage
from predlearn.estimator import ERM
from predlearn.process import heard, interruptible
from predlearn.studies.metrics import Output
from predlearn.studies.planning.baseline import Baseline, InterceptOnly
from predlearn.studies.planning.contenders import Contender
from predlearn.studies.planning.sample import Sample
from predlearn.studies.planning.scoring import Scoring
from predlearn.studies.records import ALL_ROWS, Record
from predlearn.studies.running.adapters import fit_all, predict
from predlearn.studies.running.identity import Provenance
from predlearn.studies.running.nesting import choose

#: The training score is taken on at most this many rows.
TRAINING_ROWS_SCORED = 2_000


@dataclass(frozen=True)
class Setup:
    """All that a study's fits need. The fit on split ``kept`` returns its estimator."""

    #: The baseline is last.
    contenders: list[Contender]
    sample: Sample
    splits: list[Split]
    scoring: Scoring
    seed: int
    inner_folds: int
    kept: int | None
    #: By model, what a run folder keeps with each fit.
    provenances: Mapping[str, Provenance] = field(default_factory=dict)
    #: The candidates that a search tries in each split. Without it, lists make a grid.
    trials: int | None = None
    #: How often a model with randomness is fitted on each split.
    seeds: int = 1
    #: How many models were tried in the run folder and are no longer shown.
    retired: int = 0

    def candidate(self, record: Record) -> Any:
        """An unfitted copy of the candidate that the fit of ``record`` chose."""
        contender = next(each for each in self.contenders if each.name == record.model)
        return clone(contender.candidates[record.candidate])

    def training_rows(self, split: int) -> Sample:
        """The only rows that the fit on ``split`` may see."""
        return self.sample if split == ALL_ROWS else self.sample.take(self.splits[split][0])


def run_fits(setup: Setup, contender: Contender, splits: Sequence[int]) -> list[Record]:
    """One record for each of ``splits``; an error in a fit goes into its record."""
    started = time.perf_counter()
    records = [Record(contender.name, split) for split in splits]
    with interruptible(), heard() as caught:
        ready, metric, folds = [], setup.scoring.deciding, setup.inner_folds
        for record in records:
            train = setup.training_rows(record.split)
            caught.clear()
            try:
                model, fitted = choose(contender, train, metric, folds, setup.seed, record)
                _check_searches(caught)
                ready.append((record, model, train, fitted))
            except Exception as error:
                _fail(record, error)
        # What the discarded candidates warned of says nothing about the chosen one.
        caught.clear()
        unfitted = [(model, train) for _, model, train, fitted in ready if not fitted]
        failures = iter(fit_all(unfitted))
        shared = [w for w in caught if len(ready) == 1 or type(w) is not FitWarning]
        for record, model, train, fitted in ready:
            caught.clear()
            try:
                if not fitted and (failure := next(failures)) is not None:
                    raise failure
                _check_searches(shared)
                _describe(record, model)
                _evaluate(setup, record, model, train)
            except Exception as error:
                _fail(record, error)
            record.notes += map(str, shared + caught)
    for record in records:
        record.seconds = (time.perf_counter() - started) / len(records)
    return records


def _check_searches(caught: list[Warning]) -> None:
    """scikit-learn's searches turn any error of a candidate into a warning that quotes it."""
    for warning in caught:
        if "Traceback" in str(warning) and is_shortage(warning):
            raise MemoryError("a candidate of its search could not be fitted") from warning


def _fail(record: Record, error: Exception) -> None:
    record.mistake = isinstance(error, InputError) and not isinstance(error, DivergenceError)
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    if is_shortage(error):
        record.mistake, kind = False, f"The fit is unfinished, for lack of memory or time. {kind}"
    record.error, record.scores, record.output = f"{kind}{error}", {}, None


def _describe(record: Record, model: Any) -> None:
    if not isinstance(model, ERM):
        return
    record.result = asdict(model.result_)
    record.notes += record.result.pop("notes")
    if hasattr(model, "path_") and model.path_.validation is not None:
        strengths, risks = model.path_.strengths, model.path_.validation
        record.chosen |= {name: f"{value:.4g}" for name, value in model.strengths_.items()}
        for name, values in strengths.items():
            # With several strengths, each curve shows the best over the others.
            distinct = np.unique(values)
            best = [float(risks[values == value].min()) for value in distinct]
            curve = {"x": name, "y": "risk", "values": distinct.tolist(), "scores": best}
            record.tuning.append(curve)


def _evaluate(setup: Setup, record: Record, model: Any, train: Sample) -> None:
    if record.split != ALL_ROWS:
        metrics = setup.scoring.metrics()
        test = setup.sample.take(setup.splits[record.split][1])
        seen = train
        if len(train) > TRAINING_ROWS_SCORED:
            order = np.random.default_rng(setup.seed).permutation(len(train))
            seen = train.take(np.sort(order[:TRAINING_ROWS_SCORED]))
        record.output = predict(model, test)
        record.scores = {name: of(test.truth(), record.output) for name, of in metrics.items()}
        record.train = next(iter(metrics.values()))(seen.truth(), predict(model, seen))
        if not isinstance(model, Baseline | InterceptOnly):
            record.notes += _doubts(record.output, train, test)
    if record.split == setup.kept:
        record.estimator = model


def _doubts(output: Output, train: Sample, test: Sample) -> list[str]:
    notes = []
    for place, name in enumerate(test.target_names or []):
        if output.prediction.shape == test.target.shape:
            own = _doubts(output.column(place), train.column(place), test.column(place))
            notes += [f"Target {name!r}: {note}" for note in own]
    if test.target_names:
        return notes
    if not np.ptp(output.prediction, axis=0).any() and np.ptp(test.target) > 0:
        if test.classes is None:
            notes.append("It predicts one constant value.")
        else:
            label = spelling(test.classes[output.prediction[0]])
            notes.append(f"It predicts one class only, {label!r}.")
    if test.classes is not None:
        for absent in np.setdiff1d(test.target, train.target):
            label = spelling(test.classes[absent])
            note = f"The class {label!r} has test rows but no training rows"
            if output.probability is None or not output.probability[:, absent].any():
                note += ", so its probability is 0; log_loss counts that as 1e-15"
            notes.append(f"{note}.")
    return notes
