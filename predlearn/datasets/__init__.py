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

__all__ = ["concrete", "load", "path", "penguins"]

TARGETS = {"concrete": "compressive_strength", "penguins": "species"}


def path(name: str) -> Path:
    """The CSV file of a bundled table.

    Parameters
    ----------
    name : {"concrete", "penguins"}
        The table.

    Returns
    -------
    pathlib.Path
        The file, inside the installed package.

    Examples
    --------
    >>> import predlearn as pr
    >>> pr.datasets.path("concrete").name
    'concrete.csv'
    """
    return Path(__file__).with_name(f"{check_choice('dataset', name, TARGETS)}.csv")


def load(name: str, target: str | None = None) -> "tuple[pd.DataFrame, pd.Series]":
    """The features and target of a bundled table.

    Parameters
    ----------
    name : {"concrete", "penguins"}
        The table.
    target : str, default=None
        The column to predict: by default ``compressive_strength`` or ``species``.

    Returns
    -------
    X : DataFrame of shape (n, d)
        The other columns.
    y : Series of shape (n,)
        The target.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.datasets.load("penguins", target="sex")
    >>> "species" in X, y.name
    (True, 'sex')
    """
    from predlearn.reading.tables import read_table

    return read_table(path(name), target or TARGETS[name])


def concrete() -> "tuple[pd.DataFrame, pd.Series]":
    """1,030 concrete mixtures, for regression.

    Returns
    -------
    X : DataFrame of shape (1030, 8)
        The amounts of seven ingredients, and the age in days.
    y : Series of shape (1030,)
        The compressive strength in MPa.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.datasets.concrete()
    >>> X.shape, y.name
    ((1030, 8), 'compressive_strength')
    """
    return load("concrete")


def penguins() -> "tuple[pd.DataFrame, pd.Series]":
    """333 penguins, for classification.

    Returns
    -------
    X : DataFrame of shape (333, 7)
        Five numeric and two text features.
    y : Series of shape (333,)
        One of three species.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.datasets.penguins()
    >>> X.shape, y.nunique()
    ((333, 7), 3)
    """
    return load("penguins")
