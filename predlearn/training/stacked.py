"""The ``LightningModule`` that ``solver="lightning"`` trains: many fits, with their data."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import LBFGS
from torch.optim.lr_scheduler import ReduceLROnPlateau

from predlearn.errors import InputError
from predlearn.hypotheses.stacks import join
from predlearn.hypotheses.trained import mixed_seed
from predlearn.losses import Loss
from predlearn.training.adapters import LinearStack
from predlearn.training.batches import Batch, StackRows
from predlearn.training.functions import FunctionTerms
from predlearn.training.graphs import GraphedStep, make_capturable
from predlearn.training.internals import QuickStep, backward
from predlearn.training.jobs import Job, is_built_in
from predlearn.training.metrics import LEAST_WEIGHT, Scoreboard, log_figures
from predlearn.training.muon import Muon
from predlearn.training.objective import (
    MemberPenalties,
    loss_at,
    target_risks,
    training_objective,
)
from predlearn.training.optimizers import make_optimizer, set_rate, with_scheduler
from predlearn.training.settings import Settings
from predlearn.training.tracking import Tracker

#: Lightning's hooks cost as much as a small step, so unwatched fits take many steps in each.
_STEPS_PER_HOOK = 32
#: Below this many weights in a member, casting to bfloat16 costs more than it saves.
_FEWEST_MIXED_WEIGHTS = 100_000


class _Loader:
    """Lightning would take a bare sequence for a collection, and rebuild it when it spawns."""

    def __init__(self, steps: range) -> None:
        self.steps = steps

    def __iter__(self) -> Iterator[int]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)


class StackedERM(LightningModule):
    """Descends the sum of its members' objectives, each in units of its null risk.

    A fit that is watched (by callbacks, a logger or arguments of the ``Trainer``) uses automatic
    optimization: a batch is one step. Any other uses manual optimization: ``training_step`` takes
    many steps with the bare optimizer, so Lightning's ``global_step`` stays 0.
    """

    null: Tensor
    #: What each member's targets count for (k, t), if they are balanced.
    balance: Tensor | None
    tracker: Tracker
    function_terms: FunctionTerms | None

    def __init__(self, jobs: Sequence[Job], settings: Settings) -> None:
        super().__init__()
        objective, self.plan = jobs[0].objective, jobs[0].plan
        dtype = torch.float64 if settings.in_float64 else torch.float32
        for job in jobs:
            job.stack.set_precision(dtype)
        self.hypothesis = join([job.stack for job in jobs])
        self.loss = copy.deepcopy(objective.loss)
        members = [job for job in jobs for _ in job.splits]
        null = torch.tensor([job.null for job in members], dtype=torch.float64)
        self.register_buffer("null", null)
        penalties = [job.objective.penalty for job in members]
        self.penalties = MemberPenalties(penalties) if objective.task.penalized else None
        balances = [job.balance for job in members if job.balance is not None]
        self.register_buffer("balance", torch.stack(balances) if balances else None)
        # Each target of a linear model has its own parameters, so their gradients are balanced
        # instead of their risks, and the minimum stays that of the stated objective.
        self.separate = isinstance(self.hypothesis, LinearStack)
        # Not a submodule: its hypothesis holds the same weights as the stack.
        vars(self)["function_terms"] = jobs[0].function_terms()
        self.easier = nn.ModuleList([] if self.plan.as_named else self.loss.easier_losses())
        self.board = Scoreboard(self.loss, len(members))
        # Not a submodule: DDP would send its copies of the weights along with every step.
        vars(self)["tracker"] = Tracker(self.hypothesis, self.plan, [len(j.splits) for j in jobs])
        self.rows, self.stream = StackRows(jobs, dtype), settings.stream
        self.optimizer, self.schedule = settings.optimizer or self.plan.optimizer, settings.schedule
        self.automatic_optimization = watched = settings.watched
        #: Each of Lightning's batches is the number of its first step in the epoch.
        self.loader = _Loader(range(0, self.plan.steps, 1 if watched else _STEPS_PER_HOOK))
        built_in = is_built_in(nn.ModuleList([self.loss, objective.penalty, self.hypothesis]))
        self.replayable = settings.cuda_graphs and built_in and not watched and not jobs[0].terms
        self.replayable = self.replayable and jobs[0].replayable
        own_precision = "precision" in settings.trainer_arguments
        self.may_mix = self.plan.recipe.mixed_precision and not own_precision

    def get_extra_state(self) -> dict[str, Any]:
        return self.tracker.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.tracker.load_state_dict(state)

    def setup(self, stage: str) -> None:
        if self.plan.batch_size < self.trainer.world_size:
            raise InputError(
                f"A batch of {self.plan.batch_size} rows cannot be shared among "
                f"{self.trainer.world_size} devices."
            )
        # Processes that were spawned would otherwise write to the same memory.
        for tensor in self.tracker.state_dict(keep_vars=True).values():
            tensor.data = tensor.data.clone()

    def configure_optimizers(self) -> Any:
        plan, unit = self.plan, None if self.plan.as_named else self.plan.least_gradient
        optimizer = make_optimizer(
            self.optimizer, self.hypothesis, self.trainer, plan.lr, plan.recipe.decay, unit
        )
        return with_scheduler(optimizer, self.schedule, "train_loss")

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # A plateau is looked for in on_train_epoch_end, before the checkpoint is written.
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        # L-BFGS needs the gradient of the value that it is given.
        if self.separate and self.balance is not None and not isinstance(optimizer, LBFGS):
            self.hypothesis.position.grad *= self.balance.unsqueeze(1)  # type: ignore[operator]

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        by_norm = gradient_clip_val and gradient_clip_algorithm != "value"
        # A user's fused optimizer holds gradients that are still scaled, which Lightning refuses.
        scaled = optimizer.defaults.get("fused") and self.trainer.precision == "16-mixed"
        if not by_norm or scaled or self.hypothesis.members == 1:
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)
            return
        # One norm for all would let a member's large gradient slow the others.
        gradients = [p.grad for p in self._parameters_list if p.grad is not None]
        norm = torch.cat([gradient.flatten(1) for gradient in gradients], dim=1).norm(dim=1)
        for gradient in gradients:
            gradient *= (gradient_clip_val / (norm + 1e-6)).clamp_max(1).view(-1, 1, 1)

    def on_train_start(self) -> None:
        trainer, device = self.trainer, self.device
        self.rows.place(device, self.stream, trainer.global_rank, trainer.world_size)
        self.tracker.to(device)
        if self.function_terms is not None:
            self.function_terms.to(device)
        self._optimizer = trainer.optimizers[0]
        self._update = QuickStep(self._optimizer)
        self._parameters_list = list(self.hypothesis.parameters())
        weights = self.hypothesis.dense_weights()
        large = weights >= _FEWEST_MIXED_WEIGHTS * self.hypothesis.members
        self._mixed = self.may_mix and large and has_bfloat16(device)
        self._risks = torch.zeros_like(self.null)
        self._risk_sum = torch.zeros_like(self.null)
        #: For each loss that will be descended, what takes a step on the rows of an index.
        self._step_for: dict[nn.Module, Callable[[Tensor], None]] = {
            loss: partial(self._optimizer_step, loss) for loss in [*self.easier, self.loss]
        }
        alone = not (self.automatic_optimization or self.penalties or self.function_terms)
        lazy = isinstance(self._optimizer, Muon) and device.type == "cpu"
        self.hypothesis.use_sparse_gradients(alone and lazy)
        fused = self._optimizer.defaults.get("fused")
        if device.type == "cuda" and self.replayable and fused and not self.rows.streamed:
            make_capturable(self._optimizer, device)
            self._step_for = {loss: GraphedStep(s, device) for loss, s in self._step_for.items()}

    def on_train_epoch_start(self) -> None:
        self._order, self._taken = self.rows.order(self.current_epoch), 0
        self._earlier_steps = self.current_epoch * self.plan.steps
        self._risk_sum.zero_()
        # Dropout and augmentation draw from torch's generators; so seeded, a resumed fit repeats.
        seed = mixed_seed(self.rows.seeds[0][0], self.current_epoch, self.global_rank)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    def transfer_batch_to_device(self, batch: int, device: Any, dataloader_idx: int) -> Batch | int:
        """The step's rows, where callbacks may look at them."""
        watched = self.automatic_optimization
        return self.rows.training_batch(self._order[batch]) if watched else batch

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Not in training_step, which an optimizer with a closure calls several times.
        if self.automatic_optimization:
            self._current_loss = self._begin_step()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        if self.automatic_optimization:
            return self._objective(self._current_loss, batch)
        for index in self._order[batch : batch + _STEPS_PER_HOOK]:
            loss = self._begin_step()
            self._step_for[loss](index)
            self._end_step()
        return None

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.automatic_optimization:
            self._end_step()

    def step_number(self) -> int:
        """How many steps have been taken."""
        return self._earlier_steps + self._taken

    def _begin_step(self) -> Loss:
        """Set the learning rate of the next step, and give the loss that it descends."""
        step, steps = self.step_number(), self.plan.epochs * self.plan.steps
        named = self.plan.as_named or self.schedule is not None
        set_rate(self._optimizer, self.plan.recipe.schedule, step, steps, named)
        return loss_at(self.loss, self.easier, step / steps)

    def _optimizer_step(self, loss: Any, index: Tensor) -> None:
        for parameter in self._parameters_list:
            parameter.grad = None
        backward(self._objective(loss, self.rows.training_batch(index)))
        self.on_before_optimizer_step(self._optimizer)
        self._update()

    def _end_step(self) -> None:
        self._risk_sum.add_(self._risks)
        self.tracker.after_step(self._parameters_list, self.step_number())
        # A module's own setattr takes as long as a small layer.
        vars(self)["_taken"] += 1

    def _objective(self, loss: Loss, batch: Batch) -> Tensor:
        stack, null = self.hypothesis, self.null
        if self._mixed:
            with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
                score = stack(batch.x)
        else:
            score = stack(batch.x)
        score, share = score.squeeze(2), self.rows.share(batch)
        on_function, balance = None, None if self.separate else self.balance
        if self.function_terms is not None:
            rows = self.rows.whole_batch
            on_function = self.function_terms(rows, batch.rows, score, share, stack)
        total, risks = training_objective(
            stack, loss, self.penalties, score, batch, share, null, balance, on_function
        )
        self._risks.copy_(risks)
        return total

    def on_train_epoch_end(self) -> None:
        train = self.trainer.strategy.reduce(self._risk_sum / max(1, self._taken))
        if self.rows.processes > 1:
            # Batch statistics differ among the processes by their last update.
            for buffer in self.hypothesis.buffers():
                torch.distributed.broadcast(buffer, 0)
        figures, balanced = self._validate() if self.plan.validates else ({}, None)
        held = figures.get("val_loss")
        self.tracker.after_epoch(self.hypothesis, self.current_epoch, train, held, balanced)
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, ReduceLROnPlateau):
                config.scheduler.step(float((train if held is None else held).mean()))
        if self.automatic_optimization:
            log_figures(self, {"train_loss": train, **figures})
        self.trainer.should_stop |= bool(self.tracker.finished.all())
        for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
            if hasattr(callback, "after_tracking"):
                callback.after_tracking(self.trainer)

    @torch.no_grad()
    def _validate(self) -> tuple[dict[str, Tensor], Tensor | None]:
        """The figures on the validation rows, and any balanced risks (k,)."""
        stack = self.tracker.judged(self.hypothesis).eval()
        sums = self.null.new_zeros(2, len(self.null))
        for x, y, weight, _ in self.rows.validation_batches():
            assert weight is not None
            score = stack(x).squeeze(2)
            self.board.update(self.loss, score, y, weight)
            if self.balance is not None:
                each = target_risks(self.loss, score, y, weight.clamp_min(LEAST_WEIGHT))
                mean = (each * self.balance).mean(1)
                sums += torch.stack([mean, torch.ones_like(mean)]) * weight.sum(1)
        self.hypothesis.train()
        figures = self.board.read("val_")
        if self.balance is None:
            return figures, None
        total, weight = self.trainer.strategy.reduce(sums)
        return figures, total / weight

    def on_train_end(self) -> None:
        # This frees the graphs' memory.
        self._step_for.clear()
        self.hypothesis.use_sparse_gradients(False)


def has_bfloat16(device: torch.device) -> bool:
    """Whether ``device`` multiplies in bfloat16 natively; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    capabilities: Any = getattr(torch.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and capabilities.get("avx512_bf16", False)
