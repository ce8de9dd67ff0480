"""The size of the noise, for losses whose default argument is measured in it."""

import torch
from torch import Tensor

from predlearn.data.features import Features
from predlearn.data.splits import RowStructure
from predlearn.hypotheses import FeatureMap, Hypothesis, Linear
from predlearn.linalg.moments import robust_deviation
from predlearn.losses import Absolute
from predlearn.objective import Objective
from predlearn.penalties import Sum
from predlearn.solvers import InteriorPoint

#: With fewer rows for each parameter, residuals say more about the fit than about the noise.
_ROWS_PER_PARAMETER = 4
_MAX_PARAMETERS = 1000


def residual_deviation(hypothesis: Hypothesis, features: Features, y: Tensor) -> float:
    """The robust SD of the residuals of a pilot fit with the absolute loss.

    The pilot is the hypothesis itself where that is small and linear in its parameters, or else
    a linear model, or else a constant.
    """
    _, spread = Absolute().score_units(y, features.weight)
    most = min(len(y) // _ROWS_PER_PARAMETER, _MAX_PARAMETERS)
    own = [hypothesis] if isinstance(hypothesis, FeatureMap) and not hypothesis.smoother else []
    for template in [*own, Linear()] if len(features.mean) < most else own:
        pilot = Objective(template, Absolute(), Sum(), features, y, RowStructure(len(y)))
        if len(pilot.hypothesis.penalized()) < most:
            InteriorPoint().solve([pilot], "cpu")
            residual = y - pilot.hypothesis.scores(features.x)
            return max(robust_deviation(torch.nan_to_num(residual), features.weight), 1e-3 * spread)
    return spread
