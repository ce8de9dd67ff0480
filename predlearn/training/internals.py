"""Every use of a private API of torch or Lightning, each with a public fallback."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from predlearn.training.muon import SPECIAL_GROUPS, Muon

_HAS_KERNELS = {"_fused_adamw_", "_foreach_lerp_"} <= vars(torch).keys()
_ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")
_ENGINE = getattr(torch.autograd.Variable, "_execution_engine", None)
#: A Python number would be made into a tensor again at each step.
_ONE = torch.ones((), dtype=torch.float64, device="cpu")
_known_entry_points = cache(entry_points)


def backward(value: Tensor) -> None:
    """``value.backward()``, without the checks that cost a tenth of a small step."""
    if _ENGINE is None or not value.is_cpu or value.dtype != _ONE.dtype:
        value.backward()
    else:
        _ENGINE.run_backward((value,), (_ONE,), False, False, (), True, True)


class QuickStep:
    """``optimizer.step``, without AdamW's bookkeeping, which costs more than a small update."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, given = optimizer, optimizer.defaults
        self.groups = [g for g in optimizer.param_groups if not g.keys() & SPECIAL_GROUPS]
        self.parameters = [p for group in self.groups for p in group["params"]]
        usual = _HAS_KERNELS and type(optimizer) in (torch.optim.AdamW, Muon) and given["fused"]
        usual = usual and not (given["amsgrad"] or given["maximize"])
        self.usual = usual and all(
            p.is_cpu and p.dtype == group["params"][0].dtype
            for group in self.groups
            for p in group["params"]
        )
        #: For each group, the lists of its ``_ADAM_STATE``, once a full step has made them.
        self.states: list[list[list[Tensor]]] | None = None

    def __call__(self) -> None:
        optimizer = self.optimizer
        complete = self.usual and all(p.grad is not None for p in self.parameters)
        if not complete or self.states is None:
            optimizer.step()
            if complete:
                self._collect_states()
            return
        if isinstance(optimizer, Muon):
            optimizer.step_matrices_and_tables()
        self.counts += _ONE
        with torch.no_grad():
            for group, (means, squares, steps) in zip(self.groups, self.states, strict=True):
                parameters, (beta1, beta2) = group["params"], group["betas"]
                torch._fused_adamw_(
                    parameters, [p.grad for p in parameters], means, squares, [], steps,
                    lr=group["lr"], beta1=beta1, beta2=beta2, weight_decay=group["weight_decay"],
                    eps=group["eps"], amsgrad=False, maximize=False,
                )  # fmt: skip

    def _collect_states(self) -> None:
        state = self.optimizer.state
        # The counts of steps become views of one tensor, so that one addition serves all.
        steps = [float(state[p]["step"]) for p in self.parameters]
        self.counts = torch.tensor(steps, dtype=torch.float32, device="cpu")
        for parameter, count in zip(self.parameters, self.counts, strict=True):
            state[parameter]["step"] = count
        self.states = [
            [[state[p][name] for p in group["params"]] for name in _ADAM_STATE]
            for group in self.groups
        ]


@contextmanager
def entry_points_read_once() -> Iterator[None]:
    """Each new ``Trainer`` reads the metadata of every installed package, to find callbacks."""
    from lightning.fabric.utilities import registry

    names = vars(registry)
    own = {"entry_points": entry_points} if names.get("entry_points") is entry_points else {}
    names.update(dict.fromkeys(own, _known_entry_points))
    try:
        yield
    finally:
        names.update(own)


def keep_off_the_gpu(optimizer: Optimizer) -> None:
    """Adam asks at each step whether a CUDA graph is being captured, and that starts CUDA.

    A fit on the CPU would then take a GPU's memory, or fail where another process holds it all.
    """
    if all(p.is_cpu for group in optimizer.param_groups for p in group["params"]):
        vars(optimizer)["_accelerator_graph_capture_health_check"] = lambda: None


def lerp_all(starts: list[Tensor], ends: list[Any], weight: float) -> None:
    """Move each of ``starts`` this share of the way to its end, in place and in one kernel."""
    if _HAS_KERNELS:
        torch._foreach_lerp_(starts, ends, weight)
    else:
        for start, end in zip(starts, ends, strict=True):
            start.lerp_(end, weight)


def training_loader(trainer: Any) -> Any:
    """The loader as the user gave it, in ``setup``; or else as Lightning has sharded it."""
    if hasattr(trainer.fit_loop, "_data_source"):
        return trainer.fit_loop._data_source.dataloader()
    trainer.fit_loop.setup_data()
    return trainer.train_dataloader
