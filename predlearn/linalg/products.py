"""Products and factors. This module alone knows which BLAS runs one."""

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dtrtri
from torch import Tensor

from predlearn.linalg.threads import map_blocks


def product(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right``. NumPy's BLAS is faster on the CPU, and halves the work of ``a.T @ a``."""
    if left.is_cuda or left.numel() < 20_000:
        return left @ right
    # A trial step may overflow, which its line search notices. torch does not warn of it either.
    with np.errstate(all="ignore"):
        return _by_numpy(left, right)


def _by_numpy(left: Tensor, right: Tensor) -> Tensor:
    a, b = left.numpy(), right.numpy()
    if b.ndim == 1 or b.shape[1] == 1:
        return torch.from_numpy(_times_vector(a, b.reshape(-1)).reshape(len(a), *b.shape[1:]))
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
    sums = np.vecdot(a, a) if lines.stride(1) == 1 else np.einsum("ij,ij->i", a, a)
    return torch.from_numpy(sums)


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
