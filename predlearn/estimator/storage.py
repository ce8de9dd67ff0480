"""The model file: safetensors, with one JSON document in its metadata. Loading runs no code."""

import copy
import json
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path as FilePath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

import predlearn
from predlearn import hypotheses, losses, penalties, solvers
from predlearn.components import Family, name_of
from predlearn.data.copies import RowHashes
from predlearn.data.encoding import column_named
from predlearn.data.pixels import encoder_from_json
from predlearn.errors import InputError
from predlearn.estimator import probes
from predlearn.estimator.fitted import Fitted
from predlearn.files import write_atomically
from predlearn.hypotheses import FeatureMap
from predlearn.hypotheses.base import seeded
from predlearn.hypotheses.state import replace_tensors
from predlearn.inference.cache import InferenceCache
from predlearn.inference.conformal import Calibration
from predlearn.losses.base import SuppliedLoss
from predlearn.losses.margin import BinaryReduction, Softmax
from predlearn.losses.targets import PerTarget, for_targets
from predlearn.tuning import Path

FORMAT = 2
_KEY = "predlearn"
#: The components that may be the user's own.
ROLES = ("hypothesis", "loss", "penalty")
_FAMILIES: list[Family] = [hypotheses.FAMILY, losses.FAMILY, penalties.FAMILY, solvers.FAMILY]


def save(
    path: str | os.PathLike[str], kind: str, arguments: dict[str, Any], fitted: Fitted
) -> None:
    """Write an estimator of this ``kind``."""
    loss, arguments = fitted.loss, dict(arguments)
    # The losses that a fit derived are stored as the one that they came from.
    parts = list(loss.parts) if isinstance(loss, PerTarget) else [loss]
    binary = loss.summand if isinstance(loss, BinaryReduction) else parts[0]
    binary = losses.Logistic() if isinstance(loss, Softmax) else binary
    arguments["categorical"] = _by_name(arguments["categorical"], fitted.encoder.names)
    # A kernel leaves out its factor.
    state = getattr(fitted.hypothesis, "saved_tensors", fitted.hypothesis.state_dict)()
    tensors = {f"module.{name}": tensor for name, tensor in state.items()}
    inference, roots = (None, {}) if fitted.inference is None else fitted.inference.to_json()
    given = probes.outputs(fitted.probes, fitted.hypothesis, fitted.loss, fitted.penalty)
    for prefix, part in {"root": roots, "probe": fitted.probes, "output": given}.items():
        tensors |= {f"{prefix}.{name}": tensor for name, tensor in part.items()}
    tensors["marks"] = fitted.row_hashes.hashes()
    if (calibration := fitted.calibration) is not None:
        tensors["calibration"] = calibration.sizes
        tensors |= {} if calibration.spreads is None else {"spreads": calibration.spreads}
    document = {
        "format": FORMAT,
        "version": predlearn.__version__,
        "estimator": kind,
        "arguments": _plain(arguments),
        "code": {role: _by_dotted_names(arguments.get(role)) for role in ROLES},
        "hypothesis": _plain(fitted.hypothesis),
        "loss": _plain(binary),
        "further_losses": _plain(parts[1:]),
        "targets": {"count": fitted.target_count, "names": fitted.target_names},
        "multiclass": loss.strategy if isinstance(loss, losses.ClassLoss) else None,
        "penalty": _plain(fitted.penalty),
        "encoder": fitted.encoder.to_json(),
        "classes": None if fitted.classes is None else _classes_to_json(fitted.classes),
        "result": _plain(asdict(fitted.result)),
        "path": None if fitted.path is None else _path_to_json(fitted.path, tensors),
        "rank": fitted.rank,
        "edf": fitted.effective_df,
        "evidence": inference,
        "calibration_weight": 1.0 if calibration is None else calibration.weight,
        "strengths": [term.strength for term in fitted.penalty.terms()],
    }
    own = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = json.dumps(document)
    metadata = {_KEY: text, "checksum": _checksum(text, own)}
    write_atomically(path, safetensors.torch.save(own, metadata))


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    """safetensors notices a file that was cut short, but not one whose numbers have changed."""
    total = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def load[T](
    path: str | os.PathLike[str],
    kinds: Mapping[str, Callable[..., T]],
    supplied: dict[str, Any],
    find: Callable[[str, Any], Any] | None = None,
) -> tuple[T, Fitted]:
    """The unfitted estimator and what it learned.

    ``supplied`` holds the user's own modules, or ``find`` gives each from its role and its names.
    """
    file = FilePath(path).expanduser()
    if not file.is_file():
        raise InputError(f"Cannot read the model {path}: there is no such file.")
    try:
        with safe_open(file, framework="pt") as opened:
            metadata = opened.metadata() or {}
            if _KEY not in metadata:
                raise InputError(f"{path} is a safetensors file, but not a predlearn model.")
            document = json.loads(metadata[_KEY])
            if document["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {document['format']}, from predlearn "
                    f"{document['version']}; this version reads formats up to {FORMAT}. "
                    "Upgrade predlearn."
                )
            # Copies, as the file may be replaced while the model lives.
            tensors = {name: opened.get_tensor(name).clone() for name in list(opened.keys())}
        if metadata["checksum"] != _checksum(metadata[_KEY], tensors):
            raise InputError(
                f"{path} is not a whole predlearn model: it has been damaged or edited."
            )
        if document["format"] == 1:
            _from_format_1(document, tensors)
        for role, names in document.get("code", {}).items():
            if find is not None and names is not None and _own_name(document[role]):
                supplied = supplied | {role: find(role, names)}
        return _rebuilt(document, tensors, kinds, supplied)
    except InputError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a whole predlearn model: {error}") from error


