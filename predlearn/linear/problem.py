"""The objective of a hypothesis that is linear in its parameters, on its design matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from predlearn.linalg.design import Design
from predlearn.linalg.extended import Pair
from predlearn.linalg.moments import column_moments, largest
from predlearn.linear.shrinkage import Shrinkage
from predlearn.losses import Loss
from predlearn.objective import risk
from predlearn.penalties import Form, Sum

#: So many scores are always kept with a point.
_MOST_SCORES = 2**20


@dataclass
class Cache[T]:
    """A value that is computed on first use, and shared by the problems that hold this cache."""

    value: T | None = None


@dataclass(frozen=True)
class Point:
    """Parameters (p, c) with their risk, its gradient (p, c) and, if known, the scores."""

    theta: Tensor
    risk: float
    gradient: Tensor
    score: Tensor | None = None


@dataclass(frozen=True)
class RowBasis:
    """Directions ``factor**2 * (rows.T @ mix)``, orthonormal when divided by ``factor`` (m, 1).

    They are never formed, which would cost more than the fit. The intercept has a ``factor`` of
    0, and is taken from the row ``intercept`` (1, p) instead.
    """

    rows: Design
    factor: Tensor
    mix: Tensor
    intercept: Tensor

    def times(self, theta: Tensor) -> Tensor:
        """The combinations (m, c) of the directions."""
        mixed = self.factor * (self.factor * self.rows.rmatvec(self.mix @ theta))
        mixed[:1] += self.intercept @ theta
        return mixed

    def project(self, values: Tensor) -> Tensor:
        """The inverse of ``times``."""
        scores = self.rows.matvec(values * (self.factor != 0))
        return self.mix.T @ scores + self.intercept.T @ values[:1]

    def keep(self, mask: Tensor) -> "RowBasis":
        """These directions alone."""
        return replace(self, mix=self.mix[:, mask], intercept=self.intercept[:, mask])


@dataclass(frozen=True)
class Coordinates:
    """How a design's parameters (p, c) stand to the hypothesis's own (``size``, c).

    They are its rows ``columns``; or, with a ``basis``, combinations of those rows.
    ``unit`` (p,) turns them into penalized weights, and is 0 for the intercept.
    """

    size: int
    columns: Tensor
    unit: Tensor
    intercept: bool
    basis: RowBasis | None = None

    def lift(self, theta: Tensor) -> Tensor:
        """The hypothesis's parameters."""
        mixed = theta if self.basis is None else self.basis.times(theta)
        return theta.new_zeros(self.size, theta.shape[1]).index_copy(0, self.columns, mixed)

    def lower(self, theta: Tensor) -> Tensor:
        """The inverse of ``lift``."""
        own = theta[self.columns]
        return own if self.basis is None else self.basis.project(own)

    def keep(self, mask: Tensor) -> "Coordinates":
        """The coordinates of a design with only these columns."""
        if self.basis is None:
            return replace(self, columns=self.columns[mask], unit=self.unit[mask])
        return replace(self, basis=self.basis.keep(mask), unit=self.unit[mask])


