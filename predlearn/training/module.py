"""The ``LightningModule`` for a user's own ``Trainer`` and loaders."""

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
from predlearn.hypotheses.stacks import Stack
from predlearn.hypotheses.state import replace_tensors
from predlearn.hypotheses.trained import Trained
from predlearn.training import loaders
from predlearn.training.adapters import SingleMember
from predlearn.training.batches import Batch
from predlearn.training.jobs import budget_of, null_risk, recipe_of
from predlearn.training.metrics import LEAST_WEIGHT, Scoreboard, log_figures
from predlearn.training.objective import loss_at, penalize_each, training_objective
from predlearn.training.optimizers import OptimizerSpec, check_optimizer, make_optimizer, set_rate

_LINEAR_LR = 0.1


class ERMModule(LightningModule):
    """A ``LightningModule`` that minimizes ``risk + penalty``, for your own ``Trainer``.

    A batch is ``(x, y)`` or ``(x, y, weight)``, of numbers. Sizes, scales and classes are learned
    from up to the first 100,000 rows of the training loader, unless ``build`` was called first.
    Each epoch logs ``train_loss`` and ``train_rmse`` or ``train_accuracy``, and likewise for
    ``val`` and ``test``. Early stopping and weight averaging are left to your callbacks.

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
    optimizer : str or callable, default=None
        As for ``solvers.Lightning``. By default the hypothesis's own.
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
        """Learn sizes, scales and classes from these rows, and set the starting weights.

        Parameters
        ----------
        x : Tensor of shape (n, ...)
            Features.
        y : Tensor of shape (n,)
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
        given = self.loss
        self._adapt_loss()
        features = replace(Features.of(x, weight), standardize=self.standardize)
        if x.dtype == torch.long and isinstance(self.hypothesis, hypotheses.Supplied):
            features = replace(features, x=x)
        penalized = bool(self.penalty.terms())
        task = Task(self.loss, self._targets(y), features.weight, penalized, self.seed)
        self.loss.check_link(task.y)
        if self.loss.needs_residual_scale:
            self.loss.set_residual_scale(float(task.units[1].max()))
        self.hypothesis.start(features, task)
        if isinstance(self.hypothesis, Trained):
            labelled = isinstance(self.loss, losses.ClassLoss)
            classes = task.y.long().clamp_min(0).numpy() if labelled else None
            self.hypothesis.choose_augmentation(features, task, RowStructure(len(x), classes))
        lr, unit = budget_of(self.hypothesis, len(x)).lr, null_risk(task)
        if isinstance(self.hypothesis, hypotheses.FeatureMap):
            self.hypothesis.theta.data[0] = task.units[0] * self.hypothesis.intercept
            # Its parameters are in the target's units, so its steps must be too.
            spread = float(task.units[1].max())
            lr, unit = _LINEAR_LR * spread, unit / spread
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
        self.easier = nn.ModuleList(self.loss.easier_losses())
        self.train_board, self.val_board, self.test_board = map(Scoreboard, [self.loss] * 3)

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
        if self.trainer.strategy.root_device.type == "mps":
            raise InputError("ERMModule needs float64, which MPS lacks: use accelerator='cpu'.")
        if stage == "fit" and not self.learned:
            self.build(*loaders.first_rows(self.trainer))

    def configure_optimizers(self) -> Optimizer:
        hypothesis, learned = self.hypothesis, self.learned
        stack = hypothesis.layers if isinstance(hypothesis, Network) else SingleMember(hypothesis)
        # Not a submodule, or its parameters would be in the state twice.
        vars(self)["_stack"] = stack
        spec, lr = self.optimizer or budget_of(hypothesis, 1).optimizer, self.lr or learned["lr"]
        decay = recipe_of(hypothesis).decay
        optimizer = make_optimizer(spec, stack, self.trainer, lr, decay, learned["unit"])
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
        hypothesis, unit = self.hypothesis, self.learned["unit"]
        if isinstance(hypothesis, Network):
            scores = hypothesis.member_scores(x)
        else:
            rows = hypothesis.augment(x) if isinstance(hypothesis, Trained) else x
            scores = hypothesis(rows).double().unsqueeze(0)
        self._latest = scores.detach().mean(0), y, weight
        loss = loss_at(self.loss, self.easier, self.global_step / self._steps)
        # DDP averages gradients, so each process divides by the average weight of a batch.
        total_weight = weight.sum()
        share = total_weight / self.trainer.strategy.reduce(total_weight.clone()).clamp_min(1e-100)
        stacked = Batch(x, y.expand(len(scores), -1), weight.clamp_min(LEAST_WEIGHT))
        penalty = self._penalties if self.penalty.terms() else None
        total, _ = training_objective(self._stack, loss, penalty, scores, stacked, share, unit)
        # The members' mean, in the loss's own units.
        return total * (unit / len(scores))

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
        stored = json.loads(bytes(state_dict["_extra_state"].tolist()))
        if stored["learned"]:
            self._resize(stored, state_dict)
        return super().load_state_dict(state_dict, *args, **options)

    def _resize(self, stored: dict[str, Any], state: Mapping[str, Any]) -> None:
        learned, device = stored["learned"], self.device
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
