"""Plots of how models learn, and of what they have learned."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from predlearn.data.encoding import column_named
from predlearn.data.inputs import as_column, as_table
from predlearn.data.labels import class_indices
from predlearn.errors import InputError, check_number
from predlearn.plots.style import BLUE, ORANGE, axes, colour, label, legend, log_if_wide


def training_curve(source: Any, model: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Risk against steps, for a trained estimator, or for each fold of a study's ``model``."""
    if hasattr(source, "records_of"):
        histories = [r.result.get("history", {}) for r in source.records_of(model)]
    else:
        histories = [source.result_.history]
    histories = [history for history in histories if history.get("step")]
    if not histories:
        raise InputError("There is no training curve: only the lightning solver keeps one.")
    ax, lines = axes(ax), {}
    for history in histories:
        for name, shade in (("train", ORANGE), ("validation", BLUE)):
            if len(history.get(name, [])) == len(history["step"]):
                style = {"color": shade, "alpha": 0.6, "linewidth": 1}
                [lines[name]] = ax.plot(history["step"], history[name], **style)  # type: ignore[arg-type]
    log_if_wide(ax)
    legend(ax, list(lines.values()), list(lines))
    ax.set(xlabel="step", ylabel="risk")
    return ax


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
    """Test scores (solid) and training scores (dashed) against the number of training rows.

    The test rows are the same at every size. ``options``, such as ``metric``, go to ``compare``.
    """
    from predlearn.comparison import compare
    from predlearn.studies.planning.contenders import enlist
    from predlearn.studies.planning.sample import gather
    from predlearn.studies.planning.splitting import cross_validation, holdout

    data = (X, y, sample_weight, groups, time)
    classify = enlist(models, seed, weighted=False)[1]
    sample, given = gather(data, None, classify, options.get("independent", False))
    splits, studies = cross_validation(sample, folds, 1, seed, given), []
    for fraction in sorted(fractions):
        kept = [train for train, _ in splits]
        if fraction != 1:
            share = check_number("A fraction other than 1", fraction, below=1.0)
            kept = [t[holdout(sample.take(t), share, 1, seed)[0][1]] for t in kept]
        pairs = [
            (sample.row[k], sample.row[test]) for k, (_, test) in zip(kept, splits, strict=True)
        ]
        studies.append(compare(models, *data, folds=pairs, seed=seed, **options))
    ax, metric, names, lines = axes(ax), studies[0].metric, studies[0].plan.models[:-1], []
    sizes = [np.mean(study.plan.train_sizes) for study in studies]
    for place, name in enumerate(names):
        test = [study.table.loc[name, metric] for study in studies]
        train = [np.mean([record.train for record in study.records_of(name)]) for study in studies]
        lines += ax.plot(sizes, test, "o-", color=colour(place))
        ax.plot(sizes, train, "--", color=colour(place), linewidth=1)
    legend(ax, lines, names)
    ax.set(xlabel="training rows", ylabel=metric)
    return ax


def decision_boundary(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    features: Sequence[Any] | None = None,
    resolution: int = 200,
    ax: Axes | None = None,
) -> Axes:
    """A fitted classifier's prediction over two numeric ``features``, by default the first two.

    Other columns are held at their median or commonest value. With ``y``, the rows are drawn.
    """
    if not hasattr(model, "classes_"):
        raise InputError("A decision boundary needs a fitted classifier.")
    table = as_table(X)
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


def _span(column: pd.Series, count: int) -> np.ndarray:
    margin = 0.05 * (column.max() - column.min()) or 0.5
    return np.linspace(column.min() - margin, column.max() + margin, count)
