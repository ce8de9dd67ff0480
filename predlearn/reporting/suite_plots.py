"""Plots over several studies: the critical-difference diagram, and learning curves."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from predlearn.reporting.style import BLUE, GREY, axes, colour, label, legend, name_rows
from predlearn.studies.judging.ranks import Ranking


def critical_difference(ranking: Ranking, ax: Axes | None = None) -> Axes:
    """Each model's mean rank. A bar joins models of which no pair is told apart."""
    ax, means, cliques = axes(ax), ranking.means.dropna(), ranking.cliques()
    top = -0.4 * len(cliques) - 0.7
    for place, rank in enumerate(means):
        ax.plot([0.5, rank, rank], [place, place, top], color=GREY, linewidth=0.7)
        ax.plot(rank, place, "o", color=BLUE)
        ax.annotate(f"{rank:.2f}", (rank, place), (6, 0), textcoords="offset points", va="center")
    for place, ends in enumerate(cliques if len(means) else []):
        left, right = means.iloc[list(ends)]
        ax.plot([left - 0.04, right + 0.04], [top + 0.4 * (place + 1)] * 2, "k", linewidth=3)
    name_rows(ax, list(means.index))
    ax.set(xlim=(0.5, len(ranking.models) + 0.6), ylim=(max(len(means), 1) - 0.5, top))
    ticks = MaxNLocator(integer=True).tick_values(1, max(2, len(means)))
    ax.set_xticks([tick for tick in ticks if 1 <= tick <= len(means)])
    ax.xaxis.tick_top()
    ax.xaxis.set_label_position("top")
    ax.set_xlabel(f"mean rank on {len(ranking.datasets)} dataset(s); 1 is best")
    ax.spines[["left", "bottom"]].set_visible(False)
    ax.spines["top"].set_visible(True)
    return ax


def learning_curves(table: pd.DataFrame, metric: str, ax: Axes | None = None) -> Axes:
    """Test scores with their intervals against the training rows; training scores are dashed."""
    ax, lines, names = axes(ax), [], []
    for place, (name, own) in enumerate(table.groupby("model", sort=False)):
        lines += ax.plot(own["rows"], own["score"], "o-", color=colour(place))
        ax.plot(own["rows"], own["train"], "--", color=colour(place), linewidth=1)
        ax.fill_between(own["rows"], own["low"], own["high"], color=colour(place), alpha=0.15, lw=0)
        names.append(name)
    legend(ax, lines, names)
    ax.set(xscale="log", xlabel="training rows", ylabel=label(metric))
    sizes = table["rows"].unique()
    sizes = sizes[:: 1 + len(sizes) // 10]
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.xaxis.set_minor_locator(NullLocator())
    return ax
