"""Penalties act on a module's weights, whatever its layers and classes are called."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import predlearn as pr

X = np.random.default_rng(0).normal(size=(40, 4))
y = X[:, 0] - X[:, 0].mean()
BRIEF = {"lightning": {"epochs": 1}}


class WeightNormLinear(nn.Linear):
    pass


class Gain(nn.Module):
    def __init__(self, name="weight", start=1.0):
        super().__init__()
        self.name = name
        self.register_parameter(name, nn.Parameter(torch.full((4,), start)))

    def forward(self, x):
        return x * getattr(self, self.name)


class NotANorm(Gain):
    pass


class UnitLength(Gain):
    def forward(self, x):
        return super().forward(x * (x.square().mean(1, keepdim=True) + 1e-5).rsqrt())


class OverTheBatch(Gain):
    def forward(self, x):
        return super().forward((x - x.mean(0)) / x.std(0) if self.training else x)


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x.unsqueeze(1))[0][:, 0]


class Attention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(*[x.unsqueeze(0)] * 3)[0][0]


class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList([torch.eye(4)])
        self.biases = nn.ParameterList([torch.zeros(4)])

    def forward(self, x):
        return x @ self.weights[0] + self.biases[0]


def positive(layer, name):
    return parametrize.register_parametrization(layer, name, nn.Softplus())


LAYERS = {
    "debias": (lambda: nn.Linear(4, 4), 16),
    "bias": (lambda: nn.Linear(4, 4), 16),
    "class_name": (lambda: WeightNormLinear(4, 4), 16),
    "vector_class_name": (NotANorm, 4),
    "zero_gain": (lambda: Gain(start=0.0), 4),
    "parameter_name": (lambda: Gain("debias"), 4),
    "parameter_prefix": (lambda: Gain("bias_gain"), 4),
    "layer_norm": (lambda: nn.LayerNorm(4), 0),
    "own_norm": (UnitLength, 0),
    "own_batch_norm": (OverTheBatch, 0),
    "recurrent": (lambda: Recurrent(4, 2, bidirectional=True), 2 * 8 * (4 + 2)),
    "attention": (lambda: Attention(4, 1, add_bias_kv=True), 4 * 16),
    "listed": (Listed, 16),
    "weight_norm": (lambda: parametrizations.weight_norm(nn.Linear(4, 4)), 4 + 16),
    "parametrized_bias": (lambda: positive(nn.Linear(4, 4), "bias"), 16),
    "parametrized_norm": (lambda: positive(nn.LayerNorm(4), "weight"), 0),
}


@pytest.mark.parametrize("name", LAYERS)
def test_only_biases_and_normalizations_escape_the_penalty(name):
    make, weights = LAYERS[name]
    module = nn.Sequential(OrderedDict([(name, make()), ("head", nn.Linear(4, 1))]))
    model = pr.ERM(module, penalty={"ridge": 0.1}, solver=BRIEF).fit(X, y)
    assert len(model.module_.penalized()) == weights + 4


def test_a_layer_named_debias_reaches_the_ridge_solution():
    module = nn.Sequential(OrderedDict(debias=WeightNormLinear(4, 1)))
    model, exact = pr.ERM(module, penalty={"ridge": 1.0}).fit(X, y), pr.OLS(1.0).fit(X, y)
    np.testing.assert_allclose(model.predict(X), exact.predict(X), atol=1e-3)


def test_a_subclass_of_hypothesis_follows_the_same_rule():
    class Own(pr.hypotheses.Hypothesis):
        def allocate(self, columns, outputs):
            self.first, self.debias = UnitLength(), nn.Linear(4, 1)

        def forward(self, x):
            return self.debias(self.first(x))[:, 0]

    model = pr.ERM(Own(), penalty={"ridge": 0.1}, solver=BRIEF).fit(X, y)
    assert torch.equal(model.module_.penalized(), model.module_.debias.weight[0])
