"""Prediction intervals from the errors on rows that a fit did not see.

Each loss has its own measure of an error's size, and an interval holds the responses up to some
size. So intervals widen where the model expects more noise, and one calibration serves any level.
"""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from predlearn.errors import InputError, check_number
from predlearn.inference.families import variance_power
from predlearn.losses import Loss

#: The most strata of the predicted spread that are calibrated apart, and the rows that each needs.
_STRATA, _STRATUM_ROWS = 5, 300
#: A GLM's bound moves out by this share, so that rounding loses no count that lies exactly on it.
_SLACK = 1e-9


@dataclass(frozen=True)
class Calibration:
    """What m held-out rows showed of the errors of a response of weight 1."""

    #: Their sizes, (m,) or for each target (m, t).
    sizes: Tensor
    #: The mean weight of those rows.
    weight: float
    #: The spread that the model predicted for each, if it predicts one.
    spreads: Tensor | None = None

    @classmethod
    def of(cls, loss: Loss, score: Tensor, y: Tensor, weight: Tensor) -> "Calibration":
        """From scores, targets and weights (m,) in the user's units."""
        sizes = _sizes(loss, score, y) * by_row(weight.sqrt(), y)
        return cls(sizes, float(weight.mean()), _spread(loss, score))

    @property
    def dispersion(self) -> Tensor:
        """Each target's mean squared size: for a GLM, Pearson's dispersion."""
        return self.sizes.square().mean(0)

    def interval(self, loss: Loss, score: Tensor, level: float, weight: Tensor) -> Tensor:
        """Bounds (n, 2) or (n, t, 2) for new responses of these weights (n,)."""
        if len(self.sizes) < (needed := _rows_needed(level)):
            raise InputError(
                f"A level of {level:g} needs {needed} calibration rows, but there were "
                f"{len(self.sizes)}."
            )
        if self.spreads is None or (spread := _spread(loss, score)) is None:
            size = _conformal_size(self.sizes, level)
        else:
            targets = (part.reshape(len(part), -1).T for part in (self.sizes, self.spreads, spread))
            found = [_by_stratum(a, b, c, level) for a, b, c in zip(*targets, strict=True)]
            size = torch.stack(found, dim=1).view_as(spread)
        return _bounds(loss, score, size * by_row(weight.rsqrt(), self.sizes))


def _rows_needed(level: float) -> int:
    return math.ceil(check_number("level", level, below=1.0) / (1 - level) - 1e-9)


def _conformal_size(sizes: Tensor, level: float) -> Tensor:
    """The size that a new error stays within, given those (m, ...) of earlier ones."""
    return sizes.kthvalue(math.ceil(level * (len(sizes) + 1) - 1e-9), dim=0).values


