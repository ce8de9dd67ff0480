"""Shortcuts in fits and predictions give way where they would be wrong."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression

import predlearn as pr


@pytest.mark.parametrize("count", [5, 30_000])
def test_a_linear_model_fills_gaps_and_refuses_infinity_even_without_a_coefficient(count):
    random = np.random.default_rng(0)
    X, new = random.normal(size=(50, 3)), random.normal(size=(count, 3))
    X[:, 2] = 1.0
    model = pr.OLS().fit(X, 1 + 2 * X[:, 0])
    expected = 1 + 2 * np.append(X[:, 0].mean(), new[1:, 0])
    new[0, 0] = new[1, 2] = np.nan
    np.testing.assert_allclose(model.predict(new), expected, atol=1e-9)
    new[0, 0], new[1, 2] = 0.0, np.inf
    with pytest.raises(pr.InputError, match="infinity"):
        model.predict(new)


@pytest.mark.parametrize("count", [50, 40_000])
def test_a_subclass_of_linear_is_fitted_on_its_own_expansion(count):
    class Waves(pr.hypotheses.Linear):
        def expand(self, x):
            return x.sin()

    random = np.random.default_rng(0)
    X, y = random.normal(size=(count, 2)), random.normal(size=count)
    expected = LinearRegression().fit(np.sin(X), y).predict(np.sin(X))
    np.testing.assert_allclose(pr.ERM(Waves()).fit(X, y).predict(X), expected, atol=1e-9)


def test_validation_rows_that_cannot_judge_are_reported():
    X, y = np.random.default_rng(0).normal(size=(100, 2)), np.arange(100) % 2
    model = pr.ERM(loss="logistic", penalty={"ridge": {"grid": [1, 0.1]}})
    with pytest.warns(pr.DataWarning, match="only 4 row"):
        model.fit(X[4:], y[4:], X_val=X[:4], y_val=y[:4])
    with pytest.warns(pr.DataWarning, match="only one class"):
        model.fit(X[60:], y[60:], X_val=X[:60:2], y_val=y[:60:2])
    assert "only one class" in model.result_.notes[-1]
    assert not model.fit(X[60:], y[60:], X_val=X[:60], y_val=y[:60]).result_.notes


def test_a_study_tries_a_users_penalty_before_any_fit():
    class Mistaken(pr.penalties.Penalty):
        def measure(self, weights):
            return torch.ones(7, dtype=weights.dtype) @ weights

    X = np.random.default_rng(0).normal(size=(60, 3))
    with pytest.raises(pr.InputError, match=r"'own': penalty: RuntimeError"):
        pr.compare({"own": pr.ERM(penalty=Mistaken("cv"))}, X[:, 1:], X[:, 0])
