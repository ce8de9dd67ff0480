"""``help()`` is enough: every public name has a docstring that describes each parameter."""

import dataclasses
import inspect
import re

import pytest

import predlearn as pr
from predlearn.inference import Posterior, Summary
from predlearn.studies.judging.results import Difference
from predlearn.tuning import Path

#: Classes that users only receive.
RESULTS = [Difference, Path, Posterior, Summary]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("predlearn")


def exported(module):
    own = (n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__)
    for name in getattr(module, "__all__", [name for name in own if name[0] != "_"]):
        thing = getattr(module, name)
        # Of the limits, only the constants are public.
        if inspect.ismodule(thing) and thing is not pr.limits:
            yield from exported(thing)
        elif (inspect.isclass(thing) or inspect.isfunction(thing)) and is_ours(thing):
            yield thing


PUBLIC = list(dict.fromkeys([*exported(pr), *RESULTS]))
#: A method that overrides another shares its docstring, so only the first of its name is listed.
METHODS = {
    f"{base.__name__}.{name}": getattr(base, name)
    for kind in PUBLIC
    if inspect.isclass(kind)
    for base in filter(is_ours, kind.__mro__)
    for name in vars(base)
    if not name.startswith("_")
    and inspect.isroutine(getattr(base, name))
    and callable(getattr(base, name))
    and not any(hasattr(parent, name) for parent in base.__bases__)
}


def described(thing, *titles):
    """The names that have a description in these sections of a numpydoc docstring."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(thing) or "", flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    text = "\n".join(sections.get(title, "") for title in titles)
    heads = re.findall(r"^(?! )([*\w, ]+?)(?: : .*)?\n {4}\S", text, re.MULTILINE)
    return {name.strip("* ") for head in heads for name in head.split(",")}


def parameters(thing):
    if inspect.isclass(thing) and not is_ours(thing.__init__):
        return set()
    return {name for name in inspect.signature(thing).parameters if name[0] != "_"} - {"self"}


@pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: thing.__name__)
def test_classes_and_functions_describe_every_parameter(thing):
    assert thing.__doc__
    if dataclasses.is_dataclass(thing):
        fields = {field.name for field in dataclasses.fields(thing) if field.name[0] != "_"}
        assert fields <= described(thing, "Parameters", "Attributes")
    elif thing not in [*RESULTS, pr.Study]:
        assert described(thing, "Parameters") == parameters(thing)


@pytest.mark.parametrize("name", METHODS)
def test_methods_describe_every_parameter(name):
    assert inspect.getdoc(METHODS[name])
    assert described(METHODS[name], "Parameters") == parameters(METHODS[name])
