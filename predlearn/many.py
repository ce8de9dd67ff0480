"""``compare_many``: the same models on several datasets."""

import inspect
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from predlearn.comparison import checked_inputs, compare
from predlearn.errors import FitWarning, InputError, check_choice, check_integer, check_keys
from predlearn.process import filters_kept, heard, interruptible
from predlearn.studies.planning.contenders import enlist, task_of_models
from predlearn.studies.planning.tasks import TASKS, chosen, for_task, infer_task
from predlearn.studies.running.collection import Collection
from predlearn.study import Study
from predlearn.suite import Suite
from predlearn.terminal import printable

_ROWS = ["X", "y", "sample_weight", "groups", "time"]
_KEYS = [key for key in inspect.signature(compare).parameters if key not in ("models", "out")]
#: The ways to split, of which a dataset's own replaces the shared one.
_SPLITS = {"folds", "test_fraction", "test"}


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
        function that returns either. Without a task, models of one kind decide it, or else the
        target does. Whole numbers that could be class codes or quantities need a ``task``.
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
    seed = check_integer("seed", arguments.get("seed", 0), least=0)
    of_models = task_of_models(models, seed)
    for name, dataset in datasets.items():
        with _noted(errors, name):
            dataset = dataset() if callable(dataset) else dataset
        if name not in errors:
            call = calls[name] = _call(name, dataset, arguments)
            with _noted(errors, name):
                call["task"] = call["task"] or of_models or infer_task(call["y"])
    calls = {name: call for name, call in calls.items() if name not in errors}
    _add_models(models, calls, seed)
    for name, call in calls.items():
        # Warnings, and the examination of the rows, are left to the study itself.
        with _noted(errors, name), filters_kept(), heard():
            rows, test = tuple(map(call.get, _ROWS)), call.get("test")
            checked_inputs(call["models"], rows, test, call["metric"], seed, independent=True)
    calls = {name: call for name, call in calls.items() if name not in errors}
    if arguments.get("progress") and calls:
        for name, error in errors.items():
            print(printable(f"Leaving out the dataset {name}: {_message(error)}"), file=sys.stderr)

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
    return call


def _add_models(models: Mapping[str, Any], calls: dict[str, dict[str, Any]], seed: int) -> None:
    """Give each call the checked models and the metric for its task, in place of the task."""
    ready: dict[str, tuple[dict[str, Any], list[str], bool]] = {}
    for name, call in calls.items():
        task = call.pop("task")
        if task not in ready:
            try:
                own = {key: _for_task(key, model, task) for key, model in models.items()}
                contenders, classify = enlist(own, seed, weighted=False)
            except InputError as error:
                hint = " by_task gives a model one for each." * ("is a regressor" in str(error))
                where = f"For {task}, as on the dataset {name!r}"
                raise InputError(f"{where}: {error}{hint}") from error
            ready[task] = own, [contender.name for contender in contenders], classify
        call["models"], names, classify = ready[task]
        if task != TASKS[classify]:
            raise InputError(
                f"The dataset {name!r} is for {task}, but the models are for {TASKS[classify]}. "
                "Give each its loss or its estimator by_task, or give the dataset its task."
            )
        call["metric"] = chosen(call.get("metric"), task)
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
