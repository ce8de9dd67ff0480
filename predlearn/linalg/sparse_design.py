"""The standardized design of a sparse matrix, which stays sparse and is not copied."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from predlearn.linalg import loops
from predlearn.linalg.design import Design, Index
from predlearn.linalg.loops import Array
from predlearn.linalg.threads import map_blocks, slices, sum_blocks

#: The stored entries in a block of rows.
_BLOCK = 2**19
#: The entries of a mean row up to which a sparse Gram matrix costs only a few products.
_SHORT_ROW = 12

type Compressed = tuple[Array, Array, Array, Array]


class SparseDesign(Design):
    """``X[:, source] * factor + offset``, where ``X`` has ``span`` columns and the last is empty.

    That one is the intercept's ``source``. Parts of the design share its entries.
    """

    is_sparse = True

    def __init__(
        self, stored: Compressed, span: int, source: Tensor, factor: Tensor, offset: Tensor,
        dtype: torch.dtype = torch.float64,
    ) -> None:  # fmt: skip
        super().__init__(torch.empty((), dtype=dtype).expand(len(stored[0]), len(source)))
        self.stored, self.span, self.source = stored, span, source
        self.factor, self.offset = factor, offset
        self.entries = int((stored[1] - stored[0]).sum())
        self.blocks = self._blocks(8 * span)

    @classmethod
    def of(
        cls, csr: sparse.csr_array, center: Tensor, scale: Tensor, columns: Tensor
    ) -> "SparseDesign":
        """Chosen ``columns`` of ``[1, (csr - center) / scale]``."""
        used = torch.zeros(len(center) + 1, dtype=torch.bool).index_fill_(0, columns, True)[1:]
        far, extreme = used & (center.abs() > 16 * scale), (scale > 1e100) | (scale < 1e-100)
        if far.any():
            # Corrections would cancel too many digits. Such a column is nearly full anyway.
            shift = sparse.csr_array(center.where(far, 0.0).numpy()[None])
            csr = csr - sparse.csr_array(np.ones((csr.shape[0], 1))) @ shift
            center = center.masked_fill(far, 0.0)
        if extreme.any():
            unit = scale.where(extreme, 1.0)
            parts = csr.data / unit.numpy()[csr.indices], csr.indices, csr.indptr
            csr, center, scale = sparse.csr_array(parts, csr.shape), center / unit, scale / unit
        one, span = scale.new_ones(1), len(scale) + 1
        factor, offset = torch.cat([0 * one, 1 / scale]), torch.cat([one, -center / scale])
        return cls(loops.arrays(csr), span, (columns - 1) % span, factor[columns], offset[columns])

    def dense(self, rows: Index = slice(None)) -> Tensor:
        stored = self._rows(rows)
        block = np.zeros((len(stored[0]), self.width))
        loops.spread(*stored, self._slots, block)
        return torch.from_numpy(block).mul_(self.factor).add_(self.offset).to(self.matrix.dtype)

    def keep(self, columns: Tensor) -> "SparseDesign":
        if len(columns) == self.width and bool((columns.diff() > 0).all()):
            return self
        parts = self.source[columns], self.factor[columns], self.offset[columns]
        return SparseDesign(self.stored, self.span, *parts, self.matrix.dtype)

    def take(self, rows: Index) -> "SparseDesign":
        return self.subsample(rows, self.matrix.dtype)

    def subsample(self, rows: Index | None, dtype: torch.dtype) -> "SparseDesign":
        stored = self.stored if rows is None else self._rows(rows)
        return SparseDesign(stored, self.span, self.source, self.factor, self.offset, dtype)

    def extended(self, rows: Tensor) -> Design:
        return _Extended(self, rows)

    def matvec(self, theta: Tensor) -> Tensor:
        weight, bias = self._unstandardize(theta)
        parts = map_blocks(lambda rows: self._times(rows, weight), self.blocks, self.matrix)
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).add_(bias)

    def rmatvec(self, values: Tensor) -> Tensor:
        return self._standardize(self._raw_sums(values), values)

    def value_and_grad(
        self, theta: Tensor, block_loss: Callable[[Tensor, slice], tuple[Tensor, Tensor]],
        kept: int | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
        weight, bias = self._unstandardize(theta)

        def visit(rows: slice) -> tuple[Tensor, Tensor, Tensor, Tensor]:
            score = self._times(rows, weight).add_(bias)
            total, slope = block_loss(score, rows)
            return total, self._transposed_times(rows, slope), slope.sum(0), score[:, :kept]

        totals, parts, sums, scores = zip(*map_blocks(visit, self.blocks, self.matrix), strict=True)
        gradient = self._standardize(sum(parts[1:], parts[0]), torch.stack(sums))
        return torch.stack(totals).sum(0), gradient, torch.cat(scores)

    def gram_times(self, weight: Tensor, theta: Tensor) -> Tensor:
        """``gram(weight) @ theta`` (p, 1) in one pass, for weights of any sign."""
        raw, bias = self._unstandardize(theta)
        vector, shift, shares = raw.numpy()[:, 0], float(bias), _array(weight)

        def visit(rows: slice) -> Tensor:
            sums = np.zeros(self.span)
            sums[-1] = loops.gram_times(*self._rows(rows), shares[rows], vector, shift, sums)
            return torch.from_numpy(sums[:, None])

        sums = sum_blocks(visit, self.blocks, self.matrix)
        return self._standardize(sums, sums[-1:])

    def gram_operator(self, weight: Tensor) -> Callable[[Tensor], Tensor] | None:
        """``gram_times`` by a sparse Gram matrix, or None if that would not be quicker.

        It is where rows are short and share their pairs of columns, as with columns of levels.
        """
        if self.entries > _SHORT_ROW * self.rows:
            return None
        bounds, slots = np.zeros(self.width + 1, np.uint64), np.full(self.span, -1)
        out = bounds, np.empty(self.entries, np.uint32), np.zeros(self.entries)
        if not loops.sparse_gram(*self.stored, self.by_columns, _array(weight), slots, out):
            return None
        out[1].flags.writeable = out[2].flags.writeable = False
        edge, mass = self._scaled(self._raw_sums(weight.unsqueeze(1))), float(weight.sum())
        factor, offset, source = self.factor.numpy(), self.offset.numpy(), self.source.numpy()
        half = edge.numpy()[:, 0] + mass / 2 * offset

        def times(theta: Tensor) -> Tensor:
            own, raw, sums = theta.numpy()[:, 0], np.zeros(self.span), np.empty(self.width)
            raw[source] = own * factor
            loops.times(bounds[:-1], bounds[1:], out[1], out[2], raw, False, sums)
            sums = sums * factor + (offset @ own) * half + (half @ own) * offset
            return torch.from_numpy(sums[:, None])

        return times

    def has_cheap_grams(self, count: int = 0) -> bool:
        return False

    def normal_equations(self, weight: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        shares, slots = _array(weight), self._slots

        def visit(rows: slice) -> Tensor:
            half = np.zeros((self.width, self.width))
            loops.half_gram(*self._rows(rows), shares[rows], slots, half)
            return torch.from_numpy(half)

        half = sum_blocks(visit, self._blocks(32 * self.width**2), self.matrix)
        half.mul_(self.factor).mul_(self.factor.unsqueeze(1))
        edge = self._scaled(self._raw_sums(weight.unsqueeze(1)))[:, 0]
        half.addr_(edge + float(shares.sum()) / 2 * self.offset, self.offset)
        right = self.rmatvec(weight.unsqueeze(1) * values) if values.shape[1] else half[:, :0]
        return (half + half.T).to(weight.dtype), right

    def column_squares(self, weight: Tensor) -> Tensor:
        mean, variance = self.column_moments(weight)
        return variance + weight.sum() * mean.square()

    def column_moments(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Each column's weighted mean, and its weighted sum of squares about that."""
        shares, total = _array(weight), float(weight.sum()) or 1.0

        def visit(rows: slice) -> Tensor:
            both = np.zeros((self.span, 2))
            loops.sums_and_squares(*self._rows(rows), shares[rows], both)
            return torch.from_numpy(both)

        sums, squares = self._scaled(sum_blocks(visit, self.blocks, self.matrix)).T
        squares = squares * self.factor
        spread = squares - sums.square() / total
        return self.offset + sums / total, spread.masked_fill_(spread < 1e-13 * squares, 0.0)

    @cached_property
    def row_squares(self) -> Tensor:
        return self.weighted_row_squares(torch.ones_like(self.factor))

    def weighted_row_squares(self, weight: Tensor) -> Tensor:
        """The squared norm of each row, with a ``weight`` (p,) for each column."""
        squares, _ = self._unstandardize((weight * self.factor).unsqueeze(1))
        slope, constant = self._unstandardize((weight * self.offset).unsqueeze(1))

        def visit(rows: slice) -> Tensor:
            return self._times(rows, squares, True).add_(self._times(rows, slope), alpha=2)

        parts = map_blocks(visit, self.blocks, self.matrix)
        return torch.cat(parts).add_(constant).clamp_min_(0)[:, 0]

    @cached_property
    def column_entries(self) -> Tensor:
        """The number of entries that each column stores."""
        return torch.from_numpy(self._counts)[self.source]

    @cached_property
    def by_columns(self) -> Compressed:
        """A copy of ``X[:, source].T``, whose rows are the design's columns."""
        starts = (self._counts.cumsum() - self._counts).astype(np.uint64)
        ends, source = starts.copy(), self.source.numpy()
        rows, values = np.empty(self.entries, np.uint32), np.empty(self.entries)
        loops.transpose(*self.stored, ends, rows, values)
        rows.flags.writeable = values.flags.writeable = False
        return starts[source], ends[source], rows, values

    @cached_property
    def _counts(self) -> Array:
        counts = np.zeros(self.span, np.int64)
        loops.count_places(*self.stored[:3], counts)
        return counts

    @cached_property
    def _slots(self) -> Array:
        slots = np.full(self.span, -1, np.int32)
        slots[self.source.numpy()] = np.arange(self.width)
        return slots

    def _blocks(self, least: int) -> list[slice]:
        """Blocks with so many entries that adding up their results costs little beside them."""
        count = max(1 + (self.entries > _BLOCK // 2), self.entries // max(_BLOCK, least) // 2 * 2)
        return slices(max(self.rows, 1), max(1, -(-self.rows // count)))

    def _rows(self, rows: Index) -> Compressed:
        index = rows if isinstance(rows, slice) else rows.numpy()
        starts, ends, places, entries = self.stored
        contiguous = np.ascontiguousarray
        return contiguous(starts[index]), contiguous(ends[index]), places, entries

    def _times(self, rows: slice, weight: Tensor, squared: bool = False) -> Tensor:
        stored, table = self._rows(rows), weight.numpy()
        out = np.zeros((len(stored[0]), table.shape[1]))
        if table.shape[1] == 1:
            loops.times(*stored, table[:, 0], squared, out[:, 0])
        else:
            loops.times_several(*stored, table, False, out)
        return torch.from_numpy(out)

    def _transposed_times(self, rows: slice, values: Tensor) -> Tensor:
        table, out = _array(values), np.zeros((self.span, values.shape[1]))
        if table.shape[1] == 1:
            loops.transposed_times(*self._rows(rows), table[:, 0], out[:, 0])
        else:
            loops.times_several(*self._rows(rows), table, True, out)
        return torch.from_numpy(out)

    def _raw_sums(self, values: Tensor) -> Tensor:
        def visit(rows: slice) -> Tensor:
            return self._transposed_times(rows, values[rows])

        return sum_blocks(visit, self.blocks, self.matrix)

    def _scaled(self, sums: Tensor) -> Tensor:
        picked = torch.from_numpy(sums.numpy().take(self.source.numpy(), 0))
        return picked.mul_(self.factor.unsqueeze(1))

    def _unstandardize(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        own = theta.detach()
        padded = np.zeros((self.width + 1, theta.shape[1]))
        np.multiply(own.numpy(), self.factor.numpy()[:, None], out=padded[:-1])
        return torch.from_numpy(padded.take(self._slots, 0)), self.offset @ own

    def _standardize(self, sums: Tensor, values: Tensor) -> Tensor:
        return self._scaled(sums).addcmul_(self.offset.unsqueeze(1), values.sum(0))


class _Extended(Design):
    """A sparse design with some dense rows below it, as far as an interior point method needs."""

    def __init__(self, top: Design, bottom: Tensor) -> None:
        super().__init__(bottom.new_empty(()).expand(top.rows + len(bottom), top.width))
        self.top, self.bottom = top, Design(bottom)

    def dense(self, rows: Index = slice(None)) -> Tensor:
        return torch.cat([self.top.dense(), self.bottom.dense()])[rows]

    def extended(self, rows: Tensor) -> Design:
        return _Extended(self.top, torch.cat([self.bottom.matrix, rows]))

    def matvec(self, theta: Tensor) -> Tensor:
        return torch.cat([self.top.matvec(theta), self.bottom.matvec(theta)])

    def rmatvec(self, values: Tensor) -> Tensor:
        return self._added("rmatvec", values)

    def gram(self, weight: Tensor) -> Tensor:
        return self._added("gram", weight)

    def column_squares(self, weight: Tensor) -> Tensor:
        return self._added("column_squares", weight)

    def has_cheap_grams(self, count: int = 0) -> bool:
        return False

    def _added(self, method: str, values: Tensor) -> Tensor:
        upper, lower = values[: self.top.rows], values[self.top.rows :]
        return getattr(self.top, method)(upper) + getattr(self.bottom, method)(lower)


def _array(values: Tensor) -> Array:
    return np.ascontiguousarray(values.numpy(), np.float64)
