"""Compiled loops over the rows of a compressed sparse matrix ``X``.

Row ``i`` holds ``entries[starts[i]:ends[i]]`` in the columns ``places[starts[i]:ends[i]]``, so
that some rows of a matrix need no copy of it.
"""

from typing import Any

import numpy as np
from scipy import sparse

from predlearn.linalg.compiled import compiled

type Array = np.ndarray

#: Sums may be taken in any order, but infinities and NaNs keep their meaning.
FAST: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


def arrays(matrix: sparse.csr_array) -> tuple[Array, Array, Array, Array]:
    """``starts``, ``ends``, ``places`` and ``entries``, in types that are the same for all.

    Positions are unsigned, which spares each access the test for a negative index.
    """
    bounds, places = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.int32, copy=False)
    places = np.ascontiguousarray(places).view(np.uint32)
    entries = np.ascontiguousarray(matrix.data).view()
    places.flags.writeable = entries.flags.writeable = False
    return bounds[:-1], bounds[1:], places, entries


@compiled(error_model="numpy")
def moments(
    starts: Array, ends: Array, places: Array, entries: Array, weight: Array, sums: Array
) -> None:
    """Fill zeros (d, 4) with each column's mean and, in second place, its deviation.

    It takes two passes, and works in units of the column's largest entry.
    """
    present = 0
    for row in range(len(weight)):
        share = weight[row]
        present += share > 0
        for at in range(starts[row], ends[row]):
            column = places[at]
            sums[column, 0] += share * entries[at]
            sums[column, 1] = max(sums[column, 1], abs(entries[at]) * (share > 0))
            sums[column, 2] += share
            sums[column, 3] += share > 0
    for column in range(len(sums)):
        sums[column, 1] = 1 / max(sums[column, 1], 1e-300)
        # The rows without an entry; of a full column, rounding must not leave a trace of them.
        absent = max(1 - sums[column, 2], 0.0) if sums[column, 3] < present else 0.0
        distance = -sums[column, 0] * sums[column, 1]
        sums[column, 2], sums[column, 3] = absent * distance, absent * distance * distance
    for row in range(len(weight)):
        share = weight[row]
        for at in range(starts[row], ends[row]):
            column = places[at]
            distance = (entries[at] - sums[column, 0]) * sums[column, 1] if share > 0 else 0.0
            sums[column, 2] += share * distance
            sums[column, 3] += share * distance * distance
    for column in range(len(sums)):
        inverse, correction, square = sums[column, 1], sums[column, 2], sums[column, 3]
        sums[column, 0] += correction / inverse
        sums[column, 1] = np.sqrt(max(square - correction * correction, 0.0)) / inverse


@compiled(**FAST)
def times(
    starts: Array, ends: Array, places: Array, entries: Array, vector: Array, squared: bool,
    out: Array,
) -> None:  # fmt: skip
    """``out = X @ vector``, or the same with the entries ``squared``."""
    for row in range(len(starts)):
        total = 0.0
        for at in range(starts[row], ends[row]):
            total += (entries[at] * entries[at] if squared else entries[at]) * vector[places[at]]
        out[row] = total


@compiled(**FAST)
def transposed_times(
    starts: Array, ends: Array, places: Array, entries: Array, vector: Array, out: Array
) -> None:
    """``out += X.T @ vector``."""
    for row in range(len(starts)):
        value = vector[row]
        if value != 0:
            for at in range(starts[row], ends[row]):
                out[places[at]] += entries[at] * value


@compiled(**FAST)
def sums_and_squares(
    starts: Array, ends: Array, places: Array, entries: Array, weight: Array, out: Array
) -> None:
    """Add each column's weighted sum, and that of its squares, to ``out`` (d, 2)."""
    for row in range(len(starts)):
        share = weight[row]
        for at in range(starts[row], ends[row]):
            column, entry = places[at], entries[at]
            out[column, 0] += share * entry
            out[column, 1] += share * entry * entry


