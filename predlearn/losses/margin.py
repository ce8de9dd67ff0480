"""Classification losses in general: margins for two classes, and their forms for more."""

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
    """A loss that also says how scores become classes and, where it can, probabilities.

    Every classifier's ``loss_`` is one. To write your own, subclass ``MarginLoss``.

    Attributes
    ----------
    classes : int
        The number of classes.
    strategy : {"auto", "softmax", "ovr", "ovo"}
        How more than two classes are handled.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> loss = pr.losses.Logistic().for_classes(3)
    >>> loss.strategy, loss.decide(torch.tensor([[0.0, 2.0, 1.0]]))
    ('softmax', tensor([1]))
    """

    classifies = True
    #: How more than two classes are handled.
    strategy = "auto"
    classes = 2

    def targets(self, index: Tensor) -> Tensor:
        """What ``forward`` takes as ``y`` for these classes.

        Parameters
        ----------
        index : Tensor
            Class indices (n,), from 0.

        Returns
        -------
        Tensor
            -1 and +1 for two classes, and otherwise the indices (n,).
        """
        return index

    def output_names(self, classes: list[Any]) -> list[Any]:
        """What each of several scores stands for.

        Parameters
        ----------
        classes : list
            The labels, in order.

        Returns
        -------
        list
            For each score, a label, or a text that names a pair of them.
        """
        return classes

    def class_scores(self, score: Tensor) -> Tensor:
        """One score for each class. Under ``"ovo"``, it counts the class's votes.

        Parameters
        ----------
        score : Tensor
            Scores (n,), or (n, outputs).

        Returns
        -------
        Tensor
            (n, classes); for two classes, the one score (n,).
        """
        return score

    def decide(self, score: Tensor) -> Tensor:
        """The predicted classes. Ties go to the earlier class.

        Parameters
        ----------
        score : Tensor
            Scores (n,), or (n, outputs).

        Returns
        -------
        Tensor
            Class indices (n,).
        """
        return self.class_scores(score).argmax(-1)

    def log_probabilities(self, score: Tensor) -> Tensor | None:
        """Each class's log-probability.

        Parameters
        ----------
        score : Tensor
            Scores (n,), or (n, outputs).

        Returns
        -------
        Tensor or None
            (n, classes), or None if the loss defines no probabilities.
        """
        return None

    def score_units(self, y: Tensor, weight: Tensor) -> tuple[float, float]:
        return 0.0, 1.0


class MarginLoss(ClassLoss):
    """The base of classification losses, written in ``margin = y * score`` for labels -1 and +1.

    **A subclass must write** ``of_margin``. It then serves any number of classes: scores (n,
    classes) against class indices (n,) give its multiclass form.

    **It may declare** all that a ``Loss`` may, and write ``log_probability`` to get probabilities.
    If it reaches its minimum at a finite margin, as the squared hinge does, it declares
    ``unbounded_margin = False``. Otherwise an unpenalized fit to separated classes has the status
    ``separation``.

    Examples
    --------
    The loss of AdaBoost:

    >>> import torch
    >>> import predlearn as pr
    >>> class Exponential(pr.losses.MarginLoss):
    ...     convex = smooth = True
    ...
    ...     def of_margin(self, margin):
    ...         return torch.exp(-margin)
    >>> model = pr.ERM(loss=Exponential()).fit([[0], [1], [2], [3]], ["a", "b", "a", "b"])
    >>> model.predict([[0], [3]]).tolist(), model.result_.status
    (['a', 'b'], 'optimal')
    """

    _template = True

    def of_margin(self, margin: Tensor) -> Tensor:
        """The loss of each margin. A subclass writes this, or else ``forward``.

        Parameters
        ----------
        margin : Tensor
            ``y * score``, of any shape.

        Returns
        -------
        Tensor
            Losses of the same shape.
        """
        if type(self).forward is MarginLoss.forward:
            raise InputError(f"{type(self).__name__} must define of_margin(margin).")
        return self(margin, torch.ones_like(margin))

    def log_probability(self, margin: Tensor) -> Tensor | None:
        """The log-probability of a label, which gives ``predict_proba`` and ``sample``.

        Parameters
        ----------
        margin : Tensor
            That label's margins, of any shape.

        Returns
        -------
        Tensor or None
            Of the same shape. None, the default, if the loss defines no probabilities.
        """
        return None

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        if score.ndim == y.ndim + 1 and score.shape[-1] > 1:
            return self.multiclass(score.shape[-1], "auto")(score, y.long())
        check_shapes(score, y)
        return self.of_margin(y * score)

    def for_classes(self, classes: int, strategy: str = "auto") -> ClassLoss:
        """For fits: this loss for a number of classes.

        Parameters
        ----------
        classes : int
            The number of classes, at least 2.
        strategy : {"auto", "softmax", "ovr", "ovo"}, default="auto"
            See ``multiclass``.

        Returns
        -------
        ClassLoss
            The loss itself for two classes, and otherwise its multiclass form.
        """
        return self if classes == 2 else self.multiclass(classes, strategy)

    def multiclass(self, classes: int, strategy: str) -> ClassLoss:
        """For fits: the form of this loss with several scores for each row.

        Parameters
        ----------
        classes : int
            The number of classes.
        strategy : {"auto", "softmax", "ovr", "ovo"}
            ``"ovr"`` sums the loss over each class against the rest, and ``"ovo"`` over each pair.
            Only the logistic loss has ``"softmax"``, which is its ``"auto"``; that of others is
            ``"ovr"``.

        Returns
        -------
        ClassLoss
            A loss of scores (n, outputs) and class indices (n,).
        """
        if strategy == "softmax":
            raise InputError(
                f"multiclass='softmax' needs the logistic loss; {self} takes 'ovr' or 'ovo'."
            )
        return BinaryReduction(self, classes, "ovo" if strategy == "ovo" else "ovr")

    def targets(self, index: Tensor) -> Tensor:
        return 2 * index.double() - 1

    def decide(self, score: Tensor) -> Tensor:
        return (score > 0).long()

    def log_probabilities(self, score: Tensor) -> Tensor | None:
        return self.log_probability(torch.stack([-score, score], dim=-1))


class BinaryReduction(ClassLoss):
    """The sum of a margin loss over binary problems: each class against the rest, or each pair.

    ``code`` (classes, outputs) is each class's label in each problem, and 0 where it sits out.
    """

    #: Each binary problem is solved, and checked for separation, on its own.
    unbounded_margin = False
    output_share = 1.0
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

    def output_losses(self) -> list[Loss]:
        return [self.binary] * self.outputs

    def output_targets(self, y: Tensor) -> tuple[Tensor, Tensor]:
        label = self.code.to(y.device)[y]
        return label, label != 0

    def output_names(self, classes: list[Any]) -> list[Any]:
        if self.strategy == "ovr":
            return classes
        return [f"{classes[int(c.argmax())]} vs {classes[int(c.argmin())]}" for c in self.code.T]

    def easier_losses(self) -> list[Loss]:
        stages = self.binary.easier_losses()
        return [BinaryReduction(loss, self.classes, self.strategy) for loss in stages]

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

    def identified(self, table: Tensor, penalized: bool) -> Tensor:
        """Without a penalty the first class is the reference. With one, intercepts sum to 0."""
        if not penalized:
            return table - table[:, :1]
        return torch.cat([table[:1] - table[:1].mean(1, keepdim=True), table[1:]])

    def log_probabilities(self, score: Tensor) -> Tensor:
        return score.log_softmax(-1)
