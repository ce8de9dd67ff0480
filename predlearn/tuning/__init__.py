"""Settings that a fit chooses from its own training rows."""

from predlearn.tuning.scale import residual_deviation
from predlearn.tuning.strengths import Path, trace, tune_strengths

__all__ = ["Path", "residual_deviation", "trace", "tune_strengths"]
