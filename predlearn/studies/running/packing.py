"""How a run folder's files are encoded, and the checks on what is read back from them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import safe_open

from predlearn.errors import InputError
from predlearn.studies.records import Plan, Record

MANIFEST = "run.json"
_KEY = "predlearn"


def packed(document: Any, arrays: dict[str, np.ndarray], stamp: str, **further: str) -> bytes:
    """A safetensors file of the ``arrays``, with the rest as text in its header."""
    # safetensors would silently scramble a transposed array.
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    stored = {_KEY: json.dumps(document, default=float), "study": stamp, **further}
    return safetensors.numpy.save(contiguous, stored)


def unpacked(file: Path, stamp: str, with_arrays: bool = True) -> tuple[Any, dict[str, Any], Any]:
    """The document, the arrays and the provenance in ``file``, if it has the study's ``stamp``."""
    with safe_open(file, framework="numpy") as opened:
        stored, names = opened.metadata() or {}, opened.keys() if with_arrays else []
        if stored.get("study") != stamp:
            raise ValueError(f"it does not belong to the study in {MANIFEST}")
        arrays = {name: opened.get_tensor(name).copy() for name in names}
    return json.loads(stored[_KEY]), arrays, dict(json.loads(stored.get("provenance", "{}")))


def require(holds: Any, part: str) -> None:
    """Fail unless it ``holds``, in words for ``refusing_damage``."""
    if not holds:
        raise ValueError(f"its {part} cannot be right")


def checked_plan(plan: Plan) -> Plan:
    """``plan``, if its parts agree."""
    count = len(plan.row)
    require(plan.models and all(isinstance(name, str) for name in plan.models), "models")
    require(all(a.shape == (count,) for a in (plan.unit, plan.weight)), "rows")
    width = () if plan.target_names is None else (len(plan.target_names),)
    require(plan.target.shape == (count, *width), "targets")
    require(plan.tests and plan.folds > 0 and len(plan.tests) % plan.folds == 0, "folds")
    for rows in plan.tests:
        require(rows.dtype.kind == "i" and 0 <= rows.min() <= rows.max() < count, "splits")
    if plan.classes is not None:
        classes = np.shape(plan.classes)[-1]
        require(0 <= plan.target.min() <= plan.target.max() < classes, "classes")
    elif width:
        require(np.shape(plan.scale) == width, "scales")  # type: ignore[arg-type]
    return plan


def check_record(record: Record, plan: Any) -> None:
    """Fail unless ``record`` can be a fit of ``plan``."""
    require(record.model in plan.models and -1 <= record.split < len(plan.tests), "place")
    if record.output is not None:
        rows = len(plan.tests[record.split])
        require(all(a is None or len(a) == rows for a in vars(record.output).values()), "rows")
    if record.error is None and record.split >= 0:
        # A metric that is newer than the fit is scored from its predictions.
        require(record.output is not None and next(iter(plan.metrics())) in record.scores, "fit")
        require(all(isinstance(score, int | float) for score in record.scores.values()), "scores")


@contextmanager
def refusing_damage(file: Path) -> Iterator[None]:
    """Turn any error in reading ``file`` into a refusal that names it."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        # A damaged file may hold any value in any place, and so cause any error.
        advice = " Delete it, and running the study again will make it anew."
        message = f"{file} is missing, damaged or not predlearn's ({error})."
        raise InputError(message if file.name == MANIFEST else message + advice) from error
