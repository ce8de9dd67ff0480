"""What all plots share: axes, colours, and labels that stay text."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from predlearn.data.labels import spelling
from predlearn.terminal import printable

#: Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], "#777777"


def colour(place: int) -> str:
    """The colour of the series at this place."""
    return COLOURS[place % len(COLOURS)]


def axes(ax: Axes | None) -> Axes:
    """``ax``, or the axes of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(name: Any, width: int = 36) -> str:
    """``name`` shortened in the middle, and never read as a formula."""
    text = printable(spelling(name))
    if len(text) > width:
        text = f"{text[: width // 2 - 1]}…{text[-(width // 2) :]}"
    return text.replace("$", r"\$")


def log_if_wide(ax: Axes) -> None:
    """Keep a few large values from flattening the small ones, which are those that matter."""
    low, high = ax.dataLim.intervaly
    if low > 0 and high > 20 * low:
        ax.set_yscale("log")


def number_axis(ax: Axes, values: Sequence[float], log: bool) -> None:
    """Give the x axis a scale, and a few ticks that suit these values."""
    if not log:
        whole = all(float(value).is_integer() for value in values)
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
        return
    ax.set_xscale("log")
    ax.xaxis.set_minor_formatter(NullFormatter())
    if max(values) <= 100 * min(values):
        # Powers of ten alone could leave such an axis without a number.
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")


def name_rows(ax: Axes, names: Sequence[Any]) -> None:
    """Label the rows 0, 1, ... from the top."""
    ax.set_yticks(range(len(names)), [label(name) for name in names])
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)


def legend(
    ax: Axes, handles: Sequence[Any], names: Sequence[Any], above: bool = False,
    beside: bool = False,
) -> None:  # fmt: skip
    """A legend that also shows names beginning with an underscore."""
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": len(names)}
    if beside:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1}
    outside = above or beside
    box = ax.legend(handles, ["name"] * len(names), fontsize="small", **place if outside else {})
    box.set_frame_on(not outside)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(label(name, 14 if beside else 28))
