"""Searches over ranges, and seeds."""

import logging

import numpy as np
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import predlearn as pr
from predlearn import comparison
from predlearn.errors import InputError
from predlearn.studies.judging.significance import Estimate, over_seeds
from predlearn.studies.planning import grids
from predlearn.training import fitting

X = np.random.default_rng(0).normal(size=(90, 3))
y = X[:, 0] + np.random.default_rng(1).normal(size=90) / 10
FOLDS = list(KFold(3).split(X))
FITS = []


class Slope(RegressorMixin, BaseEstimator):
    def __init__(self, slope=1.0):
        self.slope = slope

    def fit(self, X, y):
        if self.slope < -1:
            raise ValueError("too steep")
        FITS.append((self.slope, len(y)))
        return self

    def predict(self, X):
        return self.slope * np.asarray(X)[:, 0]


class Lucky(RegressorMixin, BaseEstimator):
    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        self.shift_ = np.random.default_rng(self.random_state).normal()
        FITS.append(self.shift_)
        return self

    def predict(self, X):
        return np.asarray(X)[:, 0] + self.shift_


@pytest.fixture(autouse=True)
def no_reports(monkeypatch):
    FITS.clear()
    monkeypatch.setattr(comparison, "_write_files", lambda *_: None)


def network(**solver):
    solver = {"lightning": {"epochs": 1, **solver}}
    return pr.ERM({"mlp": {"width": 4, "depth": 1}}, solver=solver)


def test_a_search_finds_the_slope_within_its_budget_and_quietly(capfd):
    model = Slope(pr.tune(low=-0.5, high=3))
    study = pr.compare({"m": model}, X, y, folds=FOLDS, inner_folds=2, trials=20)
    for record in study.records_of("m"):
        trials, along = record.tuning
        assert record.chosen == trials["trials"][np.argmin(trials["scores"])]
        assert len(along["values"]) == 20 and abs(record.picks[0] - 1) < 0.15
    assert [rows for _, rows in FITS] == ([30] * 40 + [60]) * 3
    assert capfd.readouterr() == ("", "")
    assert logging.getLogger("optuna").level != logging.ERROR


def test_a_search_cannot_see_its_test_rows_and_passes_over_failures():
    def first(target):
        model = Slope(pr.tune(low=-4, high=3))
        options = {"folds": FOLDS, "inner_folds": 2, "trials": 8, "independent": True}
        return pr.compare({"m": model}, X, target, **options).records_of("m")[0]

    one, other = first(y), first(np.where(np.arange(90) < 30, -y, y))
    np.testing.assert_equal(one.tuning, other.tuning)
    assert one.scores != other.scores and "too steep" in one.notes[0]


@pytest.mark.parametrize(("trials", "tried"), [(None, 7), (7, 7), (3, 3)])
def test_lists_stay_a_grid_within_the_budget(trials, tried):
    study = pr.compare({"m": Slope(pr.tune(range(7)))}, X, y, folds=FOLDS, trials=trials)
    assert len(study.records_of("m")[0].tuning[0]["scores"]) == tried


def test_a_range_of_strengths_is_one_path():
    strengths = pr.tune(low=1e-4, high=1, log=True), pr.tune(np.geomspace(1e-4, 1, 9))
    models = {str(place): pr.OLS(ridge=ridge) for place, ridge in enumerate(strengths)}
    study = pr.compare(models, X, y, folds=FOLDS, trials=9)
    assert study.records_of("0")[0].tuning == study.records_of("1")[0].tuning


def test_a_resumed_search_is_the_same_and_restores_its_choice(tmp_path):
    models = {"m": Ridge(alpha=pr.tune(low=1e-2, high=1e2, log=True))}
    options = {"folds": FOLDS, "inner_folds": 2, "trials": 7, "seeds": 2, "out": tmp_path}
    whole = pr.compare(models, X, y, **options)
    next((tmp_path / "fits").glob("m.1.*")).unlink()
    resumed = pr.compare(models, X, y, **options)
    assert resumed.scores.equals(whole.scores) and pr.load_study(tmp_path).scores.equals(
        whole.scores
    )
    assert resumed.models["m"].alpha == whole.models["m"].alpha


