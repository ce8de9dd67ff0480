"""A text column's levels, with the spellings of each made one."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from predlearn.data.cells import Cells, Sheet
from predlearn.data.guesses import Guess
from predlearn.data.reading import setting
from predlearn.data.spellings import (
    MISSING_LEVEL,
    MISSING_MARKERS,
    differ_in_case,
    level_key,
    plainly_one,
    tidy,
)
from predlearn.errors import InputError


def as_levels(
    sheet: Sheet, cells: Cells, found: Guess, case: str | None, known: Sequence[str] | None
) -> pa.Array:
    """The column with each level in its commonest spelling, or in that of a ``known`` level."""
    assert found.texts is not None
    # Identifiers and free text have no levels to speak of.
    if known is None and len(found.texts) > max(1000, len(found.codes) / 2):
        texts = found.texts
        texts = compute.if_else(compute.equal(texts, ""), None, texts)
        return texts.take(found.codes)
    spelled = list(map(tidy, found.texts.to_pylist()))
    groups: dict[str, dict[str, int]] = {}
    for text, count in zip(spelled, np.bincount(found.codes, minlength=len(spelled)), strict=True):
        group = groups.setdefault(level_key(text), {})
        group[text] = group.get(text, 0) + count
    if known is not None:
        meant = _as_known(spelled, known, case)
        if "" in spelled and _has_r_gaps(known):
            sheet.warn(f"empty cells of column {cells.name!r} count as the training level 'NA'.")
            meant[""] = "NA"
    else:
        meant = {}
        for group in groups.values():
            if len(group) > 1:
                ranked = sorted(group, key=lambda text: (-group[text], text))
                if case is None and not plainly_one(ranked, groups):
                    if len(groups) > 50 and 2 * len(groups) > len(found.codes):
                        continue
                    rare = np.array([text == ranked[-1] for text in spelled])
                    raise InputError(
                        f"{sheet.quote(cells, found.first_row(rare) or 0)}, and {ranked[0]!r} "
                        "elsewhere. They differ only by case, as genotypes do. For two levels or "
                        f"for one, set {setting('case', 'keep', 'merge')}."
                    )
                meant |= {text: _first_alike(text, ranked, case) for text in ranked}
    return pa.array([meant.get(t, t) or None for t in spelled], pa.large_string()).take(found.codes)


def _has_r_gaps(known: Sequence[str]) -> bool:
    """Whether training spelled its gaps NA, as R does. Beside a code such as EU, NA is one too."""
    codes = [level for level in known if re.fullmatch("[A-Z]{2}", level)]
    return codes == ["NA"] and MISSING_LEVEL not in known


def _first_alike(text: str, ranked: Sequence[str], case: str | None) -> str:
    alike = (other for other in ranked if case != "keep" or not differ_in_case([text, other]))
    return next(alike, text)


def _as_known(spelled: list[str], known: Sequence[str], case: str | None) -> dict[str, str]:
    groups: dict[str, list[str]] = {}
    for level in known:
        groups.setdefault(level_key(level), []).append(level)
    # R writes a gap as NA, where other programs leave the cell empty.
    had_gaps = MISSING_LEVEL in known
    meant = {}
    for text in set(spelled) - set(known):
        alike = groups.get(level_key(text), [])
        if len(alike) == 1 and case != "keep" and (case or plainly_one([text, *alike], groups)):
            meant[text] = alike[0]
        elif alike:
            meant[text] = _first_alike(text, alike, "keep")
        elif had_gaps and text.casefold() in MISSING_MARKERS - {"none"}:
            meant[text] = ""
    return meant
