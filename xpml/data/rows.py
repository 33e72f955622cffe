"""The seam between mathematics and machine: data as blocks of rows that are mapped and summed.

Formulas are written for one `Block`. `Rows` decides how large blocks are, where they run and in
which order their results merge. That order depends on the data's shape alone, so results do not
change with the number of threads. Subclasses cut blocks from sparse matrices and Dask arrays.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any, Self

from xpml import speed
from xpml.backend import HOST, Array, Namespace, move, namespace_of
from xpml.backend.matrices import minus
from xpml.backend.random import scattered_indices
from xpml.data.arrays import require_destination, require_finite, stored_size
from xpml.data.blocks import Block, merged
from xpml.data.dataset import Dataset
from xpml.exceptions import TooLargeError

_LEAST_WORKSPACE = 64 << 20  # Bytes of temporaries that are allowed beside any X.


class Rows(Dataset):
    """A data set that presents its blocks to formulas."""

    # Other rows

    def targets(self) -> "Rows":
        """The targets, in float64, as the features of rows of their own."""
        return Rows(self.xp, self.y, self.xp.double, weight=self.weight, shift=self.y_shift)

    def picked(self, numbers: Array) -> Self:
        """A copy of the rows with these numbers, as they are stored."""
        parts = {"X": self.X, "y": self.y, "weight": self.weight}
        return self.but(**{name: _taken(values, numbers) for name, values in parts.items()})

    def sample(self, count: int) -> "Rows":
        """At most `count` rows that have weight, from all over the data, as formulas see them."""
        block = self.probe(count) if self.counted is None else self.take(self._scattered(count))
        weight = None if block.weight is None else self.xp.cast(block.weight, self.xp.double)
        return type(self)(self.xp, block.X, self.dtype, y=block.y, weight=weight)

    def _scattered(self, count: int) -> Array:
        return self.numbers_of(scattered_indices(self.n_counted, min(count, self.n_counted)))

    def numbers_of(self, places: Array) -> Array:
        """The row numbers for some places among the rows that have weight."""
        places = move(places, self.xp)
        return places if self.counted is None else self.xp.take(self.counted, places, axis=0)

    # Blocks

    def block(self, start: int, stop: int) -> Block:
        """Rows `start` to `stop`."""
        if stop - start == self.n_rows:
            return self._prepared(self.X, None)
        return self._prepared(self.X[start:stop, ...], slice(start, stop))

    def take(self, numbers: Array) -> Block:
        """The rows with these numbers."""
        return self._prepared(_taken(self.X, numbers), numbers)

    def probe(self, count: int) -> Block:
        """About `count` rows from all over the data, with or without weight."""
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
        if self.unscale is not None:
            X = xp.cast(X, xp.double) * self.unscale
        if self.rotation is not None:
            X = xp.matmul(minus(xp, X, self.rotation[0], xp.double), self.rotation[1])
        X = xp.as_operand(X, dtype) if self.shift is None else minus(xp, X, self.shift, dtype)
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
        runs: int = speed.RUNS,
    ) -> Any:
        """Merge `summarise(block)` over all blocks.

        `scratch` counts the temporary floats that each row needs. `at_least` is the fewest rows
        that make a block worthwhile. `finish` condenses the summary of each of at most `runs`
        stretches of blocks before those are merged.
        """
        size = self._block_rows(scratch, at_least)
        with self.parallel():
            if size == self.n_rows:
                return finish(summarise(self.block(0, size)))

            def run(starts: range) -> Any:
                return finish(reduce(merged, map(summarise, self._blocks(starts))))

            parts = self.xp.each(run, self._runs(size, runs), self._at_once(size, scratch))
            return reduce(merged, parts)

    def mean(self, power: int = 1) -> Array:
        """The weighted mean of each column, or with a `power` of 2 of its square."""
        xp = self.xp
        total = self.sum(lambda b: b.total(xp, b.X if power == 1 else b.X * b.X))
        return total / self.total_weight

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

            for _ in self.xp.each(run, self._runs(size, speed.RUNS), self._at_once(size, scratch)):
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
            at_once = self._at_once(size, scratch)
            found = self.xp.each(lambda part: formula(self.take(part)), parts, at_once)
            return self.xp.concat(list(found))

    def _block_rows(self, scratch: int, at_least: int) -> int:
        xp, n_rows = self.xp, self.n_rows
        if n_rows * (2 * self.row_size + scratch) < 1 << 16:
            return n_rows
        row_bytes = self.row_size * xp.itemsize(self.dtype)
        scratch_bytes = self._scratch_bytes(scratch)
        is_light = scratch_bytes <= 64 and at_least <= 64  # A product with one vector, or less.
        if is_light and n_rows * (row_bytes + scratch_bytes) < speed.LIGHT_PASS_BYTES:
            return n_rows
        return xp.block_rows(n_rows, row_bytes, scratch_bytes, at_least)

    def _scratch_bytes(self, scratch: int) -> int:
        """The bytes of one row's temporaries, counting any copy that preparing it takes."""
        xp = self.xp
        is_ready = self.shift is None and namespace_of(self.X) is xp and self.X.dtype == self.dtype
        is_view = is_ready and (not self.is_dense or xp.slices_freely(self.X))
        copies = (not is_view) + (self.transform is not None) + 2 * self._streams
        copies += 2 * (self.rotation is not None) + 2 * (self.unscale is not None)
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
            raise TooLargeError(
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


def _taken(values: Array | None, which: slice | Array) -> Array:
    if values is None:
        return None
    if type(which) is slice:
        return values[which, ...]
    home = namespace_of(values)
    return home.take(values, move(which, home), axis=0)
