"""``set_params`` for the arguments of components, as in ``hypothesis__width``."""

from collections.abc import Mapping
from typing import Any

from predlearn import penalties
from predlearn.components import own_call, signature_of
from predlearn.errors import InputError, check_keys
from predlearn.hypotheses.base import seeded


def with_argument(role: str, spec: Any, path: list[str], value: Any) -> Any:
    """A new ``spec`` of a component, whose argument at ``path`` is ``value``."""
    if role == "penalty" and path[0] in penalties.FAMILY.members:
        return _with_penalty(spec, path[0], path[1:], value)
    if role == "penalty" and isinstance(spec, str | Mapping | list | tuple | None):
        check_keys("penalty", path[:1], penalties.FAMILY.members)
    if isinstance(spec, str | Mapping) or own_call(spec):
        named = spec if isinstance(spec, Mapping) else {spec: None}
        return {name: _replaced(arguments, path, value) for name, arguments in named.items()}
    return _replaced(spec, path, value)


def _with_penalty(spec: Any, name: str, path: list[str], value: Any) -> Any:
    """Set the strength, or another argument, of the penalty ``name``. Other penalties stay."""
    if isinstance(spec, str | None):
        spec = {} if spec in ("auto", None) else {spec: "cv"}
    if not isinstance(spec, Mapping):
        terms, kind = penalties.resolve(spec).terms(), penalties.FAMILY.members[name]
        own = next((term for term in terms if type(term) is kind), None)
        changed = _with_penalty(penalties.FAMILY.describe(own), name, path, value)
        return [*(term for term in terms if term is not own), changed]
    entry = spec.get(name, "cv")
    if isinstance(entry, Mapping):
        path = path if path or isinstance(value, Mapping) else ["strength"]
    else:
        entry = {"strength": entry}
    return {**spec, name: _replaced(entry, path, value)}


def _replaced(holder: Any, path: list[str], value: Any) -> Any:
    """A copy of a mapping with ``value`` at ``path``; an object is constructed again with it."""
    if not path:
        return value
    if isinstance(holder, Mapping | None):
        entries = dict(holder or {})
        return entries | {path[0]: _replaced(entries.get(path[0]), path[1:], value)}
    kind, names = type(holder), signature_of(type(holder))
    check_keys(f"argument of {kind.__name__}", path[:1], names)
    if lost := [name for name in names if name != path[0] and not hasattr(holder, name)]:
        raise InputError(
            f"To change {path[0]}, {kind.__name__} is constructed again, so it must keep its "
            f"argument {lost[0]!r} in an attribute of that name. Or search over whole modules."
        )
    with seeded(0):
        return kind(**_replaced({name: getattr(holder, name, None) for name in names}, path, value))
