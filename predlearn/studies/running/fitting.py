"""Tuning, fitting and scoring one contender on some of a study's splits."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from predlearn.data.labels import spelling
from predlearn.data.sparse_tables import SparseTable
from predlearn.data.splits import Split
from predlearn.errors import DivergenceError, FitWarning, InputError, is_shortage
from predlearn.estimator import ERM
from predlearn.process import heard, interruptible
from predlearn.studies.metrics import Output
from predlearn.studies.planning.baseline import Baseline, InterceptOnly
from predlearn.studies.planning.effort import Planned, reseeded
from predlearn.studies.planning.sample import Sample
from predlearn.studies.planning.scoring import Scoring
from predlearn.studies.records import ALL_ROWS, Record
from predlearn.studies.running.adapters import fit_all, predict
from predlearn.studies.running.identity import Provenance
from predlearn.studies.running.nesting import choose
from predlearn.training.logs import logged_as

#: The training score is taken on at most this many rows.
TRAINING_ROWS_SCORED = 5_000
#: Past so many splits, the predictions for those rows are not kept.
SPLITS_KEPT = 100


@dataclass(frozen=True)
class Setup:
    """All that a study's fits need. The fit on split ``kept`` returns its estimator."""

    #: The baseline is last.
    contenders: list[Planned]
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
    #: The splits of one repeat.
    folds: int | None = None

    def candidate(self, record: Record) -> Any:
        """An unfitted copy of the candidate that the fit of ``record`` chose."""
        contender = next(each for each in self.contenders if each.name == record.model)
        if contender.space is None:
            return clone(contender.candidates[record.candidate])
        picks = iter(record.picks)
        return contender.drawn(lambda *_: next(picks))[1]

    def log_names(self, record: Record) -> list[str]:
        """The nested folders of a solver's logs for the fits of ``record``."""
        repeat, fold = divmod(record.split, self.folds or len(self.splits))
        split = f"repeat_{repeat}_" * (len(self.splits) > (self.folds or len(self.splits)))
        return [record.model, "all_rows" if record.split == ALL_ROWS else f"{split}fold_{fold}"]

    def training_rows(self, split: int) -> Sample:
        """The only rows that the fit on ``split`` may see."""
        return self.sample if split == ALL_ROWS else self.sample.take(self.splits[split][0])


class _Fit(NamedTuple):
    """A chosen model for one split and seed. Choosing it may have ``fitted`` it already."""

    record: Record
    model: Any
    train: Sample
    fitted: bool


def run_fits(setup: Setup, contender: Planned, splits: Sequence[int]) -> list[Record]:
    """A record for each of ``splits``, then those of further seeds. Errors go into the records."""
    started = time.perf_counter()
    records = [Record(contender.name, split) for split in splits]
    with interruptible(), heard() as caught:
        chosen = _chosen(setup, contender, records, caught)
        ready = [fit for first in chosen for fit in _for_each_seed(first, contender.seeds)]
        # What the discarded candidates warned of says nothing about the chosen one.
        caught.clear()
        failures = iter(_fit(setup, contender, [fit for fit in ready if not fit.fitted]))
        shared = [w for w in caught if len(chosen) == 1 or type(w) is not FitWarning]
        for record, model, train, fitted in ready:
            caught.clear()
            first = records[splits.index(record.split)]
            try:
                if not fitted and (failure := next(failures)) is not None:
                    raise failure
                _check_searches(shared)
                _describe(record, model)
                if first.error is None:
                    _evaluate(setup, record, model, train)
            except Exception as error:
                # The seeds that happened to work are not a fair sample.
                _fail(first, error)
            record.notes += map(str, shared + caught)
            if record is not first:
                first.notes += [note for note in record.notes if note not in first.notes]
    for record in records:
        record.seconds = (time.perf_counter() - started) / len(records)
    whole = {record.split for record in records if record.error is None}
    further = [fit.record for fit in ready if fit.record.seed and fit.record.split in whole]
    return records + [replace(r, result={}, chosen={}, tuning=[], notes=[]) for r in further]


def _chosen(
    setup: Setup, contender: Planned, records: list[Record], caught: list[Warning]
) -> list[_Fit]:
    """The best candidate on each split where one can be chosen."""
    together = contender.space is not None and not _logs(contender)
    chosen, how = [], (setup.scoring.deciding, setup.inner_folds, setup.seed)
    for group in [records] if together else [[record] for record in records]:
        splits = [(record, setup.training_rows(record.split)) for record in group]
        caught.clear()
        try:
            with logged_as(*setup.log_names(group[0]), "tuning"):
                models = choose(contender, splits, *how)
            _check_searches(caught)
            for (record, train), (model, fitted) in zip(splits, models, strict=True):
                chosen.append(_Fit(record, model, train, fitted))
        except Exception as error:
            for record in group:
                _fail(record, error)
    return chosen


