"""The objective as a ``LightningModule``."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from predlearn import hypotheses, losses, penalties
from predlearn.data.features import Feature, Features
from predlearn.data.splits import RowStructure
from predlearn.errors import DivergenceError, InputError, check_flag, check_integer, check_number
from predlearn.hypotheses import Task
from predlearn.hypotheses.networks import Network
from predlearn.hypotheses.state import replace_tensors
from predlearn.hypotheses.trained import Trained
from predlearn.training import loaders
from predlearn.training.adapters import Alone
from predlearn.training.jobs import null_risk, pace_of, recipe_of
from predlearn.training.metrics import Scoreboard, total_loss
from predlearn.training.optimizers import (
    OptimizerSpec,
    check_optimizer,
    check_shared,
    loss_at,
    make_optimizer,
    set_rate,
)

_LINEAR_LR = 0.1


class ERMModule(LightningModule):
    """Minimizes ``risk + penalty`` over batches ``(x, y)`` or ``(x, y, weight)``.

    The components are given as for ``ERM``, and copied: the trained one is ``self.hypothesis``.
    Sizes, scales and ``classes`` come from the start of the training loader, or from ``build``.
    Each epoch logs ``train_loss`` and ``train_rmse`` or ``train_accuracy``, and likewise for
    ``val`` and ``test``.

    >>> module = ERMModule("resnet", "logistic", {"ridge": 1e-4})
    >>> lightning.Trainer(max_epochs=20).fit(module, loader)  # doctest: +SKIP
    """

    classes: Tensor

    def __init__(
        self,
        hypothesis: Any = "linear",
        loss: Any = "squared",
        penalty: Any = None,
        *,
        lr: float | None = None,
        optimizer: OptimizerSpec | None = None,
        standardize: bool = True,
        classes: Any = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.hypothesis = hypotheses.resolve(hypothesis)
        self.loss, self.penalty = losses.resolve(loss), penalties.resolve(penalty)
        if not self.loss.trainable:
            raise InputError(f"{self.loss} only evaluates; train with smooth_zero_one or hinge.")
        self.lr = None if lr is None else check_number("lr", lr)
        self.optimizer = check_optimizer(optimizer)
        self.standardize = check_flag("standardize", standardize)
        self.seed = check_integer("seed", seed, 0)
        labels = torch.zeros(0) if classes is None else torch.as_tensor(classes)
        self.register_buffer("classes", labels.double().unique(), persistent=False)
        #: What ``build`` learned besides the hypothesis's tensors, as plain values.
        self.learned: dict[str, Any] = {}

    def build(self, x: Tensor, y: Tensor, weight: Tensor | None = None) -> "ERMModule":
        """Learn sizes, scales and classes from these rows, and set the starting weights."""
        x, y, weight = (part.detach().cpu() for part in loaders.unpack((x, y, weight)))
        x, y, weight = x[weight > 0], y[weight > 0], weight[weight > 0]
        if not (x.isfinite().all() and y.isfinite().all()):
            raise InputError("The training rows hold NaN or infinity; ERM imputes missing values.")
        if isinstance(self.loss, losses.ClassLoss) and len(self.classes) == 0:
            self.classes = y.double().unique()
        given = self.loss
        self._adapt_loss()
        features = replace(Features.of(x, weight), standardize=self.standardize)
        if x.dtype == torch.long and isinstance(self.hypothesis, hypotheses.Supplied):
            features = replace(features, x=x)
        task = Task(
            self.loss, self._targets(y), features.weight, bool(self.penalty.terms()), self.seed
        )
        self.loss.check_link(task.y)
        if self.loss.needs_residual_scale:
            self.loss.set_residual_scale(task.units[1])
        self.hypothesis.start(features, task)
        if isinstance(self.hypothesis, Trained):
            labelled = isinstance(self.loss, losses.ClassLoss)
            classes = task.y.long().clamp_min(0).numpy() if labelled else None
            self.hypothesis.choose_augmentation(features, task, RowStructure(len(x), classes))
        lr, unit = pace_of(self.hypothesis, len(x)).lr, null_risk(task)
        if isinstance(self.hypothesis, hypotheses.FeatureMap):
            self.hypothesis.theta.data[0] = task.units[0] * self.hypothesis.intercept
            # Its parameters are in the target's units, so its steps must be too.
            lr, unit = _LINEAR_LR * task.units[1], unit / task.units[1]
        if isinstance(self.hypothesis, Network):
            self.hypothesis.layers.set_precision(torch.float32)
        described = losses.FAMILY.describe(given) or self.learned.get("loss")
        self._adopt({"columns": len(features.columns), "loss": described, "lr": lr, "unit": unit})
        return self

    def _adapt_loss(self) -> None:
        if isinstance(self.loss, losses.ClassLoss) and len(self.classes) < 2:
            raise InputError("The training rows show only one class; name all with classes=[...].")
        if isinstance(self.loss, losses.MarginLoss):
            self.loss = self.loss.for_classes(len(self.classes))

    def _adopt(self, learned: dict[str, Any]) -> None:
        self.learned = learned
        if self.penalty.terms():
            self.penalty.bind(self.hypothesis.layout())
        self.easier = nn.ModuleList(self.loss.warm_up())
        splits = ("train_", "val_", "test_")
        self.boards = nn.ModuleDict({split: Scoreboard(self.loss) for split in splits})

    def _targets(self, y: Tensor) -> Tensor:
        if not isinstance(self.loss, losses.ClassLoss):
            return y.double()
        index = torch.searchsorted(self.classes, y.double()).clamp_max(len(self.classes) - 1)
        if (strange := self.classes[index] != y).any():
            raise InputError(
                f"The label {y[strange][0].item()} is not among {self.classes.tolist()}, those at "
                "the start of the training loader; name all with classes=[...]."
            )
        return self.loss.targets(index)

    def forward(self, x: Tensor) -> Tensor:
        """The scores of the rows ``x``."""
        if not self.learned:
            raise InputError("This ERMModule has seen no data: fit it, or call build(x, y).")
        return self.hypothesis(x)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Predicted values, or labels for a classification loss."""
        score = self(batch if isinstance(batch, Tensor) else batch[0])
        if isinstance(self.loss, losses.ClassLoss):
            return self.classes[self.loss.decide(score)]
        return self.loss.inverse_link(score)

    def setup(self, stage: str) -> None:
        if stage == "fit" and not self.learned:
            self.build(*loaders.first_rows(self.trainer))

    def configure_optimizers(self) -> Optimizer:
        hypothesis, learned = self.hypothesis, self.learned
        optimizer = make_optimizer(
            self.optimizer or pace_of(hypothesis, 1).optimizer,
            hypothesis.layers if isinstance(hypothesis, Network) else Alone(hypothesis),
            self.lr or learned["lr"],
            recipe_of(hypothesis).decay,
            learned["unit"],
        )
        check_shared(optimizer, self.trainer.world_size)
        steps = self.trainer.estimated_stepping_batches
        self._steps = steps if steps > 0 else math.inf
        return optimizer

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if math.isfinite(self._steps):
            schedule = recipe_of(self.hypothesis).schedule
            for optimizer in self.trainer.optimizers:
                set_rate(optimizer, schedule, self.global_step, self._steps)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        x, y, weight = self._unpack(batch, batch_idx, self.trainer.train_dataloader)
        hypothesis, extra = self.hypothesis, None
        if isinstance(hypothesis, Network):
            scores, extra = hypothesis.member_scores(x), hypothesis.layers.regularizer()
        else:
            rows = hypothesis.augment(x) if isinstance(hypothesis, Trained) else x
            scores = hypothesis(rows).double().unsqueeze(0)
        loss = loss_at(self.loss, self.easier, self.global_step / self._steps)  # type: ignore[arg-type]
        # DDP averages gradients, so each process divides by the average weight of a batch.
        batch_weight = self.trainer.strategy.reduce(weight.sum()).clamp_min(1e-100)
        value = total_loss(loss, scores, y.expand(len(scores), -1), weight).mean() / batch_weight
        if self.penalty.terms():
            value = value + hypothesis.penalty_value(self.penalty)
        if extra is not None:
            value = value + extra * self.learned["unit"] / len(scores)
        self._latest = scores.detach().mean(0), y, weight
        return value

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        # Not in training_step, which an optimizer with a closure calls several times.
        self._count("train_", *self._latest)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        x, y, weight = self._unpack(batch, batch_idx, self.trainer.val_dataloaders, dataloader_idx)
        self._count("val_", self(x), y, weight)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        x, y, weight = self._unpack(batch, batch_idx, self.trainer.test_dataloaders, dataloader_idx)
        self._count("test_", self(x), y, weight)

    def _unpack(self, batch: Any, number: int, loader: Any, place: int = 0) -> loaders.Rows:
        x, y, weight = loaders.unpack(batch)
        loader = loader[place] if isinstance(loader, list | tuple) else loader
        return x, self._targets(y), loaders.without_repeats(weight, loader, number)

    def _count(self, split: str, score: Tensor, y: Tensor, weight: Tensor) -> None:
        self.boards[split].update(self.loss, score.double()[None], y[None], weight[None])  # type: ignore[operator]

    def read_board(self, split: str) -> dict[str, Tensor]:
        """The figures of this epoch's ``split``, after which counting starts again."""
        board = self.boards[split]
        assert isinstance(board, Scoreboard)
        figures = {split + name: value.clone() for name, value in board.compute().items()}
        board.reset()
        return figures

    def report(self, figures: dict[str, Tensor]) -> None:
        """Log figures that all processes agree on, averaged over the members."""
        means = {name: value.mean() for name, value in figures.items()}
        self.log_dict(means, prog_bar=True, reduce_fx="max", sync_dist=True)

    def on_train_epoch_end(self) -> None:
        figures = self.read_board("train_")
        values = [figures["train_loss"], *self.hypothesis.parameters()]
        if not all(value.isfinite().all() for value in values):
            raise DivergenceError(
                f"The loss stopped being finite in epoch {self.current_epoch}. Lower lr, and "
                "check the data for NaN."
            )
        self.report(figures)

    def on_validation_epoch_end(self) -> None:
        self.report(self.read_board("val_"))

    def on_test_epoch_end(self) -> None:
        self.report(self.read_board("test_"))

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments as plain values. A module of the user's is left out."""
        terms = [penalties.FAMILY.describe(term) for term in self.penalty.terms()]
        return {
            "hypothesis": hypotheses.FAMILY.describe(self.hypothesis),
            "loss": self.learned.get("loss"),
            "penalty": terms if all(terms) else "your own module, to be passed as penalty=...",
            "lr": self.lr,
            "optimizer": self.optimizer if isinstance(self.optimizer, str) else None,
            "standardize": self.standardize,
            "classes": self.classes.tolist(),
            "seed": self.seed,
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = self._arguments()

    def get_extra_state(self) -> Any:
        """What a module that has seen no data needs to take this one's state: JSON, as bytes."""
        document = json.dumps({**self._arguments(), "learned": self.learned})
        return torch.tensor(list(document.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Any) -> None:
        """``load_state_dict`` has used it."""

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        """Take the sizes of the stored hypothesis, and then its values."""
        self._resize(state_dict)
        return super().load_state_dict(state_dict, *args, **options)

    def _resize(self, state: Mapping[str, Any]) -> None:
        stored = json.loads(bytes(state["_extra_state"].tolist()))
        learned, device = stored["learned"], self.device
        if not learned:
            return
        self.classes = torch.tensor(stored["classes"], dtype=torch.float64)
        self.loss = self.loss if learned["loss"] is None else losses.resolve(learned["loss"])
        self._adapt_loss()
        if stored["hypothesis"] is not None:
            self.hypothesis = hypotheses.resolve(stored["hypothesis"])
        names = [f"x{index}" for index in range(learned["columns"])]
        self.hypothesis.allocate([Feature(name, name) for name in names], self.loss.outputs)
        own = {n.partition(".")[2]: t for n, t in state.items() if n.startswith("hypothesis.")}
        replace_tensors(self.hypothesis, own)
        self._adopt(learned)
        self.to(device)
