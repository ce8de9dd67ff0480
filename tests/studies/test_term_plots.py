"""A term's plot shows what the rows support, and its caption says what is left out."""

from types import SimpleNamespace

import numpy as np
from matplotlib.figure import Figure

from predlearn.reporting.term_plots import pictures
from predlearn.studies.gap.findings import Axis, Effect


def captions(levels):
    axes = [Axis("x", "numbers", [0, 1]), Axis("shop", "levels", list("abcdefg")[:levels])]
    values = np.arange(2.0 * levels).reshape(2, levels, 1) * [1, 0, -2]
    effect = Effect(axes, values, np.ones((2, levels), int))
    found = SimpleNamespace(terms=["s"], effects=[effect], scale="log-odds", outputs=list("uvw"))
    return [picture.caption for picture in pictures(found)][1:]


def test_captions_name_the_class_and_the_limit_on_levels():
    first, second = captions(7)
    assert "class w" in first and "class u" in second and "7 most frequent levels of shop" in first
    assert "most frequent" not in captions(3)[0]


def test_a_curve_skips_a_swing_where_there_are_no_rows():
    values, counts = np.array([[1.0], [99], [2]]), np.array([5, 0, 5])
    effect = Effect([Axis("x", "numbers", [0, 1, 2])], values, counts)
    _, curve = pictures(SimpleNamespace(terms=["s"], effects=[effect], scale="y", outputs=[]))
    curve.draw(ax=(ax := Figure().subplots()))
    assert ax.lines[0].get_xydata().tolist() == [[0, 1], [2, 2]] and ax.get_ylim()[1] < 3
