"""The user's code in a config: what it serves, and what is never imported."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import f1_score, make_scorer, mean_absolute_error
from torch import nn

import predlearn as pr
from predlearn.cli import main

LIBRARY = """
import os
from os import system
from torch import nn
import predlearn as pr
open("imported", "a").close()
class Net(nn.Sequential):
    def __init__(self, inputs, outputs, width=4):
        super().__init__(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, outputs))
class Quartic(pr.losses.ResidualLoss):
    def of_residual(self, residual):
        return residual**2 + 0.1 * residual**4
def miss(y, prediction):
    return abs(y - prediction)
"""
NET = "{hypothesis: mylib.Net, solver: {lightning: {epochs: 2}}}"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"a": random.normal(size=90), "kind": random.choice(list("uvw"), 90)})
    rows["y"] = rows["a"] + (rows["kind"] == "v") + random.normal(size=90) / 4
    rows.to_csv("rows.csv", index=False)
    Path("mylib.py").write_text(LIBRARY)
    return rows


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(arguments))
    return ended.value.code


def run(model, code="[mylib.py]", *more, data="data: {path: rows.csv, target: y}"):
    text = f"code: {code}\n{data}\nsplit: {{folds: 2}}\nmodels:\n  m: {model}\n"
    Path("s.yaml").write_text(text)
    return command("run", "s.yaml", "--out", "out", *more)


@pytest.mark.parametrize("code", ["[]", "[sklearn.svm]"])
def test_what_is_not_listed_is_not_imported(code, capsys, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    assert run(NET, code) == 2
    assert "models.m.hypothesis: mylib.Net is not inside" in capsys.readouterr().err
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    "name", ["mylib.os.system", "mylib.system", "os.system", "mylib.__class__"]
)
def test_a_name_cannot_leave_the_listed_code(name, capsys):
    assert run(f"{{estimator: {{{name}: {{command: mkdir ran}}}}}}") == 2
    assert f"models.m.estimator: {name} is not" in capsys.readouterr().err
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("model", "code", "message"),
    [
        (NET, "[gone.py]", "code: there is no file"),
        (NET, "[broken.py]", "code: importing broken raised ZeroDivisionError"),
        ("{hypothesis: {mylib.Net: {wdth: 3}}}", "[mylib.py]", "m.hypothesis: Unknown argument"),
        ("{hypothesis: {mylib.Net: {width: a}}}", "[mylib.py]", "hypothesis: mylib.Net(inputs="),
        ("{estimator: {sklearn.svm.SVR: {C: -1}}}", "[sklearn.svm]", "estimator: The 'C' param"),
    ],
)
def test_mistakes_come_before_any_fit(model, code, message, capsys):
    Path("broken.py").write_text("1 / 0")
    assert run(model, code) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_only_predict_with_code_imports(capsys, monkeypatch, tmp_path):
    stepping = (
        "epochs: 2, lr: 0.01, optimizer: torch.optim.NAdam, schedule: "
        "{torch.optim.lr_scheduler.StepLR: {step_size: 5}}, callbacks: [lightning.Callback]"
    )
    model = f"{{hypothesis: mylib.Net, loss: mylib.Quartic, solver: {{lightning: {{{stepping}}}}}}}"
    assert run(model, "[mylib.py, torch.optim, lightning]", "metric=mylib.miss") == 0
    Path("imported").unlink()
    monkeypatch.syspath_prepend(tmp_path)
    scores = pr.load_study("out").scores
    np.testing.assert_allclose(scores["miss"], scores["mae"])
    assert command("report", "out") == 0
    predict = ["predict", "out/models/m.safetensors", "rows.csv", "--out", "p.csv"]
    assert command(*predict) == 2
    assert "--code" in capsys.readouterr().err
    assert not Path("imported").exists()
    assert command(*predict, "--code", "mylib.py") == 0
    assert pd.read_csv("p.csv")["prediction"].nunique() == 90


def test_a_suite_gives_an_estimator_its_text_as_categories(table):
    trees = "{estimator: {by_task: {regression: sklearn.ensemble.HistGradientBoostingRegressor}}}"
    assert run(trees, "[sklearn.ensemble]", data="datasets: {d: {path: rows.csv, target: y}}") == 0
    rows, output = pr.suite.load_suite("out").studies["d"].out_of_fold("m")
    study = pr.suite.load_suite("out").studies["d"]
    test, X = study.plan.tests[0], table[["a", "kind"]].astype({"kind": "category"})
    alone = HistGradientBoostingRegressor().fit(X.drop(index=test), table["y"].drop(index=test))
    np.testing.assert_allclose(output.prediction[np.isin(rows, test)], alone.predict(X.iloc[test]))


def test_each_seed_of_a_factory_makes_new_weights(table):
    first = []

    def line(inputs, outputs):
        first.append((layer := nn.Linear(inputs, outputs)).weight.item())
        return layer

    for seed in (0, 1, 0):
        model = pr.ERM(line, solver={"lightning": {"epochs": 1}}, random_state=seed)
        model.fit(table[["a"]], table["y"])
    assert first[0] == first[-1] and len(set(first)) == 2


@pytest.mark.parametrize("metric", [f1_score, make_scorer(f1_score), "f1"])
def test_a_score_is_better_when_higher(metric, table):
    y = (table["y"] > 0).astype(int)
    study = pr.compare({"m": {"loss": "hinge"}}, table[["a"]], y, metric=metric, folds=2)
    record, test = study.records_of("m")[0], study.plan.tests[0]
    assert record.scores[study.metric] == f1_score(y.iloc[test], record.output.prediction)
    assert study.best == "m"


@pytest.mark.parametrize("metric", [mean_absolute_error, nn.L1Loss()], ids=["function", "loss"])
def test_an_error_is_tested_like_the_built_in_one(metric, table):
    study = pr.compare({"m": pr.OLS()}, table[["a"]], table["y"], metric=metric, folds=3)
    assert study.best == "m"
    assert study.test("m", "baseline").p == pytest.approx(study.test("m", "baseline", "mae").p)


def test_labels_that_are_numbers_can_be_keys_of_an_estimators_argument(table):
    table.assign(y=(table["y"] > 0.5).astype(int)).drop(columns="kind").to_csv("c.csv", index=False)
    model = "{estimator: {sklearn.svm.SVC: {class_weight: {0: 1, 1: 1000}}}}"
    data = "data: {path: c.csv, target: y}"
    assert run(model, "[sklearn.svm]", "metric=balanced_accuracy", data=data) == 0
    assert pr.load_study("out").failures.empty


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("{estimator: sklearn.svm.SVR}", "the column 'kind' holds text"),
        ("{estimator: faulty.Renaming}", "models.m.estimator"),
        ("{loss: faulty.Undefined}", "loss: NameError"),
    ],
)
def test_what_would_fail_in_every_fit_is_refused_before_any(model, message, capsys):
    Path("faulty.py").write_text(
        "import sklearn.svm, predlearn as pr\n"
        "class Renaming(sklearn.svm.SVR):\n    def __init__(self, a=1): self.b = a\n"
        "class Undefined(pr.losses.ResidualLoss):\n    def of_residual(self, r): return s\n"
    )
    assert run(model, "[faulty.py, sklearn.svm]") == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_predictions_never_replace_the_users_code():
    arguments = ["m.safetensors", "rows.csv", "--code", "mylib.py", "--out", "mylib.py", "--force"]
    assert command("predict", *arguments) == 2
    assert Path("mylib.py").read_text() == LIBRARY


def test_a_dataset_that_does_not_suit_is_named_before_any_fit(capsys):
    data = "datasets: {good: {path: rows.csv, target: y}, bad: {path: rows.csv, target: yy}}"
    assert run("{}", data=data) == 1
    said = capsys.readouterr().err
    assert said.index("Leaving out the dataset bad") < said.index("Dataset 1 of 1")
    assert "1 dataset(s) failed" in said
