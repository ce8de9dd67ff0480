"""Losses for class labels, in ``margin = y * score``."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from predlearn.errors import check_number
from predlearn.losses.base import check_shapes
from predlearn.losses.margin import ClassLoss, MarginLoss, Softmax


class Logistic(MarginLoss):
    """``log(1 + exp(-margin))``; for more than two classes, ``-log softmax(score)[y]``.

    Its name is ``"logistic"``. It gives probabilities.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> pr.losses.Logistic()(torch.tensor([0.0, 2.0]), torch.ones(2))
    tensor([0.6931, 0.1269])
    """

    convex = True
    smooth = True
    likelihood = True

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
    """``-log Phi(margin)``, where ``Phi`` is the standard normal distribution function.

    Its name is ``"probit"``. It gives probabilities.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> pr.losses.Probit()(torch.tensor([0.0, 2.0]), torch.ones(2))
    tensor([0.6931, 0.0230])
    """

    convex = True
    smooth = True
    likelihood = True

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
        total = hazard + margin if plain else _hazard_plus_margin(margin, hazard)
        return -y * hazard, hazard * total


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
        return -upstream * hazard * _hazard_plus_margin(margin, hazard)


def _hazard_plus_margin(margin: Tensor, hazard: Tensor) -> Tensor:
    """``hazard + margin``. Far left that sum cancels, and its continued fraction does not."""
    fraction = depth = -margin.clamp_max(-8)
    for term in range(16, 1, -1):
        fraction = depth + term / fraction
    return torch.where(margin < -8, 1 / fraction, hazard + margin)


class Hinge(MarginLoss):
    """``max(0, 1 - margin)``. With a ridge penalty, it gives a support vector machine.

    Its name is ``"hinge"``.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> pr.losses.Hinge()(torch.tensor([-1.0, 0.0, 2.0]), torch.ones(3))
    tensor([2., 1., 0.])
    """

    convex = True
    smooth = False

    def of_margin(self, margin: Tensor) -> Tensor:
        return (1 - margin).relu()

    def slopes(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return y.clamp_max(0), y.clamp_min(0)


class SquaredMargin(MarginLoss):
    """``(1 - margin) ** 2``: least squares on labels -1 and +1.

    Its name is ``"squared_margin"``.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> pr.losses.SquaredMargin()(torch.tensor([-1.0, 1.0, 2.0]), torch.ones(3))
    tensor([4., 0., 1.])
    """

    convex = True
    smooth = True
    quadratic = True

    def of_margin(self, margin: Tensor) -> Tensor:
        return (1 - margin).square()


class SmoothZeroOne(MarginLoss):
    """``sigmoid(-margin / temperature)``, a smooth form of the 0-1 loss.

    Its name is ``"smooth_zero_one"``. It is not convex, so a fit starts from the logistic loss and
    lowers the temperature in stages. More than two classes are fitted in pairs by default, as its
    scores have no common scale.

    Parameters
    ----------
    temperature : float, default=0.25
        As it falls to 0, the loss tends to the 0-1 loss.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> pr.losses.SmoothZeroOne()(torch.tensor([-1.0, 0.0, 1.0]), torch.ones(3))
    tensor([0.9820, 0.5000, 0.0180])
    """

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

    def easier_losses(self) -> list[MarginLoss]:
        warmer = [self.temperature**fraction for fraction in (0.0, 0.5)]
        return [Logistic(), *(SmoothZeroOne(t) for t in warmer if t > self.temperature)]


class ZeroOne(MarginLoss):
    """1 for a wrong class and 0 for the right one. A score of 0 predicts -1.

    Its name is ``"zero_one"``. It only evaluates, as in ``model.risk(X, y, loss="zero_one")``.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> pr.losses.ZeroOne()(torch.tensor([-1.0, 0.0, 2.0]), torch.ones(3))
    tensor([1., 1., 0.])
    """

    convex = False
    smooth = False
    trainable = False

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        if score.ndim == y.ndim + 1 and score.shape[-1] > 1:
            return (score.argmax(-1) != y).to(score.dtype)
        check_shapes(score, y)
        return ((score > 0) != (y > 0)).to(score.dtype)
