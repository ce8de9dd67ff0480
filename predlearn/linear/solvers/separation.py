"""Whether the risk falls forever along some direction, as it does between separated classes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from predlearn.linalg.design import MAX_GRAM, Design
from predlearn.linear.problem import LinearProblem
from predlearn.linear.solvers.hessian_estimate import MAX_ORDER
from predlearn.losses import Loss
from predlearn.losses.curvature import Curvature
from predlearn.losses.links import unattainable

#: A slope below which a row is saturated: it no longer affects the fit.
_SATURATED = 1e-6


def is_separated(problem: LinearProblem, theta: Tensor) -> bool:
    """Whether unpenalized columns can raise some margins and lower none, given a near-minimum.

    Such a direction cannot move the rows whose slopes have not vanished. Those usually leave no
    direction at all; otherwise a small linear program searches their null space.
    """
    free = problem.shrinkage.free.nonzero()[:, 0]
    if len(free) <= int(problem.coordinates.intercept and not _all_unattainable(problem)):
        return False
    present, is_softmax = problem.weight > 0, problem.loss.curvature_type.shift_invariant
    margins = _softmax_margins if is_softmax else torch.mul
    loss, score, y = problem.loss.apply_offset(problem.design.matvec(theta).squeeze(1), problem.y)
    slope = loss.value_and_slope(score, y)[1].abs()
    if loss.has_link:
        y, active = _as_labels(loss, y, problem.weight, score, slope)
    else:
        active = slope > _SATURATED
    if active[present].all():
        return False
    if not (is_softmax or loss.has_link):
        # A loss that is flat just beyond the fitted margins, as a squared hinge is, has a minimum.
        beyond = loss.value_and_slope(score + y, y)[1]
        if not beyond[present & ~active].any():
            return False
    design = problem.design.keep(free)
    if (margins(design.matvec(theta[free]).squeeze(1), y)[present] > 0).all():
        return True
    if design.is_sparse:
        signs = [2.0 * (y == k) - 1 for k in range(theta.shape[1])] if is_softmax else [y]
        if any(_one_sided(design, sign, present) for sign in signs):
            return True
    if len(free) * theta.shape[1] > (MAX_GRAM if design.is_sparse else MAX_ORDER):
        return False
    if is_softmax:
        active = active.scatter(1, y.unsqueeze(1), True)
    for rows in (slice(None, None, 1 + len(y) // (20 * len(free))), slice(None)):
        sample = design if rows.step is None else design.take(rows)
        pattern = problem.loss.curvature_type(active[rows].double())
        null_space = _null_space(sample, pattern, present[rows])
        if len(null_space) == 0:
            return False
    rest = (present & ~active.reshape(len(y), -1).all(1)).nonzero()[:, 0]
    block = design.dense(rest)

    def gains(direction: Tensor) -> Tensor:
        return margins((block @ direction).squeeze(1), y[rest]).nan_to_num(0, 0).flatten()

    # Try the solver's own direction first. It usually works, and saves the linear program.
    own = theta[free] - theta[free, :1] * is_softmax
    run = gains(torch.tensordot((null_space * own).sum((1, 2)), null_space, 1))
    if len(run) and run.max() > 1 and run.min() >= -1e-9 * run.max():
        return True
    return _can_raise_all(torch.stack([gains(d) for d in null_space], dim=1))


def _one_sided(design: Design, sign: Tensor, present: Tensor) -> bool:
    """Whether one sparse column alone separates, as a level of one class does.

    Each row wants its score to move by its ``sign``, or to stay if that is 0.
    """
    starts, ends, rows, values = design.by_columns  # type: ignore[attr-defined]
    counted, gain = present.numpy()[rows] & (values != 0), sign.numpy()[rows] * values

    def count(mask: np.ndarray) -> np.ndarray:
        running = np.concatenate([[0], (mask & counted).cumsum()])
        return running[ends] - running[starts]

    entries = count(counted)
    return bool(((entries > 0) & (np.maximum(count(gain > 0), count(gain < 0)) == entries)).any())


def _all_unattainable(problem: LinearProblem) -> bool:
    """Whether the intercept alone may run away, as it does if every count is 0."""
    if not problem.loss.has_link:
        return False
    loss, _, y = problem.loss.apply_offset(problem.weight, problem.y)
    return bool(unattainable(loss.inverse_link, y)[problem.weight > 0].all())


def _as_labels(
    loss: Loss, y: Tensor, weight: Tensor, score: Tensor, slope: Tensor
) -> tuple[Tensor, Tensor]:
    """Under a link: the sign of the infinite score that each row wants, and the active rows.

    A count of 0 is then like a class, while any other count holds its score in place.
    """
    label = unattainable(loss.inverse_link, y)
    if not label.any():
        return label, label == 0
    center, spread = loss.score_units(y, weight)
    label = label.masked_fill(loss(score + spread * label, y) > loss(score, y) + 1e-9, 0.0)
    typical = loss.value_and_slope(torch.full_like(y, center), y)[1].abs() @ weight
    return label, (label == 0) | (slope > 1e-3 * typical)


def _softmax_margins(score: Tensor, y: Tensor) -> Tensor:
    """The lead of the right class over each other one; over itself, infinity."""
    return (score.gather(1, y.unsqueeze(1)) - score).scatter(1, y.unsqueeze(1), torch.inf)


def _null_space(design: Design, active: Curvature, present: Tensor) -> Tensor:
    """The directions (k, p, c) that leave the margins of the active rows as they are."""
    outputs, matrix = active.outputs, active.hessian(design, present.double())
    if active.shift_invariant:
        # The first class stays at 0.
        blocks = matrix.view(design.width, outputs, -1, outputs)[:, 1:, :, 1:]
        matrix = blocks.flatten(2).flatten(0, 1)
    sizes, vectors = torch.linalg.eigh(matrix)
    found = vectors[:, sizes <= 1e-12 * sizes[-1]].T.unflatten(1, (design.width, -1))
    return F.pad(found, (1, 0)) if active.shift_invariant else found


def _can_raise_all(gains: Tensor) -> bool:
    from scipy.optimize import linprog

    sizes = gains.norm(dim=1)
    moving = sizes > 1e-7 * max(1.0, float(sizes.max())) if len(sizes) else sizes > 0
    if not moving.any():
        return False
    rows = (gains[moving] / sizes[moving].unsqueeze(1)).cpu().numpy()
    # Constraint generation: few rows bind, and a dense program on all of them takes minutes.
    binding, total = np.zeros(len(rows), dtype=bool), rows.sum(0)
    while True:
        held = rows[binding]
        best = linprog(-total, A_ub=-held, b_ub=np.full(len(held), 1e-9), bounds=(-1, 1))
        if not best.success:
            return False
        gain = rows @ best.x
        broken = np.flatnonzero((gain < -1e-9) & ~binding)
        if len(broken) == 0:
            return bool(gain.max() > 1e-4)
        binding[broken[gain[broken].argsort()[: 20 + 2 * len(total)]]] = True
