"""Two small real tables that come with the package.

``concrete``: I-Cheng Yeh, Concrete Compressive Strength, UCI Machine Learning Repository, by way
of the R package modeldata. Licensed under CC BY 4.0.

``penguins``: Gorman, Williams and Fraser (2014), Palmer Station LTER, by way of the R package
palmerpenguins (Horst, Hill and Gorman); complete rows only. CC0.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from predlearn.errors import check_choice

if TYPE_CHECKING:
    import pandas as pd

TARGETS = {"concrete": "compressive_strength", "penguins": "species"}


def path(name: str) -> Path:
    """The CSV file of a bundled table."""
    return Path(__file__).with_name(f"{check_choice('dataset', name, TARGETS)}.csv")


def load(name: str, target: str | None = None) -> "tuple[pd.DataFrame, pd.Series]":
    """The features and target of a bundled table."""
    from predlearn.reading.tables import read_table

    return read_table(path(name), target or TARGETS[name])


def concrete() -> "tuple[pd.DataFrame, pd.Series]":
    """1,030 concrete mixtures: eight numeric features, and compressive strength in MPa."""
    return load("concrete")


def penguins() -> "tuple[pd.DataFrame, pd.Series]":
    """333 penguins: five numeric and two text features, and one of three species."""
    return load("penguins")
