"""The methods of ``ERM`` that treat a fit as a statistical model."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from torch import Tensor

from predlearn.data.copies import refuse_training_rows
from predlearn.data.inputs import as_table
from predlearn.data.rows import Rows
from predlearn.errors import InputError, check_choice, check_integer
from predlearn.estimator.fitted import Fitted
from predlearn.inference.cache import DRAWS, Covariances
from predlearn.inference.conformal import conformal_half_width
from predlearn.inference.fit_info import is_gaussian
from predlearn.inference.posterior import Posterior, posterior_objection
from predlearn.inference.summary import Summary, summarize
from predlearn.inference.tables import around, precisions
from predlearn.inference.uncertainty import Uncertainty
from predlearn.losses import ClassLoss

_CALIBRATE = "first call calibrate(X, y) on rows that the fit did not see"


class InferenceMixin:
    """The methods of ``ERM`` for statistical inference: summaries, intervals and posteriors."""

    _fitted: Fitted

    def fitted_state(self) -> Fitted:
        """Everything that the fit learned, for tools that build on the estimator.

        Returns
        -------
        Fitted
            The hypothesis, the encoder and the solver's result. Its fields are internal.

        Examples
        --------
        >>> import predlearn as pr
        >>> pr.OLS().fit([[1], [2], [3]], [3, 5, 7]).fitted_state().rank
        2
        """
        if not hasattr(self, "_fitted"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self._fitted

    def _encoded(self, X: Any) -> Tensor:
        return self.fitted_state().encoder.transform(as_table(X))

    def summary(
        self, cov: str | None = None, level: float = 0.95, draws: int = DRAWS, *,
        weights: str = "relative",
    ) -> Summary:  # fmt: skip
        """The coefficients, with errors, p-values and intervals where those are valid.

        Parameters
        ----------
        cov : {"classical", "expected", "HC3", "sandwich", "HAC", "bootstrap"}, default=None
            The covariance. By default it is ``HC3`` for least squares, ``HAC`` after a fit with
            ``time``, and in general one that is valid for the loss and the rows.
        level : float, default=0.95
            The level of the intervals.
        draws : int, default=1000
            The number of refits of a bootstrap.
        weights : {"relative", "counts"}, default="relative"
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
        return summarize(fitted.inference, fitted.classes, cov, level, draws, weights)

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the size of a regressor's errors, for conformal prediction intervals.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            Rows that the fit did not see. Training rows are refused.
        y : array-like of shape (n,)
            Their targets.
        sample_weight : array-like of shape (n,), default=None
            The precision of each response.

        Returns
        -------
        ERM
            This model.

        Examples
        --------
        >>> import predlearn as pr
        >>> model = pr.OLS().fit([[0], [1]], [0, 1]).calibrate([[2], [3], [4]], [3, 1, 7])
        >>> model.predict_interval([[10]], level=0.5).round(6)
        array([[ 8., 12.]])
        """
        fitted, rows = self._regressor("calibrate"), Rows.of(X, y, sample_weight)
        x, target = self._encoded(rows.table), fitted.targets(rows)
        refuse_training_rows(fitted.row_hashes, x, target, "Calibration")
        residual = target - fitted.loss.inverse_link(fitted.hypothesis.scores(x))
        sizes = residual.abs() * (rows.weight * rows.weight_total).sqrt()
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
        X : data frame, array or tensor of shape (n, d)
            The new rows.
        level : float, default=0.95
            The level of the intervals.
        kind : {"prediction", "mean"}, default="prediction"
            Whether they are to hold a new response, or its mean.
        sample_weight : float or array-like of shape (n,), default=None
            The precision of the new responses. By default it is the mean of the weights that were
            given to ``calibrate``, or else to ``fit``.
        cov : str, default=None
            The covariance of the coefficients in Student's intervals, as in ``summary``.

        Returns
        -------
        ndarray of shape (n, 2)
            Low and high. They are NaN, with a warning, where too few rows, groups or periods
            decide the prediction.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
        >>> pr.OLS().fit(X, y).predict_interval([[3]]).round(2)
        array([[-0.82,  6.82]])
        """
        fitted = self._regressor("predict_interval")
        check_choice("kind", kind, ["prediction", "mean"])
        x = self._encoded(X)
        score, loss = fitted.hypothesis.scores(x), fitted.loss
        if kind == "prediction" and fitted.calibration is not None:
            spread = precisions(sample_weight, len(x), fitted.calibration_weight).rsqrt()
            half_width = conformal_half_width(fitted.calibration, level) * spread
            return around(loss.inverse_link(score), half_width)
        modelled = is_gaussian(loss) or (kind == "mean" and loss.has_link)
        covariances = Covariances(fitted.inference) if fitted.inference and modelled else None
        if covariances is None or covariances.objection is not None:
            raise InputError(
                "Only plain least squares has intervals of its own, as has the mean under a link: "
                "no penalty, selection or imputation, and more rows than terms. For prediction "
                f"intervals, {_CALIBRATE}. For the mean under ridge or roughness, use "
                "posterior().credible_interval."
            )
        info = covariances.info
        spread = precisions(sample_weight, len(x), info.mean_weight).rsqrt()
        if kind == "prediction" and not (cov or info.groups or info.timed):
            # One noise level for all rows is assumed anyway, and under it this interval is exact.
            cov = "classical"
        errors = Uncertainty(covariances, cov).of_scores(x)
        if kind == "prediction":
            noise = info.noise_level * spread.numpy()
            errors = replace(errors, se=np.hypot(errors.scale * errors.se, noise), scale=1.0)
        return around(score, errors.half_width(level), loss)

    def posterior(self, *, weights: str = "relative") -> Posterior:
        """The Bayesian posterior, with any ridge or roughness as the prior.

        It is refused after a fit with ``groups`` or ``time``, as it takes rows for independent.

        Parameters
        ----------
        weights : {"relative", "counts"}, default="relative"
            As in ``summary``.

        Returns
        -------
        Posterior
            Its tables, draws and intervals.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
        >>> pr.OLS(ridge=1).fit(X, y).posterior().table()["mean"].round(6).tolist()
        [1.8, 0.4]
        """
        fitted = self.fitted_state()
        if fitted.inference is None:
            raise InputError("A posterior needs a hypothesis that is linear in its parameters.")
        return Posterior(Covariances(fitted.inference, weights), fitted.classes, fitted.encoder)

    def sample(
        self, X: Any, draws: int | None = None, random_state: Any = None, sample_weight: Any = None
    ) -> np.ndarray:
        """New responses from the fitted Gaussian or class probabilities.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows to draw at.
        draws : int, default=None
            How many responses to draw for each.
        random_state : int or Generator, default=None
            The seed.
        sample_weight : float or array-like of shape (n,), default=None
            As in ``predict_interval``.

        Returns
        -------
        ndarray of shape (n,), or with ``draws`` (draws, n)
            Numbers or labels. A lasso or a network needs ``calibrate`` first, to learn the noise.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
        >>> pr.OLS().fit(X, y).sample(X, draws=100, random_state=0).shape
        (100, 5)
        """
        fitted, random = self.fitted_state(), np.random.default_rng(random_state)
        count = 1 if draws is None else check_integer("draws", draws)
        score, loss = fitted.hypothesis.scores(self._encoded(X)), fitted.loss
        log_p = loss.log_probabilities(score) if isinstance(loss, ClassLoss) else None
        if log_p is not None and fitted.classes is not None:
            uniform, thresholds = random.random((count, len(score))), log_p.exp().numpy().cumsum(1)
            drawn = fitted.classes[sum(uniform >= threshold for threshold in thresholds.T[:-1])]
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
        with suppress(InputError):
            if fitted.inference and not posterior_objection(fit := Covariances(fitted.inference)):
                return fit.info.noise_level, fit.info.mean_weight
        raise InputError(f"This model's training residuals understate the noise: {_CALIBRATE}.")

    def _regressor(self, method: str) -> Fitted:
        if self.fitted_state().classes is not None:
            raise InputError(f"{method} is for regression; a classifier has predict_proba.")
        return self.fitted_state()
