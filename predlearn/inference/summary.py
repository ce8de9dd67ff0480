"""Coefficients with standard errors, p-values and intervals, where those are valid."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from predlearn.data.dependence import Dependence
from predlearn.data.sparse_tables import SparseTable
from predlearn.errors import check_choice, check_integer
from predlearn.inference.cache import Covariances, InferenceCache
from predlearn.inference.fit_info import KINDS, FitInfo, is_gaussian, residual_df
from predlearn.inference.tables import CoefficientTable, critical_value
from predlearn.inference.uncertainty import Uncertainty
from predlearn.linalg.sparse import Sparse
from predlearn.losses import Loss
from predlearn.terminal import printable

COLUMNS = ["coef", "se", "stat", "p", "ci_low", "ci_high"]
_STATISTICS = [
    "df_resid", "residual_sd", "r2", "adj_r2", "f_stat", "dispersion", "deviance", "null_deviance",
    "loglik", "aic", "bic",
]  # fmt: skip


@dataclass(frozen=True, repr=False)
class Summary:
    """The coefficients of a fit with their errors, as ``ERM.summary`` returns them.

    Whatever does not apply or is not valid is NaN. Printing it shows the table and the notes.

    Several targets, labels or quantiles get what separate fits would. Each statistic from
    ``df_resid`` on is then a Series, with a value for each.

    Attributes
    ----------
    table : DataFrame
        A row for each coefficient, the intercept first, with the columns ``coef``, ``se``,
        ``stat``, ``p``, ``ci_low`` and ``ci_high``. With several scores its index has a first
        level: ``class``, ``target``, ``tau`` or ``output``. An aliased term's row is NaN.
    cov : str or None
        The covariance that was used, or None if no errors are valid.
    level : float
        The level of the intervals.
    notes : list of str
        What the errors allow for, why any are withheld and what to do then. For a classifier,
        they name the class that is the event, or the reference class.
    covariance : DataFrame or None
        The covariance of the coefficients, in the order of ``table``. Between two targets, labels
        or quantiles it is not estimated, and is NaN.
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
    dispersion : float
        For ``poisson``, ``gamma`` and ``tweedie``, Pearson's chi-squared over ``df_resid``. Well
        above 1, it shows that counts vary more than Poisson's do.
    deviance : float
        For those losses, the weighted sum of the unit deviances.
    null_deviance : float
        The deviance of an intercept alone, beside any offset.
    loglik : float
        The log-likelihood, where the loss defines one; for ``gamma`` and ``tweedie``, at
        ``dispersion``.
    aic : float
        ``-2 * loglik + 2 * k``, for k coefficients without a penalty. As in statsmodels, a noise
        level does not count as one.
    bic : float
        ``-2 * loglik + k * log(rows)``.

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
    df_resid: Any = math.nan
    residual_sd: Any = math.nan
    r2: Any = math.nan
    adj_r2: Any = math.nan
    f_stat: Any = math.nan
    dispersion: Any = math.nan
    deviance: Any = math.nan
    null_deviance: Any = math.nan
    loglik: Any = math.nan
    aic: Any = math.nan
    bic: Any = math.nan

    def __repr__(self) -> str:
        lines = [_printed(self.table)]
        if self.cov is not None:
            lines.append(f"{self.cov} errors, {100 * self.level:g}% intervals")
        values = {name: getattr(self, name) for name in _STATISTICS}
        if isinstance(self.df_resid, pd.Series):
            lines.append(_printed(pd.DataFrame(values)))
        else:
            lines.append("  ".join(f"{n} {v:.7g}" for n, v in values.items() if not math.isnan(v)))
        return "\n".join(filter(None, [*lines, *map(printable, self.notes)]))


def _printed(table: pd.DataFrame) -> str:
    shown = table.dropna(axis=1, how="all").rename(index=lambda n: printable(str(n)))
    return shown.to_string(float_format="{:.6g}".format, na_rep="") if shown.size else ""


