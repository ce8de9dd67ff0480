"""The scores of a swept model against what was swept."""

import math
import re
from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from predlearn.errors import InputError, check_choice
from predlearn.reporting.style import axes, colour, label, legend, number_axis
from predlearn.studies.judging.precision import standard_error
from predlearn.studies.judging.results import Results

#: For each line's name, the place of each of its models on the x axis.
Lines = dict[str, dict[str, float]]


def sweep(study: Results, model: str, *, x: str = "value", ax: Axes | None = None) -> Axes:
    """Plot a swept model's test scores (solid, with standard errors) and training scores (dashed).

    Where several arguments are swept, the first numeric one is on the axis, and each choice of the
    others has its own line. A model with a failed fit leaves a gap.

    Parameters
    ----------
    study : Study
        What ``compare`` or ``load_study`` returned.
    model : str
        The name that the swept model was given, without the brackets that follow it in the table.
    x : {"value", "parameters"}, default="value"
        Whether the axis shows the swept value, or the number of parameters of a predlearn model.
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
    >>> models = {"poly": pr.ERM({"polynomial": {"degree": pr.sweep([1, 2, 3])}})}
    >>> study = pr.compare(models, *pr.datasets.concrete())
    >>> pr.plots.sweep(study, "poly", ax=Figure().add_subplot()).get_xlabel()
    'degree'
    """
    check_choice("x", x, ["value", "parameters"])
    if not (swept := sweeps(study)):
        raise InputError("This study has no sweep; mark an argument with pr.sweep([...]).")
    captions = swept[check_choice("swept model", model, swept)]
    key, lines = _lines(captions)
    if x == "parameters":
        key = "parameters"
        lines = {line: {n: _parameters(study, n) for n in own} for line, own in lines.items()}
    places = [place for own in lines.values() for place in own.values() if not math.isnan(place)]
    if not places:
        raise InputError(f"The fits of {model!r} have no count of parameters; use x='value'.")
    ax, marks = axes(ax), []
    for index, own in enumerate(lines.values()):
        names = sorted((name for name in own if not math.isnan(own[name])), key=own.__getitem__)
        across, test = [own[name] for name in names], study.table.loc[names, study.metric]
        test = test.where(np.isfinite(test)).to_numpy()
        errors = [standard_error(study, name, study.metric) for name in names]
        train = [_training_score(study, name) for name in names]
        marks += ax.plot(across, test, "o-", color=colour(index), markersize=4)
        dashed = ax.plot(across, train, "s--", color=colour(index), linewidth=1, markersize=3)
        bars = ax.vlines(across, test - errors, test + errors, color=colour(index), linewidth=1)
        bars.set_alpha(0.6)
    if len(lines) == 1:
        legend(ax, marks + dashed, ["test", "training"])
    else:
        legend(ax, marks, list(lines))
    if key is None:
        texts = [label(caption, 24) for caption in captions.values()]
        ax.set_xticks(places, texts, rotation=30, ha="right")
    else:
        number_axis(ax, places, log=0 < 20 * min(places) < max(places))
    _compress_peaks(ax, study.table.loc[list(captions), study.metric].to_numpy())
    ax.set(xlabel=label(key or model), ylabel=label(study.metric))
    return ax


def sweeps(study: Results) -> dict[str, dict[str, str]]:
    """For each swept model, the names of those that it stands for, with their captions."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for name in study.plan.models:
        if match := re.fullmatch(r"(.+?)\[([\w.]+=.*)\]", name, re.DOTALL):
            found[match[1]][name] = match[2]
    return {model: captions for model, captions in found.items() if len(captions) > 1}


def _compress_peaks(ax: Axes, scores: np.ndarray) -> None:
    """A log scale above the best test score. Below it is linear, as training scores can be 0."""
    scores = scores[np.isfinite(scores)]
    if len(scores) and 0 < 20 * scores.min() < scores.max():
        bend = 10.0 ** math.ceil(math.log10(scores.min()))
        ax.set_yscale("symlog", linthresh=bend, linscale=2)
        ax.set_ylim(-0.03 * bend, 1.5 * ax.dataLim.ymax)
        ax.yaxis.set_minor_locator(FixedLocator([bend * step / 10 for step in range(1, 10)]))
        ax.yaxis.set_major_formatter("{x:g}")


def _lines(captions: dict[str, str]) -> tuple[str | None, Lines]:
    """The first argument whose values are all numbers, if there is one, and the lines along it."""
    choices = {
        name: dict(part.split("=", 1) for part in re.split(r",(?=[\w.]+=)", caption))
        for name, caption in captions.items()
    }
    for key in next(iter(choices.values())):
        values = {name: _number(own.get(key, "")) for name, own in choices.items()}
        if all(map(math.isfinite, values.values())) and len(set(values.values())) > 1:
            lines: Lines = defaultdict(dict)
            for name, own in choices.items():
                lines[",".join(f"{k}={v}" for k, v in own.items() if k != key)][name] = values[name]
            return key, lines
    return None, {"": {name: place for place, name in enumerate(captions)}}


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _parameters(study: Results, name: str) -> float:
    """The mean over the splits, whose levels or tuned arguments may differ."""
    counts = [record.result.get("parameters") for record in study.records_of(name)]
    return float(np.mean([count for count in counts if count is not None] or [math.nan]))


def _training_score(study: Results, name: str) -> float:
    records = study.records_of(name)
    scores = np.array([record.train for record in records])
    if any(record.error for record in records) or not np.isfinite(scores).all():
        return math.nan
    return math.sqrt(np.mean(scores**2)) if study.metrics[study.metric].root else scores.mean()
