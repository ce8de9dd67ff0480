"""What a penalty is told about the weights, and what it tells the exact solvers."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """What a hypothesis tells a penalty about its m weights, through ``Penalty.bind``.

    Parameters
    ----------
    names : sequence of str, default=()
        The input columns or terms.
    block : Tensor, optional
        For each weight (m,), its column's place in ``names``, or -1 if it belongs to none. The
        dummies of a column share a block. None if the weights are not tied to columns, as a
        kernel's are not.
    roughness : Tensor, optional
        For a spline, the integrated squared derivative of each weight's function (m,).
    slopes : bool, default=False
        Whether the weights are the function's slopes in its inputs, as a linear model's are.

    Examples
    --------
    A ridge that spares the first column:

    >>> import torch
    >>> import predlearn as pr
    >>> class RidgeOnTheRest(pr.penalties.Penalty):
    ...     def bind(self, layout):
    ...         self.register_buffer("mask", (layout.block != 0).double(), persistent=False)
    ...
    ...     def measure(self, weights):
    ...         return (self.mask.to(weights) @ weights.square()).sum()
    ...
    ...     def form(self):
    ...         return pr.penalties.Form(quadratic=self.strength * self.mask)
    >>> penalty = RidgeOnTheRest(0.5)
    >>> penalty.bind(pr.penalties.Layout(["age", "town"], torch.tensor([0, 1, 1])))
    >>> penalty(torch.tensor([9.0, 1.0, 3.0]))
    tensor(5.)
    """

    names: Sequence[str] = ()
    block: Tensor | None = None
    roughness: Tensor | None = None
    slopes: bool = False


@dataclass(frozen=True)
class Form:
    """A penalty as the exact solvers take it, strength included. In the m weights ``w``, it is

    ``sum(quadratic * w ** 2) + sum(absolute * abs(w)) + sum_g norms[g] * norm(w[group == g])``

    With several outputs, it is the sum of this over the outputs.

    Parameters
    ----------
    quadratic : float or Tensor, default=0.0
        The factor of each squared weight, at least 0: one number, or (m,) in float64.
    absolute : float or Tensor, default=0.0
        The factor of each absolute value, likewise.
    group : Tensor, optional
        Each weight's group (m,), as integers from 0.
    norms : Tensor, optional
        The factor of each group's Euclidean norm (groups,), in float64. It goes with ``group``.

    Examples
    --------
    >>> import predlearn as pr
    >>> both = pr.penalties.Ridge(0.5) + pr.penalties.Lasso(2.0)
    >>> both.form()
    Form(quadratic=0.5, absolute=2.0, group=None, norms=None)
    """

    quadratic: Tensor | float = 0.0
    absolute: Tensor | float = 0.0
    group: Tensor | None = None
    norms: Tensor | None = None

    @property
    def kinked(self) -> bool:
        """Whether it has more than its quadratic part."""
        absolute = self.absolute.any() if isinstance(self.absolute, Tensor) else self.absolute
        return bool(absolute) or self.group is not None

    def __call__(self, weights: Tensor) -> Tensor:
        """Its value at weights (m,) or (m, outputs)."""
        w = weights.reshape(len(weights), -1).T
        value = (self.quadratic * w.square() + self.absolute * w.abs()).sum()
        if self.group is None or self.norms is None:
            return value
        squares = w.new_zeros(len(w), len(self.norms)).index_add(1, self.group, w.square())
        return value + (squares.sqrt() * self.norms).sum()


def added(forms: Sequence[Form | None]) -> Form | None:
    """The form of a sum, or None if a term has none or several have groups."""
    if len(forms) == 1:
        return forms[0]
    known = [form for form in forms if form is not None]
    grouped = [form for form in known if form.group is not None] or [Form()]
    if len(known) < len(forms) or len(grouped) > 1:
        return None
    quadratic = sum((form.quadratic for form in known), 0.0)
    absolute = sum((form.absolute for form in known), 0.0)
    return Form(quadratic, absolute, grouped[0].group, grouped[0].norms)
