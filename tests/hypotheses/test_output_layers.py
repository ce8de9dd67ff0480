"""The last linear layers of a user's module are found by what they do."""

import pytest
import torch
from torch import nn

import predlearn as pr
from predlearn.hypotheses.base import seeded
from predlearn.hypotheses.output_layers import output_layers

X = torch.randn(16, 3, generator=torch.Generator().manual_seed(0))
CODES = torch.arange(16) % 4
MODULES = {
    "deep": (lambda m: m.a(m.hidden(X).relu()), {"a"}),
    "no biases": (lambda m: m.b(m.hidden(X).relu()), {"b"}),
    "starts at zero": (lambda m: m.zero(m.hidden(X).tanh()), {"zero"}),
    "sum with zero": (lambda m: m.zero(X) + m.b(m.hidden(X)), {"zero", "b"}),
    "difference": (lambda m: m.a(X) - m.b(X * X), {"a", "b"}),
    "embedding": (lambda m: m.a(X) + m.table(CODES), {"a", "table"}),
    "one column": (lambda m: m.hidden(X)[:, 1].double(), {"hidden"}),
    "wide clamp": (lambda m: m.a(X).clamp(-1e6, 1e6), set()),
    "relu at zero": (lambda m: m.zero(X).relu(), set()),
    "product": (lambda m: m.a(X) * m.b(X), set()),
    "gated": (lambda m: m.a(X) * X[:, :1], set()),
    "constant added": (lambda m: m.a(X) + 5, set()),
    "tied": (lambda m: m.a(X * m.a.weight), set()),
    "parametrized": (lambda m: m.normed(X), set()),
}


@pytest.mark.parametrize("name", MODULES)
def test_the_layers_that_add_up_to_the_scores_are_found(name):
    formula, expected = MODULES[name]
    with seeded(0):
        module = nn.ModuleDict({key: nn.Linear(3, 1) for key in ("a", "zero", "normed")})
        module.b, module.hidden = nn.Linear(3, 1, bias=False), nn.Linear(3, 3, bias=False)
        module.table = nn.Embedding(4, 1)
    nn.utils.parametrizations.weight_norm(module.normed)
    for parameter in module.zero.parameters():
        nn.init.zeros_(parameter)
    with torch.no_grad():
        before = formula(module)
        found = output_layers(module, lambda: formula(module))
        assert torch.equal(formula(module), before)
    assert {key for key, layer in module.items() if layer in found} == expected


class Beside(nn.Module):
    """A linear layer on the first column, and something else that starts out of sight."""

    def __init__(self, combine):
        super().__init__()
        self.layer, self.combine = nn.Linear(1, 1), combine
        self.skip = nn.Parameter(torch.zeros(1, 1))

    def forward(self, x):
        return self.combine(self.layer(x[:, :1]), x[:, 1:], self.skip)


@pytest.mark.parametrize(
    "combine",
    [lambda a, x, w: a + x @ w, lambda a, x, w: a + 3 * x, lambda a, x, w: a * (x < 0.5)],
    ids=["skip from zero", "known term", "mask"],
)
def test_a_module_with_more_than_a_last_layer_keeps_its_units(combine):
    x = torch.stack([torch.linspace(-1, 1, 2000), torch.arange(2000) == 1001], dim=1)
    solver = {"lightning": {"epochs": 1}}
    model = pr.ERM(Beside(combine), solver=solver, standardize=False).fit(x, 50 + 10 * x[:, 0])
    assert (model.module_.offset, model.module_.amplitude) == (0, 1)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(1, 1), nn.Linear(1, 1)

    def forward(self, x):
        return torch.cat([self.second(x), self.first(x)], dim=1)


@pytest.mark.parametrize("module", [TwoHeads(), nn.Linear(1, 2)], ids=["two heads", "one layer"])
def test_each_output_takes_its_own_units_and_the_penalty_keeps_its_meaning(module):
    x = torch.linspace(-1, 1, 50, dtype=torch.float64).unsqueeze(1)
    y = torch.cat([500 + 200 * x, 3 - 5 * x], dim=1)
    solver = {"lightning": {"validation": 0}}
    trained = pr.ERM(module, penalty={"ridge": 0.5}, solver=solver).fit(x, y)
    exact = pr.OLS(0.5).fit(x, y)
    torch.testing.assert_close(trained.predict(x), exact.predict(x), rtol=1e-3, atol=1e-2)
    assert trained.objective_ == pytest.approx(exact.objective_, rel=1e-4)
