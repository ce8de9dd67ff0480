"""Telling whether two objects compute the same thing, so that stored results are never mixed.

A description is equal from one process to the next. The user's code counts by its bytecode and
the values that it reads, so it needs no source file; installed code counts by its name.
"""

import argparse
import dis
import functools
import hashlib
import inspect
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from predlearn.components import Component

_MODULE_OWN = frozenset(vars(nn.Module()))
_LISTED_ENTRIES = 200
_SEQUENCES = list | tuple | range
_NAMESPACES = SimpleNamespace | argparse.Namespace
_ARRAYS = Tensor | np.ndarray | np.generic | pd.DataFrame | pd.Series | pd.Index
_VALUES = Number | str | bytes | set | frozenset | Mapping | _SEQUENCES | _NAMESPACES | _ARRAYS


def describe(value: Any) -> Any:
    """``value`` as JSON that changes when what it computes does."""
    return _Walk().describe(value)


def digest(value: Any) -> str:
    """A SHA-256 of the description of ``value``."""
    return _hashed(describe(value))


def hash_arrays(arrays: Iterable[Any]) -> str:
    """A SHA-256 of arrays, tensors and data frames."""
    total = hashlib.sha256()
    for array in arrays:
        if isinstance(array, pd.DataFrame):
            text = [
                (name, not pd.api.types.is_numeric_dtype(t)) for name, t in array.dtypes.items()
            ]
            total.update(repr(text).encode())
            array = pd.util.hash_pandas_object(array, index=False).to_numpy()
        array = _as_array(array)
        total.update(repr(array.shape).encode())
        if array.dtype.kind not in "biuf":
            array = pd.util.hash_array(array.ravel().astype(str).astype(object))
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()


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


def is_installed(thing: type | FunctionType | ModuleType) -> bool:
    """Whether ``thing`` belongs to Python, predlearn or an installed package."""
    if isinstance(thing, FunctionType):
        # A decorator's wrapper borrows the __module__ of what it wraps.
        name = thing.__globals__.get("__name__")
    else:
        name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    package = str(name).partition(".")[0]
    if package in ("__main__", "__mp_main__"):
        return False
    file = str(getattr(sys.modules.get(package), "__file__", None))
    if package in sys.stdlib_module_names:
        return file == "None" or file.startswith(os.path.dirname(os.__file__))
    return package == "predlearn" or "site-packages" in file or "dist-packages" in file


class _Walk:
    """One description in the making. It visits each object once, as code refers to itself."""

    def __init__(self) -> None:
        #: By id: the object, held so that its id is not reused, and its description.
        self.seen: dict[int, tuple[Any, Any]] = {}

    def describe(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return str(value)
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) not in self.seen:
            self.seen[id(value)] = value, "..."
            self.seen[id(value)] = value, self._contents(value)
        return self.seen[id(value)][1]

    def _contents(self, value: Any) -> Any:
        if isinstance(value, _ARRAYS):
            if isinstance(value, pd.DataFrame) or np.prod(value.shape) > _LISTED_ENTRIES:
                return hash_arrays([value])
            labels = isinstance(value, pd.Series)
            return self.describe(value.to_dict() if labels else _as_array(value).tolist())
        if isinstance(value, Mapping):
            return {str(self.describe(key)): self.describe(item) for key, item in value.items()}
        if isinstance(value, set | frozenset):
            return sorted(map(describe, value), key=str)
        if isinstance(value, _SEQUENCES):
            return list(map(self.describe, value))
        if isinstance(value, os.PathLike):
            return str(value)
        if isinstance(value, MethodType):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, type | ModuleType) or _is_plain_routine(value):
            code = self.describe(_definition(value))
            return f"{value.__name__}@{_hashed(code)[:12]}" if code else value.__name__
        return {self.describe(type(value)): self.describe(_settings(value))}


def _is_plain_routine(value: Any) -> bool:
    return isinstance(value, FunctionType) or inspect.isbuiltin(value)


def _definition(thing: Any) -> Any:
    """What a class or function consists of; nothing, where its name says it all."""
    if isinstance(thing, type) and not is_installed(thing):
        members = {
            name: member
            for name, member in vars(thing).items()
            # Python's own entries include line numbers, and caches that copying fills.
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        return [thing.__bases__, members]
    if not isinstance(thing, FunctionType):
        return None
    if is_installed(thing) and "<locals>" not in thing.__qualname__:
        wrapped = inspect.unwrap(thing)
        return None if not isinstance(wrapped, FunctionType) or is_installed(wrapped) else [wrapped]
    cells = dict(zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True))
    steps = [step for code in _nested(thing.__code__) for step in dis.get_instructions(code)]
    read = {name: value for name, cell in cells.items() for value in _held(cell)}
    if is_installed(thing):
        return read
    for name in (step.argval for step in steps if step.opname == "LOAD_GLOBAL"):
        if name in thing.__globals__:
            read[name] = _global(thing.__globals__[name])
    for name, value in read.items():
        if isinstance(value, ModuleType) and not is_installed(value):
            used = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
            read[name] = {key: _global(vars(value)[key]) for key in sorted(used & set(vars(value)))}
    # What a function assigns to, such as a count of its calls, is not one of its settings.
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    read = {name: value for name, value in read.items() if name not in written}
    return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, read]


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


def _global(value: Any) -> Any:
    """A library's object, such as a logger or a random generator, changes as it is used."""
    simple = isinstance(value, _VALUES | ModuleType) or callable(value)
    settled = simple or hasattr(value, "get_params") or not is_installed(type(value))
    return value if settled else type(value)


def _settings(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, CodeType):
        names = [value.co_names, value.co_varnames, value.co_freevars]
        return [value.co_code.hex(), value.co_consts, *names]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return value.fget
    if hasattr(kind, "get_params"):
        learned = {name: v for name, v in _fields(value).items() if name.endswith("_")}
        return value.get_params(deep=False) | learned
    if isinstance(value, Component) and is_installed(kind) and value.arguments():
        return value.arguments()
    if isinstance(value, nn.Module):
        return _module_settings(value)
    if isinstance(value, np.random.RandomState | torch.Generator):
        return value.get_state()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, _NAMESPACES) or not is_installed(kind):
        return _fields(value) or steady_text(repr(value))
    if hasattr(value, "__wrapped__"):
        return value.__wrapped__
    if kind.__repr__ is object.__repr__:
        return {name: v for name, v in _fields(value).items() if not name.startswith("_")}
    return steady_text(repr(value))


def _module_settings(module: nn.Module) -> dict[str, Any]:
    tensors = dict([*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)])
    sized = {name: t for name, t in tensors.items() if not nn.parameter.is_lazy(t)}
    kinds = [(name, str(t.dtype), t.requires_grad) for name, t in sized.items()]
    further = {
        "initial_weights": sized and _hashed([kinds, hash_arrays(sized.values())])[:16],
        "layer_order": list(module._modules) if len(module._modules) > 1 else None,
        "hooks": [*module._forward_pre_hooks.values(), *module._forward_hooks.values()],
    }
    return (
        attributes(module) | dict(module._modules.items()) | {k: v for k, v in further.items() if v}
    )


def _fields(value: Any) -> dict[str, Any]:
    state = object.__getstate__(value) if hasattr(value, "__slots__") else None
    slots = state[1] if isinstance(state, tuple) else {}
    return {**getattr(value, "__dict__", {}), **slots}


def _as_array(values: Any) -> np.ndarray:
    if not isinstance(values, Tensor):
        return np.asarray(values)
    values = values.detach().cpu().to_dense()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def _hashed(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()
