"""Solving objectives by training: which go together, and what comes of each."""

import time
from collections.abc import Hashable, Sequence
from contextlib import nullcontext

import numpy as np
import torch

from predlearn.devices import choose_device
from predlearn.hypotheses.stacks import hand_back
from predlearn.linalg.threads import single_threaded
from predlearn.objective import Objective
from predlearn.solving import Result, Solved
from predlearn.training.jobs import Job, make_job
from predlearn.training.session import run
from predlearn.training.settings import Settings
from predlearn.training.stacked import StackedERM
from predlearn.training.tracking import Tracker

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
    """Train each objective's hypothesis."""
    with single_threaded():
        jobs = [make_job(objective, settings) for objective in objectives]
    # Lightning takes a count of any devices, but indices such as [0], and -1, of GPUs alone.
    devices = str(settings.trainer_arguments.get("devices", "auto"))
    names_gpus = not (devices == "auto" or devices.isdecimal())
    work = sum(_work(job) * job.plan.epochs * job.plan.steps for job in jobs)
    place = choose_device(device, names_gpus or work >= _GPU_WORK)
    results: dict[Job, Solved] = {}
    for stack in _stacks(jobs, place, not settings.watched):
        with nullcontext() if _work(stack[0]) >= _THREADED_WORK else single_threaded():
            results.update(zip(stack, _train_stack(stack, settings, place), strict=True))
    return [results[job] for job in jobs]


def _work(job: Job) -> int:
    """About how many products one step of this job takes."""
    weights = sum(parameter.numel() for parameter in job.stack.parameters())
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


def _train_stack(jobs: list[Job], settings: Settings, device: torch.device) -> list[Solved]:
    start = time.perf_counter()
    module = StackedERM(jobs, settings)
    run(module, jobs, settings, device)
    stack, tracker = module.hypothesis.cpu(), module.tracker.cpu()
    tracker.restore(stack)
    stack.zero_grad()
    hand_back(stack, [job.stack for job in jobs])
    seconds, results, first = (time.perf_counter() - start) / len(jobs), [], 0
    for job in jobs:
        hypothesis = job.finish()
        members = slice(first, first + job.stack.members)
        value = job.objective.value(hypothesis)
        result = _result(job, value, tracker, members, seconds)
        results.append(Solved(hypothesis, result))
        first = members.stop
    return results


def _result(job: Job, value: float, tracker: Tracker, members: slice, seconds: float) -> Result:
    plan, counted = job.plan, tracker.epochs[members]
    epochs = int(counted.max())
    # A member that finished early stays at its last value, whatever it did afterwards.
    rows = torch.arange(epochs).unsqueeze(1).minimum(counted - 1)
    curves = {"train": tracker.train_curve}
    if plan.validates:
        curves["validation"] = tracker.validation_curve
    history = {"step": [float(plan.steps * (epoch + 1)) for epoch in range(epochs)]}
    history |= {name: c[:, members].gather(0, rows).mean(1).tolist() for name, c in curves.items()}
    status = job.status
    went_back = plan.validates and bool((tracker.best_epoch[members] < epochs - 1).any())
    if status == "budget" and (went_back or epochs < plan.epochs):
        status = "early_stopped"
    if tracker.diverged[members].any() or not np.isfinite(value):
        status = "diverged"
    steps, notes, risks = epochs * plan.steps, job.notes(), history["train"]
    if plan.as_named and risks and risks[-1] > _BLOWN_UP * abs(risks[0]):
        notes.append(f"The training risk rose from {risks[0]:.3g} to {risks[-1]:.3g}; lower lr.")
    return Result("lightning", status, value, steps, seconds, notes=notes, history=history)
