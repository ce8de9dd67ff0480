"""What the commands print."""

import sys
from pathlib import Path
from typing import Any

import predlearn
from predlearn.terminal import printable

#: The exit statuses.
FAILED, MISTAKE = 1, 2
_TERMS = "s(a) is a curve in a, and s(a, b) the joint effect of two columns. The report draws them."


def conclude(study: Any, page: Path) -> None:
    """Print the results of a study, a suite or a learning curve, and where its report is."""
    from predlearn.reporting import export, tables
    from predlearn.studies.judging import verdict

    if isinstance(study, predlearn.Study):
        print(export.plain(tables.summary_cells(study)))
        print(f"\n{printable(study.verdict)}\n")
        if study.explanation is not None:
            key = f"\n{_TERMS}" * bool(len(study.explanation.table))
            print(f"{study.explanation!r}{key}\n")
        print(verdict.method(study))
        for warning in study.warnings:
            complain(warning, "Warning")
    else:
        print(*map(printable, repr(study).splitlines()), sep="\n")
    print(f"Report: {printable(str(page))}")


def complain(message: object, kind: str = "Error") -> None:
    """Print to standard error, after all that was printed before."""
    sys.stdout.flush()
    print(f"{kind}: {printable(str(message))}", file=sys.stderr)
