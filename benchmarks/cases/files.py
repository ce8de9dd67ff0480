"""``read_table`` beside ``pandas.read_csv`` on clean files, and the memory of ``predlearn run``."""

import csv
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from races import case
from timing import call, run_command, timed, timed_with_peak

import predlearn as pr

READERS = {"pandas": pd.read_csv, "predlearn": lambda path: pr.read_table(path, "y")}


def numbers(random, rows, columns=20):
    return pd.DataFrame(random.normal(size=(rows, columns)).round(6)).add_prefix("x")


def mixed(random, rows):
    table = numbers(random, rows, 8)
    table.loc[random.random(rows) < 0.05, "x0"] = np.nan
    return table.assign(
        count=random.integers(0, 10_000, rows),
        age=random.integers(18, 90, rows),
        site=random.choice(["Zürich", "Lyon", "New York", "Oslo"], rows),
        smoker=random.choice(["yes", "no"], rows),
        day=np.datetime64("2020-01-01") + random.integers(0, 1500, rows),
    )


def counts(random, rows):
    return pd.DataFrame(random.poisson(20, (rows, 50))).add_prefix("x")


FILES = {
    "counts": (counts, 20_000, {}),
    "numbers": (numbers, 50_000, {}),
    "mixed": (mixed, 50_000, {}),
    "quoted": (mixed, 50_000, {"quoting": csv.QUOTE_NONNUMERIC}),
    "wide": (lambda random, rows: numbers(random, rows, 2000), 500, {}),
}


def measure(reader, path):
    """The best time, and the memory that the first read adds."""
    pr.read_table(pr.datasets.path("penguins"))
    pd.read_csv(pr.datasets.path("penguins"))
    peak = timed_with_peak(lambda: READERS[reader](path), pause=0)[2]
    return timed(lambda: READERS[reader](path), budget=2, rounds=3)[1], peak


@case({"all": (100_000_000,)}, **{name: [name] for name in FILES})
def reading(name, random, size):
    make, rows, options = FILES[name]
    rows = int(rows * size / 10 / len(make(random, rows).to_csv(index=False, **options)))
    table = make(random, rows).rename(columns={"x1": "y"})
    header, _, body = table.to_csv(index=False, **options).encode().partition(b"\n")
    for times in (1, 10):
        Path(f"{times}.csv").write_bytes(header + b"\n" + body * times)
    # Each read has a process of its own, so that its peak memory is its own.
    (theirs, their_peak), (ours, peak), (tenth, tenth_peak) = (
        call(sys.executable, measure, *job)
        for job in [("pandas", "10.csv"), ("predlearn", "10.csv"), ("predlearn", "1.csv")]
    )
    yield {
        "File": name, "pandas": f"{theirs:.2f} s", "predlearn": f"{ours:.2f} s",
        "Ours over pandas": f"{ours / theirs:.2f}",
        "Memory (pandas)": f"{peak / 1e6:.0f} MB ({their_peak / 1e6:.0f})",
        "10x rows: time": f"{ours / tenth:.1f}x", "memory": f"{peak / tenth_peak:.1f}x",
    }  # fmt: skip


@case(
    {"all": (300_000_000,)},
    run_long=[20, None], run_short=[40, 5], run_wide=[1000, 5], run_narrow=[8, None],
)  # fmt: skip
def run_memory(columns, decimals, random, size):
    """OLS on five folds with its run folder. Five decimals are about six significant digits."""
    with open("table.csv", "wb") as file:
        while file.tell() < size:
            X = random.normal(size=(10**6 // columns, columns))
            table = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] + random.normal(size=len(X)))
            table = table if decimals is None else table.round(decimals)
            options = pyarrow.csv.WriteOptions(include_header=not file.tell())
            pyarrow.csv.write_csv(pyarrow.table(table), file, options)
        size = file.tell()
    Path("study.yaml").write_text("data: {path: table.csv, target: y}\nmodels: {ols: {}}\n")
    command = partial(run_command, sys.executable, "-m", "predlearn", "run", "study.yaml")
    _, seconds, peak = timed_with_peak(command)
    shutil.rmtree("runs")
    Path("table.csv").unlink()
    yield {
        "Columns": columns, "Decimals": decimals or "all", "Seconds": f"{seconds:.0f}",
        "Peak": f"{peak / 1e6:.0f} MB", "Peak over file": f"{peak / size:.2f}", "At most": 4,
    }  # fmt: skip
