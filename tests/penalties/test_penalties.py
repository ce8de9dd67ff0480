"""What holds for every built-in penalty."""

import numpy as np
import pytest
import torch

import predlearn as pr
from predlearn.penalties import Layout

LAYOUT = Layout(["a", "b"], torch.tensor([0, 0, 1]), torch.tensor([0.0, 2.0, 3.0]).double(), True)
WEIGHTS = torch.tensor([3.0, -4.0, 0.5], dtype=torch.float64)


@pytest.fixture(params=pr.penalties.FAMILY.members)
def penalty(request):
    penalty = pr.penalties.resolve({request.param: 0.3})
    penalty.bind(LAYOUT)
    return penalty


def test_the_form_states_the_value(penalty):
    form = penalty.form()
    value = (form.quadratic * WEIGHTS**2).sum() + form.absolute * WEIGHTS.abs().sum()
    if form.group is not None:
        value += sum(norm * WEIGHTS[form.group == g].norm() for g, norm in enumerate(form.norms))
    torch.testing.assert_close(penalty(WEIGHTS), value)
    torch.testing.assert_close(form(WEIGHTS), value)


def test_tensors_move_with_the_module_and_are_not_stored(penalty):
    [term] = penalty.terms()
    before, other = penalty(WEIGHTS), term.at(0.3)
    penalty.to("meta")
    held = [*vars(term).values(), *term.buffers()]
    assert all(value.is_meta for value in held if isinstance(value, torch.Tensor))
    assert not penalty.state_dict()
    assert other.of_weights(WEIGHTS) == before


class Adaptive(pr.penalties.Penalty):
    """A lasso with a factor for each weight, stated as such or as groups of one."""

    def __init__(self, strength, factors, grouped=False):
        super().__init__(strength)
        self.factors, self.grouped = torch.tensor(factors, dtype=torch.float64), grouped

    def measure(self, weights):
        return self.factors @ weights.abs()

    def form(self):
        factors = self.strength * self.factors
        if self.grouped:
            return pr.penalties.Form(group=torch.arange(len(factors)), norms=factors)
        return pr.penalties.Form(absolute=factors)


X = np.random.default_rng(0).normal(size=(100, 8))
Y = X[:, :3] @ [3, -2, 1] + np.random.default_rng(1).normal(size=100)


@pytest.mark.parametrize("loss", ["squared", "absolute", {"huber": {"delta": 1}}], ids=str)
def test_a_factor_for_each_weight_equals_a_lasso_on_rescaled_columns(loss):
    factors = np.linspace(0.2, 3, 8)
    own = pr.ERM(loss=loss, penalty=Adaptive(0.1, factors), standardize=False).fit(X, Y)
    plain = pr.ERM(loss=loss, penalty={"lasso": 0.1}, standardize=False).fit(X / factors, Y)
    assert own.result_.status == "optimal"
    np.testing.assert_allclose(own.coef_, plain.coef_ / factors, atol=1e-6)


@pytest.mark.parametrize("grouped", [False, True])
def test_tuning_does_not_depend_on_the_size_of_the_factors(grouped):
    large, small = (pr.ERM(penalty=Adaptive("cv", [f] * 8, grouped)).fit(X, Y) for f in (1, 0.01))
    np.testing.assert_allclose(small.coef_, large.coef_, atol=1e-6)


def test_a_form_that_is_not_the_measure_is_refused():
    class Forgetful(Adaptive):
        def form(self):
            return pr.penalties.Form(absolute=self.factors)

    with pytest.raises(pr.InputError, match="does not equal strength"):
        pr.ERM(penalty=Forgetful(0.1, [1] * 8)).fit(X, Y)
