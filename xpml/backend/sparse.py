"""Sparse rows that can be centred, scaled and multiplied like dense ones, and stay sparse."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from xpml import speed
from xpml.backend.namespace import Array, DType, Namespace


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """Row i is `weight[i] * (stored row i + offset)`, where either of the two may be `None`.

    Row i stores `values[starts[i]:starts[i + 1]]` in distinct `columns`, as in the CSR format.
    """

    xp: Namespace
    values: Array
    columns: Array
    starts: Array
    width: int
    offset: Array | None = None
    weight: Array | None = None  # A column.

    ndim = 2
    __array_ufunc__ = None  # So that `array @ matrix` is left to this class.

    @property
    def shape(self) -> tuple[int, int]:
        return self.starts.shape[0] - 1, self.width

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.columns.nbytes + self.starts.nbytes

    @property
    def T(self) -> "Transposed":
        return Transposed(self)

    @cached_property
    def _library_matrix(self) -> Any:
        return self.xp.csr(self.values, self.columns, self.starts, self.shape)

    def _is_full(self) -> Array:
        """Whether each column is stored in every row."""
        return self.xp.bincount(self.columns, None, self.width) == self.shape[0]

    # Choosing rows

    def __getitem__(self, index: tuple[slice, Any]) -> "SparseMatrix":
        """A view of consecutive rows."""
        first, last, _ = index[0].indices(self.shape[0])
        starts = self.starts[first : last + 1]
        stored = slice(int(starts[0]), int(starts[-1]))
        weight = None if self.weight is None else self.weight[first:last, :]
        values, columns = self.values[stored], self.columns[stored]
        starts = starts - starts[0]
        return replace(self, values=values, columns=columns, starts=starts, weight=weight)

    def take(self, rows: Array, axis: int = 0, out: None = None) -> "SparseMatrix":
        """A copy of the rows with these numbers."""
        xp, firsts = self.xp, self.starts[rows]
        counts = self.starts[rows + 1] - firsts
        starts = xp.cumulative_sum(counts, dtype=counts.dtype, include_initial=True)
        stored = (firsts - starts[:-1])[xp.runs(counts)]
        stored += xp.arange(stored.shape[0], dtype=stored.dtype)
        weight = None if self.weight is None else self.weight[rows, :]
        values, columns = xp.take(self.values, stored), xp.take(self.columns, stored)
        return replace(self, values=values, columns=columns, starts=starts, weight=weight)

    def take_columns(self, numbers: Array) -> "SparseMatrix":
        """A copy of some columns of stored rows. Their numbers must rise."""
        xp, kind = self.xp, self.columns.dtype
        places = xp.full(self.width, -1, dtype=kind)
        places[numbers] = xp.arange(numbers.shape[0], dtype=kind)
        is_kept = (columns := xp.take(places, self.columns)) >= 0
        before = xp.cumulative_sum(is_kept, dtype=self.starts.dtype, include_initial=True)
        starts, width = xp.take(before, self.starts), numbers.shape[0]
        return SparseMatrix(xp, self.values[is_kept], columns[is_kept], starts, width)

    def place_of(self, entry: int) -> tuple[int, int]:
        """The row and column of a stored value."""
        return int(self.xp.count_nonzero(self.starts[1:] <= entry)), int(self.columns[entry])

    # Changing values

    def astype(self, dtype: DType, copy: bool = True) -> "SparseMatrix":
        offset = None if self.offset is None else self.offset.astype(dtype)
        return replace(self, values=self.values.astype(dtype), offset=offset)

    def minus(self, shift: Array, dtype: DType) -> "SparseMatrix":
        """Stored rows less a vector, as `dtype`."""
        xp = self.xp
        shift = xp.cast(xp.cast(shift, dtype), xp.double) if self.dtype == dtype else shift
        # Only a column without zeros can lie so far from 0 that an offset would cancel its digits.
        values, outright = self.values, xp.where(self._is_full(), shift, 0.0)
        if xp.any(outright != 0):
            values = values - xp.take(outright, self.columns)
        return replace(self, values=xp.cast(values, dtype), offset=xp.cast(outright - shift, dtype))

    def mapped(self, function: Callable[[Array], Array]) -> "SparseMatrix":
        """An elementwise function that keeps 0, of the rows before their weights."""
        if self.offset is None:
            return replace(self, values=function(self.values))
        offset, take = function(self.offset), self.xp.take
        values = function(self.values + take(self.offset, self.columns))
        return replace(self, values=values - take(offset, self.columns), offset=offset)

    def __mul__(self, other: Any) -> "SparseMatrix":
        """Times itself, a column of factors for the rows, or a vector of them for the columns."""
        if other is self:
            weight = None if self.weight is None else self.weight**2
            return replace(self.mapped(lambda values: values * values), weight=weight)
        if other.ndim == 2:
            return replace(self, weight=other if self.weight is None else self.weight * other)
        offset = None if self.offset is None else self.offset * other
        return replace(self, values=self.values * self.xp.take(other, self.columns), offset=offset)

    def after_constant(self, value: float) -> "SparseMatrix":
        """With a new first column that holds this value."""
        offset = self.xp.zeros(1 + self.width, dtype=self.dtype)
        offset[0], offset[1:] = value, 0 if self.offset is None else self.offset
        return replace(self, columns=self.columns + 1, width=1 + self.width, offset=offset)

    # Products

    def __matmul__(self, dense: Array) -> Array:
        if dense.ndim == 1:
            return (self @ dense[:, None])[:, 0]
        product = _times(self._library_matrix, dense)
        if self.offset is not None:
            product = product + self.offset @ dense
        return product if self.weight is None else product * self.weight

    def __rmatmul__(self, dense: Array) -> Array:
        return self.transposed_times(dense.T).T

    def transposed_times(self, dense: Array) -> Array:
        """Xᵀ times a dense vector or matrix."""
        if dense.ndim == 1:
            return self.transposed_times(dense[:, None])[:, 0]
        dense = dense if self.weight is None else dense * self.weight
        product = _times(self._library_matrix.T, dense)
        if self.offset is not None:
            product = product + self.offset[:, None] * self.xp.sum(dense, axis=0)
        return product

    def gram(self) -> Array:
        """XᵀX, as a dense matrix."""
        xp, (m, n) = self.xp, self.shape
        if speed.SPARSE_PRODUCT_COST * self.values.shape[0] ** 2 > (m * n) ** 2:
            size = xp.block_rows(m, 0, 16 * n, 2 * n)
            slices = (self[start : start + size, :].written_out() for start in range(0, m, size))
            return sum(rows.T @ rows for rows in slices)
        weight = xp.ones((m, 1), dtype=self.dtype) if self.weight is None else self.weight
        values = self.values * xp.take(weight[:, 0], xp.runs(self.starts[1:] - self.starts[:-1]))
        stored = replace(self, values=values, offset=None, weight=None)
        gram = (stored._library_matrix.T @ stored._library_matrix).toarray()
        if self.offset is None:
            return gram
        half = stored.transposed_times(weight) + xp.sum(weight**2) / 2 * self.offset[:, None]
        return gram + half * self.offset + self.offset[:, None] * half.T

    def written_out(self) -> Array:
        """As a dense array, for a few rows."""
        rows = self._library_matrix.toarray()
        rows = rows if self.offset is None else rows + self.offset
        return rows if self.weight is None else rows * self.weight

    # Summaries of columns

    def sum(self, axis: int = 0, keepdims: bool = False) -> Array:
        """The sum of each column."""
        return self.transposed_times(self.xp.ones(self.shape[0], dtype=self.dtype))

    def extremes(self) -> tuple[Array, Array]:
        """The least and the greatest value of each column of stored rows."""
        xp = self.xp
        low = xp.astype(xp.where(self._is_full(), xp.inf, 0.0), self.dtype)
        return self._lowered(low, self.values), -self._lowered(low, -self.values)

    def _lowered(self, start: Array, values: Array) -> Array:
        """For each column, the least of `start` and these values of its stored entries."""
        xp = self.xp
        if not xp.on_gpu or self.dtype != xp.float64:
            xp.minimum.at(least := start.copy(), self.columns, values)
            return least
        # CuPy's `minimum.at` rounds float64 to float32, so it gets integers in the same order.
        sign = xp.uint64(1 << 63)
        least, keys = (
            xp.where(xp.signbit(x), ~x.view(xp.uint64), x.view(xp.uint64) | sign)
            for x in (start, values)
        )
        xp.minimum.at(least, self.columns, keys)
        return xp.where(least < sign, ~least, least ^ sign).view(xp.float64)

    def by_column(self, summarise: Callable[[Array], list[Array]]) -> list[Array]:
        """Summaries of each dense column of a few stored rows. Empty columns are done as one."""
        xp = self.xp
        is_used = xp.bincount(self.columns, None, self.width) > 0
        places = xp.cumulative_sum(xp.astype(is_used, self.columns.dtype)) * is_used
        columns = xp.astype(xp.take(places, self.columns), self.columns.dtype)
        narrow = replace(self, columns=columns, width=1 + int(xp.max(places)))
        return [xp.take(summary, places) for summary in summarise(narrow.written_out())]


class Transposed(NamedTuple):
    """Xᵀ, for multiplying a dense array or X itself."""

    matrix: SparseMatrix

    def __matmul__(self, other: Any) -> Array:
        return self.matrix.gram() if other is self.matrix else self.matrix.transposed_times(other)


def _times(library_matrix: Any, dense: Array) -> Array:
    if dense.ndim == 2 and dense.shape[1] == 1:  # cuSPARSE has a quicker routine for a vector.
        return (library_matrix @ dense[:, 0])[:, None]
    return library_matrix @ dense
