"""The direction of a user's metric is never guessed against the evidence."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss, make_scorer, mean_absolute_error, r2_score, roc_auc_score
from sklearn.model_selection import KFold, cross_val_score

import predlearn as pr
from predlearn.errors import InputError


def best(metric):
    random = np.random.default_rng(0)
    X = random.normal(size=(100, 2))
    y = 3 * X[:, 0] + random.normal(size=100)
    return pr.compare({"ols": pr.OLS()}, X, y, metric=metric, folds=3).best


@pytest.mark.parametrize(
    "metric",
    [lambda y, p: np.mean(p < y), lambda y, p: y - p, make_scorer(mean_absolute_error)],
)
def test_a_doubtful_direction_is_refused(metric):
    with pytest.raises(InputError, match="greater_is_better"):
        best(metric)


@pytest.mark.parametrize(
    "metric",
    [
        r2_score,
        lambda y, p: np.maximum(p - y, 0),
        lambda y, p: np.maximum(y - p, 0),
        make_scorer(mean_absolute_error, greater_is_better=False),
    ],
)
def test_a_plain_direction_is_found(metric):
    assert best(metric) == "ols"


def test_scores_follow_a_file_that_the_metric_reads(tmp_path):
    def cost(y, prediction):
        return abs(y - prediction) * float((tmp_path / "price.txt").read_text())

    X, costs = np.random.default_rng(0).normal(size=(60, 3)), []
    for price in "14":
        (tmp_path / "price.txt").write_text(price)
        arguments = {"metric": cost, "folds": 2, "out": tmp_path / "run"}
        costs.append(pr.compare({"ols": pr.OLS()}, X[:, 1:], X.sum(1), **arguments).table.cost)
    assert np.allclose(4 * costs[0], costs[1])


def test_a_partial_declares_its_direction():
    metric = partial(lambda y, p, share: share * np.mean(p < y), share=0.5)
    metric.greater_is_better = True
    X = np.random.default_rng(0).normal(size=(40, 2))
    study = pr.compare({"ols": pr.OLS()}, X[:, :1], X.sum(1), metric=metric, folds=2)
    assert study.metrics[study.metric].sign == -1


def test_a_metric_named_seconds_is_not_replaced_by_the_time():
    def seconds(y, prediction):
        return abs(y - prediction)

    assert best(seconds) == "ols"


@pytest.mark.parametrize(
    ("model", "labels", "metric", "scorer", "sign"),
    [
        (LogisticRegression(), ["low", "high"], roc_auc_score, "roc_auc", 1),
        (RidgeClassifier(), ["low", "high"], "roc_auc", "roc_auc", 1),
        (LogisticRegression(), ["low", "mid", "high"], log_loss, "neg_log_loss", -1),
        (LogisticRegression(), ["low", "mid", "high"], "neg_log_loss", "neg_log_loss", 1),
    ],
)
def test_a_declared_order_of_classes_does_not_mix_up_columns(model, labels, metric, scorer, sign):
    X = np.random.default_rng(0).normal(size=(90, 3))
    y = pd.Series(pd.qcut(X.sum(1), len(labels), labels))
    study = pr.compare({"a": model}, X[:, 1:], y, metric=metric, folds=KFold(2))
    expected = cross_val_score(model, X[:, 1:], y.astype(str), scoring=scorer, cv=KFold(2))
    assert study.table.loc["a", study.metric] == pytest.approx(sign * expected.mean())
    assert study.metrics[study.metric].sign == -sign
