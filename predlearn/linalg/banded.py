"""Spline bases as a sparse matrix times a small dense one, and the design on such a product."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from predlearn.linalg.design import Design, Index
from predlearn.linalg.threads import map_blocks, slices, sum_blocks

#: The neighbouring rows of its table that one cell combines: two knots, with two numbers each.
BAND = 4
_BLOCK_CELLS = 2**15
#: A variance below this share of the mean square is rounding error.
_CONSTANT = 1e-13


class Banded:
    """A matrix (n, m) with a set of columns for each of d ``tables``.

    In set ``j``, row ``i`` is ``shares[i, j] @ tables[j][first[i, j]:][:BAND]``. The first and
    third share, those of the knots' values, sum to 1, so the first is not stored.
    """

    device = torch.device("cpu")

    def __init__(self, first: Tensor, shares: Tensor, tables: Sequence[Tensor]) -> None:
        """``first`` is (n, d), and ``shares`` (BAND - 1, n, d)."""
        self.first, self.shares, self.tables = first, shares, tables
        self.shape = torch.Size([len(first), sum(table.shape[1] for table in tables)])
        self.nbytes = 8 * self.numel()
        starts = np.cumsum([0, *map(len, tables)])[:-1]
        self._places = (starts[:, None] + np.arange(BAND)).astype(np.int32).ravel()

    def numel(self) -> int:
        """The entries of the whole matrix."""
        return self.shape.numel()

    def to(self, device: torch.device) -> "Banded | Tensor":
        """Itself on the CPU. A GPU is quicker on the whole matrix."""
        if device.type == "cpu":
            return self
        return torch.cat([self.dense(rows).to(device) for rows in slices(self.shape[0], 2**14)])

    def dense(self, rows: Index) -> Tensor:
        """These rows of the matrix."""
        places, shares = self.first[rows].unsqueeze(2) + torch.arange(BAND), self._shares(rows)
        bag = nn.functional.embedding_bag
        parts = [
            bag(places[:, j], table, per_sample_weights=shares[:, j], mode="sum")
            for j, table in enumerate(self.tables)
        ]
        return torch.cat(parts, dim=1)

    def factor(self, rows: Index) -> sparse.csr_array:
        """These rows of the sparse matrix that multiplies the block diagonal of the tables."""
        places = self.first[rows].numpy().repeat(BAND, axis=1) + self._places
        bounds = np.arange(len(places) + 1, dtype=np.int32) * self._places.size
        shape = len(places), sum(map(len, self.tables))
        entries = self._shares(rows).numpy().ravel()
        return sparse.csr_array((entries, places.ravel(), bounds), shape)

    def _shares(self, rows: Index) -> Tensor:
        stored = self.shares[:, rows]
        return torch.stack([1 - stored[1], *stored], dim=2)

    def moments(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of each column; ``weight`` (n,) sums to 1."""
        ones = weight.new_ones(self.shape[1])
        gram = BandedDesign(self, 0 * ones, ones, torch.arange(len(ones) + 1)).gram(weight)
        mean, square = gram[0, 1:], gram.diagonal()[1:]
        variance = square - mean.square()
        return mean, variance.masked_fill(variance <= _CONSTANT * square, 0.0).sqrt()


