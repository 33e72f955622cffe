"""Columns of categories: which levels get a feature, and which level a cell belongs to."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xpml.backend import Array
from xpml.data.encoding.text import PLACEHOLDERS, Form, level_key, read_cell, spelled
from xpml.files.fields import Field, Fields

NO_FEATURE = -1


@dataclass(frozen=True)
class Category:
    """Column `position` has a feature for each of its `levels`, of which "" is the missing one.

    One more is for the `n_rare` others, if those add up to enough rows. The first may be left out.
    """

    position: int
    levels: list[str]
    n_rare: int
    has_other: bool
    drops_first: bool
    kept_apart: list[str]  # The keys of rare levels that could pass for a common one, or a fault.

    @staticmethod
    def declare(fields: Fields, n: int) -> None:
        fields["position"].whole(0, n - 1)
        levels = (field := fields["levels"]).each(Field.text)
        field.require(len(set(map(level_key, levels))) == len(levels), "distinct levels")
        fields["n_rare"].whole(0 if levels else 1)
        fields["has_other"].flag()
        fields["drops_first"].flag()
        fields["kept_apart"].each(Field.text)

    @classmethod
    def of(
        cls, position: int, cells: list[Any], counts: Array, min_count: float, drops_first: bool
    ) -> "Category":
        """Each level is named by its commonest spelling."""
        by_name: Counter[str] = Counter()
        for cell, count in zip(cells, counts.tolist(), strict=True):
            if count:
                by_name[spelled(cell)] += count
        by_key: Counter[str] = Counter()
        names: dict[str, str] = {}
        for name, count in sorted(by_name.items(), key=lambda pair: (-pair[1], pair[0])):
            by_key[key := level_key(name)] += count
            names.setdefault(key, name)
        common = sorted((key for key in by_key if by_key[key] >= min_count), key=_rank)
        levels = [names.pop(key) for key in common]
        # An "other" of a row or two would escape a standardised penalty, and unseen levels would
        # get its coefficient.
        has_other = bool(names) and (not levels or sum(by_key[key] for key in names) >= min_count)
        found = cls(position, levels, len(names), has_other, drops_first, [])
        apart = (key for key in names if key in ("true", "false") or found._common(key) is not None)
        return replace(found, kept_apart=sorted(apart))

    @cached_property
    def labels(self) -> list[str]:
        """One for each feature."""
        labels = [level or "missing" for level in self.levels] + ["other"] * self.has_other
        return labels[self.drops_first :]

    @cached_property
    def _codes(self) -> dict[Any, int]:
        """By key; by the usual spelling; and by what a level becomes in another reader's hands."""
        by_key = {level_key(name): i - self.drops_first for i, name in enumerate(self.levels)}
        codes: dict[Any, int] = {}
        # pandas reads "None" and "NA" as missing, and Polars as text.
        absent = ["", *sorted(PLACEHOLDERS)]
        if known := [key for key in absent if key in by_key]:
            codes |= dict.fromkeys(absent if known[0] == "" else [""], by_key[known[0]])
        # A reader may also take "007" for 7, and parse a date or a truth.
        values = {key: value for key in by_key if (value := _as_quantity(key))}
        counts = Counter(values.values())
        codes |= {value: by_key[key] for key, value in values.items() if counts[value] == 1}
        codes.update(dict.fromkeys(self.kept_apart, self._rest) | by_key)
        codes.update((name, by_key[level_key(name)]) for name in self.levels)
        return codes

    def code(self, cell: Any) -> int:
        """The number of a cell's feature among this column's, or `NO_FEATURE`."""
        if type(cell) is str and cell in self._codes:
            return self._codes[cell]
        if (code := self._common(level_key(spelled(cell)))) is not None:
            return code
        if (
            isinstance(cell, bool | np.bool_)
            and self.levels
            and not any(map(_as_quantity, self.levels))
        ):
            raise ValueError(f"the fit had text such as {self.levels[:2]} here, but this is {cell}")
        return self._rest

    @property
    def _rest(self) -> int:
        return len(self.labels) - 1 if self.has_other else NO_FEATURE

    def _common(self, key: str) -> int | None:
        return self._codes.get(key if key in self._codes else _as_quantity(key))


def _as_quantity(key: str) -> tuple[bool, float] | None:
    """For a level that reads as a number or a time: whether it is a time, and its value."""
    if not key or key[0] not in "0123456789+-.tfTF":  # Those of numbers, "true" and "false".
        return None
    form, value = read_cell(key)
    return (form not in (Form.NUMBER, Form.CODE), value) if abs(value) < 2**53 else None


def _rank(key: str) -> tuple[bool, tuple[bool, float], str]:
    """Numbers by size, then times, then words, and the missing level last."""
    return not key, _as_quantity(key) or (True, math.inf), key
