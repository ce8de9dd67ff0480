"""Hypotheses that are not stacks, presented to the trainer as stacks of one."""

from collections.abc import Hashable

import torch
from torch import Tensor, nn

from predlearn.hypotheses import FeatureMap, Hypothesis
from predlearn.hypotheses.stacks import Stack
from predlearn.linear.problem import LinearProblem
from predlearn.penalties import Sum

#: Above this many columns, factoring the Gram matrix would cost more than it saves.
MOST_WHITENED = 4096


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


class LinearStack(Stack):
    """A hypothesis that is linear in its parameters, in the coordinates of a ``basis``."""

    #: Turns these coordinates into the design's parameters, and into the penalized weights.
    basis: Tensor
    to_weights: Tensor
    #: The ``gradient`` penalty as a quadratic form in these coordinates, in units of the null risk.
    gradient_form: Tensor | None

    def __init__(
        self, hypothesis: FeatureMap, problem: LinearProblem, units: Tensor, basis: Tensor,
        gradient_form: Tensor | None,
    ) -> None:  # fmt: skip
        super().__init__(1, units)
        weights = hypothesis.weights_of(problem.coordinates.lift(basis))
        self.register_buffer("basis", basis.unsqueeze(0))
        self.register_buffer("to_weights", weights.reshape(1, len(weights), len(basis)))
        own = None if gradient_form is None else (basis.T @ gradient_form @ basis).unsqueeze(0)
        self.register_buffer("gradient_form", own)
        self.position = nn.Parameter(problem.zeros().unsqueeze(0))

    def forward(self, x: Tensor) -> Tensor:
        return self.in_units(torch.bmm(x, self.position))

    def penalized(self) -> Tensor:
        return torch.bmm(self.to_weights, self.position * self.scale).squeeze(2)

    def regularizer(self) -> Tensor | None:
        if self.gradient_form is None:
            return None
        scaled = self.position * self.scale
        return (scaled * torch.bmm(self.gradient_form, scaled)).sum()

    def theta(self) -> Tensor:
        """The design's parameters (p, c)."""
        theta = (self.basis @ self.position * self.scale)[0]
        return torch.cat([theta[:1] + self.center[0], theta[1:]])

    def kind(self) -> Hashable:
        shapes = self.position.shape[1:], self.to_weights.shape[1:]
        return LinearStack, *shapes, self.gradient_form is None

    def set_precision(self, dtype: torch.dtype) -> None:
        """Stay in float64."""


def named_basis(hypothesis: FeatureMap, problem: LinearProblem, standardize: bool) -> Tensor:
    """A basis (p, p) whose coordinates are the intercept and the weights of ``named_moments``."""
    center, scale = hypothesis.named_moments(standardize)
    whole = torch.diag(nn.functional.pad(hypothesis.scale / scale, (1, 0), value=1.0))
    whole[0, 1:] = (hypothesis.center - center) / scale
    return whole[problem.coordinates.columns][:, problem.coordinates.columns]


def whitening(problem: LinearProblem, scale: float, null: float, further: Tensor | float) -> Tensor:
    """A basis (p, p) in which the Gram matrix plus the penalties' stiffness is the identity.

    Gradient descent then needs as few steps for correlated features as for independent ones.
    ``further`` is half the Hessian of the penalties on the function.
    """
    problem = problem.at(Sum([term for term in problem.penalty.terms() if not term.on_function]))
    stiffness = 1e-3 * (problem.coordinates.unit > 0).double()
    # Under a penalty on the function, columns that depend on each other are all kept.
    floor = stiffness * 1e-6 if isinstance(further, Tensor) else 0.0
    if problem.penalty.form() is not None:
        shrinkage = problem.shrinkage
        slope = shrinkage.absolute[:, 0]
        if shrinkage.norms is not None:
            slope = slope + shrinkage.norms[shrinkage.group] * shrinkage.unit[:, 0]
        # A kink has no curvature, but a steep one needs short steps just as well.
        slope = slope * scale / null
        stiffness = shrinkage.quadratic[:, 0] * scale**2 / null + slope * (slope + 5) + floor
    if problem.design.width > MOST_WHITENED:
        return torch.diag((problem.design.width**0.5 + stiffness).rsqrt())
    curvature = problem.gram() + torch.diag(stiffness) + further * scale**2 / null
    size = curvature.diagonal().clamp_min(1e-300).rsqrt()
    values, vectors = torch.linalg.eigh(curvature * size * size.unsqueeze(1))
    # The symmetric root stays closest to the original axes, along which a lasso has its kinks.
    return size.unsqueeze(1) * (vectors * values.clamp_min(1e-14).rsqrt()) @ vectors.T
