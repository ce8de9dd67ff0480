"""How long a job trains, and on which rows each of its members validates."""

from dataclasses import dataclass

import numpy as np

from predlearn.data.splits import RowStructure, Split
from predlearn.hypotheses.recipe import Budget, Recipe
from predlearn.hypotheses.trained import mixed_seed
from predlearn.training.settings import Settings

#: Unless the user counts epochs, training is cut into about this many.
_EPOCHS = 32
_FEWEST_TO_VALIDATE = 30
_MOST_VALIDATION_ROWS = 10_000
#: With a linear model to fall back on, even so few rows are worth validating on.
_FEWEST_WITH_LINEAR = 16


@dataclass(frozen=True)
class Plan:
    """How a stack is trained: ``epochs`` of ``steps`` steps on ``batch_size`` rows a member."""

    epochs: int
    steps: int
    batch_size: int
    lr: float
    #: The optimizer that the hypothesis asks for, which the user's setting overrides.
    optimizer: str
    #: Epochs without a better validation risk after which a member is finished.
    patience: int
    validates: bool
    #: Whether an ensemble's members pick one epoch together, as each has few rows to judge by.
    pooled: bool
    recipe: Recipe
    as_named: bool
    #: The size of the smallest target's gradients, in units of the null risk.
    least_gradient: float = 1.0


def member_splits(rows: RowStructure, recipe: Recipe, members: range, seed: int) -> list[Split]:
    """Each member's training and validation rows. The members take the parts in turn."""
    everything = np.arange(rows.count)
    parts, share = 0, recipe.validation
    if share and rows.count >= (_FEWEST_WITH_LINEAR if recipe.linear else _FEWEST_TO_VALIDATE):
        parts = max(round(1 / share), rows.count // _MOST_VALIDATION_ROWS)
        parts = min(parts, int(rows.units().max()) + 1)
    if parts < 2:
        return [(everything, everything[:0])] * len(members)
    splits: list[Split] = []
    for member in members:
        if member % parts == 0 or not splits:
            part = rows.parts(parts, mixed_seed(seed, member - member % parts))
        # From the last, so that with time a single network is judged on the latest period.
        held = part == parts - 1 - member % parts
        splits.append((everything[~held], everything[held]))
    return splits


def make_plan(
    budget: Budget, recipe: Recipe, splits: list[Split], settings: Settings, named: bool
) -> Plan:
    """The plan for a hypothesis's ``budget``, under the user's ``settings``."""
    rows = max(len(train) for train, _ in splits)
    searches = settings.searches
    batch_size = min(rows, settings.batch_size or (rows if searches else budget.batch_size))
    steps = -(-rows // batch_size)
    epochs = patience = settings.counted_epochs or (_EPOCHS if searches else 0)
    if budget.checks:
        epochs, steps, patience = budget.checks, budget.steps // budget.checks, budget.checks // 3
    elif not epochs:
        steps = max(steps, -(-budget.steps // _EPOCHS))
        epochs = -(-budget.steps // steps)
        patience = max(4, epochs // 2)
    # Smaller batches than the default's are noisier, and need shorter steps.
    shortened = min(1.0, max(0.25, (batch_size / min(rows, budget.batch_size)) ** 0.5))
    lr = settings.lr or (1.0 if searches else budget.lr * shortened)
    validates = len(splits[0][1]) > 0
    pooled = validates and recipe.adaptive
    return Plan(
        epochs, steps, batch_size, lr, budget.optimizer, patience, validates, pooled, recipe, named
    )
