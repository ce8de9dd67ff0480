"""Every use of a private API of torch or Lightning, each with a public fallback."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from predlearn.training.muon import SPECIAL_GROUPS, Muon

_HAS_KERNELS = {"_fused_adamw_", "_foreach_add_", "_foreach_lerp_"} <= vars(torch).keys()
_ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")
#: A Python number would be made into a tensor again for each parameter.
_ONE = torch.ones((), dtype=torch.float32, device="cpu")


def quick_step(optimizer: Optimizer) -> None:
    """``optimizer.step()``, without AdamW's bookkeeping, which costs more than a small update."""
    state = optimizer.state
    usual = _HAS_KERNELS and type(optimizer) in (torch.optim.AdamW, Muon)
    usual = usual and optimizer.defaults["fused"]
    usual = usual and not (optimizer.defaults["amsgrad"] or optimizer.defaults["maximize"])
    groups = [group for group in optimizer.param_groups if not group.keys() & SPECIAL_GROUPS]
    if not usual or not all(
        p.is_cpu and p.grad is not None and p in state and p.dtype == group["params"][0].dtype
        for group in groups
        for p in group["params"]
    ):
        optimizer.step()
        return
    if isinstance(optimizer, Muon):
        optimizer.step_matrices_and_tables()
    with torch.no_grad():
        for group in groups:
            parameters, (beta1, beta2) = group["params"], group["betas"]
            states = [state[p] for p in parameters]
            means, squares, steps = ([s[k] for s in states] for k in _ADAM_STATE)
            torch._foreach_add_(steps, _ONE)
            torch._fused_adamw_(
                parameters, [p.grad for p in parameters], means, squares, [], steps,
                lr=group["lr"], beta1=beta1, beta2=beta2, weight_decay=group["weight_decay"],
                eps=group["eps"], amsgrad=False, maximize=False,
            )  # fmt: skip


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
