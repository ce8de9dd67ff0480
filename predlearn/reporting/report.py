"""A study as one HTML page, which needs no other file and no network."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from predlearn.files import write_atomically
from predlearn.reporting import export, tables, term_plots
from predlearn.reporting.figures import Gallery, Picture
from predlearn.reporting.prediction_plots import calibration, confusion, quantile_levels, residuals
from predlearn.reporting.score_plots import differences, train_test, training_curve, tuning_curve
from predlearn.reporting.sweep_plot import sweep, sweeps
from predlearn.studies.gap import wording
from predlearn.studies.gap.findings import Findings
from predlearn.studies.judging import verdict
from predlearn.studies.judging.results import Results

#: Past this, a large sweep would take long to draw and longer to read.
MODELS_PLOTTED, TARGETS_PLOTTED = 12, 6
_SMALL, _WIDE = (3.6, 2.8), 5.6


def write(study: Results, folder: Path, found: Findings | None = None) -> None:
    """Write report.html into ``folder``, and each of its figures as a PDF under figures/."""
    gallery = Gallery(pdf=True)
    page = render(study, found, gallery)
    write_atomically(folder / "report.html", page.encode(errors="replace"))
    gallery.save(folder)


def render(study: Results, found: Findings | None = None, gallery: Gallery | None = None) -> str:
    """The whole report, with what was ``found`` about a gap. ``gallery`` draws its figures."""
    show = (gallery or Gallery()).show
    names = [str(name) for name in study.table.index if name != study.baseline]
    size = _WIDE, 1.1 + 0.3 * len(study.plan.models)
    # The baseline is often so far behind that it would squash the intervals that matter.
    compared = partial(differences, study, baseline=len(names) < 2)
    caption = "Differences from the best, with 95% intervals. Grey: not told apart."
    folds = partial(train_test, study)
    overview = [
        Picture("differences", caption, compared, size),
        Picture("train-test", "Training against test rows, by fold.", folds, size),
    ]
    for name in list(sweeps(study))[:MODELS_PLOTTED]:
        caption = f"The sweep of {name}: test scores with standard errors, and training scores."
        overview.append(Picture(f"sweep-{name}", caption, partial(sweep, study, name), (_WIDE, 3)))
    sections = {name: list(map(show, _model_plots(study, name))) for name in names[:MODELS_PLOTTED]}
    why = found and {
        "found": found,
        "summary": wording.summary(found, study),
        "cells": tables.term_cells(found),
        "pictures": list(map(show, term_plots.pictures(found))),
    }
    return export.html(
        "report.html",
        study=study,
        verdict=verdict.sentence(study),
        method=verdict.method(study),
        higher=[name for name, metric in study.metrics.items() if metric.sign < 0],
        cells=tables.summary_cells(study, list(study.metrics)),
        why=why,
        overview=list(map(show, overview)),
        pairs=tables.pair_cells(study),
        models=[(name, sections.get(name, []), tables.fit_cells(study, name)) for name in names],
        manifest=study.folder.manifest() if study.folder else None,
    )


def _model_plots(study: Results, name: str) -> Iterator[Picture]:
    def picture(plot: Any, caption: str, part: Any = None, **options: Any) -> Picture:
        parts = [plot.__name__.removesuffix("_curve"), name, *([] if part is None else [str(part)])]
        return Picture("-".join(parts), caption, partial(plot, study, name, **options), _SMALL)

    records = study.records_of(name)
    outputs = [record.output for record in records[: study.plan.folds] if record.output]
    plan = study.plan
    targets: list[Any] = plan.target_names or [None]
    for target in targets[:TARGETS_PLOTTED] if outputs else []:
        if plan.classes is not None:
            yield picture(confusion, "Confusion on test rows.", target, target=target)
        elif plan.output_names is None:
            yield picture(residuals, "Residuals on test rows.", target, target=target)
        spread = all(output.probability is not None or output.sd is not None for output in outputs)
        if spread or quantile_levels(study):
            yield picture(calibration, "Calibration on test rows.", target, target=target)
    if any(record.result.get("history", {}).get("step") for record in records):
        yield picture(training_curve, "Training, by fold.")
    for curve in range(max(len(record.tuning) for record in records)):
        caption = "Tuning, by fold. Dots: the choices."
        yield picture(tuning_curve, caption, curve or None, curve=curve)
