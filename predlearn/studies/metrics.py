"""The common scales on which models with different losses are compared. NaN means undefined."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from predlearn.errors import InputError, unknown

#: A probability counts as at least this, so that one row cannot make a log loss infinite.
SMALLEST_PROBABILITY = 1e-15
#: Before a regression metric's name, it measures each of several targets in its own SD.
SCALED = "scaled_"
#: After the name of a loss that is half a deviance, it names the whole deviance.
DEVIANCE = "_deviance"
#: The metric of models that share a user's loss with several outputs.
SHARED_LOSS = "loss"
#: The key under which a plan describes a metric of the user's.
OWN = "own"


@dataclass(frozen=True)
class Truth:
    """Targets (n,) or (n, t), as numbers or class positions, and their weights (n,)."""

    target: np.ndarray
    weight: np.ndarray
    #: The true regression function (n,), where a simulator drew the rows.
    regression: np.ndarray | None = None
    #: The units (t,) of several numeric targets. They stay the same for any part of the rows.
    scale: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Truth":
        """These rows."""
        regression = None if self.regression is None else self.regression[rows]
        return Truth(self.target[rows], self.weight[rows], regression, self.scale)

    def column(self, place: int) -> "Truth":
        """One of several targets."""
        return Truth(self.target[:, place], self.weight)

    def mean(self, values: np.ndarray) -> Any:
        """The weighted mean of one value per row, or of each column of them."""
        mean = np.average(values, axis=0, weights=self.weight)
        return mean if values.ndim > 1 else float(mean)

    def variance(self) -> Any:
        """The weighted variance of each target, which is exactly 0 for a constant one."""
        varies = np.ptp(self.target, axis=0) > 0
        return self.mean(np.square(self.target - self.mean(self.target))) * varies


@dataclass(frozen=True)
class Output:
    """A model's predictions: (n,), or with a column for each target, label, quantile or output."""

    prediction: np.ndarray
    #: A classifier's probabilities, or else its decision scores: (n, c), or (n, t, 2) for labels.
    probability: np.ndarray | None = None
    score: np.ndarray | None = None
    #: The standard deviation (n,) of a model that predicts one.
    sd: np.ndarray | None = None
    #: Each row's value (n,) of a user's loss, so that a run folder can be judged without its code.
    loss: np.ndarray | None = None

    def take(self, rows: Any) -> "Output":
        """These rows."""
        return Output(**{name: a[rows] for name, a in vars(self).items() if a is not None})

    def column(self, place: int) -> "Output":
        """What concerns one of several targets."""
        return replace(self, loss=None).take(np.s_[:, place])


@dataclass(frozen=True)
class Metric:
    """The mean of a loss ``of_rows`` (or its ``root``), or else a function ``of_all`` rows."""

    name: str
    of_rows: Callable[[Truth, Output], np.ndarray] | None = None
    of_all: Callable[[Truth, Output], float] | None = None
    root: bool = False
    #: The factor that makes lower better: -1 where higher is better.
    sign: int = 1
    needs_probabilities: bool = False
    #: The training loss whose risk ranks models as this metric does, as a config names it.
    loss: Any = None
    #: Before any root, the metric is this multiple of that risk.
    factor: float = 1.0
    #: For R², the rmse from which it is computed over several folds.
    basis: "Metric | None" = None
    #: Which targets it takes, as a loss declares it.
    support: str | None = None
    #: What it is, where its name leaves a doubt.
    meaning: str = ""

    def __call__(self, truth: Truth, output: Output) -> float:
        if self.needs_probabilities and output.probability is None:
            return math.nan
        if self.of_rows is None:
            assert self.of_all is not None
            return self.of_all(truth, output)
        mean = truth.mean(self.of_rows(truth, output))
        return math.sqrt(mean) if self.root else mean


def _squared(truth: Truth, output: Output) -> np.ndarray:
    return np.square(truth.target - output.prediction)


def _absolute(truth: Truth, output: Output) -> np.ndarray:
    return np.abs(truth.target - output.prediction)


def explained(squared_error: Any, truth: Truth) -> Any:
    """The R² of a mean squared error on these rows, or of each in an array."""
    variance = truth.variance()
    if truth.scale is not None:
        variance = np.mean(variance / truth.scale**2)
    return 1 - squared_error / (float(variance) or math.nan)


def _r2(truth: Truth, output: Output) -> float:
    return explained(truth.mean(_squared(truth, output)), truth)


