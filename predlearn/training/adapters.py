"""Hypotheses that are not stacks, presented to the trainer as stacks of one."""

from collections.abc import Hashable

import torch
from torch import Tensor, nn

from predlearn.hypotheses import FeatureMap, Hypothesis
from predlearn.hypotheses.stacks import Stack
from predlearn.linear.problem import LinearProblem

#: Above this many columns, factoring the Gram matrix would cost more than it saves.
_MOST_WHITENED = 4096


class SingleMember(Stack):
    """Any hypothesis, trained through its own ``forward``."""

    def __init__(self, hypothesis: Hypothesis) -> None:
        super().__init__(1)
        self.hypothesis = hypothesis

    def forward(self, x: Tensor) -> Tensor:
        return self.hypothesis(x[0]).double().reshape(1, x.shape[1], -1)

    def penalized(self) -> Tensor:
        return self.hypothesis.penalized().unsqueeze(0)

    def decayed(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.ndim > 1]

    def set_precision(self, dtype: torch.dtype) -> None:
        if dtype == torch.float64:
            self.hypothesis.double()


class Whitened(Stack):
    """A hypothesis that is linear in its parameters, in coordinates of even curvature.

    Gradient descent then needs as few steps for correlated features as for independent ones.
    """

    #: Turns these coordinates into the design's parameters, and into the penalized weights.
    basis: Tensor
    to_weights: Tensor

    def __init__(
        self,
        hypothesis: FeatureMap,
        problem: LinearProblem,
        units: Tensor,
        null: float,
    ) -> None:
        center, scale = units
        if not problem.coordinates.intercept:
            center, scale = 0 * center, scale + center.abs()
        super().__init__(1, torch.stack([center, scale]))
        basis = _whitening(problem, float(scale.max()), null)
        weights = hypothesis.weights_of(problem.coordinates.lift(basis))
        self.register_buffer("basis", basis.unsqueeze(0))
        self.register_buffer("to_weights", weights.reshape(1, len(weights), len(basis)))
        self.position = nn.Parameter(problem.zeros().unsqueeze(0))

    def forward(self, x: Tensor) -> Tensor:
        return self.in_units(torch.bmm(x, self.position))

    def penalized(self) -> Tensor:
        return torch.bmm(self.to_weights, self.position * self.scale).squeeze(2)

    def theta(self) -> Tensor:
        """The design's parameters (p, c)."""
        theta = (self.basis @ self.position.detach() * self.scale)[0]
        theta[:1] += self.center[0]
        return theta

    def kind(self) -> Hashable:
        return Whitened, self.position.shape[1:], self.to_weights.shape[1:]

    def set_precision(self, dtype: torch.dtype) -> None:
        """Stay in float64."""


def _whitening(problem: LinearProblem, scale: float, null: float) -> Tensor:
    """A basis (p, p) in which the Gram matrix plus the penalty's stiffness is the identity."""
    stiffness = 1e-3 * (problem.coordinates.unit > 0).double()
    if problem.penalty.form() is not None:
        shrinkage = problem.shrinkage
        slope = shrinkage.absolute[:, 0]
        if shrinkage.norms is not None:
            slope = slope + shrinkage.norms[shrinkage.group] * shrinkage.unit[:, 0]
        # A kink has no curvature, but a steep one needs short steps just as well.
        slope = slope * scale / null
        stiffness = shrinkage.quadratic[:, 0] * scale**2 / null + slope * (slope + 5)
    if problem.design.width > _MOST_WHITENED:
        return torch.diag((problem.design.width**0.5 + stiffness).rsqrt())
    curvature = problem.gram() + torch.diag(stiffness)
    size = curvature.diagonal().clamp_min(1e-300).rsqrt()
    values, vectors = torch.linalg.eigh(curvature * size * size.unsqueeze(1))
    # The symmetric root stays closest to the original axes, along which a lasso has its kinks.
    return size.unsqueeze(1) * (vectors * values.clamp_min(1e-14).rsqrt()) @ vectors.T
