"""Adding curves and surfaces to the linear model, one at a time, to follow another model."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

from predlearn.data.inputs import as_table
from predlearn.data.sparse_tables import SparseTable
from predlearn.data.terms import ALL, SMOOTH, smooth_term
from predlearn.estimator import ERM, Fit
from predlearn.estimator.encoded import encode
from predlearn.linalg.threads import single_threaded
from predlearn.linear.solvers import exact_solver_for
from predlearn.selection.growing import GrowingModel, SomeRows
from predlearn.selection.smooth_search import Piece, SmoothSearch

#: Strengths are chosen on at most so many rows.
_TUNING_ROWS = 20_000
#: The path ends when so many proposals in a row add no more than chance could.
_TRIES = 3
#: The arguments that say what is predicted, and from what.
_SHARED = [
    "loss", "offset", "categorical", "missing", "class_weight", "multiclass", "random_state",
    "device",
]  # fmt: skip


@dataclass(frozen=True)
class TermPath:
    """The input ``columns`` of each term, and the fitted ``models`` with 0, 1, ... of the terms."""

    columns: list[Piece]
    models: list[ERM]

    @property
    def terms(self) -> list[str]:
        """The terms, as ``basis`` takes them."""
        return list(map(smooth_term, self.columns))


def linear_like(model: ERM, hypothesis: Any = "linear", penalty: Any = "auto") -> ERM:
    """An unfitted model for the same task as ``model``."""
    return clone(ERM(hypothesis, penalty=penalty, **{n: getattr(model, n) for n in _SHARED}))


def objection(model: ERM, X: Any, y: Any) -> str | None:
    """Why no terms can be chosen under the loss of ``model`` on these rows, or None."""
    table, settings = as_table(X), linear_like(model, penalty={"ridge": 1.0}).settings()
    if isinstance(table, SparseTable) or table.ndim != 2:
        return "terms need a table of columns, not images or a sparse matrix"
    names = list(map(str, getattr(table, "columns", [])))
    if clash := next((repr(name) for name in names if _reads_as_term(name, names)), None):
        return f"the column {clash} needs another name, to tell it from a term"
    if math.prod(np.shape(y)[1:]) > 1 or settings.loss.outputs > 1:
        return "terms explain one target, with one prediction for each row"
    if exact_solver_for(settings.loss, settings.penalty, torch.ones(1)) is None:
        return f"no exact solver takes the loss {settings.loss}"
    return None


def _reads_as_term(name: str, names: list[str]) -> bool:
    if not name.startswith(f"{SMOOTH}("):
        return name in ("", ALL)
    inside = [other for other in names if smooth_term([other])[2:-1] in name]
    return name in map(smooth_term, [*zip(inside), *itertools.permutations(inside, 2)])


def forward_terms(fit: Fit, rows: np.ndarray, imitated: np.ndarray, count: int) -> TermPath:
    """Up to ``count`` terms, from what another model gives at the positions ``rows`` of ``fit``.

    ``imitated`` holds its predictions (m,) or probabilities (m, classes). They propose each term,
    and the targets fit it. A term that does not raise their marginal likelihood ends the path.
    """
    assert isinstance(fit.model, ERM)
    with single_threaded(), torch.no_grad():
        linear = linear_like(fit.model, {"basis": {"terms": [ALL]}}, {"ridge": 1.0})
        checked = fit.rows(settings := linear.settings())
        encoded = encode(settings, checked)
        growing = GrowingModel(linear, encoded, encoded.encoder.offsets(checked.table))
        tuning = np.random.default_rng(0).permutation(len(encoded.y))[:_TUNING_ROWS]
        tuned_on = SomeRows(encoded, np.sort(tuning))
        places, known = (checked.kept.cumsum() - 1)[rows], checked.kept[rows]
        searched = SomeRows(encoded, places[known])
        searching = count and known.any() and growing.margins
        search = SmoothSearch(growing.margins, searched.column) if searching else None
        growing.refit([])
        growing.extend(tuned_on, [])
        models, chosen = [growing.refit([])], list[Piece]()
        while search is not None and len(chosen) < count:
            residuals = growing.residuals(searched, torch.as_tensor(imitated[known]).double())
            for term in search.ranked(residuals, growing.pieces)[:_TRIES]:
                # The more curves or pairs there are to choose from, the more chance can do.
                needed = math.log(math.comb(len(growing.margins), len(term)))
                if growing.extend(tuned_on, search.pieces(term, growing.pieces), needed):
                    break
            else:
                break
            chosen.append(term)
            if encoded.loss.has_link:
                # A term can change the rows' curvatures many times over.
                growing.refit(chosen)
                growing.extend(tuned_on, [])
            models.append(growing.refit(chosen))
    return TermPath(chosen, models)
