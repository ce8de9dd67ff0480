"""Comparing models across datasets: mean ranks and Wilcoxon's signed-rank test (Demšar, 2006)."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from predlearn.errors import InputError, check_keys
from predlearn.studies.judging.results import Results
from predlearn.studies.judging.significance import holm
from predlearn.studies.judging.verdict import LEVEL, enumerated, p_value


@dataclass(frozen=True)
class RankTest:
    """The test of two models across datasets, as ``Suite.test`` returns it.

    Attributes
    ----------
    first, second : str
        The models.
    wins, ties, losses : int
        On how many datasets ``first`` has the better score, the same, and the worse.
    effect : float
        The rank-biserial correlation, from -1 to 1. It is positive where ``first`` is better.
    p : float
        The exact two-sided p-value of Wilcoxon's signed-rank test, for this pair alone.
    p_holm : float
        The p-value after Holm's correction for all pairs. The verdict follows it.

    Examples
    --------
    >>> import predlearn as pr
    >>> suite = pr.compare_many({"linear": {}}, {"concrete": pr.datasets.concrete()})
    >>> test = suite.test("linear", "baseline")
    >>> test.wins, test.p
    (1, 1.0)
    """

    first: str
    second: str
    wins: int
    ties: int
    losses: int
    effect: float
    p: float
    p_holm: float


def signed_rank(leads: np.ndarray) -> tuple[float, float]:
    """The rank-biserial correlation and the exact p-value. Zeros are dropped, ties share a rank."""
    leads = leads[leads != 0]
    if not len(leads):
        return 0.0, 1.0
    # Doubled, shared ranks are whole numbers too.
    ranks = (2 * pd.Series(np.abs(leads)).rank().to_numpy()).astype(int)
    won, lost = ranks[leads > 0].sum(), ranks[leads < 0].sum()
    chance = np.zeros(min(won, lost) + 1)
    chance[0] = 1.0
    for rank in ranks:
        chance[rank:] += chance[:-rank]
        chance /= 2
    return float((won - lost) / (won + lost)), min(1.0, 2 * float(chance.sum()))


def lead(study: Results, first: str, second: str) -> float:
    """By how much ``first`` is better, over the half-width of its interval: a number of no unit."""
    sign, test = study.metrics[study.metric].sign, study.test(second, first)
    if math.isnan(test.ci_low):
        ours, theirs = map(float, sign * study.table.loc[[first, second], study.metric])
        gap, width = 0.0 if ours == theirs else theirs - ours, math.nan
    else:
        gap, width = sign * test.difference, (test.ci_high - test.ci_low) / 2
    if gap == 0 or math.isinf(gap):
        return gap
    # Without an interval only the direction is known.
    return gap / width if width > 0 else math.copysign(math.inf if width == 0 else 1.0, gap)


class Ranking:
    """What ``leads`` (datasets, models, models) show. Each is the lead of a row over a column."""

    def __init__(self, models: list[str], datasets: list[str], leads: np.ndarray) -> None:
        self.models, self.datasets, self.leads = models, datasets, leads
        ranks = (len(models) + 1 - np.sign(leads).sum(2)) / 2
        self.by_dataset = pd.DataFrame(ranks, datasets, models)
        means = self.by_dataset.mean().rename("mean_rank").rename_axis("model")
        self.means = means.sort_values(kind="stable")

    @classmethod
    def of(cls, studies: Mapping[str, Results]) -> "Ranking":
        """The models with a score anywhere, on the datasets where all of those have one."""
        scored = {name: s.table[s.metric].dropna().index for name, s in studies.items()}
        named = dict.fromkeys(model for s in studies.values() for model in s.plan.models)
        models = [model for model in named if any(model in own for own in scored.values())]
        datasets = [name for name, own in scored.items() if len(own) == len(models)]
        leads = np.zeros((len(datasets), len(models), len(models)))
        for place, name in enumerate(datasets):
            for one, other in itertools.combinations(range(len(models)), 2):
                leads[place, one, other] = lead(studies[name], models[one], models[other])
        return cls(models, datasets, leads - leads.transpose(0, 2, 1))

    @cached_property
    def _tests(self) -> dict[tuple[str, str], RankTest]:
        tests = []
        for first, second in itertools.combinations(self.means.index, 2):
            own = self.leads[:, self.models.index(first), self.models.index(second)]
            wins, ties, losses = (int((np.sign(own) == sign).sum()) for sign in (1, 0, -1))
            tests.append(RankTest(first, second, wins, ties, losses, *signed_rank(own), math.nan))
        adjusted = zip(tests, holm([test.p for test in tests]).tolist(), strict=True)
        return {(test.first, test.second): replace(test, p_holm=p) for test, p in adjusted}

    def test(self, first: str, second: str) -> RankTest:
        """The test of one pair."""
        check_keys("ranked model", [first, second], self.models)
        if first == second:
            raise InputError(f"A test needs two models, not {first!r} twice.")
        if (first, second) in self._tests:
            return self._tests[first, second]
        t = self._tests[second, first]
        return RankTest(first, second, t.losses, t.ties, t.wins, 0.0 - t.effect, t.p, t.p_holm)

    def pairs(self) -> pd.DataFrame:
        """The test of every pair, the model with the better mean rank first."""
        return pd.DataFrame(map(asdict, self._tests.values()), columns=[*RankTest.__annotations__])

    @property
    def needed(self) -> int:
        """The fewest datasets on which a model that wins them all is told from another."""
        pairs = max(1, math.comb(len(self.models), 2))
        return math.floor(math.log2(2 * pairs / LEVEL)) + 1

    def cliques(self) -> list[tuple[int, int]]:
        """The first and last place of each longest run of models with no pair told apart."""
        names, found = list(self.means.index), list[tuple[int, int]]()
        for start in range(len(names)):
            end = start
            while end + 1 < len(names) and all(
                self.test(name, names[end + 1]).p_holm >= LEVEL for name in names[start : end + 1]
            ):
                end += 1
            if end > (max(start, found[-1][1]) if found else start):
                found.append((start, end))
        return found

    def sentence(self) -> str:
        """Which models the one with the best mean rank beats, after Holm's correction."""
        count = len(self.datasets)
        if not count or len(self.models) < 2:
            return "There is no verdict across datasets: fits failed or are unfinished."
        best, *others = self.means.index
        level = [name for name, rank in self.means.items() if rank == self.means[best]]
        rank = f"{enumerated(level)} {'share' if level[1:] else 'has'} the best mean rank"
        rank += f" ({self.means[best]:.2f})"
        if count < self.needed:
            return (
                f"There are too few datasets to tell the models apart: {rank} on {count}, but "
                f"among {len(self.models)} models, with the baseline, the test needs at least "
                f"{self.needed}."
            )
        tests = [self.test(best, other) for other in others]
        beaten = [test.second for test in tests if test.p_holm < LEVEL and test.effect > 0]
        rest = [test for test in tests if test.second not in beaten]
        shown = (rest or tests)[0]
        evidence = (
            f"{best} wins {shown.wins} and loses {shown.losses} against {shown.second}, "
            f"Holm p {'' if shown.p_holm < 0.001 else '= '}{p_value(shown.p_holm)}"
        )
        if not rest:
            return f"Across {count} datasets, {best} beats {enumerated(beaten)} ({evidence})."
        return (
            f"Across {count} datasets there is no clear winner: {rank}, but {best} is not shown to "
            f"beat {enumerated([test.second for test in rest])} ({evidence})"
            + (f", though it beats {enumerated(beaten)}." if beaten else ".")
        )
