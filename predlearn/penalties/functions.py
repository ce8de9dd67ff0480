"""Penalties on the fitted function, which see predictions instead of weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from predlearn.data.encoding import column_named
from predlearn.data.labels import positions
from predlearn.errors import InputError, unknown
from predlearn.penalties.base import Penalty
from predlearn.penalties.forms import Form, Layout

#: From encoded features (n, ...) to scores (n,) or (n, outputs).
Predictor = Callable[[Tensor], Tensor]


class _Levels(Tensor):
    """A text column's level numbers. A plain tensor would equal no text, without complaint."""

    # As with a parameter, whatever is computed from it is a plain tensor.
    __torch_function__ = nn.Parameter.__torch_function__
    __hash__ = Tensor.__hash__
    levels: list[str]

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        if isinstance(other, str):
            if (place := int(positions([other], self.levels)[0])) < 0:
                raise unknown("level", other, self.levels)
            other = place
        return self.eq(other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return ~(self == other)


@dataclass(frozen=True)
class Batch:
    """The training rows on which a ``FunctionPenalty`` is measured.

    Attributes
    ----------
    x : Tensor of shape (n, features), or images
        The encoded features in your units, as ``transform_features`` gives them.
    y : Tensor of shape (n,) or (n, t)
        The targets. Two classes are -1 and +1, and more are 0, 1, 2, ...
    weight : Tensor of shape (n,)
        The rows' weights, which sum to 1.
    scale : Tensor, shaped like a row of ``x``
        What standardizing divides each feature by; 1 for dummies, and with ``standardize=False``.
    names : sequence of str
        The columns of ``X``.
    levels : mapping of str to list of str
        The levels of each text column, in order.
    values : Tensor of shape (n, columns), optional
        What ``column`` reads; by default, ``x``.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> x, one = torch.tensor([[1.0], [0.0]]), torch.ones(2)
    >>> batch = pr.penalties.Batch(x, one, one / 2, one[:1], ["sex"], {"sex": ["f", "m"]})
    >>> batch.column("sex") == "f"
    tensor([False,  True])
    """

    x: Tensor
    y: Tensor
    weight: Tensor
    scale: Tensor
    names: Sequence[str] = ()
    levels: Mapping[str, list[str]] = field(default_factory=dict)
    values: Tensor | None = None

    def column(self, name: str | int) -> Tensor:
        """One column of ``X``, however the hypothesis encodes it, and even if it is the offset's.

        Parameters
        ----------
        name : str or int
            Its name or position.

        Returns
        -------
        Tensor of shape (n,)
            Its numbers, with gaps filled. A text column gives each row's place in ``levels[name]``,
            and can be compared with a level by ``==`` and ``!=``.
        """
        name = column_named(name, self.names)
        table = self.x.flatten(1) if self.values is None else self.values
        values = table[:, self.names.index(name)].detach().clone()
        if name in self.levels:
            values = values.as_subclass(_Levels)
            values.levels = self.levels[name]
        return values

    def take(self, index: Tensor, device: torch.device | None = None) -> "Batch":
        """For solvers: a copy of some rows, which a penalty may change as it likes.

        Parameters
        ----------
        index : Tensor
            The rows' positions.
        device : torch.device, optional
            Where the copy goes.

        Returns
        -------
        Batch
            Its weights sum to 1 again, and ``x`` is float64 unless it holds indices.
        """
        x, y, weight = (part[index].to(device) for part in (self.x, self.y, self.weight))
        return replace(
            self, x=x if x.dtype == torch.long else x.double(), y=y, weight=weight / weight.sum(),
            scale=self.scale.to(device),
            values=None if self.values is None else self.values[index].to(device),
        )  # fmt: skip


class FunctionPenalty(Penalty):
    """The base of penalties on the function: ``strength * measure(predictor, batch)``.

    **A subclass must write** ``measure``. It then serves every hypothesis, in Lightning. Each step
    measures it on that step's rows, for each member of an ensemble, and ``objective_`` on all rows.

    Parameters
    ----------
    strength : float or "cv", default=1.0
        The factor before the penalty, at least 0. With ``"cv"``, a fit chooses it by
        cross-validation.
    grid : sequence of float, optional
        The strengths that ``"cv"`` tries. By default, a range that suits the data.
    folds : int, default=5
        The folds of ``"cv"``.

    Attributes
    ----------
    by_row : bool, default=False
        Whether it is a weighted mean over the rows, and passes them to ``predictor`` all at once
        and in their order. Small batches then do not bias it, and an ensemble takes one call.

    Examples
    --------
    The squared gap between the mean scores of two groups:

    >>> import pandas as pd
    >>> import predlearn as pr
    >>> class Parity(pr.penalties.FunctionPenalty):
    ...     def measure(self, predictor, batch):
    ...         score, north = predictor(batch.x), batch.column("region") == "north"
    ...         return (score[north].mean() - score[~north].mean()) ** 2
    >>> X = pd.DataFrame({"region": ["north", "north", "south", "south"]})
    >>> pr.ERM(penalty=Parity(0.25)).fit(X, [1, 3, 9, 11]).predict(X).round(3)
    array([4., 4., 8., 8.])
    """

    _template = True
    isotropic = True
    by_row = False

    def measure(self, predictor: Predictor, batch: Batch) -> Tensor:  # type: ignore[override]
        """The penalty at strength 1.

        Parameters
        ----------
        predictor : callable
            Maps rows like ``batch.x`` to scores (n,) or (n, outputs), without any offset. It can be
            differentiated in its input.
        batch : Batch
            The rows.

        Returns
        -------
        Tensor
            One number.
        """
        raise NotImplementedError

    @property
    def on_function(self) -> bool:  # type: ignore[override]
        return self.form() is None

    def forward(self, predictor: Predictor, batch: Batch) -> Tensor:  # type: ignore[override]
        strength = self._chosen_strength()
        with torch.enable_grad():
            value = self.measure(predictor, batch)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError(f"A penalty must give one number, but {type(self).__name__} did not.")
        return strength * value.reshape(()).double()

    def of_weights(self, weights: Tensor) -> Tensor:
        form = self.at(self._chosen_strength()).form()
        return weights.new_zeros(()) if form is None else form(weights)


class Gradient(FunctionPenalty):
    """``strength * mean(|df/dz| ** 2)`` over the training rows, in the standardized inputs ``z``.

    Its name is ``"gradient"``. It sums over several outputs. For ``linear`` it is the ridge, and is
    solved exactly. Dummies count as inputs; the built-in networks look levels up instead, and have
    no slope in them. With ``standardize=False``, the inputs are the raw ones.

    Parameters
    ----------
    strength : float or "cv", default=1.0
        The factor before the penalty, at least 0. With ``"cv"``, a fit chooses it by
        cross-validation.
    grid : sequence of float, optional
        The strengths that ``"cv"`` tries. By default, a range that suits the data.
    folds : int, default=5
        The folds of ``"cv"``.

    Examples
    --------
    >>> import predlearn as pr
    >>> pr.ERM(penalty={"gradient": 1.0}).fit([[-1], [1]], [-4, 4]).coef_.round(4)
    array([2.])
    """

    by_row = True
    _is_ridge = False

    def bind(self, layout: Layout) -> None:
        self._is_ridge = layout.slopes

    def form(self) -> Form | None:
        return Form(quadratic=self.strength) if self._is_ridge else None

    def measure(self, predictor: Predictor, batch: Batch) -> Tensor:  # type: ignore[override]
        if not batch.x.is_floating_point():
            raise InputError("The gradient penalty needs numbers, but x holds indices. Try ridge.")
        x, total = batch.x.detach().requires_grad_(), batch.weight.new_zeros(())
        for score in predictor(x).reshape(len(x), -1).unbind(1):
            if score.requires_grad:
                [slope] = torch.autograd.grad(
                    score.sum(), x, create_graph=True, materialize_grads=True
                )
                total = total + batch.weight @ (slope * batch.scale).flatten(1).square().sum(1)
        return total


def made_up_predictor(batch: Batch, units: Tensor, seed: int = 0) -> Predictor:
    """A smooth random function of these rows, whose scores have about the ``units`` (2, c)."""
    x, random = batch.x.flatten(1).double(), torch.Generator().manual_seed(seed)
    mean, deviation = x.mean(0), x.std(0, correction=0)
    slopes = torch.randn(len(mean), units.shape[1], generator=random, dtype=torch.float64)
    slopes /= len(mean) ** 0.5 * deviation.masked_fill(deviation == 0, torch.inf).unsqueeze(1)
    return lambda x: (units[0] + units[1] * ((x.flatten(1) - mean) @ slopes).asinh()).squeeze(1)
