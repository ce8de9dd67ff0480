"""Valid p-values after selection, from rows that had no say in it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from predlearn.data.labels import class_indices, learn_classes
from predlearn.errors import check_choice, check_keys
from predlearn.estimator import ERM
from predlearn.losses import ClassLoss
from predlearn.selection.candidates import Request, Selection
from predlearn.selection.paths import lasso, stability
from predlearn.selection.stepwise import forward

_METHODS: dict[str, Callable[..., Selection]] = {
    "lasso": lasso, "forward": forward, "stability": stability,
}  # fmt: skip


def split_inference(
    X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *,
    select: str | Callable[..., Any] = "lasso", **options: Any,
) -> Selection:  # fmt: skip
    """Select on a random half of the rows (or ``groups``), and fit the chosen columns on the other.

    ``select`` is ``lasso``, ``forward``, ``stability``, or a function like them, which may also
    give a list of names. The result's ``summary()`` has p-values for the selected model.
    """
    method = select if callable(select) else _METHODS[check_choice("select", select, _METHODS)]
    request = Request.of(X, y, sample_weight, groups, None, options)
    rows, settings = request.rows, ERM(**request.options).settings()
    classes = None
    if isinstance(settings.loss, ClassLoss):
        classes = class_indices(rows.y, learn_classes(rows.y))
    half = rows.structure(classes).parts(2, settings.seed)
    table, target, weight, ties, _ = request.arguments(np.flatnonzero(half == 0))
    given = {"sample_weight": None if sample_weight is None else weight, "groups": ties}
    found = method(table, target, **{k: v for k, v in given.items() if v is not None}, **options)
    columns = found.columns if isinstance(found, Selection) else list(found)
    check_keys("selected column", columns, table.columns)
    seen = found.table if isinstance(found, Selection) else table.iloc[:0, :0]
    return Selection(columns, request.refit(columns, np.flatnonzero(half == 1)), seen)
