"""Choosing terms on each split's training rows, and scoring them on its test rows."""

import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

from predlearn.data.labels import class_indices, learn_classes
from predlearn.errors import InputError
from predlearn.estimator import ERM
from predlearn.linalg.threads import map_blocks, slices
from predlearn.process import heard
from predlearn.selection.terms import forward_terms
from predlearn.studies.gap import findings
from predlearn.studies.gap.effects import effect_of, scale_of
from predlearn.studies.gap.findings import Findings
from predlearn.studies.gap.request import Request
from predlearn.studies.gap.shares import share_closed, wins
from predlearn.studies.judging.results import Results
from predlearn.studies.metrics import Output
from predlearn.studies.planning.effort import reseeded
from predlearn.studies.records import ALL_ROWS, Record
from predlearn.studies.running.adapters import as_fit, fit_all, predict
from predlearn.studies.running.execution import in_workers
from predlearn.studies.running.fitting import Setup, condensed, scored_rows
from predlearn.studies.running.progress import tracked

#: Up to so many entries, one search leaves cores idle, so splits are searched side by side.
_THREADED_ENTRIES = 400_000


@dataclass(frozen=True)
class _Task:
    """Up to ``count`` terms that imitate some predictions on the training rows of ``split``."""

    split: int
    count: int
    #: Positions among those training rows.
    rows: np.ndarray
    #: What is imitated there; or else the unfitted ``model`` that gives it.
    imitated: np.ndarray | None
    model: Any = None


@dataclass(frozen=True)
class _Path:
    """A task's terms, with the test ``records`` of each step. Only the final task has a model."""

    split: int
    terms: list[str]
    columns: list[tuple[str, ...]]
    records: list[Record] = field(default_factory=list)
    model: ERM | None = None
    seconds: float = 0.0


def explained(
    request: Request, study: Results, setup: Setup, jobs: int, progress: bool | None
) -> Findings:
    """The findings: those in the study's folder if they still hold, or new ones, or an error."""
    names, folder = (request.model, request.against), study.folder
    blank = Findings(*names, request.terms, findings.fits_of(study, *names))
    with suppress(InputError):
        old = findings.stored(study)
        if old and folder and (old.model, old.against, old.asked) == (*names, request.terms):
            return replace(old, estimator=findings.stored_model(old, folder, request.linear.loss))
    try:
        with heard():
            found = _found(blank, request, study, setup, jobs, progress)
    except Exception as error:
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        found = replace(blank, error=f"{kind}{error}")
    if folder is not None:
        findings.discard(folder)
        findings.store(found, folder)
    return found


def _found(
    blank: Findings, request: Request, study: Results, setup: Setup, jobs: int, progress: Any
) -> Findings:
    splits = list(range(len(setup.splits)))
    last = ALL_ROWS if len(splits) > 1 else 0
    if gap := wins(study, request.model, request.against):
        tasks = [_task(request, study, setup, split) for split in dict.fromkeys([last, *splits])]
    else:
        train = setup.training_rows(last)
        rows = scored_rows(len(train), setup.seed)
        tasks = [_Task(last, 0, rows, condensed(Output(train.target[rows]), train))]
    work = partial(_path, replace(setup, contenders=[]), request.linear, last)
    paths: dict[int, _Path] = {}

    def ticks(arrivals: Iterator[_Path]) -> Iterator[list[Record]]:
        for path in arrivals:
            paths[path.split] = path
            yield [Record("terms", path.split, seconds=path.seconds)]

    def in_threads() -> Generator[_Path, None, None]:
        blocks = slices(len(tasks), 1)
        yield from map_blocks(lambda own: work(*tasks[own]), blocks, torch.empty(0))

    small = jobs == 1 and setup.sample.X.size <= _THREADED_ENTRIES
    with closing(in_threads() if small else in_workers(work, tasks, jobs)) as arrivals:
        list(tracked(ticks(arrivals), Counter(terms=len(tasks)), jobs, progress, "Explaining"))
    final, tested = paths[last], [paths[split] for split in splits if gap]
    model = final.model
    assert model is not None
    X = setup.training_rows(last).X
    scale, outputs = scale_of(model, study.plan.target_name)
    # A split that stopped early carries its last model forward.
    steps = (
        [path.records[min(step, len(path.terms))] for path in tested]
        for step in range(len(final.terms) + 1 if gap else 0)
    )
    return replace(
        blank,
        terms=final.terms,
        folds=[sum(set(own) in map(set, path.columns) for path in tested) for own in final.columns],
        effects=[effect_of(model, *own, X) for own in zip(final.terms, final.columns, strict=True)],
        shares=[share_closed(study, request.model, request.against, step) for step in steps],
        chosen=[path.terms for path in tested],
        scale=scale,
        outputs=outputs,
        notes=list(model.result_.notes),
        mark=findings.mark_of(model),
        estimator=model,
    )


def _task(request: Request, study: Results, setup: Setup, split: int) -> _Task:
    record = study.records.get((request.model, split))
    if record is None or record.error:
        # Only the fit to all rows can be absent. Inside a split, this would leak its test rows.
        assert split == ALL_ROWS
        outputs = [own.output for own in study.records_of(request.model) if own.output]
        rows, first = np.unique(np.concatenate(study.plan.tests), return_index=True)
        some = scored_rows(len(rows), setup.seed)
        imitated = np.concatenate([condensed(output, setup.sample) for output in outputs])
        return _Task(split, request.terms, rows[some], imitated[first[some]])
    count = len(setup.sample) if split == ALL_ROWS else len(setup.splits[split][0])
    rows = scored_rows(count, setup.seed)
    if record.fitted is not None and len(record.fitted) == len(rows):
        return _Task(split, request.terms, rows, record.fitted)
    model = setup.candidate(record)
    seeded = any(each.name == record.model and each.seeds > 1 for each in setup.contenders)
    return _Task(split, request.terms, rows, None, reseeded(model, split, 0) if seeded else model)


def _path(setup: Setup, linear: ERM, last: int, task: _Task) -> _Path:
    started, train, imitated = time.perf_counter(), setup.training_rows(task.split), task.imitated
    # What these fits would say of the rows, the study's own have said.
    with heard():
        if imitated is None:
            [error] = fit_all([(task.model, train)])
            if error is not None:
                raise error
            imitated = condensed(predict(task.model, train.take(task.rows)), train)
        if train.classes is not None:
            imitated = imitated[:, class_indices(learn_classes(train.labels()), train.classes)]
        fit = as_fit(clone(linear), train)
        path = forward_terms(fit, task.rows, imitated.astype(np.float64), task.count)
        records = []
        if task.split != ALL_ROWS and task.count:
            test, metric = setup.sample.take(setup.splits[task.split][1]), setup.scoring.deciding
            for model in path.models:
                output = setup.scoring.with_losses(test.truth(), predict(model, test))
                scores = {metric.name: metric(test.truth(), output)}
                records.append(Record("terms", task.split, scores=scores, output=output))
    kept = path.models[-1] if task.split == last else None
    return _Path(task.split, path.terms, path.columns, records, kept, time.perf_counter() - started)
