"""The objective of one fit, for any hypothesis."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from predlearn import hypotheses, losses
from predlearn.data.dummies import dense_features, dense_rows
from predlearn.data.features import Features
from predlearn.data.splits import RowStructure
from predlearn.errors import InputError
from predlearn.hypotheses import Hypothesis, Task
from predlearn.linalg.moments import column_moments
from predlearn.losses import Loss
from predlearn.penalties import Batch, Sum
from predlearn.penalties.base import check_forms
from predlearn.penalties.functions import Predictor

#: Entries of the features that a penalty on the function has scored at a time.
_BLOCK_ENTRIES = 2**17


def risk(loss: Loss, score: Tensor, y: Tensor, weight: Tensor | None = None) -> Tensor:
    """The weighted mean loss over the rows; axes before theirs are stacked models."""
    rows = score.shape[:-1] if loss.outputs > 1 else score.shape[: y.ndim]
    if loss.outputs > 1 and len(rows) > 1 and not loss.classifies:
        # A user's loss may well index its outputs as score[:, 0].
        value = loss(score.flatten(0, -2), y.flatten(0, len(rows) - 1))
        value = value.view(rows) if value.shape == (rows.numel(),) else value
    else:
        value = loss(score, y)
    if value.shape != rows:
        raise InputError(
            f"A loss must give one value per row, but {loss} gave the shape {tuple(value.shape)} "
            f"for targets of shape {tuple(y.shape)}."
        )
    return value.mean(-1) if weight is None else (value * weight).sum(-1) / weight.sum(-1)


def penalty_at(hypothesis: Hypothesis, penalty: Sum, batch: Batch | None) -> float:
    """The penalty of a fitted hypothesis, on its weights and on its function at the rows ``batch``.

    That of an ensemble is the mean over its members.
    """
    with torch.no_grad():
        value = float(hypothesis.penalty_value(penalty))
    if batch is None:
        return value
    rows, predictors = torch.arange(len(batch.y)), hypothesis.predictors()
    size = max(1, _BLOCK_ENTRIES // max(32, batch.x[0].numel()))
    for term in function_terms(penalty):
        for index in rows.split(size if term.by_row else len(rows)):
            share = float(batch.weight[index].sum()) / len(predictors)
            for predictor in predictors:
                own = term(partial(_in_blocks, predictor, size), batch.take(index))
                value += share * float(own.detach())
    return value


def function_terms(penalty: Sum) -> list[Any]:
    """The terms that must be measured on the function."""
    return [term for term in penalty.terms() if term.on_function]


def _in_blocks(predictor: Predictor, size: int, x: Tensor) -> Tensor:
    with torch.set_grad_enabled(x.requires_grad):
        return torch.cat([predictor(block).double() for block in x.split(size)])


class HeldOut(NamedTuple):
    """The user's validation rows, encoded like an objective's own. The weights sum to 1."""

    x: Tensor
    y: Tensor
    weight: Tensor


class Objective:
    """``risk(loss, hypothesis(x), y, weight) + penalty(hypothesis)``.

    ``hypothesis`` is a copy of ``template`` that was built on these rows, and is where solvers
    start. ``as_named`` and ``batch`` are its ``Task``'s.
    """

    def __init__(
        self,
        template: Hypothesis,
        loss: Loss,
        penalty: Sum,
        features: Features,
        y: Tensor,
        rows: RowStructure,
        seed: int = 0,
        as_named: bool = False,
        batch: Batch | None = None,
        held_out: HeldOut | None = None,
    ) -> None:
        if losses.FAMILY.describe(loss) is None:
            loss.check_link(y)
        self.template, self.loss, self.penalty = template, loss, penalty.copy()
        self.features, self.y, self.weight, self.rows = features, y, features.weight, rows
        isotropic = all(term.isotropic for term in penalty.terms())
        penalized = bool(penalty.terms())
        self.task = Task(loss, y, self.weight, penalized, seed, isotropic, as_named, batch)
        self.hypothesis, self.held_out = hypotheses.fresh(template), held_out
        #: Where tuning has found parameters near the solution, in the solver's own coordinates.
        self.start: Tensor | None = None
        self._build()
        if self.task.penalized:
            self.penalty.bind(self.hypothesis.layout())
            exact = self.hypothesis.linear_in_parameters
            check_forms(self.penalty, self.hypothesis.penalized().shape if exact else None)

    def _build(self) -> None:
        self.hypothesis.start(self.features, self.task)

    def value(self, hypothesis: Hypothesis) -> float:
        """The objective at a fitted ``hypothesis``."""
        score = hypothesis.eval().scores(self.features.x)
        penalty = penalty_at(hypothesis, self.penalty, self.task.batch)
        with torch.no_grad():
            return float(risk(self.loss, score, self.y, self.weight)) + penalty

    def at(self, penalty: Sum, start: Tensor | None = None) -> Self:
        """The objective with other strengths of its penalty."""
        other = copy.copy(self)
        other.penalty, other.start = penalty, start
        return other

    def of(self, hypothesis: Hypothesis) -> Self:
        """The objective of another hypothesis that has been built on these rows."""
        other = self.at(self.penalty.copy())
        other.hypothesis = hypothesis
        if self.task.penalized:
            other.penalty.bind(hypothesis.layout())
        return other

    def dense(self, purpose: str) -> Self:
        """The objective on dense features, for a ``purpose`` that cannot do with sparse ones."""
        if isinstance(self.features.x, Tensor):
            return self
        features, task, held = dense_features(self.features, purpose), self.task, self.held_out
        if held is not None:
            held = held._replace(x=dense_rows(held.x, features.columns, purpose))
        return type(self)(
            self.template, self.loss, self.penalty, features, self.y, self.rows, task.seed,
            task.as_named, task.batch, held,
        )  # fmt: skip

    def rank_and_edf(
        self, solved: Hypothesis, device: str
    ) -> tuple[int | None, float | Callable[[], float] | None]:
        """The design's rank or a smoother's effective degrees of freedom, where there is one."""
        return None, None

    def unscored_rows(self) -> np.ndarray | None:
        """A mask (n,) of any rows that no other rows predict, and so cannot judge a strength."""
        return None

    def on_rows(self, rows: np.ndarray, penalty: Sum) -> Self:
        """A new objective whose hypothesis knows these rows alone."""
        index = torch.from_numpy(rows)
        x, weight = self.features.x[index], self.weight[index] / self.weight[index].sum()
        mean, deviation = column_moments(x.flatten(1).double(), weight)
        features = replace(self.features, x=x, weight=weight, mean=mean, deviation=deviation)
        task, batch = self.task, self.task.batch
        if batch is not None:
            values = None if batch.values is None else batch.values[index]
            scale = features.input_scale
            batch = replace(batch, x=x, y=batch.y[index], weight=weight, scale=scale, values=values)
        return type(self)(
            self.template, self.loss, penalty, features, self.y[index], self.rows.take(rows),
            task.seed, task.as_named, batch, self.held_out,
        )  # fmt: skip
