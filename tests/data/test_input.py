"""Data as people hold it gives the result of clean data, or a message that names the cause."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import xpml
from tests.backends import assert_close, assert_near, host
from tests.estimators import every_estimator

LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
}
HOLDERS = {
    "list": np.ndarray.tolist,
    "objects": lambda X: X.astype(object),
    "decimals": lambda X: [[Decimal(value) for value in row] for row in X],
    "big-endian": lambda X: X.astype(">f8"),
    "long double": lambda X: X.astype(np.longdouble),
    "float16": lambda X: X.astype(np.float16),
    "masked": lambda X: np.ma.masked_array(X, False),
    "frame": pd.DataFrame,
}


@every_estimator
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_changes_nothing_and_input_is_left_alone(xp, any_size, subject, layout):
    X, y = subject.data()
    arranged, labels = xp.unchanged(LAYOUTS[layout](X.astype(xp.width))), xp(y)
    model = subject().fit(arranged, labels)
    first = subject.answer(model, arranged)
    assert_near(first, subject.outcome(xp(X), labels), xp.by_width(1e-9, 1e-4))
    assert_close(subject.answer(model.fit(arranged, labels), arranged), first)
    assert_close(arranged, X)
    assert_close(labels, xp.rounded(y))


@every_estimator
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "bool"])
def test_integers_compute_in_float64(xp64, any_size, subject, dtype):
    X, y = subject.data()
    X = X > 128 if dtype == "bool" else X.astype(dtype)
    found = subject.outcome(xp64(X), xp64(y))
    assert found.dtype == np.float64
    assert_near(found, subject.outcome(X.astype(float), y), 1e-7)


@every_estimator
@pytest.mark.parametrize("holder", HOLDERS)
def test_other_holders_of_the_same_numbers(subject, holder):
    X, y = subject.data()
    assert_near(subject.outcome(HOLDERS[holder](X), y.tolist()), subject.outcome(X, y), 1e-9)


def test_unsigned_targets_do_not_wrap(xp):
    X, y = np.array([[0.0], [1], [2]]), np.array([250, 130, 10], np.uint8)
    assert_close(xpml.LinearRegression().fit(xp(X), xp(y)).coef_, [-120.0], rtol=1e-6)


def test_labels_as_a_column_warn_and_work(xp):
    X, y = np.array([[0.0], [1], [5], [6]]), np.array([[0], [0], [1], [1]])
    with pytest.warns(UserWarning, match="column-vector y"):
        model = xpml.LogisticRegression().fit(xp(X), xp(y))
    assert model.score(xp(X), xp(y)) == 1


@every_estimator
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinite")])
@pytest.mark.parametrize("shape", [(120, 4), (8, 30)])
def test_the_first_bad_cell_is_named(xp, any_size, subject, value, word, shape):
    X, y = subject.data(*shape)
    X[:, 2] = 0  # Even a column that the model ignores is checked.
    model = subject().fit(xp(X), xp(y))
    X[7, 0] = X[5, 2] = value
    with pytest.raises(ValueError, match=f"X has .*{word}.* at row 5, column 2"):
        subject().fit(xp(X), xp(y))
    X[7, 0] = 1
    with pytest.raises(ValueError, match=f"X has .*{word}.* at row 5, column 2"):
        subject.answer(model, xp(X))


@every_estimator
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y, w: (X[:0], y[:0], None), "X has no rows"),
        (lambda X, y, w: (X[:, :0], y, None), r"X has 0 feature\(s\)"),
        (lambda X, y, w: (X[:, 0], y, None), "X must be a matrix.*Reshape"),
        (lambda X, y, w: (X + 1j, y, None), "Complex data not supported"),
        (lambda X, y, w: (X, y, w[1:]), r"sample_weight has shape \(119,\), but X has 120 rows"),
        (
            lambda X, y, w: (X, y, w - 2 * (np.arange(120) > 8)),
            "sample_weight is negative at row 9",
        ),
        (lambda X, y, w: (X, y, w * np.nan), "sample_weight has a missing value.* at row 0"),
        (lambda X, y, w: (X, y, w * 0), "sample_weight is zero for every row"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_as_it_was(xp64, subject, spoil, message):
    X, y = subject.data()
    model = subject().fit(xp64(X), xp64(y))
    before = dict(vars(model))
    spoilt = [None if part is None else xp64(part) for part in spoil(X, y, np.ones(120))]
    with pytest.raises(ValueError, match=message):
        model.fit(*spoilt)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


@every_estimator
def test_a_wrong_width_is_refused(xp64, subject):
    X, y = subject.data()
    with pytest.raises(ValueError, match=r"X has 3 features, but \w+ is expecting 4"):
        subject.answer(subject().fit(xp64(X), xp64(y)), xp64(X[:, :3]))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [3, None]], r"missing value \(NaN\) at row 1, column 1"),
        ([[1, 2], [pd.NA, 4]], r"missing value \(NaN\) at row 1, column 0"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 2), r"missing value \(NaN\) at row 0, column 1"),
        ([[1, 2], [3, "4,5"]], "the text '4,5' at row 1, column 1"),
        ([[1, 2], [3]], "not rectangular"),
        (np.array([[1], [2]], "datetime64[D]"), "datetime64"),
        ([[1e200], [-1e200]], "overflows: rescale"),
    ],
)
@pytest.mark.parametrize("estimator", [xpml.LinearRegression, xpml.LogisticRegression])
def test_cells_that_are_no_numbers(estimator, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator().fit(X, [0, 1])


@pytest.mark.parametrize("estimator", [xpml.LinearRegression, xpml.LogisticRegression])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "the target y is None"),
        ([0, 1], r"y has shape \(2,\), but X has 3 rows"),
        ([0, np.nan, 1], r"y has a missing value \(NaN\) at row 1"),
        ([0, 1, None], r"y has a missing value \(NaN\) at row 2"),
        ([0, np.inf, 1], "y has an infinite value.* at row 1"),
    ],
)
def test_bad_targets(estimator, y, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(np.eye(3), y)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_more_than_two_billion_values(backend):
    m, n = 2**25 + 2**20, 64
    series = np.random.default_rng(0).integers(0, 256, m + n - 1, dtype=np.uint8)
    X = sliding_window_view(series, n)  # Overlapping rows, so that the test needs little memory.
    # Only rows past the 2³¹st value carry the second slope, so any wrap-around would lose it.
    y = 2 * X[:, 3].astype(np.float32) + np.r_[np.zeros(2**25, "f4"), 33 * (X[2**25 :, 9] - 127.5)]
    model = xpml.LinearRegression(backend=backend, dtype="float32").fit(X, y)
    assert X.size > 2**31
    assert_close(host(model.coef_)[[3, 9, 10]], [2.0, 1.0, 0.0], atol=5e-3)
