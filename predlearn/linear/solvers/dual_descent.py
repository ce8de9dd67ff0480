"""Dual coordinate descent (Hsieh et al., 2008) for a two-sloped loss with a ridge.

The intercept is not penalized. It is the multiplier of the constraint that the duals sum to 0,
and is updated after each sweep, as in the method of multipliers.
"""

import numpy as np
import torch

from predlearn.linalg.compiled import compiled, prefetch
from predlearn.linalg.loops import FAST, Array
from predlearn.linalg.sparse_design import SparseDesign
from predlearn.linear.solvers.piecewise import Piecewise, Scales

#: The sweeps between two looks at all rows, as passes over them.
_ROUND = 4
#: Over-relaxation: a step goes this much further than to the minimum along its coordinate.
_RELAXATION = 1.3


def dual_descent(
    problem: Piecewise, intercept: bool, theta: Array, dual: Array | None, scales: Scales,
    goal: float, max_passes: int,
) -> tuple[Array, Array, int]:  # fmt: skip
    """Parameters (p,), duals (n,) and the number of rounds, for one sum; the caller certifies them.

    All columns but the intercept must have a ridge. It gives up once its progress would not reach
    the ``goal`` within so many passes over the rows.
    """
    design, ridge = problem.design, problem.ridge[0]
    assert isinstance(design, SparseDesign)
    y, low, high = problem.y.numpy(), problem.low[0].numpy(), problem.high[0].numpy()
    variance = (0.5 / ridge).masked_fill(ridge == 0, 0.0)
    # Two centred rows have the product of the raw ones, plus the overlap of each, less a constant.
    constant = float(variance @ design.offset.square())
    overlap = design.matvec((variance * design.offset).unsqueeze(1)).numpy()[:, 0] - constant
    squares = design.weighted_row_squares(variance).numpy()
    dual = np.zeros_like(y) if dual is None else dual.clip(low, high)
    table = np.stack([y, low, high, overlap, squares, dual], 1)
    typical, source = float(np.median(squares[:: 1 + len(y) // 1000])), design.source.numpy()
    raw, factor = np.zeros((design.span, 2)), design.factor.numpy()
    raw[source, 1] = variance.numpy() * factor**2
    bias, random = float(theta[0]) * intercept, np.random.default_rng(0)
    passes, gaps = 0.0, [np.inf] * 4
    while True:
        dual = table[:, 5].copy()
        theta = (design.rmatvec(torch.from_numpy(dual[:, None]))[:, 0] * variance).numpy()
        total = float(dual.sum())
        raw[source, 0] = factor * (theta - total * (variance * design.offset).numpy())
        theta[: int(intercept)] = bias
        residual = y - design.matvec(torch.from_numpy(theta[:, None])).numpy()[:, 0]
        risk = np.maximum(low * residual, high * residual).sum()
        gap = risk - dual @ residual + intercept * abs(total) * (abs(bias) + 2 * scales.spread)
        allowed = goal * max(risk + ridge.numpy() @ theta**2, scales.floor)
        gaps.append(min(gap, gaps[-1]))
        rounds = len(gaps) - 5
        if not gap > allowed or not passes < max_passes:
            return theta, dual, rounds
        if rounds > 6:
            rounds_left = rounds * (max_passes / passes - 1)
            if gaps[-1] * (gaps[-1] / gaps[-5]) ** (rounds_left / 4) > allowed:
                return theta, dual, rounds
        # Shrinking: rows that lie well beyond the typical violation stay at their bounds.
        outward = np.where(dual >= high, residual, np.where(dual <= low, -residual, -abs(residual)))
        present = high > low
        violations = outward[present & (outward < 0)]
        reach = 3 * np.sqrt(np.square(violations).mean()) if len(violations) else np.inf
        active = np.flatnonzero(present & (outward < reach)).astype(np.uint32)
        rho = intercept * (typical + 1e-300) / np.sqrt(len(active) + 1)
        budget, seed = _ROUND * int(present.sum()), int(random.integers(1, 2**31))
        sums = np.array([total, dual @ overlap, bias, constant, rho])
        visited = _sweeps(*design.stored, table, raw, active, sums, budget, seed)
        passes, bias = passes + 1 + visited / present.sum(), sums[2]


@compiled(**FAST)
def _sweeps(
    starts: Array, ends: Array, places: Array, entries: Array, table: Array, raw: Array,
    active: Array, sums: Array, budget: int, seed: int,
) -> int:  # fmt: skip
    """Random sweeps over the ``active`` rows, until about ``budget`` rows have been visited.

    ``raw`` holds the weights of the raw columns before centring, and what a dual adds to them.
    """
    total, shared, bias, constant, rho = sums[0], sums[1], sums[2], sums[3], sums[4]
    count, visited, reach, first = len(active), 0, np.inf, -1.0
    while visited < budget and count > 0:
        for place in range(count - 1):
            seed = seed * 48271 % 2147483647
            other = place + (seed * (count - place) >> 31)
            active[place], active[other] = active[other], active[place]
        kept, squares = 0, 0.0
        for place in range(count):
            # Rows in random order come from memory, which takes longer than the work on them.
            row, soon = active[place], active[min(place + 2, count - 1)]
            later = active[min(place + 6, count - 1)]
            prefetch(starts, later)
            prefetch(table, 6 * later)
            prefetch(table, 6 * later + 5)
            for at in range(np.int64(starts[soon]), np.int64(ends[soon]) + 7, 8):
                prefetch(entries, at)
                prefetch(places, at)
            overlap, old = table[row, 3], table[row, 5]
            score = total * (overlap + constant + rho) + shared + bias
            for at in range(starts[row], ends[row]):
                score += entries[at] * raw[places[at], 0]
            residual = table[row, 0] - score
            new = old + _RELAXATION * residual / (table[row, 4] + rho + 1e-300)
            new = min(max(new, table[row, 1]), table[row, 2])
            if new != old:
                step, table[row, 5] = new - old, new
                total, shared = total + step, shared + step * overlap
                squares += residual * residual
                for at in range(starts[row], ends[row]):
                    raw[places[at], 0] += step * entries[at] * raw[places[at], 1]
            if new != old or abs(residual) <= reach:
                active[kept] = row
                kept += 1
        visited, bias = visited + count + 10, bias + rho * total
        reach, count = 3 * np.sqrt(squares / count), kept
        first = reach if first < 0 else first
        if reach <= 1e-3 * first:
            break
    sums[2] = bias
    return visited
