"""A study as one HTML page, which needs no other file and no network."""

import base64
import functools
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jinja2

from predlearn.process import in_turn, muted
from predlearn.reporting import export
from predlearn.studies.judging import verdict
from predlearn.studies.planning import grids
from predlearn.studies.records import ALL_ROWS, Record
from predlearn.terminal import printable

if TYPE_CHECKING:
    from predlearn.study import Study

#: Past these, a large sweep would take long to draw and longer to read.
MODELS_PLOTTED, PAIRS_LISTED = 12, 100
_SMALL, _WIDE = (3.6, 2.8), 5.6


@dataclass(frozen=True)
class Picture:
    """A plot as a data address, so that nothing in it is part of the page."""

    caption: str
    address: str


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("predlearn.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_summary(study: "Study") -> str:
    """The verdict, the table and the warnings, for a notebook."""
    cells = export.summary_cells(study, list(study.metrics))
    return _templates().get_template("summary.html").render(study=study, cells=cells)


def render(study: "Study") -> str:
    """The whole report."""
    from predlearn import plots

    names = [str(name) for name in study.table.index if name != study.baseline]
    height = 1.1 + 0.3 * len(study.plan.models)
    # The baseline is often so far behind that it would squash the intervals that matter.
    compared = functools.partial(plots.differences, study, baseline=len(names) < 2)
    overview = [
        ("Differences from the best, with 95% intervals. Grey: not told apart.", compared),
        ("Training against test rows, by fold.", functools.partial(plots.train_test, study)),
    ]
    sections = {
        name: [_picture(*plot, _SMALL) for plot in _model_plots(study, name)]
        for name in names[:MODELS_PLOTTED]
    }
    page = _templates().get_template("report.html")
    return page.render(
        study=study,
        method=verdict.method(study),
        cells=export.summary_cells(study, list(study.metrics)),
        overview=[_picture(*plot, (_WIDE, height)) for plot in overview],
        pairs=_pair_cells(study),
        models=[(name, sections.get(name, []), _fit_cells(study, name)) for name in names],
        manifest=study.folder.manifest() if study.folder else None,
    )


def _model_plots(study: "Study", name: str) -> Iterator[tuple[str, Callable[..., Any]]]:
    from predlearn import plots

    def of(plot: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        return functools.partial(plot, study, name, **options)

    records = study.records_of(name)
    outputs = [record.output for record in records[: study.plan.folds] if record.output]
    if outputs and study.plan.classes is None:
        yield "Residuals on test rows.", of(plots.residuals)
    elif outputs:
        yield "Confusion on test rows.", of(plots.confusion)
        if all(output.probability is not None for output in outputs):
            yield "Calibration on test rows.", of(plots.calibration)
    if any(record.result.get("history", {}).get("step") for record in records):
        yield "Training, by fold.", of(plots.training_curve)
    for curve in range(max(len(record.tuning) for record in records)):
        yield "Tuning, by fold. Dots: the choices.", of(plots.tuning_curve, curve=curve)


def _picture(caption: str, draw: Callable[..., Any], size: tuple[float, float]) -> Picture:
    import matplotlib
    from matplotlib.figure import Figure

    # Text is left to the browser, whose fonts cover more scripts than matplotlib's.
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9, "text.usetex": False}
    with in_turn(), matplotlib.rc_context(style), muted():
        figure, content = Figure(size, dpi=200, layout="constrained"), io.BytesIO()
        draw(ax=figure.add_subplot())
        figure.savefig(content, format="svg", metadata={"Date": None})
    encoded = base64.b64encode(content.getvalue()).decode()
    return Picture(caption, f"data:image/svg+xml;base64,{encoded}")


def _pair_cells(study: "Study") -> export.Cells:
    cells = [["first minus second", study.metric, "95% interval", "p", "Holm p"]]
    for test in study.differences.head(PAIRS_LISTED).itertuples():
        evidence = [export.number(test.difference, 3), export.interval(test.ci_low, test.ci_high)]
        evidence += [export.p_value(test.p), export.p_value(test.p_holm)]
        cells.append([f"{test.first} minus {test.second}", *evidence])
    return cells


def _fit_cells(study: "Study", name: str) -> export.Cells:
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
            *([export.number(score) for score in scores] or ["", ""]),
            f"{record.seconds:.2f}",
        ]

    header = ["fit", "solver", "status", "certificate", "iterations", "tuned"]
    header += [f"training {study.metric}", f"test {study.metric}", "seconds"]
    return [header, *(row(record) for record in study.records.values() if record.model == name)]
