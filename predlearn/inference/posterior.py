"""Bayesian inference, with a quadratic penalty as the Gaussian prior."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.errors import FitWarning, InputError, check_integer
from predlearn.inference.evidence import Evidence
from predlearn.inference.facts import (
    Facts,
    is_gaussian,
    posterior_kind,
    posterior_scale,
    shortfall,
)
from predlearn.inference.responses import precisions
from predlearn.inference.tables import CoefficientRows, around, critical_value
from predlearn.inference.uncertainty import Errors, Uncertainty
from predlearn.losses import ClassLoss

_DRAWS = 4000


class Posterior:
    """The distribution of a model's parameters given its training rows.

    For the squared loss it is the conjugate one, a Student t with ``freedom`` degrees and the
    noise scale ``noise``; for another likelihood it is Laplace's normal approximation. The prior
    is Gaussian where there is a penalty, flat elsewhere, and flat in the logarithm of the noise.

    Where the rows contradict the likelihood, by clearly unequal noise or by unequal weights on
    classes, a sandwich replaces the inverse Hessian. ``cov`` names the one in use.
    """

    def __init__(
        self, evidence: Evidence, classes: np.ndarray | None, encode: Callable[[Any], Tensor]
    ) -> None:
        self._evidence, self._classes, self._encode = evidence, classes, encode
        facts, loss = evidence.facts(), evidence.loss
        if (reason := _objection(evidence) or _dependence(facts)) is not None:
            raise InputError(f"There is no posterior here: {reason}.")
        self.freedom, self.noise = math.inf, math.nan
        if is_gaussian(loss):
            self.freedom, self.noise = facts.rows - facts.free, noise_level(evidence)
        kind = posterior_kind(facts, loss)
        if kind != "curvature" and evidence.has(kind):
            self.cov, self._root = kind, evidence.root(kind)
        else:
            scale = math.sqrt(posterior_scale(facts, loss))
            self.cov, self._root = "classical", evidence.root("curvature") * scale
        self._uncertainty = Uncertainty(evidence, self.cov, root=self._root, freedom=self.freedom)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient's ``mean``, ``sd`` and credible interval, ``ci_low`` to ``ci_high``."""
        rows = self._rows()
        mean, (errors, _) = rows.estimates(), self._uncertainty.of_coefficients(rows)
        if (np.isnan(errors.se) & ~np.isnan(mean)).any():
            message = f"Some coefficients get no interval: {self._uncertainty.why_withheld()}"
            warnings.warn(message, FitWarning, stacklevel=2)
        half = errors.half_width(level)
        widening = 1 / math.sqrt(1 - 2 / self.freedom) if self.freedom > 2 else math.inf
        columns = {"sd": errors.se * widening, "ci_low": mean - half, "ci_high": mean + half}
        return pd.DataFrame({"mean": mean, **columns}, rows.index)

    def sample(self, draws: int = 1000, random_state: int | None = None) -> pd.DataFrame:
        """Draws of the coefficients, one in each row."""
        rows = self._rows()
        thetas = self._draw(check_integer("draws", draws), random_state)
        return pd.DataFrame(rows.of(thetas).T, columns=rows.index)

    def credible_interval(self, X: Any, level: float = 0.95) -> np.ndarray:
        """Low and high (n, 2) for the prediction, or for the positive class's probability.

        With more than two classes they are for each class's probability (n, classes, 2).
        """
        critical_value(level)
        loss = self._evidence.loss
        if loss.outputs > 1:
            tails = torch.tensor([1 - level, 1 + level], dtype=torch.float64) / 2
            return self._over_draws(X, lambda chances: chances.quantile(tails, dim=1).movedim(0, 2))
        score, errors = self._scores(X)
        if not isinstance(loss, ClassLoss):
            return around(score, errors.half_width(level), loss)
        bounds = torch.from_numpy(around(score, errors.half_width(level)))
        return np.exp(np.asarray(loss.log_probabilities(bounds))[..., 1])

    def predict_interval(
        self, X: Any, level: float = 0.95, sample_weight: Any = None
    ) -> np.ndarray:
        """Low and high (n, 2) for a new response, under the squared loss.

        Its ``sample_weight`` is by default the mean of the training weights.
        """
        if not is_gaussian(self._evidence.loss):
            raise InputError(
                "Predictive intervals need the squared loss; for classes, use predict_proba."
            )
        (score, errors), facts = self._scores(X), self._evidence.facts()
        weight = precisions(sample_weight, len(score), facts.mean_weight).numpy()
        deviation = np.hypot(errors.se, self.noise / np.sqrt(weight))
        return around(score, critical_value(level, self.freedom) * deviation)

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

    def _scores(self, X: Any) -> tuple[Tensor, Errors]:
        x, hypothesis = self._encode(X), self._evidence.hypothesis
        return hypothesis.scores(x), self._uncertainty.of_scores(x)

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


def noise_level(evidence: Evidence) -> float:
    """The scale of a response of weight 1 under the squared loss, with any penalty as the prior."""
    if (reason := _objection(evidence)) is not None:
        raise InputError(f"There is no posterior here: {reason}.")
    facts = evidence.facts()
    return math.sqrt(facts.objective * facts.weight_total / (facts.rows - facts.free))


def _dependence(facts: Facts) -> str | None:
    given = " and ".join(["groups"] * bool(facts.groups) + ["time"] * facts.timed)
    reason = (
        f"its likelihood takes the rows for independent, but the fit was given {given}. Without a "
        "penalty, summary() and predict_interval allow for that. If the rows are independent "
        f"after all, fit without {given}"
    )
    return reason if given else None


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
