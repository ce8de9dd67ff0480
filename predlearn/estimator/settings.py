"""An estimator's arguments as checked components."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from predlearn import hypotheses, losses, penalties, solvers
from predlearn.devices import choose_device
from predlearn.errors import InputError, check_choice, check_flag, check_integer
from predlearn.losses.margin import STRATEGIES


@dataclass(frozen=True)
class Settings:
    """New components, so that fitting changes nothing that the caller passed."""

    ARGUMENTS: ClassVar = (
        "hypothesis", "loss", "penalty", "solver", "standardize", "categorical", "missing",
        "multiclass", "device", "random_state",
    )  # fmt: skip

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
    def of(cls, arguments: dict[str, Any]) -> "Settings":
        """The settings for ``ERM``'s arguments; a bad one is an ``InputError``."""
        hypothesis = hypotheses.resolve(arguments["hypothesis"])
        loss = losses.resolve(arguments["loss"])
        if not loss.trainable:
            raise InputError(
                f"{type(loss).__name__} has no useful gradient, so it only evaluates: train with "
                "'smooth_zero_one', and evaluate with model.risk(X, y, loss='zero_one')."
            )
        penalty = arguments["penalty"]
        automatic = isinstance(penalty, str) and penalty == "auto"
        multiclass = check_choice("multiclass", arguments["multiclass"], STRATEGIES)
        if isinstance(loss, losses.MarginLoss) and multiclass == "softmax":
            loss.multiclass(3, multiclass)
        categorical = arguments["categorical"]
        if not (categorical is None or isinstance(categorical, Iterable)):
            raise InputError(
                f"categorical is a list of columns, or {{column: [levels]}}, not {categorical!r}."
            )
        choose_device(arguments["device"], worthwhile=False)
        return cls(
            hypothesis,
            loss,
            penalties.resolve(hypothesis.default_penalty if automatic else penalty),
            solvers.resolve(arguments["solver"]),
            check_flag("standardize", arguments["standardize"]),
            categorical,
            check_choice("missing", arguments["missing"], ["impute", "drop"]),
            multiclass,
            str(arguments["device"]),
            _seed(arguments["random_state"]),
        )


def _seed(random_state: Any) -> int:
    if isinstance(random_state, str) and random_state == "auto":
        return 0
    if random_state is None:
        return secrets.randbits(31)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return check_integer("random_state", random_state, least=0)
