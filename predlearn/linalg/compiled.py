"""Loops compiled by numba. Import a module that uses this only when one of its loops is to run."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast, overload

import numba


@overload
def compiled[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def compiled[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]: ...
def compiled(function: Any = None, /, **options: Any) -> Any:
    """``numba.njit`` without Python's lock, and with the machine code kept on disk if it can be.

    numba tries the package's folder and then the user's cache. If it may write to neither, each
    process compiles for itself.
    """
    if function is None:
        return partial(compiled, **options)
    try:
        return cast(Any, numba.njit(cache=True, nogil=True, **options))(function)
    except RuntimeError:
        return cast(Any, numba.njit(nogil=True, **options))(function)
