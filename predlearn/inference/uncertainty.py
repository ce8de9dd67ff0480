"""Which covariance a fit gets, and when it is withheld: for summaries, intervals and posteriors."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from torch import Tensor

from predlearn.errors import FitWarning, InputError, check_choice
from predlearn.inference import fit_info
from predlearn.inference.cache import DRAWS, Covariances
from predlearn.inference.covariance import cluster_factor
from predlearn.inference.families import variance_power
from predlearn.inference.fit_info import KINDS, ROBUST, has_dispersion, has_kink, is_gaussian
from predlearn.inference.tables import CoefficientTable, critical_value, score_deviations
from predlearn.losses import Loss

#: An error is withheld if it captures less of the variance. Over time, the rest is well known.
_MIN_CAPTURED, _MIN_CAPTURED_OVER_TIME = 0.5, 0.1
#: Or if it has fewer degrees of freedom; but HC3 errs on the wide side however few rows there are.
_MIN_DF = 2 - 1e-9


@dataclass(frozen=True)
class StandardErrors:
    """Standard errors (k,), NaN where withheld. Statistics follow Student's t times ``scale``."""

    se: np.ndarray
    scale: Any
    df: Any

    def half_width(self, level: float) -> np.ndarray:
        """The half-widths (k,) of intervals."""
        return critical_value(level, self.df) * self.scale * self.se

    def p_values(self, estimate: np.ndarray) -> np.ndarray:
        """Two-sided (k,), for a true value of 0."""
        return 2 * special.stdtr(self.df, -np.abs(estimate / (self.scale * self.se)))


