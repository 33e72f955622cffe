"""L1 and the elastic net, against scikit-learn and against the conditions for an optimum."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.linear_model import ElasticNet, LassoLars, Ridge

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.reference import targets_of, theta_of
from tests.routes import as_if

Linear, Logistic = xpml.LinearRegression, xpml.LogisticRegression


def ames():
    """The houses in their own units, with a full set of dummies for each text column."""
    table = pd.read_csv(datasets.outside("tables/ames.csv")).iloc[:, 3:]
    y, table = np.log(table.pop("SalePrice")), pd.get_dummies(table, dtype=float)
    return table.fillna(table.median()).to_numpy(), y.to_numpy()


def assert_optimal(model, X, y, weight=1.0, tolerance=1e-4):
    """The loss's gradient balances the penalty on each slope, and cannot move any that is 0."""
    theta, weight = theta_of(model), np.broadcast_to(weight, len(y))
    z, slopes = theta[0] + X @ theta[1:], theta[1:]
    if isinstance(model, Linear):
        residuals = z - y.reshape(z.shape)
    else:
        is_softmax = z.shape[1] > 1 and model.multiclass == "softmax"
        residuals = (softmax(z, axis=1) if is_softmax else expit(z)) - targets_of(y)
    scale = np.ones((X.shape[1], 1))
    if model.standardize is True:
        scale = np.sqrt(np.diag(np.cov(X.T, aweights=weight, bias=True)))[:, None]
    gradient = (X.T @ (weight[:, None] * residuals)) / scale + model.l2_ * scale * slopes
    excess = np.where(slopes, gradient + model.l1_ * np.sign(slopes), 0)
    assert np.abs(excess).max() <= tolerance * model.l1_
    assert np.abs(gradient).max() <= (1 + tolerance) * model.l1_
    assert model.converged_


def test_orthonormal_columns_are_shrunk_by_l1(xp):
    X = np.linalg.qr(datasets.correlated(50, 4))[0]
    model = Linear(1, l1=1, fit_intercept=False).fit(xp(X), xp(X @ [3, -2, 0.5, -0.9]))
    assert_close(model.coef_, np.array([1, -0.5, 0, 0]), rtol=xp.by_width(1e-9, 1e-5))
    assert xp.holds(model.coef_)
    assert (model.l1_, model.l2_, model.method_) == (1, 1, "proximal Newton")


@pytest.mark.parametrize(("m", "n"), [(200, 12), (30, 150)])
@pytest.mark.parametrize(("l1", "l2"), [(20, 0), (5, 5)])
def test_the_elastic_net_is_that_of_scikit_learn(xp, m, n, l1, l2):
    X, y = map(xp.rounded, datasets.regression(m, n))
    peer = ElasticNet((l1 + l2) / m, l1_ratio=l1 / (l1 + l2), tol=1e-13, max_iter=10**6).fit(X, y)
    model = Linear(l2, l1=l1).fit(xp(X), xp(y))
    assert_near(model.coef_, peer.coef_, xp.by_width(1e-7, 1e-6))
    assert_close(host(model.coef_) == 0, peer.coef_ == 0)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("l1", "l2"), [(30, 0), (3, 0), (3, 3)])
def test_ames_agrees_with_scikit_learn(standardize, l1, l2):
    X, y = ames()
    model = Linear(l2, l1=l1, standardize=standardize).fit(X, y)
    A = (X - X.mean(axis=0)) / (X.std(axis=0) if standardize else 1)
    settings = {"l1_ratio": l1 / (l1 + l2), "tol": 2e-8, "max_iter": 10**6, "precompute": True}
    peer = ElasticNet((l1 + l2) / len(y), **settings).fit(A, y)
    # Dependent columns leave the lasso's coefficients open, but not its predictions.
    assert_close(model.predict(X), peer.predict(A), atol=1e-6)
    assert_optimal(model, X, y)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("classes", "multiclass"), [(2, "softmax"), (3, "softmax"), (3, "one_vs_all")]
)
def test_classifiers_reach_the_optimum_in_any_units(xp64, classes, multiclass, standardize):
    X, y = datasets.classification(200, 8, classes)
    X = np.column_stack([X * np.logspace(-2, 2, 8), X[:, 0] + X[:, 1], X[:, 3]])
    weight = np.random.default_rng(0).random(200) + 0.5
    model = Logistic(0, l1=4, multiclass=multiclass, standardize=standardize)
    model.fit(xp64(X), xp64(y), sample_weight=xp64(weight))
    assert_optimal(model, X, y, weight)
    assert 0 < np.count_nonzero(host(model.coef_)) < host(model.coef_).size