def _from_format_1(document: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Bring the contents of a file to format 2, in place.

    It has no HAC, no corrections for HC3, no outputs of own modules, and hashes of a sample only.
    """
    document.update(calibration_weight=1.0, strengths=[])
    tensors["marks"] = tensors["marks"][1:].int()
    if (shared := tensors.pop("root.reliability", None)) is not None:
        tensors.update({f"root.{kind}.reliability": shared for kind in ("sandwich", "bootstrap")})
    if (info := (document["evidence"] or {}).get("facts")) is None:
        return
    total = info["weight_total"]
    whole = total >= info["rows"] and abs(total - round(total)) <= 1e-12 * total
    info.update(times=0, unequal_noise=False, whole_weights=whole)
    if "root.expected" in tensors:
        tensors["root.information"] = tensors.pop("root.expected") * info["rows"] ** 0.5


def _rebuilt[T](
    document: dict[str, Any],
    tensors: dict[str, Tensor],
    kinds: Mapping[str, Callable[..., T]],
    supplied: dict[str, Any],
) -> tuple[T, Fitted]:
    arguments, specs = document["arguments"], {}
    for role, module in supplied.items():
        specs[role], name = document[role], _own_name(document[role])
        if name is not None and module is None:
            raise InputError(
                f"This model was fitted with your own {role}, {name}. Supply it: "
                f"predlearn.load(path, {role}=...)"
                + (", or predict --code FILE." if document.get("code", {}).get(role) else ".")
            )
        if name is not None:
            specs[role] = arguments[role] = module
    if "output.loss" not in tensors and _own_name(document["loss"]) and document["classes"] is None:
        # First saved in format 1, which took every plain module, torch's too, as a regression loss.
        own = specs["loss"]
        specs["loss"] = own if isinstance(own, losses.Loss) else SuppliedLoss(copy.deepcopy(own))
    encoder, loss = encoder_from_json(document["encoder"]), losses.resolve(specs["loss"])
    classes = None if document["classes"] is None else _classes_from_json(document["classes"])
    if isinstance(loss, losses.MarginLoss) != (classes is not None):
        raise InputError(f"The loss {loss} is not of the kind that this model was fitted with.")
    if classes is not None and isinstance(loss, losses.MarginLoss):
        loss = loss.for_classes(classes.shape[-1], document["multiclass"])
    targets = document.get("targets", {"count": 1, "names": None})
    if document.get("further_losses") and not _own_name(document["loss"]):
        loss = PerTarget([loss, *map(losses.resolve, document["further_losses"])], targets["count"])
    else:
        loss = for_targets(loss, targets["count"])
    hypothesis = hypotheses.resolve(specs["hypothesis"])
    with seeded(0):
        hypothesis.allocate(encoder.features(), loss.outputs)
    replace_tensors(hypothesis, _under("module.", tensors))
    path = None if document["path"] is None else _path_from_json(document["path"], tensors)
    result, penalty = solvers.Result(**document["result"]), penalties.resolve(specs["penalty"])
    # A penalty of the user's comes back with its "cv", which the fit had settled.
    for term, strength in zip(penalty.terms(), document["strengths"], strict=False):
        term.strength = strength if term.strength == "cv" else term.strength
    if penalty.terms():
        penalty.bind(hypothesis.layout())
    inputs, inference = _under("probe.", tensors), None
    probes.refuse_other_modules(
        _under("output.", tensors), inputs, hypothesis.eval(), loss, penalty
    )
    if (stored := document["evidence"]) is not None and isinstance(hypothesis, FeatureMap):
        roots = _under("root.", tensors)
        inference = InferenceCache.from_json(hypothesis, loss, penalty, stored, roots)
    calibration = None
    if (sizes := tensors.get("calibration")) is not None:
        calibration = Calibration(sizes, document["calibration_weight"], tensors.get("spreads"))
    fitted = Fitted(
        hypothesis, loss, penalty, encoder, classes, result, RowHashes(None, tensors["marks"]),
        path, document["rank"], document["edf"], inference, calibration, inputs, targets["count"],
        targets["names"],
    )  # fmt: skip
    return kinds[document["estimator"]](**arguments), fitted


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _plain(value: Any) -> Any:
    """``value`` as JSON. A user's module leaves its name, and another object leaves nothing."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, penalties.Sum):
        return [_plain(term) for term in value.terms()]
    for family in _FAMILIES:
        if (described := family.describe(value)) is not None:
            return _plain(described)
    if isinstance(value, nn.Module):
        return {"own": type(getattr(value, "module", value)).__name__}
    if isinstance(value, Mapping) and not any(map(callable, value)):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain for item in value if (plain := _plain(item)) is not None]
    return str(value) if isinstance(value, os.PathLike | torch.device) else None


