"""The design matrix ``Z = [1, (features - center) / scale]``, without a copy of large features."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from predlearn.linalg.threads import map_blocks, product, row_blocks, sum_blocks

Index = Tensor | slice


class Design:
    """A matrix ``Z`` (n, p) that is held as it is, with its products taken in row blocks."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        self.rows = matrix.shape[0]
        self.width = matrix.shape[1]
        self.blocks = row_blocks(matrix)

    def dense(self, rows: Index = slice(None)) -> Tensor:
        """These rows of ``Z``. The result may share memory with the design."""
        return self.matrix[rows] if isinstance(rows, slice) else self.matrix.index_select(0, rows)

    def keep(self, columns: Tensor) -> "Design":
        """The design with only these columns, which are in order if they are all."""
        return self if len(columns) == self.width else Design(self.matrix.index_select(1, columns))

    def in_single_precision(self) -> "Design":
        """A float32 copy, for products that only steer a solver."""
        return Design(torch.cat(self._map(lambda rows: self.dense(rows).float())))

    def scores(self, theta: Tensor) -> Tensor:
        """``Z @ theta``, of shape (n, c)."""
        score = self._scorer(theta)
        return torch.cat(self._map(lambda rows: score(self._block(rows))))

    def correlate(self, values: Tensor) -> Tensor:
        """``Z.T @ values``, of shape (p, c)."""

        def visit(rows: slice) -> Tensor:
            return self._transposed(self._block(rows), values[rows])

        return self._standardize(sum_blocks(visit, self.blocks, self.matrix))

    def there_and_back(
        self, theta: Tensor, respond: Callable[[Tensor, slice], tuple[Tensor, Tensor]]
    ) -> tuple[float, Tensor, Tensor]:
        """Scores and ``Z.T @ slope`` in one trip through memory.

        ``respond(score, rows)`` gives a block's total and its slopes. The result is the sum of
        the totals, ``Z.T @ slope`` (p, c) and the scores (n, c).
        """
        scorer = self._scorer(theta)

        def visit(rows: slice) -> tuple[Tensor, Tensor, Tensor]:
            block = self._block(rows)
            score = scorer(block)
            total, slope = respond(score, rows)
            return total, self._transposed(block, slope), score

        totals, parts, scores = zip(*self._map(visit), strict=True)
        total, part = sum(totals[1:], totals[0]), sum(parts[1:], parts[0])
        return float(total), self._standardize(part), torch.cat(scores)

    def gram(self, weight: Tensor) -> Tensor:
        """``Z.T @ diag(weight) @ Z`` for weights (n,) of at least 0."""
        lightest, heaviest = map(float, weight.aminmax())
        even = lightest == heaviest
        root = (torch.ones_like(weight) if even else weight.sqrt()).unsqueeze(1)

        def visit(rows: slice) -> Tensor:
            block = self._block(rows) if even else self._block(rows) * root[rows]
            return self._bordered(product(block.T, block), block, root[rows])

        # Wide matrices need tall blocks, or adding up the parts would cost more than making them.
        total = sum_blocks(visit, row_blocks(self.matrix, 4 * self.width), self.matrix)
        return self._standardize(self._standardize(total * heaviest if even else total).T)

    def column_squares(self, weight: Tensor) -> Tensor:
        """The diagonal of ``gram(weight)``."""
        return sum_blocks(lambda r: weight[r] @ self.dense(r).square(), self.blocks, self.matrix)

    @cached_property
    def row_squares(self) -> Tensor:
        """The squared norm of each row."""
        return torch.cat(self._map(lambda r: torch.linalg.vector_norm(self.dense(r), dim=1))) ** 2

    def _map(self, visit: Callable) -> list:
        return list(map_blocks(visit, self.blocks, self.matrix))

    def _block(self, rows: slice) -> Tensor:
        return self.matrix[rows]

    def _scorer(self, theta: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda block: product(block, theta)

    def _transposed(self, block: Tensor, values: Tensor) -> Tensor:
        return product(block.T, values)

    def _bordered(self, gram: Tensor, block: Tensor, root: Tensor) -> Tensor:
        return gram

    def _standardize(self, sums: Tensor) -> Tensor:
        return sums


class StandardizedView(Design):
    """Chosen ``columns`` of ``[1, (matrix - center) / scale]``, never formed whole.

    Products are taken on the raw matrix and corrected afterwards. Where that would cancel too
    many digits, each block is standardized first.
    """

    def __init__(self, matrix: Tensor, center: Tensor, scale: Tensor, columns: Tensor) -> None:
        super().__init__(matrix)
        self.center, self.scale, self.columns = center, scale, columns
        self.width = len(columns)
        self._far = bool(((center.abs() > 16 * scale) | (scale.log10().abs() > 100)).any())
        self._shift = (torch.zeros_like(center) if self._far else center).unsqueeze(1)
        self._unit = (torch.ones_like(scale) if self._far else scale).unsqueeze(1)

    def dense(self, rows: Index = slice(None)) -> Tensor:
        raw = super().dense(rows)
        if 2 * self.width < raw.shape[1]:
            # Few columns of many: gather before standardizing.
            source = (self.columns - 1).clamp_min(0)
            picked = (raw.index_select(1, source) - self.center[source]) / self.scale[source]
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

    @cached_property
    def row_squares(self) -> Tensor:
        kept = torch.zeros_like(self.scale).index_fill_(0, self.columns[self.columns > 0] - 1, 1.0)
        inverse, shift = kept / self._unit[:, 0].square(), self._shift[:, 0]
        constant = float(shift.square() @ inverse + (self.columns == 0).sum())

        def visit(rows: slice) -> Tensor:
            block = self._block(rows)
            return product((block - 2 * shift).mul_(block), inverse)

        return torch.cat(self._map(visit)).add_(constant).clamp_min_(0)

    def _block(self, rows: slice) -> Tensor:
        block = self.matrix[rows]
        return (block - self.center).div_(self.scale) if self._far else block

    def _scorer(self, theta: Tensor) -> Callable[[Tensor], Tensor]:
        full = theta.new_zeros(len(self.center) + 1, theta.shape[1])
        full[self.columns] = theta
        weight = full[1:] / self._unit
        bias = full[0] - (self._shift * weight).sum(0)
        return lambda block: product(block, weight).add_(bias)

    def _transposed(self, block: Tensor, values: Tensor) -> Tensor:
        return torch.cat([values.sum(0, keepdim=True), product(block.T, values)])

    def _bordered(self, gram: Tensor, block: Tensor, root: Tensor) -> Tensor:
        edge = torch.cat([root.T @ root, product(block.T, root)])
        return torch.cat([edge, torch.cat([edge[1:].T, gram])], dim=1)

    def _standardize(self, sums: Tensor) -> Tensor:
        total = sums[:1]
        return torch.cat([total, (sums[1:] - self._shift * total) / self._unit])[self.columns]


def standardized(matrix: Tensor, center: Tensor, scale: Tensor, columns: Tensor) -> Design:
    """The standardized design: a copy where that is small, otherwise a view."""
    view = StandardizedView(matrix, center, scale, columns)
    return Design(view.dense()) if len(view.blocks) == 1 else view
