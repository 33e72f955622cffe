"""Recording a step of many small kernels as a CUDA graph, which launches at the cost of one."""

import threading
from collections.abc import Callable
from typing import Any

import cupy

from xpml.backend import cublas
from xpml.backend.namespace import Array

_WORKSPACE_BYTES = 32 << 20
_local = threading.local()


def recorder() -> cublas.Handle | None:
    """The handle to multiply with, if this thread is in a step that is being recorded."""
    return getattr(_local, "recorder", None)


class Replay:
    """Records `step` when arrays of some shape come a second time, and replays it from then on."""

    def __init__(self, step: Callable[..., Array]) -> None:
        self._step = step
        # A pool of its own keeps the graphs' temporaries from being lent to anyone else.
        self._pool = cupy.cuda.MemoryPool()
        self._workspace = cupy.empty(_WORKSPACE_BYTES, cupy.uint8)
        self._seen: set[tuple[Any, ...]] = set()
        self._graphs: dict[tuple[Any, ...], tuple[Any, list[Array], Array]] = {}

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
        recorder = cublas.handle(for_recording=True)
        recorder.library.set_workspace(recorder.pointer, self._workspace.data.ptr, _WORKSPACE_BYTES)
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
