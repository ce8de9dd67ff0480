"""The solver that takes every objective: gradient descent in a Lightning ``Trainer``."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from predlearn.errors import InputError, check_flag, check_integer, check_keys, check_number
from predlearn.importing import import_quickly
from predlearn.objective import Objective
from predlearn.process import filters_kept
from predlearn.solving import Solved, Solver
from predlearn.training.optimizers import OptimizerSpec, check_optimizer

_FLOAT64 = ("64", "64-true")
_FLOAT32 = ("32", "32-true")


class Lightning(Solver):
    """Trains many objectives at once. Whatever is None follows from the hypothesis and the data.

    ``optimizer`` is a name, or is called as ``optimizer(parameters, lr=lr)``. ``logger`` is a
    Lightning logger, ``{"csv": folder}`` or ``{"tensorboard": folder}``. ``trainer`` holds further
    arguments of ``Trainer``. ``validation`` is the share of rows held out for early stopping.
    With a ``checkpoint`` folder, a fit that was cut short resumes when it is run again.
    ``stream`` keeps the data off the GPU, which by default happens if it would not fit.
    """

    name = "lightning"
    stacks = True

    def __init__(
        self,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        optimizer: OptimizerSpec | None = None,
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
        self.optimizer = check_optimizer(optimizer)
        self.callbacks, self.logger = callbacks, _checked_logger(logger)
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

    def counted_epochs(self) -> int | None:
        """The number of passes over the rows, if the user gave one."""
        return self.epochs or (self.trainer or {}).get("max_epochs")

    def in_float64(self) -> bool:
        """Whether networks are to train in float64."""
        return str((self.trainer or {}).get("precision")) in _FLOAT64

    def stackable(self) -> bool:
        """Whether nothing that the user supplied would tie separate fits together."""
        return not self.watched()

    def watched(self) -> bool:
        """Whether every step must pass through Lightning's hooks."""
        others = {key: value for key, value in (self.trainer or {}).items() if key != "max_epochs"}
        if str(others.get("precision")) in _FLOAT64 + _FLOAT32:
            del others["precision"]
        closure = callable(self.optimizer) or self.optimizer == "lbfgs"
        return bool(self.callbacks or self.logger or others or closure)

    def objection(self, objective: Objective) -> str | None:
        if not objective.loss.trainable:
            return f"{objective.loss} has no gradient to follow"
        return None

    def solve(self, objectives: Sequence[Objective], device: str) -> list[Solved]:
        # Lightning takes seconds to import, and adds warning filters as it does.
        with filters_kept():
            return import_quickly("predlearn.training.fitting").train(objectives, self, device)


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
