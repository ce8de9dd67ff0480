"""What a model predicts for each row, as arrays and as named columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from predlearn.data.labels import spelling
from predlearn.studies.metrics import Output


def both_classes(positive: np.ndarray) -> np.ndarray:
    """The probabilities (n, t, 2) of yes/no labels, from those of their second classes (n, t)."""
    return np.stack([1 - positive, positive], axis=-1)


def named(kind: str, values: np.ndarray, names: Sequence[Any] | None) -> dict[str, np.ndarray]:
    """``values`` (n,) under the name ``kind``, or each of their columns as ``kind_NAME``."""
    if names is None:
        return {kind: values.reshape(len(values))}
    return {f"{kind}_{spelling(n)}": column for n, column in zip(names, values.T, strict=True)}


def columns(output: Output, names: Sequence[str] | None, classes: Any) -> dict[str, np.ndarray]:
    """The predictions, any SD and any probabilities, as every file of predictions has them."""
    found = named("prediction", output.prediction, names)
    if output.sd is not None:
        found["sd"] = output.sd
    if output.probability is not None and names is None:
        found |= named("probability", output.probability, classes)
    elif output.probability is not None:
        found |= named("probability", output.probability[..., 1], names)
    return found
