"""Coefficients with standard errors, p-values and intervals, where those are valid."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from predlearn.errors import InputError, check_choice, check_integer
from predlearn.inference.covariance import cluster_factor
from predlearn.inference.evidence import Evidence
from predlearn.inference.facts import (
    KINDS,
    ROBUST,
    Facts,
    default_kind,
    has_kink,
    is_gaussian,
    residual_freedom,
)
from predlearn.inference.tables import CoefficientRows, critical_value, p_values
from predlearn.losses import Loss
from predlearn.terminal import printable

COLUMNS = ["coef", "se", "stat", "p", "ci_low", "ci_high"]
_STATISTICS = ["df_resid", "residual_sd", "r2", "adj_r2", "f_stat", "loglik"]
#: A robust error is withheld if it sees less of the variance, or has fewer degrees of freedom.
_LEAST_SEEN, _LEAST_FREEDOM = 0.5, 4.0


@dataclass(frozen=True, repr=False)
class Summary:
    """``table`` has a row for each coefficient; whatever does not apply or is not valid is NaN.

    ``cov`` names the covariance that was used, or is None; ``notes`` then say why, and what to do.
    """

    table: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=COLUMNS, dtype=float))
    cov: str | None = None
    level: float = 0.95
    notes: list[str] = field(default_factory=list)
    #: The covariance of the coefficients, in the order of ``table``.
    covariance: pd.DataFrame | None = None
    df_resid: float = math.nan
    residual_sd: float = math.nan
    r2: float = math.nan
    adj_r2: float = math.nan
    f_stat: float = math.nan
    loglik: float = math.nan

    def __repr__(self) -> str:
        shown = self.table.dropna(axis=1, how="all").rename(index=lambda n: printable(str(n)))
        lines = [shown.to_string(float_format="{:.6g}".format, na_rep="")] * bool(len(shown))
        if self.cov is not None:
            lines.append(f"{self.cov} errors, {100 * self.level:g}% intervals")
        values = {name: getattr(self, name) for name in _STATISTICS}
        lines.append("  ".join(f"{n} {v:.7g}" for n, v in values.items() if not math.isnan(v)))
        return "\n".join(filter(None, [*lines, *map(printable, self.notes)]))


def summarize(
    evidence: Evidence | None, classes: np.ndarray | None, cov: str | None, level: float, draws: int
) -> Summary:
    """The summary of a fit; networks have no ``evidence``."""
    critical_value(level)
    check_integer("draws", draws, least=20)
    if cov is not None:
        check_choice("cov", cov, KINDS)
    advice = "Use selection.permutation_importance for columns, and calibrate for intervals"
    if evidence is None:
        return Summary(level=level, notes=[f"This hypothesis has no coefficients. {advice}."])
    facts, loss, reason = evidence.facts(), evidence.loss, evidence.objection()
    statistics = fit_statistics(facts, loss, reason is None)
    if not evidence.hypothesis.has_coefficients:
        note = f"A smoother's coefficients mean nothing alone. {advice}, or posterior()."
        return Summary(level=level, notes=[note], **statistics)  # type: ignore[arg-type]
    rows = CoefficientRows(evidence.hypothesis, loss, facts.penalized, classes)  # type: ignore[arg-type]
    coef, notes = rows.estimates(), []
    if aliased := rows.index[np.isnan(coef)].get_level_values("term").unique().tolist():
        notes.append(f"Left out as aliased (constant or dependent): {', '.join(aliased)}.")
    if reason is not None:
        table = pd.DataFrame({"coef": coef}, rows.index).reindex(columns=COLUMNS)
        return Summary(table, None, level, [*notes, f"No p-values: {reason}."], None, **statistics)
    kind = _checked(cov, loss) if cov else default_kind(facts, loss)
    root = rows.of(evidence.root(kind, draws))
    seen: Any = 1.0
    freedom: Any = reference_freedom(facts, loss, kind)
    if kind in ROBUST:
        seen, freedom = rows.arrange(evidence.root("reliability")).T
        thin = ~np.isnan(coef) & ((seen < _LEAST_SEEN) | (freedom < _LEAST_FREEDOM))
        root[thin] = np.nan
        notes += _too_thin(rows.index[thin], facts)
        seen = np.minimum(1.0, seen * _inflation(facts, root.shape[1], kind))
    se = np.hypot.reduce(root, axis=1, initial=0.0)
    with np.errstate(all="ignore"):
        statistic, covariance = coef / se, pd.DataFrame(root @ root.T, rows.index, rows.index)
        reach = critical_value(level, freedom) * se / np.sqrt(seen)
        p = p_values(statistic * np.sqrt(seen), freedom)
    columns = np.column_stack([coef, se, statistic, p, coef - reach, coef + reach])
    table, notes = pd.DataFrame(columns, rows.index, COLUMNS), notes + _caveats(facts, loss, kind)
    return Summary(table, kind, level, notes, covariance, **statistics)


def _inflation(facts: Facts, parameters: int, kind: str) -> float:
    """What the covariance has already been multiplied by, to allow for a small sample."""
    if kind == "sandwich" and facts.groups:
        return cluster_factor(facts.rows, facts.groups, parameters)
    return 1.0


def _too_thin(index: pd.Index, facts: Facts) -> list[str]:
    names = index.get_level_values("term").unique().tolist()
    listed = ", ".join(names[:10]) + ", ..." * (len(names) > 10)
    note = (
        f"No p-values for {listed}: too few {'groups' if facts.groups else 'rows'} decide them "
        "for robust errors. Merge rare levels, or get more data."
    )
    return [note] * bool(names)


def reference_freedom(facts: Facts, loss: Loss, kind: str) -> float:
    """The degrees of freedom of the statistics' distribution; infinite for the normal."""
    if facts.groups and kind in ROBUST:
        return facts.groups - 1
    return residual_freedom(facts, loss) if is_gaussian(loss) else math.inf


