"""Which curve or surface would bring a fit closest to another model."""

import itertools
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from predlearn.hypotheses.smooths import Column, Margin, NumberMargin, Smooth
from predlearn.linalg.design import Design
from predlearn.linalg.factors import Cholesky
from predlearn.linalg.products import product, sums_of_squares

#: Input columns: one for a curve, and two for an interaction.
type Piece = tuple[str, ...]

#: Curves are screened with about so many functions in all, and pairs with so many.
_FOR_CURVES, _FOR_PAIRS = 1000, 250
#: But each column gets at least so many, or twice that if it is categorical.
_FEWEST = 3
#: Pairs are screened among so many columns.
_MOST_COLUMNS = 150
#: So many curves, and so many pairs by each of two measures, are then weighed in full.
_SHORTLIST = 4
#: A surface is no explanation unless so much of its gain lies beyond its two curves.
_INTERACTING = 0.1
#: The correlation beyond which a column repeats an earlier one.
_COPY = 0.9999
#: The strengths at which a piece is weighed, as shares of the curvature of all rows.
_STRENGTHS = torch.logspace(-6, 2, 25, dtype=torch.float64)


class Residuals(NamedTuple):
    """Where a fit stands against the other model, on the rows of the search."""

    #: The fit's columns (m, p), and their penalty (p,).
    design: Tensor
    ridge: Tensor
    #: The loss's weighted slopes (m, c) for that model's predictions, and its curvatures.
    slope: Tensor
    curvature: Tensor
    #: The variance of a slope that noise in the targets causes, over its curvature.
    noise: float


