"""The model that ignores the features, which every study includes."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from predlearn import losses
from predlearn.data.inputs import as_table
from predlearn.estimator import ERM
from predlearn.fingerprint import digest
from predlearn.losses import Loss
from predlearn.studies.planning.offsets import offset_table


class Baseline(BaseEstimator):
    """The mean of each target, or the shares of the classes. Several labels come as 0 and 1."""

    def __init__(self, classify: bool = False) -> None:
        self.classify = classify

    def fit(self, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        if self.classify and y.ndim == 1:
            codes, self.classes_ = pd.factorize(y)
            totals = np.bincount(codes, sample_weight)
            self.shares_ = totals / totals.sum()
            self.constant_ = self.classes_[self.shares_.argmax()]
        else:
            self.shares_ = mean = np.average(y, axis=0, weights=sample_weight)
            self.constant_ = (mean > 0.5).astype(int) if self.classify else mean
        return self

    def predict(self, X: Any) -> np.ndarray:
        return np.full((np.shape(X)[0], *np.shape(self.constant_)), self.constant_)

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.tile(self.shares_, (np.shape(X)[0], 1))


class InterceptOnly(BaseEstimator):
    """The best constant scores under ``loss``, beside any ``offset``. ``model_`` predicts."""

    def __init__(self, loss: Any, offset: Any = None) -> None:
        self.loss, self.offset = loss, offset

    def inputs(self, X: Any) -> Any:
        """All that ``model_`` sees of these rows."""
        if self.offset is None:
            return np.zeros((np.shape(X)[0], 1))
        return offset_table(self.offset, as_table(X))[1]

    def fit(self, X: Any, y: Any, sample_weight: np.ndarray | None = None) -> Self:
        term = None if self.offset is None else offset_table(self.offset, as_table(X))[0]
        model = ERM(loss=self.loss, offset=term, device="cpu")
        self.model_ = model.fit(self.inputs(X), y, sample_weight, independent=True)
        return self

    def rule(self) -> str:
        """What it predicts, in words."""
        [name] = losses.FAMILY.describe(losses.resolve(self.loss)) or ["models'"]
        beside = "" if self.offset is None else f", beside the offset {self.offset}"
        return f"the best constant under the {name} loss{beside}"


def fair_baseline(models: list[Any], aim: Loss | None) -> InterceptOnly | None:
    """A baseline that is not handicapped where the mean would be, or else None.

    That is so if the metric is the loss ``aim``, whose best constant is not the mean, or if the
    ``models`` that could have an offset all have the same, and add it on the same scale.
    """
    ours = [model for model in models if isinstance(model, ERM)]
    offsets = {model.offset for model in ours}
    own = [] if None in offsets else [losses.resolve(model.loss) for model in ours]
    # Spaces alone make no other term.
    terms = {"".join(str(offset).split()) for offset in offsets}
    if len(terms) != 1 or len(set(map(_scale, own))) != 1:
        # The mean is the best constant under a deviance too.
        plain = aim is None or _scale(aim) == "log" or aim.quadratic
        return None if plain else InterceptOnly(aim)
    offset, scale = ours[0].offset, _scale(own[0])
    if aim is not None and (_scale(aim) == scale or aim.outputs > 1):
        return InterceptOnly(aim, offset)
    if scale == "margin":
        probabilistic = (m.loss for m in ours if hasattr(m, "predict_proba"))
        return InterceptOnly(next(probabilistic, "logistic"), offset)
    return InterceptOnly("squared" if scale == "target" else own[0], offset)


def _scale(loss: Loss) -> str:
    """The scale of the scores to which an offset is added."""
    if loss.classifies:
        return "margin"
    if loss.shift_equivariant or not loss.has_link:
        return "target"
    return "log" if loss.support and losses.FAMILY.describe(loss) else digest(loss)
