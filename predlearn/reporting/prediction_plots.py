"""Plots of one model's out-of-fold predictions."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from predlearn.errors import InputError, check_choice
from predlearn.reporting.style import BLUE, GREY, axes, label
from predlearn.studies.judging.results import Results
from predlearn.studies.metrics import Output, Truth

MAX_POINTS = 5_000
MAX_NAMED_CLASSES = 25


class _Tested(NamedTuple):
    """One target's test rows."""

    truth: Truth
    output: Output
    name: str
    classes: Any


def _tested(study: Results, model: str, target: str | None) -> _Tested:
    plan, (rows, output) = study.plan, study.out_of_fold(model)
    names = plan.target_names or [plan.target_name]
    place = 0 if target is None else names.index(check_choice("target", target, names))
    if plan.target_names is None or plan.output_names:
        return _Tested(plan.truth(rows), output, plan.target_name, plan.classes)
    classes = None if plan.classes is None else plan.classes[place]
    return _Tested(plan.truth(rows).column(place), output.column(place), names[place], classes)


def quantile_levels(study: Results) -> list[float]:
    """The levels of the quantiles that the study's models predict, if they predict several."""
    metric = study.plan.metric
    return metric["quantile"]["tau"] if study.plan.output_names and "quantile" in metric else []


def residuals(
    study: Results, model: str, *, target: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot ``target - prediction`` against the prediction, for the first repeat's test rows.

    Of many rows, a sample of 5,000 is drawn, with the lowest and the highest residual.

    Parameters
    ----------
    study : Study
        What ``compare`` or ``load_study`` returned.
    model : str
        The name of one of its models.
    target : str, default=None
        The name of one of several targets; by default the first.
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
    >>> ax = pr.plots.residuals(study, "ols", ax=Figure().add_subplot())
    >>> ax.get_xlabel()
    'predicted compressive_strength'
    """
    if study.plan.classes is not None:
        raise InputError("Residuals are for regression; for classes, try plots.confusion.")
    if study.plan.output_names:
        advice = " For quantiles, try plots.calibration." * bool(quantile_levels(study))
        raise InputError(f"Residuals need one prediction for each target.{advice}")
    truth, output, name, _ = _tested(study, model, target)
    residual = truth.target - output.prediction
    shown = np.random.default_rng(0).permutation(len(residual))[:MAX_POINTS]
    shown = np.union1d(shown, [residual.argmin(), residual.argmax()])
    ax, style = axes(ax), {"color": BLUE, "alpha": 0.35, "markersize": 4, "markeredgewidth": 0}
    ax.plot(output.prediction[shown], residual[shown], "o", rasterized=True, **style)  # type: ignore[arg-type]
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(xlabel=f"predicted {label(name, 26)}", ylabel="residual")
    return ax


def confusion(
    study: Results, model: str, *, target: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot how many test rows of each class got each prediction, in the first repeat.

    Cells are shaded by their share of the true class.

    Parameters
    ----------
    study : Study
        What ``compare`` or ``load_study`` returned.
    model : str
        The name of one of its models.
    target : str, default=None
        The name of one of several targets; by default the first.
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
    >>> models = {"linear": pr.ERM(loss="logistic", penalty={"ridge": 0.01})}
    >>> study = pr.compare(models, *pr.datasets.penguins())
    >>> ax = pr.plots.confusion(study, "linear", ax=Figure().add_subplot())
    >>> ax.get_xlabel()
    'predicted'
    """
    if study.plan.classes is None:
        raise InputError("A confusion matrix is for classes; for regression, try plots.residuals.")
    truth, output, subject, classes = _tested(study, model, target)
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, (truth.target, output.prediction), 1)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    ax = axes(ax)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    if len(classes) <= MAX_NAMED_CLASSES:
        names = [label(name, 14) for name in classes]
        size = "medium" if len(classes) <= 6 else "x-small"
        upright = len(names) * max(map(len, names)) > 28
        ax.set_xticks(range(len(names)), names, rotation=90 * upright, fontsize=size)
        ax.set_yticks(range(len(names)), names, fontsize=size)
    for (true, predicted), count in np.ndenumerate(counts) if len(classes) <= 10 else []:
        ink = "white" if shares[true, predicted] > 0.55 else "black"
        ax.text(predicted, true, str(count), ha="center", va="center", color=ink, fontsize=size)
    ax.set(xlabel="predicted", ylabel=f"true {label(subject, 22)}")
    return ax


def calibration(
    study: Results, model: str, *, bins: int = 10, target: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot how often a class occurs against its predicted probability, in the first repeat.

    With more than two classes, each row's predicted class is taken. Dots grow with their rows.
    For a list of quantiles or ``gaussian``, it shows the share of targets below each quantile.

    Parameters
    ----------
    study : Study
        What ``compare`` or ``load_study`` returned.
    model : str
        The name of one of its models, which must give probabilities, quantiles or an SD.
    bins : int, default=10
        The number of bins, of equal width.
    target : str, default=None
        The name of one of several targets; by default the first.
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
    >>> models = {"linear": pr.ERM(loss="logistic", penalty={"ridge": 0.01})}
    >>> study = pr.compare(models, *pr.datasets.penguins())
    >>> ax = pr.plots.calibration(study, "linear", ax=Figure().add_subplot())
    >>> ax.get_xlabel()
    'probability of the predicted class'
    """
    truth, output, name, classes = _tested(study, model, target)
    if levels := quantile_levels(study):
        return _quantile_calibration(truth, np.array(levels), output.prediction, ax)
    if output.sd is not None:
        middles = (np.arange(bins) + 0.5) / bins
        quantiles = output.prediction[:, None] + output.sd[:, None] * special.ndtri(middles)
        return _quantile_calibration(truth, middles, quantiles, ax)
    if output.probability is None or classes is None:
        raise InputError(f"The model {model!r} gives no probabilities.")
    rows, binary = np.arange(len(truth.target)), len(classes) == 2
    claimed = np.ones_like(rows) if binary else output.probability.argmax(1)
    probability = output.probability[rows, claimed]
    place = np.unique((probability * bins).astype(int).clip(max=bins - 1), return_inverse=True)[1]
    mass = np.bincount(place, truth.weight)
    predicted = np.bincount(place, truth.weight * probability) / mass
    observed = np.bincount(place, truth.weight * (truth.target == claimed)) / mass
    ax = axes(ax)
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.8)
    ax.plot(predicted, observed, color=BLUE, linewidth=1)
    ax.scatter(predicted, observed, 8 + 120 * mass / mass.sum(), color=BLUE)
    subject = label(classes[1], 20) if binary else "the predicted class"
    subject = f"{label(name, 20)} = {subject}" if study.plan.target_names else subject
    ax.set(xlabel=f"probability of {subject}", ylabel="observed share")
    return ax


def _quantile_calibration(
    truth: Truth, levels: np.ndarray, quantiles: np.ndarray, ax: Axes | None
) -> Axes:
    below, order = truth.mean(truth.target[:, None] <= quantiles), levels.argsort()
    ax = axes(ax)
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.8)
    ax.plot(levels[order], below[order], "o-", color=BLUE, linewidth=1, markersize=4)
    ax.set(xlabel="level of the predicted quantile", ylabel="share of targets below it")
    return ax
