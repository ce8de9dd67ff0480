"""The ``predlearn`` command. Slow imports wait until a config is known to be well formed."""

import atexit
import gc
import itertools
import re
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import predlearn
from predlearn.errors import FitWarning, InputError, check_choice
from predlearn.files import write_atomically
from predlearn.reading.settings import SETTINGS
from predlearn.studies.planning.config import MODEL_KEYS, Config, holds_study, load_config
from predlearn.terminal import printable

FAILED, MISTAKE = 1, 2
_NAMED = r'({0})(_[^,"]*)?|"({0})_([^"]|"")*"'
#: The header of a file that ``predict`` wrote.
_PREDICTIONS = re.compile(
    f"(file,)?({_NAMED.format('prediction')})"
    f"(,({_NAMED.format('prediction|probability|sd|low|high')}))*"
)

app = typer.Typer(
    help="Does the network really beat the linear model? Compare models on your data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print(f"predlearn {predlearn.__version__}")
        raise typer.Exit


@app.command()
def run(
    config: Annotated[Path, typer.Argument(help="The study, as a YAML file.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Changes to the config, such as split.folds=10.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder; by default, runs/NAME for NAME.yaml.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N.")] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Worker processes, or cluster jobs.")] = 1,
) -> None:
    """Compare a config's models on shared splits. Run it again to resume."""
    settings = load_config(config, overrides or [])
    out = out or _default_folder(config.stem, settings)

    # The first use of the package imports torch, faster than the imports below would.
    predlearn.compare  # noqa: B018

    from predlearn.studies.planning.imports import imported

    options = {"out": out, "jobs": jobs, "progress": True, "config": settings}
    with imported(settings.get("code", [])) as code, warnings.catch_warnings():
        # Failures are listed below the table.
        warnings.filterwarnings("ignore", r"\d+ (fit|dataset)\(s\) failed", FitWarning)
        study = _compared(settings, code, device, options)
    _conclude(study, out / "report.html")
    if len(failures := study.failures):
        whole = failures["model"].isna().sum()
        count = f"{whole} dataset(s)" if whole else f"{len(failures)} fit(s)"
        _complain(f"{count} failed; the same command tries them again.")
        raise typer.Exit(FAILED)


def _compared(settings: Config, code: Any, device: str | None, options: dict[str, Any]) -> Any:
    """The study, the suite or the learning curve that a config asks for."""
    from predlearn import curves
    from predlearn.studies.planning import dotted, sources, tasks
    from predlearn.studies.planning.contenders import enlist, task_of_models

    placed = {} if device is None else {"device": device}
    models = {
        name: dotted.model(arguments | placed, f"models.{name}", code)
        for name, arguments in settings["models"].items()
    }
    metric = dotted.component(settings["metric"], "metric", code.find)
    options |= {
        key: settings[key] for key in ("seed", "slurm", "trials", "seeds") if key in settings
    }
    if "datasets" in settings:
        read = partial(sources.with_task, of_models=task_of_models(models, settings["seed"]))
        readers = {
            name: partial(read, settings | {"data": data, "split": data["split"]})
            for name, data in settings["datasets"].items()
        }
        return predlearn.compare_many(models, readers, metric=metric, **options)
    marked = dotted.has_markers([*settings["models"].values(), settings["metric"]], ["by_task"])
    if marked or "task" in settings["data"]:
        arguments = sources.with_task(settings, task_of_models(models, settings["seed"]))
        task = arguments.pop("task")
        models = {name: tasks.for_task(model, task) for name, model in models.items()}
        metric = tasks.chosen(metric, task)
    else:
        _, classify = enlist(models, settings["seed"], weighted=False)
        arguments = sources.study_arguments(settings, classify)
    options |= arguments | {"metric": metric}
    if "sizes" in settings:
        return curves.learning_curve(models, sizes=settings["sizes"], **options)
    return predlearn.compare(models, **options)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="A run folder, finished or not.")],
    form: Annotated[
        str, typer.Option("--format", help="text, markdown or latex, for the printed table.")
    ] = "text",
) -> None:
    """Print a study's table, and write its report.html again."""
    check_choice("format", form, ["text", "markdown", "latex"])
    load: Any = predlearn.load_study

    from predlearn import curves, suite

    load = suite.load_suite if suite.is_suite(folder) else load
    study = (curves.load_curve if curves.is_curve(folder) else load)(folder)
    if form != "text":
        print(study.to_markdown() if form == "markdown" else study.to_latex(), end="")
        return
    study.report(folder / "report.html")
    _conclude(study, folder / "report.html")


