"""Bell and McCaffrey's small-sample corrections of robust standard errors.

A robust variance is estimated from the rows, groups or periods that decide a quantity. If those
are few, the fit follows them, so the estimate is both too small and noisy. Under a working model,
which is linear with independent noise, each effect is one number: the *captured* share of the
true variance that the estimate is expected to reach, and Satterthwaite's degrees of freedom.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from predlearn.inference.clustering import Clustering, captured_share, gradient_sums
from predlearn.inference.covariance import LEVERAGE_TOL, square_root
from predlearn.inference.fit_info import has_kink
from predlearn.linalg.products import is_even, product
from predlearn.linear.optimum import Hessian
from predlearn.linear.problem import LinearProblem
from predlearn.losses import ClassLoss, ResidualLoss

#: A group with less leverage than this gets a bound on its effect instead of the effect itself.
_SLIGHT = 0.01
#: If no row has more leverage, there are hundreds of degrees of freedom, whose number is moot.
_NEGLIGIBLE = 0.003


def for_coefficients(models: list["WorkingModel"], to_terms: Callable[[Tensor], Tensor]) -> Tensor:
    """The captured share and the degrees of freedom (terms, c, 2) of each term and output.

    The degrees of freedom are infinite if no row has much leverage. ``to_terms`` carries
    directions (p, r) to the user's coefficients (terms, r).
    """
    problem = models[0].problem
    found = torch.stack([model.corrections(to_terms(model.whitener).T) for model in models], dim=1)
    slopes = problem.loss.slopes(problem.y[:1])
    if slopes is not None and not problem.loss.classifies:
        # An extreme quantile rests on the rows beyond it.
        low, high = map(float, slopes)
        found[..., 1] *= 2 * min(-low, high) / (high - low)
    return found


def for_predictions(model: "WorkingModel") -> Tensor:
    """Three roots (p, 3, r) that give the corrections of a prediction without the training rows.

    Corrections are computed at training rows, and averaged by those rows' shares in the variance
    of the prediction. Its variances under the roots are the total of these shares, their sum times
    the captured share, and their sum over the degrees of freedom.
    """
    design, clustering = model.problem.design, model.clustering
    keys = [model.leverage.numpy()]
    if units := [model.unit_leverage(c)[c] for c in clustering.partitions() if c is not None]:
        keys.append(torch.stack(units).amax(0).numpy())
    order = torch.from_numpy(np.lexsort(keys)).flip(0)
    # In a large table, a row is judged by the last one that was tried, in order of leverage.
    count = min(512, max(32, 2**22 // design.rows))
    ranks = torch.arange(design.rows)
    spaced = np.unique(np.geomspace(1, design.rows, count).round().astype(int)) - 1
    tried = ranks if design.rows <= count else ranks[spaced]
    found = model.corrections((design.dense(order[tried]) @ model.whitener).T)
    captured, df = found[torch.searchsorted(tried, ranks, right=True) - 1][order.argsort()].T
    shares, whitener = model.weight * model.variance, model.whitener
    factors = torch.ones_like(captured), captured, 1 / df.clamp_min(0.5)
    inner = [whitener.T @ design.gram(shares * factor) @ whitener for factor in factors]
    return torch.stack([whitener @ square_root(matrix) for matrix in inner], dim=1)


def working_models(
    problem: LinearProblem, score: Tensor, clustering: Clustering, kind: str
) -> list["WorkingModel"]:
    """One for each output of the fit."""
    slopes = problem.loss.value_and_slope(score, problem.y)[1].reshape(len(score), -1)
    pairs = zip(slopes.T, _information(problem, score).T, strict=True)
    return [WorkingModel(problem, score, *pair, clustering, kind) for pair in pairs]


def _information(problem: LinearProblem, score: Tensor) -> Tensor:
    """The working weights (n, c): each row's information about each output."""
    loss, score, y = problem.loss.apply_offset(score, problem.y)
    if expected := loss.expected_curvature:
        information = expected(score).diagonal()
    elif loss.curvature_type.shift_invariant:
        p = score.softmax(1)
        information = p * p[:, :1] / (p + p[:, :1]).clamp_min(1e-300)
    elif has_kink(loss) and isinstance(loss, ClassLoss):
        label = loss.output_targets(y)[0].view_as(score)
        information = loss.summand(score - 1e-6 * label, label).gt(0) * label.abs()
    elif isinstance(loss, ClassLoss) or loss.likelihood or loss.quadratic:
        information = loss.curvature(score, y).diagonal().clamp_min(0)
    else:
        information = torch.ones_like(score)
    information = information.reshape(len(y), -1)
    # The scores of classes have one unit; other outputs each have their own.
    return information + 1e-9 * (information.mean() if loss.classifies else information.mean(0))


