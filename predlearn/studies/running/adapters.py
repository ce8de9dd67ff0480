"""Fitting and predicting in one way for predlearn's estimators and for any other."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from predlearn import losses
from predlearn.data.labels import class_indices
from predlearn.errors import DivergenceError, InputError
from predlearn.estimator import ERM, Fit, fit_together
from predlearn.linalg.threads import libraries_single_threaded
from predlearn.studies.loss_outputs import predicts_sd
from predlearn.studies.metrics import Output
from predlearn.studies.outputs import both_classes
from predlearn.studies.planning.baseline import InterceptOnly
from predlearn.studies.planning.contenders import weight_keyword
from predlearn.studies.planning.sample import Sample


def fit_all(fits: Sequence[tuple[Any, Sample]]) -> list[Exception | None]:
    """Fit each model to its rows, in place. The result is each one's error."""
    if all(isinstance(model, ERM) for model, _ in fits):
        return fit_together([as_fit(model, rows) for model, rows in fits])
    return [_fit_foreign(model, rows) for model, rows in fits]


def as_fit(model: ERM, rows: Sample) -> Fit:
    """One of predlearn's models, with these rows as the arguments of its ``fit``."""
    return Fit(model, rows.X, rows.labels(), rows.weight, rows.groups, rows.time, rows.dependence)


def _fit_foreign(model: Any, rows: Sample) -> Exception | None:
    weights = {} if rows.weight is None else {weight_keyword(model): rows.weight}
    # scikit-learn takes several labels as a matrix of 0 and 1.
    y = rows.target if rows.target_names and not isinstance(model, InterceptOnly) else rows.y
    try:
        # On one thread, rounding cannot depend on the number of jobs.
        with libraries_single_threaded():
            X = rows.X if isinstance(model, InterceptOnly) else rows.as_given()
            model.fit(X, y, **weights)
    except Exception as error:
        return error
    return None


def predict(model: Any, rows: Sample) -> Output:
    """The model's predictions, with classes and probability columns in the study's order."""
    if isinstance(model, InterceptOnly):
        model, rows = model.model_, replace(rows, X=model.inputs(rows.X))
    ours = isinstance(model, ERM)
    X = rows.X if ours else rows.as_given()
    prediction = np.asarray(model.predict(X))
    if prediction.size == rows.target.size and len(prediction) == len(rows):
        prediction = prediction.reshape(rows.target.shape)
    elif not ours:
        raise InputError(
            f"The model gave the shape {prediction.shape} for targets of shape {rows.target.shape}."
        )
    if rows.classes is None:
        output = Output(prediction.astype(float), **_further_outputs(model, rows) if ours else {})
    elif rows.target_names:
        places = class_indices(prediction, rows.classes) if ours else prediction.astype(np.int64)
        output = Output(places, **_label_evidence(model, X, rows.target.shape))
    else:
        evidence = _class_evidence(model, X, rows.classes)
        output = Output(class_indices(prediction, rows.classes), **evidence)
    if not all(np.isfinite(a).all() for a in vars(output).values() if a is not None):
        raise DivergenceError("Some predictions are not finite.")
    return output


def _further_outputs(model: ERM, rows: Sample) -> dict[str, np.ndarray]:
    """What a loss with several scores says beyond the prediction."""
    loss = model.loss_
    if predicts_sd(loss):
        return {"sd": np.exp(model.decision_function(rows.X)[:, 1])}
    stated = losses.resolve(model.loss)
    if stated.outputs > 1 and losses.FAMILY.describe(stated) is None:
        with torch.no_grad():
            value = loss(model.fitted_state().scores(rows.X), torch.tensor(rows.target))
        return {"loss": value.numpy()}
    return {}


def _label_evidence(model: Any, X: Any, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    if hasattr(model, "predict_proba"):
        found = model.predict_proba(X)
        if isinstance(found, list):
            # A table for each label, without the column of a class that training lacked.
            pairs = zip(found, model.classes_, strict=True)
            found = np.column_stack([table @ (np.asarray(own) == 1) for table, own in pairs])
        return {"probability": both_classes(np.asarray(found, dtype=float))}
    score = np.asarray(model.decision_function(X) if hasattr(model, "decision_function") else [])
    return {"score": np.stack([-score, score], axis=-1)} if score.shape == shape else {}


def _class_evidence(model: Any, X: Any, classes: np.ndarray) -> dict[str, np.ndarray]:
    table = np.zeros((np.shape(X)[0], len(classes)))
    columns = class_indices(np.asarray(model.classes_), classes)
    if hasattr(model, "predict_proba"):
        table[:, columns] = model.predict_proba(X)
        return {"probability": table}
    if hasattr(model, "decision_function") and len(columns) == len(classes):
        score = np.asarray(model.decision_function(X))
        score = np.stack([-score, score], 1) if score.ndim == 1 else score
        if score.shape == table.shape:
            table[:, columns] = score
            return {"score": table}
    return {}
