"""Reading and checking a study's YAML file. Nothing here imports torch or pandas."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from predlearn import datasets, limits
from predlearn.errors import (
    InputError,
    check_choice,
    check_flag,
    check_integer,
    check_keys,
    check_number,
)
from predlearn.reading.settings import SETTINGS, Reading
from predlearn.studies.planning import grids
from predlearn.studies.planning.tasks import TASKS
from predlearn.studies.planning.yaml_text import parse_yaml, read_yaml

Config = dict[str, Any]

TOP_KEYS = [
    *["data", "datasets", "split", "seed", "metric", "models", "slurm"],
    *["code", "trials", "seeds", "sizes", "explain"],
]
DATA_KEYS = [
    *["path", "dataset", "simulator", "rows", "target", "weights", "features", "drop", "size"],
    *["task", *SETTINGS],
]
SPLIT_KEYS = [
    *["folds", "repeats", "inner_folds", "test_fraction", "test_path", "test_sheet"],
    *["groups", "time", "independent"],
]
MODEL_KEYS = [
    *["hypothesis", "loss", "penalty", "solver", "offset", "class_weight", "standardize"],
    *["categorical", "missing", "multiclass", "device", "random_state"],
]
_WAYS = ("folds", "test_fraction", "test_path")
SLURM_COUNTS = ["minutes", "cpus", "gpus", "memory_gb"]
SLURM_WORDS = ["partition", "account", "qos", "constraint"]
NO_CURVE_EXPLAINED = "explain is for a study of one size; it cannot stand beside sizes."


def load_config(path: Path, overrides: Sequence[str] = ()) -> Config:
    """The checked config, with ``key.path=value`` overrides, defaults and absolute paths."""
    config = _mapping(str(path), read_yaml(path))
    for override in overrides:
        _apply(config, override)
    return checked_config(config, path)


def checked_config(config: Config, path: Path) -> Config:
    """``config`` with its defaults and absolute paths, as if it were read from ``path``."""
    check_keys("config key", config, TOP_KEYS)
    if config.get("data") and config.get("datasets"):
        raise InputError(f"{path} has both data and datasets; keep one.")
    for key in ("datasets" if config.get("datasets") else "data", "models"):
        if not config.get(key):
            raise InputError(f"{path} needs a {key!r} section.")
    models = _mapping("models", config["models"])
    grids.check_total(_mapping(f"models.{name}", model) for name, model in models.items())
    resolved = {
        **_sources(config, path.parent),
        "seed": check_integer("seed", config.get("seed", 0), least=0),
        "metric": config.get("metric"),
        "models": {name: _model(name, arguments) for name, arguments in models.items()},
    }
    for key in ("trials", "seeds"):
        if config.get(key) is not None:
            resolved[key] = check_integer(key, config[key])
    if (sizes := config.get("sizes")) is not None:
        if "datasets" in resolved or not isinstance(sizes, list) or not sizes:
            raise InputError("sizes is a list of numbers of training rows, beside data.")
        for size in sizes:
            check_number("Each of sizes", size)
        resolved["sizes"] = sizes
    if config.get("explain") is not None:
        if "sizes" in resolved:
            raise InputError(NO_CURVE_EXPLAINED)
        resolved["explain"] = check_explain(config["explain"])
    if code := config.get("code"):
        listed = code if isinstance(code, list) else [code]
        resolved["code"] = [_code(entry, path.parent) for entry in listed]
    if "slurm" in config:
        resolved["slurm"] = check_slurm(config["slurm"])
    return resolved


def dump_config(config: Mapping[str, Any]) -> bytes:
    """``config`` as YAML, in its own order."""
    yaml, stream = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(dict(config), stream)
    return stream.getvalue()


def holds_study(path: Path, config: Config) -> bool:
    """Whether the resolved config at ``path`` is ``config``, but for the cluster and explain."""
    try:
        stored = _mapping(str(path), read_yaml(path))
    except InputError:
        return False
    free = ["slurm", "explain"]
    if "datasets" in config:
        # A suite grows in its folder, as long as the datasets that it had stay as they were.
        free += ["datasets", "models", "metric", "trials", "seeds", "code"]
        old, new = stored.get("datasets"), config["datasets"]
        if not isinstance(old, Mapping) or any(old[n] != new[n] for n in new if n in old):
            return False
    return stored | dict.fromkeys(free) == config | dict.fromkeys(free)


def _code(entry: Any, folder: Path) -> str:
    if (text := _text("Each of code", entry)).endswith(".py"):
        return _located("code", text, folder)
    if not all(part.isidentifier() for part in text.split(".")):
        raise InputError(f"code lists files such as mylib.py and installed modules, not {text!r}.")
    return text


def _model(name: str, arguments: Any) -> dict[str, Any]:
    arguments = _mapping(f"models.{name}", arguments)
    check_keys(f"key of models.{name}:", arguments, [*MODEL_KEYS, "estimator"])
    if "estimator" not in arguments:
        return check_model(name, arguments)
    if others := [key for key in arguments if key != "estimator"]:
        raise InputError(
            f"models.{name}.{others[0]} cannot stand beside estimator, whose arguments go under "
            "its name."
        )
    return arguments


def _sources(config: Config, folder: Path) -> Config:
    """``data`` or ``datasets``, and ``split``. A dataset's own split overrides the shared one."""
    shared = _mapping("split", config.get("split"))
    split = _split(shared, folder)
    if not config.get("datasets"):
        return {"data": _data(_mapping("data", config["data"]), folder), "split": split}
    found = {}
    for name, entry in _mapping("datasets", config["datasets"]).items():
        given = _mapping(f"datasets.{name}", entry)
        own = _mapping(f"datasets.{name}.split", given.pop("split", None))
        if any(own.get(way) is not None for way in _WAYS):
            own = dict.fromkeys(_WAYS) | own
        try:
            data, own = _data(given, folder), _split(shared | own, folder)
        except InputError as error:
            raise InputError(f"datasets.{name}: {error}") from error
        for file in filter(None, [data.get("path"), own.get("test_path")]):
            if not Path(file).exists():
                raise InputError(f"datasets.{name}: there is no file {file}.")
        found[name] = data | {"split": own}
    return {"datasets": found, "split": split}


