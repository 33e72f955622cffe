"""Checking named values one by one against what they should be."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from xpml.backend import Array
from xpml.data.arrays import is_missing
from xpml.files.values import Record

Key = str | int
_LARGEST_COUNT = 2**53


class Fields:
    """The values of a model, a record or a list. Each method checks one, keeps it and returns it.

    In a shape, `None` stands for any length.
    """

    def __init__(self, given: dict[Any, Any], place: str) -> None:
        self._given, self._place = given, place
        self._kept: dict[Any, Any] = {}

    def __contains__(self, key: Key) -> bool:
        return key in self._given

    def __len__(self) -> int:
        return len(self._given)

    def checked(self) -> dict[Any, Any]:
        """All the values, once each has been asked for."""
        if unknown := self._given.keys() - self._kept.keys():
            raise ValueError(f"{self._place} has the unknown entry {min(unknown)!r}")
        return self._kept

    def require(self, condition: Any, key: Key, expected: str) -> None:
        """Refuse the value unless the condition holds."""
        if not condition:
            self._refuse(key, expected)

    def _refuse(self, key: Key, expected: str) -> NoReturn:
        raise ValueError(f"{self._place}.{key} should be {expected}")

    def _take(self, key: Key, kinds: tuple[type, ...], expected: str) -> Any:
        if key not in self._given or type(self._given[key]) not in kinds:
            self._refuse(key, expected)
        return self._kept.setdefault(key, self._given[key])

    def is_none(self, key: Key) -> bool:
        """Whether an optional value is `None`, in which case there is nothing more to check."""
        if is_none := key in self._given and self._given[key] is None:
            self._kept[key] = None
        return is_none

    def flag(self, key: Key) -> bool:
        return self._take(key, (bool,), "true or false")

    def text(self, key: Key, *options: str) -> str:
        value = self._take(key, (str,), "text")
        self.require(not options or value in options, key, f"one of {options}")
        return value

    def number(self, key: Key, low: float = -math.inf) -> float:
        value = self._take(key, (float, int), "a number")
        self.require(float(value) >= low, key, f"a number of at least {low}")
        return value

    def weight(self, key: Key) -> float:
        """A number that others are divided by."""
        self.require(0 < self.number(key) < math.inf, key, "positive and finite")
        return self._kept[key]

    def whole(self, key: Key, low: int = 0, high: int = _LARGEST_COUNT) -> int:
        value = self._take(key, (int,), "an integer")
        self.require(low <= value <= high, key, f"from {low} to {high}")
        return value

    def floats(self, key: Key, *shape: int | None) -> Array:
        array = self._shaped(key, shape)
        self.require(array.dtype in (np.float32, np.float64), key, "float32 or float64")
        self.require(not np.isnan(array.min(initial=0)), key, "free of NaN")
        self._kept[key] = array if shape else array[()]
        return array

    def finite(self, key: Key, *shape: int | None) -> Array:
        """`floats` that predictions are made from."""
        self.require(np.isfinite(array := self.floats(key, *shape)).all(), key, "finite")
        return array

    def indices(self, key: Key, length: int | None, below: int, dtype: str) -> Array:
        array = self._shaped(key, (length,))
        is_inside = (
            array.dtype == dtype and 0 <= array.min(initial=0) <= array.max(initial=0) < below
        )
        self.require(is_inside, key, f"{dtype} values below {below}")
        return array

    def labels(self, key: Key, length: int | None = None) -> Array:
        """Distinct classes, ids or names, of a type that can be sorted."""
        array = self._shaped(key, (length,))
        self.require(0 < len(array) == len(set(labels := array.tolist())), key, "distinct labels")
        if array.dtype.kind in "fO":
            self.require(not any(map(is_missing, sorted(labels))), key, "free of missing values")
        return array

    def n_axes(self, key: Key) -> int:
        return self._take(key, (np.ndarray,), "an array").ndim

    def _shaped(self, key: Key, shape: tuple[int | None, ...]) -> Array:
        array = self._take(key, (np.ndarray,), "an array")
        fits = array.ndim == len(shape) and all(
            wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
        )
        if not fits:
            self._refuse(key, f"of shape {shape}, not {array.shape}".replace("None", "any"))
        return array

    def each(
        self, key: Key, check: Callable[["Fields", int], object], length: int | None = None
    ) -> list[Any]:
        """A list, with `check(items, i)` for every item."""
        given = self._take(key, (list,), "a list")
        self.require(length in (None, len(given)), key, f"a list of {length}")
        items = Fields(dict(enumerate(given)), f"{self._place}.{key}")
        for i in range(len(given)):
            check(items, i)
        self._kept[key] = list(items.checked().values())
        return self._kept[key]

    def anything(self, key: Key) -> Any:
        """A value that its owner checks."""
        return self._kept.setdefault(key, self._given[key])

    def holds(self, key: Key, kind: type) -> bool:
        """Whether the value is a record of this kind."""
        return isinstance(value := self._given.get(key), Record) and value.kind == kind.__name__

    def record(self, key: Key, kind: type, check: Callable[..., object], *sizes: Any) -> Any:
        """An instance of the dataclass `kind`, whose fields pass `check(fields, *sizes)`."""
        self.require(self.holds(key, kind), key, f"a {kind.__name__} record")
        fields = Fields(self._given[key].fields, f"{self._place}.{key}")
        check(fields, *sizes)
        self._kept[key] = kind(**fields.checked())
        return self._kept[key]

    def optional(self, key: Key, kind: type, check: Callable[..., object], *sizes: Any) -> Any:
        """A `record`, or `None`."""
        return None if self.is_none(key) else self.record(key, kind, check, *sizes)
