"""Paths over a penalty's strength, and choosing a point on one by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from predlearn import penalties
from predlearn.errors import DivergenceError, InputError
from predlearn.hypotheses import FeatureMap
from predlearn.inference.tables import identified
from predlearn.linalg.threads import single_threaded
from predlearn.objective import Objective
from predlearn.penalties import Sum
from predlearn.solvers import Solver
from predlearn.solvers.exact import ExactSolver, problem_on
from predlearn.tuning.folds import validate
from predlearn.tuning.grids import candidates


@dataclass(frozen=True)
class Path:
    """Fits at k strengths, the strongest first.

    ``strengths`` maps each varied penalty's name to its values (k,). A linear, polynomial or
    basis model has ``coef`` (k, terms), or (k, outputs, terms), and ``intercept``. After
    cross-validation, ``validation`` is the mean held-out risk and ``best`` the chosen place.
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


def cross_validate(objective: Objective, solver: Solver, device: str) -> tuple[Sum, Path]:
    """The penalty whose strengths give the least held-out risk, and the path that led to it."""
    with single_threaded():
        options = candidates(objective, solver, device)
    wanted = max(term.folds for term in objective.penalty.terms() if term.strength == "cv")
    folds = objective.rows.inner_folds(wanted, objective.task.seed)
    if isinstance(objective.hypothesis, FeatureMap) and objective.hypothesis.far_rows is not None:
        far = objective.hypothesis.far_rows.numpy()
        folds = [(train, test[~far[test]]) for train, test in folds if not far[test].all()] or folds
    if isinstance(solver, ExactSolver):
        with single_threaded():
            risks, thetas = validate(solver, problem_on(objective, device), options, folds)
    else:
        risks, thetas = solver.validate(objective, options, folds, device), None
    options, risks = options[: risks.shape[1]], risks.nan_to_num(torch.inf, torch.inf)
    shares = torch.stack([objective.weight[test].sum() for _, test in folds])
    mean = shares @ risks / shares.sum()
    if not mean.isfinite().any():
        raise DivergenceError("The held-out risk is not finite at any strength.")
    path = Path(_varied(objective.penalty, options))
    if thetas is not None:
        path = _with_coefficients(path, objective, thetas, device)
    error = (risks - mean).square().mean(0).sqrt() / max(1, len(folds) - 1) ** 0.5
    best = int(mean.argmin())
    objective.near = None if thetas is None else thetas[best]
    curve = {"validation": mean.numpy(), "validation_error": error.numpy()}
    return options[best], replace(path, best=best, **curve)


def trace(objective: Objective, solver: Solver, device: str) -> Path:
    """The certified fit on all rows at each strength that ``"cv"`` would try."""
    if not isinstance(solver, ExactSolver):
        raise InputError(f"A path needs an exact solver, and this problem goes to {solver.name}.")
    if not objective.penalty.is_tuned():
        raise InputError("A path needs a strength of 'cv' to vary, as in penalty={'lasso': 'cv'}.")
    options = candidates(objective, solver, device)
    solutions = list(solver.path(problem_on(objective, device), options))
    path = Path(
        _varied(objective.penalty, options),
        objective=np.array([solution.objective for solution in solutions]),
        certificate=np.array([solution.certificate for solution in solutions]),
        status=[solution.status for solution in solutions],
    )
    return _with_coefficients(path, objective, torch.stack([s.theta for s in solutions]), device)


def _with_coefficients(path: Path, objective: Objective, thetas: Tensor, device: str) -> Path:
    hypothesis = objective.hypothesis
    if not isinstance(hypothesis, FeatureMap) or not hypothesis.has_coefficients:
        return path
    own = problem_on(objective, device).coordinates.lift(thetas.transpose(0, 1).flatten(1)).cpu()
    stacked = hypothesis.coefficients(own).unflatten(1, (len(thetas), -1)).mT
    table = identified(stacked, objective.loss, penalized=True).permute(2, 1, 0).squeeze(1).numpy()
    return replace(path, coef=table[..., 1:], intercept=table[..., 0])


def _varied(penalty: Sum, options: Sequence[Sum]) -> dict[str, np.ndarray]:
    varied: dict[str, np.ndarray] = {}
    for place, term in enumerate(penalty.terms()):
        if term.strength == "cv":
            name = next(iter(penalties.FAMILY.describe(term) or [type(term).__name__]))
            name = f"{name}_{place}" if name in varied else name
            varied[name] = np.array([option.terms()[place].strength for option in options])
    return varied