def summarize(
    cache: InferenceCache | None, classes: np.ndarray | None, outputs: pd.Index | None,
    cov: str | None, level: float, draws: int, weights: str,
) -> Summary:  # fmt: skip
    """The summary of a fit whose several scores are named ``outputs``; networks have no cache."""
    critical_value(level)
    check_integer("draws", draws, least=20)
    if cov is not None:
        check_choice("cov", cov, KINDS)
    advice = "Use selection.permutation_importance for columns, and calibrate for intervals"
    if cache is None:
        return Summary(level=level, notes=[f"This hypothesis has no coefficients. {advice}."])
    if cache.separates and outputs is not None:
        pairs = zip(
            cache.by_output(), [None] * len(outputs) if classes is None else classes, strict=True
        )
        return _joined(
            [summarize(*pair, None, cov, level, draws, weights) for pair in pairs], outputs
        )
    covariances = Covariances(cache, weights)
    info, loss, reason = covariances.info, cache.loss, covariances.objection
    statistics = goodness_of_fit(info, loss, reason is None)
    if not cache.hypothesis.has_coefficients:
        note = f"A smoother's coefficients mean nothing alone. {advice}, or posterior()."
        return Summary(level=level, notes=[note], **statistics)
    rows = CoefficientTable(cache.hypothesis, loss, info.penalized, outputs)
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


def _joined(parts: list[Summary], outputs: pd.Index) -> Summary:
    """The summaries of separate fits as one. A note that only some have says whose it is."""
    table = pd.concat([part.table for part in parts], keys=outputs)
    shared = [note for note in parts[0].notes if all(note in part.notes for part in parts)]
    named = zip(outputs, parts, strict=True)
    own = [f"{name}: {note}" for name, part in named for note in part.notes if note not in shared]
    statistics = {
        n: pd.Series([getattr(p, n) for p in parts], outputs, name=n) for n in _STATISTICS
    }
    cov, covariance = next((part.cov for part in parts if part.cov), None), None
    if cov is not None:
        matrix, size = np.full((len(table), len(table)), np.nan), len(parts[0].table)
        for start, part in zip(range(0, len(table), size), parts, strict=True):
            if part.covariance is not None:
                matrix[start : start + size, start : start + size] = part.covariance
        covariance = pd.DataFrame(matrix, table.index, table.index)
    return Summary(table, cov, parts[0].level, shared + own, covariance, **statistics)


def _undeclared_dependence(cache: InferenceCache, classify: bool) -> list[str]:
    """The order of rows does not say what ties them, so errors follow only what the user gave."""
    rows = cache.training
    if rows is None or rows.structure.groups is not None or rows.structure.time is not None:
        return []
    task = rows.task
    y = task.loss.apply_offset(0 * task.weight, task.y)[2]
    x = rows.features.x
    table = SparseTable(x.csr) if isinstance(x, Sparse) else x.numpy()
    found = Dependence.find(table, y.numpy(), classify).findings()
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


def goodness_of_fit(info: FitInfo, loss: Loss, testable: bool) -> dict[str, Any]:
    """Those of a summary's statistics that apply."""
    rows, df = info.rows, residual_df(info, loss)
    found = {"df_resid": df, "loglik": -rows * info.risk if loss.likelihood else math.nan}
    if is_gaussian(loss):
        found |= _of_least_squares(info, df if df > 0 else math.nan, testable)
    elif info.null_risk is not None:
        found |= {
            "dispersion": info.dispersion if df > 0 else math.nan,
            "deviance": 2 * info.risk * info.weight_total,
            "null_deviance": 2 * info.null_risk * info.weight_total,
            "loglik": math.nan if info.loglik is None else info.loglik,
        }
    misfit, parameters = -2 * found["loglik"], rows - df
    return found | {"aic": misfit + 2 * parameters, "bic": misfit + math.log(rows) * parameters}


def _of_least_squares(info: FitInfo, df: float, testable: bool) -> dict[str, float]:
    rows, risk, rss = info.rows, np.float64(info.risk), np.float64(info.risk * info.weight_total)
    with np.errstate(all="ignore"):
        left = risk / info.variance if info.variance else np.float64(np.nan)
        explaining = info.rank - info.intercept or math.nan
        return {
            "residual_sd": float(np.sqrt(rss / df)),
            "r2": float(1 - left),
            "adj_r2": float(1 - left * (rows - info.intercept) / df),
            "f_stat": float((1 / left - 1) * df / explaining) if testable else math.nan,
            "loglik": float(info.log_weights - rows * (np.log(2 * np.pi * rss / rows) + 1)) / 2,
        }
