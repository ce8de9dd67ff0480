"""Losses that a fit derives from the user's: for several targets, and with an offset."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from predlearn.errors import InputError
from predlearn.linalg.moments import column_moments
from predlearn.losses.base import Loss, check_shapes
from predlearn.losses.curvature import Curvature
from predlearn.losses.margin import ClassLoss, MarginLoss

_DECLARED = ("convex", "smooth", "likelihood", "trainable", "support")
#: Newton's method for the constant score beside an offset: its most steps, and the longest.
_STEPS, _LONGEST_STEP = 50, 2.0


class PerTarget(Loss):
    """The mean of a loss over t targets, for scores and targets (..., n, t).

    ``parts`` is the one loss that all share, or one for each, as Huber's thresholds differ.
    """

    def __init__(self, parts: Sequence[Loss], targets: int) -> None:
        super().__init__()
        self.parts: Any = nn.ModuleList(parts)
        self.outputs = targets
        for name in (*_DECLARED, "shift_equivariant", "needs_residual_scale"):
            setattr(self, name, getattr(parts[0], name))
        self.quadratic = parts[0].quadratic

    @property
    def has_link(self) -> bool:
        return self.summand.has_link

    def inverse_link(self, score: Tensor) -> Tensor:
        return self.summand.inverse_link(score)

    def output_losses(self) -> list[Loss]:
        return list(self.parts) * (self.outputs // len(self.parts))

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        return self.by_target(score, y).mean(0)

    def by_target(self, score: Tensor, y: Tensor) -> Tensor:
        """Each target's losses (t, ..., n)."""
        check_shapes(score, y)
        # With targets along the first axis, the loss sees rows along the last, as it expects.
        score, y = score.movedim(-1, 0), y.movedim(-1, 0)
        if len(self.parts) == 1:
            return self.parts[0](score, y)
        return torch.stack([p(*own) for p, *own in zip(self.parts, score, y, strict=True)])

    def value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if not self.quadratic:
            return super().value_and_slope(score, y)
        error = score - y
        value = error.square().sum(-1)
        return value.div_(self.outputs), error.mul_(2 / self.outputs)

    def output_units(self, y: Tensor, weight: Tensor) -> Tensor:
        if not self.quadratic or self.classifies:
            return super().output_units(y, weight)
        mean, deviation = column_moments(y, weight)
        size = torch.where(mean != 0, mean.abs(), 1.0)
        return torch.stack([mean, torch.where(deviation > 0, deviation, size)])

    def easier_losses(self) -> list[Loss]:
        return [type(self)([loss], self.outputs) for loss in self.summand.easier_losses()]

    def __repr__(self) -> str:
        return repr(self.parts[0] if len(self.parts) == 1 else list(self.parts))


class PerLabel(PerTarget, ClassLoss):
    """The mean of a margin loss over several yes/no labels, each -1 or +1."""

    #: Each label is solved, and checked for separation, on its own.
    unbounded_margin = False

    def targets(self, index: Tensor) -> Tensor:
        return self.parts[0].targets(index)

    def decide(self, score: Tensor) -> Tensor:
        return self.parts[0].decide(score)

    def log_probabilities(self, score: Tensor) -> Tensor | None:
        """The log-probability (n, t) of each label's second class."""
        return self.parts[0].log_probability(score)


def for_targets(loss: Loss, count: int) -> Loss:
    """``loss`` for ``count`` targets. A user's loss with several outputs takes them as they are."""
    if count == 1:
        return loss
    if loss.outputs == 1:
        return (PerLabel if isinstance(loss, MarginLoss) else PerTarget)([loss], count)
    if loss.shift_equivariant and type(loss).__module__.startswith("predlearn."):
        raise InputError(
            f"{loss} has {loss.outputs} scores for one target, but y has {count} columns. Fit a "
            "model to each."
        )
    return loss


def with_residual_scales(loss: Loss, deviations: Sequence[float]) -> Loss:
    """``loss`` with the arguments that are in units of each target's own noise."""
    parts = [copy.deepcopy(loss.summand) for _ in deviations]
    for part, deviation in zip(parts, deviations, strict=True):
        part.set_residual_scale(deviation)
    return PerTarget(parts, len(parts)) if isinstance(loss, PerTarget) else parts[0]


class WithOffset(Loss):
    """``loss(score + offset, y)``, where the offset is a further, last column of ``y``.

    So it follows its row into every fold, batch and sample.
    """

    def __init__(self, loss: Loss) -> None:
        super().__init__()
        self.loss = loss
        for name in (*_DECLARED, "classifies", "outputs"):
            setattr(self, name, getattr(loss, name))

    @property
    def has_link(self) -> bool:
        return self.loss.has_link

    @property
    def unbounded_margin(self) -> bool:
        return self.loss.unbounded_margin

    def apply_offset(self, score: Tensor, y: Tensor) -> tuple[Loss, Tensor, Tensor]:
        return self.loss, self.loss.shifted(score, y[..., -1]), self._targets(y)

    def _targets(self, y: Tensor) -> Tensor:
        return y[..., :-1].squeeze(-1)

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        return self.loss(*self.apply_offset(score, y)[1:])

    def value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.loss.value_and_slope(*self.apply_offset(score, y)[1:])

    def derivatives(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.loss.derivatives(*self.apply_offset(score, y)[1:])

    def curvature(self, score: Tensor, y: Tensor) -> Curvature:
        return self.loss.curvature(*self.apply_offset(score, y)[1:])

    def output_losses(self) -> list[Loss]:
        return list(map(WithOffset, self.loss.output_losses()))

    def output_targets(self, y: Tensor) -> tuple[Tensor, Tensor]:
        targets = torch.stack(torch.broadcast_tensors(y[:, :-1], y[:, -1:]), dim=2)
        return targets, torch.ones_like(targets[..., 0], dtype=torch.bool)

    def easier_losses(self) -> list[Loss]:
        return list(map(WithOffset, self.loss.easier_losses()))

    def score_units(self, y: Tensor, weight: Tensor) -> tuple[float, float]:
        center, spread = self.loss.score_units(self._targets(y), weight)
        center -= float(y[:, -1] @ weight)
        for _ in range(_STEPS if self.has_link and self.convex else 0):
            slope, curvature = self.derivatives(torch.full_like(weight, center), y)
            step = float((slope @ weight / (curvature @ weight)).nan_to_num(0.0))
            center -= max(-_LONGEST_STEP, min(step, _LONGEST_STEP))
            if abs(step) < 0.05 * spread:
                break
        return center, spread

    def check_link(self, y: Tensor) -> None:
        self.loss.check_link(self._targets(y))

    def __repr__(self) -> str:
        return repr(self.loss)


def with_offset(loss: Loss, y: Tensor, offset: Tensor | None) -> tuple[Loss, Tensor]:
    """A loss and targets under which scores count as if ``offset`` (n,) had been added to them."""
    if offset is None:
        return loss, y
    if loss.shift_equivariant:
        return loss, y - offset.view(-1, *[1] * (y.ndim - 1))
    if loss.outputs > 1 and not isinstance(loss, PerTarget):
        raise InputError(
            f"An offset is added to one score, but here each row has {loss.outputs} for different "
            "classes or purposes. Make it a feature instead."
        )
    # Stored column by column, as that is how it is read.
    return WithOffset(loss), torch.cat([y.reshape(len(y), -1).T, offset.unsqueeze(0)]).T
