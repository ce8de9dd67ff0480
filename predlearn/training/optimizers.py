"""Optimizers by name, and the learning rate over time."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from predlearn.errors import InputError, check_choice
from predlearn.hypotheses.stacks import Stack
from predlearn.training.internals import keep_off_the_gpu
from predlearn.training.muon import Muon

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

NAMES = ("adamw", "adam", "muon", "sgd", "rmsprop", "lbfgs")
OptimizerSpec = str | Callable[..., Optimizer]

#: The share of the steps over which the learning rate rises.
_RISE = 0.03
_SMALLEST_MATRIX = 16


def check_optimizer(spec: Any) -> OptimizerSpec | None:
    """``spec``, if it is None, a known name or can be called as ``spec(parameters, lr=lr)``."""
    if isinstance(spec, Optimizer):
        raise InputError(
            "optimizer must be a name, a class or a function of (parameters, lr): an instance "
            "is tied to parameters that this fit does not train."
        )
    return spec if spec is None or callable(spec) else check_choice("optimizer", spec, NAMES)


def make_optimizer(
    spec: OptimizerSpec, stack: Stack, trainer: "Trainer", lr: float, decay: float, unit: float
) -> Optimizer:
    """The optimizer, for gradients of about the size ``unit``. ``adamw`` and ``muon`` decay."""
    trained = [parameter for parameter in stack.parameters() if parameter.requires_grad]
    # Under mixed precision, Lightning leaves it to a fused optimizer to unscale the gradients and
    # to skip a step that overflowed. That is too late for clipping, and for Muon's own update.
    clips = trainer.precision.endswith("mixed") and trainer.gradient_clip_val
    fused = None if clips or (spec == "muon" and trainer.precision == "16-mixed") else True
    adam: dict[str, Any] = {"lr": lr, "betas": (0.9, 0.95), "eps": 1e-8 * unit, "fused": fused}
    if callable(spec):
        optimizer = spec(trained, lr=lr)
    elif spec in ("adamw", "muon"):
        groups = _groups(stack, trained, lr, decay, spec == "muon")
        optimizer = (Muon if spec == "muon" else torch.optim.AdamW)(groups, **adam)
    elif spec == "adam":
        optimizer = torch.optim.Adam(trained, **adam)
    elif spec == "sgd":
        optimizer = torch.optim.SGD(trained, lr=lr, momentum=0.9)
    elif spec == "rmsprop":
        optimizer = torch.optim.RMSprop(trained, lr=lr, eps=1e-8 * unit)
    else:
        optimizer = torch.optim.LBFGS(trained, lr=lr, line_search_fn="strong_wolfe")
    if trainer.world_size > 1 and isinstance(optimizer, torch.optim.LBFGS):
        raise InputError("L-BFGS cannot run on several devices: each would search its own line.")
    for group in optimizer.param_groups:
        group["peak_lr"] = group["lr"]
    keep_off_the_gpu(optimizer)
    return optimizer


def _groups(
    stack: Stack, trained: list[nn.Parameter], lr: float, decay: float, muon: bool
) -> list[dict[str, Any]]:
    decayed, at_double_rate = set(stack.decayed()), set(stack.at_double_rate())
    groups: dict[tuple[bool, bool, bool], list[nn.Parameter]] = {}
    for parameter in trained:
        # Muon suits layers between many units, not a head with a few outputs.
        sides = parameter.shape[-2:] if parameter.ndim < 4 else [len(parameter)]
        matrix = muon and parameter in decayed and min(sides) >= _SMALLEST_MATRIX
        role = (parameter in decayed, parameter in at_double_rate, matrix)
        groups.setdefault(role, []).append(parameter)
    return [
        {"params": own, "weight_decay": decay * shrinks, "lr": lr * (1 + fast), "matrices": matrix}
        for (shrinks, fast, matrix), own in groups.items()
    ]


def set_rate(optimizer: Optimizer, schedule: str, step: int, steps: float) -> None:
    """Set the rate of this ``step``: a short rise, then a fall towards 0 after ``steps``."""
    if schedule == "constant" or isinstance(optimizer, torch.optim.LBFGS):
        return
    factor = max(0.0, 1 - step / steps) ** (3 if schedule == "cubic" else 1)
    factor *= min(1.0, (step + 1) / (_RISE * steps))
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(group["peak_lr"] * factor)
        else:
            group["lr"] = group["peak_lr"] * factor
