"""The objective of one fit, for any hypothesis."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from predlearn import hypotheses
from predlearn.data.features import Features
from predlearn.data.splits import RowStructure
from predlearn.errors import InputError
from predlearn.hypotheses import Hypothesis, Task
from predlearn.linalg.moments import column_moments
from predlearn.losses import Loss
from predlearn.penalties import Sum
from predlearn.penalties.base import check_forms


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


class Objective:
    """``risk(loss, hypothesis(x), y, weight) + penalty(hypothesis.penalized())``.

    ``hypothesis`` is a copy of ``template`` that was built on these rows, and is where solvers
    start.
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
    ) -> None:
        loss.check_link(y)
        self.template, self.loss, self.penalty = template, loss, penalty.copy()
        self.features, self.y, self.weight, self.rows = features, y, features.weight, rows
        isotropic = all(term.isotropic for term in penalty.terms())
        self.task = Task(loss, y, self.weight, bool(penalty.terms()), seed, isotropic)
        self.hypothesis = hypotheses.fresh(template)
        #: Where tuning has found parameters near the solution, in the solver's own coordinates.
        self.start: Tensor | None = None
        self._build()
        if self.task.penalized:
            self.penalty.bind(self.hypothesis.layout())
            if self.hypothesis.linear_in_parameters:
                check_forms(self.penalty, self.hypothesis.penalized().shape)

    def _build(self) -> None:
        self.hypothesis.start(self.features, self.task)

    def value(self, hypothesis: Hypothesis) -> float:
        """The objective at a fitted ``hypothesis``."""
        score = hypothesis.eval().scores(self.features.x)
        with torch.no_grad():
            penalty = hypothesis.penalty_value(self.penalty)
            return float(risk(self.loss, score, self.y, self.weight) + penalty)

    def at(self, penalty: Sum, start: Tensor | None = None) -> Self:
        """The objective with other strengths of its penalty."""
        other = copy.copy(self)
        other.penalty, other.start = penalty, start
        return other

    def rank_and_edf(self, solved: Hypothesis, device: str) -> tuple[int | None, float | None]:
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
        y, structure = self.y[index], self.rows.take(rows)
        return type(self)(self.template, self.loss, penalty, features, y, structure, self.task.seed)
