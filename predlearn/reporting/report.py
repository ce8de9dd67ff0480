"""A study as one HTML page, which needs no other file and no network."""

import base64
import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from predlearn.process import in_turn, muted
from predlearn.reporting import export, tables
from predlearn.reporting.prediction_plots import calibration, confusion, quantile_levels, residuals
from predlearn.reporting.score_plots import differences, train_test, training_curve, tuning_curve
from predlearn.studies.judging import verdict
from predlearn.studies.judging.results import Results

#: Past this, a large sweep would take long to draw and longer to read.
MODELS_PLOTTED, TARGETS_PLOTTED = 12, 6
_SMALL, _WIDE = (3.6, 2.8), 5.6


def render(study: Results) -> str:
    """The whole report."""
    names = [str(name) for name in study.table.index if name != study.baseline]
    height = 1.1 + 0.3 * len(study.plan.models)
    # The baseline is often so far behind that it would squash the intervals that matter.
    compared = partial(differences, study, baseline=len(names) < 2)
    overview = [
        ("Differences from the best, with 95% intervals. Grey: not told apart.", compared),
        ("Training against test rows, by fold.", partial(train_test, study)),
    ]
    sections = {
        name: [_picture(*plot, _SMALL) for plot in _model_plots(study, name)]
        for name in names[:MODELS_PLOTTED]
    }
    return export.html(
        "report.html",
        study=study,
        verdict=verdict.sentence(study),
        method=verdict.method(study),
        higher=[name for name, metric in study.metrics.items() if metric.sign < 0],
        cells=tables.summary_cells(study, list(study.metrics)),
        overview=[_picture(*plot, (_WIDE, height)) for plot in overview],
        pairs=tables.pair_cells(study),
        models=[(name, sections.get(name, []), tables.fit_cells(study, name)) for name in names],
        manifest=study.folder.manifest() if study.folder else None,
    )


def _model_plots(study: Results, name: str) -> Iterator[tuple[str, Callable[..., Any]]]:
    records = study.records_of(name)
    outputs = [record.output for record in records[: study.plan.folds] if record.output]
    plan = study.plan
    targets: list[Any] = plan.target_names or [None]
    for target in targets[:TARGETS_PLOTTED] if outputs else []:
        if plan.classes is not None:
            yield "Confusion on test rows.", partial(confusion, study, name, target=target)
        elif plan.output_names is None:
            yield "Residuals on test rows.", partial(residuals, study, name, target=target)
        spread = all(output.probability is not None or output.sd is not None for output in outputs)
        if spread or quantile_levels(study):
            yield "Calibration on test rows.", partial(calibration, study, name, target=target)
    if any(record.result.get("history", {}).get("step") for record in records):
        yield "Training, by fold.", partial(training_curve, study, name)
    for curve in range(max(len(record.tuning) for record in records)):
        yield "Tuning, by fold. Dots: the choices.", partial(tuning_curve, study, name, curve=curve)


def _picture(caption: str, draw: Callable[..., Any], size: tuple[float, float]) -> tuple[str, str]:
    """The caption, and the plot as a data address, so that nothing in it is part of the page."""
    # Text is left to the browser, whose fonts cover more scripts than matplotlib's.
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9, "text.usetex": False}
    with in_turn(), matplotlib.rc_context(style), muted():
        figure, content = Figure(size, dpi=200, layout="constrained"), io.BytesIO()
        draw(ax=figure.add_subplot())
        figure.savefig(content, format="svg", metadata={"Date": None})
    encoded = base64.b64encode(content.getvalue()).decode()
    return caption, f"data:image/svg+xml;base64,{encoded}"
