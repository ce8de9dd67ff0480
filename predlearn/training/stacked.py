"""The ``ERMModule`` that ``solver="lightning"`` trains: many fits, with their data on board."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from predlearn.errors import InputError
from predlearn.hypotheses.stacks import Stack, join
from predlearn.hypotheses.trained import mixed_seed
from predlearn.losses import Loss
from predlearn.objective import risk
from predlearn.training.batches import Batch, Rows
from predlearn.training.graphs import GraphedStep, make_capturable
from predlearn.training.jobs import Job, is_built_in
from predlearn.training.metrics import Scoreboard
from predlearn.training.module import ERMModule
from predlearn.training.optimizers import (
    check_shared,
    loss_at,
    make_optimizer,
    quick_step,
    set_rate,
)
from predlearn.training.penalizing import MemberPenalties
from predlearn.training.tracking import Tracker

if TYPE_CHECKING:
    from predlearn.solvers.lightning import Lightning

#: Lightning's hooks cost as much as a small step, so unwatched fits take many steps in each.
_STEPS_PER_HOOK = 32
#: Below this many weights in a member, casting to bfloat16 costs more than it saves.
_FEWEST_MIXED_WEIGHTS = 100_000


class Steps:
    """The loader: the steps of an epoch that pass through Lightning's hooks."""

    def __init__(self, steps: int, stride: int) -> None:
        self.numbers = [*range(stride - 1, steps - 1, stride), steps - 1]

    def __iter__(self) -> Iterator[int]:
        return iter(self.numbers)

    def __len__(self) -> int:
        return len(self.numbers)


