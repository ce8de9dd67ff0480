"""Plots of a study's scores."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from predlearn.errors import InputError
from predlearn.plots.style import BLUE, GREY, ORANGE, axes, label, legend, log_if_wide, name_rows

if TYPE_CHECKING:
    from predlearn.study import Study


def differences(study: "Study", *, baseline: bool = True, ax: Axes | None = None) -> Axes:
    """Each model's difference from the best, with its 95% interval."""
    ax = axes(ax)
    tests = [test for test in study.against_best if baseline or test.first != study.baseline]
    for place, test in enumerate(tests):
        shade = BLUE if test.p_holm < 0.05 else GREY
        ax.plot([test.ci_low, test.ci_high], [place, place], color=shade, linewidth=2)
        ax.plot(test.difference, place, "o", color=shade)
        if np.isnan(test.difference):
            ax.text(0, place, " undefined", color=GREY, va="center")
    ax.axvline(0, color="black", linewidth=0.8)
    name_rows(ax, [test.first for test in tests])
    ax.set_xlabel(f"{study.metric} minus that of {label(study.best)}")
    return ax


def train_test(study: "Study", *, ax: Axes | None = None) -> Axes:
    """Each model's score on its training rows and on its test rows, one mark for each fold."""
    ax, names = axes(ax), list(study.table.index)
    for place, name in enumerate(names):
        records = [record for record in study.records_of(name) if record.scores]
        height = np.full(len(records), float(place))
        train, test = [r.train for r in records], [r.scores[study.metric] for r in records]
        marks = ax.plot(train, height - 0.15, "s", color=ORANGE, alpha=0.6, markersize=4)
        marks += ax.plot(test, height + 0.15, "o", color=BLUE, alpha=0.6, markersize=5)
    legend(ax, marks, ["training", "test"], above=True)
    name_rows(ax, names)
    ax.set_xlabel(study.metric)
    return ax


def tuning_curve(study: "Study", model: str, *, curve: int = 0, ax: Axes | None = None) -> Axes:
    """The inner score of each candidate, one line for each fold, with a dot at its choice.

    A model has one ``curve`` for its ``tune`` arguments, then one for each strength of ``"cv"``.
    """
    curves = [r.tuning[curve] for r in study.records_of(model) if len(r.tuning) > curve]
    if not curves:
        raise InputError(f"The model {model!r} has no tuning curve number {curve}.")
    ax, first = axes(ax), curves[0]
    sign = study.metrics[first["y"]].sign if first["y"] in study.metrics else 1
    for own in (own for own in curves if own["x"] == first["x"]):
        scores = np.array(own["scores"], dtype=float)
        scores[~np.isfinite(scores)] = np.nan
        best = int(np.nanargmin(sign * scores))
        points = np.array([own["values"], scores] if own["x"] else [scores, range(len(scores))])
        ax.plot(*points, color=BLUE, alpha=0.5, linewidth=1)
        ax.plot(*points[:, best], "o", color=ORANGE, markersize=4)
    if first["x"]:
        ax.set(xscale="log", xlabel=f"strength of {label(first['x'])}", ylabel="held-out risk")
        ax.xaxis.set_minor_formatter(NullFormatter())
        log_if_wide(ax)
    else:
        names = [", ".join(choices.values()) for choices in first["values"]]
        arguments = dict.fromkeys(key for choices in first["values"] for key in choices)
        name_rows(ax, names)
        step = -(-len(names) // 12)
        shown = [label(name, 32) for name in names[::step]]
        size = "x-small" if max(map(len, shown)) > 16 else "medium"
        ax.set_yticks(range(0, len(names), step), shown, fontsize=size)
        ax.set(xlabel=f"inner {first['y']}", ylabel=label(", ".join(arguments)))
    return ax