class Uncertainty:
    """One kind of covariance of a fit: ``cov``, or else the best that the model has.

    ``root`` and ``df`` replace those of that kind, as a conjugate posterior's do.
    """

    def __init__(
        self, covariances: Covariances, cov: str | None = None, draws: int = DRAWS,
        root: Tensor | None = None, df: float | None = None,
    ) -> None:  # fmt: skip
        info, loss = covariances.info, covariances.loss
        self._covariances, self._info, self._asked = covariances, info, cov is not None
        kinds = fit_info.valid_kinds(info, loss)
        if cov is None:
            cov = next((kind for kind in kinds if covariances.has(kind, draws)), kinds[0])
        self._best, self._fell_back = kinds[0], not self._asked and cov != kinds[0]
        self.kind = cov if root is not None else _checked(cov, loss, info.timed)
        self.root = covariances.root(cov, draws) if root is None else root
        self._by_group, self._over_time = info.follows_groups(cov), info.follows_time(cov)
        own = fit_info.residual_df(info, loss) if is_gaussian(loss) else math.inf
        self._df = df or (info.groups - 1 if self._by_group else own)

    def of_coefficients(self, rows: CoefficientTable) -> tuple[StandardErrors, np.ndarray]:
        """The coefficients' errors, and a root (rows, r) of their covariance."""
        terms = self._covariances.coefficient_corrections(self.kind)
        factor, scale, df = self._corrected(None if terms is None else rows.arrange(terms).T)
        root = rows.of(self.root) * np.reshape(factor, (-1, 1))
        return StandardErrors(np.hypot.reduce(root, axis=1, initial=0.0), scale, df), root

    def of_scores(self, x: Tensor) -> StandardErrors:
        """The errors of the first score at each row of ``x``. A warning tells of withheld ones."""
        covariances, hypothesis = self._covariances, self._covariances.hypothesis
        roots = covariances.prediction_corrections(self.kind)
        se, corrections = score_deviations(hypothesis, self.root, x).numpy(), None
        if roots is not None and roots.numel():
            parts = (score_deviations(hypothesis, root, x) for root in roots.split(1, dim=1))
            whole, captured, inverse = (part.square().numpy() + 1e-300 for part in parts)
            corrections = np.stack([captured / whole, whole / inverse])
        factor, scale, df = self._corrected(corrections)
        if roots is None and (terms := covariances.coefficient_corrections(self.kind)) is not None:
            # Without their own corrections, predictions are as doubtful as the worst coefficient.
            used = terms[1:, 0][~hypothesis.aliased]
            factor = self._corrected(used.numpy().T)[0].max(initial=1.0)
        se = se * factor
        if count := int(np.isnan(se).sum()):
            message = f"No interval for {count} of {len(se)} rows: {self.why_withheld()}"
            warnings.warn(message, FitWarning, stacklevel=3)
        if not self._asked and (ignored := self._ignored()):
            warnings.warn(" ".join([*self._fallback(), *ignored]), FitWarning, stacklevel=3)
        return StandardErrors(se, scale, df)

    def why_withheld(self) -> str:
        """The reason for errors that are NaN, and what to do."""
        if self.kind == "HC3":
            return (
                "a single row decides them, so nothing shows its noise. Merge rare levels, or use "
                "cov='classical' if all rows are equally noisy."
            )
        units = ["groups"] * self._by_group + ["independent periods"] * self._over_time
        reason = f"too few {' or '.join(units) or 'rows'} decide them for robust errors."
        advice = "Merge rare levels, or get more data."
        if units and is_gaussian(self._covariances.loss):
            advice += " If the noise is independent from row to row, use cov='HC3'."
        return f"{reason} {advice}"

    def notes(self) -> list[str]:
        """What these errors allow for, and what they do not."""
        info, loss, modelled = self._info, self._covariances.loss, self.kind not in ROBUST
        notes = {
            f"Errors are by group, over {info.groups} groups.": self._by_group,
            f"Errors allow for dependence over {info.times} distinct times.": self._over_time,
            "These errors take the weights, scaled to a mean of 1, for counts.": (
                modelled and not (info.even_weights or has_dispersion(loss))
            ),
            "These errors take the dispersion for 1. If it is larger, they are too small.": (
                modelled and variance_power(loss) == 1
            ),
            "The loss is not convex, so these are the errors at one local minimum.": (
                loss.convex is False
            ),
            "If the weights count identical rows, use summary(weights='counts').": (
                info.whole_weights and info.weight_total > info.rows + 0.5
            ),
        }
        return [*self._fallback(), *self._ignored(), *(n for n, holds in notes.items() if holds)]

    def _fallback(self) -> list[str]:
        note = f"This model was stored without {self._best} errors, so these are {self.kind} ones."
        return [f"{note} Fit again for {self._best}."] * self._fell_back

    def _ignored(self) -> list[str]:
        groups = ["the groups"] * (self._info.groups > 1 and not self._by_group)
        time = ["any dependence over time"] * (self._info.timed and not self._over_time)
        return [f"These errors ignore {structure}." for structure in groups + time]

    def _corrected(self, corrections: np.ndarray | None) -> tuple[Any, Any, Any]:
        """A factor for the errors (NaN to withhold one), and the scale and df of their t."""
        if corrections is None:
            return 1.0, 1.0, self._df
        (captured, df), info = corrections, self._info
        biased = captured < (_MIN_CAPTURED_OVER_TIME if self._over_time else _MIN_CAPTURED)
        factor = np.where(biased | ((df < _MIN_DF) & (self.kind != "HC3")), np.nan, 1.0)
        if self.kind == "sandwich" and self._by_group:
            captured = captured * cluster_factor(info.rows, info.groups, self.root.shape[2])
        scale = captured.clip(1e-9, 1.0) ** -0.5
        df = np.where(np.isinf(df), self._df, df.clip(1.0))
        # HC3 and the sandwich keep their textbook errors, and are corrected in their t alone.
        return (factor * scale, 1.0, df) if self._over_time else (factor, scale, df)


def _checked(kind: str, loss: Loss, timed: bool) -> str:
    check_choice("cov", kind, KINDS)
    if has_kink(loss) and kind != "bootstrap":
        raise InputError(f"{loss} has a kink, so only cov='bootstrap' is valid for it.")
    if kind in ("classical", "expected") and not fit_info.is_modelled(loss):
        raise InputError(
            f"cov={kind!r} needs a loss that is a negative log-likelihood, and {loss} does not "
            "declare likelihood = True. Use cov='sandwich'."
        )
    if kind == "HC3" and loss.outputs > 1:
        raise InputError("cov='HC3' needs one score for each row; use cov='sandwich'.")
    if kind == "HAC" and not timed:
        raise InputError("cov='HAC' needs the order of the rows: fit(X, y, time=...).")
    return kind
