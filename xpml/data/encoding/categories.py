"""Columns of categories: which levels get a feature, and which level a cell belongs to."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from xpml.backend import Array
from xpml.data.encoding.text import PLACEHOLDERS, Form, level_key, read_cell, spelled
from xpml.files.fields import Field, Fields

NO_FEATURE = -1


@dataclass(frozen=True)
class Category:
    """Column `position` has a feature for each of its `levels`, of which "" is the missing one.

    One more is for the rest, if the fit saw `n_rare` of those. The first may be left out.
    """

    position: int
    levels: list[str]
    n_rare: int
    drops_first: bool

    @staticmethod
    def declare(fields: Fields, n: int) -> None:
        fields["position"].whole(0, n - 1)
        levels = (field := fields["levels"]).each(Field.text)
        field.require(len(set(map(level_key, levels))) == len(levels), "distinct levels")
        fields["n_rare"].whole(0 if levels else 1)
        fields["drops_first"].flag()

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
        return cls(position, [names[key] for key in common], len(names) - len(common), drops_first)

    @cached_property
    def labels(self) -> list[str]:
        """One for each feature."""
        labels = [level or "missing" for level in self.levels] + ["other"] * (self.n_rare > 0)
        return labels[self.drops_first :]

    @cached_property
    def _codes(self) -> dict[str | float, int]:
        """By key; by the usual spelling; and by what a level becomes in another reader's hands."""
        by_key = {level_key(name): i - self.drops_first for i, name in enumerate(self.levels)}
        codes: dict[str | float, int] = {}
        # pandas reads "None" and "NA" as missing, and Polars as text.
        absent = ["", *sorted(PLACEHOLDERS)]
        if known := [key for key in absent if key in by_key]:
            codes |= dict.fromkeys(absent if known[0] == "" else [""], by_key[known[0]])
        # A reader may also take "007" for 7, or write 7 as "7.0".
        values = {key: value for key in by_key if (value := _as_number(key)) is not None}
        counts = Counter(values.values())
        codes |= {value: by_key[key] for key, value in values.items() if counts[value] == 1}
        codes.update(by_key.items())
        codes.update((name, by_key[level_key(name)]) for name in self.levels)
        return codes

    def code(self, cell: Any) -> int:
        """The number of a cell's feature among this column's, or `NO_FEATURE`."""
        codes = self._codes
        if type(cell) is str and cell in codes:
            return codes[cell]
        if (key := level_key(spelled(cell))) in codes:
            return codes[key]
        if (value := _as_number(key)) is not None and value in codes:
            return codes[value]
        return len(self.labels) - 1 if self.n_rare else NO_FEATURE


def _as_number(key: str) -> float | None:
    if not key or key[0] not in "0123456789+-.tf":  # Those of numbers, "true" and "false".
        return None
    form, value = read_cell(key)
    return value if form in (Form.NUMBER, Form.CODE) and abs(value) < 2**53 else None


def _rank(key: str) -> tuple[bool, bool, float, str]:
    """Numbers by size, then words, and the missing level last."""
    value = _as_number(key)
    return not key, value is None, value or 0.0, key
