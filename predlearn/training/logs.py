"""The names under which a study's fits are logged. Importing this does not import Lightning."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LONGEST = 60
_names: ContextVar[tuple[str, ...]] = ContextVar("names", default=())


@contextmanager
def logged_as(*names: str) -> Iterator[None]:
    """Meanwhile, logs go into these nested folders of the solver's log folder."""
    token = _names.set(names)
    try:
        yield
    finally:
        _names.reset(token)


def subfolder() -> str:
    """The folder for a fit that starts now. A name cannot lead out of the log folder."""
    return os.sep.join(re.sub(r"^\.|[^\w.=,+\[\]()-]", "_", n)[:_LONGEST] for n in _names.get())
