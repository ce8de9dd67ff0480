"""Reading a table from a file: delimited text, a workbook, Parquet, Stata, ARFF or svmlight."""

import os
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

import pandas as pd
from pandas.api import types as dtypes

from predlearn.data.labels import spelling
from predlearn.data.schema import CONVENTIONS, Schema, as_names
from predlearn.data.spellings import MISSING_LEVEL, match_names
from predlearn.errors import DataWarning, InputError, InputTypeError, check_keys, unknown
from predlearn.reading import typed_files, workbooks
from predlearn.reading.cells import Sheet
from predlearn.reading.conversion import LEVELS, Conversion
from predlearn.reading.delimited import read_delimited
from predlearn.reading.frames import as_frame
from predlearn.reading.settings import NAMES_ADVICE, SETTINGS, Reading
from predlearn.reading.svmlight import is_svmlight, read_svmlight
from predlearn.reading.trimming import without_margins
from predlearn.reading.unpacking import as_utf8, expanded, mapped

FilePath = str | os.PathLike[str]

_NO_LABEL = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?"]


@dataclass(frozen=True)
class Request:
    """The columns to read: ``roles`` such as the target, and ``features`` or all but ``drop``."""

    roles: Sequence[str] = ()
    features: Sequence[str] | None = None
    drop: Sequence[str] = ()
    #: Columns that, if present, hold levels; words among their numbers are no mistake.
    levels: Collection[str] = ()
    #: The training table, if this is a later one.
    like: Schema = field(default_factory=Schema)
    #: Whether a row of empty cells is a row.
    every_row: bool = False
    #: How many of the first ``roles`` are targets.
    targets: int = 1


@overload
def read_table(path: FilePath, target: None = None, **options: Any) -> pd.DataFrame: ...
@overload
def read_table(path: FilePath, target: str, **options: Any) -> tuple[pd.DataFrame, pd.Series]: ...
@overload
def read_table(
    path: FilePath, target: list[str], **options: Any
) -> tuple[pd.DataFrame, pd.DataFrame]: ...
def read_table(
    path: FilePath,
    target: str | list[str] | None = None,
    *,
    features: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    like: Any = None,
    **settings: Any,
) -> pd.DataFrame | tuple[pd.DataFrame, pd.Series | pd.DataFrame]:
    """Read a table from delimited text, Excel, Parquet, Stata, ARFF or svmlight.

    The content decides the format. Each column becomes numbers, dates or text. Titles, units,
    totals, empty rows and an index column are left out. What the file leaves ambiguous is refused,
    with the column, the row and the setting that decides it.

    An svmlight file gives a SciPy CSR array, in which the index j is column j. It has no names, so
    any ``target`` stands for its labels; ``like`` sets its width, and may be the training matrix.

    Parameters
    ----------
    path : str or path-like
        The file. Text may be compressed by gzip, bzip2 or xz.
    target : str or list of str, default=None
        A column, or several, to return apart from the others.
    features : list of str, default=None
        The columns to read, by default all. Faults in other columns do not matter.
    drop : list of str, default=()
        Columns to leave out.
    like : fitted model or DataFrame, default=None
        Supplies the columns, their types and levels, and the training file's conventions.
        Without ``target``, a row of empty cells is then kept, so that it gets a prediction.
    **settings
        Each is left to the file by default.

        - ``decimal``: ``"."`` or ``","``. Decides ``1,234``.
        - ``date_order``: ``"dmy"``, ``"mdy"`` or ``"ymd"``. Decides ``03/04/2020``.
        - ``case``: ``"keep"`` or ``"merge"``. Decides whether spellings such as ``AA`` and ``Aa``
          are two levels or one.
        - ``gaps``: a list of further markers of a missing value in any column, such as ``-999``.
        - ``types``: ``{column: "number" | "date" | "text"}``.
        - ``names``: the names of all columns of a text file or workbook that has no header, as a
          list or as ``"a,b,c"``. With ``header_row``, they replace that row's names.
        - ``separator``: ``","``, ``";"``, ``"tab"``, ``"|"`` or ``" "``.
        - ``header_row``: the row that holds the names, counted from 1.
        - ``sheet``: a worksheet's name, or its number from 1.

    Returns
    -------
    X : DataFrame of shape (n, d)
        The table. Its ``attrs`` keep the file's conventions, which a model fitted to it saves.
    y : Series of shape (n,), or DataFrame of shape (n, t)
        Only if ``target`` is given. A list gives a frame.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.read_table(pr.datasets.path("penguins"), target="species", drop=["island"])
    >>> X.shape
    (333, 6)
    """
    check_keys("setting of read_table", settings, ["features", "drop", "like", *SETTINGS])
    reading = Reading(**{name: value for name, value in settings.items() if value is not None})
    roles = [] if target is None else as_names(target)
    if target is not None and len(set(roles)) < max(1, len(roles)):
        raise InputError(f"target must list distinct columns, not {target!r}.")
    if isinstance(path, str | os.PathLike) and holds_sparse_rows(path, reading):
        given = {"features": features is not None, "drop": bool(as_names(drop))}
        check_sparse_request(path, roles, [*filter(given.get, given)], reading)
        X, y = read_svmlight(Path(path).expanduser(), roles[0] if roles else None, _width_of(like))
        return X if target is None else (X, y)
    schema = Schema() if like is None else schema_of(like)
    chosen = as_names(features) if features is not None else list(schema.types) or None
    if features is not None and (both := [name for name in roles if name in as_names(features)]):
        raise InputError(f"The target {both[0]!r} cannot be one of the features.")
    every_row = like is not None and not roles
    request = Request(roles, chosen, as_names(drop), (), schema, every_row, len(roles))
    table = read_columns(read_sheet(path, request, reading), request, reading)
    if target is None:
        return table
    labels = []
    for name in roles:
        labels.append(without_missing_labels(table.pop(name), reading, str(path)))
    return table, labels[0] if dtypes.is_scalar(target) else pd.concat(labels, axis=1)


