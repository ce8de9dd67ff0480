"""Telling whether two studies are the same, so that results are never mixed."""

import hashlib
import inspect
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from predlearn.components import Component
from predlearn.studies.sample import Sample


def hash_sample(sample: Sample) -> str:
    """A SHA-256 of the rows' values and the columns' names."""
    return hash_arrays([sample.X, sample.y, sample.row, sample.weight, sample.groups, sample.time])


def hash_arrays(arrays: Iterable[Any]) -> str:
    """A SHA-256 of arrays and data frames."""
    digest = hashlib.sha256()
    for array in arrays:
        if isinstance(array, pd.DataFrame):
            text = [
                (name, not pd.api.types.is_numeric_dtype(t)) for name, t in array.dtypes.items()
            ]
            digest.update(repr(text).encode())
            array = pd.util.hash_pandas_object(array, index=False).to_numpy()
        array = np.asarray(array)
        digest.update(repr(array.shape).encode())
        if array.dtype.kind not in "biuf":
            array = pd.util.hash_array(array.ravel().astype(str).astype(object))
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def describe(value: Any, depth: int = 0) -> Any:
    """``value`` as JSON that is equal from one process to the next, and changes when it does."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Tensor | np.ndarray):
        array = value.detach().cpu().double().numpy() if isinstance(value, Tensor) else value
        return describe(array.tolist(), depth) if array.size <= 200 else hash_arrays([array])
    if inspect.isroutine(value) or isinstance(value, type):
        return _name(value)
    if depth > 12 or isinstance(value, os.PathLike):
        return re.sub(r" at 0x\w+", "", str(value))
    if isinstance(value, Mapping):
        return {str(key): describe(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | range):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [describe(item, depth + 1) for item in items]
    return {_name(type(value)): describe(_settings(value), depth + 1)}


def _settings(value: Any) -> Any:
    if hasattr(value, "get_params"):
        return value.get_params(deep=False)
    if isinstance(value, Component) and _is_ours(type(value)) and value.arguments():
        return value.arguments()
    if isinstance(value, np.random.RandomState):
        return value.get_state()
    if not isinstance(value, nn.Module):
        return re.sub(r" at 0x\w+", "", repr(value))
    public = {k: v for k, v in vars(value).items() if not k.startswith("_") and k != "training"}
    state = [t for t in value.state_dict().values() if not nn.parameter.is_lazy(t)]
    arrays = [t.detach().cpu().double().numpy() for t in state if isinstance(t, Tensor)]
    weights = {"initial_weights": hash_arrays(arrays)[:16]} if arrays else {}
    return {**public, **dict(value.named_children()), **weights}


def _is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "predlearn"


def _name(thing: Any) -> str:
    """A class's or function's name; for the user's own, with a hash of its source."""
    name = getattr(thing, "__name__", type(thing).__name__)
    try:
        if _is_ours(thing) or "site-packages" in inspect.getfile(thing):
            return name
        return f"{name}@{hashlib.sha256(inspect.getsource(thing).encode()).hexdigest()[:8]}"
    except (OSError, TypeError):
        return name


def first_difference(stored: Any, given: Any, place: str) -> str | None:
    """Where two JSON values first differ, in words."""
    if isinstance(stored, dict) and isinstance(given, dict) and stored.keys() == given.keys():
        found = (first_difference(stored[key], given[key], f"{place}.{key}") for key in stored)
        return next(filter(None, found), None)
    if stored == given:
        return None
    if isinstance(stored, dict) and isinstance(given, dict):
        stored, given = list(stored), list(given)
    return f"{place} is {stored!r:.200} there and {given!r:.200} here"
