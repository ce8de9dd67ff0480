"""Plots of an explanation: the gap closing, and each term in the user's units."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.lib.stride_tricks import sliding_window_view

from predlearn.reporting.figures import Picture
from predlearn.reporting.style import BLUE, GREY, axes, colour, label, legend
from predlearn.studies.gap.findings import CURVES, LEVELS, Axis, Effect, Findings
from predlearn.studies.gap.wording import described

#: A term in two columns needs a panel for each class, and gets them for those that it moves most.
CLASS_PANELS = 2
SIZE = 3.6, 2.8


def pictures(found: Findings) -> Iterator[Picture]:
    """The gap closing, and then each term."""
    if not found.terms:
        return
    caption = "The gap closed on test rows as terms are added, with 95% intervals."
    yield Picture("gap", caption, partial(gap_closing, found), SIZE)
    for number, effect in enumerate(found.effects, 1):
        spread = effect.values[effect.counts > 0].std(0) if effect.counts.any() else np.zeros(1)
        moved = np.argsort(-spread, kind="stable").tolist()
        single = len(effect.axes) == 1
        for outputs in [sorted(moved[:CURVES])] if single else [[k] for k in moved[:CLASS_PANELS]]:
            name, scale, what = f"term-{number}", found.scale, described(effect)
            if found.outputs and not single:
                name, scale = f"{name}-{outputs[0]}", f"{scale} of {found.outputs[outputs[0]]}"
                what += f", for the class {found.outputs[outputs[0]]}"
            names = [found.outputs[k] for k in outputs] if found.outputs and single else []
            values = effect.values[..., outputs]
            if not single and (effect.axes[0].kind == "levels" or _is_surface(effect)):
                key = "Dots: the rows. Grey: no rows."
                draw = partial(_surface, effect, values[..., 0], scale)
            else:
                key = "Grey bars: the rows."
                draw = partial(_curves, effect, values, scale, names)
            yield Picture(name, f"Term {number}: {what}. {key}{_cut(effect)}", draw, SIZE)


def _cut(effect: Effect) -> str:
    """Tell of the columns that may have more levels than are drawn."""
    most = LEVELS if effect.axes[0].kind == "levels" else CURVES
    full = [axis.name for axis in effect.axes if axis.kind == "levels" and len(axis.points) == most]
    return f" Drawn: the {most} most frequent levels of {' and '.join(full)}." * bool(full)


def _is_surface(effect: Effect) -> bool:
    return len(effect.axes) == 2 and effect.axes[1].kind != "levels"


def gap_closing(found: Findings, ax: Axes | None = None) -> Axes:
    """The share of the gap that is closed with no term, and with each further one."""
    ax = axes(ax)
    share, low, high = np.array(found.shares).T
    rows, known = np.arange(len(share)), share[np.isfinite(share)]
    least, most = known.min(initial=0), known.max(initial=1)
    # A very wide interval runs off the plot, and does not squash the rest.
    ends = np.clip([low, high], least - 0.5, most + 0.5)
    ax.hlines(rows, *ends, color=BLUE)
    ax.plot(share, rows, "o:", color=BLUE, linewidth=0.8, markersize=5)
    for end in (0, 1):
        ax.axvline(end, color=GREY, linewidth=0.8)
    ax.set_xlim(max(ax.get_xlim()[0], least - 0.45), min(ax.get_xlim()[1], most + 0.45))
    ax.secondary_xaxis("top").set_ticks([0, 1], [label(found.against, 14), label(found.model, 14)])
    comma, width = (",\n", 20) if len(rows) <= 7 else (", ", 11)
    names = [comma.join(label(axis.name, width) for axis in own.axes) for own in found.effects]
    ax.set_yticks(rows, ["no term", *(f"+ {name}" for name in names)], fontsize="small")
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set_xlabel("gap closed")
    return ax


def _curves(effect: Effect, values: np.ndarray, scale: str, names: list[str], ax: Axes) -> None:
    """One curve, or one for each class or level, above a histogram of the rows."""
    ax, along = axes(ax), effect.axes[0]
    x, counts = _places(along), effect.counts
    values = values.reshape(len(x), -1)
    # A curve joins the points that have its rows. Between them, a fit is free to swing.
    values = np.where(counts.reshape(len(x), -1) > 0, values, np.nan)
    if len(effect.axes) == 2:
        names, counts = effect.axes[1].points, counts.sum(1)
    heights, edges = 0.18 * counts / max(counts.max(), 1), _edges(x)
    # Heights are shares of the axes, and must not enter the limits of the effect's scale.
    ax.fill_between(
        edges, np.append(heights, 0), step="post", color="#cccccc", linewidth=0,
        transform=ax.get_xaxis_transform(),
    )  # fmt: skip
    lines = []
    for k, (y, has) in enumerate(zip(values.T, np.isfinite(values.T), strict=True)):
        marker = "o" if along.kind == "levels" or has.sum() == 1 else None
        lines += ax.plot(x[has], y[has], color=colour(k), marker=marker)
    if np.isfinite(values).any():
        low, high = np.nanmin(values), np.nanmax(values)
        ax.set_ylim(low - 0.3 * (high - low or 1), high + 0.05 * (high - low or 1))
    if names:
        legend(ax, lines, names, beside=True)
    if len(effect.axes) == 2 and (box := ax.get_legend()):
        box.set_title(label(effect.axes[1].name, 14))
        box.get_title().set_fontsize("small")
    _name(ax.xaxis, along)
    ax.set_ylabel(f"effect on {label(scale, 30)}")


def _surface(effect: Effect, values: np.ndarray, scale: str, ax: Axes) -> None:
    """Colours on a grid, which is grey far from the rows."""
    ax, counts = axes(ax), effect.counts
    x, y = map(_places, effect.axes)
    near = counts > 0
    if _is_surface(effect):
        near = sliding_window_view(np.pad(near, 1), (3, 3)).any((2, 3))
    reach = np.abs(values[near]).max(initial=0) or 1.0
    image = ax.imshow(
        np.ma.masked_array(values, ~near).T, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto",
        origin="lower", extent=(*_edges(x)[[0, -1]], *_edges(y)[[0, -1]]), interpolation="none",
    )  # fmt: skip
    ax.set_facecolor("#e4e4e4")
    across, up = counts.nonzero()
    sizes = 0.3 + 16 * counts[across, up] / max(counts.max(), 1)
    ax.scatter(x[across], y[up], sizes, color="black", alpha=0.45, linewidths=0)
    ax.figure.colorbar(image, ax=ax, label=f"effect on {label(scale, 30)}")
    _name(ax.xaxis, effect.axes[0])
    _name(ax.yaxis, effect.axes[1])


def _places(axis: Axis) -> np.ndarray:
    if axis.kind == "levels":
        return np.arange(len(axis.points), dtype=float)
    start = dates.date2num(np.datetime64(0, "s")) if axis.kind == "dates" else 0.0
    return np.array(axis.points, dtype=float) + start


def _edges(places: np.ndarray) -> np.ndarray:
    half = (places[1] - places[0]) / 2 if len(places) > 1 else 0.5
    return np.append(places - half, places[-1] + half)


def _name(side: Any, axis: Axis) -> None:
    """Give one ``side`` of a plot the name and the ticks of ``axis``."""
    side.set_label_text(label(axis.name))
    if axis.kind == "levels":
        names = [label(name, 14) for name in axis.points]
        crowded = side.axis_name == "x" and len(names) * max(map(len, names)) > 28
        side.set_ticks(_places(axis), names, rotation=90 * crowded)
    elif axis.kind == "dates":
        side.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        side.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif axis.kind == "logarithms":
        low, high = axis.points[0], axis.points[-1]
        powers = 10.0 ** np.arange(np.floor(low), high, max(1, (high - low) // 3))
        ticks = np.outer(powers, [1, 3] if high - low < 2.6 else [1]).ravel()
        ticks = ticks[(np.log10(ticks) >= low - 1e-9) & (np.log10(ticks) <= high)]
        side.set_ticks(np.log10(ticks), [f"{tick:g}" for tick in ticks])
        side.set_label_text(f"{label(axis.name, 26)} (log scale)")
    else:
        side.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
