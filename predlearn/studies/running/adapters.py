"""Fitting and predicting in one way for predlearn's estimators and for any other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from predlearn.data.labels import class_indices
from predlearn.errors import DivergenceError, InputError
from predlearn.estimator import ERM, Fit, fit_together
from predlearn.linalg.threads import libraries_single_threaded
from predlearn.studies.metrics import Output
from predlearn.studies.planning.contenders import weight_keyword
from predlearn.studies.planning.sample import Sample


def fit_all(fits: Sequence[tuple[Any, Sample]]) -> list[Exception | None]:
    """Fit each model to its rows, in place. The result is each one's error."""
    if all(isinstance(model, ERM) for model, _ in fits):
        ours = [Fit(m, s.X, s.labels(), s.weight, s.groups, s.time, s.dependence) for m, s in fits]
        return fit_together(ours)
    return [_fit_foreign(model, rows) for model, rows in fits]


def _fit_foreign(model: Any, rows: Sample) -> Exception | None:
    weights = {} if rows.weight is None else {weight_keyword(model): rows.weight}
    try:
        # On one thread, rounding cannot depend on the number of jobs.
        with libraries_single_threaded():
            model.fit(rows.as_given(), rows.y, **weights)
    except Exception as error:
        return error
    return None


def predict(model: Any, rows: Sample) -> Output:
    """The model's predictions, with classes and probability columns in the study's order."""
    X = rows.X if isinstance(model, ERM) else rows.as_given()
    prediction = np.asarray(model.predict(X))
    if prediction.size != len(rows):
        raise InputError(f"The model gave the shape {prediction.shape} for {len(rows)} rows.")
    prediction = prediction.reshape(len(rows))
    if rows.classes is None:
        output = Output(prediction.astype(float))
    else:
        evidence = _class_evidence(model, X, rows.classes)
        output = Output(class_indices(prediction, rows.classes), **evidence)
    if not all(np.isfinite(a).all() for a in vars(output).values() if a is not None):
        raise DivergenceError("Some predictions are not finite.")
    return output


def _class_evidence(model: Any, X: Any, classes: np.ndarray) -> dict[str, np.ndarray]:
    table = np.zeros((len(X), len(classes)))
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
