"""Where each column's features go, and making them from a table or from one record."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from xpml import speed
from xpml.backend import HOST, Array
from xpml.backend.coded import CodedMatrix
from xpml.data.encoding.categories import NO_FEATURE, Category
from xpml.data.encoding.columns import Distinct, blamed_on, complaint, distinct
from xpml.data.encoding.quantities import WAVES, Quantity
from xpml.files.fields import Field, Fields


class _Plan(NamedTuple):
    """The quantities' parameters as vectors, so that all are applied in a few calls."""

    origins: Array
    medians: Array
    with_gaps: Array  # Numbers of quantities, like the next.
    with_waves: Array
    rates: Array
    phases: Array


@dataclass(frozen=True)
class Layout:
    """The features are the quantities, their gaps' indicators, their waves, and then the levels."""

    names: list[str]  # Of all the table's columns.
    quantities: list[Quantity]
    categories: list[Category]
    dropped: list[str]  # For each column why it is not used, or "".

    @staticmethod
    def declare(fields: Fields, n: int) -> None:
        fields["names"].each(Field.text, n)
        used = fields["quantities"].each(lambda one: one.record(Quantity, n))
        used += fields["categories"].each(lambda one: one.record(Category, n))
        reasons = (field := fields["dropped"]).each(Field.text, n)
        others = [j for j, reason in enumerate(reasons) if not reason]
        field.require(used and sorted(one.position for one in used) == others, "the unused columns")

    @cached_property
    def used(self) -> list[int]:
        return [j for j, reason in enumerate(self.dropped) if not reason]

    @cached_property
    def _firsts(self) -> list[int]:
        """The code of each category's first level, and after those the number of levels."""
        return [0, *accumulate(len(one.labels) for one in self.categories)]

    @property
    def n_levels(self) -> int:
        return self._firsts[-1]

    @cached_property
    def features(self) -> list[str]:
        return self.feature_names(self.names)

    def feature_names(self, inputs: list[str]) -> list[str]:
        """Each is its column's name with a suffix, and a number if another has that name too."""
        named = [(inputs[one.position], one) for one in self.quantities]
        names = [f"{name}_days" if one.is_date else str(name) for name, one in named]
        names += [f"{name}_missing" for name, one in named if one.has_gaps]
        names += [f"{name}_{wave}" for name, one in named for wave in one.waves]
        names += [f"{inputs[c.position]}_{label}" for c in self.categories for label in c.labels]
        if len(taken := set(names)) < len(names):
            copies: dict[str, int] = {}
            for j, name in enumerate(names):
                copies[name] = copies.get(name, 0) + 1
                while copies[name] > 1 and names[j] in taken:
                    names[j] = f"{name}_{copies[name]}"
                    copies[name] += names[j] in taken
                taken.add(names[j])
        return names

    @cached_property
    def _plan(self) -> _Plan:
        numbered = list(enumerate(self.quantities))
        waves = [(i, *WAVES[wave]) for i, one in numbered for wave in one.waves]
        return _Plan(
            np.array([one.origin for one in self.quantities]),
            np.array([one.median for one in self.quantities]),
            np.array([i for i, one in numbered if one.has_gaps], np.intp),
            np.array([wave[0] for wave in waves], np.intp),
            *(np.array([wave[part] for wave in waves]) for part in (1, 2)),
        )

    def _numbers(self, values: Array) -> Array:
        """From the quantities' values, (rows, quantities), to their features."""
        plan, is_gap = self._plan, np.isnan(values)
        parts = [np.where(is_gap, plan.medians, values) - plan.origins, is_gap[:, plan.with_gaps]]
        if len(plan.rates):
            waves = np.sin(values[:, plan.with_waves] * plan.rates + plan.phases)
            parts.append(np.where(is_gap[:, plan.with_waves], 0.0, waves))
        return np.concatenate(parts, axis=1)

    def of_rows(self, rows: list[Any], keys: Sequence[Any], dtype: Any) -> Array:
        """The dense features of a few rows, cell by cell. Column j of a row is `row[keys[j]]`."""
        values, ones, j = [], [], 0
        d = (width := len(self.features)) - self.n_levels
        try:
            for i, row in enumerate(rows):
                for quantity in self.quantities:
                    values.append(quantity.value(row[keys[j := quantity.position]]))
                for category, first in zip(self.categories, self._firsts, strict=False):
                    if (code := category.code(row[keys[j := category.position]])) != NO_FEATURE:
                        ones.append(i * width + d + first + code)
        except (TypeError, ValueError) as error:
            raise complaint(self.names[j], error) from None
        features = np.zeros((len(rows), width), dtype)
        features[:, :d] = self._numbers(np.array(values).reshape(len(rows), -1))
        features.ravel()[ones] = 1
        return features

    def has_keys(self, record: Any) -> bool:
        """Whether a record has every column that is used, spelled as in the fit."""
        return type(record) is dict and record.keys() >= self._keys

    @cached_property
    def _keys(self) -> set[str]:
        return {self.names[j] for j in self.used}

    def of_columns(self, columns: list[Any], dtype: Any) -> CodedMatrix:
        """From the table's own columns; or in a fit, from `Parsed` and `Distinct` ones."""
        first = columns[self.used[0]]
        n_rows = len(first[-1] if isinstance(first, Parsed | Distinct) else first)

        def values_of(quantity: Quantity) -> Array:
            column = columns[quantity.position]
            with blamed_on(self.names[quantity.position]):
                return column.values if isinstance(column, Parsed) else quantity.values(column)

        def codes_of(pair: tuple[Category, int]) -> Array:
            category, first = pair

            def code(cell: Any) -> int:
                found = category.code(cell)
                return self.n_levels if found == NO_FEATURE else first + found

            column = columns[category.position]
            with blamed_on(self.names[category.position]):
                found = column if isinstance(column, Distinct) else distinct(column)
                return found.mapped(code, np.int32)

        values = threaded_map(values_of, self.quantities, n_rows)
        codes = threaded_map(
            codes_of, list(zip(self.categories, self._firsts, strict=False)), n_rows
        )
        sizes = np.diff(self._firsts)
        return CodedMatrix(
            HOST,
            _stacked(values, n_rows, len(self.features) - self.n_levels, dtype, self._numbers),
            _stacked(codes, n_rows, len(codes), np.int32, lambda codes: codes),
            np.ones(self.n_levels, dtype),
            np.repeat(np.arange(len(sizes), dtype=np.int32), sizes),
        )


class Parsed(NamedTuple):
    """The numbers that a fit has read from a column already."""

    values: Array


def threaded_map(task: Callable[[Any], Any], items: Iterable[Any], n_rows: int) -> list[Any]:
    """`task` of each item, on threads if the columns are long."""
    items = list(items)
    is_long = n_rows >= speed.THREADED_COLUMN_ROWS and bool(items)
    return list(HOST.each(task, items) if is_long else map(task, items))


def _stacked(
    columns: list[Array], n_rows: int, width: int, dtype: Any, finish: Callable[[Array], Array]
) -> Array:
    """`finish` of the columns side by side, stored by rows. Each block is turned in the cache."""
    out, size = np.empty((n_rows, width), dtype), max((1 << 16) // max(width, 1), 256)

    def fill(start: int) -> None:
        rows = slice(start, start + size)
        out[rows] = finish(np.array([column[rows] for column in columns]).T)

    if columns:
        threaded_map(fill, range(0, n_rows, size), n_rows)
    return out
