"""How work meets the CPU's cores. This module alone knows which BLAS runs a product.

Tall matrices are processed in row blocks that stay in cache, one block to a core, with each
library held to one thread so that their pools cannot fight. The blocks depend on the matrix
alone, so a result does not depend on the number of cores.
"""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

T = TypeVar("T")

_CPU_BLOCK = 2**19
_CUDA_BLOCK = 2**26


class _Lease:
    """The process's thread settings, borrowed by however many fits are running."""

    lock = threading.Lock()
    holders = 0
    cores = 1
    undo = ExitStack()
    pool: ThreadPoolExecutor


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded() -> Iterator[None]:
    """Hold torch and BLAS to one thread each, and lend the cores to ``map_blocks``."""
    with _Lease.lock:
        if _Lease.holders == 0:
            _Lease.cores = torch.get_num_threads()
            _Lease.undo.enter_context(_blas().limit(limits=1))
            _Lease.pool = _Lease.undo.enter_context(ThreadPoolExecutor(_Lease.cores))
        _Lease.holders += 1
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        with _Lease.lock:
            _Lease.holders -= 1
            torch.set_num_threads(before if _Lease.holders else _Lease.cores)
            if _Lease.holders == 0:
                _Lease.undo.close()


@contextmanager
def threads_for(size: int) -> Iterator[None]:
    """Give torch its cores back for a factorization of this order, if it is large."""
    before = torch.get_num_threads()
    torch.set_num_threads(_Lease.cores if _Lease.holders and size >= 700 else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def row_blocks(matrix: Tensor, least: int = 64) -> list[slice]:
    """Slices of nearly equal size that cover the rows of ``matrix``."""
    rows, columns = matrix.shape
    entries = _CUDA_BLOCK if matrix.is_cuda else _CPU_BLOCK
    count = -(-rows // max(least, entries // max(columns, 8)))
    count += count % 2 if count > 1 else 0
    size = max(1, -(-rows // max(count, 1)))
    return [slice(start, start + size) for start in range(0, max(rows, 1), size)]


def map_blocks(visit: Callable[[slice], T], blocks: Sequence[slice], like: Tensor) -> Iterator[T]:
    """``visit`` of each block, in order; side by side where ``like`` is on the CPU."""
    if len(blocks) == 1 or like.is_cuda:
        yield from map(visit, blocks)
        return
    with single_threaded():
        yield from _Lease.pool.map(visit, blocks)


def sum_blocks(visit: Callable[[slice], Tensor], blocks: Sequence[slice], like: Tensor) -> Tensor:
    """The sum of ``visit`` over the blocks."""
    return functools.reduce(Tensor.add_, map_blocks(visit, blocks, like))


def product(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right``. NumPy's BLAS is faster on the CPU, and halves the work of ``a.T @ a``."""
    if left.is_cuda or left.numel() < 20_000:
        return left @ right
    return torch.from_numpy(left.numpy() @ right.numpy())


def column_squares(block: Tensor, weight: Tensor) -> Tensor:
    """The weighted sum of squares of each column of ``block``."""
    return product(block.square().T, weight)
