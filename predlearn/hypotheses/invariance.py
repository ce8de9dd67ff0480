"""Whether a random change of images keeps their targets, as held-out rows show."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from predlearn.data.splits import RowStructure
from predlearn.hypotheses.base import seeded

_MOST_ROWS = 1200
_FEWEST_UNITS = 12
_PARTS = 4
_FILTERS = 48
_SIDE = 16
_RIDGES = (0.01, 0.1, 1.0, 10.0, 100.0)
#: A change may cost this share of the pilot's risk, or of its gain over a constant if that is less.
_TOLERANCE = 0.15
#: And in any case this share of a constant's risk, and so many standard errors.
_NEGLIGIBLE, _STANDARD_ERRORS = 0.02, 2.5
_BLOCK_PIXELS = 2**19


class InvarianceCheck:
    """Cross-validates a quick pilot model on images ``x`` as they are, and after a change.

    A change that loses the target, as mirroring loses left and right, raises the pilot's risk.
    The pilot is kernel ridge regression on the pixels and on pooled random convolutions.
    """

    def __init__(
        self,
        x: Tensor,
        standardize: Callable[[Tensor], Tensor],
        y: Tensor,
        rows: RowStructure,
        seed: int,
    ) -> None:
        chosen = np.sort(np.random.default_rng(seed).permutation(len(x))[:_MOST_ROWS])
        self.x, self.standardize, self.seed = x[chosen.tolist()], standardize, seed
        self.rows = rows.take(chosen)
        self.target = _targets(y[chosen.tolist()], self.rows.classes)

    def possible(self) -> bool:
        """Whether there are enough independent rows to show anything."""
        return bool(self.rows.units().max() + 1 >= _FEWEST_UNITS)

    def keeps_targets(self, change: Callable[[Tensor], Tensor]) -> bool:
        """Whether targets are predicted about as well from changed images as from the originals."""
        excess, risk = self._losses(change) - self._unchanged, self._unchanged.mean()
        null = self.target.var(0, correction=0).sum()
        allowed = _TOLERANCE * torch.minimum(risk, null - risk).clamp_min(0) + _NEGLIGIBLE * null
        return bool(excess.mean() <= allowed + _STANDARD_ERRORS * excess.std() / len(excess) ** 0.5)

    @cached_property
    def _unchanged(self) -> Tensor:
        return self._losses(lambda x: x)

    def _losses(self, change: Callable[[Tensor], Tensor]) -> Tensor:
        """Each row's held-out squared error (n,), at the best of the ridge strengths."""
        kernel, part = self._kernel(change), torch.from_numpy(self.rows.parts(_PARTS, self.seed))
        losses = kernel.new_empty(len(_RIDGES), len(kernel))
        for held in (part == k for k in range(_PARTS)):
            inner, across = kernel[~held][:, ~held], kernel[held][:, ~held]
            mean, identity = self.target[~held].mean(0), torch.eye(len(inner), dtype=inner.dtype)
            for place, ridge in enumerate(_RIDGES):
                factor = torch.linalg.cholesky(inner + ridge * identity)
                score = mean + across @ torch.cholesky_solve(self.target[~held] - mean, factor)
                losses[place, held] = (score.clamp(0, 1) - self.target[held]).square().sum(1)
        return losses[losses.mean(1).argmin()]

    def _kernel(self, change: Callable[[Tensor], Tensor]) -> Tensor:
        """A sum of RBF kernels (n, n) on three views, from exact positions to none at all."""
        channels, height, width = self.x.shape[1:]
        stride, views = max(1, max(height, width) // _SIDE), []
        with seeded(self.seed):
            filters = torch.randn(_FILTERS, channels, stride + 3, stride + 3, dtype=torch.float32)
            for block in self.x.split(max(1, _BLOCK_PIXELS // self.x[0].numel())):
                z = self.standardize(change(block)).float()
                maps = F.conv2d(z, filters / filters[0].numel() ** 0.5, None, stride, 2).square_()
                pixels = F.adaptive_avg_pool2d(z, (min(height, _SIDE), min(width, _SIDE)))
                regions = F.adaptive_avg_pool2d(maps, 3)
                anywhere = torch.cat([regions.mean((2, 3)), maps.amax((2, 3))], dim=1)
                views.append((pixels, *(_logarithm(energy) for energy in (regions, anywhere))))
        kernel = torch.zeros(len(self.x), len(self.x), dtype=torch.float64)
        for blocks in zip(*views, strict=True):
            view = torch.cat(blocks).flatten(1).double()
            view -= view.mean(0)
            view /= float(view.square().sum(1).mean().sqrt()) or 1.0
            kernel += torch.cdist(view, view).square_().mul_(-0.5).exp_()
        return kernel


def _logarithm(energy: Tensor) -> Tensor:
    """So that faint patterns count beside bright ones."""
    return (energy + 0.01).log()


def _targets(y: Tensor, classes: np.ndarray | None) -> Tensor:
    """Targets (n, c) from 0 to 1: dummies of classes, or ranks, which no outlier dominates."""
    if classes is not None:
        return F.one_hot(torch.from_numpy(classes).long()).double()
    _, place, counts = y.unique(return_inverse=True, return_counts=True)
    return (counts.cumsum(0) - counts / 2).double()[place].reshape(len(y), -1) / y.numel()
