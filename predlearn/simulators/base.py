"""What every simulator offers."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd

from predlearn.components import Component
from predlearn.data.inputs import as_table
from predlearn.errors import InputError, check_integer
from predlearn.limits import check_entries


class Simulator(Component):
    """A distribution of features ``x0``, ``x1``, ... and a response ``y``, with a known truth.

    To write your own, subclass ``Regression`` or ``Classification``.

    Attributes
    ----------
    features : int
        The number of features, d.
    classifies : bool
        Whether the response is a label, -1 or +1.
    default_loss : str
        The loss that is meant where none is given.

    Examples
    --------
    >>> import predlearn as pr
    >>> world = pr.simulators.Linear(features=3)
    >>> model = pr.OLS().fit(*world.sample(1000))
    >>> world.bayes_risk(), world.excess_risk(model) < 0.02
    (1.0, True)
    """

    features: int
    classifies: ClassVar[bool]
    #: The loss that is meant where none is given.
    default_loss: ClassVar[str]

    def draw_features(self, rows: int, random: np.random.Generator) -> np.ndarray:
        """Draw features; standard normal ones, unless a subclass says otherwise.

        Parameters
        ----------
        rows : int
            The number of rows.
        random : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        ndarray
            Features (rows, d).
        """
        return random.standard_normal((rows, self.features))

    def mean(self, x: np.ndarray) -> np.ndarray:
        """The regression function on a checked array, which a subclass of ``Regression`` writes.

        Parameters
        ----------
        x : ndarray
            Features (n, d).

        Returns
        -------
        ndarray
            ``E[y | x]``, or for classes the probability of +1 (n,).
        """
        raise NotImplementedError

    def draw_response(self, mean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw a response for each row.

        Parameters
        ----------
        mean : ndarray
            The rows' regression function (n,).
        random : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        ndarray
            Responses (n,).
        """
        raise NotImplementedError

    def bayes_rule(self, X: Any, loss: Any = None) -> np.ndarray:
        """The prediction that has the least risk.

        Parameters
        ----------
        X : DataFrame or array
            Features (n, d).
        loss : str, dict or Loss, optional
            For numbers, ``"squared"`` (the default), ``"absolute"`` or ``"quantile"``. For classes,
            ``"zero_one"`` (the default) or ``"logistic"``, the log loss of probabilities.

        Returns
        -------
        ndarray
            Predictions (n,); under the log loss, the probabilities of -1 and +1 (n, 2).
        """
        raise NotImplementedError

    def bayes_risk(self, loss: Any = None) -> float:
        """The least risk that any function has, in closed form or by a one-dimensional integral.

        Parameters
        ----------
        loss : str, dict or Loss, optional
            For numbers, ``"squared"`` (the default), ``"absolute"`` or ``"quantile"``. For classes,
            ``"zero_one"`` (the default) or ``"logistic"``, the log loss of probabilities.

        Returns
        -------
        float
            The expected loss of the Bayes rule.
        """
        raise NotImplementedError

    def excess(self, mean: np.ndarray, prediction: np.ndarray, loss: Any = None) -> np.ndarray:
        """Each row's expected loss above the least possible.

        Parameters
        ----------
        mean : ndarray
            The rows' regression function (n,).
        prediction : ndarray
            Predictions (n,); under the log loss, the probabilities of -1 and +1 (n, 2).
        loss : str, dict or Loss, optional
            For numbers, ``"squared"`` (the default), ``"absolute"`` or ``"quantile"``. For classes,
            ``"zero_one"`` (the default) or ``"logistic"``, the log loss of probabilities.

        Returns
        -------
        ndarray
            (n,), never negative.
        """
        raise NotImplementedError

    def sample(self, rows: int, seed: int = 0) -> tuple[pd.DataFrame, pd.Series]:
        """Draw independent rows.

        Parameters
        ----------
        rows : int
            The number of rows.
        seed : int, default=0
            The same seed gives the same rows.

        Returns
        -------
        X : DataFrame
            Features (rows, d), named ``x0``, ``x1``, ...
        y : Series
            Responses (rows,).
        """
        return self._sample(rows, seed, stream=0)

    def regression_function(self, X: Any) -> np.ndarray:
        """``E[y | x]``; for classes, the probability of +1.

        Parameters
        ----------
        X : DataFrame or array
            Features (n, d).

        Returns
        -------
        ndarray
            (n,).
        """
        table = as_table(X)
        if isinstance(table, pd.DataFrame) and set(table.columns) == set(self._names()):
            table = table[self._names()]
        x = np.asarray(table)
        if x.shape[1:] != (self.features,) or x.dtype.kind not in "biuf":
            raise InputError(
                f"{type(self).__name__} needs its {self.features} numeric feature(s), but X holds "
                f"{x.dtype} of shape {x.shape}."
            )
        return self.mean(x.astype(float))

    def excess_risk(self, model: Any, loss: Any = None, rows: int = 20_000, seed: int = 0) -> float:
        """A fitted model's risk minus the Bayes risk.

        It is averaged over the response exactly, and over features that no ``sample`` gives.

        Parameters
        ----------
        model : estimator
            Any fitted scikit-learn estimator. A classifier's classes must be -1 and 1.
        loss : str, dict or Loss, optional
            For numbers, ``"squared"`` (the default), ``"absolute"`` or ``"quantile"``. For classes,
            ``"zero_one"`` (the default) or ``"logistic"``, the log loss of probabilities.
        rows : int, default=20000
            The number of rows of features to average over.
        seed : int, default=0
            The seed of those rows.

        Returns
        -------
        float
            The excess risk, which is never negative.
        """
        self.bayes_risk(loss)
        if hasattr(model, "classes_") != self.classifies:
            kind = "classifier" if self.classifies else "regressor"
            raise InputError(f"{type(self).__name__} needs a fitted {kind}, not {model!r}.")
        X, _ = self._sample(rows, seed, stream=1)
        table = X if hasattr(model, "feature_names_in_") else X.to_numpy()
        prediction = self._predictions(model, table, loss)
        return float(self.excess(self.mean(X.to_numpy()), prediction, loss).mean())

    def _predictions(self, model: Any, X: Any, loss: Any) -> np.ndarray:
        return np.asarray(model.predict(X))

    def _names(self) -> list[str]:
        return [f"x{index}" for index in range(self.features)]

    def _sample(self, rows: int, seed: int, stream: int) -> tuple[pd.DataFrame, pd.Series]:
        check_entries("The sample would be a table", check_integer("rows", rows), self.features)
        random = np.random.default_rng([stream, check_integer("seed", seed, least=0)])
        x = self.draw_features(rows, random)
        y = self.draw_response(self.mean(x), random)
        return pd.DataFrame(x, columns=self._names(), copy=False), pd.Series(y, name="y")


def check_predictions(mean: np.ndarray, prediction: np.ndarray, *more: int) -> None:
    """Refuse predictions that would broadcast against ``mean`` (n,)."""
    if np.shape(prediction) != (len(mean), *more):
        wanted = (len(mean), *more)
        raise InputError(f"Predictions must have the shape {wanted}, not {np.shape(prediction)}.")
