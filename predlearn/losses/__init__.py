"""Losses: modules that give one value for each row's score and target.

A regression loss is written in ``residual = y - score``, and a classification loss in ``margin = y
* score`` for labels -1 and +1. ``Loss`` shows how to write your own.
"""

import copy
from typing import Any

from torch import nn

from predlearn.components import Family, construct, own_call
from predlearn.losses.base import Loss, ResidualLoss
from predlearn.losses.classification import (
    Hinge,
    Logistic,
    Probit,
    SmoothZeroOne,
    SquaredMargin,
    ZeroOne,
)
from predlearn.losses.glm import Gamma, Gaussian, Poisson, Tweedie
from predlearn.losses.margin import ClassLoss, MarginLoss
from predlearn.losses.regression import Absolute, Huber, Quantile, Squared
from predlearn.losses.torch_losses import from_module, is_logistic

__all__ = [
    "Absolute",
    "ClassLoss",
    "Gamma",
    "Gaussian",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "MarginLoss",
    "Poisson",
    "Probit",
    "Quantile",
    "ResidualLoss",
    "SmoothZeroOne",
    "Squared",
    "SquaredMargin",
    "Tweedie",
    "ZeroOne",
]


class _Losses(Family[Loss]):
    def describe(self, component: object) -> dict[str, Any] | None:
        # By its name, a model that was given torch's module loads without it.
        return super().describe(Logistic() if is_logistic(component) else component)


FAMILY: Family[Loss] = _Losses(
    "loss",
    {
        "squared": Squared,
        "absolute": Absolute,
        "huber": Huber,
        "quantile": Quantile,
        "poisson": Poisson,
        "gamma": Gamma,
        "tweedie": Tweedie,
        "gaussian": Gaussian,
        "logistic": Logistic,
        "probit": Probit,
        "hinge": Hinge,
        "squared_margin": SquaredMargin,
        "smooth_zero_one": SmoothZeroOne,
        "zero_one": ZeroOne,
    },
    aliases={"l2": "squared", "l1": "absolute"},
)


def resolve(spec: Any) -> Loss:
    """A new loss for a name, a mapping, a module, or a class or function that makes one."""
    if call := own_call(spec):
        spec = construct(*call, nn.Module)
    if not isinstance(spec, nn.Module):
        return FAMILY.create(spec)
    module = copy.deepcopy(spec)
    return module if isinstance(module, Loss) else from_module(module)
