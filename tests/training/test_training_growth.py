"""The budget that adapts, and the linear model inside the network."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, root_mean_squared_error

import predlearn as pr
from predlearn.hypotheses import layers

FEW = {"resnet": {"recipe": {"members": 2}}}


def error(model, X, y):
    return root_mean_squared_error(y, model.predict(X))


def wavy(rows, noise):
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (rows, 2))
    return X, np.sin(4 * X[:, 0] * X[:, 1]) + noise * random.normal(size=rows)


def test_effort_goes_where_validation_pays_for_it():
    (X, y), (_, noisy) = wavy(3000, 0.02), wavy(3000, 5.0)
    fast = {"resnet": {"effort": 0.05, "recipe": {"members": 2}}}
    usual, hasty, on_noise = (
        pr.ERM(network).fit(X[:600], target[:600])
        for network, target in [(FEW, y), (fast, y), (FEW, noisy)]
    )
    assert usual.result_.chosen["rounds"] > 1 == hasty.result_.chosen["rounds"]
    assert error(usual, X[600:], y[600:]) < error(hasty, X[600:], y[600:])
    assert (hasty.result_.status, on_noise.result_.status) == ("budget", "early_stopped")
    assert on_noise.result_.iterations < hasty.result_.iterations


def test_what_is_given_stays():
    X, y = wavy(200, 0.02)
    given = {"mlp": {"width": 5, "depth": 3, "recipe": {"members": 3}}}
    chosen = pr.ERM(given).fit(X, y).result_.chosen
    assert [chosen[name] for name in ("width", "depth", "members")] == [5, 3, 3]
    counted = pr.ERM(given, solver={"lightning": {"epochs": 3, "batch_size": 25}}).fit(X, y)
    assert (counted.result_.iterations, counted.result_.status) == (3 * 175 // 25, "budget")


def test_a_trend_carries_on_beside_a_curve():
    random, t = np.random.default_rng(0), np.arange(900.0)
    X = pd.DataFrame({"t": t, "z": random.uniform(-2, 2, 900)})
    y = t / 60 + 2 * np.sin(2 * X["z"]) + 0.5 * random.normal(size=900)
    model = pr.ERM(FEW).fit(X[:600], y[:600], time=t[:600])
    assert model.result_.chosen["linear_share"] < 0.2
    assert error(model, X[600:], y[600:]) < 0.75


def test_heavy_tails_are_followed_and_a_wild_value_is_not():
    random = np.random.default_rng(1)
    X = np.column_stack([random.lognormal(0, 1.5, (3000, 3)), random.normal(size=3000)])
    y = X @ [1.0, -2.0, 0.5, 3.0] + random.normal(size=3000)
    wild = X[:300].copy()
    wild[7, 3] = 99999
    ols = error(pr.OLS().fit(X[:300], y[:300]), X[300:], y[300:])
    clean, spoilt = (pr.ERM(FEW).fit(rows, y[:300]) for rows in (X[:300], wild))
    assert max(error(model, X[300:], y[300:]) for model in (clean, spoilt)) < 1.15 * ols
    assert abs(clean.predict(wild[7:8])[0] - y[7]) < 100


def test_few_rows_fall_back_on_a_tuned_logistic_regression():
    losses = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        X = random.normal(size=(1024, 4))
        y = random.random(1024) < 1 / (1 + np.exp(X[:, 1] - 2 * X[:, 0]))
        models = pr.ERM("resnet", "logistic"), pr.ERM("linear", "logistic", {"ridge": "cv"})
        fitted = (model.fit(X[:24], y[:24]) for model in models)
        losses.append([log_loss(y[24:], model.predict_proba(X[24:])) for model in fitted])
    network, linear = np.mean(losses, axis=0)
    assert network < 1.1 * linear


def test_sparse_gradients_of_an_embedding_give_the_dense_fit(monkeypatch):
    random = np.random.default_rng(0)
    level = random.integers(0, 200, 600)
    X = pd.DataFrame({"level": [f"l{n}" for n in level], "x": random.normal(size=600)})
    solver = {"lightning": {"epochs": 1, "batch_size": 16, "trainer": {"precision": "64-true"}}}
    model, used = pr.ERM(FEW, solver=solver), []
    lookup = layers._SparseLookup.apply
    monkeypatch.setattr(layers._SparseLookup, "apply", lambda *a: used.append(1) or lookup(*a))
    sparse = model.fit(X, level % 3 + X["x"] ** 2).predict(X)
    monkeypatch.setattr(layers, "_SPARSE_ROWS", np.inf)
    assert used and model.fit(X, level % 3 + X["x"] ** 2).predict(X) == pytest.approx(sparse)


def test_dropout_acts_in_training_alone():
    X, y = wavy(100, 0.1)
    recipe, solver = {"members": 1, "linear": False}, {"lightning": {"epochs": 5}}
    without, dropped = (
        pr.ERM({"mlp": {"dropout": share, "recipe": recipe}}, solver=solver).fit(X, y)
        for share in (0.0, 0.5)
    )
    np.testing.assert_array_equal(dropped.predict(X), dropped.predict(X))
    assert not np.allclose(dropped.predict(X), without.predict(X))
