"""The trainer's own callbacks, neither of which needs to see every step."""

import time
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from rich.console import Console
from rich.progress import Progress

from predlearn.fingerprint import describe, digest, has_own_code, state_of
from predlearn.process import in_main_thread
from predlearn.training.jobs import Job
from predlearn.training.probing import PROBE_ROWS, alike, needs_probe, probe
from predlearn.training.settings import Settings
from predlearn.training.stacked import StackedERM

_QUIET_SECONDS = 2.0
#: Saving takes at most about this share of the time.
_SAVING_SHARE = 0.05
#: The arguments of ``Trainer`` that change what is learned. The others may differ on resuming.
_LEARNING = [
    "accumulate_grad_batches", "gradient_clip_algorithm", "gradient_clip_val",
    "limit_train_batches", "max_steps", "min_epochs", "min_steps", "overfit_batches", "precision",
    "sync_batchnorm",
]  # fmt: skip


class LateProgress(Callback):
    """A progress bar on standard error, once a fit has shown itself to be long."""

    bar: Progress | None = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.start = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *arguments: Any) -> None:
        if time.monotonic() - self.start < _QUIET_SECONDS or not trainer.is_global_zero:
            return
        if self.bar is None:
            self.bar = Progress(
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=in_main_thread(),
            )
            self.task = self.bar.add_task("Training", total=module.plan.epochs * module.plan.steps)
            self.bar.start()
        self.bar.update(self.task, completed=module.step_number())

    def on_train_end(self, *arguments: Any) -> None:
        if self.bar is not None:
            self.bar.stop()

    def on_exception(self, *arguments: Any) -> None:
        self.on_train_end()


class Resumable(Callback):
    """Writes a checkpoint at the ends of epochs, in a file that is named after the fit.

    The name is a digest of the data, the starting weights and the ``settings``, so that the folds
    of a study can share a folder. The file also holds the ``behaviour`` of the user's components,
    and a digest of the user's callbacks among the ``others``.
    """

    def __init__(
        self, module: StackedERM, jobs: list[Job], settings: Settings, others: Any
    ) -> None:
        rows = module.rows
        state = [v for v in module.state_dict().values() if isinstance(v, torch.Tensor)]
        data = [rows.x, rows.y, rows.weight, rows.held, rows.seeds, *jobs[0].further_data()]
        if rows.whole_batch is not None:
            data += [rows.whole_batch.y, rows.whole_batch.values, rows.whole_batch.levels]
        described, self.behaviour = _identity(jobs, settings)
        name = digest([data, state, repr(module.plan), described])
        self.path = Path(str(settings.checkpoint)).expanduser().resolve() / f"{name[:20]}.ckpt"
        self.due, self.finished = 0.0, False
        users = [callback for callback in others if not isinstance(callback, LateProgress)]
        # Lightning gives each callback the logging methods of the last module that it saw.
        held = [[type(c), vars(c) | {"log": None, "log_dict": None}] for c in users]
        self.callbacks = digest(held) if held else None

    def state_dict(self) -> dict[str, Any]:
        return {"behaviour": self.behaviour, "callbacks": self.callbacks, "finished": self.finished}

    def can_resume(self) -> bool:
        """Whether there is a checkpoint of this very fit. Callbacks may change until it ends."""
        if not self.path.exists():
            return False
        states = torch.load(self.path, "cpu", weights_only=True, mmap=True)["callbacks"]
        stored = states.get(self.state_key, {})
        if stored.get("finished") and stored["callbacks"] != self.callbacks:
            return False
        return alike(stored.get("behaviour", []), self.behaviour)

    def after_tracking(self, trainer: Trainer) -> None:
        """Save, once the module has finished its own work on this epoch."""
        start = time.monotonic()
        last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if not trainer.strategy.broadcast(last or start >= self.due):
            return
        self.finished = bool(last)
        unfinished = self.path.with_suffix(".partial")
        trainer.save_checkpoint(unfinished, weights_only=False)
        if trainer.is_global_zero:
            unfinished.replace(self.path)
        self.due = start + (time.monotonic() - start) / _SAVING_SHARE


def _identity(jobs: list[Job], settings: Settings) -> tuple[Any, list[float]]:
    """What decides these fits besides rows, starting weights and plan; and a probe of user code."""
    objectives = [job.objective for job in jobs]
    optimizer, schedule = settings.optimizer, settings.schedule
    trainer = {key: value for key, value in settings.trainer_arguments.items() if key in _LEARNING}
    parts = [[(o.template, o.loss, o.penalty) for o in objectives], optimizer, schedule, trainer]
    described, generators, behaviour = describe(parts), state_of(parts).generators, []
    for objective in objectives:
        if needs_probe(objective.template, objective.loss, objective.penalty, optimizer, schedule):
            rows = np.arange(0, len(objective.y), -(-len(objective.y) // PROBE_ROWS))
            build = partial(objective.on_rows, rows, objective.penalty)
            behaviour += probe(build, optimizer, generators, schedule)
    if has_own_code(parts):
        described.append(state_of(parts).digest or uuid.uuid4().hex)
    return described, behaviour
