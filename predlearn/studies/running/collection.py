"""A folder of run folders: one for each dataset of a suite, or each size of a learning curve."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from predlearn.errors import InputError
from predlearn.studies.planning.config import dump_config
from predlearn.studies.running.folder import RunFolder, file_stem
from predlearn.studies.running.packing import refusing_damage, require

FORMAT = 1
_MEMBERS = {"suite": "datasets", "curve": "sizes"}


@dataclass(frozen=True)
class Collection:
    """The folder at ``path``. Its ``kind`` is "suite" or "curve"."""

    path: Path
    kind: str

    @classmethod
    def at(cls, path: Any, kind: str) -> Self:
        """The folder at a path as the user wrote it."""
        return cls(Path(path).expanduser().absolute(), kind)

    @property
    def index(self) -> Path:
        """The file that lists the members."""
        return self.path / f"{self.kind}.json"

    def member(self, name: str) -> Path:
        """The run folder of ``name``, which lies inside this one whatever the name."""
        return self.path / _MEMBERS[self.kind] / file_stem(name)

    @contextmanager
    def claimed(self, config: Mapping[str, Any] | None) -> Iterator[None]:
        """Hold the folder. It must be empty, or be of this kind and idle."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"Cannot use {self.path} as a folder: it is a file.")
        self.path.mkdir(parents=True, exist_ok=True)
        names = {file.name for file in self.path.iterdir() if not file.match(".*.partial")}
        if self.index.name not in names and names - {".lock"}:
            raise InputError(
                f"{self.path} holds files, but not those of a {self.kind}. Choose a new or empty "
                "folder (--out)."
            )
        with RunFolder(self.path).locked(".lock"):
            earlier = {}
            if self.index.exists():
                self.read()
                kept = names & {self.index.name, "config.yaml"}
                earlier = {name: (self.path / name).read_bytes() for name in kept}
            else:
                self.list_members({})
            if config is not None:
                self.write("config.yaml", dump_config(config))
            try:
                yield
            except InputError:
                # A run that is refused leaves the finished one as it was.
                for name, content in earlier.items():
                    self.write(name, content)
                raise

    def write(self, name: str, content: bytes) -> None:
        """Replace one file of the folder."""
        RunFolder(self.path).write(name, content)

    def list_members(self, errors: Mapping[str, str | None], **further: Any) -> None:
        """Store the members that are shown, each with the error that stopped it, if any."""
        document = {"format": FORMAT, "members": dict(errors), **further}
        self.write(self.index.name, json.dumps(document, indent=1).encode())

    def read(self) -> dict[str, Any]:
        """What ``list_members`` stored."""
        if not self.index.is_file():
            raise InputError(f"{self.path} holds no {self.kind}: it has no {self.index.name}.")
        with refusing_damage(self.index):
            document = json.loads(self.index.read_bytes())
            if document["format"] > FORMAT:
                raise InputError(f"{self.path} has a newer format. Upgrade predlearn.")
            members = document["members"].items()
            require(all(name and isinstance(e, str | None) for name, e in members), "members")
        return dict(document)

    def retired(self) -> int:
        """How many members were run here, and are no longer shown."""
        shown = set(map(self.member, self.read()["members"]))
        return len(
            {run.parent for run in self.path.glob(f"{_MEMBERS[self.kind]}/*/run.json")} - shown
        )
