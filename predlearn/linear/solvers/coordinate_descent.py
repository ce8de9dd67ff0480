"""The quadratic model of proximal Newton, where its Hessian is too large to form.

One output under a lasso goes by coordinate descent with Anderson acceleration (Bertrand and
Massias, 2021). Groups and several outputs go by accelerated proximal gradient steps.
"""

import numpy as np
import torch
from torch import Tensor

from predlearn.linalg.compiled import compiled
from predlearn.linalg.loops import FAST, Array
from predlearn.linalg.moments import largest
from predlearn.linear.problem import Point
from predlearn.linear.shrinkage import Shrinkage
from predlearn.linear.solvers.conjugate_gradients import RowHessian

#: The sweeps between extrapolations, and the most sweeps or gradient steps for one model.
_MEMORY, _MAX_SWEEPS = 5, 1000


def minimize_model(
    hessian: RowHessian, shrinkage: Shrinkage, point: Point, residual: Tensor, allowed: float
) -> Tensor:
    """The minimizer (p, c) of the model plus the penalty, with violations up to ``allowed``."""
    if shrinkage.group is not None or point.theta.shape[1] > 1:
        return _by_gradient_steps(hessian, shrinkage, point, allowed)
    return _by_coordinates(hessian, shrinkage, point, residual, allowed)


def _by_coordinates(
    hessian: RowHessian, shrinkage: Shrinkage, point: Point, residual: Tensor, allowed: float
) -> Tensor:
    """The intercept is eliminated, so that each step moves along a centred column."""
    design, intercept = hessian.design, hessian.intercept
    chosen = _working_set(shrinkage, point, residual, intercept)
    mean, squares, mass = hessian.moments[0]
    mean, squares, mass = mean[chosen], squares[chosen], mass + 1e-300
    if not intercept:
        mean, squares = 0 * mean, squares + mass * mean.square()
    first = float(point.gradient[0, 0]) * intercept
    slope, shift = point.gradient[chosen, 0] - first * mean, mean - design.offset[chosen]
    ridge, absolute = 2 * shrinkage.quadratic[chosen, 0], shrinkage.absolute[chosen, 0]
    table = torch.stack([slope, design.factor[chosen], shift, squares, ridge, absolute], 1).numpy()
    starts, ends, rows, values = design.by_columns
    stored = starts[chosen.numpy()], ends[chosen.numpy()], rows, values
    weight, origin = hessian.shares[0].numpy(), point.theta[chosen, 0].numpy()

    def value(own: Array, score: Array) -> float:
        step = own - origin
        curved = (weight * score) @ score - mass * (table[:, 2] @ step) ** 2 + table[:, 4] @ own**2
        return float(table[:, 0] @ step + curved / 2 + table[:, 5] @ np.abs(own))

    theta, score = origin.copy(), np.zeros(design.rows)
    thetas, scores = np.empty((_MEMORY + 1, len(theta))), np.empty((_MEMORY + 1, len(score)))
    for sweep in range(_MAX_SWEEPS):
        total = mass * float(table[:, 2] @ (theta - origin))
        if not _sweep(*stored, weight, table, mass, total, theta, score) > allowed:
            break
        place = sweep % (_MEMORY + 1)
        thetas[place], scores[place] = theta, score
        if place == _MEMORY:
            mix = _anderson_mix(np.diff(thetas, axis=0) * np.sqrt(table[:, 3] + table[:, 4]))
            ahead = origin + mix @ (thetas[1:] - origin), mix @ scores[1:]
            if value(*ahead) < value(theta, score) and sweep + 1 < _MAX_SWEEPS:
                theta, score = ahead
    target = point.theta.index_copy(0, chosen, torch.from_numpy(theta).unsqueeze(1))
    if intercept:
        target[0] -= first / mass + float(mean.numpy() @ (theta - origin))
    return target


