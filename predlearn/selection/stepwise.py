"""Forward stepwise selection."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.errors import InputError, check_choice, check_integer
from predlearn.inference.families import pearson_residuals, variance_power
from predlearn.inference.fit_info import is_gaussian, is_modelled
from predlearn.linalg.factors import Cholesky
from predlearn.linalg.threads import single_threaded
from predlearn.linear.problem import LinearProblem
from predlearn.selection.candidates import Candidates, Selection, SelectionData
from predlearn.validation import CrossValidation

#: Steps without a better criterion after which the search ends.
_PATIENCE = 4
#: Single terms that are refitted at each step, of those that a quadratic model ranks first.
_SHORTLIST = 10
#: Terms up to which the Gram matrix of all costs less than the passes of a search.
_GRAM_WIDTH = 500
#: Below this pivot, or this share of a constant's risk, a Gram matrix leaves too few digits.
_FEW_DIGITS = 1e-6


@dataclass(frozen=True)
class _Step:
    """The column that was added (-1 for none), and the fit in all coordinates (p, c)."""

    column: int
    theta: Tensor
    risk: float
    terms: int


def forward(
    X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None, *,
    criterion: str = "auto", size: int | None = None, **options: Any,
) -> Selection:  # fmt: skip
    """Forward stepwise selection: add the best column, again and again.

    Under a smooth loss other than least squares, each step refits the ten numeric columns that a
    score test ranks first, and every categorical one.

    Parameters
    ----------
    X : data frame, array or tensor of shape (n, d)
        The rows.
    y : array-like of shape (n,) or (n, t)
        Their targets or class labels.
    sample_weight : array-like of shape (n,), default=None
        The rows' relative weights, as in ``ERM.fit``.
    groups : array-like of shape (n,), default=None
        Rows with the same value stay on one side of every split.
    time : array-like of shape (n,), default=None
        The rows' order: folds train on the past and test on the future.
    criterion : {"auto", "bic", "aic", "cv"}, default="auto"
        The columns are kept up to its least value, and the search stops four steps later. ``cv``
        repeats the search inside five folds. ``auto`` is BIC for a likelihood with independent
        rows, at least twice as many as terms, and otherwise ``cv``; also for ``poisson``,
        ``gamma`` and ``tweedie``, whose variance function may be wrong. For the last two, AIC and
        BIC take the dispersion from the fit to all columns.
    size : int, default=None
        Take this many columns instead. Rows without ``groups`` or ``time`` then count as
        independent.
    **options : dict
        ``ERM``'s ``loss``, ``offset``, ``class_weight``, ``categorical``, ``missing``,
        ``multiclass``, ``device`` and ``random_state``, and ``independent`` of its ``fit``. Under
        ``device="auto"`` the search runs on the CPU.

    Returns
    -------
    Selection
        Its ``table`` has each step's ``column``, training ``risk`` and ``criterion``.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Sparse(features=5, active=2).sample(300)
    >>> sorted(pr.selection.forward(X, y).columns)
    ['x0', 'x1']
    """
    check_choice("criterion", criterion, ["auto", "bic", "aic", "cv"])
    may_split = size is None and criterion in ("auto", "cv")
    data = SelectionData.of(X, y, sample_weight, groups, time, options, may_split)
    candidates = Candidates(data, sparse=False)
    loss, design = candidates.loss, candidates.problem.design
    power, reweighted = variance_power(loss), data.options.get("class_weight") is not None
    # Several targets would need a noise variance each, and the risk pools them.
    pooled = is_gaussian(loss) and loss.outputs > 1
    modelled = is_modelled(loss) and not (reweighted or pooled)
    if criterion == "auto":
        plain = candidates.objective.rows.independent and design.rows >= 2 * design.width
        criterion = "bic" if modelled and plain and power is None else "cv"
    if criterion != "cv" and not modelled:
        what = f"{loss}{' with class_weight' * reweighted}{' of several targets' * pooled}"
        raise InputError(f"{criterion} needs a likelihood, which {what} is not; use 'cv'.")
    cost = math.log(design.rows) if criterion == "bic" else 2.0 if modelled else 0.0
    if power == 1:
        cost *= design.rows / data.rows.weight_total
    elif power is not None:
        cost = 0.0 if criterion == "cv" else cost * _dispersion(candidates, power)
    most_steps = None if size is None else check_integer("size", size) + 1
    steps: list[_Step] = []
    values: list[float] = []
    with single_threaded():
        held_out = _held_out_risks(candidates, cost) if criterion == "cv" and size is None else None
        for step in itertools.islice(_search(candidates, candidates.problem, cost), most_steps):
            value = math.nan if criterion == "cv" else _information(candidates.problem, step, cost)
            steps.append(step)
            values.append(value if held_out is None else next(held_out, math.inf))
            if size is None and len(values) - np.argmin(values) > _PATIENCE:
                break
    names = [candidates.names[step.column] for step in steps[1:]]
    table = {"column": [None, *names], "risk": [step.risk for step in steps], "criterion": values}
    columns = names if size is not None else names[: int(np.argmin(values))]
    return Selection(columns, data.refit(columns), pd.DataFrame(table).rename_axis("step"))


def _information(problem: LinearProblem, step: _Step, cost: float) -> float:
    """Minus twice the log-likelihood, up to a constant, plus ``cost`` for each parameter."""
    loss = problem.loss
    fit = math.log(max(step.risk, 1e-300)) if is_gaussian(loss) else 2 * step.risk
    # The risk of several targets is their mean.
    responses = problem.design.rows / (loss.output_share if loss.output_losses() else 1)
    return responses * fit + cost * step.terms * loss.free_outputs


def _dispersion(candidates: Candidates, power: float) -> float:
    """Pearson's estimate from the fit to all columns, for a row of the mean weight."""
    problem, design = candidates.problem, candidates.problem.design
    if design.rows <= design.width:
        raise InputError("Here AIC and BIC need more rows than terms; use criterion='cv'.")
    with single_threaded():
        [solution] = candidates.solver.path(problem, [problem.penalty])
    _, score, y = problem.loss.apply_offset(design.matvec(solution.theta).squeeze(1), problem.y)
    squares = problem.weight @ pearson_residuals(power, score, y).square()
    return float(squares.mean()) * design.rows / (design.rows - design.width)


