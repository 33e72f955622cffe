"""A replayed step must do exactly the same on every call."""

import array_api_strict
import numpy as np
import pytest

import xpml
from tests import datasets
from tests.backends import Backend, assert_near, host
from xpml.backend import named_namespace, namespace_of

CASES = [
    (xpml.MLPClassifier, {"solver": "adam", "dropout": 0.3}),
    (xpml.MLPClassifier, {"solver": "sgd", "activation": "sigmoid", "multiclass": "one_vs_all"}),
    (xpml.MLPRegressor, {"solver": "sgd", "activation": "tanh", "learning_rate": 0.01}),
    (xpml.LogisticRegression, {"solver": "adam", "learning_rate": 0.01}),
]
cases = pytest.mark.parametrize(("estimator", "settings"), CASES)


def train(xp, estimator, settings):
    """Shuffled epochs of 43 batches, the last of them short."""
    X, y = datasets.classification(300, 6, 3)
    sizes = {} if estimator is xpml.LogisticRegression else {"hidden_layer_sizes": (9, 5)}
    model = estimator(batch_size=7, max_iter=3, tol=0, random_state=0, **settings, **sizes)
    model.fit(xp(X), xp(y), xp(1.0 + np.arange(300) % 3))
    return np.r_[
        model.loss_curve_, host(getattr(model, "decision_function", model.predict)(xp(X))).ravel()
    ]


@pytest.mark.gpu
@cases
@pytest.mark.parametrize("width", ["float32", "float64"])
def test_replayed_and_eager_training_agree(monkeypatch, estimator, settings, width):
    from xpml.backend import graphs

    xp, calls, call = Backend("cupy", width), [], graphs.Replay.__call__
    monkeypatch.setattr(graphs.Replay, "__call__", lambda *given: calls.append(1) or call(*given))
    replayed = train(xp, estimator, settings)
    assert len(calls) == 12
    monkeypatch.setattr(named_namespace("cupy"), "replay", lambda step: step)
    assert_near(replayed, train(xp, estimator, settings), xp.by_width(1e-10, 1e-4))


@cases
def test_the_step_keeps_the_rules_of_replay(monkeypatch, estimator, settings):
    xp = Backend("strict", "float32")
    space, Array = namespace_of(xp([0.0])), type(xp([0.0]))
    promote, numbers_by_shape = Array._promote_scalar, {}

    def forbidden(*_, **__):
        raise AssertionError("not allowed in a replayed step")

    def matmul(a, b):
        assert a.ndim == b.ndim == 2
        assert a._array.flags.forc
        assert b._array.flags.forc
        return array_api_strict.matmul(a, b)

    def replay(step):
        def checked(*arrays):
            numbers = []
            with monkeypatch.context() as rules:
                for name in ("__matmul__", "__float__", "__int__", "__bool__", "__dlpack__"):
                    rules.setattr(Array, name, forbidden)
                for name in ("asarray", "from_host", "nonzero", "concat"):
                    rules.setattr(space, name, forbidden)
                rules.setattr(space, "matmul", matmul)
                rules.setattr(
                    Array, "_promote_scalar", lambda x, n: numbers.append(n) or promote(x, n)
                )
                result = step(
                    *(
                        array_api_strict.asarray(np.array(a._array, order="C"), device=a.device)
                        for a in arrays
                    )
                )
            numbers_by_shape.setdefault(arrays[0].shape, []).append(numbers)
            return result

        return checked

    monkeypatch.setattr(space, "replay", replay)
    train(xp, estimator, settings)
    assert [len(calls) for calls in numbers_by_shape.values()] == [9, 3]
    # Python numbers are frozen into a recording, so they must not change.
    assert all(numbers == calls[0] for calls in numbers_by_shape.values() for numbers in calls)
