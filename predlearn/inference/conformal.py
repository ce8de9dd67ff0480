"""Prediction intervals from the residuals of rows that a fit did not see."""

import math

import torch
from torch import Tensor

from predlearn.errors import InputError, check_number

_MARKED_ROWS = 2048
#: The share of training rows that passes for duplicates in the data.
_TOLERATED = 0.2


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
    """The number of training rows, then hashes of some, by which they can be recognized later."""
    count = min(_MARKED_ROWS, max(32, 2**15 // x[0].numel()))
    rows = slice(None, None, -(-len(y) // count))
    return torch.cat([torch.tensor([len(y)]), _hashes(x[rows], y[rows])])


def refuse_training_rows(marks: Tensor, x: Tensor, y: Tensor, purpose: str) -> None:
    """Raise if clearly more of these rows are training rows than chance repeats would explain."""
    size, marked = max(1, 2**20 // x[0].numel()), marks[1:]
    hashes = torch.cat(
        [_hashes(*block) for block in zip(x.split(size), y.split(size), strict=True)]
    )
    # By Good and Turing, a new row repeats a marked one as often as those repeat each other.
    chance = _repeated_share(marked)
    excess = float(torch.isin(hashes, marked).double().mean()) - chance
    noise = math.sqrt((chance + 1 / len(marked)) * (1 / len(hashes) + 2 / len(marked)))
    share = len(marked) / float(marks[0])
    # Of a large table few rows are marked, so even a whole copy of it has little excess.
    found = float(torch.isin(marked, hashes).double().mean())
    copied = len(marked) >= 8 and found > _repeated_share(hashes) + 0.5
    if copied or excess > max(_TOLERATED * share, 4 * noise, 3.5 / len(hashes)):
        raise InputError(
            f"Many of these rows are training rows, whose errors are too small. {purpose} needs "
            "rows that the fit did not see: hold some out before fitting."
        )


def _repeated_share(hashes: Tensor) -> float:
    return 1 - float((hashes.unique(return_counts=True)[1] == 1).sum()) / len(hashes)


def _hashes(x: Tensor, y: Tensor) -> Tensor:
    bits = torch.cat([x.flatten(1).double(), y.double().unsqueeze(1)], dim=1).view(torch.int64)
    odd = torch.arange(1, 2 * bits.shape[1], 2) * 0x2545F4914F6CDD1D
    # Round numbers differ in their top bits alone, which multiplying would push out.
    mixed = (bits ^ (bits >> 32)) * odd
    return (mixed ^ (mixed >> 29)).sum(1)
