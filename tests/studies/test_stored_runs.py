"""Run folders of every format still open, and damaged ones are named."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from safetensors import safe_open
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import predlearn as pr
from predlearn import fingerprint
from predlearn.reporting import report
from predlearn.studies.running import execution, keeping
from predlearn.studies.running.identity import settings_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUN = FIXTURES / "run-1"
READ = ["run.json", "plan.safetensors", "fits/linear.0.safetensors"]


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(RUN, tmp_path / "run")


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("run-*")), ids=lambda path: path.name)
def test_a_stored_run_gives_the_tables_that_it_was_saved_with(folder):
    study = pr.load_study(folder)
    for name in ("scores", "predictions"):
        pd.testing.assert_frame_equal(getattr(study, name), pd.read_csv(folder / f"{name}.csv"))
    stored = pd.read_csv(folder / "differences.csv")
    np.testing.assert_allclose(study.differences["difference"], stored["difference"])
    model = study.models["linear"]
    X = pr.read_table(folder / "new.csv", like=model)
    expected = pd.read_csv(folder / "new-predictions.csv")
    np.testing.assert_allclose(model.predict_proba(X), expected.iloc[:, 1:])


@pytest.mark.parametrize("name", READ)
@pytest.mark.parametrize(
    "damage",
    [lambda raw: raw[: len(raw) // 2], lambda _: b"", lambda _: b"[" * 10**5, lambda _: b"{}"],
    ids=["cut short", "empty", "nested", "foreign"],
)
def test_a_damaged_file_is_named(copy, name, damage):
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    with pytest.raises(pr.InputError, match=f"{Path(name).name} is missing, damaged"):
        pr.load_study(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "format 3.*Upgrade"),
        ({"format": "1"}, "damaged"),
        ({"versions": 3}, "damaged"),
    ],
)
def test_a_newer_or_odd_manifest_is_refused(copy, change, message):
    file = copy / "run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(pr.InputError, match=message):
        pr.load_study(copy)


@pytest.mark.parametrize("name", READ[1:])
def test_arrays_of_the_wrong_length_are_refused(copy, name):
    with safe_open(copy / name, "numpy") as file:
        arrays, metadata = (
            {k: file.get_tensor(k)[:3].copy() for k in list(file.keys())},
            file.metadata(),
        )
    safetensors.numpy.save_file(arrays, copy / name, metadata)
    with pytest.raises(pr.InputError, match="cannot be right"):
        pr.load_study(copy)


def test_a_fit_from_another_run_is_refused_and_can_be_made_anew(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "render", lambda study, *_: study.verdict)
    X = np.random.default_rng(0).normal(size=(20, 2))

    def run(column):
        return pr.compare(
            {"m": pr.OLS()}, X[:, :1], X[:, column], folds=2, out=tmp_path / str(column)
        )

    scores, fit = run(1).scores, "fits/m.0.safetensors"
    run(0)
    shutil.copy(tmp_path / "0" / fit, tmp_path / "1" / fit)
    with pytest.raises(pr.InputError, match="does not belong to the study"):
        run(1)
    (tmp_path / "1" / fit).rename(tmp_path / "1/fits/._m.0.safetensors")
    (tmp_path / "1/plan.safetensors").write_bytes(b"")
    pd.testing.assert_frame_equal(run(1).scores, scores)


@pytest.mark.filterwarnings("ignore:.*begun with other software")
@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("run-*")), ids=lambda path: path.name)
def test_a_run_from_before_an_argument_resumes_without_a_fit(folder, tmp_path, monkeypatch):
    out = shutil.copytree(folder, tmp_path / "run")
    stored = pd.read_csv(out / "predictions.csv")
    y = stored.drop_duplicates("row").sort_values("row")["target"].to_numpy()
    X = np.random.default_rng(0).normal(size=(len(y), 1))
    # The fixtures hold their targets, which decide the splits, but not their features.
    digest = json.loads((out / "run.json").read_text())["data"]["sha256"]
    monkeypatch.setattr(keeping, "hash_sample", lambda sample: digest)
    monkeypatch.setattr(execution, "run_fits", lambda *_: pytest.fail("A fit was started."))
    monkeypatch.setattr(report, "render", lambda study, *_: study.verdict)

    def run(**new):
        model = pr.ERM(loss="logistic", penalty={"ridge": 0.1}, **new)
        return pr.compare({"linear": model}, X, y, folds=2, out=out, independent=True)

    pd.testing.assert_frame_equal(run().scores, pd.read_csv(folder / "scores.csv"))
    with pytest.raises(pytest.fail.Exception, match="A fit was started"):
        run(class_weight="balanced")


@pytest.mark.parametrize(
    ("make", "name", "changed"),
    [
        (lambda **new: pr.ERM(solver=pr.solvers.Lightning(**new)), "epochs", 3),
        (lambda **new: pr.ERM(penalty=[pr.penalties.Ridge("cv", **new)]), "folds", 3),
        (lambda **new: make_pipeline(pr.OLS(**new)), "offset", "a"),
        (lambda **new: Ridge(**new), "positive", True),
    ],
)
def test_any_new_argument_counts_only_away_from_its_default(make, name, changed):
    def without(part):
        if isinstance(part, dict):
            return {key: without(inner) for key, inner in part.items() if key != name}
        return list(map(without, part)) if isinstance(part, list) else part

    model = make()
    today = fingerprint.describe(settings_of(model))
    stored = without(today)
    assert fingerprint.describe(settings_of(model, stored)) == stored != today
    assert fingerprint.describe(settings_of(make(**{name: changed}), stored)) != stored
    assert fingerprint.describe(settings_of(model, today)) == today
