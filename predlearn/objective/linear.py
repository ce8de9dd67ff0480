"""The objective of a hypothesis that is linear in its parameters, on its design matrix."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from predlearn.linalg.design import Design, Subsample
from predlearn.linalg.extended import Pair
from predlearn.linalg.moments import largest
from predlearn.losses import Loss
from predlearn.objective.shrinkage import Shrinkage
from predlearn.penalties import Form, Sum


@dataclass(frozen=True)
class Point:
    """Parameters (p, c) with their risk, its gradient (p, c) and, if known, the scores."""

    theta: Tensor
    risk: float
    gradient: Tensor
    score: Tensor | None = None


@dataclass(frozen=True)
class Coordinates:
    """How a design's parameters (p, c) stand to the hypothesis's own (``size``, c).

    They are its rows ``columns``; or, with a ``basis``, the mix ``basis @ theta`` of those rows.
    ``unit`` (p,) turns them into penalized weights, and is 0 for the intercept.
    """

    size: int
    columns: Tensor
    unit: Tensor
    intercept: bool
    basis: Tensor | None = None

    def lift(self, theta: Tensor) -> Tensor:
        """The hypothesis's parameters."""
        mixed = theta if self.basis is None else self.basis @ theta
        return theta.new_zeros(self.size, theta.shape[1]).index_copy(0, self.columns, mixed)

    def lower(self, theta: Tensor) -> Tensor:
        """The inverse of ``lift``."""
        own = theta[self.columns]
        return own if self.basis is None else torch.linalg.lstsq(self.basis, own, driver="gels")[0]

    def keep(self, mask: Tensor) -> "Coordinates":
        """The coordinates of a design with only these columns."""
        if self.basis is None:
            return replace(self, columns=self.columns[mask], unit=self.unit[mask])
        return replace(self, basis=self.basis[:, mask], unit=self.unit[mask])


