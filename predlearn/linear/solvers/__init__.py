"""The exact solvers. Each works in float64 and returns a certificate."""

from torch import Tensor

from predlearn.linear.solvers.exact import ExactSolver
from predlearn.linear.solvers.interior_point import InteriorPoint
from predlearn.linear.solvers.least_squares import LeastSquares
from predlearn.linear.solvers.newton import Newton
from predlearn.linear.solvers.proximal import Proximal
from predlearn.losses import Loss
from predlearn.penalties import Sum

#: From the most special to the most general.
EXACT_SOLVERS: list[type[ExactSolver]] = [LeastSquares, InteriorPoint, Newton, Proximal]


def exact_solver_for(loss: Loss, penalty: Sum, y: Tensor) -> ExactSolver | None:
    """The first exact solver that takes this loss and penalty, if there is one."""
    solvers = (kind() for kind in EXACT_SOLVERS)
    return next((solver for solver in solvers if solver.refusal(loss, penalty, y) is None), None)
