"""Tables for a terminal, a spreadsheet, Markdown, LaTeX and HTML. In each, a name stays text."""

import functools
import re
from typing import Any

import pandas as pd

from predlearn.terminal import printable

Cells = list[list[str]]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}",
}  # fmt: skip


def plain(cells: Cells) -> str:
    """Aligned columns for a terminal."""
    return "\n".join("  ".join(row).rstrip() for row in _aligned(cells))


def markdown(cells: Cells) -> str:
    """A pipe table."""
    escaped = [[re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", cell) for cell in row] for row in cells]
    header, *rows = _aligned(escaped)
    rule = ["-" * (len(cell) - 1) + (":" if place else "-") for place, cell in enumerate(header)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


def latex(cells: Cells) -> str:
    """A ``tabular`` with booktabs rules."""

    def escaped(cell: str, numeric: bool) -> str:
        text = printable(cell).translate(str.maketrans(_LATEX))
        return re.sub(r"(?<!e)-", "$-$", text) if numeric else text

    header, *rows = [
        " & ".join(escaped(cell, line > 0 and place > 0) for place, cell in enumerate(row)) + r" \\"
        for line, row in enumerate(cells)
    ]
    begin = rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}"
    lines = [begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def html(template: str, **values: Any) -> str:
    """One of this package's HTML templates, filled in."""
    return _templates().get_template(template).render(values)


def csv(frame: pd.DataFrame) -> bytes:
    """UTF-8 CSV, with an apostrophe before any text that a spreadsheet would evaluate."""
    safe = frame.rename(columns=_inert)
    for name, column in safe.items():
        if not pd.api.types.is_numeric_dtype(column):
            changed = {v: _inert(v) for v in column.dropna().unique() if _inert(v) != v}
            safe[name] = column.replace(changed) if changed else column
    text = safe.to_csv(index=False, lineterminator="\n")
    if "\r" in text:
        # With \r\n as the line end, a lone \r in a cell is quoted too.
        text = safe.to_csv(index=False, lineterminator="\r\n")
    return text.encode(errors="replace")


def _inert(value: Any) -> Any:
    evaluated = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if evaluated and value not in ("+", "-") else value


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