@dataclass(frozen=True)
class LinearProblem:
    """``sum(weight * loss(design @ theta, y)) + penalty``, in float64 on the design's device.

    The design's intercept, if it has one, is its first column.
    """

    design: Design
    y: Tensor
    weight: Tensor
    loss: Loss
    penalty: Sum
    coordinates: Coordinates
    #: Gives these rows of the design to about 32 digits.
    exact_rows: Callable[[slice], Pair] | None = None
    #: Whether the unpenalized columns are known to be independent by a wide margin.
    conditioned: bool = False
    #: A ridge on all parameters but the intercept, for stages that only lead towards a solution.
    extra_ridge: float = 0.0
    #: ``gram()``, for all problems that differ in their penalty or targets.
    gram_cache: Cache[Tensor] = field(default_factory=Cache)
    #: ``origin()``, for all problems that differ in their penalty alone.
    origin_cache: Cache[Point] = field(default_factory=Cache)

    @cached_property
    def shrinkage(self) -> Shrinkage:
        """The penalty in these coordinates. It must have a form."""
        form = self.penalty.form()
        assert form is not None
        own = shrinkage_of(form, self.coordinates)
        if not self.extra_ridge:
            return own
        return replace(own, quadratic=own.quadratic + self.extra_ridge * (own.unit != 0))

    def zeros(self) -> Tensor:
        """Parameters (p, c) of 0."""
        return self.weight.new_zeros(self.design.width, self.loss.outputs)

    def constant(self, score: float | None = None) -> Tensor:
        """Parameters that give every row this ``score`` or a typical one, given an intercept."""
        theta = self.zeros()
        if self.coordinates.intercept:
            theta[0] = self.loss.output_units(self.y, self.weight)[0] if score is None else score
        return theta

    def slope_size(self, point: Point) -> float:
        """The root mean square of the loss's slopes: the unit in which gradients are small."""
        rows, score = slice(None, None, 1 + len(self.y) // 8192), point.score
        score = self.design.take(rows).matvec(point.theta) if score is None else score[rows]
        slope = self.loss.value_and_slope(score, self.y[rows])[1]
        squares = slope.reshape(len(slope), -1).square().sum(1)
        weight = self.weight[rows]
        sampled = float(squares @ weight / weight.sum().clamp_min(1e-300)) ** 0.5
        return max(sampled, largest(point.gradient))

    def value(self, point: Point) -> float:
        """The objective at ``point``."""
        return point.risk + self.shrinkage.value(point.theta)

    def subgradient(self, point: Point) -> Tensor:
        """The objective's gradient at ``point``; at a kink, the smallest subgradient."""
        return self.shrinkage.subgradient(point.theta, point.gradient)

    def evaluate(self, theta: Tensor) -> Point:
        """The risk and its gradient, from one pass over the rows."""

        def block_loss(score: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
            value, slope = self.loss.value_and_slope(score.squeeze(1), self.y[rows])
            weight = self.weight[rows]
            return value @ weight, slope.reshape(score.shape) * weight.unsqueeze(1)

        # Least squares on many targets has no use for their scores. Others that would outweigh
        # the design are computed again where they are needed.
        outputs, design = self.loss.outputs, self.design
        large = design.rows * outputs > max(_MOST_SCORES, design.rows * design.width // 4)
        kept = 0 if outputs > 1 and (self.loss.quadratic or large) else None
        value, gradient, score = self.design.value_and_grad(theta, block_loss, kept)
        return Point(theta, float(value), gradient, None if kept == 0 else score.squeeze(1))

    def by_gram(self, theta: Tensor) -> Point:
        """``evaluate`` for a squared loss, without a pass over the rows."""
        origin = self.origin()
        change = self.gram() @ (step := theta - origin.theta) * self.loss.output_share
        value = origin.risk + float((step * (origin.gradient + change)).sum())
        return Point(theta, value, origin.gradient + 2 * change)

    def evaluate_stack(self, thetas: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The risks (k,), their gradients (k, p, c) and the first model's scores.

        Each of ``thetas`` (k, p, c) has its own row ``weights`` (k, n).
        """
        count, _, outputs = thetas.shape

        def block_loss(score: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
            in_line = score.T.unflatten(0, (count, outputs)).mT.reshape(-1, outputs).squeeze(1)
            value, slope = self.loss.value_and_slope(in_line, torch.cat([self.y[rows]] * count))
            weight = weights[:, rows]
            slope = slope.reshape(count, -1, outputs).mT * weight.unsqueeze(1)
            return torch.linalg.vecdot(value.view(count, -1), weight), slope.flatten(0, 1).T

        side_by_side = thetas.transpose(0, 1).flatten(1)
        risks, gradients, score = self.design.value_and_grad(side_by_side, block_loss, outputs)
        gradients = gradients.unflatten(1, (count, outputs)).transpose(0, 1)
        return risks, gradients, score.squeeze(1)

    def risks(self, thetas: Tensor) -> Tensor:
        """The risk (k,) of each of several parameters (k, p, c)."""
        if self.loss.quadratic and (origin := self.origin_cache.value):
            steps = (thetas - origin.theta).mT
            slopes = origin.gradient.T + steps @ self.gram() * self.loss.output_share
            return origin.risk + (steps * slopes).sum((1, 2))
        size = max(1, 2**22 // (self.design.rows * thetas.shape[2]))
        risks = []
        for part in thetas.split(size):
            score = self.design.matvec(part.transpose(0, 1).flatten(1))
            score = score.unflatten(1, (len(part), -1)).transpose(0, 1).squeeze(2)
            y = self.y.expand(len(part), *self.y.shape)
            risks.append(risk(self.loss, score, y, self.weight))
        return torch.cat(risks)

    def gram(self) -> Tensor:
        """``Z.T @ diag(weight) @ Z``."""
        if self.gram_cache.value is None:
            self.gram_cache.value = self.design.gram(self.weight)
        return self.gram_cache.value

    def origin(self, constant: Tensor | None = None) -> Point:
        """A constant predictor. With ``gram()``, it determines a squared loss everywhere."""
        if self.origin_cache.value is None:
            theta = self.constant() if constant is None else constant
            score, several = theta[:1].sum(0).expand_as(self.y), self.loss.outputs > 1
            if several:
                # Centring many targets would cost as much as the products, so those are corrected.
                mean, deviation = column_moments(self.y, self.weight)
                value = (deviation.square() + (mean - score[0]).square()).mean()
                gradient = self._moments(self.y).sub_(self.gram() @ theta)
                gradient *= -2 * self.loss.output_share
            else:
                values, slope = self.loss.value_and_slope(score, self.y)
                value, gradient = values @ self.weight, self._moments(slope.unsqueeze(1))
            self.origin_cache.value = Point(theta, float(value), gradient, score)
        return self.origin_cache.value

    def _moments(self, values: Tensor) -> Tensor:
        """``Z.T @ diag(weight) @ values``, in the pass that gives ``gram()`` if that is unknown."""
        if self.gram_cache.value is not None:
            return self.design.rmatvec(values * self.weight.unsqueeze(1))
        self.gram_cache.value, moments = self.design.normal_equations(self.weight, values)
        return moments

    def sum_from_parts(self, parts: Sequence["LinearProblem"], weights: Tensor) -> None:
        """Fill the caches from ``parts`` that divide the rows, and share one constant predictor.

        ``weights`` (parts,) is the weight of the rows in each.
        """
        shares, origins = weights / weights.sum(), [part.origin() for part in parts]
        theta, mean = origins[0].theta, float(shares @ shares.new_tensor([o.risk for o in origins]))
        gradient = torch.tensordot(shares, torch.stack([o.gradient for o in origins]), 1)
        self.gram_cache.value = torch.tensordot(shares, torch.stack([p.gram() for p in parts]), 1)
        self.origin_cache.value = Point(theta, mean, gradient, theta[:1].sum(0).expand_as(self.y))

    def relabelled(self, y: Tensor, loss: Loss) -> "LinearProblem":
        """The problem with other targets."""
        return replace(self, y=y, loss=loss, origin_cache=Cache())

    def at(self, penalty: Sum) -> "LinearProblem":
        """The problem with another penalty."""
        return replace(self, penalty=penalty)

    def take(self, rows: Tensor, copy: bool = True) -> "LinearProblem":
        """The problem on these rows; without a ``copy``, each pass gathers them anew."""
        design = self.design.take(rows) if copy else self.design.subsample(rows, torch.float64)
        return replace(self.reweighted(self.weight[rows]), design=design, y=self.y[rows])

    def keep(self, mask: Tensor) -> "LinearProblem":
        """The problem on these columns."""
        design, coordinates = self.design.keep(mask.nonzero()[:, 0]), self.coordinates.keep(mask)
        return replace(self.reweighted(self.weight), design=design, coordinates=coordinates)

    def reweighted(self, weight: Tensor) -> "LinearProblem":
        """The problem with other weights; a fold gives its test rows a weight of 0."""
        return replace(
            self, weight=weight / weight.sum(), exact_rows=None, conditioned=False,
            gram_cache=Cache(), origin_cache=Cache(),
        )  # fmt: skip


def shrinkage_of(form: Form, coordinates: Coordinates) -> Shrinkage:
    """A penalty on a hypothesis's weights, as one on a design's parameters."""
    unit = coordinates.unit.unsqueeze(1)
    own = (coordinates.columns - 1).clamp_min(0)

    def by_row(factor: Tensor | float) -> Tensor | float:
        if not isinstance(factor, Tensor) or factor.ndim == 0:
            return float(factor)
        return factor.to(unit)[own].unsqueeze(1) if len(factor) else 0.0

    quadratic, absolute = by_row(form.quadratic) * unit.square(), by_row(form.absolute) * unit
    if form.group is None or form.norms is None or len(form.group) == 0:
        return Shrinkage(quadratic, absolute, unit)
    # The intercept is a group of its own, of strength 0.
    group = form.group.to(own)[own].masked_fill(coordinates.columns == 0, len(form.norms))
    norms = torch.nn.functional.pad(form.norms.to(unit), (0, 1))
    return Shrinkage(quadratic, absolute, unit, group, norms)
