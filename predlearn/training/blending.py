"""Fitting the linear model inside a network, and finding its share on the validation rows."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from predlearn.hypotheses import Linear
from predlearn.hypotheses.linear_part import LinearPart
from predlearn.hypotheses.networks import Network
from predlearn.linear.model import LinearObjective
from predlearn.linear.solvers import ExactSolver, exact_solver_for
from predlearn.objective import HeldOut, Objective
from predlearn.penalties import Ridge, Sum
from predlearn.training.outcome import Outcome
from predlearn.tuning.grids import penalty_grid

#: The linear model is fitted to a sample of so many entries, or so many rows for each column.
_ENTRIES, _ROWS_PER_COLUMN = 2**18, 50
#: Under a loss with a kink, every strength and member takes a whole solve.
_ROWS_WITH_KINK = 1_000
#: Beyond so many coefficients, it would cost far more than the network.
_MOST_COEFFICIENTS = 2_000
_MOST_JUDGED_ROWS = 20_000
_STRENGTHS = 12
#: On fewer validation rows, scores are stretched only if that clearly helps.
_ROWS_TO_TRUST = 100
#: The rows' worth of random labels, and how many are drawn. Larger tables do without.
_SMOOTHED_ROWS, _DRAWN_LABELS = 1.0, 400
#: Both in the order of preference: no stretch at all, and the linear model alone.
_STRETCHES = 2 ** (torch.tensor(sorted(range(-10, 11), key=abs), dtype=torch.float64) / 10)
_SHARES = torch.linspace(1, 0, 41, dtype=torch.float64)


def wants_linear_part(outcome: Outcome) -> bool:
    """Whether one is asked for and can be solved. It would escape a penalty on the network."""
    job, objective = outcome.job, outcome.job.objective
    if not (job.recipe.linear and job.plan.validates) or objective.task.penalized:
        return False
    if not isinstance(objective.features.x, Tensor):
        return False
    size = objective.features.x.shape[1:].numel() * objective.loss.outputs
    return 0 < size <= _MOST_COEFFICIENTS and _solver(objective) is not None


def _solver(objective: Objective) -> ExactSolver | None:
    # A loss of unknown smoothness could keep an exact solver busy for long.
    known = objective.loss.summand.smooth is not None
    return exact_solver_for(objective.loss, Sum([Ridge(1.0)]), objective.y) if known else None


@torch.no_grad()
def add_linear_part(outcome: Outcome) -> float:
    """Give the trained network a tuned ridge model. The result is that model's share."""
    objective, network = outcome.job.objective, cast(Network, outcome.hypothesis)
    part = network.new_linear_part(objective.features)
    if not len(part.number) + len(part.coded):
        return 0.0
    # Members that come after the parts have run out validate on the same rows again.
    counts = np.cumsum([len(held) for _, held in outcome.splits])
    members = max(1, int((counts <= min(len(objective.y), _MOST_JUDGED_ROWS)).sum()))
    predictors = network.predictors()
    if objective.held_out is not None:
        # No member has seen the user's rows. Counted once for each, they would seem to be many.
        members, predictors = 1, [network]
    judged = [_validation_rows(objective, held, part) for _, held in outcome.splits[:members]]
    rows = HeldOut(*map(torch.cat, zip(*judged, strict=True)))
    trains = [train for train, _ in outcome.splits[:members]]
    columns = [part.expand(own.x) for own in judged]

    best: tuple[float, Tensor, Tensor] | None = None
    risks = []
    with torch.enable_grad():
        for *weights, whole in _ridge_path(objective, part, trains):
            scores = torch.cat([w[0] + x @ w[1:] for w, x in zip(weights, columns, strict=True)])
            values = _losses(outcome, scores, rows)
            risks.append(float((rows.weight @ values).sum()))
            if whole.isfinite().all() and risks[-1] < (best[0] if best else torch.inf):
                best = risks[-1], whole, scores
            if len(risks) > 2 and risks[-1] > risks[-2] > risks[-3]:
                break
    if best is None:
        return 0.0
    pairs = zip(predictors, judged, strict=False)
    own = torch.cat([predict(held.x).view(len(held.x), -1) for predict, held in pairs])
    blends = (own.lerp(best[2], share) for share in _SHARES)
    part.weight, part.share = best[1].clone(), _SHARES[_first_of_the_best(outcome, blends, rows)]
    network.linear = part
    if objective.loss.classifies and objective.loss.summand.smooth and part.share.min() < 1:
        _calibrate(outcome, network, own.lerp(best[2], part.share), rows)
    return float(part.share.mean())