def _for_each_seed(fit: _Fit, seeds: int) -> list[_Fit]:
    record, model, train, _ = fit
    if seeds == 1 or record.split == ALL_ROWS:
        return [fit]
    records = [record, *(Record(record.model, record.split, seed=k) for k in range(1, seeds))]
    return [_Fit(each, reseeded(model, each.split, each.seed), train, False) for each in records]


def _fit(setup: Setup, contender: Planned, fits: list[_Fit]) -> list[Exception | None]:
    if not _logs(contender):
        return fit_all([(fit.model, fit.train) for fit in fits])
    # Fits that are logged train alone in any case.
    errors = []
    for record, model, train, _ in fits:
        seed = [f"seed_{record.seed}"] * (contender.seeds > 1 and record.split != ALL_ROWS)
        with logged_as(*setup.log_names(record), *seed):
            errors += fit_all([(model, train)])
    return errors


def _logs(contender: Planned) -> bool:
    solvers = (model.settings().solver for model in contender.candidates)
    return contender.ours and any(getattr(solver, "watched", False) for solver in solvers)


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
    record.error, record.scores = f"{kind}{error}", {}
    record.output = record.fitted = record.estimator = None


def _describe(record: Record, model: Any) -> None:
    if not isinstance(model, ERM):
        return
    record.result = asdict(model.result_)
    record.notes += record.result.pop("notes")
    weights = model.fitted_state().hypothesis.parameters()
    record.result["parameters"] = sum(weight.numel() for weight in weights)
    if hasattr(model, "path_") and model.path_.validation is not None:
        strengths, risks = model.path_.strengths, model.path_.validation
        record.chosen |= {name: f"{value:.4g}" for name, value in model.strengths_.items()}
        for name, values in strengths.items():
            # With several strengths, each curve shows the best over the others.
            distinct = np.unique(values)
            best = [float(risks[values == value].min()) for value in distinct]
            curve = {"x": name, "y": "risk", "values": distinct.tolist(), "scores": best}
            record.tuning.append(curve)


def scored_rows(count: int, seed: int) -> np.ndarray:
    """The positions, among ``count`` training rows, of those on which a fit is scored."""
    return np.sort(np.random.default_rng(seed).permutation(count)[:TRAINING_ROWS_SCORED])


def condensed(output: Output, like: Sample) -> np.ndarray:
    """The predicted numbers (m,), or the probabilities (m, classes), if need be as 0 and 1."""
    if like.classes is None:
        return output.prediction
    certain = output.prediction[:, None] == np.arange(len(like.classes))
    return (certain if output.probability is None else output.probability).astype(np.float32)


def _evaluate(setup: Setup, record: Record, model: Any, train: Sample) -> None:
    seen, trivial = train, isinstance(model, Baseline | InterceptOnly)
    if len(train) > TRAINING_ROWS_SCORED:
        seen = train.take(scored_rows(len(train), setup.seed))
    keep = not (trivial or record.seed) and _can_be_explained(setup)
    if record.split != ALL_ROWS:
        metrics = setup.scoring.metrics()
        test = setup.sample.take(setup.splits[record.split][1])
        record.output = setup.scoring.with_losses(test.truth(), predict(model, test))
        record.scores = {name: of(test.truth(), record.output) for name, of in metrics.items()}
        output = predict(model, seen)
        record.train_scores = {name: of(seen.truth(), output) for name, of in metrics.items()}
        record.train = next(iter(record.train_scores.values()))
        record.fitted = condensed(output, train) if keep else None
        if not trivial:
            record.notes += _doubts(record.output, train, test)
    elif keep:
        # Nothing asks this fit to predict, unless it is explained.
        with suppress(Exception), heard():
            record.fitted = condensed(predict(model, seen), train)
    if record.split == setup.kept and not record.seed:
        record.estimator = model


def _can_be_explained(setup: Setup) -> bool:
    X, several = setup.sample.X, setup.scoring.several or setup.scoring.output_names
    dense = X.ndim == 2 and not isinstance(X, SparseTable)
    return dense and not several and len(setup.splits) <= SPLITS_KEPT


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
