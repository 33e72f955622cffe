"""User and item ids: integers of any size, or strings."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from xpml.backend import HOST, Array, Namespace, move, namespace_of
from xpml.data.arrays import Names, as_array, is_float, is_float32, require_finite
from xpml.data.headers import IN_FIT, with_columns
from xpml.data.labels import Labels, items, read_labels, text_array
from xpml.data.native import as_frame, native_columns
from xpml.data.spelling import plain_text, refuse_spellings, require_distinct_text
from xpml.files.fields import Fields


def pair_columns(pairs: Any, name: str = "pairs") -> tuple[list[Array], list[str] | None]:
    """The two columns, each in its own type, and their names if they have any."""
    if hasattr(pairs, "nnz"):
        raise TypeError(f"{name} is a sparse matrix: xpml.ratings_from_matrix makes pairs of one.")
    frame, names = as_frame(pairs, name), None
    table = as_array(pairs, name) if frame is None else frame
    if len(table.shape) != 2 or table.shape[1] != 2 or table.shape[0] == 0:
        raise ValueError(
            f"{name} must have at least one row, and two columns, user then item; but it has "
            f"shape {tuple(table.shape)}. Ratings and weights are arguments of their own."
        )
    if frame is None:
        return [table[:, 0], table[:, 1]], None
    names = [str(column) for column in frame.columns]
    return [as_array(column, name) for column in native_columns(frame)], names


def read_pairs(
    pairs: Any, xp: Namespace, name: str = "pairs", expected: Names = None, source: str = IN_FIT
) -> tuple[Labels, Labels]:
    """The users and the items of two columns. A frame's are picked by any `expected` names."""
    pairs = with_columns(pairs, expected, name, source, may_rename=True)
    users, things = pair_columns(pairs, name)[0]
    return read_ids(users, xp, f"Column 0 of {name}"), read_ids(things, xp, f"Column 1 of {name}")


def require_distinct_ids(sides: tuple[Labels, Labels], names: Names, name: str = "pairs") -> None:
    """Raise if a user or an item is blank, or has two spellings."""
    for column, side in zip(names or (0, 1), sides, strict=True):
        require_distinct_text(side.classes, f"Column {column!r} of {name}")


def read_ids(ids: Any, xp: Namespace, name: str) -> Labels:
    """One id, or a vector of them, encoded."""
    values = as_array(list(ids) if isinstance(ids, set | frozenset) else ids, name)
    home = namespace_of(values)
    values = home.reshape(values, (1,)) if values.ndim == 0 else values
    if values.ndim != 1:
        raise ValueError(
            f"{name} must be one id or a list of them, not of shape {tuple(values.shape)}."
        )
    if values.shape[0] == 0:
        return Labels(np.zeros(0, np.int64), xp.zeros(0, dtype=xp.int32))
    if is_float(values):
        require_finite(values, name)
        exact = 2.0**24 if is_float32(values) else 2.0**53
        if home.any((values != home.floor(values)) | (home.abs(values) >= exact)):
            raise ValueError(
                f"{name} has floats that are fractional, or so large that they may have been "
                "rounded: give ids as integers or strings."
            )
        values = home.astype(values, home.int64)
    return read_labels(values, xp, name)


@dataclass
class Vocabulary:
    """Ids in the order of their positions: those of a fit, sorted, then any added since."""

    ids: Array
    added: list[Any] = field(default_factory=list)

    @staticmethod
    def declare(fields: Fields) -> None:
        ids, field = items(fields["ids"].labels()), fields["added"]
        added = field.each(lambda key: key.value)
        is_new = len({*ids, *added}) == len(ids) + len(added)
        field.require(is_new and (not added or type(added[0]) is type(ids[0])), "further ids")

    def __len__(self) -> int:
        return self.ids.shape[0] + len(self.added)

    @cached_property
    def _index(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(items(self.ids) + self.added)}

    @cached_property
    def _untidy(self) -> dict[str, str]:
        """The few ids that are not plain text, by their plain spelling."""
        return _by_plain_text(self._index)

    def prepared(self) -> "Vocabulary":
        """With its indexes built, so that the first look-up is as quick as the rest."""
        len(self._untidy)
        return self

    def all(self) -> Array:
        """Every id, as a NumPy array."""
        return self._joined if self.added else move(self.ids, HOST)

    @cached_property
    def _joined(self) -> Array:
        return _exact_array(items(move(self.ids, HOST)) + self.added)

    def lookup(self, keys: list[Any], role: str) -> list[int]:
        """The position of each id, or −1 if it is unknown."""
        example = next(iter(self._index))
        if keys and type(keys[0]) is not type(example):
            raise TypeError(
                f"The {role} ids so far are of type {type(example).__name__}, such as {example!r}, "
                f"but {keys[0]!r} is of type {type(keys[0]).__name__}: convert one to the other."
            )
        index = self._index
        if isinstance(example, str):
            for key in (key for key in keys if key not in index):
                plain = plain_text(key)
                if (known := self._untidy.get(plain, plain)) in index:
                    refuse_spellings(f"A known {role} id and a given one are", known, key)
        return [index.get(key, -1) for key in keys]

    def positions(self, labels: Labels, role: str) -> Array:
        """`lookup` for each row of encoded ids, where their codes live."""
        xp = namespace_of(labels.codes)
        found = xp.asarray(self.lookup(items(labels.classes), role), dtype=xp.int64)
        return xp.take(found, labels.codes, axis=0)

    def add(self, keys: list[Any]) -> None:
        """Append ids that are not known yet."""
        self._index.update(zip(keys, range(len(self), len(self) + len(keys)), strict=True))
        self._untidy.update(_by_plain_text(keys))
        self.added += keys
        if keys:
            vars(self).pop("_joined", None)


def _by_plain_text(keys: Collection[Any]) -> dict[str, str]:
    if not isinstance(next(iter(keys), None), str):
        return {}
    return {plain: key for key in keys if (plain := plain_text(key)) != key}


def _exact_array(keys: list[Any]) -> Array:
    if isinstance(keys[0], str):
        return text_array(keys)
    array = np.array(keys)
    return np.array(keys, dtype=object) if array.dtype.kind == "f" else array
