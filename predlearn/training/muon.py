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


class Muon(torch.optim.AdamW):
    """Muon for the parameter groups that are marked ``matrices``, and AdamW for the rest.

    Unlike torch's own, it takes convolutions (4 axes) and stacks of matrices (3 axes).
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            value = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"] if group.get("matrices") else []:
                    if parameter.grad is not None:
                        parameter.mul_(1 - group["lr"] * group["weight_decay"])
                        parameter.sub_(self._direction(parameter, parameter.grad) * group["lr"])
                        # AdamW passes over what has no gradient.
                        parameter.grad = None
        super().step()
        return value

    def _direction(self, parameter: Tensor, gradient: Tensor) -> Tensor:
        state = self.state[parameter]
        if not state:
            state.update(momentum=torch.zeros_like(parameter), step=torch.zeros(()))
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
        matrices = ahead if ahead.ndim == 3 else ahead.flatten(1).unsqueeze(0)
        size = _SIZE * max(matrices.shape[1:]) ** 0.5
        return (orthogonalized(matrices, self.defaults["eps"]) * size).reshape(parameter.shape)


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
