"""A run folder follows its models: it fits only what is new, and equals a fresh run."""

import collections
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor

import predlearn as pr
from predlearn import comparison
from predlearn.studies.judging import verdict
from predlearn.studies.running import execution, keeping
from predlearn.suite import Suite

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 2))
Y = X[:, 0] + RANDOM.normal(size=40)
COUNTS = RANDOM.poisson(np.exp(1 + X[:, 0] / 2))
OLS, RIDGE, LOGISTIC = pr.OLS(), pr.OLS(9.0), pr.ERM(loss="logistic", penalty={"ridge": 0.1})
OWN = """
import collections, torch
SCALE = collections.deque([{scale}])
class Own(torch.nn.Module):
    smooth = True
    def forward(self, score, y): return {factor} * SCALE[0] * (score - y) ** 2
"""


@pytest.fixture(autouse=True)
def _no_reports(monkeypatch):
    monkeypatch.setattr(comparison, "_write_files", lambda study, folder: None)


@pytest.fixture
def fitted(monkeypatch):
    """The model of every fit that is made."""
    names, run_fits = [], execution.run_fits

    def counted(setup, contender, splits):
        names.extend(contender.name for _ in splits)
        return run_fits(setup, contender, splits)

    monkeypatch.setattr(execution, "run_fits", counted)
    return names


@pytest.fixture
def grow(tmp_path, fitted):
    """Run into one folder, check against a fresh one, and give the models fitted and retired."""
    numbers = itertools.count()

    def run(models, y=Y, **more):
        more = {"folds": 2, "inner_folds": 2} | more
        fresh = pr.compare(models, X, y, out=tmp_path / str(next(numbers)), **more)
        fitted.clear()
        study = pr.compare(models, X, y, out=tmp_path / "run", **more)
        reopened = pr.load_study(tmp_path / "run")
        assert_same(study, fresh)
        assert_same(reopened, fresh)
        for name in models:
            np.testing.assert_array_equal(*(s.models[name].predict(X) for s in (study, fresh)))
        assert reopened.plan.retired == study.plan.retired
        return set(fitted), study.plan.retired

    return run


def assert_same(study, fresh):
    for name in ("scores", "table", "differences", "predictions", "fits"):
        frames = (getattr(s, name).drop(columns="seconds", errors="ignore") for s in (study, fresh))
        pd.testing.assert_frame_equal(*frames, check_exact=True)
    assert study.verdict == fresh.verdict
    for part in ("fits", "models"):
        ours, theirs = (sorted(os.listdir(s.folder.path / part)) for s in (study, fresh))
        assert ours == theirs


def own(factor=1, scale=1):
    exec(OWN.format(factor=factor, scale=scale), names := {"__name__": "__main__"})
    return pr.ERM(loss=names["Own"](), penalty={"ridge": 0.5})


@pytest.mark.parametrize("split", [{}, {"folds": None, "test_fraction": 0.3}], ids=str)
def test_only_new_models_are_fitted(grow, tmp_path, split):
    trees = ExtraTreesRegressor(2)
    assert grow({"a": OLS}, **split) == ({"a", "baseline"}, 0)
    saved = (tmp_path / "run/models/a.safetensors").read_bytes()
    assert grow({"trees": trees, "a": OLS}, **split) == ({"trees"}, 0)
    assert grow({"trees": trees, "a": RIDGE}, **split) == ({"a"}, 1)
    assert (tmp_path / "run/retired/1/models/a.safetensors").read_bytes() == saved
    assert grow({"b": RIDGE}, **split) == (set(), 2)
    assert "2 other models were tried" in verdict.method(pr.load_study(tmp_path / "run"))
    assert grow({"a": RIDGE, "b": OLS, "baseline": trees}, **split) == (set(), 0)
    assert (tmp_path / "run/models/b.safetensors").read_bytes() == saved
    assert "tried" not in verdict.method(pr.load_study(tmp_path / "run"))
    manifest = json.loads((tmp_path / "run/run.json").read_text())
    assert list(manifest["config"]["models"]) == ["a", "b", "baseline"]


@pytest.mark.parametrize("change", [{"factor": 3}, {"scale": 3}], ids=["source", "state"])
def test_a_changed_class_refits_only_its_models_and_comes_back(grow, change):
    grow({"own": own(), "ols": OLS})
    assert grow({"own": own(**change), "ols": OLS}) == ({"own"}, 1)
    assert grow({"own": own(), "ols": OLS}) == (set(), 1)
    assert grow({"ols": OLS}) == (set(), 2)


def test_a_new_default_metric_refits_only_the_tuned_models(grow):
    tuned = pr.ERM(loss="logistic", penalty={"ridge": pr.tune([0.01, 1.0])})
    models, svm = {"plain": LOGISTIC, "tuned": tuned}, pr.ERM("linear", "hinge", {"ridge": 0.1})
    grow(models, Y > 0)
    assert grow(models | {"svm": svm}, Y > 0) == ({"svm", "tuned"}, 0)
    assert grow(models, Y > 0) == (set(), 1)


def test_the_baseline_and_the_metric_follow_the_models(grow):
    poisson = {"poisson": pr.ERM(loss="poisson")}
    grow(poisson, COUNTS)
    assert grow(poisson | {"ols": OLS}, COUNTS) == ({"ols"}, 0)
    assert grow(poisson | {"ols": OLS}, COUNTS, metric="mae") == ({"baseline"}, 0)
    for tau in (0.2, 0.8):
        assert "poisson" in grow(poisson, COUNTS, metric={"quantile": {"tau": tau}})[0]
    assert grow(poisson, COUNTS) == (set(), 1)


