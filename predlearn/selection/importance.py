"""How much a fitted model relies on each column."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
import torch

from predlearn.data.copies import refuse_training_rows
from predlearn.data.rows import Rows
from predlearn.errors import InputError, check_integer
from predlearn.estimator import ERM
from predlearn.estimator.encoded import encode_targets


def permutation_importance(
    model: ERM, X: Any, y: Any, sample_weight: Any = None, *, loss: Any = None, repeats: int = 10,
    random_state: int | None = 0,
) -> pd.DataFrame:  # fmt: skip
    """The rise in risk on held-out rows when one column is shuffled, the largest first.

    The result has each column's mean ``importance`` over the ``repeats``, and their ``sd``. The
    risk is under ``loss``, by default the model's own.
    """
    if not isinstance(model, ERM):
        raise InputError(f"permutation_importance needs a fitted ERM, not {type(model).__name__}.")
    fitted, rows = model.fitted_state(), Rows.of(X, y, sample_weight)
    if rows.table.ndim != 2:
        raise InputError("permutation_importance needs a table with columns, not images.")
    x, target = (
        model.transform_features(rows.table),
        encode_targets(rows, fitted.loss, fitted.classes),
    )
    refuse_training_rows(fitted.marks, x, target, "Permutation importance")
    places = defaultdict(list)
    for place, feature in enumerate(fitted.encoder.features()):
        places[feature.source].append(place)
    random = np.random.default_rng(random_state)
    orders = [random.permutation(len(x)) for _ in range(check_integer("repeats", repeats, 2))]

    def risk() -> float:
        return fitted.risk(fitted.hypothesis.scores(x), target, rows.weight, loss)

    plain, rises = risk(), np.zeros((len(fitted.encoder.names), repeats))
    for column, name in enumerate(fitted.encoder.names):
        own = x[:, places[name]]
        for repeat, order in enumerate(orders):
            x[:, places[name]] = own[torch.from_numpy(order)]
            rises[column, repeat] = risk() - plain
        x[:, places[name]] = own
    table = pd.DataFrame(
        {"importance": rises.mean(1), "sd": rises.std(1, ddof=1)}, fitted.encoder.names
    )
    return table.sort_values("importance", ascending=False, kind="stable")
