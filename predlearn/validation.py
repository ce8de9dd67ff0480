"""Cross-validation for tuning: the folds, and how their held-out risks become one number."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from predlearn.data.splits import RowStructure, Split


@dataclass(frozen=True)
class CrossValidation:
    """The folds on which a strength, a set of columns or a candidate model is chosen.

    Each fold counts by the weight of its test rows, so a mean over folds is a mean over rows.
    """

    splits: list[Split]
    #: Each fold's share (folds,) of the weight of all test rows.
    shares: Tensor

    @classmethod
    def of(
        cls, rows: RowStructure, weight: Tensor, count: int, seed: int,
        unscored: np.ndarray | None = None,
    ) -> "CrossValidation":  # fmt: skip
        """Up to ``count`` folds of ``rows``, in which the ``unscored`` ones (n,) only train."""
        splits = rows.inner_folds(count, seed)
        if unscored is not None:
            scored = [(train, test[~unscored[test]]) for train, test in splits]
            splits = [split for split in scored if len(split[1])] or splits
        totals = torch.stack([weight[test].sum() for _, test in splits])
        return cls(splits, totals / totals.sum())

    def __iter__(self) -> Iterator[Split]:
        return iter(self.splits)

    def __len__(self) -> int:
        return len(self.splits)

    def risks(self, held_out: Callable[[np.ndarray, np.ndarray], Tensor]) -> Tensor:
        """``held_out(train, test)`` of each fold (folds, ...)."""
        return torch.stack([held_out(train, test) for train, test in self])

    def mean(self, risks: Tensor) -> Tensor:
        """The risk over all test rows, from those of the folds (folds, ...)."""
        return self.shares @ risks

    def standard_error(self, risks: Tensor) -> Tensor:
        """The standard error of ``mean(risks)``, if the folds were independent."""
        return ((risks - self.mean(risks)).square().mean(0) / max(1, len(self) - 1)).sqrt()

    def where(self, kept: np.ndarray) -> "CrossValidation":
        """Only the folds in this mask (folds,)."""
        splits = [split for split, keep in zip(self, kept, strict=True) if keep]
        return CrossValidation(splits, self.shares[kept] / self.shares[kept].sum())
