"""Getting a study's fits done: here, in worker processes, or on a SLURM cluster."""

import os
import signal
import threading
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from predlearn.errors import InputError
from predlearn.studies.config import SLURM_WORDS
from predlearn.studies.contenders import Contender
from predlearn.studies.fitting import Setup, run_fits
from predlearn.studies.folder import RunFolder
from predlearn.studies.records import ALL_ROWS, Record

#: Splits that are trained side by side, and so are lost together when a run is killed.
STACKED_SPLITS = 5
#: Past this many entries of X a step is bound by arithmetic, and stacking only costs memory.
STACKED_ENTRIES = 10_000_000


@dataclass(frozen=True)
class Batch:
    """Fits that are made together."""

    contender: Contender
    splits: list[int]


def pending_batches(setup: Setup, contenders: list[Contender], done: list[Record]) -> list[Batch]:
    """The work that is left. What goes together follows from the model and the splits alone."""
    finished = {(record.model, record.split) for record in done}
    count, batches = len(setup.splits), []
    for contender in contenders:
        stacks = contender.stacks and setup.sample.X.size <= STACKED_ENTRIES
        parts = np.array_split(np.arange(count), -(-count // STACKED_SPLITS) if stacks else count)
        refit = [[ALL_ROWS]] if setup.kept == ALL_ROWS and contender is not contenders[-1] else []
        for turn, part in enumerate([*(part.tolist() for part in parts), *refit]):
            if left := [split for split in part if (contender.name, split) not in finished]:
                batches.append((turn, not stacks, Batch(contender, left)))
    # Every model has an early turn, so that the time left is soon known; slow ones go first.
    return [batch for *_, batch in sorted(batches, key=lambda entry: entry[:2])]


def run_batch(setup: Setup, batch: Batch, folder: RunFolder | None) -> list[Record]:
    """Make the fits, and keep them in ``folder``."""
    records = run_fits(setup, batch.contender, batch.splits)
    if folder is not None:
        folder.store(records)
    return records


def run_locally(
    setup: Setup, batches: Sequence[Batch], folder: RunFolder | None, jobs: int
) -> Generator[list[Record], None, None]:
    """The records of each batch, as it finishes."""
    if jobs == 1 or len(batches) < 2:
        return (run_batch(setup, batch, folder) for batch in batches)
    from joblib import Parallel, delayed, parallel_config

    # Workers keep this process's number of threads, on which rounding may depend.
    threads = torch.get_num_threads()
    with parallel_config("loky", inner_max_num_threads=threads):
        workers = Parallel(
            jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None,
            initializer=_follow, initargs=(os.getpid(), threads),
        )  # fmt: skip
    return workers(delayed(run_batch)(setup, batch, folder) for batch in batches)


def _follow(parent: int, threads: int) -> None:
    """Make a worker end with its parent, even one that was killed without warning."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    torch.set_num_threads(threads)
    # On Ctrl-C the parent stops the workers; an idle one would print a traceback of its own.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def run_on_cluster(
    setup: Setup, batches: Sequence[Batch], folder: RunFolder, jobs: int, slurm: dict[str, Any]
) -> Generator[list[Record], None, None]:
    """Deal the batches to ``jobs`` cluster jobs, and watch the folder for their records."""
    if not batches:
        return
    seen: set[Path] = set()
    folder.records(seen)
    executor = cluster_executor(folder.path / "cluster", slurm)
    by_model = sorted(batches, key=lambda batch: batch.contender.name)
    shares = [by_model[job::jobs] for job in range(min(jobs, len(batches)))]
    with executor.batch():
        submitted = [executor.submit(_job, setup, s, folder, n) for n, s in enumerate(shares)]
    arrived: set[tuple[str, int]] = set()
    try:
        running = True
        while running:
            time.sleep(0.5)
            running = not all(job.done() for job in submitted)
            records = folder.records(seen)
            arrived |= {(record.model, record.split) for record in records}
            yield records
    finally:
        if running:
            for job in submitted:
                job.cancel(check=False)
    for job, share in zip(submitted, shares, strict=True):
        reason = f"Cluster job {job.job_id} ended before this fit; see {job.paths.stderr}."
        yield [
            Record(batch.contender.name, split, error=reason)
            for batch in share
            for split in batch.splits
            if (batch.contender.name, split) not in arrived
        ]


def cluster_executor(logs: Path, slurm: dict[str, Any]) -> Any:
    """submitit's executor for these settings. It never falls back to this machine unasked."""
    try:
        import submitit
    except ImportError:
        raise InputError(
            "SLURM needs submitit: install predlearn with its slurm extra, or pip install submitit."
        ) from None
    kind = slurm.get("executor", "slurm")
    try:
        executor = submitit.AutoExecutor(logs, cluster=kind)
    except RuntimeError as error:
        raise InputError(f"SLURM is not available on this machine: {error}") from error
    settings = {
        "timeout_min": slurm["minutes"],
        "cpus_per_task": slurm.get("cpus"),
        "gpus_per_node": slurm.get("gpus"),
        "mem_gb": slurm.get("memory_gb"),
        **{f"slurm_{key}": slurm.get(key) for key in SLURM_WORDS},
    }
    executor.update_parameters(name="predlearn", **{k: v for k, v in settings.items() if v})
    return executor


def _job(setup: Setup, batches: Sequence[Batch], folder: RunFolder, number: int) -> None:
    with folder.locked(f".lock-{number}"):
        for batch in batches:
            run_batch(setup, batch, folder)
