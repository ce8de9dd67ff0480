"""The size of the noise, for losses whose default argument is measured in it."""

import torch
from torch import Tensor

from predlearn import penalties
from predlearn.data.features import Features
from predlearn.data.splits import RowStructure
from predlearn.hypotheses import Hypothesis, Linear
from predlearn.linalg.moments import robust_deviation
from predlearn.linear.model import LinearObjective
from predlearn.linear.solvers import InteriorPoint, LeastSquares
from predlearn.losses import Absolute, Squared
from predlearn.penalties import Sum
from predlearn.tuning.strengths import tune_strengths

#: With fewer rows for each parameter, residuals say more about the fit than about the noise.
_ROWS_PER_PARAMETER = 4
_MAX_PARAMETERS = 1000


def residual_deviation(
    hypothesis: Hypothesis, features: Features, y: Tensor, rows: RowStructure
) -> float:
    """The robust SD of the residuals of a robust pilot fit.

    The pilot is the hypothesis itself where that is a smoother, or small and linear in its
    parameters; or else a linear model, or else a constant.
    """
    _, spread = Absolute().score_units(y, features.weight)
    smoother = hypothesis.linear_in_parameters and not hypothesis.has_coefficients
    if smoother and rows.units().max() >= 20:
        return max(_smoother_deviation(hypothesis, features, y, rows), 1e-3 * spread)
    most = min(len(y) // _ROWS_PER_PARAMETER, _MAX_PARAMETERS)
    own = [hypothesis] if hypothesis.has_coefficients else []
    for template in [*own, Linear()] if features.deviation.count_nonzero() < most else own:
        pilot = LinearObjective(template, Absolute(), Sum(), features, y, rows)
        if (~pilot.hypothesis.aliased).sum() < most:
            [median] = InteriorPoint().solve([pilot], "cpu")
            residual = y - median.hypothesis.scores(features.x)
            return max(robust_deviation(torch.nan_to_num(residual), features.weight), 1e-3 * spread)
    return spread


def _smoother_deviation(
    hypothesis: Hypothesis, features: Features, y: Tensor, rows: RowStructure
) -> float:
    """Huber's iteration: least squares on targets that are winsorized about the previous fit."""
    score = torch.full_like(y, Absolute().score_units(y, features.weight)[0])
    penalty = penalties.resolve(hypothesis.default_penalty or "ridge")
    for deviations in (4.0, 2.0, 2.0):
        limit = deviations * robust_deviation(y - score, features.weight)
        winsorized = score + (y - score).clamp(-limit, limit)
        pilot = LinearObjective(hypothesis, Squared(), penalty, features, winsorized, rows)
        [smoother] = LeastSquares().solve([tune_strengths(pilot, LeastSquares(), "cpu")[0]], "cpu")
        score = smoother.hypothesis.scores(features.x)
    return robust_deviation(y - score, features.weight)
