"""Plots of studies and models. Each takes an optional matplotlib ``ax``, and returns it."""

from predlearn.plots.models import decision_boundary, learning_curve, training_curve
from predlearn.plots.paths import lasso_path
from predlearn.plots.predictions import calibration, confusion, residuals
from predlearn.plots.scores import differences, train_test, tuning_curve

__all__ = [
    "calibration",
    "confusion",
    "decision_boundary",
    "differences",
    "lasso_path",
    "learning_curve",
    "residuals",
    "train_test",
    "training_curve",
    "tuning_curve",
]