def holds_sparse_rows(path: FilePath, reading: Reading) -> bool:
    """Whether it is an svmlight file. A table without a header may have times such as 10:30."""
    return not reading.names and is_svmlight(Path(path).expanduser())


def check_sparse_request(
    path: FilePath, targets: Sequence[str], keys: Sequence[str], reading: Reading
) -> None:
    """Refuse several targets, any ``keys`` and any settings for an svmlight file."""
    if len(targets) > 1:
        raise InputError(f"{path} is an svmlight file, which has one target.")
    if given := [*keys, *(name for name in SETTINGS if getattr(reading, name))]:
        raise InputError(f"{path} is an svmlight file, to which {given[0]} does not apply.")


def _width_of(like: Any) -> int | None:
    if like is None:
        return None
    if isinstance(like, pd.DataFrame) or hasattr(like, "feature_names_in_"):
        raise InputError("The training columns have names, which those of an svmlight file lack.")
    if not (hasattr(like, "n_features_in_") or len(getattr(like, "shape", ())) == 2):
        raise InputTypeError("like must be a matrix, or a model that was fitted to one.")
    return like.shape[1] if hasattr(like, "shape") else like.n_features_in_


def read_sheet(path: FilePath, request: Request, reading: Reading) -> Sheet:
    """The cells of the data, with each column under the name by which it was requested."""
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"read_table takes the path of a file, not {type(path).__name__}.")
    needed = [*request.roles, *(request.features or ())]
    named = [*needed, *request.drop, *reading.types]
    known = {level for levels in request.like.levels.values() for level in levels}
    sheet = _read_cells(Path(path).expanduser(), named, reading)
    sheet = without_margins(sheet, request.every_row, known)
    return _renamed(sheet, named, request)


def read_columns(sheet: Sheet, request: Request, reading: Reading) -> pd.DataFrame:
    """The requested columns, as numbers, dates or text, with the ``roles`` last.

    The sheet keeps only those, so that a large table is not held twice.
    """
    names = [cells.name for cells in sheet.columns]
    chosen = names if request.features is None else [*request.features, *request.roles]
    chosen = [n for n in chosen if n in request.roles or n not in request.drop]
    counts, places = Counter(names), {name: index for index, name in enumerate(names)}
    if repeated := [name for name in chosen if counts[name] > 1]:
        raise InputError(
            f"{sheet.source} has more than one column named {repeated[0]!r}.{_if_no_header(sheet)}"
        )
    if not len(sheet.rows):
        raise InputError(f"{sheet.source} has a header, but no rows of data.")
    levels = match_names(request.levels, names, sheet.source).values()
    types = {**dict.fromkeys(levels, LEVELS), **request.like.types, **reading.types}
    conversion = Conversion(sheet, types, reading, request.like)
    columns = {name: conversion.values(places[name]) for name in chosen}
    conventions = {key: value for key, value in conversion.conventions.items() if value}
    # The features then stay one block of memory when the roles are taken from them.
    for name in request.roles if request.features is None else ():
        columns[name] = columns.pop(name)
    del conversion
    sheet.columns[:] = [cells for cells in sheet.columns if cells.name in request.roles]
    table = as_frame(columns)
    if conventions:
        table.attrs[CONVENTIONS] = conventions
    return table


