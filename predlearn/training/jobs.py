"""One objective, made ready for the trainer."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from predlearn.data.splits import RowStructure, Split
from predlearn.hypotheses import FeatureMap, Hypothesis, Supplied, Task
from predlearn.hypotheses.networks import Network
from predlearn.hypotheses.recipe import Budget, Recipe
from predlearn.hypotheses.stacks import Stack
from predlearn.hypotheses.trained import Trained, default_budget, mixed_seed
from predlearn.linear.model import LinearObjective
from predlearn.losses.base import SuppliedLoss
from predlearn.losses.curvature import BlockCurvature
from predlearn.objective import Objective, risk
from predlearn.penalties.base import SuppliedPenalty
from predlearn.training.adapters import SingleMember, Whitened
from predlearn.training.settings import Settings

#: Unless the user counts epochs, training is cut into about this many.
_EPOCHS = 32
_FEWEST_TO_VALIDATE = 30
_MOST_VALIDATION_ROWS = 20_000
#: Past this many entries, a table is encoded batch by batch.
_MOST_ENCODED = 2**28
_FULL_BATCH_ENTRIES = 2**21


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
    recipe: Recipe


class Job:
    """Any hypothesis, trained alone through its own ``forward``."""

    status = "budget"
    stack: Stack
    #: How many of the inputs, the last ones, are rows of an embedding.
    embedded = 0
    #: Applied to the rows of each batch: always, and in training only.
    encode: Callable[[Tensor], Tensor] | None = None
    augment: Callable[[Tensor], Tensor] | None = None

    def __init__(self, objective: Objective, settings: Settings) -> None:
        self.objective, self.null = objective, null_risk(objective.task)
        recipe = recipe_of(objective.hypothesis)
        if settings.validation is not None and not objective.hypothesis.linear_in_parameters:
            recipe = replace(recipe, validation=settings.validation)
        self.width = objective.features.x.shape[1:].numel()
        self.prepare()
        self.splits = _member_splits(objective.rows, recipe, objective.task.seed)
        self.plan = _plan(self.budget(), recipe, self.splits, settings)

    def prepare(self) -> None:
        """Set ``stack``, and what else differs from the defaults."""
        objective, hypothesis = self.objective, self.objective.hypothesis
        if isinstance(hypothesis, Trained):
            hypothesis.choose_augmentation(objective.features, objective.task, objective.rows)
        self.stack = SingleMember(hypothesis)
        self.augment = getattr(hypothesis, "augment", None)

    def budget(self) -> Budget:
        """The default budget."""
        return budget_of(self.objective.hypothesis, len(self.objective.y))

    def inputs(self, dtype: torch.dtype) -> Tensor:
        """The rows from which batches are drawn."""
        return self.objective.features.x

    def finish(self) -> Hypothesis:
        """The hypothesis with the weights of the trained ``stack``."""
        return self.objective.hypothesis

    def kind(self) -> Hashable | None:
        """Jobs of one kind can be trained together, unless it is None."""
        objective = self.objective
        if self.stack.kind() is None or self.encode is not None:
            return None
        # A module of the user's may hold state that its description does not show.
        terms: list[torch.nn.Module] = [objective.loss]
        terms += [term.at(1.0) for term in objective.penalty.terms()]
        names = [repr(term) if is_built_in(term) else id(objective.loss) for term in terms]
        # Padding would move the weights that a penalty sees.
        size = self.stack.penalized().shape[1:] if objective.task.penalized else None
        return self.stack.kind(), self.plan, size, *names


class NetworkJob(Job):
    """A network for tables, whose members are a stack already."""

    def prepare(self) -> None:
        assert isinstance(self.objective.hypothesis, Network)
        self.network = self.objective.hypothesis
        self.stack = self.network.layers
        self.embedded = len(self.network.inputs.embedded)
        self.width = len(self.network.inputs.source) + self.embedded
        if self.width * len(self.objective.y) > _MOST_ENCODED:
            self.encode = self.network.inputs

    def inputs(self, dtype: torch.dtype) -> Tensor:
        x = self.objective.features.x
        if self.encode is not None:
            return x
        blocks = x.split(max(1, 2**20 // self.width))
        return torch.cat([self.network.inputs(block).to(dtype) for block in blocks])

    def finish(self) -> Hypothesis:
        self.network.cpu().finalize()
        return self.network


class LinearJob(Job):
    """A hypothesis that is linear in its parameters."""

    status = "uncertified"
    stack: Whitened
    objective: LinearObjective

    def prepare(self) -> None:
        objective, self.problem = self.objective, self.objective.problem("cpu")
        self.stack = Whitened(objective.hypothesis, self.problem, objective.task.units, self.null)
        self.width = self.problem.design.width

    def budget(self) -> Budget:
        rows = len(self.objective.y)
        batch_size = max(1024, _FULL_BATCH_ENTRIES // max(8, self.width))
        return Budget(max(1600, 40 * rows // batch_size), batch_size, 0.6)

    def inputs(self, dtype: torch.dtype) -> Tensor:
        return self.problem.design.dense() @ self.stack.basis[0]

    def finish(self) -> Hypothesis:
        return self.objective.hypothesis_at(self.problem, self.stack.theta())


def make_job(objective: Objective, settings: Settings) -> Job:
    """The job that suits this objective's hypothesis."""
    if isinstance(objective.hypothesis, FeatureMap):
        return LinearJob(objective, settings)
    return (NetworkJob if isinstance(objective.hypothesis, Network) else Job)(objective, settings)


