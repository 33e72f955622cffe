"""The seam between mathematics and machine: data as blocks of rows that are mapped and summed.

Formulas are written for one `Block`. `Rows` decides how large blocks are, where they run and in
which order their results merge. That order depends on the data's shape alone, so results do not
change with the number of threads. Subclasses cut blocks from sparse matrices and Dask arrays.
"""

import math
import mmap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from functools import cached_property, reduce
from operator import attrgetter
from typing import Any, ClassVar, Self

from xpml.backend import HOST, Array, DType, Namespace, move, namespace_of
from xpml.backend.random import scattered_indices
from xpml.data import chunks
from xpml.data.arrays import (
    Names,
    read_targets,
    read_weights,
    require_destination,
    require_finite,
    stored_size,
)
from xpml.data.blocks import Block, merged
from xpml.data.labels import Labels, read_labels

# Consecutive blocks are handed to a thread as one run, to spare the hand-overs.
_RUNS = 32
_LEAST_WORKSPACE = 64 << 20
_LIGHT_BYTES = 12 << 20  # A light pass over so much ends before threads could share it out.


@dataclass
class Rows:
    """A data set as it is stored, and how to present its blocks to formulas."""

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
    shift: Array | None = None  # Subtracted from every row of X.
    transform: Callable[[Array], Array] | None = None  # Then applied to a block's X.
    y_shift: Array | None = None
    first_row: int = 0  # Where these rows start, if they are part of more.

    def but(self, **changes: Any) -> Self:
        """The same rows with some fields changed."""
        # Quicker than `dataclasses.replace`, which shows in small fits.
        twin = object.__new__(type(self))
        twin.__dict__ = dict(zip(_FIELDS, _field_values(self), strict=True)) | changes
        return twin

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
        return self.X.shape[1]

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

    @cached_property
    def counted(self) -> Array | None:
        """The numbers of the rows that have any weight, or `None` if all do."""
        if self.weight is None or self.xp.all(self.weight > 0):
            return None
        return self.xp.nonzero(self.weight)[0]

    # Other rows

    def targets(self) -> "Rows":
        """The targets, in float64, as the features of rows of their own."""
        return Rows(self.xp, self.y, self.xp.wide, weight=self.weight, shift=self.y_shift)

    def picked(self, numbers: Array) -> Self:
        """A copy of the rows with these numbers, as they are stored."""
        parts = {"X": self.X, "y": self.y, "weight": self.weight}
        return self.but(**{name: _taken(values, numbers) for name, values in parts.items()})

    def sample(self, count: int) -> Self:
        """At most `count` rows that have weight, from all over the data, as formulas see them."""
        block = self.probe(count) if self.counted is None else self.take(self._scattered(count))
        weight = None if block.weight is None else self.xp.cast(block.weight, self.xp.wide)
        return type(self)(self.xp, block.X, self.dtype, y=block.y, weight=weight)

    def _scattered(self, count: int) -> Array:
        known = self.n_rows if self.counted is None else self.counted.shape[0]
        return self.numbers_of(scattered_indices(known, min(count, known)))

    def numbers_of(self, places: Array) -> Array:
        """The row numbers for some places among the rows that have weight."""
        places = move(places, self.xp)
        return places if self.counted is None else self.xp.take(self.counted, places, axis=0)

    # Blocks

    def block(self, start: int, stop: int) -> Block:
        """Rows `start` to `stop`."""
        if stop - start < self.n_rows or self.nbytes > self.xp.cache_bytes:
            return self._prepared(self.X[start:stop, ...], slice(start, stop))
        if "_whole" not in self.__dict__:  # Small data is prepared once for all its passes.
            self.__dict__["_whole"] = self._prepared(self.X, None)
        return self.__dict__["_whole"]

    def take(self, numbers: Array) -> Block:
        """The rows with these numbers."""
        return self._prepared(_taken(self.X, numbers), numbers)

    def probe(self, count: int) -> Block:
        """About `count` rows from all over the data, for a first impression of it."""
        if count >= self.n_rows:
            return self.block(0, self.n_rows)
        return self.take(scattered_indices(self.n_rows, count))

    def _blocks(self, starts: range) -> Iterator[Block]:
        """Consecutive blocks. If X is elsewhere, the next is on its way while one is worked on."""
        spans = [slice(start, min(start + starts.step, self.n_rows)) for start in starts]
        parts = (self.X[span, ...] for span in spans)
        return map(self._prepared, self.xp.streamed(parts) if self._streams else parts, spans)

    @property
    def _streams(self) -> bool:
        return self.xp is not HOST and self.is_dense and namespace_of(self.X) is HOST

    def _prepared(self, X: Array, which: slice | Array | None) -> Block:
        """The block of these rows of X, which are a slice of all, some numbered ones, or all."""
        xp, dtype = self.xp, self.dtype
        X = move(X, xp)
        X = xp.as_operand(X, dtype) if self.shift is None else self._shifted(X)
        X = X if self.transform is None else self.transform(X)
        y, weight, note = self.y, self.weight, self.note
        if which is not None:
            y, weight, note = _taken(y, which), _taken(weight, which), _taken(note, which)
        if self.y_shift is not None:
            y = xp.subtract_as(y, self.y_shift, dtype)
        elif y is not None:
            y = xp.one_hot(y, self.n_classes, dtype) if self.n_classes else xp.cast(y, dtype)
        start = self.first_row + (which.start if type(which) is slice else 0)
        return Block(X, y, None if weight is None else xp.cast(weight, dtype), note, start)

    def _shifted(self, X: Array) -> Array:
        return self.xp.subtract_as(X, self.shift, self.dtype)

    # Passes

    def parallel(self) -> AbstractContextManager[Any]:
        """A context for several passes, which keeps the cores reserved between them."""
        return self.xp.parallel(self.nbytes)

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
        with self.parallel():
            if size == self.X.shape[0]:
                return finish(summarise(self.block(0, size)))

            def run(starts: range) -> Any:
                return finish(reduce(merged, map(summarise, self._blocks(starts))))

            return reduce(
                merged, self.xp.each(run, self._runs(size, runs), self._at_once(size, scratch))
            )

    def mean(self, power: int = 1) -> Array:
        """The weighted mean of each column, or with a `power` of 2 of its square."""
        xp = self.xp

        def total(block: Block) -> Array:
            X = block.X if power == 1 else block.X * block.X
            return xp.sum(X, axis=0) if block.weight is None else xp.matmul(block.weight, X)

        return self.sum(total) / self.total_weight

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
                nbytes = self.n_rows * stored_size(first)
                onto.require_memory(nbytes, "The result", "pass fewer rows, or a memmap as out")
                out = onto.empty(shape, dtype=first.dtype)
            else:
                require_destination(out, shape, self.X)
                onto = namespace_of(out)

            def run(starts: range) -> None:
                for start, block in zip(starts, self._blocks(starts), strict=True):
                    part = onto.cast(move(formula(block), onto), out.dtype)
                    out[start : start + part.shape[0], ...] = part

            for _ in self.xp.each(run, self._runs(size, _RUNS), self._at_once(size, scratch)):
                pass
        return out

    def map_sample(self, formula: Callable[[Block], Array], count: int) -> Array:
        """Like `map`, on at most `count` rows that have weight, from all over the data."""
        return self.map_numbered(formula, self._scattered(count))

    def map_numbered(self, formula: Callable[[Block], Array], numbers: Array) -> Array:
        """Like `map`, on the rows with these numbers."""
        scratch, count = 3 * self.row_size, numbers.shape[0]
        size = self._block_rows(scratch, 256)
        parts = [numbers[start : min(start + size, count)] for start in range(0, count, size)]
        with self.parallel():
            found = self.xp.each(
                lambda part: formula(self.take(part)), parts, self._at_once(size, scratch)
            )
            return self.xp.concat(list(found))

    def _block_rows(self, scratch: int, at_least: int) -> int:
        xp, n_rows = self.xp, self.n_rows
        if n_rows * (2 * self.row_size + scratch) < 1 << 16:
            return n_rows
        row_bytes, scratch_bytes = (
            self.row_size * xp.itemsize(self.dtype),
            self._scratch_bytes(scratch),
        )
        is_light = scratch_bytes <= 64 and at_least <= 64  # A product with one vector, or less.
        if is_light and n_rows * (row_bytes + scratch_bytes) < _LIGHT_BYTES:
            return n_rows
        return xp.block_rows(n_rows, row_bytes, scratch_bytes, at_least)

    def _scratch_bytes(self, scratch: int) -> int:
        """The bytes of one row's temporaries, counting any copy that preparing it takes."""
        xp = self.xp
        is_view = (
            self.shift is None
            and namespace_of(self.X) is xp
            and self.X.dtype == self.dtype
            and (not self.is_dense or xp.slices_freely(self.X))
        )
        copies = (not is_view) + (self.transform is not None) + 2 * self._streams
        return (scratch + copies * self.row_size) * xp.itemsize(self.dtype)

    def _at_once(self, size: int, scratch: int) -> int:
        """How many blocks may be under way together, however many cores there are."""
        allowed = max(0 if self.is_on_disk else self.stored_bytes // 8, _LEAST_WORKSPACE)
        return max(allowed // max(size * self._scratch_bytes(scratch), 1), 2)

    def _runs(self, size: int, most: int) -> list[range]:
        starts = range(0, self.n_rows, size)
        count = 1 if self._streams else min(most, len(starts))
        edges = [len(starts) * i // count for i in range(count + 1)]
        return [starts[edges[i] : edges[i + 1]] for i in range(count)]

    # Checks

    def require_local(self, method: str) -> None:
        """Raise if `method`, which picks rows here and there, cannot run on these."""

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
        size = max(1, (1 << 22) // self.row_size)
        for start in range(0, self.n_rows, size):
            stored = self.X[start : min(start + size, self.n_rows), ...]
            require_finite(stored, "X", self.names, self.first_row + start)


_FIELDS = [field.name for field in fields(Rows)]
_field_values = attrgetter(*_FIELDS)


def _taken(values: Array | None, which: slice | Array) -> Array:
    if values is None:
        return None
    if type(which) is slice:
        return values[which, ...]
    home = namespace_of(values)
    return home.take(values, move(which, home), axis=0)
