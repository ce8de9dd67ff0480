"""Prediction intervals from the residuals of rows that a fit did not see."""

import math

import torch
from torch import Tensor

from predlearn.errors import InputError, check_number

_MARKED_ROWS = 64


def conformal_reach(residuals: Tensor, level: float) -> float:
    """The size that a new residual stays within, given the sorted sizes (n,) of earlier ones."""
    check_number("level", level, below=1.0)
    rank = math.ceil(level * (len(residuals) + 1) - 1e-9)
    if rank > len(residuals):
        raise InputError(
            f"A level of {level:g} needs {math.ceil(level / (1 - level) - 1e-9)} calibration rows, "
            f"but there were {len(residuals)}."
        )
    return float(residuals[rank - 1])


def training_marks(x: Tensor, y: Tensor) -> Tensor:
    """Hashes of a few training rows, by which they can be recognized later."""
    rows = slice(None, None, 1 + len(y) // _MARKED_ROWS)
    return _hashes(x[rows], y[rows])


def refuse_training_rows(marks: Tensor, x: Tensor, y: Tensor, purpose: str) -> None:
    """Raise if these rows repeat the training rows much more often than they repeat each other."""
    size = max(1, 2**20 // x[0].numel())
    hashes = torch.cat(
        [_hashes(*block) for block in zip(x.split(size), y.split(size), strict=True)]
    )
    counts = hashes.unique(return_counts=True)[1]
    by_chance = 1 - float((counts == 1).sum()) / len(hashes)
    if len(marks) >= 8 and float(torch.isin(marks, hashes).double().mean()) > by_chance + 0.5:
        raise InputError(
            f"These rows include most of the training rows, whose errors are too small. {purpose} "
            "needs rows that the fit did not see: hold some out before fitting."
        )


def _hashes(x: Tensor, y: Tensor) -> Tensor:
    bits = torch.cat([x.flatten(1).double(), y.double().unsqueeze(1)], dim=1).view(torch.int64)
    odd = torch.arange(1, 2 * bits.shape[1], 2) * 0x2545F4914F6CDD1D
    # Round numbers differ in their top bits alone, which multiplying would push out.
    mixed = (bits ^ (bits >> 32)) * odd
    return (mixed ^ (mixed >> 29)).sum(1)
