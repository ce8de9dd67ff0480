"""The linear layers that end a user's module, found by intervening on their outputs."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack

import torch
from torch import Tensor, nn


def output_layers(module: nn.Module, run: Callable[[], Tensor]) -> list[nn.Module]:
    """The linear layers whose outputs add up to ``run()``, if they are free to take any scale.

    ``run`` calls ``module`` on fixed rows, with gradients. With several outputs, the list has the
    one layer behind each. If the module ends otherwise, the list is empty.
    """
    layers, called = [layer for layer in module.modules() if _is_linear(layer)], []

    def run_with(constants: Mapping[nn.Module, float]) -> Tensor:
        """The scores when these layers give these constants."""

        def replace(layer: nn.Module, inputs: object, output: Tensor) -> Tensor:
            called.append(layer)
            return torch.full_like(output, constants[layer]) if layer in constants else output

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(replace, prepend=True))
            return run()

    # Going backwards, a layer that only feeds layers already held constant changes no score.
    ends: list[nn.Module] = []
    score = held = run_with({})
    for layer in dict.fromkeys(reversed(called)):
        if not torch.equal(trial := run_with(dict.fromkeys([*ends, layer], 0.375)), held):
            ends, held = [*ends, layer], trial
    # Nothing else may reach the scores, not even a path whose weights start at zero.
    if held.requires_grad:
        return []
    feeds = []
    for layer in ends:
        # The large values show any clamp or activation after the layer.
        large = min(torch.finfo(next(layer.parameters()).dtype).max, 2.0**60)
        zeros = dict.fromkeys(ends, 0.0)
        gains = torch.cat([run_with(zeros | {layer: c}) / c for c in (0.375, large, -large)])
        gain, *others = gains.detach().reshape(len(gains), -1).unique(dim=0)
        if others or not set(gain.abs().tolist()) <= {0.0, 1.0}:
            return []
        feeds.append(gain != 0)
    if not ends or not _scales_with(ends, run, score):
        return []
    if len(feeds[0]) == 1:
        return ends
    counts, places = torch.stack(feeds).sum(0), torch.stack(feeds).long().argmax(0)
    return [ends[place] for place in places] if (counts == 1).all() else []


def _is_linear(layer: nn.Module) -> bool:
    """An embedding is a linear layer without a bias, on dummies."""
    embeds = type(layer).forward is nn.Embedding.forward and layer.max_norm is None
    return embeds or type(layer).forward is nn.Linear.forward


def _scales_with(layers: list[nn.Module], run: Callable[[], Tensor], score: Tensor) -> bool:
    """Whether doubling their parameters doubles ``score``, which fails for tied weights."""
    found = [getattr(layer, name, None) for layer in layers for name in ("weight", "bias")]
    original = {tensor: tensor.data for tensor in found if tensor is not None}
    if not all(isinstance(tensor, nn.Parameter) and tensor.requires_grad for tensor in original):
        return False
    with ExitStack() as restore:
        for tensor, data in original.items():
            restore.callback(setattr, tensor, "data", data)
            tensor.data = 2 * data
        return torch.allclose(run(), 2 * score, rtol=1e-3)
