"""Blocks of a Dask array, which run on the workers that hold them."""

from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NoReturn, Self

import numpy as np

from xpml import speed
from xpml.backend import HOST, Array, move
from xpml.backend.random import scattered_indices
from xpml.data import chunks
from xpml.data.arrays import as_numbers, require_finite, require_matrix, require_rows
from xpml.data.blocks import Block
from xpml.data.labels import Labels, read_labels
from xpml.data.rows import Rows
from xpml.data.targets import (
    read_targets,
    read_weights,
    require_some_weight,
    require_target_shape,
    weights_of,
)


class ClusterRows(Rows):
    """X is a Dask array. So are `y`, `weight` and `note`, cut alike into NumPy chunks."""

    is_local = False

    def kept_near(self) -> Self:
        require_matrix(X := chunks.measured(self.X), "X")
        return self.but(X=chunks.kept_on_workers(X))

    def but(self, **changes: Any) -> Self:
        for name in ("y", "weight"):  # So that no pass has to compute them again.
            if changes.get(name) is not None and chunks.is_on_workers(self.X):
                changes[name] = changes[name].persist()
        return super().but(**changes)

    def __getstate__(self) -> dict[str, Any]:
        """Formulas may refer to their rows' sizes, so those travel with them, but no data does."""
        lazy = {name: values for name, values in vars(self).items() if chunks.is_chunked(values)}
        shapes = {name: SimpleNamespace(shape=x.shape, dtype=x.dtype) for name, x in lazy.items()}
        return vars(self) | shapes | {"indexes": None}

    @property
    def square_limit(self) -> float:
        return max(speed.BROAD_CHUNKS_FEATURES, max(self.X.chunks[0]) / 4)

    def require_local(self, method: str) -> NoReturn:
        raise TypeError(
            f"{method} cannot run on a Dask array, whose rows stay on their workers: give "
            "partial_fit one computed chunk at a time, or pass a memmap, or X.compute() if it fits."
        )

    # Reading what comes with each row

    def read_targets(self, y: Any) -> Array:
        if not chunks.is_chunked(y):
            return self._spread(read_targets(y, HOST, self.n_rows))
        require_target_shape(y := self._matching(y, "y"), "y")
        y = self._spread(chunks.mapped(lambda _, part: move(as_numbers(part, "y"), HOST), y))
        chunks.each(lambda first_row, part: require_finite(part, "y", None, first_row), y)
        return y

    def read_labels(self, y: Any, name: str) -> Labels:
        if not chunks.is_chunked(y):
            labels = read_labels(y, HOST, name)
            return Labels(labels.classes, self._spread(labels.codes))
        y = self._spread(self._matching(y, name))
        found = chunks.each(lambda first, part: read_labels(part, HOST, name, first).classes, y)
        is_alike = len({classes.dtype.kind for classes in found}) == 1
        joined = np.concatenate(found, dtype=None if is_alike else object)
        classes = read_labels(joined, HOST, name).classes

        def codes(_: int, part: Array) -> Array:
            return read_labels(part, HOST, name).recoded(classes).codes

        return Labels(classes, self._spread(chunks.mapped(codes, y, like=np.zeros(0, np.int32))))

    def weighted(self, sample_weight: Any) -> Self:
        if sample_weight is None:
            return self
        if not chunks.is_chunked(sample_weight):
            return self.but(weight=self._spread(read_weights(sample_weight, HOST, self.n_rows)))
        weight = self._spread(self._matching(sample_weight, "sample_weight"))
        chunks.each(lambda first_row, part: len(weights_of(part, HOST, first_row)), weight)
        weight = chunks.mapped(lambda _, part: weights_of(part, HOST), weight)
        rows = self.but(weight=self._spread(weight))
        require_some_weight(rows.heaviest)
        return rows

    def noted(self, values: Array) -> Self:
        return self.but(note=self._spread(values))

    def _matching(self, values: Array, name: str) -> Array:
        require_rows(values := chunks.measured(values), name, self.n_rows)
        return chunks.cut_like(values, self.X)

    def _spread(self, values: Array) -> Array:
        """Chunks beside X's. A task that also needs a chunk of X runs where that is."""
        values = chunks.cut_like(values, self.X)
        if not chunks.is_on_workers(self.X):
            return values
        like = chunks.zero_row(values)
        return chunks.mapped(lambda _, part, X: part, values, self.X, like=like).persist()

    # Passes

    def targets(self) -> Rows:
        return ClusterRows(**vars(super().targets()))

    def _on_chunk(self, task: Callable[..., Any]) -> Callable[..., Any]:
        """`task(rows, *extras)` as a function of one chunk's arrays."""
        xp, blank = self.xp, self.but(X=None, y=None, weight=None, note=None, indexes=None)
        empty = Rows(**vars(blank))

        def run(
            first_row: int, X: Array, y: Array, weight: Array, note: Array, *extras: Any
        ) -> Any:
            with xp.active():
                y, weight, note = move([y, weight, note], xp)
                return task(
                    empty.but(X=X, y=y, weight=weight, note=note, first_row=first_row), *extras
                )

        return run

    def _summed(self, task: Callable[..., Any], extras: dict[int, Any] | None = None) -> Any:
        arrays = self.X, self.y, self.weight, self.note
        return chunks.summed(self._on_chunk(task), *arrays, extras=extras)

    def sum(self, summarise: Callable[[Block], Any], **options: Any) -> Any:
        return self._summed(lambda rows: rows.sum(summarise, **options))

    def map(self, formula: Callable[[Block], Array], **options: Any) -> Array:
        task = self._on_chunk(lambda rows: rows.map(formula, **options | {"onto": HOST}))
        return chunks.mapped(task, self.X, self.y, self.weight, self.note)

    def probe(self, count: int) -> Block:
        places = _by_chunk(self.X.chunks[0], count)
        found = self._summed(lambda rows, numbers: [rows.take(numbers)], places)
        fields = list(zip(*found, strict=True))[:4]
        X, y, weight, note = (None if its[0] is None else self.xp.concat(its) for its in fields)
        return Block(X, y, weight, note, 0)

    def map_sample(self, formula: Callable[[Block], Array], count: int) -> Array:
        sizes = list(self.X.chunks[0])
        if self.weight is not None:
            counts = iter(chunks.each(lambda _, weight: int(np.count_nonzero(weight)), self.weight))
            sizes = [size and next(counts) for size in sizes]

        def task(rows: Rows, places: Array) -> list[Array]:
            return [rows.map_numbered(formula, rows.numbers_of(places))]

        return self.xp.concat(self._summed(task, _by_chunk(sizes, count)))

    @cached_property
    def n_counted(self) -> int:
        return (
            self.n_rows
            if self.weight is None
            else int(self._over_weights(sum, lambda xp, w: xp.count_nonzero(w), 0))
        )

    def sample(self, count: int) -> Rows:
        xp = self.xp
        found = self.map_sample(lambda block: xp.concat([block.shares(xp), block.X], axis=1), count)
        weight = None if self.weight is None else xp.cast(found[:, 0], xp.double)
        return Rows(xp, xp.asarray(found[:, 1:], copy=True), self.dtype, weight=weight)

    def locate_missing(self) -> None:
        self._summed(lambda rows: [rows.locate_missing()])


def _by_chunk(sizes: list[int], count: int) -> dict[int, Array]:
    """At most `count` places from all over chunks of these sizes, for each chunk that has any."""
    starts = np.cumsum([0, *sizes])
    places = scattered_indices(int(starts[-1]), min(count, int(starts[-1])))
    parts = np.split(places, np.searchsorted(places, starts[1:-1]))
    return {i: part - starts[i] for i, part in enumerate(parts) if len(part)}
