"""What all networks for tables share, and the simplest of them, the perceptron."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from predlearn.data.encoding import Coding
from predlearn.data.features import Feature, Features, SparseColumns, blocks_by_source
from predlearn.errors import check_choice
from predlearn.hypotheses.base import Task
from predlearn.hypotheses.far_values import Bulk
from predlearn.hypotheses.layers import ACTIVATIONS, Blueprint, Layers, Unit
from predlearn.hypotheses.linear_part import LinearPart
from predlearn.hypotheses.recipe import Budget, Recipe
from predlearn.hypotheses.sparse_inputs import SparseInputs
from predlearn.hypotheses.table_inputs import TableInputs
from predlearn.hypotheses.trained import Trained, mixed_seed
from predlearn.limits import check_entries
from predlearn.penalties import Layout, Penalty
from predlearn.penalties.functions import Predictor

#: The L1 strength on the features' scales, times the number of rows, at ``selection=1``.
_SELECTION = 0.5
#: Muon soon overwrites small starting weights, and large ones would linger as noise.
_MUON_FIRST_GAIN = 0.1


class Network(Trained):
    """The mean score of the members of ``layers``, which see the features through ``inputs``."""

    optional_tensors = ("linear.",)
    dropout = 0.0

    def _make_layers(self, blueprint: Blueprint) -> Layers | Unit:
        """The members at their starting weights."""
        raise NotImplementedError

    def coding(self, penalized: bool) -> Coding:
        return "codes"

    def _learn_inputs(self, features: Features, bulk: Bulk) -> None:
        """Build ``inputs``. Far values squash a column's z-score, so bins make up for it."""
        self.inputs.learn(features, bulk)
        self._notes = bulk.notes(features)

    @property
    def sparse(self) -> bool:
        """Whether it was built on sparse input."""
        return isinstance(self.columns, SparseColumns)

    def _take_columns(self, columns: Sequence[Feature]) -> None:
        self.columns = columns
        self.inputs: TableInputs = (SparseInputs if self.sparse else TableInputs)(self.settings)
        self.linear = LinearPart()

    def allocate(self, columns: Sequence[Feature], outputs: int) -> None:
        self._take_columns(columns)
        above = self.settings.embed_above or torch.inf
        lookups = 1 if self.sparse else sum(column.levels > above for column in columns)
        generators, none, selection = self._generators(0), torch.zeros(0), self.settings.selection
        blueprint = Blueprint(
            generators, outputs, none, none, lookups, selection=selection, dropout=self.dropout
        )
        self.layers = self._make_layers(blueprint)

    def _settings_for(self, task: Task) -> Recipe:
        """The recipe without the parts that do not suit the task, unless the user lists them."""
        spec = getattr(self, "recipe", None)
        # Bins could rise between the rows at which a penalty on the function looks.
        off: dict[str, Any] = {} if task.batch is None else {"bins": 0}
        if task.penalized:
            # Muon's steps are as long for the penalty alone, which then drives all weights to 0.
            off["muon"] = False
        named = spec if isinstance(spec, Mapping) else {}
        settings = replace(self.settings, **{p: v for p, v in off.items() if p not in named})
        return settings.as_named(spec) if task.as_named else settings

    def build(self, features: Features, task: Task) -> None:
        self.settings = self._settings_for(task)
        self._take_columns(features.columns)
        features = self.inputs.dense_part(features)
        self._bulk = Bulk.of(features)
        self._learn_inputs(features, self._bulk)
        unit = torch.ones(len(self.inputs.source), dtype=torch.float64)
        if not features.standardize:
            unit[: len(self.inputs.scale)] = 1 / self.inputs.scale
        # Where training runs as named, only a recipe that says so scales the target.
        units = task.loss.output_units(task.y, task.weight) if task.as_named else task.units
        self._blueprint = Blueprint(
            [],
            task.loss.outputs,
            self.inputs.source,
            unit,
            self.inputs.lookups,
            max(self.inputs.lookups, len(self.inputs.row_source)),
            units if self.settings.scale_target else None,
            self.settings.selection * _SELECTION / len(features.x),
            _MUON_FIRST_GAIN if self.settings.muon else 1.0,
            self.dropout,
        )
        self._start_layers(task.seed)

    def _start_layers(self, seed: int, first: int = 0) -> None:
        generators = self._generators(seed, first)
        rows = len(generators) * self._blueprint.embedding_rows
        check_entries("The first layer would have weights", rows, getattr(self, "width", 1))
        self.layers = self._make_layers(replace(self._blueprint, generators=generators))

    def _generators(self, seed: int, first: int = 0) -> list[torch.Generator]:
        members = range(first, first + self.settings.members)
        return [torch.Generator().manual_seed(mixed_seed(seed, member)) for member in members]

    def new_linear_part(self, features: Features) -> LinearPart:
        """The columns of a linear model for the rows that this network was built on.

        Parameters
        ----------
        features : Features
            Those rows.

        Returns
        -------
        LinearPart
            What the solver fits, and then sets as ``linear``.
        """
        return LinearPart.of(features, self._bulk)

    def member_scores(self, x: Tensor) -> Tensor:
        """The scores of each of the ensemble's k members.

        Parameters
        ----------
        x : Tensor
            Encoded features (n, d), in the user's units.

        Returns
        -------
        Tensor
            (k, n) or (k, n, outputs).
        """
        inputs = self.inputs(self.linear.within_range(x)).to(self.layers.first.weight.dtype)
        scores = self.layers(inputs.expand(self.layers.members, -1, -1))
        return self.linear(x, scores).squeeze(2)

    def forward(self, x: Tensor) -> Tensor:
        return self.member_scores(x).mean(0)

    def predictors(self) -> list[Predictor]:
        return [partial(self._one_member, member) for member in range(self.layers.members)]

    def _one_member(self, member: int, x: Tensor) -> Tensor:
        scores = self.layers.member_scores(member, self.inputs(self.linear.within_range(x)))
        return self.linear(x, scores).squeeze(1)

    def penalized(self) -> Tensor:
        """The weights (m,); of an ensemble, (m, members)."""
        return self.layers.penalized().T.squeeze(1)

    def penalty_value(self, penalty: Penalty) -> Tensor:
        """The mean of the members' penalties, so that a strength means the same for any number."""
        return torch.stack([penalty(weights) for weights in self.layers.penalized()]).mean()

    def layout(self) -> Layout:
        features = torch.cat([self.inputs.source, self.inputs.row_source])
        names, block = blocks_by_source(self.columns)
        block = block[features].repeat_interleave(self.layers.first.bias.shape[2])
        others = self.layers.penalized().shape[1] - len(block)
        return Layout(names, torch.nn.functional.pad(block, (0, others), value=-1))

    def finalize(self) -> None:
        """After training: give unseen levels the average embedding, and predict in float64."""
        self.layers.set_precision(torch.float64)
        self.layers.first.absorb_input_gates()
        if self.layers.first.table is not None and not self.sparse:
            table, starts = self.layers.first.table.data, self.inputs.first_row.tolist()
            for start, end in zip(starts, [*starts[1:], None], strict=True):
                table[:, start] = self.inputs.row_share[start:end] @ table[:, start:end]


