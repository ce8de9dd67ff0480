"""What every penalty offers to objectives and solvers, and sums of penalties."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from predlearn.components import Component, drop_inherited_claims
from predlearn.errors import InputError, check_integer, check_number

Strength = float | str


@dataclass(frozen=True)
class Layout:
    """What a hypothesis tells penalties about its weights.

    ``block`` (m,) gives, for each weight, its position in ``names``: the input column or term
    that it belongs to, or -1. ``roughness`` (m,) is each weight's integrated squared derivative.
    """

    names: Sequence[str] = ()
    block: Tensor | None = None
    roughness: Tensor | None = None


@dataclass(frozen=True)
class Form:
    """A penalty as exact solvers take it, in weights ``w``.

    ``sum(quadratic * w ** 2) + absolute * sum(abs(w)) + sum_g norms[g] * norm(w[group == g])``
    """

    quadratic: Tensor | float = 0.0
    absolute: float = 0.0
    group: Tensor | None = None
    norms: Tensor | None = None

    @property
    def kinked(self) -> bool:
        """Whether it has more than its quadratic part."""
        return bool(self.absolute) or self.group is not None


def checked_grid(grid: Sequence[float] | None) -> list[float] | None:
    """Distinct positive strengths, the largest first."""
    if grid is None:
        return None
    if isinstance(grid, str) or not hasattr(grid, "__len__") or len(grid) == 0:
        raise InputError(f"A grid is a list of strengths, not {grid!r}.")
    return sorted({check_number("Each strength of a grid", s) for s in grid}, reverse=True)


class Penalty(Component, nn.Module):
    """``forward(weights)`` gives one number, for weights (m,) or (m, outputs).

    A subclass writes ``measure``; with a ``form`` as well, it gets the exact solvers. A strength
    of ``"cv"`` is chosen on ``folds`` folds, from ``grid`` or else from one that suits the data.
    """

    #: Whether the value of several models' weights, side by side, is the sum of their values.
    additive = False
    #: Whether its value is the same in every orthonormal basis of the weights.
    isotropic = False
    strength: Any
    grid: list[float] | None
    folds: int
    _template = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        drop_inherited_claims(cls, ["forward", "measure"], ["form", "additive", "isotropic"])

    def __init__(
        self, strength: Strength = 1.0, *, grid: Sequence[float] | None = None, folds: int = 5
    ) -> None:
        super().__init__()
        tuned = isinstance(strength, str) and strength == "cv"
        name = f"The strength of {type(self).__name__}, unless it is 'cv',"
        vars(self).update(
            strength=strength if tuned else check_number(name, strength, zero=True),
            grid=checked_grid(grid),
            folds=check_integer("folds", folds, least=2),
        )
        if grid is not None and not tuned:
            raise InputError("A grid is searched only if the strength is 'cv'.")

    def measure(self, weights: Tensor) -> Tensor:
        """The value at strength 1."""
        raise NotImplementedError

    def forward(self, weights: Tensor) -> Tensor:
        if self.strength == "cv":
            raise InputError("A strength of 'cv' is chosen by ERM.fit; here it must be a number.")
        return self.strength * self.measure(weights)

    def form(self) -> Form | None:
        """The penalty's structure, or None if it declares none."""
        return None

    def bind(self, layout: Layout) -> None:
        """Learn how the weights of a hypothesis are arranged."""

    def terms(self) -> list["Penalty"]:
        """The penalties that add up to this one and are not zero."""
        return [self] if self.strength != 0 else []

    def at(self, strength: float) -> "Penalty":
        """This penalty at another strength."""
        # A path makes hundreds of these, and a module's own copy and setattr are slow.
        other = object.__new__(type(self))
        vars(other).update(vars(self), strength=strength, _buffers=self._buffers.copy())
        return other

    def arguments(self) -> dict[str, Any]:
        tuning = () if self.strength == "cv" else ("grid", "folds")
        return {name: value for name, value in super().arguments().items() if name not in tuning}

    def __add__(self, other: nn.Module) -> "Sum":
        return Sum([*self.terms(), *terms_of(other)])


class SuppliedPenalty(Penalty):
    """A user's module with ``forward(weights)``."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module.requires_grad_(False)

    def measure(self, weights: Tensor) -> Tensor:
        value = self.module(weights)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError(
                f"A penalty must give one number, but {type(self.module).__name__} did not."
            )
        return value.reshape(())

    def __repr__(self) -> str:
        return repr(self.module)


class Sum(Penalty):
    """Several penalties added; with none, no penalty."""

    parts: list[Penalty]

    def __init__(self, parts: Sequence[Penalty] = ()) -> None:
        super().__init__()
        self._modules.update((str(place), part) for place, part in enumerate(parts))
        vars(self).update(parts=list(parts), additive=all(part.additive for part in parts))

    def terms(self) -> list[Penalty]:
        return self.parts

    def measure(self, weights: Tensor) -> Tensor:
        return sum((term(weights) for term in self.terms()), weights.new_zeros(()))

    def bind(self, layout: Layout) -> None:
        for term in self.terms():
            term.bind(layout)

    def form(self) -> Form | None:
        return _added([term.form() for term in self.terms()])

    def copy(self) -> "Sum":
        """A sum that ``bind`` can change without changing this one."""
        return Sum([copy.deepcopy(term) for term in self.terms()])

    def is_tuned(self) -> bool:
        """Whether any strength is still to be chosen."""
        return any(term.strength == "cv" for term in self.terms())

    def structure(self) -> Form | None:
        """The form with every strength at 1, which shows what is penalized before any is chosen."""
        return _added([term.at(1.0).form() for term in self.terms()])

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts)) or "no penalty"


def terms_of(module: nn.Module) -> list[Penalty]:
    """Copies of the penalties that a module adds up; a plain module is one."""
    module = copy.deepcopy(module)
    return module.terms() if isinstance(module, Penalty) else [SuppliedPenalty(module)]


def _added(forms: Sequence[Form | None]) -> Form | None:
    if len(forms) == 1:
        return forms[0]
    known = [form for form in forms if form is not None]
    grouped = [form for form in known if form.group is not None] or [Form()]
    if len(known) < len(forms) or len(grouped) > 1:
        return None
    quadratic = sum((form.quadratic for form in known), 0.0)
    return Form(quadratic, sum(form.absolute for form in known), grouped[0].group, grouped[0].norms)
