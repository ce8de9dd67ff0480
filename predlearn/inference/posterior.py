"""Bayesian inference, with a quadratic penalty as the Gaussian prior."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.data.encoding import Encoder
from predlearn.data.inputs import as_table
from predlearn.errors import FitWarning, InputError, check_integer
from predlearn.inference import fit_info
from predlearn.inference.cache import Covariances, InferenceCache
from predlearn.inference.fit_info import has_dispersion, is_gaussian, is_joint
from predlearn.inference.tables import CoefficientTable, around, critical_value, precisions
from predlearn.inference.uncertainty import StandardErrors, Uncertainty
from predlearn.losses import ClassLoss

_DRAWS = 4000


class Posterior:
    """The distribution of a model's parameters given its rows, from ``ERM.posterior``.

    For the squared loss it is the conjugate one, a Student t; for another likelihood it is
    Laplace's normal approximation. The prior is Gaussian where there is a penalty, flat
    elsewhere, and flat in the logarithm of the noise. Several targets or labels have independent
    posteriors: results then have an axis for them, and ``noise`` and ``cov`` are Series.

    Attributes
    ----------
    df : float
        The degrees of freedom of the t; infinite for Laplace's approximation.
    noise : float
        Under the squared loss, the scale of a response of weight 1; otherwise NaN.
    cov : str
        ``classical`` for the inverse Hessian. Where the rows contradict the likelihood, a
        sandwich replaces it: ``HC3`` for clearly unequal noise, and ``sandwich`` under
        another likelihood, as for overdispersed counts.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
    >>> posterior = pr.OLS().fit(X, y).posterior()
    >>> posterior.df, round(posterior.noise, 3), posterior.cov
    (3, 1.095, 'classical')
    """

    df: float
    noise: Any
    cov: Any

    def __init__(self, _fit: Covariances, _outputs: pd.Index | None, _encoder: Encoder) -> None:
        self._cache, self._weights, self._info = _fit.cache, _fit.weights, _fit.info
        self._outputs, self._encoder = _outputs, _encoder
        info, loss = _fit.info, _fit.loss
        if (reason := posterior_objection(_fit)) is not None:
            raise InputError(f"There is no posterior here: {reason}.")
        if given := " and ".join(["groups"] * bool(info.groups) + ["time"] * info.timed):
            raise InputError(
                "There is no posterior here: its likelihood takes the rows for independent, but "
                f"the fit was given {given}. Without a penalty, summary() and predict_interval "
                f"allow for that. If the rows are independent after all, fit without {given}."
            )
        self.df, self.noise = math.inf, math.nan
        if is_gaussian(loss):
            self.df, self.noise = info.rows - info.free, math.sqrt(info.dispersion)
        kind = fit_info.posterior_kind(info, loss)
        if kind != "curvature" and _fit.has(kind):
            self.cov, self._root = kind, _fit.root(kind)
        else:
            scale = math.sqrt(fit_info.classical_scale(info, loss))
            self.cov, self._root = "classical", _fit.root("curvature") * scale

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients' means, standard deviations and credible intervals.

        Parameters
        ----------
        level : float, default=0.95
            The probability that an interval covers.

        Returns
        -------
        DataFrame
            The columns ``mean``, ``sd``, ``ci_low`` and ``ci_high``, indexed as a summary is.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
        >>> pr.OLS().fit(X, y).posterior().table().loc["x0"].round(2).tolist()
        [0.8, 0.6, -0.3, 1.9]
        """
        rows, uncertainty = self._rows(), self._uncertainty()
        mean, (errors, _) = rows.estimates(), uncertainty.of_coefficients(rows)
        if (np.isnan(errors.se) & ~np.isnan(mean)).any():
            message = f"Some coefficients get no interval: {uncertainty.why_withheld()}"
            warnings.warn(message, FitWarning, stacklevel=2)
        half = errors.half_width(level)
        widening = 1 / math.sqrt(1 - 2 / self.df) if self.df > 2 else math.inf
        columns = {"sd": errors.se * widening, "ci_low": mean - half, "ci_high": mean + half}
        return pd.DataFrame({"mean": mean, **columns}, rows.index)

    def sample(self, draws: int = 1000, random_state: int | None = None) -> pd.DataFrame:
        """Draw coefficients.

        Parameters
        ----------
        draws : int, default=1000
            How many.
        random_state : int, default=None
            The seed.

        Returns
        -------
        DataFrame of shape (draws, coefficients)
            One draw in each row.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
        >>> pr.OLS().fit(X, y).posterior().sample(10, random_state=0).shape
        (10, 2)
        """
        rows = self._rows()
        thetas = self._draw(check_integer("draws", draws), random_state)
        return pd.DataFrame(rows.of(thetas).T, columns=rows.index)

    def credible_interval(self, X: Any, level: float = 0.95) -> np.ndarray:
        """Intervals for the prediction, or for a classifier's probabilities.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.
        level : float, default=0.95
            The probability that an interval covers.

        Returns
        -------
        ndarray of shape (n, 2) or (n, classes, 2)
            Low and high: of two classes, for the positive one; of more classes, or of several
            targets or labels, for each.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
        >>> pr.OLS().fit(X, y).posterior().credible_interval([[3]]).round(2)
        array([[1.44, 4.56]])
        """
        critical_value(level)
        loss = self._cache.loss
        if is_joint(loss) and not hasattr(loss, "mean_and_sd"):
            raise InputError(f"{loss} has several scores; use sample to draw their coefficients.")
        if loss.outputs > 1 and loss.classifies:
            tails = torch.tensor([1 - level, 1 + level], dtype=torch.float64) / 2
            return self._over_draws(X, lambda p: p.quantile(tails, dim=1).movedim(0, 2))
        score, errors = self._scores(X)
        if not isinstance(loss, ClassLoss):
            return around(score, errors.half_width(level), loss)
        bounds = torch.from_numpy(around(score, errors.half_width(level)))
        return np.exp(np.asarray(loss.log_probabilities(bounds))[..., 1])

    def predict_interval(
        self, X: Any, level: float = 0.95, sample_weight: Any = None
    ) -> np.ndarray:
        """Intervals for new responses, under the squared loss.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.
        level : float, default=0.95
            The probability that an interval covers.
        sample_weight : float or array-like of shape (n,), default=None
            The precision of the new responses; by default the mean of the training weights.

        Returns
        -------
        ndarray of shape (n, 2)
            Low and high.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
        >>> pr.OLS().fit(X, y).posterior().predict_interval([[3]]).round(2)
        array([[-0.82,  6.82]])
        """
        if not is_gaussian(self._cache.loss):
            raise InputError(
                "Predictive intervals need the squared loss. For classes, use predict_proba; for "
                "numbers, the model's calibrate and predict_interval."
            )
        score, errors = self._scores(X)
        weight = precisions(sample_weight, len(score), self._info.mean_weight).numpy()
        deviation = np.hypot(errors.se, self.noise / np.sqrt(weight))
        return around(score, critical_value(level, self.df) * deviation)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The class probabilities, averaged over the posterior.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n, classes)
            In the order of the model's ``classes_``. Of several labels, a column for each one's
            positive class.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[0], [0], [0], [1], [1], [1]], ["no", "no", "yes", "no", "yes", "yes"]
        >>> pr.ERM(loss="logistic").fit(X, y).posterior().predict_proba([[1]]).round(1)
        array([[0.4, 0.6]])
        """
        if not self._cache.loss.classifies:
            raise InputError("predict_proba needs a classification loss.")
        return self._over_draws(X, lambda p: p.mean(1))

    def _rows(self) -> CoefficientTable:
        hypothesis, loss = self._cache.hypothesis, self._cache.loss
        if not hypothesis.has_coefficients:
            raise InputError("A smoother's coefficients mean nothing alone; use credible_interval.")
        return CoefficientTable(hypothesis, loss, self._info.penalized, self._outputs)

    def _uncertainty(self) -> Uncertainty:
        """A new one for each call, so that the posterior keeps no design matrix alive."""
        covariances = Covariances(self._cache, self._weights)
        return Uncertainty(covariances, self.cov, root=self._root, df=self.df)

    def _scores(self, X: Any) -> tuple[Tensor, StandardErrors]:
        x, offset = self._encoded(X)
        score = self._cache.hypothesis.scores(x).view(len(x), -1)[:, 0]
        return score + offset, self._uncertainty().of_scores(x)

    def _encoded(self, X: Any) -> tuple[Tensor, Tensor]:
        """The features, and each row's offset or 0."""
        table = as_table(X)
        x, offset = self._encoder.transform(table), self._encoder.offsets(table)
        return x, torch.zeros(len(x), dtype=torch.float64) if offset is None else offset

    def _draw(self, draws: int, seed: int | None) -> Tensor:
        random = np.random.default_rng(seed)
        steps = random.standard_normal((self._root.shape[2], draws))
        if math.isfinite(self.df):
            steps /= np.sqrt(random.chisquare(self.df, draws) / self.df)
        center = self._cache.hypothesis.theta.detach().unsqueeze(2)
        return center + self._root @ torch.from_numpy(steps)

    def _over_draws(self, X: Any, reduce: Callable[[Tensor], Tensor]) -> np.ndarray:
        """``reduce`` of the probabilities (rows, draws, classes), under fixed draws."""
        hypothesis, loss = self._cache.hypothesis, self._cache.loss
        assert isinstance(loss, ClassLoss)
        half = self._draw(_DRAWS // 2, 0).mT
        # With each draw comes its mirror image, which cancels most of the sampling error.
        thetas = torch.cat([half, 2 * hypothesis.theta.detach().unsqueeze(1) - half], dim=1)
        parts, size = [], max(1, 256 // loss.outputs)
        for block, offset in zip(*(part.split(size) for part in self._encoded(X)), strict=True):
            score = hypothesis.scores_at(thetas.flatten(1), block) + offset.unsqueeze(1)
            score = score.unflatten(1, (_DRAWS, -1))
            parts.append(reduce(torch.as_tensor(loss.log_probabilities(score.squeeze(2))).exp()))
        return torch.cat(parts).numpy()


class _ByOutput(Posterior):
    """The independent posteriors of several targets or labels, side by side."""

    def __init__(self, parts: list[Posterior], outputs: pd.Index) -> None:
        self._parts, self._outputs, self.df = parts, outputs, parts[0].df
        self.noise = pd.Series([part.noise for part in parts], outputs)
        self.cov = pd.Series([part.cov for part in parts], outputs)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        return pd.concat([part.table(level) for part in self._parts], keys=self._outputs)

    def sample(self, draws: int = 1000, random_state: Any = None) -> pd.DataFrame:
        random: Any = np.random.default_rng(random_state)
        drawn = [part.sample(draws, random) for part in self._parts]
        return pd.concat(drawn, axis=1, keys=self._outputs)

    def credible_interval(self, X: Any, level: float = 0.95) -> np.ndarray:
        return np.stack([part.credible_interval(X, level) for part in self._parts], axis=1)

    def predict_interval(
        self, X: Any, level: float = 0.95, sample_weight: Any = None
    ) -> np.ndarray:
        return np.stack([p.predict_interval(X, level, sample_weight) for p in self._parts], axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.stack([part.predict_proba(X)[:, 1] for part in self._parts], axis=1)


def posterior_of(
    cache: InferenceCache, weights: str, outputs: pd.Index | None, encoder: Encoder
) -> Posterior:
    """The posterior of a fit whose several scores are named ``outputs``."""
    parts = [Posterior(Covariances(part, weights), outputs, encoder) for part in cache.by_output()]
    return _ByOutput(parts, outputs) if cache.separates and outputs is not None else parts[0]


def posterior_objection(fit: Covariances) -> str | None:
    """Why the objective is no negative log-posterior of independent rows, or None."""
    info, loss, form = fit.info, fit.loss, fit.cache.penalty.form()
    if not fit_info.is_modelled(loss) or loss.smooth is False:
        return f"{loss.summand} is no smooth likelihood, as squared, logistic and poisson are"
    if form is None or form.kinked:
        return "only ridge and roughness stand for a Gaussian prior"
    if fit.cache.selected:
        return "the columns were selected on these rows. Fit all of them with a ridge"
    if has_dispersion(loss) and info.rows <= info.free:
        return "there are too few rows for the unpenalized terms. Add a ridge"
    return fit_info.shortfall(info, loss)