def _wrong(truth: Truth, output: Output) -> np.ndarray:
    return (truth.target != output.prediction).astype(float)


def _probability_of_truth(truth: Truth, output: Output) -> np.ndarray:
    assert output.probability is not None
    return output.probability[np.arange(len(truth.target)), truth.target]


def _log_loss(truth: Truth, output: Output) -> np.ndarray:
    return -np.log(_probability_of_truth(truth, output).clip(SMALLEST_PROBABILITY))


def _brier(truth: Truth, output: Output) -> np.ndarray:
    assert output.probability is not None
    total = np.square(output.probability).sum(1) - 2 * _probability_of_truth(truth, output) + 1
    # With two classes, the custom is to count the positive class alone.
    return total / 2 if output.probability.shape[1] == 2 else total


def _balanced_error(truth: Truth, output: Output) -> float:
    if np.ptp(truth.target) == 0:
        return math.nan
    total = np.bincount(truth.target, truth.weight)
    wrong = np.bincount(truth.target, truth.weight * _wrong(truth, output))
    return float(np.mean(wrong[total > 0] / total[total > 0]))


def _ranked(area: Callable[[np.ndarray, np.ndarray], float], truth: Truth, output: Output) -> float:
    """One class against the rest, averaged; undefined unless every class has a test row.

    ``area`` gets the weights of the class and of the rest at each distinct score, from the lowest.
    """
    ranking = output.score if output.probability is None else output.probability
    if ranking is None or len(np.unique(truth.target)) < ranking.shape[1]:
        return math.nan
    areas = []
    for label in [1] if ranking.shape[1] == 2 else range(ranking.shape[1]):
        rank = np.unique(ranking[:, label], return_inverse=True)[1]
        positive = np.bincount(rank, truth.weight * (truth.target == label))
        areas.append(area(positive, np.bincount(rank, truth.weight * (truth.target != label))))
    return float(np.mean(areas))


def _auroc(positive: np.ndarray, negative: np.ndarray) -> float:
    outranked = negative.cumsum() - negative / 2
    return (positive * outranked).sum() / (positive.sum() * negative.sum())


def _average_precision(positive: np.ndarray, negative: np.ndarray) -> float:
    precision = positive[::-1].cumsum() / (positive + negative)[::-1].cumsum()
    return (positive[::-1] * precision).sum() / positive.sum()


_RMSE = Metric("rmse", _squared, root=True, loss="squared")
REGRESSION = [
    _RMSE,
    Metric("mae", _absolute, loss="absolute"),
    Metric("r2", of_all=_r2, sign=-1, basis=_RMSE),
]
CLASSIFICATION = [
    Metric("error", _wrong),
    Metric("log_loss", _log_loss, needs_probabilities=True, loss="logistic"),
    Metric("brier", _brier, needs_probabilities=True),
    Metric("balanced_error", of_all=_balanced_error),
    Metric("auroc", of_all=partial(_ranked, _auroc), sign=-1),
    Metric("average_precision", of_all=partial(_ranked, _average_precision), sign=-1),
]


def metrics_for(
    classify: bool, spec: Any, several: bool = False, pointwise: bool = True
) -> dict[str, Metric]:
    """A task's metrics by name, first the one that ``spec`` asks for: a name, or a loss.

    There are ``several`` targets or one, and predictions are ``pointwise`` if each stands for one.
    """
    known = {metric.name: metric for metric in (CLASSIFICATION if classify else REGRESSION)}
    name, arguments = name_and_arguments(spec)
    scaled = several and not classify and str(name).startswith(SCALED)
    name = name.removeprefix(SCALED) if scaled else name
    if isinstance(spec, str) and name in known:
        asked = known[name]
    elif name == OWN:
        asked = _stored_metric(arguments)
    elif classify and name in ("accuracy", "zero_one"):
        raise InputError(f"For {name}, use the metric 'error', the share of wrong predictions.")
    elif classify:
        raise unknown("classification metric", name, known)
    elif spec == SHARED_LOSS:
        asked = Metric(name, _stored_loss, meaning="the mean of the loss that the models share")
    else:
        asked = _of_loss(name, arguments)
    if several:
        known = {name: _averaged(metric) for name, metric in known.items()}
        asked = asked if name in (SHARED_LOSS, OWN) else _averaged(asked)
    if several and not classify:
        asked, rmse = _scaled(asked) if scaled else asked, _scaled(known["rmse"])
        known = {rmse.name: rmse, "r2": replace(known.pop("r2"), basis=rmse), **known}
    return {asked.name: asked} | (known if pointwise else {})


