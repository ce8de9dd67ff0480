"""Coefficients with standard errors, p-values and intervals, where those are valid."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from predlearn.data.dependence import Dependence
from predlearn.errors import check_choice, check_integer
from predlearn.inference.cache import Covariances, InferenceCache
from predlearn.inference.fit_info import KINDS, FitInfo, is_gaussian, residual_df
from predlearn.inference.tables import CoefficientTable, critical_value
from predlearn.inference.uncertainty import Uncertainty
from predlearn.losses import Loss
from predlearn.terminal import printable

COLUMNS = ["coef", "se", "stat", "p", "ci_low", "ci_high"]
_STATISTICS = ["df_resid", "residual_sd", "r2", "adj_r2", "f_stat", "loglik"]


@dataclass(frozen=True, repr=False)
class Summary:
    """The coefficients of a fit with their errors, as ``ERM.summary`` returns them.

    Whatever does not apply or is not valid is NaN. Printing it shows the table and the notes.

    Attributes
    ----------
    table : DataFrame
        A row for each coefficient, the intercept first, with the columns ``coef``, ``se``,
        ``stat``, ``p``, ``ci_low`` and ``ci_high``. With more than two classes its index is
        ``(class, term)``. An aliased term's row is NaN.
    cov : str or None
        The covariance that was used, or None if no errors are valid.
    level : float
        The level of the intervals.
    notes : list of str
        What the errors allow for, why any are withheld and what to do then. For a classifier,
        they name the class that is the event, or the reference class.
    covariance : DataFrame or None
        The covariance of the coefficients, in the order of ``table``.
    df_resid : float
        The rows less the parameters, without a penalty.
    residual_sd : float
        For least squares, ``sqrt(weighted sum of squared residuals / df_resid)``.
    r2 : float
        For least squares, the explained share of the variance. It is about the mean whenever
        the columns span a constant, with or without an intercept, and otherwise about 0.
    adj_r2 : float
        ``r2`` adjusted for the degrees of freedom.
    f_stat : float
        The F statistic of ``r2``; always the classical one.
    loglik : float
        The log-likelihood, where the loss defines one.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
    >>> summary = pr.OLS().fit(X, y).summary()
    >>> summary.cov, round(summary.r2, 2), summary.table["coef"].round(2).to_dict()
    ('HC3', 0.64, {'intercept': 0.6, 'x0': 0.8})
    """

    table: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=COLUMNS, dtype=float))
    cov: str | None = None
    level: float = 0.95
    notes: list[str] = field(default_factory=list)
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
    cache: InferenceCache | None, classes: np.ndarray | None, cov: str | None, level: float,
    draws: int, weights: str,
) -> Summary:  # fmt: skip
    """The summary of a fit; networks have no ``cache``."""
    critical_value(level)
    check_integer("draws", draws, least=20)
    if cov is not None:
        check_choice("cov", cov, KINDS)
    advice = "Use selection.permutation_importance for columns, and calibrate for intervals"
    if cache is None:
        return Summary(level=level, notes=[f"This hypothesis has no coefficients. {advice}."])
    covariances = Covariances(cache, weights)
    info, loss, reason = covariances.info, cache.loss, covariances.objection
    statistics = goodness_of_fit(info, loss, reason is None)
    if not cache.hypothesis.has_coefficients:
        note = f"A smoother's coefficients mean nothing alone. {advice}, or posterior()."
        return Summary(level=level, notes=[note], **statistics)  # type: ignore[arg-type]
    rows = CoefficientTable(cache.hypothesis, loss, info.penalized, classes)
    coef, notes = rows.estimates(), _compared(classes, loss, info.penalized)
    if aliased := _terms(rows.index[np.isnan(coef)]):
        notes.append(f"Left out as aliased (constant or dependent): {', '.join(aliased)}.")
    if reason is not None:
        table = pd.DataFrame({"coef": coef}, rows.index).reindex(columns=COLUMNS)
        return Summary(table, None, level, [*notes, f"No p-values: {reason}."], None, **statistics)
    uncertainty = Uncertainty(covariances, cov, draws)
    errors, root = uncertainty.of_coefficients(rows)
    if withheld := _terms(rows.index[np.isnan(errors.se) & ~np.isnan(coef)]):
        listed = ", ".join(withheld[:10]) + ", ..." * (len(withheld) > 10)
        notes.append(f"No p-values for {listed}: {uncertainty.why_withheld()}")
    notes += _undeclared_dependence(cache, classes is not None)
    with np.errstate(all="ignore"):
        half, covariance = errors.half_width(level), root @ root.T
        stat, p = coef / errors.se, errors.p_values(coef)
        columns = [coef, errors.se, stat, p, coef - half, coef + half]
    return Summary(
        pd.DataFrame(np.column_stack(columns), rows.index, COLUMNS), uncertainty.kind, level,
        notes + uncertainty.notes(), pd.DataFrame(covariance, rows.index, rows.index), **statistics,
    )  # fmt: skip


def _undeclared_dependence(cache: InferenceCache, classify: bool) -> list[str]:
    """The order of rows does not say what ties them, so errors follow only what the user gave."""
    rows = cache.training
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


def goodness_of_fit(info: FitInfo, loss: Loss, testable: bool) -> dict[str, float]:
    """Those of a summary's statistics that apply."""
    rows, df = info.rows, residual_df(info, loss)
    if not is_gaussian(loss):
        return {"df_resid": df, "loglik": -rows * info.risk if loss.likelihood else math.nan}
    risk, rss = np.float64(info.risk), np.float64(info.risk * info.weight_total)
    usable = df if df > 0 else math.nan
    with np.errstate(all="ignore"):
        left = risk / info.variance if info.variance else np.float64(np.nan)
        explaining = info.rank - info.intercept or math.nan
        return {
            "df_resid": df,
            "residual_sd": float(np.sqrt(rss / usable)),
            "r2": float(1 - left),
            "adj_r2": float(1 - left * (rows - info.intercept) / usable),
            "f_stat": float((1 / left - 1) * usable / explaining) if testable else math.nan,
            "loglik": float(info.log_weights - rows * (np.log(2 * np.pi * rss / rows) + 1)) / 2,
        }
