"""``read_table`` beside ``pandas.read_csv`` on clean 100 MB files, and on a tenth of their rows.

    python benchmarks/tables.py [counts] [numbers] [mixed] [quoted] [wide]

Each read runs in a process of its own, so that its peak memory is its own.
"""

import csv
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import run_command, timed, timed_with_peak

import predlearn as pr

SIZE = 100e6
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


SHAPES = {
    "counts": (counts, 20_000, {}),
    "numbers": (numbers, 50_000, {}),
    "mixed": (mixed, 50_000, {}),
    "quoted": (mixed, 50_000, {"quoting": csv.QUOTE_NONNUMERIC}),
    "wide": (lambda random, rows: numbers(random, rows, 2000), 500, {}),
}


def write(shape, folder):
    """A file of a tenth of ``SIZE``, and one with its rows ten times."""
    make, rows, options = SHAPES[shape]
    random = np.random.default_rng(0)
    rows = int(rows * SIZE / 10 / len(make(random, rows).to_csv(index=False, **options)))
    table = make(random, rows).rename(columns={"x1": "y"})
    header, _, body = table.to_csv(index=False, **options).encode().partition(b"\n")
    for times in (1, 10):
        (folder / f"{times}.csv").write_bytes(header + b"\n" + body * times)
    return folder / "1.csv", folder / "10.csv"


def measure(reader, path):
    """Print the best time, and the memory that the first read adds."""
    pr.read_table(pr.datasets.path("penguins"))
    pd.read_csv(pr.datasets.path("penguins"))
    peak = timed_with_peak(lambda: READERS[reader](path), pause=0)[2]
    print(json.dumps([timed(lambda: READERS[reader](path), budget=2, rounds=3)[1], peak]))


def main(shapes):
    print("| File | pandas | predlearn | Ratio | Memory (pandas) | 10x rows: time | memory |")
    print("|---|---|---|---|---|---|---|")
    for shape in shapes:
        with tempfile.TemporaryDirectory() as folder:
            small, large = write(shape, Path(folder))
            (theirs, their_peak), (ours, peak), (tenth, tenth_peak) = (
                json.loads(run_command(sys.executable, __file__, "--measure", *job).output)
                for job in [("pandas", large), ("predlearn", large), ("predlearn", small)]
            )
        print(
            f"| {shape} | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.2f} | "
            f"{peak / 1e6:.0f} MB ({their_peak / 1e6:.0f}) | {ours / tenth:.1f}x | "
            f"{peak / tenth_peak:.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(*sys.argv[2:])
    else:
        main(sys.argv[1:] or SHAPES)
