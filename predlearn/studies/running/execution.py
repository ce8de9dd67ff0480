"""Getting a study's fits done: here, in worker processes, or on a SLURM cluster."""

import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing import current_process
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from predlearn.data.spilling import release
from predlearn.errors import InputError
from predlearn.files import with_files_read
from predlearn.process import in_turn
from predlearn.studies.planning.config import SLURM_WORDS
from predlearn.studies.planning.effort import Planned
from predlearn.studies.records import ALL_ROWS, Record
from predlearn.studies.running.fitting import Setup, run_fits
from predlearn.studies.running.folder import RunFolder
from predlearn.studies.running.progress import tracked

#: Splits that are trained side by side, and so are lost together when a run is killed.
STACKED_SPLITS = 5
#: Past this many entries of X a step is bound by arithmetic, and stacking only costs memory.
STACKED_ENTRIES = 10_000_000
#: Seconds that a network file system gets to show an ended job's fits. submitit allows as many.
FILE_DELAY = 15.0
#: Seconds between questions to SLURM about a job that is held up.
HELD_INTERVAL = 10.0
#: States from which a job goes on, and which submitit takes for its end.
_HELD = {
    "SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING", "STAGE_OUT", "REQUEUE_HOLD",
    "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT",
}  # fmt: skip


class Batch(NamedTuple):
    """Fits that are made together."""

    contender: Planned
    splits: list[int]


def run_pending(
    setup: Setup, folder: RunFolder | None, jobs: int, slurm: Any, progress: bool | None
) -> list[Record]:
    """Make the fits that ``folder`` lacks. The result has the records of all, old and new."""
    records = [] if folder is None else folder.records()
    batches, baseline = pending_batches(setup, records), setup.contenders[-1].name
    # A worker is sent only the model of its batch.
    setup = replace(setup, contenders=[])
    if slurm is None or folder is None:
        arrivals = in_workers(partial(run_batch, setup, folder=folder), batches, jobs)
    else:
        arrivals = run_on_cluster(setup, batches, folder, jobs, slurm)
    left = Counter(batch.contender.name for batch in batches for _ in batch.splits)
    # Closing stops the workers, which must not outlive this run's hold on the folder.
    with closing(arrivals):
        records += tracked(arrivals, left, jobs, progress)
    release(setup.sample.X)
    real = [record for record in records if record.model != baseline]
    if all(record.mistake for record in real):
        if folder is not None:
            folder.discard()
        first = min(real, key=lambda record: record.split)
        raise InputError(f"Model {first.model!r}: {first.error}")
    return records


