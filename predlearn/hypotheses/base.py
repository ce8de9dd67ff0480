"""What every hypothesis offers to objectives, solvers and storage."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from predlearn.components import Component
from predlearn.data.encoding import Coding
from predlearn.data.features import Feature, Features
from predlearn.losses import Loss
from predlearn.penalties import Layout, Penalty


@dataclass(frozen=True)
class Task:
    """What a hypothesis is built for: the ``loss`` on targets ``y`` (n,) with this ``weight``."""

    loss: Loss
    y: Tensor
    weight: Tensor
    penalized: bool = False
    seed: int = 0
    #: Whether the penalty is the same in every orthonormal basis of the weights.
    isotropic: bool = True

    @cached_property
    def units(self) -> tuple[float, float]:
        """A typical score, and the typical distance of scores from it."""
        return self.loss.score_units(self.y, self.weight)


class Hypothesis(Component, nn.Module):
    """``forward(x)`` maps features (n, d) in the user's units to scores (n,) or (n, outputs).

    A hypothesis has no sizes until ``build``. Whatever it learns there must be a parameter, a
    buffer or one of its constructor's arguments: those are what a saved model holds.
    """

    #: The penalty that ``penalty="auto"`` stands for.
    default_penalty: str | None = None
    #: Whether scores are ``expand(x) @ theta``, so that the exact solvers apply.
    linear_in_parameters = False

    def coding(self, penalized: bool) -> Coding:
        """How categorical columns reach ``forward``."""
        return "full"

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        """Create the layers from the arguments alone. Loading then replaces their tensors."""

    def build(self, features: Features, task: Task) -> None:
        """Learn sizes and scales from the training rows, and set the starting parameters."""
        self.allocate(features.columns, task.loss.outputs)

    def penalized(self) -> Tensor:
        """The weights (m,) or (m, outputs) that penalties act on: all but biases."""
        weights = [p.flatten() for p in self.parameters() if p.ndim > 1 and p.requires_grad]
        return torch.cat(weights) if weights else torch.zeros(0)

    def penalty_value(self, penalty: Penalty) -> Tensor:
        """What ``penalty`` adds to the objective."""
        return penalty(self.penalized().double())

    def layout(self) -> Layout:
        """How ``penalized()`` is arranged."""
        return Layout()

    def notes(self) -> list[str]:
        """What the result should state about this hypothesis, such as an approximation."""
        return []

    def scores(self, x: Tensor) -> Tensor:
        """``forward`` without gradients, in float64 and in blocks of bounded memory."""
        with torch.no_grad():
            size = max(1, min(4096, 2**21 // max(1, x.shape[1:].numel())))
            return torch.cat([self(block).double() for block in x.split(size)])
