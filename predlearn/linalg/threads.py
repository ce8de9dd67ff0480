"""How work meets the CPU's cores.

Tall matrices are processed in row blocks that stay in cache, one block to a core, with each
library held to one thread so that their pools cannot fight. The blocks depend on the matrix
alone, so a result does not depend on the number of cores.
"""

import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

_CPU_BLOCK = 2**19
_CUDA_BLOCK = 2**26


class _Lease:
    """The process's thread settings, borrowed by however many fits are running."""

    lock = threading.Lock()
    holders = 0
    cores = 1
    undo = ExitStack()
    #: Has an attribute ``known`` in each thread that has held the lease.
    thread = threading.local()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding the pools is slow, and only an import can add one."""
    return ThreadpoolController()


@functools.lru_cache(maxsize=1)
def _pool(process: int, cores: int) -> ThreadPoolExecutor:
    """Workers outlive a fit, as starting them costs more than a small one; a fork gets its own."""
    return ThreadPoolExecutor(cores, "predlearn")


@contextmanager
def single_threaded() -> Iterator[None]:
    """Hold torch and BLAS to one thread each, and lend the cores to ``map_blocks``."""
    with _Lease.lock:
        before = _own_threads()
        if _Lease.holders == 0:
            _Lease.cores = before
            # ``limit`` would also describe each library, which takes five times as long.
            for library in _blas().lib_controllers:
                if (threads := library.num_threads) != 1:
                    _Lease.undo.callback(library.set_num_threads, threads)
                    library.set_num_threads(1)
        _Lease.holders += 1
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _Lease.lock:
            _Lease.holders -= 1
            torch.set_num_threads(before)
            if _Lease.holders == 0:
                _Lease.undo.close()


def _own_threads() -> int:
    """A new thread takes torch's last setting in any thread, which may be another fit's 1."""
    count, known = torch.get_num_threads(), hasattr(_Lease.thread, "known")
    _Lease.thread.known = True
    if known or count > 1 or _Lease.cores == 1:
        return count
    if _Lease.holders:
        return _Lease.cores
    torch.init_num_threads()
    return torch.get_num_threads()


@contextmanager
def libraries_single_threaded() -> Iterator[None]:
    """``single_threaded``, and so is every OpenMP and BLAS library that has been loaded since."""
    libraries = _libraries(len(sys.modules))
    # OpenMP counts for each thread, and BLAS for the process.
    with single_threaded(), libraries.select(user_api="openmp").limit(limits=1):
        with _Lease.lock:
            _Lease.undo.enter_context(libraries.select(user_api="blas").limit(limits=1))
        yield


@contextmanager
def threads_for(size: int) -> Iterator[None]:
    """Give torch its cores back for a factorization of this order, if it is large."""
    before = torch.get_num_threads()
    torch.set_num_threads(_Lease.cores if _Lease.holders and size >= 700 else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def row_blocks(matrix: Tensor, least: int = 64, copied: bool = False) -> list[slice]:
    """Slices of nearly equal size that cover the rows of ``matrix``.

    Blocks that will be ``copied`` are smaller, so that the allocator reuses their memory.
    """
    rows, columns = matrix.shape
    entries = _CUDA_BLOCK if matrix.is_cuda else _CPU_BLOCK // (4 if copied else 1)
    count = -(-rows // max(least, entries // max(columns, 8)))
    count += count % 2 if count > 1 else 0
    size = max(1, -(-rows // max(count, 1)))
    return slices(max(rows, 1), size)


def slices(count: int, size: int) -> list[slice]:
    """Consecutive slices of this ``size`` that cover ``count`` items."""
    return [slice(start, start + size) for start in range(0, count, size)]


def map_blocks[T](visit: Callable[[slice], T], blocks: Sequence[slice], like: Tensor) -> list[T]:
    """``visit`` of each block, in order; side by side where ``like`` is on the CPU."""
    if len(blocks) == 1 or like.is_cuda:
        return list(map(visit, blocks))
    waiting, results = iter(list(enumerate(blocks))), {}

    def work() -> None:
        for place, block in waiting:
            results[place] = visit(block)

    def help_out() -> None:
        # Only now, under the lease: torch would hand this setting on to new threads.
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        _Lease.thread.known = True
        work()

    with single_threaded():
        pool = _pool(os.getpid(), _Lease.cores)
        helpers = [pool.submit(help_out) for _ in range(min(_Lease.cores, len(blocks)) - 1)]
        try:
            work()
        finally:
            deque(waiting, maxlen=0)
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
    return [results[place] for place in range(len(blocks))]


def sum_blocks(visit: Callable[[slice], Tensor], blocks: Sequence[slice], like: Tensor) -> Tensor:
    """The sum of ``visit`` over the blocks."""
    # Parts that all waited for the end would fragment the heap, up to the size of the matrix.
    step = max(12, 4 * _Lease.cores)
    runs = (map_blocks(visit, blocks[at : at + step], like) for at in range(0, len(blocks), step))
    return functools.reduce(Tensor.add_, chain.from_iterable(runs))
