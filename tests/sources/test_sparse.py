import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near
from tests.routes import as_if
from xpml.backend import HOST, matrices
from xpml.data.tables import read_table


def words(m, n, per_row, seed=0):
    """Counts of words that follow Zipf's law, and a target that depends on them."""
    rng = np.random.default_rng(seed)
    columns = (n ** rng.random(m * per_row)).astype(np.int32) - 1
    starts = np.arange(m + 1, dtype=np.int32) * per_row
    X = sp.csr_array((np.ones(m * per_row), columns, starts), (m, n))
    X.sum_duplicates()
    z = X @ rng.normal(size=n)
    return X, (z - z.mean()) / z.std() + rng.normal(0, 0.5, m)


@given(st.integers(0, 9999), st.sampled_from([0.0, 0.01, 0.3, 1.0]))
def test_a_shifted_and_scaled_block_acts_like_the_dense_one(seed, density):
    rng = np.random.default_rng(seed)
    stored = sp.random_array((40, 60), density=density, random_state=rng)
    shift, scale, weight = rng.normal(size=60), rng.normal(size=60), rng.random((40, 1))
    X = read_table(stored, sparse=True).values
    assert_close(matrices.extremes(HOST, X)[0], stored.toarray().min(0))
    X = (X.minus(shift, np.float64) * scale).mapped(np.tanh) * weight
    dense = np.tanh((stored.toarray() - shift) * scale) * weight
    rows, right, left = rng.integers(40, size=9), rng.normal(size=(60, 2)), rng.normal(size=(40, 3))
    design = matrices.weighted_design(HOST, X, weight, 1.0)
    for found, want in [
        (X @ right, dense @ right),
        (X.T @ left, dense.T @ left),
        (left.T @ X, left.T @ dense),
        (X.T @ X, dense.T @ dense),
        (HOST.sum(X * X, axis=0), (dense * dense).sum(0)),
        (X[5:20, :].take(rows % 15) @ right, dense[5:20][rows % 15] @ right),
        (design.sum(), (np.hstack([weight, dense]) * weight).sum(0)),
    ]:
        assert_near(found, want, 1e-13)


@pytest.mark.parametrize(
    "form", [sp.csr_matrix, sp.csc_array, sp.coo_matrix, sp.lil_array, sp.dok_array]
)
def test_every_format(form):
    X, y = words(200, 20, 4)
    want = xpml.LinearRegression().fit(X.toarray(), y)
    assert_near(
        xpml.LinearRegression().fit(form(X), y).predict(form(X)), want.predict(X.toarray()), 1e-9
    )


def test_repeated_entries_add_up_and_the_input_is_unchanged():
    X = sp.csr_array(([1.0, 2, 5, 4, 1], [1, 1, 0, 1, 0], [0, 3, 4, 5]), (3, 2))
    model = xpml.MLPRegressor(4, max_iter=3, tol=0, random_state=0)
    assert_near(
        model.fit(X, [1, 2, 3]).predict(X), model.fit(X.toarray(), [1, 2, 3]).predict(X), 1e-9
    )
    assert X.indices.tolist() == [1, 1, 0, 1, 0]


