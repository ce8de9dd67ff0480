"""The ``predlearn`` command. Slow imports wait until a config is known to be well formed."""

import atexit
import gc
import sys
import warnings
from typing import Annotated

import typer

import predlearn
from predlearn.cli.comparing import compare
from predlearn.cli.listing import list_components
from predlearn.cli.predicting import predict
from predlearn.cli.printing import FAILED, MISTAKE, complain
from predlearn.cli.running import report, run
from predlearn.errors import InputError

app = typer.Typer(
    help="Does the network really beat the linear model? Compare models on your data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (compare, run, report, predict):
    app.command()(command)
app.command("list")(list_components)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print(f"predlearn {predlearn.__version__}")
        raise typer.Exit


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
            warnings.showwarning = lambda message, *_, **__: complain(message, "Warning")
            app(args=arguments, prog_name="predlearn")
    except InputError as error:
        complain(error)
        sys.exit(MISTAKE)
    except OSError as error:
        complain(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
        sys.exit(FAILED)
