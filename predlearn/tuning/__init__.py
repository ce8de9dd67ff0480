"""Settings that a fit chooses from its own training rows."""

from predlearn.tuning.scale import residual_deviation
from predlearn.tuning.strengths import Path, cross_validate, trace

__all__ = ["Path", "cross_validate", "residual_deviation", "trace"]
