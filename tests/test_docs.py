"""The examples of the manual and the docstrings run, and the manual's links lead somewhere."""

import doctest
import importlib
import re
from operator import attrgetter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


# Lightning has its own warnings for a user's own Trainer.
@pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
@pytest.mark.filterwarnings("ignore:.*LeafSpec")
@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize(
    "source",
    [p for p in sorted((ROOT / "predlearn").rglob("*.py")) if ">>> " in p.read_text("utf-8")],
    ids=lambda source: source.stem,
)
def test_docstring_examples_hold(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = ".".join(source.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    outcome = doctest.testmod(importlib.import_module(name))
    assert outcome.attempted and not outcome.failed


def test_the_walks_through_the_code_name_what_exists():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    steps = re.findall(r"\| \d+ \| `(.+?)` \| `(.+?)` \|", page)
    assert len(steps) > 20
    for name, file in steps:
        module = importlib.import_module("predlearn." + file[:-3].replace("/", "."))
        assert attrgetter(name)(module).__module__ == module.__name__


def test_links_lead_to_files():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [str(link) for link in links if not link.exists()] == []
