"""Which solver takes an objective, and when it hands over to another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from predlearn.errors import InputError
from predlearn.hypotheses.kernel import LANDMARKS
from predlearn.linalg.threads import single_threaded
from predlearn.linear.kernels.objective import KernelObjective
from predlearn.linear.kernels.solver import Dual
from predlearn.linear.model import LinearObjective
from predlearn.linear.solvers import EXACT_SOLVERS, exact_solver_for
from predlearn.linear.solvers.hessian_estimate import MAX_ORDER
from predlearn.objective import Objective
from predlearn.penalties import Sum
from predlearn.solvers.lightning import Lightning
from predlearn.solving import Solved, Solver, Trials
from predlearn.validation import CrossValidation

IN_ORDER: list[type[Solver]] = [*EXACT_SOLVERS, Lightning]


class Auto(Solver):
    """The first of least_squares, interior_point, newton, proximal and lightning that applies.

    A kernel of many rows under a ridge is solved in dual form, which its result calls ``dual``.
    """

    name = "auto"


class _OnFeatures(Solver):
    """A solver that the user named, on the features of a ``KernelObjective``."""

    def __init__(self, solver: Solver) -> None:
        self.solver, self.name = solver, solver.name
        self.exact, self.stacks = solver.exact, solver.stacks

    def solve(self, objectives: Sequence[Objective], device: str) -> list[Solved]:
        return self.solver.solve(list(map(_in_features, objectives)), device)

    def validate(
        self, objective: Objective, penalties: Sequence[Sum], folds: CrossValidation, device: str
    ) -> Trials:
        return self.solver.validate(_in_features(objective), penalties, folds, device)

    def trace(self, objective: Objective, penalties: Sequence[Sum], device: str) -> Trials:
        return self.solver.trace(_in_features(objective), penalties, device)


def _in_features(objective: Objective) -> Objective:
    if not isinstance(objective, KernelObjective):
        return objective
    return objective.in_features().at(objective.penalty, objective.start)


@dataclass(frozen=True)
class Choice:
    """The ``solver`` for an objective. Only an ``automatic`` choice may be replaced by another."""

    solver: Solver
    automatic: bool

    def solve(self, objectives: Sequence[Objective], device: str) -> list[Solved]:
        """Solve each objective, with the hand-overs that its result calls for."""
        solved = []
        for objective, own in zip(objectives, self.solver.solve(objectives, device), strict=True):
            may_have_kink = objective.loss.summand.smooth is None
            failed = own.result.status in ("not_converged", "diverged")
            in_dual = isinstance(self.solver, Dual)
            if self.automatic and self.solver.exact and may_have_kink and failed and not in_dual:
                own = _trained_instead(objective, own, device)
            if failed and in_dual and len(objective.y) <= LANDMARKS:
                # So few rows are exact in features too, where a very weak ridge does less harm.
                factored = _in_features(objective.at(objective.penalty))
                [own] = choose(Auto(), factored).solve([factored], device)
            if own.result.status == "uncertified" and _is_separated(objective, device):
                own = replace(own, result=replace(own.result, status="separation"))
            solved.append(own)
        return solved


def choose(solver: Solver, objective: Objective) -> Choice:
    """``solver`` if it can take ``objective``; for ``auto``, the first that can."""
    if isinstance(objective, KernelObjective):
        if isinstance(solver, Auto):
            return Choice(Dual(), automatic=True)
        return Choice(_OnFeatures(choose(solver, _in_features(objective)).solver), automatic=False)
    reason = solver.objection(objective)
    if reason is None and not isinstance(solver, Auto):
        return Choice(solver, automatic=False)
    able = next(s for kind in IN_ORDER if (s := kind()).objection(objective) is None)
    if reason is None:
        return Choice(able, automatic=True)
    raise InputError(
        f"The solver {solver.name} cannot take this problem: {reason}. Use solver={able.name!r}."
    )


def _trained_instead(objective: Objective, exact: Solved, device: str) -> Solved:
    """Lightning's fit, or the exact solver's point if that is lower."""
    [trained] = Lightning().solve([objective], device)
    hypothesis, result = trained.hypothesis, trained.result
    note = f"The solver {exact.result.solver} found no certificate; the loss may have a kink."
    if exact.result.objective < result.objective:
        note += " Its point is kept, as training ended above it."
        hypothesis, result = exact.hypothesis, replace(result, objective=exact.result.objective)
    return Solved(hypothesis, replace(result, notes=[note, *result.notes]))


def _is_separated(objective: Objective, device: str) -> bool:
    """Training stops too early to show separation, so an exact solver looks for it."""
    if not (isinstance(objective, LinearObjective) and objective.loss.summand.can_separate):
        return False
    solver = exact_solver_for(objective.loss, objective.penalty, objective.y)
    if solver is None:
        return False
    with single_threaded():
        problem = objective.problem(device)
        unpenalized = int(problem.shrinkage.free.sum())
        if unpenalized <= problem.coordinates.intercept or problem.zeros().numel() > MAX_ORDER:
            return False
        [solution] = solver.path(problem, [objective.penalty])
    return solution.status == "separation"
