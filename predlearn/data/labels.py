"""The order and identity of class labels and category levels."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from predlearn.data.spellings import level_key, plainly_one
from predlearn.errors import InputError


def as_number(value: Any) -> float | None:
    """The finite number that ``value`` is or spells, if any."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def mostly_numbers(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """Whether a column's words are strays among numbers, and not levels or codes like them.

    ``numbers`` has one entry for each distinct value, NaN for a word, and ``counts`` its rows.
    """
    word = np.isnan(numbers)
    kinds, words, stray = int((~word).sum()), int(word.sum()), counts[word].sum() / counts.sum()
    measured = bool((numbers[np.isfinite(numbers)] % 1 != 0).any())
    if kinds < 2 or (words > max(3, kinds / 4) and stray > (0.2 if measured else 0.02)):
        return False
    if stray >= 0.5:
        return kinds > 10
    return measured or kinds > 5 or bool(counts[word].max(initial=0) == 1)


def spelling(value: Any) -> str:
    """One text for each value, so that 3 and 3.0 are the same level."""
    if type(value) is str:
        return value
    if isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
        return str(math.trunc(value) if isinstance(value, float) else int(value))  # type: ignore[call-overload]
    return str(value)


def in_order(values: Iterable[Any]) -> list[Any]:
    """``values`` sorted as numbers if all are numbers, otherwise ignoring case."""
    listed = list(values)
    if all(as_number(value) is not None for value in listed):
        return sorted(listed, key=lambda value: (float(value), str(value)))
    return sorted(listed, key=lambda value: (str(value).casefold(), str(value)))


def positions(values: Iterable[Any], known: Sequence[Any]) -> np.ndarray:
    """Where each value stands in ``known``, or -1.

    Text and numbers match by their value, and ``yes`` matches ``Yes`` if nothing else does.
    """
    by_text = {spelling(item): index for index, item in enumerate(known)}
    listed = list(values)
    found = np.array([by_text.get(spelling(value), -1) for value in listed], dtype=np.int64)
    by_number: dict[float | None, int] = {}
    for index, item in enumerate(known if (found < 0).any() else []):
        number = as_number(item)
        # Beyond 2**53 distinct codes round to one float.
        if number is not None and abs(number) < 2**53:
            by_number[number] = -1 if number in by_number else index
    for place in np.flatnonzero(found < 0):
        found[place] = by_number.get(as_number(listed[place]), -1)
    if (found < 0).any():
        by_key: dict[str, list[str]] = {}
        for text in by_text:
            by_key.setdefault(level_key(text), []).append(text)
        for place in np.flatnonzero(found < 0):
            text = spelling(listed[place])
            alike = by_key.get(level_key(text), [])
            if len(alike) == 1 and plainly_one([text, *alike], by_key):
                found[place] = by_text[alike[0]]
    return found


def learn_classes(y: np.ndarray) -> np.ndarray:
    """The distinct labels of ``y``, in order; the last is the positive class.

    Several yes/no labels (n, t) give a pair for each (t, 2).
    """
    if y.ndim == 2:
        return _learn_pairs(y)
    declared = y.remove_unused_categories().categories if isinstance(y, pd.Categorical) else None
    y = np.asarray(y)
    distinct = pd.unique(y)
    if len(distinct) < 2:
        raise InputError(
            f"y has only one class, {spelling(distinct[0])!r}; a classifier needs two or more."
        )
    if len(distinct) > 20 and y.dtype.kind == "f" and (distinct % 1 != 0).any():
        raise InputError(
            f"Unknown label type: y looks continuous, with {len(distinct)} distinct values, but "
            "the loss is for classification. Use a regression loss such as 'squared'."
        )
    if len(distinct) > 100 and 2 * len(distinct) > len(y):
        raise InputError(
            f"y has {len(distinct)} classes in {len(y)} rows. If it is a quantity, use a "
            "regression loss such as 'squared'."
        )
    if y.dtype.kind == "f" and not np.isfinite(distinct).all():
        raise InputError("y contains infinity, which is no class label.")
    if declared is not None:
        return np.array(declared, dtype=y.dtype)
    named = {spelling(label): label for label in distinct}
    return np.array(in_order(named.values()), dtype=y.dtype)


def _learn_pairs(y: np.ndarray) -> np.ndarray:
    distinct = [pd.unique(column) for column in y.T]
    if crowded := [place for place, own in enumerate(distinct) if len(own) > 2]:
        raise InputError(
            f"Several columns of y are taken as yes/no labels, but column {crowded[0]} has "
            f"{len(distinct[crowded[0]])} values. Fit a model to each, or use a regression loss."
        )
    pairs = {place: learn_classes(own) for place, own in enumerate(distinct) if len(own) == 2}

    def borrowed(own: np.ndarray) -> np.ndarray:
        # A label that never varies in these rows is coded like the others.
        alike = [pair for pair in pairs.values() if positions(own, list(pair))[0] >= 0]
        return alike[0] if alike else learn_classes(own)

    return np.stack([pairs[j] if j in pairs else borrowed(own) for j, own in enumerate(distinct)])


def class_indices(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The position of each label of ``y`` among ``classes``, or among its own column's."""
    if classes.ndim == 2:
        return np.column_stack(list(map(class_indices, y.T, classes)))
    codes, distinct = pd.factorize(y)
    found = positions(distinct, list(classes))
    if (found < 0).any():
        label = spelling(distinct[int(found.argmin())])
        known = ", ".join(map(spelling, classes))
        raise InputError(f"y has the label {label!r}, which is not among the classes: {known}.")
    return found[codes]


def class_weights(setting: Any, classes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The weight of each class under ``class_weight``, given their ``shares`` of the rows."""
    if setting == "balanced":
        return 1 / (len(classes) * shares)
    weights, found = np.ones(len(classes)), positions(setting, list(classes))
    # A fold may lack a class that has a weight, but then it leaves none without one.
    if (found < 0).any() and (found >= 0).sum() < len(classes):
        label, known = list(setting)[int(found.argmin())], ", ".join(map(spelling, classes))
        raise InputError(f"class_weight names {label!r}, which is not among the classes: {known}.")
    weights[found[found >= 0]] = np.array(list(setting.values()))[found >= 0]
    return weights
