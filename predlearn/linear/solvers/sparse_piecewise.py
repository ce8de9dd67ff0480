"""Hinge, absolute and quantile losses on a sparse design: the order of the methods."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from predlearn.linalg.design import MAX_GRAM
from predlearn.linalg.sparse_design import SparseDesign
from predlearn.linear.problem import LinearProblem
from predlearn.linear.solvers.conjugate_gradients import SparseBandSystem
from predlearn.linear.solvers.dual_descent import dual_descent
from predlearn.linear.solvers.exact import Solution
from predlearn.linear.solvers.multipliers import multipliers
from predlearn.linear.solvers.newton import LARGE
from predlearn.linear.solvers.screening import ScreenedProblem, working_set_size
from predlearn.penalties import Sum

#: The least gap to aim at on a large design, where each digit costs many passes over the rows.
_LARGE_GAP = 1e-8
#: The passes that dual coordinate descent may take, and the steps of the method of multipliers
#: where an interior point method can take over.
_PASSES, _MULTIPLIER_STEPS = 1500, 300
#: The columns that a lasso's working set gains at the least, and holds at the most.
_GROWTH, _MAX_WORKING = 100, 3000


def sparse_path(
    problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, goal: float,
    max_iterations: int,
) -> Iterator[Solution]:  # fmt: skip
    """The solution for each penalty, each starting from the one before."""
    design, dual = problem.design, None
    assert isinstance(design, SparseDesign)
    system = SparseBandSystem(design, problem.coordinates.intercept)
    for penalty in penalties:
        screened = ScreenedProblem(problem.at(penalty), goal)
        shrinkage, few_rows = screened.shrinkage, design.rows <= 3 * working_set_size(problem)
        if shrinkage.smooth and not shrinkage.absent and (few_rows or design.matrix_free):
            solution = _under_ridge(screened, system, start, dual, max_iterations)
        elif design.matrix_free and not shrinkage.smooth:
            solution = _on_working_set(screened, start, dual, max_iterations)
        else:
            solution = screened.run(start, max_iterations)
        start, dual = solution.theta, solution.dual
        yield solution


def _under_ridge(
    screened: ScreenedProblem, system: SparseBandSystem, start: Tensor | None, dual: Tensor | None,
    max_iterations: int,
) -> Solution:  # fmt: skip
    """The methods in the order of their cost, until one has a gap that is small enough."""
    whole, scales, design = screened.whole, screened.scales, system.design
    goal = max(screened.goal, _LARGE_GAP) if design.entries > LARGE else screened.goal
    theta = (screened.origin if start is None else start)[:, 0].numpy()
    duals, steps = None if dual is None else dual.numpy(), 0

    def certified() -> tuple[Solution, bool]:
        own = torch.from_numpy(duals)
        found = screened.certified(torch.from_numpy(theta)[:, None], own, own[:0])[0]
        enough = screened.is_done(found) or found.certificate <= 2 * goal * found.objective
        return replace(found, iterations=steps), enough and found.status == "optimal"

    if design.matrix_free and int(screened.shrinkage.free.sum()) == system.intercept:
        first, passes = theta, min(_PASSES, 2 * max_iterations)
        theta, duals, steps = dual_descent(
            whole, system.intercept, first, duals, scales, goal, passes
        )
        solution, done = certified()
        if done:
            return solution
        if not solution.certificate < solution.objective / 10:
            theta, duals = first, None if dual is None else dual.numpy()
    has_gram = design.width <= MAX_GRAM
    budget = min(max_iterations, _MULTIPLIER_STEPS) if has_gram else max_iterations
    theta, duals, more, _ = multipliers(whole, system, theta, duals, scales, goal, budget)
    steps += more
    solution, done = certified()
    return solution if done or not has_gram else screened.run(start, max_iterations)


def _on_working_set(
    screened: ScreenedProblem, start: Tensor | None, dual: Tensor | None, max_iterations: int
) -> Solution:
    """Column generation: columns join where the duals of a fit without them break their bounds."""
    problem, shrinkage, lasso = screened.problem, screened.shrinkage, screened.lasso
    theta, strength = screened.origin if start is None else start, shrinkage.absolute[lasso, 0]
    if dual is None:
        dual = torch.where(screened.residual(theta) > 0, screened.high, screened.low)
        dual = dual - problem.weight * dual.sum() * problem.coordinates.intercept
    working, solution, steps = ~shrinkage.sparse | (theta[:, 0] != 0), None, 0
    pull = problem.design.rmatvec(dual.unsqueeze(1))[lasso, 0]
    while True:
        priority, size = (
            (pull.abs() / strength).masked_fill(working[lasso], 0.0),
            int(working.sum()),
        )
        room = min(max(_GROWTH, size // 2), max(0, _MAX_WORKING - size))
        if solution is not None and (room == 0 or not (priority > 1).any()):
            return replace(solution, iterations=steps)
        working[lasso[priority.topk(min(room, len(lasso))).indices]] = True
        found = ScreenedProblem(problem.keep(working), screened.goal).run(None, max_iterations)
        assert found.dual is not None
        theta = problem.zeros().masked_scatter(working.unsqueeze(1), found.theta)
        pull, steps = (
            problem.design.rmatvec(found.dual[:, None])[lasso, 0],
            steps + found.iterations,
        )
        bound = (2 * (shrinkage.quadratic * theta)[lasso, 0] - pull).clamp(-strength, strength)
        solution = screened.certified(theta, found.dual, bound)[0]
        if screened.is_done(solution):
            return replace(solution, iterations=steps)
