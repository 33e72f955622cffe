"""Each route runs, as `method_` shows, and gets the answer by itself."""

import numpy as np
import pytest
import scipy.sparse

import xpml
from tests import datasets
from tests.backends import assert_near
from tests.models.test_logistic_regression import assert_optimal
from tests.models.test_pca import by_svd
from tests.reference import ridge, theta_of
from tests.routes import as_if


def table(kind):
    X = datasets.correlated(*((30, 70) if "wide" in kind else (400, 6)))
    if "dependent" in kind:
        X[:, -1], X[-1] = X[:, 0] - 2 * X[:, 1], X[0]
        X[-1, -1] = X[0, -1]
    if "close" in kind:
        X[:, 1] = X[:, 0] + (1e-6 if "very" in kind else 1e-2) * X[:, 1]
    return X


@pytest.mark.parametrize(
    ("kind", "solver", "method"),
    [
        ("plain", "auto", "normal equations"),
        ("close", "auto", "normal equations, refined"),
        ("very close", "auto", "QR, refined"),
        ("dependent", "auto", "QR, refined"),
        ("wide", "auto", "dual normal equations"),
        ("wide dependent", "auto", "graded row space, normal equations"),
        ("plain", "lbfgs", "L-BFGS, Hessian per output"),
        ("plain", "gd", "gradient descent, Hessian per output"),
        ("dependent", "lbfgs", "L-BFGS, Hessian per output, least norm"),
        ("very close", "lbfgs", "singular vectors, L-BFGS, Hessian per output"),
        ("wide", "lbfgs", "row space, L-BFGS, Hessian per output"),
    ],
)
def test_least_squares(xp64, kind, solver, method):
    X = table(kind)
    y = X[:, 0] + X[:, 2] + 0.1 * np.cos(np.arange(len(X))) + 3
    model = xpml.LinearRegression(solver=solver, tol=1e-16).fit(xp64(X), xp64(y))
    assert model.method_.startswith(method)
    assert_near(theta_of(model), ridge(X, y), 1e-7)


@pytest.mark.parametrize("l2", [0, 3])
@pytest.mark.parametrize("intercept", [False, True])
def test_the_dual_route_takes_weights_and_several_targets(xp, l2, intercept):
    X, weight = xp.rounded(table("wide") + 1), np.arange(30) % 4
    Y = xp.rounded(X[:, :2] + np.cos(np.arange(30))[:, None] + 50)
    model = xpml.LinearRegression(l2, fit_intercept=intercept).fit(xp(X), xp(Y), weight)
    assert (model.method_, model.rank_) == ("dual normal equations", 22 - intercept)
    assert_near(theta_of(model), ridge(X, Y, l2, weight, intercept), xp.by_width(1e-11, 1e-6))


@pytest.mark.parametrize(
    ("kind", "ways", "method"),
    [
        ("plain", [], "Newton"),
        ("plain", ["large"], "L-BFGS, Hessian per output"),
        ("plain", ["dear Hessians"], "L-BFGS, diagonal Hessian"),
        ("very close", ["large"], "singular vectors, L-BFGS, Hessian per output"),
        ("dependent", ["large"], "L-BFGS, Hessian per output, least norm"),
        ("wide", ["large"], "row space, L-BFGS, Hessian per output"),
        ("wide dependent", ["large"], "graded row space, L-BFGS, Hessian per output"),
    ],
)
def test_logistic_regression(xp64, kind, ways, method):
    X = table(kind)
    y = datasets.labels_for(X)
    with as_if(*ways):
        model = xpml.LogisticRegression(float("wide" in kind or "diagonal" in method)).fit(
            xp64(X), xp64(y)
        )
    assert model.method_ == method
    assert_optimal(model, X, y)


@pytest.mark.parametrize(
    ("classes", "multiclass"), [(2, "softmax"), (3, "softmax"), (3, "one_vs_all")]
)
@pytest.mark.parametrize("intercept", [False, True])
def test_a_low_rank_hessian_finishes_ordinary_columns(xp, classes, multiclass, intercept):
    X, y = datasets.classification(1500, 24, classes)
    X, weight = xp.rounded((X + 0.5) * np.logspace(-0.5, 0.5, 24)), np.arange(1500) % 3
    model = xpml.LogisticRegression(10, multiclass=multiclass, fit_intercept=intercept)
    with as_if("worth a low rank"):
        model.fit(xp(X), xp(y), weight)
    assert model.method_ == "L-BFGS, low-rank Hessian"
    assert_optimal(model, np.repeat(X, weight, axis=0), np.repeat(y, weight))


