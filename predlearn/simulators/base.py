"""What every simulator offers."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd

from predlearn.components import Component
from predlearn.data.inputs import as_table
from predlearn.errors import InputError, check_integer
from predlearn.limits import check_entries


class Simulator(Component):
    """A distribution of features ``x0``, ``x1``, ... and a response ``y``."""

    features: int
    classifies: ClassVar[bool]
    #: The loss that is meant where none is given.
    default_loss: ClassVar[str]

    def draw_features(self, rows: int, random: np.random.Generator) -> np.ndarray:
        """Features (rows, d); standard normal unless a subclass says otherwise."""
        return random.standard_normal((rows, self.features))

    def mean(self, x: np.ndarray) -> np.ndarray:
        """``regression_function`` on a checked array (n, d)."""
        raise NotImplementedError

    def draw_response(self, mean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Responses (n,) for rows with this regression function (n,)."""
        raise NotImplementedError

    def bayes_rule(self, X: Any, loss: Any = None) -> np.ndarray:
        """The prediction (n,) for ``X`` (n, d) that has the least risk."""
        raise NotImplementedError

    def bayes_risk(self, loss: Any = None) -> float:
        """The least risk that any function has."""
        raise NotImplementedError

    def excess(self, mean: np.ndarray, prediction: np.ndarray, loss: Any = None) -> np.ndarray:
        """Each row's expected loss above the least possible (n,), given its regression function.

        Under the log loss, a ``prediction`` is the pair of probabilities of -1 and +1 (n, 2).
        """
        raise NotImplementedError

    def sample(self, rows: int, seed: int = 0) -> tuple[pd.DataFrame, pd.Series]:
        """Independent rows: ``X`` (rows, d) and ``y`` (rows,)."""
        return self._sample(rows, seed, stream=0)

    def regression_function(self, X: Any) -> np.ndarray:
        """``E[y | x]`` for ``X`` (n, d); for classes, the probability of +1. Its shape is (n,)."""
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
        """A fitted model's risk minus the Bayes risk, on features that no ``sample`` gives."""
        self.bayes_risk(loss)
        if hasattr(model, "classes_") != self.classifies:
            kind = "classifier" if self.classifies else "regressor"
            raise InputError(f"{type(self).__name__} needs a fitted {kind}, not {model!r}.")
        X, _ = self._sample(rows, seed, stream=1)
        table = X if hasattr(model, "feature_names_in_") else X.to_numpy()
        return float(
            self.excess(self.mean(X.to_numpy()), self._ask(model, table, loss), loss).mean()
        )

    def _ask(self, model: Any, X: Any, loss: Any) -> np.ndarray:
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
