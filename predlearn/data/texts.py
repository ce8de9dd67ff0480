"""A column of text as its distinct texts, so that each is parsed only once."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
from pyarrow import compute

from predlearn.data.spellings import INVISIBLE, MISSING_MARKERS

#: So many of a column's texts, or of its first rows, are tried before all are parsed.
SAMPLE_SIZE = 200
PLAIN_FORMS: dict[int, str] = {
    **{0xFF01 + offset: chr(0x21 + offset) for offset in range(94)},
    **dict.fromkeys(map(ord, "\u2212\u2010\u2011\u2012\u2013"), "-"),
    **dict.fromkeys(map(ord, "\xa0\u2007\u2009\u202f\u3000"), " "),
    ord("\u2019"): "'",
}


@dataclass
class TextColumn:
    """Distinct ``texts``, each row's place among them, and the values that they may spell."""

    texts: pa.Array = None
    codes: np.ndarray = field(default_factory=np.empty(0, int).view)
    #: A mask of the texts that mark a gap.
    gaps: np.ndarray = field(default_factory=np.empty(0, bool).view)
    #: For each convention (a decimal mark or a date order), the value of each text, or NaN.
    readings: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, values: pa.ChunkedArray, find_gaps: bool = True) -> Self:
        """The texts of ``values``, without padding."""
        encoded = values.fill_null("").dictionary_encode().combine_chunks()
        texts, codes = trimmed(encoded.dictionary), as_array(encoded.indices)
        if not texts.equals(encoded.dictionary):
            again = texts.dictionary_encode()
            texts, codes = again.dictionary, as_array(again.indices)[codes]
        if not find_gaps:
            return cls(texts, codes)
        gaps = compute.is_in(compute.utf8_lower(texts), pa.array(sorted(MISSING_MARKERS)))
        return cls(texts, codes, as_array(gaps))

    def sample(self) -> pa.Array:
        """Some of the texts that are no gaps, evenly spaced."""
        present = np.flatnonzero(~self.gaps)
        return self.texts.take(present[:: max(1, math.ceil(len(present) / SAMPLE_SIZE))])

    def proven(self) -> str | None:
        """The convention under which every text has a value, if there is just one."""
        best = self.likeliest()
        return best[0] if len(best) == 1 and self.first_stray(best[0]) is None else None

    def likeliest(self) -> list[str]:
        """The conventions under which most texts have a value."""
        read = {name: int((~np.isnan(values)).sum()) for name, values in self.readings.items()}
        return [name for name, count in read.items() if count == max(read.values())]

    def first_row(self, texts: np.ndarray) -> int | None:
        """The first row that has one of the ``texts`` of this mask."""
        rows = texts[self.codes] if texts.any() else texts[:0]
        return int(rows.argmax()) if rows.any() else None

    def first_stray(self, convention: str) -> int | None:
        """The first row that has no value under ``convention``, and is no gap."""
        return self.first_row(np.isnan(self.readings[convention]) & ~self.gaps)

    def first_doubt(self, conventions: list[str]) -> int | None:
        """The first row on which the ``conventions`` disagree."""
        first, *others = (np.nan_to_num(self.readings[name]) for name in conventions)
        return self.first_row(np.any([first != other for other in others] or [first < first], 0))


def share_read(readings: dict[str, np.ndarray]) -> float:
    """The share of the texts that have a value, under the convention that suits them best."""
    return max(float(np.mean(~np.isnan(values))) for values in readings.values())


def trimmed(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text without padding; a null is empty."""
    bare = compute.utf8_trim_whitespace(values.fill_null("") if values.null_count else values)
    return compute.utf8_trim(bare, INVISIBLE + " ")


def as_array(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """``values`` as NumPy has them."""
    return values.to_numpy(zero_copy_only=False)


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    """A mask of the ``texts`` in which ``pattern`` is found."""
    return as_array(compute.match_substring_regex(texts, pattern))


def plain_forms(texts: pa.Array) -> pa.Array:
    """``texts`` with full-width characters, typographic signs and odd spaces as in ASCII."""
    if compute.all(compute.string_is_ascii(texts), min_count=0).as_py():
        return texts
    return pa.array([text.translate(PLAIN_FORMS) for text in texts.to_pylist()], texts.type)
