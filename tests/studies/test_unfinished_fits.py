"""A fit that lacks time or memory is made again, and a cluster's fits are all collected."""

import os
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from torch import nn

import predlearn as pr
from predlearn.estimator import fitting
from predlearn.reporting import report
from predlearn.studies.running import execution
from predlearn.studies.running.folder import RunFolder

submitit = pytest.importorskip("submitit")

X = np.random.default_rng(0).normal(size=(40, 2))
Y = X[:, 0] + 0.1 * np.random.default_rng(1).normal(size=40)
OLS = {"ols": pr.OLS()}
#: The first candidate of each is the better one.
TUNED = {
    "foreign": Ridge(pr.tune([0.5, 1e6])),
    "search": GridSearchCV(Ridge(), {"alpha": [0.5, 1e6]}, cv=2),
    "inner folds": pr.ERM(loss="huber", penalty={"ridge": pr.tune([0.5, 1e6])}),
    "own paths": pr.ERM(penalty=pr.tune([{"ridge": "cv"}, {"lasso": "cv"}])),
}


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr(report, "render", lambda study, *_: study.verdict)


def strike_once(monkeypatch, trouble):
    """``trouble`` happens in the first fit, whoever makes it."""
    left = [trouble]
    for owner, name in [(Ridge, "fit"), (fitting, "encode")]:
        original = getattr(owner, name)

        def struck(*arguments, original=original):
            if left:
                left.pop()()
            return original(*arguments)

        monkeypatch.setattr(owner, name, struck)


def raising(error):
    def trouble(*_):
        raise error

    return trouble


def tuned(model, out=None):
    return pr.compare({"m": TUNED[model]}, X, Y, folds=2, refit=False, out=out)


