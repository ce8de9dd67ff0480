"""What each row does to a fit: its influence, and the risk with it left out.

Leaving a row out changes nothing else: preprocessing, tuned values and the penalty's size against
the summed loss stay as in the full fit. One Newton step then gives the fit without the row, and
for a squared loss with a quadratic penalty that step is exact.
"""

import copy
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.data.dummies import dense_rows
from predlearn.data.labels import spelling
from predlearn.data.rows import Rows
from predlearn.differentiable.minimum import Minimum, minimize, without_row
from predlearn.differentiable.models import FitOnRows
from predlearn.errors import DataWarning, InputError, check_choice, check_integer
from predlearn.estimator import ERM
from predlearn.estimator.fitted import Fitted
from predlearn.inference.covariance import LEVERAGE_TOL
from predlearn.inference.tables import CoefficientTable
from predlearn.limits import check_entries
from predlearn.linalg.products import product, sums_of_squares
from predlearn.linalg.threads import single_threaded
from predlearn.linear.columns import reconditioned
from predlearn.objective import risk


@dataclass(frozen=True)
class LeaveOneOut:
    """Each row as predicted by the fit to all the others.

    Attributes
    ----------
    risk : float
        The weighted mean of their losses.
    table : DataFrame
        The columns ``prediction``, ``loss`` and ``leverage``, with the index of ``X``. Several
        targets or labels each have a ``prediction[name]``.
    scores : ndarray of shape (n,) or (n, c)
        The raw scores, any offset included.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = [[0], [1], [2]], [0, 1, 5]
    >>> pr.differentiable.leave_one_out(pr.OLS(), X, y)
    LeaveOneOut(risk=6.75, rows=3)
    """

    risk: float
    table: pd.DataFrame
    scores: np.ndarray

    def __repr__(self) -> str:
        return f"LeaveOneOut(risk={self.risk:.6g}, rows={len(self.table)})"


@dataclass(frozen=True)
class Influence:
    """What each row adds to a fit: the fit with it, minus the fit without it.

    Attributes
    ----------
    table : DataFrame
        With the index of ``X``. ``leverage`` is the row's share of the effective degrees of
        freedom. ``distance`` is the root mean square change in the training scores; for OLS with
        ``p`` coefficients and residual variance ``s²``, Cook's distance is
        ``n distance² / (p s²)``. With test rows, ``test_risk`` is the change in their risk, to
        first order: above 0, the row harms.
    coef : DataFrame or None
        The change in each coefficient, in your units (DFBETA), with a column for each row of
        ``summary()``. A spline or kernel has None.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = [[0], [1], [2]], [0, 1, 5]
    >>> pr.differentiable.influence(pr.OLS(), X, y).table["leverage"].round(3).tolist()
    [0.833, 0.333, 0.833]
    """

    table: pd.DataFrame
    coef: pd.DataFrame | None

    def __repr__(self) -> str:
        top = self.table.nlargest(5, "distance")
        return f"The most influential of {len(self.table)} rows:\n{top}"


