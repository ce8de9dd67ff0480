"""Running a ``Trainer`` so that it leaves no trace in the process or the working directory."""

import copy
import logging
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ProgressBar
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from predlearn.components import signature_of
from predlearn.errors import InputError, check_keys
from predlearn.process import in_main_thread, in_turn, muted
from predlearn.training.callbacks import LateProgress, Resumable
from predlearn.training.internals import entry_points_read_once
from predlearn.training.jobs import Job
from predlearn.training.logs import subfolder
from predlearn.training.settings import Settings
from predlearn.training.stacked import StackedERM

_TERMINATED = 143
_first_states: WeakKeyDictionary[Callback, dict[str, Any]] = WeakKeyDictionary()


def run(module: StackedERM, jobs: list[Job], settings: Settings, device: torch.device) -> None:
    """Train ``module``, the stack of these ``jobs``, in a ``Trainer`` of its own."""
    with in_turn(), _no_trace(device), tempfile.TemporaryDirectory() as scratch:
        arguments, resume = _arguments(module, settings, device, scratch), None
        if settings.checkpoint is not None:
            saver = Resumable(module, jobs, settings, arguments["callbacks"])
            arguments["callbacks"].append(saver)
            resume = saver.path if saver.can_resume() else None
        try:
            with entry_points_read_once():
                trainer = Trainer(**arguments)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"Lightning refuses the trainer's arguments: {error}") from error
        # Lightning took this from variables such as SLURM_PROCID, and only rank 0 writes logs.
        rank_zero_only.rank = trainer.global_rank  # type: ignore[attr-defined]
        try:
            trainer.fit(module.train(), module.loader, ckpt_path=resume, weights_only=True)
        except SIGTERMException:
            # Lightning's own exit status would be 0, as if the fit had finished.
            raise SystemExit(_TERMINATED) from None
        except SystemExit as error:
            if isinstance(error.__context__, KeyboardInterrupt):
                raise error.__context__ from None
            raise


def _arguments(
    module: StackedERM, settings: Settings, device: torch.device, scratch: str
) -> dict[str, Any]:
    given = settings.trainer_arguments
    check_keys("argument of Trainer", given, signature_of(Trainer))
    callbacks = [*_prepared(settings.callbacks), *_prepared(given.pop("callbacks", None))]
    logger = _logger(given.pop("logger", settings.logger))
    saves = any(isinstance(callback, Checkpoint) for callback in callbacks)
    shows = any(isinstance(callback, ProgressBar) for callback in callbacks)
    arguments = {
        "accelerator": device.type,
        "devices": 1 if device.type == "cpu" else [_index(device)],
        "logger": logger,
        "enable_checkpointing": saves,
        "enable_progress_bar": shows,
        "enable_model_summary": False,
        "limit_val_batches": 0,
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
        **given,
        "max_epochs": module.plan.epochs,
        "callbacks": callbacks,
    }
    if not given.keys() & {"devices", "num_nodes", "strategy", "plugins"}:
        # Or else Lightning would take a cluster's other tasks for parts of this fit.
        arguments["plugins"] = [LightningEnvironment()]
    if not (arguments["enable_checkpointing"] or logger):
        arguments.setdefault("default_root_dir", scratch)
    if settings.progress and not arguments["enable_progress_bar"] and sys.stderr.isatty():
        callbacks.append(LateProgress())
    return arguments


def _index(device: torch.device) -> int:
    return torch.cuda.current_device() if device.index is None else device.index


def _prepared(callbacks: Any) -> list[Callback]:
    """The user's callbacks as a checked list, ready for a new fit."""
    listed = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    listed = [callback for callback in listed if callback is not None]
    for callback in listed:
        if not isinstance(callback, Callback):
            raise InputError(f"A callback must be a lightning.Callback, not {callback!r}.")
        if isinstance(callback, EarlyStopping):
            # It must not hold one fit, such as a fold, to the best score of another.
            state = _first_states.setdefault(callback, copy.deepcopy(callback.state_dict()))
            callback.load_state_dict(copy.deepcopy(state))
    return listed


def _logger(spec: Any) -> Any:
    if not isinstance(spec, dict):
        return spec or False
    [(kind, folder)] = spec.items()
    try:
        return (CSVLogger if kind == "csv" else TensorBoardLogger)(folder, name=subfolder())
    except ModuleNotFoundError as error:
        raise InputError("The tensorboard logger needs: pip install tensorboard") from error


@contextmanager
def _no_trace(device: torch.device) -> Iterator[None]:
    """Undo what a ``Trainer`` does to the process, and keep it quiet meanwhile."""
    strict = torch.are_deterministic_algorithms_enabled()
    lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    gpus = [_index(device)] if device.type == "cuda" else []
    # Those warnings give advice on choices that the solver made, not the user.
    with muted(PossibleUserWarning), ExitStack() as undo:
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        undo.callback(setattr, rank_zero_only, "rank", rank_zero_only.rank)  # type: ignore[attr-defined]
        if "CUBLAS_WORKSPACE_CONFIG" not in os.environ:
            undo.callback(os.environ.pop, "CUBLAS_WORKSPACE_CONFIG", None)
        # After a Ctrl-C during its set-up, Lightning would go on ignoring that signal.
        if in_main_thread() and (handler := signal.getsignal(signal.SIGINT)) is not None:
            undo.callback(signal.signal, signal.SIGINT, handler)
        try:
            with torch.random.fork_rng(gpus), torch.cuda.device(*gpus or [-1]):
                yield
        finally:
            if strict != torch.are_deterministic_algorithms_enabled():
                torch.use_deterministic_algorithms(strict, warn_only=lenient)
