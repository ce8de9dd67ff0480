"""Arguments that are newer than a run folder. At their defaults, they change no model's identity.

A folder's description of a model names every argument that there was when it was begun. So no list
of arguments by version is kept, and a default that changes is still noticed.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from predlearn.components import Component, signature_of
from predlearn.fingerprint import describe, is_installed


def new_arguments(value: Any, arguments: Mapping[str, Any], known: Any) -> set[str]:
    """Those of the ``arguments`` of ``value`` that are at their defaults and not ``known``."""
    defaults = {name: parameter.default for name, parameter in signature_of(type(value)).items()}
    unknown = (defaults.keys() & arguments.keys()) - set(known) if isinstance(known, dict) else ()
    return {name for name in unknown if describe(arguments[name]) == describe(defaults[name])}


def without_new_arguments(value: Any, stored: Any) -> Any:
    """A stand-in for ``value`` whose components have only the arguments that ``stored`` knows.

    It serves for fingerprints alone. Where nothing is new, it is ``value`` itself.
    """
    return _stand_in(value, dict(_sections(stored)))


def _sections(description: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every ``{name: {...}}`` of a description, such as a class with its arguments."""
    if isinstance(description, dict | list):
        pairs = description.items() if isinstance(description, dict) else enumerate(description)
        for name, inner in pairs:
            if isinstance(inner, dict):
                yield str(name), inner
            yield from _sections(inner)


def _stand_in(value: Any, known: dict[str, Any]) -> Any:
    kind = type(value)
    if kind in (list, tuple, dict):
        given = value if kind is dict else dict(enumerate(value))
        parts = {key: _stand_in(part, known) for key, part in given.items()}
        if all(parts[key] is given[key] for key in given):
            return value
        return parts if kind is dict else kind(parts.values())
    estimator = hasattr(kind, "get_params")
    if not (estimator or isinstance(value, Component | nn.Module)) or not is_installed(kind):
        return value
    name, fields = describe(kind), _stand_in(vars(value), known)
    new = new_arguments(value, fields, known.get(name))
    if not new and fields is vars(value):
        return value
    stand_in = copy.copy(value)
    vars(stand_in).update(fields)
    if estimator and new:
        # get_params would miss an attribute, so this is the description that it leads to.
        return {name: {k: v for k, v in stand_in.get_params(deep=False).items() if k not in new}}
    for argument in new:
        del vars(stand_in)[argument]
    return stand_in
