"""How much work each model of a study gets: the trials of its search, and its seeds."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from predlearn.estimator import ERM
from predlearn.hypotheses.trained import mixed_seed
from predlearn.linear.kernels.objective import exact_rows
from predlearn.studies.planning import grids
from predlearn.studies.planning.contenders import Contender

#: The budget of a model that has a range, in a study that names none.
DEFAULT_TRIALS = 20


@dataclass(frozen=True, kw_only=True)
class Planned(Contender):
    """A contender with its share of a study's ``trials`` and ``seeds``."""

    #: None for a model that the budget does not affect.
    trials: int | None = None
    #: 1 for a model without randomness.
    seeds: int = 1
    #: The estimator whose markers a search fills in; None where ``candidates`` are the whole grid.
    space: Any = None

    def drawn(self, pick: grids.Pick) -> tuple[grids.Draw, Any]:
        """What ``pick`` draws from the space, and a new estimator with those arguments."""
        arguments = self.space.get_params()
        draw = grids.draw(arguments, pick)
        changed = {key: v for key, v in draw.arguments.items() if v is not arguments[key]}
        return draw, clone(self.space).set_params(**clone(changed, safe=False))


def planned(contender: Contender, trials: int | None, seeds: int, rows: int) -> Planned:
    """``contender`` in a study of ``rows`` rows with this budget."""
    trials = budget(contender.template, len(contender.candidates), trials)
    random = seeds > 1 and any(_is_random(model, rows) for model in contender.candidates)
    space = None if trials is None else contender.template
    return Planned(**vars(contender), trials=trials, seeds=seeds if random else 1, space=space)


def budget(model: Any, candidates: int, trials: int | None) -> int | None:
    """The trials of a search over ``model``, or None if its whole grid is within the budget."""
    if grids.has_range(model.get_params()):
        return trials or DEFAULT_TRIALS
    return trials if trials is not None and candidates > trials else None


def reseeded(model: Any, split: int, seed: int) -> Any:
    """A copy of ``model`` for its fit number ``seed`` on ``split``.

    Each split has seeds of its own. Luck that all splits shared would not show in the variance
    between them, and so would pass for evidence. Only the first fit keeps the model's own seed.
    """
    if split <= 0 and seed == 0:
        return clone(model)
    new = {key: mixed_seed(_number(own), split, seed) >> 1 for key, own in _seeds(model).items()}
    return clone(model).set_params(**new)


def _seeds(model: Any) -> dict[str, Any]:
    arguments = model.get_params()
    return {key: arguments[key] for key in arguments if key.rpartition("__")[2] == "random_state"}


def _number(seed: Any) -> int:
    if isinstance(seed, np.random.RandomState):
        return int(copy.deepcopy(seed).randint(2**31))
    return abs(int(seed)) if isinstance(seed, int | np.integer) else 0


def _is_random(model: Any, rows: int) -> bool:
    """Whether the seed decides more than the folds on which a strength is chosen."""
    if not isinstance(model, ERM):
        return bool(_seeds(model))
    settings = model.settings()
    auto = settings.solver.name == "auto"
    trained = settings.solver.stacks or not settings.hypothesis.linear_in_parameters
    return trained or rows > exact_rows(settings.hypothesis, settings.loss, settings.penalty, auto)
