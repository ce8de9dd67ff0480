"""From the arguments of ``fit`` to an objective."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from predlearn.data.columns import Categorical, Numeric
from predlearn.data.encoding import Encoder
from predlearn.data.features import Features
from predlearn.data.identifiers import refuse_identifiers
from predlearn.data.inputs import view_as_tensor
from predlearn.data.labels import class_indices, class_weights, learn_classes
from predlearn.data.pixels import ImageEncoder
from predlearn.data.rows import Rows
from predlearn.data.sparse_encoding import SparseEncoder
from predlearn.data.sparse_tables import SparseTable
from predlearn.errors import InputError
from predlearn.estimator.settings import Settings
from predlearn.hypotheses import Linear
from predlearn.hypotheses.far_values import fill_from_bulk
from predlearn.linalg.moments import largest
from predlearn.linear.model import make_objective
from predlearn.losses import ClassLoss, Loss, MarginLoss
from predlearn.losses.base import check_support
from predlearn.losses.targets import for_targets, with_offset, with_residual_scales
from predlearn.objective import HeldOut, Objective, function_terms
from predlearn.penalties import Batch
from predlearn.tuning import residual_deviation


@dataclass(frozen=True)
class Encoded:
    """The objective on some rows, with what was learned from them to make it."""

    objective: Objective
    encoder: Encoder
    #: The loss and the targets without any offset, which the objective's have taken in.
    loss: Loss
    y: Tensor
    classes: np.ndarray | None
    target_names: list[str] | None
    #: The sum of the weights as they were given.
    weight_total: float


def encode_targets(rows: Rows, loss: Loss, classes: np.ndarray | None) -> Tensor:
    """``y`` as ``loss`` takes it."""
    if classes is not None and isinstance(loss, ClassLoss):
        return loss.targets(torch.from_numpy(class_indices(rows.y, classes)))
    y = view_as_tensor(rows.numbers())
    check_support(loss, y, None if loss.support is None else np.flatnonzero(rows.kept))
    return y


def takes_sparse(settings: Settings) -> bool:
    """Whether the features may be sparse. A penalty on the function moves whole rows."""
    return settings.hypothesis.takes_sparse and not function_terms(settings.penalty)


def check_sparse(settings: Settings) -> None:
    """Refuse a model that cannot be fitted to sparse input."""
    dense = "If X is small enough, convert it with .toarray(), or a frame with .sparse.to_dense()."
    if not settings.hypothesis.takes_sparse:
        name = type(getattr(settings.hypothesis, "module", settings.hypothesis)).__name__
        raise InputError(
            f"{name} does not take sparse input; 'linear', 'mlp' and 'resnet' do, and with few "
            f"columns 'spline' and 'basis'. {dense}"
        )
    if not takes_sparse(settings):
        raise InputError(
            f"A penalty on the function does not take sparse input; one on the weights, such as "
            f"ridge, does. {dense}"
        )
    if settings.categorical:
        raise InputError(
            "categorical does not apply to sparse input, whose columns are all numbers. Pass "
            "levels in a data frame."
        )


def _encode_features(settings: Settings, rows: Rows) -> tuple[Encoder, Features]:
    if isinstance(rows.table, np.ndarray) and rows.table.ndim == 4:
        if settings.categorical or settings.offset is not None:
            raise InputError("categorical and offset name columns of a table, but X holds images.")
        return ImageEncoder.of(rows.table, rows.weight, settings.standardize)
    if isinstance(rows.table, SparseTable):
        check_sparse(settings)
        return SparseEncoder.of(rows.table, rows.weight, settings.standardize, settings.offset)
    refuse_identifiers(rows.table, settings.categorical)
    penalized = bool(settings.penalty.terms())
    encoder, features = Encoder.learn(
        rows.table,
        rows.weight,
        categorical=settings.categorical,
        coding=settings.hypothesis.coding(penalized),
        standardize=settings.standardize,
        offset=settings.offset,
        takes_sparse=takes_sparse(settings),
        penalized=penalized,
    )
    if not features.columns and not isinstance(settings.hypothesis, Linear):
        raise InputError("The offset takes every column of X, which leaves only 'linear' to fit.")
    # For a line, the mean is the one fill value that leaves the slope alone.
    if not isinstance(settings.hypothesis, Linear):
        features = fill_from_bulk(encoder, features, rows.table)
        gappy = (column for column in encoder.columns if column.name in features.imputed)
        features.fills.update({c.name: c.fill for c in gappy if isinstance(c, Numeric)})
    return encoder, features


def encode(settings: Settings, rows: Rows, validation: Rows | None = None) -> Encoded:
    """Learn the encoder and the classes from ``rows``, and set up the objective on them."""
    loss, hypothesis, penalty = settings.loss, settings.hypothesis, settings.penalty
    classes = None
    if isinstance(loss, MarginLoss):
        classes = learn_classes(rows.y)
        loss = loss.for_classes(classes.shape[-1], settings.multiclass)
    loss = for_targets(loss, rows.target_count)
    y = encode_targets(rows, loss, classes)
    if (size := largest(y)) and not 1e-100 <= size <= 1e100:
        raise InputError(
            f"The largest target is {size:g} in size, and its square would leave the range of "
            "floating point numbers. Rescale y to between 1e-100 and 1e100."
        )
    indices = None if classes is None or y.ndim > 1 else y.long().clamp_min(0).numpy()
    by_class = None
    if settings.class_weight is not None:
        by_class = _class_weights(rows, settings.class_weight, classes, indices)
        rows = rows.reweighted(by_class[indices])
    encoder, features = _encode_features(settings, rows)
    # A fit that holds no rows out is spared the examination.
    if penalty.is_tuned() or loss.needs_residual_scale or not hypothesis.linear_in_parameters:
        rows = rows.examined(classes is not None)
    structure, offset = rows.structure(indices), encoder.offsets(rows.table)
    if loss.needs_residual_scale:
        targets = (own if offset is None else own - offset for own in y.reshape(len(y), -1).T)
        deviations = [residual_deviation(hypothesis, features, own, structure) for own in targets]
        loss = with_residual_scales(loss, deviations)
    stated, shifted = with_offset(loss, y, offset)
    batch = _batch(encoder, features, rows, y) if function_terms(penalty) else None
    held_out = None
    if validation is not None:
        try:
            matched = validation.with_targets(rows.target_names, rows.target_count)
            held_out = _held_out(matched, encoder, loss, classes, by_class)
        except InputError as error:
            raise InputError(f"In X_val or y_val: {error}") from error
    objective = make_objective(
        hypothesis, stated, penalty, features, shifted, structure, settings.seed,
        settings.solver.as_named, batch, held_out,
    )  # fmt: skip
    return Encoded(objective, encoder, loss, y, classes, rows.target_names, rows.weight_total)


def _batch(encoder: Encoder, features: Features, rows: Rows, y: Tensor) -> Batch:
    values = None if features.x.ndim > 2 else encoder.by_input_column(rows.table)
    levels = {c.name: c.levels for c in encoder.columns if isinstance(c, Categorical)}
    names = list(encoder.names)
    return Batch(features.x, y, rows.weight, features.input_scale, names, levels, values)


def _held_out(
    rows: Rows, encoder: Encoder, loss: Loss, classes: np.ndarray | None, by_class: Tensor | None
) -> HeldOut:
    y = encode_targets(rows, loss, classes)
    if by_class is not None:
        rows = rows.reweighted(by_class[y.long().clamp_min(0)])
    y = with_offset(loss, y, encoder.offsets(rows.table))[1]
    return HeldOut(encoder.transform(rows.table), y, rows.weight)


def _class_weights(
    rows: Rows, setting: Any, classes: np.ndarray | None, indices: np.ndarray | None
) -> Tensor:
    if classes is None or indices is None:
        raise InputError(
            "class_weight gives each row the weight of its one class, but y has several labels. "
            "Use sample_weight, or fit a model to each label."
        )
    shares = np.bincount(indices, rows.weight.numpy())
    return torch.from_numpy(class_weights(setting, classes, shares))
