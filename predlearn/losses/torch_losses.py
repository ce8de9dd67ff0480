"""What torch's own loss modules stand for."""

import torch
from torch import nn

from predlearn.errors import InputError
from predlearn.losses.base import Loss, SuppliedLoss
from predlearn.losses.classification import Logistic
from predlearn.losses.margin import ClassLoss

_LOGISTIC = (nn.BCEWithLogitsLoss, nn.CrossEntropyLoss, nn.SoftMarginLoss)
#: Losses of probabilities, several labels, pairs or sequences, with the nearest built-in loss.
_UNSERVED = {
    "logistic": (
        nn.BCELoss, nn.NLLLoss, nn.KLDivLoss, nn.MultiLabelSoftMarginLoss, nn.CTCLoss, *_LOGISTIC,
    ),
    "hinge": (
        nn.MultiMarginLoss, nn.MultiLabelMarginLoss, nn.HingeEmbeddingLoss, nn.MarginRankingLoss,
        nn.CosineEmbeddingLoss, nn.TripletMarginLoss, nn.TripletMarginWithDistanceLoss,
    ),
    "gaussian": (nn.GaussianNLLLoss,),
}  # fmt: skip
_BY_ROWS = "Give each row its class's weight instead: as sample_weight, or third in a batch."
#: The value at which each argument changes nothing, and what to do for another.
_ARGUMENTS = {
    "weight": (1, _BY_ROWS),
    "pos_weight": (1, _BY_ROWS),
    "label_smoothing": (0, "Use a penalty instead, such as {'ridge': 'cv'}."),
    "ignore_index": (-100, "Leave those rows out instead, or give them a weight of 0."),
}


class BinaryLogistic(Logistic):
    """The logistic loss, where the user has named its form for two classes."""

    def for_classes(self, classes: int, strategy: str = "auto") -> ClassLoss:
        if classes > 2:
            raise InputError(
                f"This loss takes two classes, but y has {classes} values. For more, use "
                "nn.CrossEntropyLoss() or 'logistic'."
            )
        return Logistic()


def is_logistic(module: object) -> bool:
    """Whether ``module`` is the logistic loss under one of torch's names."""
    if hasattr(module, "inverse_link"):
        return type(module) is BinaryLogistic
    return any(getattr(type(module), "forward", None) is kind.forward for kind in _LOGISTIC)


def from_module(module: nn.Module) -> Loss:
    """The loss that a plain module stands for. It may be changed, so pass a copy."""
    name = type(module).__name__
    if hasattr(module, "inverse_link"):
        return SuppliedLoss(module)
    if is_logistic(module):
        for argument, (neutral, advice) in _ARGUMENTS.items():
            value = getattr(module, argument, None)
            if value is not None and (torch.as_tensor(value) != neutral).any():
                raise InputError(f"The argument {argument} of {name} is not supported. {advice}")
        return Logistic() if isinstance(module, nn.CrossEntropyLoss) else BinaryLogistic()
    for nearest, kinds in _UNSERVED.items():
        if isinstance(module, kinds):
            raise InputError(
                f"{name} cannot be the loss, which takes a raw score and one target for each row. "
                f"Use loss={nearest!r}, or for a classification loss of your own, subclass "
                "pr.losses.MarginLoss."
            )
    if type(module).forward is nn.PoissonNLLLoss.forward and module.log_input:
        vars(module).update(inverse_link=torch.exp, convex=True, smooth=True)
    return SuppliedLoss(module)
