"""The run folder. Every file in it is whole or absent, so a run may be killed at any moment."""

import hashlib
import json
import os
import platform
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import safetensors.numpy
from filelock import FileLock, Timeout
from safetensors import safe_open

import predlearn
from predlearn.errors import DataWarning, InputError
from predlearn.files import write_atomically
from predlearn.studies.metrics import Output
from predlearn.studies.records import Plan, Record

FORMAT = 2
#: How the note on a fit begins whose model has no file.
NOT_SAVED = "The model was not saved"
_KEY = "predlearn"
_MANIFEST, _PLAN, _FITS, _MODELS = "run.json", "plan.safetensors", "fits", "models"
_PACKAGES = ["torch", "lightning", "numpy", "scipy", "pandas", "scikit-learn"]
_ELSEWHERE = "Choose another folder (--out), or delete this one."


@dataclass(frozen=True)
class RunFolder:
    """The files of one study."""

    path: Path

    @contextmanager
    def claimed(self, identity: dict[str, Any], plan: Plan) -> Iterator[None]:
        """Hold the folder for this study. It must be empty, or hold the same study and be idle."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"Cannot use {self.path} as a run folder: it is a file.")
        self.path.mkdir(parents=True, exist_ok=True)
        names = [p.name for p in self.path.iterdir() if not p.match(".*.partial")]
        if _MANIFEST not in names and set(names) - {".lock"}:
            raise InputError(
                f"{self.path} holds files, but is not a predlearn run folder. Choose a new or "
                "empty folder (--out)."
            )
        with self.locked(".lock"):
            for lock in self.path.glob(".lock-*"):
                with self.locked(lock.name):
                    pass
            if (self.path / _MANIFEST).exists():
                self._check_same(identity)
                manifest = self.manifest()
            else:
                manifest = {"format": None, "versions": _versions(), **identity}
            if manifest["format"] != FORMAT:
                # Later formats only add fields, so a resumed folder keeps its older files.
                self.write(_MANIFEST, json.dumps(manifest | {"format": FORMAT}, indent=1).encode())
            for folder in (self.path, self.path / _FITS, self.path / _MODELS):
                folder.mkdir(exist_ok=True)
                for partial in folder.glob(".*.partial"):
                    partial.unlink()
            self._write_plan(plan)
            yield

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Mark the folder as live. The system lifts the mark when the process dies."""
        try:
            with FileLock(self.path / name, timeout=0):
                yield
        except Timeout:
            raise InputError(
                f"{self.path} is in use by a live run. Wait for it to end, or choose another "
                "folder (--out)."
            ) from None

    def write(self, name: str, content: bytes) -> None:
        """Replace one file of the folder."""
        write_atomically(self.path / name, content)

    def refresh(self) -> bool:
        """Make NFS drop its cached listings, as a change of mode does. Whether that was allowed."""
        try:
            for folder in (self.path / _FITS, self.path / _MODELS):
                folder.chmod(folder.stat().st_mode)
        except OSError:
            return False
        return True

    def manifest(self) -> dict[str, Any]:
        """The format, the versions, and all that tells this study from another."""
        file = self.path / _MANIFEST
        if not file.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {_MANIFEST}.")
        with _reading(file):
            manifest = json.loads(file.read_bytes())
            if manifest["format"] > FORMAT:
                raise InputError(
                    f"{self.path} has format {manifest['format']}; this version reads formats up "
                    f"to {FORMAT}. Upgrade predlearn."
                )
            kinds = {"format": int, "versions": dict, "data": dict, "splits": str, "config": dict}
            for key, kind in kinds.items():
                _require(isinstance(manifest[key], kind), key)
            _require(manifest["format"] >= 1, "format")
            return {key: manifest[key] for key in kinds}

    def described_models(self) -> dict[str, Any]:
        """By name, how the study that began here described its models; empty in a new folder."""
        if not (self.path / _MANIFEST).is_file():
            return {}
        with _reading(self.path / _MANIFEST):
            return dict(self.manifest()["config"]["models"])

    @cached_property
    def _stamp(self) -> str:
        """Marks the study's own files, so that one copied from another run is never mixed in."""
        manifest = self.manifest()
        identity = [manifest[key] for key in ("data", "splits", "config")]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

    def plan(self) -> Plan:
        """The study's rows and splits."""
        with _reading(self.path / _PLAN):
            document, arrays, _ = _read(self.path / _PLAN, self._stamp)
            tests = [arrays.pop(f"test.{split}") for split in range(len(document["train_sizes"]))]
            return _checked_plan(Plan(**document, **arrays, tests=tests))

    def records(self, known: set[Path] | None = None) -> list[Record]:
        """The finished fits; with ``known``, only those of other files, which it then gains."""
        files = self._fit_files() - (known or set())
        records, plan = [], self.plan() if files else None
        for file in sorted(files):
            with _reading(file):
                documents, arrays, _ = _read(file, self._stamp)
                for place, document in enumerate(documents):
                    names = [name for name in arrays if name.startswith(f"{place}.")]
                    own = {name.split(".")[1]: arrays[name] for name in names}
                    records.append(Record(**document, output=Output(**own) if own else None))
                    _check_record(records[-1], plan)
            if known is not None:
                known.add(file)
        # Where a failed fit was tried again with success, the success comes last.
        return sorted(records, key=lambda record: record.error is None)

    def store(self, records: Sequence[Record], provenance: dict[str, Any]) -> None:
        """Keep fits that were made together, all or none: apart, they would round differently."""
        for record in records:
            if record.result and record.estimator is not None:
                try:
                    record.estimator.save(self.model_file(record.model))
                except InputError as error:
                    record.notes.append(f"{NOT_SAVED}: {error}")
        for failed in (False, True):
            if alike := [record for record in records if (record.error is not None) == failed]:
                self._write_records(alike, "-failed" * failed, provenance)

    def provenances(self) -> dict[str, list[dict[str, Any]]]:
        """By model, what ``store`` was told of the making of its fits. Format 1 has ``{}``."""
        found: dict[str, list[dict[str, Any]]] = {}
        for _, fits, provenance in self._headers():
            found.setdefault(fits[0][0], []).append(provenance)
        return found

    def forget(self, model: str, split: int | None = None) -> None:
        """Remove the file of ``model`` and its fit on ``split``, or all its fits."""
        for file, fits, _ in self._headers():
            if fits[0][0] == model and (split is None or (model, split) in fits):
                file.unlink()
        if self.model_file(model).is_file():
            self.model_file(model).unlink()

    def _fit_files(self) -> set[Path]:
        # macOS leaves files such as ._ols.0.safetensors in copies of a folder.
        return set(self.path.glob(f"{_FITS}/[!.]*.safetensors"))

    def _headers(self) -> Iterator[tuple[Path, list[tuple[str, int]], dict[str, Any]]]:
        for file in sorted(self._fit_files()):
            with _reading(file):
                documents, _, provenance = _read(file, self._stamp, with_arrays=False)
                fits = [(fit["model"], fit["split"]) for fit in documents]
                _require(fits, "fits")
            yield file, fits, provenance

    def forget_failures(self) -> None:
        """Remove the records of failed fits, which are about to be tried again."""
        for file in self.path.glob(f"{_FITS}/*-failed.safetensors"):
            file.unlink()

    def model_file(self, name: str) -> Path:
        """Where the model ``name`` is saved."""
        return self.path / _MODELS / f"{_file_stem(name)}.safetensors"

    def discard(self) -> None:
        """Remove a study that never got a result, so that it does not block the corrected one."""
        own = [self.path / name for name in ("config.yaml", _PLAN, _MANIFEST, ".lock")]
        for file in [*self.path.glob(f"{_FITS}/*.safetensors"), *own]:
            file.unlink(missing_ok=True)
        for folder in (self.path / _FITS, self.path / _MODELS, self.path):
            with suppress(OSError):
                folder.rmdir()

    def _check_same(self, identity: dict[str, Any]) -> None:
        from predlearn.studies.running.identity import first_difference

        stored = self.manifest()
        if reason := first_difference(stored["config"], identity["config"], "config"):
            shuffled = reason.startswith("config.split.method") and ", so every" in reason
            advice = " To go on with plainly shuffled folds, set independent." * shuffled
            raise InputError(f"{self.path} holds another config: {reason}. {_ELSEWHERE}{advice}")
        if reason := first_difference(stored["data"], identity["data"], "data"):
            raise InputError(f"{self.path} holds a study of other data: {reason}. {_ELSEWHERE}")
        if stored["splits"] != identity["splits"]:
            raise InputError(f"{self.path} holds a study on other splits. {_ELSEWHERE}")
        if reason := first_difference(stored["versions"], _versions(), "versions"):
            message = f"{self.path} was begun with other software ({reason}); its fits are kept."
            warnings.warn(message, DataWarning, stacklevel=2)

    def _write_plan(self, plan: Plan) -> None:
        arrays = {n: v for n, v in vars(plan).items() if isinstance(v, np.ndarray)}
        document = {n: v for n, v in vars(plan).items() if n not in arrays and n != "tests"}
        arrays |= {f"test.{split}": rows for split, rows in enumerate(plan.tests)}
        self.write(_PLAN, _packed(document, arrays, self._stamp))

    def _write_records(self, records: Sequence[Record], suffix: str, provenance: Any) -> None:
        apart = ("output", "estimator")
        documents = [{n: v for n, v in vars(r).items() if n not in apart} for r in records]
        arrays = {
            f"{place}.{name}": array
            for place, record in enumerate(records)
            for name, array in (vars(record.output) if record.output else {}).items()
            if array is not None
        }
        first = records[0]
        stem = f"{_file_stem(first.model)}.{'all' if first.split < 0 else first.split}{suffix}"
        content = _packed(documents, arrays, self._stamp, provenance=json.dumps(provenance))
        self.write(f"{_FITS}/{stem}.safetensors", content)


