"""The linear model: from a ``FeatureMap`` to a ``LinearProblem``, and from a solution back."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from predlearn.data.features import Features
from predlearn.devices import choose_device
from predlearn.hypotheses import FeatureMap, Hypothesis, Task
from predlearn.linalg.sparse import Sparse
from predlearn.linalg.threads import single_threaded, slices
from predlearn.linear.columns import full_problem, reduced_problem
from predlearn.linear.kernels.objective import KernelObjective
from predlearn.linear.optimum import design_rank, effective_df
from predlearn.linear.problem import LinearProblem
from predlearn.objective import Objective, penalty_at, risk
from predlearn.penalties import Batch, Sum

#: Entries of a design below which the copy to a GPU costs more than it saves.
_GPU_WORTHWHILE = 10_000_000
#: The memory that a solver needs on a GPU, in designs.
_GPU_COPIES = 3
#: How far a recomputed objective may be from the fit's: as a share of it, and of a constant's risk.
_SAME_OBJECTIVE, _SAME_RISK = 1e-6, 1e-9


class LinearObjective(Objective):
    """The objective of a hypothesis that is linear in its parameters."""

    hypothesis: FeatureMap

    def _build(self) -> None:
        self._expanded = self.hypothesis.expand_training_rows(self.features, self.task)
        #: Shared with the copies that ``at`` makes, so that tuning and solving form one design.
        self._problems: dict[str, LinearProblem] = {}

    def problem(self, device: str) -> LinearProblem:
        """The problem on a design matrix without dependent columns, on the device that suits it."""
        if device not in self._problems:
            expanded, features, task = self._expanded, self.features, self.task
            worthwhile = not isinstance(expanded, Sparse) and expanded.numel() >= _GPU_WORTHWHILE
            place = choose_device(device, worthwhile, _GPU_COPIES * expanded.nbytes)
            # A sparse design stays on the host.
            expanded = expanded if isinstance(expanded, Sparse) else expanded.to(place)
            problem = reduced_problem(self.hypothesis, expanded, features, task, self.penalty)
            self._problems[device] = problem
        return self._problems[device].at(self.penalty)

    def whole_problem(self) -> LinearProblem:
        """The problem on the CPU, with dependent columns left in."""
        return full_problem(self.hypothesis, self._expanded, self.task, self.penalty)

    def hypothesis_at(
        self, problem: LinearProblem, theta: Tensor, low: Tensor | None = None
    ) -> FeatureMap:
        """A hypothesis with the design's parameters (p, c); ``low`` has digits beyond float64."""
        lift, loss = problem.coordinates.lift, self.loss
        own = lift(theta).cpu()
        aliased = torch.ones(len(own), dtype=torch.bool)
        aliased[problem.coordinates.columns.cpu()] = False
        # Softmax's scores get the common shift that its coefficients are reported with.
        if not self.task.penalized:
            own = loss.identified(own, penalized=False)
        elif loss.free_outputs < loss.outputs and self.hypothesis.intercept:
            own[0] -= self.hypothesis.coefficients(own)[0].mean()
        digits = torch.zeros_like(own) if low is None else lift(low).cpu()
        return self.hypothesis.with_parameters(own, digits, aliased[1:])

    def parameters_for(self, coefficients: Tensor, device: str) -> Tensor:
        """The design's parameters (p, c) for an intercept and coefficients (1 + m, c)."""
        problem, slopes = self.problem(device), coefficients[1:]
        intercept = coefficients[:1] + self.hypothesis.center @ slopes
        theta = torch.cat([intercept, slopes * self.hypothesis.scale.unsqueeze(1)])
        return problem.coordinates.lower(theta.to(problem.weight))

    def scores(self, solved: Hypothesis, device: str) -> Tensor:
        """The training rows' scores, from the design that is at hand."""
        problem = self.problem(device)
        theta = problem.coordinates.lower(_theta(solved, problem))
        return problem.design.matvec(theta).squeeze(1).cpu()

    def coefficients_of(self, problem: LinearProblem, thetas: Tensor) -> Tensor:
        """The intercept and coefficients (1 + terms, k, c) of k solutions (k, p, c)."""
        lifted = problem.coordinates.lift(thetas.transpose(0, 1).flatten(1)).cpu()
        return self.hypothesis.coefficients(lifted).unflatten(1, (len(thetas), -1))

    def coefficient_path(self, problem: LinearProblem, thetas: Tensor) -> np.ndarray | None:
        """The intercept and coefficients (k, 1 + terms) or (k, c, 1 + terms) of k solutions."""
        if not self.hypothesis.has_coefficients:
            return None
        size, outputs = problem.coordinates.size, thetas.shape[2]
        path = torch.empty(len(thetas), outputs, size, dtype=torch.float64)
        # Several copies are made on the way, which must be small beside a wide path.
        for part in slices(len(thetas), max(1, 2**18 // (size * outputs))):
            table = self.coefficients_of(problem, thetas[part]).mT
            path[part] = self.loss.identified(table, penalized=True).permute(2, 1, 0)
        return path.squeeze(1).numpy()

    def rank_and_edf(self, solved: Hypothesis, device: str) -> tuple[int | None, float | None]:
        with single_threaded():
            problem = self.problem(device)
            if problem.design.matrix_free and problem.penalty.terms():
                # Either would cost far more than the fit.
                return None, None
            if solved.has_coefficients:
                return design_rank(problem), None
            if problem.penalty.form() is None:
                return None, None
            return None, effective_df(problem, problem.coordinates.lower(_theta(solved, problem)))

    def unscored_rows(self) -> np.ndarray | None:
        far = self.hypothesis.unscored_rows(self.features)
        return None if far is None else far.numpy()


def make_objective(template: Hypothesis, *arguments: Any) -> Objective:
    """The ``Objective`` for these arguments, of the kind that suits the hypothesis."""
    if (kernel := KernelObjective.if_suited(template, *arguments)) is not None:
        kernel.in_features = cache(partial(LinearObjective, template, *arguments))
        return kernel
    return (LinearObjective if template.linear_in_parameters else Objective)(template, *arguments)


@dataclass(frozen=True)
class FittedProblem:
    """The problem that a fitted hypothesis solved, with its parameters (p, c) and scores."""

    problem: LinearProblem
    theta: Tensor
    score: Tensor
    #: The rows, if a penalty is measured on the function.
    batch: Batch | None = None

    @classmethod
    def of(
        cls, hypothesis: FeatureMap, features: Features, task: Task, penalty: Sum, reduced: bool
    ) -> "FittedProblem":
        """Rebuild it from the rows; if ``reduced``, a wide design shrinks to its row space."""
        with torch.no_grad():
            expanded = hypothesis.expand_rows(features.x)
            if reduced:
                problem = reduced_problem(hypothesis, expanded, features, task, penalty)
            else:
                problem = full_problem(hypothesis, expanded, task, penalty)
            theta = problem.coordinates.lower(_theta(hypothesis, problem))
            return cls(problem, theta, problem.design.matvec(theta).squeeze(1), task.batch)

    def reproduces(self, hypothesis: FeatureMap, objective: float) -> bool:
        """Whether these rows and parameters give the fit's ``objective``, as its own rows do."""
        loss, y, score = self.problem.loss, self.problem.y, self.score
        penalty = penalty_at(hypothesis, self.problem.penalty, self.batch)
        with torch.no_grad():
            value = float(risk(loss, score, y, self.problem.weight)) + penalty
            null = abs(float(risk(loss, score.mean(0).expand_as(score), y)))
        allowed = _SAME_OBJECTIVE * abs(objective) + _SAME_RISK * null + self._rounding()
        return abs(value - objective) <= allowed

    def _rounding(self) -> float:
        """What rounding the scores can do to a risk."""
        loss, rows = self.problem.loss, slice(None, None, 1 + len(self.score) // 100)
        score, y = self.score[rows], self.problem.y[rows]
        return float((loss(score * (1 + 1e-12), y) - loss(score, y)).abs().mean())


def _theta(hypothesis: Hypothesis, problem: LinearProblem) -> Tensor:
    return hypothesis.get_parameter("theta").detach().to(problem.weight)
