"""One objective, made ready for the trainer."""

import copy
import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from predlearn.hypotheses import FeatureMap, Hypothesis, Supplied, Task
from predlearn.hypotheses.networks import Network
from predlearn.hypotheses.recipe import Budget, Recipe
from predlearn.hypotheses.stacks import Stack
from predlearn.hypotheses.trained import Trained, default_budget
from predlearn.linalg.sparse import Sparse
from predlearn.linalg.threads import slices
from predlearn.linear.model import LinearObjective
from predlearn.losses.base import SuppliedLoss
from predlearn.losses.curvature import BlockCurvature
from predlearn.objective import Objective, function_terms, risk
from predlearn.penalties import Gradient
from predlearn.penalties.base import SuppliedPenalty
from predlearn.training.adapters import (
    MOST_WHITENED,
    LinearStack,
    SingleMember,
    named_basis,
    whitening,
)
from predlearn.training.functions import FunctionTerms, gradient_gram
from predlearn.training.plans import make_plan, member_splits
from predlearn.training.settings import Settings

#: Past this many entries, a table is encoded batch by batch.
_MOST_ENCODED = 2**28
_BLOCK_ENTRIES = 2**17
_FULL_BATCH_ENTRIES = 2**21
#: A penalty that is no mean over rows, such as a gap between groups, is biased in small batches.
_FUNCTION_BATCH = 2048
#: Under a penalty, a recipe balances targets only if their null risks differ more than this.
_MOST_UNEVEN = 100
#: Adam's eps follows the smallest gradients only so far, as their squares underflow in float32.
_LEAST_GRADIENT = 1e-13


class Job:
    """Any hypothesis, trained alone through its own ``forward``."""

    status = "budget"
    stack: Stack
    #: How many of the inputs, the last ones, are rows of an embedding.
    embedded = 0
    #: Whether every batch has the same shape, as a CUDA graph needs.
    replayable = True
    #: Applied to the rows of each batch: always, and in training only.
    encode: Callable[[Tensor], Tensor] | None = None
    augment: Callable[[Tensor], Tensor] | None = None

    def __init__(self, objective: Objective, settings: Settings) -> None:
        task, recipe = objective.task, recipe_of(objective.hypothesis, objective.task.as_named)
        self.objective, self.null = objective, null_risk(task)
        self.balance, least = balancing(task, objective.hypothesis)
        if settings.validation is not None and not objective.hypothesis.linear_in_parameters:
            recipe = replace(recipe, validation=settings.validation)
        if settings.schedule is not None:
            named = settings.schedule if isinstance(settings.schedule, str) else "constant"
            recipe = replace(recipe, schedule=named)
        self.width = objective.features.x.shape[1:].numel()
        #: The penalties that each step measures on the function.
        self.terms = function_terms(objective.penalty)
        self.prepare()
        self.settings, self.recipe, self.least_gradient = settings, recipe, least
        self._schedule(range(recipe.members), self.budget())

    def _schedule(self, members: range, budget: Budget) -> None:
        """Set ``members``, their ``splits`` and the ``plan``."""
        objective, task, self.members = self.objective, self.objective.task, members
        if objective.held_out is None:
            self.splits = member_splits(objective.rows, self.recipe, members, task.seed)
        else:
            rows, held = len(objective.y), len(objective.held_out.y)
            self.splits = [(np.arange(rows), rows + np.arange(held))] * len(members)
        if objective.features.x.ndim == 2 and not all(term.by_row for term in self.terms):
            budget = replace(budget, batch_size=max(budget.batch_size, _FUNCTION_BATCH))
        plan = make_plan(budget, self.recipe, self.splits, self.settings, task.as_named)
        self.plan = replace(plan, least_gradient=self.least_gradient)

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
        """The rows from which batches are drawn: the training rows, then any of the user's own."""
        x, held = self.objective.features.x, self.objective.held_out
        return x if held is None else torch.cat([x, held.x])

    def further_data(self) -> list[np.ndarray]:
        """What identifies the rows, if ``inputs`` does not."""
        return []

    def function_terms(self) -> FunctionTerms | None:
        """What measures ``terms`` on the weights that are being trained."""
        terms = copy.deepcopy(self.terms)
        return FunctionTerms(terms, self.objective.hypothesis) if terms else None

    def notes(self) -> list[str]:
        """What the result should say of how the objective was descended."""
        if self.balance is None or not self.objective.task.penalized:
            return []
        return [
            "The targets differ widely in size, so training weighed each by its own risk. The "
            "penalty is in the units of the largest; rescale y to have it act on all alike."
        ]

    def finish(self) -> Hypothesis:
        """The hypothesis with the weights of the trained ``stack``."""
        return self.objective.hypothesis

    def kind(self) -> Hashable | None:
        """Jobs of one kind can be trained together, unless it is None."""
        objective = self.objective
        if self.stack.kind() is None or self.encode is not None or self.terms:
            return None
        # A module of the user's may hold state that its description does not show.
        terms: list[torch.nn.Module] = [objective.loss]
        terms += [term.at(1.0) for term in objective.penalty.terms()]
        names = [repr(term) if is_built_in(term) else id(objective.loss) for term in terms]
        # Padding would move the weights that a penalty sees.
        size = self.stack.penalized().shape[1:] if objective.task.penalized else None
        # An offset shows in no description.
        targets: Any = type(objective.loss), objective.y.shape[1:], self.balance is None
        # Dropout's masks follow the seed of a stack's first job.
        masks = getattr(objective.hypothesis, "dropout", 0) and objective.task.seed
        return self.stack.kind(), self.plan, size, targets, masks, tuple(names)


