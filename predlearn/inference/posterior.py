"""Bayesian inference, with a quadratic penalty as the Gaussian prior."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.errors import InputError, check_integer
from predlearn.inference.evidence import Evidence
from predlearn.inference.facts import is_gaussian, shortfall
from predlearn.inference.responses import precisions
from predlearn.inference.tables import CoefficientRows, around, critical_value, score_deviations
from predlearn.losses import ClassLoss

_DRAWS = 4000


class Posterior:
    """The distribution of a model's parameters given its training rows.

    For the squared loss it is the conjugate one, a Student t with ``freedom`` degrees and the
    noise scale ``noise``; for another likelihood it is Laplace's normal approximation. The prior
    is Gaussian where there is a penalty, flat elsewhere, and flat in the logarithm of the noise.
    """

    def __init__(
        self, evidence: Evidence, classes: np.ndarray | None, encode: Callable[[Any], Tensor]
    ) -> None:
        self._evidence, self._classes, self._encode = evidence, classes, encode
        facts, loss = evidence.facts(), evidence.loss
        if (reason := _objection(evidence)) is not None:
            raise InputError(f"There is no posterior here: {reason}.")
        self.freedom, self.noise, variance = math.inf, math.nan, 1 / facts.rows
        if is_gaussian(loss):
            self.freedom = facts.rows - facts.free
            self.noise = math.sqrt(facts.objective * facts.weight_total / self.freedom)
            variance = 2 * facts.objective / self.freedom
        self._root = evidence.root("curvature") * math.sqrt(variance)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient's ``mean``, ``sd`` and credible interval, ``ci_low`` to ``ci_high``."""
        rows = self._rows()
        mean, scale = rows.estimates(), np.hypot.reduce(rows.of(self._root), axis=1, initial=0.0)
        reach = critical_value(level, self.freedom) * scale
        widening = 1 / math.sqrt(1 - 2 / self.freedom) if self.freedom > 2 else math.inf
        columns = {"sd": scale * widening, "ci_low": mean - reach, "ci_high": mean + reach}
        return pd.DataFrame({"mean": mean, **columns}, rows.index)

    def sample(self, draws: int = 1000, random_state: int | None = None) -> pd.DataFrame:
        """Draws of the coefficients, one in each row."""
        rows = self._rows()
        thetas = self._draw(check_integer("draws", draws), random_state)
        return pd.DataFrame(rows.of(thetas).T, columns=rows.index)

    def credible_interval(self, X: Any, level: float = 0.95) -> np.ndarray:
        """Low and high (n, 2) for the score, or for the positive class's probability.

        With more than two classes they are for each class's probability (n, classes, 2).
        """
        reach, loss = critical_value(level, self.freedom), self._evidence.loss
        if loss.outputs > 1:
            tails = torch.tensor([1 - level, 1 + level], dtype=torch.float64) / 2
            return self._over_draws(X, lambda chances: chances.quantile(tails, dim=1).movedim(0, 2))
        score, deviation = self._scores(X)
        bounds = around(score, reach * deviation)
        if not isinstance(loss, ClassLoss):
            return bounds
        return np.exp(np.asarray(loss.log_probabilities(torch.from_numpy(bounds)))[..., 1])

    def predict_interval(self, X: Any, level: float = 0.95, sample_weight: Any = 1) -> np.ndarray:
        """Low and high (n, 2) for a new response of this weight, under the squared loss."""
        if not is_gaussian(self._evidence.loss):
            raise InputError(
                "Predictive intervals need the squared loss; for classes, use predict_proba."
            )
        score, deviation = self._scores(X)
        noise = self.noise / precisions(sample_weight, len(score)).sqrt()
        return around(score, critical_value(level, self.freedom) * deviation.hypot(noise))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability (n, classes), averaged over the posterior."""
        if self._classes is None:
            raise InputError("predict_proba needs a classification loss.")
        return self._over_draws(X, lambda chances: chances.mean(1))

    def _rows(self) -> CoefficientRows:
        evidence = self._evidence
        if not evidence.hypothesis.has_coefficients:
            raise InputError("A smoother's coefficients mean nothing alone; use credible_interval.")
        penalized = evidence.facts().penalized
        return CoefficientRows(evidence.hypothesis, evidence.loss, penalized, self._classes)  # type: ignore[arg-type]

    def _scores(self, X: Any) -> tuple[Tensor, Tensor]:
        x, hypothesis = self._encode(X), self._evidence.hypothesis
        return hypothesis.scores(x), score_deviations(hypothesis, self._root, x)

    def _draw(self, draws: int, seed: int | None) -> Tensor:
        random = np.random.default_rng(seed)
        steps = random.standard_normal((self._root.shape[2], draws))
        if math.isfinite(self.freedom):
            steps /= np.sqrt(random.chisquare(self.freedom, draws) / self.freedom)
        center = self._evidence.hypothesis.theta.detach().unsqueeze(2)
        return center + self._root @ torch.from_numpy(steps)

    def _over_draws(self, X: Any, reduce: Callable[[Tensor], Tensor]) -> np.ndarray:
        """``reduce`` of the probabilities (rows, draws, classes), under fixed draws."""
        hypothesis, loss = self._evidence.hypothesis, self._evidence.loss
        assert isinstance(loss, ClassLoss)
        half = self._draw(_DRAWS // 2, 0).mT
        # With each draw comes its mirror image, which cancels most of the sampling error.
        thetas = torch.cat([half, 2 * hypothesis.theta.detach().unsqueeze(1) - half], dim=1)
        parts = []
        for block in self._encode(X).split(max(1, 256 // loss.outputs)):
            score = hypothesis.scores_at(thetas.flatten(1), block).unflatten(1, (_DRAWS, -1))
            parts.append(reduce(torch.as_tensor(loss.log_probabilities(score.squeeze(2))).exp()))
        return torch.cat(parts).numpy()


def _objection(evidence: Evidence) -> str | None:
    facts, loss, form = evidence.facts(), evidence.loss, evidence.penalty.form()
    if not (loss.likelihood or is_gaussian(loss)) or loss.smooth is False:
        return f"{loss} is no smooth likelihood, as the squared, logistic and probit losses are"
    if form is None or form.kinked:
        return "only ridge and roughness stand for a Gaussian prior"
    if evidence.selected:
        return "the columns were selected on these rows. Fit all of them with a ridge"
    if is_gaussian(loss) and facts.rows <= facts.free:
        return "there are too few rows for the unpenalized terms. Add a ridge"
    return shortfall(facts, loss)
