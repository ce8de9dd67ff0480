"""Telling whether two studies or two models are the same, so that results are never mixed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from predlearn.data.dependence import Dependence
from predlearn.data.rows import Rows
from predlearn.data.sparse_tables import SparseTable
from predlearn.estimator import ERM
from predlearn.estimator.encoded import encode
from predlearn.files import hash_file
from predlearn.fingerprint import has_own_code, hash_arrays, state_of
from predlearn.objective import Objective
from predlearn.studies.planning.contenders import Contender
from predlearn.studies.planning.sample import Sample
from predlearn.studies.running.new_arguments import new_arguments, without_new_arguments
from predlearn.training.probing import PROBE_ROWS, alike, needs_probe, probe

_STEPPING = ("optimizer", "schedule")
UNRECOGNIZED = "its code could not be recognized"


@dataclass(frozen=True)
class Provenance:
    """What decides a model's fits, beside the study's data, splits and seed."""

    own_code: bool
    state: str | None
    behaviour: list[float]
    #: Why the model's earlier fits were not kept.
    note: str = ""
    #: The description of the ``model``, the ``metric``, and any ``trials`` and ``seeds`` it heeds.
    terms: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, contender: Contender, train: Callable[[], Sample], stored: Any = None) -> Self:
        """The provenance of fits that are made now; ``train`` gives rows to try the model on."""
        settings, behaviour = settings_of(contender.template, stored), []
        generators = state_of(settings).generators
        for model in contender.candidates if contender.ours else []:
            parts = model.settings()
            optimizer, schedule = (getattr(parts.solver, n, None) for n in _STEPPING)
            if needs_probe(parts.hypothesis, parts.loss, parts.penalty, optimizer, schedule):
                build = partial(_objective, model, train)
                behaviour += probe(build, optimizer, generators, schedule)
        # After the probe, which fills the same caches as a fit does.
        return cls(has_own_code(settings), state_of(settings).digest, behaviour)

    def to_json(self, files: dict[str, str | None]) -> dict[str, Any]:
        """What is stored with fits that read these ``files``."""
        return {"state": self.state, "behaviour": self.behaviour, "files": files, **self.terms}

    def objection(self, stored: list[dict[str, Any]]) -> str | None:
        """Why fits that were ``stored`` with these provenances may be stale, or None."""
        known = [each for each in stored if "state" in each]
        if (self.own_code and len(known) < len(stored)) or (known and self.state is None):
            return UNRECOGNIZED
        if not all(alike(each.get("behaviour", []), self.behaviour) for each in known):
            return "its components compute other values than before"
        if any(each.get("state") != self.state for each in known):
            return "an object that it holds or reads has changed"
        files = {pair for each in known for pair in each.get("files", {}).items()}
        changed = [path for path, digest in files if hash_file(path) != digest]
        return f"the file {min(changed)} has changed" if changed else None


def settings_of(model: Any, stored: Any = None) -> Any:
    """What identifies ``model``, in a run folder that has any ``stored`` description of it."""
    if isinstance(model, ERM):
        arguments = {key: getattr(model, key) for key in model.get_params(deep=False)}
        for name in new_arguments(model, arguments, stored):
            del arguments[name]
        # A run may be resumed on another device.
        model = arguments | {"device": "auto"}
    return model if stored is None else without_new_arguments(model, stored)


def _objective(model: ERM, train: Callable[[], Sample]) -> Objective:
    def on(rows: Sample) -> Objective:
        settings = clone(model).settings()
        complete = settings.missing == "drop"
        # No rows are held out, so they need not be examined.
        checked = Rows.of(rows.X, rows.labels(), complete=complete, dependence=Dependence())
        return encode(settings, checked).objective

    rows = train()
    try:
        return on(rows.take(np.arange(0, len(rows), -(-len(rows) // PROBE_ROWS))))
    except Exception:
        # A module may have an input for each level, and an output for each class.
        return on(rows)


def hash_sample(sample: Sample) -> str:
    """A SHA-256 of the rows' values and the columns' names."""
    columns = [sample.y, sample.row, sample.weight, sample.groups, sample.time]
    columns += [np.array(sample.target_names)] if sample.target_names else []
    # A declared order sets the reference level and the event, in the saved models too.
    kinds = sample.X.dtypes if isinstance(sample.X, pd.DataFrame) else []
    orders = [kind.categories for kind in kinds if getattr(kind, "ordered", False)]
    tables: list[Any] = []
    for table in sample.tables():
        tables += [*table.arrays(), table.names] if isinstance(table, SparseTable) else [table]
    return hash_arrays([*tables, *columns, *orders, *[sample.classes] * sample.ordered])


def first_difference(stored: Any, given: Any, place: str) -> str | None:
    """Where two JSON values first differ, in words."""
    if isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given):
        stored, given = dict(enumerate(stored)), dict(enumerate(given))
    if isinstance(stored, dict) and isinstance(given, dict) and stored.keys() == given.keys():
        found = (first_difference(stored[key], given[key], f"{place}.{key}") for key in stored)
        return next(filter(None, found), None)
    if stored == given:
        return None
    if isinstance(stored, dict) and isinstance(given, dict):
        stored, given = list(stored), list(given)
    return f"{place} is {stored!r:.200} there and {given!r:.200} here"
