"""A user's own module as a hypothesis."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from predlearn.components import check_arguments, construct, name_of, parameters_of
from predlearn.data.features import Feature, Features
from predlearn.errors import InputError
from predlearn.hypotheses.base import Task, seeded
from predlearn.hypotheses.far_values import Bulk
from predlearn.hypotheses.output_layers import output_layers
from predlearn.hypotheses.parameters import mark_normalizations, weights_in
from predlearn.hypotheses.recipe import Budget, Recipe
from predlearn.hypotheses.trained import Trained, default_budget, input_moments

_PROBE_ROWS, _MOST_ROWS = 256, 2048
_ADVICE = ". A text column becomes one feature for each level; nn.LazyLinear learns the number."
#: Training from weights near 1 does not reach targets that are this many times larger or smaller.
_FAR = 100
#: The parameters of a user's class or factory that get the data's sizes.
SIZES = ("inputs", "outputs")


class Factory(nn.Module):
    """Stands in for the module that a class or function makes once the sizes are known."""

    def __init__(self, maker: Callable[..., Any], arguments: dict[str, Any]) -> None:
        super().__init__()
        check_arguments(maker, arguments, SIZES)
        self.maker, self.given = maker, copy.deepcopy(arguments)

    def make(self, inputs: int, outputs: int) -> nn.Module:
        """A new module, with weights from torch's generator."""
        taken = parameters_of(self.maker)
        sizes = {n: size for n, size in zip(SIZES, (inputs, outputs), strict=True) if n in taken}
        # A factory may hand out one module again, which would carry one fold into the next.
        return copy.deepcopy(construct(self.maker, sizes | self.given, nn.Module))

    def __repr__(self) -> str:
        return name_of(self.maker)


class Supplied(Trained):
    """A user's module as a hypothesis: ``offset + amplitude * module((x - center) / scale)``.

    A fit wraps any plain ``nn.Module`` in this, and trains it from the weights that it came with.
    Offset and amplitude only change units: they differ from 0 and 1 only where the module's last
    linear layers could absorb them. Penalties see those layers' weights times ``amplitude``.

    Parameters
    ----------
    module : torch.nn.Module
        It maps features (n, d) to one score for each row, or to one for each class.

    Attributes
    ----------
    center, scale : Tensor
        What standardizes the features.
    offset, amplitude : Tensor
        What brings the module's output to the target's units.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> features = pr.hypotheses.Features.of(torch.tensor([[0.0], [1.0]]))
    >>> y = torch.tensor([400.0, 600.0]).double()
    >>> hypothesis = pr.hypotheses.Supplied(torch.nn.LazyLinear(1))
    >>> hypothesis.start(features, pr.hypotheses.Task(pr.losses.Squared(), y, features.weight))
    >>> float(hypothesis.offset), float(hypothesis.amplitude)
    (500.0, 100.0)
    """

    fixed_shapes = ("module.",)

    center: Tensor
    scale: Tensor
    offset: Tensor
    amplitude: Tensor
    #: The places, among the module's weights, of the layers that give the scores: of several
    #: outputs, one for each.
    last: Tensor

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        # A stored module was checked when it was fitted.
        self._two_classes = True

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        self.outputs = outputs
        if isinstance(self.module, Factory):
            self.module = self.module.make(len(columns), outputs)
        for name, value in {"center": 0, "scale": 1, "offset": 0, "amplitude": 1}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64))
        self.register_buffer("last", torch.tensor(-1))

    def build(self, features: Features, task: Task) -> None:
        self.allocate(features.columns, task.loss.outputs)
        self._two_classes = task.loss.classifies
        self.module.cpu()
        if features.standardize:
            self.center, self.scale = input_moments(features)
            if features.x.ndim == 2 and features.x.is_floating_point():
                self._notes = Bulk.of(features).notes(features, set_apart=False)
        rows = slice(None, None, max(1, len(features.x) // _PROBE_ROWS))
        x, y = features.x[rows], task.y[rows]
        score = self._trial_scores(x, type(self.module).__name__, _ADVICE)
        mark_normalizations(self.module, lambda: self.scores(x[:32]))
        # One layer cannot overfit more than a linear model, so it trains on all rows.
        deep = sum(weight.ndim > 0 for weight in weights_in(self.module)) > 1
        self.settings = Recipe(validation=0.2) if deep else Recipe(schedule="cubic")
        center, spread = task.units
        if center.any() or (spread != 1).any():
            own, constant = (task.loss(s, y).mean() for s in (score, task.constant[rows]))
            # A module that beats a constant already works in the target's units.
            if not own < constant - constant.abs() / 2:
                self._adopt_units(_telling_rows(features.x, x), *task.units.squeeze(1))

    def _adopt_units(self, x: Tensor, center: Tensor, spread: Tensor) -> None:
        """Move the output to the target, as far as the last layers could do so themselves."""
        sizes, weights, ends = center.abs().maximum(spread), weights_in(self.module), []
        # A module that refuses made-up outputs of its layers does more than add them.
        with suppress(RuntimeError, ValueError, AssertionError, IndexError):
            x = x.clone().requires_grad_(x.is_floating_point())
            run = torch.enable_grad()(lambda: self.eval()._output(x).double())
            ends = output_layers(self.module, seeded(0)(run))
        if not ends:
            if not 1 / _FAR < (size := float(sizes.max())) < _FAR:
                self._note(
                    f"The module does not end in a linear layer, so it was trained in the target's "
                    f"own units, of about {size:.0e}. If it fits poorly, start its parameters "
                    "nearer their values, or rescale the target."
                )
            return
        place = {id(weight): index for index, weight in enumerate(weights)}
        self.last = torch.tensor([place[id(layer.weight)] for layer in ends])
        shifts = torch.tensor([getattr(layer, "bias", None) is not None for layer in ends])
        shifts = shifts.any() if self.outputs == 1 else shifts
        self.offset, self.amplitude = center * shifts, torch.where(shifts, spread, sizes)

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
        weights = [self.amplitude.new_zeros(0)]
        for place, weight in enumerate(weights_in(self.module)):
            # A last layer has a row for each of the outputs that it gives.
            units = self.amplitude.expand_as(self.last)[self.last == place].unsqueeze(1)
            by_row = len(units) > 1 and weight.shape[0] == len(units)
            scaled = weight * (units if by_row else units.mean() if len(units) else 1.0)
            weights.append(scaled.flatten().double())
        return torch.cat(weights)

    def budget(self, rows: int) -> Budget:
        budget = default_budget(rows)
        return budget if self.settings.validation else Budget(budget.steps, 2048, 0.2)

    def __repr__(self) -> str:
        return repr(self.module)


def _telling_rows(x: Tensor, sample: Tensor) -> Tensor:
    """``sample`` and the rows at each column's ends, where a mask or a rare level shows."""
    if x.ndim > 2:
        return sample[:32]
    return torch.cat([sample, x[torch.cat([x.argmin(0), x.argmax(0)]).unique()[:_MOST_ROWS]]])
