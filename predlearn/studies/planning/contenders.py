"""The models of a study: checked, with sweeps written out and tuning candidates listed."""

import inspect
import re
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from predlearn import losses
from predlearn.errors import InputError
from predlearn.estimator import ERM
from predlearn.hypotheses import FeatureMap
from predlearn.losses import Loss
from predlearn.studies.planning import grids
from predlearn.studies.planning.baseline import Baseline
from predlearn.studies.planning.categories import WithCategories
from predlearn.studies.planning.config import check_model
from predlearn.studies.planning.tasks import TASKS, for_task

BASELINE = "baseline"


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

    def losses(self) -> list[Loss | None]:
        """Each candidate's loss, or None for an estimator that is not predlearn's."""
        return [losses.resolve(m.loss) if isinstance(m, ERM) else None for m in self.candidates]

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


def is_pipeline(model: Any) -> bool:
    """Whether it is scikit-learn's ``Pipeline``, whose module is too slow to import for asking."""
    return isinstance(model, getattr(sys.modules.get("sklearn.pipeline"), "Pipeline", ()))


def weight_keyword(model: Any) -> str:
    """The argument of ``model.fit`` that takes row weights."""
    if is_pipeline(model):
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
                _validate(candidate, template)
            elif not hasattr(candidate, "predict"):
                raise InputError(f"{type(candidate).__name__} has no predict method.")
            else:
                if isinstance(candidate, WithCategories):
                    candidate.validate()
                if weighted:
                    weight_keyword(candidate)
        label = f"{name}[{grids.caption(swept)}]" if swept else name
        contenders.append(Contender(label, template, list(candidates), list(choices)))
    return contenders


def _validate(candidate: ERM, template: ERM) -> None:
    try:
        candidate.validate()
    except InputError as error:
        fractional = re.search(r"whole number.*, not .*\d\.\d", str(error))
        if fractional and grids.has_range(template.get_params()):
            advice = "For a range of whole numbers, add integer: true (integer=True in Python)."
            raise InputError(f"{error} {advice}") from error
        raise


def variants(model: Any, kind: str) -> list[tuple[dict[str, str], Any]]:
    """For each combination of the ``kind`` markers, the choices and a copy of ``model``."""
    arguments = model.get_params()
    found = []
    for choices, filled in grids.expand(arguments, kind):
        changed = {key: value for key, value in filled.items() if value is not arguments[key]}
        found.append((choices, clone(model).set_params(**clone(changed, safe=False))))
    return found


def task_of_models(models: Mapping[str, Any], seed: int) -> str | None:
    """The task of models that are of one kind whatever the dataset. It decides, as in compare."""
    kinds = set()
    for task in TASKS:
        try:
            own = {name: for_task(model, task) for name, model in models.items()}
            kinds.add(TASKS[enlist(own, seed, weighted=False)[1]])
        except InputError:
            # It is reported once a dataset has this task.
            return None
    return kinds.pop() if len(kinds) == 1 else None
