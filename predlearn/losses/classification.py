"""Losses for class labels, in ``margin = y * score``."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from predlearn.errors import check_number
from predlearn.losses.base import Loss, check_shapes
from predlearn.losses.margin import ClassLoss, MarginLoss, Softmax


class Logistic(MarginLoss):
    """``log(1 + exp(-margin))``; softmax for more than two classes."""

    convex = True
    smooth = True
    likelihood = True
    unbounded_margin = True

    def of_margin(self, margin: Tensor) -> Tensor:
        # Forms built from abs() differentiate wrongly at 0, where solvers start.
        return -F.logsigmoid(margin)

    def log_probability(self, margin: Tensor) -> Tensor:
        return F.logsigmoid(margin)

    def value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        deficit = (y * score).neg_()
        value = deficit.abs().neg_().exp_().log1p_().add_(deficit.relu())
        return value, deficit.sigmoid_().mul_(y).neg_()

    def derivatives(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        margin = y * score
        wrong = torch.sigmoid(-margin)
        return -y * wrong, wrong * torch.sigmoid(margin)

    def multiclass(self, classes: int, strategy: str) -> ClassLoss:
        if strategy in ("auto", "softmax"):
            return Softmax(classes)
        return super().multiclass(classes, strategy)


class Probit(MarginLoss):
    """``-log Phi(margin)``, with the standard normal distribution function."""

    convex = True
    smooth = True
    likelihood = True
    unbounded_margin = True

    def of_margin(self, margin: Tensor) -> Tensor:
        return -self.log_probability(margin)

    def log_probability(self, margin: Tensor) -> Tensor:
        return _LogNormalCdf.apply(margin)

    def value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        margin = y * score
        return -torch.special.log_ndtr(margin), -y * _Hazard.forward(margin)

    def derivatives(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        margin = y * score
        hazard = _Hazard.forward(margin)
        # Waiting for a GPU to say so would cost more than the fraction itself.
        plain = not margin.is_cuda and bool((margin >= -8).all())
        return -y * hazard, hazard * (hazard + margin if plain else _lead(margin, hazard))


class _Elementwise(torch.autograd.Function):
    """A function of the margin that keeps its input and output for the backward pass."""

    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs, output)


class _LogNormalCdf(_Elementwise):
    """``log_ndtr``, whose own gradient is wrong in the left tail."""

    @staticmethod
    def forward(margin: Tensor) -> Tensor:
        return torch.special.log_ndtr(margin)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return upstream * _Hazard.apply(ctx.saved_tensors[0])


class _Hazard(_Elementwise):
    """``phi / Phi``, the slope of ``log Phi``."""

    @staticmethod
    def forward(margin: Tensor) -> Tensor:
        return math.sqrt(2 / math.pi) / torch.special.erfcx(-margin / math.sqrt(2))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        margin, hazard = ctx.saved_tensors
        return -upstream * hazard * _lead(margin, hazard)


def _lead(margin: Tensor, hazard: Tensor) -> Tensor:
    """``hazard + margin``. Far left that sum cancels, and its continued fraction does not."""
    fraction = depth = -margin.clamp_max(-8)
    for term in range(16, 1, -1):
        fraction = depth + term / fraction
    return torch.where(margin < -8, 1 / fraction, hazard + margin)


class Hinge(MarginLoss):
    """``max(0, 1 - margin)``, the loss of a support vector machine."""

    convex = True
    smooth = False

    def of_margin(self, margin: Tensor) -> Tensor:
        return (1 - margin).relu()

    def slopes(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return y.clamp_max(0), y.clamp_min(0)


class SquaredMargin(MarginLoss):
    """``(1 - margin) ** 2``: least squares on labels -1 and +1."""

    convex = True
    smooth = True
    quadratic = True

    def of_margin(self, margin: Tensor) -> Tensor:
        return (1 - margin).square()


class SmoothZeroOne(MarginLoss):
    """``sigmoid(-margin / temperature)``, which tends to the 0-1 loss as it cools."""

    convex = False
    smooth = True

    def __init__(self, temperature: float = 0.25) -> None:
        super().__init__()
        self.temperature = check_number("temperature", temperature)

    def of_margin(self, margin: Tensor) -> Tensor:
        # Through the logarithm, so that the gradient keeps its digits in both tails.
        return F.logsigmoid(-margin / self.temperature).exp()

    def value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        rate = y / self.temperature
        value = torch.sigmoid(-rate * score)
        return value, -rate * value * torch.sigmoid(rate * score)

    def derivatives(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        rate, slope = y / self.temperature, self.value_and_slope(score, y)[1]
        return slope, -rate * slope * torch.tanh(rate * score / 2)

    def for_classes(self, classes: int, strategy: str = "auto") -> ClassLoss:
        # Its scores grow to scales of their own, which votes ignore and an argmax does not.
        return super().for_classes(classes, "ovo" if strategy == "auto" else strategy)

    def warm_up(self) -> list[Loss]:
        warmer = [self.temperature**fraction for fraction in (0.0, 0.5)]
        return [Logistic(), *(SmoothZeroOne(t) for t in warmer if t > self.temperature)]


class ZeroOne(MarginLoss):
    """1 for a wrong class and 0 for the right one; a score of 0 predicts -1. Evaluates only."""

    convex = False
    smooth = False
    trainable = False

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        if score.ndim == y.ndim + 1 and score.shape[-1] > 1:
            return (score.argmax(-1) != y).to(score.dtype)
        check_shapes(score, y)
        return ((score > 0) != (y > 0)).to(score.dtype)
