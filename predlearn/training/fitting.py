"""Solving objectives by training: which go together, and what comes of each."""

import time
from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import nullcontext
from itertools import accumulate, pairwise

import numpy as np
import torch

from predlearn.devices import choose_device
from predlearn.hypotheses.stacks import hand_back
from predlearn.linalg.threads import single_threaded
from predlearn.objective import Objective
from predlearn.solving import Result, Solved
from predlearn.training.blending import add_linear_part, wants_linear_part
from predlearn.training.growth import can_grow, grow
from predlearn.training.jobs import Job, make_job
from predlearn.training.outcome import Outcome
from predlearn.training.session import run
from predlearn.training.settings import Settings
from predlearn.training.stacked import StackedERM

#: Entries of one stacked batch. On a CPU, larger ones fall out of the cache.
_BATCH_ENTRIES = {"cpu": 2**20, "cuda": 2**26}
_DATA_ENTRIES = 2**28
#: Below this many products in a job's step, further threads only get in each other's way.
_THREADED_WORK = 2**26
#: Below this many products in all, starting CUDA takes longer than the CPU's whole fit.
_GPU_WORK = 2**33
#: A training risk that grows by this factor has diverged, though it is still finite.
_BLOWN_UP = 100


def train(objectives: Sequence[Objective], settings: Settings, device: str) -> list[Solved]:
    """Train each objective's hypothesis. The fits that go on to a further round do so together."""
    with single_threaded():
        fits = [_fit(objective, settings) for objective in objectives]
        waiting = {next(fit): fit for fit in fits}
    solved = {}
    while waiting:
        jobs, waiting = waiting, {}
        for job, outcome in _train_jobs(list(jobs), settings, device):
            try:
                with single_threaded():
                    waiting[jobs[job].send(outcome)] = jobs[job]
            except StopIteration as end:
                solved[jobs[job]] = end.value
    return [solved[fit] for fit in fits]


def _fit(objective: Objective, settings: Settings) -> Generator[Job, Outcome, Solved]:
    """One fit: it yields each job that it needs trained, and is sent the outcome."""
    job = make_job(objective, settings)
    outcome = (yield from grow(job)) if can_grow(job) else (yield job)
    hypothesis, chosen, notes = outcome.hypothesis, outcome.chosen, job.notes()
    started = time.perf_counter()
    if outcome.status != "diverged" and wants_linear_part(outcome):
        chosen = chosen | {"linear_share": add_linear_part(outcome)}
    value = outcome.job.objective.value(hypothesis)
    status, risks = outcome.status if np.isfinite(value) else "diverged", outcome.history["train"]
    if job.plan.as_named and risks and risks[-1] > _BLOWN_UP * abs(risks[0]):
        notes.append(f"The training risk rose from {risks[0]:.3g} to {risks[-1]:.3g}; lower lr.")
    seconds = outcome.seconds + time.perf_counter() - started
    result = Result(
        "lightning", status, value, outcome.steps, seconds, notes=notes, history=outcome.history,
        chosen=chosen,
    )  # fmt: skip
    return Solved(hypothesis, result)


def _train_jobs(jobs: list[Job], settings: Settings, device: str) -> Iterator[tuple[Job, Outcome]]:
    # Lightning takes a count of any devices, but indices such as [0], and -1, of GPUs alone.
    devices = str(settings.trainer_arguments.get("devices", "auto"))
    names_gpus = not (devices == "auto" or devices.isdecimal())
    work = sum(_work(job) * job.plan.epochs * job.plan.steps for job in jobs)
    place = choose_device(device, names_gpus or work >= _GPU_WORK)
    for stack in _stacks(jobs, place, not settings.watched):
        with nullcontext() if _work(stack[0]) >= _THREADED_WORK else single_threaded():
            outcomes = _train_stack(stack, settings, place)
        yield from zip(stack, outcomes, strict=True)


def _work(job: Job) -> int:
    """About how many products one step of this job takes."""
    weights = job.stack.dense_weights()
    places = job.objective.features.x.shape[2:].numel() if job.stack.kind() is None else 1
    return job.plan.batch_size * weights * max(1, places // 16)


def _stacks(jobs: list[Job], device: torch.device, stackable: bool) -> list[list[Job]]:
    """The jobs, in lists of one kind and of bounded size."""
    stacks: list[list[Job]] = []
    filling: dict[Hashable, list[Job]] = {}
    for job in jobs:
        kind = (job.kind() if stackable else None) or job
        batch = job.stack.members * job.plan.batch_size * max(job.width, 64)
        data = max(1, job.width * len(job.objective.y))
        room = min(_BATCH_ENTRIES[device.type] // batch, _DATA_ENTRIES // data)
        if kind not in filling or len(filling[kind]) >= room:
            filling[kind] = []
            stacks.append(filling[kind])
        filling[kind].append(job)
    return stacks


def _train_stack(jobs: list[Job], settings: Settings, device: torch.device) -> list[Outcome]:
    start = time.perf_counter()
    module = StackedERM(jobs, settings)
    run(module, jobs, settings, device)
    stack, tracker = module.hypothesis.cpu(), module.tracker.cpu()
    tracker.restore(stack)
    stack.zero_grad()
    hand_back(stack, [job.stack for job in jobs])
    seconds = (time.perf_counter() - start) / len(jobs)
    ends = accumulate((job.stack.members for job in jobs), initial=0)
    places = zip(jobs, pairwise(ends), strict=True)
    return [Outcome.of(job, tracker, slice(*members), seconds) for job, members in places]
