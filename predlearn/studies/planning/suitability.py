"""Refusing, before any fit, rows that a model or the metric cannot take."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import get_tags

from predlearn.components import own_call
from predlearn.data.dependence import Dependence
from predlearn.data.encoding import Encoder
from predlearn.data.labels import class_weights
from predlearn.data.rows import Rows
from predlearn.data.schema import SOURCE
from predlearn.data.sparse_tables import SparseTable
from predlearn.errors import InputError
from predlearn.estimator import ERM
from predlearn.estimator.encoded import check_sparse, encode
from predlearn.estimator.probes import own_terms
from predlearn.estimator.settings import Settings
from predlearn.fingerprint import digest
from predlearn.losses import MarginLoss
from predlearn.losses.targets import for_targets, with_offset
from predlearn.objective import Objective, penalty_at
from predlearn.penalties import Sum
from predlearn.process import heard
from predlearn.studies.planning.categories import WithCategories
from predlearn.studies.planning.contenders import Contender, is_pipeline
from predlearn.studies.planning.offsets import offset_table
from predlearn.studies.planning.sample import Sample


def check_models(models: list[Contender], sample: Sample, given: Sequence[Any]) -> None:
    """Raise for a model that cannot take these rows. ``given`` is as for ``check_range``."""
    offsets, built = set(), set()
    for contender in models:
        measured = set()
        try:
            for model in contender.candidates:
                if not isinstance(model, ERM):
                    _check_foreign(model, sample)
                    continue
                _check_loss(model, sample, given)
                if isinstance(sample.X, SparseTable):
                    check_sparse(model.settings())
                if own_call(model.hypothesis) and (spec := digest(model.hypothesis)) not in built:
                    built.add(spec)
                    _check_module(model, sample)
                own = own_terms(model.settings().penalty)
                if own and (kinds := str([type(term) for term in own])) not in measured:
                    measured.add(kinds)
                    _check_penalty(model, sample)
                if model.offset is not None and model.offset not in offsets:
                    offsets.add(model.offset)
                    _check_offset(model.offset, sample)
        except InputError as error:
            raise InputError(f"Model {contender.name!r}: {error}") from error


def check_range(subject: str, support: str | None, sample: Sample, given: Sequence[Any]) -> None:
    """Raise for a target outside ``support``. ``given`` has ``y`` and any test set's, as passed."""
    target = sample.target.reshape(len(sample), -1)
    outside = target <= 0 if support == "positive" else target < 0
    if support is None or not outside.any():
        return
    row, column = np.argwhere(outside)[0]
    place, tested = int(sample.row[row]), row >= len(sample.X)
    y, place = (given[1], place - sample.rows_given) if tested else (given[0], place)
    where = f"at position {place}{' of the test set' if tested else ''}"
    if source := getattr(y, "attrs", {}).get(SOURCE):
        where = f"in row {y.index[place]} of {source}"
    name = sample.target_names[column] if sample.target_names else getattr(y, "name", None)
    other = "'squared' takes any" if target.min() < 0 else "'tweedie' and 'poisson' take zeros"
    raise InputError(
        f"{subject} needs {support} targets, but {'y' if name is None else repr(name)} has "
        f"{target[row, column]:g} {where} ({outside.any(1).sum()} such row(s) in all); {other}."
    )


def _check_loss(model: ERM, sample: Sample, given: Sequence[Any]) -> None:
    settings, classes = model.settings(), sample.classes
    loss = settings.loss
    if classes is not None and isinstance(loss, MarginLoss):
        loss = loss.for_classes(classes.shape[-1], settings.multiclass)
    loss = for_targets(loss, sample.target[0].size)
    check_range(str(loss), loss.support, sample, given)
    if own_call(model.loss) and classes is None and sample.target.ndim == 1:
        y = torch.tensor(sample.target[:8], dtype=torch.float64)
        try:
            loss(y.new_zeros(len(y), loss.outputs).squeeze(1), y)
        except Exception as error:
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            raise InputError(f"loss: {kind}{error}") from error
    if settings.offset is not None:
        with_offset(loss, torch.tensor(sample.target[:1]), torch.zeros(1))
    if settings.class_weight is not None and classes is not None:
        if sample.target_names:
            raise InputError(
                "class_weight gives each row the weight of its one class, but y has several "
                "labels. Use sample_weight, or make a study for each label."
            )
        class_weights(settings.class_weight, classes, np.ones(len(classes)))


