"""X as it is stored, with what goes with each row, and what can be said without a pass over X."""

import math
import mmap
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Self

from xpml.backend import Array, DType, Namespace, move, namespace_of
from xpml.data import chunks
from xpml.data.arrays import Names, is_float32, stored_size
from xpml.data.indexes import Indexes
from xpml.data.labels import Labels, read_labels
from xpml.data.targets import read_targets, read_weights


@dataclass
class Dataset:
    """Stored rows, and how formulas are to see them."""

    #: Whether blocks are dense, and whether this process can pick any rows at little cost.
    is_dense: ClassVar[bool] = True
    is_local: ClassVar[bool] = True

    xp: Namespace
    X: Array
    dtype: DType
    names: Names = None
    y: Array = None  # A matrix of targets, or with `n_classes` a vector of class codes.
    n_classes: int = 0
    weight: Array | None = None
    note: Array | None = None
    unscale: Array | None = None  # A factor on each column, applied first.
    rotation: tuple[Array, Array] | None = None  # (origin, V): X becomes (X − origin) V.
    shift: Array | None = None  # Then subtracted from every row.
    transform: Callable[[Array], Array] | None = None  # Then applied to a block's X.
    y_shift: Array | None = None
    first_row: int = 0  # Where these rows start, if they are part of more.
    indexes: Indexes | None = None  # Those of X and the weights, for y to be checked against.

    def but(self, **changes: Any) -> Self:
        """The same rows with some fields changed."""
        # Quicker than `dataclasses.replace`, which shows in small fits.
        twin = object.__new__(type(self))
        twin.__dict__ = values = self.__dict__ | changes
        for cached in values.keys() - _FIELDS if len(values) > len(_FIELDS) else ():
            del values[cached]
        return twin

    def features(self) -> Self:
        """The rows without their targets."""
        return self.but(y=None, y_shift=None, n_classes=0)

    def in_float64(self) -> Self:
        return self.but(dtype=self.xp.double) if self.uses_float32 else self

    @property
    def uses_float32(self) -> bool:
        """Whether formulas see the rows in a narrower float than the device's widest."""
        return bool(self.dtype != self.xp.double)

    def kept_near(self) -> Self:
        """The rows ready for many passes: X moves to the device if it fits, and else streams."""
        if namespace_of(self.X) is self.xp or not self.xp.has_room_for(self.stored_bytes):
            return self
        return self.but(X=move(self.X, self.xp))

    # Reading what comes with each row

    def read_targets(self, y: Any) -> Array:
        return read_targets(y, self.xp, self.n_rows)

    def read_labels(self, y: Any, name: str) -> Labels:
        return read_labels(y, self.xp, name)

    def noted(self, values: Array) -> Self:
        """The rows with this host vector as their `note`."""
        return self.but(note=move(values, self.xp))

    def weighted(self, sample_weight: Any) -> Self:
        """The rows with the user's weights, if there are any."""
        if sample_weight is None:
            return self
        return self.but(weight=read_weights(sample_weight, self.xp, self.n_rows))

    # Sizes

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def n_features(self) -> int:
        return (self.X if self.rotation is None else self.rotation[1]).shape[1]

    @property
    def n_outputs(self) -> int:
        """The columns of a block's `y`."""
        return self.n_classes or (0 if self.y is None else self.y.shape[1])

    @property
    def row_size(self) -> int:
        """The floats that a copy of one row takes."""
        return self.X.shape[1]

    @property
    def nbytes(self) -> int:
        """The size of X in the working float."""
        return self.X.shape[0] * self.row_size * self.xp.itemsize(self.dtype)

    @property
    def stored_eps(self) -> float:
        """The precision of X's values as they are stored."""
        return self.xp.eps(self.xp.float32 if is_float32(self.X) else self.xp.double)

    @property
    def stored_bytes(self) -> int:
        """The size of X as the user holds it."""
        return stored_size(self.X)

    @property
    def is_on_disk(self) -> bool:
        base = self.X
        while getattr(base, "base", None) is not None:
            base = base.base
        return isinstance(base, mmap.mmap)

    @property
    def is_wide(self) -> bool:
        """Whether X has no more rows than columns, and can be read a few columns at a time."""
        return self.is_dense and self.is_local and self.n_features >= self.n_rows

    @property
    def square_limit(self) -> float:
        """The most features for which an n × n summary is in proportion to these rows."""
        return math.inf

    # Weights

    @property
    def total_weight(self) -> float:
        """The m of the formulas: the number of rows, or the sum of their weights."""
        return float(self.X.shape[0]) if self.weight is None else self._summed_weight

    @cached_property
    def _summed_weight(self) -> float:
        return self._over_weights(sum, lambda xp, weight: xp.sum(weight), 0)

    @property
    def count(self) -> float:
        """The number of observations: a weight above 1 is repeats, and a smaller one is one."""
        return self._over_weights(sum, lambda xp, w: xp.sum(xp.maximum(w, xp.sign(w))), self.n_rows)

    @property
    def heaviest(self) -> float:
        return self._over_weights(max, lambda xp, weight: xp.max(weight), 1)

    @property
    def lightest(self) -> float:
        """The least weight above 0."""
        return self._over_weights(min, lambda xp, w: xp.min(xp.where(w > 0, w, xp.inf)), 1)

    def _over_weights(self, merge: Any, measure: Callable[..., Array], unweighted: int) -> float:
        if self.weight is None:
            return float(unweighted)
        return merge(chunks.each(lambda _, w: float(measure(namespace_of(w), w)), self.weight))

    def weights(self) -> Array:
        """One for each row, even if they are all 1."""
        xp = self.xp
        return xp.ones(self.n_rows, dtype=xp.double) if self.weight is None else self.weight

    @property
    def n_counted(self) -> int:
        return self.n_rows if self.counted is None else self.counted.shape[0]

    @cached_property
    def counted(self) -> Array | None:
        """The numbers of the rows that have any weight, or `None` if all do."""
        if self.weight is None or self.xp.all(self.weight > 0):
            return None
        return self.xp.nonzero(self.weight)[0]


_FIELDS = {field.name for field in fields(Dataset)}
