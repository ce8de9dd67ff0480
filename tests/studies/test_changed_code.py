"""Stored fits serve unchanged code, and never code that computes something else."""

import os
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from sklearn.linear_model import Ridge

import predlearn as pr
from predlearn.fingerprint import digest
from predlearn.reporting import report
from predlearn.studies.running import folder

DATA = """
import collections, logging, os, pathlib, random, sys
import numpy as np, pandas as pd, safetensors.numpy, scipy.stats, torch, predlearn as pr
from rich.console import Console
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor
from torch import nn
X = np.random.default_rng(0).normal(size=(40, 2))
Y = X[:, 0] + np.random.default_rng(1).standard_t(2, size=40)
"""
#: Each has a function ``value()`` that gives V, and is the same code for every V.
READERS = {
    "distribution": "D = torch.distributions.StudentT(V)\ndef value(): return float(D.df)",
    "deque": "Q = collections.deque([V])\ndef value(): return Q[0]",
    "tree": "T = DecisionTreeRegressor(random_state=0).fit([[0]], [V])\n"
    "def value(): return T.tree_.value.max()",
    "bound method": "get = {'v': V}.get\ndef value(): return get('v')",
    "function attribute": "def value(): return value.v\nvalue.v = V",
    "inner module": "import cfg\ncfg.inner.v = V\ndef value(): return cfg.inner.v",
    "getattr": "import cfg\ncfg.v = V\ndef value(): return getattr(cfg, 'v')",
    "late import": "import cfg\ncfg.v = V\ndef value():\n from cfg import v\n return v",
    "globals": "W = V\ndef value(): return globals()['W']",
    "labels": "S = pd.DataFrame({'a': [1]}, [V])\ndef value(): return S.index[0]",
    "environment": "os.environ['OWN_V'] = str(V)\ndef value(): return float(os.getenv('OWN_V'))",
    "file": "np.save(HERE / 'v', V)\ndef value(): return float(np.load(f'{HERE}/v.npy'))",
}
#: No look at the code or at Python's files shows these.
HIDDEN_READERS = {
    "file read in Rust": """
safetensors.numpy.save_file({'v': np.array([V])}, HERE / 'v')
def value(): return float(safetensors.numpy.load_file(HERE / 'v')['v'][0])""",
    "assigned global": "W = V\ndef value():\n global W\n W = abs(W)\n return W",
}
MODELS = {
    "loss": """
class Own(nn.Module):
    smooth = True
    def forward(self, score, y): return torch.sqrt(value() + (y - score) ** 2)
model = pr.ERM(loss=Own(), solver=SOLVER or "auto")""",
    "loss that is the same for constant scores": """
class Own(nn.Module):
    def forward(self, score, y): return (y - score) ** 2 + value() * (score - score[0]) ** 2
model = pr.ERM(loss=Own(), solver=SOLVER)""",
    "penalty": """
class Own(nn.Module):
    def forward(self, weights): return value() * weights.square().sum()
model = pr.ERM(penalty=Own(), solver=SOLVER or {"lightning": {"epochs": 2}})""",
    "hypothesis": """
class Own(nn.Linear):
    def forward(self, x): return super().forward(torch.dropout(x, 0.5 / value(), self.training))
with pr.hypotheses.base.seeded(0):
    model = pr.ERM(Own(2, 1), solver=SOLVER or {"lightning": {"epochs": 2}})""",
    "optimizer": """
def own(parameters, lr): return torch.optim.SGD(parameters, lr=lr / value())
model = pr.ERM(solver={"lightning": {"epochs": 2, "optimizer": own, **CHECKPOINT}})""",
    "pipeline": "model = make_pipeline(FunctionTransformer(lambda x: x / value()), Ridge())",
}
BUSY = """
LOG, NOISE, CALLS, SCREEN = logging.getLogger('own'), np.random.default_rng(3), [], Console()
COIN, NORMAL, count = torch.distributions.Bernoulli(0.3), scipy.stats.norm(2), 0
def value():
    global count
    count += 1
    CALLS.append(count)
    LOG.debug('called'), SCREEN.size, COIN.logits, random.random(), np.random.rand()
    with open(HERE / 'log', 'a') as log: log.write('called')
    (HERE / 'log').read_text()
    return float(NORMAL.mean()) + 0 * NOISE.normal()
"""


@pytest.fixture(autouse=True)
def _surroundings(monkeypatch):
    monkeypatch.setattr(report, "render", lambda study, *_: study.verdict)
    monkeypatch.setenv("OWN_V", "")
    monkeypatch.setitem(sys.modules, "cfg", ModuleType("cfg"))
    sys.modules["cfg"].inner = ModuleType("cfg.inner")


def notebook(reader, role, here, v=1.0, checkpoint=None):
    """The variables of a notebook whose ``model`` depends on ``v`` by way of ``reader``."""
    saving = {"checkpoint": checkpoint} if checkpoint else {}
    solver = None if checkpoint is None else {"lightning": {"epochs": 2, **saving}}
    names = {"__name__": "__main__", "V": v, "HERE": here, "SOLVER": solver, "CHECKPOINT": saving}
    exec(f"{DATA}\n{reader}\n{MODELS[role]}", names)
    return names


def study(names, out=None):
    return pr.compare({"m": names["model"]}, names["X"], names["Y"], folds=2, refit=False, out=out)