@app.command()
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
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: . or ,")] = None,
    date_order: Annotated[str | None, typer.Option(help="dmy, mdy or ymd.")] = None,
    case: Annotated[
        str | None, typer.Option(help="keep or merge levels that differ by case.")
    ] = None,
    gaps: Annotated[
        list[str] | None, typer.Option("--gap", help="A further missing marker.")
    ] = None,
    separator: Annotated[str | None, typer.Option(help="What stands between cells.")] = None,
    header_row: Annotated[int | None, typer.Option(help="The row of names, from 1.")] = None,
    sheet: Annotated[str | None, typer.Option(help="A workbook's sheet.")] = None,
    names: Annotated[
        str | None, typer.Option(help="All columns, as a,b,c, if DATA has no header.")
    ] = None,
) -> None:
    """Write CSV with the predictions for each row of DATA, in order.

    The training file's types and conventions apply; the options decide what is still ambiguous.
    """
    if out is not None:
        _check_destination(out, [model, data, *map(Path, code or [])], force)

    load: Any = predlearn.load
    if code:
        from predlearn.estimator.erm import load_with
        from predlearn.estimator.storage import ROLES
        from predlearn.studies.planning.dotted import stored_component
        from predlearn.studies.planning.imports import imported

        find = partial(stored_component, context.with_resource(imported(code, "--code")))
        load = partial(load_with, supplied=dict.fromkeys(ROLES), find=find)
    fitted = load(model)

    import pandas as pd

    from predlearn.reporting import export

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
        # The options from --decimal on are settings of read_table, under the same names.
        settings = {name: context.params.get(name) for name in SETTINGS}
        X = predlearn.read_table(data, like=fitted if data.exists() else None, **settings)
    columns |= _predictions(fitted, X, probabilities, interval)
    content = export.csv(pd.DataFrame(columns))
    if out is None:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    else:
        write_atomically(out, content)


def _predictions(model: Any, X: Any, probabilities: bool, level: float | None) -> dict[str, Any]:
    """One named column for each target, label, quantile or output, and for what goes with them."""
    import numpy as np

    from predlearn.studies import outputs
    from predlearn.studies.metrics import Output

    targets = getattr(model, "target_names_", None)
    probability = model.predict_proba(X) if probabilities else None
    if probability is not None and targets:
        probability = outputs.both_classes(probability)
    sd = np.exp(model.decision_function(X)[:, 1]) if outputs.predicts_sd(model.loss_) else None
    names = outputs.output_names(model.loss_, len(targets) if targets else 1) or targets
    output = Output(model.predict(X), probability, sd=sd)
    columns = outputs.columns(output, names, getattr(model, "classes_", None))
    if level is not None:
        ends = model.predict_interval(X, level)
        columns |= outputs.named("low", ends[..., 0], targets)
        columns |= outputs.named("high", ends[..., 1], targets)
    return columns


@app.command("list")
def list_components() -> None:
    """Show the names that a config may use, with their arguments."""
    from predlearn.components import signature_of
    from predlearn.studies import metrics

    for kind in ("losses", "hypotheses", "penalties", "solvers", "simulators"):
        print(kind.capitalize())
        family = getattr(predlearn, kind).FAMILY
        for name, member in family.members.items():
            arguments = ", ".join(
                key if p.default is p.empty else f"{key}={p.default!r}"
                for key, p in signature_of(member).items()
            )
            also = [alias for alias, meant in family.aliases.items() if meant == name]
            print(f"  {name}" + f"({arguments})" * bool(arguments), *(f"or {a}" for a in also))
    print(f"Keys of a model\n  {', '.join(MODEL_KEYS)}; or estimator")
    print("Metrics")
    for task, known in (("regression", metrics.REGRESSION), ("classes", metrics.CLASSIFICATION)):
        print(f"  {task}: {', '.join(metric.name for metric in known)}")
    print(f"  losses, with their arguments: {', '.join(metrics.loss_metrics())}")
    print(f"  several targets: also {metrics.SCALED}rmse, {metrics.SCALED}mae and so on")
    print("Datasets")
    for name, target in predlearn.datasets.TARGETS.items():
        print(f"  {name} (target {target})")


def _default_folder(stem: str, settings: Config) -> Path:
    """The first of runs/NAME, runs/NAME-2, ... that is free or holds this very study."""
    stem = stem.strip(".") or "study"
    for number in itertools.count(1):
        folder = Path("runs", stem if number == 1 else f"{stem}-{number}")
        stored = folder / "config.yaml"
        if not stored.is_file() or holds_study(stored, settings):
            break
    if number > 1 and not stored.is_file():
        _complain(f"runs/{stem} holds a study with other settings; using {folder}.", "Note")
    return folder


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


def _conclude(study: Any, page: Path) -> None:
    from predlearn.reporting import export, tables
    from predlearn.studies.judging import verdict

    if isinstance(study, predlearn.Study):
        print(export.plain(tables.summary_cells(study)))
        print(f"\n{printable(study.verdict)}\n\n{verdict.method(study)}")
        for warning in study.warnings:
            _complain(warning, "Warning")
    else:
        print(*map(printable, repr(study).splitlines()), sep="\n")
    print(f"Report: {printable(str(page))}")


def _complain(message: object, kind: str = "Error") -> None:
    sys.stdout.flush()
    print(f"{kind}: {printable(str(message))}", file=sys.stderr)


def _skip_last_collection() -> None:
    """torch's objects need no last search for cycles, but Triton would report them as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Run the command. It exits with 2 for a mistake in the input, and 1 for a failure."""
    if arguments is None:
        atexit.register(_skip_last_collection)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(message, "Warning")
            app(args=arguments, prog_name="predlearn")
    except InputError as error:
        _complain(error)
        sys.exit(MISTAKE)
    except OSError as error:
        _complain(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
        sys.exit(FAILED)
