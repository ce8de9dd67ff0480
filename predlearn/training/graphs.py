"""Replaying a whole training step as one CUDA graph, since small steps are bound by launches."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim import Optimizer

_WARM_UP_STEPS = 3


def make_capturable(optimizer: Optimizer, device: torch.device) -> None:
    """Keep a fused Adam's learning rate on the device, where a replay reads it."""
    for group in optimizer.param_groups:
        group["lr"] = torch.tensor(float(group["lr"]), dtype=torch.float32, device=device)
        group["capturable"] = True
    # Steps outside the graph are intended, so the optimizer's warning about them is not.
    optimizer._warned_capturable_if_run_uncaptured = True  # type: ignore[attr-defined]


class GraphedStep:
    """Runs ``step(index)``: the first times as it is, and from then on as a replay.

    ``step`` must start with gradients of None, and touch the same tensors on every call.
    """

    def __init__(self, step: Callable[[Tensor], None], device: torch.device) -> None:
        self.step, self.device = step, device
        self.stream = torch.cuda.Stream(device)
        self.calls = 0
        self.graph = torch.cuda.CUDAGraph()
        self.index = torch.zeros(0)

    def __call__(self, index: Tensor) -> None:
        self.calls += 1
        if self.calls <= _WARM_UP_STEPS:
            # Real steps, on the stream of the capture, so that libraries set themselves up there.
            current = torch.cuda.current_stream(self.device)
            self.stream.wait_stream(current)
            with torch.cuda.stream(self.stream):
                self.step(index)
            current.wait_stream(self.stream)
            return
        if self.calls == _WARM_UP_STEPS + 1:
            self.index = index.clone()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.step(self.index)
        # Capturing records the step without running it.
        self.index.copy_(index)
        self.graph.replay()