def fit_files(out):
    return {file.name: file.read_bytes() for file in out.glob("fits/*")}


@pytest.mark.parametrize(
    ("reader", "role"),
    [
        *((reader, "pipeline") for reader in READERS),
        *((reader, "loss") for reader in ("distribution", *HIDDEN_READERS)),
        *(("file read in Rust", role) for role in ("penalty", "hypothesis", "optimizer")),
    ],
)
def test_a_run_folder_gives_no_stale_scores(tmp_path, reader, role):
    source, out = (READERS | HIDDEN_READERS)[reader], tmp_path / "run"
    old, before = study(notebook(source, role, tmp_path), out), fit_files(out)
    study(notebook(source, role, tmp_path), out)
    assert fit_files(out) == before
    changed = notebook(source, role, tmp_path, 300.0)
    resumed = study(changed, out)
    assert resumed.scores.equals(study(changed).scores)
    assert not resumed.scores.equals(old.scores)
    assert any("m (2 of 2 fits): It was fitted again" in line for line in resumed.warnings)
    assert fit_files(out)["baseline.0.safetensors"] == before["baseline.0.safetensors"]


@pytest.mark.parametrize(
    ("reader", "role"),
    [
        ("distribution", "loss that is the same for constant scores"),
        *(("file", role) for role in MODELS if role not in ("loss", "pipeline")),
    ],
)
def test_a_checkpoint_gives_no_stale_weights(tmp_path, reader, role):
    def predictions(v, checkpoint):
        names = notebook(READERS[reader], role, tmp_path, v, checkpoint)
        return names["model"].fit(names["X"], names["Y"]).predict(names["X"])

    old = predictions(1.0, tmp_path)
    [file] = tmp_path.glob("*.ckpt")
    written = file.stat().st_mtime_ns
    np.testing.assert_array_equal(predictions(1.0, tmp_path), old)
    assert [f.stat().st_mtime_ns for f in tmp_path.glob("*.ckpt")] == [written]
    expected = predictions(300.0, "")
    np.testing.assert_array_equal(predictions(300.0, tmp_path), expected)
    assert not np.array_equal(old, expected)


class Clamp(Callback):
    def __init__(self, bound):
        self.bound = bound

    def on_train_batch_end(self, trainer, module, *_):
        with torch.no_grad():
            for parameter in module.parameters():
                parameter.clamp_(-self.bound, self.bound)


def test_a_finished_checkpoint_does_not_serve_other_callbacks(tmp_path):
    X = np.random.default_rng(0).normal(size=(20, 2))

    def predictions(bound, checkpoint):
        solver = {"epochs": 2, "callbacks": [Clamp(bound)], "checkpoint": checkpoint}
        return pr.ERM(solver={"lightning": solver}).fit(X, X[:, 0]).predict(X)

    predictions(0.01, tmp_path)
    np.testing.assert_array_equal(predictions(9.0, tmp_path), predictions(9.0, None))


def test_code_that_logs_counts_and_draws_resumes_here_and_in_a_new_process(tmp_path):
    out, names = tmp_path / "run", notebook(BUSY, "loss", tmp_path)
    study(names, out)
    before = fit_files(out)
    study(names, out)
    assert fit_files(out) == before
    script = f"""{DATA}
import predlearn.reporting.report
predlearn.reporting.report.render = lambda *_: ""
HERE, SOLVER = pathlib.Path(sys.argv[1]), None
{BUSY}{MODELS["loss"]}
pr.compare({{"m": model}}, X, Y, folds=2, refit=False, out=HERE / "run")
"""
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    command = [sys.executable, "-", str(tmp_path)]
    subprocess.run(command, input=script, text=True, env=environment, check=True)
    assert fit_files(out) == before


def test_a_class_with_annotations_is_the_same_on_another_line():
    source = "class Own(torch.nn.Module):\n convex: bool = True\n def forward(self, s, y): return s"
    digests = set()
    for lines in range(2):
        exec("\n" * lines + source, names := {"__name__": "__main__", "torch": torch})
        digests.add(digest(names["Own"]()))
    assert len(digests) == 1


def test_a_global_that_an_inner_class_reads_counts():
    source, digests = "def f():\n class Q: k = W\n return Q.k", set()
    for value in (1, 2):
        exec(source, names := {"__name__": "__main__", "W": value})
        digests.add(digest(names["f"]))
    assert len(digests) == 2


def test_of_fits_without_a_provenance_only_those_of_own_code_are_made_again(tmp_path, monkeypatch):
    names, packed = notebook(READERS["distribution"], "loss", tmp_path), folder.packed
    models = {"own": names["model"], "ols": pr.OLS(), "huber": pr.ERM(loss=torch.nn.HuberLoss())}
    models["ridge"] = Ridge()
    with monkeypatch.context() as patch:
        patch.setattr(folder, "packed", lambda *parts, **_: packed(*parts))
        pr.compare(models, names["X"], names["Y"], folds=2, out=tmp_path)
    before = fit_files(tmp_path)
    pr.compare(models, names["X"], names["Y"], folds=2, out=tmp_path)
    remade = {name for name, raw in fit_files(tmp_path).items() if raw != before[name]}
    assert remade == {f"own.{split}.safetensors" for split in (0, 1, "all")}