def _by_stratum(sizes: Tensor, spreads: Tensor, new: Tensor, level: float) -> Tensor:
    """That size for each ``new`` spread (n,), from the rows with a like one: Mondrian conformal.

    Fitted spreads are as a rule too even, so one factor for all would favour the quiet rows.
    """
    needed = _rows_needed(level)
    count = min(_STRATA, len(sizes) // max(_STRATUM_ROWS, 2 * needed))
    ranks = [(len(sizes) + 1) * place // count - 1 for place in range(1, count)]
    edge_rows = spreads.argsort(stable=True)[ranks]
    # Without the rows that set the edges, a new row is exchangeable with those of its stratum.
    strata = torch.bucketize(spreads.contiguous(), spreads[edge_rows]).index_fill_(0, edge_rows, -1)
    parts = [sizes[strata == place] for place in range(len(ranks) + 1)]
    # Tied spreads can leave a stratum short.
    parts = [own if len(own) >= max(needed, _STRATUM_ROWS // 3) else sizes for own in parts]
    found = torch.stack([_conformal_size(own, level) for own in parts])
    return found[torch.bucketize(new.contiguous(), spreads[edge_rows])]


def by_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row (n,), shaped to go with targets (n,) or (n, t)."""
    return values.view(-1, *[1] * (like.ndim - 1))


def fitted_interval(loss: Loss, score: Tensor, level: float) -> Tensor | None:
    """The bounds (n, 2) that a fitted SD or fitted quantiles state, if the loss has those."""
    check_number("level", level, below=1.0)
    if hasattr(loss, "mean_and_sd"):
        return _bounds(loss, score, -torch.special.ndtri(score.new_tensor((1 - level) / 2)))
    if not (taus := _taus(loss)):
        return None
    pairs = {(taus[a], taus[b]): [a, b] for a, b in itertools.combinations(range(len(taus)), 2)}
    if not (fitting := [(a, b) for a, b in pairs if math.isclose(b - a, level)]):
        raise InputError(
            f"No two of the quantiles {taus} hold a level of {level:g} between them. Ask for one "
            f"such as level={taus[-1] - taus[0]:g}; or, for any level, first call calibrate(X, y) "
            "on rows that the fit did not see."
        )
    return score.sort(1).values[:, pairs[min(fitting, key=lambda pair: abs(sum(pair) - 1))]]


def _spread(loss: Loss, score: Tensor) -> Tensor | None:
    """How noisy the model takes each response for, if it tells them apart."""
    if (power := variance_power(loss)) is not None:
        return (power / 2 * score).exp()
    if normal := getattr(loss, "mean_and_sd", None):
        return normal(score)[1]
    return score.amax(1) - score.amin(1) if _taus(loss) else None


def _sizes(loss: Loss, score: Tensor, y: Tensor) -> Tensor:
    """How far each response is from the prediction, in the shape of ``y``."""
    if _taus(loss):
        return _interpolate(y, *_quantiles_and_normal_scores(loss, score)).abs()
    center, spread = loss.inverse_link(score), _spread(loss, score)
    if center.shape != y.shape:
        raise InputError(
            f"calibrate needs one prediction for each target, but {loss} gives "
            f"{center[0].numel()} for {y[0].numel()}. Give it an inverse_link that does."
        )
    return (y - center).abs() / (1.0 if spread is None else spread)


def _bounds(loss: Loss, score: Tensor, size: Tensor) -> Tensor:
    """The least and the greatest response within this ``size``, along a new last axis."""
    if _taus(loss):
        quantiles, normal = _quantiles_and_normal_scores(loss, score)
        return torch.stack([_interpolate(own, normal, quantiles) for own in (-size, size)], dim=1)
    center, spread = loss.inverse_link(score), _spread(loss, score)
    half = size if spread is None else size * spread
    if variance_power(loss) is None:
        return torch.stack([center - half, center + half], dim=-1)
    half = half + _SLACK * (center + half)
    return torch.stack([(center - half).clamp_min(0), center + half], dim=-1)


def _taus(loss: Loss) -> list[float]:
    """The levels in order, if the scores are several quantiles of one target."""
    return sorted(loss.get_buffer("taus").tolist()) if hasattr(loss, "taus") else []


def _quantiles_and_normal_scores(loss: Loss, score: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's rising quantiles (n, k), and where a standard normal has them."""
    quantiles, normal = score.sort(1).values, torch.special.ndtri(score.new_tensor(_taus(loss)))
    # Quantiles that coincide are moved apart by a hair, so that every size is finite.
    hair = 1e-12 * quantiles.abs().amax(1, keepdim=True) + 1e-140
    return quantiles + hair * normal, normal.expand_as(score)


def _interpolate(at: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Each row's broken line through its knots (n, k); beyond them, at its overall slope."""
    at = at.reshape(-1, 1)
    shares = ((at - knots[:, :-1]) / knots.diff()).nan_to_num(0.0).clamp(0, 1)
    beyond = at - at.clamp(knots[:, :1], knots[:, -1:])
    slope = values.diff().sum(1) / knots.diff().sum(1)
    return values[:, 0] + (shares * values.diff()).sum(1) + beyond[:, 0] * slope