def _working_set(shrinkage: Shrinkage, point: Point, residual: Tensor, intercept: bool) -> Tensor:
    """The columns in use, and at most as many again of those that violate their conditions most."""
    used = (point.theta[:, 0] != 0) | ~shrinkage.sparse
    wanted = (~used & (residual[:, 0] != 0)).nonzero()[:, 0]
    if len(wanted) > (room := max(2000, int(used.sum()))):
        priority = point.gradient[wanted, 0].abs() / shrinkage.absolute[wanted, 0]
        wanted = wanted[priority.topk(room, sorted=False).indices]
    return used.index_fill_(0, wanted, True).nonzero()[int(intercept) :, 0]


def _anderson_mix(steps: Array) -> Array:
    """Shares that sum to 1, and make the mix of these steps as short as it can be."""
    products = steps @ steps.T
    products = products / (products.trace() + 1e-300) + 1e-12 * np.eye(len(steps))
    mix = np.linalg.solve(products, np.ones(len(steps)))
    return mix / mix.sum()


@compiled(**FAST)
def _sweep(
    starts: Array, ends: Array, rows: Array, values: Array, weight: Array, table: Array,
    mass: float, total: float, theta: Array, score: Array,
) -> float:  # fmt: skip
    """One step in each column; gives the largest violation met.

    ``score`` holds the steps' effect on the rows before centring, and ``total`` its weighted sum.
    """
    worst = 0.0
    for column in range(len(theta)):
        factor, shift, absolute = table[column, 1], table[column, 2], table[column, 5]
        curvature, product, old = table[column, 3] + table[column, 4], 0.0, theta[column]
        for at in range(starts[column], ends[column]):
            product += values[at] * weight[rows[at]] * score[rows[at]]
        slope = table[column, 0] + factor * product - shift * total + table[column, 4] * old
        # A column that no row of any weight uses has no curvature, and belongs at 0.
        curvature = max(curvature, 1e-14 * mass)
        pull = curvature * old - slope
        new = (max(pull - absolute, 0.0) + min(pull + absolute, 0.0)) / curvature
        if new != old:
            worst, theta[column] = max(worst, curvature * abs(new - old)), new
            total += mass * shift * (new - old)
            step = factor * (new - old)
            for at in range(starts[column], ends[column]):
                score[rows[at]] += step * values[at]
    return worst


def _by_gradient_steps(
    hessian: RowHessian, shrinkage: Shrinkage, point: Point, allowed: float
) -> Tensor:
    """FISTA in a diagonal metric, with backtracking and adaptive restarts of the momentum."""
    ridge = 2 * shrinkage.quadratic
    squares = [own + mass * (mean.square() + 1e-14) for mean, own, mass in hessian.moments]
    metric = (torch.stack(squares, 1) + ridge).clamp_min(1e-300)
    if shrinkage.group is not None:
        # One step length for each group, in the units of its weights.
        units = shrinkage.unit.square().masked_fill(shrinkage.unit == 0, 1.0)
        group = shrinkage.group.unsqueeze(1).expand_as(metric)
        steepest = shrinkage.group_sums(0 * metric).scatter_reduce(0, group, metric / units, "amax")
        metric = steepest[shrinkage.group] * units
    theta = ahead = point.theta
    gradient = slope = torch.addcmul(point.gradient, ridge, theta)
    run, lipschitz = 0, 1.0
    for count in range(_MAX_SWEEPS):
        step = 1 / (lipschitz * metric)
        new = shrinkage.proximal(ahead - step * slope, step)
        move = new - ahead
        change = hessian.times(move).addcmul_(ridge, move)
        if (ratio := float((move * change).sum() / (move.square() / step).sum())) > 1:
            lipschitz *= max(1.5, ratio)
            continue
        run = 0 if (move * (new - theta) / step).sum() < 0 else run + 1
        momentum, fresh = run / (run + 3), slope + change
        ahead, slope = new + momentum * (new - theta), fresh + momentum * (fresh - gradient)
        theta, gradient = new, fresh
        if count % 4 == 0:
            violation = shrinkage.subgradient(theta, gradient - ridge * theta)
            if not largest(violation) > allowed:
                break
    return theta
