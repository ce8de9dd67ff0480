"""Functions in a reproducing kernel Hilbert space."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.linalg.lapack import dpstrf
from torch import Tensor

from predlearn.data.encoding import Coding
from predlearn.data.features import Feature, Features
from predlearn.errors import InputError, check_choice, check_flag, check_integer, check_number
from predlearn.hypotheses.base import Task
from predlearn.hypotheses.far_values import Bulk
from predlearn.hypotheses.linear import FeatureMap
from predlearn.limits import check_entries
from predlearn.penalties import Layout


class Kernel(FeatureMap):
    """``intercept + sum_j a_j * k(x, x_j)``, over training rows ``x_j``.

    Its name is ``"kernel"``. Its default penalty is a tuned ``ridge``, which here is the squared
    RKHS norm. Other penalties act on the weights of the kernel's principal components.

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
    landmarks : int, default=2000
        With more rows than this, the ``x_j`` are a random sample of that many (the Nystrom
        approximation), and ``result_.notes`` says so.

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

    origin: Tensor
    spread: Tensor
    points: Tensor
    #: The Cholesky factor of the kernel matrix of ``points``.
    factor: Tensor
    #: The rotation to principal components, or empty.
    turn: Tensor

    def __init__(
        self,
        kernel: str = "rbf",
        gamma: float | None = None,
        intercept: bool = True,
        degree: int = 2,
        landmarks: int = 2000,
    ) -> None:
        super().__init__()
        self.kernel = check_choice("kernel", kernel, ["rbf", "polynomial", "linear"])
        self.gamma = None if gamma is None else check_number("gamma", gamma)
        self.intercept = check_flag("intercept", intercept)
        self.degree = check_integer("degree", degree)
        self.landmarks = check_integer("landmarks", landmarks)

    def coding(self, penalized: bool) -> Coding:
        return "full"

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        super().allocate(columns, outputs)
        for name in ("origin", "spread", "points", "factor", "turn"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    def learn(self, features: Features, task: Task) -> None:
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
        rows = len(x)
        check_entries("The kernel needs a matrix", rows, min(rows, self.landmarks))
        if rows > self.landmarks:
            drawn = np.random.default_rng(task.seed).choice(rows, self.landmarks, replace=False)
            x = x[torch.from_numpy(drawn)]
            self._note(
                f"The kernel is a low-rank approximation on {self.landmarks:,} of {rows:,} rows; "
                "the certificate is for that approximation."
            )
        self.points = (x - self.origin) / self.spread
        matrix = self._against_points(x).numpy()
        if not np.isfinite(matrix).all():
            raise InputError(f"{self} overflows on these features.")
        # Pivoting stops at the numerical rank, which for a smooth kernel is far below n.
        factor, order, rank, _ = dpstrf(matrix.T, tol=1e-13 * matrix.diagonal().max(), lower=1)
        self.points = self.points[order[: max(rank, 1)] - 1]
        columns = torch.from_numpy(np.tril(factor[:, :rank]))
        self.factor = columns[:rank].clone() if rank else columns.new_ones(1, 1)
        if rank and not task.isotropic:
            # The pivoted basis follows the order of the rows, and a lasso would follow it too.
            self.turn = torch.linalg.eigh(columns.T @ columns)[1].flip(1).contiguous()
        elif rank and rows <= self.landmarks:
            # Where every row is a landmark, the factorization has already expanded them.
            self._known_expansion = columns[np.argsort(order)]

    def expand(self, x: Tensor) -> Tensor:
        values = self._against_points(x)
        basis = torch.linalg.solve_triangular(self.factor.T, values, upper=True, left=False)
        return basis @ self.turn if len(self.turn) else basis

    def forward(self, x: Tensor) -> Tensor:
        return self._scorer()(x)

    def _scorer(self) -> Callable[[Tensor], Tensor]:
        slopes = self.theta[1:] / self.scale.unsqueeze(1)
        pivoted = self.turn @ slopes if len(self.turn) else slopes
        dual = torch.linalg.solve_triangular(self.factor.T, pivoted, upper=True)
        offset = self.theta[0] - self.center @ slopes

        def score(x: Tensor) -> Tensor:
            values = self._against_points(x.flatten(1).to(self.theta.dtype))
            return torch.addmm(offset, values, dual).squeeze(1)

        return score

    def rounding(self, features: Features) -> Tensor:
        return 1e-15 * self.factor[0, 0] ** 2 / (self.factor.diagonal() * self.scale)

    def layout(self) -> Layout:
        return Layout()

    def _against_points(self, x: Tensor) -> Tensor:
        assert self.gamma is not None
        z = (x - self.origin) / self.spread
        if self.kernel == "rbf":
            squares = z.square().sum(1, keepdim=True) + self.points.square().sum(1)
            return squares.addmm_(z, self.points.T, alpha=-2).clamp_min_(0).mul_(-self.gamma).exp_()
        products = z @ self.points.T
        return products if self.kernel == "linear" else (1 + self.gamma * products) ** self.degree
