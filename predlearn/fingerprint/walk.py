"""The walk through an object that gives its description or its state, alike in any process."""

import functools
import hashlib
import io
import json
import os
import random
import socket
import sys
import threading
from _thread import LockType
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from predlearn.components import Component
from predlearn.fingerprint import introspection
from predlearn.fingerprint.introspection import ARRAYS, fields_of, is_installed, steady_text

#: A larger array is described by its hash.
_LISTED_ENTRIES = 200
_CODE = type | ModuleType | FunctionType | BuiltinFunctionType
_GENERATORS = (np.random.Generator, np.random.RandomState, torch.Generator, random.Random)
#: An object that holds one of these, such as a progress bar, is a channel and not a setting.
_LIVE = (io.IOBase, socket.socket, threading.Thread, LockType, type(threading.RLock()))


class State(NamedTuple):
    """All that can be seen of an object without running it."""

    #: A SHA-256, or None for an object that defies the walk, such as one nested too deeply.
    digest: str | None
    #: The random generators that it holds or reads.
    generators: list[Any]


def describe(value: Any) -> Any:
    """``value`` as JSON that changes when what it computes does."""
    return _Walk().describe(value)


def digest(value: Any) -> str:
    """A SHA-256 of the description of ``value``."""
    return _hashed(describe(value))


def state_of(value: Any) -> State:
    """Stricter than ``describe``: it may also change with a cache that was filled in use."""
    walk = _StateWalk(ordered=has_own_code(value))
    try:
        return State(_hashed(walk.describe(value)), walk.generators)
    except Exception:
        return State(None, walk.generators)


def has_own_code(value: Any) -> bool:
    """Whether ``value`` involves a class or function that is not installed."""
    walk = _Walk()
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
        if isinstance(value, ARRAYS):
            if isinstance(value, pd.DataFrame) or np.prod(value.shape) > _LISTED_ENTRIES:
                return hash_arrays([value])
            labels = isinstance(value, pd.Series)
            return self.describe(value.to_dict() if labels else _as_array(value).tolist())
        if isinstance(value, Mapping):
            return {str(self.describe(key)): self.describe(item) for key, item in value.items()}
        if isinstance(value, set | frozenset):
            return sorted(map(describe, value), key=str)
        if isinstance(value, introspection.SEQUENCES):
            return list(map(self.describe, value))
        if isinstance(value, os.PathLike):
            return str(value)
        if isinstance(value, MethodType):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, _CODE):
            code = self.describe(introspection.definition(value))
            return f"{value.__name__}@{_hashed(code)[:12]}" if code else value.__name__
        return {self.describe(type(value)): self.describe(_settings(value))}


class _LiveError(Exception):
    """An installed package's object turned out to hold a file, a lock or a thread."""


class _StateWalk(_Walk):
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
            return _hashed(self.describe(_origin(value)))
        if isinstance(value, ARRAYS):
            return self._array(value)
        if _is_opaque(value):
            return self._pickled(value)
        return _hashed([super()._contents(value), self.describe(self._further(value))])

    def _array(self, value: Any) -> str:
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
            return hash_arrays([pd.DataFrame(value), pd.util.hash_pandas_object(value)])
        if isinstance(value, np.ndarray) and value.dtype.kind in "OV":
            return _hashed(self.describe(value.tolist()))
        return str(value.dtype) + hash_arrays([value, getattr(value, "mask", False)])

    def _further(self, value: Any) -> Any:
        if isinstance(value, BuiltinFunctionType):
            return value.__self__
        if isinstance(value, _CODE):
            return introspection.beyond_definition(value)
        keys = list(map(steady_text, value)) if isinstance(value, Mapping) and self.ordered else []
        # A path's fields are caches, which depend on how it was put together.
        described = isinstance(value, nn.Module | Component | PurePath)
        if described or type(value).__module__ == "builtins":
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
            return _hashed(self.describe([type(value), recipe]))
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
    known = Component | nn.Module | os.PathLike | functools.partial | property
    if isinstance(value, introspection.VALUES | _CODE | CodeType | MethodType | known):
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


def _settings(value: Any) -> Any:
    """The arguments of an object, or what best stands for them."""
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
    if isinstance(value, introspection.NAMESPACES) or not is_installed(kind):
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
        "initial_weights": sized and _hashed([kinds, hash_arrays(sized.values())])[:16],
        "layer_order": list(module._modules) if len(module._modules) > 1 else None,
        "hooks": [*module._forward_pre_hooks.values(), *module._forward_hooks.values()],
    }
    held = introspection.attributes(module) | dict(module._modules)
    return held | {name: value for name, value in further.items() if value}


def _as_array(values: Any) -> np.ndarray:
    if not isinstance(values, Tensor):
        return np.asarray(values)
    values = values.detach().cpu().to_dense()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def _hashed(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()
