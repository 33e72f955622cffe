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
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

from threadpoolctl import ThreadpoolController

from xpml.backend.namespace import Item, Result

_LIMIT_VARIABLES = "VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"
_lock = threading.Lock()
_holders: set[int] = set()
_borrowed: dict[Any, int] = {}  # The user's thread count of each library that we are holding.
_worker = threading.local()


@cache
def blas_libraries() -> list[Any]:
    """threadpoolctl's controllers for the loaded BLAS libraries, which are slow to find."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _limit_is_per_thread(library: Any) -> bool:
    if getattr(library, "threading_layer", "") == "openmp":
        # It depends on the runtime: Visual C++'s OpenMP has one limit for the whole process.
        return library.info(debugging_info=True)["thread_limit_scope"] != "process"
    return library.internal_api == "mkl"


def thread_count() -> int:
    """The number of threads that the user's BLAS settings allow."""
    with _lock:
        counts = [_borrowed.get(library) or library.num_threads for library in blas_libraries()]
    return min(counts) if counts else _count_in_environment()


def _count_in_environment() -> int:
    """For a BLAS that threadpoolctl cannot see, like Apple's Accelerate. joblib sets these."""
    values = (os.environ.get(name, "").partition(",")[0].strip() for name in _LIMIT_VARIABLES)
    limits = [int(value) for value in values if value.isdecimal() and int(value)]
    return min([os.cpu_count() or 1, *limits])


def one_blas_thread() -> AbstractContextManager[None]:
    """Hold BLAS to one thread until the last of any nested or concurrent holders leaves."""
    return _holding(True)


def blas_released() -> AbstractContextManager[None]:
    """Suspend this thread's hold on BLAS."""
    return _holding(False)


@contextmanager
def _holding(wanted: bool) -> Iterator[None]:
    before = threading.get_ident() in _holders
    try:
        _hold(wanted)
        yield
    finally:
        _hold(before)


def _hold(wanted: bool) -> None:
    with _lock:
        (_holders.add if wanted else _holders.discard)(threading.get_ident())
        if not _holders:
            _give_back()
            return
        for library in blas_libraries():
            if library not in _borrowed and not _limit_is_per_thread(library):
                _borrowed[library] = library.num_threads
                _set_shared(library, 1)


def _give_back() -> None:
    for library, count in _borrowed.items():
        if library.num_threads == 1:  # Otherwise the user has chosen anew in the meantime.
            _set_shared(library, count)
    _borrowed.clear()


def _set_shared(library: Any, count: int) -> None:
    # threadpoolctl lets one thread own OpenBLAS and ignores the others. But the fit that gives
    # the threads back need not be the one that took them, so never keep or respect ownership.
    disown = getattr(library, "clear_controlling_thread", lambda force: None)
    disown(force=True)
    library.set_num_threads(count)
    disown(force=True)


def _start_worker() -> None:
    _worker.in_pool = True
    with _lock:  # Finding a limit's scope changes the limit for a moment.
        for library in filter(_limit_is_per_thread, blas_libraries()):
            library.set_num_threads(1)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "xpml", _start_worker)


def in_order(
    task: Callable[[Item], Result], items: Sequence[Item], at_once: int
) -> Iterator[Result]:
    """Yield `task(item)` for each item, with at most `at_once` under way, to bound memory."""
    threads = 1 if hasattr(_worker, "in_pool") else thread_count()
    # Once the main thread has ended, Python's executors take no more work.
    if min(threads, at_once) == 1 or not threading.main_thread().is_alive():
        yield from map(task, items)
        return

    def submit(item: Item) -> Future[Result]:
        return _pool(threads).submit(contextvars.copy_context().run, task, item)

    running: deque[Future[Result]] = deque()
    try:
        if len(items) <= min(threads, at_once):
            # Waking a thread takes a tenth of a short job's time, so the caller does a share.
            running.extend(submit(item) for item in items[1:])
            yield from map(task, items[:1])
            items = []
        for item in items:
            running.append(submit(item))
            if len(running) >= min(at_once, threads + 2):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        if unfinished := [future for future in running if not future.cancel()]:
            wait(unfinished)


def in_background(task: Callable[[int], None], count: int) -> Callable[[], object]:
    """Start `task(0)` to `task(count - 1)` on threads of their own. The result waits for them."""
    if not threading.main_thread().is_alive():
        return partial(list, map(task, range(count)))
    pool = ThreadPoolExecutor(count, "xpml-background")
    results = pool.map(task, range(count))
    pool.shutdown(wait=False)
    return partial(list, results)


def _after_fork() -> None:
    """The child inherits neither the pool's threads nor the fits that were holding BLAS."""
    global _lock
    _lock = threading.Lock()
    _pool.cache_clear()
    _holders.clear()
    _give_back()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