def test_trials_and_seeds_refit_only_the_models_that_they_affect(grow):
    models = {"ols": OLS, "trees": ExtraTreesRegressor(2)}
    models["search"] = pr.OLS(pr.tune(low=0.1, high=99.0, log=True))
    grow(models, trials=2)
    assert grow(models, trials=3) == ({"search"}, 0)
    assert grow(models, trials=3, seeds=2) == ({"trees"}, 0)
    assert grow(models, trials=3, seeds=2, metric="mae") == ({"search", "baseline"}, 0)
    assert grow(models, trials=2) == (set(), 0)


def test_an_own_metric_gives_no_stale_scores(grow):
    def metric(power):
        source = "def own(y, prediction): return abs(y - prediction) ** POWER[0]"
        exec(source, names := {"__name__": "__main__", "POWER": collections.deque([power])})
        return names["own"]

    grow({"a": OLS}, metric=metric(1))
    assert grow({"a": OLS}, metric=metric(3)) == ({"a", "baseline"}, 0)
    assert grow({"a": OLS}, metric=metric(1)) == (set(), 0)


def test_a_mistaken_model_costs_no_earlier_fit(grow, tmp_path):
    grow({"a": OLS})
    with pytest.raises(pr.InputError, match="nowhere"):
        wrong = pr.ERM(categorical=["nowhere"])
        pr.compare({"a": wrong}, X, Y, folds=2, inner_folds=2, out=tmp_path / "run")
    assert grow({"a": OLS}) == (set(), 0)


def test_growth_that_is_stopped_at_any_step_loses_nothing(tmp_path, monkeypatch, fitted):
    def run(models, out):
        return pr.compare(models, X, Y, test_fraction=0.3, out=out)

    before, after = {"a": OLS, "b": RIDGE}, {"b": OLS}
    fresh = [run(before, tmp_path / "before"), run(after, tmp_path / "after")]
    for stop in itertools.count():
        out, steps = shutil.copytree(tmp_path / "before", tmp_path / str(stop)), itertools.count()

        def stopping(step, steps=steps, stop=stop):
            def taken(path, *parts, **more):
                if path.exists() and next(steps) == stop:
                    raise KeyboardInterrupt
                return step(path, *parts, **more)

            return taken

        fitted.clear()
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink"):
                patch.setattr(Path, name, stopping(getattr(Path, name)))
            try:
                run(after, out)
                break
            except KeyboardInterrupt:
                pass
        pr.load_study(out)
        for side in (stop % 2, 1 - stop % 2):
            study = run([before, after][side], out)
            assert study.scores.equals(fresh[side].scores) and study.plan.retired == side
        assert not fitted
    assert stop > 10


@pytest.mark.filterwarnings("ignore:.*begun with other software")
@pytest.mark.parametrize("name", ["run-1", "run-2"])
def test_a_stored_run_grows(name, tmp_path, monkeypatch, fitted):
    out = shutil.copytree(Path(__file__).parents[1] / "fixtures" / name, tmp_path / "run")
    stored, scores = (pd.read_csv(out / f"{table}.csv") for table in ("predictions", "scores"))
    y = stored.drop_duplicates("row").sort_values("row")["target"].to_numpy()
    # The fixtures hold their targets, which decide the splits, but not their features.
    digest = json.loads((out / "run.json").read_text())["data"]["sha256"]
    monkeypatch.setattr(keeping, "hash_sample", lambda sample: digest)

    def run(models):
        return pr.compare(models, X[: len(y)], y, folds=2, out=out, independent=True)

    other = pr.ERM(loss="probit", penalty={"ridge": 0.1})
    assert run({"linear": LOGISTIC, "other": other}).failures.empty
    assert "1 other model was tried" in repr(run({"linear": other}))
    study = run({"renamed": LOGISTIC})
    assert fitted == ["other"] * 3
    pd.testing.assert_frame_equal(study.scores.replace("renamed", "linear"), scores)
    assert list(pr.load_study(out).models) == ["renamed"]


def test_a_suite_resumes_and_grows(tmp_path, monkeypatch, fitted):
    monkeypatch.setattr(Suite, "_write", lambda *_: None)
    data = {"one": (X, Y), "two": (X, -Y), "three": (X, Y**2)}

    def run(models, *names):
        fitted.clear()
        datasets = {name: data[name] for name in names}
        suite = pr.compare_many(models, datasets, folds=2, out=tmp_path)
        made = sorted(fitted)
        assert suite.scores.equals(pr.compare_many(models, datasets, folds=2).scores)
        assert pr.load_suite(tmp_path).verdict == suite.verdict
        return made

    def stopping(*parts, counted=execution.run_fits):
        if len(fitted) == 7:
            raise KeyboardInterrupt
        return counted(*parts)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(execution, "run_fits", stopping)
        run({"a": OLS}, "one", "two")
    assert run({"a": OLS}, "one", "two") == ["a", "a", "baseline"]
    assert run({"a": OLS}, "two", "three") == ["a"] * 3 + ["baseline"] * 2
    assert run({"a": OLS, "b": RIDGE}, "one", "two", "three") == ["b"] * 9
