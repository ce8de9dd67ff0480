"""What every loss offers to objectives and solvers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from predlearn.components import Component, drop_inherited_claims
from predlearn.errors import InputError
from predlearn.linalg.moments import robust_deviation, weighted_median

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
    #: Whether a constant added to every class's score leaves it unchanged.
    relative_scores = False
    #: Whether it waits for ``set_residual_scale``.
    needs_residual_scale = False
    #: The number of scores per row.
    outputs = 1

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
        step = 1e-3 * deviation
        at, below, above = (self(y + shift, y) for shift in (0.0, -step, step))
        if not ((below < at) | (above < at) | at.isposinf()).any():
            return mean, deviation
        # The best score is not the target itself: the loss has a link, such as a logarithm.
        constants = [mean, *torch.linspace(-30, 30, 61).tolist()]
        risks = torch.stack([self(torch.full_like(y, c), y) @ weight for c in constants])
        best = int(risks.nan_to_num(torch.inf, torch.inf).argmin())
        return constants[best], 1.0 if best else deviation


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
