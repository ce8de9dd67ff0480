"""A user's own module as a hypothesis."""

import torch
from torch import Tensor, nn

from predlearn.data.features import Feature, Features
from predlearn.errors import InputError
from predlearn.hypotheses.base import Task
from predlearn.hypotheses.recipe import Pace, Recipe
from predlearn.hypotheses.trained import Trained, default_pace, input_moments, seeded

_PROBE_ROWS = 256
_RESHAPES = ("Squeeze", "Unsqueeze", "View", "UnsafeView", "Reshape", "Select", "Slice", "ToCopy")
_POSITIVE = ("Softplus", "Exp", "Relu", "Abs")
_BOUNDED = ("Sigmoid", "Tanh", "Hardtanh", "Clamp", "Softmax")


class Supplied(Trained):
    """``offset + amplitude * module((x - center) / scale)``, from the weights that it came with.

    The four constants only change units. Where the module ends in a linear layer, penalties see
    that layer's weights times ``amplitude``: those of the same predictor without the constants.
    """

    center: Tensor
    scale: Tensor
    offset: Tensor
    amplitude: Tensor
    #: The place in ``weights()`` of the layer that gives the scores, or -1.
    last: Tensor

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def weights(self) -> list[nn.Parameter]:
        """The trainable parameters that are not biases or the scales of a normalization."""
        named = self.module.named_parameters()
        trainable = [(name, p) for name, p in named if p.requires_grad and "bias" not in name]
        norms = [m for m in self.module.modules() if "Norm" in type(m).__name__]
        scales = {id(p) for norm in norms for p in norm.parameters(recurse=False)}
        return [p for name, p in trainable if id(p) not in scales and p.ndim > 0]

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        self.outputs = outputs
        for name, value in {"center": 0, "scale": 1, "offset": 0, "amplitude": 1}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64))
        self.register_buffer("last", torch.tensor(-1))

    def build(self, features: Features, task: Task) -> None:
        self.allocate(features.columns, task.loss.outputs)
        if not any(parameter.requires_grad for parameter in self.module.parameters()):
            raise InputError(f"{type(self.module).__name__} has no parameters to train.")
        self.module.cpu()
        if features.standardize:
            self.center, self.scale = input_moments(features)
        rows = slice(None, None, max(1, len(features.x) // _PROBE_ROWS))
        score = self._probe(features.x[rows], task.seed)
        # One layer cannot overfit more than a linear model, so it trains on all rows.
        deep = len(self.weights()) > 1
        self.settings = Recipe(validation=0.2) if deep else Recipe(schedule="cubic")
        center, spread = task.units
        if self.outputs == 1 and (center, spread) != (0.0, 1.0):
            y = task.y[rows]
            own, constant = (task.loss(s, y).mean() for s in (score, torch.full_like(y, center)))
            # A module that beats a constant already speaks the target's units.
            if not own < 0.5 * constant:
                self._adopt_units(_last_operation(score), center, spread)

    def _probe(self, x: Tensor, seed: int) -> Tensor:
        """The scores of ``x``. The pass checks the module, sizes lazy layers and finds ``last``."""
        calls: list[tuple[nn.Module, Tensor]] = []
        layers = [m for m in self.module.modules() if isinstance(m, nn.Linear)]
        hooks = [m.register_forward_hook(lambda m, _, out: calls.append((m, out))) for m in layers]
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
        if calls and calls[-1][1].data_ptr() == output.data_ptr():
            places = [i for i, weight in enumerate(self.weights()) if weight is calls[-1][0].weight]
            self.last = torch.tensor([*places, -1][0])
        return output.double()

    def _adopt_units(self, operation: str, center: float, spread: float) -> None:
        """Move the output to the target, unless that would undo a range that the module chose."""
        if operation in _POSITIVE:
            self.amplitude.fill_(max(abs(center), spread))
        elif operation not in _BOUNDED:
            self.offset.fill_(center)
            self.amplitude.fill_(spread)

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
        if shape != (rows, self.outputs):
            raise InputError(
                f"{type(self.module).__name__} must give {self.outputs} score(s) for each of "
                f"{rows} rows, but gave {shape}. Two classes take one score."
            )
        return output

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.offset, self.amplitude, self._output(x).double())

    def penalized(self) -> Tensor:
        weights = [
            weight.flatten() * torch.where(self.last == place, self.amplitude, 1.0)
            for place, weight in enumerate(self.weights())
        ]
        return torch.cat([self.amplitude.new_zeros(0), *weights])

    def pace(self, rows: int) -> Pace:
        pace = default_pace(rows)
        return pace if self.settings.validation else Pace(pace.steps, 2048, 0.2)

    def __repr__(self) -> str:
        return repr(self.module)


def _last_operation(output: Tensor) -> str:
    """The name of the last step that changed the values of ``output``."""
    node = output.grad_fn
    while node is not None:
        name = node.name().split("Backward")[0]
        if name not in _RESHAPES:
            return name
        node = node.next_functions[0][0]
    return ""
