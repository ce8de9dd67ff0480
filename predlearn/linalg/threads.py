"""How work meets the CPU's cores. This module alone knows which BLAS runs a product.

Tall matrices are processed in row blocks that stay in cache, one block to a core, with each
library held to one thread so that their pools cannot fight. The blocks depend on the matrix
alone, so a result does not depend on the number of cores.
"""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dtrtri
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


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.lru_cache(maxsize=1)
def _pool(process: int, cores: int) -> ThreadPoolExecutor:
    """Workers outlive a fit, as starting them costs more than a small one; a fork gets its own."""
    return ThreadPoolExecutor(cores, "predlearn", torch.set_num_threads, (1,))


@contextmanager
def single_threaded() -> Iterator[None]:
    """Hold torch and BLAS to one thread each, and lend the cores to ``map_blocks``."""
    with _Lease.lock:
        if _Lease.holders == 0:
            _Lease.cores = torch.get_num_threads()
            _Lease.undo.enter_context(_blas().limit(limits=1))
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


def row_blocks(matrix: Tensor, least: int = 64, copied: bool = False) -> list[slice]:
    """Slices of nearly equal size that cover the rows of ``matrix``.

    Blocks that will be ``copied`` are smaller, so that the allocator reuses their memory.
    """
    rows, columns = matrix.shape
    entries = _CUDA_BLOCK if matrix.is_cuda else _CPU_BLOCK // (4 if copied else 1)
    count = -(-rows // max(least, entries // max(columns, 8)))
    count += count % 2 if count > 1 else 0
    size = max(1, -(-rows // max(count, 1)))
    return [slice(start, start + size) for start in range(0, max(rows, 1), size)]


def map_blocks(visit: Callable[[slice], T], blocks: Sequence[slice], like: Tensor) -> list[T]:
    """``visit`` of each block, in order; side by side where ``like`` is on the CPU."""
    if len(blocks) == 1 or like.is_cuda:
        return list(map(visit, blocks))
    waiting, results = iter(list(enumerate(blocks))), {}

    def work() -> None:
        for place, block in waiting:
            results[place] = visit(block)

    with single_threaded():
        pool = _pool(os.getpid(), _Lease.cores)
        helpers = [pool.submit(work) for _ in range(min(_Lease.cores, len(blocks)) - 1)]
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
    return functools.reduce(Tensor.add_, map_blocks(visit, blocks, like))


def product(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right``. NumPy's BLAS is faster on the CPU, and halves the work of ``a.T @ a``."""
    if left.is_cuda or left.numel() < 20_000:
        return left @ right
    if right.ndim == 2 and right.shape[1] == 1:
        return torch.from_numpy(_times_vector(left.numpy(), right.numpy()[:, 0])[:, None])
    a, b = left.numpy(), right.numpy()
    if b.ndim == 1:
        return torch.from_numpy(_times_vector(a, b))
    if min(len(a), b.shape[1]) >= 256 and a.size * b.shape[1] >= 2**29:
        return torch.from_numpy(_in_pieces(a, b, left))
    # With few columns, the result is made column by column: later sums over them are faster.
    return torch.from_numpy((b.T @ a.T).T if 8 * b.shape[1] < len(a) else a @ b)


def _in_pieces(a: np.ndarray, b: np.ndarray, like: Tensor) -> np.ndarray:
    """A large ``a @ b``, as pieces that the cores can share."""
    result = np.empty((len(a), b.shape[1]), np.result_type(a, b))
    top, bottom, whole = slice(len(a) // 2), slice(len(a) // 2, None), slice(None)
    symmetric = a.__array_interface__ == b.T.__array_interface__
    pieces = [(top, whole), (bottom, whole)]
    if symmetric:
        pieces = [(top, bottom), (top, top), (bottom, bottom)]

    def fill(place: slice) -> None:
        [(rows, columns)] = pieces[place]
        np.matmul(a[rows], b[:, columns], out=result[rows, columns])

    map_blocks(fill, [slice(at, at + 1) for at in range(len(pieces))], like)
    if symmetric:
        result[bottom, top] = result[top, bottom].T
    return result


def _times_vector(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.flags.c_contiguous and a.shape[1] >= 24 and len(a) > 500:
        # Row by row, memory is read as one stream, which is twice as fast as BLAS's several.
        return np.vecdot(a, b)
    # For a short result only dot lets other threads run, but it would copy a strided matrix.
    return np.dot(a, b) if a.flags.forc else a @ b


def sums_of_squares(block: Tensor, dim: int, weight: Tensor | None = None) -> Tensor:
    """The weighted sums of ``block ** 2`` along ``dim``; on the CPU, without a copy."""
    lines = block.T if dim == 0 else block
    if block.is_cuda:
        return lines.square().sum(1) if weight is None else lines.square() @ weight
    a = lines.numpy()
    if weight is not None:
        # Squares are made a few lines at a time, so that they stay in cache.
        size, scale = max(1, 2**16 // max(1, a.shape[1])), weight.numpy()
        if lines.stride(1) != 1 or size < 16:
            return torch.from_numpy(np.einsum("ij,ij,j->i", a, a, scale))
        parts = [np.dot(np.square(a[at : at + size]), scale) for at in range(0, len(a) or 1, size)]
        return torch.from_numpy(np.concatenate(parts))
    return torch.from_numpy(
        np.vecdot(a, a) if lines.stride(1) == 1 else np.einsum("ij,ij->i", a, a)
    )


def cholesky(matrix: Tensor) -> Tensor | None:
    """The lower factor, or None if there is none. ``matrix`` is symmetric, and is used up."""
    if matrix.is_cuda or matrix.ndim > 2 or len(matrix) < 64:
        lower, failed = torch.linalg.cholesky_ex(matrix)
        return None if failed.any() else lower
    factor, failed = dpotrf(matrix.numpy().T, lower=1, overwrite_a=1)
    return None if failed or not np.isfinite(factor[-1, -1]) else torch.from_numpy(factor)


def triangular_inverse(lower: Tensor) -> Tensor:
    """The inverse of a lower triangle, in a third of the work of solving for the identity."""
    if lower.is_cuda or len(lower) < 64:
        identity = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)
        return torch.linalg.solve_triangular(lower, identity, upper=False)
    return torch.from_numpy(dtrtri(lower.numpy(), lower=1)[0])


def is_even(weight: Tensor) -> bool:
    """Whether all weights are the same."""
    lightest, heaviest = weight.aminmax()
    return bool(lightest == heaviest)
