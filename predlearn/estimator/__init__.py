"""The scikit-learn estimators: from a user's table to a fitted, storable model."""

from predlearn.estimator.erm import ERM, OLS
from predlearn.estimator.fitting import Fit, fit_together
from predlearn.estimator.loading import load

__all__ = ["ERM", "OLS", "Fit", "fit_together", "load"]