def pending_batches(setup: Setup, done: list[Record]) -> list[Batch]:
    """The work that is left. What goes together follows from the model and the splits alone."""
    finished = {(record.model, record.split) for record in done}
    count, baseline, batches = len(setup.splits), setup.contenders[-1], []
    for contender in setup.contenders:
        stacks = contender.stacks and setup.sample.X.size <= STACKED_ENTRIES
        parts = np.array_split(np.arange(count), -(-count // STACKED_SPLITS) if stacks else count)
        refit = [[ALL_ROWS]] if setup.kept == ALL_ROWS and contender is not baseline else []
        for turn, part in enumerate([*(part.tolist() for part in parts), *refit]):
            if left := [split for split in part if (contender.name, split) not in finished]:
                batches.append((turn, not stacks, Batch(contender, left)))
    # Every model has an early turn, so that the time left is soon known; slow ones go first.
    return [batch for *_, batch in sorted(batches, key=lambda entry: entry[:2])]


def run_batch(setup: Setup, batch: Batch, folder: RunFolder | None) -> list[Record]:
    """Make the fits, and keep them in ``folder``."""
    release(setup.sample.X)
    work = partial(run_fits, setup, batch.contender, batch.splits)
    if folder is None:
        return work()
    provenance = setup.provenances[batch.contender.name]
    reads = provenance.own_code or setup.scoring.own is not None
    records, files = with_files_read(work) if reads else (work(), {})
    for record in records if provenance.note else []:
        record.notes.append(provenance.note)
    release(setup.sample.X)
    folder.store(records, provenance.to_json(files))
    return records


def in_workers[Task, Outcome](
    work: Callable[[Task], Outcome], tasks: Sequence[Task], jobs: int
) -> Generator[Outcome, None, None]:
    """What ``work`` gives for each task, as it finishes. A single job runs in this process."""
    if jobs == 1 or len(tasks) < 2:
        return (work(task) for task in tasks)
    from joblib import Parallel, delayed, parallel_config

    # Workers keep this process's number of threads, on which rounding may depend.
    threads = torch.get_num_threads()
    with parallel_config("loky", inner_max_num_threads=threads):
        workers = Parallel(
            jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None,
            initializer=_start_worker, initargs=(os.getpid(), threads),
        )  # fmt: skip
    return workers(delayed(work)(task) for task in tasks)


def _start_worker(parent: int, threads: int) -> None:
    """Give a worker its threads and its GPU, and make it end with its parent, even a killed one."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    torch.set_num_threads(threads)
    if (gpus := torch.cuda.device_count()) > 1:
        # loky numbers its workers in turn, as in LokyProcess-3. "cuda" and "auto" mean the current
        # device. A card that cannot be used is for the fit that asks for it to report.
        with suppress(RuntimeError):
            torch.cuda.set_device((int(current_process().name.rpartition("-")[2]) - 1) % gpus)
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
    with _outside_any_job(), executor.batch():
        submitted = [executor.submit(_job, setup, s, folder, n) for n, s in enumerate(shares)]
    missing = {(batch.contender.name, split) for batch in batches for split in batch.splits}
    running, waited, asked = True, 0.0, time.monotonic()
    try:
        while running or (missing and waited < FILE_DELAY):
            time.sleep(0.5)
            ended = [job for job in submitted if job.done()]
            held = [j for j in ended if j.state in _HELD and not j.paths.result_pickle.exists()]
            running = len(ended) < len(submitted) or bool(held)
            if held and time.monotonic() - asked > HELD_INTERVAL:
                # submitit never asks again about a job that it took for ended.
                held[0].watcher.clear()
                asked = time.monotonic()
            # Listings that cannot be refreshed get twice the time.
            step = 0.5 if folder.refresh() else 0.25
            waited = 0.0 if running else waited + step
            records = folder.records(seen)
            missing -= {(record.model, record.split) for record in records}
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
            if (batch.contender.name, split) in missing
        ]


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Jobs that are submitted from a job must not inherit its resources and its rank."""
    from submitit.helpers import clean_env

    with in_turn():
        # sbatch itself needs this one to find the cluster.
        kept = {name: value for name, value in os.environ.items() if name == "SLURM_CONF"}
        with clean_env():
            os.environ.update(kept)
            yield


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
        # The signal ends the job, and submitit's 90 seconds would leave a short one no time.
        "slurm_signal_delay_s": min(90, 5 * slurm["minutes"]),
        "cpus_per_task": slurm.get("cpus"),
        "gpus_per_node": slurm.get("gpus"),
        "mem_gb": slurm.get("memory_gb"),
        **{f"slurm_{key}": slurm.get(key) for key in SLURM_WORDS},
    }
    executor.update_parameters(name="predlearn", **{k: v for k, v in settings.items() if v})
    return executor


def _job(setup: Setup, batches: Sequence[Batch], folder: RunFolder, number: int) -> None:
    with folder.locked(f".lock-{number}"):
        # A job that was preempted starts again from here.
        folder.refresh()
        done = {(record.model, record.split) for record in folder.records() if not record.error}
        for batch in batches:
            if left := [s for s in batch.splits if (batch.contender.name, s) not in done]:
                run_batch(setup, Batch(batch.contender, left), folder)
