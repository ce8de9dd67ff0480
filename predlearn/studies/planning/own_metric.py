"""A user's metric: a loss, a scikit-learn scorer, or a function of ``(y, prediction)``."""

import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags
from torch import nn

from predlearn import losses
from predlearn.components import own_call, parameters_of
from predlearn.errors import InputError
from predlearn.fingerprint import digest
from predlearn.importing import import_quickly
from predlearn.process import heard
from predlearn.studies import metrics
from predlearn.studies.metrics import Output, Truth
from predlearn.studies.planning.sample import Sample

#: A function whose second parameter has such a name gets probabilities.
_PROBABILITY = re.compile("prob|y_score")
#: Columns of a study's tables.
_TAKEN = [
    "model", "dataset", "repeat", "fold", "rows", "train", "seed_sd", "seconds", "excess_risk",
]  # fmt: skip
_INSTEAD = "Write the metric as a function of (y, prediction)."


def _built_in() -> list[str]:
    known = [metric.name for metric in (*metrics.REGRESSION, *metrics.CLASSIFICATION)]
    return [*known, *metrics.loss_metrics(), metrics.SHARED_LOSS, metrics.SCALED + "rmse"]


def _scorers() -> Any:
    """scikit-learn's metrics bring scipy.stats along, which few studies need."""
    return import_quickly("sklearn.metrics")


def is_scorer(spec: Any) -> bool:
    """Whether ``make_scorer`` or ``get_scorer`` made it."""
    return "sklearn.metrics" in sys.modules and isinstance(spec, type(_scorers().get_scorer("r2")))


def is_own(spec: Any) -> bool:
    """Whether ``spec`` is no built-in metric or loss, but code, or the name of a scorer."""
    if isinstance(spec, str):
        return spec not in (*_built_in(), "accuracy") and spec in _scorers().get_scorer_names()
    return bool(own_call(spec)) or (callable(spec) and losses.FAMILY.describe(spec) is None)


@dataclass(frozen=True)
class OwnMetric:
    """The user's ``code``, which is called with labels as the data has them."""

    name: str
    code: Any
    #: None for numbers, and for several labels, which are given as 0 and 1.
    classes: np.ndarray | None
    weighted: bool
    by_rows: bool = False
    greater_is_better: bool = False

    @property
    def loss(self) -> losses.Loss | None:
        """The regression loss that it is, if any."""
        is_loss = isinstance(self.code, losses.Loss) and not self.code.classifies
        return self.code if is_loss else None

    def described(self) -> dict[str, Any]:
        """What a run folder keeps of it."""
        facts = {name: getattr(self, name) for name in ("name", "by_rows", "greater_is_better")}
        return {metrics.OWN: facts | {"code": digest(self.code)}}

    def __call__(self, truth: Truth, output: Output) -> Any:
        value = np.asarray(self._value(truth, output), dtype=float)
        return value if value.ndim else float(value)

    def _value(self, truth: Truth, output: Output) -> Any:
        if isinstance(self.code, losses.Loss):
            return _loss_of_rows(self.code, truth, output)
        y, prediction = truth.target.copy(), output.prediction.copy()
        if (classes := self.classes) is not None:
            y, prediction = classes[y], classes[prediction]
            classes, output = _by_sorted_labels(classes, output)
        weights = {"sample_weight": truth.weight} if self.weighted else {}
        if is_scorer(self.code):
            return self.code(_Predicted(prediction, output, classes), y, y, **weights)
        if _PROBABILITY.search("".join(list(parameters_of(self.code))[1:2])):
            prediction = _probability(output)
            prediction = prediction[..., 1] if prediction.shape[-1] == 2 else prediction
        return self.code(y, prediction, **weights)


