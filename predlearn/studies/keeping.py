"""The fitted models of a study, also those that an earlier run fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from predlearn.errors import InputError
from predlearn.estimator import load
from predlearn.studies.adapters import fit_all
from predlearn.studies.contenders import Contender
from predlearn.studies.fitting import Setup
from predlearn.studies.folder import RunFolder
from predlearn.studies.records import Record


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
            raise InputError("Only predlearn's models have a file; call compare again to get it.")
        return load(file)
    contender = next(each for each in origin.contenders if each.name == record.model)
    model = clone(contender.candidates[record.candidate])
    if file.exists():
        return load(file, hypothesis=model.hypothesis, loss=model.loss, penalty=model.penalty)
    [error] = fit_all([(model, origin.setup.training_rows(record.split))])
    if error is not None:
        raise InputError(f"Fitting it again failed: {error}") from error
    return model
