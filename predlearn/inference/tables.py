"""From a hypothesis's parameters to the tables and intervals that users see."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from predlearn.data.inputs import as_numbers
from predlearn.errors import InputError, check_number
from predlearn.hypotheses import FeatureMap
from predlearn.losses import Loss


def critical_value(level: float, df: Any = math.inf) -> Any:
    """The half-width of a two-sided interval in standard errors, under Student's t."""
    tail = (1 - check_number("level", level, below=1.0)) / 2
    return -special.stdtrit(df, tail)


class CoefficientTable:
    """The layout of a table of coefficients: the intercept first, for one output after another.

    ``outputs`` names the scores, if there are several.
    """

    def __init__(
        self, hypothesis: FeatureMap, loss: Loss, penalized: bool, outputs: pd.Index | None
    ) -> None:
        self.hypothesis, self.loss, self.penalized = hypothesis, loss, penalized
        self._terms = slice(1 - hypothesis.intercept, None)
        self._outputs = slice(0 if penalized else loss.outputs - loss.free_outputs, None)
        names = ["intercept", *(term.name for term in hypothesis.terms())][self._terms]
        self.index = pd.Index(names, name="term")
        if outputs is not None and loss.outputs > 1:
            self.index = pd.MultiIndex.from_product([outputs[self._outputs], self.index])

    def estimates(self) -> np.ndarray:
        """The fitted coefficients (rows,); aliased ones are NaN."""
        return self._in_rows(self.hypothesis.coefficients().unsqueeze(2))[:, 0]

    def of(self, thetas: Tensor) -> np.ndarray:
        """The coefficients (rows, r) of parameters or directions (1 + terms, c, r)."""
        table = self.hypothesis.coefficients(thetas.flatten(1))
        return self._in_rows(table.unflatten(1, thetas.shape[1:]))

    def _in_rows(self, table: Tensor) -> np.ndarray:
        table = self.loss.identified(table, self.penalized).clone()
        table[1:][self.hypothesis.aliased] = torch.nan
        return self.arrange(table)

    def arrange(self, table: Tensor) -> np.ndarray:
        """Values for each term and output (1 + terms, c, r), as (rows, r)."""
        return table[self._terms, self._outputs].transpose(0, 1).flatten(0, 1).numpy()


def score_deviations(hypothesis: FeatureMap, root: Tensor, x: Tensor) -> Tensor:
    """The standard deviation (n,) of the first score at each row of ``x``."""
    size = max(1, 2**21 // len(root))
    parts = [hypothesis.scores_at(root[:, 0], block).norm(dim=1) for block in x.split(size)]
    return torch.cat(parts)


def around(center: Tensor, half_width: Any, loss: Loss | None = None) -> np.ndarray:
    """Intervals (n, 2): low and high. A ``loss`` of one score takes them to its predictions."""
    half = torch.as_tensor(half_width)
    bounds = torch.stack([center - half, center + half], dim=1)
    if loss is not None and loss.has_link and loss.outputs == 1:
        bounds = loss.inverse_link(bounds.flatten()).view(-1, 2).sort(1).values
    return bounds.numpy()


def precisions(sample_weight: Any, rows: int, typical: float) -> Tensor:
    """The weights (rows,) of new responses: one number, one for each, or else ``typical``."""
    given = typical if sample_weight is None else sample_weight
    given = given.detach().cpu().double() if isinstance(given, Tensor) else given
    weight = as_numbers(np.asarray(given).ravel(), "sample_weight")
    if len(weight) not in (1, rows):
        raise InputError(f"X has {rows} rows but sample_weight has {len(weight)}.")
    if (weight <= 0).any():
        raise InputError("The sample_weight of a new response must be above 0.")
    return torch.from_numpy(weight).expand(rows)
