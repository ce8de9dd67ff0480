"""The ``LightningModule`` for a user's own ``Trainer`` and loaders."""

import inspect
import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import LBFGS, Optimizer

from predlearn import hypotheses, losses, penalties
from predlearn.data.features import Feature, Features
from predlearn.data.splits import RowStructure
from predlearn.errors import DivergenceError, InputError, check_flag, check_integer, check_number
from predlearn.hypotheses import Task
from predlearn.hypotheses.networks import Network
from predlearn.hypotheses.stacks import Stack
from predlearn.hypotheses.state import replace_tensors
from predlearn.hypotheses.trained import Trained
from predlearn.losses.base import check_support
from predlearn.losses.targets import for_targets, with_residual_scales
from predlearn.objective import function_terms
from predlearn.penalties.base import check_forms
from predlearn.training import loaders
from predlearn.training.adapters import SingleMember
from predlearn.training.batches import Batch
from predlearn.training.functions import FunctionTerms
from predlearn.training.jobs import balancing, budget_of, null_risk, recipe_of
from predlearn.training.metrics import LEAST_WEIGHT, Scoreboard, log_figures
from predlearn.training.objective import loss_at, penalize_each, training_objective
from predlearn.training.optimizers import (
    OptimizerSpec,
    ScheduleSpec,
    check_optimizer,
    check_schedule,
    make_optimizer,
    set_rate,
    with_scheduler,
)

_LINEAR_LR = 0.1


