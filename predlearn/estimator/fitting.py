"""Fitting estimators, one or many at a time."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from predlearn import solvers
from predlearn.data.dependence import Dependence
from predlearn.errors import DivergenceError, FitWarning
from predlearn.estimator.fitted import Fitted
from predlearn.estimator.rows import Rows, build_objective
from predlearn.hypotheses import FeatureMap
from predlearn.inference import Evidence, TrainingRows
from predlearn.inference.conformal import training_marks
from predlearn.linalg.threads import single_threaded
from predlearn.process import filters_kept
from predlearn.solvers import Result, freedom
from predlearn.solvers.curvature import MAX_ORDER
from predlearn.solvers.exact import ExactSolver, binary_part, problem_on
from predlearn.tuning import Path, cross_validate, trace

if TYPE_CHECKING:
    from predlearn.estimator.erm import ERM


@dataclass(frozen=True)
class Fit:
    """A model, and the arguments of its ``fit``."""

    model: "ERM"
    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None
    time: Any = None
    #: What splits of these rows must follow, if that has been decided.
    dependence: Dependence | None = None


def fit_together(fits: Sequence[Fit]) -> list[Exception | None]:
    """Fit each model in place, stacking what can be stacked. The result is each one's error."""
    errors: list[Exception | None] = [None] * len(fits)
    stacks: dict[str, dict[int, _Job]] = {}

    @contextmanager
    def recorded(*places: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            for place in places:
                errors[place] = error

    with _fitting_mode():
        for place, fit in enumerate(fits):
            with recorded(place):
                job = _Job(fit)
                job.tune()
                if isinstance(job.solver, ExactSolver):
                    job.finish(job.solver.solve([job.objective], job.device)[0])
                else:
                    stacks.setdefault(f"{job.solver!r} on {job.device}", {})[place] = job
        for stack in stacks.values():
            first = next(iter(stack.values()))
            with recorded(*stack):
                results = first.solver.solve(
                    [job.objective for job in stack.values()], first.device
                )
                for (place, job), result in zip(stack.items(), results, strict=True):
                    with recorded(place):
                        job.finish(result)
    return errors


def fit_path(fit: Fit) -> Path:
    """The path over the strengths that the model leaves to ``"cv"``."""
    with _fitting_mode(), single_threaded():
        job = _Job(fit)
        path = trace(job.objective, job.solver, job.device)
    for status in set(path.status or []) & set(_SHORTFALLS):
        warnings.warn(f"On part of the path: {job.shortfall(status)}", FitWarning, stacklevel=3)
    return path


@contextmanager
def _fitting_mode() -> Iterator[None]:
    with filters_kept(), torch.inference_mode(False), torch.enable_grad():
        yield


_SHORTFALLS = {
    "separation": (
        "The {rows} show separation: some coefficients can grow forever while the loss falls, so "
        "their values mean nothing. Add a penalty, such as penalty={{'ridge': 'cv'}}."
    ),
    "not_converged": (
        "The solver stopped short of the optimum; result_.certificate says by how much. A penalty "
        "or standardize=True makes the problem easier."
    ),
}


class _Job:
    """One fit on its way."""

    def __init__(self, fit: Fit) -> None:
        self.model, self.settings = fit.model, fit.model.settings()
        self.device, complete = self.settings.device, self.settings.missing == "drop"
        with single_threaded():
            rows = Rows.of(
                fit.X, fit.y, fit.sample_weight, fit.groups, fit.time, complete, fit.dependence
            )
            self.objective, self.encoder, self.classes = build_objective(self.settings, rows)
        self.weight_total = rows.weight_total
        self.solver = solvers.choose(self.settings.solver, self.objective)
        self.path: Path | None = None

    def tune(self) -> None:
        if self.objective.penalty.is_tuned():
            penalty, self.path = cross_validate(self.objective, self.solver, self.device)
            self.objective.penalty = penalty

    def finish(self, result: Result) -> None:
        objective, result = self.objective, self._with_separation(self._or_trained(result))
        if result.status == "diverged":
            raise DivergenceError(
                f"The objective is not finite under the solver {result.solver}, so there is no "
                "fit. Check that the loss is defined for these targets and for every score; "
                "in training, try a lower lr."
            )
        result = replace(result, notes=[*objective.hypothesis.notes(), *result.notes])
        self._fix_common_shift()
        rank, edf = self._freedom()
        evidence = None
        if isinstance(objective.hypothesis, FeatureMap):
            seen = TrainingRows(
                objective.features, objective.task, objective.rows, self.weight_total, result, rank
            )
            evidence = Evidence(objective.hypothesis, objective.loss, objective.penalty, seen)
        marks = training_marks(objective.features.x, objective.y)
        self.model._fitted = Fitted(
            objective.hypothesis.eval(), objective.loss, objective.penalty, self.encoder,
            self.classes, result, marks, self.path, rank, edf, evidence,
        )  # fmt: skip
        if result.status in _SHORTFALLS:
            warnings.warn(self.shortfall(result.status), FitWarning, stacklevel=4)

    def shortfall(self, status: str) -> str:
        """The warning for a fit that ended so."""
        targets = "targets (such as a level's counts that are all 0)"
        return _SHORTFALLS[status].format(rows=targets if self.classes is None else "classes")

    def _or_trained(self, result: Result) -> Result:
        """A loss that did not say whether it is smooth goes to Lightning if Newton fails on it."""
        guessed = isinstance(self.settings.solver, solvers.Auto) and isinstance(
            self.solver, ExactSolver
        )
        undeclared = binary_part(self.objective.loss).smooth is None
        if not (guessed and undeclared and result.status in ("not_converged", "diverged")):
            return result
        theta = self.objective.hypothesis.get_parameter("theta")
        reached, theta.data = theta.data, torch.zeros_like(theta)
        [trained] = solvers.Lightning().solve([self.objective], self.device)
        note = f"The solver {result.solver} found no certificate; the loss may have a kink."
        if result.objective < trained.objective:
            self.objective.hypothesis.get_parameter("theta").data = reached
            note += " Its point is kept, as training ended above it."
            trained = replace(trained, objective=result.objective)
        return replace(trained, notes=[note, *trained.notes])

    def _with_separation(self, result: Result) -> Result:
        """Training stops too early to show separation, so an exact solver looks for it."""
        objective = self.objective
        if result.status != "uncertified" or not binary_part(objective.loss).can_separate:
            return result
        solver = solvers.choose(solvers.Auto(), objective)
        if not isinstance(solver, ExactSolver) or not isinstance(objective.hypothesis, FeatureMap):
            return result
        with single_threaded():
            problem = problem_on(objective, self.device)
            free = int(problem.shrinkage.free.sum())
            if free <= problem.coordinates.intercept or problem.zeros().numel() > MAX_ORDER:
                return result
            [solution] = solver.path(problem, [objective.penalty])
        return replace(result, status="separation") if solution.status == "separation" else result

    def _fix_common_shift(self) -> None:
        """Give softmax's scores the shift that its coefficients are reported with."""
        hypothesis = self.objective.hypothesis
        if not (isinstance(hypothesis, FeatureMap) and self.objective.loss.relative_scores):
            return
        theta = hypothesis.theta.data
        if not self.objective.task.penalized:
            theta -= theta[:, :1].clone()
        elif hypothesis.intercept:
            theta[0] -= hypothesis.coefficients()[0].mean()

    def _freedom(self) -> tuple[int | None, float | None]:
        hypothesis = self.objective.hypothesis
        if not isinstance(hypothesis, FeatureMap):
            return None, None
        with single_threaded():
            problem = problem_on(self.objective, self.device)
            if hypothesis.has_coefficients:
                return freedom.design_rank(problem), None
            if problem.penalty.form() is None:
                return None, None
            theta = problem.coordinates.lower(hypothesis.theta.detach().to(problem.weight))
            return None, freedom.effective_freedom(problem, theta)
