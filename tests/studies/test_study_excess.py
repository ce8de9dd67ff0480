"""A study of simulated rows reports each model's excess risk."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.base import clone

import predlearn as pr
from predlearn.cli import main
from predlearn.simulators import Circle, Linear, Sine

QUANTILE = {"quantile": {"tau": 0.9}}


@pytest.mark.parametrize(
    ("world", "metric", "loss"),
    [
        (Linear(), None, "squared"),
        (Linear(), "mae", "absolute"),
        (Linear(), QUANTILE, QUANTILE),
        (Circle(), None, "logistic"),
        (Circle(), "auroc", "zero_one"),
    ],
    ids=str,
)
def test_excess_risk_is_that_of_the_fit_on_its_test_rows(world, metric, loss):
    (X, y), (new, labels) = world.sample(100), world.sample(60, seed=1)
    model = pr.ERM(loss="logistic" if world.classifies else "squared")
    study = pr.compare({"line": model}, X, y, test=(new, labels), metric=metric, simulator=world)
    fitted, truth = clone(model).fit(X, y), world.regression_function(new)
    if loss == "logistic":
        expected = special.rel_entr(np.c_[1 - truth, truth], fitted.predict_proba(new)).sum(1)
    else:
        expected = world.excess(truth, fitted.predict(new), loss)
    assert study.table.loc["line", "excess_risk"] == pytest.approx(expected.mean())
    assert study.bayes_risk == world.bayes_risk(loss)
    gap = study.table["excess_risk"]["line"] - study.table["excess_risk"][study.baseline]
    assert study.test("line", study.baseline, "excess_risk").difference == pytest.approx(gap)


def run(tmp_path, data, *overrides):
    config = tmp_path / "study.yaml"
    config.write_text(f"data: {data}\nseed: 2\nmodels: {{line: {{}}}}")
    with pytest.raises(SystemExit) as stop:
        main(["run", str(config), *overrides, "--out", str(tmp_path / "run")])
    return stop.value.code or 0


def test_a_config_names_a_simulator(tmp_path, capsys):
    assert run(tmp_path, "{simulator: sine, rows: 200}", "data.simulator.sine.scale=0.5") == 0
    assert "Bayes risk, which is 0.2500" in capsys.readouterr().out
    world = Sine(scale=0.5)
    expected = pr.compare({"line": pr.OLS()}, *world.sample(200, 2), seed=2, simulator=world)
    for scores in (
        pd.read_csv(tmp_path / "run/scores.csv"),
        pr.load_study(tmp_path / "run").scores,
    ):
        np.testing.assert_allclose(scores["excess_risk"], expected.scores["excess_risk"])
    # The best line leaves 1/2 - 3/pi^2 of sin(pi x).
    assert expected.table.loc["line", "excess_risk"] == pytest.approx(0.5 - 3 / np.pi**2, abs=0.04)
    assert "excess_risk" in (tmp_path / "run/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("data", "overrides", "message"),
    [
        ("{simulator: sin}", [], "Did you mean 'sine'"),
        ("{simulator: circle}", [], "is for classification"),
        ("{simulator: sine, dataset: concrete}", [], "either a path"),
        ("{simulator: sine, drop: x0}", [], "key of simulated data"),
        ("{simulator: sine, rows: 0.5}", [], "data.rows must be"),
        ("{dataset: concrete, rows: 9}", [], "read whole"),
        ("{simulator: sine}", ["split.groups=x0"], "split for simulated data"),
        ("{simulator: sine}", ["metric=excess_risk"], "Unknown regression metric"),
    ],
)
def test_mistakes_in_a_config_are_named(tmp_path, capsys, data, overrides, message):
    assert run(tmp_path, data, *overrides) == 2
    assert message in capsys.readouterr().err


def test_a_folder_refuses_another_simulator_for_the_same_rows(tmp_path):
    arguments = ({"line": pr.OLS()}, *Sine().sample(30))
    pr.compare(*arguments, simulator=Sine(), out=tmp_path / "run")
    with pytest.raises(pr.InputError, match="data"):
        pr.compare(*arguments, simulator=Sine(scale=2), out=tmp_path / "run")
