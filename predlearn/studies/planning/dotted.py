"""A config's models and metric, with classes and functions in place of their dotted names."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from sklearn.base import clone
from torch import nn

from predlearn import hypotheses, losses, penalties
from predlearn.components import construct, own_call
from predlearn.errors import InputError
from predlearn.studies.planning.categories import WithCategories
from predlearn.studies.planning.imports import Code
from predlearn.training.settings import Settings

_TRUTHS = {"True": True, "False": False}
_MARKERS = ("tune", "sweep", "by_task")
#: What checks the value of each key that may hold a dotted name.
_CHECKS: dict[str, Callable[[Any], Any]] = {
    "hypothesis": hypotheses.resolve,
    "loss": losses.resolve,
    "penalty": penalties.resolve,
    "optimizer": lambda spec: Settings(optimizer=spec),
    "schedule": lambda spec: Settings(schedule=spec),
    "callbacks": lambda spec: Settings(callbacks=spec),
}


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from error


def _is_dotted(name: Any) -> bool:
    return isinstance(name, str) and "." in name and name.partition(".")[0].isidentifier()


def has_markers(spec: Any, kinds: Sequence[str] = _MARKERS) -> bool:
    """Whether a marker of one of these ``kinds`` stands anywhere in ``spec``."""
    if isinstance(spec, Mapping):
        return any(key in kinds or has_markers(value, kinds) for key, value in spec.items())
    return isinstance(spec, list) and any(has_markers(part, kinds) for part in spec)


def component(
    spec: Any, key: str, find: Callable[[str, str], Any], check: Callable[[Any], Any] | None = None
) -> Any:
    """``spec`` with its names resolved. A component's arguments stay plain values."""
    if isinstance(spec, list):
        return [component(part, key, find, check) for part in spec]
    if not (_is_dotted(spec) or isinstance(spec, Mapping)):
        return spec
    found: dict[Any, Any] = {}
    for name, value in ({spec: None} if isinstance(spec, str) else spec).items():
        if name in (*_MARKERS, "regression", "classification"):
            value = component(value, f"{key}.{name}", find, check)
        elif _is_dotted(name):
            name = find(name, key)
            if check is not None and not has_markers(value):
                with _at(key):
                    check({name: value})
        found[name] = value
    return next(iter(found)) if isinstance(spec, str) else found


def _solver(spec: Any, key: str, code: Code) -> Any:
    if isinstance(spec, list):
        return [_solver(part, key, code) for part in spec]
    if not isinstance(spec, Mapping):
        return spec
    return {
        name: component(value, f"{key}.{name}", code.find, _CHECKS[name])
        if name in _CHECKS
        else _solver(value, f"{key}.{name}", code)
        for name, value in spec.items()
    }


def _estimator(spec: Any, key: str, code: Code) -> Any:
    spec = {spec: None} if isinstance(spec, str) else spec
    if not isinstance(spec, Mapping) or len(spec) != 1 or not _is_dotted(name := next(iter(spec))):
        raise InputError(
            f"{key} must be one dotted name, such as sklearn.svm.SVR, or {{name: {{argument: "
            f"value}}}}, not {spec!r:.100}. For several estimators, make a model for each."
        )
    maker, arguments = code.find(name, key), _inner(spec[name], f"{key}.{name}", code)
    with _at(key):
        return construct(*own_call({maker: arguments}) or (maker, {}))


def _inner(value: Any, key: str, code: Code) -> Any:
    """An estimator's arguments may hold further ones, as ``{name: arguments}``."""
    if isinstance(value, list):
        return [_inner(part, key, code) for part in value]
    if not isinstance(value, Mapping):
        return value
    if len(value) == 1 and code.lists(next(iter(value))):
        return _estimator(value, key, code)
    return {_label(name): _inner(part, f"{key}.{name}", code) for name, part in value.items()}


def _label(key: str) -> Any:
    """A config's keys are all text, but those of ``class_weight: {1: 5}`` stand for labels."""
    return int(key) if re.fullmatch(r"0|-?[1-9]\d*", key) else _TRUTHS.get(key, key)


def _whole_estimator(spec: Any, key: str, code: Code) -> Any:
    if isinstance(spec, Mapping) and isinstance(options := spec.get("by_task"), Mapping):
        each = {t: _whole_estimator(s, f"{key}.by_task.{t}", code) for t, s in options.items()}
        return {**spec, "by_task": each}
    estimator = _estimator(spec, key, code)
    needed = ("get_params", "fit", "predict", "__sklearn_tags__")
    if not all(hasattr(estimator, method) for method in needed):
        raise InputError(f"{key}: {type(estimator).__name__} is no scikit-learn predictor.")
    try:
        clone(estimator)
    except (AttributeError, RuntimeError, TypeError) as error:
        raise InputError(
            f"{key}: {error}. Its __init__ must keep each argument, unchanged, in an attribute "
            "of the same name."
        ) from error
    return WithCategories(estimator)


def model(arguments: Mapping[str, Any], key: str, code: Code) -> Any:
    """One model of a config, as ``compare`` takes it."""
    if "estimator" in arguments:
        return _whole_estimator(arguments["estimator"], f"{key}.estimator", code)
    own = {name: value for name, value in arguments.items() if name in (*_CHECKS, "solver")}
    return {**arguments, **_solver(own, key, code)}


def stored_component(code: Code, role: str, spec: Any) -> Any:
    """What a model file names. Anyone may have written it, so it calls no library's function."""
    return component(spec, f"The model's {role}", partial(_stored_maker, code))


def _stored_maker(code: Code, name: str, key: str) -> Any:
    maker = code.find(name, key)
    from_file = maker.__module__ in code.files
    if not (issubclass(maker, nn.Module) if isinstance(maker, type) else from_file):
        raise InputError(f"{key}: {name} is neither a module class nor a function of your file.")
    return maker