def loss_metrics() -> list[str]:
    """The names of the metrics that are made from a built-in loss."""
    from predlearn.losses import FAMILY, Tweedie

    losses = {name: loss for name, loss in FAMILY.members.items() if not loss.classifies}
    return [*losses, *(n + DEVIANCE for n, loss in losses.items() if issubclass(loss, Tweedie))]


def name_and_arguments(spec: Any) -> tuple[Any, Any]:
    """The name and the arguments of a metric."""
    return next(iter(spec.items())) if isinstance(spec, Mapping) and len(spec) == 1 else (spec, {})


def _stored_loss(truth: Truth, output: Output) -> np.ndarray:
    assert output.loss is not None
    return output.loss


def _stored_metric(own: Mapping[str, Any]) -> Metric:
    """A user's metric without its code. Fits keep its scores, and any value for each row."""
    sign = -1 if own["greater_is_better"] else 1
    meaning = f"your own metric, in which {'higher' if sign < 0 else 'lower'} is better"
    metric = Metric(str(own["name"]), sign=sign, meaning=meaning)
    if own["by_rows"]:
        return replace(metric, of_rows=_stored_loss)
    return replace(metric, of_all=lambda truth, output: math.nan)


def _of_loss(name: Any, arguments: Any) -> Metric:
    """The mean of a built-in loss at the scores that the predictions stand for."""
    import torch

    from predlearn.losses import FAMILY

    name = FAMILY.aliases.get(str(name), name)
    if name not in loss_metrics():
        raise unknown("regression metric", name, [*(m.name for m in REGRESSION), *loss_metrics()])
    kind, factor = name.removesuffix(DEVIANCE), 2.0 if name.endswith(DEVIANCE) else 1.0
    loss = FAMILY.create({kind: arguments})
    if loss.needs_residual_scale:
        raise InputError(f"As a metric, {name} needs a fixed scale: {{{name}: {{delta: 1}}}}.")

    def of_rows(truth: Truth, output: Output) -> np.ndarray:
        score, y = torch.tensor(output.prediction), torch.tensor(truth.target)
        if kind == "gaussian":
            score = torch.stack([score, torch.tensor(output.sd).log()], dim=1)
        if loss.support is None:
            return loss(score, y).numpy()
        # A mean of 0 is exact for a target of 0. Any other that is not positive cannot be.
        outside = torch.where((score == 0) & (y == 0), 0.0, torch.inf)
        return factor * torch.where(score > 0, loss(score.log(), y), outside).numpy()

    meaning = ""
    if loss.support is not None:
        power = "".join(f" of power {value:g}" for value in loss.arguments().values())
        meaning = f"{'half ' * (factor == 1)}the mean unit deviance{power}"
    elif kind == "gaussian":
        meaning = "the mean negative log-density under the predicted mean and SD"
    elif loss.outputs > 1:
        levels = ", ".join(map(str, loss.arguments()["tau"]))
        meaning = f"the mean pinball loss over the quantiles {levels}"
    risk = {kind: loss.arguments()} if loss.smooth and loss.has_link else None
    return Metric(name, of_rows, loss=risk, factor=factor, support=loss.support, meaning=meaning)


def _averaged(metric: Metric) -> Metric:
    """The mean of ``metric`` over several targets. Any root is taken of that mean."""

    def mean(of_one: Any, truth: Truth, output: Output) -> Any:
        places = range(truth.target.shape[1])
        return sum(of_one(truth.column(j), output.column(j)) for j in places) / len(places)

    if metric.of_rows is None:
        return replace(metric, of_all=partial(mean, metric.of_all))
    return replace(metric, of_rows=partial(mean, metric.of_rows))


def _scaled(metric: Metric) -> Metric:
    """``metric`` after each target and its predictions are divided by that target's scale."""
    if (unscaled := metric.of_rows) is None:
        raise InputError(f"{metric.name} has no units, so it needs no {SCALED!r}.")

    def of_rows(truth: Truth, output: Output) -> np.ndarray:
        assert truth.scale is not None
        target = replace(truth, target=truth.target / truth.scale)
        return unscaled(target, Output(output.prediction / truth.scale))

    return replace(metric, name=SCALED + metric.name, of_rows=of_rows, loss=None)
