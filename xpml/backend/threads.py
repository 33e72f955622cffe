"""A thread pool that borrows BLAS's cores and always gives them back.

BLAS parallelises tall products badly, so row blocks run on our own threads with BLAS held to one.
The pool is as large as the user allowed BLAS to be.
"""

import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from xpml.backend.namespace import Item, Result

_lock = threading.Lock()
_holders: set[object] = set()
_borrowed: dict[Any, int] = {}  # The user's thread count of each library that we are holding.
_worker = threading.local()


@cache
def blas_libraries() -> list[Any]:
    """threadpoolctl's controllers for the loaded BLAS libraries, which are slow to find."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _limit_is_per_thread(library: Any) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


def thread_count() -> int:
    """The number of threads that the user's BLAS settings allow."""
    with _lock:
        counts = [_borrowed.get(library) or library.num_threads for library in blas_libraries()]
    return min(counts, default=os.cpu_count() or 1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread until the last of any nested or concurrent holders leaves."""
    token = object()
    try:
        with _lock:
            _holders.add(token)
            for library in blas_libraries():
                if library not in _borrowed and not _limit_is_per_thread(library):
                    _borrowed[library] = library.num_threads
                    library.set_num_threads(1)
        yield
    finally:
        with _lock:
            _holders.discard(token)
            if not _holders:
                _give_back()


def _give_back() -> None:
    for library, count in _borrowed.items():
        if library.num_threads == 1:  # Otherwise the user has chosen anew in the meantime.
            library.set_num_threads(count)
    _borrowed.clear()


def _start_worker() -> None:
    _worker.in_pool = True
    for library in filter(_limit_is_per_thread, blas_libraries()):
        library.set_num_threads(1)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "xpml", _start_worker)


def in_order(task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `task(item)` for each item, running only a few ahead so that memory stays bounded."""
    threads = 1 if hasattr(_worker, "in_pool") else thread_count()
    if threads == 1:
        yield from map(task, items)
        return
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(_pool(threads).submit(contextvars.copy_context().run, task, item))
            if len(running) > threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        wait([future for future in running if not future.cancel()])


def _after_fork() -> None:
    """The child inherits neither the pool's threads nor the fits that were holding BLAS."""
    global _lock
    _lock = threading.Lock()
    _pool.cache_clear()
    _holders.clear()
    _give_back()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