@pytest.mark.parametrize(
    ("model", "trouble"),
    [
        *((model, raising(MemoryError())) for model in TUNED),
        ("foreign", lambda: np.empty(2**55)),
        ("foreign", lambda: torch.empty(2**55)),
        ("foreign", raising(torch.OutOfMemoryError("Tried to allocate 2 GiB"))),
        ("foreign", raising(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"))),
    ],
)
def test_a_candidate_without_memory_leaves_the_fit_unfinished(
    tmp_path, monkeypatch, model, trouble
):
    expected = tuned(model).scores
    strike_once(monkeypatch, trouble)
    with pytest.warns(pr.FitWarning, match="1 fit.*unfinished"):
        tuned(model, tmp_path)
    assert tuned(model, tmp_path).scores.equals(expected)


class Huge(nn.Linear):
    def forward(self, x):
        return torch.empty(2**55)


def test_a_module_without_memory_is_no_mistake_of_the_users(tmp_path):
    with pytest.warns(pr.FitWarning, match="unfinished"):
        pr.compare({"m": pr.ERM(Huge(2, 1))}, X, Y, folds=2, out=tmp_path)
    assert (tmp_path / "fits/baseline.0.safetensors").exists()


@pytest.mark.skipif(not hasattr(signal, "SIGUSR2"), reason="needs SIGUSR2")
@pytest.mark.parametrize("model", TUNED)
def test_the_time_limit_ends_the_study_and_decides_no_tuning(tmp_path, monkeypatch, model):
    expected, error = tuned(model).scores, submitit.core.utils.UncompletedJobError
    strike_once(monkeypatch, lambda: signal.raise_signal(signal.SIGUSR2))
    before = signal.signal(signal.SIGUSR2, handler := raising(error("timed-out")))
    try:
        with pytest.raises(error):
            tuned(model, tmp_path)
    finally:
        assert signal.signal(signal.SIGUSR2, before) is handler
    assert not RunFolder(tmp_path).records()
    assert tuned(model, tmp_path).scores.equals(expected)


@pytest.fixture
def cluster(monkeypatch):
    """submitit's SLURM executor on a made-up cluster, where time passes only in ``sleep``.

    ``state`` gives what sacct says at each second, and the job does its work at ``works_at``.
    """
    from submitit.slurm import slurm

    made = SimpleNamespace(now=0.0, works_at=1.0, state=lambda now: "COMPLETED", runs=1, jobs=[])

    def sleep(seconds):
        made.now += seconds
        assert made.now < 1000
        while made.jobs and made.now >= made.works_at:
            job = made.jobs.pop()
            for _ in range(made.runs):
                job.function(*job.args)

    def submit(executor, submissions):
        made.jobs, made.environment = list(submissions), dict(os.environ)
        made.script = executor._make_submission_file_text("work", "name")
        return [slurm.SlurmJob(executor.folder, str(7 + n)) for n in range(len(submissions))]

    def sacct(command, shell):
        return f"JobID|State|NodeList\n7|{made.state(made.now)}|node".encode()

    clock = SimpleNamespace(sleep=sleep, time=lambda: made.now, monotonic=lambda: made.now)
    monkeypatch.setattr(execution, "time", clock)
    monkeypatch.setattr(submitit.core.core, "_time", clock)
    monkeypatch.setattr(submitit.core.core, "subprocess", SimpleNamespace(check_output=sacct))
    monkeypatch.setattr(slurm.SlurmJob, "watcher", slurm.SlurmInfoWatcher(delay_s=600))
    monkeypatch.setattr(slurm.SlurmJob, "cancel", lambda job, check: None)
    monkeypatch.setattr(slurm.SlurmExecutor, "affinity", classmethod(lambda cls: 2))
    monkeypatch.setattr(slurm.SlurmExecutor, "_internal_process_submissions", submit)
    return made


def on_cluster(out, minutes=60):
    return pr.compare(OLS, X, Y, folds=2, out=out, slurm={"minutes": minutes})


def test_fits_that_show_up_after_their_job_has_ended_count(tmp_path, cluster):
    cluster.works_at = 10
    assert on_cluster(tmp_path).failures.empty


def test_listings_are_refreshed_before_they_are_believed(tmp_path, cluster, monkeypatch):
    chmod, glob, fresh = type(tmp_path).chmod, type(tmp_path).glob, []

    def cached(path, pattern):
        return glob(path, pattern) if path / "fits" in fresh else []

    monkeypatch.setattr(type(tmp_path), "chmod", lambda p, m: (fresh.append(p), chmod(p, m)))
    monkeypatch.setattr(type(tmp_path), "glob", cached)
    assert on_cluster(tmp_path).failures.empty


def test_a_suspended_job_is_waited_for(tmp_path, cluster):
    cluster.works_at = 200
    cluster.state = lambda now: "SUSPENDED" if now < 99 else "RUNNING" if now < 200 else "COMPLETED"
    assert on_cluster(tmp_path).failures.empty


def test_a_job_that_dies_while_suspended_is_given_up(tmp_path, cluster):
    cluster.works_at = np.inf
    cluster.state = lambda now: "SUSPENDED" if now < 99 else "CANCELLED"
    with pytest.warns(pr.FitWarning, match="Cluster job 7 ended before"):
        on_cluster(tmp_path)
    assert 99 < cluster.now < 140


def test_a_requeued_job_skips_what_it_has_done(tmp_path, cluster, monkeypatch):
    calls, run_fits, cluster.runs = [], execution.run_fits, 2
    monkeypatch.setattr(execution, "run_fits", lambda *a: calls.append(a) or run_fits(*a))
    assert len(on_cluster(tmp_path).records) == len(calls) == 5


@pytest.mark.parametrize(("minutes", "lead"), [(1, 5), (60, 90)])
def test_a_job_inherits_no_other_job_and_gets_most_of_its_time(
    tmp_path, cluster, monkeypatch, minutes, lead
):
    for name in ("SLURM_MEM_PER_CPU", "RANK", "SLURM_CONF"):
        monkeypatch.setenv(name, "1")
    before = dict(os.environ)
    on_cluster(tmp_path, minutes)
    assert {"SLURM_MEM_PER_CPU", "RANK", "SLURM_CONF"} & set(cluster.environment) == {"SLURM_CONF"}
    assert f"--signal=USR2@{lead}\n" in cluster.script
    assert os.environ == before
