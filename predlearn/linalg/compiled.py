"""Loops compiled by numba. Import a module that uses this only when one of its loops is to run."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast, overload

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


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


def _prefetch(context: Any, array: Any, index: Any) -> Any:
    """In a compiled loop, start to load the entry at a flat ``index``, even out of range."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        place = context.cast(builder, arguments[1], signature.args[1], numba.intp)
        pointer, number = cgutils.voidptr_t, ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(builder.gep(data, [place]), pointer)
        # For reading, into every level of the data cache.
        builder.call(function, [address, number(0), number(3), number(1)])

    return numba.void(array, index), generate


prefetch = cast(Callable[[Any, Any], None], intrinsic(_prefetch))