def _by_dotted_names(spec: Any) -> Any:
    """``spec`` as a config writes it, if it names a class or function; or else None."""
    parts = spec if isinstance(spec, list | tuple) else [spec]
    named = [{part: None} if callable(part) else part for part in parts]
    makers = [key for part in named if isinstance(part, Mapping) for key in part if callable(key)]
    if not makers or any(isinstance(maker, nn.Module) for maker in makers):
        return None
    written = [
        {name_of(key): _plain(value) for key, value in part.items()}
        if isinstance(part, Mapping)
        else part
        for part in named
    ]
    return written if parts is spec else written[0]


def _own_name(spec: Any) -> str | None:
    parts = spec if isinstance(spec, list) else [spec]
    return next((part["own"] for part in parts if "own" in part), None)


def _by_name(categorical: Any, names: Sequence[str]) -> Any:
    if categorical is None or isinstance(categorical, str):
        return categorical
    if isinstance(categorical, Mapping):
        return {column_named(key, names): levels for key, levels in categorical.items()}
    return [column_named(key, names) for key in categorical]


def _classes_to_json(classes: np.ndarray) -> dict[str, Any]:
    labels = classes.astype(str).tolist() if classes.dtype.kind in "MS" else _plain(classes)
    if len(labels) < len(classes):
        raise InputError("Only class labels that are numbers, text or dates can be saved.")
    return {"dtype": classes.dtype.str, "labels": labels}


def _classes_from_json(stored: dict[str, Any]) -> np.ndarray:
    dtype = np.dtype(stored["dtype"])
    # A stored width for text is not trusted with an allocation.
    return np.array(stored["labels"], dtype=dtype.kind if dtype.kind in "US" else dtype)


def _path_to_json(path: Path, tensors: dict[str, Tensor]) -> dict[str, Any]:
    values = {field.name: getattr(path, field.name) for field in fields(path)}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    tensors.update({f"path.{name}": torch.tensor(array) for name, array in arrays.items()})
    return _plain({name: value for name, value in values.items() if name not in arrays})


def _path_from_json(stored: dict[str, Any], tensors: dict[str, Tensor]) -> Path:
    arrays = {name: tensor.numpy() for name, tensor in _under("path.", tensors).items()}
    strengths = {name: np.array(values) for name, values in stored["strengths"].items()}
    return Path(**{**stored, **arrays, "strengths": strengths})
