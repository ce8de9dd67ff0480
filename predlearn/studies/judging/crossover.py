"""The number of training rows at which one model overtakes another."""

import math
from dataclasses import dataclass

import numpy as np

#: Between two sizes, a gap is taken as linear in this power of the rows. Excess risk commonly falls
#: as 1 / rows. The interval's ends allow for a faster and for a slower fall.
POWER, FAST, SLOW = -1.0, -2.0, 1.0


@dataclass(frozen=True)
class Crossover:
    """Where one model overtakes another, as ``LearningCurve.crossover`` returns it.

    Attributes
    ----------
    first, second : str
        The model that overtakes, and the one that is overtaken.
    rows : float
        The training rows from which ``first`` stays ahead. It is NaN if ``first`` leads at every
        size that was tried, or does not lead at the largest.
    low, high : float
        The confidence interval. ``low`` is 0 if ``first`` is nowhere clearly behind, and ``high``
        is infinite if it is not clearly ahead afterwards.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Friedman().sample(500)
    >>> models = {"ols": pr.OLS(), "quadratic": pr.ERM({"polynomial": {"degree": 2}})}
    >>> curve = pr.learning_curve(models, X, y, sizes=[80, 160, 400])
    >>> found = curve.crossover("quadratic", "ols")
    >>> found.low < found.rows < found.high
    True
    """

    first: str
    second: str
    rows: float
    low: float
    high: float


def locate(
    rows: np.ndarray, gap: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[float, float, float]:
    """Where ``gap`` turns negative for good, and where the ends of its intervals do.

    As in Fieller's method, the interval holds the sizes at which the test finds no difference.
    """

    def root(values: np.ndarray, place: int, power: float) -> float:
        share = values[place] / (values[place] - values[place + 1])
        start, end = rows[place : place + 2] ** power
        return float((start + share * (end - start)) ** (1 / power))

    last = len(rows) - 1
    behind = int(np.flatnonzero(gap >= 0).max(initial=-1))
    crossing = root(gap, behind, POWER) if 0 <= behind < last else math.nan
    clearly = int(np.flatnonzero(low > 0).max(initial=-1))
    least = 0.0 if clearly < 0 else rows[last] if clearly == last else root(low, clearly, FAST)
    ahead = next((place for place in range(behind + 1, last + 1) if high[place] < 0), None)
    most = math.inf if ahead is None else rows[0] if ahead == 0 else root(high, ahead - 1, SLOW)
    return crossing, float(least), float(most)


def sentence(found: Crossover, rows: np.ndarray) -> str:
    """A crossover among these sizes, in words."""
    first, second, span = found.first, found.second, f"{rows[0]:,.0f} to {rows[-1]:,.0f} rows"
    if math.isinf(found.high):
        lead = ", nor to be behind it at any size" * (found.low == 0)
        return f"On {span}, {first} is not shown to overtake {second}{lead}."
    if found.low == 0:
        return (
            f"{first} is ahead of {second} at {found.high:,.0f} training rows, and is not shown to "
            f"be behind at any size from {span}."
        )
    return (
        f"{first} overtakes {second} at about {found.rows:,.0f} training rows (95% interval "
        f"{found.low:,.0f} to {found.high:,.0f})."
    )
