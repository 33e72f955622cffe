"""Tables that are awkward in the ways that real ones are, with answers known by other means."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.estimators import every_estimator
from tests.reference import exact_ridge, theta_of

YEAR = 3.15e7


@pytest.fixture(scope="module")
def houses():
    table = pd.read_csv(datasets.outside("tables/ames.csv"))
    features = pd.get_dummies(table.iloc[:, 3:-1], drop_first=True).astype(float)
    return features.fillna(features.median()).to_numpy(), np.log(table["SalePrice"].to_numpy())


def highest_score(X, y):
    varying = X[:, np.ptp(X, axis=0) > 0]
    scaled, centred = (varying - varying.mean(0)) / varying.std(0), y - y.mean()
    fitted = scaled @ np.linalg.pinv(scaled, rtol=1e-10) @ centred
    return fitted @ fitted / (centred @ centred)


@pytest.mark.parametrize("l2", [0, 3])
@pytest.mark.parametrize("how", ["fit", "lbfgs", "partial_fit"])
def test_few_flats_with_a_total_and_a_constant(xp64, how, l2):
    lower, upper = np.array([[950, 1320, 610, 1485, 770], [0, 0, 580, 904, 0]])
    X = np.column_stack([lower, upper, lower + upper, [5, 7, 6, 9, 4], np.ones(5), upper > 0])
    y = np.array([11.9, 12.2, 11.7, 12.6, 11.5])
    model = xpml.LinearRegression(l2, solver="lbfgs" if how == "lbfgs" else "auto")
    for part in np.split(np.arange(5), [2] if how == "partial_fit" else []):
        getattr(model, how.replace("lbfgs", "fit"))(xp64(X[part]), xp64(y[part]))
    assert_close(theta_of(model), exact_ridge(X, y, l2 or 1e-30), rtol=1e-7, atol=1e-14)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_fewer_houses_than_columns(houses, method):
    X, y = (part[300:550] for part in houses)
    model = getattr(xpml.LinearRegression(), method)(X, y)
    assert model.score(X, y) == pytest.approx(highest_score(X, y), abs=1e-9)


@pytest.mark.parametrize("solver", ["lbfgs", "gd"])
def test_iterative_solvers_on_the_houses(houses, solver):
    for first in range(3):
        X, y = (np.delete(part, np.s_[first::4], axis=0) for part in houses)
        model = xpml.LinearRegression(solver=solver).fit(X, y)
        assert model.score(X, y) == pytest.approx(highest_score(X, y), abs=1e-7)


@pytest.mark.parametrize("estimator", [xpml.LinearRegression, xpml.LogisticRegression])
def test_the_unit_of_a_time_beside_many_sparse_shops(estimator):
    rng = np.random.default_rng(1)
    shop, when = rng.integers(1200, size=5000), rng.random(5000)
    y = 4 * when + rng.normal(size=1200)[shop] + rng.logistic(0, 0.3, 5000) > 2
    shops = scipy.sparse.eye_array(1200, format="csr")[shop]
    models = [
        estimator().fit(scipy.sparse.hstack([shops, unit * (1.7e9 + YEAR * when[:, None])]), y)
        for unit in (1e-3, 1e6, 1e9)
    ]
    assert {model.method_ for model in models} <= {
        "conjugate gradients",
        "L-BFGS, diagonal Hessian",
    }
    assert_close([model.loss_curve_[-1] for model in models], models[0].loss_curve_[-1], 1e-7)


@every_estimator
def test_weights_on_many_narrow_float32_rows(xp32, subject):
    X, y = subject.data(20_000, 8)
    weight = 1.0 + np.arange(20_000) % 3
    single, double = subject().fit(xp32(X), y, xp32(weight)), subject().fit(X, y, weight)
    assert_near(subject.answer(single, xp32(X[:50])), subject.answer(double, X[:50]), 2e-3)


@pytest.mark.parametrize("shape", [(40, 90), (600, 60)])
@pytest.mark.parametrize("unit", [1e3, 1e9])
@pytest.mark.parametrize("copies", [1, 2])
def test_pca_beside_a_timestamp(xp64, shape, unit, copies):
    rest, times = (
        datasets.correlated(*shape),
        np.random.default_rng(5).integers(YEAR, size=shape[0]),
    )
    X = np.column_stack([rest, *[(1.7e9 + times) * unit] * copies])
    model = xpml.PCA(6).fit(xp64(X))
    # So huge a column is an axis by itself, and the others are those of what it leaves unexplained.
    basis = np.linalg.qr(np.column_stack([np.ones(len(X)), times]))[0]
    left, sizes, _ = np.linalg.svd(rest - basis @ (basis.T @ rest), full_matrices=False)
    assert_close(model.explained_variance_[1:], sizes[:5] ** 2 / (len(X) - 1), rtol=1e-8)
    assert_near(np.abs(host(model.transform(xp64(X)))[:, 1:]), np.abs(left * sizes)[:, :5], 1e-7)


@pytest.mark.parametrize("total", [1e-9, 1, 1 + 1e-7, 1.01])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_equal_weights_that_are_shares_change_no_variance(xp, total, method):
    X, weight = xp.rounded(datasets.correlated(300, 4)), xp(np.full(300, total / 300))
    pca = getattr(xpml.PCA(), method)(xp(X), None, weight)
    assert_close(pca.explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[::-1], rtol=1e-5)
    scaler = getattr(xpml.StandardScaler(ddof=1), method)(xp(X), None, weight)
    assert_close(scaler.var_, X.var(axis=0, ddof=1), rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (xpml.LinearRegression(), "predict"),
        (xpml.LinearRegression(solver="lbfgs"), "predict"),
        (xpml.LogisticRegression(), "decision_function"),
        (xpml.PCA(), "transform"),
        (xpml.StandardScaler(), "transform"),
    ],
    ids=str,
)
def test_float32_dates_give_the_float64_answer(xp32, any_size, model, method):
    rng = np.random.default_rng(2)
    X = xp32.rounded(
        np.column_stack([rng.choice([20250310, 20250312, 20250316], 3000), rng.normal(size=3000)])
    )
    y = (X[:, 0] - 20250312) / 2 + X[:, 1] + rng.logistic(size=3000) > 0
    want = getattr(model.fit(X, y), method)(X)
    assert_near(getattr(model.fit(xp32(X), y), method)(xp32(X)), want, 1e-5)


def test_dates_as_the_target_of_float32_features(xp32):
    X = xp32.rounded(datasets.correlated(200, 2))
    y = 20250315 + X @ [2, 1]
    model = xpml.LinearRegression().fit(xp32(X), y)
    assert_close(model.predict(xp32(X)), y, atol=1e-5)
    assert host(model.fit(xp32(X), y - 20250315).predict(xp32(X))).dtype == np.float32


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_a_slope_too_large_for_float32(xp32, solver):
    X = xp32.rounded(1e-30 * datasets.correlated(50, 1))
    model = xpml.LinearRegression(solver=solver).fit(xp32(X), xp32(1e40 * X[:, 0]))
    assert_close(model.coef_, 1e40, rtol=1e-6)
