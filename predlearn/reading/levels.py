"""A text column's levels, with the spellings of each made one."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from predlearn.data.spellings import (
    MISSING_LEVEL,
    MISSING_MARKERS,
    level_key,
    merged_spellings,
    plainly_one,
    tidy,
)
from predlearn.data.texts import TextColumn
from predlearn.errors import InputError
from predlearn.reading.cells import Cells, Sheet
from predlearn.reading.settings import setting


def as_levels(
    sheet: Sheet, cells: Cells, found: TextColumn, case: str | None, known: Sequence[str] | None
) -> pa.Array:
    """The column with each level in its commonest spelling, or in that of a ``known`` level."""
    # Identifiers and free text have no levels to speak of.
    if known is None and len(found.texts) > max(1000, len(found.codes) / 2):
        texts = compute.if_else(compute.equal(found.texts, ""), None, found.texts)
        return texts.take(found.codes)
    spelled = list(map(tidy, found.texts.to_pylist()))
    groups: dict[str, dict[str, int]] = {}
    keys = list(map(level_key, spelled))
    # Rows are counted only to choose among spellings.
    counted = found.codes if len(set(keys)) < len(keys) else found.codes[:0]
    counts = np.bincount(counted, minlength=len(keys))
    for text, key, count in zip(spelled, keys, counts, strict=True):
        group = groups.setdefault(key, {})
        group[text] = group.get(text, 0) + int(count)
    advice = f"For two levels or for one, set {setting('case', 'keep', 'merge')}."
    meant = {} if known is None else _as_known(spelled, known, case)
    for group in groups.values() if known is None and case != "keep" else ():
        usual, *others = sorted(group, key=lambda text: (-group[text], text))
        if case == "merge" or not others or plainly_one(group, groups):
            meant |= dict.fromkeys(others, usual)
        elif len(groups) <= max(50, len(found.codes) / 2):
            row = found.first_row(np.array([text == others[-1] for text in spelled]))
            raise InputError(
                f"{sheet.quote(cells, row or 0)}, and {usual!r} elsewhere. They differ only by "
                f"case, as genes and genotypes do. {advice}"
            )
    if case is None and (merged := merged_spellings(meant)):
        sheet.warn(f"in column {cells.name!r}, {merged}. {advice}")
    if known is not None and "" in spelled and _has_r_gaps(known):
        sheet.warn(f"empty cells of column {cells.name!r} count as the training level 'NA'.")
        meant[""] = "NA"
    levels = pa.array([meant.get(text, text) or None for text in spelled], pa.large_string())
    return pa.DictionaryArray.from_arrays(found.codes, levels, safe=False)


def _has_r_gaps(known: Sequence[str]) -> bool:
    """Whether training spelled its gaps NA, as R does. Beside a code such as EU, NA is one too."""
    codes = [level for level in known if re.fullmatch("[A-Z]{2}", level)]
    return codes == ["NA"] and MISSING_LEVEL not in known


def _as_known(spelled: list[str], known: Sequence[str], case: str | None) -> dict[str, str]:
    groups: dict[str, list[str]] = {}
    for level in known:
        groups.setdefault(level_key(level), []).append(level)
    # R writes a gap as NA, where other programs leave the cell empty.
    had_gaps = MISSING_LEVEL in known
    meant = {}
    for text in sorted(set(spelled) - set(known)):
        alike = groups.get(level_key(text), [])
        if len(alike) == 1 and case != "keep" and (case or plainly_one([text, *alike], groups)):
            meant[text] = alike[0]
        elif not alike and had_gaps and text.casefold() in MISSING_MARKERS - {"none"}:
            meant[text] = ""
    return meant
