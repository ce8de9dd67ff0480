"""Selection along the lasso's path: the path itself, its best point, and its stable columns."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.errors import InputError, check_choice, check_integer, check_number
from predlearn.linalg.threads import single_threaded
from predlearn.penalties import Sum
from predlearn.selection.candidates import Candidates, Selection, SelectionData
from predlearn.selection.least_angle import first_to_enter
from predlearn.tuning import tune_strengths
from predlearn.tuning.grids import all_zero_strength, penalty_grid

#: A standardized coefficient below this share of the scores' spread is rounding error.
_NOTHING = 1e-7
#: Entries of the weights and covariances of the half-samples that are followed together.
_STACK = 2**21


@dataclass(frozen=True)
class LassoPath:
    """The lasso's fits by strength, the strongest first; ``plots.lasso_path`` draws them.

    Attributes
    ----------
    sizes : DataFrame of shape (strengths, columns)
        The standardized coefficients; for a column that has several, their norm.
    order : list of str
        The columns in the order in which they enter.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Sparse(features=5, active=2).sample(300)
    >>> pr.selection.lasso_path(X, y).sizes.shape
    (100, 5)
    """

    sizes: pd.DataFrame
    order: list[str]


def lasso_path(X: Any, y: Any, sample_weight: Any = None, **options: Any) -> LassoPath:
    """Fit the lasso from the strength that drops every column to one that hardly counts.

    Parameters
    ----------
    X : data frame, array or tensor of shape (n, d)
        The rows.
    y : array-like of shape (n,) or (n, t)
        Their targets or class labels.
    sample_weight : array-like of shape (n,), default=None
        The rows' relative weights, as in ``ERM.fit``.
    **options : dict
        ``ERM``'s ``loss``, ``offset``, ``class_weight``, ``categorical``, ``missing``,
        ``multiclass``, ``device`` and ``random_state``, and ``independent`` of its ``fit``. Under
        ``device="auto"`` the search runs on the CPU.

    Returns
    -------
    LassoPath
        The coefficients at each strength, and the order of entry.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Sparse(features=5, active=2).sample(300)
    >>> sorted(pr.selection.lasso_path(X, y).order[:2])
    ['x0', 'x1']
    """
    # No rows are held out, so their dependence is of no account.
    data = SelectionData.of(X, y, sample_weight, None, None, {"independent": True} | options)
    with single_threaded():
        candidates = Candidates(data, sparse=True)
        penalties = penalty_grid(candidates.objective, candidates.solver, candidates.device)
        thetas = [s.theta for s in candidates.solver.path(candidates.problem, penalties)]
        sizes = torch.stack([candidates.sizes(theta) for theta in thetas]).numpy()
    if candidates.problem.loss.outputs == 1:
        # A column with a single term keeps the sign of its coefficient.
        block = candidates.block.cpu().numpy()
        alone = (block >= 0) & (np.bincount(block + 1)[block + 1] == 1)
        sizes[:, block[alone]] *= np.sign(torch.stack(thetas).cpu().numpy()[:, alone, 0])
    entered = np.flatnonzero(sizes.any(0))
    first = (sizes != 0).argmax(0)[entered]
    order = entered[np.lexsort((-np.abs(sizes[first, entered]), first))]
    strengths = pd.Index([penalty.terms()[0].strength for penalty in penalties], name="strength")
    table = pd.DataFrame(sizes, strengths, candidates.names)
    return LassoPath(table, table.columns[order].tolist())


def lasso(
    X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None, *,
    rule: str = "one_se", **options: Any,
) -> Selection:  # fmt: skip
    """Choose the columns that a cross-validated lasso keeps.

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
    rule : {"one_se", "best"}, default="one_se"
        ``best`` takes the strength of least held-out risk, and ``one_se`` the strongest one
        within a standard error of that risk.
    **options : dict
        ``ERM``'s ``loss``, ``offset``, ``class_weight``, ``categorical``, ``missing``,
        ``multiclass``, ``device`` and ``random_state``, and ``independent`` of its ``fit``. Under
        ``device="auto"`` the search runs on the CPU.

    Returns
    -------
    Selection
        Its ``table`` has each column's standardized ``size``.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Sparse(features=5, active=2).sample(300)
    >>> pr.selection.lasso(X, y).columns
    ['x0', 'x1']
    """
    check_choice("rule", rule, ["one_se", "best"])
    data = SelectionData.of(X, y, sample_weight, groups, time, options)
    candidates = Candidates(data, sparse=True)
    tuned, path = tune_strengths(candidates.objective, candidates.solver, candidates.device)
    penalty = tuned.penalty
    assert path.validation is not None and path.validation_error is not None
    if rule == "one_se":
        close = path.validation <= (path.validation + path.validation_error)[path.best]
        [strengths] = path.strengths.values()
        penalty = Sum([penalty.terms()[0].at(float(strengths[close.argmax()]))])
    with single_threaded():
        [solution] = candidates.solver.path(candidates.problem, [penalty])
    sizes = pd.Series(candidates.sizes(solution.theta).numpy(), candidates.names, name="size")
    least = _NOTHING * float(candidates.objective.task.units[1].min())
    columns = sizes.index[sizes > least].tolist()
    return Selection(columns, data.refit(columns), sizes.to_frame())


def stability(
    X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, size: int | None = None,
    threshold: float = 0.75, draws: int = 100, **options: Any,
) -> Selection:  # fmt: skip
    """Choose the columns that enter the lasso early on most half-samples.

    By Meinshausen and Bühlmann's bound, at most ``size**2 / ((2 * threshold - 1) * d)``
    irrelevant ones are expected. The order of entry is exact for least squares of one target on
    numeric columns, and otherwise read from strengths that fall by a fifth at each step.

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
    size : int, default=None
        How many columns each half-sample picks. The default makes the bound about 1.
    threshold : float, default=0.75
        The share of half-samples that must pick a column, between 0.5 and 1.
    draws : int, default=100
        The number of half-samples, which come in complementary pairs.
    **options : dict
        ``ERM``'s ``loss``, ``offset``, ``class_weight``, ``categorical``, ``missing``,
        ``multiclass``, ``device`` and ``random_state``, and ``independent`` of its ``fit``. Under
        ``device="auto"`` the search runs on the CPU.

    Returns
    -------
    Selection
        Its ``table`` has each column's ``frequency``, the largest first.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Sparse(features=5, active=2).sample(300)
    >>> pr.selection.stability(X, y, size=2, draws=10).columns
    ['x0', 'x1']
    """
    if check_number("threshold", threshold, below=1.0) <= 0.5:
        raise InputError(f"threshold must lie between 0.5 and 1, not {threshold!r}.")
    data = SelectionData.of(X, y, sample_weight, groups, None, options)
    candidates = Candidates(data, sparse=True)
    usual = max(1, math.isqrt(int((2 * threshold - 1) * len(candidates.names))))
    size = usual if size is None else check_integer("size", size)
    seeds = np.random.SeedSequence(candidates.objective.task.seed)
    rows, counts = candidates.objective.rows, torch.zeros(len(candidates.names)).double()
    draws, width = check_integer("draws", draws), candidates.problem.design.width
    together = max(1, _STACK // (rows.count + min(size, width) * width))
    splits = (rows.parts(2, int(seed)) for seed in seeds.generate_state(draws)[::2])
    halves = itertools.islice((part == side for part in splits for side in (0, 1)), draws)
    with single_threaded():
        for batch in itertools.batched(halves, together):
            counts += _first_to_enter(candidates, np.stack(batch), size).sum(0)
    frequency = pd.Series(counts.numpy() / draws, candidates.names, name="frequency")
    columns = frequency.index[frequency >= threshold].tolist()
    ranked = frequency.sort_values(ascending=False, kind="stable").to_frame()
    return Selection(columns, data.refit(columns), ranked)


def _first_to_enter(candidates: Candidates, halves: np.ndarray, size: int) -> Tensor:
    """A mask (k, columns) of the first ``size`` to enter the lasso on each of ``halves`` (k, n)."""
    problem, block = candidates.problem, candidates.block
    least = _NOTHING * float(candidates.objective.task.units[1].min())
    chosen = torch.zeros(len(halves), len(candidates.names), dtype=torch.bool)
    plain = problem.loss.outputs == 1 and len(block.unique()) == len(block) > 1
    if problem.loss.quadratic and plain:
        weights = problem.weight * torch.from_numpy(halves).to(problem.weight.device)
        chosen[:, block[1:].cpu()] = first_to_enter(problem, weights, size, least).cpu()
        return chosen
    for own, half in zip(chosen, halves, strict=True):
        own[_first_on_grid(candidates, np.flatnonzero(half), size, least)] = True
    return chosen


def _first_on_grid(candidates: Candidates, rows: np.ndarray, size: int, least: float) -> Tensor:
    half = candidates.on_rows(rows)
    top = all_zero_strength(half.at(Sum([half.penalty.terms()[0].at(1.0)])))
    penalties = [Sum([half.penalty.terms()[0].at(top * 0.8**step)]) for step in range(1, 32)]
    entered = torch.zeros(len(candidates.names)).double()
    for solution in candidates.solver.path(half, penalties, inexact=True):
        sizes = candidates.sizes(solution.theta)
        # Those that entered earlier go first, and the largest of the newcomers next.
        entered = torch.where(entered > 0, torch.inf, sizes * (sizes > least))
        if entered.count_nonzero() >= size:
            break
    return entered.topk(min(size, int(entered.count_nonzero()))).indices
