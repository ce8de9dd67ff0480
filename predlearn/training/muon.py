"""Muon (Jordan et al., 2024): momentum whose singular values are evened out before each step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

#: A quintic that, applied again and again, drives singular values to about 1.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 4
_MOMENTUM = 0.9
#: The root mean square of a step at a rate of 1, which is about Adam's.
_SIZE = 0.3
#: AdaGrad's first step for a row of a table, at a rate of 1.
_TABLE_RATE = 1.5
#: The marks of the parameter groups that AdamW does not update.
SPECIAL_GROUPS = {"matrices", "tables"}


class Muon(torch.optim.AdamW):
    """Muon for the parameter groups marked ``matrices``, AdaGrad for ``tables``, AdamW for others.

    Unlike torch's own, it takes convolutions (4 axes) and stacks of matrices (3 axes).
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            value = None if closure is None else closure()
        stepped = {p: p.grad for p in self.step_matrices_and_tables()}
        # AdamW passes over what has no gradient, but callbacks may still want to see it.
        for parameter in stepped:
            parameter.grad = None
        super().step()
        for parameter, gradient in stepped.items():
            parameter.grad = gradient
        return value

    @torch.no_grad()
    def step_matrices_and_tables(self) -> list[Tensor]:
        """Update those that have a gradient, and list them."""
        stepped = []
        for group in self.param_groups:
            update = self._step_matrix if group.get("matrices") else self._step_table
            for parameter in group["params"] if any(map(group.get, SPECIAL_GROUPS)) else []:
                if parameter.grad is not None:
                    update(parameter, parameter.grad, group)
                    stepped.append(parameter)
        return stepped

    def _step_matrix(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:
            state.update(momentum=torch.zeros_like(parameter), step=torch.zeros(()))
        # Older checkpoints have the momentum alone.
        if "size" not in state:
            matrices = _as_stack(parameter)
            # Rows of zeros only pad a stack, and a member's steps must not depend on them.
            rows = matrices.any(2, keepdim=True).sum(1, keepdim=True).to(parameter.dtype)
            state["size"] = _SIZE * rows.clamp_min(matrices.shape[2]).sqrt()
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
        step = orthogonalized(_as_stack(ahead), self.defaults["eps"])
        step *= state["size"] * group["lr"]
        parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step.reshape(parameter.shape))

    def _step_table(self, table: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        """Row-wise AdaGrad, without momentum or decay, so that unused rows cost nothing."""
        state = self.state[table]
        if not state:
            state.update(squares=torch.zeros_like(table[..., :1]), step=torch.zeros(()))
        squares, rate = state["squares"], _TABLE_RATE * group["lr"]
        if not gradient.is_sparse:
            squares += gradient.square().mean(-1, keepdim=True)
            table -= gradient * (rate / (squares.sqrt() + group["eps"]))
            return
        gradient = gradient.coalesce()
        (member, row), gradient = gradient.indices(), gradient.values()
        rows, squares = member * table.shape[1] + row, squares.view(-1)
        used = squares.index_add_(0, rows, gradient.square().mean(-1)).index_select(0, rows)
        steps = gradient * (-rate / (used.sqrt() + group["eps"])).unsqueeze(1)
        table.flatten(0, 1).scatter_add_(0, rows.unsqueeze(1).expand_as(steps), steps)


def _as_stack(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 3 else tensor.flatten(1).unsqueeze(0)


def orthogonalized(matrices: Tensor, eps: float) -> Tensor:
    """Each of ``matrices`` (k, m, n), with its singular values moved close to 1.

    The Newton-Schulz iteration diverges from a norm above 1. A norm under ``eps`` is not divided
    by, as it may have underflowed: the momentum of a layer with no gradient decays without end.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT, eps).mT
    a, b, c = _QUINTIC
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(eps)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
