"""``Suite``: the results of the same models on several datasets."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import pandas as pd

from predlearn.errors import InputError
from predlearn.reporting import export, tables
from predlearn.reporting.figures import Gallery, Picture
from predlearn.reporting.suite_plots import critical_difference
from predlearn.reporting.suite_tables import Overview, score_row, stacked
from predlearn.studies.judging.ranks import Ranking, RankTest
from predlearn.studies.judging.verdict import p_value, retired
from predlearn.studies.running.collection import Collection
from predlearn.study import Study, load_study

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Suite(Overview):
    """The results of ``compare_many``: a study for each dataset, and the ranks across them.

    Parameters
    ----------
    studies : mapping
        By dataset, its ``Study``.
    errors : mapping, default=None
        By dataset, why it has no study.
    folder : Collection, default=None
        The suite's folder, if there is one; ``folder.path`` is where it lies.

    Attributes
    ----------
    studies : dict
        By dataset, its ``Study``, which has its own verdict.
    table : DataFrame of shape (datasets, models)
        The scores in each dataset's deciding metric.
    ranks : Series of shape (models,)
        The mean ranks, the best first. They cover the datasets on which every model has a score.
    verdict : str
        Which models the best one beats across datasets, or that there are too few to tell.
    method : str
        How the models were ranked and tested.
    scores : DataFrame
        The studies' ``scores``, with a column ``dataset``.
    differences : DataFrame of shape (pairs, 8)
        The ``RankTest`` of every pair.
    failures : DataFrame
        Each failed fit and each failed dataset, with its ``error``. A dataset's has no ``model``.
    warnings : list of str
        The failed datasets, and the studies' warnings.

    Examples
    --------
    >>> import predlearn as pr
    >>> suite = pr.compare_many({"linear": {}}, {"concrete": pr.datasets.concrete()})
    >>> suite.ranks.to_dict(), suite.studies["concrete"].best
    ({'linear': 1.0, 'baseline': 2.0}, 'linear')
    """

    _key_columns = 2

    def __init__(
        self, studies: Mapping[str, Study], errors: Mapping[str, str] | None = None,
        folder: Collection | None = None,
    ) -> None:  # fmt: skip
        self.studies, self.folder, self._errors = dict(studies), folder, dict(errors or {})
        self._ranking = Ranking.of(self.studies)
        self._retired = 0 if folder is None else folder.retired()
        self._models = list(dict.fromkeys(m for s in studies.values() for m in s.plan.models))
        self.ranks = self._ranking.means

    @cached_property
    def table(self) -> pd.DataFrame:
        """The scores in each dataset's deciding metric, by dataset and model."""
        rows = [study.table[study.metric].reindex(self._models) for study in self.studies.values()]
        return pd.DataFrame(rows, pd.Index(list(self.studies), name="dataset"))

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each dataset, model and split."""
        return stacked({name: study.scores for name, study in self.studies.items()}, "dataset")

    @cached_property
    def differences(self) -> pd.DataFrame:
        """The test of every pair, the model with the better mean rank first."""
        return self._ranking.pairs()

    @property
    def failures(self) -> pd.DataFrame:
        """Each failed dataset and fit, with its ``error``."""
        frames = {name: pd.DataFrame({"error": [error]}) for name, error in self._errors.items()}
        frames |= {name: s.failures for name, s in self.studies.items() if len(s.failures)}
        columns = ["dataset", "model", "repeat", "fold", "error"]
        return stacked(frames, "dataset").reindex(columns=columns)

    @property
    def warnings(self) -> list[str]:
        """The failed datasets, and the studies' warnings."""
        lines = [f"The dataset {name} failed: {error}" for name, error in self._errors.items()]
        return lines + [f"{n}: {line}" for n, s in self.studies.items() for line in s.warnings]

    @property
    def verdict(self) -> str:
        """The conclusion across datasets."""
        ranking, text = self._ranking, self._ranking.sentence()
        datasets = [name for name in (*self.studies, *self._errors) if name not in ranking.datasets]
        models = [name for name in self._models if name not in ranking.models]
        if absent := ", ".join(datasets + models):
            text += f" Left out of the ranks for lack of scores: {absent}."
        return text

    @property
    def method(self) -> str:
        """How the models were ranked and tested."""
        tried = retired(max((study.plan.retired for study in self.studies.values()), default=0))
        gone = f" {self._retired} more dataset(s) were run in this folder, and are not shown."
        return (
            "Scores have their standard errors. Each dataset ranks the models by its own metric. "
            "Pairs get Wilcoxon's signed-rank test, on each dataset's difference over the "
            "half-width of its 95% interval, with Holm's correction for all "
            f"{len(self.differences)} pair(s).{gone * bool(self._retired)}{tried}"
        )

    def test(self, first: str, second: str) -> RankTest:
        """Test whether two models differ across the datasets, by Wilcoxon's signed-rank test.

        Each dataset's difference is divided by the half-width of its interval, so that neither
        the target's units nor the metric's scale count.

        Parameters
        ----------
        first, second : str
            The names of two models; the baseline is one too.

        Returns
        -------
        RankTest
            The wins, ties and losses of ``first``, and the p-values.

        Examples
        --------
        >>> import predlearn as pr
        >>> suite = pr.compare_many({"linear": {}}, {"concrete": pr.datasets.concrete()})
        >>> suite.test("baseline", "linear").losses
        1
        """
        return self._ranking.test(first, second)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the critical-difference diagram: mean ranks, with bars over models not told apart.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new pyplot figure.

        Returns
        -------
        matplotlib Axes
            The axes that were drawn on.
        """
        return critical_difference(self._ranking, ax)

    def _cells(self) -> export.Cells:
        rows = [[n, s.metric, *score_row(s, self._models)] for n, s in self.studies.items()]
        rows += [[name, "", *["failed"] * len(self._models)] for name in self._errors]
        ranks = self.ranks.dropna()
        means = [f"{ranks[name]:.2f}" if name in ranks else "" for name in self._models]
        return [["dataset", "metric", *self._models], *rows, ["mean rank", "", *means]]

    def _lines(self) -> list[str]:
        own = [f"{name}: {study.verdict}" for name, study in self.studies.items()]
        return [*own, "", self.verdict, self.method]

    def _page(self, gallery: Gallery, place: Path) -> str:
        def link(name: str) -> str | None:
            if self.folder is None or self.folder.path != place:
                return None
            return quote(self.folder.member(name).relative_to(place).as_posix()) + "/report.html"

        caption = "Mean ranks. A bar joins models of which no pair is told apart."
        size = 6.0, 0.8 + 0.3 * len(self._models) + 0.12 * len(self._ranking.cliques())
        pairs = [["pair", "wins", "ties", "losses", "p", "Holm p"]]
        for test in self.differences.head(tables.PAIRS_LISTED).itertuples():
            counts = map(str, (test.wins, test.ties, test.losses))
            pair = f"{test.first} against {test.second}"
            pairs.append([pair, *counts, p_value(test.p), p_value(test.p_holm)])
        return export.html(
            "suite_report.html",
            title=f"Comparison on {len(self.studies) + len(self._errors)} dataset(s)",
            result=self,
            cells=self._cells(),
            heading="Ranks",
            picture=gallery.show(Picture("critical-difference", caption, self.plot, size)),
            pairs=pairs,
            sections=[(n, s, tables.summary_cells(s), link(n)) for n, s in self.studies.items()],
        )


def is_suite(folder: str | os.PathLike[str]) -> bool:
    """Whether ``compare_many`` has run in ``folder``."""
    return Collection.at(folder, "suite").index.is_file()


def load_suite(path: str | os.PathLike[str]) -> Suite:
    """Reopen a suite's folder, finished or not, without running any code from it.

    Parameters
    ----------
    path : str or path
        The folder that ``compare_many`` was given as ``out``.

    Returns
    -------
    Suite
        Its results. Datasets that are still missing count as failed.

    Examples
    --------
    >>> import tempfile
    >>> import predlearn as pr
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pr.compare_many({"linear": {}}, {"concrete": pr.datasets.concrete()}, out=folder)
    ...     list(pr.load_suite(folder).studies)
    ['concrete']
    """
    folder = Collection.at(path, "suite")
    studies, errors = {}, {}
    for name, error in folder.read()["members"].items():
        try:
            if error is not None or not folder.member(name).is_dir():
                raise InputError(error or "The run is unfinished.")
            studies[name] = load_study(folder.member(name))
        except InputError as refusal:
            errors[name] = str(refusal)
    return Suite(studies, errors, folder)
