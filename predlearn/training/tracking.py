"""What is remembered of each member while a stack trains."""

import copy
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn

from predlearn.hypotheses.stacks import Stack
from predlearn.training.internals import lerp_all
from predlearn.training.plans import Plan


class Tracker(nn.Module):
    """Keeps each member's curves, its best state, and the epoch in which it was finished.

    A finished member may step on beside the others, but nothing that it does then counts.
    """

    train_curve: Tensor
    validation_curve: Tensor
    #: The validation risks that pick the best state.
    deciding_curve: Tensor
    best_risk: Tensor
    best_epoch: Tensor
    #: The number of epochs that count.
    epochs: Tensor
    finished: Tensor
    diverged: Tensor

    def __init__(self, stack: Stack, plan: Plan, ensembles: list[int]) -> None:
        """``ensembles`` has the number of members of each fit in the stack."""
        super().__init__()
        self.plan, self.ensembles = plan, ensembles
        self.average = _frozen_copy(stack) if plan.recipe.averaging else None
        self.best = _frozen_copy(stack) if plan.validates else None
        members = stack.members
        for name in ("train_curve", "validation_curve", "deciding_curve"):
            self.register_buffer(name, torch.zeros(plan.epochs, members, dtype=torch.float64))
        self.register_buffer("best_risk", torch.full((members,), torch.inf, dtype=torch.float64))
        for name in ("best_epoch", "epochs"):
            self.register_buffer(name, torch.zeros(members, dtype=torch.long))
        for name in ("finished", "diverged"):
            self.register_buffer(name, torch.zeros(members, dtype=torch.bool))
        tables = set(stack.tables())
        #: Tables are not averaged, as that would touch every row at every step.
        self._is_averaged = [parameter not in tables for parameter in stack.parameters()]
        everything = self.average.parameters() if self.average else []
        self._averaged: list[Tensor] = [*compress(everything, self._is_averaged)]

    def after_step(self, parameters: list[Any], step: int) -> None:
        """Move the average towards the ``parameters``."""
        if self._averaged:
            horizon = self.plan.recipe.averaging * self.plan.epochs * self.plan.steps
            ends = list(compress(parameters, self._is_averaged))
            with torch.no_grad():
                lerp_all(self._averaged, ends, 1 / max(1, min(horizon, step / 4)))

    def judged(self, stack: Stack) -> Stack:
        """The weights that would be used if training ended now."""
        if self.average is None:
            return stack
        for own, table in zip(self.average.tables(), stack.tables(), strict=True):
            own.data = table.data
        return self.average

    def after_epoch(
        self, stack: Stack, epoch: int, train: Tensor, held: Tensor | None, balanced: Tensor | None
    ) -> None:
        """Record the members' training risks and, if there are any, their validation risks.

        Where training balances several targets, the ``balanced`` risks pick the best state.
        """
        running = ~self.finished
        self.epochs += running
        self.train_curve[epoch] = train
        sums = [p.detach().reshape(stack.members, -1).sum(1) for p in stack.parameters()]
        self.diverged |= running & ~sum(sums, train).isfinite()
        if held is not None and self.best is not None:
            self.validation_curve[epoch] = held
            held = held if balanced is None else balanced
            if self.plan.pooled:
                ensembles = held.view(-1).split(self.ensembles)
                held = torch.cat([own.mean().expand_as(own) for own in ensembles])
            self.deciding_curve[epoch] = held
            better = running & ((held < self.best_risk) | ~self.best_risk.isfinite())
            self.best_risk = torch.where(better, held, self.best_risk)
            self.best_epoch[better] = epoch
            _copy_members(self.judged(stack), self.best, better)
            self.finished |= epoch - self.best_epoch >= self.plan.patience
        self.finished |= self.diverged

    def restore(self, stack: Stack) -> None:
        """Give ``stack`` the weights that the fit ends with."""
        final = self.best if self.best is not None and self.epochs.any() else self.judged(stack)
        if final is not stack:
            stack.load_state_dict(final.state_dict())


def _frozen_copy(stack: Stack) -> Stack:
    return copy.deepcopy(stack).requires_grad_(False).eval()


@torch.no_grad()
def _copy_members(source: Stack, target: Stack, chosen: Tensor) -> None:
    if chosen.all():
        target.load_state_dict(source.state_dict())
    elif chosen.any():
        for new, old in zip(source.parameters(), target.parameters(), strict=True):
            torch.where(chosen.view(-1, 1, 1), new, old, out=old)
