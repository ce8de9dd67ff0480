"""Networks for tables: the perceptron, the multilayer perceptron and the residual network."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from predlearn.data.encoding import Coding
from predlearn.data.features import Feature, Features
from predlearn.errors import check_choice, check_integer
from predlearn.hypotheses.base import Task
from predlearn.hypotheses.layers import ACTIVATIONS, Blueprint, Layers, ResidualLayers, Unit
from predlearn.hypotheses.recipe import Pace, Recipe, resolve_recipe
from predlearn.hypotheses.table_inputs import TableInputs
from predlearn.hypotheses.trained import Trained, mixed_seed
from predlearn.limits import check_entries
from predlearn.penalties import Layout, Penalty

#: The L1 strength on the scales of the inputs, times the number of rows, at ``selection=1``.
_SELECTION = 0.5


class Network(Trained):
    """The mean score of the members of ``layers``, which see the features through ``inputs``."""

    def make_layers(self, blueprint: Blueprint) -> Layers | Unit:
        """The members at their starting weights."""
        raise NotImplementedError

    def coding(self, penalized: bool) -> Coding:
        return "codes"

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        self.columns, self.inputs = columns, TableInputs(self.settings)
        many = [c for c in columns if c.levels > (self.settings.embed_above or torch.inf)]
        blueprint = Blueprint(
            self._generators(0),
            outputs,
            torch.ones(0),
            len(many),
            0,
            (0, 1),
            self.settings.selection,
        )
        self.layers = self.make_layers(blueprint)

    def build(self, features: Features, task: Task) -> None:
        self.columns, self.inputs = features.columns, TableInputs(self.settings)
        self.inputs.learn(features)
        unit = torch.ones(len(self.inputs.source), dtype=torch.float64)
        if not features.standardize:
            unit[: len(self.inputs.scale)] = 1 / self.inputs.scale
        blueprint = Blueprint(
            self._generators(task.seed),
            task.loss.outputs,
            unit,
            len(self.inputs.embedded),
            len(self.inputs.row_share),
            task.units if self.settings.scale_target else (0.0, 1.0),
            self.settings.selection * _SELECTION / len(features.x),
        )
        self.layers = self.make_layers(blueprint)

    def _generators(self, seed: int) -> list[torch.Generator]:
        members = range(self.settings.members)
        return [torch.Generator().manual_seed(mixed_seed(seed, member)) for member in members]

    def member_scores(self, x: Tensor) -> Tensor:
        """Each member's scores, (k, n) or (k, n, outputs)."""
        inputs = self.inputs(x).to(self.layers.first.weight.dtype)
        return self.layers(inputs.expand(self.layers.members, -1, -1)).squeeze(2)

    def forward(self, x: Tensor) -> Tensor:
        return self.member_scores(x).mean(0)

    def penalized(self) -> Tensor:
        """The weights (m,); of an ensemble, (m, members)."""
        return self.layers.penalized().T.squeeze(1)

    def penalty_value(self, penalty: Penalty) -> Tensor:
        """The mean of the members' penalties, so that a strength means the same for any number."""
        return torch.stack([penalty(weights) for weights in self.layers.penalized()]).mean()

    def layout(self) -> Layout:
        inputs = self.inputs
        sizes = inputs.first_row.diff(append=torch.tensor([len(inputs.row_share)]))
        features = torch.cat([inputs.source, inputs.embedded.repeat_interleave(sizes)])
        places = {source: place for place, source in enumerate({c.source: 0 for c in self.columns})}
        block = torch.tensor([places[column.source] for column in self.columns])[features]
        block = block.repeat_interleave(self.layers.first.bias.shape[2])
        others = self.layers.penalized().shape[1] - len(block)
        return Layout(list(places), torch.nn.functional.pad(block, (0, others), value=-1))

    def settle(self) -> None:
        """After training: give unseen levels the average embedding, and predict in float64."""
        self.layers.set_precision(torch.float64)
        if self.layers.first.table is not None:
            table, starts = self.layers.first.table.data, self.inputs.first_row.tolist()
            for start, end in zip(starts, [*starts[1:], None], strict=True):
                table[:, start] = self.inputs.row_share[start:end] @ table[:, start:end]


class Perceptron(Network):
    """One unit with an affine output: ``offset + amplitude * activation(x @ weight + bias)``."""

    settings = Recipe(schedule="cubic")

    def __init__(self, activation: str = "sigmoid") -> None:
        super().__init__()
        self.activation = check_choice("activation", activation, ACTIVATIONS)

    def make_layers(self, blueprint: Blueprint) -> Unit:
        return Unit(blueprint, self.activation)

    def pace(self, rows: int) -> Pace:
        return Pace(steps=max(1000, rows // 100), batch_size=2048, lr=0.1)


class MLP(Network):
    """``depth`` hidden layers of ``width`` units, which by default follows the table's size.

    ``recipe`` is ``"tabular"``, ``"plain"``, or ``{part: value}`` changes to the tabular one.
    """

    def __init__(
        self,
        width: int | None = None,
        depth: int = 3,
        activation: str = "silu",
        recipe: Any = "tabular",
    ) -> None:
        super().__init__()
        self.width = None if width is None else check_integer("width", width)
        self.depth = check_integer("depth", depth)
        self.activation = check_choice("activation", activation, ACTIVATIONS)
        self.settings = resolve_recipe(recipe)
        self.recipe = recipe

    def build(self, features: Features, task: Task) -> None:
        rows = len(features.x)
        self.width = self.width or (64 if rows < 20_000 else 128 if rows < 200_000 else 256)
        weights = self.settings.members * self.depth * self.width
        check_entries(f"{type(self).__name__} would have weights", weights, self.width)
        # Spelled out, so that a saved model outlives a change of the named recipes.
        self.recipe = asdict(self.settings)
        super().build(features, task)

    def make_layers(self, blueprint: Blueprint) -> Layers:
        return Layers(blueprint, self.width or 1, self.depth - 1, self.activation)

    def pace(self, rows: int) -> Pace:
        return Pace(steps=800, batch_size=256, lr=0.01)


class ResNet(MLP):
    """``depth`` residual blocks of two layers each; the arguments are otherwise ``MLP``'s."""

    def __init__(
        self,
        width: int | None = None,
        depth: int = 2,
        activation: str = "silu",
        recipe: Any = "tabular",
    ) -> None:
        super().__init__(width, depth, activation, recipe)

    def make_layers(self, blueprint: Blueprint) -> Layers:
        return ResidualLayers(blueprint, self.width or 1, 2 * self.depth, self.activation)
