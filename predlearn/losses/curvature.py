"""The second derivatives of a loss in each row's scores: diagonal, or a block for each."""

import itertools
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from predlearn.linalg.design import Design
from predlearn.linalg.products import product
from predlearn.linalg.threads import slices, sum_blocks


@dataclass(frozen=True)
class Curvature:
    """A diagonal matrix for each row, held as ``values`` (n,) or (n, c)."""

    values: Tensor
    #: Whether no value is known to be negative, which spares a look at them.
    nonnegative: bool = False
    #: Whether moving all of a row's scores together has no curvature.
    shift_invariant = False

    @property
    def outputs(self) -> int:
        """The number of scores in a row."""
        return self.values.shape[1:].numel()

    def take(self, rows: Tensor | slice) -> Self:
        """The curvature of these rows."""
        return replace(self, values=self.values[rows])

    def diagonal(self) -> Tensor:
        """Each score's own second derivative (n, c)."""
        return self.values.reshape(len(self.values), -1)

    def trace(self) -> Tensor:
        """The sum of each row's diagonal (n,)."""
        return self.values if self.values.ndim == 1 else self.values.sum(1)

    def blocks(self) -> Tensor:
        """Each row's matrix (n, c, c)."""
        return self.diagonal().diag_embed()

    def mean(self, weight: Tensor) -> Tensor:
        """The weighted sum of the rows' matrices (c, c)."""
        return (weight @ self.diagonal()).diag()

    def hessian(self, design: Design, weight: Tensor) -> Tensor:
        """The Hessian (p * c, p * c) of the weighted sum of the rows' losses."""
        if self.outputs == 1:
            return self._signed_gram(design, weight * self.values.view(-1))
        matrix = weight.new_zeros(design.width, self.outputs, design.width, self.outputs)
        for output, values in enumerate(self.values.T):
            matrix[:, output, :, output] = self._signed_gram(design, weight * values)
        return matrix.view(design.width * self.outputs, -1)

    def hessian_in_float32(self, design: Design, weight: Tensor) -> Tensor:
        """``hessian`` on a float32 design, scaled meanwhile so that nothing underflows."""
        size = float(self.values.max()) or 1.0
        scaled = replace(self, values=(self.values / size).float())
        return scaled.hessian(design, weight.float()).double().mul_(size)

    def _signed_gram(self, design: Design, weight: Tensor) -> Tensor:
        if self.nonnegative or weight.min() >= 0:
            return design.gram(weight)
        return design.gram(weight.clamp_min(0)) - design.gram((-weight).clamp_min(0))


@dataclass(frozen=True)
class BlockCurvature(Curvature):
    """Any symmetric matrix for each row, held as ``values`` (n, c, c)."""

    @property
    def outputs(self) -> int:
        return self.values.shape[1]

    def diagonal(self) -> Tensor:
        return self.values.diagonal(dim1=1, dim2=2)

    def trace(self) -> Tensor:
        """With each output in units of its mean curvature, as their own units may be far apart."""
        sizes = self.diagonal().abs()
        return (sizes / sizes.mean(0).clamp_min(1e-300)).sum(1)

    def blocks(self) -> Tensor:
        return self.values

    def mean(self, weight: Tensor) -> Tensor:
        return torch.tensordot(weight, self.values, 1)

    def hessian(self, design: Design, weight: Tensor) -> Tensor:
        matrix = weight.new_zeros(design.width, self.outputs, design.width, self.outputs)
        for first, second in itertools.combinations_with_replacement(range(self.outputs), 2):
            gram = self._signed_gram(design, weight * self.values[:, first, second])
            matrix[:, first, :, second] = matrix[:, second, :, first] = gram
        return matrix.view(design.width * self.outputs, -1)

    def hessian_in_float32(self, design: Design, weight: Tensor) -> Tensor:
        unit = self.diagonal().abs().amax(0).sqrt().clamp_min(1e-150)
        scaled = BlockCurvature((self.values / unit.outer(unit)).float())
        unit = unit.repeat(design.width)
        return scaled.hessian(design, weight.float()).double().mul_(unit.outer(unit))


@dataclass(frozen=True)
class SoftmaxCurvature(Curvature):
    """``diag(p) - outer(p, p)`` for each row, held as the probabilities ``p`` (n, c)."""

    shift_invariant = True

    def diagonal(self) -> Tensor:
        return self.values * (1 - self.values)

    def trace(self) -> Tensor:
        return 1 - self.values.square().sum(1)

    def blocks(self) -> Tensor:
        return self.values.diag_embed() - self.values.unsqueeze(2) * self.values.unsqueeze(1)

    def mean(self, weight: Tensor) -> Tensor:
        weighted = self.values * weight.unsqueeze(1)
        return weighted.sum(0).diag() - weighted.T @ self.values

    def hessian(self, design: Design, weight: Tensor) -> Tensor:
        classes, width = self.outputs, design.width
        roots = self.values * weight.sqrt().unsqueeze(1)

        def outer_products(rows: slice) -> Tensor:
            expanded = (roots[rows].unsqueeze(2) * design.dense(rows).unsqueeze(1)).flatten(1)
            return product(expanded.T, expanded)

        size = max(512, 2 * width * classes) * (64 if weight.is_cuda else 1)
        pairs = sum_blocks(outer_products, slices(design.rows, size), weight)
        pairs = pairs.neg_().view(classes, width, classes, width)
        # p * (1 - p) is the sum of p * q over the other classes, which cancels no digits.
        within_class = pairs.diagonal(dim1=0, dim2=2).zero_()
        within_class.copy_(-pairs.sum(2).permute(1, 2, 0))
        return pairs.permute(1, 0, 3, 2).reshape(width * classes, -1)

    def hessian_in_float32(self, design: Design, weight: Tensor) -> Tensor:
        single = SoftmaxCurvature(self.values.to(torch.float32))
        return single.hessian(design, weight.float()).double()
