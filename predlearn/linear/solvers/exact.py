"""What the exact solvers share: paths of penalties, refits, and several outputs."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from predlearn.errors import check_integer
from predlearn.linalg.threads import single_threaded
from predlearn.linear.columns import reconditioned
from predlearn.linear.model import LinearObjective
from predlearn.linear.problem import LinearProblem
from predlearn.linear.solvers.folds import FoldProblems
from predlearn.linear.solvers.separation import is_separated
from predlearn.losses import Loss
from predlearn.objective import Objective
from predlearn.penalties import Form, Sum
from predlearn.solving import Result, Solved, Solver, Trials
from predlearn.validation import CrossValidation

#: From best to worst.
_STATUSES = ["optimal", "stationary", "not_converged", "separation", "diverged"]
#: The parameters of a path that are turned into coefficients at once.
_TRACED = 2**16


@dataclass(frozen=True)
class Solution:
    """Parameters (p, c) of a ``LinearProblem``; ``low`` holds digits beyond float64."""

    theta: Tensor
    objective: float
    certificate: float
    status: str
    iterations: int
    low: Tensor | None = None
    #: The rows' dual variables (n,), where they certify it.
    dual: Tensor | None = None


def status_of(converged: bool, loss: Loss, objective: float) -> str:
    """What a small enough certificate proves for this loss."""
    if not math.isfinite(objective):
        return "diverged"
    return ("optimal" if loss.convex else "stationary") if converged else "not_converged"


class ExactSolver(Solver):
    """Solves a hypothesis that is linear in its parameters, in float64, with a certificate."""

    exact = True
    certificate_kind: str
    #: Whether it needs no preconditioning of nearly dependent columns.
    handles_collinearity = False
    #: Whether it takes all targets of a quadratic loss at once, and not one output at a time.
    shares_factor = False

    def __init__(self, max_iterations: int = 1000) -> None:
        self.max_iterations = check_integer("max_iterations", max_iterations)

    def _mismatch(self, loss: Loss, form: Form, y: Tensor) -> str | None:
        """Why this solver cannot take a loss and penalty of this shape, or None if it can."""
        raise NotImplementedError

    def _minimize_path(
        self, problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, inexact: bool
    ) -> Iterator[Solution]:
        """The solution for each penalty in turn; ``inexact`` ones only serve validation."""
        raise NotImplementedError

    def objection(self, objective: Objective) -> str | None:
        if not objective.hypothesis.linear_in_parameters:
            name = type(objective.hypothesis).__name__
            return f"it needs a hypothesis that is linear in its parameters, and {name} is not"
        return self.refusal(objective.loss, objective.penalty, objective.y)

    def refusal(self, loss: Loss, penalty: Sum, y: Tensor) -> str | None:
        """Why this solver cannot take a loss and penalty on a linear hypothesis.

        Parameters
        ----------
        loss : Loss
            The loss.
        penalty : Sum
            The penalty.
        y : Tensor of shape (n,)
            The encoded targets.

        Returns
        -------
        str or None
            The reason, or None if it can.
        """
        if (form := penalty.structure()) is None:
            return f"the penalty {penalty} has no form that it knows"
        return self._mismatch(loss.summand, form, y[:1].double())

    def solve(self, objectives: Sequence[LinearObjective], device: str) -> list[Solved]:  # type: ignore[override]
        with single_threaded():
            return [self._solve_one(objective, device) for objective in objectives]

    def validate(  # type: ignore[override]
        self, objective: LinearObjective, penalties: Sequence[Sum], folds: CrossValidation,
        device: str,
    ) -> Trials:  # fmt: skip
        with single_threaded():
            problem = objective.problem(device)
            parts = FoldProblems(problem, folds.splits)
            if problem.loss.summand.quadratic and not problem.design.matrix_free:
                path, chunk = self._inexact_paths(parts.problems(), penalties, None), 25
            else:
                path, chunk = self.refits(problem, penalties, parts.stacked_weights()), 2
            risks, thetas = parts.follow(path, penalties, chunk)
            return Trials(risks, thetas, objective.coefficient_path(problem, thetas))

    def trace(self, objective: LinearObjective, penalties: Sequence[Sum], device: str) -> Trials:  # type: ignore[override]
        problem = objective.problem(device)
        solutions: list[Solution] = []
        table, size = None, max(1, _TRACED // (problem.coordinates.size * problem.loss.outputs))
        with single_threaded():
            # Of a wide path there is room for one copy, so solutions go into it a few at a time.
            for batch in itertools.batched(self.path(problem, penalties), size):
                thetas = torch.stack([solution.theta for solution in batch])
                if (own := objective.coefficient_path(problem, thetas)) is not None:
                    table = np.empty((len(penalties), *own.shape[1:])) if table is None else table
                    table[len(solutions) : len(solutions) + len(batch)] = own
                solutions += [replace(s, theta=thetas.new_zeros(0), dual=None) for s in batch]
        return Trials(
            coefficients=table,
            objectives=np.array([solution.objective for solution in solutions]),
            certificates=np.array([solution.certificate for solution in solutions]),
            statuses=[solution.status for solution in solutions],
        )

    def path(
        self, problem: LinearProblem, penalties: Sequence[Sum], inexact: bool = False,
        start: Tensor | None = None,
    ) -> Iterator[Solution]:  # fmt: skip
        """Solve a problem on a design matrix for several penalties, with warm starts.

        Parameters
        ----------
        problem : LinearProblem
            The design, targets, weights and loss.
        penalties : sequence of Sum
            The penalties, best ordered from the strongest to the weakest.
        inexact : bool, default=False
            Whether to solve only as accurately as cross-validation needs.
        start : Tensor of shape (p, c), default=None
            Parameters near the first solution.

        Yields
        ------
        Solution
            The parameters (p, c), objective, certificate and status for each penalty.
        """
        together = self.shares_factor and problem.loss.quadratic and not problem.design.matrix_free
        if problem.loss.output_losses() and not together:
            yield from self._by_outputs(problem, penalties, inexact)
        elif problem.design.width == 0:
            value = float(problem.risks(problem.zeros().unsqueeze(0)))
            yield from (Solution(problem.zeros(), value, 0.0, "optimal", 0) for _ in penalties)
        elif self.handles_collinearity and problem.exact_rows is not None:
            yield from self._minimize_path(problem, penalties, None, inexact)
        else:
            yield from self._preconditioned(problem, penalties, start, inexact)

    def _preconditioned(
        self, problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, inexact: bool
    ) -> Iterator[Solution]:
        """Solve in well-conditioned columns, and check for separation."""
        inner, to_original = reconditioned(problem)
        start = start if inner is problem else None
        minimize = self._by_continuation if problem.loss.easier_losses() else self._minimize_path
        solutions = minimize(inner, penalties, start, inexact)
        separated = None if problem.loss.can_separate and not inexact else False
        for penalty, solution in zip(penalties, solutions, strict=True):
            if separated is None:
                # Only unpenalized coefficients can diverge, so one check serves the whole path.
                separated = is_separated(inner.at(penalty), solution.theta)
            if inner is not problem:
                solution = replace(solution, theta=to_original(solution.theta))
            yield replace(solution, status="separation") if separated else solution

    def _minimize_stack(
        self, problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor,
        start: Tensor | None,
    ) -> Iterator[Tensor] | None:  # fmt: skip
        """Inexact paths for all ``weights`` (k, n) at once, or None if that gains nothing.

        It yields parameters (k, p, c) for each penalty, with NaN for a model that is not solved.
        """
        return None

    def refits(
        self, problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor,
        start: Tensor | None = None,
    ) -> Iterator[Tensor]:  # fmt: skip
        """Solve inexactly under many row weights, such as folds or bootstrap resamples.

        The weightings are solved together where that is faster, and any that fails is redone alone.

        Parameters
        ----------
        problem : LinearProblem
            The design, targets and loss.
        penalties : sequence of Sum
            The penalties.
        weights : Tensor of shape (k, n)
            Row weights, each set of which sums to 1.
        start : Tensor of shape (p, c), default=None
            Parameters near the first solutions.

        Yields
        ------
        Tensor of shape (k, p, c)
            The minimizers for each penalty.
        """
        loss = problem.loss
        if loss.output_losses() and (targets := loss.output_targets(problem.y))[1].all():
            scaled = _divided(penalties, loss.output_share)
            outputs = map(problem.relabelled, _columns(targets[0]), loss.output_losses())
            parts = zip(*(self.refits(own, scaled, weights) for own in outputs), strict=True)
            yield from (torch.cat(part, dim=2) for part in parts)
            return
        inner, to_original = reconditioned(problem)
        plain = loss.convex is not False and not loss.output_losses()
        near = start if inner is problem else None
        stack = self._minimize_stack(inner, penalties, weights, near) if plain else None
        if stack is None:
            problems = [problem.reweighted(weight) for weight in weights]
            yield from self._inexact_paths(problems, penalties, start)
            return
        for penalty, thetas in zip(penalties, map(to_original, stack), strict=True):
            for place in (~thetas.isfinite().flatten(1).all(1)).nonzero()[:, 0]:
                [alone] = self.path(problem.reweighted(weights[place]), [penalty], inexact=True)
                thetas[place] = alone.theta
            yield thetas

    def _inexact_paths(
        self, problems: Sequence[LinearProblem], penalties: Sequence[Sum], start: Tensor | None
    ) -> Iterator[Tensor]:
        """For each penalty, an inexact minimizer of each of the k ``problems`` (k, p, c)."""
        paths = [self.path(problem, penalties, True, start) for problem in problems]
        return (torch.stack([s.theta for s in step]) for step in zip(*paths, strict=True))

    def _solve_one(self, objective: LinearObjective, device: str) -> Solved:
        started = time.perf_counter()
        problem = objective.problem(device)
        [solution] = self.path(problem, [objective.penalty], start=objective.start)
        hypothesis = objective.hypothesis_at(problem, solution.theta, solution.low)
        result = Result(
            self.name, solution.status, solution.objective, solution.iterations,
            time.perf_counter() - started, solution.certificate, self.certificate_kind,
        )  # fmt: skip
        return Solved(hypothesis, result)

    def _by_continuation(
        self, problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, inexact: bool
    ) -> Iterator[Solution]:
        """Continuation: reach a loss that is not convex through the easier ones it names."""
        first, *stages = [replace(problem, loss=loss) for loss in problem.loss.easier_losses()]
        convex = self._minimize_path(first, penalties, None, True)
        for penalty, solution in zip(penalties, convex, strict=True):
            steps = solution.iterations
            for stage in [*stages, problem]:
                loose = inexact or stage is not problem
                [solution] = self._minimize_path(stage, [penalty], solution.theta, loose)
                steps += solution.iterations
            yield replace(solution, iterations=steps)

    def _by_outputs(
        self, problem: LinearProblem, penalties: Sequence[Sum], inexact: bool
    ) -> Iterator[Solution]:
        """A sum over targets, quantiles, classes or pairs of them: solve each, and join them."""

        def solve(loss: Loss, y: Tensor, counted: Tensor) -> Iterable[Solution]:
            own, share = problem.relabelled(y, loss), problem.loss.output_share
            if not (whole := counted.all()):
                rows = (counted & (problem.weight > 0)).nonzero()[:, 0]
                if len(rows) == 0:
                    return itertools.repeat(Solution(own.zeros(), 0.0, 0.0, "optimal", 0))
                # A pair's risk is a mean over all rows, of which it holds only this share.
                own, share = own.take(rows), share * float(problem.weight[rows].sum())
            solutions = (
                replace(s, objective=share * s.objective, certificate=share * s.certificate)
                for s in self.path(own, _divided(penalties, share), inexact)
            )
            # A copy of some rows is let go before the next is made.
            return solutions if whole else list(solutions)

        targets, counted = map(_columns, problem.loss.output_targets(problem.y))
        paths = list(map(solve, problem.loss.output_losses(), targets, counted))
        combine = sum if self.certificate_kind == "duality_gap" else max
        for _, *parts in zip(penalties, *paths, strict=False):
            yield Solution(
                torch.cat([part.theta for part in parts], dim=1),
                sum(part.objective for part in parts),
                combine(part.certificate for part in parts),
                max((part.status for part in parts), key=_STATUSES.index),
                max(part.iterations for part in parts),
            )


def _columns(table: Tensor) -> list[Tensor]:
    return [column.contiguous() for column in table.unbind(1)]


def _divided(penalties: Sequence[Sum], share: float) -> Sequence[Sum]:
    """The penalties under which a loss has the minimizers that ``share`` times the loss had."""
    if share == 1:
        return penalties
    return [Sum([t.at(t.strength / share) for t in penalty.terms()]) for penalty in penalties]
