"""``predlearn compare``, from a table to a verdict and a config."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import predlearn as pr
from predlearn.cli import comparing
from predlearn.data.relations import gives_away
from predlearn.reporting import report
from predlearn.studies.planning.config import dump_config, load_config

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RANDOM.normal(size=200), "z": RANDOM.normal(size=200)})
TABLE["shop"] = RANDOM.choice(list("abc"), 200)
TABLE["y"] = 3 * TABLE["x"].abs() + TABLE["z"] + 0.3 * RANDOM.normal(size=200)
COMPARE = ["compare", "t.csv", "--target", "y"]


@pytest.fixture
def command(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "write", lambda *_: None)
    TABLE.to_csv("t.csv", index=False)
    return run_cli


@pytest.fixture
def planned(monkeypatch):
    """The configs that would have been run."""
    configs = []
    monkeypatch.setattr(comparing, "run_study", lambda settings, *_: configs.append(settings))
    return configs


def test_a_table_gives_a_verdict_and_a_config_that_resumes_from_anywhere(command, monkeypatch):
    printed, folder = command(*COMPARE).out, Path("runs/t").absolute()
    study = pr.load_study(folder)
    assert "Task: regression" in printed and "--task classification" not in printed
    assert study.verdict in printed and study.explanation.summary in printed
    assert study.explanation.table["term"].iloc[0] == "s(x)"
    assert set(study.table.index) == {"linear", "spline", "resnet", "baseline"}
    assert "predlearn run runs/t/config.yaml" in printed and "s(a) is a curve" in printed

    config, fits = folder / "config.yaml", {f: f.read_bytes() for f in folder.glob("fits/*")}
    config.write_text(edited := "# Mine.\n" + config.read_text())
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert study.explanation.summary in command("run", config).out
    assert {f: f.read_bytes() for f in folder.glob("fits/*")} == fits
    assert config.read_text() == edited and not Path("runs").exists()


def test_an_edited_config_is_not_overwritten(command, planned):
    command(*COMPARE)
    config = Path("runs/t/config.yaml")
    config.parent.mkdir(parents=True)
    config.write_bytes(dump_config(planned[0]))
    assert load_config(config) == planned[0]
    assert "runs/t/config.yaml" in command(*COMPARE).out
    config.write_text(config.read_text().replace("terms: 5", "terms: 3"))
    assert "runs/t-2/config.yaml" in command(*COMPARE).out
    assert "was edited" in command(*COMPARE, "--out", "runs/t", status=2).err


def test_options_reach_the_config(command, planned):
    table = TABLE.assign(day=range(200), code=np.arange(200) % 4, junk=1)
    table.to_csv("t.csv", index=False, sep=";", decimal=",")
    roles = ["--groups", "shop", "--time", "day", "--drop", "junk", "--text", "code"]
    command(*COMPARE, *roles, "--decimal", ",", "--gap", "?", "--seed", 3)
    [config] = planned
    assert config["data"] == {
        **{"path": str(Path("t.csv").resolve()), "target": "y", "task": "regression"},
        **{"drop": ["junk"], "types": {"code": "text"}, "decimal": ",", "gaps": ["?"]},
    }
    assert (config["split"]["groups"], config["split"]["time"], config["seed"]) == (
        "shop",
        "day",
        3,
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, ["--target", "shp"], "'shop'"),
        ({}, ["--task", "regresion"], "--task"),
        ({}, ["--target", "shop", "--task", "regression"], "--task regression needs numbers"),
        ({}, ["--task", "classification"], "too many to be classes"),
        ({}, ["--groups", "y"], "cannot also be --groups"),
        ({}, ["--date-order", "x"], "--date-order"),
        ({"y": 1}, [], "does not vary"),
        ({"id": range(200)}, [], "--drop 'id'"),
        ({"note": [f"remark no. {n} of a guest" for n in range(200)]}, [], "--drop 'note'"),
        ({"later": np.exp(TABLE["y"])}, [], "--drop 'later'"),
        ({"y": np.tile([1, 2, 5, 7], 50)}, [], "--task classification or --task regression"),
        ({"z": [*TABLE["z"][1:], "oops"]}, [], "--gap 'oops'"),
        ({"z": [f"0{1 + n % 9}/02/2020" for n in range(200)]}, [], "--date-order 'dmy' or"),
    ],
)
def test_mistakes_are_told_in_options_before_any_fit(command, planned, columns, options, message):
    TABLE.assign(**columns).to_csv("t.csv", index=False)
    error = command(*COMPARE, *options, status=2).err
    assert message in error and "=" not in error and "config" not in error
    assert not planned


def test_a_time_column_without_dates_is_not_called_time(command):
    assert "--time must hold dates" in command(*COMPARE, "--time", "shop", status=2).err


def test_a_missing_file_and_a_kept_column(command, planned):
    assert "no file u.csv" in command("compare", "u.csv", "--target", "y", status=2).err
    TABLE.assign(later=2 * TABLE["y"]).to_csv("t.csv", index=False)
    command(*COMPARE, "--keep", "later")
    command("compare", "penguins", "--target", "species")
    assert [config["split"]["folds"] for config in planned] == [5, 10]
    assert planned[1]["models"]["resnet"]["loss"] == "logistic"


def test_ratings_are_a_number_and_codes_are_classes(command, planned):
    random = np.random.default_rng(0)
    x = random.normal(size=1000)
    stars = pd.qcut(x + random.normal(size=1000), 5, labels=False) + 1
    digits = load_digits(as_frame=True).frame.rename(columns={"target": "y"})
    shuffled = np.array([0, 3, 1, 5, 2, 4])[stars]
    for table in (
        pd.DataFrame({"x": x, "y": stars}),
        pd.DataFrame({"x": x, "y": shuffled}),
        digits,
    ):
        table.to_csv("t.csv", index=False)
        assert "Change that with --task" in command(*COMPARE).out
    tasks = [config["data"]["task"] for config in planned]
    assert tasks == ["regression", "classification", "classification"]


def test_what_gives_classes_away():
    x, classes = TABLE["x"], pd.Series(np.where(TABLE["x"] > 0, "up", "down"))
    assert gives_away(x, classes) and gives_away(classes.str.upper(), classes)
    assert not gives_away(x + 0.2 * TABLE["z"], classes) and not gives_away(TABLE["shop"], classes)
    assert not gives_away(x, x == x.max())
