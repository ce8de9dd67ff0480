"""A budget that adapts: start small and short, and spend more while validation pays for it.

Each round trains a new network, so every round is an ordinary job that can be stacked and resumed.
A round costs at least three times the one before, so those that are discarded add at most half.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import cast

import torch

from predlearn.hypotheses import MLP
from predlearn.hypotheses.recipe import Budget
from predlearn.losses.curvature import BlockCurvature
from predlearn.objective import risk
from predlearn.training.jobs import Job, NetworkJob
from predlearn.training.outcome import Outcome

#: The steps of the first round, their factor from round to round, and the checks within one.
_FIRST_STEPS, _GROWTH, _CHECKS = 240, 3, 12
#: For each round, the width, the blocks and the factor of the batch size.
_SIZES = ((32, 1, 1), (32, 1, 1), (48, 1, 1), (64, 1, 1), (96, 2, 2), (128, 2, 2), (192, 2, 4))
#: For tables of fewer than so many rows, the batch size and the members to start with.
_STARTS = ((400, 64, 8), (2_000, 128, 8), (8_000, 128, 4), (64_000, 256, 2), (math.inf, 512, 2))
#: The rate at the first width. It falls with the root of the width.
_RATE = 0.03
#: A round's whole decay is the recipe's over so many steps, at no more than so many times its rate.
_DECAYED_STEPS, _MOST_DECAY = 900, 2.0
#: The usual work of a job is so many steps of the first size, times a power of the rows.
_USUAL_STEPS, _USUAL_POWER = 45, 0.4
#: Such a job must promise this share of the risk. The share goes with the square of the work, but
#: less than the least is never worth a further job.
_USUAL_GAIN, _LEAST_GAIN = 0.02, 0.005
_MOST_MEMBERS = 32
#: Each member has weights for every column of sparse input, so more are added only up to this.
_MOST_TABLE_ENTRIES = 2**25
_SAMPLED_ROWS = 2_000


@dataclass(frozen=True)
class _Round:
    """The size and length of the round with this ``number``, from 0."""

    number: int
    rows: int

    @property
    def steps(self) -> int:
        return _FIRST_STEPS * _GROWTH**self.number

    @property
    def start(self) -> tuple[int, int]:
        return next((batch, members) for most, batch, members in _STARTS if self.rows < most)

    @property
    def cost(self) -> float:
        """Its work, relative to what is usual for these rows."""
        width, blocks, batches = _SIZES[self.number]
        work = self.steps * batches * blocks * width / _SIZES[0][0]
        return work / (_USUAL_STEPS * self.rows**_USUAL_POWER)

    def job(self, first: NetworkJob, members: range) -> Job:
        width, blocks, batches = _SIZES[self.number]
        seed = first.objective.task.seed
        network = cast(MLP, first.network).resized(width, blocks, members, seed)
        lr = _RATE * min(1.0, _SIZES[0][0] / (network.width or width)) ** 0.5
        optimizer = network.budget(self.rows).optimizer
        budget = Budget(self.steps, batches * self.start[0], lr, optimizer, _CHECKS)
        decay = first.recipe.decay * min(_MOST_DECAY, _DECAYED_STEPS / self.steps)
        return first.for_round(network, members, budget, decay)


def can_grow(job: Job) -> bool:
    """Whether the budget is left to validation."""
    return job.recipe.adaptive and job.plan.validates and not job.settings.fixes_budget


def grow(job: Job) -> Generator[Job, Outcome, Outcome]:
    """Yield ever larger jobs while each promises enough, and then jobs for further members."""
    assert isinstance(job, NetworkJob)
    network, current = cast(MLP, job.network), _Round(0, len(job.objective.y))
    members = range(network.given_members or current.start[1])

    def pays(gain: float, cost: float) -> bool:
        return gain >= max(_LEAST_GAIN / network.effort, _USUAL_GAIN * (cost / network.effort) ** 2)

    best = yield current.job(job, members)
    if _failed(best):
        return best
    trained, gain = [best], _late_gain(best)
    while current.number + 1 < len(_SIZES):
        larger = replace(current, number=current.number + 1)
        if not pays(gain, larger.cost):
            break
        trained.append(outcome := (yield larger.job(job, members)))
        gain = 0.0 if _failed(outcome) else _gain(min(best.risks), outcome)
        if gain > 0:
            current, best, gain = larger, outcome, min(gain, _late_gain(outcome))
    status, rounds = "budget" if pays(gain, 0.0) else "early_stopped", len(trained)

    ensemble, splits = cast(MLP, best.hypothesis), best.splits
    while not network.given_members and (count := len(splits)) < _MOST_MEMBERS:
        if ensemble.sparse and 2 * ensemble.layers.tables()[0].numel() > _MOST_TABLE_ENTRIES:
            break
        if not pays(_doubling_gain(ensemble, best), current.cost * count / len(members)):
            break
        trained.append(further := (yield current.job(job, range(count, 2 * count))))
        if _failed(further):
            break
        ensemble, splits = ensemble.joined([cast(MLP, further.hypothesis)]), splits + further.splits

    chosen = {
        "width": ensemble.width, "depth": ensemble.depth, "members": len(splits),
        "steps": best.steps, "batch_size": best.job.plan.batch_size, "rounds": rounds,
    }  # fmt: skip
    steps, seconds = sum(each.steps for each in trained), sum(each.seconds for each in trained)
    return replace(
        best, hypothesis=ensemble, splits=splits, status=status, steps=steps, seconds=seconds,
        chosen=cast(dict[str, float], chosen),
    )  # fmt: skip


def _failed(outcome: Outcome) -> bool:
    """Whether it diverged, or a callback stopped it before its first validation."""
    return outcome.status == "diverged" or not outcome.risks


def _relative(change: float, outcome: Outcome) -> float:
    """A change in risk, as a share of the risk where that has a natural zero."""
    least, job = min(outcome.risks), outcome.job
    natural = least > 0 and (job.objective.loss.classifies or not _is_density(job))
    return change / (min(least + max(change, 0.0), job.null) if natural else job.null)


def _is_density(job: Job) -> bool:
    return job.objective.loss.curvature_type is BlockCurvature


def _gain(before: float, outcome: Outcome) -> float:
    return _relative(before - min(outcome.risks), outcome)


def _late_gain(outcome: Outcome) -> float:
    """What the last half of a round gained. It is 0 for one that had begun to overfit."""
    risks = outcome.risks
    if risks.index(min(risks)) < _CHECKS * 2 // 3:
        return 0.0
    return _gain(min(risks[: _CHECKS // 2]), outcome)


def _doubling_gain(ensemble: MLP, outcome: Outcome) -> float:
    """What twice the members would gain, from how far the mean's risk lies below the members'.

    That gap is their variance times (k - 1) / k, and doubling takes away a share 1 / 2k of it.
    """
    objective = outcome.job.objective
    rows = slice(None, None, 1 + len(objective.y) // _SAMPLED_ROWS)
    y, weight = objective.y[rows], objective.weight[rows]
    with torch.no_grad():
        scores = ensemble.member_scores(objective.features.x[rows])
        risks = [float(risk(objective.loss, own, y, weight)) for own in (scores.mean(0), *scores)]
    gap = sum(risks[1:]) / len(scores) - risks[0]
    return _relative(gap / (2 * (len(scores) - 1)), outcome)