def test_a_marker_inside_a_choice_is_drawn_only_under_it():
    width = pr.tune(low=2, high=9, integer=True)
    space = {"hypothesis": pr.tune(["linear", {"mlp": {"width": width}}])}
    for picks, expected in [((0,), "linear"), ((1, 5), {"mlp": {"width": 5}})]:
        left = iter(picks)
        draw = grids.draw(space, lambda *_, left=left: next(left))
        assert (draw.picks, draw.arguments) == (picks, {"hypothesis": expected})


@pytest.mark.parametrize(
    ("span", "words"),
    [
        ({"low": 1}, "as high"),
        ({"low": 2, "high": 1}, "low below high"),
        ({"low": 0, "high": 1, "log": True}, "above 0"),
        ({"low": 0.5, "high": 3, "integer": True}, "whole number"),
        ({"low": 0, "high": 1, "step": 1}, "step"),
        ({"low": -1, "high": 1}, "strength"),
    ],
)
def test_a_bad_range_is_refused(span, words):
    with pytest.raises(InputError, match=words):
        pr.compare({"m": {"penalty": {"ridge": {"tune": span}}}}, X, y)


def test_a_range_for_a_whole_number_is_told_of_integer():
    with pytest.raises(InputError, match=r"degree must be a whole number.*integer: true"):
        pr.compare({"m": pr.ERM({"polynomial": {"degree": pr.tune(low=1, high=4)}})}, X, y)


def test_seeds_average_scores_and_are_no_further_evidence():
    models = {"lucky": Lucky(), "ols": pr.OLS()}
    study = pr.compare(models, X, y, folds=FOLDS, seeds=4, metric="mae")
    assert len(set(FITS)) == 12
    shifts, residual = np.reshape(FITS, (3, 4, 1)), (y - X[:, 0]).reshape(3, 1, 30)
    by_seed = np.abs(residual - shifts).mean(2)
    scores = study.scores.pivot(index="fold", columns="model", values="mae")
    np.testing.assert_allclose(scores["lucky"], by_seed.mean(1))
    deviation = np.sqrt(by_seed.var(1, ddof=1).mean())
    np.testing.assert_allclose(study.table["seed_sd"][["lucky", "ols"]], [deviation, 0])
    gaps = scores["lucky"] - scores["ols"]
    t = gaps.mean() / np.sqrt((1 / 3 + 1 / 2) * gaps.var())
    assert study.test("lucky", "ols").p == pytest.approx(2 * stats.t.sf(abs(t), 2))
    assert study.records_of("ols")[0].result["parameters"] == 4


def test_without_noise_in_the_rows_one_test_set_gets_welchs_test():
    first, second = np.array([1.0, 2.0, 4.0]), np.array([2.0, 7.0, 9.0])
    estimate = over_seeds([Estimate(gap, 0.0, 50) for gap in first - second], [first, second])
    assert estimate.p() == pytest.approx(stats.ttest_ind(first, second, equal_var=False).pvalue)


def test_trials_and_seeds_are_stacked(monkeypatch):
    sizes, train = [], fitting._train_stack
    monkeypatch.setattr(fitting, "_train_stack", lambda j, *a: sizes.append(len(j)) or train(j, *a))
    model = network(lr=pr.tune(low=1e-3, high=1e-1, log=True))
    study = pr.compare({"net": model}, X, y, folds=FOLDS, trials=2, seeds=2)
    assert sizes[:2] == [3, 3] and sum(sizes[2:]) == 6 and min(sizes) >= 2
    assert study.table["seed_sd"]["net"] > 0


def test_logs_are_named_by_model_and_fold(tmp_path):
    pr.compare({"../net": network(logger={"csv": tmp_path})}, X, y, folds=2, refit=True)
    found = {path.relative_to(tmp_path).parts[:2] for path in tmp_path.rglob("metrics.csv")}
    assert found == {("_._net", split) for split in ("fold_0", "fold_1", "all_rows")}


def test_workers_search_and_seed_alike():
    models = {"m": Ridge(alpha=pr.tune(low=1e-2, high=1e2, log=True)), "lucky": Lucky()}
    options = {"folds": 2, "inner_folds": 2, "trials": 7, "seeds": 2}
    one, two = (pr.compare(models, X, y, jobs=jobs, **options) for jobs in (1, 2))
    assert one.scores.equals(two.scores) and one.fits["chosen"].equals(two.fits["chosen"])
