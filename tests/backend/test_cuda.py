"""Mixing the host and a GPU."""

import copy
import gc
import pickle
import traceback
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse

import xpml
from tests.backends import Backend, assert_close, assert_near
from tests.estimators import SUBJECTS, every_estimator, fitted_arrays
from xpml.backend import named_namespace
from xpml.data.tables import read_table

pytestmark = pytest.mark.gpu
gpu = Backend("cupy", "float64")
# Thousands of small, bold steps are chaotic, so that no two devices would agree.
CALM = {"solver": "sgd", "learning_rate": 0.01, "batch_size": 4000}


@pytest.mark.parametrize(
    "arrange",
    [np.asarray, np.asfortranarray, np.ravel, lambda X: X[::-1, ::2], lambda X: X.astype(">f4")],
)
def test_pinned_upload(arrange):
    X = arrange(np.random.default_rng(0).random((1_000_003, 20), np.float32))
    assert (named_namespace("cupy").from_host(X).get() == X).all()


def test_a_row_longer_than_the_staging_buffer_is_uploaded_in_parts(monkeypatch):
    monkeypatch.setattr("xpml.speed.STAGING_BYTES", 1000)
    X = np.random.default_rng(0).random((3, 301))
    assert_close(named_namespace("cupy").from_host(X), X)


def test_tall_sums_and_triangles():
    xp, X = named_namespace("cupy"), np.random.default_rng(0).random((5000, 3))
    xp.sum_into(sums := xp.empty(3), gpu(X))
    assert_near(sums, X.sum(axis=0), 1e-12)
    R = xp.qr_triangle(gpu(X)).get()
    assert_close(R, np.triu(R))
    assert_near(R.T @ R, X.T @ X, 1e-12)


def test_counting_no_codes_gives_zeros():
    codes = gpu(np.zeros(0, np.int32))
    assert_close(named_namespace("cupy").bincount(codes, None, 3), np.zeros(3))


def test_a_recorded_product_refuses_strided_operands():
    xp, A = named_namespace("cupy"), gpu(np.eye(4))
    step = xp.replay(lambda A: xp.matmul(A[::2, ::2], A[:2, :]))
    step(A)
    with pytest.raises(ValueError, match="contiguous operands"):
        step(A)


def test_a_request_beyond_the_device_is_refused():
    with pytest.raises(ValueError, match="A table would need"):
        named_namespace("cupy").require_memory(2.0**50, "A table", "use less")


def test_the_hosts_memory_error_is_not_blamed_on_the_gpu():
    with pytest.raises(MemoryError, match=r"^on the host$"), named_namespace("cupy").active():
        raise MemoryError("on the host")


@every_estimator
@pytest.mark.parametrize("has_room", [True, False])
def test_host_data_is_fitted_on_the_gpu_and_answered_on_the_host(
    subject, has_room, as_if_large, monkeypatch
):
    monkeypatch.setattr(named_namespace("cupy"), "has_room_for", lambda nbytes: has_room)
    X, y = subject.data()
    model = subject(backend="cupy").fit(X, y)
    assert gpu.holds(fitted_arrays(model)[0])
    answer = subject.answer(model, X)
    assert isinstance(answer, np.ndarray)
    assert_near(answer, subject.outcome(X, y), 1e-7)


@every_estimator
def test_models_move_between_devices(subject):
    X, y = subject.data()
    model = subject(backend="numpy").fit(gpu(X), gpu(y))
    assert isinstance(fitted_arrays(model)[0], np.ndarray)
    assert gpu.holds(subject.answer(model, gpu(X)))
    moved = model.to("cupy")
    assert gpu.holds(fitted_arrays(moved)[0])
    assert b"cupy." not in pickle.dumps(moved)
    assert_close(subject.answer(moved.to("numpy"), X), subject.answer(model, X))


def test_the_gpu_is_listed(capsys):
    assert xpml.available_backends() == ["numpy", "cupy"]
    xpml.show_config()
    assert "gpu 0" in capsys.readouterr().out


@pytest.fixture
def small_gpu():
    import cupy

    pool = cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + (256 << 20))
    yield
    pool.set_limit(0)


@every_estimator
@pytest.mark.parametrize("order", ["C", "F"])
def test_data_larger_than_the_gpu_is_streamed(subject, small_gpu, order):
    X, y = subject.data(20_000, 200)
    X, y = np.asarray(np.tile(X, (20, 1)), order=order), np.tile(y, 20)
    settings = CALM if subject.estimator is xpml.MLPClassifier else {}
    model = subject(backend="cupy", **settings).fit(X, y)
    assert X.nbytes > 2 * (256 << 20)
    assert_near(subject.answer(model, X), subject.outcome(X, y, **settings), 1e-5)


def test_the_streamed_network_does_not_amplify_rounding():
    subject = SUBJECTS["network-classifier"]
    X, y = subject.data(20_000, 200)
    X, y = np.tile(X, (20, 1)), np.tile(y, 20)
    answer = subject.outcome(X, y, **CALM)
    assert np.mean(answer.argmax(axis=1) == y) > 0.5  # Of three classes.
    assert_near(subject.outcome(np.nextafter(X, 256), y, **CALM), answer, 1e-10)


def test_running_out_of_memory_says_what_to_do_and_harms_nothing(small_gpu):
    X, y = SUBJECTS["linear"].data()
    model = xpml.MLPRegressor(8, max_iter=1, tol=0, backend="cupy").fit(X, y)
    before = model.predict(X)
    with pytest.raises(MemoryError, match=r"GPU ran out of memory.*backend='numpy'"):
        model.set_params(hidden_layer_sizes=(4000, 4000)).fit(X, y)
    assert_close(model.predict(X), before)
    assert xpml.LinearRegression(backend="cupy").fit(X, y).score(X, y) > 0.5


