"""The trainer's own callbacks, neither of which needs to see every step."""

import os
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from rich.console import Console
from rich.progress import Progress

from predlearn.fingerprint import digest
from predlearn.process import in_main_thread
from predlearn.training.probing import alike
from predlearn.training.stacked import StackedERM

_QUIET_SECONDS = 2.0
#: Saving takes at most about this share of the time.
_SAVING_SHARE = 0.05


class LateProgress(Callback):
    """A progress bar on standard error, once a fit has shown itself to be long."""

    def __init__(self) -> None:
        self.bar: Progress | None = None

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
    and a digest of the user's ``callbacks``.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        module: StackedERM,
        settings: Any,
        behaviour: list[float],
        callbacks: list[Callback],
    ) -> None:
        rows = module.rows
        state = [v for v in module.state_dict().values() if isinstance(v, torch.Tensor)]
        data = [rows.x, rows.y, rows.weight, rows.held, rows.seeds]
        name = digest([data, state, repr(module.plan), settings])
        self.path = Path(folder).expanduser().resolve() / f"{name[:20]}.ckpt"
        self.due, self.behaviour, self.finished = 0.0, behaviour, False
        # Lightning gives each callback the logging methods of the last module that it saw.
        held = [[type(c), vars(c) | {"log": None, "log_dict": None}] for c in callbacks]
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
        partial = self.path.with_suffix(".partial")
        trainer.save_checkpoint(partial, weights_only=False)
        if trainer.is_global_zero:
            partial.replace(self.path)
        self.due = start + (time.monotonic() - start) / _SAVING_SHARE
