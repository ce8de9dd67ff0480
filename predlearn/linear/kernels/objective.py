"""The objective of a kernel under a ridge, and which problems are solved in that form."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dtrtri
from torch import Tensor

from predlearn.hypotheses import Hypothesis, Kernel
from predlearn.hypotheses.kernel import FACTORED_ROWS, LANDMARKS
from predlearn.linear.kernels.matrix import KernelMatrix
from predlearn.linear.optimum import rows_on_kink, typical_curvature
from predlearn.losses import Loss
from predlearn.objective import Objective
from predlearn.penalties import Sum

#: The rows up to which a kernel is exact: under one strength, and where "cv" needs many fits.
EXACT_ROWS, TUNED_ROWS = 40_000, 20_000
#: The rows up to which features are the quicker way to tune a loss with a kink.
_FEW_TUNED_ROWS = 100
#: The strengths of "cv": their number in a decade, and the decades, with a kink and without.
_PER_DECADE, _KINKED_DECADES, _SMOOTH_DECADES = 2, 9, 11


class KernelObjective(Objective):
    """``risk + ridge * a @ K @ a``, in the coefficients ``a`` of all training rows."""

    hypothesis: Kernel
    #: Gives the same problem on the kernel's features, for the solvers that need a design.
    in_features: Callable[[], Objective]

    def _build(self) -> None:
        kernel = self.hypothesis
        kernel.allocate(self.features.columns, self.loss.outputs)
        kernel.place(self.features)
        #: Shared with the copies that ``at`` makes, so that all folds and strengths have one.
        self.matrix = cache(partial(KernelMatrix, kernel, kernel.points.numpy()))
        [term] = self.penalty.terms()
        if term.strength == "cv" and not term.grid:
            term.grid = self._strengths()

    @classmethod
    def if_suited(cls, template: Hypothesis, *arguments: Any) -> "KernelObjective | None":
        """The objective for ``Objective``'s arguments, unless features serve them better."""
        loss, penalty, _, y = arguments[:4]
        most = min(EXACT_ROWS, exact_rows(template, loss, penalty))
        if len(y) > most or not _is_served(template, loss, penalty):
            return None
        objective = cls(template, *arguments)
        # Under a kink, features need factorizations for each step, strength and fold.
        costly = loss.summand.smooth is False and penalty.is_tuned()
        spanning = objective.hypothesis.spanning_rows(_FEW_TUNED_ROWS if costly else None)
        return objective if spanning is None else None

    def on_rows(self, rows: np.ndarray, penalty: Sum) -> Any:
        # Only training asks for this, and training needs features.
        return self.in_features().on_rows(rows, penalty)

    def _strengths(self) -> list[float]:
        """From where the fit is nearly constant to where float64 ends."""
        kernel, loss = self.hypothesis, self.loss
        curvature = typical_curvature(loss, self.task.constant, self.y, self.weight)
        top = 10 * curvature * (float(kernel.diagonal(kernel.points) @ self.weight) or 1.0)
        decades = _KINKED_DECADES if loss.summand.smooth is False else _SMOOTH_DECADES
        return np.geomspace(top, top / 10**decades, 1 + _PER_DECADE * decades).tolist()

    def rank_and_edf(self, solved: Hypothesis, device: str) -> tuple[None, Any]:
        kernel = cast(Kernel, solved)
        if not kernel.in_dual_form:
            return None, self.in_features().at(self.penalty).rank_and_edf(solved, device)[1]
        score, loss = kernel.training_scores, self.loss
        if loss.summand.smooth is False:
            return None, float(rows_on_kink(self, score).sum())
        if len(score) > FACTORED_ROWS:
            return None, None
        curvatures = loss.curvature(score.squeeze(1), self.y).diagonal().clamp_min(0)
        curvatures = curvatures * self.weight.unsqueeze(1) / (2 * ridge_of(self.penalty))
        # It costs more than the fit, so it waits until it is asked for.
        share = loss.free_outputs / loss.outputs
        return None, partial(_effective_df, self.hypothesis, curvatures, share)

    def unscored_rows(self) -> np.ndarray | None:
        far = self.hypothesis.far_rows
        return None if far is None else far.numpy()


def exact_rows(hypothesis: Hypothesis, loss: Loss, penalty: Sum, automatic: bool = True) -> float:
    """The rows past which a hypothesis may be built on a random sample of them."""
    if not isinstance(hypothesis, Kernel):
        return math.inf
    dual = automatic and _is_served(hypothesis, loss, penalty)
    most = TUNED_ROWS if penalty.is_tuned() else EXACT_ROWS
    return hypothesis.landmarks or (most if dual else LANDMARKS)


def ridge_of(penalty: Sum) -> float:
    """The factor of the squared RKHS norm."""
    form = penalty.form()
    assert form is not None
    return float(form.quadratic)


def _is_ridge(penalty: Sum) -> bool:
    terms = penalty.terms()
    # A user's form must be checked against its measure, on weights that only features have.
    if len(terms) != 1 or not type(terms[0]).form.__module__.startswith("predlearn."):
        return False
    [term] = terms
    strengths = (term.grid or [1.0]) if term.strength == "cv" else [term.strength]
    form = penalty.structure() if term.isotropic and min(strengths) > 0 else None
    return form is not None and not form.kinked and isinstance(form.quadratic, float)


def _is_served(hypothesis: Hypothesis, loss: Loss, penalty: Sum) -> bool:
    # A subclass may have features of its own.
    if type(hypothesis) is not Kernel or not _is_ridge(penalty):
        return False
    own, y = loss.summand, torch.ones(1, dtype=torch.float64)
    logistic = own.classifies and own.likelihood and own.smooth and own.convex
    return bool(own.quadratic or logistic or own.slopes(y) is not None)


def _effective_df(kernel: Kernel, curvatures: Tensor, share: float) -> float:
    """The trace of the hat matrix, for one output at a time and summed."""
    matrix, total = KernelMatrix(kernel, kernel.points.numpy()), 0.0
    for root, count in zip(
        *torch.unique(curvatures.T.sqrt(), return_counts=True, dim=0), strict=True
    ):
        scale = root.numpy()
        system = matrix.block(slice(None), slice(None))
        system *= scale
        system *= scale[:, None]
        np.fill_diagonal(system, system.diagonal() + 1)
        factor, failed = dpotrf(system.T, lower=1, overwrite_a=1)
        if failed:
            return math.nan
        whitener = dtrtri(factor, lower=1, overwrite_c=1)[0]
        own = len(scale) - np.einsum("ij,ij", whitener, whitener)
        if kernel.intercept and (half := whitener @ scale).any():
            own += np.square(half @ whitener).sum() / (half @ half)
        total += int(count) * float(own)
    return share * total
