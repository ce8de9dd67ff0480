"""From a checked config to the arguments of ``compare``, by reading the files that it names."""

from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api import types

from predlearn import datasets, simulators
from predlearn.data.tables import read_table
from predlearn.errors import InputError, check_keys
from predlearn.studies.config import Config


def study_arguments(config: Config, classify: bool) -> dict[str, Any]:
    """The data and the splits of ``config``, as keyword arguments."""
    data, split = config["data"], config["split"]
    settings = ["folds", "repeats", "inner_folds", "test_fraction"]
    splitting = {key: split[key] for key in settings if key in split}
    if "simulator" in data:
        check_keys("key of split for simulated data:", split, settings)
        simulator = simulators.resolve(data["simulator"])
        X, y = simulator.sample(data["rows"], config["seed"])
        return {"X": X, "y": y, "simulator": simulator, **splitting}
    path = Path(data.get("path") or datasets.path(data["dataset"]))
    test_path = Path(split["test_path"]) if "test_path" in split else None
    read = _images if path.is_dir() else _tables
    train, *test = read(config, [path, test_path] if test_path else [path], classify)
    arguments = dict(zip(["X", "y", "sample_weight", "groups", "time"], train, strict=False))
    return {**arguments, **splitting, "test": test[0] if test else None}


def _images(config: Config, folders: list[Path], classify: bool) -> list[tuple]:
    from predlearn.data.images import read_images

    given = {**config["data"], **config["split"]}
    for key in ("target", "weights", "features", "drop", "groups", "time"):
        if key in given:
            raise InputError(f"{folders[0]} is a folder of images, which has no column for {key}.")
    parts: list[tuple] = []
    for folder in folders:
        X, y, _ = read_images(folder, size=parts[0][0].shape[2:] if parts else given.get("size"))
        if y is None:
            raise InputError(f"{folder} needs one subfolder of images for each class.")
        parts.append((X, y))
    return parts


def _tables(config: Config, paths: list[Path], classify: bool) -> list[tuple]:
    data, split = config["data"], config["split"]
    roles = [data["target"], data.get("weights"), split.get("groups"), split.get("time")]
    # Codes such as 01 and 1 are different groups.
    groups = [split["groups"]] if "groups" in split else []
    tables = [read_table(paths[0], text=groups)]
    columns = list(tables[0].columns)
    named = [*filter(None, roles), *data.get("features", []), *data.get("drop", [])]
    check_keys(f"column of {paths[0]}:", named, columns)
    if data["target"] in data.get("features", []):
        raise InputError(f"The target {data['target']!r} cannot be one of data.features.")
    features = data.get("features") or [name for name in columns if name not in roles]
    features = [name for name in features if name not in data.get("drop", [])]
    text = [name for name in columns if not types.is_numeric_dtype(tables[0][name])]
    for path in paths[1:]:
        tables.append(read_table(path, text=text))
        check_keys(f"column of {path}:", [*features, *filter(None, roles)], tables[1].columns)
    if classify and data["target"] not in text:
        _keep_spelling(tables, paths, data["target"])
    return [(t[features], *(None if n is None else t[n] for n in roles)) for t in tables]


def _keep_spelling(tables: list[pd.DataFrame], paths: list[Path], target: str) -> None:
    """Labels such as +1 or 007 stay as they are written, unless one class has two spellings."""
    written = [read_table(path, text=[target])[target] for path in paths]
    written = [w.where(table[target].notna()) for w, table in zip(written, tables, strict=True)]
    spellings = pd.concat(written).dropna().unique()
    classes = pd.concat([table[target] for table in tables]).nunique()
    if len(spellings) == classes and pd.Series(spellings).str.match(r"\+|-?0\d").any():
        for table, labels in zip(tables, written, strict=True):
            table[target] = labels