def check_model(name: Any, arguments: Any) -> dict[str, Any]:
    """The arguments of one model, if its keys and its grids are well formed."""
    arguments = _mapping(f"models.{name}", arguments)
    check_keys(f"key of models.{name}:", arguments, MODEL_KEYS)
    for _, swept in grids.expand(arguments, "sweep"):
        grids.expand(swept, "tune")
    return arguments


def check_explain(settings: Any) -> dict[str, Any]:
    """What is to be explained, with the default number of terms. Names are checked later."""
    settings = _mapping("explain", settings)
    check_keys("key of explain:", settings, ["model", "against", "terms"])
    given = [key for key in ("model", "against") if settings.get(key) is not None]
    if "model" not in given:
        raise InputError("explain needs 'model', as in {model: net, against: ols}.")
    names = {key: _text(f"explain.{key}", settings[key]) for key in given}
    return names | {"terms": check_integer("explain.terms", settings.get("terms", 5))}


def check_slurm(settings: Any) -> dict[str, Any]:
    """The settings of cluster jobs, if none could add a line to the batch script."""
    settings = _mapping("slurm", settings)
    check_keys("key of slurm:", settings, [*SLURM_COUNTS, *SLURM_WORDS, "executor"])
    if "minutes" not in settings:
        raise InputError("slurm needs 'minutes', the time limit of each job.")
    for key, value in settings.items():
        if key == "executor":
            check_choice("slurm.executor", value, ["slurm", "local"])
        elif key in SLURM_COUNTS:
            check_integer(f"slurm.{key}", value, least=int(key != "gpus"))
        elif not re.fullmatch(r"[\w.,:@&|+-]+", str(value)):
            raise InputError(f"slurm.{key} must be one word, not {value!r}.")
    return settings


def _apply(config: Config, override: str) -> None:
    keys, equals, text = override.partition("=")
    if not equals or not all(keys.split(".")):
        raise InputError(f"An override looks like split.folds=10, not {override!r}.")
    *parents, last = keys.split(".")
    limits.check("MAX_CONFIG_DEPTH", len(parents), "An override is nested too deeply")
    if parents[:1] == ["models"] and len(parents) > 1:
        check_keys("model", parents[1:2], _mapping("models", config.get("models")))
    section = config
    while parents:
        # A key may be a dotted name.
        ends = [n for n in range(len(parents), 1, -1) if ".".join(parents[:n]) in section]
        end = ends[0] if ends else 1
        key, parents = ".".join(parents[:end]), parents[end:]
        # A bare name, such as `hypothesis: resnet`, is short for the name with no arguments.
        inner = {section[key]: None} if isinstance(section.get(key), str) else section.get(key)
        section[key] = _mapping(f"In {override!r}, {key}", inner)
        section = section[key]
    if keys in (f"models.{last}", f"datasets.{last}") and text == "null":
        check_keys("model" if keys.startswith("models") else "dataset", [last], section)
        del section[last]
        return
    if text in (",", "|"):
        text = repr(text)
    section[last] = parse_yaml(text, f"The override {override!r}")


