"""The matrix products that CuPy cannot record, or would first copy its operands for."""

import importlib.util
import threading
import weakref
from functools import cache

import cupy
import numpy as np

from xpml.backend.namespace import Array

_local = threading.local()


@cache
def is_available() -> bool:
    """Whether nvmath, which the CUDA extras install, is there to reach cuBLAS through."""
    return importlib.util.find_spec("nvmath") is not None


class Handle:
    """cuBLAS on one stream."""

    def __init__(self, stream: cupy.cuda.Stream) -> None:
        from nvmath.bindings import cublas

        self.library, self.pointer, self.stream = cublas, cublas.create(), stream
        cublas.set_stream(self.pointer, stream.ptr)
        weakref.finalize(self, cublas.destroy, self.pointer).atexit = False

    def multiply(self, out: Array, a: Array, b: Array) -> None:
        """`out[...] = a @ b` for matrices or stacks of them, each with one axis in unit steps."""
        (op_a, lead_a), (op_b, lead_b) = _layout(a), _layout(b)
        one_zero = np.array([1, 0], out.dtype)
        one, zero = one_zero.ctypes.data, one_zero.ctypes.data + out.itemsize
        (m, k), n = a.shape[-2:], b.shape[-1]
        # cuBLAS is column-major, so it is asked for the transposed product.
        parts = [[b.data.ptr, lead_b], [a.data.ptr, lead_a], [out.data.ptr, _layout(out)[1]]]
        name, count = "sgemm" if out.dtype == cupy.float32 else "dgemm", []
        if out.ndim == 3:
            name, count = f"{name}_strided_batched", [out.shape[0]]
            for part, stack in zip(parts, (b, a, out), strict=True):
                part.append(stack.strides[0] // stack.itemsize)
        call = getattr(self.library, name)
        call(self.pointer, op_b, op_a, n, m, k, one, *parts[0], *parts[1], zero, *parts[2], *count)


def _layout(matrix: Array) -> tuple[int, int]:
    """Whether it is stored transposed, and the step between its stored rows."""
    (rows, columns), (down, across) = (
        matrix.shape[-2:],
        (s // matrix.itemsize for s in matrix.strides[-2:]),
    )
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return 0, max(down, columns)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return 1, max(across, rows)
    raise ValueError("cuBLAS needs operands that are contiguous along one axis.")


def handle(for_recording: bool = False) -> Handle:
    """This thread's handle on the current stream, or on one of its own that may be captured."""
    handles = vars(_local).setdefault("handles", {})
    key = cupy.cuda.runtime.getDevice(), for_recording
    if key not in handles:
        handles[key] = Handle(cupy.cuda.Stream(non_blocking=True))
    if not for_recording:
        handles[key].library.set_stream(handles[key].pointer, cupy.cuda.get_current_stream().ptr)
    return handles[key]
