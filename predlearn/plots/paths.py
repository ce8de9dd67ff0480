"""The lasso's path."""

from typing import Any

from matplotlib.axes import Axes

from predlearn.plots.style import COLOURS, GREY, axes, colour, legend


def lasso_path(path: Any, *, ax: Axes | None = None) -> Axes:
    """Standardized coefficients against the strength, for a ``selection.lasso_path``.

    The first columns to enter are named.
    """
    ax, named = axes(ax), path.order[: len(COLOURS)]
    for name in path.order[len(named) :]:
        ax.plot(path.sizes[name], color=GREY, linewidth=0.6, alpha=0.5)
    lines = [ax.plot(path.sizes[name], color=colour(place))[0] for place, name in enumerate(named)]
    legend(ax, lines, named)
    ax.set(xscale="log", xlabel="strength", ylabel="standardized coefficient")
    ax.invert_xaxis()
    return ax
