"""Many weightings of one smooth problem, such as its folds or resamples, minimized together.

Their Hessians are alike, so one factor serves them all, and each model's own quasi-Newton
updates make up the difference. A step of all models is then one pass over the rows.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from predlearn.linear.problem import LinearProblem, Point
from predlearn.linear.solvers.exact import Estimates
from predlearn.linear.solvers.hessian_estimate import HessianEstimate, Inverse
from predlearn.penalties import Sum

_MAX_STEPS = 30
#: Steps after which the shared Hessian is taken to be out of date.
_RENEW_AFTER = 4


def descend_together(
    problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor, start: Tensor,
    tolerance: float,
) -> Iterator[Estimates]:  # fmt: skip
    """For each penalty, the minimizers under ``weights`` (k, n), the first of them typical."""
    curvature = HessianEstimate(problem)
    # A whole Hessian is paid for once and serves every model.
    curvature.by_class = False
    curvature.damping, curvature.sample = (
        0.0,
        max(curvature.sample // 2, min(curvature.sample, 2000)),
    )
    thetas = start.expand(len(weights), -1, -1)
    risks, gradients, score = problem.evaluate_stack(thetas, weights)
    steps = _RENEW_AFTER
    for penalty in penalties:
        ridge = 2 * problem.at(penalty).shrinkage.quadratic
        may_vanish = problem.loss.unbounded_margin and not ridge.any()
        history: list[tuple[Tensor, Tensor, Tensor]] = []
        lengths, renew = torch.ones_like(risks), curvature.cheap or steps >= _RENEW_AFTER
        for steps in range(_MAX_STEPS):
            if steps % _RENEW_AFTER == 0 and (steps == 0 or curvature.cheap):
                typical = Point(thetas[0], float(risks[0]), gradients[0], score)
                inverse = curvature.inverse(typical, ridge[:, 0], renew)
            slopes = torch.addcmul(gradients, ridge, thetas)
            values = risks + _dot(ridge * thetas, thetas) / 2
            direction = quasi_newton(inverse, history, slopes)
            decrement = _dot(slopes, direction)
            scale = values.abs().clamp_min(0.1 if may_vanish else 0.0)
            reached = decrement <= tolerance * scale
            if reached.all():
                break
            shift = direction * -(lengths * ~reached).view(-1, 1, 1)
            trial = thetas + shift
            new_risks, new_gradients, new_score = problem.evaluate_stack(trial, weights)
            change = new_risks + _dot(ridge * trial, trial) / 2 - values
            accepted = change <= -1e-4 * lengths * decrement
            effect = torch.addcmul(new_gradients - gradients, ridge, shift)
            bend = _dot(shift, effect)
            # A pair that says nothing, as of a model that stood still, gets no weight.
            usable = (accepted & (bend > 0)).view(-1, 1, 1)
            weight = torch.where(usable, 1 / bend.view(-1, 1, 1), 0.0)
            history.append((shift, effect.where(usable, 0.0), weight))
            lengths = torch.where(accepted | reached, 1.0, lengths / 3)
            moved = accepted.view(-1, 1, 1)
            thetas, gradients = trial.where(moved, thetas), new_gradients.where(moved, gradients)
            risks, score = new_risks.where(accepted, risks), new_score if accepted[0] else score
        # The last direction is already paid for, and is too short to need checking.
        yield thetas - direction.where(reached.view(-1, 1, 1), 0.0), reached


def quasi_newton(
    inverse: Inverse, history: Sequence[tuple[Tensor, Tensor, Tensor]], gradient: Tensor
) -> Tensor:
    """``inverse(gradient)`` (..., p, c), corrected by BFGS.

    ``history`` holds the steps taken, what they did to the gradient, and 1 over their product.
    """
    amounts = []
    for shift, effect, weight in reversed(history):
        amounts.append((shift * gradient).sum((-2, -1), keepdim=True).mul_(weight))
        gradient = torch.addcmul(gradient, effect, amounts[-1], value=-1)
    result = inverse(gradient)
    for shift, effect, weight in history:
        along = (effect * result).sum((-2, -1), keepdim=True)
        result = torch.addcmul(result, shift, amounts.pop().addcmul_(along, weight, value=-1))
    return result


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum((1, 2))
