"""How far robust errors can be trusted, for each coefficient and each prediction.

They are estimated from the rows, groups or periods that decide a quantity. If those are few, the
fit follows them, so the estimate is both too small and noisy. In the manner of Bell and McCaffrey,
both effects are worked out for a linear model with independent noise.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from predlearn.inference.covariance import LONE, square_root
from predlearn.inference.dependence import Dependence, gradient_sums, share_seen
from predlearn.inference.facts import has_kink
from predlearn.linalg.products import is_even, product
from predlearn.linalg.threads import row_blocks
from predlearn.linear.optimum import Hessian
from predlearn.linear.problem import LinearProblem
from predlearn.losses import ClassLoss, ResidualLoss

#: A group with less leverage than this gets a bound on its effect instead of the effect itself.
_SLIGHT = 0.01
#: If no row has more leverage, there are hundreds of degrees of freedom, whose number is moot.
_NEGLIGIBLE = 0.003


def reliability(
    problem: LinearProblem, score: Tensor, dependence: Dependence, kind: str,
    to_terms: Callable[[Tensor], Tensor],
) -> Tensor:  # fmt: skip
    """For each term and output (terms, c, 2): the share of its variance seen, and the freedom.

    The freedom is infinite if no row matters much. ``to_terms`` carries directions (p, r) to the
    user's coefficients (terms, r).
    """
    outputs = _outputs(problem, score, dependence, kind)
    found = torch.stack([part.of(to_terms(part.whitener).T) for part in outputs], dim=1)
    slopes = problem.loss.slopes(problem.y[:1])
    if slopes is not None and not isinstance(problem.loss, ClassLoss):
        # An extreme quantile rests on the rows beyond it.
        low, high = map(float, slopes)
        found[..., 1] *= 2 * min(-low, high) / (high - low)
    return found


def profile(problem: LinearProblem, score: Tensor, dependence: Dependence, kind: str) -> Tensor:
    """Three roots (p, 3, r) that give the reliability of a prediction without the training rows.

    It is worked out at training rows, and averaged by their shares in the prediction's variance.
    The variances under the roots are the total of these shares, and their sums times the share
    seen and times the inverse of the freedom.
    """
    [output], design = _outputs(problem, score, dependence, kind), problem.design
    keys = [output.leverage.numpy()]
    if units := [output.of_units(c)[c] for c in dependence.clusterings() if c is not None]:
        keys.append(torch.stack(units).amax(0).numpy())
    order = torch.from_numpy(np.lexsort(keys)).flip(0)
    # In a large table, a row is judged by the last one that was tried, in order of leverage.
    count = min(512, max(32, 2**22 // design.rows))
    ranks = torch.arange(design.rows)
    tried = ranks if design.rows <= count else ranks[_spaced(design.rows, count)]
    found = output.of((design.dense(order[tried]) @ output.whitener).T)
    seen, freedom = found[torch.searchsorted(tried, ranks, right=True) - 1][order.argsort()].T
    shares, whitener = output.weight * output.variance, output.whitener
    factors = torch.ones_like(seen), seen, 1 / freedom.clamp_min(0.5)
    inner = [whitener.T @ design.gram(shares * factor) @ whitener for factor in factors]
    return torch.stack([whitener @ square_root(matrix) for matrix in inner], dim=1)


def _spaced(rows: int, count: int) -> np.ndarray:
    return np.unique(np.geomspace(1, rows, count).round().astype(int)) - 1


def _outputs(
    problem: LinearProblem, score: Tensor, dependence: Dependence, kind: str
) -> list["_Output"]:
    slopes = problem.loss.value_and_slope(score, problem.y)[1].reshape(len(score), -1)
    pairs = zip(slopes.T, _says(problem, score).T, strict=True)
    return [_Output(problem, score, slope, say, dependence, kind) for slope, say in pairs]


def _says(problem: LinearProblem, score: Tensor) -> Tensor:
    """How much each row can tell about each output (n, c)."""
    loss, y = problem.loss, problem.y
    if loss.curvature_type.shift_invariant:
        chances = score.softmax(1)
        say = chances * chances[:, :1] / (chances + chances[:, :1]).clamp_min(1e-300)
    elif has_kink(loss) and isinstance(loss, ClassLoss):
        label = loss.output_targets(y)[0].view_as(score)
        say = loss.binary_loss.value_and_slope(score - 1e-6 * label, label)[0].gt(0) * label.abs()
    elif isinstance(loss, ClassLoss) or loss.likelihood or loss.quadratic:
        say = loss.derivatives(score, y)[1].clamp_min(0)
    else:
        say = torch.ones_like(score)
    return say.reshape(len(y), -1) + 1e-9 * say.mean()


class _Output:
    """The linear model that stands in for one output of a fit, under one ``kind`` of errors."""

    def __init__(
        self, problem: LinearProblem, score: Tensor, slope: Tensor, say: Tensor,
        dependence: Dependence, kind: str,
    ) -> None:  # fmt: skip
        self.problem, self.dependence, self.kind = problem, dependence, kind
        self.slope, self.say, self.weight = slope, say, problem.weight * say
        self.score = score
        self.counts = torch.ones_like(say) if dependence.counts is None else dependence.counts
        self.ridge = 2 * problem.shrinkage.quadratic[:, 0]
        hessian = Hessian.of_one_output(problem, say)
        self.whitener, self.leverage = hessian.inverse_root()[:, 0], hessian.leverage()

    @cached_property
    def variance(self) -> Tensor:
        """Each row's variance (n,) once it is weighted and whitened, up to a common factor.

        Robust errors are at their worst where far rows are also the noisy ones, so the variance
        may grow along a line in the root of the leverage, fitted to the sizes of the residuals.
        """
        loss, weight = self.problem.loss, self.problem.weight / self.counts
        if isinstance(loss, ClassLoss) or has_kink(loss):
            return weight
        leverage, shares = self.leverage / self.counts, self.counts / self.counts.sum()
        # A robust loss caps its slope, which would hide the noise.
        residual = self.problem.y - self.score if isinstance(loss, ResidualLoss) else self.slope
        size = residual.abs() / (self.say * (1 - leverage).clamp_min(LONE)).sqrt()
        size = size.masked_fill(leverage > 1 - LONE, 0.0)
        distance = leverage.sqrt() - leverage.sqrt() @ shares
        rise = (distance * size) @ shares / (distance.square() @ shares + LONE * leverage.mean())
        typical = (size @ shares).clamp_min(1e-300)
        return weight * (1 + distance * (rise / typical).clamp_min(0)).clamp_min(0.2)

    def of_units(self, codes: Tensor) -> Tensor:
        """The leverage of each unit."""
        return self.leverage.new_zeros(int(codes.max()) + 1).index_add_(0, codes, self.leverage)

    def of(self, contrasts: Tensor) -> Tensor:
        """The share seen and the freedom (k, 2) of contrasts (p, k) in whitened parameters."""
        dependence = self.dependence
        single = dependence.groups is None and dependence.times is None
        if single and is_even(self.problem.weight) and self.leverage.max() < _NEGLIGIBLE:
            return contrasts.new_tensor([1.0, torch.inf]).repeat(contrasts.shape[1], 1)
        contrasts = (contrasts / contrasts.abs().amax(0)).nan_to_num(0.0)
        parts = []
        for codes in dependence.clusterings():
            sums = self._by_row(contrasts) if codes is None else self._by_unit(contrasts, codes)
            whole, seen, squares = sums
            parts.append(torch.stack([seen / whole, seen.square() / squares - 1], dim=1))
        if dependence.times is not None:
            sums = gradient_sums(self.problem, self.slope.unsqueeze(1), dependence.times)
            series = product(sums, self.whitener @ contrasts)
            seen = parts[-1][:, 0]
            seen *= share_seen(series, seen, dependence.cosines, self.kind == "bootstrap")
        return torch.stack(parts).nan_to_num(0.0, 0.0, 0.0).amin(0)

    def _variances(self, rows: slice, directions: Tensor) -> Tensor:
        """What these rows add to the variance of each contrast."""
        effect = product(self.problem.design.dense(rows), directions)
        return effect.square_().mul_((self.weight[rows] * self.variance[rows]).unsqueeze(1))

    def _by_row(self, contrasts: Tensor) -> Tensor:
        """Over rows: their variances, what their residuals show of those, and its square."""
        left = (1 - self.leverage / self.counts).clamp_min(0)
        # HC3 makes up for what the fit absorbs, unless that is everything.
        left = (left > LONE).double() if self.kind == "HC3" else left
        sums, directions = contrasts.new_zeros(3, contrasts.shape[1]), self.whitener @ contrasts
        # A prior's part of the variance is known, and so adds no noise.
        sums[:2] = self.ridge @ directions.square() * self.variance.mean()
        for rows in row_blocks(self.problem.design.matrix, copied=True):
            variance = self._variances(rows, directions)
            squares = (left[rows].square() / self.counts[rows]) @ variance.square()
            sums += torch.stack([variance.sum(0), left[rows] @ variance, squares])
        return sums

    def _by_unit(self, contrasts: Tensor, codes: Tensor) -> Tensor:
        """The same over groups or periods."""
        design, leverage = self.problem.design, self.of_units(codes)
        variance = leverage.new_zeros(len(leverage), contrasts.shape[1])
        for rows in row_blocks(design.matrix, copied=True):
            variance.index_add_(0, codes[rows], self._variances(rows, self.whitener @ contrasts))
        absorbed = leverage.unsqueeze(1).repeat(1, contrasts.shape[1])
        members = codes.argsort().split(codes.bincount().tolist())
        for unit in (leverage > _SLIGHT).nonzero()[:, 0].tolist():
            rows = members[unit]
            block = product(design.dense(rows), self.whitener) * self.weight[rows, None].sqrt()
            effect = block @ contrasts
            absorbed[unit] = (block.T @ effect).square().sum(0) / (effect.square().sum(0) + 1e-300)
        seen = variance * (1 - absorbed).clamp_min(0)
        return torch.stack([variance.sum(0), seen.sum(0), seen.square().sum(0)])
