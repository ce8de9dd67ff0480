"""The settings that decide how a file is read, and what a training table tells of later ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from predlearn.errors import InputError, check_choice, check_integer

#: The key of ``DataFrame.attrs`` under which a table keeps the conventions of its file.
CONVENTIONS = "predlearn"
CHOICES = {
    "decimal": [".", ","],
    "date_order": ["dmy", "mdy", "ymd"],
    "case": ["keep", "merge"],
    "separator": [",", ";", "\t", "|", " "],
}
TYPES = ["number", "date", "text"]
NAMES_ADVICE = "name its columns with names=[...] (data.names in a config, --names for predict)"


@dataclass
class Reading:
    """The user's settings, as ``read_table`` describes them. None leaves the choice to the file."""

    decimal: str | None = None
    date_order: str | None = None
    case: str | None = None
    gaps: Sequence[str] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    separator: str | None = None
    header_row: int | None = None
    sheet: str | int | None = None
    names: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.separator in ("tab", "\\t"):
            self.separator = "\t"
        for name, options in CHOICES.items():
            if (value := getattr(self, name)) is not None and value not in options:
                listed = " or ".join(map(repr, options))
                raise InputError(f"{name} must be {listed}, not {value!r}.")
        if self.header_row is not None:
            check_integer("header_row", self.header_row)
        if isinstance(self.sheet, bool) or not isinstance(self.sheet, str | int | None):
            raise InputError(f"sheet must be a name or a number from 1, not {self.sheet!r}.")
        if not isinstance(self.types, Mapping):
            raise InputError(f"types must map columns to {', '.join(TYPES)}, not {self.types!r}.")
        self.types = {str(n): check_choice("type", kind, TYPES) for n, kind in self.types.items()}
        self.gaps, self.names = as_names(self.gaps), as_names(self.names)
        if len(self.names) == 1:
            self.names = [name.strip() for name in self.names[0].split(",")]
        if "" in self.names or len(set(self.names)) < len(self.names):
            raise InputError(f"names must give each column a name of its own, not {self.names}.")


SETTINGS = [setting.name for setting in fields(Reading)]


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
    reading = Reading(**given)
    return {name: getattr(reading, name) for name in given}


def setting(name: str, *values: str) -> str:
    """How to give a setting, for the end of a message."""
    choices = " or ".join(f"{name}={value!r}" for value in values)
    return f"{choices} (data.{name} in a config, --{name.replace('_', '-')} for predict)"


def as_text_advice(column: str) -> str:
    """How to have a column read as text, or not at all."""
    return (
        f"If the column is text, set types={{{column!r}: 'text'}}; to leave it out, "
        f"drop=[{column!r}] (data.types and data.drop in a config)."
    )
