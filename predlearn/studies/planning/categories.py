"""An estimator that a config names, which gets text columns as pandas categories."""

from collections.abc import Callable
from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from predlearn.errors import InputError


def _offers(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(self.estimator, method)


class WithCategories(BaseEstimator):
    """``estimator``, with the training rows' levels as categories. Other levels are missing."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments go by the estimator's own names, as the config has them."""
        return self.estimator.get_params() if deep else {"estimator": self.estimator}

    def set_params(self, **params: Any) -> Self:
        """Set the estimator's arguments, or replace the estimator if it has none of that name."""
        if "estimator" in params and "estimator" not in self.get_params():
            self.estimator = params.pop("estimator")
        self.estimator.set_params(**params)
        return self

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def validate(self) -> None:
        """Refuse the values that scikit-learn would refuse only in ``fit``."""
        if hasattr(self.estimator, "_parameter_constraints"):
            try:
                getattr(self.estimator, "_validate_params", lambda: None)()
            except (TypeError, ValueError) as error:
                raise InputError(f"estimator: {error}") from error

    def fit(self, X: Any, y: Any, **arguments: Any) -> Self:
        """Learn the levels, and fit a copy of the estimator."""
        columns = X.items() if isinstance(X, pd.DataFrame) else []
        self.levels_ = {n: pd.Categorical(c).categories for n, c in columns if c.dtype.kind == "O"}
        self.estimator_ = clone(self.estimator).fit(self._coded(X), y, **arguments)
        return self

    def _coded(self, X: Any) -> Any:
        X = X.copy(deep=False) if self.levels_ else X
        for name, levels in self.levels_.items():
            X[name] = pd.Categorical.from_codes(levels.get_indexer(X[name]), levels)
        return X

    @property
    def classes_(self) -> Any:
        """A classifier's labels."""
        return self.estimator_.classes_

    @available_if(_offers("predict"))
    def predict(self, X: Any) -> Any:
        """The estimator's predictions."""
        return self.estimator_.predict(self._coded(X))

    @available_if(_offers("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """The estimator's probabilities."""
        return self.estimator_.predict_proba(self._coded(X))

    @available_if(_offers("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """The estimator's scores."""
        return self.estimator_.decision_function(self._coded(X))
