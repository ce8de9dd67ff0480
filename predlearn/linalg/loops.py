"""Compiled loops over a compressed sparse matrix: its ``starts``, ``places`` and ``entries``."""

import numpy as np
from scipy import sparse

from predlearn.linalg.compiled import compiled

type Array = np.ndarray


def arrays(matrix: sparse.csr_array | sparse.csc_array) -> tuple[Array, Array, Array]:
    """Read-only views, so that one compiled version serves all callers' matrices.

    The places are unsigned, which spares each access the test for a negative index.
    """
    places = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    starts, places, entries = (
        np.ascontiguousarray(part).view()
        for part in (matrix.indptr.astype(np.uint64), places, matrix.data)
    )
    starts.flags.writeable = places.flags.writeable = entries.flags.writeable = False
    return starts, places, entries


@compiled(error_model="numpy")
def moments(
    starts: Array, places: Array, entries: Array, weight: Array, width: int
) -> tuple[Array, Array]:
    """Each column's mean and deviation, in two passes and in units of its largest entry."""
    # A column's sums lie side by side, so that an entry touches one line of the cache.
    sums, present = np.zeros((width, 4)), 0
    for row in range(len(weight)):
        present += weight[row] > 0
        for at in range(starts[row], starts[row + 1]):
            own = sums[places[at]]
            own[0] += weight[row] * entries[at]
            own[1] = max(own[1], abs(entries[at]))
            own[2] += weight[row]
            own[3] += weight[row] > 0
    mean, deviation = np.empty(width), np.empty(width)
    for column in range(width):
        own = sums[column]
        own[1] = 1 / max(own[1], 1e-300)
        # The rows without an entry; of a full column, rounding must not leave a trace of them.
        absent = max(1 - own[2], 0.0) if own[3] < present else 0.0
        own[2], own[3] = -absent * own[0] * own[1], absent * (own[0] * own[1]) ** 2
    for row in range(len(weight)):
        for at in range(starts[row], starts[row + 1]):
            own = sums[places[at]]
            distance = (entries[at] - own[0]) * own[1]
            own[2] += weight[row] * distance
            own[3] += weight[row] * distance * distance
    for column in range(width):
        own = sums[column]
        mean[column] = own[0] + own[2] / own[1]
        deviation[column] = np.sqrt(max(own[3] - own[2] * own[2], 0.0)) / own[1]
    return mean, deviation
