"""Giving each column its type, with the decimal mark and date order of the whole file."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from predlearn.data.dates import PIVOT, as_moments
from predlearn.data.schema import Schema
from predlearn.data.spellings import MISSING_LEVEL
from predlearn.data.texts import matching, trimmed
from predlearn.errors import InputError
from predlearn.reading.cells import Cells, Sheet, second_header
from predlearn.reading.guesses import Guess, guess, guess_quickly
from predlearn.reading.header import is_value, is_word
from predlearn.reading.levels import as_levels
from predlearn.reading.settings import Reading, as_text_advice, setting
from predlearn.reading.threads import in_threads

#: The type of a column that holds levels, which may be numbers or dates.
LEVELS = "levels"
_VALUE_LEVEL = re.compile(r"-?(0|[1-9]\d*)(\.\d*[1-9])?|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")


class Conversion:
    """The columns of one sheet. Those that are not asked for only give evidence."""

    def __init__(self, sheet: Sheet, types: Mapping[str, str], reading: Reading, like: Schema):
        self.sheet, self.reading, self.like, self.types = sheet, reading, like, dict(types)
        for name, levels in like.levels.items():
            if name not in reading.types and _spell_values(levels):
                self.types[name] = LEVELS
        self.case = reading.case or like.conventions.get("case")
        gaps = [*like.conventions.get("gaps", ()), *reading.gaps]
        #: What decided this file, and may decide a later one.
        self.conventions: dict[str, Any] = {"case": self.case, "gaps": list(dict.fromkeys(gaps))}
        if reading.decimal:
            self.conventions |= {"decimal": reading.decimal, "separator": sheet.separator}
        if reading.date_order:
            self.conventions["date_order"] = reading.date_order
        self.columns = [_without(cells, gaps) for cells in sheet.columns]
        self.guesses = in_threads(self._guess, self.columns, len(sheet.rows))
        self.lists = self._possible_lists()
        if self._doubts_points():
            for index, (cells, found) in enumerate(zip(self.columns, self.guesses, strict=True)):
                if found.kind == "number" and getattr(found.values, "type", None) == pa.float64():
                    self.guesses[index] = self._guess(cells, quickly=False)
        self.votes = {kind: self._votes(kind) for kind in ("number", "date")}

    def values(self, index: int) -> Any:
        """The column at ``index``, as an Arrow array of its type."""
        cells, found = self.columns[index], self.guesses[index]
        if found.kind == "stored":
            return self._stored(cells)
        if found.values is not None:
            return found.values
        # A column that holds levels is text wherever it is not plainly numbers or dates.
        must_convert = self.types.get(cells.name) != LEVELS
        doubt = self._may_be_text(index) if found.kind == "number" else None
        if doubt and must_convert:
            raise InputError(doubt)
        if found.kind != "text" and not doubt:
            choose = self._decimal if found.kind == "number" else self._order
            convention = choose(cells, found)
            if (row := found.first_stray(convention)) is None:
                read = self._numbers if found.kind == "number" else self._dates
                return read(cells, found, convention)
            if must_convert:
                raise self._stray(cells, found, row)
        found = found if found.kind == "text" else guess(cells, "text")
        return as_levels(self.sheet, cells, found, self.case, self.like.levels.get(cells.name))

    def _guess(self, cells: Cells, quickly: bool = True) -> Guess:
        kind = self.types.get(cells.name)
        kind = None if kind == LEVELS else kind
        found = guess_quickly(cells, kind) if quickly else None
        if found is None:
            order = self.reading.date_order or self.like.conventions.get("date_order")
            found = guess(cells, kind, order)
        if self.sheet.typed and kind is None and found.kind == "number":
            return guess(cells, "text")
        return found

    def _may_be_text(self, index: int) -> str | None:
        """Why a column that reads as numbers could as well hold grades, or lists of choices."""
        cells, found = self.columns[index], self.guesses[index]
        if self.types.get(cells.name) == "number":
            return None
        signed = matching(found.texts, r"\d[-\x{2010}-\x{2013}\x{2212}\x{ff0d}]$")
        if signed.any() and matching(found.texts.filter(signed), r"^\d+.$").all():
            row, meanings = found.first_row(signed), "a negative number or a grade"
        elif index in self.lists:
            row = found.first_row(matching(found.texts, ","))
            meanings = f"a list, or a number with {setting('decimal', ',')}"
        else:
            return None
        return (
            f"{self.sheet.quote(cells, row or 0)}, which could be {meanings}. Set "
            f"types={{{cells.name!r}: 'text'}} or 'number' (data.types in a config)."
        )

    def _possible_lists(self) -> set[int]:
        """The columns with cells such as 1,2, where nothing else speaks for a decimal comma."""
        pointed = any(found.vote == "." for found in self.guesses)
        expected = "," in (self.reading.decimal, self._earlier_decimal())
        if expected or (self.sheet.separator == ";" and not pointed):
            return set()
        small = set(map(str, range(20))) if pointed or self.sheet.separator == "," else set()
        commas = {index for index, found in enumerate(self.guesses) if found.vote == ","}
        lists = {index for index in commas if _holds_choices(self.guesses[index], small)}
        return lists if pointed or lists == commas else set()

    def _votes(self, kind: str) -> set[str]:
        sure = (found for index, found in enumerate(self.guesses) if index not in self.lists)
        return {found.vote for found in sure if found.kind == kind and found.vote}

    def _doubts_points(self) -> bool:
        """Whether 1.234 could be a thousand in this file."""
        if self.reading.decimal is not None:
            return self.reading.decimal == ","
        votes = self._votes("number")
        hinted = self.sheet.separator == ";" or self._earlier_decimal() == ","
        return "," in votes or (hinted and not votes)

    def _earlier_decimal(self) -> str | None:
        """The training file's mark, unless another separator suggests another origin."""
        mark, separator = self.like.conventions.get("decimal"), self.sheet.separator
        moved = separator != self.like.conventions.get("separator")
        return None if moved and (separator, mark) in ((",", ","), (";", ".")) else mark

    def _decimal(self, cells: Cells, found: Guess) -> str:
        best, votes = found.likeliest(), self.votes["number"]
        if self.reading.decimal is not None and len(found.readings) > 1:
            mark = self.reading.decimal
        elif (row := found.first_doubt(best)) is None or found.first_stray(best[0]) is not None:
            mark = best[0]
            if len(votes) > 1 and found.vote == ",":
                self.sheet.warn(
                    f"column {cells.name!r} is read with a decimal comma, though others have a "
                    f"point. {as_text_advice(cells.name)}"
                )
        else:
            dotted, separator = "." in cells.text(row), self.sheet.separator
            earlier = self._earlier_decimal()
            if dotted and separator == "," and earlier != ",":
                # Between commas, a lone list such as "1,2" must not make thousands of the rest.
                marks = {"."} if votes != {","} else set()
            elif votes or earlier:
                marks = votes or {str(earlier)}
            else:
                marks = {"."} if dotted and separator != ";" else set()
            if len(marks) != 1:
                point, comma = (found.readings[m][found.codes[row]] for m in ".,")
                raise InputError(
                    f"{self.sheet.quote(cells, row)}, which could be {point:.15g} or {comma:.15g}. "
                    f"Name the decimal mark: {setting('decimal', '.', ',')}."
                )
            [mark] = marks
        has_commas = compute.any(compute.match_substring(found.texts, ",")).as_py()
        if mark == "," or has_commas:
            self.conventions |= {"decimal": mark, "separator": self.sheet.separator}
        return mark

    def _order(self, cells: Cells, found: Guess) -> str:
        best, given = found.likeliest(), self.reading.date_order
        if given in found.readings:
            return given
        row = found.first_doubt(best)
        if row is None or all(found.first_stray(order) is not None for order in best):
            return best[0]
        orders = self.votes["date"].intersection(best)
        orders = orders or {o for o in best if o == self.like.conventions.get("date_order")}
        if len(orders) != 1:
            days = as_moments(np.array([found.readings[o][found.codes[row]] for o in best]))
            raise InputError(
                f"{self.sheet.quote(cells, row)}, which could be "
                f"{' or '.join(days.astype('datetime64[D]').astype(str))}. Name the order of day, "
                f"month and year: {setting('date_order', *best)}."
            )
        return orders.pop()

    def _numbers(self, cells: Cells, found: Guess, mark: str) -> pa.Array:
        numbers = found.readings[mark]
        if found.unit is not None and found.unit not in "%$€£¥₹":
            self.sheet.warn(f"column {cells.name!r} is read as numbers of {found.unit!r}.")
        present = numbers[~found.gaps]
        values = pa.array(numbers, mask=found.gaps)
        if len(present) and (np.abs(present) < 2**53).all() and (present % 1 == 0).all():
            values = values.cast(pa.int64())
        return values.take(found.codes)

    def _dates(self, cells: Cells, found: Guess, order: str) -> pa.Array:
        moments = as_moments(found.readings[order])
        if len(found.likeliest()) < 3 or found.first_doubt(list(found.readings)) is not None:
            self.conventions.setdefault("date_order", order)
        late = (moments >= np.datetime64("2040")) & (moments < np.datetime64("2069"))
        row = found.first_row(late)
        if row is not None and not re.search(r"20\d\d", cells.text(row)):
            self.sheet.warn(
                f"column {cells.name!r} has {cells.text(row)!r}, which is read as a date after "
                f"2039: years below {PIVOT} count from 2000. Write years in full to change that."
            )
        return pa.array(moments, from_pandas=True).take(found.codes)

    def _stored(self, cells: Cells) -> pa.ChunkedArray:
        kind, stored = self.types.get(cells.name), cells.values.type
        if pa.types.is_nested(stored) or pa.types.is_binary(stored):
            raise InputError(
                f"{self.sheet.source}: column {cells.name!r} holds {stored}, not numbers, dates "
                f"or text. Leave it out with drop=[{cells.name!r}] (data.drop in a config)."
            )
        if kind in ("number", "date") and (kind == "date") != pa.types.is_timestamp(stored):
            raise InputError(
                f"{self.sheet.source}: column {cells.name!r} holds {stored}, but must hold {kind}s."
            )
        return cells.values.cast(pa.string()) if kind == "text" else cells.values

    def _stray(self, cells: Cells, found: Guess, row: int) -> InputError:
        for near in range(row, min(row + 3, len(self.sheet.rows) - 1)):
            # A title may stand above the names.
            texts = [other.text(near) for other in self.columns]
            pairs = zip(texts, self.guesses, strict=True)
            strays = sum(is_word(text) and other.kind != "text" for text, other in pairs)
            apart = row > 0 and (near > row or self.sheet.rows[row] > self.sheet.rows[row - 1] + 1)
            named = len(set(filter(is_word, texts))) > 1 and not any(map(is_value, texts))
            if named and strays + apart > 1:
                return second_header(self.sheet.source, self.sheet.rows[near], texts)
        name = "decimal" if found.kind == "number" else "date_order"
        under = f" with {name}={value!r}" if (value := getattr(self.reading, name)) else ""
        reason = "in training it held" if cells.name in self.like.types else "it holds mostly"
        reason = "it must hold" if cells.name in self.reading.types else reason
        serial = found.kind == "date" and re.fullmatch(r"\d{5}([.,]\d+)?", cells.text(row))
        advice = "" if cells.name in self.like.types else f" {as_text_advice(cells.name)}"
        return InputError(
            f"{self.sheet.quote(cells, row)}, which is no {found.kind}{under}; {reason} "
            f"{found.kind}s. "
            + ("If it is a spreadsheet's count of days, format the cells as dates. " * bool(serial))
            + f"Correct the cell, or mark it as a gap: gaps=[{cells.text(row)[:80]!r}] "
            f"(data.gaps in a config, --gap for a command).{advice}"
        )


