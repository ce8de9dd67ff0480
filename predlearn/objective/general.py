"""The objective of one fit, for any hypothesis."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from predlearn import hypotheses
from predlearn.data.features import Features
from predlearn.data.splits import RowStructure
from predlearn.errors import InputError
from predlearn.hypotheses import FeatureMap, Hypothesis, Task
from predlearn.linalg.moments import column_moments
from predlearn.losses import Loss
from predlearn.objective.coordinates import linear_objective
from predlearn.objective.linear import LinearObjective
from predlearn.penalties import Sum


def risk(loss: Loss, score: Tensor, y: Tensor, weight: Tensor | None = None) -> Tensor:
    """The weighted mean loss over the last axis of ``y``; leading axes are stacked models."""
    value = loss(score, y)
    if value.shape != y.shape:
        raise InputError(
            f"A loss must give one value per row, but {loss} gave the shape {tuple(value.shape)} "
            f"for targets of shape {tuple(y.shape)}."
        )
    return value.mean(-1) if weight is None else (value * weight).sum(-1) / weight.sum(-1)


class Objective:
    """``risk(loss, hypothesis(x), y, weight) + penalty(hypothesis.penalized())``.

    ``hypothesis`` is a copy of ``template`` that was built on these rows. A solver leaves its
    solution there, on the CPU.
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
        #: Parameters of ``linear()`` near the solution, where tuning has found some.
        self.near: Tensor | None = None
        self._linear: dict[torch.device, LinearObjective] = {}
        if isinstance(self.hypothesis, FeatureMap):
            self._expanded = self.hypothesis.expand_training_rows(features, self.task)
        else:
            self.hypothesis.start(features, self.task)
        if self.task.penalized:
            self.penalty.bind(self.hypothesis.layout())

    def value(self) -> float:
        """The objective at the hypothesis as it stands."""
        score = self.hypothesis.eval().scores(self.features.x)
        with torch.no_grad():
            penalty = self.hypothesis.penalty_value(self.penalty)
            return float(risk(self.loss, score, self.y, self.weight) + penalty)

    def linear(self, device: torch.device) -> LinearObjective:
        """The same problem on a design matrix, for a hypothesis that is a ``FeatureMap``."""
        assert isinstance(self.hypothesis, FeatureMap)
        if device not in self._linear:
            self._linear[device] = linear_objective(
                self.hypothesis, self._expanded.to(device), self.features, self.task, self.penalty
            )
        return self._linear[device].at(self.penalty)

    def on_rows(self, rows: np.ndarray, penalty: Sum) -> "Objective":
        """A new objective whose hypothesis knows these rows alone."""
        index = torch.from_numpy(rows)
        x, weight = self.features.x[index], self.weight[index] / self.weight[index].sum()
        mean, deviation = column_moments(x.flatten(1).double(), weight)
        features = replace(self.features, x=x, weight=weight, mean=mean, deviation=deviation)
        y, structure = self.y[index], self.rows.take(rows)
        return Objective(self.template, self.loss, penalty, features, y, structure, self.task.seed)
