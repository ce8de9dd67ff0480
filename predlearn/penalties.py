"""Penalties: modules that give one value for a hypothesis's penalized weights."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from predlearn.components import Component, Family, drop_inherited_claims
from predlearn.data.encoding import column_named
from predlearn.errors import InputError, check_integer, check_number

__all__ = [
    "ColumnRidge",
    "Form",
    "GroupLasso",
    "Lasso",
    "Layout",
    "Penalty",
    "Ridge",
    "Roughness",
    "Sum",
]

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
    strength: Any
    grid: list[float] | None
    folds: int
    _template = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        drop_inherited_claims(cls, ["forward", "measure"], ["form", "additive"])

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
        vars(other).update(vars(self), strength=strength)
        return other

    def arguments(self) -> dict[str, Any]:
        tuning = () if self.strength == "cv" else ("grid", "folds")
        return {name: value for name, value in super().arguments().items() if name not in tuning}

    def __add__(self, other: nn.Module) -> "Sum":
        return Sum([*self.terms(), *resolve(other).terms()])


class Ridge(Penalty):
    """``strength * sum(w ** 2)``, with no factor 1/2. For a kernel, the squared RKHS norm."""

    additive = True

    def measure(self, weights: Tensor) -> Tensor:
        return weights.square().sum()

    def form(self) -> Form:
        return Form(quadratic=self.strength)


class ColumnRidge(Penalty):
    """``strength * sum(factor * w ** 2)``, with ``factors`` by column or term; 1 if not listed."""

    additive = True

    def __init__(
        self,
        strength: Strength = 1.0,
        factors: Mapping[str, float] | None = None,
        *,
        grid: Sequence[float] | None = None,
        folds: int = 5,
    ) -> None:
        super().__init__(strength, grid=grid, folds=folds)
        if not isinstance(factors, Mapping | None):
            raise InputError(f"factors must be {{column: number}}, not {factors!r}.")
        self.factors = {
            str(key): check_number(f"The factor of {key!r}", factor)
            for key, factor in (factors or {}).items()
        }
        self._each = torch.ones(1, dtype=torch.float64)

    def bind(self, layout: Layout) -> None:
        if layout.block is None:
            raise InputError("column_ridge needs a hypothesis that ties its weights to columns.")
        given = {column_named(key, layout.names): f for key, f in self.factors.items()}
        # The last entry serves the weights of no column, whose block is -1.
        each = [given.get(name, 1.0) for name in layout.names] + [1.0]
        self._each = torch.tensor(each, dtype=torch.float64)[layout.block]

    def measure(self, weights: Tensor) -> Tensor:
        if self._each.device != weights.device:
            self._each = self._each.to(weights.device)
        return (self._each.to(weights) * weights.square().reshape(len(weights), -1).sum(1)).sum()

    def form(self) -> Form:
        return Form(quadratic=self.strength * self._each)


class Lasso(Penalty):
    """``strength * sum(abs(w))``."""

    additive = True

    def measure(self, weights: Tensor) -> Tensor:
        return weights.abs().sum()

    def form(self) -> Form:
        return Form(absolute=self.strength)


class GroupLasso(Penalty):
    """``strength * sum_g sqrt(size of g) * norm(w_g)``, for each output.

    The weights of one input column form a group; ``groups`` lists columns that share one.
    """

    additive = True

    def __init__(
        self,
        strength: Strength = 1.0,
        groups: Sequence[Sequence] | None = None,
        *,
        grid: Sequence[float] | None = None,
        folds: int = 5,
    ) -> None:
        super().__init__(strength, grid=grid, folds=folds)
        if groups is not None and not (
            isinstance(groups, list | tuple) and all(isinstance(g, list | tuple) for g in groups)
        ):
            raise InputError(f"groups must be a list of lists of columns, not {groups!r}.")
        self.groups = groups
        self._group: Tensor | None = None

    def bind(self, layout: Layout) -> None:
        if layout.block is None:
            raise InputError("group_lasso needs a hypothesis that ties its weights to columns.")
        merged = torch.arange(len(layout.names))
        listed: set[str] = set()
        for number, columns in enumerate(self.groups or []):
            for name in (column_named(key, layout.names) for key in columns):
                if name in listed:
                    raise InputError(f"Column {name!r} is in more than one group.")
                listed.add(name)
                merged[layout.names.index(name)] = len(layout.names) + number
        self._members = (layout.block >= 0).nonzero()[:, 0]
        self._group = merged[layout.block[self._members]].unique(return_inverse=True)[1]
        # Counted here, as counting on a GPU would make every step wait for it.
        self._sizes = self._group.bincount()

    def measure(self, weights: Tensor) -> Tensor:
        if self._group is None:
            self.bind(Layout([f"x{i}" for i in range(len(weights))], torch.arange(len(weights))))
        assert self._group is not None
        if self._group.device != weights.device:
            held = (self._group, self._members, self._sizes)
            self._group, self._members, self._sizes = (part.to(weights.device) for part in held)
        squares = weights[self._members].reshape(len(self._group), -1).square()
        sizes = self._sizes.unsqueeze(1)
        sums = squares.new_zeros(len(sizes), squares.shape[1]).index_add(0, self._group, squares)
        # The square root has no gradient at 0; there the subgradient 0 is taken.
        return (torch.where(sums > 0, sizes * sums, 1.0).sqrt() * (sums > 0)).sum()

    def form(self) -> Form:
        assert self._group is not None
        return Form(group=self._group, norms=self.strength * self._sizes.double().sqrt())


class Roughness(Penalty):
    """``strength`` times the integral of a spline's squared derivative, summed over features."""

    additive = True

    def bind(self, layout: Layout) -> None:
        if layout.roughness is None:
            raise InputError("The roughness penalty needs the spline hypothesis; try ridge.")
        self._roughness = layout.roughness

    def measure(self, weights: Tensor) -> Tensor:
        return (self._roughness.to(weights) @ weights.square()).sum()

    def form(self) -> Form:
        return Form(quadratic=self.strength * self._roughness)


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


def _added(forms: Sequence[Form | None]) -> Form | None:
    if len(forms) == 1:
        return forms[0]
    known = [form for form in forms if form is not None]
    grouped = [form for form in known if form.group is not None] or [Form()]
    if len(known) < len(forms) or len(grouped) > 1:
        return None
    quadratic = sum((form.quadratic for form in known), 0.0)
    return Form(quadratic, sum(form.absolute for form in known), grouped[0].group, grouped[0].norms)


FAMILY: Family[Penalty] = Family(
    "penalty",
    {
        "ridge": Ridge,
        "lasso": Lasso,
        "group_lasso": GroupLasso,
        "roughness": Roughness,
        "column_ridge": ColumnRidge,
    },
)


def resolve(spec: Any) -> Sum:
    """A new sum of penalties for None, ``{name: strength}``, a module, or a list of these."""
    if spec is None:
        return Sum()
    if isinstance(spec, nn.Module):
        module = copy.deepcopy(spec)
        return Sum(module.terms() if isinstance(module, Penalty) else [SuppliedPenalty(module)])
    if isinstance(spec, list | tuple):
        return Sum([term for part in spec for term in resolve(part).terms()])
    if isinstance(spec, str):
        spec = {spec: "cv"}
    if not isinstance(spec, Mapping):
        raise InputError(f"A penalty is {{name: strength}}, a module or None, not {spec!r}.")
    created = [
        FAMILY.create(
            {
                name: {"strength": "cv", **value}
                if isinstance(value, Mapping)
                else {"strength": value}
            }
        )
        for name, value in spec.items()
    ]
    return Sum([term for penalty in created for term in penalty.terms()])
