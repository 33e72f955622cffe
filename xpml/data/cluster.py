"""The Dask cluster that computes an array: its memory, and its means to send CuPy arrays."""

import importlib
import math
import sys
import weakref
from contextlib import suppress
from typing import Any

from xpml.backend import Array, Namespace

_prepared: weakref.WeakSet[Any] = weakref.WeakSet()


def client_of(X: Array) -> Any:
    """The client of the cluster that would compute X, or `None` under any other scheduler."""
    from dask.base import get_scheduler

    client = getattr(get_scheduler(collections=[X]), "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


def memory(client: Any, xp: Namespace) -> float:
    """The bytes of `xp`'s arrays that the workers hold, if each takes an equal share."""
    if xp.on_gpu:
        limits = list(client.run(xp.total_memory).values())
    else:
        workers = client.scheduler_info()["workers"].values()
        limits = [worker["memory_limit"] or math.inf for worker in workers]
    return min(limits, default=0) * len(client.nthreads())


def allow_cupy(X: Array) -> None:
    """Let X's cluster send CuPy arrays. Even NumPy chunks give those, if fitted on a GPU."""
    if "cupy" not in sys.modules or (client := client_of(X)) is None or client in _prepared:
        return
    _pickle_cupy()
    client.register_worker_callbacks(_pickle_cupy)  # Also on workers that join or restart later.
    _prepared.add(client)


def _pickle_cupy() -> None:
    """Dask's serialiser for CuPy needs rmm or numba, and hangs without. Pickle serves instead."""
    from distributed.protocol import dask_deserialize, dask_serialize

    def load_serialiser() -> None:
        with suppress(ImportError):
            importlib.import_module("distributed.protocol.cupy")

    for dispatch in (dask_serialize, dask_deserialize):
        dispatch.register_lazy("cupy", load_serialiser)
