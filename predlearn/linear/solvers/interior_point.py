"""Hinge, absolute and quantile losses, with quadratic and lasso penalties."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from predlearn.linalg.moments import largest_tame, weighted_median
from predlearn.linalg.threads import map_blocks, slices
from predlearn.linear.problem import LinearProblem
from predlearn.linear.solvers.exact import ExactSolver, Solution
from predlearn.linear.solvers.multipliers import MULTIPLIER_STEPS, BandSystem, multipliers
from predlearn.linear.solvers.piecewise import Piecewise, interior_point
from predlearn.linear.solvers.screening import ScreenedProblem, has_ridge_alone, working_set_size
from predlearn.losses import Loss
from predlearn.penalties import Form, Sum

#: Duality gaps to aim at, relative to the objective. An inexact solution only ranks penalties.
_GAP, _INEXACT_GAP = 1e-10, 1e-5
#: Entries of one per-row array of a stack, at which Python's share of a step is small.
_STACK = 2**17
#: Entries of a design up to which a pass over it costs little beside the rest of a step.
_IN_CACHE = 2**19
#: Targets are moved only so far beyond the tame ones that a fit hardly ever reaches them.
_BEYOND_TAME = 100


class InteriorPoint(ExactSolver):
    """Mehrotra's primal-dual interior point method, for ``hinge``, ``absolute`` and ``quantile``.

    It takes any loss ``max(low * r, high * r)`` of the residual that declares these ``slopes``,
    with ridge, roughness and lasso. With many rows, those clearly on one side of the kink are
    merged into one term, and checked at the end. Under a ridge or roughness, the method of
    multipliers goes first, as its Newton steps involve only the rows near the kink.
    Beyond 1,000 sparse columns, dual coordinate descent goes first under a ridge, and a lasso is
    solved on a working set of up to 3,000 columns.

    The certificate, ``duality_gap``, comes from all rows and is in the objective's units. The
    solver aims at 1e-10 of the objective, or 1e-8 beyond a million sparse entries.

    Parameters
    ----------
    max_iterations : int, default=1000
        The most steps. A fit that needs more ends ``not_converged``.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.datasets.concrete()
    >>> model = pr.ERM("linear", "absolute", None, solver=pr.solvers.InteriorPoint())
    >>> result = model.fit(X, y).result_
    >>> result.status, result.certificate_kind
    ('optimal', 'duality_gap')
    """

    name = "interior_point"
    certificate_kind = "duality_gap"

    def _mismatch(self, loss: Loss, form: Form, y: Tensor) -> str | None:
        if loss.slopes(y) is None:
            return f"it needs a piecewise linear loss, not {loss}"
        return None if form.group is None else "it takes no group lasso"

    def _minimize_path(
        self, problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, inexact: bool
    ) -> Iterator[Solution]:
        tame = _with_tame_targets(problem)
        path = self._path(tame or problem, penalties, start, inexact)
        if tame is None:
            yield from path
            return
        moved = problem.y - tame.y
        low, high = problem.loss.slopes(problem.y)  # type: ignore[misc]
        constant = float(torch.maximum(low * moved, high * moved) @ problem.weight)
        for penalty, solution in zip(penalties, path, strict=True):
            residual = tame.y - problem.design.matvec(solution.theta)[:, 0]
            if (residual * moved.sign() > 0)[(moved != 0) & (problem.weight > 0)].all():
                # Rows that stay on their side of the kink add the same to both objectives.
                yield replace(solution, objective=solution.objective + constant)
            else:
                yield from self._path(problem, [penalty], None, inexact)

    def _path(
        self, problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, inexact: bool
    ) -> Iterator[Solution]:
        goal = _INEXACT_GAP if inexact else _GAP
        if problem.design.is_sparse:
            from predlearn.linear.solvers.sparse_piecewise import sparse_path

            return sparse_path(problem, penalties, start, goal, self.max_iterations)
        return _solve_path(problem, penalties, start, goal, self.max_iterations)

    def _minimize_stack(
        self, problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor,
        start: Tensor | None,
    ) -> Iterator[Tensor] | None:  # fmt: skip
        if problem.design.is_sparse or problem.design.rows > 3 * working_set_size(problem):
            return None
        if _with_tame_targets(problem) is not None:
            # Only a path of its own checks that a wild target may be moved.
            return None
        # On few columns, a stack's shared steps cost less than following the path.
        narrow = problem.design.width <= 80 and problem.design.has_cheap_grams()
        if not narrow and _suits_multipliers(problem.at(penalties[0])):
            return _by_multipliers(problem, penalties, weights, start)
        size = max(1, min(_stack_size(problem) // len(weights), 8))
        chunks = (penalties[at : at + size] for at in range(0, len(penalties), size))
        return (thetas for chunk in chunks for thetas in _stacked(problem, chunk, weights, start))


def _with_tame_targets(problem: LinearProblem) -> LinearProblem | None:
    """The problem with wild targets moved closer, if it has any.

    One such target adds a huge constant to the objective, beside which a relative gap would
    certify a poor fit to all other rows.
    """
    if problem.loss.classifies:
        return None
    rows = (problem.weight > 0).nonzero()[:: 1 + len(problem.y) // 2000, 0]
    center = float(weighted_median(some := problem.y[rows], problem.weight[rows]))
    reach = _BEYOND_TAME * largest_tame((some - center).abs().cpu().numpy())
    y = problem.y.clamp(center - reach, center + reach)
    return None if y.equal(problem.y) else problem.relabelled(y, problem.loss)


def _suits_multipliers(problem: LinearProblem) -> bool:
    """Whether steps on all rows cost less than the smoothed fits that would screen them."""
    sets = 10 if problem.design.entries <= _IN_CACHE else 3
    return problem.design.rows <= sets * working_set_size(problem) and has_ridge_alone(problem)


def _by_multipliers(
    problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor, start: Tensor | None
) -> Iterator[Tensor]:
    """Every weighting follows the path by itself, on one system."""
    shared = BandSystem(problem.design, problem.at(penalties[0]).shrinkage.quadratic[:, 0].numpy())
    problems = map(problem.reweighted, weights)
    paths = [_solve_path(own, penalties, start, _INEXACT_GAP, 1000, shared) for own in problems]
    return (torch.stack([s.theta for s in step]) for step in zip(*paths, strict=True))


def _solve_path(
    problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, goal: float,
    max_iterations: int, system: BandSystem | None = None,
) -> Iterator[Solution]:  # fmt: skip
    """The solution for each penalty. A fit by multipliers counts only if its gap meets the goal."""
    dual = None
    for penalty in penalties:
        screened, solution = ScreenedProblem(problem.at(penalty), goal), None
        if _suits_multipliers(screened.problem):
            whole, scales = screened.whole, screened.scales
            if system is None or not system.serves(whole.ridge[0].numpy()):
                system = BandSystem(problem.design, whole.ridge[0].numpy())
            first = (screened.origin if start is None else start)[:, 0].numpy()
            budget = min(max_iterations, MULTIPLIER_STEPS)
            theta, dual, steps, _ = multipliers(whole, system, first, dual, scales, goal, budget)
            duals = torch.from_numpy(dual)
            solution = screened.certified(torch.from_numpy(theta)[:, None], duals, duals[:0])[0]
            solution = replace(solution, iterations=steps)
        if solution is None or solution.status != "optimal" or not screened.is_done(solution):
            solution, dual = screened.run(start, max_iterations), None
        start = solution.theta
        yield solution


def _stack_size(problem: LinearProblem) -> int:
    entries = max(problem.design.rows, problem.design.width**2)
    return max(1, _STACK * (256 if problem.weight.is_cuda else 1) // entries)


def _stacked(
    problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor, start: Tensor | None
) -> Iterator[Tensor]:
    """Every penalty with every weighting, as a leading axis of one interior point run."""
    screened = ScreenedProblem(problem.at(penalties[0]), _INEXACT_GAP)
    shrinkages = [problem.at(penalty).shrinkage for penalty in penalties]
    ridge = torch.cat([s.quadratic.T.expand(len(weights), -1) for s in shrinkages])
    absolute = torch.cat([s.absolute.T.expand(len(weights), -1) for s in shrinkages])
    # An interior needs a width, so an absent row keeps a trace of weight, too little for
    # the weakest penalty to notice.
    weights = weights.clamp_min(1e-30 / weights.shape[1]).repeat(len(penalties), 1)
    low, high = problem.loss.slopes(problem.y)  # type: ignore[misc]
    first, scales = screened.origin if start is None else start, screened.scales
    barrier = screened.barrier(screened.residual(first), screened.high - screened.low)
    # Near the solution, the method may begin further down the central path.
    barrier /= 1 if start is None else 10

    def solve(models: slice) -> Tensor:
        weight = weights[models]
        sums = Piecewise(problem.design, problem.y, low * weight, high * weight, ridge[models])
        sums = sums.with_lasso(screened.lasso, screened.bounded(absolute[models]))
        theta = first.T.expand(len(weight), -1)
        theta, _, solved, _ = interior_point(sums, theta, barrier, scales, _INEXACT_GAP, 60)
        return theta.where(solved.unsqueeze(1), torch.nan).unsqueeze(2)

    blocks = slices(len(weights), _stack_size(problem))
    yield from torch.cat(map_blocks(solve, blocks, weights)).chunk(len(penalties))
