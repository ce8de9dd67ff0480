"""``predlearn compare``: it makes a config for a table, and runs that."""

import re
import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import predlearn
from predlearn.cli.printing import complain
from predlearn.cli.reader_options import with_reader_options
from predlearn.cli.running import CONFIG, Device, Jobs, default_folder, is_same_config, run_study
from predlearn.errors import InputError, check_choice
from predlearn.studies.planning.config import checked_config
from predlearn.studies.planning.tasks import TASKS
from predlearn.terminal import printable

_TEXT = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
#: The library's advice, which names Python's arguments, and the same in options.
_ADVICE = {
    r" \(data\.[\w. ]+ in a config(, --[\w-]+ for a command)?\)": "",
    rf"(?s)(olumn {_TEXT} .*Drop (it|the column))": r"\1 (--drop \2)",
    rf"(?s)(olumn {_TEXT} .*identifier, drop it)": r"\1 (--drop \2)",
    rf" If it really is categorical, pass categorical=\[{_TEXT}\]\.": "",
    rf"types=\{{{_TEXT}: 'text'\}} or 'number'": r"--text \1 or --number \1",
    rf"types=\{{{_TEXT}: 'text'\}}": r"--text \1",
    rf"\bdrop=\[{_TEXT}\]": r"--drop \1",
    rf"\bgaps=\[{_TEXT}\]": r"--gap \1",
    r"\bnames=\[\.\.\.\]": "--names a,b,c",
    r"\b(decimal|case|separator|sheet)=(?=['\"])": r"--\1 ",
    r"\b(date|header)_(order|row)=": r"--\1-\2 ",
    r"^In data: (decimal|case|separator|sheet|names)\b": r"--\1",
    r"^In data: (date|header)_(order|row)\b": r"--\1-\2",
    r"^Column 'time' must\b": "The column of --time must",
    r"Give the dataset its task: classification or regression": (
        "Say which: --task classification or --task regression"
    ),
}


def _column(purpose: str) -> Any:
    return typer.Option(metavar="COLUMN", help=purpose)


@with_reader_options
def compare(
    table: Annotated[
        Path, typer.Argument(help="A table's file, or a bundled table: concrete or penguins.")
    ],
    target: Annotated[str, _column("The column to predict.")],
    task: Annotated[
        str | None, typer.Option(help="regression or classification; by default, inferred.")
    ] = None,
    groups: Annotated[str | None, _column("Rows of one group stay in one fold.")] = None,
    time: Annotated[str | None, _column("Train on earlier rows, and test on later ones.")] = None,
    drop: Annotated[list[str] | None, _column("Leave it out. Repeat it for several.")] = None,
    keep: Annotated[list[str] | None, _column("Use it though it gives the target away.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder; by default, runs/NAME for NAME.csv.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the splits and the fits.")] = 0,
    device: Device = None,
    jobs: Jobs = 1,
    text: Annotated[list[str] | None, _column("Read it as levels, even if they are codes.")] = None,
    number: Annotated[list[str] | None, _column("Read it as numbers.")] = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Compare models on a table, and explain the gap.

    The models are a tuned linear one, an additive spline and a residual network. The run folder
    gets a report, and a config.yaml to edit and pass to `predlearn run`.
    """
    if task is not None:
        check_choice("--task", task, TASKS)
    if target in (groups, time, *(drop or [])):
        raise InputError(f"The target {target!r} cannot also be --groups, --time or --drop.")
    types = dict.fromkeys(number or [], "number") | dict.fromkeys(text or [], "text")
    data = {"target": target, "task": task, "drop": drop, "types": types or None, **reading}
    given = {"data": _source(table) | data, "split": {"groups": groups, "time": time}, "seed": seed}
    with _advice_in_options():
        # The config is checked before the table decides its models.
        settings = checked_config(given | {"models": {"linear": {}}}, Path(CONFIG))

        # The first use of the package imports torch, faster than the import below would.
        predlearn.compare  # noqa: B018

        from predlearn.studies.planning.default_study import default_study

        settings, notes = default_study(settings, keep or [])
        settings = checked_config(settings, Path(CONFIG))
        out = out or default_folder(table.name.partition(".")[0], settings, is_same_config)
        config = shlex.quote(str(out / CONFIG))
        if (out / CONFIG).is_file() and not is_same_config(out / CONFIG, settings):
            raise InputError(
                f"{config} was edited, or is another study's. Go on with it by `predlearn run "
                f"{config}`, or choose another --out."
            )
        print(*map(printable, notes), "", sep="\n", flush=True)
        run_study(settings, out, device, jobs)
    print(printable(f"To change the study, edit its config and run it: predlearn run {config}"))


def _source(table: Path) -> dict[str, str]:
    if table.expanduser().is_dir():
        raise InputError(f"{table} is a folder, not a table. For images, use `predlearn run`.")
    if table.expanduser().exists():
        return {"path": str(table)}
    if str(table) not in predlearn.datasets.TARGETS:
        bundled = " and ".join(predlearn.datasets.TARGETS)
        raise InputError(f"There is no file {table}. The bundled tables are {bundled}.")
    return {"dataset": str(table)}


@contextmanager
def _advice_in_options() -> Iterator[None]:
    """Let errors and warnings name this command's options."""

    def reworded(message: object) -> str:
        text = str(message)
        for pattern, option in _ADVICE.items():
            text = re.sub(pattern, option, text)
        return text

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(reworded(message), "Warning")
            yield
    except InputError as error:
        raise InputError(reworded(error)) from error