class BandedDesign(Design):
    """Chosen ``columns`` of ``[1, (banded - center) / scale]``. Its parts share the entries."""

    def __init__(self, banded: Banded, center: Tensor, scale: Tensor, columns: Tensor) -> None:
        self.banded, self.center, self.scale = banded, center, scale
        #: The design is ``banded.factor(...) @ mix + offset``, of which it has these columns.
        self._mix = nn.functional.pad(torch.block_diag(*banded.tables) / scale, (1, 0))
        self._offset = nn.functional.pad(-center / scale, (1, 0), value=1.0)
        self._choose(None, columns, torch.float64)

    def _choose(self, rows: Tensor | None, columns: Tensor, dtype: torch.dtype) -> None:
        count = self.banded.shape[0] if rows is None else len(rows)
        Design.__init__(self, torch.empty((), dtype=dtype).expand(count, len(columns)))
        self.chosen, self.columns = rows, columns
        self.mix, self.offset = self._mix[:, columns], self._offset[columns]
        self.blocks = slices(max(count, 1), max(1, _BLOCK_CELLS // len(self.banded.tables)))

    def _part(self, rows: Index | None, columns: Tensor, dtype: torch.dtype) -> "BandedDesign":
        part = copy.copy(self)
        vars(part).pop("row_squares", None)
        if isinstance(rows, slice):
            rows = torch.arange(self.rows)[rows]
        part._choose(self.chosen if rows is None else self._own(rows), columns, dtype)
        return part

    def _own[T: Index](self, rows: T) -> T | Tensor:
        return rows if self.chosen is None else self.chosen[rows]

    def dense(self, rows: Index = slice(None)) -> Tensor:
        block = self.banded.dense(self._own(rows)).sub_(self.center).div_(self.scale)
        return nn.functional.pad(block, (1, 0), value=1.0)[:, self.columns].to(self.matrix.dtype)

    def keep(self, columns: Tensor) -> Design:
        return self._part(None, self.columns[columns], self.matrix.dtype)

    def take(self, rows: Index) -> Design:
        return self._part(rows, self.columns, self.matrix.dtype)

    def subsample(self, rows: Tensor | None, dtype: torch.dtype) -> Design:
        return self._part(rows, self.columns, dtype)

    def matvec(self, theta: Tensor) -> Tensor:
        weight, bias = (self.mix @ theta).numpy(), self.offset @ theta
        parts = map_blocks(lambda rows: self._factor(rows) @ weight, self.blocks, theta)
        return torch.from_numpy(np.concatenate(parts)).add_(bias)

    def rmatvec(self, values: Tensor) -> Tensor:
        def visit(rows: slice) -> Tensor:
            return torch.from_numpy(self._factor(rows).T @ values[rows].numpy())

        return self._mixed(sum_blocks(visit, self.blocks, values), values.sum(0))

    def value_and_grad(
        self, theta: Tensor, block_loss: Callable[[Tensor, slice], tuple[Tensor, Tensor]],
        kept: int | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
        weight, bias = (self.mix @ theta).numpy(), self.offset @ theta

        def visit(rows: slice) -> tuple[Tensor, Tensor, Tensor, Tensor]:
            factor = self._factor(rows)
            score = torch.from_numpy(factor @ weight).add_(bias)
            total, slope = block_loss(score, rows)
            sums = torch.from_numpy(factor.T @ slope.numpy())
            return total, sums, slope.sum(0), score[:, :kept].clone()

        *sums, scores = zip(*map_blocks(visit, self.blocks, theta), strict=True)
        total, raw, summed = (torch.stack(parts).sum(0) for parts in sums)
        return total, self._mixed(raw, summed), torch.cat(scores)

    def has_cheap_grams(self, count: int = 0) -> bool:
        return False

    def normal_equations(self, weight: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        from predlearn.linalg import loops

        span, shares = len(self.mix), weight.double().contiguous()
        slots = np.arange(span, dtype=np.int32)

        def visit(blocks: slice) -> Tensor:
            half = np.zeros((span, span))
            for rows in self.blocks[blocks]:
                stored = loops.arrays(self._factor(rows))
                loops.half_gram(*stored, shares[rows].numpy(), slots, half)
            return torch.from_numpy(half)

        # In a few parts only, as each gives a whole matrix.
        half = sum_blocks(visit, slices(len(self.blocks), -(-len(self.blocks) // 8)), weight)
        sides = nn.functional.pad(values.double(), (1, 0), value=1.0).mul_(shares.unsqueeze(1))
        sums = self.rmatvec(sides)
        edge = sums[:, 0] - shares.sum() / 2 * self.offset
        half = (self.mix.T @ half @ self.mix).addr_(edge, self.offset)
        return (half + half.T).to(weight.dtype), sums[:, 1:].to(weight.dtype)

    def column_squares(self, weight: Tensor) -> Tensor:
        return self.gram(weight).diagonal().clamp_min(0)

    def _factor(self, rows: slice) -> sparse.csr_array:
        return self.banded.factor(self._own(rows))

    def _mixed(self, sums: Tensor, total: Tensor) -> Tensor:
        return (self.mix.T @ sums).addr_(self.offset, total)
