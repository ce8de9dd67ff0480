"""``{by_task: {...}}``: arguments that differ between regression and classification."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from predlearn.errors import InputError, check_choice, check_keys

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_LOSSES = {"regression": "squared", "classification": "logistic"}
TASKS = list(DEFAULT_LOSSES)
#: Whole numbers from 0 or 1 are class codes if there are at most so many, each in so many rows.
_FEW_CODES, _FEWEST_ROWS = 10, 10
#: They are no codes if there are more than so many, or if they repeat less than so often.
_MANY_CODES, _REPEATS = 200, 5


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
    """The task that the target leaves no doubt about. Other whole numbers are refused."""
    import pandas as pd

    from predlearn.data.inputs import as_target

    if not isinstance(y, pd.Series | pd.DataFrame):
        y = as_target(y, pd.DataFrame(index=range(len(y))))
    columns = [column.dropna().infer_objects() for _, column in pd.DataFrame(y).items()]
    for column in columns:
        counts = column.value_counts().sort_index()
        if not pd.api.types.is_numeric_dtype(column) or len(counts) == 2:
            continue
        if len(columns) > 1 or not could_be_codes(counts):
            return "regression"
        counted = counts.index[0] in (0, 1) and counts.index[-1] - counts.index[0] < len(counts)
        if counted and len(counts) <= _FEW_CODES and counts.min() >= _FEWEST_ROWS:
            continue
        if _has_one_peak_and_a_tail(counts):
            return "regression"
        raise InputError(
            f"The target holds {len(counts)} whole numbers from {counts.index[0]:g} to "
            f"{counts.index[-1]:g}, which could be class codes or quantities. Give the dataset "
            "its task: classification or regression."
        )
    return "classification"


def could_be_codes(counts: "pd.Series") -> bool:
    """Whether the values are whole, repeat, and are either few or close together."""
    values = counts.index.to_numpy(dtype=float)
    if len(values) < 3 or (values % 1 != 0).any() or counts.sum() < _REPEATS * len(values):
        return False
    close = values[-1] - values[0] < 2 * len(values) <= 2 * _MANY_CODES
    return bool(len(values) <= _FEW_CODES or close)


def _has_one_peak_and_a_tail(counts: "pd.Series") -> bool:
    """Counts, ages and grades do. The frequencies of classes do not follow their codes."""
    import numpy as np

    first, last = int(counts.index[0]), int(counts.index[-1])
    if len(counts) < 5 or last - first > 2 * _MANY_CODES or 10 * counts.min() > counts.max():
        return False
    # The root of a count has a standard deviation near one half.
    roots = np.sqrt(counts.reindex(range(first, last + 1), fill_value=0).to_numpy())
    sides = roots[roots.argmax() :], roots[roots.argmax() :: -1]
    return all((side - np.minimum.accumulate(side)).max() <= 2.5 for side in sides)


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
