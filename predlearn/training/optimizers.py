"""Optimizers by name, and the learning rate over time."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from predlearn.components import name_of, own_call, signature_of
from predlearn.errors import InputError, check_choice, check_keys
from predlearn.hypotheses.recipe import SCHEDULES
from predlearn.hypotheses.stacks import Stack
from predlearn.training.internals import keep_off_the_gpu
from predlearn.training.muon import Muon

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

OPTIMIZERS: dict[str, Any] = {
    "adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "muon": Muon, "sgd": torch.optim.SGD,
    "rmsprop": torch.optim.RMSprop, "lbfgs": torch.optim.LBFGS,
}  # fmt: skip
OptimizerSpec = str | Mapping[str, Any] | Callable[..., Optimizer]
ScheduleSpec = str | Callable[[Optimizer], LRScheduler]

#: The share of the steps over which the learning rate of a recipe rises.
_RISE = 0.03
#: How much faster than the weights the scales of inputs learn, under AdamW and under Muon.
_SCALE_RATES = {False: 2, True: 4}
#: The rate's factor, given the share of the steps that is left.
_FACTORS: dict[str, Callable[[float], float]] = {
    "linear": lambda left: left,
    "cosine": lambda left: (1 - math.cos(math.pi * left)) / 2,
    "cubic": lambda left: left**3,
}


def check_optimizer(spec: Any) -> OptimizerSpec | None:
    """``spec``, if it is None, a name, ``{name: arguments}`` or a function of (parameters, lr)."""
    if isinstance(spec, Optimizer):
        raise InputError(
            "optimizer must be a name, a class or a function of (parameters, lr): an instance "
            "is tied to parameters that this fit does not train."
        )
    if spec is None or callable(spec):
        return spec
    if call := own_call(spec):
        if "lr" in call[1]:
            raise InputError("Give lr beside optimizer, not among its arguments.")
        return _bound(*call, Optimizer, [nn.Parameter(torch.zeros(2, 2))], lr=0.1)
    if not isinstance(spec, Mapping):
        return check_choice("optimizer", spec, OPTIMIZERS)
    if len(spec) != 1 or not isinstance(next(iter(spec.values())), Mapping | None):
        raise InputError(f"An optimizer is a name or {{name: {{argument: value}}}}, not {spec!r}.")
    name, arguments = name_and_arguments(spec)
    kind = OPTIMIZERS[check_choice("optimizer", name, OPTIMIZERS)]
    if "lr" in arguments:
        raise InputError("Give lr beside optimizer, not among its arguments.")
    check_keys(f"argument of {name}", arguments, list(signature_of(kind))[2:])
    try:
        kind([torch.zeros(1)], lr=1.0, **arguments)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The optimizer {name} refuses {arguments}: {error}") from error
    return {name: arguments}


def _bound(
    maker: Callable[..., Any], arguments: dict[str, Any], kind: type, first: Any, **rest: Any
) -> Callable[..., Any]:
    """``maker`` with its arguments, if it gives a ``kind`` for a made-up ``first`` one."""
    bound = partial(maker, **arguments)
    try:
        made = bound(first, **rest)
    except Exception as error:
        raise InputError(f"{name_of(maker)} refuses {arguments}: {error}") from error
    if not isinstance(made, kind):
        raise InputError(f"{name_of(maker)} must give a torch {kind.__name__}, not {made!r:.60}.")
    return bound


def name_and_arguments(spec: OptimizerSpec | None) -> tuple[str, dict[str, Any]]:
    """The parts of ``spec``. A function has neither."""
    if not isinstance(spec, Mapping):
        return spec if isinstance(spec, str) else "", {}
    [(name, arguments)] = spec.items()
    return name, dict(arguments or {})


def check_schedule(spec: Any) -> ScheduleSpec | None:
    """``spec``, if it is None, a known name or can be called as ``spec(optimizer)``."""
    if isinstance(spec, LRScheduler):
        raise InputError(
            "schedule must be a name or a function of the optimizer, as in lambda optimizer: "
            "StepLR(optimizer, 10). An instance is tied to an optimizer that this fit does not use."
        )
    if isinstance(spec, Mapping) and (call := own_call(spec)):
        return _bound(*call, LRScheduler, torch.optim.Adam([torch.zeros(1)]))
    return spec if spec is None or callable(spec) else check_choice("schedule", spec, SCHEDULES)


def make_optimizer(
    spec: OptimizerSpec, stack: Stack, trainer: "Trainer", lr: float, decay: float,
    unit: float | None,
) -> Optimizer:  # fmt: skip
    """The optimizer, tuned for gradients of about the size ``unit``; if None, as torch has it.

    ``adamw`` and ``muon`` apply the recipe's ``decay``.
    """
    trained: list[Any] = [parameter for parameter in stack.parameters() if parameter.requires_grad]
    name, given = name_and_arguments(spec)
    arguments = ({} if unit is None else _tuned(name, unit)) | given
    if name in ("adam", "adamw", "muon") and not given.keys() & {"foreach", "fused"}:
        # Under mixed precision, Lightning leaves it to a fused optimizer to unscale the gradients
        # and to skip a step that overflowed. That is too late for clipping, and for Muon's update.
        clips = trainer.precision.endswith("mixed") and trainer.gradient_clip_val
        late = clips or (name == "muon" and trainer.precision == "16-mixed")
        arguments["fused"] = None if late else True
    if name == "muon" or (name == "adamw" and (decay or unit is not None)):
        trained = _groups(stack, trained, lr, given.get("weight_decay", decay), name == "muon")
    optimizer = (spec if callable(spec) else OPTIMIZERS[name])(trained, lr=lr, **arguments)
    if trainer.world_size > 1 and isinstance(optimizer, torch.optim.LBFGS):
        raise InputError("L-BFGS cannot run on several devices: each would search its own line.")
    for group in optimizer.param_groups:
        group["peak_lr"] = group["lr"]
    keep_off_the_gpu(optimizer)
    return optimizer


def _tuned(name: str, unit: float) -> dict[str, Any]:
    """The arguments that suit the default rates."""
    adam = {"betas": (0.9, 0.95), "eps": 1e-8 * unit}
    others: dict[str, dict[str, Any]] = {
        "sgd": {"momentum": 0.9},
        "rmsprop": {"eps": 1e-8 * unit},
        "lbfgs": {"line_search_fn": "strong_wolfe"},
    }
    return others.get(name, adam) if name else {}


def with_scheduler(optimizer: Optimizer, schedule: ScheduleSpec | None, monitor: str) -> Any:
    """What ``configure_optimizers`` returns. A scheduler that needs a figure gets ``monitor``."""
    if not callable(schedule):
        return optimizer
    try:
        scheduler = schedule(optimizer)
    except TypeError as error:
        raise InputError(
            f"schedule must take the optimizer alone, as lambda o: StepLR(o, 10) does: {error}"
        ) from error
    if not isinstance(scheduler, LRScheduler):
        raise InputError(
            f"schedule must give a torch scheduler for an optimizer, but gave {scheduler!r}."
        )
    by_epoch = isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
    when = {"interval": "epoch", "monitor": monitor} if by_epoch else {"interval": "step"}
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **when}}


def _groups(
    stack: Stack, trained: list[nn.Parameter], lr: float, decay: float, muon: bool
) -> list[dict[str, Any]]:
    decayed, scales = set(stack.decayed()), set(stack.scales())
    kinds = dict.fromkeys(stack.matrices(), "matrices") | dict.fromkeys(stack.tables(), "tables")
    groups: dict[tuple[bool, bool, str | None], list[nn.Parameter]] = {}
    for parameter in trained:
        role = (parameter in decayed, parameter in scales, kinds.get(parameter) if muon else None)
        groups.setdefault(role, []).append(parameter)
    return [
        {"params": own, "weight_decay": decay * shrinks, "lr": lr * _SCALE_RATES[muon] ** fast}
        | ({kind: True} if kind else {})
        for (shrinks, fast, kind), own in groups.items()
    ]


def set_rate(optimizer: Optimizer, schedule: str, step: int, steps: float, named: bool) -> None:
    """Set the rate of this ``step``, which falls towards 0 after ``steps``.

    Unless the user ``named`` the schedule, it starts with a short rise, and L-BFGS is spared it.
    """
    if schedule == "constant" or (isinstance(optimizer, torch.optim.LBFGS) and not named):
        return
    factor = _FACTORS[schedule](max(0.0, 1 - step / steps))
    if not named:
        factor *= min(1.0, (step + 1) / (_RISE * steps))
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(group["peak_lr"] * factor)
        else:
            group["lr"] = group["peak_lr"] * factor
