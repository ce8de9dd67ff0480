"""Imports point one way, as docs/architecture.md lays out."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import predlearn as pr

PACKAGE = Path(__file__).parents[1] / "predlearn"
#: From the bottom up.
ORDER = """
    errors terminal process files limits components importing devices fingerprint linalg
    data reading validation datasets losses penalties hypotheses objective solving linear
    tuning training solvers inference estimator simulators differentiable selection
    studies reporting explanation study comparison explaining suite many curves learning plots
    cli __main__
"""
RANK = {part: rank for rank, part in enumerate(ORDER.split())}
SOURCES = [source for source in sorted(PACKAGE.rglob("*.py")) if source != PACKAGE / "__init__.py"]


def part_of(source):
    return source.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported(source):
    """The full name of everything that a file imports, also inside functions."""
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{source} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", sorted({part_of(source) for source in SOURCES}))
def test_imports_point_down(part):
    upward = {
        f"{source.name} imports {name}"
        for source in SOURCES
        if part_of(source) == part
        for name in imported(source)
        if name.startswith("predlearn.") and RANK.get(name.split(".")[1], -1) > RANK[part]
    }
    assert upward == set()


def module_of(source):
    parts = source.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


@pytest.mark.parametrize("depth", [3, None], ids=["subpackages", "files"])
def test_no_import_leads_in_a_circle(depth):
    modules = {module_of(source): source for source in SOURCES}

    def unit(name):
        module = name if name in modules else name.rpartition(".")[0]
        return ".".join(module.split(".")[:depth])

    graph = {}
    for module, source in modules.items():
        own = {unit(name) for name in imported(source) if name.startswith("predlearn.")}
        graph.setdefault(unit(module), set()).update(own - {unit(module)})
    # It raises a CycleError that names the circle.
    assert set(TopologicalSorter(graph).static_order()) >= set(graph)


def test_only_solvers_ask_for_the_class_of_a_solver():
    kinds = {"Auto", "ExactSolver", *(name for name in pr.solvers.__all__ if name[0].isupper())}
    asking = {
        str(source.relative_to(PACKAGE))
        for source in SOURCES
        for node in ast.walk(ast.parse(source.read_text("utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance"
        if set(re.findall(r"\w+", ast.unparse(node.args[1]))) & (kinds - {"Solver", "Result"})
    }
    assert asking == {"solvers/auto.py"}


def test_only_the_trainer_imports_lightning():
    importing = {
        part_of(source)
        for source in SOURCES
        if any(name.split(".")[0] in ("lightning", "torchmetrics") for name in imported(source))
    }
    assert importing == {"training"}
