"""The stacked layers of networks for tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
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


class FirstLayer(Dense):
    """A dense layer with a learnable scale for each feature, plus the embeddings of levels."""

    source: Tensor
    unit: Tensor
    selection: Tensor

    def __init__(self, blueprint: Blueprint, outputs: int, gain: float = 1.0) -> None:
        super().__init__(blueprint, len(blueprint.unit), outputs, gain)
        members, inputs, _ = self.weight.shape
        self.embedded = blueprint.embedded
        ones = self.weight.new_ones(members, inputs, 1)
        features, source = blueprint.source.unique(return_inverse=True)
        gate = ones.new_ones(members, max(1, len(features)), 1)
        self.gate = nn.Parameter(gate) if blueprint.selection else None
        self.register_buffer("source", source.view(1, inputs, 1).repeat(members, 1, 1))
        table = self.weight.new_zeros(members, blueprint.embedding_rows, outputs)
        self.table = nn.Parameter(table) if self.embedded else None
        self.register_buffer("unit", ones * blueprint.unit.unsqueeze(1))
        self.register_buffer("selection", ones.new_full((members,), blueprint.selection))

    def gated(self) -> Tensor:
        """The weights (k, inputs, outputs) as they act."""
        return self.weight if self.gate is None else self.weight * self.gate.gather(1, self.source)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        if self.table is None:
            return torch.baddbmm(self.bias, x, self.gated())
        members, size, _ = self.table.shape
        start = torch.arange(0, members * size, size, device=x.device).view(-1, 1, 1)
        rows = x[..., -self.embedded :].long() + start
        looked_up = self.table.flatten(0, 1).index_select(0, rows.flatten())
        bias = looked_up.view(*rows.shape, -1).sum(2) + self.bias
        return torch.baddbmm(bias, x[..., : -self.embedded], self.gated())

    def penalized(self) -> Tensor:
        """A row of weights (k, inputs + embedding rows, outputs) for each input and level."""
        weights = self.gated() * self.unit.to(self.weight.dtype)
        return weights if self.table is None else torch.cat([weights, self.table], dim=1)


class Layers(Stack):
    """A first layer, hidden layers and a head, whose weights are penalized in target units."""

    def __init__(self, blueprint: Blueprint, width: int, hidden: int, activation: str) -> None:
        super().__init__(len(blueprint.generators), blueprint.units)
        self.activation_name, self.activation = activation, ACTIVATIONS[activation]
        self.first = FirstLayer(blueprint, width)
        self.hidden = nn.ModuleList(Dense(blueprint, width, width) for _ in range(hidden))
        self.head = Dense(blueprint, width, blueprint.outputs)

    def body(self, h: Tensor) -> Tensor:
        """From the first layer's output to the head's input."""
        for layer in self.hidden:
            h = layer(self.activation(h))
        return self.activation(h)

    def forward(self, x: Tensor) -> Tensor:
        h = self.body(self.first(x))
        # bfloat16 would round the scores to three digits.
        with torch.autocast(x.device.type, enabled=False):
            return self.in_units(self.head(h.to(self.head.weight.dtype)))

    def penalized(self) -> Tensor:
        hidden: list[Any] = [layer.weight for layer in self.hidden]
        weights = [self.first.penalized(), *hidden, self.head.weight * self.scale]
        return torch.cat([weight.flatten(1) for weight in weights], dim=1)

    def decayed(self) -> list[nn.Parameter]:
        return [p for name, p in self.named_parameters() if name.endswith(("weight", "table"))]

    def at_double_rate(self) -> list[nn.Parameter]:
        return [] if self.first.gate is None else [self.first.gate]

    def regularizer(self) -> Tensor | None:
        if self.first.gate is None:
            return None
        return self.first.gate.abs().sum((1, 2)).double() @ self.first.selection

    def kind(self) -> tuple[object, ...]:
        options = self.first.embedded, self.first.gate is None, self.activation_name
        return type(self), len(self.hidden), self.head.weight.shape[1:], options


class ResidualLayers(Layers):
    """Blocks ``h + outer(activation(inner(h)))``."""

    def body(self, h: Tensor) -> Tensor:
        layers = iter(self.hidden)
        for inner, outer in zip(layers, layers, strict=True):
            h = h + outer(self.activation(inner(h)))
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
