"""Which device a fit runs on."""

import torch

from predlearn.errors import InputError


def choose_device(device: str, worthwhile: bool = True) -> torch.device:
    """The device that a user's setting means; ``auto`` takes a GPU for ``worthwhile`` work."""
    if device == "auto":
        return torch.device("cuda" if worthwhile and torch.cuda.is_available() else "cpu")
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda") or not (index == "" or index.isdecimal()):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device is {device!r}, but torch sees {torch.cuda.device_count()} CUDA device(s)."
        )
    return torch.device(kind if kind == "cpu" else device)