def fit_statistics(facts: Facts, loss: Loss, testable: bool) -> dict[str, float]:
    """Those of a summary's statistics that apply."""
    rows, freedom = facts.rows, residual_freedom(facts, loss)
    if not is_gaussian(loss):
        return {"df_resid": freedom, "loglik": -rows * facts.risk if loss.likelihood else math.nan}
    risk, squares = np.float64(facts.risk), np.float64(facts.risk * facts.weight_total)
    usable = freedom if freedom > 0 else math.nan
    with np.errstate(all="ignore"):
        left = risk / facts.variance if facts.variance else np.float64(np.nan)
        explaining = facts.rank - facts.intercept
        return {
            "df_resid": freedom,
            "residual_sd": float(np.sqrt(squares / usable)),
            "r2": float(1 - left),
            "adj_r2": float(1 - left * (rows - facts.intercept) / usable),
            "f_stat": float((1 / left - 1) * usable / explaining) if testable else math.nan,
            "loglik": float(facts.log_weights - rows * (np.log(2 * np.pi * squares / rows) + 1))
            / 2,
        }


def _checked(kind: str, loss: Loss) -> str:
    if has_kink(loss) and kind != "bootstrap":
        raise InputError(f"{loss} has a kink, so only cov='bootstrap' is valid for it.")
    if kind in ("classical", "expected") and not (loss.likelihood or is_gaussian(loss)):
        raise InputError(
            f"cov={kind!r} needs a loss that is a negative log-likelihood, and {loss} does not "
            "declare likelihood = True. Use cov='sandwich'."
        )
    if kind == "HC3" and loss.outputs > 1:
        raise InputError("cov='HC3' needs one score for each row; use cov='sandwich'.")
    return kind


def _caveats(facts: Facts, loss: Loss, kind: str) -> list[str]:
    by_group = bool(facts.groups) and kind in ROBUST
    modelled = kind in ("classical", "expected")
    caveats = {
        f"Errors are by group, over {facts.groups} groups.": by_group,
        "These errors ignore the groups.": facts.groups and not by_group,
        "These errors ignore any dependence over time.": facts.timed,
        "These errors take the weights, scaled to a mean of 1, for counts.": (
            modelled and not (facts.even_weights or is_gaussian(loss))
        ),
    }
    return [text for text, applies in caveats.items() if applies]
