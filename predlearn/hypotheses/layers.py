"""The stacked layers of networks for tables."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor, nn
from torch.nn import functional as F

from predlearn.hypotheses.stacks import Stack

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": torch.positive,
    "relu": F.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": F.silu,
    "gelu": F.gelu,
}
#: Hidden units ``silu(a) * b`` of two linear functions (Shazeer, 2020), which model products well.
GATED = "swiglu"
#: A table with more rows than this for each row of a batch gains from sparse gradients.
_SPARSE_ROWS = 8


@dataclass(frozen=True)
class Blueprint:
    """What the layers need to know of their data. Each member draws from its own generator."""

    generators: Sequence[torch.Generator]
    outputs: int
    #: For each dense input, its feature and what turns its weights into penalized ones.
    source: Tensor
    unit: Tensor
    embedded: int = 0
    embedding_rows: int = 0
    units: Tensor | None = None
    #: The strength of the L1 penalty on the features' scales; at 0 there are no scales.
    selection: float = 0.0
    #: The size of the first layer's starting weights, relative to the usual.
    first_gain: float = 1.0
    dropout: float = 0.0


class Bags:
    """Inputs of which a few are ``dense`` (..., n, p), and the others weigh rows of a table.

    ``entries`` has a row for each of those of ``dense``, and a column for each of the table's. The
    methods are those of a tensor that a batch needs.
    """

    def __init__(self, dense: Tensor, entries: csr_array) -> None:
        self.dense, self.entries, self.device = dense, entries, dense.device

    def take(self, numbers: Tensor) -> "Bags":
        """The rows with these numbers (n, 1), on their device."""
        rows = numbers[:, 0].cpu()
        return Bags(self.dense[rows].to(numbers.device), self.entries[rows.numpy()])

    def to(self, dtype: torch.dtype) -> "Bags":
        return Bags(self.dense.to(dtype), self.entries)

    def unflatten(self, axis: int, shape: Sequence[int]) -> "Bags":
        return Bags(self.dense.unflatten(axis, shape), self.entries)

    def unsqueeze(self, axis: int) -> "Bags":
        return Bags(self.dense.unsqueeze(axis), self.entries)

    def expand(self, members: int, *kept: int) -> "Bags":
        return Bags(self.dense.expand(members, *kept), vstack([self.entries] * members, "csr"))


class Dense(nn.Module):
    """``x @ weight + bias`` for each member: (k, n, inputs) to (k, n, outputs)."""

    def __init__(self, blueprint: Blueprint, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        draws = [
            torch.rand(inputs + 1, outputs, generator=generator, dtype=torch.float64)
            for generator in blueprint.generators
        ]
        start = (2 * torch.stack(draws) - 1) * gain / max(1, inputs) ** 0.5
        self.weight = nn.Parameter(start[:, 1:].clone())
        self.bias = nn.Parameter(start[:, :1].clone())

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class _SparseLookup(torch.autograd.Function):
    """Rows of the members' tables laid end to end, with a gradient that holds only those rows."""

    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor) -> Tensor:
        context.rows, context.shape = rows, table.shape
        return table.flatten(0, 1).index_select(0, rows)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        rows, size = context.rows, context.shape[1]
        places = torch.stack([rows // size, rows % size])
        sparse = torch.sparse_coo_tensor(places, gradient, context.shape, check_invariants=False)
        return sparse, None


class FirstLayer(Dense):
    """A dense layer with a learnable scale for each feature, plus the embeddings of levels."""

    source: Tensor
    unit: Tensor
    selection: Tensor
    sparse = False

    def __init__(self, blueprint: Blueprint, outputs: int, gain: float = 1.0) -> None:
        super().__init__(blueprint, len(blueprint.unit), outputs, gain)
        members, inputs, _ = self.weight.shape
        self.embedded = blueprint.embedded
        ones = self.weight.new_ones(members, inputs, 1)
        features, source = blueprint.source.unique(return_inverse=True)
        gate = ones.new_ones(members, max(1, len(features)), 1)
        self.gate = nn.Parameter(gate) if blueprint.selection else None
        #: A further scale for each input, while the solver trains. It lets a few bins stand out.
        self.input_gate: nn.Parameter | None = None
        self.register_buffer("source", source.view(1, inputs, 1).repeat(members, 1, 1))
        table = self.weight.new_zeros(members, blueprint.embedding_rows, outputs)
        self.table = nn.Parameter(table) if self.embedded else None
        self.register_buffer("unit", ones * blueprint.unit.unsqueeze(1))
        self.register_buffer("selection", ones.new_full((members,), blueprint.selection))

    def gated(self) -> Tensor:
        """The weights (k, inputs, outputs) as they act."""
        if self.gate is None:
            return self.weight
        scale = self.gate.gather(1, self.source)
        return self.weight * (scale if self.input_gate is None else scale * self.input_gate)

    def add_input_gates(self) -> None:
        """Give each input a scale of its own, if the features have one."""
        if self.gate is not None:
            self.input_gate = nn.Parameter(torch.ones_like(self.weight[..., :1]))

    def absorb_input_gates(self) -> None:
        """Move those scales into the weights."""
        if self.input_gate is not None:
            self.weight.data *= self.input_gate.data
            self.input_gate = None

    def forward(self, x: Tensor | Bags) -> Tensor:
        x = x.to(self.weight.dtype)
        if isinstance(x, Bags):
            return torch.baddbmm(self._summed(x) + self.bias, x.dense, self.gated())
        if self.table is None:
            return torch.baddbmm(self.bias, x, self.gated())
        members, size, _ = self.table.shape
        start = torch.arange(0, members * size, size, device=x.device).view(-1, 1, 1)
        rows = x[..., -self.embedded :].long() + start
        if self.sparse and size > _SPARSE_ROWS * x.shape[1]:
            looked_up = _SparseLookup.apply(self.table, rows.flatten())
        else:
            looked_up = self.table.flatten(0, 1).index_select(0, rows.flatten())
        bias = looked_up.view(*rows.shape, -1).sum(2) + self.bias
        return torch.baddbmm(bias, x[..., : -self.embedded], self.gated())

    def _summed(self, x: Bags) -> Tensor:
        """Each row's weighted sum (k, n, outputs) of rows of its member's table."""
        assert self.table is not None
        (members, size, _), count, entries = self.table.shape, x.dense.shape[1], x.entries
        if not entries.nnz:
            return 0 * self.table[:, :1]
        starts = torch.tensor(entries.indptr, dtype=torch.long)
        shift = (size * torch.arange(members)).repeat_interleave(starts[::count].diff())
        # A common column is looked up once, however many rows have it.
        found = pd.factorize(shift.numpy() + entries.indices)
        places, used = (torch.from_numpy(own).to(x.device) for own in found)
        if self.sparse:
            looked_up = _SparseLookup.apply(self.table, used)
        else:
            looked_up = self.table.flatten(0, 1).index_select(0, used)
        weights, starts = torch.from_numpy(entries.data).to(looked_up), starts[:-1].to(x.device)
        sums = F.embedding_bag(places, looked_up, starts, mode="sum", per_sample_weights=weights)
        return sums.view(members, count, -1)

    def penalized(self) -> Tensor:
        """A row of weights (k, inputs + embedding rows, outputs) for each input and level."""
        weights = self.gated() * self.unit.to(self.weight.dtype)
        return weights if self.table is None else torch.cat([weights, self.table], dim=1)


class Layers(Stack):
    """A first layer, hidden layers and a head, whose weights are penalized in target units."""

    #: One in so many hidden layers, from the first, feeds the activation.
    _period = 1

    def __init__(self, blueprint: Blueprint, width: int, hidden: int, activation: str) -> None:
        super().__init__(len(blueprint.generators), blueprint.units)
        self.activation_name, self.dropout = activation, blueprint.dropout
        gated = activation == GATED
        self.activation = F.silu if gated else ACTIVATIONS[activation]
        self.first = FirstLayer(blueprint, width, blueprint.first_gain)
        sizes = [2 * width if gated and at % self._period == 0 else width for at in range(hidden)]
        self.hidden = nn.ModuleList(Dense(blueprint, width, size) for size in sizes)
        self.head = Dense(blueprint, width, blueprint.outputs)

    def body(self, h: Tensor) -> Tensor:
        """From the first layer's output to the head's input."""
        h = self._dropped(self.activation(h))
        for layer in self.hidden:
            h = self._units(layer(h))
        return h

    def _units(self, h: Tensor) -> Tensor:
        if self.activation_name != GATED:
            return self._dropped(self.activation(h))
        opening, passed = h.chunk(2, dim=2)
        return self._dropped(self.activation(opening) * passed)

    def _dropped(self, h: Tensor) -> Tensor:
        if not (self.dropout and self.training):
            return h
        # The members share a mask, so that none depends on how many are stacked.
        return h * F.dropout(torch.ones_like(h[:1]), self.dropout)

    def forward(self, x: Tensor) -> Tensor:
        h = self.body(self.first(x))
        # bfloat16 would round the scores to three digits.
        dtype = self.head.weight.dtype
        with nullcontext() if h.dtype == dtype else torch.autocast(h.device.type, enabled=False):
            return self.in_units(self.head(h.to(dtype)))

    def penalized(self) -> Tensor:
        hidden: list[Any] = [layer.weight for layer in self.hidden]
        weights = [self.first.penalized(), *hidden, self.head.weight * self.scale]
        return torch.cat([weight.flatten(1) for weight in weights], dim=1)

    def decayed(self) -> list[nn.Parameter]:
        return [p for name, p in self.named_parameters() if name.endswith(("weight", "table"))]

    def matrices(self) -> list[nn.Parameter]:
        layers: list[Any] = [self.first, *self.hidden]
        return [layer.weight for layer in layers]

    def tables(self) -> list[nn.Parameter]:
        return [] if self.first.table is None else [self.first.table]

    def use_sparse_gradients(self, sparse: bool) -> None:
        self.first.sparse = sparse

    def scales(self) -> list[nn.Parameter]:
        return [gate for gate in (self.first.gate, self.first.input_gate) if gate is not None]

    def regularizer(self) -> Tensor | None:
        if self.first.gate is None:
            return None
        return self.first.gate.abs().sum((1, 2)).double() @ self.first.selection

    def kind(self) -> tuple[object, ...]:
        options = self.first.embedded, len(self.scales()), self.activation_name, self.dropout
        return type(self), len(self.hidden), self.head.weight.shape[1:], options


class ResidualLayers(Layers):
    """Blocks ``h + outer(activation(inner(h)))``."""

    _period = 2

    def body(self, h: Tensor) -> Tensor:
        layers = iter(self.hidden)
        for inner, outer in zip(layers, layers, strict=True):
            h = h + outer(self._units(inner(h)))
        return self.activation(h)


class Unit(Stack):
    """``offset + amplitude * activation(x @ weight + bias)``, once for each output.

    The identity needs no amplitude, so that it is the linear model under every penalty.
    """

    def __init__(self, blueprint: Blueprint, activation: str) -> None:
        super().__init__(len(blueprint.generators), blueprint.units)
        self.activation_name, self.activation = activation, ACTIVATIONS[activation]
        self.first = FirstLayer(blueprint, blueprint.outputs, gain=0.1)
        self.amplitude = self.offset = None
        if activation == "identity":
            return
        # Start where the unit is nearly linear, with slope 1: a flat one would never learn.
        bias = torch.full_like(self.first.bias, 0.0 if activation in ("sigmoid", "tanh") else 2.0)
        slope = self.activation(bias + 0.5) - self.activation(bias - 0.5)
        self.first.bias.data = bias
        self.amplitude = nn.Parameter(1 / slope)
        self.offset = nn.Parameter(-self.activation(bias) / slope)

    def negate(self, outputs: Tensor) -> None:
        """Change the sign of the outputs in this mask (c,)."""
        for parameter in self.parameters(recurse=False):
            parameter.data *= torch.where(outputs, -1.0, 1.0)

    def forward(self, x: Tensor) -> Tensor:
        output = self.activation(self.first(x))
        if self.amplitude is None or self.offset is None:
            return self.in_units(output)
        return self.in_units(self.offset + self.amplitude * output)

    def penalized(self) -> Tensor:
        if self.amplitude is None:
            return (self.first.penalized() * self.scale).flatten(1)
        return torch.cat([self.first.penalized(), self.amplitude * self.scale], dim=1).flatten(1)

    def kind(self) -> tuple[object, ...]:
        return type(self), self.activation_name, self.first.bias.shape[1:]
