"""Copying host arrays to a GPU in the background, through pinned buffers on several threads.

That is some five times quicker than `cupy.asarray`, and runs beside the kernels of other work.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import cupy
import cupyx
import numpy as np

from xpml import speed
from xpml.backend import threads
from xpml.backend.namespace import Array


def in_device_dtype(x: Array) -> Array:
    """`x` in the native byte order, and no wider than float64."""
    if x.dtype.isnative and x.itemsize <= 8:
        return x
    return x.astype(np.float64 if x.itemsize > 8 else x.dtype.newbyteorder("="))


def begin(x: Array, on_device: Callable[[], AbstractContextManager[Any]]) -> Callable[[], Array]:
    """Start copying `x`. The result waits for the copy and returns it, in C order."""
    is_turned = x.ndim == 2 and x.strides[0] == x.itemsize < x.strides[1]
    host = in_device_dtype(x.T if is_turned else x)
    with on_device():
        out = cupy.empty(host.shape, host.dtype)
        # The pool may have lent `out` to kernels that are still queued; later ones need not wait.
        is_free = cupy.cuda.get_current_stream().record()
    pieces = _pieces(host)
    workers = min(speed.UPLOAD_THREADS, threads.thread_count(), len(pieces))

    def copy_share(worker: int) -> None:
        with on_device():
            stream = cupy.cuda.Stream(non_blocking=True)
            stream.wait_event(is_free)
            staging = cupyx.empty_pinned(host[pieces[0]].size, host.dtype)
            for piece in pieces[worker::workers]:
                staged = staging[: host[piece].size].reshape(host[piece].shape)
                staged[...] = host[piece]
                out[piece].set(staged, stream=stream)
                stream.synchronize()

    wait = threads.in_background(copy_share, workers)

    def finish() -> Array:
        wait()
        with on_device():
            return cupy.ascontiguousarray(out.T) if is_turned else out

    return finish


def _pieces(host: Array) -> list[Any]:
    """Indices of parts that fit a staging buffer and are contiguous in a C-ordered copy."""
    rows = speed.STAGING_BYTES // host[:1].nbytes
    if rows:
        return [slice(start, start + rows) for start in range(0, len(host), rows)]
    size = max(speed.STAGING_BYTES // host[0, :1].nbytes, 1)
    starts = range(0, host.shape[1], size)
    return [(row, slice(start, start + size)) for row in range(len(host)) for start in starts]
