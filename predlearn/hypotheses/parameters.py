"""Which parameters of a user's module are weights, on which penalties act."""

import copy
import re
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

_NORMALIZATIONS = (
    *(nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.SyncBatchNorm),
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d),
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d),
)
#: The attribute that ``mark_normalizations`` gives to a layer.
_MARK = "_normalizes"


def weights_in(module: nn.Module) -> list[nn.Parameter]:
    """The trainable parameters that are not biases or the scales of a normalization."""
    exempt = set()
    for layer in module.modules():
        normalizes, own = vars(layer).get(_MARK), _own_parameters(layer)
        for name, parameters in own.items():
            scales = isinstance(layer, _NORMALIZATIONS) and name == "weight"
            if normalizes or scales or _is_bias(layer, name, own):
                exempt.update(parameters)
    return [p for p in module.parameters() if p.requires_grad and p not in exempt]


def mark_normalizations(module: nn.Module, run: Callable[[], object]) -> None:
    """Mark the normalization layers that the user wrote, among those that ``run`` calls.

    Such a layer holds only vectors, keeps its input's shape, and ignores its input's scale.
    """
    inputs: dict[nn.Module, tuple] = {}
    layers = [m for m in module.modules() if m is not module and _holds_only_vectors(m)]
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(inputs.__setitem__))
        if layers:
            run()
    for layer, given in inputs.items():
        if len(given) == 1 and isinstance(given[0], Tensor) and _ignores_scale(layer, given[0]):
            setattr(layer, _MARK, True)


def _own_parameters(layer: nn.Module) -> dict[str, list[nn.Parameter]]:
    """The parameters behind each attribute of the layer, whether plain, listed or parametrized."""
    own = {name: [parameter] for name, parameter in layer.named_parameters(recurse=False)}
    for name, child in layer.named_children():
        if isinstance(child, nn.ParameterList | nn.ParameterDict):
            own[name] = list(child.parameters())
        elif name == "parametrizations" and is_parametrized(layer):
            own |= {key: list(p.parameters(recurse=False)) for key, p in child.named_children()}
    return own


def _is_bias(layer: nn.Module, name: str, own: dict[str, list[nn.Parameter]]) -> bool:
    """As torch declares biases: ``bias``, ``in_proj_bias``, or ``bias_ih`` beside ``weight_ih``."""
    paired = isinstance(layer, nn.MultiheadAttention) or name.replace("bias", "weight", 1) in own
    if name.startswith("bias_") and paired:
        return True
    # Pruning keeps the parameter as ``bias_orig``.
    return re.fullmatch(r"(.*_)?bias(es)?_?\d*(_orig)?", name) is not None


def _holds_only_vectors(layer: nn.Module) -> bool:
    own = [p for parameters in _own_parameters(layer).values() for p in parameters]
    if type(layer).__module__.startswith("torch.") or len(own) != len(list(layer.parameters())):
        return False
    return bool(own) and all(
        not nn.parameter.is_lazy(p) and sum(size > 1 for size in p.shape) <= 1 for p in own
    )


@torch.no_grad()
def _ignores_scale(layer: nn.Module, like: Tensor) -> bool:
    if not like.is_floating_point():
        return False
    x = torch.randn(like.shape, generator=torch.Generator().manual_seed(0)).to(like)
    try:
        # A copy, since batch statistics count only in training, and a gain may start at 0.
        trial = copy.deepcopy(layer).train()
        for parameter in trial.parameters():
            parameter.fill_(1.0)
        small, large = trial(2 * x), trial(8 * x)
    except Exception:
        # A normalization takes any numbers, and nothing besides them.
        return False
    if not (isinstance(small, Tensor) and small.shape == x.shape):
        return False
    return bool((small - large).norm() < 0.01 * (small - small.mean()).norm())
