"""How much a fitted model relies on each column."""

from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.data.copies import refuse_training_rows
from predlearn.data.dummies import dense_rows
from predlearn.data.rows import Rows
from predlearn.errors import InputError, check_integer
from predlearn.estimator import ERM
from predlearn.hypotheses import FeatureMap, Hypothesis
from predlearn.selection.candidates import offset_columns


def permutation_importance(
    model: ERM, X: Any, y: Any, sample_weight: Any = None, *, loss: Any = None, repeats: int = 10,
    random_state: int | None = 0,
) -> pd.DataFrame:  # fmt: skip
    """The rise in held-out risk when one column is shuffled.

    It serves any hypothesis, and understates columns that have close substitutes. An offset stays
    with its row, and its columns are not listed.

    Parameters
    ----------
    model : ERM
        A fitted model.
    X : data frame, array or tensor of shape (n, d)
        Rows that the fit did not see. Training rows are refused.
    y : array-like of shape (n,) or (n, t)
        Their targets or class labels.
    sample_weight : array-like of shape (n,), default=None
        The rows' relative weights, as in ``ERM.fit``.
    loss : str, mapping or nn.Module, default=None
        The loss of the risk. By default it is the model's own.
    repeats : int, default=10
        The number of shuffles, at least 2.
    random_state : int or None, default=0
        Their seed.

    Returns
    -------
    DataFrame of shape (d, 2)
        Each column's mean ``importance``, the largest first, and its ``sd`` over the shuffles.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Sparse(features=5, active=2).sample(300)
    >>> model = pr.OLS().fit(X[:100], y[:100])
    >>> sorted(pr.selection.permutation_importance(model, X[100:], y[100:]).index[:2])
    ['x0', 'x1']
    """
    if not isinstance(model, ERM):
        raise InputError(f"permutation_importance needs a fitted ERM, not {type(model).__name__}.")
    fitted, rows = model.fitted_state(), Rows.of(X, y, sample_weight)
    if rows.table.ndim != 2:
        raise InputError("permutation_importance needs a table with columns, not images.")
    encoder, target, purpose = fitted.encoder, fitted.targets(rows), "Permutation importance"
    x = dense_rows(encoder.transform(rows.table), encoder.features(), purpose).clone()
    refuse_training_rows(fitted.row_hashes, x, target, purpose)
    offset, read = encoder.offsets(rows.table), offset_columns(encoder.offset, encoder.names)
    names = [name for name in encoder.names if name not in read]
    sources = [feature.source for feature in encoder.features()]
    random = np.random.default_rng(random_state)
    count = check_integer("repeats", repeats, 2)
    orders = [torch.from_numpy(random.permutation(len(x))) for _ in range(count)]

    def risk(score: Tensor) -> float:
        return fitted.risk(fitted.with_offset(score, offset), target, rows.weight, loss)

    hypothesis, rises = fitted.hypothesis, np.zeros((len(names), repeats))
    score = hypothesis.scores(x)
    plain, slopes = risk(score), _slopes(hypothesis)
    for column, name in enumerate(names):
        places = [place for place, source in enumerate(sources) if source == name]
        own = x[:, places]
        if slopes is not None:
            # In a sum of terms, shuffling a column only shuffles its part of the score.
            part = ((own - own.mean(0)).double() @ slopes[places]).view_as(score)
            rest = score - part
            rises[column] = [risk(part.index_select(0, o).add_(rest)) - plain for o in orders]
            continue
        for repeat, order in enumerate(orders):
            x[:, places] = own.index_select(0, order)
            rises[column, repeat] = risk(hypothesis.scores(x)) - plain
        x[:, places] = own
    table = pd.DataFrame({"importance": rises.mean(1), "sd": rises.std(1, ddof=1)}, names)
    return table.sort_values("importance", ascending=False, kind="stable")


def _slopes(hypothesis: Hypothesis) -> Tensor | None:
    """The scores' slopes (d, c) in the features, if they are the same at every row."""
    if not (hypothesis.has_coefficients and hypothesis.layout().slopes):
        return None
    linear = cast(FeatureMap, hypothesis)
    return linear.theta.detach()[1:] / linear.scale.unsqueeze(1)
