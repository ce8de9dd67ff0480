"""``predlearn run`` and ``predlearn report``."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import predlearn
from predlearn.cli.printing import FAILED, complain, conclude
from predlearn.errors import FitWarning, InputError, check_choice
from predlearn.files import write_atomically
from predlearn.studies.planning.config import Config, holds_study, load_config

#: A run folder's own config.
CONFIG = "config.yaml"

Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Jobs = Annotated[int, typer.Option(min=1, help="Worker processes, or cluster jobs.")]


def run(
    config: Annotated[Path, typer.Argument(help="The study, as a YAML file.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Changes to the config, such as split.folds=10.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder; by default, runs/NAME for NAME.yaml.")
    ] = None,
    device: Device = None,
    jobs: Jobs = 1,
) -> None:
    """Compare a config's models on shared splits. Run it again to resume.

    The config.yaml of a run folder goes on in that folder, unless it is given changes or --out.
    """
    settings = load_config(config, overrides or [])
    if config.name == CONFIG and config.with_name("run.json").is_file() and not overrides:
        out = out or config.parent
    run_study(settings, out or default_folder(config.stem, settings, holds_study), device, jobs)


def run_study(settings: Config, out: Path, device: str | None, jobs: int) -> None:
    """Make the fits that ``out`` lacks, and print the results."""
    # The first use of the package imports torch, faster than the imports below would.
    predlearn.compare  # noqa: B018

    from predlearn.studies.planning.imports import imported

    options = {"out": out, "jobs": jobs, "progress": True, "config": settings}
    with imported(settings.get("code", [])) as code, warnings.catch_warnings():
        # Failures are listed below the table.
        warnings.filterwarnings("ignore", r"\d+ (fit|dataset)\(s\) failed", FitWarning)
        with _as_written(out / CONFIG, settings):
            study = _compared(settings, code, device, options)
    conclude(study, out / "report.html")
    if len(failures := study.failures):
        whole = failures["model"].isna().sum()
        count = f"{whole} dataset(s)" if whole else f"{len(failures)} fit(s)"
        complain(f"{count} failed; the same command tries them again.")
        raise typer.Exit(FAILED)


def _compared(settings: Config, code: Any, device: str | None, options: dict[str, Any]) -> Any:
    """The study, the suite or the learning curve that a config asks for."""
    from predlearn.studies.planning import dotted, sources, tasks
    from predlearn.studies.planning.contenders import enlist, task_of_models

    placed = {} if device is None else {"device": device}
    models = {
        name: dotted.model(arguments | placed, f"models.{name}", code)
        for name, arguments in settings["models"].items()
    }
    metric = dotted.component(settings["metric"], "metric", code.find)
    passed_on = ("seed", "slurm", "trials", "seeds", "explain")
    options |= {key: settings[key] for key in passed_on if key in settings}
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
        return predlearn.learning_curve(models, sizes=settings["sizes"], **options)
    return predlearn.compare(models, **options)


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
    conclude(study, folder / "report.html")


def default_folder(stem: str, settings: Config, holds: Callable[[Path, Config], bool]) -> Path:
    """The first of runs/NAME, runs/NAME-2, ... that is free, or whose config ``holds`` this one."""
    stem = stem.strip(".") or "study"
    for number in itertools.count(1):
        folder = Path("runs", stem if number == 1 else f"{stem}-{number}")
        stored = folder / CONFIG
        if not stored.is_file() or holds(stored, settings):
            break
    if number > 1 and not stored.is_file():
        complain(f"runs/{stem} holds a study with other settings; using {folder}.", "Note")
    return folder


def is_same_config(file: Path, settings: Config) -> bool:
    """Whether ``file`` has exactly these settings, however it spells them."""
    try:
        return file.is_file() and load_config(file) == settings
    except InputError:
        return False


@contextmanager
def _as_written(file: Path, settings: Config) -> Iterator[None]:
    """A study writes its config anew, which must not cost the user's comments."""
    written = file.read_bytes() if is_same_config(file, settings) else None
    try:
        yield
    finally:
        if written is not None and is_same_config(file, settings):
            write_atomically(file, written)
