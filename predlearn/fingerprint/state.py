"""All that an object holds and that its code can reach, also inside installed packages' objects.

This errs on the side of seeing a change, so a difference makes a fit again and refuses nothing.
"""

import dis
import functools
import importlib.util
import inspect
import io
import os
import random
import socket
import sys
import threading
from _thread import LockType
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from predlearn.components import Component
from predlearn.files import hash_file, is_installed_module
from predlearn.fingerprint.code import instructions, is_installed, module_name, variables_read
from predlearn.fingerprint.description import (
    ARRAYS,
    VALUES,
    Walk,
    fields_of,
    has_own_code,
    hash_arrays,
    hashed,
    is_plain_routine,
    steady_text,
)

_GENERATORS = (np.random.Generator, np.random.RandomState, torch.Generator, random.Random)
#: An object that holds one of these, such as a progress bar, is a channel and not a setting.
_LIVE = (io.IOBase, socket.socket, threading.Thread, LockType, type(threading.RLock()))
#: A run folder records the versions of these, so their source does not count.
_VERSIONED = {"predlearn", "torch", "lightning", "numpy", "scipy", "pandas", "sklearn"}


@dataclass(frozen=True)
class State:
    """All that can be seen of an object without running it."""

    #: A SHA-256, or None for an object that defies the walk, such as one nested too deeply.
    digest: str | None
    #: The random generators that it holds or reads.
    generators: list[Any]


def state_of(value: Any) -> State:
    """Stricter than ``describe``: it may also change with a cache that was filled in use."""
    walk = _DeepWalk(ordered=has_own_code(value))
    try:
        return State(hashed(walk.describe(value)), walk.generators)
    except Exception:
        return State(None, walk.generators)


class _LiveError(Exception):
    """An installed package's object turned out to hold a file, a lock or a thread."""


class _DeepWalk(Walk):
    """Adds what a description leaves out. Each object becomes a hash, as many are shared."""

    def __init__(self, ordered: bool) -> None:
        super().__init__()
        #: Whether the order of a mapping counts, as it may for the user's code.
        self.ordered, self.inside = ordered, False
        self.generators: list[Any] = []

    def _contents(self, value: Any) -> Any:
        if isinstance(value, _LIVE) and self.inside:
            raise _LiveError
        if value is os.environ or value is sys.modules or isinstance(value, (*_LIVE, Iterator)):
            return type(value).__name__
        if type(value) in _GENERATORS:
            self.generators.append(value)
            return hashed(self.describe(_origin(value)))
        if isinstance(value, ARRAYS):
            return self._array(value)
        if _is_opaque(value):
            return self._pickled(value)
        return hashed([super()._contents(value), self.describe(self._further(value))])

    def _array(self, value: Any) -> str:
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
            return hash_arrays([pd.DataFrame(value), pd.util.hash_pandas_object(value)])
        if isinstance(value, np.ndarray) and value.dtype.kind in "OV":
            return hashed(self.describe(value.tolist()))
        return str(value.dtype) + hash_arrays([value, getattr(value, "mask", False)])

    def _further(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            own = not is_installed(value) and value.__name__ != "__main__"
            public = {n: v for n, v in vars(value).items() if not n.startswith("__")} if own else {}
            return {name: v for name, v in public.items() if isinstance(v, VALUES)} or None
        if isinstance(value, type | FunctionType):
            if is_installed(value):
                return _source(module_name(value))
            return _reached(value) if isinstance(value, FunctionType) else None
        if inspect.isbuiltin(value):
            return getattr(value, "__self__", None)
        keys = list(map(steady_text, value)) if isinstance(value, Mapping) and self.ordered else []
        if type(value).__module__ == "builtins" or isinstance(value, nn.Module | Component):
            return " ".join(keys)
        return [type(value), fields_of(value), getattr(value, "default_factory", None), keys]

    def _pickled(self, value: Any) -> Any:
        """By what pickle would keep of it."""
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:
            recipe = steady_text(repr(value))
        if not isinstance(recipe, str):
            recipe = [list(part) if isinstance(part, Iterator) else part for part in recipe]
        outer, known, self.inside = self.inside, len(self.seen), True
        try:
            return hashed(self.describe([type(value), recipe]))
        except _LiveError:
            if outer:
                raise
            while len(self.seen) > known:
                self.seen.popitem()
            return type(value).__name__
        finally:
            self.inside = outer


def _is_opaque(value: Any) -> bool:
    """Whether it is an installed package's object, which a description knows by its text only."""
    known = VALUES | Component | nn.Module | os.PathLike | functools.partial | property
    code = type | ModuleType | CodeType | MethodType
    if isinstance(value, known | code) or is_plain_routine(value):
        return False
    described = hasattr(type(value), "get_params") or hasattr(value, "__wrapped__")
    return is_installed(type(value)) and not described


def _origin(generator: Any) -> Any:
    """A generator's seed, or its state if it forgets the seed. Global ones belong to no model."""
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.seed_seq)
    if any(generator is getattr(draw, "__self__", None) for draw in (random.seed, np.random.rand)):
        return None
    if isinstance(generator, torch.Generator):
        return None if generator is torch.default_generator else generator.initial_seed()
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _source(module: str) -> str:
    package = module.partition(".")[0]
    if package in _VERSIONED or package in sys.stdlib_module_names:
        return package
    return f"{package}@{hash_file(Path(getattr(sys.modules.get(module), '__file__', None) or ''))}"


def _reached(function: FunctionType) -> list[Any]:
    """What the user's ``function`` reads, also from modules, by name, or from the environment."""
    steps, read = instructions(function), variables_read(function)
    texts = {step.argval for step in steps if isinstance(step.argval, str)}
    texts |= {value for value in read.values() if isinstance(value, str)}
    if texts & {"globals", "eval"}:
        read |= {name: value for name, value in function.__globals__.items() if name in texts}
    if texts & {"environ", "getenv"}:
        read["the environment"] = {name: os.environ.get(name) for name in sorted(texts) if name}
    for level, _, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            name = "." * level.argval + step.argval
            read[f"import {name}"] = _own_module(name, function.__globals__.get("__package__"))
    found, waiting, visited = {}, sorted(read.items()), set()
    for name, value in waiting:
        if not isinstance(value, ModuleType):
            found[name] = value
        elif value not in visited:
            visited.add(value)
            for key in sorted(texts & set(vars(value)) - _written(steps)):
                if not is_installed(value) or _may_be_set(vars(value)[key]):
                    waiting.append((f"{name}.{key}", vars(value)[key]))
    return [found, {name: v for name, v in vars(function).items() if name not in _written(steps)}]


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


def _written(steps: list[dis.Instruction]) -> set[str]:
    return {step.argval for step in steps if step.opname == "STORE_ATTR"}
