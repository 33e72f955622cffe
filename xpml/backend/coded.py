"""A table's rows as numbers and level codes, which stand for one column a level."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from xpml.backend.csr import CsrMatrix
from xpml.backend.namespace import Array
from xpml.backend.sparse import Entries, SparseMatrix


@dataclass(frozen=True, eq=False)
class CodedMatrix(SparseMatrix):
    """The dense columns `values`, and then a column for each of the levels of some categories.

    A row stores `marks[c]` in the column of each level c among its `codes`. The code after the last
    level's stands for none. Marks are 1 until the columns are scaled.
    """

    codes: Array  # (rows, categories), in int32.
    marks: Array  # (levels,)
    categories: Array  # (levels,) The category of each, rising.

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.n_numbers + self.marks.shape[0]

    @property
    def n_numbers(self) -> int:
        return self.values.shape[1]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.codes.nbytes

    @property
    def n_stored(self) -> int:
        return self.values.size + self.codes.size

    @property
    def _n_codes(self) -> int:
        return self.marks.shape[0] + 1

    @cached_property
    def _indicators(self) -> Any:
        return self.xp.indicators(self.codes, self._n_codes, self.dtype)

    def compressed(self) -> CsrMatrix:
        """The same stored rows in the CSR format."""
        xp, (m, d) = self.xp, self.values.shape
        width, n = d + self.codes.shape[1], self.shape[1]
        kind = xp.int32 if m * width < 2**31 else xp.int64
        columns, values = xp.empty((m, width), dtype=kind), xp.empty((m, width), dtype=self.dtype)
        columns[:, :d], columns[:, d:] = xp.arange(d), self.codes + d
        marks = xp.concat([self.marks, xp.zeros(1, dtype=self.dtype)])
        values[:, :d], values[:, d:] = self.values, marks[self.codes]
        if xp.all(is_stored := columns < n):
            starts = xp.arange(m + 1, dtype=kind) * width
            return CsrMatrix(xp, values.ravel(), columns.ravel(), starts, n)
        starts = xp.cumulative_sum(xp.sum(is_stored, axis=1), dtype=kind, include_initial=True)
        return CsrMatrix(xp, values[is_stored], columns[is_stored], starts, n)

    def entries(self) -> Entries:
        return self.compressed().entries()

    def count_stored(self) -> Array:
        xp = self.xp
        by_level = xp.bincount(xp.reshape(self.codes, (-1,)), None, self._n_codes)[:-1]
        return xp.concat([xp.full(self.n_numbers, float(self.shape[0])), by_level])

    def take_columns(self, numbers: Array) -> Self:
        xp, d = self.xp, self.n_numbers
        split = int(xp.count_nonzero(numbers < d))
        levels = numbers[split:] - d
        recoded = xp.full(self._n_codes, levels.shape[0], dtype=xp.int32)
        recoded[levels] = xp.arange(levels.shape[0], dtype=xp.int32)
        values, codes = self.values[:, numbers[:split]], recoded[self.codes]
        return type(self)(xp, values, codes, self.marks[levels], self.categories[levels])

    def _rows(self, which: slice | Array) -> Self:
        return replace(self, values=self.values[which, :], codes=self.codes[which, :])

    def _changed(self, change: Callable[..., Array], *by_column: Array) -> Self:
        values = change(self.values, *(vector[: self.n_numbers] for vector in by_column))
        marks = change(self.marks, *(vector[self.n_numbers :] for vector in by_column))
        return replace(self, values=values, marks=marks)

    def _cancels(self) -> Array:
        return self.xp.arange(self.shape[1]) < self.n_numbers

    def _after_zeros(self) -> Self:
        zeros = self.xp.zeros((self.shape[0], 1), dtype=self.dtype)
        return replace(self, values=self.xp.concat([zeros, self.values], axis=1))

    def _times(self, dense: Array) -> Array:
        xp, d = self.xp, self.n_numbers
        by_code = xp.zeros((self._n_codes, dense.shape[1]), dtype=xp.result_type(dense, self.marks))
        by_code[:-1, :] = dense[d:, :] * self.marks[:, None]
        product = self._indicators.times(by_code)
        product += self.values @ dense[:d, :]
        return product

    def _transposed_times(self, dense: Array) -> Array:
        by_level = self._indicators.transposed_times(dense)[:-1, :] * self.marks[:, None]
        return self.xp.concat([self.xp.matmul(self.values.T, dense), by_level])

    def _gram(self, weight: Array) -> Array:
        xp, d, size = self.xp, self.n_numbers, self._n_codes
        squares, codes = xp.cast(weight * weight, xp.double), self.codes
        # How often each two levels meet. Codes rise along a row, so this is a triangle.
        meetings = xp.zeros(size * size, dtype=xp.double)
        for j in range(codes.shape[1]):
            pairs = xp.astype(codes[:, j : j + 1], xp.int64) * size + codes[:, j:]
            counts = xp.broadcast_to(squares, pairs.shape)
            xp.add.at(meetings, xp.reshape(pairs, (-1,)), xp.reshape(counts, (-1,)))
        triangle = xp.reshape(meetings, (size, size))[:-1, :-1] * self.marks * self.marks[:, None]
        gram = xp.empty((self.shape[1],) * 2, dtype=self.dtype)
        gram[d:, d:] = triangle + xp.triu(triangle, k=1).T
        gram[:, :d] = self._transposed_times(self.values * (weight * weight))
        gram[:d, d:] = gram[d:, :d].T
        return gram

    def _dense(self) -> Array:
        xp, (m, n), d = self.xp, self.shape, self.n_numbers
        rows = xp.zeros((m, n), dtype=self.dtype)
        rows[:, :d] = self.values
        numbers, categories = xp.nonzero(self.codes < n - d)
        codes = self.codes[numbers, categories]
        rows[numbers, d + codes] = self.marks[codes]
        return rows
