"""Solvers: each says why it cannot take an objective, or solves it and reports how that ended."""

from typing import Any

from predlearn.components import Family
from predlearn.linear.solvers import InteriorPoint, LeastSquares, Newton, Proximal
from predlearn.solvers.auto import IN_ORDER, Auto
from predlearn.solvers.lightning import Lightning
from predlearn.solving import Result, Solver

__all__ = ["InteriorPoint", "LeastSquares", "Lightning", "Newton", "Proximal", "Result", "Solver"]

FAMILY: Family[Solver] = Family("solver", {"auto": Auto, **{s.name: s for s in IN_ORDER}})


def resolve(spec: Any) -> Solver:
    """The solver for a name, a mapping or an instance."""
    return spec if isinstance(spec, Solver) else FAMILY.create(spec)
