"""The multilayer perceptron and the residual network."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

import torch

from predlearn.data.features import Features
from predlearn.errors import check_choice, check_integer, check_number
from predlearn.hypotheses.base import Task
from predlearn.hypotheses.layers import ACTIVATIONS, GATED, Blueprint, Layers, ResidualLayers
from predlearn.hypotheses.networks import Network
from predlearn.hypotheses.recipe import Budget, Recipe, resolve_recipe
from predlearn.hypotheses.stacks import join
from predlearn.limits import check_entries


class _Size(NamedTuple):
    """The defaults under a fixed budget, for tables of fewer than ``rows`` rows."""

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
# A gated layer costs twice as much, and Muon gets more out of each unit.
_GATED_SIZES = (
    _Size(20_000, 32, 1, GATED, 0.03),
    _Size(200_000, 64, 1, GATED, 0.025),
    _Size(math.inf, 96, 2, GATED, 0.025),
)


def _size_for(rows: int, recipe: Recipe) -> _Size:
    return next(size for size in (_GATED_SIZES if recipe.muon else _SIZES) if rows < size.rows)


class MLP(Network):
    """A multilayer perceptron, of hidden layers ``activation(h @ weight + bias)``.

    Its name is ``"mlp"``. By default its score is the mean over an ensemble.

    Parameters
    ----------
    width : int, optional
        The units of each layer. By default it grows with the budget, from 32.
    depth : int, optional
        The hidden layers. By default 2, and 3 under the largest budgets.
    activation : {"identity", "relu", "sigmoid", "tanh", "silu", "gelu", "swiglu"}, optional
        By default ``"swiglu"`` under the tabular recipe.
    recipe : {"tabular", "plain"} or dict, default="tabular"
        The encodings, ensemble and regularization. ``{part: value}`` changes parts of the tabular
        recipe; the manual's page on networks lists them, and the sizes under a fixed budget.
    effort : float, default=1.0
        How much time a gain on the validation rows is worth. At 4, the same gain pays for four
        times as much training; at 0.25, a fit is faster.
    dropout : float, default=0.0
        The share of hidden units that each training row leaves out.

    Examples
    --------
    >>> import predlearn as pr
    >>> model = pr.ERM(pr.hypotheses.MLP(width=64, depth=3, recipe="plain"), "logistic")
    >>> model.hypothesis
    MLP(width=64, depth=3, activation=None, recipe='plain', effort=1.0, dropout=0.0)
    """

    #: How far the default depth exceeds the default number of residual blocks.
    _extra_depth = 1
    takes_sparse = True

    def __init__(
        self,
        width: int | None = None,
        depth: int | None = None,
        activation: str | None = None,
        recipe: Any = "tabular",
        effort: float = 1.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.width = None if width is None else check_integer("width", width)
        self.depth = None if depth is None else check_integer("depth", depth)
        self.activation = activation and check_choice(
            "activation", activation, [*ACTIVATIONS, GATED]
        )
        self.effort = check_number("effort", effort)
        self.dropout = check_number("dropout", dropout, zero=True, below=1.0)
        self.settings = resolve_recipe(recipe)
        self.recipe = recipe

    def build(self, features: Features, task: Task) -> None:
        size, parts = _size_for(len(features.x), self._settings_for(task)), self.recipe
        members = parts.get("members") if isinstance(parts, Mapping) else None
        #: The width, depth and members that the user gave, which no budget changes.
        self._given = self.width, self.depth, members
        self.width = self.width or size.width
        self.depth = self.depth or size.blocks + self._extra_depth
        self.activation = self.activation or size.activation
        super().build(features, task)
        # Spelled out, so that a saved model outlives a change of the named recipes.
        self.recipe = asdict(self.settings)

    @property
    def given_members(self) -> int | None:
        """After ``build``, the number of members if the user gave one."""
        return self._given[2]

    def resized(self, width: int, blocks: int, members: range, seed: int) -> Self:
        """After ``build``, a network with the same inputs and with new layers.

        Parameters
        ----------
        width, blocks : int
            Their size, where the user gave none.
        members : range
            The numbers of the members, which decide their starting weights.
        seed : int
            The fit's seed.

        Returns
        -------
        MLP
            The untrained network.
        """
        other = self._with_members(len(members))
        other.width = self._given[0] or width
        other.depth = self._given[1] or blocks + self._extra_depth
        other._start_layers(seed, members.start)
        return other

    def joined(self, others: Sequence[Self]) -> Self:
        """One ensemble of this network's members and those of others of its size.

        Parameters
        ----------
        others : sequence of MLP
            Networks that came from ``resized``.

        Returns
        -------
        MLP
            The ensemble.
        """
        layers: Any = join([network.layers for network in (self, *others)])
        whole = self._with_members(layers.members)
        whole.layers = layers
        return whole

    def _with_members(self, count: int) -> Self:
        other = copy.deepcopy(self, {id(self.layers): None})
        other.settings = replace(self.settings, members=count)
        other.recipe = asdict(other.settings)
        return other

    def _make_layers(self, blueprint: Blueprint) -> Layers:
        assert self.width and self.depth and self.activation
        return Layers(blueprint, self.width, self.depth - 1, self.activation)

    def _generators(self, seed: int, first: int = 0) -> list[torch.Generator]:
        # Narrow layers still cost a module each.
        width = max(256, self.width or 1)
        rows = self.settings.members * (self.depth or 1) * width
        check_entries(f"{type(self).__name__} would have weights", rows, width)
        return super()._generators(seed, first)

    def budget(self, rows: int) -> Budget:
        # In coarse steps, so that the folds of one table get the same budget and can be stacked.
        root = 2 ** (round(2 * math.log2(rows)) / 4)
        batch_size = min(1024, max(64, 2 ** math.floor(math.log2(root))))
        lr = _size_for(rows, self.settings).lr * min(1.0, 48 / (self.width or 1)) ** 0.5
        optimizer = "muon" if self.settings.muon else "adamw"
        return Budget(max(320, round(12 * root)), batch_size, lr, optimizer)


class ResNet(MLP):
    """A residual network for tables, of blocks ``h + outer(activation(inner(h)))``.

    Its name is ``"resnet"``. By default its score is the mean over an ensemble.

    Parameters
    ----------
    width : int, optional
        The units of each layer. By default it grows with the budget, from 32.
    depth : int, optional
        The blocks, of two layers each. By default 1, and 2 under the largest budgets.
    activation : {"identity", "relu", "sigmoid", "tanh", "silu", "gelu", "swiglu"}, optional
        By default ``"swiglu"`` under the tabular recipe.
    recipe : {"tabular", "plain"} or dict, default="tabular"
        The encodings, ensemble and regularization. ``{part: value}`` changes parts of the tabular
        recipe; the manual's page on networks lists them, and the sizes under a fixed budget.
    effort : float, default=1.0
        How much time a gain on the validation rows is worth. At 4, the same gain pays for four
        times as much training; at 0.25, a fit is faster.
    dropout : float, default=0.0
        The share of hidden units that each training row leaves out.

    Examples
    --------
    >>> import predlearn as pr
    >>> model = pr.ERM(pr.hypotheses.ResNet(width=32, recipe={"members": 1}))
    >>> model.hypothesis
    ResNet(width=32, depth=None, activation=None, recipe={'members': 1}, effort=1.0, dropout=0.0)
    """

    _extra_depth = 0

    def _make_layers(self, blueprint: Blueprint) -> Layers:
        assert self.width and self.depth and self.activation
        return ResidualLayers(blueprint, self.width, 2 * self.depth, self.activation)
