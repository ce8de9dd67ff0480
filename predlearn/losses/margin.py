"""Classification losses in general: margins for two classes, and reductions for more."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from predlearn.errors import InputError
from predlearn.limits import check_terms
from predlearn.losses.base import Loss, check_shapes
from predlearn.losses.curvature import Curvature, SoftmaxCurvature

STRATEGIES = ("auto", "softmax", "ovr", "ovo")


class ClassLoss(Loss):
    """A loss that also says how scores become classes and, where it can, probabilities."""

    #: How more than two classes are handled.
    strategy = "auto"
    classes = 2

    def targets(self, index: Tensor) -> Tensor:
        """What ``forward`` takes as ``y`` for these class indices."""
        return index

    def output_names(self, classes: list[Any]) -> list[Any]:
        """What each of several scores stands for."""
        return classes

    def class_scores(self, score: Tensor) -> Tensor:
        """One score for each class (n, classes); for two classes, one in all (n,)."""
        return score

    def decide(self, score: Tensor) -> Tensor:
        """The predicted class index (n,). Ties go to the earlier class."""
        return self.class_scores(score).argmax(-1)

    def log_probabilities(self, score: Tensor) -> Tensor | None:
        """Each class's log-probability (n, classes), or None if the loss defines none."""
        return None

    def score_units(self, y: Tensor, weight: Tensor) -> tuple[float, float]:
        return 0.0, 1.0

    def check_link(self, y: Tensor) -> None:
        """``decide`` says what its scores predict."""


class MarginLoss(ClassLoss):
    """A classification loss written in ``margin = y * score``, for labels -1 and +1.

    Scores of shape (n, classes) against class indices (n,) give its multiclass form.

    >>> class Exponential(MarginLoss):
    ...     convex = smooth = True
    ...     def of_margin(self, margin):
    ...         return torch.exp(-margin)
    """

    _template = True

    def of_margin(self, margin: Tensor) -> Tensor:
        """The loss of each margin. A subclass writes this, or else ``forward``."""
        if type(self).forward is MarginLoss.forward:
            raise InputError(f"{type(self).__name__} must define of_margin(margin).")
        return self(margin, torch.ones_like(margin))

    def log_probability(self, margin: Tensor) -> Tensor | None:
        """The log-probability of a label with this margin, or None if the loss defines none."""
        return None

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        if score.ndim == y.ndim + 1 and score.shape[-1] > 1:
            return self.multiclass(score.shape[-1], "auto")(score, y.long())
        check_shapes(score, y)
        return self.of_margin(y * score)

    def for_classes(self, classes: int, strategy: str = "auto") -> ClassLoss:
        """This loss for that many classes."""
        if self.convex is not False and not self.unbounded_margin:
            far, farther = self.of_margin(torch.tensor([10.0, 20.0], dtype=torch.float64))
            self.unbounded_margin = bool(farther < far)
        return self if classes == 2 else self.multiclass(classes, strategy)

    def multiclass(self, classes: int, strategy: str) -> ClassLoss:
        """The form with several scores per row."""
        if strategy == "softmax":
            raise InputError(
                f"multiclass='softmax' needs the logistic loss; {self} takes 'ovr' or 'ovo'."
            )
        return Reduction(self, classes, "ovo" if strategy == "ovo" else "ovr")

    def targets(self, index: Tensor) -> Tensor:
        return 2 * index.double() - 1

    def decide(self, score: Tensor) -> Tensor:
        return (score > 0).long()

    def log_probabilities(self, score: Tensor) -> Tensor | None:
        return self.log_probability(torch.stack([-score, score], dim=-1))


