"""Hypotheses that are linear in their parameters, and the plainest of them."""

import copy
import itertools
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from predlearn.data.encoding import Coding
from predlearn.data.features import Feature, Features, blocks_by_source, indicators
from predlearn.errors import InputError, check_flag
from predlearn.hypotheses.base import Hypothesis, Task
from predlearn.limits import check_entries
from predlearn.linalg import extended
from predlearn.linalg.design import Design
from predlearn.linalg.extended import Pair
from predlearn.linalg.moments import column_moments
from predlearn.linalg.sparse import Column, Matrix, Sparse, column_of
from predlearn.linalg.standardized import standardized
from predlearn.linalg.threads import map_blocks, row_blocks, slices
from predlearn.penalties import Layout

#: Expanded entries that are scored at a time.
_IN_CACHE = 2**17
#: Sparse rows that are expanded at a time.
_SPARSE_ROWS = 8192


class FeatureMap(Hypothesis):
    """The base of hypotheses that are linear in their parameters, which the exact solvers take.

    The score is ``theta[0] + ((expand(x) - center) / scale) @ theta[1:]``, in float64.

    **A subclass must write** ``expand``. **It may write** ``terms``, to name the expanded columns,
    and ``learn``, to take something from the training rows. What it learns must be a buffer that
    ``allocate`` registers, so that it is saved. The other methods are for solvers.

    A map that passes some columns on as they are may write ``copied`` and ``computed`` in place of
    ``expand``, and set ``takes_sparse``. The dummies of many levels then stay sparse.

    Attributes
    ----------
    intercept : bool, default=True
        Whether ``theta[0]`` is fitted.
    has_coefficients : bool, default=True
        Whether the parameters mean something to a user, so that a model has ``coef_`` and a
        summary.
    theta : Parameter
        The intercept and the weights of the standardized columns (1 + m, outputs).
    center, scale : Tensor
        What standardizes the expanded columns (m,).

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> class Waves(pr.hypotheses.FeatureMap):
    ...     def expand(self, x):
    ...         return torch.cat([x.sin(), x.cos()], dim=1)
    >>> x = torch.arange(6.0).double()
    >>> pr.ERM(Waves()).fit(x[:, None], 2 * x.sin() - x.cos()).coef_.round(4)
    array([ 2., -1.])
    """

    linear_in_parameters = True
    has_coefficients = True
    intercept = True
    #: A mask of the training rows that no other rows predict, and so cannot judge a strength.
    far_rows: Tensor | None = None
    #: The expanded training rows, where ``learn`` has computed them along the way.
    _known_expansion: Tensor | None = None

    theta: nn.Parameter
    center: Tensor
    scale: Tensor
    #: A penalized weight is ``theta[1:] * unit``; a standardized one is ``theta[1:] * standard``.
    unit: Tensor
    standard: Tensor
    #: The digits of ``theta`` beyond float64, where a solver found them.
    theta_low: Tensor
    #: Which expanded columns a fit left out, being constant or dependent on earlier ones.
    aliased: Tensor

    def expand(self, x: Tensor) -> Tensor:
        """The feature map.

        Parameters
        ----------
        x : Tensor
            Features (n, d) in the user's units, with text coded as dummies.

        Returns
        -------
        Tensor
            The expanded columns (n, m), without one for the intercept.
        """
        copied, parts, start, taken = self.copied(), [], 0, 0
        computed = torch.cat(self.computed(column_of(x)) or [x[:, :0]], dim=1)
        if max(copied) < 0:
            return computed
        # Runs of columns are sliced, as an index from the host would make a GPU wait.
        shifts = (place - k if place >= 0 else None for k, place in enumerate(copied))
        for shift, run in itertools.groupby(shifts):
            count = len(list(run))
            source, first = (computed, taken) if shift is None else (x, start + shift)
            parts.append(source[:, first : first + count])
            start, taken = start + count, taken + count * (shift is None)
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def copied(self) -> list[int]:
        """Which expanded columns are copies of encoded ones.

        Returns
        -------
        list of int
            For each of the m expanded columns, the place of the one that it copies, or else -1.
        """
        raise NotImplementedError

    def computed(self, column: Column) -> list[Tensor]:
        """The expanded columns that are no copies.

        Parameters
        ----------
        column : callable
            From the place of an encoded column to its values (n,).

        Returns
        -------
        list of Tensor
            Blocks (n, k) that hold those columns, in their order.
        """
        raise NotImplementedError

    def unscored_rows(self, features: Features) -> Tensor | None:
        """For solvers: the training rows whose held-out errors must not choose a strength.

        Parameters
        ----------
        features : Features
            The training rows.

        Returns
        -------
        Tensor or None
            A mask (n,); by default ``far_rows``.
        """
        return self.far_rows

    def _expand_exactly(self, x: Tensor) -> Pair:
        """``expand``, with its rounding errors where they are known."""
        expanded = self.expand(x)
        return expanded, torch.zeros_like(expanded)

    def learn(self, features: Features, task: Task) -> None:
        """Learn whatever ``expand`` needs from the training rows.

        Parameters
        ----------
        features : Features
            The encoded training rows.
        task : Task
            The loss and the targets.
        """

    def terms(self) -> list[Feature]:
        """The expanded columns, each with the input column that it comes from.

        Returns
        -------
        list of Feature
            m columns; by default named ``z0``, ``z1``, ...
        """
        return [Feature(f"z{index}", f"z{index}") for index in range(len(self.center))]

    def coding(self, penalized: bool) -> Coding:
        return "full" if penalized or not self.intercept else "reference"

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        self.columns = columns
        self._parameters["theta"] = nn.Parameter(torch.zeros(1, outputs, dtype=torch.float64))
        names = ("center", "scale", "unit", "standard", "theta_low", "aliased")
        self._buffers.update({name: torch.zeros(0, dtype=torch.float64) for name in names})

    def build(self, features: Features, task: Task) -> None:
        self.expand_training_rows(features, task)

    def expand_training_rows(self, features: Features, task: Task) -> Matrix:
        """For solvers: ``build``, which also gives the expanded rows that it needed.

        Parameters
        ----------
        features : Features
            The encoded training rows.
        task : Task
            The loss and the targets.

        Returns
        -------
        Tensor
            The expanded training rows (n, m).
        """
        self.allocate(features.columns, task.loss.outputs)
        self.learn(features, task)
        expanded, mean, deviation = self._expanded_with_moments(features)
        center = mean.clone() if self.intercept else torch.zeros_like(mean)
        scale = deviation.masked_fill(constant := deviation == 0, 1.0)
        # A module's own setattr would take a twentieth of a small fit.
        self._buffers.update(center=center, scale=scale, aliased=constant & (mean == center))
        standard = scale.masked_fill(indicators(self.terms()), 1.0) / scale
        # A smoother's functions have a scale of their own, which penalties keep.
        raw = not self.has_coefficients or not features.standardize
        theta = mean.new_zeros(len(mean) + 1, task.loss.outputs)
        unit = scale.reciprocal() if raw else standard.clone()
        self._parameters["theta"] = nn.Parameter(theta)
        self._buffers.update(unit=unit, standard=standard, theta_low=theta.clone())
        return expanded

    def with_parameters(self, theta: Tensor, low: Tensor, aliased: Tensor) -> Self:
        """For solvers: this hypothesis with a solution as its parameters.

        Parameters
        ----------
        theta : Tensor
            The parameters (1 + m, outputs).
        low : Tensor
            Their digits beyond float64, of the same shape.
        aliased : Tensor
            A mask (m,) of the columns that the fit left out.

        Returns
        -------
        FeatureMap
            A copy that shares all else with this one.
        """
        other = copy.copy(self)
        vars(other).update(
            _parameters=self._parameters | {"theta": nn.Parameter(theta)},
            _buffers=self._buffers | {"theta_low": low, "aliased": aliased},
        )
        return other

    def named_moments(self, standardize: bool) -> tuple[Tensor, Tensor]:
        """For solvers: the columns whose weights an optimizer moves, if the user named it.

        Parameters
        ----------
        standardize : bool
            Whether the fit standardizes. If so, columns with coefficients are centred, but dummies.

        Returns
        -------
        center, scale : Tensor
            The weights of ``(expand(x) - center) / scale`` are the penalized ones. Both are (m,).
        """
        centred = ~indicators(self.terms()) & (standardize and self.has_coefficients)
        return self.center * centred, self.scale * self.unit

    def expand_rows(self, x: Matrix) -> Matrix:
        """For solvers: ``expand`` of many rows, block by block.

        Parameters
        ----------
        x : Tensor
            Encoded features (n, d), in the user's units.

        Returns
        -------
        Tensor
            The expanded rows (n, m), in float64.
        """
        if isinstance(x, Sparse):
            return self._expand_sparsely(x)
        x = x.flatten(1)
        width = self.expand(x[:1].double()).shape[1]
        check_entries(f"{type(self).__name__} expands the features to a matrix", len(x), width)
        expanded = x.new_empty(len(x), width, dtype=torch.float64)

        def fill(rows: slice) -> None:
            with torch.no_grad():
                expanded[rows] = self.expand(x[rows].double())

        map_blocks(fill, row_blocks(expanded, 256), expanded)
        return expanded

    def _expand_sparsely(self, x: Sparse) -> Sparse:
        copied = np.array(self.copied())
        # The copies are joined first, and then go back to their places.
        sources = copied[copied >= 0]
        places = (copied < 0).argsort(stable=True).argsort()
        subject = f"{type(self).__name__} expands the features to a matrix"
        check_entries(subject, len(x), len(copied) - len(sources))
        blocks = []
        for rows in x.split(_SPARSE_ROWS):
            parts = (sparse.csr_array(part.numpy()) for part in self.computed(rows.column))
            joined = sparse.hstack([rows.csr[:, sources], *parts], format="csr")
            blocks.append(joined[:, places].sorted_indices())
        return Sparse(sparse.vstack(blocks, format="csr"))

    def rounding(self, features: Features) -> Tensor:
        """For solvers: the rounding error in the entries of each standardized column.

        Parameters
        ----------
        features : Features
            The encoded training rows.

        Returns
        -------
        Tensor
            (m,). Columns that differ by no more than this count as dependent.
        """
        return features.precision * (1 + self.center.abs() / self.scale)

    def exact_design(self, x: Tensor) -> Pair:
        """For solvers: the standardized columns to about 32 digits, the intercept's first.

        Parameters
        ----------
        x : Tensor
            Encoded features (n, d), in the user's units.

        Returns
        -------
        high, low : Tensor
            Two matrices (n, 1 + m), whose sum is the design.
        """
        shift = -self.center.to(x)
        centred = extended.add(self._expand_exactly(x), (shift, torch.zeros_like(shift)))
        high, low = extended.divide(centred, self.scale.to(x))
        return nn.functional.pad(high, (1, 0), value=1.0), nn.functional.pad(low, (1, 0))

    def forward(self, x: Tensor) -> Tensor:
        return self.scores_at(self.theta, x).squeeze(1)

    def scores(self, x: Matrix) -> Tensor:
        if isinstance(x, Sparse):
            return self.scores_at(self.theta.detach(), x).squeeze(1)
        size = self._rows_at_a_time()
        if len(x) <= size:
            return super().scores(x)
        score = self._scorer()

        def visit(rows: slice) -> Tensor:
            with torch.no_grad():
                return score(x[rows])

        return torch.cat(map_blocks(visit, slices(len(x), size), x))

    def _rows_at_a_time(self) -> int:
        return max(64, _IN_CACHE // len(self.theta))

    def _scorer(self) -> Callable[[Tensor], Tensor]:
        """``forward``, with whatever all rows share worked out once."""
        return self

    def scores_at(self, theta: Tensor, x: Matrix) -> Tensor:
        """The scores that other parameters would give.

        Parameters
        ----------
        theta : Tensor
            r vectors of parameters (1 + m, r).
        x : Tensor
            Encoded features (n, d), in the user's units.

        Returns
        -------
        Tensor
            Scores (n, r).
        """
        if isinstance(x, Sparse):
            return self._sparse_scores(theta.detach(), x)
        z = (self.expand(x.flatten(1).to(theta.dtype)) - self.center) / self.scale
        return torch.addmm(theta[0], z, theta[1:])

    def _sparse_scores(self, theta: Tensor, x: Sparse) -> Tensor:
        copied, slopes = torch.tensor(self.copied()), theta[1:] / self.scale.unsqueeze(1)
        copy = copied >= 0
        direct = slopes.new_zeros(x.shape[1], slopes.shape[1])
        direct.index_add_(0, copied[copy], slopes[copy])
        total = x.affine(lambda rows: torch.from_numpy(rows.csr @ direct.numpy()))
        total += theta[0] - self.center[copy] @ slopes[copy]
        for rows in slices(len(x), _SPARSE_ROWS):
            if parts := self.computed(x[rows].column):
                total[rows] += (torch.cat(parts, dim=1) - self.center[~copy]) @ slopes[~copy]
        return total

    def penalized(self) -> Tensor:
        return self.weights_of(self.theta)

    def weights_of(self, theta: Tensor) -> Tensor:
        """What ``penalized`` would be at other parameters.

        Parameters
        ----------
        theta : Tensor
            Parameters (1 + m, outputs).

        Returns
        -------
        Tensor
            (m,) or (m, outputs).
        """
        return (theta[1:] * self.unit.to(theta).unsqueeze(1)).squeeze(1)

    def layout(self) -> Layout:
        return Layout(*blocks_by_source(self.terms()))

    def coefficients(self, theta: Tensor | None = None) -> Tensor:
        """The intercept and the coefficients of ``terms()``, in the user's units.

        Parameters
        ----------
        theta : Tensor, optional
            Parameters (1 + m, c); by default, the hypothesis's own.

        Returns
        -------
        Tensor
            (1 + m, c), the intercept first.
        """
        return self._unstandardized(theta)[0]

    def _unstandardized(self, theta: Tensor | None) -> Pair:
        if theta is not None:
            slopes = theta[1:] / self.scale.unsqueeze(1)
            plain = torch.cat([theta[:1] - self.center @ slopes, slopes])
            return plain, plain.new_zeros(()).expand_as(plain)
        high, low = self.theta.detach(), self.theta_low
        exact = extended.divide((high[1:], low[1:]), self.scale.unsqueeze(1))
        shift = -self.center.unsqueeze(1)
        offset = extended.total(extended.multiply(exact, (shift, 0 * shift)), dim=0)
        intercept = extended.add((high[:1], low[:1]), offset)
        return torch.cat([intercept[0], exact[0]]), torch.cat([intercept[1], exact[1]])

    def _expanded_with_moments(self, features: Features) -> tuple[Matrix, Tensor, Tensor]:
        known, self._known_expansion = self._known_expansion, None
        expanded = self.expand_rows(features.x) if known is None else known
        mean, deviation = column_moments(expanded, features.weight)
        if not (mean.isfinite().all() and deviation.isfinite().all()):
            raise InputError(f"{self} gives features that are not finite on the training rows.")
        return expanded, mean, deviation


class Linear(FeatureMap):
    """``intercept + x @ coef``.

    Its name is ``"linear"``.

    Parameters
    ----------
    intercept : bool, default=True
        Whether to fit an intercept.

    Examples
    --------
    >>> import predlearn as pr
    >>> pr.ERM(pr.hypotheses.Linear(intercept=False)).fit([[1], [2]], [3, 6]).coef_.round(4)
    array([3.])
    """

    takes_sparse = propagates_nan = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.expand is Linear.expand:
            return
        # These take the expanded columns to be the features themselves.
        for name in (
            "takes_sparse", "propagates_nan", "expand_rows", "terms", "layout", "scores",
            "_expanded_with_moments",
        ):  # fmt: skip
            if getattr(cls, name) is getattr(Linear, name):
                setattr(cls, name, getattr(FeatureMap, name))

    def __init__(self, intercept: bool = True) -> None:
        super().__init__()
        self.intercept = check_flag("intercept", intercept)

    def expand(self, x: Tensor) -> Tensor:
        return x

    def expand_rows(self, x: Matrix) -> Matrix:
        return x.flatten(1).double()

    def terms(self) -> list[Feature]:
        return self.columns

    def layout(self) -> Layout:
        return Layout(*blocks_by_source(self.terms()), slopes=True)

    def scores(self, x: Matrix) -> Tensor:
        if isinstance(x, Sparse) or x.numel() < 2**16 or x.dtype != torch.float64:
            return super().scores(x)
        return self._design(x.flatten(1)).matvec(self.theta.detach()).squeeze(1)

    def _sparse_scores(self, theta: Tensor, x: Sparse) -> Tensor:
        return x.affine(lambda rows: self._design(rows).matvec(theta))

    def _design(self, x: Matrix) -> Design:
        return standardized(x, self.center, self.scale, torch.arange(len(self.theta)))

    def _expanded_with_moments(self, features: Features) -> tuple[Matrix, Tensor, Tensor]:
        return self.expand_rows(features.x), features.mean, features.deviation
