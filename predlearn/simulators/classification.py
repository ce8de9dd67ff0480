"""Simulators of a label, whose probability is known."""

import math
from typing import Any

import numpy as np
from scipy import integrate, special, stats

from predlearn import losses
from predlearn.errors import InputError, check_choice, check_integer, check_number
from predlearn.simulators.base import Simulator, check_predictions


class Classification(Simulator):
    """The base of simulators of labels -1 and +1, with ``P(+1 | x) = link(sharpness * side(x))``.

    A subclass writes ``side`` and ``side_distribution``. Risks are known for ``zero_one`` and for
    ``logistic``, the log loss of probabilities.

    Parameters
    ----------
    features : int, default=2
        The number of features.
    sharpness : float, default=3.0
        The factor before ``side(x)``. The larger it is, the less the classes overlap.
    link : {"logistic", "probit"}, default="logistic"
        The distribution function that gives the probability.

    Examples
    --------
    >>> from scipy.special import ndtr
    >>> import predlearn as pr
    >>> class FirstFeature(pr.simulators.Classification):
    ...     def side(self, x):
    ...         return x[:, 0]
    ...
    ...     def side_distribution(self, value):
    ...         return ndtr(value)
    >>> FirstFeature().bayes_rule([[2.0, 0.0], [-1.0, 5.0]]).tolist()
    [1, -1]
    """

    classifies = True
    default_loss = "zero_one"

    def __init__(self, features: int = 2, sharpness: float = 3.0, link: str = "logistic") -> None:
        self.features = check_integer("features", features)
        self.sharpness = check_number("sharpness", sharpness)
        self.link = check_choice("link", link, ["logistic", "probit"])

    def side(self, x: np.ndarray) -> np.ndarray:
        """Each row's signed distance from the decision boundary.

        Parameters
        ----------
        x : ndarray
            Features (n, d).

        Returns
        -------
        ndarray
            (n,), positive where +1 is likelier.
        """
        raise NotImplementedError

    def side_distribution(self, value: float) -> float:
        """The distribution function of ``side(x)``, from which the Bayes risk follows.

        Parameters
        ----------
        value : float
            A signed distance.

        Returns
        -------
        float
            The probability that ``side(x)`` is at most ``value``.
        """
        raise NotImplementedError

    def mean(self, x: np.ndarray) -> np.ndarray:
        link = special.expit if self.link == "logistic" else special.ndtr
        return link(self.sharpness * self.side(x))

    def draw_response(self, mean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return np.where(random.random(len(mean)) < mean, 1, -1)

    def bayes_rule(self, X: Any, loss: Any = None) -> np.ndarray:
        """The likelier label, and -1 in a tie (n,); for the log loss, both probabilities (n, 2)."""
        p = self.regression_function(X)
        return np.stack([1 - p, p], axis=1) if self._is_log(loss) else np.where(p > 0.5, 1, -1)

    def bayes_risk(self, loss: Any = None) -> float:
        law, is_log = stats.logistic if self.link == "logistic" else stats.norm, self._is_log(loss)

        def gain(score: float) -> float:
            """How fast a row's least risk falls at this size of score, times the rows within."""
            reach = score / self.sharpness
            within = self.side_distribution(reach) - self.side_distribution(-reach)
            log_odds = law.logcdf(score) - law.logsf(score) if is_log else 1.0
            return within * law.pdf(score) * log_odds

        # By parts, the integrand is bounded and decays with the link, however sharp it is.
        steps = np.geomspace(1e-6, 32, 16)
        return float(integrate.quad(gain, 0, 64, points=steps, limit=200, epsabs=1e-10)[0])

    def excess(self, mean: np.ndarray, prediction: np.ndarray, loss: Any = None) -> np.ndarray:
        if self._is_log(loss):
            check_predictions(mean, prediction, 2)
            true = np.stack([1 - mean, mean], axis=1)
            return special.rel_entr(true, prediction).sum(1).clip(0)
        check_predictions(mean, prediction)
        return np.abs(2 * mean - 1) * ((prediction > 0) != (mean > 0.5))

    def _predictions(self, model: Any, X: Any, loss: Any) -> np.ndarray:
        if not np.array_equal(model.classes_, [-1, 1]):
            raise InputError(f"The model's classes must be -1 and 1, not {list(model.classes_)}.")
        if self._is_log(loss) and not hasattr(model, "predict_proba"):
            raise InputError("The log loss needs probabilities, and this model gives none.")
        return np.asarray((model.predict_proba if self._is_log(loss) else model.predict)(X))

    def _is_log(self, spec: Any) -> bool:
        loss = losses.resolve(self.default_loss if spec is None else spec)
        name = next(iter(losses.FAMILY.describe(loss) or [None]))
        if name not in ("zero_one", "logistic"):
            raise InputError(
                f"{type(self).__name__} knows the risk of 'zero_one' and 'logistic', not of {loss}."
            )
        return name == "logistic"


class HalfSpace(Classification):
    """A linear boundary: ``side(x) = sum(x) / sqrt(d)``, for standard normal features.

    Its name is ``"half_space"``.

    Parameters
    ----------
    features : int, default=2
        The number of features.
    sharpness : float, default=3.0
        The factor before ``side(x)``. The larger it is, the less the classes overlap.
    link : {"logistic", "probit"}, default="logistic"
        The distribution function that gives the probability.

    Examples
    --------
    >>> import predlearn as pr
    >>> pr.simulators.HalfSpace().regression_function([[1.0, -1.0], [1.0, 1.0]]).round(3)
    array([0.5  , 0.986])
    """

    def side(self, x: np.ndarray) -> np.ndarray:
        return x.sum(1) / math.sqrt(self.features)

    def side_distribution(self, value: float) -> float:
        return float(special.ndtr(value))


class Circle(Classification):
    """A curved boundary: ``side(x) = radius - norm(x)``, for standard normal features.

    Its name is ``"circle"``. The sphere holds half of the rows, and +1 is likelier inside.

    Parameters
    ----------
    features : int, default=2
        The number of features.
    sharpness : float, default=3.0
        The factor before ``side(x)``. The larger it is, the less the classes overlap.
    link : {"logistic", "probit"}, default="logistic"
        The distribution function that gives the probability.

    Examples
    --------
    >>> import predlearn as pr
    >>> pr.simulators.Circle().bayes_rule([[0.0, 0.0], [2.0, 0.0]]).tolist()
    [1, -1]
    """

    @property
    def radius(self) -> float:
        """The sphere's radius."""
        return math.sqrt(special.chdtri(self.features, 0.5))

    def side(self, x: np.ndarray) -> np.ndarray:
        return self.radius - np.linalg.norm(x, axis=1)

    def side_distribution(self, value: float) -> float:
        return float(special.chdtrc(self.features, max(self.radius - value, 0.0) ** 2))
