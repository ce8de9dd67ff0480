"""Running a ``Trainer`` so that it leaves no trace in the process or the working directory."""

import copy
import logging
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ProgressBar
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from predlearn.components import signature_of
from predlearn.errors import InputError, check_keys
from predlearn.fingerprint import describe, has_own_code, state_of
from predlearn.process import in_turn, muted
from predlearn.training.callbacks import LateProgress, Resumable
from predlearn.training.jobs import Job
from predlearn.training.probing import PROBE_ROWS, needs_probe, probe
from predlearn.training.stacked import StackedERM

if TYPE_CHECKING:
    from predlearn.solvers.lightning import Lightning

_TERMINATED = 143
#: The arguments of ``Trainer`` that change what is learned. The others may differ on resuming.
_LEARNING = [
    "accumulate_grad_batches", "gradient_clip_algorithm", "gradient_clip_val",
    "limit_train_batches", "max_steps", "min_epochs", "min_steps", "overfit_batches", "precision",
    "sync_batchnorm",
]  # fmt: skip
_first_states: WeakKeyDictionary[Callback, dict[str, Any]] = WeakKeyDictionary()


def run(module: StackedERM, jobs: list[Job], solver: "Lightning", device: torch.device) -> None:
    """Train ``module``, the stack of these ``jobs``, in a ``Trainer`` of its own."""
    with in_turn(), _no_trace(device), tempfile.TemporaryDirectory() as scratch:
        arguments, resume = _arguments(module, solver, device, scratch), None
        if solver.checkpoint is not None:
            users = [c for c in arguments["callbacks"] if not isinstance(c, LateProgress)]
            saver = Resumable(solver.checkpoint, module, *_identity(jobs, solver), users)
            arguments["callbacks"].append(saver)
            resume = saver.path if saver.can_resume() else None
        try:
            trainer = Trainer(**arguments)
        except (MisconfigurationException, ValueError) as error:
            raise InputError(f"Lightning refuses the trainer's arguments: {error}") from error
        try:
            trainer.fit(module.train(), module.loader, ckpt_path=resume, weights_only=True)
        except SIGTERMException:
            # Lightning's own exit status would be 0, as if the fit had finished.
            raise SystemExit(_TERMINATED) from None
        except SystemExit as error:
            if isinstance(error.__context__, KeyboardInterrupt):
                raise error.__context__ from None
            raise


def _identity(jobs: list[Job], solver: "Lightning") -> tuple[Any, list[float]]:
    """The settings of these fits with their state, and what the user's components compute."""
    settings, behaviour = _settings(jobs, solver), []
    described, generators = describe(settings), state_of(settings).generators
    for objective in (job.objective for job in jobs):
        if needs_probe(objective.template, objective.loss, objective.penalty, solver.optimizer):
            rows = np.arange(0, len(objective.y), -(-len(objective.y) // PROBE_ROWS))
            build = partial(objective.on_rows, rows, objective.penalty)
            behaviour += probe(build, solver.optimizer, generators)
    if has_own_code(settings):
        described.append(state_of(settings).digest or uuid.uuid4().hex)
    return described, behaviour


def _settings(jobs: list[Job], solver: "Lightning") -> list[Any]:
    """All that decides a fit besides its rows, its starting weights and its plan."""
    objectives = [job.objective for job in jobs]
    trainer = {key: value for key, value in (solver.trainer or {}).items() if key in _LEARNING}
    return [[(o.template, o.loss, o.penalty) for o in objectives], solver.optimizer, trainer]


def _arguments(
    module: StackedERM, solver: "Lightning", device: torch.device, scratch: str
) -> dict[str, Any]:
    given = dict(solver.trainer or {})
    check_keys("argument of Trainer", given, signature_of(Trainer))
    callbacks = [*_listed(solver.callbacks), *_listed(given.pop("callbacks", None))]
    for callback in callbacks:
        _start_afresh(callback)
    logger = _logger(given.pop("logger", solver.logger))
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
    if solver.progress and not arguments["enable_progress_bar"] and sys.stderr.isatty():
        callbacks.append(LateProgress())
    return arguments


def _index(device: torch.device) -> int:
    return torch.cuda.current_device() if device.index is None else device.index


def _listed(callbacks: Any) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    listed = [callback for callback in listed if callback is not None]
    for callback in listed:
        if not isinstance(callback, Callback):
            raise InputError(f"A callback must be a lightning.Callback, not {callback!r}.")
    return listed


def _start_afresh(callback: Callback) -> None:
    """Early stopping must not hold one fit, such as a fold, to the best score of another."""
    if isinstance(callback, EarlyStopping):
        state = _first_states.setdefault(callback, copy.deepcopy(callback.state_dict()))
        callback.load_state_dict(copy.deepcopy(state))


def _logger(spec: Any) -> Any:
    if not isinstance(spec, dict):
        return spec or False
    [(kind, folder)] = spec.items()
    try:
        return (CSVLogger if kind == "csv" else TensorBoardLogger)(folder, name="")
    except ModuleNotFoundError as error:
        raise InputError("The tensorboard logger needs: pip install tensorboard") from error


@contextmanager
def _no_trace(device: torch.device) -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    strict = torch.are_deterministic_algorithms_enabled()
    lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark = torch.backends.cudnn.benchmark
    workspace = os.environ.get("CUBLAS_WORKSPACE_CONFIG")
    gpus = [_index(device)] if device.type == "cuda" else []
    # Those warnings give advice on choices that the solver made, not the user.
    with muted(PossibleUserWarning), torch.random.fork_rng(gpus), torch.cuda.device(*gpus or [-1]):
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
            if strict != torch.are_deterministic_algorithms_enabled():
                torch.use_deterministic_algorithms(strict, warn_only=lenient)
            torch.backends.cudnn.benchmark = benchmark
            if workspace is None:
                os.environ.pop("CUBLAS_WORKSPACE_CONFIG", None)
