"""Solvers: each says why it cannot take an objective, or solves it and gives its evidence."""

from typing import Any

from predlearn.components import Family
from predlearn.errors import InputError
from predlearn.objective import Objective
from predlearn.solvers.base import Result, Solver
from predlearn.solvers.interior_point import InteriorPoint
from predlearn.solvers.least_squares import LeastSquares
from predlearn.solvers.lightning import Lightning
from predlearn.solvers.newton import Newton
from predlearn.solvers.proximal import Proximal

__all__ = ["InteriorPoint", "LeastSquares", "Lightning", "Newton", "Proximal", "Result", "Solver"]


class Auto(Solver):
    """The first of least_squares, interior_point, newton, proximal and lightning that applies."""

    name = "auto"


_IN_ORDER: list[type[Solver]] = [LeastSquares, InteriorPoint, Newton, Proximal, Lightning]

FAMILY: Family[Solver] = Family("solver", {"auto": Auto, **{s.name: s for s in _IN_ORDER}})


def resolve(spec: Any) -> Solver:
    """The solver for a name, a mapping or an instance."""
    return spec if isinstance(spec, Solver) else FAMILY.create(spec)


def choose(solver: Solver, objective: Objective) -> Solver:
    """``solver`` if it can take ``objective``; for ``auto``, the first that can."""
    reason = solver.objection(objective)
    if reason is None and not isinstance(solver, Auto):
        return solver
    able = next(s for kind in _IN_ORDER if (s := kind()).objection(objective) is None)
    if reason is None:
        return able
    raise InputError(
        f"The solver {solver.name} cannot take this problem: {reason}. Use solver={able.name!r}."
    )