def _file_stem(name: str) -> str:
    """``name`` with whatever a file system could misread spelled as %XX."""
    stem = "".join(c if c.isalnum() else quote(c, " []=,+()", errors="replace") for c in name)
    stem = f"%2E{stem[1:]}" if stem.startswith(".") else stem
    if len(os.fsencode(stem)) > 150:
        stem = f"{stem[:35]}-{hashlib.sha256(stem.encode()).hexdigest()[:12]}"
    return stem


def _versions() -> dict[str, str]:
    own = {"predlearn": predlearn.__version__, "python": platform.python_version()}
    return own | {package: metadata.version(package) for package in _PACKAGES}


def _packed(document: Any, arrays: dict[str, np.ndarray], stamp: str, **further: str) -> bytes:
    # safetensors would silently scramble a transposed array.
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    stored = {_KEY: json.dumps(document, default=float), "study": stamp, **further}
    return safetensors.numpy.save(contiguous, stored)


def _read(file: Path, stamp: str, with_arrays: bool = True) -> tuple[Any, dict[str, Any], Any]:
    """The document, the arrays and the provenance in ``file``, if it has the study's ``stamp``."""
    with safe_open(file, framework="numpy") as opened:
        stored, names = opened.metadata() or {}, opened.keys() if with_arrays else []
        if stored.get("study") != stamp:
            raise ValueError(f"it does not belong to the study in {_MANIFEST}")
        arrays = {name: opened.get_tensor(name).copy() for name in names}
    return json.loads(stored[_KEY]), arrays, dict(json.loads(stored.get("provenance", "{}")))