def test_a_low_rank_hessian_leaves_a_plateau_to_the_next_route(xp64):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 40))
    y = rng.random(1000) < 1 / (1 + np.exp(-2 * X[:, 1]))
    X[:, 1] += (stamps := 1e6 * X[:, 0])
    X[:, 0] = stamps
    with as_if("worth a low rank"):
        model = xpml.LogisticRegression().fit(xp64(X), xp64(y))
    assert "low-rank" not in model.method_
    assert_optimal(model, X, y)


@pytest.mark.parametrize(("solver", "form"), [("lbfgs", "diagonal"), ("auto", "low-rank")])
def test_many_wide_rows_try_descent_before_the_row_space(xp64, monkeypatch, solver, form):
    monkeypatch.setattr("xpml.solvers.linear.curvature.price", lambda rows, form: np.inf)
    X, y = datasets.classification(450, 451)
    with as_if("many wide rows"):
        easy, hard = (
            xpml.LogisticRegression(l2, solver=solver).fit(xp64(rows), xp64(y))
            for l2, rows in [(300, X), (0.1, X.cumsum(axis=1))]
        )
    assert easy.method_ == f"L-BFGS, {form} Hessian"
    assert "row space" in hard.method_
    assert_optimal(easy, X, y, steps=4)


def test_a_stalled_stochastic_fit_is_finished_by_the_careful_route(xp64):
    X, y = datasets.regression(60, 3)
    model = xpml.LinearRegression(solver="sgd", tol=1e-14, random_state=0).fit(xp64(X), xp64(y))
    assert model.method_.startswith("L-BFGS")
    assert_near(theta_of(model), ridge(X, y), 1e-7)


def test_conjugate_gradients_that_stall_are_finished_directly(monkeypatch):
    monkeypatch.setattr("xpml.solvers.linear.task._STALLED_STEPS", 3)
    X, y = datasets.regression(200, 30)
    with as_if("too broad to square"):
        model = xpml.LinearRegression(1).fit(scipy.sparse.csr_array(X), y)
    assert model.method_.startswith("normal equations")
    assert_near(theta_of(model), ridge(X, y, 1), 1e-12)


@pytest.mark.parametrize(
    ("kind", "count", "ways", "method"),
    [
        ("plain", 6, [], "covariance"),
        ("very close", 6, [], "SVD"),
        ("wide", 5, [], "row space"),
        ("wide dependent", 29, [], "graded row space"),
        ("wide", 2, ["worth iterating"], "block Lanczos"),
    ],
)
def test_pca(xp64, kind, count, ways, method):
    X = table(kind) if not ways else datasets.correlated(90, 300)
    with as_if(*ways):
        model = xpml.PCA(count).fit(xp64(X))
    assert model.method_ == method
    assert_near(model.explained_variance_, by_svd(X)[0][:count], 1e-9)


@pytest.mark.parametrize("estimator", [xpml.LinearRegression, xpml.LogisticRegression])
def test_nearly_equal_columns_in_small_units_among_many_sparse_ones(estimator):
    rng = np.random.default_rng(0)
    year, length = 2020 + rng.random(4000), rng.exponential(1, 4000)
    rare = scipy.sparse.random_array((4000, 100), density=0.015, random_state=0)
    X = scipy.sparse.hstack([rare, rng.random((4000, 70)), np.c_[year, year + 1e-7 * length]])
    y = length + rng.logistic(size=4000) > 1
    plain = np.column_stack([X.toarray()[:, :-1], length])
    best = estimator(0, solver="lbfgs").fit(plain, y).loss_curve_[-1]
    with as_if("too broad to square", "beyond rescue"):
        model = estimator(0).fit(X, y)
    assert model.method_ in ("conjugate gradients", "L-BFGS, diagonal Hessian")
    assert model.loss_curve_[-1] == pytest.approx(best, rel=1e-5)


def test_sgd_leaves_the_diagonal_where_columns_are_nearly_equal(xp64):
    X, y = datasets.regression(2000, 4)
    with as_if("dear Hessians"):
        model = xpml.LinearRegression(solver="sgd", random_state=0)
        assert model.fit(xp64(X), xp64(y)).method_ == "SGD, diagonal Hessian"
        best = model.score(xp64(X), xp64(y))
        X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
        assert model.fit(xp64(X), xp64(y)).score(xp64(X), xp64(y)) == pytest.approx(best, abs=1e-3)
