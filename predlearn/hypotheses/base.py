"""What every hypothesis offers to objectives, solvers and storage."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from predlearn.components import Component
from predlearn.data.encoding import Coding
from predlearn.data.features import Feature, Features
from predlearn.errors import InputError, is_shortage
from predlearn.hypotheses.parameters import mark_normalizations, weights_in
from predlearn.losses import Loss
from predlearn.penalties import Layout, Penalty
from predlearn.process import in_turn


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
    #: Whether its parameters are coefficients of named terms, which mean something to a user.
    has_coefficients = False
    #: Whether ``forward`` converts its input itself; otherwise that gets the parameters' dtype.
    converts_input = False

    def __init__(self) -> None:
        super().__init__()
        if not (self.converts_input or self.linear_in_parameters):
            self.register_forward_pre_hook(_in_own_dtype)

    def coding(self, penalized: bool) -> Coding:
        """How categorical columns reach ``forward``."""
        return "full"

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        """Create the layers from the arguments alone. Loading then replaces their tensors."""

    def build(self, features: Features, task: Task) -> None:
        """Learn sizes and scales from the training rows, and set the starting parameters."""
        self.allocate(features.columns, task.loss.outputs)

    def start(self, features: Features, task: Task) -> None:
        """``build`` from the task's seed, and refuse a hypothesis that cannot be trained."""
        with seeded(task.seed):
            self.build(features, task)
            if not (self.converts_input or self.linear_in_parameters):
                self._try_out(features.x[:2], task.loss.outputs)
                mark_normalizations(self, lambda: self.eval().scores(features.x[:32]))
                self.train()
        if task.penalized and not self.linear_in_parameters and not self.penalized().numel():
            raise InputError(
                "The penalty has nothing to act on: the hypothesis has no trainable parameters "
                "but biases and the scales of normalizations. Use penalty=None."
            )

    def _try_out(self, x: Tensor, outputs: int) -> None:
        name, expected = type(self).__name__, (len(x), outputs)[: 1 + (outputs > 1)]
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise InputError(f"{name} has no parameters to train.")
        try:
            shape = tuple(self.eval().scores(x).shape)
        except RuntimeError as error:
            if is_shortage(error):
                raise
            raise InputError(
                f"{name} failed on encoded features of shape {tuple(x.shape)}: {error}"
            ) from error
        finally:
            self.train()
        if shape != expected:
            raise InputError(f"{name} must give scores of shape {expected}, but gave {shape}.")

    def penalized(self) -> Tensor:
        """The weights (m,) or (m, outputs) that penalties act on: all but biases."""
        weights = [weight.flatten() for weight in weights_in(self)]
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


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator for code that takes no other, and restore it afterwards."""
    with in_turn(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _in_own_dtype(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    dtypes = [parameter.dtype for parameter in module.parameters()]
    return tuple(x.to(dtypes[0]) if dtypes else x for x in inputs)
