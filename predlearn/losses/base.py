"""What every loss offers to objectives and solvers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from predlearn.components import Component, drop_inherited_claims
from predlearn.errors import InputError
from predlearn.linalg.moments import robust_deviation, weighted_median
from predlearn.losses.curvature import Curvature
from predlearn.losses.links import linked_units

#: Rows on which a loss is tried for an undeclared link.
_CHECKED_ROWS = 500
_CLAIMS = [
    "convex", "smooth", "quadratic", "likelihood", "trainable", "unbounded_margin", "slopes",
    "value_and_slope", "derivatives", "warm_up", "log_probability", "multiclass", "for_classes",
]  # fmt: skip


class Loss(Component, nn.Module):
    """``forward(score, y)`` gives one value per row, both of shape (..., n).

    A subclass claims no property unless it says so. ``None`` means undeclared.
    """

    convex: bool | None = None
    smooth: bool | None = None
    #: Whether the loss is ``(y - score) ** 2``.
    quadratic = False
    #: Whether it is the negative log-likelihood of a model without a further noise parameter.
    likelihood = False
    #: Whether its gradient is of any use.
    trainable = True
    #: Whether it keeps falling as the margin grows, so that separated classes have no minimizer.
    unbounded_margin = False
    #: Whether it waits for ``set_residual_scale``.
    needs_residual_scale = False
    #: The number of scores per row.
    outputs = 1
    #: How its second derivatives in a row's scores are held.
    curvature_type = Curvature

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        drop_inherited_claims(cls, ["forward", "of_residual", "of_margin"], _CLAIMS)

    def inverse_link(self, score: Tensor) -> Tensor:
        """The prediction that a regression score stands for; by default, the score itself.

        Parameters
        ----------
        score : Tensor
            Scores of any shape.

        Returns
        -------
        Tensor
            Predictions of the same shape, in the target's units. The function must be monotone.
        """
        return score

    @property
    def has_link(self) -> bool:
        """Whether ``inverse_link`` is declared, so that scores are not predictions."""
        return getattr(self.inverse_link, "__func__", None) is not Loss.inverse_link

    @property
    def can_separate(self) -> bool:
        """Whether some data leave it without a minimizer, as coefficients run away."""
        return self.unbounded_margin or self.has_link

    def value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss (n,), and its derivative in the score, shaped like ``score``."""
        with _differentiating(score, y) as (score, y):
            value = self(score, y)
            return value.detach(), _row_derivative(value, score)

    def derivatives(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's first and second derivative in the score, both shaped like ``score``."""
        with _differentiating(score, y) as (score, y):
            slope = _row_derivative(self(score, y), score, again=True)
            return slope.detach(), _row_derivative(slope, score)

    def curvature(self, score: Tensor, y: Tensor) -> Curvature:
        """The second derivatives in each row's scores."""
        return Curvature(self.derivatives(score, y)[1])

    def damped_curvature(self, score: Tensor, y: Tensor, damping: float) -> Curvature:
        """A curvature that is never negative, for Newton's steps.

        As ``damping`` goes from 0 to 1, it rises towards that of a parabola above the loss.
        """
        slope, values = self.derivatives(score, y)
        values = values.nan_to_num(0.0, 0.0, 0.0).clamp_min_(0)
        if damping:
            value = self(score, y)
            value = value - value.min().clamp_max(0)
            bound = slope.square() / (2 * value + 1e-6 * value.mean()).clamp_min(1e-300)
            values = torch.maximum(values, damping * bound)
        return Curvature(values, nonnegative=True)

    @property
    def binary_loss(self) -> "Loss":
        """The loss of each problem that this one sums; for most, the loss itself."""
        return self

    def output_targets(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The targets (n, c) of ``binary_loss``, and a mask of the rows that count in each."""
        return y.unsqueeze(1), torch.ones_like(y, dtype=torch.bool).unsqueeze(1)

    @property
    def free_outputs(self) -> int:
        """How many of a row's scores the loss determines."""
        return self.outputs

    def identified(self, table: Tensor, penalized: bool) -> Tensor:
        """Coefficients (1 + terms, c, ...), with any choice made that the loss leaves free."""
        return table

    def slopes(self, y: Tensor) -> tuple[Tensor, Tensor] | None:
        """``low <= 0 <= high``, both (n,), for a loss of ``max(low * r, high * r)``.

        ``r`` is ``y - score``. Any other loss gives None.
        """
        return None

    def warm_up(self) -> list["Loss"]:
        """Easier losses whose minimizers lead, one after the other, towards this one's."""
        return []

    def set_residual_scale(self, deviation: float) -> None:
        """Fix arguments whose default is in robust standard deviations of the residual."""

    def score_units(self, y: Tensor, weight: Tensor) -> tuple[float, float]:
        """A typical score, and the typical distance of scores from it."""
        mean = float(y @ weight)
        deviation = float((y - mean).square() @ weight) ** 0.5 or abs(mean) or 1.0
        if self.has_link:
            return linked_units(self.inverse_link, mean, deviation, y)
        self.check_link(y)
        return mean, deviation

    def check_link(self, y: Tensor) -> None:
        """Refuse a loss whose best score is not the target, unless it declares what that is."""
        if self.has_link or self.quadratic:
            return
        y = y[:: 1 + len(y) // _CHECKED_ROWS]
        at = self(y, y)
        if at.shape != y.shape:
            return  # ``risk`` says so.
        center = y.median()
        spread = robust_deviation(y - center, torch.ones_like(y)) or abs(float(center)) or 1.0
        # An overflow hides the slope, as in exp(score) at a count of 1,000.
        overflow = ~at.isfinite() & (y != 0)
        better = overflow.any() and (self(0 * y, y).isfinite() & overflow).any()
        # Steps are not tiny, as smoothing an asymmetric kink moves its minimum a little.
        for step in (0.2 * spread, spread, max(5 * spread, 1.0)):
            for score in (y - step, y + step):
                # torch's distributions raise for a score outside their domain.
                with suppress(ValueError):
                    better = better or (self(score, y) < at - 1e-6 * at.abs()).any()
        if better:
            raise InputError(
                f"The loss {self} is not smallest at score = y, so its scores are not predictions. "
                "Give it a method inverse_link(score) that turns them into predictions, such as "
                "score.exp() for a log link, or the score itself for a smoothed quantile or a "
                "censored target. For class labels, subclass pr.losses.MarginLoss."
            )


@contextmanager
def _differentiating(score: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Tensors that autograd can follow, whatever mode the caller is in."""
    with torch.inference_mode(False), torch.enable_grad():
        score, y = (part.clone() if part.is_inference() else part for part in (score, y))
        yield score.detach().requires_grad_(), y


def _row_derivative(value: Tensor, score: Tensor, again: bool = False) -> Tensor:
    if not value.requires_grad:
        return torch.zeros_like(score)
    return torch.autograd.grad(value.sum(), score, create_graph=again, materialize_grads=True)[0]


def check_shapes(score: Tensor, y: Tensor) -> None:
    """Refuse shapes such as (n, 1) against (n,), which broadcast into a wrong answer."""
    if score.shape != y.shape:
        raise InputError(
            f"Scores of shape {tuple(score.shape)} do not match targets of shape {tuple(y.shape)}."
        )


class ResidualLoss(Loss):
    """A regression loss written in ``residual = y - score``."""

    _template = True

    def of_residual(self, residual: Tensor) -> Tensor:
        """The loss of each residual."""
        raise NotImplementedError

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        check_shapes(score, y)
        return self.of_residual(y - score)

    def score_units(self, y: Tensor, weight: Tensor) -> tuple[float, float]:
        if self.has_link:
            return super().score_units(y, weight)
        center = float(weighted_median(y, weight))
        return center, robust_deviation(y - center, weight) or abs(center) or 1.0


class SuppliedLoss(Loss):
    """A user's module with ``forward(score, y)``, as a regression loss."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        if isinstance(getattr(module, "reduction", None), str):
            module.reduction = "none"  # type: ignore[assignment]
        self.module = module.requires_grad_(False)
        self.convex = getattr(module, "convex", None)
        self.smooth = getattr(module, "smooth", None)
        self.likelihood = getattr(module, "likelihood", False)

    def inverse_link(self, score: Tensor) -> Tensor:
        return getattr(self.module, "inverse_link", super().inverse_link)(score)

    @property
    def has_link(self) -> bool:
        return hasattr(self.module, "inverse_link")

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        check_shapes(score, y)
        value = self.module(score.flatten(), y.flatten())
        if value.shape != (score.numel(),):
            raise InputError(
                f"A loss must give one value per row, but {type(self.module).__name__} gave the "
                f"shape {tuple(value.shape)} for {score.numel()} rows. Do not average inside it."
            )
        return value.view_as(score)

    def __repr__(self) -> str:
        return repr(self.module)
