"""What a user may set of a training run. Importing this does not import Lightning."""

import os
from collections.abc import Mapping
from typing import Any

from predlearn.components import construct, own_call
from predlearn.errors import InputError, check_flag, check_integer, check_keys, check_number
from predlearn.training.optimizers import (
    OptimizerSpec,
    ScheduleSpec,
    check_optimizer,
    check_schedule,
    name_and_arguments,
)

_FLOAT64 = ("64", "64-true")
_FLOAT32 = ("32", "32-true")
_LIMITS = {
    "max_epochs", "min_epochs", "max_steps", "min_steps", "max_time", "limit_train_batches",
    "overfit_batches", "fast_dev_run",
}  # fmt: skip


class Settings:
    """The checked arguments of ``solvers.Lightning``, which documents them."""

    def __init__(
        self,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        optimizer: OptimizerSpec | None = None,
        schedule: ScheduleSpec | None = None,
        callbacks: Any = None,
        logger: Any = None,
        trainer: Mapping[str, Any] | None = None,
        validation: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool = True,
        stream: bool | None = None,
        cuda_graphs: bool = True,
    ) -> None:
        self.epochs = None if epochs is None else check_integer("epochs", epochs)
        self.batch_size = None if batch_size is None else check_integer("batch_size", batch_size)
        self.lr = None if lr is None else check_number("lr", lr)
        self.optimizer, self.schedule = check_optimizer(optimizer), check_schedule(schedule)
        self.callbacks, self.logger = _made_callbacks(callbacks), _checked_logger(logger)
        self.trainer = _checked_trainer(trainer, epochs)
        if validation is not None:
            validation = check_number("validation", validation, zero=True, below=0.51)
        self.validation = validation
        if not isinstance(checkpoint, str | os.PathLike | None):
            raise InputError(f"checkpoint must be the path of a folder, not {checkpoint!r}.")
        self.checkpoint = None if checkpoint is None else os.fspath(checkpoint)
        self.progress = check_flag("progress", progress)
        self.stream = None if stream is None else check_flag("stream", stream)
        self.cuda_graphs = check_flag("cuda_graphs", cuda_graphs)

    @property
    def searches(self) -> bool:
        """Whether the optimizer is L-BFGS, which evaluates a batch many times."""
        return name_and_arguments(self.optimizer)[0] == "lbfgs"

    @property
    def trainer_arguments(self) -> dict[str, Any]:
        """A copy of ``trainer``, which is empty if none was given."""
        return dict(self.trainer or {})

    @property
    def counted_epochs(self) -> int | None:
        """The number of passes over the rows, if the user gave one."""
        return self.epochs or self.trainer_arguments.get("max_epochs")

    @property
    def fixes_budget(self) -> bool:
        """Whether the user has said how long to train, or named a schedule of their own."""
        limits = self.trainer_arguments.keys() & _LIMITS
        return bool(self.epochs or limits or self.searches or callable(self.schedule))

    @property
    def in_float64(self) -> bool:
        """Whether networks are to train in float64."""
        return str(self.trainer_arguments.get("precision")) in _FLOAT64

    @property
    def watched(self) -> bool:
        """Whether every step must pass through Lightning's hooks, and each fit train alone."""
        others = self.trainer_arguments
        others.pop("max_epochs", None)
        if str(others.get("precision")) in _FLOAT64 + _FLOAT32:
            del others["precision"]
        own_code = callable(self.optimizer) or callable(self.schedule)
        return bool(self.callbacks or self.logger or others or own_code or self.searches)


def _made_callbacks(callbacks: Any) -> Any:
    """``callbacks``, with a new one in place of each class or ``{class: arguments}``."""
    listed = callbacks if isinstance(callbacks, list | tuple) else [callbacks]
    if not any(calls := list(map(own_call, listed))):
        return callbacks
    from lightning.pytorch import Callback

    pairs = zip(calls, listed, strict=True)
    return [construct(*call, Callback) if call else given for call, given in pairs]


def _checked_logger(logger: Any) -> Any:
    if isinstance(logger, Mapping) and len(logger) == 1:
        check_keys("logger", logger, ["csv", "tensorboard"])
        if all(isinstance(folder, str | os.PathLike) for folder in logger.values()):
            return {kind: os.fspath(folder) for kind, folder in logger.items()}
    if isinstance(logger, str | Mapping):
        raise InputError(
            f"logger must be a Lightning logger, {{csv: folder}} or {{tensorboard: folder}}, "
            f"not {logger!r}."
        )
    return logger


def _checked_trainer(trainer: Any, epochs: int | None) -> dict[str, Any] | None:
    if trainer is None:
        return None
    if not isinstance(trainer, Mapping):
        raise InputError(f"trainer must be {{argument: value}} for a Trainer, not {trainer!r}.")
    if trainer.get("max_epochs") is not None:
        check_integer("max_epochs", trainer["max_epochs"])
        if epochs not in (None, trainer["max_epochs"]):
            raise InputError("epochs and the trainer's max_epochs disagree; give only one.")
    if str(trainer.get("precision")).endswith("16-true"):
        raise InputError("16 bits cannot hold the data's scales; use precision 'bf16-mixed'.")
    return dict(trainer)
