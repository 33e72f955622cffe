"""Recording a step of many small kernels as a CUDA graph, which launches at the cost of one."""

import importlib.util
import threading
import weakref
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import cupy
import numpy as np

from xpml.backend.namespace import Array

_WORKSPACE_BYTES = 32 << 20  # cuBLAS may not allocate while a graph is being recorded.
_local = threading.local()


@cache
def is_available() -> bool:
    """CuPy's own matrix product refuses to be recorded, so replay needs nvmath's cuBLAS."""
    return importlib.util.find_spec("nvmath") is not None


def is_recording() -> bool:
    """Whether this thread is inside a step that is being prepared for replay."""
    return getattr(_local, "recorder", None) is not None


def gemm(out: Array, a: Array, b: Array) -> None:
    """`out[...] = a @ b` during a recording. All three are contiguous, and `out` in C order."""
    blas, handle = _local.recorder.blas, _local.recorder.handle
    (op_a, lead_a), (op_b, lead_b) = _layout(a), _layout(b)
    one_zero = np.array([1, 0], out.dtype)
    one, zero = one_zero.ctypes.data, one_zero.ctypes.data + out.itemsize
    multiply = blas.sgemm if out.dtype == cupy.float32 else blas.dgemm
    (m, k), n = a.shape, b.shape[1]
    # cuBLAS is column-major, so it is asked for the transposed product.
    operands = b.data.ptr, lead_b, a.data.ptr, lead_a
    multiply(handle, op_b, op_a, n, m, k, one, *operands, zero, out.data.ptr, n)


def _layout(matrix: Array) -> tuple[int, int]:
    if matrix.flags.c_contiguous:
        return 0, matrix.shape[1]
    if matrix.flags.f_contiguous:
        return 1, matrix.shape[0]
    raise ValueError("A replayed product needs contiguous operands.")


class _Recorder:
    """A stream that may be captured, and a cuBLAS handle on it. Both are slow to make."""

    def __init__(self) -> None:
        from nvmath.bindings import cublas

        self.blas, self.handle = cublas, cublas.create()
        self.stream = cupy.cuda.Stream(non_blocking=True)
        cublas.set_stream(self.handle, self.stream.ptr)
        weakref.finalize(self, cublas.destroy, self.handle).atexit = False


def _recorder() -> _Recorder:
    by_device, device = vars(_local).setdefault("by_device", {}), cupy.cuda.runtime.getDevice()
    if device not in by_device:
        by_device[device] = _Recorder()
    return by_device[device]


def _keeping_pool() -> Any:
    """A pool that borrows from the usual allocator, and returns nothing for as long as it lives.

    A graph goes on using its temporaries' addresses, which no one else may get. A plain pool would
    free them under pressure, and could not use what the default pool has cached.
    """
    allocate, stream, kept = cupy.cuda.get_allocator(), cupy.cuda.get_current_stream(), []

    def borrow(size: int) -> Any:
        with stream:  # Cached blocks belong to a stream, and the graphs are launched on this one.
            kept.append(allocate(size))
        # Only `kept` owns it, as a pool that dies does not let go of all its blocks.
        borrowed = cupy.cuda.UnownedMemory(kept[-1].ptr, size, None, kept[-1].device_id)
        return cupy.cuda.MemoryPointer(borrowed, 0)

    return cupy.cuda.MemoryPool(borrow)


class Replay:
    """Records `step` when arrays of some shape come a second time, and replays it from then on."""

    def __init__(self, step: Callable[..., Array]) -> None:
        self._step = step
        self._pool = _keeping_pool()
        self._seen: set[tuple[Any, ...]] = set()
        self._graphs: dict[tuple[Any, ...], tuple[Any, list[Array], Array]] = {}

    @cached_property
    def _workspace(self) -> Array:
        return cupy.empty(_WORKSPACE_BYTES, cupy.uint8)

    def __call__(self, *arrays: Array) -> Array:
        shapes = tuple(array.shape for array in arrays)
        if shapes not in self._seen:
            self._seen.add(shapes)
            return self._step(*arrays)
        if shapes not in self._graphs:
            return self._record(shapes, [cupy.array(array, order="C") for array in arrays])
        graph, inputs, result = self._graphs[shapes]
        for slot, array in zip(inputs, arrays, strict=True):
            slot[...] = array
        graph.launch()
        return result

    def _record(self, shapes: tuple[Any, ...], inputs: list[Array]) -> Array:
        recorder = _recorder()
        recorder.blas.set_workspace(recorder.handle, self._workspace.data.ptr, _WORKSPACE_BYTES)
        cupy.cuda.get_current_stream().synchronize()
        try:
            _local.recorder = recorder
            with recorder.stream, cupy.cuda.using_allocator(self._pool.malloc):
                first = self._step(*inputs)  # The real call, which also fills the pool.
                recorder.stream.synchronize()
                recorder.stream.begin_capture()
                try:
                    result = self._step(*inputs)
                finally:
                    graph = recorder.stream.end_capture()
        finally:
            _local.recorder = None
        self._graphs[shapes] = graph, inputs, result
        return first.copy()
