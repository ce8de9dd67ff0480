"""Plots of a study's scores."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from predlearn.errors import InputError
from predlearn.reporting.style import (
    BLUE,
    GREY,
    ORANGE,
    axes,
    label,
    legend,
    log_if_wide,
    name_rows,
    number_axis,
)
from predlearn.studies.judging.results import Results


def differences(study: Results, *, baseline: bool = True, ax: Axes | None = None) -> Axes:
    """Plot each model's difference from the best, with its 95% interval.

    A model is grey if it is not told apart from the best, after Holm's correction.

    Parameters
    ----------
    study : Study
        What ``compare`` or ``load_study`` returned.
    baseline : bool, default=True
        Whether to show the baseline, which is often far behind.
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
    >>> study = pr.compare({"ols": pr.OLS()}, *pr.datasets.concrete())
    >>> ax = pr.plots.differences(study, ax=Figure().add_subplot())
    >>> ax.get_xlabel()
    'rmse minus that of ols'
    """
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
    ax.set_xlabel(f"{label(study.metric)} minus that of {label(study.best)}")
    return ax


def train_test(study: Results, *, ax: Axes | None = None) -> Axes:
    """Plot each model's scores on its training and test rows, with one mark for each fold.

    Parameters
    ----------
    study : Study
        What ``compare`` or ``load_study`` returned.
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
    >>> study = pr.compare({"ols": pr.OLS()}, *pr.datasets.concrete())
    >>> ax = pr.plots.train_test(study, ax=Figure().add_subplot())
    >>> ax.get_xlabel()
    'rmse'
    """
    ax, names = axes(ax), list(study.table.index)
    for place, name in enumerate(names):
        records = [record for record in study.records_of(name) if record.scores]
        height = np.full(len(records), float(place))
        train, test = [r.train for r in records], [r.scores[study.metric] for r in records]
        marks = ax.plot(train, height - 0.15, "s", color=ORANGE, alpha=0.6, markersize=4)
        marks += ax.plot(test, height + 0.15, "o", color=BLUE, alpha=0.6, markersize=5)
    legend(ax, marks, ["training", "test"], above=True)
    name_rows(ax, names)
    ax.set_xlabel(label(study.metric))
    return ax


def tuning_curve(study: Results, model: str, *, curve: int = 0, ax: Axes | None = None) -> Axes:
    """Plot the inner score of each candidate: one line for each fold, with a dot at its choice.

    Parameters
    ----------
    study : Study
        What ``compare`` or ``load_study`` returned.
    model : str
        The name of one of its models.
    curve : int, default=0
        Which curve. A model has one for its ``tune`` arguments, then one for each range of a
        search, which shows every trial as a point, then one for each ``"cv"``.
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
    >>> study = pr.compare({"ols": pr.OLS(ridge="cv")}, *pr.datasets.concrete())
    >>> ax = pr.plots.tuning_curve(study, "ols", ax=Figure().add_subplot())
    >>> ax.get_xlabel()
    'strength of ridge'
    """
    records = [record for record in study.records_of(model) if len(record.tuning) > curve]
    curves = [record.tuning[curve] for record in records]
    if not curves:
        raise InputError(f"The model {model!r} has no tuning curve number {curve}.")
    ax, first = axes(ax), curves[0]
    sign = study.metrics[first["y"]].sign if first["y"] in study.metrics else 1
    for record, own in zip(records, curves, strict=True):
        if own["x"] != first["x"]:
            continue
        scores = np.array(own["scores"], dtype=float)
        scores[~np.isfinite(scores)] = np.nan
        best = int(np.nanargmin(sign * scores))
        if "log" in own:
            # Among trials with equal scores the earliest won, and these are sorted by value.
            distance = np.abs(np.array(own["values"]) - float(record.chosen[own["x"]]))
            best = int(np.where(scores == scores[best], distance, np.inf).argmin())
        points = np.array([own["values"], scores] if own["x"] else [scores, range(len(scores))])
        # A search's trials differ in their other arguments too, so no line joins them.
        ax.plot(*points, "." if "log" in own else "-", color=BLUE, alpha=0.5, linewidth=1)
        ax.plot(*points[:, best], "o", color=ORANGE, markersize=4, zorder=3)
    if "log" in first:
        ax.set(xlabel=label(first["x"]), ylabel=f"inner {label(first['y'])}")
        number_axis(ax, [value for own in curves for value in own["values"]], first["log"])
        log_if_wide(ax)
    elif first["x"]:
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
        ax.set(xlabel=f"inner {label(first['y'])}", ylabel=label(", ".join(arguments)))
    return ax


def training_curve(source: Any, model: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the training and validation risk against the steps of training.

    Parameters
    ----------
    source : ERM or Study
        An estimator that the ``lightning`` solver trained, or a study, for a line for each fold.
    model : str, default=None
        With a study, the name of one of its models.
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
    >>> solver = {"lightning": {"epochs": 2}}
    >>> net = pr.ERM({"mlp": {"width": 8}}, solver=solver).fit(*pr.datasets.concrete())
    >>> ax = pr.plots.training_curve(net, ax=Figure().add_subplot())
    >>> ax.get_xlabel()
    'step'
    """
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
