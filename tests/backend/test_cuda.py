"""Mixing the host and a GPU."""

import pickle

import numpy as np
import pytest

import xpml
from tests.backends import Backend, assert_close, assert_near
from tests.estimators import every_estimator, fitted_arrays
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
