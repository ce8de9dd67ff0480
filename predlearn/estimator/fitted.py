"""Everything that a fit learns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from predlearn import losses
from predlearn.data.copies import RowHashes
from predlearn.data.encoding import Encoder
from predlearn.data.rows import Rows
from predlearn.errors import InputError
from predlearn.estimator.encoded import encode_targets
from predlearn.estimator.probes import made_up_inputs, own_roles
from predlearn.hypotheses import FeatureMap, Hypothesis
from predlearn.inference.cache import InferenceCache
from predlearn.losses import ClassLoss, Loss, MarginLoss
from predlearn.objective import risk
from predlearn.penalties import Sum
from predlearn.solvers import Result
from predlearn.tuning import Path


@dataclass(frozen=True)
class Fitted:
    """A predictor with its preprocessing, and how it came about."""

    hypothesis: Hypothesis
    loss: Loss
    penalty: Sum
    encoder: Encoder
    classes: np.ndarray | None
    result: Result
    row_hashes: RowHashes
    path: Path | None = None
    rank: int | None = None
    edf: float | None = None
    inference: InferenceCache | None = None
    #: The sorted sizes of held-out residuals, scaled to a weight of 1.
    calibration: Tensor | None = None
    #: The mean weight of the rows that they came from.
    calibration_weight: float = 1.0
    #: Made-up inputs, on which a saved model records what the user's own modules give.
    probes: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (rows := self.row_hashes.rows) is None or self.probes:
            return
        roles = own_roles(self.hypothesis, self.loss, self.penalty)
        self.probes.update(made_up_inputs(roles, self.loss, *rows) if roles else {})
        if self.inference is None:
            # Only a model with inference has a reason to keep its training rows alive.
            self.row_hashes.hashes()

    @property
    def linear_model(self) -> FeatureMap | None:
        """The hypothesis, if it has coefficients that can be read one by one."""
        return cast(FeatureMap, self.hypothesis) if self.hypothesis.has_coefficients else None

    @cached_property
    def coefficients(self) -> np.ndarray | None:
        """The intercept and the coefficients (1 + terms,), or one such row for each output."""
        if self.linear_model is None:
            return None
        table = self.loss.identified(self.linear_model.coefficients(), bool(self.penalty.terms()))
        return table.T.squeeze(0).numpy()

    def targets(self, rows: Rows) -> Tensor:
        """The ``y`` of these rows as the loss takes it."""
        return encode_targets(rows, self.loss, self.classes)

    def risk(self, score: Tensor, y: Tensor, weight: Tensor, loss: Any = None) -> float:
        """The mean of ``loss``, or of the model's own, for its scores and targets."""
        own, judge = self.loss, self.loss if loss is None else losses.resolve(loss)
        if isinstance(judge, ClassLoss) != isinstance(own, ClassLoss):
            kind = "regressor" if self.classes is None else "classifier"
            raise InputError(f"The loss {judge} does not apply to a {kind}.")
        if judge.needs_residual_scale:
            raise InputError(f"To evaluate with {judge}, give its argument: no fit has set it.")
        if isinstance(judge, MarginLoss) and isinstance(own, ClassLoss) and score.ndim == 2:
            if judge.trainable:
                judge = judge.multiclass(own.classes, own.strategy.replace("softmax", "auto"))
            else:
                score = own.class_scores(score)
        elif judge is not own and not judge.has_link:
            score = own.inverse_link(score)
        elif judge is not own and not judge.inverse_link(score).allclose(own.inverse_link(score)):
            raise InputError(
                f"{judge} takes scores on the scale of its own link, which this model does not "
                "share. Evaluate with a loss that has the model's link, or none."
            )
        with torch.no_grad():
            return float(risk(judge, score, y, weight))
