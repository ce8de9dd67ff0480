"""``predlearn run`` on a folder of tables, then ``predlearn predict`` with each saved network.

    python benchmarks/studies_tables.py FOLDER [TABLE ...]

FOLDER holds NAME.csv files, and a tasks.json that gives each one's target and task.
"""

import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import predlearn as pr


def predlearn(*arguments):
    command = [sys.executable, "-m", "predlearn", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check(table, target, task, scratch):
    loss = "squared" if task == "regression" else "logistic"
    models = {
        "linear": {"loss": loss, "penalty": {"ridge": "cv"}},
        "net": {"hypothesis": "resnet", "loss": loss},
    }
    data = {"path": str(table), "target": target}
    config, out = scratch / "study.yaml", scratch / "run"
    config.write_text(json.dumps({"data": data, "split": {"folds": 3}, "models": models}))
    predlearn("run", config, "--out", out)
    study = pr.load_study(out)
    means, test = study.table[study.metric], study.test("net", "linear")
    X, y = pr.read_table(table, target)
    expected = pr.ERM(**models["net"]).fit(X, y).predict(X)
    printed = io.StringIO(predlearn("predict", out / "models/net.safetensors", table))
    found = pd.read_csv(printed, dtype=str)["prediction"]
    same = np.array_equal(found.astype(expected.dtype), expected)
    print(
        f"{table.stem:11} {study.metric:8} linear {means['linear']:.4g}  net {means['net']:.4g}  "
        f"Holm p {test.p_holm:.2g}  predict equals a fit in this process: {same}",
        flush=True,
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    tasks = json.loads((folder / "tasks.json").read_text())
    for name in sys.argv[2:] or tasks:
        with tempfile.TemporaryDirectory() as scratch:
            check(folder / f"{name}.csv", **tasks[name], scratch=Path(scratch))
