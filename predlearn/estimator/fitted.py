"""Everything that a fit learns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from predlearn.data.encoding import Encoder
from predlearn.hypotheses import FeatureMap, Hypothesis
from predlearn.losses import Loss
from predlearn.penalties import Sum
from predlearn.solvers import Result
from predlearn.tuning import Path


@dataclass(frozen=True)
class Fitted:
    """A predictor with its preprocessing, and how it came about."""

    hypothesis: Hypothesis
    loss: Loss
    penalty: Sum
    encoder: Encoder
    classes: np.ndarray | None
    result: Result
    path: Path | None = None
    rank: int | None = None
    edf: float | None = None

    @cached_property
    def coefficients(self) -> np.ndarray | None:
        """The intercept and the coefficients (1 + terms,), or one such row for each output."""
        if not isinstance(self.hypothesis, FeatureMap) or self.hypothesis.smoother:
            return None
        table = self.hypothesis.coefficients().T.squeeze(0).numpy()
        if self.loss.relative_scores and not self.penalty.terms():
            return table - table[0]
        if self.loss.relative_scores:
            table[:, 0] -= table[:, 0].mean()
        return table
