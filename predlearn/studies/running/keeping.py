"""What is kept of an earlier run, and the fitted models of a study."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from predlearn import fingerprint
from predlearn.errors import InputError
from predlearn.estimator import ERM, load
from predlearn.studies.planning.config import dump_config
from predlearn.studies.records import Plan, Record
from predlearn.studies.running.adapters import fit_all
from predlearn.studies.running.fitting import Setup
from predlearn.studies.running.folder import NOT_SAVED, RunFolder
from predlearn.studies.running.growing import rearranged
from predlearn.studies.running.identity import hash_sample, settings_of


class Models(dict[str, Any]):
    """Estimators by name. Asking for one that could not be restored says why."""

    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}

    def __missing__(self, name: str) -> Any:
        if name not in self.reasons:
            raise KeyError(name)
        raise InputError(f"The model {name!r} cannot be restored. {self.reasons[name]}")


@contextmanager
def resumed(folder: RunFolder, setup: Setup, plan: Plan, config: Any) -> Iterator[Setup]:
    """Hold ``folder`` for this study, and show in it just the fits that a fresh run would make.

    The setup that is yielded has the provenances of new fits, and the count of retired models.
    """
    identity = _identity(setup, plan)
    with folder.claimed(identity):
        folder.write("config.yaml", dump_config(config or identity["config"]))
        folder.forget_failures()
        setup = rearranged(folder, setup, plan)
        _forget_lost_models(folder, setup)
        yield setup


def _identity(setup: Setup, plan: Plan) -> dict[str, Any]:
    """The study's config, its data and its splits."""
    models = {c.name: fingerprint.describe(settings_of(c.template)) for c in setup.contenders[:-1]}
    split = {"method": plan.method, "inner_folds": setup.inner_folds}
    config = {"split": split, "seed": setup.seed, "metric": plan.metric, "models": models}
    config |= {} if setup.trials is None else {"trials": setup.trials}
    config |= {} if setup.seeds == 1 else {"seeds": setup.seeds}
    source = {} if plan.simulator is None else {"simulator": plan.simulator}
    return {
        "config": config,
        "data": {"rows": len(setup.sample), "sha256": hash_sample(setup.sample), **source},
        "splits": fingerprint.hash_arrays(side for split in setup.splits for side in split),
    }


def _forget_lost_models(folder: RunFolder, setup: Setup) -> None:
    """Remove each fit whose saved model is missing, damaged or another fit's."""
    for record in folder.records():
        saved = record.result and not any(note.startswith(NOT_SAVED) for note in record.notes)
        if saved and record.split == setup.kept:
            try:
                _loaded(folder.model_file(record.model), record, setup.candidate(record))
            except InputError:
                folder.forget(record.model, record.split)


def kept_models(records: list[Record], folder: RunFolder | None, setup: Setup | None) -> Models:
    """The estimator of each of these fits: from memory, from its file, or fitted once more.

    ``setup`` has what a run folder does not hold: the rows, and the user's code.
    """
    models = Models()
    for record in records:
        try:
            model = record.estimator
            models[record.model] = _restored(record, folder, setup) if model is None else model
        except InputError as error:
            models.reasons[record.model] = str(error)
    return models


def _restored(record: Record, folder: RunFolder | None, setup: Setup | None) -> Any:
    if record.error or folder is None:
        raise InputError(record.error or "It was not kept.")
    file = folder.model_file(record.model)
    if setup is None:
        if not file.exists():
            why = "Its file is missing" if record.result else "Only predlearn's models have a file"
            raise InputError(f"{why}; call compare again to get it.")
        return _loaded(file, record)
    model = setup.candidate(record)
    if record.result and file.exists():
        return _loaded(file, record, model)
    [error] = fit_all([(model, setup.training_rows(record.split))])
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
