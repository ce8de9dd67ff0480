"""New responses: how precise they are, and drawing them from a fitted model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from predlearn.data.inputs import as_numbers
from predlearn.errors import InputError


def precisions(sample_weight: Any, rows: int, typical: float) -> Tensor:
    """The weights (rows,) of new responses: one number, one for each, or else ``typical``."""
    given = typical if sample_weight is None else sample_weight
    given = given.detach().cpu().double() if isinstance(given, Tensor) else given
    weight = as_numbers(np.asarray(given).ravel(), "sample_weight")
    if len(weight) not in (1, rows):
        raise InputError(f"X has {rows} rows but sample_weight has {len(weight)}.")
    if (weight <= 0).any():
        raise InputError("The sample_weight of a new response must be above 0.")
    return torch.from_numpy(weight).expand(rows)


def draw_classes(chances: np.ndarray, draws: int, random: np.random.Generator) -> np.ndarray:
    """Class indices (draws, n) for probabilities (n, classes)."""
    uniform, drawn = random.random((draws, len(chances))), np.zeros((draws, len(chances)), int)
    for threshold in chances.cumsum(1).T[:-1]:
        drawn += uniform >= threshold
    return drawn
