"""The methods of ``ERM`` that treat a fit as a statistical model."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.exceptions import NotFittedError
from torch import Tensor

from predlearn.data.copies import refuse_training_rows
from predlearn.data.inputs import as_table
from predlearn.data.rows import Rows
from predlearn.errors import InputError, check_choice, check_integer
from predlearn.estimator.fitted import Fitted
from predlearn.inference import families
from predlearn.inference.cache import DRAWS, Covariances, InferenceCache
from predlearn.inference.conformal import Calibration, by_row, fitted_interval
from predlearn.inference.fit_info import has_dispersion, is_gaussian
from predlearn.inference.posterior import Posterior, posterior_objection, posterior_of
from predlearn.inference.summary import Summary, summarize
from predlearn.inference.tables import around, precisions
from predlearn.inference.uncertainty import Uncertainty
from predlearn.losses import ClassLoss

_CALIBRATE = "first call calibrate(X, y) on rows that the fit did not see"


class InferenceMixin:
    """The methods of ``ERM`` for statistical inference: summaries, intervals and posteriors."""

    _fitted: Fitted
    class_weight: Any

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

    def _encoded(self, X: Any) -> Any:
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
        self._check_class_weight(cov, weights)
        found = summarize(
            fitted.inference, fitted.classes, fitted.outputs, cov, level, draws, weights
        )
        if self.class_weight is None or fitted.inference is None:
            return found
        notes = [note for note in found.notes if "weights='counts'" not in note]
        notes.append("class_weight shifts the intercept: probabilities are those of weighted rows.")
        return replace(found, notes=notes, loglik=math.nan, aic=math.nan, bic=math.nan)

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the size of a regressor's errors, for conformal prediction intervals.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            Rows that the fit did not see. Training rows are refused.
        y : array-like of shape (n,) or (n, t)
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
        score, weight = fitted.scores(rows.table), rows.weight * rows.weight_total
        calibration = Calibration.of(fitted.loss, score, target, weight)
        self._fitted = replace(fitted, calibration=calibration)
        return self

    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "prediction", sample_weight: Any = None, *,
        cov: str | None = None,
    ) -> np.ndarray:  # fmt: skip
        """Intervals for new responses, or for their mean.

        After ``calibrate``, prediction intervals are conformal, and follow any fitted SD,
        quantiles or variance function. Before, ``gaussian`` and a list of quantiles give what
        they fitted, and unpenalized least squares gives Student's. A loss with a link has
        intervals for the mean.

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
        ndarray of shape (n, 2), or (n, t, 2) for several targets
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
        table = as_table(X)
        score, loss, calibration = fitted.scores(table), fitted.loss, fitted.calibration
        if kind == "prediction" and calibration is not None:
            weight = precisions(sample_weight, len(score), calibration.weight)
            return calibration.interval(loss, score, level, weight).numpy()
        if kind == "prediction" and (stated := fitted_interval(loss, score, level)) is not None:
            _refuse_precisions(fitted, sample_weight)
            return stated.numpy()
        x, caches = (
            self._encoded(table),
            fitted.inference.by_output() if fitted.inference else [None],
        )
        # Of the several scores of one fit, the first is the mean.
        scores = score.view(len(x), -1).T[: len(caches)]
        bounds = [
            _student_interval(cache, x, own, level, kind, sample_weight, cov)
            for cache, own in zip(caches, scores, strict=True)
        ]
        return np.stack(bounds, axis=1) if len(bounds) > 1 else bounds[0]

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
        self._check_class_weight(None, weights)
        return posterior_of(fitted.inference, weights, fitted.outputs, fitted.encoder)

    def sample(
        self, X: Any, draws: int | None = None, random_state: Any = None, sample_weight: Any = None
    ) -> np.ndarray:
        """New responses from the distribution that the loss stands for.

        Several targets or labels are drawn independently of each other.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows to draw at.
        draws : int, default=None
            How many responses to draw for each.
        random_state : int or Generator, default=None
            The seed.
        sample_weight : float or array-like of shape (n,), default=None
            As in ``predict_interval``. Under ``poisson`` it is 1 by default, and a response of
            weight w is a count over w.

        Returns
        -------
        ndarray of shape (n,), or with ``draws`` (draws, n)
            Numbers or labels, with a last axis for several targets. To learn a noise level, a
            lasso or a network needs ``calibrate`` first.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
        >>> pr.OLS().fit(X, y).sample(X, draws=100, random_state=0).shape
        (100, 5)
        """
        fitted, random = self.fitted_state(), np.random.default_rng(random_state)
        count = 1 if draws is None else check_integer("draws", draws)
        score, loss = fitted.scores(as_table(X)), fitted.loss
        log_p = loss.log_probabilities(score) if isinstance(loss, ClassLoss) else None
        if log_p is not None and fitted.target_count > 1:
            drawn = fitted.labels(1 * (random.random((count, *score.shape)) < log_p.exp().numpy()))
        elif log_p is not None:
            uniform, thresholds = random.random((count, len(score))), log_p.exp().numpy().cumsum(1)
            drawn = fitted.labels((uniform[..., None] >= thresholds[:, :-1]).sum(2))
        elif normal := getattr(loss, "mean_and_sd", None):
            _refuse_precisions(fitted, sample_weight)
            mean, sd = normal(score)
            drawn = random.normal(mean.numpy(), sd.numpy(), (count, len(score)))
        elif not loss.classifies and has_dispersion(loss):
            power = families.variance_power(loss) or 0
            dispersion, typical = (1.0, 1.0) if power == 1 else self._dispersion()
            scale = dispersion / by_row(precisions(sample_weight, len(score), typical), score)
            drawn = families.draw(power, fitted.predictions(score), scale.numpy(), count, random)
        else:
            raise InputError(
                f"{loss} defines no distribution to sample; squared, gaussian, poisson, gamma, "
                "tweedie, logistic and probit do."
            )
        return drawn[0] if draws is None else drawn

    def _dispersion(self) -> tuple[Any, float]:
        """Each target's dispersion at a weight of 1, and the weight of a typical response."""
        fitted = self.fitted_state()
        if fitted.calibration is not None:
            return fitted.calibration.dispersion, fitted.calibration.weight
        with suppress(InputError):
            fits = list(map(Covariances, fitted.inference.by_output())) if fitted.inference else []
            if fits and not any(map(posterior_objection, fits)):
                dispersions = [fit.info.dispersion for fit in fits]
                return torch.tensor(dispersions, dtype=torch.float64), fits[0].info.mean_weight
        raise InputError(f"This model's training residuals understate the noise: {_CALIBRATE}.")

    def _check_class_weight(self, cov: str | None, weights: str) -> None:
        if self.class_weight is not None and (
            cov in ("classical", "expected") or weights == "counts"
        ):
            raise InputError(
                "With class_weight the objective is no likelihood, and its weights count no rows. "
                "Use the default errors, which are a sandwich; or fit without class_weight."
            )

    def _regressor(self, method: str) -> Fitted:
        if self.fitted_state().classes is not None:
            raise InputError(f"{method} is for regression; a classifier has predict_proba.")
        return self.fitted_state()


