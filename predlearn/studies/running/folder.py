"""The run folder. Every file in it is whole or absent, so a run may be killed at any moment."""

import hashlib
import json
import os
import platform
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from filelock import FileLock, Timeout

import predlearn
from predlearn.errors import DataWarning, InputError
from predlearn.files import write_atomically
from predlearn.studies.metrics import Output
from predlearn.studies.records import Plan, Record
from predlearn.studies.running.packing import (
    MANIFEST,
    check_record,
    checked_plan,
    packed,
    refusing_damage,
    require,
    unpacked,
)

FORMAT = 2
#: How the note on a fit begins whose model has no file.
NOT_SAVED = "The model was not saved"
_PLAN, _FITS, _MODELS = "plan.safetensors", "fits", "models"
_RETIRED, _MOVING = "retired", "moving.json"
_PACKAGES = ["torch", "lightning", "numpy", "scipy", "pandas", "scikit-learn"]
_ELSEWHERE = "Choose another folder (--out), or delete this one."


class Header(NamedTuple):
    """A file of fits, without its arrays."""

    file: Path
    #: The fields of each ``Record``.
    fits: list[dict[str, Any]]
    #: What ``store`` was told of their making.
    provenance: dict[str, Any]


@dataclass(frozen=True)
class RunFolder:
    """The files of one study. Its fits lie on shelves: 0 is shown, and the others are retired."""

    path: Path

    @contextmanager
    def claimed(self, identity: dict[str, Any]) -> Iterator[None]:
        """Hold the folder. It must be empty, or be idle and have the same data and splits."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"Cannot use {self.path} as a run folder: it is a file.")
        self.path.mkdir(parents=True, exist_ok=True)
        names = [p.name for p in self.path.iterdir() if not p.match(".*.partial")]
        if MANIFEST not in names and set(names) - {".lock"}:
            raise InputError(
                f"{self.path} holds files, but is not a predlearn run folder. Choose a new or "
                "empty folder (--out)."
            )
        with self.locked(".lock"):
            for lock in self.path.glob(".lock-*"):
                with self.locked(lock.name):
                    pass
            if (self.path / MANIFEST).exists():
                self._check_same(identity)
                manifest = self.manifest()
            else:
                manifest = {"format": None, "versions": _versions(), **identity}
            if manifest["config"] != identity["config"]:
                # The stamp, and fits that do not describe their model, refer to the first config.
                manifest.setdefault("first_config", manifest["config"])
            # Later formats only add fields, so a resumed folder keeps its older files.
            manifest |= {"format": FORMAT, "config": identity["config"]}
            self.write(MANIFEST, json.dumps(manifest, indent=1).encode())
            for folder in (self.path, self.path / _FITS, self.path / _MODELS):
                folder.mkdir(exist_ok=True)
                for partial in folder.glob(".*.partial"):
                    partial.unlink()
            self._finish_move()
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

    def write(self, name: str, content: bytes | Iterable[bytes]) -> None:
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
        file = self.path / MANIFEST
        if not file.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {MANIFEST}.")
        with refusing_damage(file):
            manifest = json.loads(file.read_bytes())
            if manifest["format"] > FORMAT:
                raise InputError(
                    f"{self.path} has format {manifest['format']}; this version reads formats up "
                    f"to {FORMAT}. Upgrade predlearn."
                )
            kinds = {"format": int, "versions": dict, "data": dict, "splits": str, "config": dict}
            kinds |= {"first_config": dict} if "first_config" in manifest else {}
            for key, kind in kinds.items():
                require(isinstance(manifest[key], kind), key)
            require(manifest["format"] >= 1, "format")
            return {key: manifest[key] for key in kinds}

    @cached_property
    def _first_identity(self) -> list[Any]:
        stored = self.manifest()
        return [stored["data"], stored["splits"], stored.get("first_config", stored["config"])]

    @cached_property
    def _stamp(self) -> str:
        """Marks the study's own files, so that one copied from another run is never mixed in."""
        return hashlib.sha256(json.dumps(self._first_identity, sort_keys=True).encode()).hexdigest()

    def plan(self) -> Plan:
        """The study's rows and splits."""
        with refusing_damage(self.path / _PLAN):
            document, arrays, _ = unpacked(self.path / _PLAN, self._stamp)
            tests = [arrays.pop(f"test.{split}") for split in range(len(document["train_sizes"]))]
            return checked_plan(Plan(**document, **arrays, tests=tests))

    def records(self, known: set[Path] | None = None) -> list[Record]:
        """The finished fits; with ``known``, only those of other files, which it then gains."""
        files = self._fit_files() - (known or set())
        records, plan = [], self.plan() if files else None
        deciding = plan and next(iter(plan.metrics()))
        for file in sorted(files):
            with refusing_damage(file):
                documents, arrays, _ = unpacked(file, self._stamp)
                for place, document in enumerate(documents):
                    names = [name for name in arrays if name.startswith(f"{place}.")]
                    own = {name.split(".")[1]: arrays[name] for name in names}
                    document["fitted"] = own.pop("fitted", None)
                    # The fit may be from when another metric decided.
                    if deciding in document.get("train_scores", {}):
                        document["train"] = document["train_scores"][deciding]
                    records.append(Record(**document, output=Output(**own) if own else None))
                    check_record(records[-1], plan)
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

    def shelved(self) -> dict[tuple[int, str], list[Header]]:
        """The files of fits, by shelf and model."""
        found: dict[tuple[int, str], list[Header]] = {}
        for shelf in self._shelves():
            for header in self._headers(shelf):
                found.setdefault((shelf, header.fits[0]["model"]), []).append(header)
        return found

    def retire(self, model: str) -> int:
        """Move the fits and the file of ``model`` to a new shelf, whose number is returned."""
        shelf = max(self._shelves()) + 1
        self._move(0, model, shelf, model)
        return shelf

    def recall(self, shelf: int, model: str, name: str) -> None:
        """Show a retired ``model`` again, as ``name``."""
        self._move(shelf, model, 0, name)

    def _move(self, *move: int | str) -> None:
        # The intent is written first, so that the next run ends a move that was killed.
        self.write(_MOVING, json.dumps(move).encode())
        self._finish_move()

    def _finish_move(self) -> None:
        if not (intent := self.path / _MOVING).exists():
            return
        with refusing_damage(intent):
            source, model, target, name = json.loads(intent.read_bytes())
            old, new = self.model_file(model, int(source)), self.model_file(name, int(target))
        for part in (_FITS, _MODELS):
            (self._shelf(target) / part).mkdir(parents=True, exist_ok=True)
        for file, fits, provenance in self._headers(source):
            if fits[0]["model"] != model:
                continue
            moved = self._shelf(target) / _fit_file(name, fits[0]["split"])
            if name == model:
                file.replace(moved)
                continue
            with refusing_damage(file):
                _, arrays, _ = unpacked(file, self._stamp)
            renamed = [fit | {"model": name} for fit in fits]
            content = packed(renamed, arrays, self._stamp, provenance=json.dumps(provenance))
            write_atomically(moved, content)
            file.unlink()
        if old.is_file():
            old.replace(new)
        if source:
            _remove_if_empty(self._shelf(source))
        intent.unlink()

    def _shelves(self) -> list[int]:
        names = [folder.name for folder in self.path.glob(f"{_RETIRED}/*")]
        return sorted({0, *(int(name) for name in names if name.isdecimal())})

    def _shelf(self, shelf: int) -> Path:
        return self.path / _RETIRED / str(int(shelf)) if shelf else self.path

    def forget(self, model: str, split: int) -> None:
        """Remove the file of ``model`` and its fit on ``split``."""
        for file, fits, _ in self._headers():
            if any((fit["model"], fit["split"]) == (model, split) for fit in fits):
                file.unlink()
        if self.model_file(model).is_file():
            self.model_file(model).unlink()

    def _fit_files(self, shelf: int = 0) -> set[Path]:
        # macOS leaves files such as ._ols.0.safetensors in copies of a folder.
        return set(self._shelf(shelf).glob(f"{_FITS}/[!.]*.safetensors"))

    def _headers(self, shelf: int = 0) -> Iterator[Header]:
        for file in sorted(self._fit_files(shelf)):
            with refusing_damage(file):
                fits, _, provenance = unpacked(file, self._stamp, with_arrays=False)
                require(fits and all(isinstance(fit["split"], int) for fit in fits), "fits")
                require(isinstance(fits[0]["model"], str), "model")
                if "model" not in provenance:
                    # It is from before studies grew. A baseline has no description.
                    first = self._first_identity[-1]
                    model = first["models"].get(fits[0]["model"])
                    provenance |= {"model": model, "metric": first["metric"]}
            yield Header(file, fits, provenance)

    def forget_failures(self) -> None:
        """Remove the records of failed fits, which are about to be tried again."""
        for file in self.path.glob(f"{_FITS}/*-failed.safetensors"):
            file.unlink()

    def model_file(self, name: str, shelf: int = 0) -> Path:
        """Where the model ``name`` is saved."""
        return self._shelf(shelf) / _MODELS / f"{file_stem(name)}.safetensors"

    def discard(self) -> None:
        """Remove a study that never got a result, so that it does not block the corrected one."""
        if self._shelves() != [0]:
            return
        own = [self.path / name for name in ("config.yaml", _PLAN, MANIFEST, ".lock")]
        for file in [*self.path.glob(f"{_FITS}/*.safetensors"), *own]:
            file.unlink(missing_ok=True)
        _remove_if_empty(self.path)

    def _check_same(self, identity: dict[str, Any]) -> None:
        from predlearn.studies.running.identity import first_difference

        stored = self.manifest()
        configs = stored["config"], identity["config"]
        there, here = ({key: config.get(key) for key in ("split", "seed")} for config in configs)
        if reason := first_difference(there, here, "config"):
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

    def write_plan(self, plan: Plan) -> None:
        """Replace the plan. It must name every model whose fits are shown."""
        arrays = {n: v for n, v in vars(plan).items() if isinstance(v, np.ndarray)}
        document = {n: v for n, v in vars(plan).items() if n not in arrays and n != "tests"}
        arrays |= {f"test.{split}": rows for split, rows in enumerate(plan.tests)}
        self.write(_PLAN, packed(document, arrays, self._stamp))

    def _write_records(self, records: Sequence[Record], suffix: str, provenance: Any) -> None:
        apart = ("output", "fitted", "estimator")
        documents = [{n: v for n, v in vars(r).items() if n not in apart} for r in records]
        arrays = {
            f"{place}.{name}": array
            for place, record in enumerate(records)
            for part in (vars(record.output) if record.output else {}, {"fitted": record.fitted})
            for name, array in part.items()
            if array is not None
        }
        content = packed(documents, arrays, self._stamp, provenance=json.dumps(provenance))
        self.write(_fit_file(records[0].model, records[0].split, suffix), content)


def _fit_file(model: str, split: int, suffix: str = "") -> str:
    return f"{_FITS}/{file_stem(model)}.{'all' if split < 0 else split}{suffix}.safetensors"


def _remove_if_empty(shelf: Path) -> None:
    for folder in (shelf / _FITS, shelf / _MODELS, shelf / _RETIRED, shelf):
        with suppress(OSError):
            folder.rmdir()


def file_stem(name: str) -> str:
    """``name`` with whatever a file system could misread spelled as %XX."""
    stem = "".join(c if c.isalnum() else quote(c, " []=,+()", errors="replace") for c in name)
    stem = f"%2E{stem[1:]}" if stem.startswith(".") else stem
    if len(os.fsencode(stem)) > 150:
        stem = f"{stem[:35]}-{hashlib.sha256(stem.encode()).hexdigest()[:12]}"
    return stem


def _versions() -> dict[str, str]:
    own = {"predlearn": predlearn.__version__, "python": platform.python_version()}
    return own | {package: metadata.version(package) for package in _PACKAGES}
