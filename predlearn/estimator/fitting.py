"""Fitting estimators, one or many at a time: encode the rows, tune, solve and store."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor

from predlearn.data.copies import hash_training_rows
from predlearn.data.dependence import Dependence
from predlearn.data.rows import Rows
from predlearn.errors import DataWarning, DivergenceError, FitWarning, InputError
from predlearn.estimator.encoded import Encoded, encode
from predlearn.estimator.fitted import Fitted
from predlearn.estimator.probes import made_up_batch
from predlearn.estimator.settings import Settings
from predlearn.inference.cache import inference_for
from predlearn.inference.training_problem import TrainingData
from predlearn.linalg.threads import single_threaded
from predlearn.linear.model import LinearObjective
from predlearn.objective import HeldOut, Objective
from predlearn.process import filters_kept
from predlearn.solvers.auto import Choice, choose
from predlearn.solving import Solved
from predlearn.tuning import Path, trace, tune_strengths

_FEWEST_VALIDATION_ROWS = 20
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


class Estimator(Protocol):
    """What fitting needs of a model."""

    _fitted: Fitted

    def settings(self) -> Settings: ...


@dataclass(frozen=True)
class Fit:
    """A model, and the arguments of its ``fit``."""

    model: Estimator
    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None
    time: Any = None
    #: What splits of these rows must follow, if that has been decided.
    dependence: Dependence | None = None
    X_val: Any = None
    y_val: Any = None
    sample_weight_val: Any = None

    def rows(self, settings: Settings) -> Rows:
        """The checked training rows."""
        columns = (self.y, self.sample_weight, self.groups, self.time)
        return Rows.of(self.X, *columns, settings.missing == "drop", self.dependence)


@dataclass(frozen=True)
class _Job:
    """A fit on its way to a solver. After tuning, every strength of ``objective`` is a number."""

    model: Estimator
    encoded: Encoded
    objective: Objective
    choice: Choice
    device: str
    path: Path | None = None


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

    def solve(jobs: dict[int, _Job]) -> None:
        first, objectives = next(iter(jobs.values())), [job.objective for job in jobs.values()]
        with recorded(*jobs):
            solutions = first.choice.solve(objectives, first.device)
            for (place, job), solved in zip(jobs.items(), solutions, strict=True):
                with recorded(place):
                    _store(job, solved)

    with _fitting_mode():
        for place, fit in enumerate(fits):
            with recorded(place):
                job = _tuned(_encode(fit))
                if job.choice.solver.stacks:
                    stacks.setdefault(f"{job.choice.solver!r} on {job.device}", {})[place] = job
                else:
                    solve({place: job})
        for stack in stacks.values():
            solve(stack)
    return errors


def fit_encoded(model: Estimator, encoded: Encoded, start: Tensor | None = None) -> Tensor:
    """Fit a linear ``model`` to rows that were encoded for one with the same loss and coding.

    ``start`` (1 + m, c) is an intercept and coefficients near the solution. The result is the
    rows' scores, without any offset.
    """
    settings, like = model.settings(), encoded.objective
    with _fitting_mode():
        with single_threaded():
            rows = like.features, like.y, like.rows, settings.seed
            objective = LinearObjective(settings.hypothesis, like.loss, settings.penalty, *rows)
            if start is not None:
                objective.start = objective.parameters_for(start, settings.device)
        choice = choose(settings.solver, objective)
        job = _tuned(_Job(model, encoded, objective, choice, settings.device))
        [solved] = choice.solve([job.objective], job.device)
        _store(job, solved)
    return objective.scores(solved.hypothesis, job.device)


def fit_path(fit: Fit) -> Path:
    """The path over the strengths that the model leaves to ``"cv"``."""
    with _fitting_mode(), single_threaded():
        job = _encode(fit)
        path = trace(job.objective, job.choice.solver, job.device)
    for status in set(path.status or []) & set(_SHORTFALLS):
        message = f"On part of the path: {_shortfall(status, job.encoded)}"
        warnings.warn(message, FitWarning, stacklevel=3)
    return path


@contextmanager
def _fitting_mode() -> Iterator[None]:
    with filters_kept(), torch.inference_mode(False), torch.enable_grad():
        yield


def _encode(fit: Fit) -> _Job:
    settings = fit.model.settings()
    with single_threaded():
        encoded = encode(settings, fit.rows(settings), _validation_rows(fit, settings))
    choice = choose(settings.solver, encoded.objective)
    return _Job(fit.model, encoded, encoded.objective, choice, settings.device)


def _validation_rows(fit: Fit, settings: Settings) -> Rows | None:
    if fit.X_val is None and fit.y_val is None and fit.sample_weight_val is None:
        return None
    if fit.X_val is None or fit.y_val is None:
        raise InputError("Validation rows need both X_val and y_val.")
    try:
        complete = settings.missing == "drop"
        return Rows.of(fit.X_val, fit.y_val, fit.sample_weight_val, complete=complete)
    except InputError as error:
        raise InputError(f"In X_val or y_val: {error}") from error


def _tuned(job: _Job) -> _Job:
    if not job.objective.penalty.is_tuned():
        return job
    objective, path = tune_strengths(job.objective, job.choice.solver, job.device)
    return replace(job, objective=objective, path=path)


def _store(job: _Job, solved: Solved) -> None:
    objective, encoded, hypothesis = job.objective, job.encoded, solved.hypothesis.eval()
    notes = [*hypothesis.notes(), *solved.result.notes]
    if objective.held_out is not None and job.path is None and solved.result.certificate_kind:
        notes.append("X_val was not used: an exact fit without 'cv' has nothing to choose.")
    elif objective.held_out is not None and (doubt := _doubt_of(objective.held_out, encoded)):
        notes.append(doubt)
        warnings.warn(doubt, DataWarning, stacklevel=5)
    result = replace(solved.result, notes=notes) if notes else solved.result
    if result.status == "diverged":
        by_batch = " Or a batch may lack a group that the penalty needs: raise batch_size."
        raise DivergenceError(
            f"The objective is not finite under the solver {result.solver}, so there is no "
            "fit. Check that the loss is defined for these targets and for every score; "
            f"in training, try a lower lr.{by_batch if objective.task.batch else ''}"
        )
    rank, edf = objective.rank_and_edf(hypothesis, job.device)
    rows = (objective.features, objective.task, objective.rows, encoded.weight_total)
    training = TrainingData(*rows, result, rank)
    inference = inference_for(hypothesis, encoded.loss, objective.penalty, training)
    fitted = Fitted(
        hypothesis, encoded.loss, objective.penalty, encoded.encoder, encoded.classes, result,
        hash_training_rows(objective.features.x, encoded.y), job.path, rank, edf, inference,
        target_count=encoded.y.shape[1:].numel(), target_names=encoded.target_names,
    )  # fmt: skip
    fitted.probes.update(made_up_batch(objective.penalty, encoded.loss, objective.task.batch))
    job.model._fitted = fitted
    if result.status in _SHORTFALLS:
        warnings.warn(_shortfall(result.status, encoded), FitWarning, stacklevel=5)


def _doubt_of(held_out: HeldOut, encoded: Encoded) -> str | None:
    """Why the user's validation rows cannot tell a good fit from a bad one, if they cannot."""
    advice = "Give more validation rows, or none, so that the fit holds out its own."
    if (count := len(held_out.y)) < _FEWEST_VALIDATION_ROWS:
        return f"X_val has only {count} row(s), so the fit that it picked is partly luck. {advice}"
    labels = encoded.loss.classifies and encoded.encoder.offset is None
    if labels and (held_out.y == held_out.y[0]).all():
        return f"y_val has only one class, so it picked a fit that favours that class. {advice}"
    return None


def _shortfall(status: str, encoded: Encoded) -> str:
    targets = "targets (such as a level's counts that are all 0)"
    return _SHORTFALLS[status].format(rows=targets if encoded.classes is None else "classes")