def recipe_of(hypothesis: Hypothesis) -> Recipe:
    """How ``hypothesis`` asks to be trained."""
    if isinstance(hypothesis, Trained):
        return hypothesis.settings
    return Recipe(schedule="cubic" if hypothesis.linear_in_parameters else "linear")


def budget_of(hypothesis: Hypothesis, rows: int) -> Budget:
    """The budget that ``hypothesis`` asks for."""
    return hypothesis.budget(rows) if isinstance(hypothesis, Trained) else default_budget(rows)


def is_built_in(module: torch.nn.Module) -> bool:
    """Whether ``module`` runs none of the user's code."""
    kinds = [type(part) for part in module.modules()]
    known = all(kind.__module__.startswith(("predlearn.", "torch.nn.")) for kind in kinds)
    return known and not {Supplied, SuppliedLoss, SuppliedPenalty}.intersection(kinds)


def null_risk(task: Task) -> float:
    """The size of the risk before anything is learned, which makes gradients free of units."""
    at_center, nearby = (
        float(risk(task.loss, score, task.y, task.weight))
        for score in (task.constant, task.constant + task.units[1])
    )
    if task.loss.curvature_type is BlockCurvature:
        # Such a loss, as a log-density, need not have a natural zero.
        at_center = nearby - at_center
    usable = [abs(value) for value in (at_center, nearby) if np.isfinite(value) and value]
    return usable[0] if usable else 1.0


def _member_splits(rows: RowStructure, recipe: Recipe, seed: int) -> list[Split]:
    """Each member's training and validation rows. The members take the parts in turn."""
    everything = np.arange(rows.count)
    parts = 0
    if recipe.validation and rows.count >= _FEWEST_TO_VALIDATE:
        parts = max(round(1 / recipe.validation), rows.count // _MOST_VALIDATION_ROWS)
        parts = min(parts, int(rows.units().max()) + 1)
    if parts < 2:
        return [(everything, everything[:0])] * recipe.members
    splits = []
    for member in range(recipe.members):
        if member % parts == 0:
            part = rows.parts(parts, mixed_seed(seed, member))
        # From the last, so that with time a single network is judged on the latest period.
        held = part == parts - 1 - member % parts
        splits.append((everything[~held], everything[held]))
    return splits


def _plan(budget: Budget, recipe: Recipe, splits: list[Split], settings: Settings) -> Plan:
    rows = max(len(train) for train, _ in splits)
    searches = settings.optimizer == "lbfgs"
    batch_size = min(rows, settings.batch_size or (rows if searches else budget.batch_size))
    steps = -(-rows // batch_size)
    epochs = patience = settings.counted_epochs or (_EPOCHS if searches else 0)
    if not epochs:
        steps = max(steps, -(-budget.steps // _EPOCHS))
        epochs = -(-budget.steps // steps)
        patience = max(4, epochs // 2)
    # Smaller batches than the default's are noisier, and need shorter steps.
    shortened = min(1.0, max(0.25, (batch_size / min(rows, budget.batch_size)) ** 0.5))
    lr = settings.lr or (1.0 if searches else budget.lr * shortened)
    return Plan(
        epochs, steps, batch_size, lr, budget.optimizer, patience, len(splits[0][1]) > 0, recipe
    )
