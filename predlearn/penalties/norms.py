"""The built-in penalties, which are norms of the weights."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from predlearn.data.encoding import column_named
from predlearn.errors import InputError, check_number
from predlearn.penalties.base import Form, Layout, Penalty, Strength


class Ridge(Penalty):
    """``strength * sum(w ** 2)``, with no factor 1/2. For a kernel, the squared RKHS norm."""

    additive = True
    isotropic = True

    def measure(self, weights: Tensor) -> Tensor:
        return weights.square().sum()

    def form(self) -> Form:
        return Form(quadratic=self.strength)


class ColumnRidge(Penalty):
    """``strength * sum(factor * w ** 2)``, with ``factors`` by column or term; 1 if not listed."""

    additive = True
    _each: Tensor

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
        self.register_buffer("_each", torch.ones(1, dtype=torch.float64), persistent=False)

    def bind(self, layout: Layout) -> None:
        if layout.block is None:
            raise InputError("column_ridge needs a hypothesis that ties its weights to columns.")
        given = {column_named(key, layout.names): f for key, f in self.factors.items()}
        # The last entry serves the weights of no column, whose block is -1.
        each = [given.get(name, 1.0) for name in layout.names] + [1.0]
        self._each = torch.tensor(each, dtype=torch.float64)[layout.block]

    def measure(self, weights: Tensor) -> Tensor:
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
    #: The places of the weights that are in a group, the group of each, and the groups' sizes.
    _members: Tensor
    _group: Tensor
    _sizes: Tensor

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
        for name in ("_members", "_group", "_sizes"):
            self.register_buffer(name, None, persistent=False)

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
        if self._group.device != weights.device:
            self.to(weights.device)
        squares = weights[self._members].reshape(len(self._group), -1).square()
        sizes = self._sizes.unsqueeze(1)
        sums = squares.new_zeros(len(sizes), squares.shape[1]).index_add(0, self._group, squares)
        # The square root has no gradient at 0; there the subgradient 0 is taken.
        return (torch.where(sums > 0, sizes * sums, 1.0).sqrt() * (sums > 0)).sum()

    def form(self) -> Form:
        return Form(group=self._group, norms=self.strength * self._sizes.double().sqrt())


class Roughness(Penalty):
    """``strength`` times the integral of a spline's squared derivative, summed over features."""

    additive = True
    _roughness: Tensor

    def bind(self, layout: Layout) -> None:
        if layout.roughness is None:
            raise InputError("The roughness penalty needs the spline hypothesis; try ridge.")
        self.register_buffer("_roughness", layout.roughness, persistent=False)

    def measure(self, weights: Tensor) -> Tensor:
        return (self._roughness.to(weights) @ weights.square()).sum()

    def form(self) -> Form:
        return Form(quadratic=self.strength * self._roughness)