def _student_interval(
    cache: InferenceCache | None, x: Tensor, score: Tensor, level: float, kind: str,
    sample_weight: Any, cov: str | None,
) -> np.ndarray:  # fmt: skip
    """The bounds (n, 2) for one target that follow from the covariance of the coefficients."""
    covariances = None
    if cache is not None:
        loss = cache.loss
        linked = loss.has_link and (loss.outputs == 1 or hasattr(loss, "mean_and_sd"))
        if is_gaussian(loss) or (kind == "mean" and linked):
            covariances = Covariances(cache)
    if covariances is None or covariances.objection is not None:
        raise InputError(
            "Only plain least squares has intervals of its own, as has the mean under a link: "
            "no penalty, selection or imputation, and more rows than terms. For prediction "
            f"intervals, {_CALIBRATE}. For the mean under ridge or roughness, use "
            "posterior().credible_interval."
        )
    info = covariances.info
    weight = precisions(sample_weight, len(x), info.mean_weight).numpy()
    if kind == "prediction" and not (cov or info.groups or info.timed):
        # One noise level for all rows is assumed anyway, and under it this interval is exact.
        cov = "classical"
    errors = Uncertainty(covariances, cov).of_scores(x)
    if kind == "prediction":
        noise = np.sqrt(info.dispersion / weight)
        errors = replace(errors, se=np.hypot(errors.scale * errors.se, noise), scale=1.0)
    return around(score, errors.half_width(level), covariances.loss)


def _refuse_precisions(fitted: Fitted, sample_weight: Any) -> None:
    if sample_weight is not None:
        raise InputError(
            f"{fitted.loss} fits the spread of each response itself, so leave out sample_weight."
        )
