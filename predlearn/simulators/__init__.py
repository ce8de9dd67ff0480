"""Data whose regression function, Bayes rule and Bayes risk are known.

A model's excess risk is its risk minus the Bayes risk. It is averaged over the response in closed
form, so the only sampling error is that of the features.

>>> import predlearn as pr
>>> world = pr.simulators.Linear(features=3, scale=2.0)
>>> world.bayes_risk()
4.0
>>> 0 < world.excess_risk(pr.OLS().fit(*world.sample(1000))) < 0.05
True
"""

from typing import Any

from predlearn.components import Family
from predlearn.simulators.base import Simulator
from predlearn.simulators.classification import Circle, Classification, HalfSpace
from predlearn.simulators.regression import Friedman, Linear, Regression, Sine, Sparse

__all__ = [
    "Circle",
    "Classification",
    "Friedman",
    "HalfSpace",
    "Linear",
    "Regression",
    "Simulator",
    "Sine",
    "Sparse",
]


FAMILY: Family[Simulator] = Family(
    "simulator",
    {
        "linear": Linear,
        "sparse": Sparse,
        "sine": Sine,
        "friedman": Friedman,
        "half_space": HalfSpace,
        "circle": Circle,
    },
)


def resolve(spec: Any) -> Simulator:
    """The simulator for a name, a mapping or an instance."""
    return spec if isinstance(spec, Simulator) else FAMILY.create(spec)
