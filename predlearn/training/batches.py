"""The rows of a stack's members, from which batches are cut by index."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from predlearn.hypotheses.stacks import padded_cat
from predlearn.training.jobs import Job

#: The share of a GPU's free memory that the data may take.
_RESIDENT_SHARE = 0.5
_VALIDATION_ENTRIES = 2**21


class Batch(NamedTuple):
    """Inputs and targets (k, n, ...), and weights (k, n) unless they are all the same."""

    x: Tensor
    y: Tensor
    weight: Tensor | None
    #: The rows' positions (k, n), which penalties on the function look up.
    rows: Tensor | None = None


class StackRows:
    """The data of several jobs, end to end, and which of its rows each member uses."""

    def __init__(self, jobs: Sequence[Job], dtype: torch.dtype) -> None:
        first = jobs[0]
        self.plan, self.encode, self.augment = first.plan, first.encode, first.augment
        self.x = _join_inputs([job.inputs(dtype) for job in jobs], first).contiguous()
        parts = [part for job in jobs for part in (job.objective, job.objective.held_out) if part]
        self.y = torch.cat([part.y for part in parts])
        self.weight = torch.cat([part.weight for part in parts])
        #: What penalties on the function see. Such a job trains alone.
        self.whole_batch = first.objective.task.batch if first.terms else None
        self.weighted = any(len(job.objective.weight.unique()) > 1 for job in jobs)
        self.training: list[np.ndarray] = []
        self.seeds: list[tuple[int, int]] = []
        validation, start = [], 0
        for job in jobs:
            for member, (train, held) in zip(job.members, job.splits, strict=True):
                self.training.append(train + start)
                validation.append(held + start)
                self.seeds.append((job.objective.task.seed, member))
            held_out = job.objective.held_out
            start += len(job.objective.y) + (0 if held_out is None else len(held_out.y))
        self.mean_weight = torch.stack([self.weight[rows].mean() for rows in self.training])
        longest = max(map(len, validation))
        self.held = torch.from_numpy(np.stack([np.resize(rows, longest) for rows in validation]))
        self.counted = torch.arange(longest) < torch.tensor([[len(rows)] for rows in validation])
        self.whole = all(len(rows) == self.plan.batch_size for rows in self.training)
        self.device, self.streamed = self.x.device, False
        self.rank, self.processes = 0, 1
        self._every_row: Batch | None = None

    def place(self, device: torch.device, stream: bool | None, rank: int, processes: int) -> None:
        """Move the data to ``device``; or, if it is too large, leave it to be streamed there."""
        if stream is None and device.type == "cuda":
            stream = self.x.nbytes > _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
        self.device, self.streamed = device, bool(stream)
        self.rank, self.processes = rank, processes
        self.mean_weight, self.counted = self.mean_weight.to(device), self.counted.to(device)
        if isinstance(self.encode, nn.Module):
            self.encode.to(device)
        if not self.streamed:
            self.x, self.y = self.x.to(device), self.y.to(device)
            self.weight, self.held = self.weight.to(device), self.held.to(device)
            if self.whole_batch is not None:
                tensors = {n: t for n, t in vars(self.whole_batch).items() if isinstance(t, Tensor)}
                moved: dict[str, Any] = {name: t.to(device) for name, t in tensors.items()}
                self.whole_batch = replace(self.whole_batch, **moved)

    def order(self, epoch: int) -> Tensor:
        """This process's rows (steps, k, n) for each step. They depend on seed and epoch alone."""
        steps, size = self.plan.steps, self.plan.batch_size
        if self.whole:
            order = torch.from_numpy(np.stack(self.training)).expand(steps, -1, -1)
        else:
            draws = [
                _shuffled(rows, steps * size, np.random.default_rng([*seed, epoch]))
                for rows, seed in zip(self.training, self.seeds, strict=True)
            ]
            order = torch.from_numpy(np.stack([d.reshape(steps, size) for d in draws], axis=1))
        return order[..., self.rank :: self.processes].to(self.x.device)

    def training_batch(self, index: Tensor) -> Batch:
        """The batch for rows (k, n) of ``order``."""
        batch = self._every_row or self._take(index, self.weighted)
        if self.whole:
            self._every_row = batch
        if self.augment is None:
            return batch
        return batch._replace(x=self.augment(batch.x[0]).unsqueeze(0))

    def share(self, batch: Batch) -> Tensor | float | None:
        """Each member's weight in ``batch``, relative to an average batch's; None if it is 1."""
        if batch.weight is None and self.processes == 1:
            return None
        rows = batch.y.shape[1] if batch.weight is None else batch.weight.sum(1) / self.mean_weight
        return rows * self.processes / self.plan.batch_size

    def validation_batches(self) -> Iterator[Batch]:
        """This process's share of the validation rows. Those that only fill up have weight 0."""
        share = slice(self.rank, None, self.processes)
        held, counted = self.held[:, share], self.counted[:, share]
        size = max(self.plan.batch_size, _VALIDATION_ENTRIES // (len(held) * self.x[0].numel()))
        for start in range(0, held.shape[1], size):
            x, y, weight, _ = self._take(held[:, start : start + size], True)
            assert weight is not None
            yield Batch(x, y, weight * counted[:, start : start + size])

    def _take(self, index: Tensor, weighted: bool) -> Batch:
        flat, shape = index.flatten(), tuple(index.shape)

        def pick(values: Tensor) -> Tensor:
            picked = values.index_select(0, flat)
            if self.streamed and self.device.type == "cuda":
                # From pinned memory the copy overlaps with the step that is still running.
                picked = picked.pin_memory().to(self.device, non_blocking=True)
            return picked

        def by_member(values: Tensor) -> Tensor:
            return torch.unflatten(pick(values), 0, shape)

        x = self.encode(pick(self.x)).unflatten(0, shape) if self.encode else by_member(self.x)
        return Batch(x, by_member(self.y), by_member(self.weight) if weighted else None, index)


def _join_inputs(inputs: list[Tensor], job: Job) -> Tensor:
    """All rows, with the padding before the columns that hold rows of an embedding."""
    if len(inputs) == 1 or not job.embedded:
        return padded_cat(inputs)
    dense = padded_cat([x[:, : -job.embedded] for x in inputs])
    return torch.cat([dense, torch.cat([x[:, -job.embedded :] for x in inputs])], dim=1)


def _shuffled(rows: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """The first ``count`` of an endless series of permutations of ``rows``."""
    passes = np.tile(rows, (-(-count // len(rows)), 1))
    return random.permuted(passes, axis=1, out=passes).ravel()[:count]