class SmoothSearch:
    """Screens all columns and pairs with a few products each, and weighs the best in full."""

    def __init__(self, margins: Mapping[str, Margin], column: Column) -> None:
        self.margins = margins = _without_copies(margins, column)
        self.names = list(margins)
        self._numeric = {n for n, margin in margins.items() if isinstance(margin, NumberMargin)}
        self._curved = {n for n in self._numeric if len(Smooth([margins[n]]).roughness)}
        self._functions = cache(lambda name: margins[name](column))
        self._columns: dict[Piece, Tensor] = {}
        screens, early = [], []
        for name, margin in margins.items():
            fewest = _FEWEST * (1 if name in self._numeric else 2)
            for_curves, for_pairs = (
                max(fewest, n // len(margins)) for n in (_FOR_CURVES, _FOR_PAIRS)
            )
            screens.append(screen := _orthonormal(margin(column)[:, :for_curves]))
            early += [k < for_pairs for k in range(screen.shape[1])]
        #: Each column's smoothest functions (m, f), and which column (f, d) each belongs to.
        self._screen, self._early = torch.cat(screens, dim=1), torch.tensor(early)
        sizes = torch.tensor([own.shape[1] for own in screens])
        # The many rough functions count for less, or their noise would drown the few smooth ones.
        counts = torch.cat([torch.arange(1, size + 1).rsqrt() for size in sizes.tolist()])
        self._owner = torch.eye(len(sizes)).repeat_interleave(sizes, dim=0) * counts.unsqueeze(1)

    def pieces(self, term: Piece, present: list[Piece]) -> list[Piece]:
        """What ``term`` would add to the pieces that are ``present``."""
        own = [(name,) for name in term if name in self._numeric] + [term] * (len(term) > 1)
        return [piece for piece in own if piece not in present]

    def ranked(self, residuals: Residuals, present: list[Piece]) -> list[Piece]:
        """The terms that are expected to lower the loss on new rows, the most first."""
        design, ridge, slope, curvature, noise = residuals
        whitener = Cholesky.nearest(Design(design).gram(curvature) + ridge.diag()).whitener()
        # What the fit's own columns could take up is no reason for a new one.
        step = whitener.T @ (whitener @ product(design.T, slope))
        slope = slope - curvature.unsqueeze(1) * product(design, step)
        total = float(curvature.sum())
        chance = float((slope.square().mean(1) / curvature.clamp_min(1e-300)).mean())

        @cache
        def overlap(piece: Piece) -> Tensor:
            weighted = self._scaled(piece) * curvature.unsqueeze(1)
            return whitener @ product(design.T, weighted)

        def gains(pieces: list[Piece]) -> list[float]:
            blocks = list(map(self._scaled, pieces))
            columns, taken = torch.cat(blocks, dim=1), torch.cat(list(map(overlap, pieces)), dim=1)
            gram = (Design(columns).gram(curvature) - taken.T @ taken) / total
            gradient = product(columns.T, slope) / total**0.5
            return _gains_in_turn(gram, gradient, [b.shape[1] for b in blocks], noise, chance)

        found = {}
        for term in self._shortlist(slope, curvature, chance, present):
            own = gains(self.pieces(term, present))
            if len(term) == 1 or own[-1] >= _INTERACTING * sum(own):
                found[term] = sum(own)
        return sorted((term for term in found if found[term] > 0), key=lambda term: -found[term])

    def _scaled(self, piece: Piece) -> Tensor:
        """The piece's columns, in units in which its roughness is a plain ridge."""
        if piece not in self._columns:
            smooth = Smooth([self.margins[name] for name in piece])
            columns = smooth.of([self._functions(name) for name in piece])
            self._columns[piece] = columns * smooth.roughness.rsqrt()
        return self._columns[piece]

    def _shortlist(
        self, slope: Tensor, curvature: Tensor, chance: float, present: list[Piece]
    ) -> list[Piece]:
        """Score tests of the smoothest functions and their products, less what chance gives."""
        size = (float(curvature.mean()) * chance * slope.shape[1]) ** 0.5 or 1.0
        slope, weight = (slope / size).float(), (curvature / curvature.mean()).float()
        names, few, owner, kept = self.names, self._screen, self._owner, self._early
        # Uncentred, a product would be mostly its factors, of which the fit has taken care.
        few = few - weight @ few / len(few)
        tests = product(few.T, slope).square().sum(1) / (sums_of_squares(few, 0, weight) + 1)
        open_curves = [n in self._curved and (n,) not in present for n in names]
        curves = ((tests - 1) @ owner).clamp_min(0) * torch.tensor(open_curves)
        ranked = curves.argsort(descending=True, stable=True)[:_SHORTLIST].tolist()
        terms: list[Piece] = [(names[j],) for j in ranked if open_curves[j]]
        places = torch.arange(len(names))
        if len(names) > _MOST_COLUMNS:
            # The size of the residuals varies with each column of an interaction.
            spread = product(few.T, slope.square().sum(1)).square() @ owner
            places = (spread / spread.median() + curves).topk(_MOST_COLUMNS).indices.sort().values
            kept = kept & owner[:, places].any(1)
        few, owner = few[:, kept], owner[kept][:, places]
        products = sum(product(few.T, few * own[:, None]).square() for own in slope.T)
        squares = few.square() * weight.sqrt()[:, None]
        tests = products / (product(squares.T, squares) + 1e-3 * len(few))
        pairs = (owner.T @ (tests - 1).clamp_min(0) @ owner).triu(1)
        with_curves = pairs + (curves[places, None] + curves[places]).clamp_max(
            pairs / _INTERACTING
        )
        for measure in (pairs, with_curves):
            order = measure.flatten().argsort(descending=True, stable=True)
            cells = (divmod(cell, len(places)) for cell in order[: 4 * len(names) + 50].tolist())
            named = ((names[places[j]], names[places[k]]) for j, k in cells if j < k)
            terms += itertools.islice((pair for pair in named if pair not in present), _SHORTLIST)
        return list(dict.fromkeys(terms))


def _without_copies(margins: Mapping[str, Margin], column: Column) -> dict[str, Margin]:
    """Of numeric columns that differ by their unit and rounding, chance would pick any."""
    # The compressed lines, as one far row would make any two columns correlate.
    numeric = {n: m.line(column) for n, m in margins.items() if isinstance(m, NumberMargin)}
    copies = set()
    if len(numeric) > 1:
        alike = torch.stack(list(numeric.values())).corrcoef().abs().triu(1) > _COPY
        copies = set(itertools.compress(numeric, alike.any(0).tolist()))
    return {name: margin for name, margin in margins.items() if name not in copies}


def _orthonormal(functions: Tensor) -> Tensor:
    """Gram-Schmidt in float32: centred columns with a mean square of 1, or 0 if dependent."""
    centred = functions - functions.mean(0)
    gram = product(centred.T, centred) / len(centred)
    gram.diagonal().add_(1e-6)
    return product(centred, Cholesky.nearest(gram).whitener().T).float()


def _gains_in_turn(
    gram: Tensor, gradient: Tensor, sizes: list[int], noise: float, chance: float
) -> list[float]:
    """What each block of columns adds to those before it, at its best ridge.

    In a direction that is shrunk to the share ``s``, a fit gains ``s * (2 - s)`` of the signal,
    and loses ``s ** 2`` times the ``noise``. The signal is what exceeds ``chance``.
    """
    gains = []
    for size in sizes:
        values, vectors = torch.linalg.eigh(gram[:size, :size])
        values, along = values.clamp_min(1e-12).unsqueeze(1), vectors.T @ gradient[:size]
        signal = (along.square() / values - chance).sum(1, keepdim=True)
        shares, cost = values / (values + _STRENGTHS), noise * along.shape[1]
        gain, best = (shares * (2 - shares) * signal - cost * shares.square()).sum(0).max(0)
        gains.append(max(float(gain), 0.0))
        root = (values + _STRENGTHS[best]).rsqrt()
        cross = (vectors.T @ gram[:size, size:]) * root
        gram = gram[size:, size:] - cross.T @ cross
        gradient = gradient[size:] - cross.T @ (along * root)
    return gains
