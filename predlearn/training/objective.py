"""What a training step descends: risk, penalty and regularizer, for a stack of members."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from predlearn.hypotheses.stacks import Stack
from predlearn.losses import Loss
from predlearn.objective import risk
from predlearn.penalties import Penalty, Sum
from predlearn.training.batches import Batch
from predlearn.training.jobs import is_built_in

#: The share of the steps that is spent on a loss's easier stand-ins.
_WARM_UP_SHARE = 0.45


def training_objective(
    stack: Stack,
    loss: Loss,
    penalties: Callable[[Tensor], Tensor] | None,
    score: Tensor,
    batch: Batch,
    share: Tensor | float | None,
    unit: Tensor | float,
    balance: Tensor | None = None,
    on_function: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """``sum((share * risk + penalty) / unit) + regularizer``, and the members' ``share * risk``.

    ``score`` is (k, n) or (k, n, c). ``penalties`` maps the members' weights to values (k,), to
    which ``on_function`` adds. ``share`` is the batch's weight relative to an average batch's, or
    None for 1: without it, small weighted batches would bias the fit. ``unit`` is the size of each
    member's risk, and ``balance`` (k, t) weighs the targets in the risk that is descended.
    """
    if balance is None:
        values = risks = risk(loss, score, batch.y, batch.weight)
    else:
        each = target_risks(loss, score, batch.y, batch.weight)
        values, risks = (each * balance).mean(1), each.mean(1)
    if share is not None:
        values, risks = values * share, risks * share
    if penalties is not None:
        values = values + penalties(stack.penalized())
    if on_function is not None:
        values = values + on_function
    total, regularizer = (values / unit).sum(), stack.regularizer()
    return total if regularizer is None else total + regularizer, risks.detach()


def target_risks(loss: Loss, score: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
    """Each member's risk (k, t) in each of several targets."""
    own: Any
    own, score, y = loss.apply_offset(score, y)
    values = own.by_target(score, y)
    return (values.mean(-1) if weight is None else (values * weight).sum(-1) / weight.sum(-1)).T


def loss_at(loss: Loss, easier: Any, progress: float) -> Loss:
    """The loss to descend when this share of the steps is done."""
    stage = int(progress / _WARM_UP_SHARE * len(easier))
    return easier[stage] if stage < len(easier) else loss


def penalize_each(penalties: Iterable[nn.Module], weights: Tensor) -> Tensor:
    """Each member's own penalty (k,) of its weights (k, m, ...)."""
    return torch.stack([penalty(own) for penalty, own in zip(penalties, weights, strict=True)])


class MemberPenalties(nn.Module):
    """Maps weights (k, m, ...) to a value (k,), for penalties that differ in strength alone."""

    strengths: Tensor

    def __init__(self, penalties: Sequence[Sum]) -> None:
        super().__init__()
        copies = copy.deepcopy(list(penalties))
        self.each, self.terms = nn.ModuleList(copies), copies[0].terms()
        # One call serves all members unless a term depends on how their weights are arranged.
        self.alike = all(is_built_in(t) and type(t).bind is Penalty.bind for t in self.terms)
        strengths = [[term.strength for term in penalty.terms()] for penalty in penalties]
        self.register_buffer("strengths", torch.tensor(strengths, dtype=torch.float64).T)

    def forward(self, weights: Tensor) -> Tensor:
        if len(weights) == 1 or not self.alike:
            return penalize_each(self.each, weights)
        measures = torch.stack([torch.vmap(term.measure)(weights) for term in self.terms])
        return (self.strengths * measures).sum(0)
