"""Paths over a penalty's strength, and choosing a point on one by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from predlearn import penalties
from predlearn.errors import DivergenceError, InputError
from predlearn.linalg.threads import single_threaded
from predlearn.objective import Objective
from predlearn.penalties import Sum
from predlearn.solving import Solver, Trials, held_out_risks
from predlearn.tuning.grids import penalty_grid
from predlearn.validation import CrossValidation


@dataclass(frozen=True)
class Path:
    """Fits at k strengths, the strongest first: a model's ``path_``, or its ``path(X, y)``.

    What does not apply is None. In ``path_``, coefficients are solved only as finely as
    validation needs.

    Attributes
    ----------
    strengths : dict of str to ndarray of shape (k,)
        The values of each penalty that is varied, by its name.
    coef : ndarray of shape (k, terms) or (k, outputs, terms)
        The coefficients of a linear, polynomial or basis model.
    intercept : ndarray of shape (k,) or (k, outputs)
        Their intercepts.
    objective : ndarray of shape (k,)
        From ``path(X, y)``: each fit's risk plus its penalty.
    certificate : ndarray of shape (k,)
        From ``path(X, y)``: each fit's certificate, as in ``Result``.
    status : list of str
        From ``path(X, y)``: how each fit ended.
    validation : ndarray of shape (k,)
        In ``path_``: the mean held-out risk.
    validation_error : ndarray of shape (k,)
        In ``path_``: its standard error over the folds, unless ``X_val`` took their place.
    best : int
        In ``path_``: the position of the chosen strengths.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Sparse(features=4, active=1).sample(100)
    >>> model = pr.OLS("cv").fit(X, y)
    >>> bool(model.path_.strengths["ridge"][model.path_.best] == model.strengths_["ridge"])
    True
    """

    strengths: dict[str, np.ndarray]
    coef: np.ndarray | None = None
    intercept: np.ndarray | None = None
    objective: np.ndarray | None = None
    certificate: np.ndarray | None = None
    status: list[str] | None = None
    validation: np.ndarray | None = None
    validation_error: np.ndarray | None = None
    best: int | None = None


def tune_strengths[T: Objective](objective: T, solver: Solver, device: str) -> tuple[T, Path]:
    """The objective at the strengths of least held-out risk, and the path that led to them."""
    with single_threaded():
        options = penalty_grid(objective, solver, device)
    if objective.held_out is None:
        count = max(term.folds for term in objective.penalty.terms() if term.strength == "cv")
        folds = CrossValidation.of(
            objective.rows, objective.weight, count, objective.task.seed, objective.unscored_rows()
        )
        trials = solver.validate(objective, options, folds, device)
        assert trials.risks is not None
        risks = trials.risks.nan_to_num(torch.inf, torch.inf)
        mean, error = folds.mean(risks), folds.standard_error(risks).numpy()
    else:
        # Exact fits share one design, while training needs a hypothesis of its own for each.
        every_row = np.arange(len(objective.y))
        at = objective.at if solver.exact else partial(objective.on_rows, every_row)
        fits = solver.solve([at(option) for option in options], device)
        risks = held_out_risks(objective.loss, fits, objective.held_out)
        trials, mean, error = Trials(), risks.nan_to_num(torch.inf, torch.inf), None
    if not mean.isfinite().any():
        raise DivergenceError("The held-out risk is not finite at any strength.")
    best = int(mean.argmin())
    path = _path(objective.penalty, options[: len(mean)], trials)
    path = replace(path, validation=mean.numpy(), validation_error=error, best=best)
    return objective.at(options[best], None if trials.starts is None else trials.starts[best]), path


def trace(objective: Objective, solver: Solver, device: str) -> Path:
    """The certified fit on all rows at each strength that ``"cv"`` would try."""
    if solver.exact and not objective.penalty.is_tuned():
        raise InputError("A path needs a strength of 'cv' to vary, as in penalty={'lasso': 'cv'}.")
    options = penalty_grid(objective, solver, device)
    return _path(objective.penalty, options, solver.trace(objective, options, device))


def _path(penalty: Sum, options: Sequence[Sum], trials: Trials) -> Path:
    table = trials.coefficients
    coef, intercept = (None, None) if table is None else (table[..., 1:], table[..., 0])
    strengths = _varied(penalty, options)
    return Path(strengths, coef, intercept, trials.objectives, trials.certificates, trials.statuses)


def _varied(penalty: Sum, options: Sequence[Sum]) -> dict[str, np.ndarray]:
    varied: dict[str, np.ndarray] = {}
    for place, term in enumerate(penalty.terms()):
        if term.strength == "cv":
            name = next(iter(penalties.FAMILY.describe(term) or [type(term).__name__]))
            name = f"{name}_{place}" if name in varied else name
            varied[name] = np.array([option.terms()[place].strength for option in options])
    return varied
