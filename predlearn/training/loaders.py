"""Reading a user's ``DataLoader``."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from predlearn.errors import InputError
from predlearn.hypotheses.base import seeded
from predlearn.training.internals import training_loader

#: Sizes and scales are learned from the first rows, up to either of these.
_SAMPLE_ROWS = 100_000
_SAMPLE_ENTRIES = 2**25


def unpack(batch: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The features (n, ...), targets (n,) or (n, t) and float64 weights (n,) of a batch."""
    if not isinstance(batch, list | tuple) or len(batch) not in (2, 3):
        raise InputError(f"A batch must be (x, y) or (x, y, weight), not {type(batch).__name__}.")
    x, y = torch.as_tensor(batch[0]), torch.as_tensor(batch[1])
    given = len(batch) == 3 and batch[2] is not None
    weight = torch.as_tensor(batch[2]) if given else torch.ones(len(x), device=x.device)
    if y.shape[:1] != x.shape[:1] or y.squeeze().ndim > 2 or weight.numel() != len(x):
        raise InputError(
            f"A batch of {len(x)} rows needs targets and a weight for each, but they have the "
            f"shapes {tuple(y.shape)} and {tuple(weight.shape)}."
        )
    if given and (weight < 0).any():
        raise InputError("A batch has a negative weight.")
    y = y.reshape(len(x), -1).squeeze(1)
    return x.unsqueeze(1) if x.ndim == 1 else x, y, weight.flatten().double()


def first_rows(trainer: Trainer) -> tuple[Tensor, Tensor, Tensor]:
    """The start of the training data: the same rows in every process."""
    loader = training_loader(trainer)
    if isinstance(loader, Iterator):
        raise InputError("An iterator can be read only once: call ERMModule.build(x, y) first.")
    sampler = getattr(loader, "sampler", None)
    if isinstance(sampler, DistributedSampler) and loader.batch_size:
        # A shard's scales would depend on the number of shards.
        loader = DataLoader(
            loader.dataset, loader.batch_size, sampler.shuffle, collate_fn=loader.collate_fn
        )
    batches, rows, entries = [], 0, 0
    with seeded(0):
        for batch in loader or []:
            batches.append(unpack(batch))
            rows, entries = rows + len(batches[-1][0]), entries + batches[-1][0].numel()
            if rows >= _SAMPLE_ROWS or entries >= _SAMPLE_ENTRIES:
                break
    if not batches:
        raise InputError("The training loader gives no batches.")
    x, y, weight = (torch.cat(parts).cpu() for parts in zip(*batches, strict=True))
    return trainer.strategy.broadcast((x, y, weight))


def without_repeats(weight: Tensor, loader: Any, batch_number: int) -> Tensor:
    """``weight``, with 0 for a row that a sampler repeats to give all processes as many."""
    sampler = getattr(loader, "sampler", None)
    if not isinstance(sampler, DistributedSampler) or not loader.batch_size:
        return weight
    own = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))  # type: ignore[arg-type]
    position = torch.arange(len(weight), device=weight.device) + batch_number * loader.batch_size
    return weight * (position < own)
