"""An estimator's arguments as checked components."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from predlearn import hypotheses, losses, penalties, solvers
from predlearn.devices import choose_device
from predlearn.errors import InputError, check_choice, check_flag, check_integer, check_number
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
    offset: str | int | None
    class_weight: Any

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
            _checked_offset(model.offset),
            _checked_class_weight(model.class_weight, loss),
        )


def _checked_offset(offset: Any) -> str | int | None:
    if offset is None or isinstance(offset, str):
        return offset
    if isinstance(offset, int | np.integer) and not isinstance(offset, bool):
        return int(offset)
    raise InputError(
        "offset must name a column of X, or be a term such as 'log(years)'. To give a value for "
        "each row, add those to X as a column."
    )


def _checked_class_weight(setting: Any, loss: losses.Loss) -> Any:
    if setting is not None and not loss.classifies:
        raise InputError(f"class_weight needs a classification loss, not {loss}.")
    if isinstance(setting, Mapping):
        return {key: check_number(f"class_weight of {key!r}", w) for key, w in setting.items()}
    if setting is None or (isinstance(setting, str) and setting == "balanced"):
        return setting
    raise InputError(f"class_weight is 'balanced' or {{class: weight}}, not {setting!r}.")


def _seed(random_state: Any) -> int:
    if isinstance(random_state, str) and random_state == "auto":
        return 0
    if random_state is None:
        return secrets.randbits(31)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return check_integer("random_state", random_state, least=0)
