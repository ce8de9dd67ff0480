"""Run folders: resuming, refusing, reopening, and work in other processes."""

import errno
import json
import os
from collections import Counter
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import ExtraTreesRegressor
from torch import nn

import predlearn as pr
from predlearn.reporting import report
from predlearn.studies.running import execution, progress
from predlearn.studies.running.folder import RunFolder

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(50, 2))
Y = X[:, 0] + RANDOM.normal(size=50)
OLS = {"ols": pr.OLS()}
NET = pr.ERM({"resnet": {"width": 8}}, solver={"lightning": {"epochs": 3}})


class Power(nn.Module):
    def __init__(self, power):
        super().__init__()
        self.power = power

    def forward(self, score, y):
        return (score - y) ** self.power


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr(report, "render", lambda study, *_: study.verdict)


@pytest.fixture
def fitted(monkeypatch):
    """Every (model, split) that is fitted in this process."""
    calls, run_fits = [], execution.run_fits

    def counted(bench, contender, splits):
        calls.extend((contender.name, split) for split in splits)
        return run_fits(bench, contender, splits)

    monkeypatch.setattr(execution, "run_fits", counted)
    return calls


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_stopped_at_any_write_resumes_to_the_same_scores(tmp_path, monkeypatch, fitted):
    sync, writes = os.fsync, []
    monkeypatch.setattr(os, "fsync", writes.append)
    pr.compare(OLS, X, Y, folds=2, out=tmp_path / "whole")
    everything = set(fitted)
    for stop in range(len(writes)):
        out, left = tmp_path / str(stop), iter(range(stop))
        problem = KeyboardInterrupt() if stop % 2 else OSError(errno.ENOSPC, "No space left")

        def failing(_, left=left, problem=problem):
            if next(left, None) is None:
                raise problem

        monkeypatch.setattr(os, "fsync", failing)
        with pytest.raises(type(problem)):
            pr.compare(OLS, X, Y, folds=2, out=out)
        finished = {(record.model, record.split) for record in RunFolder(out).records()}
        monkeypatch.setattr(os, "fsync", sync)
        fitted.clear()
        pr.compare(OLS, X, Y, folds=2, out=out)
        assert sorted(fitted) == sorted(everything - finished)
        assert (out / "scores.csv").read_bytes() == (tmp_path / "whole/scores.csv").read_bytes()
    assert finished == everything


def test_a_reopened_study_is_the_same_and_its_model_saw_all_rows(tmp_path):
    study = pr.compare({"ols": pr.OLS("cv")}, X, Y, folds=3, out=tmp_path)
    reopened = pr.load_study(tmp_path)
    for name in ("scores", "table", "predictions", "fits"):
        pd.testing.assert_frame_equal(getattr(reopened, name), getattr(study, name))
    assert reopened.verdict == study.verdict
    expected = pr.OLS("cv").fit(X, Y).predict(X)
    np.testing.assert_allclose(reopened.models["ols"].predict(X), expected)


@pytest.mark.parametrize("split", [{"folds": 2}, {"test_fraction": 0.3}], ids=str)
@pytest.mark.parametrize("damage", ["deleted", "cut", "edited", "another model", "another run"])
def test_a_lost_model_file_is_made_again(tmp_path, fitted, split, damage):
    models = {"m": pr.ERM(loss=Power(2)) if damage == "cut" else pr.OLS(), "ridge": pr.OLS(9.0)}
    out, file = tmp_path / "run", tmp_path / "run/models/m.safetensors"
    first = pr.compare(models, X, Y, out=out, **split)
    raw = file.read_bytes()
    file.unlink()
    if damage == "another run":
        pr.OLS().fit(X, -Y).save(file)
    elif damage == "another model":
        file.write_bytes(file.with_stem("ridge").read_bytes())
    elif damage != "deleted":
        file.write_bytes(raw[:-9] + (b"different" if damage == "edited" else b""))
    with pytest.raises(pr.InputError, match="cannot be restored"):
        pr.load_study(out).models["m"]
    fitted.clear()
    for _ in range(2):
        assert pr.compare(models, X, Y, out=out, **split).scores.equals(first.scores)
    assert fitted == [("m", -1 if "folds" in split else 0)]
    remade = pr.load(file, loss=Power(2))
    np.testing.assert_array_equal(remade.predict(X), first.models["m"].predict(X))


def test_an_unfinished_study_opens_and_says_so(tmp_path):
    pr.compare(OLS, X, Y, folds=3, out=tmp_path)
    (tmp_path / "fits/ols.1.safetensors").unlink()
    assert "unfinished" in pr.load_study(tmp_path).verdict


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"models": OLS, "y": -Y}, "other data"),
        ({"inner_folds": 3}, "another config.*inner_folds is 5 there and 3 here"),
        ({"seed": 1}, "another config.*seed"),
        ({"folds": 3}, "another config.*split"),
        ({"y": Y + (np.arange(50) == 7)}, "other data"),
        ({"sample_weight": np.arange(50) + 1}, "other data"),
    ],
)
def test_another_study_is_refused_and_nothing_is_touched(tmp_path, changes, reason):
    study = {"models": {"m": pr.ERM(loss=Power(2))}, "X": X, "y": Y, "folds": 2, "out": tmp_path}
    pr.compare(**study)
    before = contents(tmp_path)
    with pytest.raises(pr.InputError, match=reason):
        pr.compare(**study | changes)
    assert contents(tmp_path) == before


