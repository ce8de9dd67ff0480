"""From a checked config to the arguments of ``compare``, by reading the files that it names."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api import types

import predlearn
from predlearn import datasets
from predlearn.data.schema import SOURCE, as_names
from predlearn.data.spilling import spilled
from predlearn.data.texts import trimmed
from predlearn.errors import DataWarning, InputError, check_keys
from predlearn.reading.cells import Sheet
from predlearn.reading.settings import SETTINGS, Reading
from predlearn.reading.svmlight import read_svmlight
from predlearn.reading.tables import (
    Request,
    check_sparse_request,
    holds_sparse_rows,
    read_columns,
    read_sheet,
    schema_of,
    without_missing_labels,
)
from predlearn.studies.planning.config import Config
from predlearn.studies.planning.tasks import infer_task


def with_task(config: Config, of_models: str | None = None) -> dict[str, Any]:
    """``study_arguments`` and the ``task``: the data's, the models', or else the target's."""
    data = config["data"]
    task = data.get("task") or of_models
    if task is None and "simulator" in data:
        classifies = predlearn.simulators.resolve(data["simulator"]).classifies
        task = "classification" if classifies else "regression"
    arguments = study_arguments(config, task == "classification")
    if task is None:
        task = infer_task(arguments["y"])
        # A table's labels are read by other rules than its numbers.
        if task == "classification" and isinstance(arguments["X"], pd.DataFrame):
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                arguments = study_arguments(config, classify=True)
    return arguments | {"task": task}


def study_arguments(config: Config, classify: bool) -> dict[str, Any]:
    """The data and the splits of ``config``, as keyword arguments."""
    data, split = config["data"], config["split"]
    settings = ["folds", "repeats", "inner_folds", "test_fraction", "independent"]
    splitting = {key: split[key] for key in settings if key in split}
    if "simulator" in data:
        check_keys("key of split for simulated data:", split, settings)
        simulator = predlearn.simulators.resolve(data["simulator"])
        X, y = simulator.sample(data["rows"], config["seed"])
        return {"X": X, "y": y, "simulator": simulator, **splitting}
    path = Path(data.get("path") or datasets.path(data["dataset"]))
    test_path = Path(split["test_path"]) if "test_path" in split else None
    read = _images if path.is_dir() else _tables
    train, *test = read(config, [path, test_path] if test_path else [path], classify)
    arguments = dict(zip(["X", "y", "sample_weight", "groups", "time"], train, strict=False))
    return {**arguments, **splitting, "test": test[0] if test else None}


def _images(config: Config, folders: list[Path], classify: bool) -> list[tuple]:
    from predlearn.reading.images import read_images

    given = {**config["data"], **config["split"]}
    for key in ("target", "weights", "features", "drop", "groups", "time", *SETTINGS):
        if key in given:
            raise InputError(f"{folders[0]} is a folder of images, to which {key} does not apply.")
    parts: list[tuple] = []
    for folder in folders:
        X, y, _ = read_images(folder, size=parts[0][0].shape[2:] if parts else given.get("size"))
        if y is None:
            raise InputError(f"{folder} needs one subfolder of images for each class.")
        parts.append((X, y))
    return parts


def _tables(config: Config, paths: list[Path], classify: bool) -> list[tuple]:
    data, split = config["data"], config["split"]
    targets, chosen = as_names(data["target"]), data.get("features") or None
    others = [data.get("weights"), split.get("groups"), split.get("time")]
    roles = [*targets, *others]
    if both := [target for target in targets if target in (chosen or ())]:
        raise InputError(f"The target {both[0]!r} cannot be one of data.features.")
    reading = Reading(**{key: data[key] for key in SETTINGS if key in data})
    if "groups" in split and split["groups"] not in [*(chosen or ()), split.get("time")]:
        # Codes such as 01 and 1 are different groups.
        reading.types = {split["groups"]: "text", **reading.types}
    levels = [*_declared(config["models"]), *targets * classify]
    request = Request(list(filter(None, roles)), chosen, data.get("drop", []), levels)
    request = replace(request, targets=len(targets))
    if holds_sparse_rows(paths[0], reading):
        keys = filter((data | split).get, ["features", "drop", "weights", "groups", "time"])
        check_sparse_request(paths[0], targets, list(keys), reading)
        X, y = read_svmlight(paths[0], targets[0])
        return [(X, y), *(read_svmlight(path, targets[0], X.shape[1]) for path in paths[1:])]
    sheets = [read_sheet(paths[0], request, reading)]
    train = read_columns(sheets[0], request, reading)
    features = [name for name in train if name in (chosen or ()) or name not in roles]
    if empty := [name for name in features if not chosen and train[name].isna().all()]:
        message = f"{paths[0]}: the column {empty[0]!r} is empty, and is left out."
        more = f" So are {len(empty) - 1} more." if len(empty) > 1 else ""
        warnings.warn(message + more, DataWarning, 2)
        features = [name for name in features if name not in empty]
    if not features:
        raise InputError(f"{paths[0]} has no column left to learn from.")
    tables = [train]
    for path in paths[1:]:
        later = replace(request, features=features, drop=[], like=schema_of(train))
        header_row = reading.header_row if reading.names else None
        again = Reading(sheet=split.get("test_sheet"), names=reading.names, header_row=header_row)
        sheets.append(read_sheet(path, later, again))
        tables.append(read_columns(sheets[-1], later, again))
    for target in targets:
        for table, path in zip(tables, paths, strict=True):
            table[target] = without_missing_labels(table[target], reading, str(path))
        if classify and types.is_numeric_dtype(train[target]):
            _keep_spelling(tables, sheets, target)
    parts: list[tuple] = []
    for table, sheet in zip(tables, sheets, strict=True):
        table.index = pd.Index(sheet.rows)
        # A view of a column would keep the whole table in memory.
        y, *columns = (None if n is None else table[n].copy() for n in (data["target"], *others))
        assert y is not None
        y.attrs = {SOURCE: sheet.source}
        parts.append((spilled(table[features]), y, *columns))
    return parts


def _declared(models: Mapping[str, Any]) -> list[str]:
    """The columns that some model takes as categorical."""
    given = [arguments.get("categorical") for arguments in models.values()]
    return [name for names in given if names is not None for name in as_names(names)]


def _keep_spelling(tables: list[pd.DataFrame], sheets: list[Sheet], target: str) -> None:
    """Labels such as +1 stay as they are written, unless one class has two spellings."""
    written = []
    for table, sheet in zip(tables, sheets, strict=True):
        cells = next(cells for cells in sheet.columns if cells.name == target)
        labels = trimmed(cells.as_written().values.cast("string")).to_pandas()
        written.append(labels.where(table[target].notna()))
    spellings = pd.concat(written).dropna().unique()
    classes = pd.concat([table[target] for table in tables]).nunique()
    if len(spellings) == classes and pd.Series(spellings).str.match(r"\+|-?0\d").any():
        for table, labels in zip(tables, written, strict=True):
            table[target] = labels
