"""The order of entry into a least-squares lasso, by least angle regression (Efron et al., 2004).

The path is a broken line, so following it from knot to knot gives the exact order. Many weightings
of the rows move together, and a knot costs them one matrix product.
"""

import torch
from torch import Tensor

from predlearn.linalg.products import product
from predlearn.linear.problem import LinearProblem

#: A column that gains on the active ones more slowly than this is taken to depend on them.
_DEPENDENT = 1e-7
#: The most knots for each column that is to enter; ties could otherwise go round in circles.
_KNOTS = 8


def first_to_enter(problem: LinearProblem, weights: Tensor, size: int, least: float) -> Tensor:
    """A mask (k, p - 1) of the first ``size`` terms after the intercept, for ``weights`` (k, n).

    A path ends early where no term's covariance with the residual is above ``least``.
    """
    columns = (problem.design.dense()[:, 1:] / problem.coordinates.unit[1:]).T.contiguous()
    weights = weights / weights.sum(1, keepdim=True)

    def covariances(values: Tensor) -> Tensor:
        centred = values - torch.linalg.vecdot(weights, values).unsqueeze(1)
        return product(centred.mul_(weights), columns.T)

    covariance = covariances(problem.y.expand_as(weights))
    level, entered = covariance.abs().amax(1, keepdim=True), torch.zeros_like(covariance).bool()
    # Each knot adds a slot to these. A slot whose sign is 0 holds no active term.
    sign, coef, terms = level[:, :0], level[:, :0], level[:, :0].long()
    gram_rows = covariance.unsqueeze(1)[:, :0]
    size, going = min(size, len(columns)), torch.ones_like(level).bool()
    for _ in range(_KNOTS * size):
        direction = _equiangular(gram_rows, terms, sign)
        rate = (direction.unsqueeze(1) @ gram_rows)[:, 0]
        active = torch.zeros_like(rate).scatter_add_(1, terms, sign.abs()) > 0
        # How far the level falls until a covariance meets it or its negative, or a term is at 0.
        gaps = torch.cat([level - covariance, level + covariance, coef * sign], dim=1)
        speeds = torch.cat([(1 - rate) * ~active, (1 + rate) * ~active, -direction * sign], dim=1)
        lengths = torch.where(speeds > _DEPENDENT, gaps.clamp_min(0) / speeds, torch.inf)
        length, event = lengths.min(1, keepdim=True)
        going &= level - length > least
        length = length.masked_fill(~going, 0.0)
        level, covariance = level - length, covariance - length * rate
        coef = coef + length * direction
        enters, term = going & (event < 2 * len(columns)), event % len(columns)
        entered.scatter_(1, term, entered.gather(1, term) | enters)
        going &= entered.sum(1, keepdim=True) < size
        if not going.any():
            break
        leaves = event - 2 * len(columns) == torch.arange(sign.shape[1], device=sign.device)
        sign = torch.cat([sign * ~leaves, covariance.gather(1, term).sign() * enters], dim=1)
        coef, terms = torch.cat([coef, 0 * level], dim=1), torch.cat([terms, term], dim=1)
        gram_rows = torch.cat([gram_rows, covariances(columns[term[:, 0]]).unsqueeze(1)], dim=1)
    return entered


def _equiangular(gram_rows: Tensor, terms: Tensor, sign: Tensor) -> Tensor:
    """The direction (k, m) in which the covariances of all active terms shrink at a rate of 1."""
    used = sign.abs()
    gram = gram_rows.gather(2, terms.unsqueeze(1).expand(-1, terms.shape[1], -1))
    gram = gram * used.unsqueeze(1) * used.unsqueeze(2)
    gram.diagonal(0, 1, 2).mul_(1 + 1e-12).add_(1 - used)
    return torch.linalg.solve_ex(gram, sign.unsqueeze(2))[0][..., 0]
