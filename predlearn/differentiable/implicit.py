"""The implicit function theorem as an autograd function, to any order."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.functional import vjp

#: ``equation(root, *inputs)``, which is 0 at the root and has the root's shape.
Equation = Callable[..., Tensor]


def attach(
    root: Tensor, equation: Equation, solve: Callable[[Tensor], Tensor], *inputs: Tensor
) -> Tensor:
    """A copy of the known ``root`` that follows ``inputs`` under autograd.

    The equation's Jacobian in the root must be symmetric, and ``solve`` applies its inverse.
    """
    return _Root.apply(equation, solve, root, *inputs)


def differentiable_vjp(
    function: Callable[[Tensor], Tensor], at: Tensor, vector: Tensor | None
) -> Tensor:
    """``vector @ Jacobian(function)(at)``, itself differentiable."""
    with torch.enable_grad():
        return vjp(function, at, vector, create_graph=True)[1]


class _Root(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, equation: Equation, solve: Any, root: Tensor, *inputs: Tensor) -> Tensor:
        root, ctx.equation, ctx.solve = root.clone(), equation, solve
        ctx.save_for_backward(root, *inputs)
        return root

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        root, *inputs = ctx.saved_tensors
        equation, solve = ctx.equation, ctx.solve
        wanted = [place for place, needed in enumerate(ctx.needs_input_grad[3:]) if needed]

        def adjoint(vector: Tensor, upstream: Tensor, root: Tensor, *inputs: Tensor) -> Tensor:
            return differentiable_vjp(lambda at: equation(at, *inputs), root, vector) - upstream

        def in_wanted(*values: Tensor) -> Tensor:
            varied = dict(zip(wanted, values, strict=True))
            return equation(root, *(varied.get(place, x) for place, x in enumerate(inputs)))

        # The adjoint is a root too, with the same Jacobian, so one factor serves every order.
        vector = attach(solve(upstream.detach()), adjoint, solve, upstream, root, *inputs)
        at, again = tuple(inputs[place] for place in wanted), torch.is_grad_enabled()
        found = dict(zip(wanted, vjp(in_wanted, at, -vector, create_graph=again)[1], strict=True))
        return None, None, None, *(found.get(place) for place in range(len(inputs)))
