"""The problem that a fit solved, rebuilt from its training rows, and what follows from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd
import torch
from scipy import special
from torch import Tensor

from predlearn.data.features import Features
from predlearn.data.splits import RowStructure
from predlearn.hypotheses import FeatureMap, Task
from predlearn.inference import families, small_sample
from predlearn.inference.bootstrap import bootstrap_root
from predlearn.inference.clustering import Clustering, cosine_count, gradient_sums
from predlearn.inference.covariance import hessian_at, sandwich_root
from predlearn.inference.fit_info import (
    ROBUST,
    FitInfo,
    classical_scale,
    has_kink,
    is_gaussian,
    is_joint,
)
from predlearn.linalg.products import is_even
from predlearn.linear.columns import reconditioned
from predlearn.linear.model import FittedProblem
from predlearn.linear.optimum import rows_on_kink
from predlearn.linear.problem import LinearProblem
from predlearn.objective import risk
from predlearn.solving import Result

#: Rows that are enough to show unequal noise, and the chance of seeing it where there is none.
_NOISE_ROWS, _NOISE_LEVEL = 4096, 1e-3
#: The same chance for a dispersion other than 1. Missing a small one would already cost coverage.
_DISPERSION_LEVEL = 0.1


@dataclass(frozen=True)
class TrainingData:
    """The rows of a fit, and how it ended. ``features.x`` may be the caller's own array."""

    features: Features
    task: Task
    structure: RowStructure
    weight_total: float
    result: Result
    rank: int | None


@dataclass(frozen=True)
class TrainingProblem:
    """A fitted hypothesis on its design matrix. Roots are in the hypothesis's own parameters."""

    hypothesis: FeatureMap
    data: TrainingData
    fit: FittedProblem
    #: Whether each weight is taken for a number of identical rows.
    counted: bool

    def info(self) -> FitInfo:
        """The counts, risks and diagnostics that summaries need."""
        problem, score, data = self.fit.problem, self.fit.score, self.data
        weight, width = problem.weight, problem.design.width
        penalized, gaussian = bool(problem.penalty.terms()), is_gaussian(problem.loss)
        intercept = problem.coordinates.intercept
        if not intercept and gaussian and self.hypothesis.has_coefficients:
            intercept = _spans_constant(problem, data.features.precision)
        y = problem.y.double() if gaussian else torch.zeros_like(weight)
        centred, given = y - y @ weight * intercept, weight * data.weight_total
        # The solver's own value may carry more digits than one from rounded scores.
        value = risk(problem.loss, score, problem.y, weight) if penalized else data.result.objective
        times = _distinct(data.structure.time)
        info = FitInfo(
            rows=len(y),
            weight_total=data.weight_total,
            log_weights=float(weight.log().sum()) + len(y) * math.log(data.weight_total),
            even_weights=is_even(weight),
            whole_weights=bool(((given - given.round()).abs() <= 1e-12 * given).all()),
            groups=_distinct(data.structure.groups),
            # Rows of a single time are a cross-section.
            timed=times > 1,
            times=times * (times > 1),
            imputed=list(data.features.imputed),
            status="one_class" if _has_one_class(problem, score) else data.result.status,
            objective=data.result.objective,
            risk=float(value),
            variance=float(centred.square() @ weight),
            intercept=intercept,
            columns=width,
            rank=width if data.rank is None else data.rank,
            free=0 if problem.penalty.form() is None else int(problem.shrinkage.free.sum()),
            penalized=penalized,
            tied=has_kink(problem.loss) and _is_tied(problem, score),
            unequal_noise=gaussian and _is_unequal(problem, y - score),
        )
        return self._with_deviances(info)

    def _with_deviances(self, info: FitInfo) -> FitInfo:
        """``info`` with what only a generalized linear model has."""
        problem, weight = self.fit.problem, self.fit.problem.weight
        loss, score, y = problem.loss.apply_offset(self.fit.score, problem.y)
        if (power := families.variance_power(loss)) is None:
            return info
        residual, given = families.pearson_residuals(power, score, y), weight * info.weight_total
        offset = problem.loss.apply_offset(torch.zeros_like(score), problem.y)[1]
        null = risk(loss, families.null_score(power, offset, y, weight), y, weight)
        info = replace(info, pearson=float(residual.square() @ weight))

        def loglik(own: FitInfo, precision: Tensor, repeats: Tensor) -> float | None:
            scale = (1.0 if power == 1 else own.dispersion) / precision
            total = float(families.log_density(power, y, loss(score, y), scale) @ repeats)
            return total if math.isfinite(total) else None

        ones, counted = torch.ones_like(y), info.whole_weights
        unequal = _is_unequal(problem, residual)
        return replace(
            info,
            null_risk=float(null.nan_to_num(0.0)),
            loglik=loglik(info, given, ones),
            counted_loglik=loglik(info.as_counts(), ones, given) if counted else None,
            unequal_noise=unequal or (power == 1 and _is_not_poisson(info, given * score.exp())),
        )

    def covariance_root(self, kind: str, info: FitInfo, draws: int) -> Tensor:
        """A root (1 + terms, c, r) of a robust covariance, or else of the inverse Hessian."""
        problem, score = self._reconditioned[0], self.fit.score
        if kind not in ROBUST:
            return self._lift(hessian_at(problem, score, kind == "expected").inverse_root())
        clustering = self._clustering(kind, info)
        if kind == "bootstrap":
            start = self.fit.theta if problem is self.fit.problem else None
            problem, seed = replace(problem, conditioned=True), self.data.task.seed
            return self._lift(bootstrap_root(problem, start, clustering, draws, seed))
        prior = classical_scale(info, problem.loss.apply_offset(score, problem.y)[0], True)
        return self._lift(sandwich_root(problem, score, clustering, kind, prior))

    def coefficient_corrections(self, kind: str, info: FitInfo) -> Tensor:
        """``small_sample.for_coefficients`` of this kind of covariance."""
        models, coefficients = self._working_models(kind, info), self.hypothesis.coefficients
        return small_sample.for_coefficients(models, lambda steps: coefficients(self._lift(steps)))

    def prediction_corrections(self, kind: str, info: FitInfo) -> Tensor:
        """``small_sample.for_predictions`` of this kind of covariance, for the first score."""
        return self._lift(small_sample.for_predictions(self._working_models(kind, info)[0]))

    @cached_property
    def _reconditioned(self) -> tuple[LinearProblem, Callable[[Tensor], Tensor]]:
        return reconditioned(self.fit.problem)

    def _lift(self, directions: Tensor) -> Tensor:
        """From the well-conditioned columns (p, ...) to the hypothesis's (1 + terms, ...)."""
        flat = self.fit.problem.coordinates.lift(self._reconditioned[1](directions.flatten(1)))
        return flat.unflatten(1, directions.shape[1:])

    def _working_models(self, kind: str, info: FitInfo) -> list[small_sample.WorkingModel]:
        problem, clustering = self._reconditioned[0], self._clustering(kind, info)
        return small_sample.working_models(problem, self.fit.score, clustering, kind)

    def _clustering(self, kind: str, info: FitInfo) -> Clustering:
        problem, score, structure = self._reconditioned[0], self.fit.score, self.data.structure
        groups = _codes(structure.groups) if info.follows_groups(kind) else None
        counts = (problem.weight * self.data.weight_total).round() if self.counted else None
        if not info.follows_time(kind):
            return Clustering(groups, None, counts)
        times = _codes(structure.time, in_order=True)
        slope = problem.loss.value_and_slope(score, problem.y)[1].reshape(len(score), -1)
        return Clustering(groups, times, counts, cosine_count(gradient_sums(problem, slope, times)))


