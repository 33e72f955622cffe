import pickle

import numpy as np
import pytest
import sklearn.exceptions
from sklearn.base import clone

import xpml
from tests.backends import assert_close, assert_near, host
from tests.estimators import every_estimator, fitted_arrays


@every_estimator
def test_answers_have_the_arguments_type_and_width(xp, subject):
    X, y = subject.data()
    model = subject().fit(xp(X), y)
    assert all(map(xp.holds, fitted_arrays(model)))
    assert {host(a).dtype for a in fitted_arrays(model)} - {np.dtype(int)} == {xp.width}
    want = subject.answer(model, xp(X))
    assert xp.holds(want)
    for other in (model, subject().fit(X, y)):
        assert host(subject.answer(other, xp(X))).dtype == xp.width
    for width in (np.float32, np.float64):
        answer = subject.answer(model, X.astype(width))
        assert (type(answer), answer.dtype) == (np.ndarray, width)
        assert_near(answer, want, 1e-5)


@every_estimator
@pytest.mark.parametrize("dtype", ["float32", np.float64, np.dtype("float32")])
def test_dtype_sets_the_width_of_the_fit(xp, subject, dtype):
    X, y = subject.data()
    model = subject(dtype=dtype).fit(xp(X), xp(y))
    assert np.dtype(dtype) in {host(array).dtype for array in fitted_arrays(model)}
    assert host(subject.answer(model, xp(X))).dtype == xp.width


@every_estimator
def test_pickles_and_moved_copies_are_numpy_and_independent(xp, subject):
    X, y = subject.data()
    model = subject().fit(xp(X), xp(y))
    want = subject.answer(model, X)
    for twin in (pickle.loads(pickle.dumps(model)), model.to("numpy")):
        assert {type(array) for array in fitted_arrays(twin)} == {np.ndarray}
        assert_near(subject.answer(twin, X), want, 1e-12)
        for array in fitted_arrays(twin):
            array[...] = 0
    assert_close(subject.answer(model, X), want)


@every_estimator
def test_an_unfitted_model_says_so_in_both_libraries_terms(subject):
    with pytest.raises(xpml.NotFittedError, match="call fit first") as caught:
        subject.answer(subject(), [[1.0]])
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), sklearn.exceptions.NotFittedError)


def test_parameters():
    model = xpml.LogisticRegression(l2=0.1).set_params(multiclass="one_vs_all")
    assert repr(clone(model)) == "LogisticRegression(l2=0.1, multiclass='one_vs_all')"
    with pytest.raises(ValueError, match="Invalid parameter 'C'"):
        model.set_params(l2=5, C=1)
    assert model.l2 == 0.1


@pytest.mark.parametrize(
    "setting",
    [
        {"l2": -1},
        {"l2": float("nan")},
        {"l2": "1"},
        {"fit_intercept": "no"},
        {"multiclass": "ovr"},
        {"solver": "newton"},
        {"max_iter": 0},
        {"tol": -1},
        {"callback": 3},
        {"random_state": "x"},
        {"backend": "gpu"},
        {"dtype": "int32"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named_at_fit(setting):
    model = xpml.LogisticRegression(**setting)
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(setting))} must be"):
        model.fit([[0], [1]], [0, 1])


def test_a_subclass_can_have_other_parameters():
    class Ridge(xpml.LinearRegression):
        def __init__(self, alpha=1.0):
            super().__init__(l2=alpha)
            self.alpha = alpha

    assert_near(clone(Ridge(2.0)).fit([[-1], [1]], [-2, 2]).coef_, [1.0], 1e-12)
