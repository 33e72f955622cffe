"""How a model declares its saved state: each value's name in the file, attribute and shape.

One declaration serves saving and loading, so a file that was written can be read:

    n = fields["n_features", "n_features_in_"].whole(1)
    fields["coef", "coef_"].finite(n)

The first name is the file's, and changes only with a migration. The second is free to change.
"""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from xpml.backend import Array
from xpml.data.arrays import is_missing
from xpml.files.values import Record

#: A name in the file and an attribute, or one word for both.
Names = str | tuple[str, str]
_LARGEST_COUNT = 2**53  # Counts are computed with as floats.


class Field:
    """One value, which each method checks and returns. In a shape, `None` is any length."""

    def __init__(self, value: Any, place: str, is_saving: bool) -> None:
        self.value, self._place, self._is_saving = value, place, is_saving

    def require(self, condition: Any, expected: str) -> None:
        """Refuse the value unless the condition holds."""
        if not condition:
            self._refuse(expected)

    def _refuse(self, expected: str) -> NoReturn:
        raise ValueError(f"{self._place} should be {expected}")

    def _of_type(self, expected: str, *kinds: type) -> Any:
        value = self.value.item() if isinstance(self.value, np.generic) else self.value
        self.require(type(value) in kinds, expected)
        return value

    def flag(self) -> bool:
        return self._of_type("true or false", bool)

    def text(self, *options: str) -> str:
        value = self._of_type("text", str)
        self.require(not options or value in options, f"one of {options}")
        return value

    def number(self, low: float = -math.inf) -> float:
        value = self._of_type("a number", float, int)
        self.require(float(value) >= low, f"a number of at least {low}")
        return value

    def positive(self) -> float:
        self.require(0 < self.number() < math.inf, "positive and finite")
        return self.value

    def whole(self, low: int = 0, high: int = _LARGEST_COUNT) -> int:
        self.require(low <= self._of_type("an integer", int) <= high, f"from {low} to {high}")
        return self.value

    def floats(self, *shape: int | None, may_be_nan: bool = False) -> Array:
        if self._is_saving and isinstance(self.value, float | int | np.floating):
            self.value = np.asarray(self.value * 1.0)  # As an array, a scalar keeps its width.
        array = self._shaped(*shape)
        self.require(array.dtype in (np.float32, np.float64), "float32 or float64")
        self.require(may_be_nan or not np.isnan(array.min(initial=0)), "free of NaN")
        self.value = array if shape or self._is_saving else array[()]
        return array

    def finite(self, *shape: int | None) -> Array:
        self.require(np.isfinite(array := self.floats(*shape)).all(), "finite")
        return array

    def indices(self, length: int | None, below: int, dtype: str) -> Array:
        array = self._shaped(length)
        self.require(array.dtype == dtype, dtype)
        self.require(0 <= array.min(initial=0) <= array.max(initial=0) < below, f"below {below}")
        return array

    def labels(self, length: int | None = None) -> Array:
        """Distinct classes, ids or names, of a type that can be sorted."""
        array = self._shaped(length)
        self.require(0 < len(array) == len(set(labels := array.tolist())), "distinct labels")
        if array.dtype.kind in "fO":
            self.require(not any(map(is_missing, sorted(labels))), "free of missing values")
        return array

    def _shaped(self, *shape: int | None) -> Array:
        array = self._of_type("an array", np.ndarray)
        pairs = zip(shape, array.shape, strict=False)
        if array.ndim != len(shape) or any(wanted not in (None, found) for wanted, found in pairs):
            self._refuse(f"of shape {shape}, not {array.shape}".replace("None", "any"))
        return array

    def each(self, check: Callable[["Field"], Any], length: int | None = None) -> list[Any]:
        """A list, with `check` on every item in turn."""
        given = self._of_type("a list", list)
        self.require(length in (None, len(given)), f"a list of {length}")
        items = [Field(one, f"{self._place}.{i}", self._is_saving) for i, one in enumerate(given)]
        checked = list(map(check, items))
        self.value = [item.value for item in items]
        return checked

    def record(self, kind: Any, *sizes: Any) -> Any:
        """An instance of the dataclass `kind`, which has `declare(fields, *sizes)`."""
        self.require(type(self.value) is (kind if self._is_saving else Record), "a record")
        given = Record.of(self.value) if self._is_saving else self.value
        kind.declare(fields := Fields(dict(given.fields), self._place, self._is_saving), *sizes)
        instance = self.value if self._is_saving else kind(**fields.checked())
        self.value = Record(fields.checked()) if self._is_saving else instance
        return instance


class _Absent:
    """In place of a `Field` that has no value, and so passes every check."""

    def __getattr__(self, check: str) -> Callable[..., None]:
        return lambda *_: None


class Fields:
    """The values of a model or a record: from attributes if saving, and else from a file."""

    def __init__(self, given: dict[str, Any], place: str, is_saving: bool) -> None:
        self._given, self._place, self._is_saving = given, place, is_saving
        self._taken: dict[str, Field] = {}

    def _ends(self, names: Names) -> tuple[str, str]:
        """The name that a value comes by, and the name that it goes to."""
        in_file, attribute = (names, names) if isinstance(names, str) else names
        return (attribute, in_file) if self._is_saving else (in_file, attribute)

    def has(self, names: Names, kind: type = object) -> bool:
        """Whether the value is there. If saving, it must also be of this kind."""
        source = self._ends(names)[0]
        is_there = source in self._given
        return is_there and (not self._is_saving or isinstance(self._given[source], kind))

    def __getitem__(self, names: Names) -> Field:
        source, target = self._ends(names)
        if source not in self._given:
            raise ValueError(f"{self._place} lacks {source!r}")
        field = Field(self._given.pop(source), f"{self._place}.{source}", self._is_saving)
        return self._taken.setdefault(target, field)

    def optional(self, *names: str) -> Any:
        """A field that may be missing."""
        return self[names[0], names[-1]] if self.has((names[0], names[-1])) else _Absent()

    def taken(self, *names: str) -> Any:
        """The value of a field that has been declared already, or `None` if it is missing."""
        field = self._taken.get(self._ends((names[0], names[-1]))[1])
        return field and field.value

    def nullable(self, *names: str) -> Any:
        """A field that may be `None`."""
        return _Absent() if (field := self[names[0], names[-1]]).value is None else field

    def checked(self) -> dict[str, Any]:
        """All the values under their new names, once each has been declared."""
        if self._given:
            raise ValueError(f"{self._place} has the unknown entry {min(self._given)!r}")
        return {name: field.value for name, field in self._taken.items()}
