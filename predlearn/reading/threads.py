"""Work on several columns or images at once, where libraries let go of Python's lock."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

#: For smaller items, the threads would spend their time passing the lock.
_SMALLEST = 20_000


def in_threads[T, R](work: Callable[[T], R], items: Sequence[T], size: int) -> list[R]:
    """``work`` for each of the ``items``, of ``size`` rows or pixels, on Arrow's cores."""
    if size < _SMALLEST or min(len(items), pa.cpu_count()) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, items))
