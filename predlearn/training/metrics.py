"""What is reported of a split of the rows."""

import torch
from torch import Tensor
from torchmetrics import Metric

from predlearn.losses import ClassLoss, Loss
from predlearn.objective import risk


def total_loss(loss: Loss, score: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """The risk times the total weight, which may be 0 in a batch."""
    weight = weight.clamp_min(1e-150)
    return risk(loss, score, y, weight) * weight.sum(-1)


class Scoreboard(Metric):
    """The ``loss`` of each of ``k`` models, and its ``accuracy`` or ``rmse``: weighted, in float64.

    The stock metrics take no row weights, and guess whether scores are probabilities.
    """

    full_state_update = False
    sums: Tensor

    def __init__(self, loss: Loss, members: int = 1) -> None:
        super().__init__(compute_with_cache=False)
        self.classifies = isinstance(loss, ClassLoss)
        self.add_state("sums", torch.zeros(3, members, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, loss: Loss, score: Tensor, y: Tensor, weight: Tensor) -> None:
        """Count scores (k, n) or (k, n, c) for targets and weights (k, n)."""
        if isinstance(loss, ClassLoss):
            outcome = (loss.targets(loss.decide(score)) == y).double()
        else:
            outcome = (loss.inverse_link(score) - y).square()
        sums = [weight.sum(-1), total_loss(loss, score, y, weight), (outcome * weight).sum(-1)]
        self.sums += torch.stack(sums)

    def compute(self) -> dict[str, Tensor]:
        """Each figure (k,), over all batches and processes."""
        loss, outcome = self.sums[1:] / self.sums[0]
        other = {"accuracy": outcome} if self.classifies else {"rmse": outcome.sqrt()}
        return {"loss": loss, **other}
