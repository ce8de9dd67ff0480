"""How far robust errors can be trusted, coefficient by coefficient.

They are estimated from the rows or groups that decide a coefficient. If those are few, the fit
follows them, so the estimate is both too small and noisy. In the manner of Bell and McCaffrey,
both effects are worked out for a linear model with independent noise.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from predlearn.inference.facts import has_kink
from predlearn.linalg.design import Design
from predlearn.linalg.factors import Cholesky
from predlearn.linalg.products import product
from predlearn.linalg.threads import row_blocks
from predlearn.losses import ClassLoss
from predlearn.losses.margin import Reduction
from predlearn.objective import LinearObjective
from predlearn.solvers.exact import binary_part

#: A group with less leverage than this gets a bound on its effect instead of the effect itself.
_SLIGHT = 0.01


def reliability(
    problem: LinearObjective,
    score: Tensor,
    groups: Tensor | None,
    to_terms: Callable[[Tensor], Tensor],
) -> Tensor:
    """For each term and output (terms, c, 2): the share of its variance seen, and the freedom.

    ``to_terms`` carries directions (p, r) to the user's coefficients (terms, r).
    """
    parts = [
        _of_output(problem.design, problem.weight, say, groups, to_terms)
        for say in _says(problem, score).T
    ]
    found = torch.stack(parts, dim=1)
    slopes = problem.loss.slopes(problem.y[:1])
    if slopes is not None and not isinstance(problem.loss, ClassLoss):
        # An extreme quantile rests on the rows beyond it.
        low, high = map(float, slopes)
        found[..., 1] *= 2 * min(-low, high) / (high - low)
    return found


def _says(problem: LinearObjective, score: Tensor) -> Tensor:
    """How much each row can tell about each output (n, c)."""
    loss, y = problem.loss, problem.y
    if loss.relative_scores:
        chances = score.softmax(1)
        say = chances * chances[:, :1] / (chances + chances[:, :1]).clamp_min(1e-300)
    elif has_kink(loss) and isinstance(loss, ClassLoss):
        label = loss.code[y] if isinstance(loss, Reduction) else y
        say = binary_part(loss).value_and_slope(score - 1e-6 * label, label)[0].gt(0) * label.abs()
    elif isinstance(loss, ClassLoss) or loss.likelihood:
        say = loss.derivatives(score, y)[1].clamp_min(0)
    else:
        say = torch.ones_like(score)
    return say.reshape(len(y), -1) + 1e-9 * say.mean()


def _of_output(
    design: Design, weight: Tensor, say: Tensor, groups: Tensor | None,
    to_terms: Callable[[Tensor], Tensor],
) -> Tensor:  # fmt: skip
    whitener = Cholesky.nearest(design.gram(weight * say)).whitener().T
    terms = to_terms(whitener)
    terms = (terms / terms.abs().amax(1, keepdim=True)).nan_to_num(0.0).T

    def whitened(rows: Tensor | slice) -> Tensor:
        return product(design.dense(rows), whitener) * (weight[rows] * say[rows]).sqrt()[:, None]

    sums = weight.new_zeros(3, terms.shape[1])
    count = 0 if groups is None else int(groups.max()) + 1
    variances, leverages = weight.new_zeros(count, terms.shape[1]), weight.new_zeros(count)
    for rows in row_blocks(design.matrix, copied=True):
        block = whitened(rows)
        variance = product(block, terms).square_().mul_(weight[rows, None])
        if groups is None:
            sums += _sums(variance, block.square().sum(1, keepdim=True))
        else:
            variances.index_add_(0, groups[rows], variance)
            leverages.index_add_(0, groups[rows], block.square().sum(1))
    if groups is not None:
        absorbed = leverages.unsqueeze(1).repeat(1, terms.shape[1])
        members = groups.argsort().split(groups.bincount().tolist())
        for group in (leverages > _SLIGHT).nonzero()[:, 0].tolist():
            block = whitened(members[group])
            effect = block @ terms
            absorbed[group] = (block.T @ effect).square().sum(0) / (effect.square().sum(0) + 1e-300)
        sums = _sums(variances, absorbed)
    whole, seen, squares = sums
    return torch.stack([seen / whole, seen.square() / squares - 1], dim=1).nan_to_num(0.0, 0.0, 0.0)


def _sums(variance: Tensor, absorbed: Tensor) -> Tensor:
    """Over units: their share of the variance, what their residuals show of it, and its square."""
    seen = variance * (1 - absorbed).clamp_min(0)
    return torch.stack([variance.sum(0), seen.sum(0), seen.square().sum(0)])