def schema_of(like: Any) -> Schema:
    """The columns and conventions of a training table, or of a model that was fitted to one."""
    if not isinstance(like, pd.DataFrame):
        if not isinstance(getattr(like, "schema_", None), Schema):
            raise InputTypeError(
                "like must be a data frame, or a model that was fitted to a table."
            )
        return like.schema_
    types, levels = {}, {}
    for label, values in like.items():
        name, dated = str(label), dtypes.is_datetime64_any_dtype(values)
        types[name] = "date" if dated else "number" if values.dtype.kind in "biufm" else "text"
        if types[name] == "text":
            levels[name] = [*map(spelling, values.dropna().unique())]
            levels[name] += [MISSING_LEVEL] * bool(values.isna().any())
    return Schema(types, levels, dict(like.attrs.get(CONVENTIONS, {})))


def without_missing_labels(labels: pd.Series, reading: Reading, source: str) -> pd.Series:
    """A target of text with ``NA`` as a gap, unless it stands among codes such as ``EU``."""
    if not dtypes.is_string_dtype(labels.dropna()) or reading.types.get(str(labels.name)) == "text":
        return labels
    marked = labels.isin(_NO_LABEL)
    if not marked.any() or labels.dropna().str.fullmatch("[A-Z]{2}").all():
        return labels
    warnings.warn(
        f"{source}: {labels[marked].iloc[0]!r} in the target counts as missing, in "
        f"{marked.sum()} row(s). If it is a class, set types={{{labels.name!r}: 'text'}} "
        "(data.types in a config).",
        DataWarning,
        stacklevel=3,
    )
    return labels.mask(marked)


def _read_cells(path: Path, wanted: Collection[str], reading: Reading) -> Sheet:
    """The content decides the format, as exports often carry the wrong extension."""
    source = str(path)
    raw = expanded(mapped(path), source)
    if raw[:16].tobytes().startswith((workbooks.ZIP, workbooks.OLD_EXCEL)):
        return workbooks.read_workbook(bytes(raw), source, wanted, reading)
    if typed_files.PARQUET.match(raw):
        return typed_files.read_parquet(bytes(raw), source)
    if typed_files.STATA.match(raw):
        return typed_files.read_stata(bytes(raw), source)
    raw = as_utf8(raw, source)
    if typed_files.ARFF.match(raw):
        return typed_files.read_arff(bytes(raw), source)
    return read_delimited(raw, source, wanted, reading)


def _if_no_header(sheet: Sheet) -> str:
    return "" if sheet.typed else f" If it has no header, {NAMES_ADVICE}."


def _renamed(sheet: Sheet, named: Sequence[str], request: Request) -> Sheet:
    names = [cells.name for cells in sheet.columns]
    matched = match_names(named, names, sheet.source)
    for name in named:
        if name in matched:
            continue
        if twin := match_names([name], names, sheet.source):
            other = next(key for key, value in matched.items() if value == twin[name])
            if name not in request.like.types:
                raise InputError(f"{name!r} and {other!r} name one column of {sheet.source}.")
        kind = "target column" if name in request.roles[: request.targets] else "column"
        hint = str(unknown(kind, name, names)).removeprefix(f"Unknown {kind} {name!r}.")
        hint += "" if matched else _if_no_header(sheet)
        used = ", which was used in training" * (name in request.like.types)
        raise InputError(f"{sheet.source} has no {kind} {name!r}{used}.{hint}")
    asked: Mapping[str, str] = {found: name for name, found in matched.items()}
    columns = [replace(c, name=asked[c.name]) if c.name in asked else c for c in sheet.columns]
    return replace(sheet, columns=columns)
