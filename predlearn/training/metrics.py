"""What is reported of a split of the rows."""

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torchmetrics import Metric

from predlearn.losses import ClassLoss, Loss
from predlearn.objective import risk

#: A batch may have no weight at all. With this much in each row, its risk is still finite.
LEAST_WEIGHT = 1e-150


class Scoreboard(Metric):
    """The ``loss`` of each of ``k`` models, and its ``accuracy`` or ``rmse``: weighted, in float64.

    The stock metrics take no row weights, and guess whether scores are probabilities.
    """

    full_state_update = False
    sums: Tensor

    def __init__(self, loss: Loss, members: int = 1) -> None:
        super().__init__(compute_with_cache=False)
        self.classifies = loss.classifies
        self.add_state("sums", torch.zeros(4, members, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, loss: Loss, score: Tensor, y: Tensor, weight: Tensor) -> None:
        """Count scores (k, n) or (k, n, c) for targets and weights (k, n)."""
        loss, score, y = loss.apply_offset(score, y)
        comparable = True
        if isinstance(loss, ClassLoss):
            outcome = (loss.targets(loss.decide(score)) == y).double()
        else:
            prediction = loss.inverse_link(score.flatten(0, 1)).unflatten(0, weight.shape)
            prediction, target = (part.reshape(*weight.shape, -1) for part in (prediction, y))
            # Predictions that are not one for each target, such as quantiles, have no rmse.
            comparable = prediction.shape == target.shape
            outcome = (prediction - target).square() if comparable else 0 * weight
        outcome = outcome.reshape(*weight.shape, -1).mean(-1)
        total, mean_loss = weight.sum(-1), risk(loss, score, y, weight.clamp_min(LEAST_WEIGHT))
        sums = [total, mean_loss * total, (outcome * weight).sum(-1), total * comparable]
        self.sums += torch.stack(sums)

    def compute(self) -> dict[str, Tensor]:
        """Each figure (k,), over all batches and processes."""
        loss, outcome = self.sums[1:3] / self.sums[0]
        if self.sums[0].any() and not self.sums[3].any():
            return {"loss": loss}
        other = {"accuracy": outcome} if self.classifies else {"rmse": outcome.sqrt()}
        return {"loss": loss, **other}

    def read(self, prefix: str) -> dict[str, Tensor]:
        """The figures, with ``prefix`` before their names. Counting then starts again."""
        figures = {prefix + name: value.clone() for name, value in self.compute().items()}
        self.reset()
        return figures


def log_figures(module: LightningModule, figures: dict[str, Tensor]) -> None:
    """Log figures that all processes agree on, averaged over the members."""
    means = {name: value.mean() for name, value in figures.items()}
    module.log_dict(means, prog_bar=True, reduce_fx="max", sync_dist=True)
