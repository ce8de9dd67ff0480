"""Imports point one way, as docs/architecture.md lays out."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "predlearn"
#: From the bottom up. Parts that are joined by a plus may import each other.
ORDER = """
    errors terminal process files limits components importing devices fingerprint linalg
    data reading validation datasets losses penalties hypotheses objective solving linear
    solvers+training inference tuning estimator simulators differentiable selection
    studies reporting study comparison plots cli __main__
"""
RANK = {part: rank for rank, parts in enumerate(ORDER.split()) for part in parts.split("+")}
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


def test_only_the_trainer_imports_lightning():
    importing = {
        part_of(source)
        for source in SOURCES
        if any(name.split(".")[0] in ("lightning", "torchmetrics") for name in imported(source))
    }
    assert importing == {"training"}
