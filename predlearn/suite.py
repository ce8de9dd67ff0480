"""``compare_many``: the same models on several datasets."""

import inspect
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pandas as pd

from predlearn.comparison import compare
from predlearn.errors import FitWarning, InputError, check_choice, check_integer, check_keys
from predlearn.process import filters_kept, interruptible
from predlearn.reporting import export, tables
from predlearn.reporting.figures import Gallery, Picture
from predlearn.reporting.suite_plots import critical_difference
from predlearn.reporting.suite_tables import Overview, score_row, stacked
from predlearn.studies.judging.ranks import Ranking, RankTest
from predlearn.studies.judging.verdict import p_value
from predlearn.studies.planning.contenders import enlist
from predlearn.studies.planning.tasks import TASKS, chosen, for_task, infer_task
from predlearn.studies.running.collection import Collection
from predlearn.study import Study, load_study
from predlearn.terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROWS = ["X", "y", "sample_weight", "groups", "time"]
_KEYS = [key for key in inspect.signature(compare).parameters if key not in ("models", "out")]
#: The ways to split, of which a dataset's own replaces the shared one.
_SPLITS = {"folds", "test_fraction", "test"}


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
        retired = f" {self._retired} more dataset(s) were run in this folder, and are not shown."
        return (
            "Scores have their standard errors. Each dataset ranks the models by its own metric. "
            "Pairs get Wilcoxon's signed-rank test, on each dataset's difference over the "
            "half-width of its 95% interval, with Holm's correction for all "
            f"{len(self.differences)} pair(s).{retired * bool(self._retired)}"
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


def compare_many(
    models: Mapping[str, Any],
    datasets: Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None = None,
    config: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> Suite:
    """Compare the same models on several datasets, and rank them across all.

    Parameters
    ----------
    models : mapping
        As for ``compare``. A model or any argument may be ``by_task(...)``. A mapping of ``ERM``'s
        arguments without a loss gets ``"squared"`` or ``"logistic"``, by each dataset's task.
    datasets : mapping
        By name, ``(X, y)`` or ``(X, y, sample_weight, groups, time)``; or a mapping of
        ``compare``'s arguments, such as ``X``, ``y`` and ``folds``, and perhaps a ``task``; or a
        function that returns either. The task is ``"classification"`` for labels, for two values,
        and for up to ten codes from 0 or 1 with ten rows each; otherwise ``"regression"``.
    out : str or path, default=None
        A folder for the tables, the report and each dataset's run folder. Running there again
        fits only what is new, and deletes no dataset's fits.
    config : mapping, default=None
        What the folder's ``config.yaml`` should say.
    **arguments
        Arguments of ``compare`` for every dataset that does not set its own, such as ``repeats``.

    Returns
    -------
    Suite
        The studies, the ranks and the verdict. A dataset that fails gives a ``FitWarning``, and
        the others go on. A mistake in a model is raised before any fit.

    Examples
    --------
    >>> import predlearn as pr
    >>> datasets = {"concrete": pr.datasets.concrete(), "penguins": pr.datasets.penguins()}
    >>> suite = pr.compare_many({"linear": {"penalty": {"ridge": 0.01}}}, datasets)
    >>> suite.table.shape, [study.metric for study in suite.studies.values()]
    ((2, 2), ['rmse', 'log_loss'])
    """
    check_keys("argument", arguments, [*_KEYS, "task"])
    _check_names(datasets)
    if not isinstance(models, Mapping):
        raise InputError("models must map one or more names to models, as in {'ols': pr.OLS()}.")
    errors: dict[str, Exception] = {}
    calls, studies = {}, {}
    for name, dataset in datasets.items():
        with _noted(errors, name):
            dataset = dataset() if callable(dataset) else dataset
        if name not in errors:
            calls[name] = _call(name, dataset, arguments)
            with _noted(errors, name):
                calls[name]["task"] = calls[name]["task"] or infer_task(calls[name]["y"])
    calls = {name: call for name, call in calls.items() if name not in errors}
    _add_models(models, calls, check_integer("seed", arguments.get("seed", 0), least=0))

    folder = None if out is None else Collection.at(out, "suite")

    def listed() -> dict[str, Any]:
        return {name: _message(errors[name]) if name in errors else None for name in datasets}

    with nullcontext() if folder is None else folder.claimed(config):
        for place, (name, call) in enumerate(calls.items(), 1):
            if folder is not None:
                folder.list_members(listed())
                call["out"] = folder.member(name)
            if call.get("progress"):
                print(printable(f"Dataset {place} of {len(calls)}: {name}"), file=sys.stderr)
            with _noted(errors, name):
                studies[name] = compare_quietly(**call)
        failed = {name: message for name, message in listed().items() if message is not None}
        if folder is not None:
            folder.list_members(listed())
        if not studies:
            name, message = next(iter(failed.items()))
            raise InputError(f"Every dataset failed; {name!r}: {message}") from errors[name]
        suite = Suite(studies, failed, folder)
        if folder is not None:
            frames = {"scores": suite.scores, "ranks": suite.ranks.reset_index()}
            suite._write(folder.path, frames | {"differences": suite.differences})
    if len(failures := suite.failures):
        count = f"{len(failed)} dataset(s)" if failed else f"{len(failures)} fit(s)"
        first = failures.iloc[0]
        warnings.warn(f"{count} failed; in {first.dataset!r}: {first.error}", FitWarning, 2)
    return suite


def compare_quietly(*given: Any, **arguments: Any) -> Study:
    """``compare`` without its warning of failed fits, for a caller that counts them all."""
    with filters_kept():
        warnings.filterwarnings("ignore", r"\d+ fit\(s\) failed", FitWarning)
        return compare(*given, **arguments)


@contextmanager
def _noted(errors: dict[str, Exception], name: str) -> Iterator[None]:
    try:
        with interruptible():
            yield
    except Exception as error:
        # What a signal's handler raised comes out of an interrupt, and ends the whole suite.
        if not isinstance(error.__context__, Exception | None):
            raise
        errors[name] = error


def _message(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def _check_names(datasets: Any) -> None:
    if not isinstance(datasets, Mapping) or not datasets:
        raise InputError("datasets must map one or more names to data, as in {'houses': (X, y)}.")
    # Some file systems take no notice of case.
    uses = Counter(str(name).casefold() for name in datasets)
    for name in datasets:
        if not isinstance(name, str) or not name.strip() or uses[name.casefold()] > 1:
            raise InputError(f"Each dataset needs a text of its own as its name, not {name!r}.")


def _call(name: str, dataset: Any, shared: dict[str, Any]) -> dict[str, Any]:
    """The arguments of ``compare`` for one dataset but the models, and any ``task`` it names."""
    if isinstance(dataset, tuple | list) and len(dataset) <= len(_ROWS):
        dataset = dict(zip(_ROWS, dataset, strict=False))
    if not isinstance(dataset, Mapping) or not {"X", "y"} <= set(dataset):
        raise InputError(f"The dataset {name!r} must be (X, y), or a mapping with X and y.")
    check_keys(f"key of the dataset {name!r}:", dataset, [*_KEYS, "task"])
    if any(dataset.get(key) is not None for key in _SPLITS):
        shared = {key: value for key, value in shared.items() if key not in _SPLITS}
    call = {"task": None, **shared, **dataset}
    if call["task"] is not None:
        check_choice("task", call["task"], TASKS)
    return call | {"declared": call["task"] is not None}


def _add_models(models: Mapping[str, Any], calls: dict[str, dict[str, Any]], seed: int) -> None:
    """Give each call the checked models and the metric for its task, in place of the task."""
    ready: dict[str, tuple[dict[str, Any], list[str], bool]] = {}
    for name, call in calls.items():
        task, declared = call.pop("task"), call.pop("declared")
        if task not in ready:
            try:
                own = {key: _for_task(key, model, task) for key, model in models.items()}
                contenders, classify = enlist(own, seed, weighted=False)
            except InputError as error:
                raise InputError(f"For {task}, as on the dataset {name!r}: {error}") from error
            ready[task] = own, [contender.name for contender in contenders], classify
        call["models"], names, classify = ready[task]
        # Models of one kind decide the task, as in compare, unless the user has named the other.
        if declared and task != TASKS[classify]:
            raise InputError(
                f"The dataset {name!r} is for {task}, but the models are for {TASKS[classify]}. "
                "Give each its loss or its estimator by_task, or give the dataset its task."
            )
        call["metric"] = chosen(call.get("metric"), TASKS[classify])
        if odd := set(names) ^ set(next(iter(ready.values()))[1]):
            raise InputError(
                f"The model {min(odd)!r} exists for one task only, so it cannot be ranked. Put "
                "the sweep outside by_task, or give each value a model of its own."
            )


def _for_task(name: str, model: Any, task: str) -> Any:
    try:
        return for_task(model, task)
    except InputError as error:
        raise InputError(f"Model {name!r}: {error}") from error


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