def leave_one_out(
    model: ERM, X: Any, y: Any, sample_weight: Any = None, *, refit: int = 0
) -> LeaveOneOut:
    """The leave-one-out predictions and risk, by one Newton step from a single fit.

    It is exact for least squares with ridge or roughness, and otherwise approximate. Scales and
    tuned values stay as in the full fit, and so does the penalty's size against the summed loss.

    Parameters
    ----------
    model : ERM
        A model that is linear in its parameters, with a smooth loss. One that is not fitted is
        fitted as a copy.
    X : data frame, array or tensor of shape (n, d)
        The rows of the fit; others are refused.
    y : array-like of shape (n,) or (n, t)
        Their targets or class labels.
    sample_weight : array-like of shape (n,), default=None
        The weights of the fit.
    refit : int, default=0
        So many rows are refitted exactly: those whose scores move furthest, where it errs most.

    Returns
    -------
    LeaveOneOut
        A row of leverage 1 gets NaN and a warning, and is left out of the risk.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = [[0], [1], [2]], [0, 1, 5]
    >>> pr.differentiable.leave_one_out(pr.OLS(), X, y).table["prediction"].round(9).tolist()
    [-3.0, 2.5, 2.0]
    """
    refit = check_integer("refit", refit, least=0)
    solved = FitOnRows.of(model, X, y, sample_weight)
    with torch.no_grad(), single_threaded():
        minimum, _ = _expansion(solved)
        problem = minimum.problem
        own, pull, leverage = _pulls(minimum, deletion=True)
        score = minimum.score - (own * pull.unsqueeze(1)).sum(2)
        known = _determined(score.isfinite().all(1), solved.index)
        moved = (score - minimum.score).square().sum(1).nan_to_num(-1.0)
        for row in moved.topk(min(refit, int(known.sum()))).indices.tolist():
            theta = minimize(without_row(problem, row), minimum.theta)
            score[row] = problem.design.dense(slice(row, row + 1))[0] @ theta
        fitted, given = solved.fitted, solved.rows
        score = fitted.with_offset(score.squeeze(1), fitted.encoder.offsets(given.table))
        y = fitted.targets(given)
        table = pd.DataFrame(fitted.predictions(score))
        if not known.all():
            table = table[known.numpy()].reindex(range(len(y)))
        table.columns = _prediction_names(fitted, table.shape[1])
        values, weight = fitted.loss(score, y), given.weight * known
        table = table.assign(loss=values.numpy(), leverage=leverage.numpy()).set_axis(solved.index)
        mean = values.masked_fill(~known, 0.0) @ weight / weight.sum()
    return LeaveOneOut(float(mean), table, score.numpy())


def influence(
    model: ERM,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    test: tuple | None = None,
    kind: str = "deletion",
) -> Influence:
    """How each training row moves the coefficients, the scores and a test risk.

    Parameters
    ----------
    model : ERM
        A model that is linear in its parameters, with a smooth loss. One that is not fitted is
        fitted as a copy.
    X : data frame, array or tensor of shape (n, d)
        The rows of the fit; others are refused.
    y : array-like of shape (n,) or (n, t)
        Their targets or class labels.
    sample_weight : array-like of shape (n,), default=None
        The weights of the fit.
    test : tuple, default=None
        ``(X, y)`` or ``(X, y, sample_weight)`` of rows whose risk is of interest.
    kind : {"deletion", "derivative"}, default="deletion"
        The effect of leaving the row out, by one Newton step; or the influence function, which
        is the derivative in the logarithm of the row's weight.

    Returns
    -------
    Influence
        Each row's effects.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = [[0], [1], [2]], [0, 1, 5]
    >>> pr.differentiable.influence(pr.OLS(), X, y).coef["x0"].round(9).abs().tolist()
    [1.5, 0.0, 1.5]
    """
    deletion = check_choice("kind", kind, ["deletion", "derivative"]) == "deletion"
    if test is not None and not (isinstance(test, tuple | list) and len(test) in (2, 3)):
        raise InputError("test must be (X, y), or (X, y, sample_weight).")
    solved = FitOnRows.of(model, X, y, sample_weight)
    with torch.no_grad(), single_threaded():
        minimum, lift = _expansion(solved)
        problem, hypothesis = minimum.problem, solved.hypothesis
        gradient = None if test is None else lift.T @ _risk_gradient(solved, Rows.of(*test))
        terms = None
        if hypothesis.has_coefficients:
            penalized = bool(problem.penalty.terms())
            terms = CoefficientTable(hypothesis, problem.loss, penalized, solved.fitted.outputs)
            check_entries("The influences would fill a table", len(solved.index), len(terms.index))
        shift_invariant = minimum.hessian.curvature.shift_invariant
        gram, root = problem.gram(), minimum.root
        _, pull, leverage = _pulls(minimum, deletion)

        def effects(whitened: Tensor, rows: slice) -> tuple[Tensor, Any]:
            along = (whitened * pull[rows].unsqueeze(2)).sum(1)
            step = product(root.flatten(0, 1), along.T).view(*root.shape[:2], len(along))
            # A common shift of softmax's scores changes no prediction.
            change = step - step.mean(1, keepdim=True) if shift_invariant else step
            squares = (change * torch.tensordot(gram, change, 1)).sum((0, 1))
            columns = [leverage[rows], squares.clamp_min(0).sqrt()]
            columns += [] if gradient is None else [torch.tensordot(gradient, step, 2)]
            coef = None if terms is None else terms.of(torch.tensordot(lift, step, 1)).T
            return torch.stack(columns, dim=1), coef

        parts, coefs = zip(*minimum.map_whitened(effects), strict=True)
    values = torch.cat(parts)
    _determined(values[:, 1].isfinite(), solved.index)
    names = ["leverage", "distance", "test_risk"][: values.shape[1]]
    table = pd.DataFrame(values.numpy(), solved.index, names)
    if terms is None:
        return Influence(table, None)
    return Influence(table, pd.DataFrame(np.concatenate(coefs), solved.index, terms.index))


