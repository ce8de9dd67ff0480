"""Cross-validation for the exact solvers, in which all folds and strengths share one design."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from predlearn.data.splits import Split
from predlearn.linear.problem import LinearProblem
from predlearn.penalties import Sum

#: A path is followed until its strength is so many times below the best one.
_BEYOND, _BEYOND_IF_COSTLY, _MANY_ROWS = 30, 5, 500


class FoldProblems:
    """Each fold as row weights of ``problem``, and its test rows as a problem of their own."""

    def __init__(self, problem: LinearProblem, splits: Sequence[Split]) -> None:
        weight, design = problem.weight, problem.design
        rows = [[torch.from_numpy(part).to(weight.device) for part in split] for split in splits]
        self.problem = problem
        self.weights = [torch.zeros_like(weight).index_copy_(0, r, weight[r]) for r, _ in rows]
        has_gram = problem.loss.quadratic and design.width <= design.rows
        self._by_sums = has_gram and _partition(splits)
        self.tests = [problem.take(test, copy=not self._by_sums) for _, test in rows]
        self._test_weights = torch.stack([weight[test].sum() for _, test in rows])

    def stacked_weights(self) -> Tensor:
        """The weights (1 + folds, n) of all rows, and of each fold's training rows."""
        return torch.stack([self.problem.weight, *(own / own.sum() for own in self.weights)])

    def problems(self) -> list[LinearProblem]:
        """The same as problems. Under a squared loss, they add up the other folds' sums."""
        problems = [self.problem, *map(self.problem.reweighted, self.weights)]
        if self._by_sums:
            constant = self.problem.constant()
            for test in self.tests:
                test.origin(constant)
            for left_out, problem in enumerate(problems, start=-1):
                kept = [place for place in range(len(self.tests)) if place != left_out]
                problem.sum_from_parts([self.tests[k] for k in kept], self._test_weights[kept])
        return problems

    def follow(
        self, path: Iterator[Tensor], penalties: Sequence[Sum], chunk: int
    ) -> tuple[Tensor, Tensor]:
        """Held-out risks (folds, m) and fits to all rows (m, p, c), for the first m penalties.

        ``path`` gives parameters (1 + folds, p, c) for each penalty, and is scored a ``chunk`` at a
        time. One penalty's path ends where its risk has clearly turned up.
        """
        risks, whole = self.problem.weight.new_zeros(len(self.tests), 0), []
        # Towards the end of a wide lasso's path, each fit costs as much as the whole start.
        design, form = self.problem.design, penalties[0].structure()
        costly = design.width > design.rows >= _MANY_ROWS and form is not None and form.kinked
        chunk, beyond = (2, _BEYOND_IF_COSTLY) if costly else (chunk, _BEYOND)
        while steps := list(itertools.islice(path, chunk)):
            thetas = torch.stack(steps, dim=1)
            pairs = zip(self.tests, thetas[1:], strict=True)
            held_out = torch.stack([test.risks(own) for test, own in pairs])
            risks = torch.cat([risks, held_out.nan_to_num(torch.inf, torch.inf)], dim=1)
            whole.append(thetas[0])
            if len(penalties[0].terms()) == 1 and _has_turned(risks, penalties, beyond):
                break
        return risks.cpu(), torch.cat(whole)


def _partition(folds: Sequence[Split]) -> bool:
    """Whether each fold trains on exactly the other folds' test rows."""
    count = sum(len(test) for _, test in folds)
    return all(len(train) + len(test) == count for train, test in folds)


def _has_turned(risks: Tensor, penalties: Sequence[Sum], beyond: float) -> bool:
    """Whether a strength so many times below the best is worse on every fold, and still rising."""
    mean = risks.mean(0)
    best, last = int(mean.argmin()), len(mean) - 1
    strengths = [penalties[place].terms()[0].strength for place in (best, last)]
    if not strengths[1] < strengths[0] / beyond:
        return False
    worse = bool((risks[:, last] > risks[:, best] + 0.02 * mean[best].abs()).all())
    return worse and bool(mean[last] > mean[last - 1])
