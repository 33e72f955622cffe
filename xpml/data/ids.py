"""User and item ids: integers of any size, or strings."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from xpml.backend import HOST, Array, Namespace, move, namespace_of
from xpml.data.arrays import as_array, is_float, is_single, require_finite
from xpml.data.labels import Labels, items, read_labels
from xpml.data.tables import as_frame


def pair_columns(
    pairs: Any, name: str = "pairs", expected: list[str] | None = None
) -> tuple[list[Array], list[str] | None]:
    """The two columns, each in its own type, and their names if they have any."""
    frame, names = as_frame(pairs), None
    table = as_array(pairs, name) if frame is None else frame
    if len(table.shape) != 2 or table.shape[1] != 2 or table.shape[0] == 0:
        raise ValueError(
            f"{name} must have at least one row, and two columns, user then item; but it has "
            f"shape {tuple(table.shape)}."
        )
    if frame is None:
        return [table[:, 0], table[:, 1]], None
    names = [str(column) for column in frame.columns]
    columns = [frame.get_column(column).to_numpy() for column in frame.columns]
    return columns[::-1] if names[::-1] == expected else columns, names


def read_pairs(
    pairs: Any, xp: Namespace, name: str = "pairs", expected: list[str] | None = None
) -> tuple[Labels, Labels]:
    """The users and the items of an array or frame of two columns."""
    users, things = pair_columns(pairs, name, expected)[0]
    return read_ids(users, xp, f"Column 0 of {name}"), read_ids(things, xp, f"Column 1 of {name}")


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
        exact = 2.0**24 if is_single(values) else 2.0**53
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

    def __len__(self) -> int:
        return self.ids.shape[0] + len(self.added)

    @cached_property
    def _index(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(items(self.ids) + self.added)}

    def prepared(self) -> "Vocabulary":
        """With its index built, so that the first look-up is as quick as the rest."""
        len(self._index)
        return self

    def all(self) -> Array:
        """Every id, as a NumPy array."""
        known = move(self.ids, HOST)
        if not self.added:
            return known
        return _exact_array(items(known) + self.added)

    def lookup(self, keys: list[Any], role: str) -> list[int]:
        """The position of each id, or −1 if it is unknown."""
        example = next(iter(self._index))
        if keys and type(keys[0]) is not type(example):
            raise TypeError(
                f"The {role} ids so far are of type {type(example).__name__}, such as {example!r}, "
                f"but {keys[0]!r} is of type {type(keys[0]).__name__}: convert one to the other."
            )
        index = self._index
        return [index.get(key, -1) for key in keys]

    def positions(self, labels: Labels, role: str) -> Array:
        """`lookup` for each row of encoded ids, where their codes live."""
        xp = namespace_of(labels.codes)
        found = xp.asarray(self.lookup(items(labels.classes), role), dtype=xp.int64)
        return xp.take(found, labels.codes, axis=0)

    def add(self, keys: list[Any]) -> None:
        """Append ids that are not known yet."""
        self._index.update(zip(keys, range(len(self), len(self) + len(keys)), strict=True))
        self.added += keys


def _exact_array(keys: list[Any]) -> Array:
    array = np.array(keys)
    return np.array(keys, dtype=object) if array.dtype.kind == "f" else array
