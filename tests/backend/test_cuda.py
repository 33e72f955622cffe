"""Mixing the host and a GPU."""

import gc
import pickle

import numpy as np
import pytest

import xpml
from tests.backends import Backend, assert_close, assert_near
from tests.estimators import SUBJECTS, every_estimator, fitted_arrays
from xpml.backend import named_namespace

pytestmark = pytest.mark.gpu
gpu = Backend("cupy", "float64")


@pytest.mark.parametrize(
    "arrange",
    [np.asarray, np.asfortranarray, np.ravel, lambda X: X[::-1, ::2], lambda X: X.astype(">f4")],
)
def test_pinned_upload(arrange):
    X = arrange(np.random.default_rng(0).random((1_000_003, 20), np.float32))
    assert (named_namespace("cupy").from_host(X).get() == X).all()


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
    model = subject(backend="cupy").fit(X, y)
    assert X.nbytes > 2 * (256 << 20)
    assert_near(subject.answer(model, X), subject.outcome(X, y), 1e-5)


def test_running_out_of_memory_says_what_to_do_and_harms_nothing(small_gpu):
    X, y = SUBJECTS["linear"].data()
    model = xpml.MLPRegressor(8, max_iter=1, tol=0, backend="cupy").fit(X, y)
    before = model.predict(X)
    with pytest.raises(MemoryError, match=r"GPU ran out of memory.*backend='numpy'"):
        model.set_params(hidden_layer_sizes=(4000, 4000)).fit(X, y)
    assert_close(model.predict(X), before)
    assert xpml.LinearRegression(backend="cupy").fit(X, y).score(X, y) > 0.5
