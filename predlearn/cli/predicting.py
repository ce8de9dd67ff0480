"""``predlearn predict``."""

import re
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import predlearn
from predlearn.cli.reader_options import with_reader_options
from predlearn.errors import InputError
from predlearn.files import write_atomically

_NAMED = r'({0})(_[^,"]*)?|"({0})_([^"]|"")*"'
#: The header of a file that ``predict`` wrote.
_PREDICTIONS = re.compile(
    f"(file,)?({_NAMED.format('prediction')})"
    f"(,({_NAMED.format('prediction|probability|sd|low|high')}))*"
)


@with_reader_options
def predict(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(help="A saved model (.safetensors).")],
    data: Annotated[Path, typer.Argument(help="A table, or a folder of images.")],
    out: Annotated[Path | None, typer.Option(help="A file, in place of standard output.")] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add each class's probability.")
    ] = False,
    interval: Annotated[
        float | None, typer.Option(help="Add prediction intervals of this level, such as 0.9.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace --out, whatever it is.")] = False,
    code: Annotated[
        list[str] | None, typer.Option(help="A file or module with the model's own classes.")
    ] = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Write CSV with the predictions for each row of DATA, in order.

    The training file's types and conventions apply; the options decide what is still ambiguous.
    """
    if out is not None:
        _check_destination(out, [model, data, *map(Path, code or [])], force)

    load: Any = predlearn.load
    if code:
        from predlearn.estimator.loading import load_with
        from predlearn.estimator.storage import ROLES
        from predlearn.studies.planning.dotted import stored_component
        from predlearn.studies.planning.imports import imported

        find = partial(stored_component, context.with_resource(imported(code, "--code")))
        load = partial(load_with, supplied=dict.fromkeys(ROLES), find=find)
    fitted = load(model)

    import pandas as pd

    from predlearn.reporting.spreadsheet import csv

    columns: dict[str, Any] = {}
    if probabilities and not hasattr(fitted, "predict_proba"):
        raise InputError("This model gives no probabilities; 'logistic' and 'probit' losses do.")
    if data.is_dir() == hasattr(fitted, "schema_") and data.exists():
        needed = "a table" if data.is_dir() else "a folder of images"
        raise InputError(f"This model needs {needed}, which {data} is not.")
    if data.is_dir():
        size = getattr(fitted, "image_size_", None)
        X, _, columns["file"] = predlearn.read_images(data, size=size)
    else:
        X = predlearn.read_table(data, like=fitted if data.exists() else None, **reading)
    columns |= _predictions(fitted, X, probabilities, interval)
    content = csv(pd.DataFrame(columns))
    if out is None:
        sys.stdout.buffer.writelines(content)
        sys.stdout.buffer.flush()
    else:
        write_atomically(out, content)


def _predictions(model: Any, X: Any, probabilities: bool, level: float | None) -> dict[str, Any]:
    """One named column for each target, label, quantile or output, and for what goes with them."""
    import numpy as np

    from predlearn.studies import outputs
    from predlearn.studies.loss_outputs import output_names, predicts_sd
    from predlearn.studies.metrics import Output

    targets = getattr(model, "target_names_", None)
    probability = model.predict_proba(X) if probabilities else None
    if probability is not None and targets:
        probability = outputs.both_classes(probability)
    sd = np.exp(model.decision_function(X)[:, 1]) if predicts_sd(model.loss_) else None
    names = output_names(model.loss_, len(targets) if targets else 1) or targets
    output = Output(model.predict(X), probability, sd=sd)
    columns = outputs.columns(output, names, getattr(model, "classes_", None))
    if level is not None:
        ends = model.predict_interval(X, level)
        columns |= outputs.named("low", ends[..., 0], targets)
        columns |= outputs.named("high", ends[..., 1], targets)
    return columns


def _check_destination(out: Path, inputs: list[Path], force: bool) -> None:
    """Earlier predictions may be replaced; anything else could be the user's only copy."""
    if not out.is_file():
        return
    if any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out {out} is one of the inputs; choose another file.")
    with out.open("rb") as file:
        header = file.readline(2**16).strip()
    ours = _PREDICTIONS.fullmatch(header.decode(errors="replace"))
    if not (force or ours or out.stat().st_size == 0):
        raise InputError(f"{out} exists and holds no predictions; --force would replace it.")
