"""Giving a hypothesis the tensors of a stored one."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn.parameter import is_lazy

from predlearn.errors import InputError
from predlearn.hypotheses.base import Hypothesis


def replace_tensors(module: Hypothesis, tensors: Mapping[str, Tensor]) -> None:
    """Replace each tensor by name. Shapes are learned from data, except in a user's module."""
    own = {
        name: tensor
        for name, tensor in module.state_dict(keep_vars=True).items()
        if name in tensors or not name.startswith(module.optional_tensors)
    }
    if differing := sorted(own.keys() ^ tensors.keys()):
        raise InputError(
            f"The hypothesis does not match the stored one: only one of them has {differing[0]!r}."
        )
    for name, tensor in own.items():
        stored = tensors[name]
        if is_lazy(tensor):
            tensor.materialize(stored.shape)
        if name.startswith(module.fixed_shapes) and tensor.shape != stored.shape:
            raise InputError(
                f"The hypothesis does not match the stored one: {name!r} has the shape "
                f"{tuple(tensor.shape)}, not {tuple(stored.shape)}."
            )
        tensor.data = stored.to("cpu", copy=True)
