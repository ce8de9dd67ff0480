"""Coefficients with standard errors, p-values and intervals, where those are valid."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from predlearn.data.dependence import Dependence
from predlearn.errors import check_choice, check_integer
from predlearn.inference.evidence import Evidence
from predlearn.inference.facts import KINDS, Facts, is_gaussian, residual_freedom
from predlearn.inference.tables import CoefficientRows, critical_value
from predlearn.inference.uncertainty import Uncertainty
from predlearn.losses import Loss
from predlearn.terminal import printable

COLUMNS = ["coef", "se", "stat", "p", "ci_low", "ci_high"]
_STATISTICS = ["df_resid", "residual_sd", "r2", "adj_r2", "f_stat", "loglik"]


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
    evidence: Evidence | None, classes: np.ndarray | None, cov: str | None, level: float,
    draws: int, weights: str,
) -> Summary:  # fmt: skip
    """The summary of a fit; networks have no ``evidence``."""
    critical_value(level)
    check_integer("draws", draws, least=20)
    if cov is not None:
        check_choice("cov", cov, KINDS)
    advice = "Use selection.permutation_importance for columns, and calibrate for intervals"
    if evidence is None:
        return Summary(level=level, notes=[f"This hypothesis has no coefficients. {advice}."])
    evidence = evidence.with_weights(weights)
    facts, loss, reason = evidence.facts(), evidence.loss, evidence.objection()
    statistics = fit_statistics(facts, loss, reason is None)
    if not evidence.hypothesis.has_coefficients:
        note = f"A smoother's coefficients mean nothing alone. {advice}, or posterior()."
        return Summary(level=level, notes=[note], **statistics)  # type: ignore[arg-type]
    rows = CoefficientRows(evidence.hypothesis, loss, facts.penalized, classes)  # type: ignore[arg-type]
    coef, notes = rows.estimates(), _compared(classes, loss, facts.penalized)
    if aliased := _terms(rows.index[np.isnan(coef)]):
        notes.append(f"Left out as aliased (constant or dependent): {', '.join(aliased)}.")
    if reason is not None:
        table = pd.DataFrame({"coef": coef}, rows.index).reindex(columns=COLUMNS)
        return Summary(table, None, level, [*notes, f"No p-values: {reason}."], None, **statistics)
    uncertainty = Uncertainty(evidence, cov, draws)
    errors, root = uncertainty.of_coefficients(rows)
    if thin := _terms(rows.index[np.isnan(errors.se) & ~np.isnan(coef)]):
        listed = ", ".join(thin[:10]) + ", ..." * (len(thin) > 10)
        notes.append(f"No p-values for {listed}: {uncertainty.why_withheld()}")
    notes += _undeclared_dependence(evidence, classes is not None)
    with np.errstate(all="ignore"):
        half, covariance = errors.half_width(level), root @ root.T
        columns = [
            coef,
            errors.se,
            coef / errors.se,
            errors.p_values(coef),
            coef - half,
            coef + half,
        ]
    return Summary(
        pd.DataFrame(np.column_stack(columns), rows.index, COLUMNS), uncertainty.kind, level,
        notes + uncertainty.notes(), pd.DataFrame(covariance, rows.index, rows.index), **statistics,
    )  # fmt: skip


def _undeclared_dependence(evidence: Evidence, classify: bool) -> list[str]:
    """The order of rows does not say what ties them, so errors follow only what the user gave."""
    rows = evidence.training
    if rows is None or rows.structure.groups is not None or rows.structure.time is not None:
        return []
    found = Dependence.find(rows.features.x.numpy(), rows.task.y.numpy(), classify).findings()
    note = (
        f"These errors take the rows as independent, but {' and '.join(found)}. They may be "
        "too small: give fit the groups or the time."
    )
    return [note] * bool(found)


def _terms(index: pd.Index) -> list[str]:
    return index.get_level_values("term").unique().tolist()


def _compared(classes: np.ndarray | None, loss: Loss, penalized: bool) -> list[str]:
    """Which class a positive coefficient speaks for."""
    if classes is None:
        return []
    first, second = (repr(str(label)) for label in classes[:2])
    if len(classes) == 2:
        return [f"The event is {second}: a positive coefficient favours it over {first}."]
    if loss.free_outputs < loss.outputs and not penalized:
        return [f"The reference class is {first}: a positive coefficient favours a class over it."]
    if getattr(loss, "strategy", None) == "ovo":
        return ["A positive coefficient favours the first class of its pair."]
    return ["A positive coefficient favours its class over the others."]


def fit_statistics(facts: Facts, loss: Loss, testable: bool) -> dict[str, float]:
    """Those of a summary's statistics that apply."""
    rows, freedom = facts.rows, residual_freedom(facts, loss)
    if not is_gaussian(loss):
        return {"df_resid": freedom, "loglik": -rows * facts.risk if loss.likelihood else math.nan}
    risk, squares = np.float64(facts.risk), np.float64(facts.risk * facts.weight_total)
    usable = freedom if freedom > 0 else math.nan
    with np.errstate(all="ignore"):
        left = risk / facts.variance if facts.variance else np.float64(np.nan)
        explaining = facts.rank - facts.intercept or math.nan
        return {
            "df_resid": freedom,
            "residual_sd": float(np.sqrt(squares / usable)),
            "r2": float(1 - left),
            "adj_r2": float(1 - left * (rows - facts.intercept) / usable),
            "f_stat": float((1 / left - 1) * usable / explaining) if testable else math.nan,
            "loglik": float(facts.log_weights - rows * (np.log(2 * np.pi * squares / rows) + 1))
            / 2,
        }
