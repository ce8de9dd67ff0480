"""A user's own module as a hypothesis."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from predlearn.data.features import Feature, Features
from predlearn.errors import InputError
from predlearn.hypotheses.base import Task, seeded
from predlearn.hypotheses.far_values import Bulk
from predlearn.hypotheses.parameters import mark_normalizations, weights_in
from predlearn.hypotheses.recipe import Pace, Recipe
from predlearn.hypotheses.trained import Trained, default_pace, input_moments
from predlearn.losses import ClassLoss

_PROBE_ROWS = 256
_RESHAPES = ("Squeeze", "Unsqueeze", "View", "UnsafeView", "Reshape", "Select", "Slice", "ToCopy")
_SUMS = ("Add", "Sub")
#: Training from weights near 1 does not reach targets that are this many times larger or smaller.
_FAR = 100


class Supplied(Trained):
    """``offset + amplitude * module((x - center) / scale)``, from the weights that it came with.

    Offset and amplitude only change units: they differ from 0 and 1 only where the module's last
    linear layers could absorb them. Penalties see those layers' weights times ``amplitude``.
    """

    center: Tensor
    scale: Tensor
    offset: Tensor
    amplitude: Tensor
    #: The places in ``weights()`` of the layers that give the scores.
    last: Tensor

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self._notes: list[str] = []
        # A stored module was checked when it was fitted.
        self._two_classes = True

    def weights(self) -> list[nn.Parameter]:
        """The parameters that penalties act on."""
        return weights_in(self.module)

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        self.outputs = outputs
        for name, value in {"center": 0, "scale": 1, "offset": 0, "amplitude": 1}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64))
        self.register_buffer("last", torch.tensor(-1))

    def build(self, features: Features, task: Task) -> None:
        self.allocate(features.columns, task.loss.outputs)
        self._two_classes = isinstance(task.loss, ClassLoss)
        if not any(parameter.requires_grad for parameter in self.module.parameters()):
            raise InputError(f"{type(self.module).__name__} has no parameters to train.")
        self.module.cpu()
        if features.standardize:
            self.center, self.scale = input_moments(features)
            if features.x.ndim == 2 and features.x.is_floating_point():
                self._notes += Bulk.of(features).notes(features, set_apart=False)
        rows = slice(None, None, max(1, len(features.x) // _PROBE_ROWS))
        score, ends = self._probe(features.x[rows], task.seed)
        with seeded(task.seed):
            mark_normalizations(self.module, lambda: self.scores(features.x[rows][:32]))
        # One layer cannot overfit more than a linear model, so it trains on all rows.
        deep = sum(weight.ndim > 0 for weight in self.weights()) > 1
        self.settings = Recipe(validation=0.2) if deep else Recipe(schedule="cubic")
        center, spread = task.units
        if self.outputs == 1 and (center, spread) != (0.0, 1.0):
            y = task.y[rows]
            own, constant = (task.loss(s, y).mean() for s in (score, torch.full_like(y, center)))
            # A module that beats a constant already speaks the target's units.
            if not own < 0.5 * constant:
                self._adopt_units(ends, center, spread)

    def _probe(self, x: Tensor, seed: int) -> tuple[Tensor, list[nn.Module]]:
        """The scores of ``x``, and the layers that give them. The pass also sizes lazy layers."""
        made: dict[Any, nn.Module] = {}
        layers = [m for m in self.module.modules() if _is_linear(m)]
        hooks = [
            layer.register_forward_hook(
                lambda m, _, out: made.update({out.grad_fn: m}), prepend=True
            )
            for layer in layers
        ]
        try:
            with seeded(seed), torch.enable_grad():
                output = self.eval()._output(x)
        except RuntimeError as error:
            raise InputError(
                f"{type(self.module).__name__} failed on encoded features of shape "
                f"{tuple(x.shape)}: {error}. A text column becomes one feature for each level; "
                "nn.LazyLinear learns the number."
            ) from error
        finally:
            for hook in hooks:
                hook.remove()
        return output.double(), _last_layers(output.grad_fn, made)

    def _adopt_units(self, ends: list[nn.Module], center: float, spread: float) -> None:
        """Move the output to the target, as far as the layers ``ends`` could do so themselves."""
        size, weights = max(abs(center), spread), self.weights()
        if not ends:
            if not 1 / _FAR < size < _FAR:
                self._notes.append(
                    f"The module does not end in a linear layer, so it was trained in the target's "
                    f"own units, of about {size:.0e}. If it fits poorly, start its parameters "
                    "nearer their values, or rescale the target."
                )
            return
        places = [i for i, weight in enumerate(weights) if any(weight is m.weight for m in ends)]
        self.last = torch.tensor(places)
        shifts = any(getattr(layer, "bias", None) is not None for layer in ends)
        self.offset.fill_(center if shifts else 0.0)
        self.amplitude.fill_(spread if shifts else size)

    def notes(self) -> list[str]:
        return self._notes

    def _output(self, x: Tensor) -> Tensor:
        dtype = next(p.dtype for p in self.module.parameters() if p.is_floating_point())
        # Long integers are indices, such as tokens.
        z = x if x.dtype == torch.long else ((x - self.center) / self.scale).to(dtype)
        output = self.module(z)
        shape = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        # len() would fix the number of rows in an exported module.
        rows = x.shape[0]
        squeezed = shape == () and rows == 1
        if self.outputs == 1 and (squeezed or (shape[1:] in ((), (1,)) and shape[:1] == (rows,))):
            return output.reshape(rows)
        if self._two_classes and self.outputs == 1 and shape == (rows, 2):
            # The softmax of two logits is the logistic function of their difference.
            return output[:, 1] - output[:, 0]
        if shape != (rows, self.outputs):
            raise InputError(
                f"{type(self.module).__name__} must give {self.outputs} score(s) for each of "
                f"{rows} rows, but gave {shape}."
            )
        return output

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.offset, self.amplitude, self._output(x).double())

    def penalized(self) -> Tensor:
        weights = [
            weight.flatten() * torch.where((self.last == place).any(), self.amplitude, 1.0)
            for place, weight in enumerate(self.weights())
        ]
        return torch.cat([self.amplitude.new_zeros(0), *weights])

    def pace(self, rows: int) -> Pace:
        pace = default_pace(rows)
        return pace if self.settings.validation else Pace(pace.steps, 2048, 0.2)

    def __repr__(self) -> str:
        return repr(self.module)


def _is_linear(layer: nn.Module) -> bool:
    """An embedding is a linear layer without a bias, on dummies."""
    embeds = type(layer).forward is nn.Embedding.forward and layer.max_norm is None
    return embeds or type(layer).forward is nn.Linear.forward


def _last_layers(root: Any, made: dict[Any, nn.Module]) -> list[nn.Module]:
    """The linear layers whose outputs add up to ``root``, if they are free to take any scale.

    ``root`` and the keys of ``made`` are nodes of autograd's graph.
    """
    uses: Counter[Any] = Counter()
    waiting = [root] if root is not None else []
    while waiting:
        for node, _ in waiting.pop().next_functions:
            uses[node] += 1
            if node is not None and uses[node] == 1:
                waiting.append(node)
    free = {id(node.variable) for node, n in uses.items() if n == 1 and hasattr(node, "variable")}
    layers, waiting = [], [root]
    while waiting:
        node = waiting.pop()
        if node is None or uses[node] > 1:
            return []
        if node in made:
            layers.append(made[node])
        elif node.name().split("Backward")[0] in _RESHAPES + _SUMS:
            waiting += [earlier for earlier, _ in node.next_functions]
        else:
            return []
    found = [getattr(layer, name, None) for layer in layers for name in ("weight", "bias")]
    tensors = [tensor for tensor in found if tensor is not None]
    return layers if all(id(tensor) in free for tensor in tensors) else []
