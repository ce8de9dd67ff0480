"""Tables for a terminal, a spreadsheet, Markdown and LaTeX. In each, a name stays text."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from predlearn.data.labels import spelling
from predlearn.errors import check_keys
from predlearn.terminal import printable

if TYPE_CHECKING:
    from predlearn.study import Study

Cells = list[list[str]]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}",
}  # fmt: skip


def number(value: float, digits: int = 4) -> str:
    """``value`` to so many significant digits."""
    if math.isnan(value):
        return "undefined"
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".") if value else "0"


def interval(low: float, high: float) -> str:
    """``-0.12 to 0.34``."""
    if low == high == 0:
        return "tied throughout"
    return "undefined" if math.isnan(low) else f"{number(low, 3)} to {number(high, 3)}"


def p_value(p: float) -> str:
    """A p-value to three places."""
    return "undefined" if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def summary_cells(study: "Study", metrics: Sequence[str] | None = None) -> Cells:
    """A header, then each model's mean scores and its difference from the best.

    By default there are as many ``metrics`` as fit in a terminal or across a page.
    """
    if metrics is None:
        metrics = list(study.metrics)[: 3 if study.plan.classes is None else 2]
    metrics = [metrics] if isinstance(metrics, str) else metrics
    check_keys("metric", metrics, study.metrics)
    cells = [["model", *metrics, f"{study.metric} minus best", "95% interval", "Holm p"]]
    tests = {test.first: test for test in study.against_best}
    for model, means in study.table.iterrows():
        row = [number(means[metric]) for metric in metrics]
        if (test := tests.get(str(model))) is not None:
            row += [number(test.difference, 3), interval(test.ci_low, test.ci_high)]
            row += [p_value(test.p_holm)]
        if any(record.error for record in study.records_of(str(model))):
            row = ["failed"]
        cells.append([str(model), *row, *[""] * (len(cells[0]) - len(row) - 1)])
    return cells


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


def csv(frame: pd.DataFrame) -> bytes:
    """UTF-8 CSV, with an apostrophe before any text that a spreadsheet would evaluate."""
    safe = frame.rename(columns=_inert)
    for name, column in safe.items():
        if not pd.api.types.is_numeric_dtype(column):
            changed = {v: _inert(v) for v in column.dropna().unique() if _inert(v) != v}
            safe[name] = column.replace(changed) if changed else column
    # With \r\n as the line end, a lone \r in a cell is quoted too.
    lone_return = any("\r" in str(name) for name in safe) or any(
        "\r" in str(value)
        for _, column in safe.select_dtypes(exclude="number").items()
        for value in column.unique()
    )
    ending = "\r\n" if lone_return else "\n"
    return safe.to_csv(index=False, lineterminator=ending).encode(errors="replace")


def probability_columns(classes: Iterable[Any], table: np.ndarray) -> dict[str, np.ndarray]:
    """One named column for each class of ``table`` (n, classes)."""
    return {f"probability_{spelling(c)}": p for c, p in zip(classes, table.T, strict=True)}


def _inert(value: Any) -> Any:
    evaluated = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if evaluated and value not in ("+", "-") else value


def _aligned(cells: Cells) -> Cells:
    shown = [[printable(cell) for cell in row] for row in cells]
    first, *widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    return [[row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in shown]
