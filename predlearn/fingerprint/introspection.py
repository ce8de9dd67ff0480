"""What objects, classes and functions consist of, and what the user's functions read.

The user's code counts by its bytecode, so it needs no source file and may come from a notebook.
Installed code counts by its name.
"""

import argparse
import dis
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from numbers import Number
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from predlearn.files import hash_file, is_installed_module

NAMESPACES = SimpleNamespace | argparse.Namespace
ARRAYS = Tensor | np.ndarray | np.generic | pd.DataFrame | pd.Series | pd.Index
SEQUENCES = list | tuple | range
VALUES = Number | str | bytes | set | frozenset | Mapping | SEQUENCES | NAMESPACES | ARRAYS
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF")
_MODULE_OWN = frozenset(vars(nn.Module()))
#: A run folder records the versions of these, so their source does not count.
_VERSIONED = {"predlearn", "torch", "lightning", "numpy", "scipy", "pandas", "sklearn"}


def is_installed(thing: type | FunctionType | ModuleType) -> bool:
    """Whether ``thing`` belongs to Python, predlearn or an installed package."""
    return is_installed_module(_module_name(thing))


def _module_name(thing: Any) -> str:
    if isinstance(thing, FunctionType):
        # A decorator's wrapper borrows the __module__ of what it wraps.
        return str(thing.__globals__.get("__name__"))
    return str(thing.__name__ if isinstance(thing, ModuleType) else thing.__module__)


def attributes(module: nn.Module) -> dict[str, Any]:
    """What ``module`` holds besides its tensors, its layers and torch's bookkeeping."""
    return {
        name: value
        for name, value in vars(module).items()
        # A lazy layer's handles are numbered by a counter of the process.
        if name not in _MODULE_OWN and not isinstance(value, RemovableHandle)
    }


def steady_text(value: Any) -> str:
    """``str(value)`` without memory addresses."""
    return re.sub(r" at 0x\w+", "", str(value))


def fields_of(value: Any) -> dict[str, Any]:
    """An object's attributes, also those in slots."""
    state = object.__getstate__(value) if hasattr(value, "__slots__") else None
    slots = state[1] if isinstance(state, tuple) else {}
    return {**getattr(value, "__dict__", {}), **slots}


def definition(thing: Any) -> Any:
    """What a class or function consists of; None where its name says it all."""
    if isinstance(thing, type) and not is_installed(thing):
        members = {
            name: member
            for name, member in vars(thing).items()
            # Python's own entries include line numbers, and caches that copying fills.
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
            if not name.startswith("__annotate")
        }
        return [thing.__bases__, members]
    if not isinstance(thing, FunctionType):
        return None
    if is_installed(thing) and "<locals>" not in thing.__qualname__:
        wrapped = inspect.unwrap(thing)
        return None if not isinstance(wrapped, FunctionType) or is_installed(wrapped) else [wrapped]
    if is_installed(thing):
        return _closure(thing)
    steps = _instructions(thing.__code__)
    read, used = _variables_read(thing, steps), _operands(steps, "LOAD_ATTR")
    for name, value in read.items():
        if isinstance(value, ModuleType) and not is_installed(value):
            read[name] = {k: _settled(vars(value)[k]) for k in sorted(used & set(vars(value)))}
        elif name not in thing.__code__.co_freevars:
            read[name] = _settled(value)
    return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, read]


def _settled(value: Any) -> Any:
    """A global variable, or just its type if it is a library's object that may change in use."""
    simple = isinstance(value, VALUES | ModuleType) or callable(value)
    settled = simple or hasattr(value, "get_params") or not is_installed(type(value))
    return value if settled else type(value)


def beyond_definition(thing: Any) -> Any:
    """What else a module, class or function depends on. It counts towards the state only."""
    if isinstance(thing, ModuleType):
        own = not is_installed(thing) and thing.__name__ != "__main__"
        public = {n: v for n, v in vars(thing).items() if not n.startswith("__")} if own else {}
        return {name: v for name, v in public.items() if isinstance(v, VALUES)} or None
    if not is_installed(thing):
        return [_reached(thing), dict(vars(thing))] if isinstance(thing, FunctionType) else None
    package = (module := _module_name(thing)).partition(".")[0]
    if package in _VERSIONED or package in sys.stdlib_module_names:
        return package
    return f"{package}@{hash_file(getattr(sys.modules.get(module), '__file__', None) or '')}"


def _reached(function: FunctionType) -> dict[str, Any]:
    """What the user's ``function`` reads, also from modules, by name, or from the environment."""
    steps = _instructions(function.__code__)
    read = _variables_read(function, steps)
    # Any text that the function holds or reads may be used as a name.
    texts = {t for t in [*(step.argval for step in steps), *read.values()] if isinstance(t, str)}
    if texts & {"globals", "eval"}:
        read |= {name: value for name, value in function.__globals__.items() if name in texts}
    if texts & {"environ", "getenv"}:
        read["the environment"] = {name: os.environ.get(name) for name in sorted(texts) if name}
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            name = "." * level.argval + step.argval
            read[f"import {name}"] = _own_module(name, function.__globals__.get("__package__"))
    found, waiting, visited = {}, sorted(read.items()), set()
    for name, value in waiting:
        if not isinstance(value, ModuleType):
            found[name] = value
        elif value not in visited:
            visited.add(value)
            for key in sorted(texts & set(vars(value))):
                if not is_installed(value) or _may_be_set(vars(value)[key]):
                    waiting.append((f"{name}.{key}", vars(value)[key]))
    return found


def _own_module(name: str, package: str | None) -> ModuleType | None:
    """The user's module that a function imports, which may not have been needed yet."""
    with suppress(Exception):
        name = importlib.util.resolve_name(name, package)
        first = name.partition(".")[0]
        spec = importlib.util.find_spec(first) if first not in sys.modules else None
        if not is_installed_module(first, spec.origin if spec else None):
            return importlib.import_module(name)
    return None


def _may_be_set(attribute: Any) -> bool:
    """A package's own code does not count, since much of it appears only on first use."""
    code = attribute if isinstance(attribute, type | FunctionType) else type(attribute)
    return isinstance(attribute, VALUES | ModuleType) or not is_installed(code)


def _variables_read(function: FunctionType, steps: list[dis.Instruction]) -> dict[str, Any]:
    """The variables of its closure and the globals that ``function`` uses, but for its own logs."""
    read, scope = _closure(function), function.__globals__
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    read |= {name: scope[name] for name in names if name in scope}
    # A log is a list that is only appended to, or a variable that is assigned, such as a counter.
    logs = {n for n in _operands(steps, *_LOADS) if isinstance(read.get(n), list)}
    for step, after in pairwise(steps):
        if step.opname in _LOADS and after.argval not in ("append", "extend"):
            logs.discard(step.argval)
    logs |= _operands(steps, "STORE_GLOBAL", "STORE_DEREF")
    return {name: value for name, value in read.items() if name not in logs}


def _closure(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # A cell is empty until its variable is assigned.
        with suppress(ValueError):
            variables[name] = cell.cell_contents
    return variables


def _instructions(code: CodeType) -> list[dis.Instruction]:
    """The bytecode of ``code``, and then that of the functions inside it."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return steps + [step for constant in inner for step in _instructions(constant)]


def _operands(steps: list[dis.Instruction], *operations: str) -> set[str]:
    return {step.argval for step in steps if step.opname in operations}