def _validation_rows(objective: Objective, held: np.ndarray, part: LinearPart) -> HeldOut:
    """Those without a far value, which no other rows predict."""
    rows = objective.held_out
    if rows is None:
        rows = HeldOut(objective.features.x[held], objective.y[held], objective.weight[held])
    ordinary = ~part.has_far_value(rows.x)
    return HeldOut(*(own[ordinary] for own in rows)) if ordinary.any() else rows


def _ridge_path(
    objective: Objective, part: LinearPart, trains: list[np.ndarray]
) -> Iterator[Tensor]:
    """For ever weaker ridges, the weights (k + 1, 1 + p, c) on each of ``trains``, and on all."""
    x, loss = objective.features.x, objective.loss
    width = part.expand(x[:1]).shape[1]
    most = max(_ENTRIES // width, _ROWS_PER_COLUMN * width)
    most = most if loss.summand.smooth else max(_ROWS_WITH_KINK, 4 * width)
    rows, weight = _sample(objective, most)
    features = part.features(x[rows], weight)
    linear = LinearObjective(
        Linear(), loss, Sum([Ridge("cv")]), features, objective.y[rows], objective.rows.take(rows)
    )
    solver, problem = cast(ExactSolver, _solver(objective)), linear.problem("cpu")
    grid = penalty_grid(linear, solver, "cpu")
    masks = np.stack([np.isin(rows, own, kind="table") for own in (*trains, rows)])
    weights = torch.from_numpy(masks) * features.weight
    weights = weights / weights.sum(1, keepdim=True)
    for thetas in solver.refits(problem, grid[:: -(-len(grid) // _STRENGTHS)], weights):
        yield linear.coefficients_of(problem, thetas).transpose(0, 1)


def _sample(objective: Objective, most: int) -> tuple[np.ndarray, Tensor]:
    """So many random rows and their weights, with all of any rare class or count that they miss."""
    count = len(objective.y)
    drawn = np.random.default_rng(objective.task.seed).permutation(count)[:most]
    y = objective.loss.apply_offset(objective.task.constant, objective.y)[2]
    missed = torch.zeros(count, dtype=torch.bool)
    for own in y.reshape(count, -1).T:
        seen = own[drawn].unique()
        if objective.loss.classifies or len(seen) == 1:
            missed |= ~torch.isin(own, seen)
    rows = np.union1d(drawn, missed.nonzero()[:, 0].numpy())
    weight = objective.weight[rows]
    return rows, torch.where(missed[rows], weight * len(drawn) / count, weight)


def _losses(outcome: Outcome, scores: Tensor, rows: HeldOut) -> Tensor:
    """The losses (n, t) of scores (n, c), in each of several targets that can be judged apart.

    A few rows can all be classified rightly by luck, and would then reward certainty. So labels are
    smoothed as by Platt: some rows' worth of weight goes to labels that are drawn at random.
    """
    loss: Any
    loss, score, y = outcome.job.objective.loss.apply_offset(scores.squeeze(1), rows.y)

    def of(y: Tensor) -> Tensor:
        return loss.by_target(score, y).T if hasattr(loss, "by_target") else loss(score, y)[:, None]

    if not loss.classifies:
        return of(y) if outcome.job.balance is None else of(y) * outcome.job.balance
    generator = torch.Generator().manual_seed(0)
    draws = [torch.randperm(len(y), generator=generator) for _ in range(_DRAWN_LABELS // len(y))]
    return of(y) + sum(of(y[order]) * (_SMOOTHED_ROWS / len(y) / len(draws)) for order in draws)


def _first_of_the_best(
    outcome: Outcome, candidates: Iterable[Tensor], rows: HeldOut, errors: float = 1.0
) -> Tensor:
    """For each target, the first scores within so many standard errors of the least risk."""
    values = torch.stack([_losses(outcome, scores, rows) for scores in candidates])
    weight = rows.weight / rows.weight.sum()
    least = (weight @ values).nan_to_num(torch.inf).argmin(0)
    excess = values - values.gather(0, least.expand(1, *values.shape[1:]))
    mean = weight @ excess
    error = (weight.square() @ (excess - mean.unsqueeze(1)).square()).sqrt()
    return (mean <= errors * error).long().argmax(0)


def _calibrate(outcome: Outcome, network: Network, scores: Tensor, rows: HeldOut) -> None:
    """Temperature scaling: stretch all scores about the constant one, if validation asks for it."""
    center = network.layers.center[0]
    stretched = (center.lerp(scores, factor) for factor in _STRETCHES)
    errors = float(len(scores) < _ROWS_TO_TRUST)
    factor = _STRETCHES[_first_of_the_best(outcome, stretched, rows, errors)]
    network.layers.scale *= factor
    network.linear.weight *= factor
    network.linear.weight[0] += (1 - factor) * center[0]
