"""Selection along the lasso's path: the path itself, its best point, and its stable columns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from predlearn.errors import InputError, check_choice, check_integer, check_number
from predlearn.linalg.threads import single_threaded
from predlearn.penalties import Sum
from predlearn.selection.candidates import Candidates, Request, Selection
from predlearn.tuning import tune_strengths
from predlearn.tuning.grids import all_zero_strength, candidates

#: A standardized coefficient below this share of the scores' spread is rounding error.
_NOTHING = 1e-7


@dataclass(frozen=True)
class LassoPath:
    """Fits by strength, the strongest first; ``plots.lasso_path`` draws them.

    ``sizes`` (strengths, columns) holds standardized coefficients; for a column that has several,
    their norm. ``order`` lists the columns as they enter.
    """

    sizes: pd.DataFrame
    order: list[str]


def lasso_path(X: Any, y: Any, sample_weight: Any = None, **options: Any) -> LassoPath:
    """The lasso from the strength that drops every column to one that hardly counts.

    ``options`` are ``ERM``'s ``loss``, ``categorical``, ``missing``, ``multiclass`` and
    ``random_state``, and its ``fit``'s ``independent``, here as for the other ways of selecting.
    """
    with single_threaded():
        offer = Candidates(Request.of(X, y, sample_weight, None, None, options), sparse=True)
        penalties = candidates(offer.objective, offer.solver, "cpu")
        thetas = [s.theta for s in offer.solver.path(offer.problem, penalties)]
        sizes = torch.stack([offer.sizes(theta) for theta in thetas]).numpy()
    terms = np.bincount(offer.block[1:], minlength=len(offer.names))
    if offer.problem.loss.outputs == 1:
        alone = (offer.block >= 0) & torch.from_numpy(terms == 1)[offer.block]
        sizes[:, offer.block[alone].numpy()] *= torch.stack(thetas)[:, alone, 0].sign().numpy()
    entered = np.flatnonzero(sizes.any(0))
    first = (sizes != 0).argmax(0)[entered]
    order = entered[np.lexsort((-np.abs(sizes[first, entered]), first))]
    strengths = pd.Index([penalty.terms()[0].strength for penalty in penalties], name="strength")
    return LassoPath(pd.DataFrame(sizes, strengths, offer.names), [offer.names[j] for j in order])


def lasso(
    X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None, *,
    rule: str = "one_se", **options: Any,
) -> Selection:  # fmt: skip
    """The columns that a cross-validated lasso keeps; ``table`` has their standardized sizes.

    ``rule`` takes the strongest penalty within ``one_se`` of the ``best`` held-out risk, or that.
    """
    check_choice("rule", rule, ["one_se", "best"])
    request = Request.of(X, y, sample_weight, groups, time, options)
    offer = Candidates(request, sparse=True)
    tuned, path = tune_strengths(offer.objective, offer.solver, "cpu")
    penalty = tuned.penalty
    assert path.validation is not None and path.validation_error is not None
    if rule == "one_se":
        close = path.validation <= (path.validation + path.validation_error)[path.best]
        [strengths] = path.strengths.values()
        penalty = Sum([penalty.terms()[0].at(float(strengths[close.argmax()]))])
    with single_threaded():
        [solution] = offer.solver.path(offer.problem, [penalty])
    sizes = pd.Series(offer.sizes(solution.theta).numpy(), offer.names, name="size")
    columns = sizes.index[sizes > _NOTHING * offer.objective.task.units[1]].tolist()
    return Selection(columns, request.refit(columns), sizes.to_frame())


def stability(
    X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, size: int | None = None,
    threshold: float = 0.75, draws: int = 100, **options: Any,
) -> Selection:  # fmt: skip
    """Columns that are among the lasso's first ``size`` on a ``threshold`` share of half-samples.

    By Meinshausen and Bühlmann's bound, at most ``size**2 / ((2 * threshold - 1) * columns)``
    irrelevant ones are expected. The default ``size`` makes that 1.
    """
    if check_number("threshold", threshold, below=1.0) <= 0.5:
        raise InputError(f"threshold must lie between 0.5 and 1, not {threshold!r}.")
    request = Request.of(X, y, sample_weight, groups, None, options)
    offer = Candidates(request, sparse=True)
    usual = max(1, math.isqrt(int((2 * threshold - 1) * len(offer.names))))
    size = usual if size is None else check_integer("size", size)
    seeds = np.random.SeedSequence(offer.objective.task.seed)
    counts = torch.zeros(len(offer.names), dtype=torch.float64)
    with single_threaded():
        for draw, seed in enumerate(seeds.generate_state(check_integer("draws", draws))):
            if draw % 2 == 0:
                halves = offer.objective.rows.parts(2, int(seed))
            counts[_first_to_enter(offer, np.flatnonzero(halves == draw % 2), size)] += 1
    frequency = pd.Series(counts.numpy() / draws, offer.names, name="frequency")
    columns = frequency.index[frequency >= threshold].tolist()
    ranked = frequency.sort_values(ascending=False, kind="stable").to_frame()
    return Selection(columns, request.refit(columns), ranked)


def _first_to_enter(offer: Candidates, rows: np.ndarray, size: int) -> torch.Tensor:
    half = offer.problem.take(torch.from_numpy(rows))
    top = all_zero_strength(half.at(Sum([half.penalty.terms()[0].at(1.0)])))
    penalties = [Sum([half.penalty.terms()[0].at(top * 0.8**step)]) for step in range(1, 32)]
    least, entered = (
        _NOTHING * offer.objective.task.units[1],
        torch.zeros(len(offer.names)).double(),
    )
    for solution in offer.solver.path(half, penalties, rough=True):
        sizes = offer.sizes(solution.theta)
        # Those that entered earlier go first, and the largest of the newcomers next.
        entered = torch.where(entered > 0, torch.inf, sizes * (sizes > least))
        if entered.count_nonzero() >= size:
            break
    return entered.topk(min(size, int(entered.count_nonzero()))).indices
