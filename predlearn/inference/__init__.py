"""What a statistical model adds to a fit: errors, intervals, posteriors and new responses."""

from predlearn.inference.posterior import Posterior
from predlearn.inference.summary import Summary

__all__ = ["Posterior", "Summary"]
