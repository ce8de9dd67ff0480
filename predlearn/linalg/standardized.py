"""Which design a matrix of features gets."""

from torch import Tensor

from predlearn.linalg.banded import Banded, BandedDesign
from predlearn.linalg.design import Design, StandardizedView
from predlearn.linalg.sparse import Matrix, Sparse

#: Entries up to which a standardized copy is quicker than a view, and of no account in memory.
COPIED = 2**18


def standardized(
    matrix: Matrix | Banded, center: Tensor, scale: Tensor, columns: Tensor
) -> Design:
    """Chosen ``columns`` of ``[1, (matrix - center) / scale]``: a copy if small, or else a view."""
    if isinstance(matrix, Banded):
        return BandedDesign(matrix, center, scale, columns)
    small = matrix.shape.numel() <= COPIED
    if isinstance(matrix, Sparse) and not small:
        from predlearn.linalg.sparse_design import SparseDesign

        return SparseDesign.of(matrix.csr, center, scale, columns)
    whole = matrix.dense() if isinstance(matrix, Sparse) else matrix
    view = StandardizedView(whole, center, scale, columns)
    return Design(view.dense()) if small else view
