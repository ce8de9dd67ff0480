"""Separate test sets, given folds, tiny folds and test rows in time."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit

import predlearn as pr

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 2))
Y = X[:, 0] + RANDOM.normal(size=60)
CODES = np.r_[np.arange(40) % 4, np.arange(20) % 3]
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(60), "D")
OLS = {"ols": pr.OLS()}


class Column(RegressorMixin, BaseEstimator):
    def __init__(self, place=0):
        self.place = place

    def fit(self, rows, y, sample_weight=None):
        return self

    def predict(self, rows):
        return rows[:, self.place]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (pd.Categorical(CODES[:40]), pd.Categorical(CODES[40:])),
        (pd.Categorical(CODES[:40]), CODES[40:] * 1.0),
        (CODES[:40], CODES[40:].astype(str)),
        (CODES[:40].astype(str), CODES[40:]),
        (CODES[:40] > 1, np.where(CODES[40:] > 1, "true", "false")),
        (DAYS[:40], DAYS[40:].strftime("%Y-%m-%d")),
    ],
    ids=["categories", "category and number", "number", "text", "bool", "date"],
)
def test_the_training_table_alone_decides_the_kind_of_a_column(train, test):
    train, test = pd.DataFrame({"c": train}), pd.DataFrame({"c": test})
    study = pr.compare(OLS, train, Y[:40], test=(test, Y[40:]))
    alone = pr.OLS().fit(train, Y[:40])
    assert study.models["ols"].terms_ == alone.terms_
    assert study.table.loc["ols", "rmse"] == pytest.approx(alone.risk(test, Y[40:]) ** 0.5)


def test_a_word_among_the_test_sets_numbers_is_named():
    test = X[40:].astype(object)
    test[3, 0] = "twelve"
    with pytest.raises(pr.InputError, match=r"must hold numbers.*'twelve'"):
        pr.compare(OLS, X[:40], Y[:40], test=(test, Y[40:]))


@pytest.mark.parametrize(("ours", "theirs"), [(bool, int), (float, str)])
def test_the_training_rows_decide_the_type_of_the_labels(ours, theirs):
    labels, models = (Y > 0).astype(int), {"m": pr.ERM(loss="logistic")}
    test = X[40:], labels[40:].astype(theirs)
    study = pr.compare(models, X[:40], labels[:40].astype(ours), test=test)
    assert study.plan.classes == [0, 1]
    assert type(study.plan.classes[0]) is ours


def test_rows_without_weight_leave_both_tables():
    weight = np.arange(60) % 3
    study = pr.compare(OLS, X[:40], Y[:40], weight[:40], test=(X[40:], Y[40:], weight[40:]))
    risk = pr.OLS().fit(X[:40], Y[:40], weight[:40]).risk(X[40:], Y[40:], None, weight[40:])
    assert study.table.loc["ols", "rmse"] == pytest.approx(risk**0.5)


def test_a_test_set_of_training_rows_is_refused():
    frame = pd.DataFrame({"a": X[:, 0], "kind": np.array(list("uvwx"))[CODES], "y": Y})
    copied = pd.read_csv(io.StringIO(frame.to_csv(index=False, float_format="%.14g")))[::-3]
    discrete = np.c_[CODES, X > 0], (Y > 0) * 1.0
    for train, test in [
        ((X, Y), (X, Y)),
        ((X[:40], Y[:40]), (X[20:50], Y[20:50])),
        ((frame[["a", "kind"]], Y), (copied[["kind", "a"]], copied["y"])),
        (discrete, discrete),
    ]:
        with pytest.raises(pr.InputError, match="test rows are training rows"):
            pr.compare(OLS, *train, test=test)


@pytest.mark.parametrize("columns", [1, 4, 6, 8])
def test_rows_that_repeat_by_chance_are_accepted(columns):
    rows = np.random.default_rng(columns).integers(2, size=(400, columns + 1))
    train, test = ((half[:, 1:], half[:, 0]) for half in np.split(rows, 2))
    assert pr.compare(OLS, *train, test=test).failures.empty


def test_training_on_the_future_is_refused():
    time = np.arange(60)
    with pytest.raises(pr.InputError, match="learn from the future"):
        pr.compare(OLS, X, Y, time=time, folds=KFold(3))
    with pytest.raises(pr.InputError, match="learn from the future"):
        pr.compare(
            OLS, X[20:], Y[20:], time=time[20:], test=(X[:20], Y[:20], None, None, time[:20])
        )
    with pytest.raises(pr.InputError, match="numbers for both"):
        pr.compare(
            OLS, X[:40], Y[:40], time=time[:40], test=(X[40:], Y[40:], None, None, DAYS[40:])
        )
    later = X[40:], Y[40:], None, None, DAYS[40:].strftime("%Y-%m-%d")
    assert pr.compare(OLS, X[:40], Y[:40], time=DAYS[:40], test=later).failures.empty
    assert pr.compare(OLS, X, Y, time=time // 2, folds=TimeSeriesSplit(3)).failures.empty


def test_leaving_one_out_scores_all_rows_together():
    weight, models = 1 + np.arange(30) % 4, {"a": Column(0), "b": Column(1)}
    study = pr.compare(models, X[:30], Y[:30], weight, folds=LeaveOneOut())
    errors = np.abs(Y[:30, None] - X[:30])
    rmse = np.average(errors**2, 0, weight) ** 0.5
    np.testing.assert_allclose(study.table.loc[["a", "b"], "rmse"], rmse)
    np.testing.assert_allclose(study.table.loc[["a", "b"], "mae"], np.average(errors, 0, weight))
    assert study.test("a", "b").difference == pytest.approx(rmse[0] - rmse[1])


def test_a_test_period_of_persistent_errors_keeps_its_level():
    def p(seed, metric):
        noise = np.random.default_rng(seed).normal(size=(400, 3))
        rows = lfilter([1], [1, -0.97], noise, axis=0)[-120:]
        models = {"a": Column(0), "b": Column(1)}
        study = pr.compare(models, rows[:, :2], rows.sum(1), time=np.arange(120), test_fraction=0.5)
        return study.test("a", "b", metric).p

    assert (
        np.mean([p(seed, "r2" if seed % 4 == 0 else "rmse") < 0.05 for seed in range(100)]) <= 0.1
    )
