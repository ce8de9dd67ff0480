"""The columns of a study's table that its models' offsets read."""

from typing import Any

import pandas as pd

from predlearn.data.encoding import column_named, column_names
from predlearn.data.inputs import Table, take_columns
from predlearn.data.terms import parse
from predlearn.errors import InputError


def offset_table(offset: Any, table: Table) -> tuple[str, pd.DataFrame]:
    """``offset`` as a term, and the columns that it reads under their names."""
    if table.ndim != 2:
        raise InputError("An offset names columns of a table, but X holds images.")
    names = column_names(table)
    term = offset if isinstance(offset, str) else column_named(offset, names)
    wanted = [term] if term in names else parse(term).names()
    try:
        places = sorted({names.index(column_named(name, names)) for name in wanted})
    except InputError as error:
        raise InputError(
            f"{error} An offset's columns must be in X; in a config, among any data.features."
        ) from error
    return term, take_columns(table, places).set_axis([names[j] for j in places], axis=1)
