"""``{tune: [...]}`` and ``{sweep: [...]}``: arguments that stand for several values."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from predlearn.errors import InputError

Place = tuple[Any, ...]

#: Combinations that one model's sweep or tune may make.
MAX_GRID = 1_000


def tune(values: Iterable[Any]) -> dict[str, list[Any]]:
    """An argument that ``compare`` picks from ``values`` by inner cross-validation."""
    return {"tune": _listed("tune", values)}


def sweep(values: Iterable[Any]) -> dict[str, list[Any]]:
    """An argument for each of whose ``values`` ``compare`` makes one compared model."""
    return {"sweep": _listed("sweep", values)}


def expand(arguments: Mapping[str, Any], kind: str) -> list[tuple[dict[str, str], dict[str, Any]]]:
    """Each combination of the ``kind`` markers: the choices as text, and the arguments."""
    found = list(islice(_combinations(dict(arguments), kind), MAX_GRID + 1))
    if len(found) > MAX_GRID:
        raise InputError(
            f"{kind} makes more than {MAX_GRID:,} combinations; to allow that, raise "
            "predlearn.studies.grids.MAX_GRID."
        )
    return [(_labels(choices), filled) for choices, filled in found]


def caption(choices: Mapping[str, str]) -> str:
    """``degree=2,ridge=0.1``."""
    return ",".join(f"{key}={value}" for key, value in choices.items())


def _listed(kind: str, values: Any) -> list[Any]:
    if isinstance(values, Iterable) and not isinstance(values, str | Mapping):
        listed = values.tolist() if hasattr(values, "tolist") else list(values)
        if listed:
            return listed
    raise InputError(f"{kind} takes a list of one or more values, not {values!r}.")


def _combinations(spec: Any, kind: str) -> Iterator[tuple[list[tuple[Place, Any]], Any]]:
    marker = _first_marker(spec, kind, ())
    if marker is None:
        yield [], spec
        return
    place, values = marker
    for value in values:
        for choices, filled in _combinations(_replaced(spec, place, value), kind):
            yield [(place, value), *choices], filled


def _first_marker(spec: Any, kind: str, place: Place) -> tuple[Place, list[Any]] | None:
    if isinstance(spec, Mapping) and place and kind in spec:
        if len(spec) > 1:
            raise InputError(f"{kind} must stand alone, as {{{kind}: [...]}}, not in {spec!r}.")
        if "tune" in place:
            raise InputError("A sweep cannot stand inside a tune; put the tune inside the sweep.")
        return place, _listed(kind, spec[kind])
    if isinstance(spec, Mapping | list | tuple):
        for key, value in spec.items() if isinstance(spec, Mapping) else enumerate(spec):
            if marker := _first_marker(value, kind, (*place, key)):
                return marker
    return None


def _replaced(spec: Any, place: Place, value: Any) -> Any:
    if not place:
        return value
    copy: Any = dict(spec) if isinstance(spec, Mapping) else list(spec)
    copy[place[0]] = _replaced(spec[place[0]], place[1:], value)
    return tuple(copy) if isinstance(spec, tuple) else copy


def _labels(choices: list[tuple[Place, Any]]) -> dict[str, str]:
    ends = [place[-1] for place, _ in choices]
    return {
        (end if isinstance(end, str) and ends.count(end) == 1 else ".".join(map(str, place))): (
            _shown(value)
        )
        for end, (place, value) in zip(ends, choices, strict=True)
    }


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(
            f"{key}({_shown(inner)})" if isinstance(inner, Mapping) else f"{key}={_shown(inner)}"
            for key, inner in value.items()
        )
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_shown, value))}]"
    return f"{value:g}" if isinstance(value, float) else " ".join(str(value).split())
