"""Plots of studies and models. Each takes an optional matplotlib ``ax``, and returns it.

The plots that only read a finished study are in ``reporting``, as the report draws them too.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from predlearn.data.encoding import column_named
from predlearn.data.inputs import as_column, as_table
from predlearn.data.labels import class_indices
from predlearn.data.sparse_tables import SparseTable
from predlearn.errors import InputError, check_number
from predlearn.reporting.prediction_plots import calibration, confusion, residuals
from predlearn.reporting.score_plots import differences, train_test, training_curve, tuning_curve
from predlearn.reporting.style import COLOURS, GREY, axes, colour, label, legend
from predlearn.reporting.sweep_plot import sweep

__all__ = [
    "calibration",
    "confusion",
    "decision_boundary",
    "differences",
    "lasso_path",
    "learning_curve",
    "residuals",
    "sweep",
    "train_test",
    "training_curve",
    "tuning_curve",
]


def learning_curve(
    models: Mapping[str, Any],
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    *,
    fractions: Sequence[float] = (0.1, 0.2, 0.4, 0.7, 1.0),
    folds: int = 5,
    seed: int = 0,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Plot test scores (solid) and training scores (dashed) against the number of training rows.

    It runs one study for each size. The test rows are the same in all.

    Parameters
    ----------
    models : mapping
        The models by name, as for ``compare``.
    X : data frame, array or tensor of shape (n, d)
        The features.
    y : array-like of shape (n,) or (n, t)
        The target, or several.
    sample_weight, groups, time : array-like of shape (n,), default=None
        As for ``compare``.
    fractions : sequence of float, default=(0.1, 0.2, 0.4, 0.7, 1.0)
        The shares of each fold's training rows to fit on.
    folds : int, default=5
        The number of folds.
    seed : int, default=0
        Fixes the folds and the rows that are kept.
    ax : matplotlib Axes, default=None
        Where to draw; by default a new pyplot figure.
    **options
        Further arguments of ``compare``, such as ``metric``.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import predlearn as pr
    >>> from matplotlib.figure import Figure
    >>> models, (X, y) = {"ols": pr.OLS()}, pr.datasets.concrete()
    >>> ax = pr.plots.learning_curve(models, X, y, fractions=[0.5, 1], ax=Figure().add_subplot())
    >>> ax.get_xlabel()
    'training rows'
    """
    from predlearn import learning

    for fraction in fractions:
        if fraction != 1:
            check_number("A fraction other than 1", fraction, below=1.0)
    data = X, y, sample_weight, groups, time
    options |= {"sizes": fractions, "folds": folds, "seed": seed}
    return learning.learning_curve(models, *data, **options).plot(ax)


def decision_boundary(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    features: Sequence[Any] | None = None,
    resolution: int = 200,
    ax: Axes | None = None,
) -> Axes:
    """Plot a classifier's prediction over two numeric features.

    Other columns are held at their median or commonest value.

    Parameters
    ----------
    model : estimator
        A fitted classifier, of predlearn or scikit-learn.
    X : data frame or array of shape (n, d)
        The rows, which set the range of the plot.
    y : array-like of shape (n,), default=None
        Their labels. With them, the rows are drawn too.
    features : sequence of two names or positions, default=None
        The columns to show; by default the first two numeric ones.
    resolution : int, default=200
        The number of grid points along each axis.
    ax : matplotlib Axes, default=None
        Where to draw; by default a new pyplot figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import predlearn as pr
    >>> from matplotlib.figure import Figure
    >>> X, y = pr.datasets.penguins()
    >>> model = pr.ERM(loss="logistic", penalty={"ridge": 0.01}).fit(X, y)
    >>> ax = pr.plots.decision_boundary(model, X, y, resolution=30, ax=Figure().add_subplot())
    >>> ax.get_xlabel()
    'bill_length_mm'
    """
    if not hasattr(model, "classes_"):
        raise InputError("A decision boundary needs a fitted classifier.")
    if np.ndim(model.classes_[0]):
        raise InputError("A decision boundary shows one label; fit a model to that label alone.")
    table = as_table(X)
    table = table.frame("A decision boundary") if isinstance(table, SparseTable) else table
    frame = pd.DataFrame(table)
    names, numeric = list(map(str, frame.columns)), frame.select_dtypes("number")
    shown = list(numeric.columns[:2])
    if features is not None:
        shown = [frame.columns[names.index(column_named(key, names))] for key in features]
    if len(set(shown)) != 2 or len(shown) != 2 or not set(shown) <= set(numeric):
        raise InputError("A decision boundary needs exactly two numeric features.")
    across, up = np.meshgrid(*(_span(frame[name], resolution) for name in shown))
    typical = {n: c.median() if n in numeric else c.mode().get(0) for n, c in frame.items()}
    grid = pd.DataFrame(typical | {shown[0]: across.ravel(), shown[1]: up.ravel()})
    predicted = model.predict(grid if isinstance(table, pd.DataFrame) else grid.to_numpy())
    classes = np.asarray(model.classes_)
    regions = class_indices(np.asarray(predicted), classes).reshape(across.shape)
    ax, shades = axes(ax), ListedColormap([colour(place) for place in range(len(classes))])
    limits = {"vmin": -0.5, "vmax": len(classes) - 0.5}
    ax.pcolormesh(across, up, regions, cmap=shades, alpha=0.2, rasterized=True, **limits)  # type: ignore[arg-type]
    if y is not None:
        known = class_indices(as_column(y, "y", table), classes)
        points = frame[shown].to_numpy(dtype=float, na_value=np.nan)
        members = [points[known == place] for place in range(len(classes))]
        marks = [ax.scatter(m[:, 0], m[:, 1], 12, color=colour(c)) for c, m in enumerate(members)]
        legend(ax, marks, list(classes))
    ax.set(xlabel=label(shown[0]), ylabel=label(shown[1]))
    return ax


def lasso_path(path: Any, *, ax: Axes | None = None) -> Axes:
    """Plot standardized coefficients against the lasso's strength.

    The first columns to enter are named.

    Parameters
    ----------
    path : LassoPath
        What ``selection.lasso_path`` returned.
    ax : matplotlib Axes, default=None
        Where to draw; by default a new pyplot figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import predlearn as pr
    >>> from matplotlib.figure import Figure
    >>> path = pr.selection.lasso_path(*pr.datasets.concrete())
    >>> ax = pr.plots.lasso_path(path, ax=Figure().add_subplot())
    >>> ax.get_xlabel()
    'strength'
    """
    ax, named = axes(ax), path.order[: len(COLOURS)]
    for name in path.order[len(named) :]:
        ax.plot(path.sizes[name], color=GREY, linewidth=0.6, alpha=0.5)
    lines = [ax.plot(path.sizes[name], color=colour(place))[0] for place, name in enumerate(named)]
    legend(ax, lines, named)
    ax.set(xscale="log", xlabel="strength", ylabel="standardized coefficient")
    ax.invert_xaxis()
    return ax


def _span(column: pd.Series, count: int) -> np.ndarray:
    margin = 0.05 * (column.max() - column.min()) or 0.5
    return np.linspace(column.min() - margin, column.max() + margin, count)