def _held_out_risks(candidates: Candidates, cost: float) -> Iterator[float]:
    objective = candidates.objective
    folds = CrossValidation.of(objective.rows, objective.weight, 5, objective.task.seed)
    searches = [_search(candidates, candidates.on_rows(train), cost) for train, _ in folds]
    tests = [candidates.on_rows(test) for _, test in folds]
    for steps in zip(*searches, strict=False):
        risks = [test.risks(step.theta[None]) for step, test in zip(steps, tests, strict=True)]
        yield float(folds.mean(torch.cat(risks).cpu()).nan_to_num(torch.inf))


def _search(candidates: Candidates, problem: LinearProblem, cost: float) -> Iterator[_Step]:
    """The intercept alone, then one more column at a time, while any can still gain."""
    block, inside = candidates.block, candidates.block < 0
    design = problem.design
    if problem.loss.quadratic and design.width <= min(design.rows, _GRAM_WIDTH):
        # From here on the Gram matrix stands in for the rows.
        problem.origin()

    def fit(column: int, start: Tensor) -> _Step:
        mask = inside | (block == column)
        terms = mask.nonzero()[:, 0]
        if (known := _by_gram_matrix(problem, terms)) is not None:
            return _Step(column, *known, len(terms))
        part = problem.keep(mask)
        solution = next(candidates.solver.path(part, [problem.penalty], start=start[terms]))
        theta = problem.zeros().index_copy_(0, terms, solution.theta)
        return _Step(column, theta, solution.objective, len(terms))

    step = fit(-1, problem.constant())
    least = 1e-12 * abs(step.risk)
    while True:
        yield step
        shortlist = _shortlist(problem, block, inside, step.theta)
        trials = [fit(column, step.theta) for column in shortlist]
        useful = [t for t in trials if t.risk < step.risk - least and t.terms < design.rows]
        if not useful:
            return
        step = min(useful, key=lambda t: _information(problem, t, cost) if cost else t.risk)
        inside = inside | (block == step.column)


def _by_gram_matrix(problem: LinearProblem, terms: Tensor) -> tuple[Tensor, float] | None:
    """Least squares on these terms and its risk, if a known Gram matrix gives them accurately."""
    if not problem.loss.quadratic or (origin := problem.origin_cache.value) is None:
        return None
    factor, gradient = Cholesky.attempt(problem.gram()[terms][:, terms]), origin.gradient[terms]
    if factor is None or float(factor.lower.diagonal().min()) ** 2 < _FEW_DIGITS:
        return None
    step = factor.solve(gradient) / (-2 * problem.loss.output_share)
    value = origin.risk + float((step * gradient).sum()) / 2
    # Large coefficients of opposite signs magnify the rounding of the matrix.
    size = max(origin.risk, float((step / factor.unit).square().sum()))
    return (origin.theta.index_add(0, terms, step), value) if value > _FEW_DIGITS * size else None


def _shortlist(problem: LinearProblem, block: Tensor, inside: Tensor, theta: Tensor) -> list[int]:
    """The columns worth refitting: all with several terms, and the rest's best by a score test."""
    loss, design = problem.loss, problem.design
    columns, counts = block[~inside].unique(return_counts=True)
    room = 1 if loss.quadratic else _SHORTLIST
    if not (loss.smooth and loss.convex) or loss.outputs > 1 or len(columns) <= room:
        return columns.tolist()
    if loss.quadratic and (origin := problem.origin_cache.value) is not None:
        hessian = 2 * problem.gram()
        gradient = (origin.gradient + hessian @ (theta - origin.theta))[:, 0]
        overlap, own = hessian[:, inside], hessian.diagonal()
    else:
        slope, curvature = loss.derivatives(design.matvec(theta)[:, 0], problem.y)
        weight = problem.weight * curvature
        present = design.keep(inside.nonzero()[:, 0]).dense()
        weighted = torch.cat([present * weight[:, None], (slope * problem.weight)[:, None]], 1)
        across = design.rmatvec(weighted)
        overlap, gradient, own = across[:, :-1], across[:, -1], design.column_squares(weight)
    left = own - (overlap.T * Cholesky.nearest(overlap[inside]).solve(overlap.T)).sum(0)
    single = ~inside & torch.isin(block, columns[counts == 1]) & (left > 1e-12 * own)
    gains = (gradient.square() / left)[single]
    best = block[single][gains.topk(min(room, len(gains))).indices]
    return [*best.tolist(), *columns[counts > 1].tolist()]
