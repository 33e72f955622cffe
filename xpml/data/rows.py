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

from xpml.backend import Array, DType, Namespace, move, namespace_of
from xpml.backend.random import scattered_indices
from xpml.data.arrays import Names, require_destination, require_finite

# Consecutive blocks are handed to a thread as one run, to spare the hand-overs.
_RUNS = 32
_LEAST_WORKSPACE = 64 << 20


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
    transform: Callable[[Array], Array] | None = None  # Then applied to a block's X.
    y_shift: Array | None = None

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

    def targets(self) -> "Rows":
        """The targets, in float64, as the features of rows of their own."""
        return Rows(self.xp, self.y, self.xp.wide, weight=self.weight, shift=self.y_shift)

    def mean(self, power: int = 1) -> Array:
        """The weighted mean of each column, or of a power of it."""
        xp = self.xp

        def total(block: Block) -> Array:
            X = block.X if power == 1 else block.X**power
            return xp.sum(X, axis=0) if block.weight is None else xp.matmul(block.weight, X)

        return self.sum(total) / self.total_weight

    @cached_property
    def counted(self) -> Array | None:
        """The numbers of the rows that have any weight, or `None` if all do."""
        if self.weight is None or self.xp.all(self.weight > 0):
            return None
        return self.xp.nonzero(self.weight)[0]

    @property
    def count(self) -> float:
        """The number of observations: a weight above 1 is repeats, and a smaller one is one."""
        xp, weight = self.xp, self.weight
        return self.n_rows if weight is None else float(xp.sum(xp.maximum(weight, xp.sign(weight))))

    @cached_property
    def stored_bytes(self) -> int:
        """The size of X as the user holds it."""
        return self.n_rows * self.n_features * _itemsize(self.X)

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

    def columns(self, indices: Array) -> Array:
        """A few whole columns of X, in float64."""
        return self.but(dtype=self.xp.wide).map(
            lambda block: self.xp.take(block.X, indices, axis=1)
        )

    def subset(self, indices: Array) -> "Rows":
        """A copy of the rows with these numbers, as formulas see them."""
        return self._as_rows(self.take(indices))

    def sample(self, count: int) -> "Rows":
        """`probe` as rows of their own, among those that have any weight."""
        if self.counted is None:
            return self._as_rows(self.probe(count))
        return self.subset(self.scattered(count))

    def scattered(self, count: int) -> Array:
        """The numbers of at most `count` rows that have weight, from all over the data."""
        known = self.n_rows if self.counted is None else self.counted.shape[0]
        places = move(scattered_indices(known, min(count, known)), self.xp)
        return places if self.counted is None else self.xp.take(self.counted, places, axis=0)

    def _as_rows(self, block: Block) -> "Rows":
        weight = None if block.weight is None else self.xp.cast(block.weight, self.xp.wide)
        return Rows(self.xp, block.X, self.dtype, y=block.y, weight=weight)

    def _prepared(self, pick: Callable[[Array], Array], start: int) -> Block:
        xp, dtype = self.xp, self.dtype
        X = move(pick(self.X), xp)
        X = xp.cast(X, dtype) if self.shift is None else xp.subtract_as(X, self.shift, dtype)
        X = X if self.transform is None else self.transform(X)
        y = None if self.y is None else pick(self.y)
        if self.y_shift is not None:
            y = xp.subtract_as(y, self.y_shift, dtype)
        elif y is not None:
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
            return reduce(
                merged, self.xp.each(run, self._runs(size, runs), self._at_once(size, scratch))
            )

    def map(
        self,
        formula: Callable[[Block], Array],
        *,
        scratch: int = 0,
        at_least: int = 1,
        onto: Namespace | None = None,
        out: Array | None = None,
    ) -> Array:
        """Stack `formula(block)`, which has an entry for each row, in `out` or on `onto`."""
        onto = onto or self.xp
        size = self._block_rows(scratch, at_least)
        with self.parallel():
            if size == self.n_rows and out is None:
                return move(formula(self.block(0, size)), onto)
            first = move(formula(self.block(0, 1)), onto)  # Shows the result's shape and dtype.
            shape = self.n_rows, *first.shape[1:]
            if out is None:
                nbytes = math.prod(shape) * _itemsize(first)
                onto.require_memory(nbytes, "The result", "pass fewer rows, or a memmap as out")
                out = onto.empty(shape, dtype=first.dtype)
            else:
                require_destination(out, shape, self.X)
                onto = namespace_of(out)

            def run(starts: range) -> None:
                for start in starts:
                    part = move(formula(self._from(start, size)), onto)
                    out[start : start + part.shape[0], ...] = onto.cast(part, out.dtype)

            for _ in self.xp.each(run, self._runs(size, _RUNS), self._at_once(size, scratch)):
                pass
        return out

    def map_sample(self, formula: Callable[[Block], Array], count: int) -> Array:
        """Like `map`, on at most `count` rows that have weight, from all over the data."""
        numbers = self.scattered(count)
        size = self._block_rows(3 * self.n_features, 256)
        parts = [
            numbers[i : min(i + size, numbers.shape[0])] for i in range(0, numbers.shape[0], size)
        ]
        with self.parallel():
            at_once = self._at_once(size, 3 * self.n_features)
            return self.xp.concat(
                list(self.xp.each(lambda part: formula(self.take(part)), parts, at_once))
            )

    def _from(self, start: int, size: int) -> Block:
        return self.block(start, min(start + size, self.n_rows))

    def _block_rows(self, scratch: int, at_least: int) -> int:
        xp, n_rows = self.xp, self.n_rows
        if n_rows * (2 * self.n_features + scratch) < 1 << 16:
            return n_rows
        row_bytes = self.n_features * xp.itemsize(self.dtype)
        return xp.block_rows(n_rows, row_bytes, self._scratch_bytes(scratch), at_least)

    def _scratch_bytes(self, scratch: int) -> int:
        """The bytes of one row's temporaries, counting any copy that preparing it takes."""
        xp = self.xp
        is_view = (
            self.shift is None
            and namespace_of(self.X) is xp
            and self.X.dtype == self.dtype
            and xp.slices_freely(self.X)
        )
        copies = (not is_view) + (self.transform is not None)
        return (scratch + copies * self.n_features) * xp.itemsize(self.dtype)

    def _at_once(self, size: int, scratch: int) -> int:
        """How many blocks may be under way together, however many cores there are."""
        allowed = max(self.stored_bytes // 8, _LEAST_WORKSPACE)
        return max(allowed // max(size * self._scratch_bytes(scratch), 1), 2)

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

    def checked(self, result: Array) -> Array:
        """A block's result, once its sum has shown it to be finite."""
        if not self.xp.all_finite(self.xp.sum(result, axis=0)):
            self.require_finite(result)
        return result

    def locate_missing(self) -> None:
        """Search X for NaN or infinity, and raise an error at the first."""
        size = max(1, (1 << 22) // self.n_features)
        for start in range(0, self.n_rows, size):
            stored = self.X[start : min(start + size, self.n_rows), ...]
            require_finite(stored, "X", self.names, start)


def _itemsize(X: Array) -> int:
    return getattr(X, "itemsize", 8)
