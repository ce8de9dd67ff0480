"""Numbers as people write them, read with a decimal point and with a decimal comma."""

import re

import numpy as np
import pyarrow as pa
from pyarrow import compute

from predlearn.data.texts import PLAIN_FORMS, as_array, plain_forms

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


def common_unit(texts: list[str]) -> str | None:
    """The one currency sign, percent sign or unit that stands beside these numbers, if any."""
    found = [_AFFIXES.fullmatch(text.translate(PLAIN_FORMS)) for text in texts]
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
