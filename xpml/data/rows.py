"""The seam between mathematics and machine: data as blocks of rows that are mapped and summed.

Formulas are written for one `Block`. `Rows` decides how large blocks are, where they run and in
which order their results merge. That order depends on the data's shape alone, so results do not
change with the number of threads.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

from xpml.backend import HOST, Array, DType, Namespace, move, namespace_of
from xpml.backend.random import scattered_indices
from xpml.data.arrays import Names, require_finite

# Consecutive blocks are handed to a thread as one run, to spare the hand-overs.
_RUNS = 32


class Block(NamedTuple):
    """Some rows on the computing device, in the working float."""

    X: Array
    y: Array  # A column for each target or class; `None` if the rows have none.
    weight: Array | None
    note: Array | None  # Whatever a solver has attached to each row.
    start: int


def merged(first: Any, second: Any) -> Any:
    """The sum of two summaries. Tuples are added item by item, and lists are joined."""
    return tuple(map(merged, first, second)) if type(first) is tuple else first + second


@dataclass
class Rows:
    """A data set as it is stored, and how to present its blocks to formulas."""

    xp: Namespace
    X: Array
    dtype: DType
    names: Names = None
    y: Array | None = None  # A matrix of targets, or with `n_classes` a vector of class codes.
    n_classes: int = 0
    weight: Array | None = None
    note: Array | None = None
    shift: Array | None = None  # Subtracted from every row of X.

    @classmethod
    def on(
        cls, xp: Namespace, X: Array, dtype: DType, names: Names, weight: Array | None
    ) -> "Rows":
        """Rows for many passes: X moves to the device once if it fits, else block by block."""
        if namespace_of(X) is not xp and xp.has_room_for(math.prod(X.shape) * _itemsize(X)):
            X = move(X, xp)
        return cls(xp, X, dtype, names, weight=weight)

    def but(self, **changes: Any) -> "Rows":
        """The same rows with some fields changed."""
        fields = vars(self)  # Quicker than `dataclasses.replace`, which shows in small fits.
        return Rows(**{name: fields[name] for name in self.__dataclass_fields__} | changes)

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def n_features(self) -> int:
        return self.X.shape[1]

    @property
    def n_outputs(self) -> int:
        """The columns of a block's `y`."""
        return self.n_classes or (0 if self.y is None else self.y.shape[1])

    @cached_property
    def total_weight(self) -> float:
        """The m of the formulas: the number of rows, or the sum of their weights."""
        return float(self.n_rows if self.weight is None else self.xp.sum(self.weight))

    @cached_property
    def nbytes(self) -> int:
        """The size of X in the working float."""
        return self.n_rows * self.n_features * self.xp.itemsize(self.dtype)

    def average(self, values: Array) -> Array:
        """The weighted mean of a float64 matrix that has a row for each row."""
        xp = self.xp
        total = xp.sum(values, axis=0) if self.weight is None else xp.matmul(self.weight, values)
        return total / self.total_weight

    def parallel(self) -> AbstractContextManager[Any]:
        """A context for several passes, which keeps the cores reserved between them."""
        return self.xp.parallel(self.nbytes)

    # Blocks

    def block(self, start: int, stop: int) -> Block:
        """Rows `start` to `stop`."""
        if stop - start == self.n_rows and self.nbytes <= self.xp.cache_bytes:
            return self._whole
        return self._prepared(lambda values: values[start:stop, ...], start)

    @cached_property
    def _whole(self) -> Block:
        return self._prepared(lambda values: values, 0)

    def take(self, indices: Array) -> Block:
        """The rows with these numbers."""

        def pick(values: Array) -> Array:
            home = namespace_of(values)
            return home.take(values, move(indices, home), axis=0)

        return self._prepared(pick, 0)

    def probe(self, count: int) -> Block:
        """About `count` rows from all over the data, for a first impression of it."""
        if count >= self.n_rows:
            return self.block(0, self.n_rows)
        return self.take(scattered_indices(self.n_rows, count))

    def _prepared(self, pick: Callable[[Array], Array], start: int) -> Block:
        xp, dtype = self.xp, self.dtype
        X = move(pick(self.X), xp)
        if self.shift is None:
            X = xp.cast(X, dtype)
        else:
            X = xp.subtract_as(X, xp.cast(self.shift, dtype), dtype)
        y = None if self.y is None else pick(self.y)
        if y is not None:
            y = xp.one_hot(y, self.n_classes, dtype) if self.n_classes else xp.cast(y, dtype)
        weight = None if self.weight is None else xp.cast(pick(self.weight), dtype)
        return Block(X, y, weight, None if self.note is None else pick(self.note), start)

    # Passes

    def sum(
        self,
        summarise: Callable[[Block], Any],
        *,
        scratch: int = 0,
        at_least: int = 1,
        finish: Callable[[Any], Any] = lambda summary: summary,
        runs: int = _RUNS,
    ) -> Any:
        """Merge `summarise(block)` over all blocks.

        `scratch` counts the temporary floats that each row needs. `at_least` is the fewest rows
        that make a block worthwhile. `finish` condenses the summary of each of at most `runs`
        stretches of blocks before those are merged.
        """
        size = self._block_rows(scratch, at_least)
        if size == self.n_rows:
            with self.parallel():
                return finish(summarise(self.block(0, size)))

        def run(starts: range) -> Any:
            return finish(reduce(merged, (summarise(self._from(i, size)) for i in starts)))

        with self.parallel():
            return reduce(merged, self.xp.each(run, self._runs(size, runs)))

    def map(
        self,
        formula: Callable[[Block], Array],
        *,
        scratch: int = 0,
        at_least: int = 1,
        onto: Namespace | None = None,
    ) -> Array:
        """Stack `formula(block)`, which has an entry for each row, in one array on `onto`."""
        onto = onto or self.xp
        size = self._block_rows(scratch, at_least)
        with self.parallel():
            if size == self.n_rows:
                return move(formula(self.block(0, size)), onto)
            first = move(formula(self.block(0, 1)), onto)  # Shows the result's shape and dtype.
            out = onto.empty((self.n_rows, *first.shape[1:]), dtype=first.dtype)

            def run(starts: range) -> None:
                for start in starts:
                    part = move(formula(self._from(start, size)), onto)
                    out[start : start + part.shape[0], ...] = part

            for _ in self.xp.each(run, self._runs(size, _RUNS)):
                pass
        return out

    def _from(self, start: int, size: int) -> Block:
        return self.block(start, min(start + size, self.n_rows))

    def _block_rows(self, scratch: int, at_least: int) -> int:
        xp, n_rows = self.xp, self.n_rows
        if n_rows * (2 * self.n_features + scratch) < 1 << 16:
            return n_rows
        itemsize = xp.itemsize(self.dtype)
        is_view = (
            self.shift is None
            and namespace_of(self.X) is xp
            and self.X.dtype == self.dtype
            and xp.slices_freely(self.X)
        )
        scratch += 0 if is_view else self.n_features
        most = xp.block_rows(n_rows, self.n_features * itemsize, scratch * itemsize, at_least)
        count = math.ceil(n_rows / most)
        if count > 2 and not xp.on_gpu:
            count += -count % (2 if count < 8 else 4)  # Threads finish together.
        return math.ceil(n_rows / count)

    def _runs(self, size: int, most: int) -> list[range]:
        starts = range(0, self.n_rows, size)
        count = min(most, len(starts))
        edges = [len(starts) * i // count for i in range(count + 1)]
        return [starts[edges[i] : edges[i + 1]] for i in range(count)]

    # Checks

    def require_finite(self, witness: Array) -> None:
        """Raise an error that locates the cause if `witness`, computed from X, is not finite."""
        if not self.xp.all_finite(witness):
            self.locate_missing()
            raise ValueError(
                "X has values so large that the computation overflows: rescale those columns."
            )

    def locate_missing(self) -> None:
        """Search X for NaN or infinity, and raise an error at the first."""
        size = max(1, (1 << 22) // self.n_features)
        for start in range(0, self.n_rows, size):
            stored = self.X[start : min(start + size, self.n_rows), ...]
            require_finite(stored, "X", self.names, start)


def _itemsize(X: Array) -> int:
    return X.itemsize if namespace_of(X) is HOST else 8
