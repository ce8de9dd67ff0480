"""A description of an object, which tells one study or checkpoint from another.

It is equal from one process to the next. The user's code counts by its bytecode and the values
that it reads, so it needs no source file; installed code counts by its name.
"""

import argparse
import functools
import hashlib
import inspect
import json
import os
import re
from collections.abc import Iterable, Mapping
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from predlearn.components import Component
from predlearn.fingerprint.code import (
    closure_of,
    instructions,
    is_installed,
    variables_read,
)

_MODULE_OWN = frozenset(vars(nn.Module()))
_LISTED_ENTRIES = 200
_SEQUENCES = list | tuple | range
_NAMESPACES = SimpleNamespace | argparse.Namespace
ARRAYS = Tensor | np.ndarray | np.generic | pd.DataFrame | pd.Series | pd.Index
VALUES = Number | str | bytes | set | frozenset | Mapping | _SEQUENCES | _NAMESPACES | ARRAYS


def describe(value: Any) -> Any:
    """``value`` as JSON that changes when what it computes does."""
    return Walk().describe(value)


def digest(value: Any) -> str:
    """A SHA-256 of the description of ``value``."""
    return hashed(describe(value))


def has_own_code(value: Any) -> bool:
    """Whether ``value`` involves a class or function that is not installed."""
    walk = Walk()
    walk.describe(value)
    seen = [thing for thing, _ in walk.seen.values()]
    return any(isinstance(thing, type | FunctionType) and not is_installed(thing) for thing in seen)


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


class Walk:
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
        if isinstance(value, ARRAYS):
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
        if isinstance(value, type | ModuleType) or is_plain_routine(value):
            code = self.describe(_definition(value))
            return f"{value.__name__}@{hashed(code)[:12]}" if code else value.__name__
        return {self.describe(type(value)): self.describe(_settings(value))}


def is_plain_routine(value: Any) -> bool:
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
    if is_installed(thing):
        return closure_of(thing)
    steps, closure = instructions(thing), closure_of(thing)
    read = {
        n: value if n in closure else _global(value) for n, value in variables_read(thing).items()
    }
    for name, value in read.items():
        if isinstance(value, ModuleType) and not is_installed(value):
            used = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
            read[name] = {key: _global(vars(value)[key]) for key in sorted(used & set(vars(value)))}
    return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, read]


def _global(value: Any) -> Any:
    """A library's object may change as it is used, so it is left to ``state_of``."""
    simple = isinstance(value, VALUES | ModuleType) or callable(value)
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
        learned = {name: v for name, v in fields_of(value).items() if name.endswith("_")}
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
        return fields_of(value) or steady_text(repr(value))
    if hasattr(value, "__wrapped__"):
        return value.__wrapped__
    if kind.__repr__ is object.__repr__:
        return {name: v for name, v in fields_of(value).items() if not name.startswith("_")}
    return steady_text(repr(value))


def _module_settings(module: nn.Module) -> dict[str, Any]:
    tensors = dict([*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)])
    sized = {name: t for name, t in tensors.items() if not nn.parameter.is_lazy(t)}
    kinds = [(name, str(t.dtype), t.requires_grad) for name, t in sized.items()]
    further = {
        "initial_weights": sized and hashed([kinds, hash_arrays(sized.values())])[:16],
        "layer_order": list(module._modules) if len(module._modules) > 1 else None,
        "hooks": [*module._forward_pre_hooks.values(), *module._forward_hooks.values()],
    }
    return (
        attributes(module) | dict(module._modules.items()) | {k: v for k, v in further.items() if v}
    )


def fields_of(value: Any) -> dict[str, Any]:
    state = object.__getstate__(value) if hasattr(value, "__slots__") else None
    slots = state[1] if isinstance(state, tuple) else {}
    return {**getattr(value, "__dict__", {}), **slots}


def _as_array(values: Any) -> np.ndarray:
    if not isinstance(values, Tensor):
        return np.asarray(values)
    values = values.detach().cpu().to_dense()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def hashed(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()
