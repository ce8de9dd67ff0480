"""What a model predicts for each row, as arrays and as named columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from predlearn import losses
from predlearn.data.labels import spelling
from predlearn.studies.metrics import Output


def output_names(loss: losses.Loss, targets: int) -> list[str] | None:
    """The columns that ``loss`` predicts, unless there is one for each target."""
    if loss.classifies or loss.outputs == 1:
        return None
    width = loss.inverse_link(torch.zeros(1, loss.outputs, dtype=torch.float64)).numel()
    if width == targets:
        return None
    taus = (losses.FAMILY.describe(loss) or {}).get("quantile", {}).get("tau")
    return [f"q{tau}" for tau in taus] if taus else [str(place) for place in range(width)]


def predicts_sd(loss: losses.Loss) -> bool:
    """Whether the second score of ``loss`` is the logarithm of a standard deviation."""
    return "gaussian" in (losses.FAMILY.describe(loss) or {})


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
