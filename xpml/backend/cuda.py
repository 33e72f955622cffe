"""CuPy: large blocks, fused formulas and quick column reductions.

Importing this module imports CuPy, so it is only imported once a GPU is wanted.
"""

import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import array_api_compat.cupy
import cupy
import cupyx

from xpml import speed
from xpml.backend import graphs, uploads
from xpml.backend.namespace import Array, DType, Namespace, Result

_OUT_OF_MEMORY = (
    "The GPU ran out of memory ({}). Free other arrays on it; or leave X on the host and pass "
    "backend='cupy', which streams it; or use dtype='float32', a smaller model or backend='numpy'."
)


@cupy.fuse()  # type: ignore[untyped-decorator]
def _squared_distances(Z: Array, point: Array) -> Array:
    gap = Z - point
    return cupy.sum(gap * gap, axis=1)


class CudaNamespace(Namespace):
    """CuPy on one device."""

    on_gpu = True
    batches_solves = True
    least_sampled_bytes = 2 << 30  # An H100 reads that ten times in the time of 500 launches.
    work_per_call = 128  # A launch takes ten NumPy calls' time, at over ten times the bandwidth.

    def __init__(self, device_id: int) -> None:
        super().__init__(array_api_compat.cupy, cupy.cuda.Device(device_id))
        self._kernels: dict[Callable[..., Any], Callable[..., Any]] = {}
        # Everything runs inside `active`, so these can skip the wrappers that switch device.
        for name in ("arange", "asarray", "empty", "eye", "full", "ones", "zeros"):
            setattr(self, name, getattr(cupy, name))

    def __reduce__(self) -> tuple[Any, ...]:
        return current_namespace, ()  # A Dask worker uses its own device.

    @contextmanager
    def active(self) -> Iterator[None]:
        # A fresh Device object, because one that is shared keeps a stack that threads would mix.
        with cupy.cuda.Device(self.device.id), super().active():
            try:
                yield
            except MemoryError as error:
                traceback.clear_frames(error.__traceback__)  # They hold the failed work's arrays.
                cupy.get_default_memory_pool().free_all_blocks()
                if not isinstance(error, cupy.cuda.memory.OutOfMemoryError):
                    raise  # The host's, or ours from a context further in.
                raise MemoryError(_OUT_OF_MEMORY.format(str(error).rstrip("."))) from error

    def to_host(self, x: Array) -> Array:
        return x.get(order="A")

    def from_host(self, x: Array) -> Array:
        if x.nbytes >= 2 * speed.STAGING_BYTES:
            return self.begin_upload(x)()
        with self.active():
            return cupy.asarray(uploads.in_device_dtype(x))

    def scalars(self, *values: Array) -> list[float]:
        return self.floats(cupy.stack(values))

    def begin_upload(self, x: Array) -> Callable[[], Array]:
        return uploads.begin(x, self.active)

    def total_memory(self) -> float:
        return self.device.mem_info[1]

    def _free_bytes(self) -> int:
        with self.active():
            pool = cupy.get_default_memory_pool()
            free = self.device.mem_info[0] + pool.free_bytes()
            return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def has_room_for(self, nbytes: int) -> bool:
        return nbytes < 0.45 * self._free_bytes()

    def block_rows(self, n_rows: int, row_bytes: int, scratch_bytes: int, at_least: int) -> int:
        # As few blocks as keep the temporaries to about a fifth of the data, or to what is free.
        budget = min(max(n_rows * row_bytes // 5, 128 << 20), 2 << 30)
        if n_rows * scratch_bytes > 4 << 20:
            # A power of two, so that the cut does not change with every small allocation.
            budget = min(budget, 1 << (self._free_bytes() // 8).bit_length())
        count = math.ceil(n_rows / max(budget // max(scratch_bytes, 1), at_least))
        return math.ceil(n_rows / count)

    def fuse(self, formula: Callable[..., Result]) -> Callable[..., Result]:
        if formula not in self._kernels:
            kernel = cupy.fuse(kernel_name=formula.__name__)(partial(formula, self))
            self._kernels[formula] = kernel
        return self._kernels[formula]

    def replay(self, step: Callable[..., Array]) -> Callable[..., Array]:
        return graphs.Replay(step) if graphs.is_available() else step

    def matmul(self, a: Array, b: Array) -> Array:
        if not graphs.is_recording():
            return a @ b
        out = cupy.empty((a.shape[0], b.shape[1]), a.dtype)
        graphs.gemm(out, a, b)
        return out

    def matmul_into(self, out: Array, a: Array, b: Array) -> None:
        if graphs.is_recording():
            graphs.gemm(out, a, b)
        elif isinstance(a, cupy.ndarray):
            cupy.matmul(a, b, out=out)
        else:
            out[...] = a @ b

    def sum_into(self, out: Array, x: Array) -> None:
        if x.shape[0] < speed.GPU_TALL_ROWS:
            x.sum(0, out=out)
        else:
            super().sum_into(out, x)

    def slices_freely(self, X: Array) -> bool:
        return bool(X.flags.c_contiguous)

    def sum(self, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        if (
            axis != 0
            or x.ndim != 2
            or x.shape[0] < speed.GPU_TALL_ROWS
            or x.dtype.kind != "f"
            or graphs.is_recording()
        ):
            return x.sum(axis, keepdims=keepdims)
        total = cupy.ones(x.shape[0], x.dtype) @ x
        return total[None, :] if keepdims else total

    def max(self, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        return _reduce(cupy.max, x, axis, keepdims)

    def min(self, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        return _reduce(cupy.min, x, axis, keepdims)

    def vecdot(self, a: Array, b: Array) -> Array:
        return (a * b).sum(-1)

    def subtract_as(self, X: Array, shift: Array, dtype: DType) -> Array:
        if X.dtype != dtype:
            return cupy.subtract(X, shift, out=cupy.empty_like(X, dtype), casting="unsafe")
        shift = shift.astype(dtype)
        is_in_pairs = X.flags.c_contiguous and X.shape[1] % 2 == 0 and X.data.ptr % 8 == 0
        if is_in_pairs and dtype == cupy.float32:
            # A kernel's time goes by its count of elements, so take two floats as one number.
            return (X.view(cupy.complex64) - shift.view(cupy.complex64)).view(dtype)
        return X - shift

    def squared_lengths(self, X: Array, upper: Array, offset: Array) -> Array:
        return _squared_distances(X @ upper, offset)

    def bincount(self, codes: Array, weights: Array | None, count: int) -> Array:
        # CuPy's own waits twice to check the codes, and CUB takes 2 kB of scratch for each bin.
        if count == 2:
            ones = codes.astype(self.double)
            both = cupy.stack([1 - ones, ones])
            return both.sum(1) if weights is None else both @ weights
        if count <= speed.GPU_FEW_BINS:
            return cupy.bincount(codes, weights, count).astype(self.double)
        totals = cupy.zeros(count)
        cupy.add.at(totals, codes, 1.0 if weights is None else weights)
        return totals

    def put(self, out: Array, index: tuple[Array, ...], values: Array | float) -> None:
        out[index] = values

    def qr_triangle(self, A: Array) -> Array:
        return cupy.linalg.qr(A, mode="r")

    def csr(self, values: Array, columns: Array, starts: Array, shape: tuple[int, int]) -> Any:
        """CuPy's sparse matrix on these arrays."""
        from cupyx.scipy.sparse import csr_matrix

        matrix = csr_matrix((values, columns, starts), shape)
        matrix.has_canonical_format = True  # Or CuPy checks, and waits for the answer.
        return matrix

    def add_diagonal(self, A: Array, values: Array | float) -> Array:
        diagonal = A.diagonal()
        diagonal += values
        return A

    def cholesky(self, A: Array) -> Array | None:
        with cupyx.errstate(linalg="raise"):  # Otherwise a failed factorisation returns garbage.
            return super().cholesky(A)


def _reduce(reduction: Callable[..., Array], x: Array, axis: int | None, keepdims: bool) -> Array:
    """CuPy reduces a tall matrix's columns on few threads; folding it wide first uses them all."""
    if axis == 0 and x.ndim == 2 and x.shape[0] >= speed.GPU_TALL_ROWS and x.flags.c_contiguous:
        head = x.shape[0] // speed.GPU_FOLD_ROWS * speed.GPU_FOLD_ROWS
        folded = reduction(x[:head].reshape(-1, speed.GPU_FOLD_ROWS * x.shape[1]), axis=0)
        x = cupy.concatenate([folded.reshape(speed.GPU_FOLD_ROWS, -1), x[head:]])
    return reduction(x, axis=axis, keepdims=keepdims)


@cache
def cuda_namespace(device_id: int) -> CudaNamespace:
    """The one namespace of a device, so that its kernels are compiled once."""
    return CudaNamespace(device_id)


def current_namespace() -> CudaNamespace:
    """The namespace of this thread's current device."""
    return cuda_namespace(cupy.cuda.runtime.getDevice())