def _prediction_names(fitted: Fitted, count: int) -> list[str]:
    if count == 1 or (outputs := fitted.outputs) is None:
        return ["prediction"]
    return [f"prediction[{name}]" for name in (outputs if len(outputs) == count else range(count))]


def _expansion(solved: FitOnRows) -> tuple[Minimum, Tensor]:
    """The minimum in well-conditioned columns, and the matrix back to the hypothesis's own."""
    problem, theta = solved.problem, solved.theta
    inner, back = reconditioned(problem)
    change = back(torch.eye(inner.design.width, dtype=theta.dtype))
    if inner is not problem:
        theta = minimize(inner)
    return Minimum.at(inner, theta), problem.coordinates.lift(change)


def _pulls(minimum: Minimum, deletion: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's ``z' H⁻¹ z`` (n, c, c), its pull (n, c), and its leverage (n,).

    What a row adds to the parameters is ``H⁻¹ z`` times its pull.
    """

    def inner(whitened: Tensor, _: slice) -> Tensor:
        if whitened.shape[1] == 1:
            return sums_of_squares(whitened[:, 0], 1).view(-1, 1, 1)
        return whitened @ whitened.mT

    own, weight = torch.cat(minimum.map_whitened(inner)), minimum.problem.weight.unsqueeze(1)
    blocks, pull = minimum.hessian.curvature.blocks(), -minimum.slope * weight
    hat = (blocks * own if own.shape[1] == 1 else blocks @ own) * weight.unsqueeze(2)
    pull = _without_own_curvature(hat, pull) if deletion else pull
    return own, pull, hat.diagonal(0, 1, 2).sum(1)


def _without_own_curvature(hat: Tensor, pull: Tensor) -> Tensor:
    """A row's curvature leaves the Hessian with it, by Woodbury's identity; NaN at leverage 1."""
    identity = torch.eye(hat.shape[1]).to(hat)
    rest = identity - hat
    if len(identity) == 1:
        return (pull / rest[:, 0]).masked_fill(rest[:, 0] < LEVERAGE_TOL, torch.nan)
    alone = torch.linalg.det(rest) < LEVERAGE_TOL
    if alone.any():
        # Many outputs of moderate leverage have a small determinant too.
        alone[alone.clone()] = torch.linalg.eigvals(rest[alone]).real.amin(1) < LEVERAGE_TOL
    rest[alone] = identity
    return torch.linalg.solve(rest, pull[..., None])[..., 0].masked_fill(alone[:, None], torch.nan)


def _determined(known: Tensor, index: pd.Index) -> Tensor:
    if not known.any():
        raise InputError(
            "The fit interpolates: every row has a leverage of 1, so the others say nothing about "
            "it. Add a penalty, or a stronger one."
        )
    if not known.all():
        alone = index[~known.numpy()]
        warnings.warn(
            f"{len(alone)} row(s), first {spelling(alone[0])}, have a leverage of 1, as when a "
            "level occurs once. Without such a row the fit is not determined, so it gets NaN and "
            "is in no mean. A ridge avoids this.",
            DataWarning,
            stacklevel=3,
        )
    return known


def _risk_gradient(solved: FitOnRows, rows: Rows) -> Tensor:
    """The gradient of these rows' risk in the hypothesis's parameters (1 + m, c)."""
    fitted, hypothesis = solved.fitted, copy.deepcopy(solved.hypothesis)
    x = dense_rows(fitted.encoder.transform(rows.table), hypothesis.columns, "Influence")
    with torch.enable_grad():
        score = hypothesis.requires_grad_()(x)
        score = fitted.with_offset(score, fitted.encoder.offsets(rows.table))
        value = risk(fitted.loss, score, fitted.targets(rows), rows.weight)
        return torch.autograd.grad(value, hypothesis.theta)[0]
