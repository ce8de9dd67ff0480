"""Prediction intervals from the residuals of rows that a fit did not see."""

import math

import torch
from scipy import special
from torch import Tensor

from predlearn.errors import InputError, check_number

#: The shares of training rows that pass for duplicates: in any table, and in one that has many.
_STRAYS, _COPIES = 0.005, 0.2
#: The chance of refusing rows that only repeat training rows by chance.
_FALSE_ALARM = 1e-4
#: Entries up to which rows are hashed during the fit, before the caller can change them.
_AT_ONCE = 2**15


def conformal_half_width(residuals: Tensor, level: float) -> float:
    """The size that a new residual stays within, given the sorted sizes (n,) of earlier ones."""
    check_number("level", level, below=1.0)
    rank = math.ceil(level * (len(residuals) + 1) - 1e-9)
    if rank > len(residuals):
        raise InputError(
            f"A level of {level:g} needs {math.ceil(level / (1 - level) - 1e-9)} calibration rows, "
            f"but there were {len(residuals)}."
        )
    return float(residuals[rank - 1])


class Marks:
    """A hash of every training row, by which it can be recognized later.

    Hashing a large table would slow its fit, so that waits until the hashes are needed or stored.
    """

    def __init__(self, rows: tuple[Tensor, Tensor] | None, hashes: Tensor | None = None) -> None:
        self.rows, self._hashes = rows, hashes

    def hashes(self) -> Tensor:
        """The hashes (n,), in no order. The rows are let go."""
        if (rows := self.rows) is not None:
            hashes = _hashes(*rows) if self._hashes is None else self._hashes
            self._hashes, self.rows = hashes.sort().values, None
        assert self._hashes is not None
        return self._hashes

    def __getstate__(self) -> dict[str, Tensor | None]:
        return {"_hashes": self.hashes(), "rows": None}

    def __deepcopy__(self, memo: dict) -> "Marks":
        return self


def training_marks(x: Tensor, y: Tensor) -> Marks:
    """What recognizes these rows later."""
    return Marks((x, y), _hashes(x, y) if x.numel() <= _AT_ONCE else None)


def refuse_training_rows(marks: Marks, x: Tensor, y: Tensor, purpose: str) -> None:
    """Raise if clearly more of these rows are training rows than chance repeats would explain."""
    marked, hashes = marks.hashes(), _hashes(x, y)
    matches = int(torch.isin(hashes, marked).sum())
    if not matches:
        return
    # By Good and Turing, a new row repeats a training row as often as those repeat each other.
    chance = _repeated_share(marked)
    chance += 3 * math.sqrt(2 * chance * (1 - chance) / len(marked)) + 3 / len(marked)
    if chance > _COPIES and _never_meet_by_chance(marked, x, y):
        chance = _COPIES
    unlikely = special.bdtrc(matches - 1, len(hashes), min(1.0, chance + _STRAYS)) < _FALSE_ALARM
    # This also finds a whole table of which only a sample was marked, as in the first format.
    found = float(torch.isin(marked, hashes).double().mean())
    if unlikely or (len(marked) >= 8 and found > _repeated_share(hashes) + 0.5):
        raise InputError(
            f"{matches} of these {len(hashes)} rows are training rows, whose errors are too small. "
            f"{purpose} needs rows that the fit did not see: hold some out before fitting, with "
            "all copies of a row on one side."
        )


def _never_meet_by_chance(marked: Tensor, x: Tensor, y: Tensor) -> bool:
    """Whether rows with each other's targets match no training row, so that repeats are copies."""
    other = y[torch.randperm(len(y), generator=torch.Generator().manual_seed(0))]
    decoys = torch.isin(_hashes(x, other), marked)[other != y]
    return len(y.unique()) >= max(10, len(y) / 10) and bool(decoys.double().mean() < _STRAYS)


def _repeated_share(hashes: Tensor) -> float:
    return 1 - float((hashes.unique(return_counts=True)[1] == 1).sum()) / len(hashes)


def _hashes(x: Tensor, y: Tensor) -> Tensor:
    """32 bits for each row, which keeps a model file small and is still rarely shared by chance."""
    size, parts = max(1, 2**16 // x[0].numel()), []
    odd = torch.arange(1, 2 * x[0].numel() + 2, 2) * 0x2545F4914F6CDD1D
    for block, target in zip(x.split(size), y.split(size), strict=True):
        bits = torch.cat([block.flatten(1).double(), target.double()[:, None]], 1).view(torch.int64)
        # Round numbers differ in their top bits alone, which multiplying would push out.
        mixed = (bits ^ (bits >> 32)) * odd
        parts.append((mixed ^ (mixed >> 29)).sum(1).int())
    return torch.cat(parts)