class ERMModule(LightningModule):
    """A ``LightningModule`` that minimizes ``risk + penalty``, for your own ``Trainer``.

    A batch is ``(x, y)`` or ``(x, y, weight)``, of numbers; ``y`` is (n,) or (n, t). Sizes, scales
    and classes are learned from up to the first 100,000 rows of the training loader, unless
    ``build`` was called first. Each epoch logs ``train_loss`` and, where there is one,
    ``train_rmse`` or ``train_accuracy``; and likewise for ``val`` and ``test``. Early stopping and
    weight averaging are left to your callbacks.

    With both ``optimizer`` and ``lr``, training runs as named, as in ``solvers.Lightning``. So it
    does in a subclass whose ``configure_optimizers`` makes its own optimizer. A scheduler from
    ``configure_optimizers`` is kept.

    Scores are float64, which Apple's MPS lacks: on a Mac, use ``Trainer(accelerator="cpu")``.

    Parameters
    ----------
    hypothesis : str, mapping or torch.nn.Module, default="linear"
        As for ``ERM``. It is copied, as the loss and the penalty are.
    loss : str, mapping or torch.nn.Module, default="squared"
        As for ``ERM``.
    penalty : str, mapping, list or torch.nn.Module, default=None
        As for ``ERM``, but a strength must be a number, not ``"cv"``.
    lr : float, default=None
        The peak of the learning rate's schedule. By default the hypothesis's own.
    optimizer : str, mapping or callable, default=None
        As for ``solvers.Lightning``. By default the hypothesis's own.
    schedule : str or callable, default=None
        As for ``solvers.Lightning``.
    standardize : bool, default=True
        As for ``ERM``.
    classes : array-like, default=None
        All labels of a classification, in case the first rows lack some.
    seed : int, default=0
        The seed of the starting weights.

    Attributes
    ----------
    hypothesis : Hypothesis
        The trained hypothesis. ``module(x)`` gives its scores, (n,) or (n, classes).
    classes : Tensor of shape (classes,)
        The sorted labels; empty in regression.

    Examples
    --------
    >>> import warnings
    >>> import lightning
    >>> import torch
    >>> from torch.utils.data import DataLoader, TensorDataset
    >>> import predlearn as pr
    >>> x = torch.linspace(-1, 1, 20).unsqueeze(1)
    >>> loader = DataLoader(TensorDataset(x, x[:, 0] > 0), batch_size=20)
    >>> module = pr.ERMModule("linear", "logistic", {"ridge": 1e-4})
    >>> with warnings.catch_warnings(action="ignore"):  # Lightning's advice on the loader
    ...     lightning.Trainer(max_epochs=5, accelerator="cpu", barebones=True).fit(module, loader)
    >>> (module(torch.tensor([[-1.0], [1.0]])) > 0).tolist()
    [False, True]
    """

    classes: Tensor
    _stack: Stack
    _function_terms: FunctionTerms
    _given_loss: losses.Loss
    _balance: Tensor | None
    _input_scale: Tensor | None

    def __init__(
        self,
        hypothesis: Any = "linear",
        loss: Any = "squared",
        penalty: Any = None,
        *,
        lr: float | None = None,
        optimizer: OptimizerSpec | None = None,
        schedule: ScheduleSpec | None = None,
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
        self.optimizer, self.schedule = check_optimizer(optimizer), check_schedule(schedule)
        # The loss before it is adapted to classes, targets and noise. Not a submodule.
        vars(self)["_given_loss"] = self.loss
        self.standardize = check_flag("standardize", standardize)
        self.seed = check_integer("seed", seed, 0)
        labels = torch.zeros(0) if classes is None else torch.as_tensor(classes)
        self.register_buffer("classes", labels.double().unique(), persistent=False)
        #: What ``build`` learned besides the hypothesis's tensors, as plain values.
        self.learned: dict[str, Any] = {}

    def build(self, x: Tensor, y: Tensor, weight: Tensor | None = None) -> "ERMModule":
        """Learn sizes, scales and classes from these rows, and set the starting weights.

        Parameters
        ----------
        x : Tensor of shape (n, ...)
            Features.
        y : Tensor of shape (n,) or (n, t)
            Targets or labels.
        weight : Tensor of shape (n,), default=None
            The rows' weights.

        Returns
        -------
        ERMModule
            This module.
        """
        x, y, weight = (part.detach().cpu() for part in loaders.unpack((x, y, weight)))
        x, y, weight = x[weight > 0], y[weight > 0], weight[weight > 0]
        if not (x.isfinite().all() and y.isfinite().all()):
            raise InputError("The training rows hold NaN or infinity; ERM imputes missing values.")
        if isinstance(self.loss, losses.ClassLoss) and len(self.classes) == 0:
            self.classes = y.double().unique()
        learned: dict[str, Any] = {"targets": y[0].numel(), "as_named": self._is_as_named()}
        self._adapt_loss(learned)
        features = replace(Features.of(x, weight), standardize=self.standardize)
        if x.dtype == torch.long and isinstance(self.hypothesis, hypotheses.Supplied):
            features = replace(features, x=x)
        penalized = bool(self.penalty.terms())
        task = Task(self.loss, self._targets(y), features.weight, penalized, self.seed)
        self.loss.check_link(task.y)
        if self.loss.needs_residual_scale:
            learned["deviations"] = task.units[1, : learned["targets"]].tolist()
            self._adapt_loss(learned)
        task = replace(task, loss=self.loss, as_named=learned["as_named"])
        self.hypothesis.start(features, task)
        if isinstance(self.hypothesis, Trained):
            labelled = isinstance(self.loss, losses.ClassLoss) and y.ndim == 1
            classes = task.y.long().clamp_min(0).numpy() if labelled else None
            self.hypothesis.choose_augmentation(features, task, RowStructure(len(x), classes))
        learned |= {"lr": budget_of(self.hypothesis, len(x)).lr, "unit": null_risk(task)}
        balance, learned["least_gradient"] = balancing(task, self.hypothesis)
        if isinstance(self.hypothesis, hypotheses.FeatureMap):
            learned |= self._start_linear(self.hypothesis, task, balance)
        elif balance is not None:
            learned["balance"] = balance.tolist()
        if isinstance(self.hypothesis, Network):
            self.hypothesis.layers.set_precision(torch.float32)
        if function_terms(self.penalty):
            learned["input_scale"] = features.input_scale.tolist()
        described = losses.FAMILY.describe(self._given_loss)
        self._adopt({"columns": len(features.columns), "loss": described, **learned})
        return self

    def _is_as_named(self) -> bool:
        """Whether the user named optimizer and rate: here, or in their ``configure_optimizers``."""
        if self.optimizer is not None and self.lr is not None:
            return True
        # The coordinates are set before it is called, so only its code can tell if it calls ours.
        for owner in (self, *type(self).__mro__):
            if (configure := vars(owner).get("configure_optimizers")) is None:
                continue
            configure = inspect.unwrap(configure)
            if getattr(configure, "__func__", configure) is ERMModule.configure_optimizers:
                break
            names = getattr(getattr(configure, "__code__", None), "co_names", ())
            if "configure_optimizers" not in names:
                return True
        return False

    def _start_linear(
        self, hypothesis: hypotheses.FeatureMap, task: Task, balance: Tensor | None
    ) -> dict[str, Any]:
        """Set the coordinates and the starting point, and give what suits them."""
        if task.as_named:
            hypothesis.center, hypothesis.scale = hypothesis.named_moments(self.standardize)
            hypothesis.unit = torch.ones_like(hypothesis.unit)
            return {}
        center, spread = task.units
        hypothesis.theta.data[0] = center * hypothesis.intercept
        # Each output's parameters are in its own units, so its steps must be too.
        slopes = null_risk(task) / spread / (1.0 if balance is None else balance)
        steps = (spread / spread.max()).tolist()
        return {"lr": _LINEAR_LR * float(spread.max()), "unit": float(slopes.min()), "steps": steps}

    def _adapt_loss(self, learned: dict[str, Any]) -> None:
        loss, count, classes = self._given_loss, learned.get("targets", 1), len(self.classes)
        if isinstance(loss, losses.ClassLoss) and classes < 2:
            raise InputError("The training rows show only one class; name all with classes=[...].")
        if isinstance(loss, losses.ClassLoss) and count > 1 and classes > 2:
            raise InputError(
                f"Several labels must share two values, such as 0 and 1, but y has {classes}."
            )
        if isinstance(loss, losses.MarginLoss):
            loss = loss.for_classes(classes)
        loss = for_targets(loss, count)
        if loss.needs_residual_scale and "deviations" in learned:
            loss = with_residual_scales(loss, learned["deviations"])
        self.loss = loss

    def _adopt(self, learned: dict[str, Any]) -> None:
        self.learned, hypothesis = learned, self.hypothesis
        self._as_named = learned.get("as_named", False)
        if self.penalty.terms():
            check_forms(self.penalty, None)
            self.penalty.bind(hypothesis.layout())
        for name in ("balance", "input_scale"):
            values = torch.tensor(learned[name], dtype=torch.float64) if name in learned else None
            self.register_buffer(f"_{name}", values, persistent=False)
        self._names = [f"x{index}" for index in range(learned["columns"])]
        # Not submodules, or their parameters would be in the state twice.
        stack = hypothesis.layers if isinstance(hypothesis, Network) else SingleMember(hypothesis)
        terms = FunctionTerms(function_terms(self.penalty), hypothesis)
        vars(self).update(_stack=stack, _function_terms=terms)
        self.easier = nn.ModuleList([] if self._as_named else self.loss.easier_losses())
        self.train_board, self.val_board, self.test_board = map(Scoreboard, [self.loss] * 3)

    def _targets(self, y: Tensor) -> Tensor:
        if not isinstance(self.loss, losses.ClassLoss):
            check_support(self.loss, y)
            return y.double()
        index = torch.searchsorted(self.classes, y.double().contiguous())
        index = index.clamp_max(len(self.classes) - 1)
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
        if self.trainer.strategy.root_device.type == "mps":
            raise InputError("ERMModule needs float64, which MPS lacks: use accelerator='cpu'.")
        if stage == "fit" and not self.learned:
            self.build(*loaders.first_rows(self.trainer))

    def configure_optimizers(self) -> Any:
        hypothesis, learned = self.hypothesis, self.learned
        spec, lr = self.optimizer or budget_of(hypothesis, 1).optimizer, self.lr or learned["lr"]
        decay = recipe_of(hypothesis, self._as_named).decay
        unit = None if self._as_named else learned["unit"] * learned.get("least_gradient", 1)
        optimizer = make_optimizer(spec, self._stack, self.trainer, lr, decay, unit)
        if min(learned.get("steps", [1])) < 1 and not isinstance(optimizer, LBFGS):
            _shorten_steps(optimizer, hypothesis.get_parameter("theta"), learned["steps"])
        monitor = "val_loss" if self.trainer.enable_validation else "train_loss"
        return with_scheduler(optimizer, self.schedule, monitor)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if callable(self.schedule) and not self.trainer.lr_scheduler_configs:
            raise InputError(
                "schedule is a function, but your configure_optimizers returns no scheduler. "
                "Return self.schedule(optimizer) from it too, or leave schedule out."
            )
        named = self._as_named or self.schedule is not None
        schedule = self.schedule or recipe_of(self.hypothesis, self._as_named).schedule
        if self.trainer.lr_scheduler_configs or callable(schedule) or schedule == "constant":
            return
        if math.isfinite(steps := self._steps()):
            for optimizer in self.trainer.optimizers:
                for group in optimizer.param_groups:
                    group.setdefault("peak_lr", group["lr"])
                set_rate(optimizer, schedule, self.global_step, steps, named)
        elif self.schedule is not None:
            raise InputError(
                f"The schedule {schedule!r} needs the number of steps: give the Trainer max_steps."
            )

    def _steps(self) -> float:
        steps = self.trainer.estimated_stepping_batches
        return steps if steps > 0 else math.inf

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        x, y, weight = self._unpack(batch, batch_idx, self.trainer.train_dataloader)
        hypothesis, unit = self.hypothesis, self.learned["unit"]
        if isinstance(hypothesis, Network):
            scores = hypothesis.member_scores(x)
        else:
            rows = hypothesis.augment(x) if isinstance(hypothesis, Trained) else x
            scores = hypothesis(rows).double().unsqueeze(0)
        self._latest = scores.detach().mean(0), y, weight
        loss = loss_at(self.loss, self.easier, self.global_step / self._steps())
        # DDP averages gradients, so each process divides by the average weight of a batch.
        total_weight, members = weight.sum(), len(scores)
        share = total_weight / self.trainer.strategy.reduce(total_weight.clone()).clamp_min(1e-100)
        stacked = Batch(x, y.expand(members, *y.shape), weight.clamp_min(LEAST_WEIGHT))
        penalty, on_function = self._penalties if self.penalty.terms() else None, None
        if self._function_terms.terms:
            # Only a module of the user's takes integers as indices.
            x = x if isinstance(hypothesis, hypotheses.Supplied) else x.double()
            batch = penalties.Batch(x, y, stacked.weight, self._input_scale, self._names)  # type: ignore[arg-type]
            index = torch.arange(len(x), device=x.device).expand(members, -1)
            on_function = self._function_terms(batch, index, scores, share, self._stack)
        total, _ = training_objective(
            self._stack, loss, penalty, scores, stacked, share, unit, self._balance, on_function
        )
        # The members' mean, in the loss's own units. As named, each takes its own whole step.
        return total if self._as_named else total * (unit / members)

    def on_after_backward(self) -> None:
        hypothesis = self.hypothesis
        if isinstance(hypothesis, hypotheses.FeatureMap) and not hypothesis.intercept:
            hypothesis.theta.grad[0] = 0.0  # type: ignore[index]

    def _penalties(self, weights: Tensor) -> Tensor:
        return penalize_each([self.penalty] * len(weights), weights.double())

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        # Not in training_step, which an optimizer with a closure calls several times.
        self._count(self.train_board, *self._latest)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        x, y, weight = self._unpack(batch, batch_idx, self.trainer.val_dataloaders, dataloader_idx)
        self._count(self.val_board, self(x), y, weight)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        x, y, weight = self._unpack(batch, batch_idx, self.trainer.test_dataloaders, dataloader_idx)
        self._count(self.test_board, self(x), y, weight)

    def _unpack(self, batch: Any, number: int, loader: Any, place: int = 0) -> tuple[Tensor, ...]:
        x, y, weight = loaders.unpack(batch)
        if (count := y.shape[1:].numel()) != self.learned.get("targets", 1):
            raise InputError(f"A batch has {count} target(s), unlike the rows of the first.")
        loader = loader[place] if isinstance(loader, list | tuple) else loader
        return x, self._targets(y), loaders.without_repeats(weight, loader, number)

    def _count(self, board: Scoreboard, score: Tensor, y: Tensor, weight: Tensor) -> None:
        board.update(self.loss, score.double()[None], y[None], weight[None])

    def on_train_epoch_end(self) -> None:
        figures = self.train_board.read("train_")
        values = [figures["train_loss"], *self.hypothesis.parameters()]
        if not all(value.isfinite().all() for value in values):
            raise DivergenceError(
                f"The loss stopped being finite in epoch {self.current_epoch}. Lower lr, and "
                "check the data for NaN."
            )
        log_figures(self, figures)

    def on_validation_epoch_end(self) -> None:
        log_figures(self, self.val_board.read("val_"))

    def on_test_epoch_end(self) -> None:
        log_figures(self, self.test_board.read("test_"))

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments as plain values. A module of the user's is left out."""
        terms = [penalties.FAMILY.describe(term) for term in self.penalty.terms()]
        return {
            "hypothesis": hypotheses.FAMILY.describe(self.hypothesis),
            "loss": self.learned.get("loss"),
            "penalty": terms if all(terms) else "your own module, to be passed as penalty=...",
            "lr": self.lr,
            "optimizer": None if callable(self.optimizer) else self.optimizer,
            "schedule": None if callable(self.schedule) else self.schedule,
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
        stored = json.loads(bytes(state_dict["_extra_state"].tolist()))
        if stored["learned"]:
            self._resize(stored, state_dict)
        optional = tuple(f"hypothesis.{start}" for start in self.hypothesis.optional_tensors)
        lacking = {n: t for n, t in self.state_dict().items() if n.startswith(optional)}
        state_dict = {**lacking, **state_dict}
        return super().load_state_dict(state_dict, *args, **options)

    def _resize(self, stored: dict[str, Any], state: Mapping[str, Any]) -> None:
        learned, device = stored["learned"], self.device
        self.classes = torch.tensor(stored["classes"], dtype=torch.float64)
        if learned["loss"] is not None:
            vars(self)["_given_loss"] = losses.resolve(learned["loss"])
        self._adapt_loss(learned)
        if stored["hypothesis"] is not None:
            self.hypothesis = hypotheses.resolve(stored["hypothesis"])
        names = [f"x{index}" for index in range(learned["columns"])]
        self.hypothesis.allocate([Feature(name, name) for name in names], self.loss.outputs)
        own = {n.partition(".")[2]: t for n, t in state.items() if n.startswith("hypothesis.")}
        replace_tensors(self.hypothesis, own)
        self._adopt(learned)
        self.to(device)


def _shorten_steps(optimizer: Optimizer, theta: Tensor, factors: list[float]) -> None:
    """Give each output of ``theta`` its own rate, as a parameter group cannot split a tensor."""
    before: list[Tensor] = []

    def shorten(*_: Any) -> None:
        theta.data.copy_(before.pop().lerp(theta.data, theta.new_tensor(factors)))

    optimizer.register_step_pre_hook(lambda *_: before.append(theta.detach().clone()))
    optimizer.register_step_post_hook(shorten)
