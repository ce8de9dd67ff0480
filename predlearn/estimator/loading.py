"""From a model file to an estimator."""

import os
from collections.abc import Callable
from typing import Any

from predlearn.estimator import storage
from predlearn.estimator.erm import ERM, OLS


def load(
    path: str | os.PathLike[str],
    *,
    hypothesis: Any = None,
    loss: Any = None,
    penalty: Any = None,
) -> ERM:
    """Read a model that ``ERM.save`` wrote, without running any code from the file.

    A model that was fitted with a module of your own needs that module again. One that computes
    something else is refused.

    Parameters
    ----------
    path : str or path-like
        The file.
    hypothesis : nn.Module, class, function or mapping, default=None
        Your own hypothesis, if the model had one, as ``ERM`` took it. Its weights come from the
        file.
    loss : nn.Module, class, function or mapping, default=None
        Your own loss, if the model had one.
    penalty : nn.Module or list, default=None
        The whole penalty, if part of it was your own.

    Returns
    -------
    ERM
        The fitted model, on the CPU; an ``OLS`` if it was saved as one.

    Raises
    ------
    InputError
        If the file is missing, damaged or of a newer format.

    Examples
    --------
    >>> import predlearn as pr
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     pr.OLS().fit([[1], [2], [3]], [3, 5, 7]).save(f"{folder}/line.safetensors")
    ...     pr.load(f"{folder}/line.safetensors").coef_.round(6)
    array([2.])
    """
    return load_with(path, {"hypothesis": hypothesis, "loss": loss, "penalty": penalty})


def load_with(
    path: str | os.PathLike[str],
    supplied: dict[str, Any],
    find: Callable[[str, Any], Any] | None = None,
) -> ERM:
    """``load``, where ``find`` may give the user's components from the names in the file."""
    model, fitted = storage.load(path, {"ERM": ERM, "OLS": OLS}, supplied, find)
    model._fitted = fitted
    return model
