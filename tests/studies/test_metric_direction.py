"""The direction of a user's metric is never guessed against the evidence."""

import numpy as np
import pytest
from sklearn.metrics import make_scorer, mean_absolute_error, r2_score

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
