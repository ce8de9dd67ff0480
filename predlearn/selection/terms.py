"""Adding curves and surfaces to the linear model, one at a time, to follow another model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from predlearn.data.features import blocks_by_source
from predlearn.data.inputs import as_table
from predlearn.data.sparse_tables import SparseTable
from predlearn.data.terms import ALL, smooth_term
from predlearn.estimator import ERM, Fit
from predlearn.estimator.encoded import Encoded, encode
from predlearn.estimator.fitting import fit_encoded
from predlearn.hypotheses import FeatureMap
from predlearn.hypotheses.smooths import PRODUCTS, Margin, Smooth, margin_of
from predlearn.linalg.sparse import column_of
from predlearn.linalg.threads import single_threaded
from predlearn.linear.solvers import exact_solver_for
from predlearn.losses import ClassLoss
from predlearn.selection.smooth_search import Piece, Residuals, SmoothSearch
from predlearn.selection.working_model import WorkingModel, working_curvature

#: The rows on which strengths are chosen.
_TUNING_ROWS = 20_000
#: So many proposals may fail to add this much log marginal likelihood before the path ends.
_TRIES, _EVIDENCE = 3, 1.0
#: With dependent rows, cross-validation tries these multiples of all strengths.
_FACTORS = [1000.0, 100.0, 10.0, 3.0, 1.0]
_TAKEN = (
    "loss", "offset", "categorical", "missing", "class_weight", "multiclass", "standardize",
    "random_state", "device",
)  # fmt: skip


@dataclass(frozen=True)
class TermPath:
    """The input ``columns`` of each term, and the fitted ``models`` with 0, 1, ... of the terms."""

    columns: list[Piece]
    models: list[ERM]

    @property
    def terms(self) -> list[str]:
        """The terms, as ``basis`` takes them."""
        return list(map(smooth_term, self.columns))


def objection(model: ERM, X: Any, y: Any) -> str | None:
    """Why no terms can be chosen under the loss of ``model`` on these rows, or None."""
    table, settings = as_table(X), _linear(model).settings()
    if isinstance(table, SparseTable) or table.ndim != 2:
        return "terms need a table of columns, not images or a sparse matrix"
    if math.prod(np.shape(y)[1:]) > 1 or settings.loss.outputs > 1:
        return "terms explain one target, with one prediction for each row"
    if exact_solver_for(settings.loss, settings.penalty, torch.ones(1)) is None:
        return f"no exact solver takes the loss {settings.loss}"
    return None


def forward_terms(fit: Fit, rows: np.ndarray, imitated: np.ndarray, count: int) -> TermPath:
    """Up to ``count`` terms, from what another model gives at the positions ``rows`` of ``fit``.

    ``imitated`` holds its predictions (m,) or probabilities (m, classes). They propose each term,
    and the targets fit it. A term that does not raise their marginal likelihood ends the path.
    """
    assert isinstance(fit.model, ERM)
    with single_threaded(), torch.no_grad():
        linear = _linear(fit.model)
        checked = fit.rows(settings := linear.settings())
        encoded = encode(settings, checked)
        growing = _Growing(linear, encoded, encoded.encoder.offsets(checked.table))
        tuning = np.random.default_rng(0).permutation(len(encoded.y))[:_TUNING_ROWS]
        tuned_on = _Rows(encoded, np.sort(tuning))
        places, known = (checked.kept.cumsum() - 1)[rows], checked.kept[rows]
        searched = _Rows(encoded, places[known])
        search = SmoothSearch(growing.margins, searched.column) if count and known.any() else None
        growing.refit()
        growing.extend(tuned_on, [])
        models, chosen = [growing.refit()], list[Piece]()
        while search is not None and len(chosen) < count:
            residuals = growing.residuals(searched, torch.as_tensor(imitated[known]).double())
            for term in search.ranked(residuals, growing.pieces)[:_TRIES]:
                # The more curves or pairs there are to choose from, the more chance can do.
                needed = _EVIDENCE + math.log(math.comb(len(growing.margins), len(term)))
                if growing.extend(tuned_on, search.pieces(term, growing.pieces), needed):
                    break
            else:
                break
            chosen.append(term)
            models.append(growing.refit(chosen))
    return TermPath(chosen, models)


def _linear(model: ERM) -> ERM:
    taken = {name: getattr(model, name, None) or getattr(ERM(), name) for name in _TAKEN}
    taken["standardize"] = getattr(model, "standardize", True)
    return ERM({"basis": {"terms": [ALL]}}, penalty={"ridge": 1.0}, **taken)


class _Rows:
    """Some of the encoded rows. Their weights have the mean 1."""

    def __init__(self, encoded: Encoded, places: np.ndarray) -> None:
        index, features = torch.from_numpy(places), encoded.objective.features
        self.index, self.y = index, encoded.y[index]
        self.weight = features.weight[index] / features.weight[index].mean()
        self.column = column_of(features.x[index])
        #: The columns of the growing model, in blocks.
        self.blocks: dict[Piece, Tensor] = {}


class _Growing:
    """The model so far, with a strength for each block of its columns.

    The numeric columns are one block, and so is each categorical column and each piece. Strengths
    go with the sum of the rows' losses. Rare levels are left out where strengths are chosen.
    """

    def __init__(self, linear: ERM, encoded: Encoded, offset: Tensor | None) -> None:
        self.linear, self.encoded, self.loss, self.offset = linear, encoded, encoded.loss, offset
        features, self.count = encoded.objective.features, len(encoded.y)
        hypothesis = encoded.objective.hypothesis
        assert isinstance(hypothesis, FeatureMap)
        names, source = blocks_by_source(hypothesis.terms())
        encoded_at, self.margins = torch.tensor(hypothesis.copied()), dict[str, Margin]()
        self.blocks, kept, block = [ALL], [], []
        for number, name in enumerate(names):
            own = (source == number).nonzero()[:, 0]
            if features.indicator[encoded_at[own[0]]]:
                self.blocks.append(name)
                own = own[hypothesis.center[own].argsort(descending=True, stable=True)[:PRODUCTS]]
            kept.append(own)
            block += [len(self.blocks) - 1 if self.blocks[-1] == name else 0] * len(own)
        names, source = blocks_by_source(features.columns)
        for number, name in enumerate(names):
            places = (source == number).nonzero()[:, 0]
            if features.deviation[places].any():
                self.margins[name] = margin_of(places.tolist(), features)
        self.kept, self.width = torch.cat(kept), len(encoded_at)
        self.places = encoded_at[self.kept].tolist()
        self.center, self.scale = hypothesis.center[self.kept], hypothesis.scale[self.kept]
        self.scale = self.scale * hypothesis.unit[self.kept]
        self.block = torch.tensor([0, *block])
        self.roughness = (torch.arange(len(self.block)) > 0).double()
        self.pieces: list[Piece] = []
        score = encoded.objective.task.constant
        curvature = working_curvature(self.loss, score, encoded.y, features.weight)
        self.unit, self.dispersion = float(curvature.mean()), 1.0
        self.strengths = torch.full((len(self.blocks),), 5 * self.unit, dtype=torch.float64)
        self.start: Tensor | None = None

    def refit(self, terms: list[Piece] | None = None) -> ERM:
        """Solve the model exactly, on all rows."""
        weights = dict(zip(self.blocks, (self.strengths / (2 * self.count)).tolist(), strict=True))
        basis = {"terms": [ALL, *map(smooth_term, terms or [])], "weights": weights}
        rows, roughness = self.encoded.objective.rows, dict[str, Any](strength=1.0)
        if terms and not (rows.groups is None and rows.time is None and not rows.dependence.serial):
            roughness = {"strength": "cv", "grid": _FACTORS}
        changed = {"hypothesis": {"basis": basis}, "penalty": {"roughness": roughness}}
        self.model = ERM(**self.linear.get_params(deep=False) | changed)
        score = fit_encoded(self.model, self.encoded, self.start)
        self.score = self.model.fitted_state().with_offset(score, self.offset)
        return self.model

    def extend(self, rows: _Rows, pieces: list[Piece], needed: float = -math.inf) -> bool:
        """Choose all strengths anew with these pieces, if that gains the ``needed`` evidence."""
        smooths = [Smooth([self.margins[name] for name in piece]) for piece in pieces]
        sizes = torch.tensor([len(smooth.roughness) for smooth in smooths], dtype=torch.int64)
        block = torch.cat([self.block, len(self.blocks) + torch.repeat_interleave(sizes)])
        roughness = torch.cat([self.roughness, *(smooth.roughness for smooth in smooths)])
        strengths = torch.cat([self.strengths, torch.full((len(pieces),), 30 * self.unit)])
        score, design = self.score[rows.index], self._design(rows, [*self.pieces, *pieces])
        slope = self.loss.value_and_slope(score, rows.y)[1].reshape(len(score), -1)
        curvature = working_curvature(self.loss, score, rows.y, rows.weight)
        whole = self.model.fitted_state().hypothesis.coefficients()  # type: ignore[operator]
        whole = torch.cat([whole, whole.new_zeros(int(sizes.sum()), whole.shape[1])])
        kept = torch.cat([self.kept + 1, torch.arange(self.width + 1, len(whole))])
        scale = torch.cat([self.scale, torch.ones(len(kept) - len(self.scale))]).unsqueeze(1)
        intercept = whole[:1] + self.center @ whole[self.kept + 1]
        now = torch.cat([intercept, whole[kept] * scale])
        working = WorkingModel.of(self.loss, design, now, slope, curvature, rows.weight)
        strengths, found = working.tuned(roughness, block, strengths)
        for own in (self.strengths, strengths) if pieces else ():
            without = working.minimum(self.roughness * own[self.block])
            misfit = (without.misfit - found.misfit) / found.dispersion
            if (misfit + without.log_ratio - found.log_ratio) / 2 < needed:
                return False
        self.blocks += map(smooth_term, pieces)
        self.pieces += pieces
        self.block, self.roughness, self.strengths = block, roughness, strengths
        self.dispersion = found.dispersion
        whole[kept] = found.coefficients[1:] / scale
        whole[0] = found.coefficients[0] - self.center @ whole[self.kept + 1]
        # Under softmax, the optimum's coefficients sum to 0 over the classes.
        self.start = whole - whole.mean(1, keepdim=True) * self.loss.curvature_type.shift_invariant
        return True

    def residuals(self, rows: _Rows, imitated: Tensor) -> Residuals:
        """The loss's slopes if the targets were what the other model expects."""
        loss, score, weight = self.loss, self.score[rows.index], rows.weight.unsqueeze(1)
        curvature = working_curvature(loss, score, rows.y, rows.weight)
        if isinstance(loss, ClassLoss):
            labels = (torch.full((len(score),), k) for k in range(imitated.shape[1]))
            slopes = [loss.value_and_slope(score, loss.targets(own))[1] for own in labels]
            slope = torch.einsum("kn...,nk->n...", torch.stack(slopes), imitated)
        elif loss.has_link:
            slope = loss.value_and_slope(
                score, imitated.clamp_min(0) if loss.support else imitated
            )[1]
        else:
            slope = curvature[:, 0] * (score - imitated)
        share = len(score) / self.count
        return Residuals(
            self._design(rows, self.pieces), share * self.roughness * self.strengths[self.block],
            slope.reshape(len(score), -1) * weight, curvature * weight, share * self.dispersion,
        )  # fmt: skip

    def _design(self, rows: _Rows, pieces: list[Piece]) -> Tensor:
        if not rows.blocks:
            lines = torch.stack([rows.column(place) for place in self.places], dim=1)
            rows.blocks[()] = torch.nn.functional.pad(
                (lines - self.center) / self.scale, (1, 0), value=1.0
            )
        for piece in pieces:
            if piece not in rows.blocks:
                margins = [self.margins[name] for name in piece]
                rows.blocks[piece] = Smooth(margins).of([own(rows.column) for own in margins])
        return torch.cat([rows.blocks[piece] for piece in [(), *pieces]], dim=1)
