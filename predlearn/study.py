"""A finished study, as its user sees it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from predlearn.explanation import Explanation
from predlearn.files import write_atomically
from predlearn.reporting import export
from predlearn.reporting.tables import printed_cells, summary_cells
from predlearn.studies import outputs
from predlearn.studies.gap import findings
from predlearn.studies.judging import verdict
from predlearn.studies.judging.results import Results
from predlearn.studies.planning import grids
from predlearn.studies.records import ALL_ROWS, Plan, Record
from predlearn.studies.running.folder import RunFolder
from predlearn.terminal import printable

if TYPE_CHECKING:
    from predlearn.studies.running.fitting import Setup


class Study(Results):
    """The results of a comparison of models. ``compare`` makes one, and ``load_study`` reopens it.

    Printed, or shown in a notebook, it gives the table, the verdict and any warnings.

    Parameters
    ----------
    plan : Plan
        The models' names, the rows and the splits. ``plan.method`` says in words how the rows
        were split.
    records : list of Record
        The fits that were made. One that is missing counts as failed.
    folder : RunFolder, default=None
        The run folder, if there is one; ``folder.path`` is where it lies.
    setup : Setup, default=None
        The rows and the unfitted models, from which a model without a file is fitted again.

    Attributes
    ----------
    verdict : str
        Which models the best one beats at the 5% level, after Holm's correction.
    best : str
        The model with the best mean score, whether or not its lead is more than chance.
    baseline : str
        The name of the model that ignores the features.
    metric : str
        The metric that ranks, tunes and tests.
    metrics : dict
        All reported metrics by name, first the one that decides.
    table : DataFrame of shape (models, metrics + 1)
        Each model's scores over all splits, and its ``seconds``; the best is first. A model with a
        failed fit has no scores.
    scores : DataFrame of shape (models * splits, 3 + metrics)
        ``model``, ``repeat``, ``fold``, and that split's score in each metric.
    differences : DataFrame of shape (pairs, 8)
        The ``Difference`` of every pair, the better model first.
    against_best : list of Difference
        Each other model minus the best, in the order of the table.
    predictions : DataFrame
        Every out-of-fold ``prediction`` with its ``target``, any probabilities, and its ``row`` in
        the data, counted from 0. Several targets, labels, quantiles or outputs have a column each,
        such as ``prediction_NAME``.
    fits : DataFrame
        Each fit's solver, certificate, training score, seconds, tuned values and error. The fit to
        all rows has the fold -1.
    failures : DataFrame
        The fits that failed, each with its ``error``.
    warnings : list of str
        Failed fits, undefined scores, and whatever the data or a fit gave cause to report.
    models : dict
        By name, the estimators refitted on all rows, or with a single split those that were
        tested. scikit-learn's have no file, so a resumed study fits them again on first use.
        ``load_study`` leaves out those, and the ones with your own modules.
    explanation : Explanation or None
        The terms that close the gap between two models, if ``explain`` asked for them.
    bayes_risk : float or None
        The risk from which ``excess_risk`` is measured, if a simulator drew the rows.

    Examples
    --------
    >>> import predlearn as pr
    >>> study = pr.compare({"ols": pr.OLS()}, *pr.datasets.concrete())
    >>> study.best, list(study.table.columns)
    ('ols', ['rmse', 'mae', 'r2', 'seconds'])
    >>> study.scores.shape
    (10, 6)
    """

    def __init__(
        self, plan: Plan, records: list[Record], folder: RunFolder | None = None,
        setup: "Setup | None" = None,
    ) -> None:  # fmt: skip
        super().__init__(plan, records, folder)
        self._setup = setup
        self._findings: findings.Findings | None = None

    @property
    def verdict(self) -> str:
        """The conclusion, in one sentence."""
        return verdict.sentence(self)

    @cached_property
    def explanation(self) -> Explanation | None:
        """The terms that close the gap between two models, if the study was asked for them."""
        return None if self._findings is None else Explanation(self._findings, self)

    @cached_property
    def fits(self) -> pd.DataFrame:
        """One row for each fit: its solver, certificate, tuned values and error."""
        solving = ["solver", "status", "certificate", "certificate_kind", "iterations"]
        return pd.DataFrame(
            self._place(record)
            | {name: record.result.get(name) for name in solving}
            | {"train": record.train, "seconds": record.seconds}
            | {"chosen": grids.caption(record.chosen), "error": record.error}
            for record in self.records.values()
        )

    @property
    def failures(self) -> pd.DataFrame:
        """The fits that failed, each with its ``error``."""
        return self.fits.loc[self.fits["error"].notna(), ["model", "repeat", "fold", "error"]]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """Every out-of-fold prediction. ``row`` is a position in the data, counted from 0."""
        frames = list(self._predictions_by_fit())
        return pd.concat(frames, ignore_index=True).infer_objects() if frames else pd.DataFrame()

    def _predictions_by_fit(self, rows: slice = slice(None)) -> Iterator[pd.DataFrame]:
        plan = self.plan
        for record in self.records.values():
            if record.output is None:
                continue
            tested, output = plan.tests[record.split][rows], record.output.take(rows)
            output = replace(output, prediction=self._labelled(output.prediction))
            values = outputs.named("target", self._labelled(plan.target[tested]), plan.target_names)
            values |= outputs.columns(output, plan.output_names or plan.target_names, plan.classes)
            place = self._place(record) | {"row": self.plan.row[tested]}
            yield pd.DataFrame(place | values)

    def _labelled(self, values: np.ndarray) -> np.ndarray:
        """Numbers as they are, and class positions as their labels."""
        if (classes := self.plan.classes) is None:
            return values
        if values.ndim == 1:
            return pd.Index(classes).to_numpy()[values]
        return np.array(classes, dtype=object)[np.arange(len(classes)), values]

    @cached_property
    def models(self) -> dict[str, Any]:
        """The estimators fitted to all training rows, if the study was asked to keep them."""
        from predlearn.studies.running.keeping import kept_models

        split = 0 if len(self.plan.tests) == 1 else ALL_ROWS
        kept = [self.records.get((name, split)) for name in self.plan.models[:-1]]
        return kept_models([record for record in kept if record], self.folder, self._setup)

    def to_markdown(self, metrics: Sequence[str] | None = None) -> str:
        """The study's table as Markdown.

        Parameters
        ----------
        metrics : sequence of str, default=None
            The metrics to show; by default as many as fit across a page.

        Returns
        -------
        str
            Each model's scores with standard errors, the best and those not told apart from it in
            bold, and its difference from the best.

        Examples
        --------
        >>> import predlearn as pr
        >>> study = pr.compare({"ols": pr.OLS()}, *pr.datasets.concrete())
        >>> study.to_markdown(["mae"]).split()[:4]
        ['|', 'model', '|', 'mae']
        """
        return export.markdown(printed_cells(self, metrics))

    def to_latex(self, metrics: Sequence[str] | None = None) -> str:
        """The study's table as a LaTeX ``tabular``, which needs the booktabs package.

        Parameters
        ----------
        metrics : sequence of str, default=None
            The metrics to show; by default as many as fit across a page.

        Returns
        -------
        str
            Each model's scores with standard errors, the best and those not told apart from it in
            bold, and its difference from the best.

        Examples
        --------
        >>> import predlearn as pr
        >>> study = pr.compare({"ols": pr.OLS()}, *pr.datasets.concrete())
        >>> "toprule" in study.to_latex()
        True
        """
        return export.latex(printed_cells(self, metrics))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the report: one HTML file with the verdict, tables and plots, and no scripts.

        Parameters
        ----------
        path : str or path
            The file to write or replace.

        Examples
        --------
        >>> import predlearn as pr
        >>> study = pr.compare({"ols": pr.OLS()}, *pr.datasets.concrete())
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     study.report(f"{folder}/report.html")
        ...     "Differences" in pathlib.Path(folder, "report.html").read_text("utf-8")
        True
        """
        from predlearn.reporting.report import render

        write_atomically(path, render(self, self._findings).encode(errors="replace"))

    def __repr__(self) -> str:
        notes = [printable(f"Warning: {warning}") for warning in self.warnings]
        table = export.plain(summary_cells(self))
        split = printable(f"Split: {self.plan.method}.{verdict.retired(self.plan.retired)}")
        why = [] if self.explanation is None else ["", repr(self.explanation)]
        return "\n".join([table, "", printable(self.verdict), split, *notes, *why])

    def _repr_html_(self) -> str:
        cells = summary_cells(self, list(self.metrics))
        why = "" if self.explanation is None else self.explanation._repr_html_()
        return export.html("summary.html", study=self, verdict=self.verdict, cells=cells) + why


def load_study(path: str | os.PathLike[str]) -> Study:
    """Reopen a run folder, finished or not, without running any code from it.

    Parameters
    ----------
    path : str or path
        The folder that ``compare`` was given as ``out``, or that ``predlearn run`` filled.

    Returns
    -------
    Study
        Its results. Fits that are still missing count as failed.

    Examples
    --------
    >>> import tempfile
    >>> import predlearn as pr
    >>> X, y = pr.datasets.concrete()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     study = pr.compare({"ols": pr.OLS()}, X, y, out=folder)
    ...     pr.load_study(folder).models["ols"].predict(X[:3]).shape
    (3,)
    """
    folder = RunFolder(Path(path).expanduser().absolute())
    folder.manifest()
    study = Study(folder.plan(), folder.records(), folder)
    study._findings = findings.stored(study)
    return study
