"""Why one model of a study beats another, as its user sees it."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from predlearn.errors import InputError
from predlearn.reporting import export, tables
from predlearn.studies.gap import wording
from predlearn.studies.gap.findings import Findings, stored_model
from predlearn.terminal import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from predlearn.estimator import ERM


class Explanation:
    """The few terms that bring a linear model close to a better one. ``explain`` makes it.

    Printed, or shown in a notebook, it gives the summary and the table.

    Parameters
    ----------
    findings : Findings
        The terms, their shares and their effects.
    study : Study
        The study whose gap they explain.

    Attributes
    ----------
    summary : str
        How much of the gap the terms close and how much is left; or that there is no gap.
    table : DataFrame of shape (terms, 5)
        Each ``term`` of ``model``, in the order of choice. ``share`` is the part of the gap in
        held-out risk that so many terms close, ``ci_low`` and ``ci_high`` are its 95% interval, and
        ``folds`` is the number of splits that chose this term. It is empty without a gap.
    unexplained : float
        One minus the share that all the terms close; NaN without a gap.
    model : ERM
        The linear model plus those terms, fitted to all rows, or with a single split to its
        training rows.
    chosen : list of list of str
        The terms that each split chose on its training rows, in order. Empty without a gap.
    study : Study
        The comparison, with its scores and its verdict.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.datasets.concrete()
    >>> why = pr.explain(pr.ERM("spline"), X, y, terms=1, test_fraction=0.3)
    >>> why.table["term"].tolist(), 0 < why.unexplained < 1
    (['s(age)'], True)
    """

    def __init__(self, findings: Findings, study: Any) -> None:
        self._findings, self.study = findings, study
        self.summary = wording.summary(findings, study)
        self.chosen = findings.chosen
        self.unexplained = 1 - findings.shares[-1].share if findings.shares else float("nan")
        self.table = pd.DataFrame(findings.shares[1:], None, ["share", "ci_low", "ci_high"], float)
        self.table.insert(0, "term", pd.Series(findings.terms, dtype=str))
        self.table["folds"] = pd.Series(findings.folds, dtype=int)

    @cached_property
    def model(self) -> "ERM":
        """The linear model plus the terms of the table."""
        if self._findings.error is not None:
            raise InputError(f"There is no explaining model. {self.summary}")
        kept = self._findings.estimator
        return stored_model(self._findings, self.study.folder) if kept is None else kept

    def plot(self) -> "Figure":
        """Draw the gap closing term by term, and each term with the density of the rows.

        Returns
        -------
        matplotlib.figure.Figure
            A new figure, with the panels of the report.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = pr.datasets.concrete()
        >>> why = pr.explain(pr.ERM("spline"), X, y, terms=1, test_fraction=0.3)
        >>> [ax.get_xlabel() for ax in why.plot().axes]
        ['gap closed', 'age (log scale)']
        """
        from matplotlib import pyplot

        from predlearn.reporting.term_plots import SIZE, pictures

        if not (panels := list(pictures(self._findings))):
            raise InputError(f"There are no terms to plot. {self.summary}")
        across = min(len(panels), 3)
        down = -(-len(panels) // across)
        size = 1.2 * SIZE[0] * across, 1.2 * SIZE[1] * down
        figure = pyplot.figure(figsize=size, layout="constrained")
        for place, panel in enumerate(panels, 1):
            panel.draw(ax=figure.add_subplot(down, across, place))
        return figure

    def __repr__(self) -> str:
        cells = tables.term_cells(self._findings)
        table = ["", export.plain(cells)] if self._findings.terms else []
        return "\n".join([printable(self.summary), *table])

    def _repr_html_(self) -> str:
        why = {"summary": self.summary, "cells": tables.term_cells(self._findings)}
        return export.html("explanation.html", why=why)