class NetworkJob(Job):
    """A network for tables, whose members are a stack already."""

    def prepare(self) -> None:
        assert isinstance(self.objective.hypothesis, Network)
        self.network = self.objective.hypothesis
        self._take(self.network)
        self.embedded = len(self.network.inputs.embedded)
        self.width = len(self.network.inputs.source) + self.embedded
        if self.width * len(self.objective.y) > _MOST_ENCODED:
            self.encode = self.network.inputs
        #: Shared with the jobs that ``for_round`` makes, so that the rows are encoded once.
        self._encoded: dict[torch.dtype, Tensor] = {}

    def _take(self, network: Network) -> None:
        self.network, self.stack = network, network.layers
        if network.settings.muon:
            network.layers.first.add_input_gates()

    def for_round(self, network: Network, members: range, budget: Budget, decay: float) -> Self:
        """The job of training another ``network`` with the same inputs, from the start."""
        job = copy.copy(self)
        job.objective, job.recipe = self.objective.of(network), replace(self.recipe, decay=decay)
        job.terms = function_terms(job.objective.penalty)
        job._take(network)
        job._schedule(members, budget)
        return job

    def inputs(self, dtype: torch.dtype) -> Tensor:
        if self.encode is not None:
            return super().inputs(dtype)
        if dtype not in self._encoded:
            x = super().inputs(dtype)
            encoded = self._encoded[dtype] = torch.empty(len(x), self.width, dtype=dtype)
            for rows in slices(len(x), max(1, _BLOCK_ENTRIES // self.width)):
                encoded[rows] = self.network.inputs(x[rows])
        return self._encoded[dtype]

    def finish(self) -> Hypothesis:
        # What validation decides next must not see dropout.
        self.network.cpu().eval().finalize()
        return self.network


class SparseNetworkJob(NetworkJob):
    """A network on sparse input. Batches are drawn from the rows' numbers, and then looked up."""

    replayable = False

    def prepare(self) -> None:
        super().prepare()
        x, held = self.objective.features.x, self.objective.held_out
        parts: list[Any] = [x] if held is None else [x, held.x]
        rows = x if held is None else Sparse(sparse.vstack([part.csr for part in parts], "csr"))
        self.encode, self._count = self.network.inputs(rows).take, len(rows)

    def inputs(self, dtype: torch.dtype) -> Tensor:
        return torch.arange(self._count).unsqueeze(1)

    def further_data(self) -> list[np.ndarray]:
        held = self.objective.held_out
        parts: list[Any] = [self.objective.features.x, *([] if held is None else [held.x])]
        return [array for part in parts for array in part.arrays()]


class LinearJob(Job):
    """A hypothesis that is linear in its parameters."""

    status = "uncertified"
    stack: LinearStack
    objective: LinearObjective

    def notes(self) -> list[str]:
        return []

    def prepare(self) -> None:
        objective, hypothesis, task = self.objective, self.objective.hypothesis, self.objective.task
        self.problem = objective.whole_problem() if task.as_named else objective.problem("cpu")
        self.width, (center, scale) = self.problem.design.width, task.units
        if not (hypothesis.intercept or task.as_named):
            center, scale = 0 * center, scale + center.abs()
        gradient = self._gradient_form()
        if task.as_named:
            basis = named_basis(hypothesis, self.problem, objective.features.standardize)
        else:
            further = self._half_hessian(center) + (0.0 if gradient is None else gradient)
            basis = whitening(self.problem, float(scale.max()), self.null, further)
        form = None if gradient is None else gradient / self.null
        units = torch.stack([center, scale])
        self.stack = LinearStack(hypothesis, self.problem, units, basis, form)

    def _gradient_form(self) -> Tensor | None:
        """Take ``gradient`` out of ``terms``: as a quadratic form (p, p) it is far cheaper."""
        strength = sum(term.strength for term in self.terms if type(term) is Gradient)
        self.terms = [term for term in self.terms if type(term) is not Gradient]
        if not strength or (batch := self.objective.task.batch) is None:
            return None
        lifted = self._lift()[1:]
        return strength * lifted.T @ gradient_gram(self.objective.hypothesis, batch) @ lifted

    def _half_hessian(self, center: Tensor) -> Tensor | float:
        """How the other ``terms`` curve (p, p) in the first output, at the constant ``center``."""
        terms, batch = self.function_terms(), self.objective.task.batch
        if terms is None or batch is None or self.width > MOST_WHITENED:
            return 0.0
        index = torch.arange(0, len(batch.y), 1 + len(batch.y) // self.budget().batch_size)
        start = self.problem.zeros()
        start[0] = center

        def value(first: Tensor) -> Tensor:
            [predictor] = terms.predictors(torch.cat([first, start[:, 1:]], dim=1))
            return sum(term(predictor, batch.take(index)) for term in terms.terms)  # type: ignore[return-value]

        hessian = torch.zeros(self.width, self.width, dtype=torch.float64)
        # It only shortens the steps, so a penalty without second derivatives does without it.
        with suppress(RuntimeError):
            hessian = torch.autograd.functional.hessian(value, start[:, :1]).view_as(hessian)
        values, vectors = torch.linalg.eigh(hessian.nan_to_num(0.0, 0.0, 0.0))
        return (vectors * values.abs() / 2) @ vectors.T

    def function_terms(self) -> FunctionTerms | None:
        # A copy, as it moves to the training device.
        terms, hypothesis = self.terms, self.objective.hypothesis
        return FunctionTerms(*copy.deepcopy((terms, hypothesis)), self._lift()) if terms else None

    def _lift(self) -> Tensor:
        """The matrix from the design's parameters to the hypothesis's."""
        return self.problem.coordinates.lift(torch.eye(self.width, dtype=torch.float64))

    def budget(self) -> Budget:
        rows = len(self.objective.y)
        batch_size = max(1024, _FULL_BATCH_ENTRIES // max(8, self.width))
        return Budget(max(1600, 40 * rows // batch_size), batch_size, 0.6)

    def inputs(self, dtype: torch.dtype) -> Tensor:
        basis, held = self.stack.basis[0], self.objective.held_out
        rows = self.problem.design.dense() @ basis
        if held is None:
            return rows
        lifted = self.problem.coordinates.lift(basis)
        return torch.cat([rows, self.objective.hypothesis.scores_at(lifted, held.x)])

    def finish(self) -> Hypothesis:
        return self.objective.hypothesis_at(self.problem, self.stack.theta().detach())


def make_job(objective: Objective, settings: Settings) -> Job:
    """The job that suits this objective's hypothesis."""
    if isinstance(objective.hypothesis, FeatureMap):
        return LinearJob(objective.dense("Training a linear model by gradient descent"), settings)
    if isinstance(objective.hypothesis, Network):
        kind = SparseNetworkJob if objective.hypothesis.sparse else NetworkJob
        return kind(objective, settings)
    return Job(objective, settings)


def recipe_of(hypothesis: Hypothesis, as_named: bool) -> Recipe:
    """How ``hypothesis`` asks to be trained."""
    recipe = Recipe(schedule="cubic" if hypothesis.linear_in_parameters else "linear")
    if isinstance(hypothesis, Trained):
        recipe = hypothesis.settings
    return recipe.as_named(getattr(hypothesis, "recipe", None)) if as_named else recipe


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
    if task.as_named:
        return 1.0
    at_center, nearby = (
        float(risk(task.loss, score, task.y, task.weight))
        for score in (task.constant, task.constant + task.units[1])
    )
    if task.loss.curvature_type is BlockCurvature:
        # Such a loss, as a log-density, need not have a natural zero.
        at_center = nearby - at_center
    usable = [abs(value) for value in (at_center, nearby) if np.isfinite(value) and value]
    return usable[0] if usable else 1.0


def balancing(task: Task, hypothesis: Hypothesis) -> tuple[Tensor | None, float]:
    """Factors (t,) that give several numeric targets equal null risks; and ``least_gradient``.

    The largest target would otherwise decide the shared weights alone. But the factors move a
    penalized minimum, which only a recipe may do, and only for targets of very different sizes.
    """
    loss, parts = task.loss.apply_offset(task.constant, task.y)[0], task.loss.output_losses()
    if task.as_named or not hasattr(loss, "by_target") or loss.classifies:
        return None, 1.0
    targets = task.loss.output_targets(task.y)[0].unbind(1)
    each = [Task(part, y, task.weight) for part, y in zip(parts, targets, strict=True)]
    nulls = task.weight.new_tensor([null_risk(own) for own in each])
    factors, uneven = nulls.mean() / nulls, nulls.max() > _MOST_UNEVEN * nulls.min()
    by_recipe = uneven and hasattr(hypothesis, "recipe")
    if hypothesis.linear_in_parameters or not task.penalized or by_recipe:
        return factors, 1.0
    # In coarse steps, so that the folds of one table can be stacked.
    return None, max(_LEAST_GRADIENT, 1e-3 ** round(math.log(factors.max(), 1e3)))
