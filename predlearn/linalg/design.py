"""The design matrix ``Z = [1, (features - center) / scale]``, without a copy of large features."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property, reduce

import torch
from torch import Tensor

from predlearn.linalg.products import is_even, product, sums_of_squares
from predlearn.linalg.threads import map_blocks, row_blocks, slices, sum_blocks

Index = Tensor | slice

#: The columns of a sparse design up to which its Gram matrix is the quick way, and is a way at all.
NARROW, MAX_GRAM = 1000, 5000


class Design:
    """A design matrix ``Z`` of ``rows`` by ``width``, as a linear operator.

    Solvers reach it only through these methods, so a subclass may store it in any way:

    - products: ``matvec``, ``rmatvec``, and both in one pass, ``value_and_grad``;
    - Gram matrices: ``gram``, ``grams`` (with ``has_cheap_grams``) and ``normal_equations``;
      that of the rows, ``row_gram``;
    - norms: ``column_squares`` and ``row_squares``;
    - parts, as designs: ``keep`` for columns, ``take``, ``subsample``, ``extended`` for rows;
    - entries: ``dense`` for chosen rows; ``row_blocks`` and ``map_rows`` for a block at a time.

    This class holds ``Z`` as a dense ``matrix``, and takes its products in blocks of rows.
    """

    #: Whether it stores few of its entries, so that only small parts of it may be made dense.
    is_sparse = False
    #: Whether ``_block`` makes a copy.
    _copies = False

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        self.rows = matrix.shape[0]
        self.width = matrix.shape[1]
        #: The entries that a product goes through.
        self.entries = matrix.numel()
        self.blocks = row_blocks(matrix, copied=self._copies)
        #: Whether ``matrix`` is ``Z`` itself.
        self.is_held = type(self) is Design
        #: Whether the bookkeeping of blocks would outweigh the arithmetic.
        self._is_small = self.is_held and matrix.numel() <= 20_000

    @property
    def matrix_free(self) -> bool:
        """Whether products cost so much less than a Gram matrix that solvers should avoid one."""
        return self.is_sparse and self.width > NARROW

    def dense(self, rows: Index = slice(None)) -> Tensor:
        """These rows of ``Z``. The result may share memory with the design."""
        return self.matrix[rows] if isinstance(rows, slice) else self.matrix.index_select(0, rows)

    def keep(self, columns: Tensor) -> "Design":
        """The design with only these columns, which are in order if they are all."""
        return self if len(columns) == self.width else Design(self.dense().index_select(1, columns))

    def take(self, rows: Index) -> "Design":
        """The design with only these rows, gathered once."""
        return Design(self.dense(rows))

    def subsample(self, rows: Tensor | None, dtype: torch.dtype) -> "Design":
        """The design with these rows (or all) in ``dtype``, gathered anew in each pass."""
        return _Subsample(self, rows, dtype)

    def extended(self, rows: Tensor) -> "Design":
        """The design with these further rows below its own."""
        return Design(torch.cat([self.dense(), rows]))

    def row_blocks(self, least: int = 64, copied: bool = True) -> list[slice]:
        """Consecutive blocks of about ``least`` rows or more, small enough to make dense."""
        return row_blocks(self.matrix, least, copied)

    def map_rows(
        self, visit: Callable[[Tensor, slice], Tensor], least: int = 64, copied: bool = True
    ) -> list[Tensor]:
        """``visit(dense(rows), rows)`` for each of the ``row_blocks``."""
        blocks = self.row_blocks(least, copied)
        return map_blocks(lambda rows: visit(self.dense(rows), rows), blocks, self.matrix)

    def matvec(self, theta: Tensor) -> Tensor:
        """``Z @ theta``, of shape (n, c)."""
        if self._is_small:
            return self.matrix @ theta
        weight, bias = self._unstandardize(theta)
        parts = map_blocks(lambda r: product(self._block(r), weight), self.blocks, self.matrix)
        return _stacked(parts).add_(bias)

    def rmatvec(self, values: Tensor) -> Tensor:
        """``Z.T @ values``, of shape (p, c)."""
        if self._is_small:
            return self.matrix.T @ values
        sums = sum_blocks(lambda r: product(self._block(r).T, values[r]), self.blocks, self.matrix)
        return self._standardize(sums, values)

    def value_and_grad(
        self, theta: Tensor, block_loss: Callable[[Tensor, slice], tuple[Tensor, Tensor]],
        kept: int | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
        """Scores and ``Z.T @ slope`` in one pass over the rows.

        ``block_loss(score, rows)`` gives a block's total and its slopes. The result is the sum of
        the totals, ``Z.T @ slope`` (p, c) and the scores (n, c), or their first ``kept`` columns.
        """
        if self._is_small:
            score = self.matvec(theta)
            total, slope = block_loss(score, slice(None))
            return total, self.rmatvec(slope), score[:, :kept]
        weight, bias = self._unstandardize(theta)
        # Threads that both run many short operations spend their time passing Python's lock.
        lock = threading.Lock()

        def visit(rows: slice) -> tuple[Tensor, Tensor, Tensor, Tensor]:
            block = self._block(rows)
            score = product(block, weight)
            with lock if score.numel() < 15_000 else nullcontext():
                total, slope = block_loss(score.add_(bias), rows)
                across, summed = block.T, slope.sum(0, keepdim=True)
            return total, product(across, slope), summed, score[:, :kept]

        totals, parts, sums, scores = zip(*map_blocks(visit, self.blocks, self.matrix), strict=True)
        if len(parts) == 1:
            return totals[0], self._standardize(parts[0], sums[0]), scores[0]
        gradient = self._standardize(torch.stack(parts).sum(0), torch.cat(sums))
        return torch.stack(totals).sum(0), gradient, _stacked(scores)

    def gram(self, weight: Tensor) -> Tensor:
        """``Z.T @ diag(weight) @ Z`` for weights (n,) of at least 0."""
        if self._is_small:
            return (self.matrix.T * weight) @ self.matrix
        return self.normal_equations(weight, weight.new_zeros(len(weight), 0))[0]

    def grams(self, weights: Tensor) -> Tensor:
        """``gram`` (k, p, p) for each row of ``weights`` (k, n)."""
        if len(weights) == 1 or not self.has_cheap_grams(len(weights)):
            return torch.stack([self.gram(weight) for weight in weights])
        pairs, place = self._column_pairs
        return product(weights, pairs).index_select(1, place).view(-1, self.width, self.width)

    def has_cheap_grams(self, count: int = 0) -> bool:
        """Whether ``grams`` is one matrix product, as the products of all columns fit in memory."""
        # A large ``count`` of weightings repays a larger table of products.
        return self.rows * self.width**2 <= (2**24 if count >= 2 * self.width else 2**22)

    @cached_property
    def _column_pairs(self) -> tuple[Tensor, Tensor]:
        """The product of each pair of columns, and the pair for each entry of a Gram matrix."""
        dense = self.dense()
        first, second = torch.triu_indices(self.width, self.width, device=dense.device)
        place = first.new_empty(self.width, self.width)
        place[first, second] = place[second, first] = torch.arange(len(first), device=dense.device)
        return dense[:, first] * dense[:, second], place.flatten()

    def normal_equations(self, weight: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """``gram(weight)`` and ``rmatvec(weight * values)``, in one pass over the rows."""
        gram, right = self._weighted_products(weight, values)
        return gram, right

    def _weighted_products(self, weight: Tensor, *sides: Tensor) -> list[Tensor]:
        """``block.T @ diag(weight) @ side`` over all blocks, first for the block itself."""
        even = is_even(weight)
        root = None if even else weight.sqrt().unsqueeze(1)
        # Wide matrices need tall blocks, or adding up the parts would cost more than making them.
        copied = self._copies or not even
        blocks = row_blocks(self.matrix, (4 if copied else 20) * self.width, copied)

        def visit(rows: slice) -> list[Tensor]:
            parts = [self._block(rows), *(side[rows] for side in sides)]
            parts = parts if root is None else [part * root[rows] for part in parts]
            return [product(parts[0].T, part) for part in parts]

        parts = zip(*map_blocks(visit, blocks, self.matrix), strict=True)
        sums = [reduce(Tensor.add_, part) for part in parts]
        return [total.mul_(weight[0]) for total in sums] if even else sums

    def row_gram(self, factor: Tensor) -> Tensor:
        """The inner products (n, n) of the rows of ``Z * factor``."""
        scaled = self.dense() * factor
        return product(scaled, scaled.T)

    def column_squares(self, weight: Tensor) -> Tensor:
        """The diagonal of ``gram(weight)``."""
        parts = self.map_rows(lambda block, rows: sums_of_squares(block, 0, weight[rows]))
        return reduce(Tensor.add_, parts)

    @cached_property
    def row_squares(self) -> Tensor:
        """The squared norm of each row."""
        return torch.cat(self.map_rows(lambda block, _: sums_of_squares(block, 1), copied=False))

    def _block(self, rows: slice) -> Tensor:
        """The rows that products use; ``_standardize`` and its inverse correct for the rest."""
        return self.dense(rows)

    def _unstandardize(self, theta: Tensor) -> tuple[Tensor, Tensor | float]:
        return theta, 0.0

    def _standardize(self, sums: Tensor, values: Tensor) -> Tensor:
        return sums


class StandardizedView(Design):
    """Chosen ``columns`` of ``[1, (matrix - center) / scale]``, never formed whole.

    Products are taken on the raw matrix and corrected afterwards. Where that would cancel too
    many digits, each block is standardized first.
    """

    def __init__(self, matrix: Tensor, center: Tensor, scale: Tensor, columns: Tensor) -> None:
        far = bool(((center.abs() > 16 * scale) | (scale.log10().abs() > 100)).any())
        self._copies = far
        super().__init__(matrix)
        self.center, self.scale, self.columns = center, scale, columns
        self.width, self.entries = len(columns), self.rows * len(columns)
        self._shift = (torch.zeros_like(center) if far else center).unsqueeze(1)
        self._unit = (torch.ones_like(scale) if far else scale).unsqueeze(1)

    def dense(self, rows: Index = slice(None)) -> Tensor:
        raw = super().dense(rows)
        if 2 * self.width < raw.shape[1]:
            # Few columns of many: gather before standardizing.
            source = (self.columns - 1).clamp_min(0)
            picked = raw.index_select(1, source).sub_(self.center[source]).div_(self.scale[source])
            return picked.masked_fill_(self.columns == 0, 1.0)
        full = raw.new_empty(len(raw), raw.shape[1] + 1)
        full[:, 0] = 1.0
        torch.sub(raw, self.center, out=full[:, 1:]).div_(self.scale)
        return full if self.width == full.shape[1] else full.index_select(1, self.columns)

    def keep(self, columns: Tensor) -> Design:
        if len(columns) == self.width:
            return self
        view = StandardizedView(self.matrix, self.center, self.scale, self.columns[columns])
        return Design(view.dense()) if 4 * view.width < self.matrix.shape[1] else view

    def row_gram(self, factor: Tensor) -> Tensor:
        whole = factor.new_zeros(len(self.scale) + 1).index_copy_(0, self.columns, factor)
        multiplier = whole[1:] / self.scale

        def visit(part: slice) -> Tensor:
            block = (self.matrix[:, part] - self.center[part]).mul_(multiplier[part])
            return product(block, block.T)

        # Few parts at a time, as each gives a whole matrix.
        parts = row_blocks(self.matrix.T, 2 * self.rows, copied=True)
        batches = (sum_blocks(visit, parts[own], factor) for own in slices(len(parts), 8))
        return reduce(Tensor.add_, batches).add_(whole[0] ** 2)

    @cached_property
    def row_squares(self) -> Tensor:
        kept = torch.zeros_like(self.scale).index_fill_(0, self.columns[self.columns > 0] - 1, 1.0)
        inverse, shift = kept / self._unit[:, 0].square(), self._shift[:, 0]
        constant, slope = shift.square() @ inverse + (self.columns == 0).sum(), -2 * shift * inverse

        def visit(rows: slice) -> Tensor:
            block = self._block(rows)
            return sums_of_squares(block, 1, inverse).add_(product(block, slope))

        parts = map_blocks(visit, self.blocks, self.matrix)
        return torch.cat(parts).add_(constant).clamp_min_(0)

    def _block(self, rows: slice) -> Tensor:
        block = self.matrix[rows]
        return (block - self.center).div_(self.scale) if self._copies else block

    def _unstandardize(self, theta: Tensor) -> tuple[Tensor, Tensor | float]:
        full = theta
        if self.width <= len(self.center):
            full = theta.new_zeros(len(self.center) + 1, theta.shape[1])
            full[self.columns] = theta
        weight = full[1:] / self._unit
        return weight, full[:1] - self._shift.T @ weight

    def _standardize(self, sums: Tensor, values: Tensor) -> Tensor:
        total = values.sum(0, keepdim=True)
        full = torch.cat([total, torch.addcmul(sums, self._shift, total, value=-1) / self._unit])
        return full if self.width == len(full) else full[self.columns]

    def normal_equations(self, weight: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        # A right-hand side of ones gives the raw columns' sums, which centre the Gram matrix.
        gram, sums, edges = self._weighted_products(weight, values, weight.new_ones(len(weight), 1))
        edge, corner, shift, unit = edges[:, 0], weight.sum(), self._shift[:, 0], self._unit
        full = gram.new_empty(len(gram) + 1, len(gram) + 1)
        half = edge - corner * shift / 2
        gram.addr_(half, shift, alpha=-1).addr_(shift, half, alpha=-1)
        torch.div(gram.div_(unit), unit.T, out=full[1:, 1:])
        full[0, 0] = corner
        full[0, 1:] = full[1:, 0] = (edge - corner * shift) / unit[:, 0]
        gram = full if self.width == len(full) else full[self.columns][:, self.columns]
        return gram, self._standardize(sums, (weight @ values).unsqueeze(0))


class _Subsample(Design):
    """Some ``rows`` of a design, in a ``dtype`` that may be coarser, gathered as they are used."""

    _copies = True

    def __init__(self, whole: Design, rows: Tensor | None, dtype: torch.dtype) -> None:
        count = whole.rows if rows is None else len(rows)
        super().__init__(whole.matrix.new_empty((), dtype=dtype).expand(count, whole.width))
        self._whole, self._chosen = whole, rows

    def dense(self, rows: Index = slice(None)) -> Tensor:
        chosen = rows if self._chosen is None else self._chosen[rows]
        return self._whole.dense(chosen).to(self.matrix.dtype)


def _stacked(parts: list[Tensor] | tuple[Tensor, ...]) -> Tensor:
    """The rows of all ``parts``, stored column by column as they are."""
    return torch.cat([part.T for part in parts], dim=1).T
