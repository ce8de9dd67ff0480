"""Optimizers by name, and the learning rate over time."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from predlearn.errors import InputError, check_choice
from predlearn.losses import Loss

NAMES = ("adamw", "adam", "sgd", "rmsprop", "lbfgs")
OptimizerSpec = str | Callable[..., Optimizer]

_RISE = 0.03
#: The share of the steps that is spent on a loss's easier stand-ins.
_EASIER = 0.45


def check_optimizer(spec: Any) -> OptimizerSpec:
    """``spec``, if it is a known name or can be called as ``spec(parameters, lr=lr)``."""
    if isinstance(spec, Optimizer):
        raise InputError(
            "optimizer must be a name, a class or a function of (parameters, lr): an instance "
            "is tied to parameters that this fit does not train."
        )
    return spec if callable(spec) else check_choice("optimizer", spec, NAMES)


def make_optimizer(
    spec: OptimizerSpec,
    parameters: Iterable[nn.Parameter],
    lr: float,
    decayed: Sequence[nn.Parameter] = (),
    decay: float = 0.0,
    unit: float = 1.0,
) -> Optimizer:
    """The optimizer, for gradients of about the size ``unit``. Only ``adamw`` takes the decay."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    adam: dict[str, Any] = {"lr": lr, "betas": (0.9, 0.95), "eps": 1e-8 * unit, "fused": True}
    if callable(spec):
        optimizer = spec(trained, lr=lr)
    elif spec == "adamw":
        shrunk = {id(parameter) for parameter in decayed} if decay else set()
        groups = [
            {"params": [p for p in trained if id(p) not in shrunk], "weight_decay": 0.0},
            {"params": [p for p in trained if id(p) in shrunk], "weight_decay": decay},
        ]
        optimizer = torch.optim.AdamW([group for group in groups if group["params"]], **adam)
    elif spec == "adam":
        optimizer = torch.optim.Adam(trained, **adam)
    elif spec == "sgd":
        optimizer = torch.optim.SGD(trained, lr=lr, momentum=0.9)
    elif spec == "rmsprop":
        optimizer = torch.optim.RMSprop(trained, lr=lr, eps=1e-8 * unit)
    else:
        optimizer = torch.optim.LBFGS(trained, lr=lr, line_search_fn="strong_wolfe")
    for group in optimizer.param_groups:
        group["peak_lr"] = group["lr"]
    return optimizer


def check_shared(optimizer: Optimizer, processes: int) -> None:
    """Refuse an optimizer whose processes would go separate ways."""
    if processes > 1 and isinstance(optimizer, torch.optim.LBFGS):
        raise InputError("L-BFGS cannot run on several devices: each would search its own line.")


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


def loss_at(loss: Loss, easier: Sequence[Any], progress: float) -> Loss:
    """The loss to descend when this share of the steps is done."""
    return easier[int(progress / _EASIER * len(easier))] if easier and progress < _EASIER else loss
