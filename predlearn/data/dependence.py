"""What ties rows together where the user names no groups or times. Every split follows it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from predlearn.errors import check_flag

if TYPE_CHECKING:
    from predlearn.data.inputs import Table


@dataclass(frozen=True)
class Dependence:
    """What was found in a table's rows. The default stands for independent rows."""

    #: A number for each row (n,), which its copies share.
    copies: np.ndarray | None = None
    #: Where neighbours are alike, each row's distance from the one before (n,).
    jumps: np.ndarray | None = None
    #: Over how many rows that resemblance lasts.
    span: float = 1.0

    @classmethod
    def find(cls, table: "Table", target: np.ndarray, classify: bool) -> "Dependence":
        """Look for copies and alike neighbours.

        ``target``, (n,) or (n, t), is numbers or class positions.
        """
        # These load torch, which judging a stored study does without.
        from predlearn.data.copies import find_copies
        from predlearn.data.neighbours import find_alike_neighbours
        from predlearn.linalg.threads import single_threaded

        copies = find_copies(table, target)
        # Copies that stand side by side are no sign of a series.
        rows = np.arange(len(target)) if copies is None else np.unique(copies, True)[1]
        with single_threaded():
            alike = find_alike_neighbours(table, target, rows, classify)
            if alike and copies is not None and np.ptp(np.bincount(copies)):
                # Once shuffled, rows with many copies first occur early, which looks like a drift.
                order = np.random.default_rng(0).permutation(len(target))
                rows = np.sort(order[np.unique(copies[order], True)[1]])
                alike = find_alike_neighbours(table, target, rows, classify) and alike
        return cls(copies) if alike is None else cls(copies, alike[1], alike[0])

    @classmethod
    def declared(cls, independent: bool) -> "Dependence | None":
        """No dependence if the user says so; otherwise None, which leaves it to be found."""
        return cls() if check_flag("independent", independent) else None

    @property
    def serial(self) -> bool:
        """Whether neighbouring rows are alike."""
        return self.jumps is not None

    def take(self, rows: np.ndarray) -> "Dependence":
        """The same findings, for these rows."""
        copies, jumps = (None if a is None else a[rows] for a in (self.copies, self.jumps))
        if jumps is not None:
            # Where rows were left out is the best place for a further cut.
            jumps[1:][np.diff(rows) > self.span] = np.inf
        return Dependence(copies, jumps, self.span)

    def findings(self) -> list[str]:
        """What was found, as clauses."""
        found = []
        if self.copies is not None and (extra := len(self.copies) - len(np.unique(self.copies))):
            found.append("1 row is a copy" if extra == 1 else f"{extra:,} rows are copies")
        return found + ["neighbouring rows are alike"] * self.serial
