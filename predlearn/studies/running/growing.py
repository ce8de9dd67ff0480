"""Matching a run folder's fits with the models that are compared now, whatever their names."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

from predlearn.fingerprint import describe, state_of
from predlearn.studies.planning.baseline import InterceptOnly
from predlearn.studies.planning.effort import Planned
from predlearn.studies.records import Plan
from predlearn.studies.running.fitting import Setup
from predlearn.studies.running.folder import Header, RunFolder
from predlearn.studies.running.identity import UNRECOGNIZED, Provenance, settings_of


def rearranged(folder: RunFolder, setup: Setup, plan: Plan) -> Setup:
    """Retire the fits that serve no model under their name, recall those that do, store the plan.

    The result is ``setup`` with the provenances of new fits, and the count of retired models.
    """
    wanted = {each.name: _Wanted(each, setup, plan) for each in setup.contenders}
    served, spare, notes = {}, {}, {}
    for (shelf, name), headers in folder.shelved().items():
        model = wanted.get(name) if shelf == 0 else None
        if model and model.takes(headers):
            served[name] = headers
            continue
        if model and model.is_described_by(headers) and (reason := model.objection(headers)):
            # Nothing in the call has changed, so the user is told why the fits are not kept.
            notes[name] = f"It was fitted again, as {reason}." if model.explains(headers) else ""
        spare[shelf, name] = headers
    for _, name in [place for place in spare if place[0] == 0]:
        spare[folder.retire(name), name] = spare.pop((0, name))

    recalls = []
    for name, model in wanted.items():
        # Its own former name first, and then the shelf with the most fits.
        places = sorted(spare, key=lambda at: (at[1] != name, -len(spare[at])))
        fitting = (place for place in places if model.takes(spare[place]))
        if name not in served and (place := next(fitting, None)):
            served[name] = spare.pop(place)
            recalls.append((*place, name))
            notes.pop(name, None)
    retired = _count_retired(list(spare.values()), list(wanted.values()))
    # Between retiring and recalling, the shown fits suit both the old plan and the new one.
    folder.write_plan(replace(plan, retired=retired))
    for recall in recalls:
        folder.recall(*recall)
    provenances = {
        name: replace(model.provenance(served.get(name)), note=notes.get(name, ""))
        for name, model in wanted.items()
    }
    return replace(setup, provenances=provenances, retired=retired)


class _Wanted:
    """A model of the study, which judges the ``headers`` of one model's stored fits."""

    def __init__(self, contender: Planned, setup: Setup, plan: Plan) -> None:
        self.contender, self.rows = contender, partial(setup.training_rows, 0)
        self.baseline = contender is setup.contenders[-1]
        # The baseline is told by its state alone, as in folders from before studies grew.
        self.description = None if self.baseline else describe(settings_of(contender.template))
        self.tuned = _is_tuned(self.description)
        self.metric, self.metric_name = plan.metric, setup.scoring.deciding.name
        if (own := setup.scoring.own) is not None:
            # The user's metric may read more than its description shows.
            self.metric = [plan.metric, state_of(own.code).digest]
        self.effort = {"trials": contender.trials, "seeds": contender.seeds}
        self._provenances: dict[str, Provenance] = {}

    def takes(self, headers: list[Header]) -> bool:
        """Whether these are the fits that would be made now."""
        return (
            self.is_described_by(headers)
            and all(map(self._has_terms, headers))
            and not self.objection(headers)
        )

    def is_described_by(self, headers: list[Header]) -> bool:
        """Whether they have its arguments and its source."""
        stored, named = headers[0].provenance["model"], headers[0].fits[0]["model"]
        if any(header.provenance["model"] != stored for header in headers):
            return False
        if stored == self.description or stored is None or self.baseline:
            return stored == self.description
        # The fits may be older than some arguments. That takes longer to see.
        likely = named == self.contender.name or _is_part(stored, self.description)
        return likely and describe(settings_of(self.contender.template, stored)) == stored

    def objection(self, headers: list[Header]) -> str | None:
        """Why fits with its description are stale, or None."""
        if isinstance(self.contender.template, InterceptOnly) and _of_format_1(headers):
            return "in format 1 it predicted the mean"
        return self.provenance(headers).objection([header.provenance for header in headers])

    def explains(self, headers: list[Header]) -> bool:
        """Whether an objection is news. The baseline follows the other models as a rule."""
        return not self.baseline or _of_format_1(headers)

    def provenance(self, headers: list[Header] | None) -> Provenance:
        """That of its new fits, beside any stored ones."""
        stored = headers[0].provenance["model"] if headers else self.description
        if (key := json.dumps(stored)) not in self._provenances:
            terms = {"model": stored, "metric": self.metric, **self.effort}
            older = None if stored == self.description else stored
            made = Provenance.of(self.contender, self.rows, older)
            self._provenances[key] = replace(made, terms=terms)
        return self._provenances[key]

    def _has_terms(self, header: Header) -> bool:
        stored = header.provenance
        if {"trials": stored.get("trials"), "seeds": stored.get("seeds", 1)} != self.effort:
            return False
        if stored.get("metric") == self.metric:
            return True
        # The metric chooses among candidates. Other fits serve it if it was one of their side
        # metrics: those have no arguments, and follow the one that decided.
        return not self.tuned and all(
            self.metric == self.metric_name and self.metric in [*fit.get("train_scores", {})][1:]
            for fit in header.fits
            if fit["split"] >= 0
        )


def _count_retired(shelves: list[list[Header]], wanted: list[_Wanted]) -> int:
    """The distinct models on ``shelves`` that are not shown, under any metric, trials or seeds."""
    found = set()
    for headers in shelves:
        alike = (model for model in wanted if model.is_described_by(headers))
        stored = headers[0].provenance
        if stored["model"] and all(m.objection(headers) not in (None, UNRECOGNIZED) for m in alike):
            files = {p for header in headers for p in header.provenance.get("files", {}).items()}
            parts = [stored.get(key) for key in ("model", "state", "behaviour")]
            found.add((json.dumps(parts, sort_keys=True), frozenset(files)))
    return len(found)


def _of_format_1(headers: list[Header]) -> bool:
    return not all("state" in header.provenance for header in headers)


def _is_tuned(description: Any) -> bool:
    if isinstance(description, dict):
        return "tune" in description or _is_tuned(list(description.values()))
    return isinstance(description, list) and any(map(_is_tuned, description))


def _is_part(part: Any, whole: Any) -> bool:
    """Whether the descriptions are equal but for keys that ``part`` lacks."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and _is_part(inner, whole[key]) for key, inner in part.items())
    if isinstance(part, list) and isinstance(whole, list) and len(part) == len(whole):
        return all(map(_is_part, part, whole))
    return part == whole
