"""Whose code a function is, and which variables it reads."""

import dis
import itertools
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from predlearn.files import is_installed_module


def is_installed(thing: type | FunctionType | ModuleType) -> bool:
    """Whether ``thing`` belongs to Python, predlearn or an installed package."""
    return is_installed_module(module_name(thing))


def module_name(thing: Any) -> str:
    if isinstance(thing, FunctionType):
        # A decorator's wrapper borrows the __module__ of what it wraps.
        return str(thing.__globals__.get("__name__"))
    return str(thing.__name__ if isinstance(thing, ModuleType) else thing.__module__)


def variables_read(function: FunctionType) -> dict[str, Any]:
    """The variables of its closure and the globals that ``function`` uses, but for its own logs."""
    steps, read = instructions(function), closure_of(function)
    loads = [
        (step.argval, after.argval)
        for step, after in itertools.pairwise(steps)
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
    ]
    names = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
    read |= {name: function.__globals__[name] for name in names if name in function.__globals__}
    logs = {name for name, _ in loads if isinstance(read.get(name), list)}
    logs -= {name for name, use in loads if use not in ("append", "extend")}
    # What a function assigns to, such as a count of its calls, is not one of its settings.
    logs |= {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    return {name: value for name, value in read.items() if name not in logs}


def closure_of(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: value for name, cell in cells for value in _held(cell)}


def instructions(function: FunctionType) -> list[dis.Instruction]:
    steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
    return [step for step in steps if step.opname != "EXTENDED_ARG"]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _held(cell: Any) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []
