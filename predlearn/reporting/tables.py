"""A study's tables, as cells of text that ``export`` writes in any format."""

from collections.abc import Sequence

import pandas as pd

from predlearn.errors import check_keys
from predlearn.reporting.export import Cells, Number, decimals, fixed, score_cells
from predlearn.studies.gap import wording
from predlearn.studies.gap.findings import Findings
from predlearn.studies.judging.precision import standard_error
from predlearn.studies.judging.results import Results
from predlearn.studies.judging.verdict import LEVEL, interval, number, p_value
from predlearn.studies.planning import grids
from predlearn.studies.records import ALL_ROWS, Record
from predlearn.terminal import printable

#: A large sweep has more pairs than anyone would read.
PAIRS_LISTED = 100


def summary_cells(study: Results, metrics: Sequence[str] | None = None) -> Cells:
    """A header, then each model's mean scores and its difference from the best.

    By default there are as many ``metrics`` as fit in a terminal.
    """
    table, metrics = study.table, _chosen(study, metrics, 3 if study.plan.classes is None else 2)
    columns = [[metric, *map(number, table[metric])] for metric in metrics]
    if "seed_sd" in table:
        columns.append(["seed SD", *("" if pd.isna(sd) else number(sd, 2) for sd in table.seed_sd)])
    tests = study.against_best
    gaps = [number(test.difference, 3) for test in tests]
    return _with_tests(study, columns, gaps, [interval(t.ci_low, t.ci_high) for t in tests])


def printed_cells(study: Results, metrics: Sequence[str] | None = None) -> Cells:
    """The summary for print: with standard errors, even decimals, and the leaders in bold."""
    table, metrics = study.table, _chosen(study, metrics, 2)
    errors = standard_errors(study, list(dict.fromkeys([study.metric, *metrics])))
    columns = [
        [name, *score_cells(table[name], errors[name], table.index.isin(leaders(study, name)))]
        for name in metrics
    ]
    places = decimals(table[study.metric], errors[study.metric])
    if "seed_sd" in table:
        spreads = ("" if pd.isna(sd) else Number(fixed(sd, places)) for sd in table.seed_sd)
        columns.append(["seed SD", *spreads])
    gaps, intervals = [], []
    for test in study.against_best:
        gaps.append(fixed(test.difference, places))
        ends = f"{fixed(test.ci_low, places)} to {fixed(test.ci_high, places)}"
        wide = test.ci_low < test.ci_high
        intervals.append(ends if wide else interval(test.ci_low, test.ci_high))
    return _with_tests(study, columns, gaps, intervals)


def standard_errors(study: Results, metrics: Sequence[str]) -> pd.DataFrame:
    """The standard error of each score in ``study.table``, by model and metric."""
    models = study.table.index
    errors = {name: [standard_error(study, model, name) for model in models] for name in metrics}
    return pd.DataFrame(errors, models)


def leaders(study: Results, metric: str | None = None) -> list[str]:
    """The best model in ``metric``, and those that the study's test does not tell apart from it."""
    metric = metric or study.metric
    scores = (study.metrics[metric].sign * study.table[metric]).dropna()
    if scores.empty:
        return []
    best, *others = scores.sort_values(kind="stable").index
    return [best, *(name for name in others if study.test(name, best, metric).p_holm >= LEVEL)]


def _chosen(study: Results, metrics: Sequence[str] | None, room: int) -> list[str]:
    if metrics is None:
        return list(study.metrics)[:room]
    metrics = [metrics] if isinstance(metrics, str) else list(metrics)
    check_keys("metric", metrics, study.metrics)
    return metrics


def _with_tests(study: Results, columns: Cells, gaps: list[str], intervals: list[str]) -> Cells:
    """Rows from ``columns``, between the models' names and their tests against the best."""
    p_values = [p_value(test.p_holm) for test in study.against_best]
    tests = {f"{study.metric} minus best": gaps, "95% interval": intervals, "Holm p": p_values}
    columns = [*columns, *([title, "", *map(Number, own)] for title, own in tests.items())]
    header, *rows = zip(*columns, strict=True)
    cells = [["model", *header]]
    for model, row in zip(map(str, study.table.index), rows, strict=True):
        failed = any(record.error for record in study.records_of(model))
        cells.append([model, *(["failed", *[""] * (len(row) - 1)] if failed else row)])
    return cells


def pair_cells(study: Results) -> Cells:
    """A header, then the test of each pair of models."""
    cells = [["first minus second", study.metric, "95% interval", "p", "Holm p"]]
    for test in study.differences.head(PAIRS_LISTED).itertuples():
        evidence = [number(test.difference, 3), interval(test.ci_low, test.ci_high)]
        evidence += [p_value(test.p), p_value(test.p_holm)]
        cells.append([f"{test.first} minus {test.second}", *evidence])
    return cells


def term_cells(found: Findings) -> Cells:
    """A header, then each term with the share of the gap that is closed so far."""
    cells = [["term", "gap closed so far", "95% interval", "chosen in splits"]]
    for term, share, folds in zip(found.terms, found.shares[1:], found.folds, strict=True):
        closed = [wording.percent(share.share), wording.interval(share)]
        cells.append([term, *closed, f"{folds} of {len(found.chosen)}"])
    return cells


def fit_cells(study: Results, name: str) -> Cells:
    """A header, then the solver, certificate and scores of each fit of the model ``name``."""

    def row(record: Record) -> list[str]:
        result, refit = record.result, record.split == ALL_ROWS
        repeat, fold = divmod(record.split, study.plan.folds)
        certificate = result.get("certificate")
        kind = str(result.get("certificate_kind")).replace("_", " ")
        scores = [record.train, record.scores[study.metric]] if record.scores else []
        return [
            "all rows" if refit else f"repeat {repeat}, fold {fold}",
            result.get("solver", ""),
            "failed" if record.error else result.get("status", ""),
            "" if certificate is None else f"{kind} {certificate:.1e}",
            str(result.get("iterations", "")),
            printable(grids.caption(record.chosen)),
            *([number(score) for score in scores] or ["", ""]),
            f"{record.seconds:.2f}",
        ]

    header = ["fit", "solver", "status", "certificate", "iterations", "tuned"]
    header += [f"training {study.metric}", f"test {study.metric}", "seconds"]
    return [header, *(row(record) for record in study.records.values() if record.model == name)]
