"""The one problem: the weighted mean loss of a hypothesis, plus its penalties."""

from predlearn.objective.general import Objective, risk
from predlearn.objective.linear import LinearObjective, Point
from predlearn.objective.shrinkage import Shrinkage

__all__ = ["LinearObjective", "Objective", "Point", "Shrinkage", "risk"]
