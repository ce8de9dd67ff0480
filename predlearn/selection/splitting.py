"""Valid p-values after selection, from rows that took no part in it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from predlearn.data.labels import class_indices, learn_classes
from predlearn.errors import check_choice, check_keys
from predlearn.estimator import ERM
from predlearn.losses import ClassLoss
from predlearn.selection.candidates import Selection, SelectionData
from predlearn.selection.paths import lasso, stability
from predlearn.selection.stepwise import forward

_METHODS: dict[str, Callable[..., Selection]] = {
    "lasso": lasso, "forward": forward, "stability": stability,
}  # fmt: skip


def split_inference(
    X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *,
    select: str | Callable[..., Any] = "lasso", **options: Any,
) -> Selection:  # fmt: skip
    """Select on a random half of the rows, and fit on the other, so that p-values are valid.

    The p-values concern the model in the selected columns.

    Parameters
    ----------
    X : data frame, array or tensor of shape (n, d)
        The rows.
    y : array-like of shape (n,) or (n, t)
        Their targets or class labels.
    sample_weight : array-like of shape (n,), default=None
        The rows' relative weights, as in ``ERM.fit``.
    groups : array-like of shape (n,), default=None
        Rows with the same value stay on one side of every split.
    select : {"lasso", "forward", "stability"} or callable, default="lasso"
        The method. A function is called as they are, and gives a ``Selection`` or a list of names.
    **options : dict
        ``ERM``'s ``loss``, ``offset``, ``class_weight``, ``categorical``, ``missing``,
        ``multiclass``, ``device`` and ``random_state``, and ``independent`` of its ``fit``. Under
        ``device="auto"`` the search runs on the CPU.

    Returns
    -------
    Selection
        Its ``summary()`` has p-values, and its ``table`` is that of the method.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Sparse(features=5, active=2).sample(300)
    >>> summary = pr.selection.split_inference(X, y).summary()
    >>> bool(summary.table.loc["x0", "p"] < 0.001)
    True
    """
    method = select if callable(select) else _METHODS[check_choice("select", select, _METHODS)]
    data = SelectionData.of(X, y, sample_weight, groups, None, options)
    rows, settings = data.rows, ERM(**data.options).settings()
    classifies = isinstance(settings.loss, ClassLoss) and rows.target_count == 1
    classes = class_indices(rows.y, learn_classes(rows.y)) if classifies else None
    half = rows.structure(classes).parts(2, settings.seed)
    table, target, weight, ties, _ = data.arguments(np.flatnonzero(half == 0))
    given = {"sample_weight": None if sample_weight is None else weight, "groups": ties}
    if not callable(select):
        options["independent"] = data.independent
    found = method(table, target, **{k: v for k, v in given.items() if v is not None}, **options)
    columns = found.columns if isinstance(found, Selection) else list(found)
    check_keys("selected column", columns, table.columns)
    details = found.table if isinstance(found, Selection) else table.iloc[:0, :0]
    return Selection(columns, data.refit(columns, np.flatnonzero(half == 1)), details)
