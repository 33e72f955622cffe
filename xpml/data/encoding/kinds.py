"""What a column of mixed or spelled-out cells holds: numbers, dates, categories, or a mistake."""

from collections import defaultdict
from typing import Any

import numpy as np

from xpml.backend import Array
from xpml.data.encoding.columns import Distinct, Quantities
from xpml.data.encoding.text import Form, read_cell, unit_of

_ABSENT = Form.MISSING, Form.PLACEHOLDER
_QUANTITIES = Form.NUMBER, Form.DURATION, Form.DATE, Form.ZONED_DATE, Form.TIME
# Words among numbers are strays if they are so few, or such a share of the cells or of the rows.
_FEW_WORDS, _STRAY_CELLS, _STRAY_ROWS = 3, 0.15, 0.05
_FEW_NUMBERS = 12  # So many whole numbers beside a word are grades, such as "1", "2" and "3+".
_AS_TEXT = "or name the column in categorical or drop"
_REMEDIES = {
    Form.AMOUNT: "looks like an amount, in a spelling that could be misread. Convert it to a "
    "number, as read_csv does with thousands= and decimal=",
    Form.OTHER_DATE: "looks like a date or a time, in a spelling that could be misread. Parse it "
    "with its format, or write it as 2021-04-03 17:30",
}


def as_quantities(column: Distinct, rows: Array) -> Quantities | None:
    """The column as numbers, durations or dates; or `None` for text.

    `rows` counts those of each cell. A cell without any has no say, and no value.
    """
    by_form: dict[Form, list[Any]] = defaultdict(list)
    values, places = np.full(len(column.cells), np.nan), np.flatnonzero(rows).tolist()
    most_words, rows_left = max(_FEW_WORDS, _STRAY_CELLS * len(places)), _STRAY_ROWS * rows.sum()
    for place in places:
        form, values[place] = read_cell(cell := column.cells[place])
        by_form[form].append(cell)
        if form is Form.WORD:
            rows_left -= rows[place]
            if len(by_form[form]) > most_words and rows_left < 0:
                _refuse_units([column.cells[place] for place in places])
                return None
    if Form.CODE in by_form and not all(map(_is_whole, by_form.get(Form.NUMBER, ()))):
        by_form[Form.NUMBER] += by_form.pop(Form.CODE)  # Codes have no decimals beside them.
    has_placeholder = Form.PLACEHOLDER in by_form
    for form in _ABSENT:
        by_form.pop(form, None)
    if not by_form:
        return None if has_placeholder else Quantities(Form.NUMBER, values.take(column.places))
    if len(by_form) == 1 and (form := next(iter(by_form))) in _QUANTITIES:
        return Quantities(form, values.take(column.places))
    _refuse_near_misses(by_form)
    return None


def _refuse_near_misses(by_form: dict[Form, list[Any]]) -> None:
    """Raise if the cells are quantities but for their spelling, or but for a few."""
    if Form.CODE in by_form and by_form.keys() <= {Form.CODE, Form.NUMBER, Form.WORD}:
        return
    words = by_form.pop(Form.WORD, [])
    others = [cell for cells in by_form.values() for cell in cells]
    are_grades = len(others) <= _FEW_NUMBERS and all(_is_whole(cell) for cell in others)
    if words and (len(words) >= len(others) or are_grades):
        return
    for form, remedy in _REMEDIES.items():
        if form in by_form:
            raise ValueError(f"{min(by_form[form])!r:.80} {remedy}; {_AS_TEXT}")
    if by_form.keys() == {Form.DATE, Form.ZONED_DATE}:
        zoned, naive = by_form[Form.ZONED_DATE][0], by_form[Form.DATE][0]
        raise ValueError(
            f"{zoned!r:.80} has a time zone, but {naive!r:.80} has none: give one to all or none"
        )
    usual, *rest = sorted(by_form.values(), key=len, reverse=True)
    stray = min(words or rest[-1], key=str)
    raise ValueError(
        f"it has {stray!r:.80} among values like {min(usual, key=str)!r:.80}: correct that cell or "
        f"empty it, {_AS_TEXT}"
    )


def _is_whole(cell: Any) -> bool:
    form, value = read_cell(cell)
    return form is Form.NUMBER and value.is_integer()


def _refuse_units(cells: list[Any]) -> None:
    """Raise for many numbers that are followed by the same few units."""
    units, strays, example = set(), 0, None
    for cell in cells:
        if (unit := unit_of(cell)) is not None:
            units.add(unit)
            example = cell
        strays += unit is None and read_cell(cell)[0] is Form.WORD
        if max(len(units), strays) > _FEW_WORDS:
            return
    if example and len(cells) - strays > _FEW_NUMBERS:
        raise ValueError(
            f"{example!r:.80} looks like an amount with a unit: convert it to a number, {_AS_TEXT}"
        )


def misfit(cell: Any, form: Form, expected: str) -> ValueError:
    """The error for a cell that is not of the kind that its column had in the fit."""
    remedy = _REMEDIES.get(form, "is not one. Convert it, or leave the cell empty")
    return ValueError(f"the fit had {expected} here, but {cell!r:.80} {remedy}")
