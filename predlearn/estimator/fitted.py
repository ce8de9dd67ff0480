"""Everything that a fit learns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn import losses
from predlearn.data.copies import RowHashes
from predlearn.data.encoding import Encoder
from predlearn.data.inputs import Table
from predlearn.data.rows import Rows
from predlearn.data.sparse_encoding import SparseEncoder
from predlearn.data.sparse_tables import SparseTable
from predlearn.errors import InputError
from predlearn.estimator.encoded import encode_targets
from predlearn.estimator.probes import made_up_inputs, own_roles
from predlearn.hypotheses import FeatureMap, Hypothesis
from predlearn.inference.cache import InferenceCache
from predlearn.inference.conformal import Calibration
from predlearn.linalg.threads import map_blocks, slices
from predlearn.losses import ClassLoss, Loss, MarginLoss
from predlearn.losses.base import check_support
from predlearn.losses.targets import PerTarget, for_targets
from predlearn.objective import risk
from predlearn.penalties import Sum
from predlearn.solvers import Result
from predlearn.tuning import Path

#: A model that was fitted to dense rows gets sparse ones in dense blocks of so many entries.
_BLOCK_ENTRIES = 2**22
_CACHED_ROWS = 2**14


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
    #: A function, if it costs more than the fit did.
    edf: float | Callable[[], float] | None = None
    inference: InferenceCache | None = None
    calibration: Calibration | None = None
    #: Made-up inputs, on which a saved model records what the user's own modules give.
    probes: dict[str, Tensor] = field(default_factory=dict)
    target_count: int = 1
    #: Of several targets, if they had names.
    target_names: list[str] | None = None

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
    def effective_df(self) -> float | None:
        """A smoother's effective degrees of freedom."""
        return self.edf() if callable(self.edf) else self.edf

    @cached_property
    def coefficients(self) -> np.ndarray | None:
        """The intercept and the coefficients (1 + terms,), or one such row for each output."""
        if self.linear_model is None:
            return None
        table = self.loss.identified(self.linear_model.coefficients(), bool(self.penalty.terms()))
        return table.T.squeeze(0).numpy()

    @property
    def outputs(self) -> pd.Index | None:
        """What each score stands for, if there are several."""
        loss, numbers = self.loss, range(self.loss.outputs)
        if loss.outputs == 1:
            return None
        if isinstance(loss, PerTarget):
            return pd.Index(self.target_names or [f"y{n}" for n in numbers], name="target")
        if isinstance(loss, ClassLoss) and self.classes is not None:
            return pd.Index(loss.output_names(list(self.classes)), name="class")
        if hasattr(loss, "taus"):
            return pd.Index(loss.get_buffer("taus").tolist(), name="tau")
        return pd.Index(
            ["mean", "log_sd"] if hasattr(loss, "mean_and_sd") else numbers, name="output"
        )

    def scores(self, table: Table) -> Tensor:
        """The scores of these rows, any offset included."""
        return self.with_offset(self._own_scores(table), self.encoder.offsets(table))

    def _own_scores(self, table: Table) -> Tensor:
        # Looking for gaps takes as long as a linear model's product, so its scores are searched.
        if self.hypothesis.propagates_nan and (x := self.encoder.unchecked(table)) is not None:
            score = self.hypothesis.scores(x)
            if np.isfinite(score.numpy()).all():
                return score
        blocks: list[Any] = [table]
        if isinstance(table, SparseTable) and not isinstance(self.encoder, SparseEncoder):
            blocks = table.split(max(1, _BLOCK_ENTRIES // table.shape[1]))
        scores = [self.hypothesis.scores(self.encoder.transform(block)) for block in blocks]
        return scores[0] if len(scores) == 1 else torch.cat(scores)

    def with_offset(self, score: Tensor, offset: Tensor | None) -> Tensor:
        """A hypothesis's scores, with what ``encoder.offsets`` gave for their rows."""
        return score if offset is None else self.loss.shifted(score, offset)

    def predictions(self, score: Tensor) -> np.ndarray:
        """The numbers or labels that these scores stand for."""
        if self.classes is None or not isinstance(self.loss, ClassLoss):
            return self.loss.inverse_link(score).detach().numpy()
        return self.labels(self.loss.decide(score).numpy())

    def probabilities(self, score: Tensor, log: bool = False) -> np.ndarray:
        """The class probabilities that these scores stand for, or their logarithms."""

        def visit(rows: slice) -> np.ndarray:
            logarithms = np.asarray(cast(ClassLoss, self.loss).log_probabilities(score[rows]))
            return logarithms if log else np.exp(logarithms)

        return np.concatenate(map_blocks(visit, slices(len(score) or 1, _CACHED_ROWS), score))

    def labels(self, indices: np.ndarray) -> np.ndarray:
        """The classes at these positions; of several labels, positions (..., t) in each pair."""
        assert self.classes is not None
        several = (np.arange(len(self.classes)),) if self.classes.ndim == 2 else ()
        return self.classes[(*several, indices)]

    def targets(self, rows: Rows) -> Tensor:
        """The ``y`` of these rows as the loss takes it. Named targets are matched by name."""
        matched = rows.with_targets(self.target_names, self.target_count)
        return encode_targets(matched, self.loss, self.classes)

    def risk(self, score: Tensor, y: Tensor, weight: Tensor, loss: Any = None) -> float:
        """The mean of ``loss``, or of the model's own, for its scores and targets."""
        own = judge = self.loss
        if loss is not None:
            judge = for_targets(losses.resolve(loss), self.target_count)
            check_support(judge, y)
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
        elif judge is not own:
            score = _scores_for(judge, own, score)
        with torch.no_grad():
            return float(risk(judge, score, y, weight))


def _scores_for(judge: Loss, own: Loss, score: Tensor) -> Tensor:
    """The scores under ``judge`` that predict what ``score`` does under a model's ``own`` loss."""
    prediction = own.inverse_link(score)
    trials = [score] if judge.has_link else []
    # A model without a link can be judged by a deviance, whose link is the logarithm.
    for trial in [*trials, prediction, prediction.log()]:
        if trial.shape[1:].numel() == judge.outputs:
            same = judge.inverse_link(trial)
            if same.shape == prediction.shape and same.allclose(prediction, atol=0):
                return trial
    raise InputError(
        f"{judge} cannot judge this model: it needs {judge.outputs} score(s) for each row, on the "
        "scale of its own link and within its range. Evaluate with the model's own loss."
    )