def _require(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"its {part} cannot be right")


def _checked_plan(plan: Plan) -> Plan:
    count = len(plan.row)
    _require(plan.models and all(isinstance(name, str) for name in plan.models), "models")
    _require(all(a.shape == (count,) for a in (plan.unit, plan.weight)), "rows")
    width = () if plan.target_names is None else (len(plan.target_names),)
    _require(plan.target.shape == (count, *width), "targets")
    _require(plan.tests and plan.folds > 0 and len(plan.tests) % plan.folds == 0, "folds")
    for rows in plan.tests:
        _require(rows.dtype.kind == "i" and 0 <= rows.min() <= rows.max() < count, "splits")
    if plan.classes is not None:
        classes = np.shape(plan.classes)[-1]
        _require(0 <= plan.target.min() <= plan.target.max() < classes, "classes")
    elif width:
        _require(np.shape(plan.scale) == width, "scales")  # type: ignore[arg-type]
    return plan


def _check_record(record: Record, plan: Any) -> None:
    _require(record.model in plan.models and -1 <= record.split < len(plan.tests), "place")
    if record.output is not None:
        rows = len(plan.tests[record.split])
        _require(all(a is None or len(a) == rows for a in vars(record.output).values()), "rows")
    if record.error is None and record.split >= 0:
        # A metric that is newer than the fit is scored from its predictions.
        _require(record.output is not None and next(iter(plan.metrics())) in record.scores, "fit")
        _require(all(isinstance(score, int | float) for score in record.scores.values()), "scores")


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        # A damaged file may hold any value in any place, and so cause any error.
        advice = " Delete it, and running the study again will make it anew."
        message = f"{file} is missing, damaged or not predlearn's ({error})."
        raise InputError(message if file.name == _MANIFEST else message + advice) from error
