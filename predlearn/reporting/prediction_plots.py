"""Plots of one model's out-of-fold predictions."""

import numpy as np
from matplotlib.axes import Axes

from predlearn.errors import InputError
from predlearn.reporting.style import BLUE, GREY, axes, label
from predlearn.studies.judging.results import Results

MAX_POINTS = 5_000
MAX_NAMED_CLASSES = 25


def residuals(study: Results, model: str, *, ax: Axes | None = None) -> Axes:
    """Plot ``target - prediction`` against the prediction, for the first repeat's test rows.

    Of many rows, a sample of 5,000 is drawn, with the lowest and the highest residual.

    Parameters
    ----------
    study : Study
        What ``compare`` or ``load_study`` returned.
    model : str
        The name of one of its models.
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
    rows, output = study.out_of_fold(model)
    residual = study.plan.target[rows] - output.prediction
    shown = np.random.default_rng(0).permutation(len(rows))[:MAX_POINTS]
    shown = np.union1d(shown, [residual.argmin(), residual.argmax()])
    ax, style = axes(ax), {"color": BLUE, "alpha": 0.35, "markersize": 4, "markeredgewidth": 0}
    ax.plot(output.prediction[shown], residual[shown], "o", rasterized=True, **style)  # type: ignore[arg-type]
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(xlabel=f"predicted {label(study.plan.target_name, 26)}", ylabel="residual")
    return ax


def confusion(study: Results, model: str, *, ax: Axes | None = None) -> Axes:
    """Plot how many test rows of each class got each prediction, in the first repeat.

    Cells are shaded by their share of the true class.

    Parameters
    ----------
    study : Study
        What ``compare`` or ``load_study`` returned.
    model : str
        The name of one of its models.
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
    classes = study.plan.classes
    if classes is None:
        raise InputError("A confusion matrix is for classes; for regression, try plots.residuals.")
    rows, output = study.out_of_fold(model)
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, (study.plan.target[rows], output.prediction), 1)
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
    ax.set(xlabel="predicted", ylabel=f"true {label(study.plan.target_name, 22)}")
    return ax


def calibration(study: Results, model: str, *, bins: int = 10, ax: Axes | None = None) -> Axes:
    """Plot how often a class occurs against its predicted probability, in the first repeat.

    With more than two classes, each row's predicted class is taken. Dots grow with their rows.

    Parameters
    ----------
    study : Study
        What ``compare`` or ``load_study`` returned.
    model : str
        The name of one of its models, which must give probabilities.
    bins : int, default=10
        The number of bins, of equal width.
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
    rows, output = study.out_of_fold(model)
    if output.probability is None or study.plan.classes is None:
        raise InputError(f"The model {model!r} gives no probabilities.")
    truth, binary = study.plan.truth(rows), len(study.plan.classes) == 2
    claimed = np.ones(len(rows), dtype=int) if binary else output.probability.argmax(1)
    probability = output.probability[np.arange(len(rows)), claimed]
    place = np.unique((probability * bins).astype(int).clip(max=bins - 1), return_inverse=True)[1]
    mass = np.bincount(place, truth.weight)
    predicted = np.bincount(place, truth.weight * probability) / mass
    observed = np.bincount(place, truth.weight * (truth.target == claimed)) / mass
    ax = axes(ax)
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.8)
    ax.plot(predicted, observed, color=BLUE, linewidth=1)
    ax.scatter(predicted, observed, 8 + 120 * mass / mass.sum(), color=BLUE)
    subject = label(study.plan.classes[1], 20) if binary else "the predicted class"
    ax.set(xlabel=f"probability of {subject}", ylabel="observed share")
    return ax