@compiled(**FAST)
def times_several(
    starts: Array, ends: Array, places: Array, entries: Array, table: Array, transposed: bool,
    out: Array,
) -> None:  # fmt: skip
    """``out += X @ table``, or ``X.T @ table``, for a table of several columns."""
    for row in range(len(starts)):
        own = np.uint32(row)
        for at in range(starts[row], ends[row]):
            to, source = (places[at], own) if transposed else (own, places[at])
            entry = entries[at]
            for output in range(table.shape[1]):
                out[to, output] += entry * table[source, output]


@compiled(**FAST)
def gram_times(
    starts: Array, ends: Array, places: Array, entries: Array, weight: Array, vector: Array,
    bias: float, out: Array,
) -> float:  # fmt: skip
    """``out += X.T @ values`` for ``values = weight * (X @ vector + bias)``; gives their sum."""
    summed = 0.0
    for row in range(len(starts)):
        if weight[row] != 0:
            total = bias
            for at in range(starts[row], ends[row]):
                total += entries[at] * vector[places[at]]
            total *= weight[row]
            summed += total
            for at in range(starts[row], ends[row]):
                out[places[at]] += entries[at] * total
    return summed


@compiled(**FAST)
def half_gram(
    starts: Array, ends: Array, places: Array, entries: Array, weight: Array, slots: Array,
    out: Array,
) -> None:  # fmt: skip
    """Add to ``out`` so that ``out + out.T`` is ``X.T @ diag(weight) @ X``.

    ``slots`` has each column's place in it, or -1 for one that is left out.
    """
    columns, values = np.empty(len(out) + 1, np.uint32), np.empty(len(out) + 1)
    for row in range(len(starts)):
        if weight[row] != 0:
            count = np.uint64(0)
            for at in range(starts[row], ends[row]):
                slot = slots[places[at]]
                columns[count], values[count] = slot, entries[at]
                count += np.uint64(slot >= 0)
            for first in range(count):
                line, value = columns[first], weight[row] * values[first]
                for second in range(first):
                    out[line, columns[second]] += value * values[second]
                out[line, line] += value * values[first] / 2


@compiled(**FAST)
def sparse_gram(
    starts: Array, ends: Array, places: Array, entries: Array, by_columns: tuple[Array, ...],
    weight: Array, slots: Array, out: tuple[Array, Array, Array],
) -> bool:  # fmt: skip
    """Write ``by_columns @ diag(weight) @ X`` as compressed rows; gives whether ``out`` had room.

    ``slots`` starts at -1, and remembers where each column was last written.
    """
    firsts, lasts, rows, values = by_columns
    bounds, columns, sums = out
    count = 0
    for line in range(len(firsts)):
        begin = count
        for own in range(firsts[line], lasts[line]):
            row = rows[own]
            value = weight[row] * values[own]
            for at in range(starts[row], ends[row]):
                column = places[at]
                if slots[column] < begin:
                    if count == len(sums):
                        return False
                    slots[column], columns[count], count = count, column, count + 1
                sums[np.uint64(slots[column])] += value * entries[at]
        bounds[line + 1] = count
    return True


@compiled
def spread(
    starts: Array, ends: Array, places: Array, entries: Array, slots: Array, out: Array
) -> None:
    """Write the entries into the dense rows ``out``, at their columns' ``slots``."""
    for row in range(len(starts)):
        for at in range(starts[row], ends[row]):
            slot = slots[places[at]]
            if slot >= 0:
                out[row, slot] = entries[at]


@compiled
def count_places(starts: Array, ends: Array, places: Array, out: Array) -> None:
    """Add each column's number of entries to ``out``."""
    for row in range(len(starts)):
        for at in range(starts[row], ends[row]):
            out[places[at]] += 1


@compiled
def transpose(
    starts: Array, ends: Array, places: Array, entries: Array, cursors: Array, rows: Array,
    values: Array,
) -> None:  # fmt: skip
    """Write each column's ``rows`` and ``values`` from its cursor on, which moves to their end."""
    for row in range(len(starts)):
        for at in range(starts[row], ends[row]):
            to = cursors[places[at]]
            rows[to], values[to] = row, entries[at]
            cursors[places[at]] += np.uint64(1)
