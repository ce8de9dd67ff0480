"""What a suite and a learning curve share: a table with a row for each study, in every form."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from predlearn.files import write_atomically
from predlearn.reporting import export, tables
from predlearn.reporting.export import Cells
from predlearn.reporting.figures import Gallery
from predlearn.reporting.spreadsheet import csv
from predlearn.studies.judging.results import Results
from predlearn.terminal import printable


def score_row(study: Results, models: list[str]) -> list[str]:
    """Each model's score and standard error, with those that are not beaten in bold."""
    means = study.table[study.metric].reindex(models)
    errors = tables.standard_errors(study, [study.metric])[study.metric].reindex(models)
    cells = export.score_cells(means, errors, means.index.isin(tables.leaders(study)))
    failed = {r.model for r in study.records.values() if r.error and r.split >= 0}
    return ["failed" if name in failed else cell for name, cell in zip(models, cells, strict=True)]


def stacked(frames: Mapping[Any, pd.DataFrame], key: str) -> pd.DataFrame:
    """The frames below one another, with their names in a first column ``key``."""
    if not frames:
        return pd.DataFrame(columns=[key])
    return pd.concat(frames, names=[key]).reset_index(key).reset_index(drop=True)


class Overview:
    """A result that is made of several studies."""

    verdict: Any
    method: Any
    warnings: Any
    #: How many of the first columns say what a row is.
    _key_columns = 1

    def _cells(self) -> Cells:
        raise NotImplementedError

    def _page(self, gallery: Gallery, place: Path) -> str:
        raise NotImplementedError

    def to_markdown(self) -> str:
        """The table as Markdown.

        Returns
        -------
        str
            Scores with standard errors. Each row's best, and those not told from it, are bold.
        """
        return export.markdown(self._cells())

    def to_latex(self) -> str:
        """The table as a LaTeX ``tabular``, which needs the booktabs package.

        Models that do not fit across a page go on below the others.

        Returns
        -------
        str
            Scores with standard errors. Each row's best, and those not told from it, are bold.
        """
        return export.latex(self._cells(), self._key_columns)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the report: one HTML file with the verdict, tables and a plot, and no scripts.

        Parameters
        ----------
        path : str or path
            The file to write or replace.
        """
        page = self._page(Gallery(), Path(path).expanduser().absolute().parent)
        write_atomically(path, page.encode(errors="replace"))

    def _write(self, folder: Path, frames: Mapping[str, pd.DataFrame]) -> None:
        gallery = Gallery(pdf=True)
        texts = {"table.md": self.to_markdown(), "table.tex": self.to_latex()}
        for name, frame in frames.items():
            write_atomically(folder / f"{name}.csv", csv(frame))
        for name, text in (texts | {"report.html": self._page(gallery, folder)}).items():
            write_atomically(folder / name, text.encode(errors="replace"))
        gallery.save(folder)

    def _lines(self) -> list[str]:
        return [self.verdict]

    def __repr__(self) -> str:
        lines = [*self._lines(), *(f"Warning: {warning}" for warning in self.warnings)]
        return "\n".join([export.plain(self._cells()), "", *map(printable, lines)])

    def _repr_html_(self) -> str:
        return export.html("suite_summary.html", result=self, cells=self._cells())
