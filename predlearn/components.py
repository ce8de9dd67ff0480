"""The grammar shared by Python and YAML: a name, ``{name: {argument: value}}`` or an object."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from predlearn.errors import InputError, check_keys, is_shortage, unknown


def signature_of(component: Any) -> Mapping[str, inspect.Parameter]:
    """The named arguments of a component's constructor."""
    return _named_parameters(component.__init__)


@functools.lru_cache(maxsize=256)
def _named_parameters(constructor: Any) -> Mapping[str, inspect.Parameter]:
    parameters = inspect.signature(constructor).parameters
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {n: p for n, p in parameters.items() if n != "self" and p.kind not in variadic}


def name_of(thing: Any) -> str:
    """A class or function as a config names it; anything else as text."""
    named = inspect.isclass(thing) or inspect.isroutine(thing)
    return f"{thing.__module__}.{thing.__name__}" if named else str(thing)


def own_call(spec: Any) -> tuple[Callable[..., Any], dict[str, Any]] | None:
    """The parts of a user's class or function, given alone or as ``{it: arguments}``."""
    alone = not isinstance(spec, Mapping) or len(spec) != 1
    [(maker, arguments)] = [(spec, None)] if alone else spec.items()
    if not (inspect.isroutine(maker) or isinstance(maker, type | functools.partial)):
        return None
    if not isinstance(arguments, Mapping | None):
        raise InputError(
            f"The arguments of {name_of(maker)} must be {{argument: value}}, not {arguments!r}."
        )
    return maker, dict(arguments or {})


def parameters_of(maker: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """The parameters of a user's class or function. Compiled ones may take anything."""
    try:
        return inspect.signature(maker).parameters
    except ValueError:
        return inspect.signature(lambda *values, **arguments: None).parameters


def check_arguments(
    maker: Callable[..., Any], arguments: Mapping[str, Any], filled: Sequence[str] = ()
) -> None:
    """Refuse an unknown or a missing argument. Those ``filled`` are given later."""
    parameters = parameters_of(maker).values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        check_keys(f"argument of {name_of(maker)}", arguments, [p.name for p in named])
    for p in named:
        if p.default is p.empty and p.name not in (*arguments, *filled):
            raise InputError(f"{name_of(maker)} needs the argument {p.name!r}.")


def construct(maker: Callable[..., Any], arguments: Mapping[str, Any], kind: type = object) -> Any:
    """What a user's class or function makes, which must be of this ``kind``."""
    wanted = f"{name_of(maker)} must give a {kind.__module__.partition('.')[0]} {kind.__name__}"
    if isinstance(maker, type) and not issubclass(maker, kind):
        raise InputError(f"{wanted}, and is another class.")
    check_arguments(maker, arguments)
    try:
        made = maker(**arguments)
    except Exception as error:
        if is_shortage(error):
            raise
        call = ", ".join(f"{name}={value!r:.60}" for name, value in arguments.items())
        problem = f"{type(error).__name__}: {error}"
        raise InputError(f"{name_of(maker)}({call}) raised {problem}") from error
    if not isinstance(made, kind):
        raise InputError(f"{wanted}, but gave {made!r:.60}.")
    return made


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
