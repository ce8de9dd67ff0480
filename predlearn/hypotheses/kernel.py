"""Functions in a reproducing kernel Hilbert space."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy.linalg.lapack import dpstrf
from torch import Tensor, nn

from predlearn import limits
from predlearn.data.encoding import Coding
from predlearn.data.features import Feature, Features
from predlearn.errors import InputError, check_choice, check_flag, check_integer, check_number
from predlearn.hypotheses.base import Task
from predlearn.hypotheses.far_values import Bulk
from predlearn.hypotheses.linear import FeatureMap
from predlearn.linalg.moments import column_moments
from predlearn.penalties import Layout

#: The default number of landmarks, and the rows past which it grows as their cube root.
LANDMARKS, _GROWING_ROWS = 2000, 20_000
#: The rows up to which a fit in dual form is factorized, if inference asks for its features.
FACTORED_ROWS = 4000
#: Rows that are sampled to see whether the kernel's rank is low, and the rank that counts as low.
_PROBE, _LOW_RANK = 300, 600
#: Past this ``gamma * |z| ** 2``, distances by inner products lose too many digits.
FAR = 1e4
#: Pivots below this share of the largest are rounding error.
_PIVOT = 1e-13
#: What a kernel in dual form computes only when it is asked for.
_OF_FEATURES = {"theta", "theta_low", "center", "scale", "unit", "standard", "aliased", "factor"}


class Kernel(FeatureMap):
    """``intercept + sum_j a_j * k(x, x_j)``, over training rows ``x_j``.

    Its name is ``"kernel"``. Its default penalty is a tuned ``ridge``, which here is the squared
    RKHS norm. Other penalties act on the weights of the kernel's principal components.

    Under a ridge, the hinge, absolute, quantile, squared and logistic losses are solved exactly up
    to 40,000 rows, or 20,000 with ``"cv"``. Other problems are exact up to 2,000 rows. Beyond, the
    ``x_j`` are a random sample (the Nystrom approximation), and ``result_.notes`` says so.

    Parameters
    ----------
    kernel : {"rbf", "polynomial", "linear"}, default="rbf"
        ``k(x, z)`` is ``exp(-gamma * |x - z| ** 2)``, ``(1 + gamma * x @ z) ** degree`` or ``x @
        z``.
    gamma : float, optional
        By default, 1 over the number of input columns that vary.
    intercept : bool, default=True
        Whether to fit an intercept.
    degree : int, default=2
        The degree of the polynomial kernel.
    landmarks : int, optional
        With more rows than this, the ``x_j`` are a random sample of that many. By default a sample
        is drawn only past the limits above. It has 2,000 rows up to 20,000, and then grows as the
        cube root of the rows, as far as ``limits.MAX_ENTRIES`` allows.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> model = pr.ERM(pr.hypotheses.Kernel(gamma=1.0), "hinge", {"ridge": 0.01})
    >>> model.fit(X, y).predict(X).tolist()
    [0, 1, 1, 0]
    """

    default_penalty = "ridge"
    has_coefficients = False
    optional_tensors = ("dual", "pivots", "factor")

    origin: Tensor
    spread: Tensor
    points: Tensor
    #: The intercept and the coefficients of ``points`` (1 + m, outputs), or empty.
    dual: Tensor
    #: The ``points`` that the features are made of, or empty if all are.
    pivots: Tensor
    #: From a solver in dual form to its objective: the scores (n, outputs) of the training rows.
    training_scores: Tensor
    #: The Cholesky factor of the kernel matrix of those points.
    factor: Tensor
    #: The rotation to principal components, or empty.
    turn: Tensor

    def __init__(
        self,
        kernel: str = "rbf",
        gamma: float | None = None,
        intercept: bool = True,
        degree: int = 2,
        landmarks: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel = check_choice("kernel", kernel, ["rbf", "polynomial", "linear"])
        self.gamma = None if gamma is None else check_number("gamma", gamma)
        self.intercept = check_flag("intercept", intercept)
        self.degree = check_integer("degree", degree)
        self.landmarks = None if landmarks is None else check_integer("landmarks", landmarks)

    def coding(self, penalized: bool) -> Coding:
        return "full"

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        super().allocate(columns, outputs)
        for name in ("origin", "spread", "points", "dual", "factor", "turn"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))
        self.register_buffer("pivots", torch.zeros(0, dtype=torch.long))

    def place(self, features: Features) -> None:
        """For solvers: learn the columns' scales, and take all training rows as ``points``.

        Parameters
        ----------
        features : Features
            The encoded training rows.
        """
        x, mean, scale = features.x.flatten(1).double(), features.mean, features.scale
        self._notes = ()
        # The other kernels are unbounded, so a far row would swamp them on any smaller scale.
        if self.kernel == "rbf":
            bulk = Bulk.of(features)
            mean, scale = bulk.mean, bulk.scale
            self.far_rows, self._notes = bulk.far_rows(x), bulk.notes(features)
        elif self.kernel == "polynomial":
            self._notes = Bulk.of(features).notes(features, set_apart=False)
        varying = {c.source for c, s in zip(self.columns, features.deviation, strict=True) if s}
        self.gamma = self.gamma or 1 / max(1, len(varying))
        # Distances ignore the origin, and keep more digits about the mean.
        centred = features.standardize or self.kernel == "rbf"
        self.origin = mean.clone() if centred else torch.zeros_like(mean)
        self.spread = scale.clone() if features.standardize else torch.ones_like(mean)
        self.points = (x - self.origin) / self.spread
        if not (self.diagonal(self.points).sum() + self.points.square().sum()).isfinite():
            raise InputError(f"{self} overflows on these features.")

    def diagonal(self, points: Tensor) -> Tensor:
        """For solvers: the kernel of each point with itself.

        Parameters
        ----------
        points : Tensor
            Standardized rows (m, d).

        Returns
        -------
        Tensor
            (m,).
        """
        squares = points.square().sum(1)
        return torch.ones_like(squares) if self.kernel == "rbf" else self._of_products(squares)

    def spanning_rows(self, few: int | None = None) -> Tensor | None:
        """For solvers: a few of ``points`` whose kernel functions span those of all, to rounding.

        Parameters
        ----------
        few : int, default=None
            Up to so many points, all are taken, whatever the rank. None stands for 300.

        Returns
        -------
        Tensor or None
            Their positions, by pivoted Cholesky; None unless the kernel's rank is low.
        """
        points, left = self.points, self.diagonal(self.points)
        if len(points) <= (few or _PROBE):
            return torch.arange(len(points))
        size = min(len(points), _PROBE)
        sample = points[np.random.default_rng(0).choice(len(points), size, replace=False)]
        if len(self._pivoted(sample)[1]) > 0.9 * len(sample.unique(dim=0)) > size / 2:
            return None
        columns, least = points.new_empty(_LOW_RANK, len(points)), _PIVOT * left.max()
        rows: list[int] = []
        for rank in range(_LOW_RANK):
            if left[row := int(left.argmax())] <= least and rows:
                return torch.tensor(rows)
            column = self._between(points[row : row + 1], points)[0]
            column -= columns[:rank, row] @ columns[:rank]
            columns[rank] = column / left[row].clamp_min(1e-300).sqrt()
            left -= columns[rank].square()
            left[row] = 0.0
            rows.append(row)
        return None

    def learn(self, features: Features, task: Task) -> None:
        self.place(features)
        rows = len(self.points)
        grown = round(LANDMARKS * (rows / _GROWING_ROWS) ** (1 / 3))
        count = self.landmarks or max(LANDMARKS, min(grown, limits.MAX_ENTRIES // rows))
        # Landmarks that were asked for are sampled, or refused, as they are.
        whole = self.landmarks is None or rows <= min(count, limits.MAX_ENTRIES // rows)
        seeks_span = whole and task.isotropic and rows > LANDMARKS
        if seeks_span and (spanning := self.spanning_rows()) is not None:
            self.points = self.points[spanning]
        else:
            limits.check_entries("The kernel needs a matrix", rows, min(rows, count))
        if len(self.points) > count:
            drawn = np.random.default_rng(task.seed).choice(rows, count, replace=False)
            self.points = self.points[torch.from_numpy(drawn)]
            self._note(
                f"The kernel is a low-rank approximation on {count:,} of {rows:,} rows; "
                "the certificate is for that approximation."
            )
        columns, pivots = self._pivoted(self.points)
        self.points, self.factor = self.points[pivots], columns[pivots]
        if not self.factor.any():
            self.factor = columns.new_ones(1, 1)
        elif not task.isotropic:
            # The pivoted basis follows the order of the rows, and a lasso would follow it too.
            self.turn = torch.linalg.eigh(columns.T @ columns)[1].flip(1).contiguous()
        elif len(columns) == rows:
            # Where every row is a landmark, the factorization has already expanded them.
            self._known_expansion = columns

    def _pivoted(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The features (m, r) of these points, and the r points that they are made of."""
        matrix = self._between(points, points).numpy()
        # Pivoting stops at the numerical rank, which for a smooth kernel is far below n.
        factor, order, rank, _ = dpstrf(matrix.T, tol=_PIVOT * matrix.diagonal().max(), lower=1)
        columns = np.tril(factor[:, : max(rank, 1)])[np.argsort(order)]
        return torch.from_numpy(columns), torch.from_numpy(order[: max(rank, 1)] - 1).long()

    def with_dual(self, dual: Tensor, scores: Tensor) -> Self:
        """For solvers: this hypothesis in dual form, on its support rows alone.

        Parameters
        ----------
        dual : Tensor
            The intercept and the coefficients of all ``points`` (1 + n, outputs).
        scores : Tensor
            The scores (n, outputs) of those points.

        Returns
        -------
        Kernel
            A copy that shares all else with this one.
        """
        used, other = dual.any(1), copy.copy(self)
        used[: 1 if used[1:].any() else 2] = True
        other._parameters = self._parameters.copy()
        other._buffers = self._buffers | {"dual": dual[used], "points": self.points[used[1:]]}
        other.training_scores = scores
        return other

    def with_parameters(self, theta: Tensor, low: Tensor, aliased: Tensor) -> Self:
        other = super().with_parameters(theta, low, aliased)
        if len(self.dual):
            other.factor, other.points = self.factor, self._pivot_points()
            other.dual, other.pivots = self.dual[:0], self.pivots[:0]
        return other

    @property
    def in_dual_form(self) -> bool:  # type: ignore[override]
        """Whether it has only its rows' coefficients, as nothing has asked for its features."""
        return self._holds("dual") and not self._holds("aliased")

    def _holds(self, name: str) -> bool:
        return (buffer := self._buffers.get(name)) is not None and len(buffer) > 0

    def __getattr__(self, name: str) -> Any:
        if name in _OF_FEATURES and self.in_dual_form:
            self._factorize()
        elif name == "factor" and self._holds("dual") and not self._holds("factor"):
            self._restore_factor()
        return super().__getattr__(name)

    def _factorize(self) -> None:
        """Write a function in dual form in features too, which inference needs."""
        if len(self.points) > FACTORED_ROWS:
            raise InputError(
                f"This needs the kernel's features, which are computed for up to "
                f"{FACTORED_ROWS:,} rows, and the fit has {len(self.points):,}. Fit an "
                f"approximation, as with hypothesis={{'kernel': {{'landmarks': {LANDMARKS}}}}}."
            )
        columns, self.pivots = self._pivoted(self.points)
        mean, deviation = column_moments(columns, columns.new_ones(len(columns)) / len(columns))
        center, scale = mean * self.intercept, deviation.masked_fill(deviation == 0, 1.0)
        slopes = columns.T @ self.dual[1:]
        theta = torch.cat([self.dual[:1] + center @ slopes, slopes * scale.unsqueeze(1)])
        self._parameters["theta"] = nn.Parameter(theta)
        self._buffers.update(
            factor=columns[self.pivots], center=center, scale=scale, unit=1 / scale,
            standard=torch.ones_like(scale), theta_low=torch.zeros_like(theta),
            aliased=torch.zeros_like(scale, dtype=torch.bool),
        )  # fmt: skip

    def _restore_factor(self) -> None:
        """Compute what a model file leaves out. The last pivots may need a trace of jitter."""
        matrix = self._between(self._pivot_points(), self._pivot_points())
        for jitter in (0.0, *np.geomspace(_PIVOT / 100, 1.0, 16)):
            matrix.diagonal().add_(jitter * (float(matrix[0, 0]) or 1.0))
            factor, failed = torch.linalg.cholesky_ex(matrix)
            if not failed:
                break
        self._buffers["factor"] = factor

    def saved_tensors(self) -> dict[str, Tensor]:
        """What a model file holds: the rows' coefficients, in place of the factor.

        Returns
        -------
        dict of str to Tensor
            As ``state_dict`` gives them.
        """
        with torch.no_grad():
            tensors = self.state_dict() | {"dual": self._coefficients()}
        del tensors["factor"]
        return tensors

    def expand(self, x: Tensor) -> Tensor:
        upper, values = self.factor.T, self._against(x, self._pivot_points())
        basis = torch.linalg.solve_triangular(upper, values, upper=True, left=False)
        return basis @ self.turn if len(self.turn) else basis

    def forward(self, x: Tensor) -> Tensor:
        return self._scorer(by_theta=torch.is_grad_enabled() and not self.in_dual_form)(x)

    def _scorer(self, by_theta: bool = False) -> Callable[[Tensor], Tensor]:
        dual = self._coefficients(by_theta)
        points = self._pivot_points() if by_theta else self.points

        def score(x: Tensor) -> Tensor:
            values = self._against(x.flatten(1).to(dual.dtype), points)
            return torch.addmm(dual[0], values, dual[1:]).squeeze(1)

        return score

    def _coefficients(self, by_theta: bool = False) -> Tensor:
        """``dual``; if there is none or gradients must reach ``theta``, that of the pivots."""
        if len(self.dual) and not by_theta:
            return self.dual
        slopes = self.theta[1:] / self.scale.unsqueeze(1)
        pivoted = self.turn @ slopes if len(self.turn) else slopes
        dual = torch.linalg.solve_triangular(self.factor.T, pivoted, upper=True)
        return torch.cat([self.theta[:1] - self.center @ slopes, dual])

    def _rows_at_a_time(self) -> int:
        return max(64, 2**17 // len(self.points))

    def rounding(self, features: Features) -> Tensor:
        return 1e-15 * self.factor[0, 0] ** 2 / (self.factor.diagonal() * self.scale)

    def layout(self) -> Layout:
        return Layout()

    def _pivot_points(self) -> Tensor:
        return self.points[self.pivots] if len(self.pivots) else self.points

    def _against(self, x: Tensor, points: Tensor) -> Tensor:
        return self._between((x - self.origin) / self.spread, points)

    def _between(self, z: Tensor, points: Tensor) -> Tensor:
        assert self.gamma is not None
        if self.kernel == "rbf":
            squares = z.square().sum(1, keepdim=True) + points.square().sum(1)
            squares = squares.addmm_(z, points.T, alpha=-2)
            squares = self._exact_where_far(squares, z, points)
            return squares.clamp_min_(0).mul_(-self.gamma).exp_()
        return self._of_products(z @ points.T)

    def _exact_where_far(self, squares: Tensor, z: Tensor, points: Tensor) -> Tensor:
        """Squared distances to far points by differences, as inner products would cancel."""
        assert self.gamma is not None
        by_differences = partial(torch.cdist, compute_mode="donot_use_mm_for_euclid_dist")
        if torch.compiler.is_exporting():
            # A graph cannot pick the far points, as their number depends on values.
            return by_differences(z, points).square()
        if len(far := (self.gamma * points.square().sum(1) > FAR).nonzero()[:, 0]) == 0:
            return squares
        exact, rounded = by_differences(z.detach(), points[far]), squares[:, far]
        return squares.index_copy(1, far, exact.square() + (rounded - rounded.detach()))

    def _of_products(self, products: Tensor) -> Tensor:
        assert self.gamma is not None
        return products if self.kernel == "linear" else (1 + self.gamma * products) ** self.degree
