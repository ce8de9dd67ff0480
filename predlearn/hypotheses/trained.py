"""Hypotheses that no exact solver takes, and what they ask of the trainer."""

import numpy as np
from torch import Tensor

from predlearn.data.features import Features
from predlearn.data.splits import RowStructure
from predlearn.hypotheses.base import Hypothesis, Task
from predlearn.hypotheses.recipe import Budget, Recipe


class Trained(Hypothesis):
    """A hypothesis with its own ``settings`` and ``budget`` for gradient descent."""

    settings = Recipe()
    converts_input = True

    def budget(self, rows: int) -> Budget:
        """The default budget of training.

        Parameters
        ----------
        rows : int
            The number of training rows.

        Returns
        -------
        Budget
            The steps, batch size, learning rate and optimizer.
        """
        return default_budget(rows)

    def choose_augmentation(self, features: Features, task: Task, rows: RowStructure) -> None:
        """After ``build``, decide on held-out rows what ``augment`` does.

        Parameters
        ----------
        features : Features
            The encoded training rows.
        task : Task
            The loss and the targets.
        rows : RowStructure
            The classes, groups and times that a split must respect.
        """

    def augment(self, x: Tensor) -> Tensor:
        """Change training rows at random, in ways that keep their targets.

        Parameters
        ----------
        x : Tensor
            A batch of rows.

        Returns
        -------
        Tensor
            A batch of the same shape; by default, ``x`` itself.
        """
        return x


def default_budget(rows: int) -> Budget:
    """A budget for a module of which nothing is known."""
    return Budget(steps=max(1500, rows // 8), batch_size=256, lr=0.01)


def input_moments(features: Features) -> tuple[Tensor, Tensor]:
    """What standardizes ``features.x``: for each column of a table, or each channel of images."""
    if features.x.ndim == 2:
        return features.mean.masked_fill(features.indicator, 0.0), features.scale.clone()
    shape = (features.x.shape[1], -1)
    mean, deviation = features.mean.view(shape), features.deviation.view(shape)
    spread = (deviation.square().mean(1) + mean.var(1, correction=0)).sqrt()
    channels = (-1, *[1] * (features.x.ndim - 2))
    return mean.mean(1).view(channels), spread.masked_fill(spread == 0, 1.0).view(channels)


def mixed_seed(*parts: int) -> int:
    """One seed for several numbers, unrelated to that for any others."""
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0])
