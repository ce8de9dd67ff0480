"""The run folder. Every file in it is whole or absent, so a run may be killed at any moment."""

import hashlib
import json
import os
import platform
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import safetensors.numpy
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

import predlearn
from predlearn.errors import DataWarning, InputError
from predlearn.files import write_atomically
from predlearn.studies.metrics import Output
from predlearn.studies.records import Plan, Record

FORMAT = 1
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
            else:
                manifest = {"format": FORMAT, "versions": _versions(), **identity}
                self.write(_MANIFEST, json.dumps(manifest, indent=1).encode())
            for folder in (self.path, self.path / _FITS, self.path / _MODELS):
                folder.mkdir(exist_ok=True)
                for partial in folder.glob(".*.partial"):
                    partial.unlink()
            if not (self.path / _PLAN).exists():
                self._write_plan(plan)
            yield

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Mark the folder as live. The system lifts the mark when the process dies."""
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.path / name, timeout=0))
            except Timeout:
                raise InputError(
                    f"{self.path} is in use by a live run. Wait for it to end, or choose another "
                    "folder (--out)."
                ) from None
            yield

    def write(self, name: str, content: bytes) -> None:
        """Replace one file of the folder."""
        write_atomically(self.path / name, content)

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
            return {
                key: manifest[key] for key in ["format", "versions", "data", "splits", "config"]
            }

    def plan(self) -> Plan:
        """The study's rows and splits."""
        with _reading(self.path / _PLAN):
            document, arrays = _read(self.path / _PLAN)
            tests = [arrays.pop(f"test.{split}") for split in range(len(document["train_sizes"]))]
            return Plan(**document, **arrays, tests=tests)

    def records(self, known: set[Path] | None = None) -> list[Record]:
        """The finished fits; with ``known``, only those of other files, which it then gains."""
        records = []
        for file in sorted(set(self.path.glob(f"{_FITS}/*.safetensors")) - (known or set())):
            with _reading(file):
                documents, arrays = _read(file)
                for place, document in enumerate(documents):
                    own = {
                        n.split(".")[1]: a for n, a in arrays.items() if n.startswith(f"{place}.")
                    }
                    records.append(Record(**document, output=Output(**own) if own else None))
            if known is not None:
                known.add(file)
        # Where a failed fit was tried again with success, the success comes last.
        return sorted(records, key=lambda record: record.error is None)

    def store(self, records: Sequence[Record]) -> None:
        """Keep fits that were made together, all or none: apart, they would round differently."""
        for record in records:
            if hasattr(record.estimator, "result_"):
                try:
                    record.estimator.save(self.model_file(record.model))
                except InputError as error:
                    record.notes.append(f"The model was not saved: {error}")
        for failed in (False, True):
            if alike := [record for record in records if (record.error is not None) == failed]:
                self._write_records(alike, "-failed" * failed)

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
        from predlearn.studies.identity import first_difference

        stored = self.manifest()
        if reason := first_difference(stored["config"], identity["config"], "config"):
            raise InputError(f"{self.path} holds another config: {reason}. {_ELSEWHERE}")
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
        self.write(_PLAN, _packed(document, arrays))

    def _write_records(self, records: Sequence[Record], suffix: str) -> None:
        documents = [
            {name: value for name, value in vars(r).items() if name not in ("output", "estimator")}
            for r in records
        ]
        arrays = {
            f"{place}.{name}": array
            for place, record in enumerate(records)
            for name, array in (vars(record.output) if record.output else {}).items()
            if array is not None
        }
        first = records[0]
        stem = f"{_file_stem(first.model)}.{'all' if first.split < 0 else first.split}{suffix}"
        self.write(f"{_FITS}/{stem}.safetensors", _packed(documents, arrays))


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


def _packed(document: Any, arrays: dict[str, np.ndarray]) -> bytes:
    # safetensors would silently scramble a transposed array.
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, {_KEY: json.dumps(document, default=float)})


def _read(file: Path) -> tuple[Any, dict[str, Any]]:
    with safe_open(file, framework="numpy") as opened:
        arrays = {name: opened.get_tensor(name).copy() for name in list(opened.keys())}
        return json.loads(opened.metadata()[_KEY]), arrays


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        advice = " Delete it, and running the study again will make it anew."
        raise InputError(
            f"{file} is missing, damaged or not predlearn's ({error})."
            + (advice if file.name != _MANIFEST else "")
        ) from error