def _by_sorted_labels(classes: np.ndarray, output: Output) -> tuple[np.ndarray, Output]:
    """A metric sees no declared order, so it takes the columns as scikit-learn does: sorted."""
    try:
        order = np.argsort(classes)
    except TypeError:
        return classes, output
    tables = (None if a is None else a[:, order] for a in (output.probability, output.score))
    return classes[order], Output(order.argsort()[output.prediction], *tables)


def _probability(output: Output) -> np.ndarray:
    if output.probability is None:
        raise AttributeError("there are no probabilities")
    return output.probability.copy()


def _loss_of_rows(loss: losses.Loss, truth: Truth, output: Output) -> np.ndarray:
    score, y = output.prediction, truth.target
    if loss.classifies:
        logs = np.log(_probability(output).clip(metrics.SMALLEST_PROBABILITY))
        score, y = logs[..., 1] - logs[..., 0], 2.0 * y - 1
    with torch.no_grad():
        values = loss(torch.tensor(score).flatten(), torch.tensor(y).flatten())
    return values.view(len(y), -1).mean(1).numpy()


class _Predicted(BaseEstimator):
    """Stands in for a fitted model before a scorer, with the predictions that it has made."""

    def __init__(self, prediction: np.ndarray, output: Output, classes: Any) -> None:
        self.classifies = output.probability is not None or output.prediction.dtype.kind == "i"
        several = prediction.ndim > 1
        self.classes_ = np.arange(prediction.shape[1]) if several else classes
        answers = {"predict": prediction}
        if output.probability is not None:
            answers["predict_proba"] = output.probability[..., 1] if several else output.probability
        elif (score := output.score) is not None:
            answers["decision_function"] = score[..., 1] if score.shape[-1] == 2 else score
        for name, answer in answers.items():
            method: Any = partial(lambda answer, X: answer.copy(), answer)
            method.__name__ = name
            setattr(self, name, method)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.classifies else "regressor"
        tags.classifier_tags = ClassifierTags() if self.classifies else None
        return tags


def own_metric(
    spec: Any, sample: Sample, outputs: list[str] | None, models: list[tuple[str, Any]]
) -> OwnMetric:
    """The metric for ``spec``, which is tried on good and on bad predictions of the targets."""
    name, code = _named(spec)
    if isinstance(code, losses.Loss):
        _check_loss(name, code, sample, outputs)
    takes_weights = is_scorer(code) or "sample_weight" in parameters_of(code)
    classes = None if sample.target_names else sample.classes
    name = f"own_{name}" if name in (*_built_in(), *_TAKEN) else name
    metric = OwnMetric(name, code, classes, sample.weight is not None and takes_weights)
    truth = sample.truth()
    made_up = _made_up(sample, outputs)
    try:
        with heard():
            good, bad = (metric(truth, output) for output in made_up)
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise InputError(f"The metric {name} fails on (y, prediction) with {problem}") from error
    if np.shape(good) not in ((), (len(sample),)):
        raise InputError(
            f"The metric {name} must give one number, or one for each row, but gave the shape "
            f"{np.shape(good)} for {len(sample)} rows."
        )
    if by_rows := np.ndim(good) == 1:
        good, bad = truth.mean(good), truth.mean(bad)
    elif sample.weight is not None and not takes_weights:
        raise InputError(
            f"The study has weights, so the metric {name} must take sample_weight, or give a "
            "value for each row."
        )
    declared = True if is_scorer(code) else False if isinstance(code, losses.Loss) else None
    declared = getattr(getattr(code, "func", None), "greater_is_better", declared)
    greater = getattr(code, "greater_is_better", declared)
    if greater is None and (math.isnan(good - bad) or math.isclose(good, bad)):
        raise InputError(
            f"The metric {name} gives {good:g} for good predictions and {bad:g} for bad ones. "
            "Set its attribute greater_is_better to say which way is better."
        )
    if greater is None and _is_signed(metric, truth, made_up[0], good, bad):
        raise InputError(
            f"The metric {name} moves one way for predictions that are too high, and the other "
            "for too low. Set its attribute greater_is_better to say which way is better."
        )
    if is_scorer(code) and not hasattr(code, "greater_is_better") and good < bad:
        raise InputError(
            f"The scorer {name} ranks bad predictions ({bad:g}) above good ones ({good:g}). "
            "Check greater_is_better in make_scorer."
        )
    if lacking := [n for n, m in models if classes is not None and not hasattr(m, "predict_proba")]:
        try:
            with heard():
                metric(truth, Output(made_up[0].prediction, score=made_up[0].probability))
        except AttributeError as error:
            message = f"{name} needs probabilities, and the model {lacking[0]!r} gives none."
            raise InputError(message) from error
    greater = bool(good > bad if greater is None else greater)
    return replace(metric, by_rows=by_rows, greater_is_better=greater)