class WorkingModel:
    """The linear model that stands in for one output of a fit, under one ``kind`` of errors."""

    def __init__(
        self, problem: LinearProblem, score: Tensor, slope: Tensor, information: Tensor,
        clustering: Clustering, kind: str,
    ) -> None:  # fmt: skip
        self.problem, self.clustering, self.kind = problem, clustering, kind
        self.score, self.slope = score, slope
        self.information, self.weight = information, problem.weight * information
        self.counts = torch.ones_like(slope) if clustering.counts is None else clustering.counts
        self.ridge = 2 * problem.shrinkage.quadratic[:, 0]
        hessian = Hessian.of_one_output(problem, information)
        self.whitener, self.leverage = hessian.inverse_root()[:, 0], hessian.leverage()

    @cached_property
    def variance(self) -> Tensor:
        """Each row's variance (n,) once it is weighted and whitened, up to a common factor.

        Robust errors are at their worst where far rows are also the noisy ones, so the variance
        may grow along a line in the root of the leverage, fitted to the sizes of the residuals.
        """
        loss, weight = self.problem.loss, self.problem.weight / self.counts
        if loss.classifies or has_kink(loss):
            return weight
        leverage, shares = self.leverage / self.counts, self.counts / self.counts.sum()
        # A robust loss caps its slope, which would hide the noise.
        capped = isinstance(loss, ResidualLoss) and loss.outputs == 1
        residual = self.problem.y - self.score if capped else self.slope
        size = residual.abs() / (self.information * (1 - leverage).clamp_min(LEVERAGE_TOL)).sqrt()
        size = size.masked_fill(leverage > 1 - LEVERAGE_TOL, 0.0)
        distance = leverage.sqrt() - leverage.sqrt() @ shares
        spread = distance.square() @ shares + LEVERAGE_TOL * leverage.mean()
        rise = (distance * size) @ shares / spread
        typical = (size @ shares).clamp_min(1e-300)
        return weight * (1 + distance * (rise / typical).clamp_min(0)).clamp_min(0.2)

    def unit_leverage(self, codes: Tensor) -> Tensor:
        """The leverage of each unit."""
        return self.leverage.new_zeros(int(codes.max()) + 1).index_add_(0, codes, self.leverage)

    def corrections(self, contrasts: Tensor) -> Tensor:
        """The captured share and the df (k, 2) of contrasts (p, k) in whitened parameters."""
        clustering = self.clustering
        single = clustering.groups is None and clustering.times is None
        if single and is_even(self.problem.weight) and self.leverage.max() < _NEGLIGIBLE:
            return contrasts.new_tensor([1.0, torch.inf]).repeat(contrasts.shape[1], 1)
        contrasts = (contrasts / contrasts.abs().amax(0)).nan_to_num(0.0)
        parts = []
        for codes in clustering.partitions():
            sums = self._by_row(contrasts) if codes is None else self._by_unit(contrasts, codes)
            whole, captured, squares = sums
            parts.append(torch.stack([captured / whole, captured.square() / squares - 1], dim=1))
        if clustering.times is not None:
            sums = gradient_sums(self.problem, self.slope.unsqueeze(1), clustering.times)
            series = product(sums, self.whitener @ contrasts)
            captured = parts[-1][:, 0]
            captured *= captured_share(
                series, captured, clustering.cosines, self.kind == "bootstrap"
            )
        return torch.stack(parts).nan_to_num(0.0, 0.0, 0.0).amin(0)

    def _variances(self, rows: slice, directions: Tensor) -> Tensor:
        """What these rows add to the variance of each contrast."""
        effect = product(self.problem.design.dense(rows), directions)
        return effect.square_().mul_((self.weight[rows] * self.variance[rows]).unsqueeze(1))

    def _by_row(self, contrasts: Tensor) -> Tensor:
        """Over rows: their variances, what their residuals show of those, and its square."""
        left = (1 - self.leverage / self.counts).clamp_min(0)
        # HC3 makes up for what the fit absorbs, unless that is everything.
        left = (left > LEVERAGE_TOL).double() if self.kind == "HC3" else left
        sums, directions = contrasts.new_zeros(3, contrasts.shape[1]), self.whitener @ contrasts
        # A prior's part of the variance is known, and so adds no noise.
        sums[:2] = self.ridge @ directions.square() * self.variance.mean()
        for rows in self.problem.design.row_blocks():
            variance = self._variances(rows, directions)
            squares = (left[rows].square() / self.counts[rows]) @ variance.square()
            sums += torch.stack([variance.sum(0), left[rows] @ variance, squares])
        return sums

    def _by_unit(self, contrasts: Tensor, codes: Tensor) -> Tensor:
        """The same over groups or periods."""
        design, leverage = self.problem.design, self.unit_leverage(codes)
        variance = leverage.new_zeros(len(leverage), contrasts.shape[1])
        for rows in design.row_blocks():
            variance.index_add_(0, codes[rows], self._variances(rows, self.whitener @ contrasts))
        absorbed = leverage.unsqueeze(1).repeat(1, contrasts.shape[1])
        members = codes.argsort().split(codes.bincount().tolist())
        for unit in (leverage > _SLIGHT).nonzero()[:, 0].tolist():
            rows = members[unit]
            block = product(design.dense(rows), self.whitener) * self.weight[rows, None].sqrt()
            effect = block @ contrasts
            absorbed[unit] = (block.T @ effect).square().sum(0) / (effect.square().sum(0) + 1e-300)
        captured = variance * (1 - absorbed).clamp_min(0)
        return torch.stack([variance.sum(0), captured.sum(0), captured.square().sum(0)])
