"""Derivatives of a fit: to its strengths, weights, features and targets, and what they give."""

from predlearn.differentiable.deletion import Influence, LeaveOneOut, influence, leave_one_out
from predlearn.differentiable.ridge import RidgeTuning, tune_ridge
from predlearn.differentiable.tensors import LinearFit, fit

__all__ = [
    "Influence",
    "LeaveOneOut",
    "LinearFit",
    "RidgeTuning",
    "fit",
    "influence",
    "leave_one_out",
    "tune_ridge",
]
