"""The linear model as it gains smooth pieces, each with a strength of its own."""

import math
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from predlearn.data.features import blocks_by_source
from predlearn.data.splits import Split
from predlearn.data.terms import ALL, smooth_term
from predlearn.estimator import ERM
from predlearn.estimator.encoded import Encoded
from predlearn.estimator.fitting import fit_encoded
from predlearn.hypotheses import FeatureMap
from predlearn.hypotheses.smooths import PRODUCTS, Margin, Smooth, margin_of
from predlearn.linalg.sparse import column_of
from predlearn.losses import ClassLoss
from predlearn.selection.smooth_search import Piece, Residuals
from predlearn.selection.working_model import WorkingModel, working_curvature
from predlearn.validation import CrossValidation

#: Where strengths start, in curvatures of one row: for the linear columns, and for a new piece.
_LINEAR_START, _PIECE_START = 5.0, 30.0
#: Marginal likelihood takes rows as independent. Others get the best of these multiples of it.
_FACTORS, _FOLDS = [1.0, 3.0, 10.0, 1e2, 1e3, 1e5], 3


class SomeRows:
    """The encoded rows at these places. Their weights have the mean 1."""

    def __init__(self, encoded: Encoded, places: np.ndarray) -> None:
        self.index, features = torch.from_numpy(places), encoded.objective.features
        self.y, self.column = encoded.y[self.index], column_of(features.x[self.index])
        self.weight = features.weight[self.index] / features.weight[self.index].mean()
        self._structure = encoded.objective.rows.take(places)
        #: The model's columns on these rows: by piece, and the linear ones under ().
        self.columns: dict[Piece, Tensor] = {}

    @cached_property
    def folds(self) -> list[Split]:
        """Splits that respect groups, times or alike neighbours; none for independent rows."""
        rows = self._structure
        if rows.groups is None and rows.time is None and not rows.dependence.serial:
            return []
        return CrossValidation.of(rows, self.weight, _FOLDS, 0).splits


