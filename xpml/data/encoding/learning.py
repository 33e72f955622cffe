"""From the rows of a fit to a `Layout`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from xpml.backend import Array
from xpml.data.encoding.categories import Category
from xpml.data.encoding.columns import blamed_on, distinct, is_categorical, quantities, totals
from xpml.data.encoding.kinds import as_quantities
from xpml.data.encoding.layout import Layout, Parsed, threaded_map
from xpml.data.encoding.quantities import Quantity
from xpml.data.encoding.text import spelled
from xpml.data.headers import HEADERLESS, matches

_NEARLY_ALL = 0.9  # With this many different cells for each filled row, a text column is an id.
_FEW_LEVELS = 10  # So few are categories even then, as in a table that was typed for a trial.


class Choices(NamedTuple):
    """`min_count` is `None` for "auto", under which a level needs `least_share` of the rows."""

    categorical: set[int]
    drop: set[int]
    min_count: int | None
    drop_first: bool
    least_share: float


def positions(setting: str, given: Any, names: list[str], is_named: bool) -> set[int]:
    """The columns that a setting picks, by name; or by position, in a table without names."""
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    wanted = [] if given is None else [given] if is_one else list(given)
    found = matches(names, list(dict.fromkeys(map(str, wanted))))
    if not is_named:
        found |= {str(j): j for j in range(len(names))}
    if unknown := [column for column in wanted if str(column) not in found]:
        raise ValueError(
            f"{setting} names the column {unknown[0]!r:.80}, but X has only {names!s:.300}. "
            "Positions are for a table without names."
        )
    return {found[str(column)] for column in wanted}


def usual_min_count(n_rows: float, least_share: float) -> int:
    """A level of a few rows has a coefficient that is mostly noise; but a tiny table needs all."""
    return int(max(min(n_rows // 20, 5), least_share * n_rows, 1))


def learnt(
    columns: list[Any], names: list[str], weight: Array | None, choices: Choices
) -> tuple[Layout, list[Any]]:
    """The layout, and the columns as far as they have been read, for `Layout.of_columns`."""
    n_rows = len(columns[0])
    # A weight above 1 is repeats, and a smaller one is still one row.
    repeats = None if weight is None else np.maximum(weight, np.sign(weight))
    n_repeated = n_rows if repeats is None else repeats.sum()
    min_count = choices.min_count or usual_min_count(n_repeated, choices.least_share)

    def learn(j: int) -> tuple[Quantity | Category | str, Any]:
        """What column j becomes, or why it is dropped."""
        if j in choices.drop:
            return "named in drop", None
        is_free = j not in choices.categorical and not is_categorical(columns[j])
        if (found := quantities(columns[j]) if is_free else None) is None:
            cells = distinct(columns[j])
            rows = totals(cells, None if weight is None else np.sign(weight))
            found = as_quantities(cells, rows) if is_free else None
        if found is not None:
            if j == 0 and names[0] in HEADERLESS and _are_row_numbers(found.values):
                return "row numbers", None
            # The text of rows without weight has not been read.
            read = Parsed(found.values) if weight is None else columns[j]
            return Quantity.of(j, found, weight) or "empty", read
        if is_free and _is_id(cells.cells, rows):
            return "nearly all distinct", None
        counts = rows if repeats is None else totals(cells, repeats)
        category = Category.of(j, cells.cells, counts, min_count, choices.drop_first)
        return category if category.levels or not is_free else "every level is rare", cells

    def blamed(j: int) -> tuple[Quantity | Category | str, Any]:
        with blamed_on(names[j]):
            return learn(j)

    outcomes, read = zip(*threaded_map(blamed, range(len(columns)), n_rows), strict=True)
    layout = Layout(
        names,
        [one for one in outcomes if isinstance(one, Quantity)],
        [one for one in outcomes if isinstance(one, Category)],
        [one if isinstance(one, str) else "" for one in outcomes],
    )
    if not layout.features:
        reasons = [why or "one level, which drop_first drops" for why in layout.dropped]
        raise ValueError(
            f"No column of X makes a feature: {dict(zip(names, reasons, strict=True))!s:.400}. "
            "Name in categorical any text that should."
        )
    return layout, list(read)


def _are_row_numbers(values: Array) -> bool:
    return bool((values == np.floor(values)).all()) and len(np.unique(values)) == len(values)


def _is_id(cells: list[Any], rows: Array) -> bool:
    if (count := np.count_nonzero(rows)) <= _FEW_LEVELS:
        return False
    # Only the commonest cells can be the blanks that would change the answer.
    blanks = [j for j in np.argsort(rows)[-3:].tolist() if rows[j] and not spelled(cells[j])]
    count, filled = count - len(blanks), rows.sum() - rows[blanks].sum()
    return bool(count > max(_NEARLY_ALL * filled, _FEW_LEVELS))
