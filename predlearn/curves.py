"""A finished learning curve, as its user sees it."""

import itertools
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from predlearn.errors import InputError
from predlearn.reporting import export, tables
from predlearn.reporting.figures import Gallery, Picture
from predlearn.reporting.suite_plots import learning_curves
from predlearn.reporting.suite_tables import Overview, score_row, stacked
from predlearn.studies.judging import crossover
from predlearn.studies.judging.crossover import Crossover
from predlearn.studies.judging.results import Results
from predlearn.studies.judging.verdict import retired
from predlearn.studies.running.collection import Collection
from predlearn.studies.running.packing import refusing_damage, require
from predlearn.study import Study, load_study

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class LearningCurve(Overview):
    """The results of ``learning_curve``: each model's score at each number of training rows.

    Parameters
    ----------
    studies : mapping
        By the mean number of training rows, a ``Study``. All have the same test rows.
    available : list of int
        For each split, the number of training rows from which its subsamples were drawn.
    split : str
        How the rows were split, in words.

    Attributes
    ----------
    studies : dict
        By the mean number of training rows, its ``Study``.
    metric : str
        The metric that decides.
    table : DataFrame of shape (models * sizes, 6)
        ``model``, training ``rows``, the test ``score`` with its 95% interval from ``low`` to
        ``high``, and the score on the training rows, ``train``.
    verdict : str
        Where the best model at the largest size overtakes each of the others.
    method : str
        How the rows were drawn and the intervals made.
    scores : DataFrame
        The studies' ``scores``, with a column ``rows``.
    failures : DataFrame
        The fits that failed, each with its ``error``.
    warnings : list of str
        The studies' warnings.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Friedman().sample(250)
    >>> curve = pr.learning_curve({"ols": pr.OLS()}, X, y, sizes=[50, 200])
    >>> list(curve.table.columns)
    ['model', 'rows', 'score', 'low', 'high', 'train']
    """

    def __init__(self, studies: Mapping[int, Study], available: list[int], split: str) -> None:
        self.studies, self._split = dict(sorted(studies.items())), split
        # Nadeau and Bengio's correction is for the overlap of training sets, which is less among
        # subsamples. With a subsample's own size it would grow instead.
        self._results = {
            rows: Results(replace(s.plan, train_sizes=available), list(s.records.values()))
            for rows, s in self.studies.items()
        }
        self._largest = self._results[max(studies)]
        self.metric, self._models = self._largest.metric, self._largest.plan.models

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each model's test score with its 95% interval, and its training score, at each size."""
        plan, lines = self._largest.plan, []
        reach = special.stdtrit(min(len(plan.tests) - 1, plan.unit.max()), 0.975)
        errors = {n: tables.standard_errors(s, [self.metric]) for n, s in self._results.items()}
        for model, (rows, study) in itertools.product(self._models, self._results.items()):
            score = study.table.loc[model, self.metric]
            half = reach * errors[rows].loc[model, self.metric]
            train = np.mean([record.train for record in study.records_of(model)])
            lines.append([model, rows, score, score - half, score + half, train])
        return pd.DataFrame(lines, columns=["model", "rows", "score", "low", "high", "train"])

    @property
    def scores(self) -> pd.DataFrame:
        """One row for each size, model and split."""
        return stacked({rows: study.scores for rows, study in self.studies.items()}, "rows")

    @property
    def failures(self) -> pd.DataFrame:
        """The fits that failed, each with its ``error``."""
        return stacked({rows: study.failures for rows, study in self.studies.items()}, "rows")

    @property
    def warnings(self) -> list[str]:
        """The studies' warnings."""
        return [f"At {n:,} rows: {line}" for n, s in self.studies.items() for line in s.warnings]

    @property
    def verdict(self) -> str:
        """Where the best model at the largest size overtakes each of the others."""
        ranked = self._largest.table[self.metric].dropna().index
        names = [name for name in ranked if name != self._largest.baseline]
        best, *others = names if len(names) > 1 else list(ranked) or [""]
        lines = [
            crossover.sentence(self.crossover(best, other), gaps[0])
            for other in others
            if (gaps := self._gaps(best, other, 0.95)).size
        ]
        return " ".join(lines) or "There is no verdict: fits failed, or the scores are undefined."

    @property
    def method(self) -> str:
        """How the rows were drawn and the intervals made."""
        return (
            f"Scores are {self.metric} with its standard error, by {self._split}. Every size has "
            "the same test rows, and training rows that hold those of the smaller sizes. A "
            "crossover's interval concerns its pair alone, and holds the sizes at which the "
            "corrected resampled t-test finds no difference."
            + retired(max(study.plan.retired for study in self.studies.values()))
        )

    def crossover(self, a: str, b: str, level: float = 0.95) -> Crossover:
        """Find the number of training rows at which ``a`` overtakes ``b``.

        The difference and its interval are interpolated between the sizes, and never beyond them.
        Sizes at which a fit of either model failed are passed over.

        Parameters
        ----------
        a, b : str
            The model that needs more rows, and the one that it overtakes.
        level : float, default=0.95
            The confidence of the interval.

        Returns
        -------
        Crossover
            The estimate ``rows``, and its interval from ``low`` to ``high``.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = pr.simulators.Friedman().sample(250)
        >>> curve = pr.learning_curve({"ols": pr.OLS()}, X, y, sizes=[12, 50, 200])
        >>> 12 < curve.crossover("ols", "baseline").rows < 50
        True
        """
        gaps = self._gaps(a, b, level)
        found = crossover.locate(*gaps) if gaps.size else (math.nan, 0.0, math.inf)
        return Crossover(a, b, *found)

    def _gaps(self, a: str, b: str, level: float) -> np.ndarray:
        """The rows, by how much ``a`` is behind, and the ends of that interval: (4, sizes)."""
        sign, lines = self._largest.metrics[self.metric].sign, []
        for rows, study in self._results.items():
            test = study.test(a, b, level=level)
            if math.isfinite(test.ci_low):
                ends = sorted([sign * test.ci_low, sign * test.ci_high])
                lines.append([rows, sign * test.difference, *ends])
        return np.array(lines).T

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's test scores with their intervals, and its training scores dashed.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new pyplot figure.

        Returns
        -------
        matplotlib Axes
            The axes that were drawn on.
        """
        shown = self.table[self.table["model"] != self._largest.baseline]
        return learning_curves(shown, self.metric, ax)

    def _cells(self) -> export.Cells:
        rows = [[f"{n:,}", *score_row(study, self._models)] for n, study in self._results.items()]
        return [["training rows", *self._models], *rows]

    def _lines(self) -> list[str]:
        return [self.verdict, self.method]

    def _page(self, gallery: Gallery, place: Path) -> str:
        caption = "Test scores with 95% intervals. Dashed: the scores on the training rows."
        return export.html(
            "suite_report.html",
            title=f"Learning to predict {self._largest.plan.target_name}",
            result=self,
            cells=self._cells(),
            heading="Learning curves",
            picture=gallery.show(Picture("learning-curve", caption, self.plot, (6.0, 3.6))),
            pairs=[],
            sections=[],
        )


def is_curve(folder: str | os.PathLike[str]) -> bool:
    """Whether ``learning_curve`` has run in ``folder``."""
    return Collection.at(folder, "curve").index.is_file()


def load_curve(path: str | os.PathLike[str]) -> LearningCurve:
    """Reopen the sizes that are finished in a learning curve's folder, and run no code from it."""
    folder = Collection.at(path, "curve")
    if not (stored := folder.read())["members"]:
        raise InputError(f"{folder.path} has no finished size yet. Run it again.")
    with refusing_damage(folder.index):
        studies = {int(rows): load_study(folder.member(rows)) for rows in stored["members"]}
        available = list(map(int, stored["available"]))
        require(min(available) > 0, "sizes")
        return LearningCurve(studies, available, str(stored["split"]))