def test_a_folder_of_the_users_files_is_refused(tmp_path):
    (tmp_path / "scores.csv").write_text("mine")
    with pytest.raises(pr.InputError, match="not a predlearn run folder"):
        pr.compare(OLS, X, Y, out=tmp_path)
    assert contents(tmp_path) == {tmp_path / "scores.csv": b"mine"}


@pytest.mark.parametrize("lock", [".lock", ".lock-0"])
def test_a_live_run_or_cluster_job_is_refused(tmp_path, lock):
    pr.compare(OLS, X, Y, folds=2, out=tmp_path)
    with RunFolder(tmp_path).locked(lock), pytest.raises(pr.InputError, match="live run"):
        pr.compare(OLS, X, Y, folds=2, out=tmp_path)


def test_a_mistake_in_the_data_does_not_block_the_corrected_run(tmp_path):
    with pytest.raises(pr.InputError, match="infinity"):
        pr.compare(OLS, np.full_like(X, np.inf), Y, out=tmp_path)
    assert pr.compare(OLS, X, Y, out=tmp_path).best == "ols"


def test_only_failed_fits_are_tried_again(tmp_path, monkeypatch, fitted):
    models = {**OLS, "trees": ExtraTreesRegressor(2)}
    with monkeypatch.context() as patch, pytest.warns(pr.FitWarning, match="2 fit"):
        patch.setattr(ExtraTreesRegressor, "predict", None)
        pr.compare(models, X, Y, folds=2, out=tmp_path)
    fitted.clear()
    assert pr.compare(models, X, Y, folds=2, out=tmp_path).failures.empty
    assert fitted == [("trees", 0), ("trees", 1)]


def test_a_newer_damaged_or_foreign_folder_is_named(tmp_path):
    with pytest.raises(pr.InputError, match="not a run folder"):
        pr.load_study(tmp_path)
    pr.compare(OLS, X, Y, folds=2, out=tmp_path)
    fit, manifest = tmp_path / "fits/ols.0.safetensors", tmp_path / "run.json"
    fit.write_bytes(fit.read_bytes()[:-9])
    with pytest.raises(pr.InputError, match=r"ols\.0\.safetensors is missing, damaged"):
        pr.load_study(tmp_path)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 3}))
    with pytest.raises(pr.InputError, match="Upgrade"):
        pr.load_study(tmp_path)


def test_no_name_leads_outside_the_folder(tmp_path):
    names = ["../../up", str(tmp_path / "absolute"), "..", "a\\b", "a%5Cb", "é" * 300, "x\0y"]
    out = tmp_path / "deep/run"
    pr.compare(dict.fromkeys(names, pr.OLS()), X, Y, folds=2, out=out)
    assert {path.parent for path in contents(tmp_path)} == {out, out / "fits", out / "models"}
    assert list(pr.load_study(out).models) == names


def test_two_jobs_give_the_same_bytes_as_one(tmp_path):
    from joblib.externals.loky import get_reusable_executor

    models = {"net": NET, "ridge": pr.OLS("cv"), "trees": ExtraTreesRegressor(3)}
    for jobs in (1, 2):
        pr.compare(models, X, Y, folds=3, repeats=2, jobs=jobs, out=tmp_path / str(jobs))
    get_reusable_executor(reuse=True).shutdown()
    for name in ("scores.csv", "predictions.csv"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


# submitit's local executor leaves its log files for the garbage collector to close.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_cluster_jobs_give_the_same_scores(tmp_path, fitted):
    pytest.importorskip("submitit")
    study = pr.compare(OLS, X, Y, out=tmp_path, slurm={"minutes": 5, "executor": "local"})
    assert not fitted
    pd.testing.assert_frame_equal(study.scores, pr.compare(OLS, X, Y).scores)
    assert list(study.models) == ["ols"]


def test_without_slurm_nothing_runs_here_in_its_place(tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(pr.InputError, match="SLURM is not available"):
        pr.compare(OLS, X, Y, out=tmp_path / "run", slurm={"minutes": 5})


def test_time_left_follows_each_models_own_pace():
    left, seconds = Counter(net=4, ols=10), {"net": [50.0, 70.0], "ols": [1.0]}
    assert progress.time_left(left, seconds, jobs=2) == "about 0:02:05 left"
    assert progress.time_left(left, {"ols": [1.0]}, jobs=1) == "at least 0:00:10 left"


@pytest.mark.parametrize(("gpus", "taken"), [(0, []), (1, []), (3, [0, 1, 2, 0])])
def test_workers_take_the_gpus_in_turn(gpus, taken, monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    # A real worker would ignore Ctrl-C, and end this process with its parent.
    monkeypatch.setattr(execution, "signal", Mock())
    monkeypatch.setattr(execution, "threading", Mock())
    for number in range(1, 5):
        worker = SimpleNamespace(name=f"LokyProcess-{number}")
        monkeypatch.setattr(execution, "current_process", Mock(return_value=worker))
        execution._start_worker(os.getppid(), torch.get_num_threads())
    assert chosen == taken
