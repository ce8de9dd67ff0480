"""A study's tables, as cells of text that ``export`` writes in any format."""

from collections.abc import Sequence

from predlearn.errors import check_keys
from predlearn.reporting.export import Cells
from predlearn.studies.judging.results import Results
from predlearn.studies.judging.verdict import interval, number, p_value
from predlearn.studies.planning import grids
from predlearn.studies.records import ALL_ROWS, Record
from predlearn.terminal import printable

#: A large sweep has more pairs than anyone would read.
PAIRS_LISTED = 100


def summary_cells(study: Results, metrics: Sequence[str] | None = None) -> Cells:
    """A header, then each model's mean scores and its difference from the best.

    By default there are as many ``metrics`` as fit in a terminal or across a page.
    """
    if metrics is None:
        metrics = list(study.metrics)[: 3 if study.plan.classes is None else 2]
    metrics = [metrics] if isinstance(metrics, str) else metrics
    check_keys("metric", metrics, study.metrics)
    cells = [["model", *metrics, f"{study.metric} minus best", "95% interval", "Holm p"]]
    tests = {test.first: test for test in study.against_best}
    for model, means in study.table.iterrows():
        row = [number(means[metric]) for metric in metrics]
        if (test := tests.get(str(model))) is not None:
            row += [number(test.difference, 3), interval(test.ci_low, test.ci_high)]
            row += [p_value(test.p_holm)]
        if any(record.error for record in study.records_of(str(model))):
            row = ["failed"]
        cells.append([str(model), *row, *[""] * (len(cells[0]) - len(row) - 1)])
    return cells


def pair_cells(study: Results) -> Cells:
    """A header, then the test of each pair of models."""
    cells = [["first minus second", study.metric, "95% interval", "p", "Holm p"]]
    for test in study.differences.head(PAIRS_LISTED).itertuples():
        evidence = [number(test.difference, 3), interval(test.ci_low, test.ci_high)]
        evidence += [p_value(test.p), p_value(test.p_holm)]
        cells.append([f"{test.first} minus {test.second}", *evidence])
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
