"""Which device a fit runs on."""

import functools

import torch

from predlearn.errors import InputError

#: Bytes that a fit needs on a GPU besides its data, mostly for the workspaces of cuBLAS and cuDNN.
_WORKSPACE = 2**29


def choose_device(device: str, worthwhile: bool = True, nbytes: int = 0) -> torch.device:
    """The device that a user's setting means.

    ``"auto"`` is the current GPU if the work is ``worthwhile``, the GPU runs a trial kernel, and
    it has room for ``nbytes`` of data. Otherwise it is the CPU. Work that is not worthwhile never
    touches CUDA, whose start takes longer than a small fit.
    """
    if device == "auto":
        usable = worthwhile and torch.cuda.is_available() and _has_room(nbytes)
        return torch.device("cuda" if usable else "cpu")
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda") or not (index == "" or index.isdecimal()):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device is {device!r}, but torch sees {torch.cuda.device_count()} CUDA device(s)."
        )
    return torch.device(kind if kind == "cpu" else device)


def _has_room(nbytes: int) -> bool:
    """Whether the current GPU works, and has this much memory free at the moment."""
    try:
        # The driver counts as used what torch's allocator keeps from earlier fits.
        kept = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        free = torch.cuda.mem_get_info()[0] + kept
        return free >= nbytes + _WORKSPACE and _runs_kernels(torch.cuda.current_device())
    except RuntimeError:
        # CUDA cannot start on a GPU that is full or reserved, nor in a forked process.
        return False


@functools.cache
def _runs_kernels(index: int) -> bool:
    """``is_available()`` is also true of a GPU that this build of torch has no kernels for."""
    try:
        return torch.ones(2, device=torch.device("cuda", index)).sum().item() == 2
    except RuntimeError:
        return False
