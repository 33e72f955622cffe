"""The user's thread settings are honoured, and restored on every way out."""

import _thread
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from threadpoolctl import LibController, threadpool_limits

import xpml
from tests import datasets
from xpml.backend import threads

X, y = datasets.classification(40_000, 30)


def blas_threads():
    return {library.num_threads for library in threads.blas_libraries()}


@pytest.fixture(autouse=True)
def three_threads():
    if not threads.blas_libraries():
        pytest.skip("threadpoolctl cannot control this BLAS")
    with threadpool_limits(3):
        yield
        assert blas_threads() == {3}


def fit(callback=None):
    return xpml.LogisticRegression(callback=callback).fit(X, y)


def test_workers_see_one_blas_thread_and_are_as_many_as_allowed():
    together = threading.Barrier(3, timeout=10)
    with threads.one_blas_thread():
        seen = list(threads.in_order(lambda _: (together.wait(), blas_threads())[1], range(6), 9))
    assert seen == [{1}] * 6


def test_a_limit_of_one_starts_no_threads():
    with threadpool_limits(1), threads.one_blas_thread():
        assert set(threads.in_order(lambda _: threading.get_ident(), range(4), 9)) == {
            threading.get_ident()
        }


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_error_restores_blas_and_the_model(error):
    def fail(_):
        raise error

    model = xpml.LogisticRegression(callback=fail)
    with pytest.raises(error):
        model.fit(X, y)
    assert not hasattr(model, "classes_")


@pytest.fixture
def ctrl_c_interrupts():
    """A process that was started in the background ignores SIGINT."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def test_ctrl_c_during_a_pass_drops_the_remaining_blocks(ctrl_c_interrupts):
    done = []

    def task(item):
        if item == 1:
            _thread.interrupt_main()
        time.sleep(0.01)
        done.append(item)

    with pytest.raises(KeyboardInterrupt), threads.one_blas_thread():
        list(threads.in_order(task, range(1000), 9))
    assert len(done) < 1000


def test_overlapping_fits_restore_blas_when_the_last_ends():
    both_inside, first_done, seen = threading.Barrier(2, timeout=30), threading.Event(), []

    def first(_):
        both_inside.wait()
        return True

    def second(_):
        both_inside.wait()
        first_done.wait(30)
        seen.append(threads.thread_count())
        return True

    with ThreadPoolExecutor(2) as pool:
        later = pool.submit(fit, second)
        early = pool.submit(fit, first).result()
        first_done.set()
        assert (later.result().coef_ == early.coef_).all()
    assert seen == [3]


def test_fits_on_other_threads_neither_keep_nor_own_blas():
    script = """
import numpy as np, xpml
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_limits
from xpml.backend.threads import blas_libraries

X, blas, seen = np.random.default_rng(0).normal(size=(9000, 30)), blas_libraries()[0], set()
model = lambda: xpml.LogisticRegression(callback=lambda _: seen.add(blas.num_threads))
before = blas.num_threads
with ThreadPoolExecutor(4) as pool:
    model().fit(X, X[:, 0] > 0)
    list(pool.map(lambda _: model().fit(X, X[:, 0] > 0), range(12)))
    assert (seen, blas.num_threads) == ({1}, before)
    with threadpool_limits(3):
        assert blas.num_threads == 3
"""
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"OPENBLAS_NUM_THREADS": "2"}, check=True
    )


def _report(queue):
    queue.put((blas_threads(), fit().coef_))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_child_forked_in_mid_fit_gets_the_users_settings_and_a_working_pool():
    context, want = multiprocessing.get_context("fork"), fit().coef_
    queue = context.Queue()
    child = context.Process(target=_report, args=[queue], daemon=True)
    fit(lambda _: child.start() or True)
    count, coef = queue.get(timeout=60)
    child.join()
    assert count == {3}
    assert (coef == want).all()


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({}, 8),
        ({"VECLIB_MAXIMUM_THREADS": "2"}, 2),
        ({"OMP_NUM_THREADS": "3,1", "OPENBLAS_NUM_THREADS": "5"}, 3),
        ({"OMP_NUM_THREADS": "many", "OPENBLAS_NUM_THREADS": "0"}, 8),
    ],
)
def test_the_environment_limits_a_blas_that_cannot_be_asked(settings, count):
    with (
        patch.dict(os.environ, settings, clear=True),
        patch("os.cpu_count", lambda: 8),
        patch.object(threads, "blas_libraries", list),
    ):
        assert threads.thread_count() == count


@pytest.mark.parametrize("scope", [SimpleNamespace, threading.local], ids=["process", "thread"])
def test_an_openmp_limit_reaches_the_workers_and_is_restored(scope):
    limit = scope()

    class OpenMP(LibController):
        user_api, internal_api, threading_layer = "blas", "openblas", "openmp"

        def get_num_threads(self):
            return getattr(limit, "count", 5)

        def set_num_threads(self, count):
            limit.count = count

        def get_version(self):
            return None

    blas = object.__new__(OpenMP)  # There is no library to load.
    threads._pool.cache_clear()
    with patch.object(threads, "blas_libraries", lambda: [blas]), threads.one_blas_thread():
        seen = set(threads.in_order(lambda _: blas.num_threads, range(9), 9))
    threads._pool.cache_clear()
    assert (seen, blas.num_threads) == ({1}, 5)
