"""Learning curves: honest subsamples, and the crossover."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge

import predlearn as pr
from predlearn.curves import load_curve
from predlearn.studies.judging.crossover import locate
from predlearn.studies.planning.sample import gather
from predlearn.studies.planning.splitting import make_splits
from predlearn.studies.planning.subsamples import subsamples

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 8))
Y = X.sum(1) / 4 + RANDOM.normal(size=300)


def cut(X, y, groups=None, time=None, classify=False):
    """The whole splits, then the splits at each size, which must hold one another."""
    sample = gather((X, y, None, groups, time), None, classify, False)
    splits = make_splits(sample, 3, 1, None, 0).pairs
    found = list(subsamples(sample, splits, [60, 15, 1.0], 0).values())
    for smaller, larger in itertools.pairwise([*found, splits]):
        for (few, test), (more, same) in zip(smaller, larger, strict=True):
            assert set(few) <= set(more) and np.array_equal(test, same)
    return splits, found


@pytest.mark.parametrize("copies", [False, True])
def test_groups_and_copies_stay_whole(copies):
    unit = RANDOM.permutation(300) // 3
    _, (small, _, _) = cut(X[unit], Y[unit]) if copies else cut(X, Y, groups=unit)
    for train, _ in small:
        assert len(train) == 15 and len(set(unit[train])) == 5


def test_with_time_the_latest_training_rows_are_kept():
    time = RANDOM.permutation(300)
    splits, (small, _, _) = cut(X, Y, time=time)
    for (train, _), (whole, _) in zip(small, splits, strict=True):
        assert sorted(time[train]) == sorted(time[whole])[-15:]


def test_classes_keep_their_shares_and_a_rare_one_is_present():
    y = RANDOM.permutation(np.repeat([0, 1, 2], [207, 90, 3]))
    _, (small, middle, _) = cut(X, y, classify=True)
    assert all(set(y[train]) == {0, 1, 2} for train, _ in small)
    assert all(abs((y[train] == 1).sum() - 18) <= 1 for train, _ in middle)


def test_a_gap_that_falls_as_one_over_n_is_located_exactly():
    rows = np.array([10.0, 40, 160])
    gap = 70 / rows - 1
    found, low, high = locate(rows, gap, gap - 0.2, gap + 0.2)
    assert found == pytest.approx(70) and 40 < low <= 70 / 1.2 and 70 / 0.8 <= high < 160
    never, always = locate(rows, *[gap + 9] * 3), locate(rows, *[gap - 9] * 3)
    assert math.isnan(never[0]) and never[1:] == (160, math.inf)
    assert math.isnan(always[0]) and always[1:] == (0, 10)


def test_all_rows_give_the_scores_and_the_test_of_compare():
    y = np.where(np.arange(300) % 50, Y, np.nan)
    models = {"ols": LinearRegression()}
    with pytest.warns(pr.DataWarning, match="no target"):
        curve = pr.learning_curve(models, X, y, sizes=[12, 1.0], repeats=2, metric="r2")
        study = pr.compare(models, X, y, repeats=2, metric="r2")
    whole = curve.studies[235]
    pd.testing.assert_frame_equal(whole.scores, study.scores)
    assert whole.test("ols", "baseline") == study.test("ols", "baseline")
    assert curve.table.eval("low < score < high").all()
    found = curve.crossover("ols", "baseline")
    assert found.low < found.rows < found.high < 235
    assert math.isnan(curve.crossover("baseline", "ols").rows)


def test_the_folder_reopens_and_names_stay_text(tmp_path):
    curve = pr.learning_curve({r"<b>$\x$": Ridge()}, X, Y, sizes=[20, 200], folds=3, out=tmp_path)
    assert repr(load_curve(tmp_path)) == repr(curve)
    assert "<b>" not in (tmp_path / "report.html").read_text("utf-8")
    assert list(pd.read_csv(tmp_path / "curve.csv")["rows"]) == [20, 200, 20, 200]
    assert (tmp_path / "figures" / "learning-curve.pdf").is_file()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": [20, 241]}, "only 240 training rows"),
        ({"sizes": [2.5]}, "whole number"),
        ({"sizes": 100}, "must list"),
        ({"test_fraction": 0.2}, "several splits"),
        ({"fold": 3}, "folds"),
    ],
)
def test_what_cannot_be_served_is_refused(arguments, message):
    with pytest.raises(pr.InputError, match=message):
        pr.learning_curve({"ridge": Ridge()}, X, Y, **arguments)


def test_the_method_counts_the_models_that_are_no_longer_shown(tmp_path, monkeypatch):
    monkeypatch.setattr("predlearn.comparison._write_files", lambda *_: None)
    monkeypatch.setattr("predlearn.curves.LearningCurve._write", lambda *_: None)
    for alpha in (1, 2):
        curve = pr.learning_curve({"a": Ridge(alpha)}, X, Y, sizes=[20, 40], folds=2, out=tmp_path)
        assert ("1 other model was tried" in curve.method) == (alpha == 2)
