"""What a training table tells of later ones: its columns, and the conventions of its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from predlearn.errors import InputError

#: The key of ``DataFrame.attrs`` under which a table keeps the conventions of its file.
CONVENTIONS = "predlearn"
#: The key of ``attrs`` that names the file of a target whose index holds that file's row numbers.
SOURCE = "predlearn_source"
CHOICES = {
    "decimal": [".", ","],
    "date_order": ["dmy", "mdy", "ymd"],
    "case": ["keep", "merge"],
    "separator": [",", ";", "\t", "|", " "],
}


@dataclass(frozen=True)
class Schema:
    """A training table's columns and conventions, by which a later file is read."""

    #: Each column's type.
    types: dict[str, str] = field(default_factory=dict)
    #: The levels of those that are text.
    levels: dict[str, list[str]] = field(default_factory=dict)
    #: What decided the training file: ``decimal`` with its ``separator``, ``date_order``,
    #: ``case`` and ``gaps``.
    conventions: dict[str, Any] = field(default_factory=dict)


def as_names(value: Any) -> list[str]:
    """One name or several, as a list of text."""
    several = hasattr(value, "__iter__") and not isinstance(value, str)
    return [str(name) for name in (value if several else [value])]


def checked_conventions(stored: Any) -> dict[str, Any]:
    """The conventions among ``stored``, as plain values."""
    names = [*CHOICES, "gaps"]
    given = {n: stored[n] for n in names if n in stored} if isinstance(stored, Mapping) else {}
    for name, value in given.items():
        if name == "gaps":
            given[name] = as_names(value)
        elif name == "separator" and value in ("tab", "\\t"):
            given[name] = "\t"
        elif value is not None and value not in CHOICES[name]:
            listed = " or ".join(map(repr, CHOICES[name]))
            raise InputError(f"{name} must be {listed}, not {value!r}.")
    return given
