"""Sparse rows that can be centred, scaled and multiplied like dense ones, and stay sparse."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, Self

from xpml import speed
from xpml.backend.namespace import Array, DType, Namespace


class Entries(NamedTuple):
    """The stored values of some rows, each with its place."""

    rows: Array
    columns: Array
    values: Array


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """Row i is `weight[i] * (stored row i + offset)`, where either of the two may be `None`.

    `CsrMatrix` and `CodedMatrix` say how a row is stored. Only `values` can hold a NaN.
    """

    xp: Namespace
    values: Array
    _: KW_ONLY
    offset: Array | None = None
    weight: Array | None = None  # A column.

    ndim = 2
    __array_ufunc__ = None  # So that `array @ matrix` is left to this class.

    # What a way of storing rows provides. All of it leaves out the offset and the weights.

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    @property
    def n_stored(self) -> int:
        raise NotImplementedError

    def entries(self) -> Entries:
        raise NotImplementedError

    def count_stored(self) -> Array:
        """For each column, in how many rows it is stored."""
        raise NotImplementedError

    def take_columns(self, numbers: Array) -> Self:
        """A copy of some columns. Their numbers must rise."""
        raise NotImplementedError

    def _rows(self, which: slice | Array) -> Self:
        raise NotImplementedError

    def _changed(self, change: Callable[..., Array], *by_column: Array) -> Self:
        """With `change(value, ...)` for each stored value and its column's entry of the vectors."""
        raise NotImplementedError

    def _cancels(self) -> Array:
        """Whether each column may lie so far from 0 that an offset would cancel its digits."""
        raise NotImplementedError

    def _after_zeros(self) -> Self:
        raise NotImplementedError

    def _times(self, dense: Array) -> Array:
        raise NotImplementedError

    def _transposed_times(self, dense: Array) -> Array:
        raise NotImplementedError

    def _gram(self, weight: Array) -> Array:
        """AᵀA, where A is the rows times the column `weight`."""
        raise NotImplementedError

    def _dense(self) -> Array:
        raise NotImplementedError

    # Choosing rows

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def T(self) -> "Transposed":
        return Transposed(self)

    def __getitem__(self, index: tuple[slice, Any]) -> Self:
        """A view of consecutive rows."""
        return self.take(index[0])

    def take(self, rows: slice | Array, axis: int = 0, out: None = None) -> Self:
        """A copy of the rows with these numbers."""
        taken = self._rows(rows)
        return taken if self.weight is None else replace(taken, weight=self.weight[rows, :])

    def first_not_finite(self) -> tuple[int, int, float]:
        """The row, the column and the value of the first NaN or infinity."""
        rows, columns, values = self.entries()
        first = int(self.xp.argmax(~self.xp.isfinite(values)))
        return int(rows[first]), int(columns[first]), float(values[first])

    # Changing values

    def astype(self, dtype: DType, copy: bool = True) -> Self:
        offset = None if self.offset is None else self.offset.astype(dtype)
        return replace(self._changed(lambda values: values.astype(dtype)), offset=offset)

    def minus(self, shift: Array, dtype: DType) -> Self:
        """Stored rows less a vector, as `dtype`."""
        xp = self.xp
        shift = xp.cast(xp.cast(shift, dtype), xp.double) if self.dtype == dtype else shift
        outright = xp.where(self._cancels(), shift, 0.0)
        if xp.any(outright != 0):
            moved = self._changed(lambda values, by: xp.cast(values - by, dtype), outright)
        else:
            moved = self._changed(lambda values: xp.cast(values, dtype))
        return replace(moved, offset=xp.cast(outright - shift, dtype))

    def mapped(self, function: Callable[[Array], Array]) -> Self:
        """An elementwise function that keeps 0, of the rows before their weights."""
        if self.offset is None:
            return self._changed(function)
        offset = function(self.offset)
        stored = self._changed(lambda x, old, new: function(x + old) - new, self.offset, offset)
        return replace(stored, offset=offset)

    def __mul__(self, other: Any) -> Self:
        """Times itself, a column of factors for the rows, or a vector of them for the columns."""
        if other is self:
            weight = None if self.weight is None else self.weight**2
            return replace(self.mapped(lambda values: values * values), weight=weight)
        if other.ndim == 2:
            return replace(self, weight=other if self.weight is None else self.weight * other)
        offset = None if self.offset is None else self.offset * other
        return replace(self._changed(lambda values, by: values * by, other), offset=offset)

    def after_constant(self, value: float) -> Self:
        """With a new first column that holds this value."""
        offset = self.xp.zeros(1 + self.shape[1], dtype=self.dtype)
        offset[0], offset[1:] = value, 0 if self.offset is None else self.offset
        return replace(self._after_zeros(), offset=offset)

    # Products

    def __matmul__(self, dense: Array) -> Array:
        if dense.ndim == 1:
            return (self @ dense[:, None])[:, 0]
        product = self._times(dense)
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
        product = self._transposed_times(dense)
        if self.offset is not None:
            product = product + self.offset[:, None] * self.xp.sum(dense, axis=0)
        return product

    def gram(self) -> Array:
        """XᵀX, as a dense matrix."""
        xp, (m, n) = self.xp, self.shape
        if speed.SPARSE_PRODUCT_COST * self.n_stored**2 > (m * n) ** 2:
            size = xp.block_rows(m, 0, 16 * n, 2 * n)
            slices = (self[start : start + size, :].written_out() for start in range(0, m, size))
            return sum(rows.T @ rows for rows in slices)
        weight = xp.ones((m, 1), dtype=self.dtype) if self.weight is None else self.weight
        gram = self._gram(weight)
        if self.offset is None:
            return gram
        half = self._transposed_times(weight**2) + xp.sum(weight**2) / 2 * self.offset[:, None]
        return gram + half * self.offset + self.offset[:, None] * half.T

    def written_out(self) -> Array:
        """As a dense array, for a few rows."""
        rows = self._dense()
        rows = rows if self.offset is None else rows + self.offset
        return rows if self.weight is None else rows * self.weight

    # Summaries of columns

    def sum(self, axis: int = 0, keepdims: bool = False) -> Array:
        """The sum of each column."""
        return self.transposed_times(self.xp.ones(self.shape[0], dtype=self.dtype))

    def extremes(self) -> tuple[Array, Array]:
        """The least and the greatest value of each column of stored rows."""
        xp, (_, columns, values) = self.xp, self.entries()
        low = xp.astype(xp.where(self.count_stored() == self.shape[0], xp.inf, 0.0), self.dtype)
        return lowered(xp, low, columns, values), -lowered(xp, low, columns, -values)

    def by_column(self, summarise: Callable[[Array], list[Array]]) -> list[Array]:
        """Summaries of each dense column of a few stored rows. Empty columns are done as one."""
        xp, is_used = self.xp, self.count_stored() > 0
        places = xp.cumulative_sum(xp.astype(is_used, xp.int64)) * is_used
        narrow = replace(self.take_columns(xp.nonzero(is_used)[0]), offset=None)._after_zeros()
        return [xp.take(summary, places) for summary in summarise(narrow.written_out())]


class Transposed(NamedTuple):
    """Xᵀ, for multiplying a dense array or X itself."""

    matrix: SparseMatrix

    def __matmul__(self, other: Any) -> Array:
        return self.matrix.gram() if other is self.matrix else self.matrix.transposed_times(other)


def lowered(xp: Namespace, start: Array, places: Array, values: Array) -> Array:
    """For each entry of `start`, the least of it and the values that have its place."""
    if not xp.on_gpu or values.dtype != xp.float64:
        xp.minimum.at(least := start.copy(), places, values)
        return least
    # CuPy's `minimum.at` rounds float64 to float32, so it gets integers in the same order.
    sign = xp.uint64(1 << 63)
    least, keys = (
        xp.where(xp.signbit(x), ~x.view(xp.uint64), x.view(xp.uint64) | sign)
        for x in (start, values)
    )
    xp.minimum.at(least, places, keys)
    return xp.where(least < sign, ~least, least ^ sign).view(xp.float64)