class Reduction(ClassLoss):
    """The sum of a margin loss over binary problems: each class against the rest, or each pair.

    ``code`` (classes, outputs) is each class's label in each problem, and 0 where it sits out.
    """

    code: Tensor

    def __init__(self, binary: MarginLoss, classes: int, strategy: str) -> None:
        super().__init__()
        self.binary, self.classes, self.strategy = binary, classes, strategy
        self.convex, self.smooth = binary.convex, binary.smooth
        outputs = math.comb(classes, 2) if strategy == "ovo" else classes
        check_terms(f"multiclass={strategy!r} for {classes:,} classes", outputs)
        identity = torch.eye(classes, dtype=torch.float64)
        code = 2 * identity - 1
        if strategy == "ovo":
            pairs = itertools.combinations(identity, 2)
            code = torch.stack([later - earlier for earlier, later in pairs], dim=1)
        self.register_buffer("code", code, persistent=False)
        self.outputs = code.shape[1]

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        label = self.code.to(score)[y]
        check_shapes(score, label)
        return (self.binary.of_margin(label * score) * label.abs()).sum(-1)

    @property
    def binary_loss(self) -> Loss:
        return self.binary

    def output_targets(self, y: Tensor) -> tuple[Tensor, Tensor]:
        label = self.code.to(y.device)[y]
        return label, label != 0

    def output_names(self, classes: list[Any]) -> list[Any]:
        if self.strategy == "ovr":
            return classes
        return [f"{classes[int(c.argmax())]} vs {classes[int(c.argmin())]}" for c in self.code.T]

    def warm_up(self) -> list[Loss]:
        easier = [loss for loss in self.binary.warm_up() if isinstance(loss, MarginLoss)]
        return [Reduction(loss, self.classes, self.strategy) for loss in easier]

    def class_scores(self, score: Tensor) -> Tensor:
        if self.strategy == "ovr":
            return score
        code = self.code.to(score)
        later_wins = (score > 0).to(score)
        votes = later_wins @ (code > 0).to(score).T + (1 - later_wins) @ (code < 0).to(score).T
        # Summed margins break ties, and are squeezed so that they never outweigh a vote.
        return votes + F.softsign(score @ code.T) / 3

    def log_probabilities(self, score: Tensor) -> Tensor | None:
        against_rest = self.binary.log_probability(score) if self.strategy == "ovr" else None
        return None if against_rest is None else against_rest.log_softmax(-1)


class Softmax(ClassLoss):
    """``-log softmax(score)[y]``, for scores (..., n, classes) and class indices (..., n)."""

    convex = True
    smooth = True
    likelihood = True
    unbounded_margin = True
    curvature_type = SoftmaxCurvature
    strategy = "softmax"

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = self.outputs = classes

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        check_shapes(score[..., 0], y)
        return -score.log_softmax(-1).gather(-1, y.unsqueeze(-1)).squeeze(-1)

    def value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        # With classes along the first axis, the reductions run over long contiguous rows.
        shifted = score.T.clone(memory_format=torch.contiguous_format)
        shifted -= shifted.amax(0)
        own = y.unsqueeze(0)
        own_score = shifted.gather(0, own)[0]
        # Summing the other classes apart keeps the digits of a row that is all but certain.
        others = shifted.exp_().scatter_(0, own, 0.0).sum(0)
        excess = own_score.expm1().add_(others)
        slope = shifted.scatter_(0, own, -others.unsqueeze(0)).mul_(1 / (1 + excess))
        return excess.log1p_().sub_(own_score), slope.T

    def curvature(self, score: Tensor, y: Tensor) -> Curvature:
        slope = self.value_and_slope(score, y)[1]
        return SoftmaxCurvature(slope.scatter(1, y.unsqueeze(1), 1.0, reduce="add").clamp_min_(0))

    def damped_curvature(self, score: Tensor, y: Tensor, damping: float) -> Curvature:
        curvature = self.curvature(score, y)
        if damping:
            curvature.values.lerp_(score.new_tensor(1 / self.outputs), damping / 10)
        return curvature

    @property
    def free_outputs(self) -> int:
        return self.outputs - 1

    def identified(self, table: Tensor, penalized: bool) -> Tensor:
        """Without a penalty the first class is the reference. With one, intercepts sum to 0."""
        if not penalized:
            return table - table[:, :1]
        return torch.cat([table[:1] - table[:1].mean(1, keepdim=True), table[1:]])

    def log_probabilities(self, score: Tensor) -> Tensor:
        return score.log_softmax(-1)