def _mapping(name: str, section: Any) -> dict[str, Any]:
    if section is not None and not isinstance(section, Mapping):
        raise InputError(f"{name} must hold key: value pairs, not {section!r:.60}.")
    return dict(section or {})


def _text(name: str, value: Any) -> str:
    if isinstance(value, Mapping | list):
        raise InputError(f"{name} must be one name, not {value!r}.")
    return str(value)


def _located(name: str, value: Any, folder: Path) -> str:
    text = _text(name, value)
    try:
        path = (folder / Path(text).expanduser()).resolve()
        path.is_dir()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{name} cannot be the path {text!r:.200}: {error!s:.100}") from error
    return str(path)


def _data(given: Config, folder: Path) -> Config:
    check_keys("key of data:", given, DATA_KEYS)
    data = {key: value for key, value in given.items() if value is not None}
    if sum(key in data for key in ("path", "dataset", "simulator")) != 1:
        raise InputError(
            f"data needs either a path or a bundled dataset ({', '.join(datasets.TARGETS)}) or a "
            "simulator."
        )
    if "task" in data:
        check_choice("data.task", data["task"], TASKS)
    if "simulator" in data:
        check_keys("key of simulated data:", data, ["simulator", "rows", "task"])
        return data | {"rows": check_integer("data.rows", data.get("rows", 1000), least=2)}
    if "rows" in data:
        raise InputError("data.rows is the size of a simulator's sample; a file is read whole.")
    if "dataset" in data:
        name = check_choice("dataset", data["dataset"], datasets.TARGETS)
        data.setdefault("target", datasets.TARGETS[name])
    else:
        data["path"] = _located("data.path", data["path"], folder)
    images = "path" in data and Path(data["path"]).is_dir()
    if "target" not in data and not images:
        raise InputError("data needs a target, the column to predict, unless path is a folder.")
    if "size" in data and not images:
        raise InputError("data.size is for a folder of images, and the data is a table.")
    for key, value in data.items():
        if key in ("features", "drop", "gaps", "names"):
            names = value if isinstance(value, list) else [value]
            data[key] = [_text(f"Each of data.{key}", name) for name in names]
        elif key == "target" and isinstance(value, list):
            names = [_text("Each of data.target", name) for name in value]
            if len(set(names)) < max(1, len(names)):
                raise InputError(f"data.target must list distinct columns, not {value!r}.")
            data[key] = names if len(names) > 1 else names[0]
        elif key not in ("size", *SETTINGS):
            data[key] = _text(f"data.{key}", value)
    try:
        Reading(**{key: data[key] for key in SETTINGS if key in data})
    except InputError as error:
        raise InputError(f"In data: {error}") from error
    return data


def _split(given: Config, folder: Path) -> Config:
    check_keys("key of split:", given, SPLIT_KEYS)
    split = {key: value for key, value in given.items() if value is not None}
    if not check_flag("split.independent", split.get("independent", False)):
        split.pop("independent", None)
    chosen = [key for key in _WAYS if key in split]
    if len(chosen) > 1:
        raise InputError(
            f"split has both {chosen[0]} and {chosen[1]}; keep one. On the command line, "
            f"split.{chosen[0]}=null removes the first."
        )
    if "test_sheet" in split and "test_path" not in split:
        raise InputError("split.test_sheet needs split.test_path, the workbook that holds it.")
    split = {**({} if chosen else {"folds": 5}), **split}
    for key, value in split.items():
        if key in ("folds", "inner_folds", "repeats"):
            check_integer(f"split.{key}", value, least=1 if key == "repeats" else 2)
        elif key == "test_fraction":
            check_number("split.test_fraction", value, below=1.0)
        elif key == "test_path":
            split[key] = _located("split.test_path", value, folder)
        elif key != "independent":
            split[key] = _text(f"split.{key}", value)
    return {**split, "repeats": split.get("repeats", 1), "inner_folds": split.get("inner_folds", 5)}
