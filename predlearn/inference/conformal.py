"""Prediction intervals from the residuals of rows that a fit did not see."""

import math

from torch import Tensor

from predlearn.errors import InputError, check_number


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
