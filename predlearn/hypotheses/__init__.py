"""Hypotheses: modules that map features to scores.

Those derived from ``FeatureMap`` are linear in their parameters, so the exact solvers take them.
The others are trained by Lightning.
"""

import copy
from typing import Any

from torch import nn

from predlearn.components import Family, construct, own_call
from predlearn.data.features import Feature, Features
from predlearn.hypotheses.base import Hypothesis, Task, seeded
from predlearn.hypotheses.basis import Basis
from predlearn.hypotheses.conv import ConvResNet
from predlearn.hypotheses.kernel import Kernel
from predlearn.hypotheses.linear import FeatureMap, Linear
from predlearn.hypotheses.mlp import MLP, ResNet
from predlearn.hypotheses.networks import Perceptron
from predlearn.hypotheses.polynomial import Polynomial
from predlearn.hypotheses.spline import Spline
from predlearn.hypotheses.supplied import Factory, Supplied

__all__ = [
    "MLP",
    "Basis",
    "ConvResNet",
    "Feature",
    "FeatureMap",
    "Features",
    "Hypothesis",
    "Kernel",
    "Linear",
    "Perceptron",
    "Polynomial",
    "ResNet",
    "Spline",
    "Supplied",
    "Task",
]

FAMILY: Family[Hypothesis] = Family(
    "hypothesis",
    {
        "linear": Linear,
        "polynomial": Polynomial,
        "basis": Basis,
        "spline": Spline,
        "kernel": Kernel,
        "perceptron": Perceptron,
        "mlp": MLP,
        "resnet": ResNet,
        "conv_resnet": ConvResNet,
    },
)


def resolve(spec: Any) -> Hypothesis:
    """A new hypothesis for a name, a mapping, a module, or a class or function that makes one."""
    if call := own_call(spec):
        if not (isinstance(call[0], type) and issubclass(call[0], Hypothesis)):
            return Supplied(Factory(*call))
        with seeded(0):
            return construct(*call)
    if not isinstance(spec, nn.Module):
        return FAMILY.create(spec)
    module = copy.deepcopy(spec)
    return module if isinstance(module, Hypothesis) else Supplied(module)


def fresh(template: Hypothesis) -> Hypothesis:
    """A hypothesis like ``template`` that shares nothing with it, for ``build`` to fill."""
    # Constructing a built-in one takes a fraction of the time of copying it.
    described = FAMILY.describe(template)
    return copy.deepcopy(template) if described is None else FAMILY.create(described)
