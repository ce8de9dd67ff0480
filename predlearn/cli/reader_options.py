"""The settings of ``read_table`` as options, for each command that reads a table."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

_OPTIONS = {
    "decimal": Annotated[str | None, Option(help="The decimal mark: . or ,")],
    "date_order": Annotated[str | None, Option(help="dmy, mdy or ymd.")],
    "case": Annotated[str | None, Option(help="keep or merge levels that differ by case.")],
    "gaps": Annotated[list[str] | None, Option("--gap", help="A further missing marker.")],
    "separator": Annotated[str | None, Option(help="What stands between cells.")],
    "header_row": Annotated[int | None, Option(help="The row of names, from 1.")],
    "sheet": Annotated[str | None, Option(help="A workbook's sheet.")],
    "names": Annotated[str | None, Option(help="All columns, as a,b,c, if there is no header.")],
}


def with_reader_options(command: Callable[..., None]) -> Callable[..., None]:
    """``command`` with these options. Those that were given reach it as the dict ``reading``."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _OPTIONS}
        command(**arguments, reading={n: value for n, value in given.items() if value is not None})

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _OPTIONS.items()
    ]
    vars(with_options)["__signature__"] = inspect.Signature([*own, *added])
    return with_options
