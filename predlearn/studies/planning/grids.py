"""``{tune: [...]}`` and ``{sweep: [...]}``: arguments that stand for several values."""

import inspect
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from numbers import Real
from typing import Any

from predlearn import limits
from predlearn.errors import InputError

Place = tuple[Any, ...]

#: Each marker takes a level of recursion.
_MOST_MARKERS = 100


def tune(values: Iterable[Any]) -> dict[str, list[Any]]:
    """Mark an argument that ``compare`` chooses by inner cross-validation.

    The choice is made anew in each split, from its training rows alone, on the study's metric.

    Parameters
    ----------
    values : iterable
        One or more values for any argument of a model. Several in one model multiply.

    Returns
    -------
    dict
        ``{"tune": [...]}``, as a config writes it.

    Examples
    --------
    >>> import predlearn as pr
    >>> models = {"ols": pr.OLS(ridge=pr.tune([0.01, 100]))}
    >>> study = pr.compare(models, *pr.datasets.concrete())
    >>> study.fits["chosen"][0]
    'ridge=0.01'
    """
    return {"tune": _listed("tune", values)}


def sweep(values: Iterable[Any]) -> dict[str, list[Any]]:
    """Mark an argument for each of whose values ``compare`` makes one compared model.

    Parameters
    ----------
    values : iterable
        One or more values for any argument of a model. Several in one model multiply.

    Returns
    -------
    dict
        ``{"sweep": [...]}``, as a config writes it.

    Examples
    --------
    >>> import predlearn as pr
    >>> models = {"ols": pr.OLS(ridge=pr.sweep([0.01, 100]))}
    >>> study = pr.compare(models, *pr.datasets.concrete())
    >>> list(study.table.index)
    ['ols[ridge=0.01]', 'ols[ridge=100]', 'baseline']
    """
    return {"sweep": _listed("sweep", values)}


def expand(arguments: Mapping[str, Any], kind: str) -> list[tuple[dict[str, str], dict[str, Any]]]:
    """Each combination of the ``kind`` markers: the choices as text, and the arguments."""
    check_size(arguments)
    found = _combinations(dict(arguments), kind)
    return [(_labels(choices), filled) for choices, filled in found]


def check_size(arguments: Mapping[str, Any]) -> int:
    """How many candidates a model's sweeps and tunes make together, if that is within bounds."""
    count, markers = _size(list(arguments.values()))
    shown = f"{count:,}" if count < 10**15 else "over 10^15"
    limits.check("MAX_GRID", count, f"sweep and tune make {shown} combinations")
    if markers > _MOST_MARKERS:
        raise InputError(f"A model may have {_MOST_MARKERS} sweeps and tunes, not {markers:,}.")
    return count


def check_total(models: Iterable[Mapping[str, Any]]) -> None:
    """Refuse models that make too many candidates between them."""
    total = sum(map(check_size, models))
    limits.check("MAX_CANDIDATES", total, f"The models' sweeps and tunes make {total:,} candidates")


def _size(spec: Any) -> tuple[int, int]:
    """The combinations that ``spec`` stands for, and the most markers that one of them passes."""
    for kind in ("sweep", "tune"):
        if isinstance(spec, Mapping) and kind in spec:
            counts, markers = zip(*map(_size, _listed(kind, spec[kind])), strict=True)
            return sum(counts), 1 + max(markers)
    sizes = [_size(value) for _, value in _entries(spec)]
    return math.prod(count for count, _ in sizes), sum(markers for _, markers in sizes)


def _entries(spec: Any) -> Iterable[tuple[Any, Any]]:
    """The keys and values of a mapping, list or tuple; anything else has none."""
    if isinstance(spec, Mapping):
        return spec.items()
    return enumerate(spec) if isinstance(spec, list | tuple) else ()


def caption(choices: Mapping[str, str]) -> str:
    """``degree=2,ridge=0.1``."""
    return ",".join(f"{key}={value}" for key, value in choices.items())


def _listed(kind: str, values: Any) -> list[Any]:
    if isinstance(values, Iterable) and not isinstance(values, str | Mapping):
        # A range may be far too long to list.
        listed = list(islice(values, limits.MAX_GRID + 1))
        limits.check("MAX_GRID", len(listed), f"{kind} has too many values")
        listed = values.tolist() if hasattr(values, "tolist") else listed
        if listed:
            return listed
    raise InputError(f"{kind} takes a list of one or more values, not {values!r}.")


def _combinations(spec: Any, kind: str) -> Iterator[tuple[list[tuple[Place, str]], Any]]:
    marker = _first_marker(spec, kind, ())
    if marker is None:
        yield [], spec
        return
    place, values = marker
    for value, text in zip(values, _told_apart(values), strict=True):
        for choices, filled in _combinations(_replaced(spec, place, value), kind):
            yield [(place, text), *choices], filled


def _first_marker(spec: Any, kind: str, place: Place) -> tuple[Place, list[Any]] | None:
    if isinstance(spec, Mapping) and place and kind in spec:
        if len(spec) > 1:
            raise InputError(f"{kind} must stand alone, as {{{kind}: [...]}}, not in {spec!r}.")
        if "tune" in place:
            raise InputError("A sweep cannot stand inside a tune; put the tune inside the sweep.")
        return place, _listed(kind, spec[kind])
    markers = (_first_marker(value, kind, (*place, key)) for key, value in _entries(spec))
    return next(filter(None, markers), None)


def _replaced(spec: Any, place: Place, value: Any) -> Any:
    if not place:
        return value
    copy: Any = dict(spec) if isinstance(spec, Mapping) else list(spec)
    copy[place[0]] = _replaced(spec[place[0]], place[1:], value)
    return tuple(copy) if isinstance(spec, tuple) else copy


def _labels(choices: list[tuple[Place, str]]) -> dict[str, str]:
    ends = [place[-1] for place, _ in choices]
    return {
        (end if isinstance(end, str) and ends.count(end) == 1 else ".".join(map(str, place))): text
        for end, (place, text) in zip(ends, choices, strict=True)
    }


def _told_apart(values: list[Any]) -> list[str]:
    """Each value as text; different values that read alike get their place in the list."""
    texts = list(map(_shown, values))
    for text, count in Counter(texts).items():
        if count > 1:
            from predlearn.fingerprint import digest

            places = [place for place, other in enumerate(texts) if other == text]
            if len({digest(values[place]) for place in places}) > 1:
                for place in places:
                    texts[place] = f"{text}#{place + 1}"
    return texts


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(
            f"{key}({_shown(inner)})" if isinstance(inner, Mapping) else f"{key}={_shown(inner)}"
            for key, inner in value.items()
        )
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_shown, value))}]"
    if isinstance(value, float):
        return f"{value:g}"
    text = str(value) if isinstance(value, str | int | None) else _object_text(value)
    return " ".join(text.split())


def _object_text(value: Any) -> str:
    # Imported late, so that a mistake in a config is reported before torch has loaded.
    from torch import nn

    from predlearn import fingerprint

    if isinstance(value, nn.Module) and not fingerprint.is_installed(type(value)):
        # Such a module prints its layers, but not its settings.
        settings = {
            name.lstrip("_"): setting
            for name, setting in fingerprint.attributes(value).items()
            if isinstance(setting, Real | str)
        }
        return f"{type(value).__name__}({_shown(settings)})"
    return value.__name__ if inspect.isroutine(value) else fingerprint.steady_text(value)
