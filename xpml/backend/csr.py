"""Sparse rows in SciPy's and CuPy's compressed format."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from xpml.backend.namespace import Array
from xpml.backend.sparse import Entries, SparseMatrix


@dataclass(frozen=True, eq=False)
class CsrMatrix(SparseMatrix):
    """Row i stores `values[starts[i]:starts[i + 1]]` in distinct `columns`."""

    columns: Array
    starts: Array
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.starts.shape[0] - 1, self.width

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.columns.nbytes + self.starts.nbytes

    @property
    def n_stored(self) -> int:
        return self.values.shape[0]

    @cached_property
    def library_matrix(self) -> Any:
        return self.xp.csr(self.values, self.columns, self.starts, self.shape)

    def entries(self) -> Entries:
        return Entries(self.xp.runs(self.starts[1:] - self.starts[:-1]), self.columns, self.values)

    def count_stored(self) -> Array:
        return self.xp.bincount(self.columns, None, self.width)

    def take_columns(self, numbers: Array) -> Self:
        xp, kind = self.xp, self.columns.dtype
        places = xp.full(self.width, -1, dtype=kind)
        places[numbers] = xp.arange(numbers.shape[0], dtype=kind)
        is_kept = (columns := xp.take(places, self.columns)) >= 0
        before = xp.cumulative_sum(is_kept, dtype=self.starts.dtype, include_initial=True)
        starts, width = xp.take(before, self.starts), numbers.shape[0]
        return type(self)(xp, self.values[is_kept], columns[is_kept], starts, width)

    def _rows(self, which: slice | Array) -> Self:
        xp = self.xp
        if isinstance(which, slice):
            first, last, _ = which.indices(self.shape[0])
            starts = self.starts[first : last + 1]
            span = slice(int(starts[0]), int(starts[-1]))
            values, columns = self.values[span], self.columns[span]
            return replace(self, values=values, columns=columns, starts=starts - starts[0])
        firsts = self.starts[which]
        counts = self.starts[which + 1] - firsts
        starts = xp.cumulative_sum(counts, dtype=counts.dtype, include_initial=True)
        stored = (firsts - starts[:-1])[xp.runs(counts)]
        stored += xp.arange(stored.shape[0], dtype=stored.dtype)
        values, columns = xp.take(self.values, stored), xp.take(self.columns, stored)
        return replace(self, values=values, columns=columns, starts=starts)

    def _changed(self, change: Callable[..., Array], *by_column: Array) -> Self:
        theirs = (self.xp.take(vector, self.columns) for vector in by_column)
        return replace(self, values=change(self.values, *theirs))

    def _cancels(self) -> Array:
        return self.count_stored() == self.shape[0]  # A column with zeros is as wide as it is far.

    def _after_zeros(self) -> Self:
        return replace(self, columns=self.columns + 1, width=1 + self.width)

    def _times(self, dense: Array) -> Array:
        return library_product(self.library_matrix, dense)

    def _transposed_times(self, dense: Array) -> Array:
        return library_product(self.library_matrix.T, dense)

    def _gram(self, weight: Array) -> Array:
        values = self.values * self.xp.take(weight[:, 0], self.entries().rows)
        weighted = replace(self, values=values).library_matrix
        return (weighted.T @ weighted).toarray()

    def _dense(self) -> Array:
        return self.library_matrix.toarray()


def library_product(matrix: Any, dense: Array) -> Array:
    """SciPy's or CuPy's sparse matrix times a dense one."""
    if dense.shape[1] == 1:  # cuSPARSE has a quicker routine for a vector.
        return (matrix @ dense[:, 0])[:, None]
    return matrix @ dense
