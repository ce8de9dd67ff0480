"""Optuna's seeded sampler, asked for one batch of trials at a time."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from predlearn.process import in_turn, muted
from predlearn.studies.metrics import Metric
from predlearn.studies.planning.effort import Planned
from predlearn.studies.planning.grids import Draw, Range

#: Trials that are drawn at random before the sampler learns from their scores: least and most.
RANDOM_TRIALS = 5, 10
#: After those, the trials that are asked for together, so that they can be trained side by side.
STACKED_TRIALS = 5


class Search:
    """The trials on one split, by the tree-structured Parzen estimator (Bergstra et al., 2011)."""

    def __init__(self, contender: Planned, metric: Metric, seed: int) -> None:
        self.contender, self.metric = contender, metric
        self.draws: list[Draw] = []
        self.scores: list[float] = []
        self._asked: list[Any] = []
        with _quiet() as optuna:
            random = batches(contender)[0]
            sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=random)
            self._study = optuna.create_study(sampler=sampler, study_name=contender.name)

    def ask(self, count: int) -> list[tuple[Draw, Any]]:
        """The next trials, each with its estimator."""
        with _quiet():
            self._asked = [self._study.ask() for _ in range(count)]
            found = [self.contender.drawn(partial(_suggest, trial)) for trial in self._asked]
        self.draws += [draw for draw, _ in found]
        return found

    def tell(self, scores: Sequence[float]) -> None:
        """Take the scores of the last trials. One that failed is worst, so its like is avoided."""
        self.scores += scores
        with _quiet():
            for trial, score in zip(self._asked, scores, strict=True):
                self._study.tell(trial, math.inf if math.isnan(score) else self.metric.sign * score)

    def curves(self) -> list[dict[str, Any]]:
        """For ``Record.tuning``: the scores by trial, then along each range that all trials use."""
        numbers = [{"trial": str(number + 1)} for number in range(len(self.draws))]
        trials, y = [draw.choices for draw in self.draws], self.metric.name
        curves = [{"x": "", "y": y, "values": numbers, "scores": self.scores, "trials": trials}]
        for name, (span, _) in self.draws[0].ranges.items():
            if all(name in d.ranges and d.ranges[name][0] == span for d in self.draws):
                points = zip((d.ranges[name][1] for d in self.draws), self.scores, strict=True)
                values, scores = map(list, zip(*sorted(points, key=lambda p: p[0]), strict=True))
                curves.append({"x": name, "y": y, "values": values, "scores": scores, **vars(span)})
        return curves


def batches(contender: Planned) -> list[int]:
    """The sizes of the batches of trials. The first is drawn at random."""
    assert contender.trials is not None
    (least, most), trials = RANDOM_TRIALS, contender.trials
    first = min(trials, most, max(least, trials // 2))
    size = STACKED_TRIALS if contender.stacks else 1
    return [first, *(min(size, trials - done) for done in range(first, trials, size))]


def _suggest(trial: Any, name: str, options: Range | int) -> float:
    if isinstance(options, int):
        return trial.suggest_categorical(name, range(options))
    suggest = trial.suggest_int if options.integer else trial.suggest_float
    return suggest(name, options.low, options.high, log=options.log)


@contextmanager
def _quiet() -> Iterator[Any]:
    """The ``optuna`` module, which logs every trial unless it is told not to."""
    with in_turn(), muted():
        import optuna

        logger = logging.getLogger("optuna")
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            yield optuna
        finally:
            logger.setLevel(level)