def _codes(values: Any, in_order: bool = False) -> Tensor:
    return torch.from_numpy(pd.factorize(values, sort=in_order)[0])


def _distinct(values: Any) -> int:
    return 0 if values is None else len(pd.unique(values))


def _spans_constant(problem: LinearProblem, precision: float) -> bool:
    dense = problem.design.dense()
    dense, ones = dense / dense.norm(dim=0).clamp_min(1e-300), dense.new_ones(len(dense), 1)
    miss = dense @ torch.linalg.lstsq(dense, ones, driver="gelsd").solution - ones
    return bool(miss.abs().max() <= max(1e-10, 10 * precision))


def _is_unequal(problem: LinearProblem, residual: Tensor) -> bool:
    """Glejser's test: whether the size of the residuals follows any column, or its size."""
    rows = slice(None, None, 1 + len(residual) // _NOISE_ROWS)
    size = residual[rows].abs() * problem.weight[rows].sqrt()
    dense = problem.design.dense(rows)
    columns, size = torch.cat([dense, dense.abs()], dim=1), size - size.mean()
    columns = columns - columns.mean(0)
    correlation = size @ columns / (size.norm() * columns.norm(dim=0).clamp_min(1e-9))
    bound = -special.ndtri(_NOISE_LEVEL / 2 / max(1, columns.shape[1]))
    return bool((correlation.abs() * math.sqrt(len(size)) > bound).any())


def _has_one_class(problem: LinearProblem, score: Tensor) -> bool:
    """Whether it is one of several labels that never varies, and its intercept has no bound."""
    loss, _, y = problem.loss.apply_offset(score, problem.y)
    return loss.classifies and problem.coordinates.intercept and bool((y == y[0]).all())


def _is_not_poisson(info: FitInfo, counts: Tensor) -> bool:
    """Whether Pearson's dispersion is not 1, for Poisson counts with these means (n,)."""
    deviation = math.sqrt(float((2 + 1 / counts.clamp_min(1.0)).mean()) / info.rows)
    return bool(abs(info.dispersion - 1) > -special.ndtri(_DISPERSION_LEVEL / 2) * deviation)


def _is_tied(problem: LinearProblem, raw: Tensor) -> bool:
    whole, score, y = problem.loss.apply_offset(raw, problem.y)
    if is_joint(whole):
        return False  # No exact solver takes such a kink, so it has no errors anyway.
    loss, (target, present) = whole.summand, whole.output_targets(y)
    spread = loss.score_units(target[:, 0], problem.weight)[1]
    # In a binary problem that the hinge separates, any larger multiple fits as well.
    costless = (loss(score.view_as(target), target) * present).amax(0) <= 1e-6 * spread
    most = max(3 * problem.design.width, 0.1 * len(target))
    return bool(costless.any() or rows_on_kink(problem, raw).max() > most)