@dataclass(frozen=True)
class LinearObjective:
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
    tether: float = 0.0
    #: Sums over the rows, shared by the problems that differ in their penalty or targets.
    sums: dict[str, Tensor] = field(default_factory=dict)
    #: The parts of ``origin()``, shared by the problems that differ in their penalty alone.
    anchor: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def shrinkage(self) -> Shrinkage:
        """The penalty in these coordinates. It must have a form."""
        form = self.penalty.form()
        assert form is not None
        own = shrinkage_of(form, self.coordinates)
        if not self.tether:
            return own
        return replace(own, quadratic=own.quadratic + self.tether * (own.unit != 0))

    def zeros(self) -> Tensor:
        """Parameters (p, c) of 0."""
        return self.weight.new_zeros(self.design.width, self.loss.outputs)

    def constant(self) -> Tensor:
        """Parameters that give every row a typical score, as far as an intercept allows."""
        theta = self.zeros()
        if self.coordinates.intercept:
            theta[0] = self.loss.score_units(self.y, self.weight)[0]
        return theta

    def slope_size(self, point: Point) -> float:
        """The root mean square of the loss's slopes: the unit in which gradients are small."""
        assert point.score is not None
        rows = slice(None, None, 1 + len(self.y) // 8192)
        slope = self.loss.value_and_slope(point.score[rows], self.y[rows])[1]
        squares = slope.reshape(len(slope), -1).square().sum(1)
        weight = self.weight[rows]
        sampled = float(squares @ weight / weight.sum().clamp_min(1e-300)) ** 0.5
        return max(sampled, largest(point.gradient))

    def value(self, point: Point) -> float:
        """The objective at ``point``."""
        return point.risk + self.shrinkage.value(point.theta)

    def residual(self, point: Point) -> Tensor:
        """The objective's gradient at ``point``; at a kink, the smallest subgradient."""
        return self.shrinkage.residual(point.theta, point.gradient)

    def evaluate(self, theta: Tensor) -> Point:
        """The risk and its gradient, from one pass over the rows."""

        def respond(score: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
            value, slope = self.loss.value_and_slope(score.squeeze(1), self.y[rows])
            weight = self.weight[rows]
            return value @ weight, slope.reshape(score.shape) * weight.unsqueeze(1)

        risk, gradient, score = self.design.there_and_back(theta, respond)
        return Point(theta, float(risk), gradient, score.squeeze(1))

    def evaluate_stack(self, thetas: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The risks (k,), their gradients (k, p, c) and the first model's scores.

        Each of ``thetas`` (k, p, c) has its own row ``weights`` (k, n).
        """
        count, _, outputs = thetas.shape

        def respond(score: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
            in_line = score.T.unflatten(0, (count, outputs)).mT.reshape(-1, outputs).squeeze(1)
            value, slope = self.loss.value_and_slope(in_line, self.y[rows].repeat(count))
            weight = weights[:, rows]
            slope = slope.reshape(count, -1, outputs).mT * weight.unsqueeze(1)
            return torch.linalg.vecdot(value.view(count, -1), weight), slope.flatten(0, 1).T

        side_by_side = thetas.transpose(0, 1).flatten(1)
        risks, gradients, score = self.design.there_and_back(side_by_side, respond)
        gradients = gradients.unflatten(1, (count, outputs)).transpose(0, 1)
        return risks, gradients, score[:, :outputs].squeeze(1)

    def risks(self, thetas: Tensor) -> Tensor:
        """The risk (k,) of each of several parameters (k, p, c)."""
        if self.loss.quadratic and "gradient" in self.anchor:
            origin = self.origin()
            steps = thetas[:, :, 0] - origin.theta.T
            return origin.risk + (steps * (origin.gradient.T + steps @ self.gram())).sum(1)
        size = max(1, 2**22 // (self.design.rows * thetas.shape[2]))
        risks = []
        for part in thetas.split(size):
            score = self.design.scores(part.transpose(0, 1).flatten(1))
            score = score.unflatten(1, (len(part), -1)).transpose(0, 1).squeeze(2)
            risks.append(self.loss(score, self.y.expand(len(part), -1)) @ self.weight)
        return torch.cat(risks)

    def gram(self) -> Tensor:
        """``Z.T @ diag(weight) @ Z``."""
        if "gram" not in self.sums:
            self.sums["gram"] = self.design.gram(self.weight)
        return self.sums["gram"]

    def origin(self) -> Point:
        """The one point from which a squared loss is known everywhere, together with ``gram()``."""
        anchor = self.anchor
        if "theta" not in anchor:
            anchor["theta"] = self.constant()
        score = anchor["theta"][:1].sum().expand_as(self.y)
        if "gradient" not in anchor:
            value, slope = self.loss.value_and_slope(score, self.y)
            anchor["risk"], slope = value @ self.weight, slope.unsqueeze(1)
            if "gram" in self.sums:
                anchor["gradient"] = self.design.correlate(slope * self.weight.unsqueeze(1))
            else:
                self.sums["gram"], anchor["gradient"] = self.design.normal_equations(
                    self.weight, slope
                )
        return Point(anchor["theta"], float(anchor["risk"]), anchor["gradient"], score)

    def relabelled(self, y: Tensor, loss: Loss) -> "LinearObjective":
        """The problem with other targets."""
        return replace(self, y=y, loss=loss, anchor={})

    def at(self, penalty: Sum) -> "LinearObjective":
        """The problem with another penalty."""
        return replace(self, penalty=penalty)

    def take(self, rows: Tensor, copy: bool = True) -> "LinearObjective":
        """The problem on these rows; without a ``copy``, each pass gathers them anew."""
        design = (
            Design(self.design.dense(rows)) if copy else Subsample(self.design, rows, torch.float64)
        )
        return replace(self.reweighted(self.weight[rows]), design=design, y=self.y[rows])

    def reweighted(self, weight: Tensor) -> "LinearObjective":
        """The problem with other weights; a fold gives its test rows a weight of 0."""
        weight = weight / weight.sum()
        return replace(self, weight=weight, exact_rows=None, conditioned=False, sums={}, anchor={})


def shrinkage_of(form: Form, coordinates: Coordinates) -> Shrinkage:
    """A penalty on a hypothesis's weights, as one on a design's parameters."""
    unit = coordinates.unit.unsqueeze(1)
    own = (coordinates.columns - 1).clamp_min(0)
    strength = form.quadratic
    if isinstance(strength, Tensor):
        strength = strength.to(unit)[own].unsqueeze(1) if len(strength) else 0.0
    quadratic = strength * unit.square()
    if form.group is None or form.norms is None or len(form.group) == 0:
        return Shrinkage(quadratic, form.absolute * unit, unit)
    # The intercept is a group of its own, of strength 0.
    group = form.group.to(own)[own].masked_fill(coordinates.columns == 0, len(form.norms))
    norms = torch.nn.functional.pad(form.norms.to(unit), (0, 1))
    return Shrinkage(quadratic, form.absolute * unit, unit, group, norms)