class Perceptron(Network):
    """One unit with an affine output: ``offset + amplitude * activation(x @ weight + bias)``.

    Its name is ``"perceptron"``. It serves targets in any units, and trains on all rows.

    Parameters
    ----------
    activation : {"identity", "relu", "sigmoid", "tanh", "silu", "gelu"}, default="sigmoid"
        With ``"identity"`` it is the linear model.

    Examples
    --------
    >>> import predlearn as pr
    >>> model = pr.ERM(pr.hypotheses.Perceptron("tanh"))
    >>> model.hypothesis
    Perceptron(activation='tanh')
    """

    settings = Recipe(schedule="cubic")
    layers: Unit

    def __init__(self, activation: str = "sigmoid") -> None:
        super().__init__()
        self.activation = check_choice("activation", activation, ACTIVATIONS)

    def _make_layers(self, blueprint: Blueprint) -> Unit:
        return Unit(blueprint, self.activation)

    def _learn_inputs(self, features: Features, bulk: Bulk) -> None:
        # With bins it would no longer be one unit on the features. But a unit that levels off
        # can take the huge z-scores that far values have on the scale of the others.
        bounded = self.activation in ("sigmoid", "tanh")
        self._notes = bulk.notes(features, set_apart=bounded)
        if bounded:
            deviation = torch.where(bulk.has_far, bulk.scale, features.deviation)
            features = replace(features, mean=bulk.mean, deviation=deviation)
        self.inputs.learn(features, Bulk.whole(features))

    def build(self, features: Features, task: Task) -> None:
        super().build(features, task)
        if self.activation in ("relu", "silu", "gelu"):
            # These activations curve upwards, and descent cannot turn them over.
            rows = slice(None, None, max(1, features.x.numel() // 2**22))
            self.layers.negate(_target_curvature(self.inputs(features.x[rows]), task, rows) < 0)

    def budget(self, rows: int) -> Budget:
        return Budget(steps=max(1000, rows // 100), batch_size=2048, lr=0.1)


def _target_curvature(inputs: Tensor, task: Task, rows: slice) -> Tensor:
    """For each output, how the target curves along the direction in which it rises fastest."""
    weight = task.weight[rows].unsqueeze(1) / task.weight[rows].sum()
    slope = task.loss.value_and_slope(task.constant[rows], task.y[rows])[1]
    residual = -slope.reshape(len(weight), -1)
    residual = residual - (weight * residual).sum(0)
    along = inputs @ (inputs.T @ (weight * residual))
    slope = (weight * along * residual).sum(0) / (weight * along.square()).sum(0)
    return (weight * along.square() * (residual - slope * along)).sum(0)