class StackedERM(ERMModule):
    """Descends the sum of its members' objectives, each in units of its null risk."""

    hypothesis: Stack  # type: ignore[assignment]
    null: Tensor

    def __init__(self, jobs: Sequence[Job], solver: "Lightning") -> None:
        super().__init__(loss=jobs[0].objective.loss, optimizer=solver.optimizer)
        dtype = torch.float64 if solver.in_float64() else torch.float32
        for job in jobs:
            job.stack.set_precision(dtype)
        self.hypothesis, self.plan = join([job.stack for job in jobs]), jobs[0].plan
        self.rows, self.stream = Rows(jobs, dtype), solver.stream
        members = [job for job in jobs for _ in job.splits]
        self.register_buffer(
            "null", torch.tensor([job.null for job in members], dtype=torch.float64)
        )
        self.penalties = None
        if jobs[0].objective.task.penalized:
            self.penalties = MemberPenalties([job.objective.penalty for job in members])
        self.easier = nn.ModuleList(self.loss.warm_up())
        self.boards = nn.ModuleDict({"val_": Scoreboard(self.loss, len(members))})
        # Not a submodule: DDP would send its copies of the weights along with every step.
        self.__dict__["tracker"] = Tracker(self.hypothesis, self.plan)
        self.loader = Steps(self.plan.steps, 1 if solver.watched() else _STEPS_PER_HOOK)
        self.logs = solver.watched()
        parts: list[nn.Module] = [self.loss, jobs[0].objective.penalty, self.hypothesis]
        self.replayable = (
            solver.cuda_graphs and not solver.watched() and all(map(is_built_in, parts))
        )
        self.may_mix = self.plan.recipe.mixed_precision and "precision" not in (
            solver.trainer or {}
        )

    if TYPE_CHECKING:
        tracker: Tracker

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

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """The state holds everything."""

    def _resize(self, state: Any) -> None:
        """The jobs have given the stack its sizes."""

    def configure_optimizers(self) -> Optimizer:
        plan, spec = self.plan, self.optimizer or self.plan.optimizer
        optimizer = make_optimizer(spec, self.hypothesis, plan.lr, plan.recipe.decay)
        check_shared(optimizer, self.trainer.world_size)
        return optimizer

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: Any = None,
        gradient_clip_algorithm: Any = None,
    ) -> None:
        members = self.hypothesis.members
        if not gradient_clip_val or members == 1 or gradient_clip_algorithm == "value":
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
        self._optimizer = trainer.optimizers[0]
        self._parameters_list = list(self.hypothesis.parameters())
        weights = sum(p.numel() for p in self._parameters_list) / self.hypothesis.members
        self._mixed = self.may_mix and weights >= _FEWEST_MIXED_WEIGHTS and has_bfloat16(device)
        self._risks = torch.zeros_like(self.null)
        self._risk_sum = torch.zeros_like(self.null)
        self._graphs: dict[Loss, GraphedStep] | None = None
        fused = self._optimizer.defaults.get("fused")
        if device.type == "cuda" and self.replayable and fused and not self.rows.streamed:
            make_capturable(self._optimizer, device)
            self._graphs = {}

    def on_train_epoch_start(self) -> None:
        self._order, self._taken = self.rows.order(self.current_epoch), 0
        self._risk_sum.zero_()
        # Dropout and augmentation draw from torch's generators; so seeded, a resumed fit repeats.
        seed = mixed_seed(self.rows.seeds[0][0], self.current_epoch, self.global_rank)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Batch:
        """Take the steps that come before step ``batch``, and give that step's rows."""
        while self._taken < batch:
            loss, index = self._begin_step(), self._order[self._taken]
            if self._graphs is None:
                self._raw_step(loss, index)
            else:
                if loss not in self._graphs:
                    self._graphs[loss] = GraphedStep(partial(self._raw_step, loss), self.device)
                self._graphs[loss](index)
            self._end_step()
        return self.rows.training_batch(self._order[batch])

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self._descended = self._begin_step()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self._objective(self._descended, batch)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self._end_step()

    def step_number(self) -> int:
        """How many steps have been taken."""
        return self.current_epoch * self.plan.steps + self._taken

    def _begin_step(self) -> Loss:
        step, steps = self.step_number(), self.plan.epochs * self.plan.steps
        set_rate(self._optimizer, self.plan.recipe.schedule, step, steps)
        return loss_at(self.loss, self.easier, step / steps)  # type: ignore[arg-type]

    def _raw_step(self, loss: Loss, index: Tensor) -> None:
        for parameter in self._parameters_list:
            parameter.grad = None
        self._objective(loss, self.rows.training_batch(index)).backward()
        quick_step(self._optimizer)

    def _end_step(self) -> None:
        self._risk_sum += self._risks
        self.tracker.after_step(self._parameters_list, self.step_number())
        self._taken += 1

    def _objective(self, loss: Loss, batch: Batch) -> Tensor:
        stack, (x, y, weight) = self.hypothesis, batch
        if self._mixed:
            with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
                score = stack(x)
        else:
            score = stack(x)
        value = risk(loss, score.squeeze(2), y, weight)
        if weight is not None or self.rows.processes > 1:
            # A batch counts by its share of the weight, or small batches would bias the fit.
            size = y.shape[1] if weight is None else weight.sum(1) / self.rows.mean_weight
            value = value * (size * self.rows.processes / self.plan.batch_size)
        self._risks.copy_(value.detach())
        if self.penalties is not None:
            value = value + self.penalties(stack.penalized())
        total, extra = (value / self.null).sum(), stack.regularizer()
        return total if extra is None else total + extra

    def on_train_epoch_end(self) -> None:
        train = self.trainer.strategy.reduce(self._risk_sum / max(1, self._taken))
        if self.rows.processes > 1:
            # Batch statistics differ among the processes by their last update.
            for buffer in self.hypothesis.buffers():
                torch.distributed.broadcast(buffer, 0)
        figures = self._validate() if self.plan.validates else {}
        self.tracker.after_epoch(
            self.hypothesis, self.current_epoch, train, figures.get("val_loss")
        )
        if self.logs:
            self.report({"train_loss": train, **figures})
        if self.tracker.finished.all():
            self.trainer.should_stop = True
        for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
            if hasattr(callback, "after_tracking"):
                callback.after_tracking(self.trainer)

    @torch.no_grad()
    def _validate(self) -> dict[str, Tensor]:
        stack = self.tracker.judged(self.hypothesis).eval()
        for x, y, weight in self.rows.validation_batches():
            self.boards["val_"].update(self.loss, stack(x).squeeze(2), y, weight)  # type: ignore[operator]
        self.hypothesis.train()
        return self.read_board("val_")

    def on_train_end(self) -> None:
        self._graphs = None


def has_bfloat16(device: torch.device) -> bool:
    """Whether ``device`` multiplies in bfloat16 natively; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
