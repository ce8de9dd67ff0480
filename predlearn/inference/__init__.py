"""What a statistical model adds to a fit: errors, intervals, posteriors and new responses."""

from predlearn.inference.evidence import Evidence, TrainingRows
from predlearn.inference.posterior import Posterior
from predlearn.inference.summary import Summary, summarize

__all__ = ["Evidence", "Posterior", "Summary", "TrainingRows", "summarize"]
