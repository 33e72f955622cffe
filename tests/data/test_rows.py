import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from tests.backends import assert_close
from tests.estimators import every_estimator
from xpml.backend import namespace_of
from xpml.data.rows import Rows


@given(m=st.integers(1, 300), size=st.integers(1, 300))
def test_blocks_cover_every_row_once_and_in_order(xp, monkeypatch, m, size):
    monkeypatch.setattr(Rows, "_block_rows", lambda *_: min(size, m))
    X = xp(np.arange(2.0 * m).reshape(m, 2))
    rows = Rows(namespace_of(X), X, X.dtype)
    starts, count = rows.sum(lambda block: ([block.start], block.X.shape[0]))
    assert (starts, count) == (list(range(0, m, size)), m)
    assert_close(rows.map(lambda block: block.X[:, 1]), np.arange(1, 2 * m, 2))


@every_estimator
@pytest.mark.parametrize("shape", [(50_000, 30), (100, 6000), (1500, 120)])
def test_results_do_not_depend_on_the_thread_count(subject, shape):
    X, y = subject.data(*shape)
    outcomes = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            outcomes.append(subject.outcome(X, y))
    assert_close(*outcomes)


@every_estimator
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_large_fit_needs_under_a_quarter_of_x(subject, dtype):
    X, y = subject.data(20_000, 100)
    copies = 80 // np.dtype(dtype).itemsize
    X, y = np.tile(X.astype(dtype), (copies, 1)), np.tile(y, copies)
    with threadpool_limits(2):
        tracemalloc.start()
        subject().fit(X, y, np.ones(len(X)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.nbytes / 4
