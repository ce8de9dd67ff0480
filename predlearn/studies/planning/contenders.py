"""The models of a study: checked, with sweeps written out and tuning candidates listed."""

import inspect
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from predlearn import losses
from predlearn.errors import InputError
from predlearn.estimator import ERM
from predlearn.hypotheses import FeatureMap
from predlearn.studies.metrics import deciding_metric
from predlearn.studies.planning import grids
from predlearn.studies.planning.config import check_model

BASELINE = "baseline"


class Baseline(BaseEstimator):
    """Ignores the features: the mean of the target, or the shares of the classes."""

    def __init__(self, classify: bool = False) -> None:
        self.classify = classify

    def fit(self, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        if self.classify:
            codes, self.classes_ = pd.factorize(y)
            totals = np.bincount(codes, sample_weight)
            self.shares_ = totals / totals.sum()
        else:
            self.mean_ = np.average(y, weights=sample_weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        constant = self.classes_[self.shares_.argmax()] if self.classify else self.mean_
        return np.full(len(X), constant)

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.tile(self.shares_, (len(X), 1))


@dataclass(frozen=True)
class Contender:
    """One compared model. ``candidates`` has one estimator for each of the ``choices`` to tune."""

    name: str
    template: Any
    candidates: list[Any]
    choices: list[dict[str, str]]

    @property
    def ours(self) -> bool:
        """Whether it is a predlearn estimator, which can be stacked and saved."""
        return all(isinstance(model, ERM) for model in self.candidates)

    @property
    def stacks(self) -> bool:
        """Whether its fits are trained, and so are faster side by side."""
        return self.ours and any(
            not isinstance(settings.hypothesis, FeatureMap) or settings.solver.stacks
            for settings in (model.settings() for model in self.candidates)
        )


def enlist(models: Any, seed: int, weighted: bool) -> tuple[list[Contender], bool]:
    """The contenders, with the baseline last, and whether they are classifiers."""
    if not isinstance(models, Mapping) or not models:
        raise InputError("models must map one or more names to models, as in {'ols': pr.OLS()}.")
    estimators = [m for m in models.values() if isinstance(m, BaseEstimator)]
    written = [m for m in models.values() if isinstance(m, Mapping)]
    grids.check_total([*written, *(model.get_params(deep=False) for model in estimators)])
    contenders = []
    for name, model in models.items():
        if isinstance(model, Mapping):
            model = ERM(**{"random_state": seed, **check_model(name, model)})
        try:
            contenders += _swept(str(name), _seeded(model, seed), weighted)
        except InputError as error:
            raise InputError(f"Model {name!r}: {error}") from error
    uses = Counter(contender.name.casefold() for contender in contenders)
    for contender in contenders:
        if uses[contender.name.casefold()] > 1 or not contender.name.strip():
            raise InputError(f"Each model needs a name of its own, not {contender.name!r}.")
    tasks = {is_classifier(model): c.name for c in contenders for model in c.candidates}
    if len(tasks) > 1:
        raise InputError(
            f"Model {tasks[True]!r} is a classifier but {tasks[False]!r} is a regressor. The loss "
            "decides the task, and the default is 'squared'; for classes, use 'logistic'."
        )
    [classify] = tasks
    name, baseline = BASELINE, Baseline(classify)
    while name in uses:
        name = f"trivial {name}"
    return [*contenders, Contender(name, baseline, [baseline], [{}])], classify


def choose_metric(metric: Any, contenders: list[Contender], classify: bool) -> Any:
    """The metric that decides, as a name or a described loss: ``metric``, or else the default."""
    without = [c.name for c in contenders for m in c.candidates if not hasattr(m, "predict_proba")]
    if metric is None and classify:
        return "error" if without else "log_loss"
    if metric is None:
        return _shared_quantile(contenders[:-1]) or "rmse"
    metric = losses.FAMILY.describe(metric) or metric
    deciding = deciding_metric(classify, metric)
    if deciding.needs_probabilities and without:
        raise InputError(
            f"{deciding.name} needs probabilities, and the model {without[0]!r} gives none. "
            "Compare on 'error' or 'auroc'."
        )
    return metric


def _shared_quantile(contenders: list[Contender]) -> Any:
    """The loss of models that all aim at one quantile, which rmse would punish for hitting it."""
    if not all(contender.ours for contender in contenders):
        return None
    first, *rest = (
        losses.FAMILY.describe(model.settings().loss) or {}
        for contender in contenders
        for model in contender.candidates
    )
    return first if "quantile" in first and all(other == first for other in rest) else None


def weight_keyword(model: Any) -> str:
    """The argument of ``model.fit`` that takes row weights."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return f"{name}__{weight_keyword(last)}"
    if has_fit_parameter(model, "sample_weight"):
        return "sample_weight"
    # Wrappers such as GridSearchCV hand their keywords on to the model inside.
    inner = getattr(model, "estimator", getattr(model, "regressor", None))
    parameters = inspect.signature(model.fit).parameters.values()
    if inner is not None and any(p.kind is p.VAR_KEYWORD for p in parameters):
        return weight_keyword(inner)
    raise InputError(f"{type(model).__name__} takes no sample_weight, and the study has weights.")


def _seeded(model: Any, seed: int) -> Any:
    """A copy in which no seed is left to chance, so that a run can be repeated and resumed."""
    if isinstance(model, type) or not all(hasattr(model, m) for m in ("get_params", "fit")):
        raise InputError(f"expected an estimator such as pr.ERM('resnet'), not {model!r}.")
    unset = {
        key: seed
        for key, value in model.get_params().items()
        if key.rpartition("__")[2] == "random_state"
        and (value is None or (isinstance(value, str) and value == "auto"))
    }
    return clone(model).set_params(**unset)


def _swept(name: str, model: Any, weighted: bool) -> list[Contender]:
    contenders = []
    for swept, template in variants(model, "sweep"):
        choices, candidates = zip(*variants(template, "tune"), strict=True)
        for candidate in candidates:
            if isinstance(candidate, ERM):
                candidate.validate()
            elif not hasattr(candidate, "predict"):
                raise InputError(f"{type(candidate).__name__} has no predict method.")
            elif weighted:
                weight_keyword(candidate)
        label = f"{name}[{grids.caption(swept)}]" if swept else name
        contenders.append(Contender(label, template, list(candidates), list(choices)))
    return contenders


def variants(model: Any, kind: str) -> list[tuple[dict[str, str], Any]]:
    """For each combination of the ``kind`` markers, the choices and a copy of ``model``."""
    arguments = model.get_params()
    found = []
    for choices, filled in grids.expand(arguments, kind):
        changed = {key: value for key, value in filled.items() if value is not arguments[key]}
        found.append((choices, clone(model).set_params(**clone(changed, safe=False))))
    return found
