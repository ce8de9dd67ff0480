"""``{tune: [...]}`` and ``{sweep: [...]}``: arguments that stand for several values."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import Any

from predlearn import limits
from predlearn.components import name_of
from predlearn.errors import InputError, check_flag, check_keys

Place = tuple[Any, ...]

#: Each marker takes a level of recursion.
_MOST_MARKERS = 100
#: The sampler squares the width of a range.
_LARGEST_END = 1e150


@dataclass(frozen=True)
class Range:
    """The numbers from ``low`` to ``high``, both included."""

    low: float
    high: float
    log: bool
    integer: bool

    @classmethod
    def of(cls, spec: Mapping[str, Any]) -> "Range":
        """The range that ``{tune: spec}`` stands for."""
        check_keys("key of a range to tune:", spec, ["low", "high", "log", "integer"])
        log, integer = (check_flag(key, spec.get(key, False)) for key in ("log", "integer"))
        low, high = (_checked_end(key, spec.get(key), integer) for key in ("low", "high"))
        if low >= high:
            raise InputError(f"A range to tune needs low below high, not {low:g} and {high:g}.")
        if log and low <= 0:
            raise InputError(f"With log, low must be above 0, not {low:g}.")
        return cls(low, high, log, integer)


def _checked_end(key: str, end: Any, integer: bool) -> float:
    number: Any = math.nan if isinstance(end, bool) or not isinstance(end, Real) else end
    if not -_LARGEST_END < number < _LARGEST_END:
        raise InputError(f"A range to tune needs a finite number as {key}, not {end!r}.")
    if integer and end % 1:
        raise InputError(f"With integer, {key} must be a whole number, not {end!r}.")
    return int(end) if integer else float(end)


#: From a marker's name and its range, a number; or from the length of its list, a place in it.
Pick = Callable[[str, Range | int], Any]


@dataclass(frozen=True)
class Draw:
    """One trial of a search."""

    #: What was picked at each marker in turn, from which the trial can be drawn again.
    picks: tuple[float, ...]
    choices: dict[str, str]
    #: For those of the ``choices`` that come from a range, the range and the number.
    ranges: dict[str, tuple[Range, float]]
    arguments: dict[str, Any]


def tune(
    values: Iterable[Any] | None = None, *, low: float | None = None, high: float | None = None,
    log: bool = False, integer: bool = False,
) -> dict[str, Any]:  # fmt: skip
    """Mark an argument that ``compare`` chooses by inner cross-validation.

    The choice is made anew in each split, from its training rows alone, on the study's metric.
    Lists make a grid. A model with a range, or with a grid larger than ``compare``'s ``trials``,
    is searched by Optuna.

    Parameters
    ----------
    values : iterable, default=None
        One or more values for any argument of a model. Several in one model multiply.
    low, high : float, default=None
        In place of ``values``, the ends of a range. Both are included.
    log : bool, default=False
        Whether the range is searched on a logarithmic scale, as suits rates and strengths.
    integer : bool, default=False
        Whether the range holds whole numbers only.

    Returns
    -------
    dict
        ``{"tune": [...]}`` or ``{"tune": {"low": ..., "high": ...}}``, as a config writes it.

    Examples
    --------
    >>> import predlearn as pr
    >>> models = {"ols": pr.OLS(ridge=pr.tune([0.01, 100]))}
    >>> study = pr.compare(models, *pr.datasets.concrete())
    >>> study.fits["chosen"][0]
    'ridge=0.01'
    >>> pr.tune(low=1, high=8, integer=True)
    {'tune': {'low': 1, 'high': 8, 'log': False, 'integer': True}}
    """
    if values is None:
        return {"tune": vars(Range.of({"low": low, "high": high, "log": log, "integer": integer}))}
    if low is not None or high is not None or log or integer:
        raise InputError("tune takes a list of values, or a range from low to high, but not both.")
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
    """Each combination of the ``kind`` markers: the choices as text, and the arguments.

    Ranges are all at their low ends, and then all at their high ends, so that they can be checked.
    """
    check_size(arguments)
    ends = ["low", "high"] if kind == "tune" and has_range(arguments) else ["low"]
    found = (each for end in ends for each in _combinations(dict(arguments), kind, end))
    return [(_labels(choices), filled) for choices, filled in found]


def has_range(spec: Any) -> bool:
    """Whether a range to tune stands anywhere in ``spec``."""
    if isinstance(spec, Mapping) and isinstance(spec.get("tune"), Mapping):
        return True
    return any(has_range(value) for _, value in _entries(spec))


def draw(arguments: Mapping[str, Any], pick: Pick) -> Draw:
    """The ``arguments`` with each ``tune`` marker replaced by what ``pick`` says."""
    filled, made, choices = dict(arguments), [], []
    # A marker inside a listed value exists only under that choice, so its name includes the choice.
    listed: list[tuple[Place, int]] = []
    while marker := _first_marker(filled, "tune", ()):
        place, options = marker
        name = repr([*(each for each in listed if place[: len(each[0])] == each[0]), place])
        if isinstance(options, Range):
            value = picked = pick(name, options)
            text = _shown(value)
        else:
            picked = pick(name, len(options))
            value, text = options[picked], _told_apart(options)[picked]
            listed.append((place, picked))
        filled = _replaced(filled, place, value)
        made.append((options, picked))
        choices.append((place, text))
    named = zip(_names(choices), made, strict=True)
    ranges = {name: (span, value) for name, (span, value) in named if isinstance(span, Range)}
    return Draw(tuple(picked for _, picked in made), _labels(choices), ranges, filled)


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
            if isinstance(options := _options(kind, spec[kind]), Range):
                return 1, 1
            counts, markers = zip(*map(_size, options), strict=True)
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


def _options(kind: str, spec: Any) -> list[Any] | Range:
    return Range.of(spec) if kind == "tune" and isinstance(spec, Mapping) else _listed(kind, spec)


def _listed(kind: str, values: Any) -> list[Any]:
    if isinstance(values, Iterable) and not isinstance(values, str | Mapping):
        # A range may be far too long to list.
        listed = list(islice(values, limits.MAX_GRID + 1))
        limits.check("MAX_GRID", len(listed), f"{kind} has too many values")
        listed = values.tolist() if hasattr(values, "tolist") else listed
        if listed:
            return listed
    raise InputError(f"{kind} takes a list of one or more values, not {values!r}.")


def _combinations(spec: Any, kind: str, end: str) -> Iterator[tuple[list[tuple[Place, str]], Any]]:
    marker = _first_marker(spec, kind, ())
    if marker is None:
        yield [], spec
        return
    place, options = marker
    values = [getattr(options, end)] if isinstance(options, Range) else options
    for value, text in zip(values, _told_apart(values), strict=True):
        for choices, filled in _combinations(_replaced(spec, place, value), kind, end):
            yield [(place, text), *choices], filled


def _first_marker(spec: Any, kind: str, place: Place) -> tuple[Place, list[Any] | Range] | None:
    if isinstance(spec, Mapping) and place and kind in spec:
        if len(spec) > 1:
            raise InputError(f"{kind} must stand alone, as {{{kind}: [...]}}, not in {spec!r}.")
        if "tune" in place:
            raise InputError("A sweep cannot stand inside a tune; put the tune inside the sweep.")
        return place, _options(kind, spec[kind])
    markers = (_first_marker(value, kind, (*place, key)) for key, value in _entries(spec))
    return next(filter(None, markers), None)


def _replaced(spec: Any, place: Place, value: Any) -> Any:
    if not place:
        return value
    copy: Any = dict(spec) if isinstance(spec, Mapping) else list(spec)
    copy[place[0]] = _replaced(spec[place[0]], place[1:], value)
    return tuple(copy) if isinstance(spec, tuple) else copy


def _labels(choices: list[tuple[Place, str]]) -> dict[str, str]:
    return {name: text for name, (_, text) in zip(_names(choices), choices, strict=True)}


def _names(choices: list[tuple[Place, str]]) -> list[str]:
    ends = [place[-1] for place, _ in choices]
    return [
        end if isinstance(end, str) and ends.count(end) == 1 else ".".join(map(name_of, place))
        for end, (place, _) in zip(ends, choices, strict=True)
    ]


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
            name_of(key)
            + (f"({_shown(inner)})" if isinstance(inner, Mapping) else f"={_shown(inner)}")
            for key, inner in value.items()
        )
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_shown, value))}]"
    if isinstance(value, float):
        return f"{value:g}"
    text = name_of(value) if isinstance(value, str | int | type | None) else _object_text(value)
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
