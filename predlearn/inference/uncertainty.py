"""Which covariance a fit gets, and when it is withheld: for summaries, intervals and posteriors."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from predlearn.errors import FitWarning, InputError, check_choice
from predlearn.inference.covariance import cluster_factor
from predlearn.inference.evidence import DRAWS, Evidence
from predlearn.inference.facts import (
    KINDS,
    ROBUST,
    default_kind,
    follows_groups,
    follows_time,
    has_kink,
    is_gaussian,
    residual_freedom,
    valid_kinds,
)
from predlearn.inference.tables import (
    CoefficientRows,
    critical_value,
    p_values,
    score_deviations,
)
from predlearn.losses import Loss

#: An error is withheld if it sees less of the variance. Over time, what it misses is well known.
_LEAST_SEEN, _LEAST_SEEN_OVER_TIME = 0.5, 0.1
#: Or if it has fewer degrees of freedom; but HC3 errs on the wide side however few rows there are.
_LEAST_FREEDOM = 2 - 1e-9


@dataclass(frozen=True)
class Errors:
    """Standard errors (k,), NaN where withheld. Statistics follow Student's t times ``scale``."""

    se: np.ndarray
    scale: Any
    freedom: Any

    def half_width(self, level: float) -> np.ndarray:
        """How far an interval reaches to each side (k,)."""
        return critical_value(level, self.freedom) * self.scale * self.se

    def p_values(self, estimate: np.ndarray) -> np.ndarray:
        """Two-sided (k,), for a true value of 0."""
        return p_values(estimate / (self.scale * self.se), self.freedom)