@given(st.integers(0, 10**6), st.integers(5, 60), st.integers(2, 80), st.floats(0.01, 0.9))
def test_any_shape_reaches_the_optimum_for_each_target(seed, m, n, share):
    X, Y = datasets.regression(m, n, 2, seed)
    strongest = np.abs(X.T @ (Y - Y.mean(axis=0))).max()
    assert_optimal(Linear(l1=share * strongest).fit(X, Y), X, Y)
    assert not Linear(l1=1.001 * strongest).fit(X, Y).coef_.any()


def test_many_coefficients_in_use_need_no_hessian(xp64):
    X, y = datasets.regression(150, 40)
    with as_if("too many in use"):
        model = Linear(l1=10).fit(xp64(X), xp64(y))
    assert model.method_ == "orthant-wise L-BFGS"
    exact = LassoLars(10 / 150).fit(X, y).coef_
    assert_near(model.coef_, exact, 1e-3)
    assert_close(host(model.coef_) == 0, exact == 0)


def test_sparse_rows_with_thousands_of_columns():
    X = scipy.sparse.random_array((400, 5000), density=0.01, format="csr", random_state=0)
    y = X @ np.cos(np.arange(5000))
    assert_optimal(Linear(l1=1).fit(X, y), X, y)
    assert_optimal(Logistic(0, l1=0.5).fit(X, y > 0), X, 1 * (y > 0))


@pytest.mark.parametrize(("m", "n"), [(100, 5), (20, 60)])
def test_a_standardised_ridge_is_a_ridge_on_scaled_columns(xp64, m, n):
    X, y = datasets.regression(m, n)
    X = X * np.logspace(-3, 3, n) + 7
    model = Linear(30, standardize=True).fit(xp64(X), xp64(y))
    assert_near(host(model.coef_) * X.std(axis=0), Ridge(30).fit(X / X.std(axis=0), y).coef_, 1e-8)


def test_a_stream_standardises_by_all_its_rows():
    X, y = datasets.regression()
    model = Linear(30, standardize=True)
    for rows in np.array_split(np.arange(200), 3):
        model.partial_fit(100 * X[rows], y[rows])
    assert_near(model.coef_, Linear(30, standardize=True).fit(X, y).coef_ / 100, 1e-9)


@pytest.mark.parametrize("kind", [Linear, Logistic])
def test_what_cannot_make_zeros_refuses_l1(kind):
    X, y = datasets.classification()
    for solver in "lbfgs", "gd", "sgd", "adam":
        with pytest.raises(ValueError, match="l1"):
            kind(l1=1, solver=solver).fit(X, y)
    with pytest.raises(ValueError, match="partial_fit cannot make the exact zeros"):
        kind(l1=1).partial_fit(X, y, **({"classes": [0, 1]} if kind is Logistic else {}))
    with pytest.raises(ValueError, match="l1"):
        kind(l1=1).fit(X, y).summary(X, y)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf, "big", [], [1, -1], [[1, 2]], None])
@pytest.mark.parametrize("name", ["l1", "l2"])
def test_a_bad_penalty_is_named(name, bad):
    with pytest.raises((TypeError, ValueError), match=name):
        Linear(**{name: bad}).fit(*datasets.regression())


def test_a_file_keeps_the_standardised_penalty():
    X, y = datasets.regression()
    model = Linear(300, standardize=True).fit(X * [1, 10, 100, 1, 1], y)
    model.save(file := io.BytesIO())
    loaded = xpml.load(io.BytesIO(file.getvalue()))
    tables = (one.summary(X * [1, 10, 100, 1, 1], y).covariance for one in (model, loaded))
    assert_close(*tables)