def test_a_graph_takes_memory_that_the_default_pool_has_cached(small_gpu):
    import cupy

    pool, step = cupy.get_default_memory_pool(), named_namespace("cupy").replay(lambda x: x + x)
    x = cupy.ones(1 << 20)
    cupy.empty(200 << 20, cupy.uint8)
    total, used = pool.total_bytes(), pool.used_bytes()
    for _ in range(3):
        assert float(step(x).sum()) == 2 * x.size
    assert pool.total_bytes() == total
    # The workspace, a copy of x, and the results of the first run and of the recording.
    assert pool.used_bytes() - used >= (32 << 20) + 3 * x.nbytes


def test_a_graph_keeps_its_temporaries_under_pressure(small_gpu):
    import cupy

    pool, x = cupy.get_default_memory_pool(), cupy.ones(1 << 20)
    used, step = pool.used_bytes(), named_namespace("cupy").replay(lambda x: (x + x).sum())
    step(x), step(x)
    step._pool.free_all_blocks()  # As a pool does when memory runs out.
    # The workspace, a copy of x, and the temporary.
    assert pool.used_bytes() - used >= (32 << 20) + 2 * x.nbytes
    others = [cupy.full(x.size, 7.0) for _ in range(4)]
    assert float(step(x)) == 2 * x.size
    assert all((other == 7).all() for other in others)


@pytest.mark.parametrize(
    "model", [xpml.MLPRegressor(4), xpml.LinearRegression(solver="sgd")], ids=repr
)
def test_training_frees_its_memory_without_the_collector(model):
    import cupy

    X, y = map(gpu, SUBJECTS["linear"].data(2000))
    model, used = copy.copy(model).set_params(batch_size=50), []
    gc.collect()
    gc.disable()
    try:
        for _ in range(4):
            model.partial_fit(X, y)
            used.append(cupy.get_default_memory_pool().used_bytes())
        gc.collect()
    finally:
        gc.enable()
    assert used[-2] == used[-1] == cupy.get_default_memory_pool().used_bytes()


def test_sparse_extremes_keep_every_digit():
    from cupyx.scipy.sparse import csr_matrix

    X = np.random.default_rng(0).uniform(0, 60, (50, 6)) + np.array([1.8e9, -1.8e9, -30] * 2)
    X[::2, 3:] = 0
    for dense in (X, X.astype(np.float32), 0 * X):
        stored = read_table(csr_matrix(scipy.sparse.csr_matrix(dense)), sparse=True).values
        low, high = stored.extremes()
        assert_close(low, dense.min(axis=0))
        assert_close(high, dense.max(axis=0))


@pytest.fixture
def strays(monkeypatch):
    """Where xpml allocates without having made its arrays' device the current one."""
    import cupy

    xp, entered, found = named_namespace("cupy"), [], set()
    active, allocate = xp.active, cupy.cuda.get_allocator()

    @contextmanager
    def watched():
        with active():
            entered.append(1)
            try:
                yield
            finally:
                entered.pop()

    def allocator(size):
        if not entered:
            ours = [
                at for at in traceback.extract_stack() if at.filename.startswith(xpml.__path__[0])
            ]
            found.update(f"{at.filename}:{at.lineno}" for at in ours[-1:])
        return allocate(size)

    monkeypatch.setattr(xp, "active", watched)
    with cupy.cuda.using_allocator(allocator):
        yield found


@every_estimator
def test_kernels_run_on_the_device_of_the_data(subject, strays):
    import pandas as pd
    from cupyx.scipy.sparse import csr_matrix

    X, y = subject.data()
    frame, weight, model = (
        pd.DataFrame(X, columns=list("abcd")),
        gpu(1 - np.arange(len(X)) % 2 / 2),
        subject(backend="cupy"),
    )
    for rows in [frame, gpu(X)] + [csr_matrix(scipy.sparse.csr_matrix(X))] * model._takes_sparse:
        subject.answer(model.fit(rows, gpu(y), sample_weight=weight), rows)
        if hasattr(model, "score"):
            model.score(rows, gpu(y), sample_weight=weight)
        if hasattr(model, "partial_fit") and "solver" not in subject.settings:
            model.partial_fit(rows, gpu(y), sample_weight=weight)
    assert not strays


def test_the_recommenders_kernels_run_on_the_device_of_the_data(strays):
    import pandas as pd

    pairs = np.argwhere(np.ones((6, 5)))
    stars = gpu(1.0 + np.arange(30) % 4)
    for rows in (gpu(pairs), pd.DataFrame(pairs, columns=["user", "item"])):
        model = xpml.CollaborativeFilter(2, max_iter=2, tol=0, backend="cupy").fit(rows, stars)
        model.score(rows, stars, sample_weight=stars)
        model.recommend(0), model.fold_in(rows, stars)
        assert gpu.holds(model.user_factors_[:1])
        assert gpu.holds(model.item_biases_[:1])
    xpml.ratings_from_matrix(stars.reshape(6, 5), gpu(np.ones((6, 5))))
    assert not strays


def test_parameters_are_checked_on_their_own_device(strays):
    xpml.objectives.network([gpu([[0.0, 0.0]]), gpu([[0.0, 0.0]])], gpu([[1.0]]), gpu([[1.0]]))
    assert not strays
