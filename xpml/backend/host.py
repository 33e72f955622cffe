"""NumPy: blocks on threads, and the calls that have a faster spelling."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from xpml import speed
from xpml.backend import panels, threads
from xpml.backend.csr import library_product
from xpml.backend.namespace import NO_CONTEXT, Array, DType, Item, Namespace, Result
from xpml.backend.sparse import SparseMatrix

# The ufuncs' own methods, as `np.sum` and the like cost a microsecond more on every call.
_sum: Callable[..., Array] = np.add.reduce
_max: Callable[..., Array] = np.maximum.reduce
_min: Callable[..., Array] = np.minimum.reduce
_any: Callable[..., Array] = partial(np.logical_or.reduce, axis=None)
_all: Callable[..., Array] = partial(np.logical_and.reduce, axis=None)


def _diagonal(x: Array) -> Array:
    return x.diagonal(0, -2, -1)


@cache
def _has_scipy() -> bool:
    return importlib.util.find_spec("scipy") is not None


class HostNamespace(Namespace):
    """NumPy's own namespace, which follows the standard without a wrapper."""

    def __init__(self) -> None:
        super().__init__(np, "cpu")
        # The arrays' own methods skip a few microseconds of dispatch, which add up in small fits.
        self.linalg = SimpleNamespace(**vars(np.linalg) | {"diagonal": _diagonal})
        self.any, self.all = _any, _all
        self.nonzero, self.argmax = np.ndarray.nonzero, np.ndarray.argmax

    def __reduce__(self) -> str:
        return "HOST"  # A Dask worker uses its own.

    def to_host(self, x: Array) -> Array:
        return x

    def from_host(self, x: Array) -> Array:
        return x

    def parallel(self, nbytes: int) -> AbstractContextManager[Any]:
        return threads.one_blas_thread() if nbytes > speed.THREADED_BYTES else NO_CONTEXT

    def threaded_products(self) -> AbstractContextManager[Any]:
        return threads.blas_released()

    def each(
        self, task: Callable[[Item], Result], items: Sequence[Item], at_once: int = 64
    ) -> Iterator[Result]:
        return map(task, items) if len(items) == 1 else threads.in_order(task, items, at_once)

    def matmul(self, a: Array, b: Array) -> Array:
        if not (type(a) is type(b) is np.ndarray) or b.ndim > 2 or a.ndim > 2 or a.size < 4096:
            return a @ b
        if a.ndim == b.ndim == 2 and 1 < b.shape[1] <= speed.SKINNY_COLUMNS:
            # Column-major logits are quicker to reduce across classes, and mostly to compute.
            if a.itemsize == 4 and a.shape[1] >= 2 * speed.SKINNY_COLUMNS and a.flags.c_contiguous:
                return np.asfortranarray(self._product(a, b))
            return self._product(b.T, a.T).T
        return self._product(a, b)

    def matmul_into(self, out: Array, a: Array, b: Array) -> None:
        if type(a) is np.ndarray:
            np.matmul(a, b, out=out)
        else:
            out[...] = a @ b

    def gram(self, A: Array) -> Array:
        if type(A) is np.ndarray and panels.are_quicker(A):
            return panels.gram(A)
        return super().gram(A)

    @staticmethod
    def _product(a: Array, b: Array) -> Array:
        # `@` keeps the GIL when the result is small. `dot` never does, but copies strided input.
        return np.dot(a, b) if a.flags.forc and b.flags.forc and b.shape[0] > 1 else a @ b

    def sum(self, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        if isinstance(x, SparseMatrix):
            return x.sum()
        if x.ndim == 2 and x.size > 512 and x.dtype.kind == "f" and not keepdims:
            if axis == 0 and x.strides[0] > x.strides[1]:
                return self._product(np.ones(x.shape[0], x.dtype), x)
            if axis == 1 and x.strides[0] > x.strides[1]:
                return self._product(x, np.ones(x.shape[1], x.dtype))
        return _sum(x, axis, keepdims=keepdims)

    def max(self, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        return _max(x, axis, keepdims=keepdims)

    def min(self, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        return _min(x, axis, keepdims=keepdims)

    def reshape(self, x: Array, shape: tuple[int, ...]) -> Array:
        return x.reshape(shape)

    def astype(self, x: Array, dtype: DType) -> Array:
        return x.astype(dtype)

    def take(self, x: Array, indices: Array, axis: int = 0) -> Array:
        # `ndarray.take` first copies the whole of an array that is not in C order.
        if isinstance(x, SparseMatrix) or x.flags.c_contiguous:
            return x.take(indices, axis)
        return x[(slice(None),) * axis + (indices,)]

    def slices_freely(self, X: Array) -> bool:
        # BLAS takes neither steps along both axes nor the unaligned arrays that sockets deliver.
        return X.flags.aligned and X.itemsize in X.strides

    def as_operand(self, X: Array, dtype: DType) -> Array:
        is_ready = X.dtype == dtype and (isinstance(X, SparseMatrix) or self.slices_freely(X))
        return X if is_ready else X.astype(dtype)

    def contiguous(self, x: Array) -> Array:
        return np.ascontiguousarray(x)

    def vecdot(self, a: Array, b: Array) -> Array:
        # `np.vecdot` calls BLAS for each row, which is slow for many short ones.
        is_many = a.ndim == b.ndim == 2 and a.shape == b.shape and a.shape[0] > 16 * a.shape[1]
        return np.einsum("ij,ij->i", a, b) if is_many else np.vecdot(a, b)

    def all_finite(self, x: Array) -> bool:
        return bool(np.logical_and.reduce(np.isfinite(x), None))

    def subtract_as(self, X: Array, shift: Array, dtype: DType) -> Array:
        if X.dtype == dtype:
            return X - shift.astype(dtype)
        return np.subtract(X, shift, out=np.empty_like(X, dtype), casting="unsafe")

    def squared_lengths(self, X: Array, upper: Array, offset: Array) -> Array:
        # NumPy has no triangular product, but panels of columns skip most of the zeros.
        n, total = upper.shape[0], np.zeros(X.shape[0], X.dtype)
        width = n if X.shape[0] < 64 else max(32, n // 64 * 8)
        for start in range(0, n, width):
            stop = min(start + width, n)
            Z = upper[:stop, start:stop].T @ X[:, :stop].T
            Z -= offset[start:stop, None]
            total += np.einsum("ji,ji->i", Z, Z)
        return total

    def bincount(self, codes: Array, weights: Array | None, count: int) -> Array:
        totals = np.zeros(count)
        for start in range(0, len(codes), step := max(count, 1 << 18)):  # NumPy copies the codes.
            part = slice(start, start + step)
            totals += np.bincount(codes[part], None if weights is None else weights[part], count)
        return totals

    def one_hot(self, codes: Array, count: int, dtype: DType) -> Array:
        if count > speed.SKINNY_COLUMNS:
            return super().one_hot(codes, count, dtype)
        return (np.arange(count, dtype=codes.dtype)[:, None] == codes).astype(dtype).T

    def diag(self, vector: Array) -> Array:
        square = np.zeros((len(vector), len(vector)), vector.dtype)
        square.flat[:: len(vector) + 1] = vector
        return square

    def add_diagonal(self, A: Array, values: Array | float) -> Array:
        A.flat[:: len(A) + 1] += values
        return A

    def cholesky(self, A: Array) -> Array | None:
        # NumPy's copy into Fortran order takes half the time, unless A is in it already.
        return super().cholesky(A.mT if A.flags.c_contiguous else A)

    def cumulative_min(self, x: Array, axis: int) -> Array:
        """The least value so far along an axis. Only the host has this."""
        return np.minimum.accumulate(x, axis)

    def flip(self, x: Array, axis: int = 0) -> Array:
        return x[(slice(None),) * axis + (slice(None, None, -1),)]

    def argsort(self, x: Array, axis: int = -1, stable: bool = True) -> Array:
        return x.argsort(axis, stable=stable)

    def invert_triangle(self, L: Array) -> Array:
        # NumPy has only the general inverse, which does eight times the work; so go by halves.
        half = L.shape[0] // 2
        if half < 24:
            return super().invert_triangle(L)
        inverse = np.zeros_like(L)
        first = inverse[:half, :half] = self.invert_triangle(L[:half, :half])
        second = inverse[half:, half:] = self.invert_triangle(L[half:, half:])
        inverse[half:, :half] = -second @ (L[half:, :half] @ first)
        return inverse

    def runs(self, counts: Array, total: int | None = None) -> Array:
        return np.repeat(np.arange(len(counts)), counts)

    def put(self, out: Array, index: tuple[Array, ...], values: Array | float) -> None:
        out[index] = values

    def qr_triangle(self, A: Array) -> Array:
        return np.linalg.qr(A, mode="r")

    def indicators(self, codes: Array, count: int, dtype: DType) -> Any:
        if codes.size < speed.SCIPY_CODES or not _has_scipy():
            return super().indicators(codes, count, dtype)
        starts = np.arange(0, codes.size + 1, codes.shape[1], dtype=np.int32)
        ones = self.csr(np.ones(codes.size, dtype), codes.ravel(), starts, (len(codes), count))
        return SimpleNamespace(
            times=partial(library_product, ones),
            transposed_times=lambda dense: library_product(ones.T, dense),
        )

    def csr(self, values: Array, columns: Array, starts: Array, shape: tuple[int, int]) -> Any:
        """SciPy's matrix on these very arrays."""
        from scipy.sparse import csr_array

        # SciPy copies a small view of a large array, but cannot see through a memoryview.
        return csr_array((np.asarray(values.data), np.asarray(columns.data), starts), shape)


HOST = HostNamespace()
