"""Networks for tables: the perceptron, the multilayer perceptron and the residual network."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from predlearn.data.encoding import Coding
from predlearn.data.features import Feature, Features
from predlearn.errors import check_choice, check_integer
from predlearn.hypotheses.base import Task
from predlearn.hypotheses.far_values import Bulk
from predlearn.hypotheses.layers import ACTIVATIONS, Blueprint, Layers, ResidualLayers, Unit
from predlearn.hypotheses.linear import blocks_by_source
from predlearn.hypotheses.recipe import Budget, Recipe, resolve_recipe
from predlearn.hypotheses.table_inputs import TableInputs
from predlearn.hypotheses.trained import Trained, mixed_seed
from predlearn.limits import check_entries
from predlearn.penalties import Layout, Penalty
from predlearn.penalties.functions import Predictor

#: The L1 strength on the features' scales, times the number of rows, at ``selection=1``.
_SELECTION = 0.5


class Network(Trained):
    """The mean score of the members of ``layers``, which see the features through ``inputs``."""

    def _make_layers(self, blueprint: Blueprint) -> Layers | Unit:
        """The members at their starting weights."""
        raise NotImplementedError

    def coding(self, penalized: bool) -> Coding:
        return "codes"

    def _learn_inputs(self, features: Features, bulk: Bulk) -> None:
        """Build ``inputs``. Far values squash a column's z-score, so bins make up for it."""
        self.inputs.learn(features, bulk)
        self._notes = bulk.notes(features)

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        self.columns, self.inputs = columns, TableInputs(self.settings)
        many = [c for c in columns if c.levels > (self.settings.embed_above or torch.inf)]
        generators, none, selection = self._generators(0), torch.zeros(0), self.settings.selection
        blueprint = Blueprint(generators, outputs, none, none, len(many), selection=selection)
        self.layers = self._make_layers(blueprint)

    def build(self, features: Features, task: Task) -> None:
        if task.as_named:
            self.settings = self.settings.as_named(getattr(self, "recipe", None))
        named = getattr(self, "recipe", None)
        if task.batch is not None and not (isinstance(named, Mapping) and "bins" in named):
            # Bins could rise between the rows at which a penalty on the function looks.
            self.settings = replace(self.settings, bins=0)
        self.columns, self.inputs = features.columns, TableInputs(self.settings)
        self._learn_inputs(features, Bulk.of(features))
        unit = torch.ones(len(self.inputs.source), dtype=torch.float64)
        if not features.standardize:
            unit[: len(self.inputs.scale)] = 1 / self.inputs.scale
        # Where training runs as named, only a recipe that says so scales the target.
        units = task.loss.output_units(task.y, task.weight) if task.as_named else task.units
        blueprint = Blueprint(
            self._generators(task.seed),
            task.loss.outputs,
            self.inputs.source,
            unit,
            len(self.inputs.embedded),
            len(self.inputs.row_share),
            units if self.settings.scale_target else None,
            self.settings.selection * _SELECTION / len(features.x),
        )
        self.layers = self._make_layers(blueprint)

    def _generators(self, seed: int) -> list[torch.Generator]:
        members = range(self.settings.members)
        return [torch.Generator().manual_seed(mixed_seed(seed, member)) for member in members]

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
        inputs = self.inputs(x).to(self.layers.first.weight.dtype)
        return self.layers(inputs.expand(self.layers.members, -1, -1)).squeeze(2)

    def forward(self, x: Tensor) -> Tensor:
        return self.member_scores(x).mean(0)

    def predictors(self) -> list[Predictor]:
        return [partial(self._one_member, member) for member in range(self.layers.members)]

    def _one_member(self, member: int, x: Tensor) -> Tensor:
        return self.layers.member_scores(member, self.inputs(x)).squeeze(1)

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
        names, block = blocks_by_source(self.columns)
        block = block[features].repeat_interleave(self.layers.first.bias.shape[2])
        others = self.layers.penalized().shape[1] - len(block)
        return Layout(names, torch.nn.functional.pad(block, (0, others), value=-1))

    def finalize(self) -> None:
        """After training: give unseen levels the average embedding, and predict in float64."""
        self.layers.set_precision(torch.float64)
        if self.layers.first.table is not None:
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


class _Size(NamedTuple):
    """The defaults for tables of fewer than ``rows`` rows."""

    rows: float
    width: int
    blocks: int
    activation: str
    lr: float


# Few rows support only smooth functions; many can place the kinks of a ReLU.
_SIZES = (
    _Size(2_000, 48, 1, "silu", 0.014),
    _Size(20_000, 48, 1, "relu", 0.02),
    _Size(200_000, 96, 2, "relu", 0.02),
    _Size(math.inf, 192, 2, "relu", 0.02),
)


