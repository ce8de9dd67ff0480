"""The solver of exact kernels: outputs, folds and paths of strengths, all on one matrix."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from predlearn.devices import choose_device
from predlearn.linalg.threads import map_blocks, single_threaded, slices
from predlearn.linear.kernels.kinked import Kinked, solve_kinked
from predlearn.linear.kernels.matrix import Task
from predlearn.linear.kernels.objective import KernelObjective, ridge_of
from predlearn.linear.kernels.smooth import Smooth, solve_smooth
from predlearn.linear.kernels.steps import Expansion, Found, NewtonSystem
from predlearn.losses import Loss
from predlearn.objective import risk
from predlearn.penalties import Sum
from predlearn.solving import Result, Solved, Solver, Trials
from predlearn.validation import CrossValidation

#: A path ends this far below its best strength, if every fold's risk is then higher by the first
#: share, or their mean by the second.
_PAST_BEST, _WORSE, _MUCH_WORSE = 9.0, 0.01, 0.1
#: It also ends where halving the strength moves the coefficients by less than this share.
_SETTLED = 0.005
#: The outputs that share a pass over the matrix, and the rows from which folds do.
_TOGETHER, _IN_STEP_ROWS = 8, 3000


class _Output:
    """One of the problems that a loss sums, which each solve starts from the last."""

    def __init__(self, objective: KernelObjective, loss: Loss, y: Tensor, weight: Tensor) -> None:
        self.matrix, self.intercept = objective.matrix(), objective.hypothesis.intercept
        self.loss, self.weight, self.slopes = loss, weight.numpy(), loss.slopes(y)
        center, self.spread = 0.0, 1.0
        if loss.shift_equivariant and weight.any():
            center, self.spread = loss.score_units(y, weight / weight.sum())
        # Targets far from 0 would cost the residuals their digits.
        self.center = center if self.intercept else 0.0
        self.y = y - self.center if self.center else y
        zeros = np.zeros((len(y), loss.outputs))
        self.function = Expansion(zeros, zeros, np.zeros(loss.outputs))
        self.system = NewtonSystem(self.matrix, self.intercept, min(128, 1 + 512 // loss.outputs))

    def curvature(self, ridge: float) -> float:
        """About the largest curvature of a row's term."""
        return self.weight.max() / ridge / (1.0 if self.slopes is None else 2 * self.spread)

    def solve(self, ridge: float, inexact: bool) -> Task[Found]:
        cost = self.weight / (2 * ridge)
        if not cost.any():
            return Found(self.function, 0.0, 0.0, True, 0)
        if self.slopes is None:
            found = yield from solve_smooth(
                self.system, Smooth(self.loss, self.y, cost), self.function, inexact
            )
        else:
            low, high = (cost * side.numpy() for side in self.slopes)
            terms = Kinked(self.y.numpy(), low, high, self.intercept)
            found = solve_kinked(self.matrix, terms, self.function, inexact)
        self.function = found.function
        return found


class _Fit:
    """All outputs under one set of row weights."""

    def __init__(self, objective: KernelObjective, weight: Tensor) -> None:
        loss, y, weight = objective.loss, objective.y, weight / weight.sum()
        self.matrix, self.outputs = objective.matrix(), []
        if parts := loss.output_losses():
            targets, counted = (table.unbind(1) for table in loss.output_targets(y))
            for part, own, mask in zip(parts, targets, counted, strict=True):
                shared = weight * mask * loss.output_share
                self.outputs.append(_Output(objective, part, own.contiguous(), shared))
        else:
            self.outputs.append(_Output(objective, loss, y, weight))

    def curvature(self, ridge: float) -> float:
        return max(output.curvature(ridge) for output in self.outputs)

    def start_at(self, coef: np.ndarray) -> None:
        for output, own in zip(self.outputs, np.hsplit(coef, len(self.outputs)), strict=True):
            output.function = replace(output.function, coef=own, values=self.matrix.times(own))

    def solve(self, ridge: float, inexact: bool = False) -> Found:
        groups = (self.outputs[part] for part in slices(len(self.outputs), _TOGETHER))
        runs = (self.matrix.run([own.solve(ridge, inexact) for own in group]) for group in groups)
        return self.joined([found for run in runs for found in run], ridge)

    def joined(self, parts: Sequence[Found], ridge: float) -> Found:
        """The outputs side by side, with the objective and its gap in their own units."""
        function = Expansion(
            np.hstack([part.function.coef for part in parts]),
            np.hstack([part.function.values for part in parts]),
            np.hstack([output.function.intercept + output.center for output in self.outputs]),
        )
        value, gap = (2 * ridge * np.sum([(part.value, part.gap) for part in parts], 0)).tolist()
        converged = all(part.converged for part in parts)
        return Found(function, value, gap, converged, max(part.iterations for part in parts))

    def certify(self, ridge: float, start: Tensor | None = None) -> Found:
        """An exact solution; in float64 throughout, if float32 products do not lead to one."""
        self.matrix.suit(self.curvature(ridge))
        if start is not None:
            self.start_at(start.numpy())
        found = self.solve(ridge)
        if found.converged or self.matrix.dtype is np.float64:
            return found
        self.matrix.suit(np.inf)
        return self.solve(ridge)


