"""The strengths that ``"cv"`` tries, from where a penalty dominates to where it hardly counts."""

import itertools
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from predlearn.linalg.moments import largest
from predlearn.linear.model import LinearObjective
from predlearn.linear.optimum import typical_curvature
from predlearn.linear.problem import LinearProblem
from predlearn.losses import Loss
from predlearn.losses.curvature import BlockCurvature
from predlearn.objective import Objective, risk
from predlearn.penalties import Batch, Penalty, Sum
from predlearn.penalties.functions import made_up_predictor
from predlearn.solving import Solver

#: Values for each strength where every candidate is a fit of its own, or several are tuned.
_FEW = 8


def penalty_grid(objective: Objective, solver: Solver, device: str) -> list[Sum]:
    """The objective's penalty at every combination of strengths, the strongest first."""
    terms = objective.penalty.terms()
    alone = sum(term.strength == "cv" for term in terms) == 1
    few = not (alone and solver.exact)
    options = [
        [term.at(s) for s in term.grid or _grid(objective, term, few, device)]
        if term.strength == "cv"
        else [term]
        for term in terms
    ]
    return [Sum(combination) for combination in itertools.product(*options)]


def _grid(objective: Objective, term: Penalty, few: bool, device: str) -> list[float]:
    alone = Sum([term.at(1.0)])
    if not isinstance(objective, LinearObjective) or alone.form() is None:
        # Such weights are of order 1, so strengths are in the units of the risk.
        loss, task = objective.loss, replace(objective.task, as_named=False)
        size = abs(float(risk(loss, task.constant, task.y, task.weight)))
        if _lacks_natural_zero(loss):
            curvatures = _half_curvatures(loss, task.constant, task.y, task.weight)
            size = float(curvatures @ task.units[1].square()) or size
        if term.on_function and task.batch is not None:
            unit = (size or 1.0) / _typical_measure(term, task.batch, task.units)
            return (unit * np.geomspace(10, 1e-4, 6)).tolist()
        return ((size or 1.0) * np.geomspace(1e-2, 1e-6, 5)).tolist()
    problem = objective.problem(device).at(alone)
    if problem.shrinkage.smooth:
        top, bottom = _quadratic_range(problem)
        # Under a loss with a kink, every strength and fold needs factorizations of its own.
        costly = problem.design.rows * problem.design.width**2 > 1e7
        per_decade = 1.5 if costly and problem.loss.summand.smooth is False else 3
        count = min(40, 1 + math.ceil(per_decade * math.log10(top / bottom)))
    else:
        top = all_zero_strength(problem)
        bottom = top * (1e-4 if problem.design.rows > problem.design.width else 1e-3)
        count = 100 if objective.loss.quadratic and problem.shrinkage.group is None else 30
        if problem.loss.curvature_type is BlockCurvature:
            # Slopes are inverse to the scores' units, so each output enters at its own strengths.
            spreads = objective.task.units[1]
            ratio = float(spreads.max() / spreads.min())
            bottom, count = bottom / ratio, count + min(30, round(5 * math.log10(ratio)))
    return np.geomspace(top, bottom, _FEW if few else count).tolist()


def _typical_measure(term: Penalty, batch: Batch, units: Tensor) -> float:
    """What a penalty on the function gives for one that varies as much as the targets do."""
    index = torch.arange(0, len(batch.y), 1 + batch.x.numel() // 2**22)
    functions = (made_up_predictor(batch.take(index), units, seed) for seed in range(16))
    values = torch.stack([term.at(1.0)(own, batch.take(index)).detach() for own in functions])
    return float(values.abs().nanmean().nan_to_num(0.0, 0.0)) or 1.0


def all_zero_strength(problem: LinearProblem) -> float:
    """About the least strength at which the constant predictor is optimal."""
    shrinkage = problem.shrinkage
    gradient = problem.evaluate(problem.constant()).gradient
    if shrinkage.norms is None:
        scaled = gradient / shrinkage.absolute.masked_fill(shrinkage.absolute == 0, torch.inf)
    else:
        scaled = gradient / shrinkage.unit.masked_fill(shrinkage.unit == 0, torch.inf)
        norms = shrinkage.norms.masked_fill(shrinkage.norms == 0, torch.inf)
        scaled = shrinkage.group_norms(scaled) / norms.unsqueeze(1)
    return largest(scaled) or 1.0


def _lacks_natural_zero(loss: Loss) -> bool:
    """Whether its value, as that of ``exp(score) - y * score``, may say nothing of its scale."""
    return loss.summand.has_link or loss.curvature_type is BlockCurvature


def _half_curvatures(loss: Loss, score: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return weight @ loss.curvature(score, y).diagonal().abs() / 2


def _quadratic_range(problem: LinearProblem) -> tuple[float, float]:
    """Strengths well above and below those at which columns are shrunk by half."""
    ridge = problem.shrinkage.quadratic[:, 0]
    halving = (problem.design.column_squares(problem.weight) / ridge)[ridge > 0]
    point = problem.evaluate(problem.constant())
    score = problem.design.matvec(point.theta) if point.score is None else point.score
    gradient = largest(point.gradient)
    least = most = typical_curvature(problem.loss, score, problem.y, problem.weight, gradient)
    if _lacks_natural_zero(problem.loss):
        curvatures = _half_curvatures(problem.loss, score, problem.y, problem.weight)
        least, most = float(curvatures.min()) or least, float(curvatures.max()) or most
    if not halving.any():
        return most, most / 10
    top = 100 * most * float(halving.sum())
    return top, max(1e-6 * least * float(halving.min()), 1e-13 * top)
