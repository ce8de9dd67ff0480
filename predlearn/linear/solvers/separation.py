"""Whether the risk falls forever along some direction, as it does between separated classes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from predlearn.linalg.design import Design
from predlearn.linear.problem import LinearProblem
from predlearn.linear.solvers.hessian_estimate import MAX_ORDER
from predlearn.losses.curvature import Curvature
from predlearn.losses.links import unattainable

#: A slope below which a row has no say in the fit any more.
_SATURATED = 1e-6


def is_separated(problem: LinearProblem, theta: Tensor) -> bool:
    """Whether unpenalized columns can raise some margins and lower none, given a near-minimum.

    Such a direction cannot move the rows that still pull on ``theta``. Those usually leave no
    direction at all; otherwise a small linear program searches what they leave.
    """
    free = problem.shrinkage.free.nonzero()[:, 0]
    if len(free) <= int(problem.coordinates.intercept and not problem.loss.has_link):
        return False
    present, y = problem.weight > 0, problem.y
    score = problem.design.matvec(theta).squeeze(1)
    pull = problem.loss.value_and_slope(score, y)[1].abs()
    if problem.loss.has_link:
        y, pulling = _as_labels(problem, score, pull)
    else:
        pulling = pull > _SATURATED
    if pulling[present].all():
        return False
    design = problem.design.keep(free)
    if (_margins(design.matvec(theta[free]).squeeze(1), y)[present] > 0).all():
        return True
    if len(free) * theta.shape[1] > MAX_ORDER:
        return False
    if score.ndim == 2:
        pulling = pulling.scatter(1, y.unsqueeze(1), True)
    for rows in (slice(None, None, 1 + len(y) // (20 * len(free))), slice(None)):
        sample = design if rows.step is None else Design(design.dense(rows))
        open_directions = _unconstrained(
            sample, problem.loss.curvature_type(pulling[rows].double()), present[rows]
        )
        if len(open_directions) == 0:
            return False
    rest = (present & ~pulling.reshape(len(y), -1).all(1)).nonzero()[:, 0]
    block = design.dense(rest)

    def gains(direction: Tensor) -> Tensor:
        return _margins((block @ direction).squeeze(1), y[rest]).nan_to_num(0, 0).flatten()

    # The way that the solver has run is the likeliest witness, and spares the program.
    own = theta[free] - theta[free, :1] * (score.ndim == 2)
    run = gains(torch.tensordot((open_directions * own).sum((1, 2)), open_directions, 1))
    if len(run) and run.max() > 1 and run.min() >= -1e-9 * run.max():
        return True
    return _can_raise_all(torch.stack([gains(d) for d in open_directions], dim=1))


def _as_labels(problem: LinearProblem, score: Tensor, pull: Tensor) -> tuple[Tensor, Tensor]:
    """Under a link: the sign of the infinite score that each row wants, and the rows that pull.

    A count of 0 is then like a class, while any other count holds its score in place.
    """
    loss, y = problem.loss, problem.y
    label = unattainable(loss.inverse_link, y)
    if not label.any():
        return label, label == 0
    center, spread = loss.score_units(y, problem.weight)
    label = label.masked_fill(loss(score + spread * label, y) > loss(score, y) + 1e-9, 0.0)
    typical = loss.value_and_slope(torch.full_like(y, center), y)[1].abs() @ problem.weight
    return label, (label == 0) | (pull > 1e-3 * typical)


def _margins(score: Tensor, y: Tensor) -> Tensor:
    """The lead of the right class over each other one; over itself, infinity."""
    if score.ndim == 1:
        return y * score
    return (score.gather(1, y.unsqueeze(1)) - score).scatter(1, y.unsqueeze(1), torch.inf)


def _unconstrained(design: Design, pulling: Curvature, present: Tensor) -> Tensor:
    """The directions (k, p, c) that leave the margins of the pulling rows as they are."""
    outputs, matrix = pulling.outputs, pulling.hessian(design, present.double())
    if outputs > 1:
        # The first class stays at 0.
        matrix = (
            matrix.view(design.width, outputs, -1, outputs)[:, 1:, :, 1:].flatten(2).flatten(0, 1)
        )
    sizes, vectors = torch.linalg.eigh(matrix)
    found = vectors[:, sizes <= 1e-12 * sizes[-1]].T.unflatten(1, (design.width, -1))
    return F.pad(found, (1, 0)) if outputs > 1 else found


def _can_raise_all(gains: Tensor) -> bool:
    from scipy.optimize import linprog

    sizes = gains.norm(dim=1)
    moving = sizes > 1e-7 * max(1.0, float(sizes.max())) if len(sizes) else sizes > 0
    if not moving.any():
        return False
    rows = (gains[moving] / sizes[moving].unsqueeze(1)).cpu().numpy()
    # Few rows bind, and a dense program on all of them takes minutes. They join as they are broken.
    binding, pull = np.zeros(len(rows), dtype=bool), rows.sum(0)
    while True:
        held = rows[binding]
        best = linprog(-pull, A_ub=-held, b_ub=np.full(len(held), 1e-9), bounds=(-1, 1))
        if not best.success:
            return False
        gain = rows @ best.x
        broken = np.flatnonzero((gain < -1e-9) & ~binding)
        if len(broken) == 0:
            return bool(gain.max() > 1e-4)
        binding[broken[gain[broken].argsort()[: 20 + 2 * len(pull)]]] = True
