"""Tables for a terminal, Markdown, LaTeX and HTML. In each, a name stays text."""

import functools
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from predlearn.errors import check_choice
from predlearn.terminal import printable

Cells = list[list[str]]

#: In digits of 10 pt type: a page with margins of an inch, and the space between two columns.
_PAGE_WIDTH, _COLUMN_GAP = 90, 2.4
#: Signs that are common in models' names, and at which pdfLaTeX would stop.
_SYMBOLS = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi "  # noqa: RUF001
    "πpi ρrho σsigma τtau υupsilon φphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi "  # noqa: RUF001
    "ΣSigma ΦPhi ΨPsi ΩOmega ≤leq ≥geq ≈approx ∞infty ℓell"  # noqa: RUF001
)
_LATEX = {
    **{symbol[0]: f"$\\{symbol[1:]}$" for symbol in _SYMBOLS.split()},
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}",
}  # fmt: skip


class Number(str):
    """A cell that predlearn wrote, whose signs are set as mathematics. Any other cell is text."""

    bold = False


def printed(means: pd.DataFrame, errors: pd.DataFrame | None, bold: pd.DataFrame, form: str) -> str:
    """Frames of one shape as a "latex" or "markdown" table. Each row has its own decimals."""
    write = {"latex": latex, "markdown": markdown}
    cells = [[str(means.index.name or ""), *map(str, means.columns)]]
    for place, name in enumerate(means.index):
        own = None if errors is None else errors.iloc[place]
        cells.append([str(name), *score_cells(means.iloc[place], own, bold.iloc[place])])
    return write[check_choice("form", form, write)](cells)


def score_cells(means: Any, errors: Any, bold: Iterable[bool]) -> list[str]:
    """``mean ± error`` for scores on one scale, all with the same decimals."""
    means = np.asarray(means, dtype=float)
    errors = np.full(len(means), np.nan) if errors is None else np.asarray(errors, dtype=float)
    places, cells = decimals(means, errors), list[str]()
    for mean, error, strong in zip(means, errors, bold, strict=True):
        known = math.isfinite(mean) and math.isfinite(error)
        cell = Number(fixed(mean, places) + (f" ± {fixed(error, places)}" if known else ""))
        cell.bold = bool(strong) and math.isfinite(mean)
        cells.append(cell)
    return cells


def decimals(means: Any, errors: Any) -> int:
    """The places that give the median error two digits, or else the median score four."""
    means, errors = np.asarray(means, dtype=float), np.asarray(errors, dtype=float)
    sizes = np.abs(means[np.isfinite(means) & (means != 0)])
    if not len(sizes):
        return 2
    lead = math.floor(math.log10(np.median(sizes)))
    # An exact fit's error is rounding, and must not lengthen every other score.
    errors = errors[np.isfinite(errors) & (errors > 10.0 ** (lead - 8))]
    if not len(errors):
        return max(3 - lead, 0)
    places = 1 - math.floor(math.log10(np.median(errors)))
    # A model that is far ahead of the rest must not read as 0.
    if len(ahead := means[(means >= 10.0 ** (lead - 5)) & (means < 10.0**-places)]):
        places = 1 - math.floor(math.log10(ahead.min()))
    return max(min(places, 5 - lead), 0)


def fixed(value: float, places: int) -> str:
    """``value`` with so many decimals, or with an exponent where that would be very long."""
    if not math.isfinite(value):
        return "undefined" if math.isnan(value) else "infinite"
    if abs(value) >= 1e9 or places > 8:
        return f"{value:.2e}"
    return f"{value:z.{places}f}"


def plain(cells: Cells) -> str:
    """Aligned columns for a terminal."""
    return "\n".join("  ".join(row).rstrip() for row in _aligned(cells))


def markdown(cells: Cells) -> str:
    """A pipe table."""

    def escaped(cell: str) -> str:
        text = re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", cell)
        return f"**{text}**" if getattr(cell, "bold", False) else text

    header, *rows = _aligned([list(map(escaped, row)) for row in cells])
    rule = [
        "-" * max(len(cell) - 1, 1) + (":" if place else "-") for place, cell in enumerate(header)
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


def latex(cells: Cells, keys: int | None = None) -> str:
    """A ``tabular`` with booktabs rules.

    With ``keys``, columns past a page's width go on below, each time after the first so many.
    """

    def escaped(cell: str) -> str:
        text = printable(cell).translate(str.maketrans(_LATEX))
        if not isinstance(cell, Number):
            # TeX would join such pairs into dashes and quotation marks.
            return re.sub(r"([-',])(?=\1)", r"\1{}", text)
        text = re.sub(r"(?<!e)-", "$-$", text).replace("±", r"$\pm$")
        return rf"\textbf{{\boldmath {text}}}" if cell.bold else text

    panels, lines = [cells] if keys is None else _panels(cells, keys), list[str]()
    for panel in panels:
        header, *rows = [" & ".join(map(escaped, row)) + r" \\" for row in panel]
        lines += [r"\midrule" if lines else r"\toprule", header, r"\midrule", *rows]
    begin = rf"\begin{{tabular}}{{l{'r' * (len(panels[0][0]) - 1)}}}"
    return "\n".join([begin, *lines, r"\bottomrule", r"\end{tabular}"]) + "\n"


def _panels(cells: Cells, keys: int) -> list[Cells]:
    """The fewest even parts that fit across a page. They share their columns' widths."""
    widths = [max(map(len, column)) + _COLUMN_GAP for column in zip(*cells, strict=True)]
    room, widths = _PAGE_WIDTH - sum(widths[:keys]), widths[keys:]
    for count in range(1, len(widths) + 1):
        each = -(-len(widths) // count)
        if sum(max(widths[place::each]) for place in range(each)) <= room:
            break
    return [
        [[*row[:keys], *(row[start:] + [""] * each)[:each]] for row in cells]
        for start in range(keys, len(cells[0]), each)
    ]


def html(template: str, **values: Any) -> str:
    """One of this package's HTML templates, filled in."""
    return _templates().get_template(template).render(values)


def _aligned(cells: Cells) -> Cells:
    shown = [[printable(cell) for cell in row] for row in cells]
    first, *widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    return [[row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in shown]


@functools.cache
def _templates() -> Any:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("predlearn.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
