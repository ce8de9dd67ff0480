"""Numbers as people write them, read with a decimal point and with a decimal comma."""

import re

import numpy as np
import pyarrow as pa
from pyarrow import compute

from predlearn.reading.cells import as_array

_PLAIN_FORMS: dict[int, str] = {
    **{0xFF01 + offset: chr(0x21 + offset) for offset in range(94)},
    **dict.fromkeys(map(ord, "\u2212\u2010\u2011\u2012\u2013"), "-"),
    **dict.fromkeys(map(ord, "\xa0\u2007\u2009\u202f\u3000"), " "),
    ord("\u2019"): "'",
}
_CURRENCY = "[$€£¥₹]"
_AFFIXES = re.compile(
    rf"[-+(]* ?(?P<before>{_CURRENCY})? ?[-+(]?[\d.,' ]*\d\.?([eE][-+]?\d+)?"
    rf"( ?(?P<sign>{_CURRENCY}|%)|(?P<unit> [^\W\d_][^\s]{{0,9}}| ?°[CF]?))?[-)]?"
)


def read_numerals(texts: pa.Array) -> dict[str, np.ndarray]:
    """For each decimal mark, the numbers that ``texts`` spell; NaN where they spell none."""
    texts = plain_forms(texts)
    if compute.any(compute.match_substring_regex(texts, r"^\(|\d-$")).as_py():
        texts = compute.replace_substring_regex(texts, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")
    readings = {}
    for mark, group in (".,", ",."):
        grouped = rf"[1-9]\d{{0,2}}(([{group}]\d{{3}})+|([ ']\d{{3}})+)|[1-9]\d?(,\d\d)+,\d{{3}}"
        grouped = grouped if mark == "." else grouped.rpartition("|")[0]
        pattern = rf"^[-+]?(((\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"
        valid = compute.match_substring_regex(texts, pattern, ignore_case=True)
        bare = compute.if_else(valid, texts, "nan")
        for old, new in ((group, ""), (" ", ""), ("'", ""), (mark, ".")):
            bare = compute.replace_substring(bare, old, new)
        readings[mark] = as_array(bare.cast(pa.float64())).copy()
    return readings


def plain_forms(texts: pa.Array) -> pa.Array:
    """``texts`` with full-width characters, typographic signs and odd spaces as in ASCII."""
    if compute.all(compute.string_is_ascii(texts), min_count=0).as_py():
        return texts
    return pa.array([text.translate(_PLAIN_FORMS) for text in texts.to_pylist()], texts.type)


def common_unit(texts: list[str]) -> str | None:
    """The one currency sign, percent sign or unit that stands beside these numbers, if any."""
    found = [_AFFIXES.fullmatch(text.translate(_PLAIN_FORMS)) for text in texts]
    units = [(m["before"] or m["sign"] or m["unit"] or "").strip() for m in found if m]
    if len(distinct := set(units) - {""}) != 1:
        return None
    [unit] = distinct
    # Among bare numbers, `5 k` and `5%` are on another scale.
    return unit if re.fullmatch(_CURRENCY, unit) or 2 * units.count(unit) > len(units) else None


def without_unit(texts: pa.Array, unit: str) -> pa.Array:
    """``texts`` less their ``unit``. Unless that is a currency, only 0 may go without it."""
    texts = plain_forms(texts)
    bare = compute.replace_substring_regex(texts, rf" *\Q{unit}\E *", "", max_replacements=1)
    if re.fullmatch(_CURRENCY, unit):
        return bare
    lacking = compute.and_(compute.equal(bare, texts), compute.not_equal(texts, "0"))
    return compute.if_else(lacking, "", bare)


def mostly_numbers(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """Whether a column's words are strays among numbers, and not levels or codes like them.

    ``numbers`` has one entry for each distinct value, NaN for a word, and ``counts`` its rows.
    """
    word = np.isnan(numbers)
    kinds, words, stray = int((~word).sum()), int(word.sum()), counts[word].sum() / counts.sum()
    measured = bool((numbers[np.isfinite(numbers)] % 1 != 0).any())
    if kinds < 2 or (words > max(3, kinds / 4) and stray > (0.2 if measured else 0.02)):
        return False
    if stray >= 0.5:
        return kinds > 10
    return measured or kinds > 5 or bool(counts[word].max(initial=0) == 1)
