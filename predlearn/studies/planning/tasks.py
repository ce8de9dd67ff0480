"""``{by_task: {...}}``: arguments that differ between regression and classification."""

from collections.abc import Mapping
from typing import Any

from predlearn.errors import InputError, check_choice, check_keys

DEFAULT_LOSSES = {"regression": "squared", "classification": "logistic"}
TASKS = list(DEFAULT_LOSSES)
#: Whole numbers are class codes if there are at most so many, each in so many rows. Counts have a
#: thin tail.
MOST_CODES, FEWEST_ROWS = 10, 10


def by_task(*, regression: Any, classification: Any) -> dict[str, dict[str, Any]]:
    """Mark what ``compare_many`` chooses by each dataset's task.

    It may stand for a whole model, for any argument of one, or for the metric.

    Parameters
    ----------
    regression : object
        The value for datasets whose target is a number.
    classification : object
        The value for datasets whose target is a class.

    Returns
    -------
    dict
        ``{"by_task": {...}}``, as a config writes it.

    Examples
    --------
    >>> import predlearn as pr
    >>> model = pr.ERM(loss=pr.by_task(regression="huber", classification="hinge"))
    >>> model.loss
    {'by_task': {'regression': 'huber', 'classification': 'hinge'}}
    """
    return {"by_task": {"regression": regression, "classification": classification}}


def infer_task(y: Any) -> str:
    """Classification for labels, for two values, and for a few codes counted from 0 or 1."""
    import pandas as pd

    from predlearn.data.inputs import as_target

    if not isinstance(y, pd.Series | pd.DataFrame):
        y = as_target(y, pd.DataFrame(index=range(len(y))))
    columns = [column.dropna().infer_objects() for _, column in pd.DataFrame(y).items()]
    for column in columns:
        counts = column.value_counts()
        if not pd.api.types.is_numeric_dtype(column) or len(counts) == 2:
            continue
        coded = any(set(counts.index) == set(range(at, at + len(counts))) for at in (0, 1))
        few = 2 < len(counts) <= MOST_CODES and counts.min() >= FEWEST_ROWS
        if len(columns) > 1 or not (coded and few):
            return "regression"
    return "classification"


def for_task(model: Any, task: str) -> Any:
    """``model`` without markers. A mapping of ``ERM``'s arguments gains the task's default loss."""
    model = chosen(model, check_choice("task", task, TASKS))
    if isinstance(model, Mapping) and not {"loss", "estimator"} & set(model):
        return {**model, "loss": DEFAULT_LOSSES[task]}
    return model


def chosen(spec: Any, task: str) -> Any:
    """``spec`` with the value for ``task`` in place of each marker; itself if it has none."""
    if isinstance(spec, Mapping) and "by_task" in spec:
        options = spec["by_task"]
        if len(spec) > 1 or not isinstance(options, Mapping):
            raise InputError(
                "by_task must stand alone, as {by_task: {regression: ..., classification: ...}}, "
                f"not as {spec!r:.200}."
            )
        check_keys("key of by_task:", options, TASKS)
        if task not in options:
            raise InputError(f"by_task has no value for {task}, and a dataset needs one.")
        return chosen(options[task], task)
    if isinstance(spec, Mapping):
        return {**spec, **changed} if (changed := _changed(spec, task)) else spec
    if type(spec) in (list, tuple):
        changed = _changed(dict(enumerate(spec)), task)
        return type(spec)(changed.get(*entry) for entry in enumerate(spec)) if changed else spec
    if hasattr(spec, "get_params") and not isinstance(spec, type):
        arguments = spec.get_params(deep=False)
        return type(spec)(**arguments | changed) if (changed := _changed(arguments, task)) else spec
    return spec


def _changed(entries: Mapping[Any, Any], task: str) -> dict[Any, Any]:
    return {key: new for key, old in entries.items() if (new := chosen(old, task)) is not old}
