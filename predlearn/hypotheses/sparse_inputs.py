"""How a network sees the columns of a sparse matrix."""

from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from predlearn.data.features import Features
from predlearn.hypotheses.layers import Bags
from predlearn.hypotheses.recipe import Recipe
from predlearn.hypotheses.table_inputs import TableInputs, squeezed
from predlearn.linalg.sparse import Matrix, Sparse

#: A column with entries in more than this share of the rows is a number like any in a table.
_FULL_SHARE = 0.5
#: The length of a typical row. Much shorter ones leave the first layer linear until it overfits.
_ROW_LENGTH = 4.0


class SparseInputs(TableInputs):
    """Maps rows to ``Bags``: the full columns as ``TableInputs`` does, the others to table rows.

    A z-score would blow a rare column up, so its entries are measured in their own typical size.
    """

    full: Tensor
    #: The columns that have a row in the table, and the root mean square of each one's entries.
    rare: Tensor
    size: Tensor
    #: What gives the entries of a typical row the length ``_ROW_LENGTH``.
    gain: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        for name in SparseInputs.__annotations__:
            self.register_buffer(name, torch.zeros(0))

    @property
    def source(self) -> Tensor:
        return self.full[super().source]

    @property
    def lookups(self) -> int:
        return 1

    @property
    def row_source(self) -> Tensor:
        return self.rare

    def dense_part(self, features: Features) -> Features:
        assert isinstance(features.x, Sparse)
        csr, width = features.x.csr, features.x.shape[1]
        weight = np.repeat(features.weight.numpy(), np.diff(csr.indptr)) * (csr.data != 0)
        share = np.bincount(csr.indices, weight, width)
        full = np.flatnonzero(share > _FULL_SHARE)
        rare = np.flatnonzero((share > 0) & (share <= _FULL_SHARE))
        self.full, self.rare = torch.from_numpy(full), torch.from_numpy(rare)
        root_mean_square = features.mean.hypot(features.deviation)[self.rare]
        self.size = root_mean_square / torch.from_numpy(share[rare]).sqrt()
        self.gain = self.size.new_tensor(_ROW_LENGTH / max(1.0, share[rare].sum()) ** 0.5)
        return replace(
            features, x=features.x.columns(full).dense(), mean=features.mean[self.full],
            deviation=features.deviation[self.full], columns=[features.columns[j] for j in full],
        )  # fmt: skip

    def forward(self, x: Matrix) -> Bags:  # type: ignore[override]
        rows = x if isinstance(x, Sparse) else Sparse(sparse.csr_array(x.detach().cpu().numpy()))
        full = rows.columns(self.full.cpu().numpy()).dense().to(self.size.device)
        csr = rows.columns(self.rare.cpu().numpy()).csr
        values = torch.from_numpy(csr.data / self.size.cpu().numpy()[csr.indices])
        values = (squeezed(values) if self.recipe.clip else values) * float(self.gain)
        entries = sparse.csr_array((values.numpy(), csr.indices, csr.indptr), csr.shape)
        return Bags(super().forward(full), entries)
