"""Hinge, absolute and quantile losses, with quadratic and lasso penalties."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from predlearn.linalg.threads import map_blocks, slices
from predlearn.linear.problem import LinearProblem
from predlearn.linear.solvers.exact import Estimates, ExactSolver, Solution
from predlearn.linear.solvers.multipliers import BandSystem, multipliers
from predlearn.linear.solvers.piecewise import Piecewise, interior_point
from predlearn.linear.solvers.screening import Search, rows_in_doubt
from predlearn.losses import Loss
from predlearn.penalties import Form, Sum

#: The relative gap of a rough solution.
_ROUGH = 1e-5
#: Entries of one per-row array of a stack, at which Python's share of a step is small.
_STACK = 2**17
#: Steps after which the method of multipliers gives way.
_MULTIPLIER_STEPS = 150


class InteriorPoint(ExactSolver):
    """Solves any loss that declares two ``slopes``; the certificate is a duality gap.

    With many rows, a smoothed loss first tells which of them are clearly on one side of the
    kink. Those are merged into one term, and the gap, taken over all rows, shows any mistake.
    With fewer rows and a ridge, the method of multipliers goes first, under the same certificate.
    """

    name = "interior_point"
    certificate_kind = "duality_gap"

    def mismatch(self, loss: Loss, form: Form, y: Tensor) -> str | None:
        if loss.slopes(y) is None:
            return f"it needs a piecewise linear loss, not {loss}"
        return None if form.group is None else "it takes no group lasso"

    def descend(
        self, problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, rough: bool
    ) -> Iterator[Solution]:
        return _along(problem, penalties, start, _ROUGH if rough else 1e-10, self.max_iterations)

    def descend_stack(
        self, problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor,
        start: Tensor | None,
    ) -> Iterator[Estimates] | None:  # fmt: skip
        if problem.design.rows > 3 * rows_in_doubt(problem):
            return None
        # On few columns, a stack's shared steps cost less than following the path.
        narrow = problem.design.width <= 32 and problem.design.has_cheap_grams()
        if not narrow and _suits_multipliers(problem.at(penalties[0])):
            return _by_multipliers(problem, penalties, weights, start)
        size = max(1, min(_stack_size(problem) // len(weights), 8))
        chunks = (penalties[at : at + size] for at in range(0, len(penalties), size))
        return (pair for chunk in chunks for pair in _side_by_side(problem, chunk, weights, start))


def _suits_multipliers(problem: LinearProblem) -> bool:
    shrinkage, few_rows = problem.shrinkage, problem.design.rows <= 3 * rows_in_doubt(problem)
    return few_rows and shrinkage.smooth and not (shrinkage.absent or problem.weight.is_cuda)


def _by_multipliers(
    problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor, start: Tensor | None
) -> Iterator[Estimates]:
    """Every weighting follows the path by itself, on one system."""
    shared = BandSystem(problem.design, problem.at(penalties[0]).shrinkage.quadratic[:, 0].numpy())
    paths = [
        _along(problem.reweighted(weight), penalties, start, _ROUGH, 1000, shared)
        for weight in weights
    ]
    for solutions in zip(*paths, strict=True):
        thetas = torch.stack([solution.theta for solution in solutions])
        yield thetas, thetas.isfinite().all(1)[:, 0]


def _along(
    problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, goal: float,
    max_iterations: int, system: BandSystem | None = None,
) -> Iterator[Solution]:  # fmt: skip
    """The solution for each penalty. A fit by multipliers counts only if its gap meets the goal."""
    dual = None
    for penalty in penalties:
        search, solution = Search(problem.at(penalty), goal), None
        if _suits_multipliers(search.problem):
            ridge = search.whole.ridge[0].numpy()
            if system is None or not system.serves(ridge):
                system = BandSystem(problem.design, ridge)
            first = (search.origin if start is None else start)[:, 0].numpy()
            budget = min(max_iterations, _MULTIPLIER_STEPS)
            theta, dual, steps = multipliers(
                search.whole, system, first, dual, search.scales, goal, budget
            )
            duals = torch.from_numpy(dual)
            solution = search.certified(torch.from_numpy(theta)[:, None], duals, duals[:0])[0]
            solution = replace(solution, iterations=steps)
        if solution is None or solution.status != "optimal" or not search.is_done(solution):
            solution, dual = search.run(start, max_iterations), None
        start = solution.theta
        yield solution


def _stack_size(problem: LinearProblem) -> int:
    entries = max(problem.design.rows, problem.design.width**2)
    return max(1, _STACK * (256 if problem.weight.is_cuda else 1) // entries)


def _side_by_side(
    problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor, start: Tensor | None
) -> Iterator[Estimates]:
    """Every penalty with every weighting, as a leading axis of one search."""
    search = Search(problem.at(penalties[0]), _ROUGH)
    shrinkages = [problem.at(penalty).shrinkage for penalty in penalties]
    ridge = torch.cat([s.quadratic.T.expand(len(weights), -1) for s in shrinkages])
    absolute = torch.cat([s.absolute.T.expand(len(weights), -1) for s in shrinkages])
    # An interior needs a width, so an absent row keeps a trace of weight, too little for
    # the weakest penalty to notice.
    weights = weights.clamp_min(1e-30 / weights.shape[1]).repeat(len(penalties), 1)
    low, high = problem.loss.slopes(problem.y)  # type: ignore[misc]
    first = search.origin if start is None else start
    barrier = search.barrier(search.residual(first), search.high - search.low)
    # Near the solution, the search may begin further down the central path.
    barrier /= 1 if start is None else 10

    def solve(models: slice) -> Estimates:
        weight = weights[models]
        sums = Piecewise(problem.design, problem.y, low * weight, high * weight, ridge[models])
        sums = sums.with_lasso(search.lasso, search.bounded(absolute[models]))
        theta = first.T.expand(len(weight), -1)
        found = interior_point(sums, theta, barrier, search.scales, _ROUGH, 60)
        return found[0].unsqueeze(2), found[2]

    size = _stack_size(problem)
    blocks = slices(len(weights), size)
    parts = zip(*map_blocks(solve, blocks, weights), strict=True)
    thetas, reached = (torch.cat(part).chunk(len(penalties)) for part in parts)
    return zip(thetas, reached, strict=True)
