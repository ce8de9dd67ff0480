"""What explaining a gap found, as plain values and arrays, and their place in a run folder."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from predlearn.errors import InputError
from predlearn.studies.gap.shares import Share, wins
from predlearn.studies.judging.results import Results
from predlearn.studies.running.folder import RunFolder
from predlearn.studies.running.packing import packed, refusing_damage, require, unpacked

if TYPE_CHECKING:
    from predlearn.estimator import ERM

_FINDINGS, TABLE = "explanation.safetensors", "explanation.csv"
#: In the file name of a user's model, this sign would be spelled %40.
MODEL = "models/@explanation.safetensors"
#: The most frequent levels that are shown: as curves, and along a side of a grid.
CURVES, LEVELS = 7, 12


@dataclass(frozen=True)
class Axis:
    """A column's grid: the names of levels, or evenly spaced points."""

    name: str
    #: "levels", "numbers", "logarithms" to base 10, or "dates" as days since 1970.
    kind: str
    points: list[Any]


@dataclass(frozen=True)
class Effect:
    """A term on the grid of its one or two ``axes``, of which any with levels comes last."""

    axes: list[Axis]
    #: The grid's shape and then the outputs. Their mean over the rows is 0.
    values: np.ndarray
    #: The number of rows that are nearest to each point of the grid.
    counts: np.ndarray


@dataclass(frozen=True)
class Findings:
    """The terms that close the gap between ``model`` and ``against``, of at most ``asked``."""

    model: str
    against: str
    asked: int
    #: Tells the fits that were explained from any others.
    fits: str
    error: str | None = None
    #: Those of the final model. For each: in how many splits it was chosen, and its effect.
    terms: list[str] = field(default_factory=list)
    folds: list[int] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    #: With no term, and then with one more each. Empty if there is no gap.
    shares: list[Share] = field(default_factory=list)
    #: Each split's terms.
    chosen: list[list[str]] = field(default_factory=list)
    #: What the effects measure, and the names of several outputs.
    scale: str = ""
    outputs: list[str] = field(default_factory=list)
    #: What the final model's solver had to report.
    notes: list[str] = field(default_factory=list)
    #: The objective and the seconds of the final model's fit, which no other fit shares.
    mark: list[float] = field(default_factory=list)
    #: The final model, unless it is yet to be read from its file.
    estimator: "ERM | None" = field(default=None, repr=False)


def fits_of(study: Results, model: str, against: str) -> str:
    """A digest of these two models' fits, the metric, and whether there is a gap."""
    fits = [
        [record.model, record.split, record.seconds, record.scores.get(study.metric)]
        for record in study.records.values()
        if record.model in (model, against)
    ]
    parts = [sorted(fits), study.plan.metric, wins(study, model, against)]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=float).encode()).hexdigest()


def mark_of(model: "ERM") -> list[float]:
    """The ``mark`` of findings whose final model this is."""
    return [model.result_.objective, model.result_.seconds]


def store(findings: Findings, folder: RunFolder) -> None:
    """Keep ``findings`` and their model in ``folder``."""
    document = {name: value for name, value in vars(findings).items() if name != "estimator"}
    document["effects"] = [list(map(asdict, effect.axes)) for effect in findings.effects]
    arrays = {f"{k}.values": effect.values for k, effect in enumerate(findings.effects)}
    arrays |= {f"{k}.counts": effect.counts for k, effect in enumerate(findings.effects)}
    try:
        if findings.estimator is not None:
            findings.estimator.save(folder.path / MODEL)
    except InputError as error:
        findings.notes.append(f"The explaining model was not saved: {error}")
    folder.write(_FINDINGS, packed(document, arrays, folder._stamp))


def discard(folder: RunFolder) -> None:
    """Remove any findings from ``folder``."""
    for name in (_FINDINGS, TABLE, MODEL):
        (folder.path / name).unlink(missing_ok=True)


def stored(study: Results) -> Findings | None:
    """The findings in the study's folder, unless they concern other fits than it shows."""
    if study.folder is None or not (file := study.folder.path / _FINDINGS).exists():
        return None
    with refusing_damage(file):
        document, arrays, _ = unpacked(file, study.folder._stamp)
        effects = [
            Effect([Axis(**axis) for axis in axes], arrays[f"{k}.values"], arrays[f"{k}.counts"])
            for k, axes in enumerate(document.pop("effects"))
        ]
        shares = [Share(*map(float, share)) for share in document.pop("shares")]
        found = Findings(**document, effects=effects, shares=shares, estimator=None)
        count = len(found.terms)
        require(len(effects) == len(found.folds) == count == max(len(shares) - 1, 0), "terms")
        for effect in effects:
            shape = tuple(len(axis.points) for axis in effect.axes)
            require(effect.values.shape[:-1] == effect.counts.shape == shape, "grid")
        shown = len({found.model, found.against} & set(study.plan.models)) == 2
        return found if shown and found.fits == fits_of(study, found.model, found.against) else None


def stored_model(findings: Findings, folder: RunFolder, loss: Any = None) -> "ERM":
    """The final model of ``findings``, from its file. ``loss`` supplies the user's own."""
    # scikit-learn is slow to import, and a report does without it.
    from predlearn.estimator import load

    model = load(folder.path / MODEL, loss=loss)
    if mark_of(model) != findings.mark:
        raise InputError(
            f"{folder.path / MODEL} holds another fit; running the study again will make it anew."
        )
    return model
