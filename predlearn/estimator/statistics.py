"""The methods of ``ERM`` that treat a fit as a statistical model."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from predlearn.data.inputs import as_table
from predlearn.errors import InputError, check_choice, check_integer
from predlearn.estimator.fitted import Fitted
from predlearn.estimator.rows import Rows
from predlearn.inference import Posterior, Summary, summarize
from predlearn.inference.conformal import conformal_reach, refuse_training_rows
from predlearn.inference.evidence import DRAWS
from predlearn.inference.facts import default_kind, is_gaussian
from predlearn.inference.responses import draw_classes, precisions
from predlearn.inference.summary import fit_statistics, reference_freedom
from predlearn.inference.tables import around, critical_value, score_deviations
from predlearn.losses import ClassLoss

_CALIBRATE = "first call calibrate(X, y) on rows that the fit did not see"


class Statistics:
    """Summaries, intervals, posteriors and new responses."""

    _fitted: Fitted

    def fitted_state(self) -> Fitted:
        raise NotImplementedError

    def _encoded(self, X: Any) -> Tensor:
        return self.fitted_state().encoder.transform(as_table(X))

    def summary(self, cov: str | None = None, level: float = 0.95, draws: int = DRAWS) -> Summary:
        """The coefficients, with errors, p-values and intervals where those are valid.

        ``cov`` is ``classical``, ``expected``, ``HC3``, ``sandwich`` or ``bootstrap`` (with this
        many ``draws``); by default it is one that is valid for the loss.

        >>> import predlearn as pr
        >>> summary = pr.OLS().fit([[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]).summary()
        >>> summary.table["se"].round(4).tolist(), summary.df_resid
        ([1.1489, 0.3464], 3)
        """
        fitted = self.fitted_state()
        return summarize(fitted.evidence, fitted.classes, cov, level, draws)

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the size of a regressor's errors from unseen rows, ``X`` (n, d) and ``y`` (n,)."""
        fitted, rows = self._regressor("calibrate"), Rows.of(X, y, sample_weight)
        x, target = self._encoded(rows.table), rows.targets(fitted.loss, None)
        refuse_training_rows(fitted.marks, x, target, "Calibration")
        precision = rows.weight * rows.weight_total
        sizes = (target - fitted.hypothesis.scores(x)).abs() * precision.sqrt()
        self._fitted = replace(fitted, calibration=sizes.sort().values)
        return self

    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "prediction", sample_weight: Any = 1
    ) -> np.ndarray:
        """Low and high (n, 2) for a new response of this weight, or for its ``mean``.

        After ``calibrate``, prediction intervals are conformal. Otherwise they are Student's,
        which only unpenalized least squares has.
        """
        fitted = self._regressor("predict_interval")
        check_choice("kind", kind, ["prediction", "mean"])
        x, evidence = self._encoded(X), fitted.evidence
        score, spread = fitted.hypothesis.scores(x), precisions(sample_weight, len(x)).rsqrt()
        if kind == "prediction" and fitted.calibration is not None:
            return around(score, conformal_reach(fitted.calibration, level) * spread)
        if evidence is None or not is_gaussian(fitted.loss) or evidence.objection() is not None:
            raise InputError(
                "Only plain least squares has intervals of its own: no penalty, selection or "
                f"imputation, and more rows than terms. For prediction intervals, {_CALIBRATE}. "
                "For the mean under ridge or roughness, use posterior().credible_interval."
            )
        facts = evidence.facts()
        cov = default_kind(facts, fitted.loss)
        deviation = score_deviations(evidence.hypothesis, evidence.root(cov), x)
        if kind == "prediction":
            noise = fit_statistics(facts, fitted.loss, True)["residual_sd"]
            deviation = deviation.hypot(noise * spread)
        freedom = reference_freedom(facts, fitted.loss, cov)
        return around(score, critical_value(level, freedom) * deviation)

    def posterior(self) -> Posterior:
        """The Bayesian posterior, with any ridge or roughness as the prior."""
        fitted = self.fitted_state()
        if fitted.evidence is None:
            raise InputError("A posterior needs a hypothesis that is linear in its parameters.")
        encoder = fitted.encoder
        return Posterior(fitted.evidence, fitted.classes, lambda X: encoder.transform(as_table(X)))

    def sample(
        self, X: Any, draws: int | None = None, random_state: Any = None, sample_weight: Any = 1
    ) -> np.ndarray:
        """New responses (n,), or (draws, n), from the fitted Gaussian or class probabilities."""
        fitted, random = self.fitted_state(), np.random.default_rng(random_state)
        count = 1 if draws is None else check_integer("draws", draws)
        score, loss = fitted.hypothesis.scores(self._encoded(X)), fitted.loss
        chances = loss.log_probabilities(score) if isinstance(loss, ClassLoss) else None
        if chances is not None and fitted.classes is not None:
            drawn = fitted.classes[draw_classes(chances.exp().numpy(), count, random)]
        elif is_gaussian(loss):
            noise = self._noise() / precisions(sample_weight, len(score)).sqrt()
            drawn = random.normal(score.numpy(), noise.numpy(), (count, len(score)))
        else:
            raise InputError(
                f"{loss} defines no distribution to sample; squared, logistic and probit do."
            )
        return drawn[0] if draws is None else drawn

    def _noise(self) -> float:
        """The standard deviation of a response of weight 1."""
        fitted = self.fitted_state()
        if fitted.calibration is not None:
            return float(torch.linalg.norm(fitted.calibration)) / math.sqrt(len(fitted.calibration))
        try:
            return self.posterior().noise
        except InputError as error:
            raise InputError(
                f"This model's training residuals understate the noise: {_CALIBRATE}."
            ) from error

    def _regressor(self, method: str) -> Fitted:
        if self.fitted_state().classes is not None:
            raise InputError(f"{method} is for regression; a classifier has predict_proba.")
        return self.fitted_state()