def _holds_choices(found: Guess, small: set[str]) -> bool:
    """Whether all that stands between commas is a ``small`` number, or stands alone elsewhere."""
    texts = set(found.texts.filter(~found.gaps)[:1000].to_pylist())
    return {part for text in texts for part in text.split(",")} <= texts | small


def _spell_values(levels: Collection[str]) -> bool:
    """Whether the levels came from numbers or dates, which a file may spell in other ways."""
    return all(_VALUE_LEVEL.fullmatch(level) or level == MISSING_LEVEL for level in levels)


def _without(cells: Cells, gaps: list[str]) -> Cells:
    """``cells`` with the user's markers emptied. A number marks its other spellings too."""
    if not gaps:
        return cells
    cells = cells.as_written()
    numbers = [gap for gap in gaps if re.fullmatch(r"-?\d+(\.\d+)?", gap)]
    if not cells.is_text:
        kind = cells.values.type
        if not numbers or not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            return cells
        marked = compute.is_in(cells.values.cast("f8", safe=False), pa.array(map(float, numbers)))
        return replace(cells, values=compute.if_else(marked, None, cells.values))
    texts = trimmed(cells.values)
    marked = compute.is_in(texts, pa.array(gaps, texts.type))
    for number in numbers:
        zeros = "0*" if "." in number else "([.,]0{1,2}|[.,]0{4,})?"
        pattern = number.replace(".", "[.,]") + zeros
        marked = compute.or_(marked, compute.match_substring_regex(texts, f"^{pattern}$"))
    stored = None if cells.stored is None else cells.stored & ~marked.to_numpy()
    return Cells(cells.name, compute.if_else(marked, "", texts), stored)
