"""From the arguments of ``fit`` to an objective."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from predlearn.data.encoding import Encoder
from predlearn.data.features import Features
from predlearn.data.identifiers import refuse_identifiers
from predlearn.data.labels import class_indices, learn_classes
from predlearn.data.pixels import ImageEncoder
from predlearn.data.rows import Rows
from predlearn.errors import InputError
from predlearn.estimator.settings import Settings
from predlearn.hypotheses import Linear
from predlearn.hypotheses.far_values import fill_from_bulk
from predlearn.linalg.moments import largest
from predlearn.linear.model import make_objective
from predlearn.losses import ClassLoss, Loss, MarginLoss
from predlearn.objective import Objective
from predlearn.tuning import residual_deviation


@dataclass(frozen=True)
class Encoded:
    """The objective on some rows, with what was learned from them to make it."""

    objective: Objective
    encoder: Encoder
    classes: np.ndarray | None
    #: The sum of the weights as they were given.
    weight_total: float


def encode_targets(rows: Rows, loss: Loss, classes: np.ndarray | None) -> Tensor:
    """``y`` as ``loss`` takes it."""
    if classes is None or not isinstance(loss, ClassLoss):
        return torch.from_numpy(rows.numbers())
    return loss.targets(torch.from_numpy(class_indices(rows.y, classes)))


def _encode_features(settings: Settings, rows: Rows) -> tuple[Encoder, Features]:
    if isinstance(rows.table, np.ndarray) and rows.table.ndim == 4:
        if settings.categorical:
            raise InputError("categorical names columns of a table, but X holds images.")
        return ImageEncoder.of(rows.table, rows.weight, settings.standardize)
    refuse_identifiers(rows.table, settings.categorical)
    encoder, features = Encoder.learn(
        rows.table,
        rows.weight,
        categorical=settings.categorical,
        coding=settings.hypothesis.coding(bool(settings.penalty.terms())),
        standardize=settings.standardize,
    )
    # For a line, the mean is the one fill value that leaves the slope alone.
    if not isinstance(settings.hypothesis, Linear):
        features = fill_from_bulk(encoder, features, rows.table)
    return encoder, features


def encode(settings: Settings, rows: Rows) -> Encoded:
    """Learn the encoder and the classes from ``rows``, and set up the objective on them."""
    loss, hypothesis, penalty = settings.loss, settings.hypothesis, settings.penalty
    classes = None
    if isinstance(loss, MarginLoss):
        classes = learn_classes(rows.y)
        loss = loss.for_classes(len(classes), settings.multiclass)
    y = encode_targets(rows, loss, classes)
    if (size := largest(y)) and not 1e-100 <= size <= 1e100:
        raise InputError(
            f"The largest target is {size:g} in size, and its square would leave the range of "
            "floating point numbers. Rescale y to between 1e-100 and 1e100."
        )
    encoder, features = _encode_features(settings, rows)
    indices = None if classes is None else y.long().clamp_min(0).numpy()
    # A fit that holds no rows out is spared the examination.
    if penalty.is_tuned() or loss.needs_residual_scale or not hypothesis.linear_in_parameters:
        rows = rows.examined(classes is not None)
    structure = rows.structure(indices)
    if loss.needs_residual_scale:
        loss.set_residual_scale(residual_deviation(hypothesis, features, y, structure))
    objective = make_objective(hypothesis, loss, penalty, features, y, structure, settings.seed)
    return Encoded(objective, encoder, classes, rows.weight_total)
