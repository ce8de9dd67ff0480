"""The common scales on which models with different losses are compared. NaN means undefined."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from predlearn.errors import InputError, unknown

#: A probability counts as at least this, so that one row cannot make a log loss infinite.
SMALLEST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Truth:
    """Targets (n,), as numbers or class positions, and their weights (n,)."""

    target: np.ndarray
    weight: np.ndarray
    #: The true regression function (n,), where a simulator drew the rows.
    regression: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Truth":
        """These rows."""
        return Truth(**{name: a[rows] for name, a in vars(self).items() if a is not None})

    def mean(self, values: np.ndarray) -> float:
        """The weighted mean of one value per row."""
        return float(np.average(values, weights=self.weight))


@dataclass(frozen=True)
class Output:
    """Predictions (n,); for classes also probabilities (n, c), or else decision scores (n, c)."""

    prediction: np.ndarray
    probability: np.ndarray | None = None
    score: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Output":
        """These rows."""
        return Output(**{name: a[rows] for name, a in vars(self).items() if a is not None})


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
    #: The training loss whose risk ranks models as this metric does.
    loss: str | None = None
    #: For R², the rmse from which it is computed over several folds.
    basis: "Metric | None" = None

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
    variance = truth.mean(np.square(truth.target - truth.mean(truth.target)))
    return 1 - squared_error / (variance if np.ptp(truth.target) else math.nan)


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


def _auroc(truth: Truth, output: Output) -> float:
    """One class against the rest, averaged; undefined unless every class has a test row."""
    ranking = output.score if output.probability is None else output.probability
    if ranking is None or len(np.unique(truth.target)) < ranking.shape[1]:
        return math.nan
    areas = []
    for label in [1] if ranking.shape[1] == 2 else range(ranking.shape[1]):
        rank = np.unique(ranking[:, label], return_inverse=True)[1]
        positive = np.bincount(rank, truth.weight * (truth.target == label))
        negative = np.bincount(rank, truth.weight * (truth.target != label))
        outranked = negative.cumsum() - negative / 2
        areas.append((positive * outranked).sum() / (positive.sum() * negative.sum()))
    return float(np.mean(areas))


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
    Metric("auroc", of_all=_auroc, sign=-1),
]


def deciding_metric(classify: bool, spec: Any) -> Metric:
    """The metric that ``spec`` asks for."""
    return next(iter(metrics_for(classify, spec).values()))


def metrics_for(classify: bool, spec: Any) -> dict[str, Metric]:
    """A task's metrics by name, first the one that ``spec`` asks for: a name, or a loss."""
    known = {metric.name: metric for metric in (CLASSIFICATION if classify else REGRESSION)}
    if isinstance(spec, str) and spec in known:
        return {spec: known[spec], **known}
    from predlearn.losses import FAMILY, ResidualLoss

    names = [n for n, loss in FAMILY.members.items() if issubclass(loss, ResidualLoss)]
    name = next(iter(spec), None) if isinstance(spec, Mapping) else spec
    if classify and name in ("accuracy", "zero_one"):
        raise InputError(f"For {name}, use the metric 'error', the share of wrong predictions.")
    name = FAMILY.aliases.get(str(name), name)
    if classify or name not in names:
        task = "classification" if classify else "regression"
        raise unknown(f"{task} metric", name, [*known, *([] if classify else names)])
    loss = FAMILY.create(spec)
    if loss.needs_residual_scale:
        raise InputError(f"As a metric, {name} needs a fixed scale: {{{name}: {{delta: 1}}}}.")

    def of_rows(truth: Truth, output: Output) -> np.ndarray:
        import torch

        return loss(torch.tensor(output.prediction), torch.tensor(truth.target)).numpy()

    return {str(name): Metric(str(name), of_rows), **known}
