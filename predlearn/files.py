"""Writing a file so that it is either whole or untouched, and seeing which files a fit reads."""

import functools
import hashlib
import inspect
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from predlearn.errors import InputError

#: Files there belong to the system or to a package, and not to a study.
_NOT_DATA = ("/proc/", "/sys/", "/etc/", "site-packages", "dist-packages", "__pycache__")
_watch = threading.local()


def write_atomically(path: str | os.PathLike[str], content: bytes | Iterable[bytes]) -> None:
    """Replace ``path`` with ``content``, which may come in pieces, in one step."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it exists and is not a regular file.")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def hash_file(path: str | os.PathLike[str]) -> str | None:
    """The SHA-256 of a regular file, or None if there is none to read."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_installed_module(name: str, file: str | None = None) -> bool:
    """Whether the module ``name`` belongs to Python, predlearn or an installed package.

    A package that has not been imported needs its ``file``.
    """
    package = name.partition(".")[0]
    if package in ("__main__", "__mp_main__"):
        return False
    file = file or str(getattr(sys.modules.get(package), "__file__", None))
    if package in sys.stdlib_module_names:
        return file.startswith(("None", "built-in", "frozen", os.path.dirname(os.__file__)))
    return package == "predlearn" or "site-packages" in file or "dist-packages" in file


def with_files_read[T](work: Callable[[], T]) -> tuple[T, dict[str, str | None]]:
    """The result of ``work``, and the hash of each file that the user's code only read in it."""
    _listen()
    read: set[str] = set()
    written: set[str] = set()
    before = getattr(_watch, "opened", None)
    _watch.opened = inspect.currentframe(), read, written
    try:
        result = work()
    finally:
        _watch.opened = before
    return result, {path: hash_file(path) for path in sorted(read - written)}


@functools.cache
def _listen() -> None:
    """Python cannot remove an audit hook, so there is one, which is idle between fits."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not getattr(_watch, "opened", None) or isinstance(arguments[0], int):
        return
    (start, read, written), path = _watch.opened, os.fsdecode(arguments[0])
    if arguments[2] & (os.O_WRONLY | os.O_RDWR):
        written.add(path)
    elif not path.endswith(".py") and not any(part in path for part in _NOT_DATA):
        frame = inspect.currentframe()
        while frame is not None and frame is not start:
            if not is_installed_module(str(frame.f_globals.get("__name__"))):
                read.add(path)
            frame = frame.f_back
