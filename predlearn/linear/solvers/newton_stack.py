"""Many weightings of one smooth problem, such as its folds or resamples, minimized together.

Their Hessians are alike, so one factor serves them all, and each model's own quasi-Newton
updates make up the difference. A step of all models is then one pass over the rows.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from predlearn.linear.problem import LinearProblem, Point
from predlearn.linear.solvers.hessian_estimate import HessianEstimate
from predlearn.linear.solvers.line_search import ARMIJO
from predlearn.linear.solvers.quasi_newton import LbfgsMemory
from predlearn.penalties import Sum

#: The steps after which a model is left to be solved alone, and the shared Hessian is out of date.
_MAX_STEPS, _REFRESH_AFTER = 30, 4
#: An unpenalized margin loss can fall to 0, so its tolerances are relative to at least this.
LEAST_SCALE = 0.1


def minimize_together(
    problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor, start: Tensor,
    tolerance: float,
) -> Iterator[Tensor]:  # fmt: skip
    """For each penalty, the minimizers under ``weights`` (k, n), the first of them typical."""
    hessian = HessianEstimate(problem)
    # A whole Hessian is paid for once and serves every model.
    hessian.by_class, hessian.damping = False, 0.0
    hessian.sample = max(hessian.sample // 2, min(hessian.sample, 2000))
    thetas = start.expand(len(weights), -1, -1)
    risks, gradients, score = problem.evaluate_stack(thetas, weights)
    steps = _REFRESH_AFTER
    for penalty in penalties:
        ridge = 2 * problem.at(penalty).shrinkage.quadratic
        may_vanish = problem.loss.unbounded_margin and not ridge.any()
        memory = LbfgsMemory()
        lengths, refresh = torch.ones_like(risks), hessian.is_small or steps >= _REFRESH_AFTER
        for steps in range(_MAX_STEPS):
            if steps % _REFRESH_AFTER == 0 and (steps == 0 or hessian.is_small):
                typical = Point(thetas[0], float(risks[0]), gradients[0], score)
                inverse = hessian.inverse(typical, ridge[:, 0], refresh)
            slopes = torch.addcmul(gradients, ridge, thetas)
            values = risks + _dot(ridge * thetas, thetas) / 2
            direction = memory.solve(inverse, slopes)
            decrement = _dot(slopes, direction)
            scale = values.abs().clamp_min(LEAST_SCALE if may_vanish else 0.0)
            reached = decrement <= tolerance * scale
            if reached.all():
                break
            step = direction * -(lengths * ~reached).view(-1, 1, 1)
            trial = thetas + step
            new_risks, new_gradients, new_score = problem.evaluate_stack(trial, weights)
            increase = new_risks + _dot(ridge * trial, trial) / 2 - values
            accepted = increase <= -ARMIJO * lengths * decrement
            change = torch.addcmul(new_gradients - gradients, ridge, step)
            curvature = _dot(step, change)
            # L-BFGS update. A rejected step, or one without curvature, gets a weight of 0.
            usable = (accepted & (curvature > 0)).view(-1, 1, 1)
            rho = torch.where(usable, 1 / curvature.view(-1, 1, 1), 0.0)
            memory.append((step, change.where(usable, 0.0), rho))
            lengths = torch.where(accepted | reached, 1.0, lengths / 3)
            moved = accepted.view(-1, 1, 1)
            thetas, gradients = trial.where(moved, thetas), new_gradients.where(moved, gradients)
            risks, score = new_risks.where(accepted, risks), new_score if accepted[0] else score
        # A final Newton step: it is already computed, and too short to need a line search.
        yield (thetas - direction).where(reached.view(-1, 1, 1), torch.nan)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum((1, 2))
