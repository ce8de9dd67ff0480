"""The methods of ``ERM`` that treat a fit as a statistical model."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from predlearn.data.copies import refuse_training_rows
from predlearn.data.inputs import as_table
from predlearn.data.rows import Rows
from predlearn.errors import InputError, check_choice, check_integer
from predlearn.estimator.encoded import encode_targets
from predlearn.estimator.fitted import Fitted
from predlearn.inference import Posterior, Summary, summarize
from predlearn.inference.conformal import conformal_half_width
from predlearn.inference.evidence import DRAWS
from predlearn.inference.facts import is_gaussian
from predlearn.inference.posterior import noise_level
from predlearn.inference.responses import draw_classes, precisions
from predlearn.inference.summary import fit_statistics
from predlearn.inference.tables import around
from predlearn.inference.uncertainty import Uncertainty
from predlearn.losses import ClassLoss

_CALIBRATE = "first call calibrate(X, y) on rows that the fit did not see"


class Statistics:
    """Summaries, intervals, posteriors and new responses."""

    _fitted: Fitted

    def fitted_state(self) -> Fitted:
        raise NotImplementedError

    def _encoded(self, X: Any) -> Tensor:
        return self.fitted_state().encoder.transform(as_table(X))

    def summary(
        self, cov: str | None = None, level: float = 0.95, draws: int = DRAWS, *,
        weights: str = "relative",
    ) -> Summary:  # fmt: skip
        """The coefficients, with errors, p-values and intervals where those are valid.

        Parameters
        ----------
        cov : {"classical", "expected", "HC3", "sandwich", "HAC", "bootstrap"}, optional
            The covariance. By default it is ``HC3`` for least squares, ``HAC`` after a fit with
            ``time``, and in general one that is valid for the loss and the rows.
        level : float
            The level of the intervals.
        draws : int
            The number of refits of a bootstrap.
        weights : {"relative", "counts"}
            With ``counts``, each row stands for as many identical rows as its weight.

        Returns
        -------
        Summary
            What is not valid is NaN, and its ``notes`` say why.

        Examples
        --------
        >>> import predlearn as pr
        >>> summary = pr.OLS().fit([[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]).summary("classical")
        >>> summary.table["se"].round(4).tolist(), summary.df_resid
        ([1.1489, 0.3464], 3)
        """
        fitted = self.fitted_state()
        return summarize(fitted.evidence, fitted.classes, cov, level, draws, weights)

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the size of a regressor's errors, for conformal prediction intervals.

        Parameters
        ----------
        X, y : (n, d) and (n,)
            Rows that the fit did not see. Training rows are refused.
        sample_weight : (n,), optional
            The precision of each response.

        Returns
        -------
        self
        """
        fitted, rows = self._regressor("calibrate"), Rows.of(X, y, sample_weight)
        x, target = self._encoded(rows.table), encode_targets(rows, fitted.loss, None)
        refuse_training_rows(fitted.marks, x, target, "Calibration")
        precision = rows.weight * rows.weight_total
        sizes = (
            target - fitted.loss.inverse_link(fitted.hypothesis.scores(x))
        ).abs() * precision.sqrt()
        typical = rows.weight_total / len(sizes)
        self._fitted = replace(fitted, calibration=sizes.sort().values, calibration_weight=typical)
        return self

    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "prediction", sample_weight: Any = None, *,
        cov: str | None = None,
    ) -> np.ndarray:  # fmt: skip
        """Intervals for new responses, or for their mean.

        After ``calibrate``, prediction intervals are conformal. Otherwise they are Student's,
        which only unpenalized least squares has. A loss with a link has them for the mean.

        Parameters
        ----------
        X : (n, d)
            The new rows.
        level : float
            The level of the intervals.
        kind : {"prediction", "mean"}
            Whether they are to hold a new response, or its mean.
        sample_weight : float or (n,), optional
            The precision of the new responses. By default it is the mean of the weights that were
            given to ``calibrate``, or else to ``fit``.
        cov : str, optional
            The covariance of the coefficients in Student's intervals, as in ``summary``.

        Returns
        -------
        ndarray (n, 2)
            Low and high. They are NaN, with a warning, where too few rows, groups or periods
            decide the prediction.
        """
        fitted = self._regressor("predict_interval")
        check_choice("kind", kind, ["prediction", "mean"])
        x, evidence = self._encoded(X), fitted.evidence
        score, loss = fitted.hypothesis.scores(x), fitted.loss
        if kind == "prediction" and fitted.calibration is not None:
            spread = precisions(sample_weight, len(x), fitted.calibration_weight).rsqrt()
            half_width = conformal_half_width(fitted.calibration, level) * spread
            return around(loss.inverse_link(score), half_width)
        modelled = is_gaussian(loss) or (kind == "mean" and loss.has_link)
        if evidence is None or not modelled or evidence.objection() is not None:
            raise InputError(
                "Only plain least squares has intervals of its own, as has the mean under a link: "
                "no penalty, selection or imputation, and more rows than terms. For prediction "
                f"intervals, {_CALIBRATE}. For the mean under ridge or roughness, use "
                "posterior().credible_interval."
            )
        facts = evidence.facts()
        spread = precisions(sample_weight, len(x), facts.mean_weight).rsqrt()
        if kind == "prediction" and not (cov or facts.groups or facts.timed):
            # One noise level for all rows is assumed anyway, and under it this interval is exact.
            cov = "classical"
        errors = Uncertainty(evidence, cov).of_scores(x)
        if kind == "prediction":
            noise = fit_statistics(facts, loss, True)["residual_sd"] * spread.numpy()
            errors = replace(errors, se=np.hypot(errors.scale * errors.se, noise), scale=1.0)
        return around(score, errors.half_width(level), loss)

    def posterior(self, *, weights: str = "relative") -> Posterior:
        """The Bayesian posterior, with any ridge or roughness as the prior.

        It is refused after a fit with ``groups`` or ``time``, as it takes rows for independent.

        Parameters
        ----------
        weights : {"relative", "counts"}
            As in ``summary``.

        Returns
        -------
        Posterior
        """
        fitted = self.fitted_state()
        if fitted.evidence is None:
            raise InputError("A posterior needs a hypothesis that is linear in its parameters.")
        encoder, evidence = fitted.encoder, fitted.evidence.with_weights(weights)
        return Posterior(evidence, fitted.classes, lambda X: encoder.transform(as_table(X)))

    def sample(
        self, X: Any, draws: int | None = None, random_state: Any = None, sample_weight: Any = None
    ) -> np.ndarray:
        """New responses from the fitted Gaussian or class probabilities.

        Parameters
        ----------
        X : (n, d)
            The rows to draw at.
        draws : int, optional
            How many responses to draw for each.
        random_state : int or Generator, optional
            The seed.
        sample_weight : float or (n,), optional
            As in ``predict_interval``.

        Returns
        -------
        ndarray (n,), or (draws, n)
        """
        fitted, random = self.fitted_state(), np.random.default_rng(random_state)
        count = 1 if draws is None else check_integer("draws", draws)
        score, loss = fitted.hypothesis.scores(self._encoded(X)), fitted.loss
        chances = loss.log_probabilities(score) if isinstance(loss, ClassLoss) else None
        if chances is not None and fitted.classes is not None:
            drawn = fitted.classes[draw_classes(chances.exp().numpy(), count, random)]
        elif is_gaussian(loss):
            level, typical = self._noise()
            noise = level / precisions(sample_weight, len(score), typical).sqrt()
            drawn = random.normal(score.numpy(), noise.numpy(), (count, len(score)))
        else:
            raise InputError(
                f"{loss} defines no distribution to sample; squared, logistic and probit do."
            )
        return drawn[0] if draws is None else drawn

    def _noise(self) -> tuple[float, float]:
        """The standard deviation of a response of weight 1, and the weight of a typical one."""
        fitted = self.fitted_state()
        if fitted.calibration is not None:
            return float(fitted.calibration.square().mean().sqrt()), fitted.calibration_weight
        refusal = InputError(f"This model's training residuals understate the noise: {_CALIBRATE}.")
        if fitted.evidence is None:
            raise refusal
        try:
            return noise_level(fitted.evidence), fitted.evidence.facts().mean_weight
        except InputError as error:
            raise refusal from error

    def _regressor(self, method: str) -> Fitted:
        if self.fitted_state().classes is not None:
            raise InputError(f"{method} is for regression; a classifier has predict_proba.")
        return self.fitted_state()