@pytest.mark.parametrize("shape", [(1500, 120), (100, 300)], ids=["tall", "wide"])
@pytest.mark.parametrize("l2", [0, 2])
@pytest.mark.parametrize("intercept", [True, False])
def test_conjugate_gradients_reach_the_direct_solution(monkeypatch, any_size, shape, l2, intercept):
    monkeypatch.setattr("xpml.speed.BROAD_SPARSE_FEATURES", 10)
    X, y = words(*shape, 12)
    prices = np.random.default_rng(0).normal(5e5, 2e5, (len(y), 1))
    X = sp.hstack([X, 2 * X[:, 3:9], prices])
    Y, weight = np.column_stack([y + 1e-5 * prices[:, 0], 100 + y**2, 0 * y]), np.arange(len(y)) % 3
    settings = {"l2": l2, "fit_intercept": intercept}
    want = xpml.LinearRegression(**settings).fit(X.toarray(), Y, weight)
    model = xpml.LinearRegression(tol=1e-13, **settings).fit(X, Y, weight)
    assert (model.converged_, model.rank_, model.method_) == (True, None, "conjugate gradients")
    assert_near(model.coef_, want.coef_, 1e-4)
    assert_near(model.predict(X)[weight > 0], want.predict(X)[weight > 0], 1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_logistic_regression_on_many_columns(classes, dtype):
    X, y = words(600, 3000, 10)
    y = np.digitize(y, [0, 0.7][: classes - 1])
    want = xpml.LogisticRegression(tol=1e-12).fit(X.toarray(), y)
    model = xpml.LogisticRegression().fit(X.astype(dtype), y)
    assert model.method_ == "L-BFGS, diagonal Hessian"
    assert model.loss_curve_[-1] == pytest.approx(want.loss_curve_[-1], rel=1e-6)
    assert_close(model.predict_proba(X), want.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        xpml.LogisticRegression(solver="sgd", tol=0, max_iter=10, random_state=0),
        xpml.LogisticRegression(solver="adam", tol=0, max_iter=10, random_state=0),
        xpml.MLPClassifier(8, early_stopping=True, dropout=0.1, random_state=0),
    ],
    ids=lambda model: f"{type(model).__name__}-{model.solver}",
)
def test_mini_batches_learn_from_many_columns(model):
    X, y = words(5000, 3000, 10)
    best = xpml.LogisticRegression().fit(X[:4000], y[:4000] > 0).score(X[4000:], y[4000:] > 0)
    assert model.fit(X[:4000], y[:4000] > 0).score(X[4000:], y[4000:] > 0) > best - 0.05 > 0.65
    assert model.partial_fit(X[:4000], y[:4000] > 0).score(X[4000:], y[4000:] > 0) > best - 0.05


def test_a_wild_value_and_a_matrix_without_entries():
    X, y = datasets.classification()
    X[7, 0], X[::3, 1] = 999999999, 0
    model = xpml.MLPClassifier(4, max_iter=3, tol=0, random_state=0)
    assert_close(
        model.fit(sp.csr_array(X), y).predict_proba(X), model.fit(X, y).predict_proba(X), atol=1e-7
    )
    for n in (5, 5000):
        empty = sp.csr_array((300, n))
        assert_close(xpml.LinearRegression().fit(empty, y).predict(empty), y.mean(), 1e-12)
        assert_close(
            xpml.LogisticRegression().fit(empty, y).predict_proba(empty)[:, 1], y.mean(), 1e-6
        )


@pytest.mark.parametrize("model", [xpml.LinearRegression(1), xpml.LogisticRegression()], ids=repr)
def test_a_fit_needs_under_twice_the_matrix(model):
    X, y = words(100_000, 100_000, 50)
    with threadpool_limits(4):
        tracemalloc.start()
        model.set_params(max_iter=12, tol=0).fit(X, y > 0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2 * (X.data.nbytes + X.indices.nbytes)


@pytest.mark.parametrize("l2", [0, 1])
@pytest.mark.parametrize("estimator", [xpml.LinearRegression, xpml.LogisticRegression])
def test_start_and_end_times_make_a_plateau_that_is_not_the_end(estimator, l2):
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + 3e7 * rng.random(6000), 100 * rng.random(6000)
    others = sp.random_array((6000, 300), density=0.015, random_state=0)
    X, y = (
        sp.hstack([others, np.c_[start, start + duration]]),
        duration + rng.logistic(0, 15, 6000) > 50,
    )
    best = estimator(l2, solver="lbfgs").fit(X.toarray() - X.mean(0), y).loss_curve_[-1]
    with as_if("too broad to square", "beyond rescue"):
        model = estimator(l2).fit(X, y)
    assert model.method_ in ("conjugate gradients", "L-BFGS, diagonal Hessian")
    assert model.loss_curve_[-1] == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("shape", [(300, 12), (20, 60)], ids=["tall", "wide"])
def test_pca_centres_exactly_and_measures_tiny_errors(shape):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(shape[0], 3)) * (rng.random((shape[0], 3)) < 0.3)) @ np.eye(3, shape[1])
    X[:, -1], X[0, 5] = 1.7e9 + rng.normal(size=len(X)), 1e-5
    model = xpml.PCA(4).fit(scipy.sparse.csr_array(X))
    centred = (X - X[0]) - (X - X[0]).mean(axis=0)
    _, sizes, V = np.linalg.svd(centred, full_matrices=False)
    assert_near(model.explained_variance_, sizes[:4] ** 2 / (len(X) - 1), 1e-7)
    errors = model.reconstruction_error(scipy.sparse.csr_array(X))
    assert_near(errors, np.sum((centred @ V[4:].T) ** 2, axis=1), 1e-2)
