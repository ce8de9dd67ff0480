"""Arithmetic with about 32 digits: a number is a pair of float64 tensors, ``high + low``."""

import torch
from torch import Tensor

Pair = tuple[Tensor, Tensor]


def exact_sum(a: Tensor, b: Tensor) -> Pair:
    """``a + b`` and its rounding error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _halves(a: Tensor) -> Pair:
    spread = a * (2.0**27 + 1)
    high = spread - (spread - a)
    return high, a - high


def exact_product(a: Tensor, b: Tensor) -> Pair:
    """``a * b`` and its rounding error."""
    high = a * b
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    return high, (((a1 * b1 - high) + a1 * b2) + a2 * b1) + a2 * b2


def add(a: Pair, b: Pair) -> Pair:
    """``a + b``."""
    high, low = exact_sum(a[0], b[0])
    return exact_sum(high, low + (a[1] + b[1]))


def multiply(a: Pair, b: Pair) -> Pair:
    """``a * b``."""
    high, low = exact_product(a[0], b[0])
    return high, low + (a[0] * b[1] + a[1] * b[0])


def total(a: Pair, dim: int) -> Pair:
    """The sum along ``dim``."""
    high, low = a
    if high.shape[dim] == 0:
        return high.sum(dim), low.sum(dim)
    # Rounded to a common grid that is coarse enough, the terms add up without any error.
    bound = 4 * high.shape[dim] * high.abs().amax(dim, keepdim=True)
    grid = torch.exp2(bound.clamp_min(1e-300).log2().ceil())
    coarse = (high + grid) - grid
    return exact_sum(coarse.sum(dim), ((high - coarse) + low).sum(dim))


def divide(a: Pair, b: Tensor) -> Pair:
    """``a / b``."""
    quotient = a[0] / b
    high, low = exact_product(quotient, b)
    return exact_sum(quotient, ((((a[0] - high) - low) + a[1]) / b).nan_to_num(0.0, 0.0, 0.0))
