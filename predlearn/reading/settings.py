"""The settings that decide how a file is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields

from predlearn.data.schema import as_names, checked_conventions
from predlearn.errors import InputError, check_choice, check_integer

TYPES = ["number", "date", "text"]
NAMES_ADVICE = "name its columns with names=[...] (data.names in a config, --names for a command)"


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
        vars(self).update(checked_conventions(vars(self)))
        if self.header_row is not None:
            check_integer("header_row", self.header_row)
        if isinstance(self.sheet, bool) or not isinstance(self.sheet, str | int | None):
            raise InputError(f"sheet must be a name or a number from 1, not {self.sheet!r}.")
        if not isinstance(self.types, Mapping):
            raise InputError(f"types must map columns to {', '.join(TYPES)}, not {self.types!r}.")
        self.types = {str(n): check_choice("type", kind, TYPES) for n, kind in self.types.items()}
        self.names = as_names(self.names)
        if len(self.names) == 1:
            self.names = [name.strip() for name in self.names[0].split(",")]
        if "" in self.names or len(set(self.names)) < len(self.names):
            raise InputError(f"names must give each column a name of its own, not {self.names}.")


SETTINGS = [setting.name for setting in fields(Reading)]


def setting(name: str, *values: str) -> str:
    """How to give a setting, for the end of a message."""
    choices = " or ".join(f"{name}={value!r}" for value in values)
    return f"{choices} (data.{name} in a config, --{name.replace('_', '-')} for a command)"


def as_text_advice(column: str) -> str:
    """How to have a column read as text, or not at all."""
    return (
        f"If the column is text, set types={{{column!r}: 'text'}}; to leave it out, "
        f"drop=[{column!r}] (data.types and data.drop in a config)."
    )