def _size_for(rows: int) -> _Size:
    return next(size for size in _SIZES if rows < size.rows)


class MLP(Network):
    """A multilayer perceptron, of hidden layers ``activation(h @ weight + bias)``.

    Its name is ``"mlp"``. By default its score is the mean over an ensemble of eight.

    Parameters
    ----------
    width : int, optional
        The units of each layer. By default 48 under 20,000 training rows, 96 under 200,000, and 192
        beyond.
    depth : int, optional
        The hidden layers. By default 2 under 20,000 training rows, and otherwise 3.
    activation : {"identity", "relu", "sigmoid", "tanh", "silu", "gelu"}, optional
        By default ``"silu"`` under 2,000 training rows, and otherwise ``"relu"``.
    recipe : {"tabular", "plain"} or dict, default="tabular"
        The encodings, ensemble and regularization. ``{part: value}`` changes parts of the tabular
        recipe; the manual's page on networks lists them.

    Examples
    --------
    >>> import predlearn as pr
    >>> model = pr.ERM(pr.hypotheses.MLP(width=64, depth=3, recipe="plain"), "logistic")
    >>> model.hypothesis
    MLP(width=64, depth=3, activation=None, recipe='plain')
    """

    #: How far the default depth exceeds the default number of residual blocks.
    _extra_depth = 1

    def __init__(
        self,
        width: int | None = None,
        depth: int | None = None,
        activation: str | None = None,
        recipe: Any = "tabular",
    ) -> None:
        super().__init__()
        self.width = None if width is None else check_integer("width", width)
        self.depth = None if depth is None else check_integer("depth", depth)
        self.activation = activation and check_choice("activation", activation, ACTIVATIONS)
        self.settings = resolve_recipe(recipe)
        self.recipe = recipe

    def build(self, features: Features, task: Task) -> None:
        size = _size_for(len(features.x))
        self.width = self.width or size.width
        self.depth = self.depth or size.blocks + self._extra_depth
        self.activation = self.activation or size.activation
        super().build(features, task)
        # Spelled out, so that a saved model outlives a change of the named recipes.
        self.recipe = asdict(self.settings)

    def _make_layers(self, blueprint: Blueprint) -> Layers:
        assert self.width and self.depth and self.activation
        return Layers(blueprint, self.width, self.depth - 1, self.activation)

    def _generators(self, seed: int) -> list[torch.Generator]:
        # Narrow layers still cost a module each.
        width = max(256, self.width or 1)
        rows = self.settings.members * (self.depth or 1) * width
        check_entries(f"{type(self).__name__} would have weights", rows, width)
        return super()._generators(seed)

    def budget(self, rows: int) -> Budget:
        # In coarse steps, so that the folds of one table get the same budget and can be stacked.
        root = 2 ** (round(2 * math.log2(rows)) / 4)
        batch_size = min(1024, max(64, 2 ** math.floor(math.log2(root))))
        lr = _size_for(rows).lr * min(1.0, 48 / (self.width or 1)) ** 0.5
        return Budget(max(320, round(12 * root)), batch_size, lr)


class ResNet(MLP):
    """A residual network for tables, of blocks ``h + outer(activation(inner(h)))``.

    Its name is ``"resnet"``. By default its score is the mean over an ensemble of eight.

    Parameters
    ----------
    width : int, optional
        The units of each layer. By default 48 under 20,000 training rows, 96 under 200,000, and 192
        beyond.
    depth : int, optional
        The blocks, of two layers each. By default 1 under 20,000 training rows, and otherwise 2.
    activation : {"identity", "relu", "sigmoid", "tanh", "silu", "gelu"}, optional
        By default ``"silu"`` under 2,000 training rows, and otherwise ``"relu"``.
    recipe : {"tabular", "plain"} or dict, default="tabular"
        The encodings, ensemble and regularization. ``{part: value}`` changes parts of the tabular
        recipe; the manual's page on networks lists them.

    Examples
    --------
    >>> import predlearn as pr
    >>> model = pr.ERM(pr.hypotheses.ResNet(width=32, recipe={"members": 1}))
    >>> model.hypothesis
    ResNet(width=32, depth=None, activation=None, recipe={'members': 1})
    """

    _extra_depth = 0

    def _make_layers(self, blueprint: Blueprint) -> Layers:
        assert self.width and self.depth and self.activation
        return ResidualLayers(blueprint, self.width, 2 * self.depth, self.activation)
