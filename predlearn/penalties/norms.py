"""The built-in penalties, which are norms of the weights."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from predlearn.data.encoding import column_named
from predlearn.errors import InputError, check_number
from predlearn.penalties.base import Penalty, Strength
from predlearn.penalties.forms import Form, Layout


class Ridge(Penalty):
    """``strength * sum(w ** 2)``, with no factor 1/2. For a kernel, the squared RKHS norm.

    Its name is ``"ridge"``.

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
    >>> import torch
    >>> import predlearn as pr
    >>> pr.penalties.Ridge(2.0)(torch.tensor([3.0, -4.0]))
    tensor(50.)
    """

    isotropic = True

    def measure(self, weights: Tensor) -> Tensor:
        return weights.square().sum()

    def form(self) -> Form:
        return Form(quadratic=self.strength)


class ColumnRidge(Penalty):
    """``strength * sum(factor * w ** 2)``, with a factor for each input column or term.

    Its name is ``"column_ridge"``. ``pr.differentiable.tune_ridge`` finds the factors.

    Parameters
    ----------
    strength : float or "cv", default=1.0
        The factor before the penalty, at least 0. With ``"cv"``, a fit chooses it by
        cross-validation.
    factors : mapping of str to float, optional
        Positive factors by column. A column that is not listed has 1.
    grid : sequence of float, optional
        The strengths that ``"cv"`` tries. By default, a range that suits the data.
    folds : int, default=5
        The folds of ``"cv"``.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = [[-1, -1], [-1, 1], [1, -1], [1, 1]], [-8, 0, 0, 8]
    >>> penalty = pr.penalties.ColumnRidge(1.0, factors={"x1": 3.0})
    >>> pr.ERM(penalty=penalty).fit(X, y).coef_.round(4)
    array([2., 1.])
    """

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
    """``strength * sum(abs(w))``, which sets some weights to exactly 0.

    Its name is ``"lasso"``. For a kernel, it acts on the weights of the principal components.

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
    >>> import torch
    >>> import predlearn as pr
    >>> pr.penalties.Lasso(2.0)(torch.tensor([3.0, -4.0]))
    tensor(14.)
    """

    def measure(self, weights: Tensor) -> Tensor:
        return weights.abs().sum()

    def form(self) -> Form:
        return Form(absolute=self.strength)


class GroupLasso(Penalty):
    """``strength * sum_g sqrt(size of g) * norm(w_g)``, which sets whole groups to exactly 0.

    Its name is ``"group_lasso"``. The weights of one input column, such as its dummies or spline
    terms, form a group. Each output has its own norms.

    Parameters
    ----------
    strength : float or "cv", default=1.0
        The factor before the penalty, at least 0. With ``"cv"``, a fit chooses it by
        cross-validation.
    groups : list of lists, optional
        Columns that share a group, by name or position.
    grid : sequence of float, optional
        The strengths that ``"cv"`` tries. By default, a range that suits the data.
    folds : int, default=5
        The folds of ``"cv"``.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = [[-1, -1], [-1, 1], [1, -1], [1, 1]], [-8, 0, 0, 8]
    >>> penalty = pr.penalties.GroupLasso(2.0, groups=[["x0", "x1"]])
    >>> pr.ERM(penalty=penalty).fit(X, y).coef_.round(4)
    array([3., 3.])
    """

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
    """``strength * sum_j integral(f_j''(x) ** 2)``, over the features of a spline.

    Its name is ``"roughness"``. The derivative is the spline's ``derivative``, so it may be the
    first. A ``basis`` with smooth terms takes this penalty too, and no other hypothesis does.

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
    A line costs nothing:

    >>> import predlearn as pr
    >>> model = pr.ERM("spline", penalty=pr.penalties.Roughness(100.0))
    >>> model.fit([[0], [1], [2], [3]], [1, 3, 5, 7]).predict([[4]]).round(4)
    array([9.])
    """

    _roughness: Tensor

    def bind(self, layout: Layout) -> None:
        if layout.roughness is None:
            raise InputError("The roughness penalty needs a spline or s(...) terms; try ridge.")
        self.register_buffer("_roughness", layout.roughness, persistent=False)

    def measure(self, weights: Tensor) -> Tensor:
        return (self._roughness.to(weights) @ weights.square()).sum()

    def form(self) -> Form:
        return Form(quadratic=self.strength * self._roughness)