def _objective(settings: Settings, sample: Sample) -> Objective:
    rows, complete = sample.take(np.arange(len(sample.X))), settings.missing == "drop"
    # Its warnings are for the fits to give. No rows are held out, so none are examined.
    with heard():
        checked = Rows.of(rows.X, rows.labels(), complete=complete, dependence=Dependence())
        return encode(settings, checked).objective


def _check_penalty(model: ERM, sample: Sample) -> None:
    """Measure the user's penalties once, at the hypothesis's starting weights."""
    settings = model.settings()
    penalty = Sum([term.at(1.0) for term in settings.penalty.terms()])
    objective = _objective(replace(settings, penalty=penalty), sample)
    try:
        penalty_at(objective.hypothesis.eval(), objective.penalty, objective.task.batch)
    except Exception as error:
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"penalty: {kind}{error}") from error


def _check_module(model: ERM, sample: Sample) -> None:
    """Make the module of a user's class or factory at the data's sizes, and try it on some rows."""
    try:
        _objective(model.settings(), sample)
    except InputError as error:
        raise InputError(f"hypothesis: {error}") from error


def _check_offset(offset: Any, sample: Sample) -> None:
    for table in sample.tables():
        term, columns = offset_table(offset, table)
        weight = torch.full((len(columns),), 1 / len(columns), dtype=torch.float64)
        options: Any = {"categorical": None, "coding": "full", "standardize": False}
        Encoder.learn(columns, weight, offset=term, **options)[0].offsets(columns)


def _check_foreign(model: Any, sample: Sample) -> None:
    """Only scikit-learn's own estimators are sure to declare what they take."""
    if isinstance(model, WithCategories):
        _check_text(model.estimator, sample)
    own = getattr(model, "estimator", None) if isinstance(model, WithCategories) else model
    # A pipeline may make its rows dense on the way.
    declares = type(own).__module__.startswith("sklearn.") and not is_pipeline(own)
    declares = declares and not hasattr(own, "estimator") and not hasattr(own, "estimators")
    if isinstance(sample.X, SparseTable) and declares and not get_tags(own).input_tags.sparse:
        raise InputError(f"{type(own).__name__} does not take sparse input.")
    while is_pipeline(model) or isinstance(model, WithCategories) or hasattr(model, "refit"):
        model = model[-1] if is_pipeline(model) else getattr(model, "estimator", None)
    if not sample.target_names or not type(model).__module__.startswith("sklearn."):
        return
    tags = get_tags(model)
    labels = tags.classifier_tags is not None and tags.classifier_tags.multi_label
    # Its networks take several targets without saying so.
    if not (tags.target_tags.multi_output or labels or hasattr(model, "hidden_layer_sizes")):
        kind = "Regressor" if sample.classes is None else "Classifier"
        raise InputError(
            f"{type(model).__name__} takes one target, and y has {len(sample.target_names)}. Wrap "
            f"it in sklearn.multioutput.MultiOutput{kind}."
        )


def _check_text(model: Any, sample: Sample) -> None:
    if not type(model).__module__.startswith("sklearn.") or not isinstance(sample.X, pd.DataFrame):
        return
    passes_on = {"categorical_features", "steps", "estimator", "estimators", "regressor"}
    if get_tags(model).no_validation or passes_on & model.get_params(deep=False).keys():
        return
    for name, column in sample.as_given().items():
        if column.dtype.kind == "O" and pd.to_numeric(column.dropna(), "coerce").isna().any():
            raise InputError(
                f"{type(model).__name__} takes only numbers, and the column {name!r} holds text. "
                "Drop it, or put the estimator in a Pipeline after a OneHotEncoder."
            )
