"""Several models as one module, in which every tensor has a leading axis of ``k`` members."""

import copy
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor, nn

_SMALLEST_MATRIX = 16


class Stack(nn.Module):
    """``forward`` maps inputs (k, n, d) to float64 scores (k, n, c). Members share nothing."""

    center: Tensor
    scale: Tensor

    def __init__(self, members: int, units: Tensor | None = None) -> None:
        """``units`` (2, c) are the typical scores and their spreads; by default 0 and 1."""
        super().__init__()
        units = torch.tensor([[0.0], [1.0]]) if units is None else units
        for name, values in zip(("center", "scale"), units.double(), strict=True):
            self.register_buffer(name, values.repeat(members, 1, 1))

    @property
    def members(self) -> int:
        """The number of models."""
        return len(self.center)

    def in_units(self, output: Tensor) -> Tensor:
        """Outputs (k, n, c) of about unit size, as scores."""
        return torch.addcmul(self.center, self.scale, output.double())

    def member_scores(self, member: int, x: Tensor) -> Tensor:
        """The scores (n, c) of one member alone, for inputs (n, d)."""
        tensors = [*self.named_parameters(), *self.named_buffers()]
        own = {name: tensor[member : member + 1] for name, tensor in tensors}
        return torch.func.functional_call(self, own, x.unsqueeze(0))[0]

    def penalized(self) -> Tensor:
        """Each member's penalized weights, (k, m) or (k, m, c)."""
        raise NotImplementedError

    def decayed(self) -> list[nn.Parameter]:
        """The parameters that a recipe's weight decay shrinks."""
        return []

    def matrices(self) -> list[nn.Parameter]:
        """The parameters that Muon updates as matrices: those between many units."""
        sides = ((p, p.shape[-2:] if p.ndim < 4 else [len(p)]) for p in self.decayed())
        return [parameter for parameter, own in sides if min(own) >= _SMALLEST_MATRIX]

    def tables(self) -> list[nn.Parameter]:
        """The embeddings, of which a step touches few rows."""
        return []

    def dense_weights(self) -> int:
        """The number of parameters of all members outside the ``tables``."""
        tables = set(self.tables())
        return sum(p.numel() for p in self.parameters() if p not in tables)

    def use_sparse_gradients(self, sparse: bool) -> None:
        """Whether the gradients of large ``tables`` are to be sparse tensors."""

    def scales(self) -> list[nn.Parameter]:
        """The learnable scales of inputs, which learn faster than the weights."""
        return []

    def regularizer(self) -> Tensor | None:
        """What it adds to the members' summed objectives, each in units of its null risk."""
        return None

    def kind(self) -> Hashable | None:
        """Stacks of one kind can be joined, unless it is None. They may differ in their inputs."""
        return None

    def set_precision(self, dtype: torch.dtype) -> None:
        """Convert the parameters. Buffers hold the user's units, and stay in float64."""
        for parameter in self.parameters():
            parameter.data = parameter.data.to(dtype)


def padded_cat(tensors: Sequence[Tensor]) -> Tensor:
    """``torch.cat`` on the first axis, after zeros are appended to even out the others."""
    if len(tensors) == 1:
        return tensors[0]
    shape = [max(sizes) for sizes in zip(*(t.shape[1:] for t in tensors), strict=True)]
    joined = tensors[0].new_zeros(sum(map(len, tensors)), *shape)
    for part, tensor in zip(joined.split(list(map(len, tensors))), tensors, strict=True):
        _corner(part, tensor).copy_(tensor)
    return joined


def _corner(large: Tensor, small: Tensor) -> Tensor:
    return large[tuple(map(slice, small.shape))]


def join(stacks: Sequence[Stack]) -> Stack:
    """One stack with the members of all. Weights for inputs that a member lacks stay at 0."""
    if len(stacks) == 1:
        return stacks[0]
    joined, states = copy.deepcopy(stacks[0]), [stack.state_dict() for stack in stacks]
    for name, tensor in joined.state_dict(keep_vars=True).items():
        tensor.data = padded_cat([state[name] for state in states])
    return joined


def hand_back(joined: Stack, stacks: Sequence[Stack]) -> None:
    """Copy the members of ``joined`` to the stacks that they came from."""
    if len(stacks) == 1:
        return
    sizes = [stack.members for stack in stacks]
    for name, tensor in joined.state_dict().items():
        for part, stack in zip(tensor.split(sizes), stacks, strict=True):
            own = stack.state_dict()[name]
            own.copy_(_corner(part, own))
