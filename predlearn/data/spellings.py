"""When two spellings are one column name, or one level."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from predlearn.errors import InputError

#: What stands for no value among numbers and dates, in lower case.
MISSING_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "null", "none", "missing", "\\n"}
    | {"?", ".", "..", "-", "--", "---", "\u2013", "\u2014"}
    | {"#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
#: The markers that programs write.
USUAL_GAPS = ["", "NA", "NaN", "nan", "N/A", "null", "NULL"]
MISSING_LEVEL = "(missing)"
TRUTH_VALUES = {"true": 1.0, "false": 0.0}
#: Characters that pad a cell without showing, beyond those that Unicode calls white space.
INVISIBLE = "\x00\u200b\u200e\u200f\ufeff\x1a"

_JOINERS = re.compile(r"(?<=[^\W\d_])[\s_.-]+(?=[^\W_])|(?<=\d)[\s_.-]+(?=[^\W\d_])")
_GENOTYPE = re.compile(r"(?:([^\W\d_])\1+)+")
_ANSWERS = {"yes", "no", "true", "false", "male", "ok", "on", "off", "up", "ja", "si", "sí", "да"}
_INITIALS = [{"y", "n"}, {"m", "f"}, {"t", "f"}]


def tidy(text: str) -> str:
    """``text`` without padding, and with its accents composed."""
    return unicodedata.normalize("NFC", text).strip().strip(INVISIBLE).strip()


def find_name(wanted: str, names: Sequence[str], source: str = "The table") -> str | None:
    """The one of ``names`` that is ``wanted``, if need be in another case or with other spaces."""
    if wanted in names:
        return wanted
    for key in (_folded, name_key):
        found = list(dict.fromkeys(name for name in names if key(name) == key(wanted)))
        if len(found) > 1:
            raise InputError(
                f"{source} has the columns {found[0]!r} and {found[1]!r}, and {wanted!r} could "
                "mean either. Spell it exactly."
            )
        if found:
            return found[0]
    return None


def match_names(wanted: Iterable[str], names: Sequence[str], source: str) -> dict[str, str]:
    """For each of ``wanted`` that is there, its spelling among ``names``; no two share one."""
    asked, present = dict.fromkeys(wanted), set(names)
    matched = {name: name for name in asked if name in present}
    free: dict[str, list[str]] = {}
    if len(matched) < len(asked):
        for name in names:
            if name not in matched:
                free.setdefault(name_key(name), []).append(name)
    for name in [name for name in asked if name not in matched]:
        alike = free.get(name_key(name), [])
        if (found := find_name(name, alike, source)) is not None:
            matched[name] = found
            alike.remove(found)
    return matched


def name_key(name: str) -> str:
    """What ``Body Mass``, ``body_mass`` and ``body.mass`` share."""
    return _JOINERS.sub("", _folded(name).removeprefix("# "))


def level_key(level: str) -> str:
    """What the spellings of one level share, case aside."""
    return _evened(level).casefold()


def plainly_one(spellings: Iterable[str], keys: Iterable[str] = ()) -> bool:
    """Whether spellings with one key differ like ``Yes`` and ``yes``, and not like symbols.

    ``keys`` are those of all the column's levels.
    """
    evened = set(map(_evened, spellings))
    if len(next(iter(evened))) == 1 and set(keys) - MISSING_MARKERS - {MISSING_LEVEL} in _INITIALS:
        return True
    words = zip(*(re.findall(r"[^\W_]+", text) for text in evened), strict=False)
    return all(_is_one_word(set(cases)) for cases in words if len(set(cases)) > 1)


def merged_spellings(meant: Mapping[str, str]) -> str:
    """Which texts count as another spelling. Each program writes true and false in its own case."""
    return ", ".join(
        [
            f"{text!r} counts as {level!r}"
            for text, level in meant.items()
            if text != level and level_key(text) == level_key(level) not in TRUTH_VALUES
        ][:5]
    )


def _is_one_word(cases: set[str]) -> bool:
    """Case tells genes (``SHH``, ``Shh``, ``Abc1``), genotypes (``AaBb``) and units apart."""
    word = next(iter(cases)).lower()
    if not word.isalpha() or _GENOTYPE.fullmatch(word):
        return False
    usual = word in cases and cases <= {word, word.upper(), word.capitalize()}
    return word in _ANSWERS or len(word) > (2 if usual else 5)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def _evened(level: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", tidy(level)).split())
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text
