"""Fits that train together must not notice each other."""

import numpy as np
import pandas as pd
import pytest
from torch import nn

import predlearn as pr
from predlearn.estimator import Fit, fit_together
from predlearn.training import fitting

EXACTLY = {"lightning": {"epochs": 3, "batch_size": 16, "trainer": {"precision": "64-true"}}}
NETWORK = {"resnet": {"width": 8, "recipe": {"members": 2, "embed_above": 4}}}


def table(seed, levels=3, rows=100):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"a": random.normal(size=rows), "b": random.integers(0, levels + 1, rows)})
    X["few"] = random.choice(list("pqrs")[:levels], rows)
    X["many"] = random.choice(list("abcdefghij")[: 2 * levels + 1], rows)
    return X, 10**seed * (X["a"] * X["b"] + (X["many"] < "c") + random.normal(size=rows))


@pytest.fixture
def stack_sizes(monkeypatch):
    sizes, run = [], fitting.run

    def counted(module, *arguments):
        sizes.append(module.hypothesis.members)
        run(module, *arguments)

    monkeypatch.setattr(fitting, "run", counted)
    return sizes


def assert_as_if_alone(fits):
    together = [fit.model.predict(fit.X) for fit in fits]
    for fit, stacked in zip(fits, together, strict=True):
        alone = fit.model.fit(fit.X, fit.y, fit.sample_weight).predict(fit.X)
        np.testing.assert_allclose(stacked, alone, atol=1e-9 * alone.std())


def test_tables_of_different_columns_and_weights_stack(stack_sizes):
    weights = [None, np.arange(1.0, 101), None]
    fits = [
        Fit(
            pr.ERM(NETWORK, solver=EXACTLY, random_state=seed),
            *table(seed, seed + 2),
            weights[seed],
        )
        for seed in range(3)
    ]
    assert fit_together(fits) == [None] * 3
    assert stack_sizes == [6]
    assert_as_if_alone(fits)


@pytest.mark.parametrize("hypothesis", [NETWORK, "perceptron", "linear"], ids=str)
@pytest.mark.parametrize("penalty", ["ridge", "group_lasso"])
def test_strengths_stack(hypothesis, penalty, stack_sizes):
    models = [pr.ERM(hypothesis, penalty={penalty: s}, solver=EXACTLY) for s in (0.01, 1.0)]
    fits = [Fit(model, *table(0)) for model in models]
    assert fit_together(fits) == [None] * 2
    assert len(stack_sizes) == 1
    weak, strong = (model.module_.penalized().norm() for model in models)
    assert strong < weak
    assert_as_if_alone(fits)


def test_a_member_that_diverges_leaves_the_others_untouched(stack_sizes):
    solver = {"lightning": {**EXACTLY["lightning"], "optimizer": "sgd"}}
    fits = [
        Fit(pr.ERM(NETWORK, penalty={"ridge": strength}, solver=solver), *table(0))
        for strength in (0.01, 1e100, 0.1)
    ]
    errors = fit_together(fits)
    assert stack_sizes == [6]
    assert [type(error) for error in errors] == [type(None), pr.DivergenceError, type(None)]
    assert_as_if_alone(fits[::2])


def test_a_member_that_stops_early_is_not_trained_on_by_its_neighbour(stack_sizes):
    network = {"mlp": {"width": 16, "recipe": {"members": 1}}}
    solver = {"lightning": {"trainer": {"precision": "64-true"}}}
    X = np.random.default_rng(0).normal(size=(100, 3))
    targets = [np.random.default_rng(1).normal(size=100), X[:, 0]]
    fits = [Fit(pr.ERM(network, solver=solver), X, y) for y in targets]
    assert fit_together(fits) == [None] * 2
    assert stack_sizes[0] == 2
    noise, signal = (fit.model.result_ for fit in fits)
    assert noise.iterations < signal.iterations
    assert_as_if_alone(fits[:1])
    assert fits[0].model.result_.iterations == noise.iterations


def test_gradients_are_clipped_for_each_member():
    trainer = {"gradient_clip_val": 0.01, "precision": "64-true"}
    solver = {"lightning": {"epochs": 5, "optimizer": "sgd", "trainer": trainer}}
    first_members = [
        pr.ERM({"mlp": {"width": 8, "recipe": {"members": members}}}, solver=solver)
        .fit(*table(0))
        .module_.layers.head.weight[0]
        .detach()
        for members in (1, 3)
    ]
    np.testing.assert_allclose(*first_members, atol=1e-9)


def test_own_modules_train_one_at_a_time(stack_sizes):
    module = nn.Sequential(nn.LazyLinear(4), nn.Dropout(0.2), nn.Linear(4, 1))
    fits = [Fit(pr.ERM(module, solver=EXACTLY, random_state=s), *table(0)) for s in range(2)]
    assert fit_together(fits) == [None] * 2
    assert stack_sizes == [1, 1]
    assert_as_if_alone(fits)


def test_cross_validation_stacks_its_strengths(stack_sizes):
    solver = {"lightning": {"epochs": 3}}
    model = pr.ERM("perceptron", penalty={"ridge": "cv"}, solver=solver).fit(*table(0))
    assert max(stack_sizes) == len(model.path_.strengths["ridge"])
