"""The bootstrap, as a stack of refits under random weights."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from predlearn.inference.clustering import Clustering
from predlearn.inference.covariance import square_root
from predlearn.inference.fit_info import has_kink
from predlearn.linalg.threads import map_blocks, slices
from predlearn.linear.problem import LinearProblem
from predlearn.linear.solvers import InteriorPoint, LeastSquares, Newton

#: Entries of the weights of one stack.
_STACK = 2**17
#: With more rows for each column, a rough solution's error is no longer small beside the noise.
_ROUGH_ROWS = 2000


def bootstrap_root(
    problem: LinearProblem, start: Tensor | None, clustering: Clustering, draws: int, seed: int
) -> Tensor:
    """A root (p, c, r) of the covariance of ``draws`` refits; ``start`` is the fit itself.

    Each row, group or period has its weight multiplied by an exponential variable. Unlike
    resampling, that never loses a rare level or class.
    """
    kinked, rows = has_kink(problem.loss), problem.design.rows
    # Least squares does little for each draw, so more of them share a pass over the rows.
    shared = min(100, 8 * _STACK // rows) if problem.loss.quadratic else 0
    stack = max(4, _STACK // rows, shared)
    # With many columns, a few passes with one shared factor cost less than a Gram matrix each.
    closed_form = problem.loss.quadratic and problem.design.has_cheap_grams(stack)
    solver = InteriorPoint() if kinked else LeastSquares() if closed_form else Newton()
    theta = next(solver.path(problem, [problem.penalty])).theta if start is None else start

    def refit(codes: Tensor | None, places: slice) -> Tensor:
        random, count = np.random.default_rng([seed, places.start]), len(range(draws)[places])
        if codes is None and clustering.counts is not None:
            counts = clustering.counts.numpy()
            factors = random.standard_gamma(counts, (count, rows)) / counts
        elif codes is None:
            factors = random.standard_exponential((count, rows))
        else:
            factors = random.standard_exponential((count, int(codes.max()) + 1))[:, codes.numpy()]
        weights = problem.weight * torch.from_numpy(np.ascontiguousarray(factors))
        weights /= weights.sum(1, keepdim=True)
        if not (kinked and rows > _ROUGH_ROWS * len(theta)):
            return next(solver.refits(problem, [problem.penalty], weights, theta))
        paths = (
            solver.path(problem.reweighted(w), [problem.penalty], start=theta) for w in weights
        )
        return torch.stack([next(path).theta for path in paths])

    def by_unit(codes: Tensor | None) -> Tensor:
        thetas = torch.cat(map_blocks(partial(refit, codes), slices(draws, stack), theta))
        thetas = problem.loss.identified(thetas.permute(1, 2, 0), penalized=False)
        return thetas.flatten(0, 1).cov().view(theta.numel(), -1)

    covariance = clustering.combined(by_unit, lambda: by_unit(clustering.periods()))
    return square_root(covariance).unflatten(0, theta.shape)
