"""Writing a file so that it is either whole or untouched."""

import os
import uuid
from pathlib import Path

from predlearn.errors import InputError


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace ``path`` with ``content`` in one step."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it exists and is not a regular file.")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
