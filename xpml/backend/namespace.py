"""The Array API namespace of one device, with portable defaults for what the standard lacks."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from typing import Any, TypeAlias, TypeVar

import array_api_compat
import numpy as np

Array: TypeAlias = Any
DType: TypeAlias = Any
Item = TypeVar("Item")
Result = TypeVar("Result")

NO_CONTEXT = nullcontext()
_CREATION_FUNCTIONS = {"arange", "asarray", "empty", "eye", "full", "ones", "zeros"}


class Namespace:
    """A standard namespace whose new arrays land on one device.

    Standard names (`xp.exp`, `xp.linalg.eigh`) pass through to the array library. The methods are
    xpml's additions; a subclass replaces them, or a standard name, by a faster equivalent.
    """

    on_gpu = False
    #: Whether thousands of small linear systems are solved faster than they are iterated on.
    batches_solves = False
    cache_bytes = 4 << 20
    #: The values that it gets through in the time of one call, as a multiple of NumPy's.
    work_per_call = 1
    #: Over less than this, a few passes are quicker than the calls of a fit to a sample.
    least_sampled_bytes = 0

    def __init__(self, library: Any, device: Any) -> None:
        self.library = library
        self.device = device
        floats = library.__array_namespace_info__().dtypes(device=device, kind="real floating")
        #: The float for summaries and solver state: float64 where the device has it.
        self.double: DType = floats.get("float64", library.float32)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.library, name)
        if name in _CREATION_FUNCTIONS:
            found = partial(found, device=self.device)
        setattr(self, name, found)
        return found

    # Transfer

    def to_host(self, x: Array) -> Array:
        """One of this device's arrays as a NumPy array."""
        if self.isdtype(x.dtype, "real floating") and self.finfo(x.dtype).bits < 32:
            x = self.astype(x, self.float32)  # NumPy has no bfloat16.
        return np.from_dlpack(x, device="cpu")

    def from_host(self, x: Array) -> Array:
        """A NumPy array on this device."""
        if x.dtype.kind == "f" and x.itemsize != 4:
            return self.asarray(np.array(x, np.float64), dtype=self.double)
        return self.asarray(np.array(x, x.dtype.newbyteorder("=")))

    def begin_upload(self, x: Array) -> Callable[[], Array]:
        """Start `from_host`. The result waits for it, so other work can be done meanwhile."""
        return partial(self.from_host, x)

    def streamed(self, parts: Iterable[Array]) -> Iterator[Array]:
        """NumPy arrays on this device, each of them copied while the last is worked on."""
        uploads = map(self.begin_upload, parts)
        arriving = next(uploads, None)
        while arriving:
            arrived = arriving()
            arriving = next(uploads, None)
            yield arrived

    def has_room_for(self, nbytes: int) -> bool:
        """Whether so much data can be kept on the device, leaving space to work."""
        return True

    def total_memory(self) -> float:
        """The device's memory in bytes."""
        if not hasattr(os, "sysconf"):
            return 2.0**40
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def require_memory(self, nbytes: float, what: str, alternative: str) -> None:
        """Refuse a request that could never fit."""
        if nbytes > 1 << 28 and nbytes > self.total_memory():
            raise ValueError(
                f"{what} would need {nbytes / 2**30:,.3g} GiB of memory, but there are "
                f"{self.total_memory() / 2**30:,.3g}: {alternative}."
            )

    def floats(self, vector: Array) -> list[float]:
        """A short vector as Python numbers. A GPU stalls here, so inner loops do without."""
        return self.to_host(vector).tolist()

    def scalars(self, *values: Array) -> list[float]:
        """Arrays without axes as Python numbers, for the price of one stall."""
        return [float(value) for value in values]

    # Running blocks

    def active(self) -> AbstractContextManager[Any]:
        """The context to compute in. Overflow and NaN are found from results, not by warnings."""
        return np.errstate(all="ignore")

    def parallel(self, nbytes: int) -> AbstractContextManager[Any]:
        """Reserve the processor's cores for `each`, if a job of this size gains from them."""
        return NO_CONTEXT

    def threaded_products(self) -> AbstractContextManager[Any]:
        """Inside `parallel`, give the cores back to the matrix products, for sequential work."""
        return NO_CONTEXT

    def each(
        self, task: Callable[[Item], Result], items: Sequence[Item], at_once: int = 64
    ) -> Iterator[Result]:
        """`task(item)` for all items, in order, up to `at_once` together where that helps."""
        return map(task, items)

    def block_rows(self, n_rows: int, row_bytes: int, scratch_bytes: int, at_least: int) -> int:
        """How many rows make a block, given each row's own size and that of its temporaries."""
        count = math.ceil(n_rows / max(self.cache_bytes // (row_bytes + scratch_bytes), at_least))
        if count > 2:
            count += -count % (2 if count < 8 else 4)  # So that threads finish together.
        return math.ceil(n_rows / count)

    def fuse(self, formula: Callable[..., Result]) -> Callable[..., Result]:
        """An elementwise `formula(xp, *operands)` as one operation on the operands."""
        return partial(formula, self)

    def replay(self, step: Callable[..., Array]) -> Callable[..., Array]:
        """`step(*arrays)`, prepared for very many calls. A GPU records it once for each shape.

        So it must do the same on every call: read nothing back to the host, take changing numbers
        as arrays, update state in place, and multiply by `xp.matmul` or `xp.matmul_into`, never
        `@`, on contiguous matrices; and not `concat`. Its result lasts only until the next call.
        """
        return step

    # Additions to the standard

    def matmul_into(self, out: Array, a: Array, b: Array) -> None:
        """Write `a @ b` into the contiguous matrix `out`."""
        out[...] = self.matmul(a, b)

    def gram(self, A: Array) -> Array:
        """AᵀA."""
        return self.matmul(A.T, A)

    def sum_into(self, out: Array, x: Array) -> None:
        """Write the column sums of `x` into the vector `out`."""
        out[...] = self.sum(x, axis=0)

    def cast(self, x: Array, dtype: DType) -> Array:
        """`x` as `dtype`, without a copy if it already is."""
        return x if x.dtype == dtype else self.astype(x, dtype)

    def eps(self, dtype: DType) -> float:
        """The spacing of floats at 1."""
        return 2.0**-23 if dtype == self.float32 else 2.0**-52

    def itemsize(self, dtype: DType) -> int:
        """The bytes in one float."""
        return 4 if dtype == self.float32 else 8

    def slices_freely(self, X: Array) -> bool:
        """Whether products can use a block of X's rows without copying it."""
        return True

    def as_operand(self, X: Array, dtype: DType) -> Array:
        """A block of stored rows as `dtype`, in a layout that products are quick on."""
        return self.cast(X, dtype)

    def contiguous(self, x: Array) -> Array:
        """The vector `x` in one stretch of memory, which makes several passes over it quicker."""
        return self.asarray(x, copy=True)

    def all_finite(self, x: Array) -> bool:
        """Whether `x` holds neither NaN nor infinity."""
        return bool(self.all(self.isfinite(x)))

    def subtract_as(self, X: Array, shift: Array, dtype: DType) -> Array:
        """`X - shift` as `dtype`. X may be stored in a wider type, whose digits are kept."""
        exact = dtype if X.dtype == dtype else self.double
        return self.cast(self.cast(X, exact) - self.cast(shift, exact), dtype)

    def squared_lengths(self, X: Array, upper: Array, offset: Array) -> Array:
        """‖x @ upper − offset‖² for each row x, where `upper` is upper triangular."""
        Z = self.matmul(X, upper) - offset
        return self.sum(Z * Z, axis=1)

    def one_hot(self, codes: Array, count: int, dtype: DType) -> Array:
        """A row for each code, with 1 in that column and 0 in the other `count - 1`."""
        return self.astype(codes[:, None] == self.arange(count, dtype=codes.dtype), dtype)

    def bincount(self, codes: Array, weights: Array | None, count: int) -> Array:
        """The total weight of each code in `range(count)`."""
        on_host = None if weights is None else self.to_host(weights)
        return self.from_host(np.bincount(self.to_host(codes), on_host, count).astype(float))

    def indicators(self, codes: Array, count: int, dtype: DType) -> "Indicators":
        """The matrix of `count` columns in which each row has a 1 for each of its `codes`."""
        return Indicators(self, codes, count)

    def runs(self, counts: Array, total: int | None = None) -> Array:
        """Each index i, `counts[i]` times over. Their `total`, if it is known, spares a stall."""
        ends = self.cumulative_sum(counts, include_initial=True)
        return self.searchsorted(ends[1:], self.arange(total or int(ends[-1])), side="right")

    def put(self, out: Array, index: tuple[Array, ...], values: Array | float) -> None:
        """`out[index] = values` for integer arrays, which the standard does not have."""
        on_host = np.array(self.to_host(out))
        values = values if isinstance(values, float) else self.to_host(values)
        on_host[tuple(map(self.to_host, index))] = values
        out[...] = self.from_host(on_host)

    def diag(self, vector: Array) -> Array:
        """The square matrix with `vector` on its diagonal."""
        return self.eye(vector.shape[0], dtype=vector.dtype) * vector

    def add_diagonal(self, A: Array, values: Array | float) -> Array:
        """The square matrix A, after adding `values` to its diagonal in place."""
        A += self.eye(A.shape[0], dtype=A.dtype) * values
        return A

    def qr_triangle(self, A: Array) -> Array:
        """The R of A's reduced QR decomposition."""
        return self.linalg.qr(A)[1]

    def cholesky(self, A: Array) -> Array | None:
        """The lower L with A = LLᵀ, or `None` if the symmetric A is not positive definite."""
        try:
            return self.linalg.cholesky(A)
        except self._bad_matrix_error():
            return None

    def solution(self, A: Array, B: Array) -> Array | None:
        """A⁻¹B for a matrix B. For a singular A it is `None` or nonsense, so check it."""
        try:
            return self.linalg.solve(A, B)
        except self._bad_matrix_error():
            return None

    def _bad_matrix_error(self) -> type[Exception]:
        """The standard names none. Any wider class would hide the failures of a device."""
        return getattr(self.linalg, "LinAlgError", np.linalg.LinAlgError)

    def invert_triangle(self, L: Array) -> Array:
        """The inverse of a lower triangular matrix."""
        # On an upper triangle, elimination swaps no rows, so tiny entries keep their digits.
        return self.linalg.inv(L.T).T


class Indicators:
    """The products of a matrix of ones and zeros, on NumPy or CuPy, from where its ones are."""

    def __init__(self, xp: Namespace, codes: Array, count: int) -> None:
        self._xp, self._codes, self._count = xp, codes, count

    def times(self, dense: Array) -> Array:
        product = self._xp.zeros((self._codes.shape[0], dense.shape[1]), dtype=dense.dtype)
        for column in self._codes.T:
            product += dense.take(column, axis=0)
        return product

    def transposed_times(self, dense: Array) -> Array:
        xp, k = self._xp, dense.shape[1]
        # In float64, as a level's rows are added one by one. NumPy adds quickly only to a vector.
        product, values = xp.zeros(self._count * k), xp.cast(dense, xp.double).ravel()
        for column in self._codes.T:
            places = column if k == 1 else (column[:, None] * xp.int64(k) + xp.arange(k)).ravel()
            xp.add.at(product, places, values)
        return xp.cast(product.reshape(self._count, k), dense.dtype)


def elementwise(formula: Callable[..., Result]) -> Callable[..., Result]:
    """Mark `formula(xp, *operands)` as elementwise, so that a GPU runs it as one kernel.

    It may use arithmetic, broadcasting, `where`, `maximum` and the other elementwise functions,
    and return several arrays. It may not read shapes or values.
    """

    @wraps(formula)
    def fused(xp: Namespace, *operands: Any) -> Result:
        return xp.fuse(formula)(*operands)

    return fused


def portable_namespace(x: Array) -> Namespace:
    """The untuned namespace for an array of any standard library."""
    return Namespace(array_api_compat.array_namespace(x), array_api_compat.device(x))