def _is_signed(metric: OwnMetric, truth: Truth, like: Output, good: float, high: float) -> bool:
    """Whether predictions that are too low lie on the other side of ``good`` than ``high`` ones."""
    if like.probability is not None:
        return False
    lowest = np.broadcast_to(like.prediction.min(0), like.prediction.shape)
    try:
        with heard():
            low = metric(truth, Output(lowest))
    except Exception:
        # Some metrics, such as a correlation, refuse a constant.
        return False
    low = truth.mean(low) if np.ndim(low) else low
    return bool((low - good) * (high - good) < -0.05 * (high - good) ** 2)


def _named(spec: Any) -> tuple[str, Any]:
    """The metric's name, and what to call."""
    if isinstance(spec, str):
        return spec, _scorers().get_scorer(spec)
    if is_scorer(spec):
        # It prints as make_scorer(function, ...), and negates what is better when lower.
        name = "".join(re.findall(r"^make_scorer\((\w+)", repr(spec))) or "score"
        return "neg_" * ("greater_is_better=False" in repr(spec)) + name, spec
    call = own_call(spec)
    code = call[0] if call else spec
    name = getattr(getattr(code, "func", code), "__name__", type(code).__name__).strip("<>")
    if isinstance(code, nn.Module | type):
        return name, losses.resolve(spec)
    return name, partial(code, **call[1]) if call and isinstance(spec, Mapping) else code


def _check_loss(name: str, loss: losses.Loss, sample: Sample, outputs: list[str] | None) -> None:
    """A loss takes scores, and models of any kind share only their predictions."""
    if loss.classifies != (sample.classes is not None):
        task = "classification" if loss.classifies else "regression"
        raise InputError(f"The metric {name} is a loss for {task}, and these models are not.")
    if sample.classes is not None:
        if sample.classes.shape[-1] > 2:
            raise InputError(f"As a metric, the loss {name} takes two classes. {_INSTEAD}")
        return
    scores = torch.linspace(-2, 2, 5, dtype=torch.float64)
    if outputs or loss.outputs > 1 or not loss.inverse_link(scores).equal(scores):
        raise InputError(f"The loss {name} takes scores that are not the predictions. {_INSTEAD}")
    if loss.needs_residual_scale:
        raise InputError(f"As a metric, {name} needs a fixed scale.")


def _made_up(sample: Sample, outputs: list[str] | None) -> list[Output]:
    """Predictions that are nearly right, and ones that have nothing to do with the targets."""
    y = sample.target
    shuffled = np.random.default_rng(0).permutation(y)
    if sample.classes is not None:
        count = sample.classes.shape[-1]
        return [Output(p, 0.9 * np.eye(count)[p] + 0.1 / count) for p in (y, shuffled)]
    # Both are inside the range of positive targets, as a deviance needs.
    guesses = [0.999 * y + 0.001 * y.mean(0), shuffled + y.std(0)]
    if outputs:
        guesses = [np.repeat(g.reshape(len(y), -1)[:, :1], len(outputs), 1) for g in guesses]
    return list(map(Output, guesses))
