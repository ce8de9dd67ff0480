"""An estimator's arguments as checked components."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from predlearn import hypotheses, losses, penalties, solvers
from predlearn.devices import choose_device
from predlearn.errors import InputError, check_choice, check_flag, check_integer
from predlearn.losses.margin import STRATEGIES


@dataclass(frozen=True)
class Settings:
    """New components, so that fitting changes nothing that the caller passed."""

    hypothesis: hypotheses.Hypothesis
    loss: losses.Loss
    penalty: penalties.Sum
    solver: solvers.Solver
    standardize: bool
    categorical: Any
    missing: str
    multiclass: str
    device: str
    seed: int

    @classmethod
    def of(cls, model: Any) -> "Settings":
        """The settings for an ``ERM``'s arguments; a bad one is an ``InputError``."""
        hypothesis, loss = hypotheses.resolve(model.hypothesis), losses.resolve(model.loss)
        if not loss.trainable:
            raise InputError(
                f"{type(loss).__name__} has no useful gradient, so it only evaluates: train with "
                "'smooth_zero_one', and evaluate with model.risk(X, y, loss='zero_one')."
            )
        automatic = isinstance(model.penalty, str) and model.penalty == "auto"
        multiclass = check_choice("multiclass", model.multiclass, STRATEGIES)
        if isinstance(loss, losses.MarginLoss) and multiclass == "softmax":
            loss.multiclass(3, multiclass)
        categorical = model.categorical
        if not (categorical is None or isinstance(categorical, Iterable)):
            raise InputError(
                f"categorical is a list of columns, or {{column: [levels]}}, not {categorical!r}."
            )
        choose_device(model.device, worthwhile=False)
        return cls(
            hypothesis,
            loss,
            penalties.resolve(hypothesis.default_penalty if automatic else model.penalty),
            solvers.resolve(model.solver),
            check_flag("standardize", model.standardize),
            categorical,
            check_choice("missing", model.missing, ["impute", "drop"]),
            multiclass,
            str(model.device),
            _seed(model.random_state),
        )


def _seed(random_state: Any) -> int:
    if isinstance(random_state, str) and random_state == "auto":
        return 0
    if random_state is None:
        return secrets.randbits(31)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return check_integer("random_state", random_state, least=0)