class GrowingModel:
    """``linear``, a ``basis`` of all columns for which the rows were encoded, and its pieces.

    The numeric columns share a strength. Each categorical column has one, and so has each piece.
    They go with the sum of the rows' losses, and are chosen in a working model, which holds the
    effects of rare levels fixed.
    """

    def __init__(self, linear: ERM, encoded: Encoded, offset: Tensor | None) -> None:
        self.model, self.encoded, self.loss, self.offset = linear, encoded, encoded.loss, offset
        features = encoded.objective.features
        basis = cast(FeatureMap, encoded.objective.hypothesis)
        self.margins: dict[str, Margin] = {}
        names, source = blocks_by_source(features.columns)
        for number, name in enumerate(names):
            places = (source == number).nonzero()[:, 0]
            if features.deviation[places].any():
                self.margins[name] = margin_of(places.tolist(), features)

        #: The keys of the strengths in the basis's weights, and each working column's key.
        self.keys, blocks, kept = [ALL], [0], []
        copied, (names, source) = basis.copied(), blocks_by_source(basis.terms())
        for number, name in enumerate(names):
            own = (source == number).nonzero()[:, 0]
            if levels := bool(features.indicator[copied[own[0]]]):
                self.keys.append(name)
                own = own[basis.center[own].argsort(descending=True, stable=True)[:PRODUCTS]]
            kept += own.tolist()
            blocks += [levels * (len(self.keys) - 1)] * len(own)
        self.block, self.pieces = torch.tensor(blocks), list[Piece]()
        self.roughness = (torch.arange(len(blocks)) > 0).double()
        #: The working model's linear columns, among the basis's and among the encoded ones.
        self.kept, self.places, self.width = kept, [copied[k] for k in kept], len(copied)
        self.center, self.scale = basis.center[kept], (basis.scale * basis.unit)[kept]

        score = encoded.objective.task.constant
        score = score if offset is None else self.loss.shifted(score, offset)
        self.unit = float(working_curvature(self.loss, score, encoded.y, features.weight).mean())
        self.strengths = features.weight.new_full((len(self.keys),), _LINEAR_START * self.unit)
        self.factor, self.dispersion, self.start = 1.0, 1.0, cast(Tensor | None, None)

    def refit(self, terms: list[Piece]) -> ERM:
        """The exact fit to all rows. ``terms`` are those that brought the pieces, in order."""
        weights = (self.strengths / (2 * len(self.encoded.y))).tolist()
        basis = {
            "terms": [ALL, *map(smooth_term, terms)],
            "weights": dict(zip(self.keys, weights, strict=True)),
        }
        changed = {"hypothesis": {"basis": basis}, "penalty": {"roughness": self.factor}}
        self.model = ERM(**self.model.get_params(deep=False) | changed)
        score = fit_encoded(self.model, self.encoded, self.start)
        self.score = self.model.fitted_state().with_offset(score, self.offset)
        return self.model

    def extend(self, rows: SomeRows, pieces: list[Piece], needed: float = -math.inf) -> bool:
        """Add these pieces and tune all strengths, if that gains the ``needed`` log likelihood."""
        added = [Smooth([self.margins[name] for name in piece]).roughness for piece in pieces]
        sizes = torch.tensor(list(map(len, added)), dtype=torch.int64)
        block = torch.cat([self.block, len(self.keys) + torch.repeat_interleave(sizes)])
        roughness = torch.cat([self.roughness, *added])
        strengths = torch.cat([self.strengths, torch.full(sizes.shape, _PIECE_START * self.unit)])

        # The working columns are standardized, and the basis's coefficients are not.
        whole = cast(FeatureMap, self.model.fitted_state().hypothesis).coefficients()
        whole = torch.cat([whole, whole.new_zeros(int(sizes.sum()), whole.shape[1])])
        intercept, slopes = whole[:1], whole[1:]
        used = [*self.kept, *range(self.width, len(slopes))]
        scale = torch.cat([self.scale, torch.ones(len(used) - len(self.kept))]).unsqueeze(1)
        now = torch.cat([intercept + self.center @ slopes[self.kept], slopes[used] * scale])

        design, score = self._design(rows, [*self.pieces, *pieces]), self.score[rows.index]

        def on(some: Any) -> WorkingModel:
            given = score[some], rows.y[some], rows.weight[some]
            return WorkingModel.of(self.loss, design[some], now, *given)

        strengths, found = (working := on(slice(None))).tuned(roughness, block, strengths)
        for own in (self.strengths, strengths) if pieces else ():
            if found.evidence_over(working.minimum(self.roughness * own[self.block])) < needed:
                return False

        if pieces and rows.folds:
            ridge = roughness * strengths[block]
            models = [(on(train), on(test)) for train, test in rows.folds]
            self.factor = min(_FACTORS, key=lambda factor: sum(
                test.change(train.minimum(factor * ridge).coefficients) for train, test in models
            ))  # fmt: skip
        self.keys += map(smooth_term, pieces)
        self.pieces += pieces
        self.block, self.roughness, self.strengths = block, roughness, strengths
        # Under a link, the working model's minimum may lie where the true loss overflows.
        if not self.loss.has_link:
            slopes[used] = found.coefficients[1:] / scale
            intercept[:] = found.coefficients[0] - self.center @ slopes[self.kept]
        self.dispersion, self.start = found.dispersion, whole
        return True

    def residuals(self, rows: SomeRows, imitated: Tensor) -> Residuals:
        """Where the fit would stand if the targets were what another model expects."""
        loss, score = self.loss, self.score[rows.index]
        curvature = working_curvature(loss, score, rows.y, rows.weight)
        if isinstance(loss, ClassLoss):
            labels = (torch.full((len(score),), k) for k in range(imitated.shape[1]))
            slopes = [loss.value_and_slope(score, loss.targets(own))[1] for own in labels]
            slope = torch.einsum("kn...,nk->n...", torch.stack(slopes), imitated)
        elif loss.has_link:
            mean = loss.inverse_link(score)
            logarithmic = torch.allclose(mean, score.exp())
            expected = imitated.maximum(mean / 100) if logarithmic else imitated
            slope = loss.value_and_slope(score, expected)[1]
            if logarithmic:
                # With the secant, effects that add up in the logarithm show no interaction.
                distance = score - expected.log()
                curvature = torch.where(distance.abs() > 1e-6, slope / distance, curvature).abs()
        else:
            slope = curvature * (score - imitated)
        share = len(score) / len(self.score)
        return Residuals(
            self._design(rows, self.pieces), share * self.roughness * self.strengths[self.block],
            slope.reshape(len(score), -1) * rows.weight.unsqueeze(1), curvature * rows.weight,
            share * self.dispersion,
        )  # fmt: skip

    def _design(self, rows: SomeRows, pieces: list[Piece]) -> Tensor:
        if not rows.columns:
            lines = torch.stack([rows.column(place) for place in self.places], dim=1)
            ones = torch.ones_like(lines[:, :1])
            rows.columns[()] = torch.cat([ones, (lines - self.center) / self.scale], dim=1)
        for piece in pieces:
            if piece not in rows.columns:
                margins = [self.margins[name] for name in piece]
                rows.columns[piece] = Smooth(margins).of([own(rows.column) for own in margins])
        return torch.cat([rows.columns[piece] for piece in [(), *pieces]], dim=1)
