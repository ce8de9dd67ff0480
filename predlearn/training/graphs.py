"""Replaying a whole training step as one CUDA graph, since small steps are bound by launches."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim import Optimizer

from predlearn.errors import FitWarning

_WARM_UP_STEPS = 3


def make_capturable(optimizer: Optimizer, device: torch.device) -> None:
    """Keep a fused Adam's learning rate on the device, where a replay reads it."""
    for group in optimizer.param_groups:
        group["lr"] = torch.tensor(float(group["lr"]), dtype=torch.float32, device=device)
        group["capturable"] = True


class GraphedStep:
    """Runs ``step(index)``: the first times as it is, and from then on as a replay.

    ``step`` must start with gradients of None, and touch the same tensors on every call.
    """

    def __init__(self, step: Callable[[Tensor], None], device: torch.device) -> None:
        self.step, self.device = step, device
        self.stream = torch.cuda.Stream(device)
        self.calls = 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, index: Tensor) -> None:
        self.calls += 1
        if self.calls <= _WARM_UP_STEPS:
            # Real steps, on the stream of the capture, so that libraries set themselves up there.
            with self._on_own_stream():
                self.step(index)
            return
        if self.calls == _WARM_UP_STEPS + 1:
            self.index = index.clone()
            self.graph = self._capture()
        if self.graph is None:
            self.step(index)
            return
        # Capturing records the step without running it.
        self.index.copy_(index)
        self.graph.replay()

    def _capture(self) -> torch.cuda.CUDAGraph | None:
        graph = torch.cuda.CUDAGraph()
        # Other threads of the user's program may go on using the GPU meanwhile.
        recording = torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local")
        try:
            # A failed recording does not restore the current stream by itself.
            with self._on_own_stream(), recording:
                self.step(self.index)
        except RuntimeError as error:
            warnings.warn(
                f"The training step cannot be a CUDA graph, so it runs more slowly: {error}. "
                "cuda_graphs=False skips the attempt.",
                FitWarning,
                stacklevel=2,
            )
            return None
        return graph

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        current = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(current)
        with torch.cuda.stream(self.stream):
            yield
        current.wait_stream(self.stream)
