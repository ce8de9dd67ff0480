"""What is kept of an earlier run, and the fitted models of a study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.base import clone

from predlearn.errors import InputError
from predlearn.estimator import ERM, load
from predlearn.studies.planning.contenders import Contender
from predlearn.studies.records import Record
from predlearn.studies.running.adapters import fit_all
from predlearn.studies.running.fitting import Setup
from predlearn.studies.running.folder import NOT_SAVED, RunFolder
from predlearn.studies.running.identity import Provenance


@dataclass(frozen=True)
class Origin:
    """What ``compare`` had and a run folder does not hold: the rows, and the user's code."""

    setup: Setup
    contenders: Sequence[Contender]


class Models(dict[str, Any]):
    """Estimators by name. Asking for one that could not be restored says why."""

    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}

    def __missing__(self, name: str) -> Any:
        if name not in self.reasons:
            raise KeyError(name)
        raise InputError(f"The model {name!r} cannot be restored. {self.reasons[name]}")


def resume(setup: Setup, contenders: Sequence[Contender], folder: RunFolder) -> Setup:
    """Remove the fits that must be made again. The result has the provenances of new ones."""
    folder.forget_failures()
    stored, provenances = folder.provenances(), {}
    for contender in contenders:
        provenance = Provenance.of(contender, partial(setup.training_rows, 0))
        if reason := provenance.objection(stored.get(contender.name, [])):
            folder.forget(contender.name)
            provenance = replace(provenance, note=f"It was fitted again, as {reason}.")
        provenances[contender.name] = provenance
    named = {contender.name: contender for contender in contenders}
    for record in folder.records():
        saved = record.result and not any(note.startswith(NOT_SAVED) for note in record.notes)
        if saved and record.split == setup.kept:
            model = clone(named[record.model].candidates[record.candidate])
            try:
                _loaded(folder.model_file(record.model), record, model)
            except InputError:
                folder.forget(record.model, record.split)
    return replace(setup, provenances=provenances)


def kept_models(
    records: Sequence[Record], folder: RunFolder | None, origin: Origin | None
) -> Models:
    """The estimator of each of these fits: from memory, from its file, or fitted once more."""
    models = Models()
    for record in records:
        try:
            model = record.estimator
            models[record.model] = _restored(record, folder, origin) if model is None else model
        except InputError as error:
            models.reasons[record.model] = str(error)
    return models


def _restored(record: Record, folder: RunFolder | None, origin: Origin | None) -> Any:
    if record.error or folder is None:
        raise InputError(record.error or "It was not kept.")
    file = folder.model_file(record.model)
    if origin is None:
        if not file.exists():
            why = "Its file is missing" if record.result else "Only predlearn's models have a file"
            raise InputError(f"{why}; call compare again to get it.")
        return _loaded(file, record)
    contender = next(each for each in origin.contenders if each.name == record.model)
    model = clone(contender.candidates[record.candidate])
    if record.result and file.exists():
        return _loaded(file, record, model)
    [error] = fit_all([(model, origin.setup.training_rows(record.split))])
    if error is not None:
        raise InputError(f"Fitting it again failed: {error}") from error
    return model


def _loaded(file: Path, record: Record, like: ERM | None = None) -> ERM:
    """The model of ``record``, with the user's own components taken from ``like``."""
    roles = ("hypothesis", "loss", "penalty") if like is not None else ()
    model = load(file, **{role: getattr(like, role) for role in roles})
    # No two fits share both their objective and their time, to the last digit.
    if any(getattr(model.result_, n) != record.result[n] for n in ("objective", "seconds")):
        raise InputError(f"{file} holds another fit; running the study again will make it anew.")
    return model
