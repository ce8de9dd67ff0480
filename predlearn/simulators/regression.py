"""Simulators of a number: a known function plus known noise."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy import stats

from predlearn import losses
from predlearn.errors import InputError, check_choice, check_integer, check_number
from predlearn.simulators.base import Simulator, check_predictions


@lru_cache
def _law(noise: str, df: float) -> Any:
    """The distribution of the noise at scale 1."""
    laws = {"gaussian": stats.norm(), "student": stats.t(df), "laplace": stats.laplace()}
    return laws.get(noise) or stats.expon(-1.0)


class Regression(Simulator):
    """The base of simulators of a number: ``y = mean(x) + scale * noise``.

    A subclass writes ``mean``. Risks are known for the squared, absolute and quantile losses.

    Parameters
    ----------
    features : int, default=5
        The number of features, which are standard normal.
    noise : {"gaussian", "student", "laplace", "exponential"}, default="gaussian"
        A distribution of mean 0. The Gaussian has variance 1. Student's has heavy tails and the
        variance ``df / (df - 2)``, which is infinite for ``df`` up to 2. Laplace's has variance 2.
        The exponential has variance 1, and its median is 0.31 below its mean.
    scale : float, default=1.0
        The factor before the noise.
    df : float, default=3.0
        The degrees of freedom of ``"student"`` noise, above 1.

    Examples
    --------
    >>> import predlearn as pr
    >>> class Bowl(pr.simulators.Regression):
    ...     def mean(self, x):
    ...         return (x**2).sum(1)
    >>> bowl = Bowl(features=2, noise="laplace")
    >>> bowl.bayes_rule([[1.0, 2.0]]), bowl.bayes_risk()
    (array([5.]), 2.0)
    """

    classifies = False
    default_loss = "squared"

    def __init__(
        self, features: int = 5, noise: str = "gaussian", scale: float = 1.0, df: float = 3.0
    ) -> None:
        self.features = check_integer("features", features)
        self.scale = check_number("scale", scale)
        self.noise = check_choice("noise", noise, ["gaussian", "student", "laplace", "exponential"])
        self.df = check_number("df", df)
        if self.df <= 1:
            raise InputError(f"df must be above 1, or the noise has no mean; it is {df!r}.")

    def draw_response(self, mean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return mean + self.scale * _law(self.noise, self.df).rvs(len(mean), random)

    def bayes_rule(self, X: Any, loss: Any = None) -> np.ndarray:
        return self.regression_function(X) + self._best_offset(self._slopes(loss))

    def bayes_risk(self, loss: Any = None) -> float:
        if (slopes := self._slopes(loss)) is None:
            return self.scale**2 * float(_law(self.noise, self.df).var())
        return float(self._kinked_risk(np.array(self._best_offset(slopes)), *slopes))

    def excess(self, mean: np.ndarray, prediction: np.ndarray, loss: Any = None) -> np.ndarray:
        check_predictions(mean, prediction)
        if (slopes := self._slopes(loss)) is None:
            return np.square(prediction - mean)
        return (self._kinked_risk(prediction - mean, *slopes) - self.bayes_risk(loss)).clip(0)

    def _slopes(self, spec: Any) -> tuple[float, float] | None:
        """The two slopes of a piecewise linear loss, or None for the squared loss."""
        loss = losses.resolve(self.default_loss if spec is None else spec)
        slopes = loss.slopes(torch.zeros((), dtype=torch.float64))
        if loss.classifies or not (loss.quadratic or slopes):
            raise InputError(
                f"{type(self).__name__} knows the risk of 'squared', 'absolute' and 'quantile', "
                f"not of {loss}."
            )
        return None if slopes is None else (float(slopes[0]), float(slopes[1]))

    def _best_offset(self, slopes: tuple[float, float] | None) -> float:
        if slopes is None:
            return 0.0
        low, high = slopes
        return self.scale * float(_law(self.noise, self.df).ppf(high / (high - low)))

    def _kinked_risk(self, offset: np.ndarray, low: float, high: float) -> np.ndarray:
        """The expected loss of predicting ``offset`` above the mean."""
        t, df = offset / self.scale, self.df
        # E max(noise - t, 0), from which every piecewise linear risk follows.
        if self.noise == "gaussian":
            above = stats.norm.pdf(t) - t * stats.norm.sf(t)
        elif self.noise == "student":
            above = (df + t**2) / (df - 1) * stats.t.pdf(t, df) - t * stats.t.sf(t, df)
        elif self.noise == "laplace":
            above = np.exp(-np.abs(t)) / 2 + (-t).clip(0)
        else:
            above = np.exp(-(t + 1).clip(0)) + (-t - 1).clip(0)
        return self.scale * ((high - low) * above - low * t)


class Linear(Regression):
    """``mean(x) = x @ coef``, for standard normal features.

    Its name is ``"linear"``.

    Parameters
    ----------
    features : int, default=5
        The number of features.
    correlation : float, default=0.0
        From 0 to below 1. ``x_i`` and ``x_j`` have the correlation ``correlation ** abs(i - j)``.
    noise : {"gaussian", "student", "laplace", "exponential"}, default="gaussian"
        The distribution of the noise; see ``Regression``.
    scale : float, default=1.0
        The factor before the noise.
    df : float, default=3.0
        The degrees of freedom of ``"student"`` noise, above 1.

    Attributes
    ----------
    coef : ndarray
        The true coefficients (d,): 1, -1, 1, ...

    Examples
    --------
    >>> import predlearn as pr
    >>> pr.simulators.Linear(features=3).regression_function([[5.0, 2.0, 1.0]])
    array([4.])
    """

    def __init__(
        self,
        features: int = 5,
        correlation: float = 0.0,
        noise: str = "gaussian",
        scale: float = 1.0,
        df: float = 3.0,
    ) -> None:
        super().__init__(features, noise, scale, df)
        self.correlation = check_number("correlation", correlation, zero=True, below=1.0)
        self.coef = (-1.0) ** np.arange(self.features)

    def draw_features(self, rows: int, random: np.random.Generator) -> np.ndarray:
        x, own = super().draw_features(rows, random), math.sqrt(1 - self.correlation**2)
        for column in range(1, self.features if self.correlation else 0):
            x[:, column] = self.correlation * x[:, column - 1] + own * x[:, column]
        return x

    def mean(self, x: np.ndarray) -> np.ndarray:
        return x @ self.coef


class Sparse(Linear):
    """``mean(x) = x @ coef``, where only the first few coefficients are not 0.

    Its name is ``"sparse"``. The features are standard normal.

    Parameters
    ----------
    features : int, default=100
        The number of features.
    active : int, default=5
        How many coefficients are 1, -1, 1, ...
    correlation : float, default=0.0
        From 0 to below 1. ``x_i`` and ``x_j`` have the correlation ``correlation ** abs(i - j)``.
    noise : {"gaussian", "student", "laplace", "exponential"}, default="gaussian"
        The distribution of the noise; see ``Regression``.
    scale : float, default=1.0
        The factor before the noise.
    df : float, default=3.0
        The degrees of freedom of ``"student"`` noise, above 1.

    Examples
    --------
    >>> import predlearn as pr
    >>> pr.simulators.Sparse(features=4, active=2).coef
    array([ 1., -1.,  0.,  0.])
    """

    def __init__(
        self,
        features: int = 100,
        active: int = 5,
        correlation: float = 0.0,
        noise: str = "gaussian",
        scale: float = 1.0,
        df: float = 3.0,
    ) -> None:
        super().__init__(features, correlation, noise, scale, df)
        self.active = check_integer("active", active, least=0)
        if self.active > self.features:
            raise InputError(f"active is {active}, but there are only {features} features.")
        self.coef[self.active :] = 0.0


class Sine(Regression):
    """``mean(x) = sin(pi * x0)``, for features that are uniform from -1 to 1.

    Its name is ``"sine"``.

    Parameters
    ----------
    features : int, default=1
        The number of features. Only the first matters.
    noise : {"gaussian", "student", "laplace", "exponential"}, default="gaussian"
        The distribution of the noise; see ``Regression``.
    scale : float, default=0.3
        The factor before the noise.
    df : float, default=3.0
        The degrees of freedom of ``"student"`` noise, above 1.

    Examples
    --------
    >>> import predlearn as pr
    >>> pr.simulators.Sine().regression_function([[0.0], [0.5]])
    array([0., 1.])
    """

    def __init__(
        self, features: int = 1, noise: str = "gaussian", scale: float = 0.3, df: float = 3.0
    ) -> None:
        super().__init__(features, noise, scale, df)

    def draw_features(self, rows: int, random: np.random.Generator) -> np.ndarray:
        return random.uniform(-1, 1, (rows, self.features))

    def mean(self, x: np.ndarray) -> np.ndarray:
        return np.sin(np.pi * x[:, 0])


class Friedman(Regression):
    """``mean(x) = 10 sin(pi x0 x1) + 20 (x2 - 1/2) ** 2 + 10 x3 + 5 x4``.

    Its name is ``"friedman"``. The features are uniform from 0 to 1.

    Parameters
    ----------
    features : int, default=10
        The number of features, at least 5. Only the first five matter.
    noise : {"gaussian", "student", "laplace", "exponential"}, default="gaussian"
        The distribution of the noise; see ``Regression``.
    scale : float, default=1.0
        The factor before the noise.
    df : float, default=3.0
        The degrees of freedom of ``"student"`` noise, above 1.

    Examples
    --------
    >>> import predlearn as pr
    >>> pr.simulators.Friedman(features=5).regression_function([[1.0, 0.5, 0.5, 1.0, 1.0]])
    array([25.])
    """

    def __init__(
        self, features: int = 10, noise: str = "gaussian", scale: float = 1.0, df: float = 3.0
    ) -> None:
        super().__init__(check_integer("features", features, least=5), noise, scale, df)

    def draw_features(self, rows: int, random: np.random.Generator) -> np.ndarray:
        return random.random((rows, self.features))

    def mean(self, x: np.ndarray) -> np.ndarray:
        def of_rows(x: np.ndarray) -> np.ndarray:
            curved = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2
            return curved + 10 * x[:, 3] + 5 * x[:, 4]

        # Each column is a pass over the rows, so they are taken in blocks that stay in cache.
        return np.concatenate([*map(of_rows, np.array_split(x, 1 + len(x) // 4096))])
