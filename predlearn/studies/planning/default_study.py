"""The study that ``predlearn compare`` makes of a table: its task, its models and its checks."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from predlearn.data.columns import learn_column
from predlearn.data.identifiers import DISTINCT_IN_STUDY, refuse_identifiers
from predlearn.data.relations import follows_order, gives_away
from predlearn.errors import DataWarning, InputError, check_keys
from predlearn.studies.planning.config import Config
from predlearn.studies.planning.sources import study_arguments
from predlearn.studies.planning.tasks import DEFAULT_LOSSES, TASKS, could_be_codes, infer_task

#: Beyond so many numeric columns, a spline takes far longer than the network.
_MOST_CURVES = 300
#: The rows of a table that is quick to fit, and yet fills ten folds.
_SMALL = range(300, 2001)


def default_study(config: Config, kept: Sequence[str]) -> tuple[Config, list[str]]:
    """``config`` with a task and models that suit its table, and what to tell the user of them.

    The columns that are ``kept`` may give the target away.
    """
    data = config["data"]
    # The study reads the table again, and gives these warnings then.
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        arguments = study_arguments(config, data.get("task") == "classification")
        X, y = arguments["X"], pd.Series(arguments["y"])
        # An svmlight file gives a sparse matrix.
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(index=y.index)
        _check_columns(frame, y, kept)
    task = data.get("task") or _task(frame, y)
    _check_target(task, y, data["target"])
    notes = [_task_note(task, y, data["target"], inferred="task" not in data)]
    models: dict[str, Any] = {
        "linear": {"hypothesis": "linear", "penalty": {"ridge": "cv"}},
        # With a penalty on slopes and levels, no skewed column or rare level can run away.
        "spline": {"hypothesis": {"spline": {"derivative": 1, "shrink_levels": True}}},
        "resnet": {"hypothesis": "resnet"},
    }
    curves = int((frame.select_dtypes(["number", "datetime", "datetimetz"]).nunique() > 2).sum())
    if not 0 < curves <= _MOST_CURVES:
        del models["spline"]
        reason = "too many columns" if curves or frame is not X else "no continuous column"
        notes.append(f"The spline is left out, as the table has {reason}.")
    models = {name: model | {"loss": DEFAULT_LOSSES[task]} for name, model in models.items()}
    explain = {"model": "resnet", "against": "linear"} if frame is X else None
    split = config["split"] | {"folds": _folds(y, task, config["split"])}
    chosen = {"data": data | {"task": task}, "split": split, "models": models, "explain": explain}
    return config | chosen, notes


def _folds(y: pd.Series, task: str, split: Config) -> int:
    """Five folds leave the test little power, so a small table gets ten if it can fill them."""
    too_rare = task == "classification" and y.value_counts().min() < 10
    return 10 if y.count() in _SMALL and not (too_rare or {"groups", "time"} & set(split)) else 5


def _task(X: pd.DataFrame, y: pd.Series) -> str:
    """Whole numbers that could be codes are a quantity if the columns follow their order."""
    numbers = pd.api.types.is_numeric_dtype(y)
    if numbers and could_be_codes(y.value_counts().sort_index()) and follows_order(X, y):
        return "regression"
    return infer_task(y)


def _check_target(task: str, y: pd.Series, name: str) -> None:
    if task == "regression" and not pd.api.types.is_numeric_dtype(y):
        raise InputError(f"--task regression needs numbers, which {name!r} does not hold.")
    if y.nunique() < 2:
        raise InputError(f"--target {name!r} does not vary, so there is nothing to predict.")
    if task == "classification" and _too_many_for_classes(y):
        raise InputError(
            f"--target {name!r} has {y.nunique():,} different values in {y.count():,} rows, which "
            "are too many to be classes."
        )


def _too_many_for_classes(y: pd.Series) -> bool:
    return 2 * y.nunique() > y.count()


def _task_note(task: str, y: pd.Series, name: str, inferred: bool) -> str:
    either = pd.api.types.is_numeric_dtype(y) and not _too_many_for_classes(y)
    kind = "a number" if task == "regression" else f"one of {y.nunique():,} classes"
    [other] = set(TASKS) - {task}
    way = f" Change that with --task {other}." if inferred and either else ""
    return f"Task: {task}, as {name!r} is {'taken as ' * either}{kind}.{way}"


def _check_columns(X: pd.DataFrame, y: pd.Series, kept: Sequence[str]) -> None:
    """Refuse now what every fit would refuse, and what would make all models look perfect."""
    check_keys("column of --keep:", kept, list(X.columns))
    refuse_identifiers(X, share=DISTINCT_IN_STUDY)
    for name, values in X.select_dtypes(exclude="number").items():
        learn_column(str(name), values, np.full(len(X), 1 / len(X)), {}, "full")
    for name, values in X.items():
        if X.shape[1] > 1 and name not in kept and gives_away(values, y):
            raise InputError(
                f"The column {name!r} alone gives the target away, so every model would look "
                f"perfect. Leave it out with --drop {name!r}, or pass --keep {name!r} if it is "
                "known before the target is."
            )
