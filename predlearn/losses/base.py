"""What every loss offers to objectives and solvers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from predlearn.components import Component, drop_inherited_claims
from predlearn.errors import InputError
from predlearn.linalg.moments import robust_deviation, weighted_median
from predlearn.losses.curvature import BlockCurvature, Curvature
from predlearn.losses.links import constant_units, linked_units

#: Rows on which a loss is tried for an undeclared link.
_CHECKED_ROWS = 500
_CLAIMS = [
    "convex", "smooth", "quadratic", "likelihood", "trainable", "unbounded_margin", "slopes",
    "value_and_slope", "derivatives", "easier_losses", "log_probability", "multiclass",
    "for_classes", "curvature", "output_losses", "shift_equivariant", "expected_curvature",
]  # fmt: skip


class Loss(Component, nn.Module):
    """The base of all losses: ``forward(score, y)`` gives one value for each row.

    **A subclass must write** ``forward(score, y)``, where scores, targets and the result all have
    the shape (..., n). It does not average. Autograd supplies the derivatives for Newton's method.
    ``ResidualLoss`` and ``MarginLoss`` ask for less; the latter is the base for classification.
    With ``outputs = k`` it gets scores (n, k), and targets (n,) or, if ``y`` has t columns, (n, t).

    **It may declare** the attributes below, on the class, and write these methods. It claims
    nothing unless it says so, and what it claims is believed. A subclass with a formula of its own
    loses its parent's claims.

    - ``inverse_link``, if the best score is not the target itself.
    - ``slopes``, if the loss is piecewise linear. With ``smooth = False`` it then gets the interior
      point solver.
    - ``value_and_slope`` and ``derivatives``, which are faster than autograd.
    - ``easier_losses``, if it is not convex and easier losses lead towards its minimum.

    **All else is for solvers**, and follows from the above: ``curvature``, ``damped_curvature``,
    ``output_losses``, ``output_targets``, ``summand``, ``free_outputs``, ``identified``,
    ``score_units``, ``output_units``, ``shifted``, ``apply_offset``, ``check_link``, ``has_link``,
    ``can_separate`` and ``set_residual_scale``.

    Attributes
    ----------
    convex : bool or None, default=None
        Whether it is convex in the score. If True, a certified fit has the status ``optimal``, and
        otherwise ``stationary``.
    smooth : bool or None, default=None
        Whether its slope is continuous. If None, Newton's method is tried, and Lightning takes over
        if that finds no certificate. True rules out that hand-over, and False the attempt.
    quadratic : bool, default=False
        Whether it is ``(y - score) ** 2``, so that least squares solves it.
    likelihood : bool, default=False
        Whether it is the negative log-likelihood of a model without a further noise parameter. It
        then gets classical standard errors, a posterior and BIC.
    trainable : bool, default=True
        Whether its gradient is of any use. If not, it only evaluates.
    outputs : int, default=1
        The number of scores for each row.
    support : {"non-negative", "positive"} or None, default=None
        Which targets it takes. Any other is refused, with its row.
    shift_equivariant : bool, default=False
        Whether adding an offset to the scores is the same as taking it from the targets.

    Examples
    --------
    A mean under a square-root link, solved by Newton's method:

    >>> import predlearn as pr
    >>> class RootLink(pr.losses.Loss):
    ...     smooth = True
    ...
    ...     def forward(self, score, y):
    ...         return (y - self.inverse_link(score)) ** 2
    ...
    ...     def inverse_link(self, score):
    ...         return score * score.abs()
    >>> model = pr.ERM(loss=RootLink()).fit([[0], [0], [1], [1]], [1, 3, 5, 7])
    >>> model.result_.solver, model.result_.status
    ('newton', 'stationary')
    >>> model.predict([[0], [1]]).round(4)
    array([2., 6.])
    """

    convex: bool | None = None
    smooth: bool | None = None
    #: Whether the loss is ``(y - score) ** 2``, or the mean of that over several targets.
    quadratic = False
    #: Whether it is the negative log-likelihood of a model without a further noise parameter.
    likelihood = False
    #: Whether its gradient is of any use.
    trainable = True
    #: Whether its targets are class labels.
    classifies = False
    #: Whether it waits for ``set_residual_scale``.
    needs_residual_scale = False
    #: The number of scores per row.
    outputs = 1
    support: str | None = None
    shift_equivariant = False
    #: A method from scores to their Fisher information, where the loss knows that.
    expected_curvature: Any = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        drop_inherited_claims(cls, ["forward", "of_residual", "of_margin"], _CLAIMS)

    def inverse_link(self, score: Tensor) -> Tensor:
        """The prediction that a regression score stands for; by default, the score itself.

        Parameters
        ----------
        score : Tensor
            Scores of any shape; with several ``outputs``, those are along the last axis.

        Returns
        -------
        Tensor
            Predictions in the target's units. For one output, they have the same shape, and the
            function must be monotone.
        """
        return score

    @property
    def has_link(self) -> bool:
        """Whether ``inverse_link`` is declared, so that scores are not predictions."""
        return getattr(self.inverse_link, "__func__", None) is not Loss.inverse_link

    @property
    def unbounded_margin(self) -> bool:
        """Whether it keeps falling as the margin grows, so separated classes have no minimizer.

        A subclass may set it to True or False. Otherwise a classification loss is taken to keep
        falling, unless it is declared to be not convex, quadratic or piecewise linear.
        """
        piecewise_linear = type(self).slopes is not Loss.slopes
        return self.classifies and not (self.convex is False or self.quadratic or piecewise_linear)

    @property
    def can_separate(self) -> bool:
        """Whether some data leave it without a minimizer, as coefficients run away."""
        return self.unbounded_margin or (self.has_link and self.outputs == 1)

    @property
    def curvature_type(self) -> type[Curvature]:
        """How its second derivatives in a row's scores are held."""
        return BlockCurvature if self.outputs > 1 and not self.output_losses() else Curvature

    def value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss and its derivative in the score; by default, from autograd.

        Parameters
        ----------
        score : Tensor
            Scores (n,), or (n, outputs).
        y : Tensor
            Targets (n,).

        Returns
        -------
        value : Tensor
            The losses (n,).
        slope : Tensor
            Their derivatives, shaped like ``score``.
        """
        with _differentiating(score, y) as (score, y):
            value = self(score, y)
            return value.detach(), _row_derivative(value, score)

    def derivatives(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's first and second derivative in the score; by default, from autograd.

        Parameters
        ----------
        score : Tensor
            Scores (n,).
        y : Tensor
            Targets (n,).

        Returns
        -------
        first, second : Tensor
            Both shaped like ``score``.
        """
        with _differentiating(score, y) as (score, y):
            slope = _row_derivative(self(score, y), score, again=True)
            return slope.detach(), _row_derivative(slope, score)

    def curvature(self, score: Tensor, y: Tensor) -> Curvature:
        """For solvers: the second derivatives in each row's scores.

        Parameters
        ----------
        score : Tensor
            Scores (n,), or (n, outputs).
        y : Tensor
            Targets (n,).

        Returns
        -------
        Curvature
            A matrix for each row, which is diagonal if the loss is a sum over its outputs.
        """
        if self.curvature_type is Curvature:
            return Curvature(self.derivatives(score, y)[1])
        with _differentiating(score, y) as (score, y):
            slopes = _row_derivative(self(score, y), score, again=True).unbind(1)
            rows = [_row_derivative(slope, score, again=True) for slope in slopes]
        return BlockCurvature(torch.stack(rows, dim=1).detach())

    def damped_curvature(self, score: Tensor, y: Tensor, damping: float) -> Curvature:
        """For solvers: a curvature that is never negative, for Newton's steps.

        Parameters
        ----------
        score : Tensor
            Scores (n,), or (n, outputs).
        y : Tensor
            Targets (n,).
        damping : float
            As it goes from 0 to 1, the curvature rises towards that of a parabola above the loss.

        Returns
        -------
        Curvature
            A matrix for each row. If the outputs interact, it is positive semidefinite only at full
            damping, where it is diagonal.
        """
        if self.curvature_type is BlockCurvature:
            blocks = self.curvature(score, y).values.nan_to_num(0.0, 0.0, 0.0)
            diagonal = blocks.diagonal(dim1=1, dim2=2).abs()
            # An output without any curvature, as in a straight tail, goes by its slope.
            slope = self.value_and_slope(score, y)[1]
            diagonal = torch.where(diagonal.any(0), diagonal, slope.square())
            return BlockCurvature(blocks.lerp(diagonal.diag_embed(), damping))
        slope, values = self.derivatives(score, y)
        values = values.nan_to_num(0.0, 0.0, 0.0).clamp_min_(0)
        if damping:
            value = self(score, y)
            value = value - value.min().clamp_max(0)
            bound = slope.square() / (2 * value + 1e-6 * value.mean()).clamp_min(1e-300)
            values = torch.maximum(values, damping * bound)
        return Curvature(values, nonnegative=True)

    def output_losses(self) -> list["Loss"]:
        """For solvers: the loss of each output, if ``output_share`` times their sum is this one.

        Returns
        -------
        list of Loss
            One for each output, so that exact solvers can take them in turn; by default, none.
        """
        return []

    @property
    def output_share(self) -> float:
        """What each of the ``output_losses`` counts for."""
        return 1 / self.outputs

    @property
    def summand(self) -> "Loss":
        """The first of the ``output_losses``, which are of one kind; or else the loss itself."""
        return next(iter(self.output_losses()), self)

    def output_targets(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """For solvers: the targets of each of the c problems that this loss sums.

        Parameters
        ----------
        y : Tensor
            Targets (n,) or (n, c).

        Returns
        -------
        targets : Tensor
            What each of the ``output_losses`` takes (n, c).
        counted : Tensor
            A mask (n, c) of the rows that count in each.
        """
        targets = y.reshape(len(y), -1).expand(-1, self.outputs)
        return targets, torch.ones_like(targets, dtype=torch.bool)

    @property
    def free_outputs(self) -> int:
        """How many of a row's scores the loss determines."""
        return self.outputs - self.curvature_type.shift_invariant

    def identified(self, table: Tensor, penalized: bool) -> Tensor:
        """For solvers: coefficients with any choice made that the loss leaves free.

        Parameters
        ----------
        table : Tensor
            The intercepts and coefficients (1 + terms, c, ...).
        penalized : bool
            Whether a penalty has already made the coefficients unique.

        Returns
        -------
        Tensor
            A table of the same shape and the same loss. Only softmax changes it.
        """
        return table

    def slopes(self, y: Tensor) -> tuple[Tensor, Tensor] | None:
        """Declare that the loss is ``max(low * r, high * r)`` in ``r = y - score``.

        Parameters
        ----------
        y : Tensor
            Targets (n,).

        Returns
        -------
        tuple of Tensor or None
            ``low <= 0 <= high``, both (n,). None, the default, for any other loss.
        """
        return None

    def easier_losses(self) -> list[Any]:
        """Easier losses whose minimizers lead, one after the other, towards this one's.

        Returns
        -------
        list of Loss
            The stages of this continuation, the easiest first; by default, none. Those of a
            ``MarginLoss`` are margin losses.
        """
        return []

    def set_residual_scale(self, deviation: float) -> None:
        """For fits: set the arguments whose default is in the residuals' units.

        A fit calls this if ``needs_residual_scale`` is true.

        Parameters
        ----------
        deviation : float
            A robust standard deviation of a pilot fit's residuals.
        """

    def score_units(self, y: Tensor, weight: Tensor) -> tuple[float, float]:
        """For solvers: where scores lie, which gives a start and a scale for steps.

        Parameters
        ----------
        y : Tensor
            Targets (n,).
        weight : Tensor
            Row weights (n,) that sum to 1.

        Returns
        -------
        center : float
            A typical score.
        spread : float
            The typical distance of scores from it.
        """
        mean = float(y @ weight)
        deviation = float((y - mean).square() @ weight) ** 0.5 or abs(mean) or 1.0
        if self.has_link:
            return linked_units(self.inverse_link, mean, deviation, y)
        self.check_link(y)
        return mean, deviation

    def output_units(self, y: Tensor, weight: Tensor) -> Tensor:
        """For solvers: the ``score_units`` of each output.

        Parameters
        ----------
        y : Tensor
            Targets (n,) or (n, t).
        weight : Tensor
            Row weights (n,) that sum to 1.

        Returns
        -------
        Tensor
            Typical scores and their spreads (2, outputs).
        """
        if self.outputs == 1 or (self.classifies and not self.has_link):
            units = [(0.0, 1.0) if self.outputs > 1 else self.score_units(y, weight)] * self.outputs
        elif parts := self.output_losses():
            targets = self.output_targets(y)[0].unbind(1)
            units = [p.score_units(own, weight) for p, own in zip(parts, targets, strict=True)]
        else:
            return constant_units(self, y, weight)
        return weight.new_tensor(units).T

    def shifted(self, score: Tensor, offset: Tensor) -> Tensor:
        """For fits: the scores with an offset added.

        Parameters
        ----------
        score : Tensor
            Scores (..., n) or (..., n, outputs).
        offset : Tensor
            A number for each row (..., n).

        Returns
        -------
        Tensor
            Of the same shape as ``score``.
        """
        return score + (offset.unsqueeze(-1) if self.outputs > 1 else offset)

    def apply_offset(self, score: Tensor, y: Tensor) -> tuple["Loss", Tensor, Tensor]:
        """For solvers: what this loss stands for, if a fit has put an offset into its targets.

        Parameters
        ----------
        score : Tensor
            A hypothesis's scores.
        y : Tensor
            Targets as this loss takes them.

        Returns
        -------
        loss, score, y
            The user's loss, the scores with the offset, and the targets without it.
        """
        return self, score, y

    def check_link(self, y: Tensor) -> None:
        """For fits: refuse a regression loss that is not smallest at ``score = y`` and has no link.

        Parameters
        ----------
        y : Tensor
            Targets (n,), at some of which the loss is tried.

        Raises
        ------
        InputError
            If another score has a lower loss, and ``inverse_link`` is not declared.
        """
        if self.has_link or self.quadratic or self.classifies:
            return
        if self.outputs > 1:
            if parts := self.output_losses():
                parts[0].check_link(self.output_targets(y)[0][:, 0])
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


def check_support(loss: Loss, y: Tensor, positions: Any = None) -> None:
    """Refuse targets outside the loss's ``support``. Rows are named by their ``positions``."""
    if loss.support is None:
        return
    outside = y <= 0 if loss.support == "positive" else y < 0
    if outside.any():
        rows = outside.reshape(len(y), -1).any(1).nonzero()[:, 0]
        row, value = int(rows[0] if positions is None else positions[int(rows[0])]), y[outside][0]
        other = "'squared' takes any" if y.min() < 0 else "'tweedie' and 'poisson' take zeros"
        raise InputError(
            f"{loss} needs {loss.support} targets, but y has {float(value):g} at position {row} "
            f"({len(rows)} such row(s) in all); {other}."
        )


class ResidualLoss(Loss):
    """The base of regression losses that depend on ``residual = y - score`` alone.

    A subclass writes ``of_residual``, and may declare all that a ``Loss`` may. With several
    ``outputs`` it gets each one's residual along the last axis, and their losses are averaged.

    Examples
    --------
    An expectile, which is to the mean what a quantile is to the median:

    >>> import torch
    >>> import predlearn as pr
    >>> class Expectile(pr.losses.ResidualLoss):
    ...     convex = smooth = True
    ...
    ...     def of_residual(self, residual):
    ...         return torch.where(residual > 0, 0.75, 0.25) * residual**2
    >>> model = pr.ERM(loss=Expectile()).fit([[0], [0], [1], [1]], [0, 4, 4, 8])
    >>> model.predict([[0], [1]]).round(4), model.result_.status
    (array([3., 7.]), 'optimal')
    """

    _template = True

    def of_residual(self, residual: Tensor) -> Tensor:
        """The loss of each residual.

        Parameters
        ----------
        residual : Tensor
            ``y - score``, of any shape.

        Returns
        -------
        Tensor
            Losses of the same shape.
        """
        raise NotImplementedError

    @property
    def shift_equivariant(self) -> bool:  # type: ignore[override]
        return type(self).forward is ResidualLoss.forward

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        if self.outputs > 1 and y.ndim < score.ndim:
            y = y.unsqueeze(-1).expand(*y.shape, self.outputs)
        check_shapes(score, y)
        value = self.of_residual(y - score)
        return value.mean(-1) if self.outputs > 1 and value.ndim == score.ndim else value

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
        for name in ("convex", "smooth", "likelihood", "outputs", "support"):
            setattr(self, name, getattr(module, name, getattr(Loss, name)))
        if hasattr(module, "inverse_link"):
            vars(self).update(inverse_link=module.inverse_link)

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        if self.outputs == 1:
            check_shapes(score, y)
        rows = score.shape[: score.ndim - (self.outputs > 1)]
        value = self.module(*(part.flatten(0, max(len(rows) - 1, 0)) for part in (score, y)))
        if value.shape != (rows.numel(),):
            raise InputError(
                f"A loss must give one value per row, but {type(self.module).__name__} gave the "
                f"shape {tuple(value.shape)} for {rows.numel()} rows. Do not average inside it."
            )
        return value.view(rows)

    def __repr__(self) -> str:
        return repr(self.module)
