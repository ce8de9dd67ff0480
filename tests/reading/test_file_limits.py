"""Small files that would take huge memory or time are refused, in a process that has little."""

import gzip
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

import predlearn as pr
from predlearn.studies.planning.config import load_config

BASE = "data: {path: t.csv, target: y}\n"
SECONDS, MEMORY = 5, 2**29

# The cap is on what the work adds, as the libraries alone reserve gigabytes of addresses.
CAPPED = """
import json, resource, sys, time
from pathlib import Path
import predlearn as pr
from predlearn.studies.planning.config import load_config

def run(path):
    if path.suffix == ".yaml":
        return load_config(path)
    if path.is_dir():
        return pr.read_images(path, 9000 if path.name == "resized" else None)
    return pr.read_table(path)

folder, results = Path(sys.argv[1]), {}
pr.read_images, pr.read_table(pr.datasets.path("concrete"))
used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + int(sys.argv[2]),) * 2)
for path in folder.iterdir():
    started = time.process_time()
    try:
        run(path)
    except pr.InputError as error:
        results[path.name] = [str(error), time.process_time() - started]
print(json.dumps(results))
"""


def doubling(first, step):
    return first + "".join(step.format(new=n + 1, old=n) for n in range(40))


def workbook(cells, change=lambda name, content: content, extra=()):
    book, plain, packed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for place, value in cells.items():
        book.active[place] = value
    book.save(plain)
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
        parts = {name: change(name, old.read(name)) for name in old.namelist()} | dict(extra)
        for name, content in parts.items():
            new.writestr(name, content, compresslevel=3)
    return packed.getvalue()


def in_sheet(rows):
    return lambda _, content: content.replace(b"</sheetData>", rows + b"</sheetData>")


def image(side):
    content = io.BytesIO()
    Image.new("1", (side, side)).save(content, "PNG")
    return content.getvalue()


def repeated_text():
    rows = b"".join(
        b'<row r="%d"><c r="A%d" t="s"><v>0</v></c></row>' % (n, n) for n in range(2, 50_000)
    )
    texts = {"xl/sharedStrings.xml": b"<sst><si><t>" + b"x" * 30_000 + b"</t></si></sst>"}
    return workbook({"A1": 1}, in_sheet(rows), texts)


HUNDRED = list(range(100))
BOMBS = {
    "aliases.yaml": (
        "MAX_CONFIG_VALUES",
        lambda: doubling("a0: &a0 [x, x]\n", "a{new}: &a{new} [*a{old}, *a{old}]\n"),
    ),
    "merges.yaml": (
        "MAX_CONFIG_VALUES",
        lambda: doubling(
            f"a0: &a0 {dict.fromkeys(HUNDRED, 1)}\n", "a{new}: &a{new} {{<<: [*a{old}, *a{old}]}}\n"
        ),
    ),
    "long text.yaml": ("MAX_CONFIG_VALUES", lambda: f"a: &a {'x' * 10**5}\nb: [{'*a, ' * 10**4}]"),
    "nested.yaml": ("MAX_CONFIG_DEPTH", lambda: "[" * 100_000),
    "nested aliases.yaml": (
        "MAX_CONFIG_DEPTH",
        lambda: doubling("a0: &a0 [x]\n", "a{new}: &a{new} [*a{old}]\n"),
    ),
    "long.yaml": ("MAX_CONFIG_BYTES", lambda: "a: [" + "1," * 10**6),
    "sweep.yaml": (
        "MAX_GRID",
        lambda: BASE + f"models: {{m: {{loss: {[{'sweep': HUNDRED}] * 9}}}}}",
    ),
    "sweep and tune.yaml": (
        "MAX_GRID",
        lambda: (
            BASE + f"models: {{m: {{loss: {{sweep: {HUNDRED}}}, penalty: {{tune: {HUNDRED}}}}}}}"
        ),
    ),
    "models.yaml": (
        "MAX_CANDIDATES",
        lambda: (
            BASE
            + f"models:\n  m: &m {{loss: {[{'sweep': HUNDRED[:10]}] * 3}}}\n"
            + "".join(f"  m{n}: *m\n" for n in range(500))
        ),
    ),
    "text.csv.gz": ("MAX_EXPANSION", lambda: gzip.compress(b"0,0\n" * 2**20) * 2500),
    "padded.xlsx": ("MAX_EXPANSION", lambda: workbook({"A1": 1}, in_sheet(b" " * 140 * 2**20))),
    "repeated text.xlsx": ("MAX_EXPANSION", repeated_text),
    "far cell.xlsx": ("MAX_SHEET_CELLS", lambda: workbook({"A1": "y", "XFD1048576": 1})),
    "repeated text.parquet": (
        "MAX_EXPANSION",
        lambda: pd.DataFrame(
            {"y": pd.Categorical.from_codes(np.zeros(10**5, int), ["x" * 10**5])}
        ).to_parquet(),
    ),
    "ragged.csv": (
        "MAX_ENTRIES",
        lambda: (
            ",".join(f"c{n}" for n in range(5000))
            + "\n"
            + ("1," * 4999 + "1\n") * 20
            + "1\n" * 10**6
        ),
    ),
    "photos/a/huge.png": ("MAX_IMAGE_PIXELS", lambda: image(10_000)),
    "resized/a/small.png": ("MAX_IMAGE_VALUES", lambda: image(8)),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bombs")
    for name, (_, make) in BOMBS.items():
        content = make()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    command = [sys.executable, "-c", CAPPED, folder, str(MEMORY)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
@pytest.mark.parametrize("name", BOMBS)
def test_a_limit_holds_under_a_cap_on_memory_and_time(refusals, name):
    message, seconds = refusals[Path(name).parts[0]]
    assert f"predlearn.limits.{BOMBS[name][0]}" in message
    assert seconds < SECONDS


def test_a_limit_can_be_changed_by_assignment(tmp_path, monkeypatch):
    file = tmp_path / "t.gz"
    file.write_bytes(gzip.compress(b"a,b\n" + b"0,0\n" * 10_000))
    monkeypatch.setattr(pr.limits, "MAX_EXPANDED_BYTES", 1000)
    with pytest.raises(pr.InputError, match="expands"):
        pr.read_table(file)
    monkeypatch.setattr(pr.limits, "MAX_EXPANSION", 1000)
    assert pr.read_table(file).shape == (10_000, 2)


def test_a_limit_can_be_changed_for_the_command(tmp_path):
    file = tmp_path / "s.yaml"
    file.write_text(BASE + "models: {m: {loss: {sweep: [l1, l2, huber]}}}")
    assert load_config(file)["models"]
    command = [sys.executable, "-m", "predlearn", "run", file]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PREDLEARN_MAX_GRID": "2"}
    )
    assert done.returncode == 2 and "The limit is 2;" in done.stderr


def test_huge_ranges_and_repeats_are_refused_before_they_are_listed():
    with pytest.raises(pr.InputError, match="MAX_GRID"):
        pr.sweep(range(10**12))
    with pytest.raises(pr.InputError, match="MAX_SPLITS"):
        pr.compare({"m": pr.OLS()}, np.eye(10), np.arange(10), repeats=10**9)