class Uncertainty:
    """One kind of covariance of a fit: ``cov``, or else the best that the model has.

    ``root`` and ``freedom`` replace those of that kind, as a conjugate posterior's do.
    """

    def __init__(
        self, evidence: Evidence, cov: str | None = None, draws: int = DRAWS,
        root: Tensor | None = None, freedom: float | None = None,
    ) -> None:  # fmt: skip
        facts, loss = evidence.facts(), evidence.loss
        self._evidence, self._facts, self._asked = evidence, facts, cov is not None
        if cov is None:
            kinds = valid_kinds(facts, loss)
            cov = next((kind for kind in kinds if evidence.has(kind, draws)), kinds[0])
        self.kind = cov if root is not None else _checked(cov, loss, facts.timed)
        self.root = evidence.root(cov, draws) if root is None else root
        self._by_group, self._over_time = follows_groups(facts, cov), follows_time(facts, cov)
        own = residual_freedom(facts, loss) if is_gaussian(loss) else math.inf
        self._freedom = freedom or (facts.groups - 1 if self._by_group else own)

    def of_coefficients(self, rows: CoefficientRows) -> tuple[Errors, np.ndarray]:
        """The coefficients' errors, and a root (rows, r) of their covariance."""
        root, found = rows.of(self.root), self._stored("reliability")
        factor, scale, freedom = self._guarded(None if found is None else rows.arrange(found).T)
        root = root * np.reshape(factor, (-1, 1))
        return Errors(np.hypot.reduce(root, axis=1, initial=0.0), scale, freedom), root

    def of_scores(self, x: Tensor) -> Errors:
        """The errors of a single score at each row of ``x``. A warning tells of withheld ones."""
        hypothesis, profile = self._evidence.hypothesis, self._stored("profile")
        se, found = score_deviations(hypothesis, self.root, x).numpy(), None
        if profile is not None and profile.numel():
            parts = (score_deviations(hypothesis, root, x) for root in profile.split(1, dim=1))
            whole, seen, inverse = (part.square().numpy() + 1e-300 for part in parts)
            found = np.stack([seen / whole, whole / inverse])
        factor, scale, freedom = self._guarded(found)
        if profile is None and (terms := self._stored("reliability")) is not None:
            # Without a profile, predictions are as doubtful as the worst coefficient.
            used = terms[1:, 0][~hypothesis.aliased]
            factor = self._guarded(used.numpy().T)[0].max(initial=1.0)
        se = se * factor
        if count := int(np.isnan(se).sum()):
            message = f"No interval for {count} of {len(se)} rows: {self.why_withheld()}"
            warnings.warn(message, FitWarning, stacklevel=3)
        if not self._asked and (ignored := self._ignored()):
            warnings.warn(" ".join([*self._fallback(), *ignored]), FitWarning, stacklevel=3)
        return Errors(se, scale, freedom)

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
        if units and is_gaussian(self._evidence.loss):
            advice += " If the noise is independent from row to row, use cov='HC3'."
        return f"{reason} {advice}"

    def notes(self) -> list[str]:
        """What these errors allow for, and what they do not."""
        facts, modelled = self._facts, self.kind not in ROBUST
        notes = {
            f"Errors are by group, over {facts.groups} groups.": self._by_group,
            f"Errors allow for dependence over {facts.times} distinct times.": self._over_time,
            "These errors take the weights, scaled to a mean of 1, for counts.": (
                modelled and not (facts.even_weights or is_gaussian(self._evidence.loss))
            ),
            "If the weights count identical rows, use summary(weights='counts').": (
                facts.whole_weights and facts.weight_total > facts.rows + 0.5
            ),
        }
        return [*self._fallback(), *self._ignored(), *(n for n, holds in notes.items() if holds)]

    def _fallback(self) -> list[str]:
        best = default_kind(self._facts, self._evidence.loss)
        note = f"This model was stored without {best} errors, so these are {self.kind} ones."
        return [f"{note} Fit again for {best}."] * (not self._asked and self.kind != best)

    def _ignored(self) -> list[str]:
        facts = self._facts
        ignored = {
            "These errors ignore the groups.": facts.groups > 1 and not self._by_group,
            "These errors ignore any dependence over time.": facts.timed and not self._over_time,
        }
        return [text for text, applies in ignored.items() if applies]

    def _stored(self, part: str) -> Tensor | None:
        key, evidence = f"{self.kind}.{part}", self._evidence
        return evidence.root(key) if self.kind in ROBUST and evidence.has(key) else None

    def _guarded(self, found: np.ndarray | None) -> tuple[Any, Any, Any]:
        """A factor for the errors (NaN to withhold one), and the scale and freedom of their t."""
        if found is None:
            return 1.0, 1.0, self._freedom
        (seen, freedom), facts = found, self._facts
        thin = seen < (_LEAST_SEEN_OVER_TIME if self._over_time else _LEAST_SEEN)
        factor = np.where(thin | ((freedom < _LEAST_FREEDOM) & (self.kind != "HC3")), np.nan, 1.0)
        if self.kind == "sandwich" and self._by_group:
            seen = seen * cluster_factor(facts.rows, facts.groups, self.root.shape[2])
        scale = seen.clip(1e-9, 1.0) ** -0.5
        freedom = np.where(np.isinf(freedom), self._freedom, freedom.clip(1.0))
        # HC3 and the sandwich keep their textbook errors, and are corrected in their t alone.
        return (factor * scale, 1.0, freedom) if self._over_time else (factor, scale, freedom)


def _checked(kind: str, loss: Loss, timed: bool) -> str:
    check_choice("cov", kind, KINDS)
    if has_kink(loss) and kind != "bootstrap":
        raise InputError(f"{loss} has a kink, so only cov='bootstrap' is valid for it.")
    if kind in ("classical", "expected") and not (loss.likelihood or is_gaussian(loss)):
        raise InputError(
            f"cov={kind!r} needs a loss that is a negative log-likelihood, and {loss} does not "
            "declare likelihood = True. Use cov='sandwich'."
        )
    if kind == "HC3" and loss.outputs > 1:
        raise InputError("cov='HC3' needs one score for each row; use cov='sandwich'.")
    if kind == "HAC" and not timed:
        raise InputError("cov='HAC' needs the order of the rows: fit(X, y, time=...).")
    return kind
