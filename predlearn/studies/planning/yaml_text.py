"""YAML as plain values, within bounds: a few lines of aliases could otherwise fill memory."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events

from predlearn import limits
from predlearn.errors import InputError
from predlearn.reading.unpacking import as_utf8, read_bytes

_HINTS = {
    "'\\t'": " Indent with spaces, not tabs.",
    "'`'": " Remove the ``` lines of Markdown.",
    "found ','": " A comma as a value needs quotes.",
    "escape": " Write a Windows path with / or in single quotes.",
}


def read_yaml(path: Path) -> Any:
    """The document in the file."""
    raw = read_bytes(path, limits.MAX_CONFIG_BYTES + 1)
    limits.check("MAX_CONFIG_BYTES", len(raw), f"{path} has too many bytes for a config")
    # Text copied from a web page has no-break spaces where YAML needs plain ones.
    spaces = re.compile(r"(?:^|(?<=[:,-]))[ \xa0]+", re.MULTILINE)
    text = str(as_utf8(memoryview(raw), str(path)), "utf-8")
    text = spaces.sub(lambda match: " " * len(match[0]), text)
    return parse_yaml(text, str(path))


def parse_yaml(text: str, source: str) -> Any:
    """The document in ``text``, with no shared parts, so that an override changes one place."""
    try:
        _check_size(text, source)
        return _plain(YAML(typ="safe", pure=True).load(text))
    except (InputError, MemoryError):
        raise
    except RecursionError as error:
        raise InputError(f"{source} is nested too deeply.") from error
    except Exception as error:
        # Bad tags and keys make the parser raise many kinds of error besides its own.
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = str(getattr(error, "problem", None) or error)
        hint = next((hint for sign, hint in _HINTS.items() if sign in problem), "")
        raise InputError(f"{source}{place} is not valid YAML: {problem}.{hint}") from error


def _check_size(text: str, source: str) -> None:
    """Count on the parser's events, as building the values is what would take the memory."""
    anchors: dict[str, tuple[int, int]] = {}
    # For each open collection: its anchor, the count before it, and the depth reached within it.
    opened: list[list[Any]] = []
    count = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        depth = len(opened)
        if isinstance(event, events.CollectionStartEvent):
            opened.append([event.anchor, count, depth])
            count, depth = count + 1, depth + 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before, depth = opened.pop()
            anchors[anchor] = (count - before, depth - len(opened))
        elif isinstance(event, events.AliasEvent):
            if any(event.anchor == anchor for anchor, _, _ in opened):
                raise InputError(f"{source}: aliases may not stand inside their own anchor.")
            size, levels = anchors.get(event.anchor, (1, 0))
            count, depth = count + size, depth + levels
        elif isinstance(event, events.ScalarEvent):
            anchors[event.anchor] = (1 + len(event.value) // 100, 0)
            count += anchors[event.anchor][0]
        if opened:
            opened[-1][2] = max(opened[-1][2], depth)
        limits.check("MAX_CONFIG_DEPTH", depth, f"{source} is nested too deeply, aliases included")
        limits.check("MAX_CONFIG_VALUES", count, f"{source} has too many values, aliases included")


def _plain(node: Any) -> Any:
    if isinstance(node, Mapping):
        return {str(key): _plain(value) for key, value in node.items()}
    if isinstance(node, list):
        return list(map(_plain, node))
    return node if node is None or isinstance(node, int | float) else str(node)
