"""The penalties of a stack's members."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from predlearn.penalties import Penalty, Sum
from predlearn.training.jobs import is_built_in


class MemberPenalties(nn.Module):
    """Maps weights (k, m, ...) to a value (k,), for penalties that differ in strength alone."""

    strengths: Tensor

    def __init__(self, penalties: Sequence[Sum]) -> None:
        super().__init__()
        self.each = nn.ModuleList(copy.deepcopy(list(penalties)))
        self.terms = self.each[0].terms()  # type: ignore[operator]
        # One call serves all members unless a term depends on how their weights are arranged.
        self.alike = all(is_built_in(t) and type(t).bind is Penalty.bind for t in self.terms)
        strengths = [[term.strength for term in penalty.terms()] for penalty in penalties]
        self.register_buffer("strengths", torch.tensor(strengths, dtype=torch.float64).T)

    def forward(self, weights: Tensor) -> Tensor:
        if len(weights) == 1 or not self.alike:
            pairs = zip(self.each, weights, strict=True)
            return torch.stack([penalty(own) for penalty, own in pairs])
        measures = torch.stack([torch.vmap(term.measure)(weights) for term in self.terms])
        return (self.strengths * measures).sum(0)
