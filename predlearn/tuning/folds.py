"""Cross-validation for the exact solvers, in which all folds and strengths share one design."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from predlearn.data.splits import Split
from predlearn.objective import LinearObjective
from predlearn.penalties import Sum
from predlearn.solvers.exact import ExactSolver, binary_part


def validate(
    solver: ExactSolver, problem: LinearObjective, penalties: Sequence[Sum], folds: Sequence[Split]
) -> tuple[Tensor, Tensor]:
    """Held-out risks (folds, m) and rough fits to all rows (m, p, c), for the first m penalties.

    One penalty's path ends where its risk has clearly turned up.
    """
    weight = problem.weight
    rows = [[torch.from_numpy(part).to(weight.device) for part in fold] for fold in folds]
    trains = [torch.zeros_like(weight).index_copy_(0, train, weight[train]) for train, _ in rows]
    by_sums = problem.loss.quadratic and problem.design.width <= len(weight) and _partition(folds)
    tests = [problem.take(test, copy=not by_sums) for _, test in rows]
    if binary_part(problem.loss).quadratic:
        fits = [problem.reweighted(train) for train in trains]
        if by_sums:
            _share_sums(problem, fits, tests, [weight[test].sum() for _, test in rows])
        path, chunk = solver.rough_paths([problem, *fits], penalties), 25
    else:
        weights = torch.stack([weight, *(train / train.sum() for train in trains)])
        path, chunk = solver.refits(problem, penalties, weights), 2
    risks, whole = weight.new_zeros(len(folds), 0), []
    while steps := list(itertools.islice(path, chunk)):
        thetas = torch.stack(steps, dim=1)
        held_out = torch.stack(
            [test.risks(own) for test, own in zip(tests, thetas[1:], strict=True)]
        )
        risks = torch.cat([risks, held_out.nan_to_num(torch.inf, torch.inf)], dim=1)
        whole.append(thetas[0])
        if len(penalties[0].terms()) == 1 and _has_turned(risks, penalties):
            break
    return risks.cpu(), torch.cat(whole)


def _partition(folds: Sequence[Split]) -> bool:
    """Whether each fold trains on exactly the other folds' test rows."""
    count = sum(len(test) for _, test in folds)
    return all(len(train) + len(test) == count for train, test in folds)


def _share_sums(
    problem: LinearObjective,
    fits: Sequence[LinearObjective],
    tests: Sequence[LinearObjective],
    shares: Sequence[Tensor],
) -> None:
    """A fold's sums over its rows are those over the other folds' test rows."""
    theta = problem.constant()
    for test in tests:
        test.anchor["theta"] = theta
        test.origin()
    for left_out, target in [(None, problem), *enumerate(fits)]:
        kept = [place for place in range(len(tests)) if place != left_out]
        share = torch.stack([shares[place] for place in kept])
        parts = [{**tests[place].sums, **tests[place].anchor} for place in kept]
        gram, gradient, risk = (
            torch.tensordot(share / share.sum(), torch.stack([part[name] for part in parts]), 1)
            for name in ("gram", "gradient", "risk")
        )
        target.sums["gram"] = gram
        target.anchor.update(theta=theta, gradient=gradient, risk=risk)


def _has_turned(risks: Tensor, penalties: Sequence[Sum]) -> bool:
    """Whether a strength thirty times below the best is worse on every fold, and getting worse."""
    mean = risks.mean(0)
    best, last = int(mean.argmin()), len(mean) - 1
    strengths = [penalties[place].terms()[0].strength for place in (best, last)]
    if not strengths[1] < strengths[0] / 30:
        return False
    worse = bool((risks[:, last] > risks[:, best] + 0.02 * mean[best].abs()).all())
    return worse and bool(mean[last] > mean[last - 1])
