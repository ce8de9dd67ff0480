"""What holds for every built-in penalty."""

import pytest
import torch

import predlearn as pr
from predlearn.penalties import Layout

LAYOUT = Layout(["a", "b"], torch.tensor([0, 0, 1]), torch.tensor([0.0, 2.0, 3.0]).double())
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


def test_tensors_move_with_the_module_and_are_not_stored(penalty):
    [term] = penalty.terms()
    before, other = penalty(WEIGHTS), term.at(0.3)
    penalty.to("meta")
    held = [*vars(term).values(), *term.buffers()]
    assert all(value.is_meta for value in held if isinstance(value, torch.Tensor))
    assert not penalty.state_dict()
    assert other(WEIGHTS) == before
