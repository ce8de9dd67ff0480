"""Autograd through a fitted hypothesis gives a slope between the left and the right one."""

import numpy as np
import pytest
import torch

import predlearn as pr

X, Y = (part[::4] for part in pr.datasets.concrete())
FAR = X.assign(age=X["age"].mask(np.arange(len(X)) == 5, 1e6))
HYPOTHESES = [
    "linear", "polynomial", "perceptron", "mlp", "resnet", "spline", "kernel",
    {"basis": {"terms": ["log(age)", "abs(age - 28)", "relu(fly_ash) * age", "cement ^ 0.5"]}},
    {"spline": {"derivative": 1}}, {"kernel": {"kernel": "polynomial"}},
    {"perceptron": {"activation": "relu"}}, {"resnet": {"activation": "relu"}},
]  # fmt: skip


def assert_between_one_sided_slopes(module, x, columns):
    x = x.double().requires_grad_()
    [gradient] = torch.autograd.grad(module(x).sum(), x)
    flat, gradient = x.detach().flatten(1), gradient.flatten(1)
    for column in columns:
        step = torch.zeros_like(flat)
        step[:, column] = size = 1e-7 * float(flat[:, column].abs().quantile(0.9))
        below, at, above = (module.scores((flat + k * step).view_as(x)) for k in (-1, 0, 1))
        slopes = torch.stack([at - below, above - at]) / size
        slack = 1e-2 * slopes.abs().max() + 1e-9
        assert (gradient[:, column] >= slopes.amin(0) - slack).all()
        assert (gradient[:, column] <= slopes.amax(0) + slack).all()


@pytest.mark.parametrize("table", [X, FAR], ids=["plain", "far value"])
@pytest.mark.parametrize("hypothesis", HYPOTHESES, ids=str)
def test_on_training_rows_which_lie_on_knots_and_bin_edges(hypothesis, table):
    trained = not pr.ERM(hypothesis).settings().hypothesis.linear_in_parameters
    solver = {"lightning": {"epochs": 5}} if trained else "auto"
    model = pr.ERM(hypothesis, penalty={"ridge": 1e-3}, solver=solver).fit(table, Y)
    assert_between_one_sided_slopes(model.module_, model.transform_features(X), range(8))


def test_on_images():
    images = np.random.default_rng(0).normal(size=(32, 1, 6, 6))
    solver = {"lightning": {"epochs": 2, "trainer": {"precision": "64-true"}}}
    model = pr.ERM("conv_resnet", solver=solver).fit(images, images.mean((1, 2, 3)))
    assert_between_one_sided_slopes(model.module_, model.transform_features(images), [0, 14, 35])