class Dual(Solver):
    """Solves a ``KernelObjective`` on the CPU, with a duality gap that is taken in float64."""

    name = "dual"
    exact = True

    def solve(self, objectives: Sequence[KernelObjective], device: str) -> list[Solved]:  # type: ignore[override]
        choose_device(device, worthwhile=False)
        solved, fit = [], None
        with single_threaded():
            for objective in objectives:
                started = time.perf_counter()
                if fit is None or fit.matrix is not objective.matrix():
                    fit = _Fit(objective, objective.weight)
                found = fit.certify(ridge_of(objective.penalty), objective.start)
                result = Result(
                    self.name, found.status,
                    found.value, found.iterations, time.perf_counter() - started, found.gap,
                    "duality_gap",
                )  # fmt: skip
                own = found.function
                dual, score = np.vstack([own.intercept, own.coef]), own.score
                kernel = objective.hypothesis.with_dual(*map(torch.from_numpy, (dual, score)))
                solved.append(Solved(kernel, result))
        return solved

    def trace(self, objective: KernelObjective, penalties: Sequence[Sum], device: str) -> Trials:  # type: ignore[override]
        results = [fit.result for fit in self.solve(list(map(objective.at, penalties)), device)]
        return Trials(
            objectives=np.array([result.objective for result in results]),
            certificates=np.array([result.certificate for result in results]),
            statuses=[result.status for result in results],
        )

    def validate(  # type: ignore[override]
        self, objective: KernelObjective, penalties: Sequence[Sum], folds: CrossValidation,
        device: str,
    ) -> Trials:  # fmt: skip
        choose_device(device, worthwhile=False)
        weight = objective.weight
        splits = [[torch.from_numpy(rows) for rows in split] for split in folds]
        # A fold gives its test rows a weight of 0, and so gets their scores along the way.
        weights = [torch.zeros_like(weight).index_copy_(0, r, weight[r]) for r, _ in splits]
        fits, ridges = [_Fit(objective, own) for own in weights], list(map(ridge_of, penalties))
        risks: list[Tensor] = []
        starts: list[Tensor] = []

        with single_threaded():
            for ridge in ridges:
                functions = [found.function for found in _solve_folds(fits, ridge)]
                scores = (torch.from_numpy(own.score).squeeze(1) for own in functions)
                risks.append(torch.stack([
                    risk(objective.loss, score[test], objective.y[test], weight[test])
                    for score, (_, test) in zip(scores, splits, strict=True)
                ]))  # fmt: skip
                starts.append(torch.from_numpy(np.mean([own.coef for own in functions], axis=0)))
                if _has_ended(torch.stack(risks, dim=1), starts, ridges):
                    break
        return Trials(torch.stack(risks, dim=1), torch.stack(starts))


def _solve_folds(fits: Sequence[_Fit], ridge: float) -> list[Found]:
    """Inexact solutions: a fold to a core, or in step where products are the bulk of the work."""
    matrix, outputs = fits[0].matrix, fits[0].outputs
    matrix.suit(max(fit.curvature(ridge) for fit in fits))
    matrix.hold(np.arange(matrix.size))
    if outputs[0].slopes is not None or matrix.size < _IN_STEP_ROWS:
        parts, cpu = slices(len(fits), 1), torch.zeros(0)
        return map_blocks(lambda part: fits[part.start].solve(ridge, inexact=True), parts, cpu)
    by_output = [
        matrix.run([fit.outputs[place].solve(ridge, True) for fit in fits])
        for place in range(len(outputs))
    ]
    return [fit.joined(parts, ridge) for fit, *parts in zip(fits, *by_output, strict=True)]


def _has_ended(risks: Tensor, coefs: list[Tensor], ridges: list[float]) -> bool:
    """Whether the risks (folds, m) have clearly turned up, or the fits have stopped changing."""
    mean, last = risks.mean(0), len(coefs) - 1
    best = int(mean.argmin())
    if last == 0 or ridges != sorted(ridges, reverse=True):
        return False
    worse = (risks[:, last] > risks[:, best] + _WORSE * mean[best].abs()).all()
    worse |= mean[last] > mean[best] + _MUCH_WORSE * mean[best].abs()
    if ridges[last] < ridges[best] / _PAST_BEST and worse and mean[last] > mean[last - 1]:
        return True
    change = (coefs[last] - coefs[last - 1]).norm()
    return bool(ridges[last] <= ridges[last - 1] / 2 and change <= _SETTLED * coefs[last].norm())
