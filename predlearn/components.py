"""The grammar shared by Python and YAML: a name, ``{name: {argument: value}}`` or an object."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from predlearn.errors import InputError, check_keys, unknown


def signature_of(component: Any) -> Mapping[str, inspect.Parameter]:
    """The named arguments of a component's constructor."""
    return _named_parameters(component.__init__)


@functools.lru_cache(maxsize=256)
def _named_parameters(constructor: Any) -> Mapping[str, inspect.Parameter]:
    parameters = inspect.signature(constructor).parameters
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {n: p for n, p in parameters.items() if n != "self" and p.kind not in variadic}


class Component:
    """Keeps each constructor argument in an attribute of the same name."""

    def arguments(self) -> dict[str, Any]:
        """The arguments that would construct this component again.

        Returns
        -------
        dict
            Each argument of the constructor, with the value of the attribute of that name.

        Examples
        --------
        >>> import predlearn as pr
        >>> pr.losses.Quantile(0.9).arguments()
        {'tau': 0.9}
        """
        return {n: getattr(self, n) for n in signature_of(type(self)) if hasattr(self, n)}

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.arguments().items())
        return f"{type(self).__name__}({listed})"


def drop_inherited_claims(cls: type, formulas: Sequence[str], claims: Sequence[str]) -> None:
    """Where ``cls`` has a formula of its own, undo what a parent claims about the parent's.

    A solver would otherwise solve the parent's problem. Base classes set ``_template``.
    """

    def has_formula(kind: type) -> bool:
        return any(name in vars(kind) for name in formulas) and not vars(kind).get("_template")

    if not has_formula(cls):
        return
    for name in claims:
        owners = [kind for kind in cls.__mro__ if name in vars(kind)]
        if owners and owners[0] is not cls and has_formula(owners[0]):
            neutral = next((kind for kind in owners if not has_formula(kind)), owners[0])
            setattr(cls, name, vars(neutral)[name])


@dataclass(frozen=True)
class Family[T]:
    """The components of one kind, by name."""

    kind: str
    members: Mapping[str, type[T]]
    aliases: Mapping[str, str] = field(default_factory=dict)

    def create(self, spec: Any) -> T:
        """The component for a name or a ``{name: arguments}`` mapping."""
        if isinstance(spec, str):
            spec = {spec: None}
        if not isinstance(spec, Mapping) or len(spec) != 1:
            raise InputError(
                f"A {self.kind} is a name, {{name: {{argument: value}}}} or an instance, "
                f"not {spec!r}."
            )
        [(name, arguments)] = spec.items()
        member = self.members.get(self.aliases.get(name, name))
        if member is None:
            raise unknown(self.kind, name, [*self.members, *self.aliases])
        arguments = {} if arguments is None else arguments
        if not isinstance(arguments, Mapping):
            raise InputError(
                f"The arguments of {name} must be {{argument: value}}, not {arguments!r}."
            )
        parameters = signature_of(member)
        check_keys(f"argument of {name}", arguments, parameters)
        for key, parameter in parameters.items():
            if parameter.default is parameter.empty and key not in arguments:
                raise InputError(f"The {self.kind} {name} needs the argument {key!r}.")
        return member(**arguments)

    def describe(self, component: object) -> dict[str, Any] | None:
        """The mapping that recreates ``component``, or None if it is a user's own."""
        for name, member in self.members.items():
            if type(component) is member and isinstance(component, Component):
                return {name: component.arguments()}
        return None
