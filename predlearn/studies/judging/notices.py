"""A notice that most fits of a study give in other words, told once."""

import re
from collections.abc import Iterable

_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
#: As ``Categorical.codes`` words it. Run folders hold this text.
_UNSEEN = re.compile(
    rf"Column ({_TEXT}) has levels that training did not see: ({_TEXT})(?:, (?:{_TEXT}))*\. "
    r"They get the column's average effect\. ?"
)
_NAMED = 5


def without_unseen_levels(notes: Iterable[str]) -> list[str]:
    """What else the ``notes`` of one fit say, each thing once."""
    return list(filter(None, dict.fromkeys(_UNSEEN.sub("", note).strip() for note in notes)))


def unseen_levels(notes: Iterable[str]) -> list[str]:
    """One line for all the ``notes`` on unseen levels, or none."""
    first: dict[str, str] = {}
    for note in notes:
        for column, level in _UNSEEN.findall(note):
            first.setdefault(column, level)
    if not first:
        return []
    named = [f"{level} in column {column}" for column, level in first.items()][:_NAMED]
    more = f", and others in {len(first) - _NAMED} more column(s)" * (len(first) > _NAMED)
    return [
        f"Some test rows have levels that training did not see, such as {', '.join(named)}{more}. "
        "They get the column's average effect."
    ]
