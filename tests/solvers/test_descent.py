"""Gradient descent, SGD and Adam on the linear models."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.reference import logistic_cost, ridge, targets_of, theta_of

SOLVERS = ["gd", "sgd", "adam"]


def loop(X, y, predict, solver, rate, l2, size, momentum, epochs, weight, intercept):
    A, theta = np.column_stack([np.full(len(X), float(intercept)), X]), np.zeros(X.shape[1] + 1)
    velocity = square = t = 0
    A, y, weight = A[weight > 0], y[weight > 0], weight[weight > 0]
    for _ in range(epochs):
        for start in range(0, len(A), size):
            a, target, w = (part[start : start + size] for part in (A, y, weight))
            gradient = a.T @ (w * (predict(a @ theta) - target)) / (len(a) * weight.mean())
            gradient[1:] += l2 * theta[1:] / weight.sum()
            if solver == "adam":
                t += 1
                velocity = momentum * velocity + (1 - momentum) * gradient
                square = 0.999 * square + 0.001 * gradient**2
                size_of_gradient = np.sqrt(square / (1 - 0.999**t))
                theta = theta - rate * velocity / (1 - momentum**t) / (size_of_gradient + 1e-8)
            else:
                velocity = momentum * velocity - rate * gradient
                theta = theta + velocity
    return theta[:, None]


@pytest.mark.parametrize("solver", SOLVERS)
@given(
    is_logistic=st.booleans(),
    size=st.sampled_from([1, 7, 100]),
    momentum=st.sampled_from([0.0, 0.6]),
    l2=st.sampled_from([0.0, 3.0]),
    weighted=st.booleans(),
    intercept=st.booleans(),
)
def test_a_given_rate_is_the_obvious_loop(
    xp, solver, is_logistic, size, momentum, l2, weighted, intercept
):
    X, y = datasets.classification(30) if is_logistic else datasets.regression(30)
    weight = np.arange(30.0) % 4 if weighted else np.ones(30)
    estimator = xpml.LogisticRegression if is_logistic else xpml.LinearRegression
    model = estimator(l2, solver=solver, learning_rate=0.02, batch_size=size, momentum=momentum)
    model.set_params(shuffle=False, max_iter=3, tol=0, fit_intercept=intercept)
    model.fit(xp(X), xp(y), xp(weight) if weighted else None)
    predict, size = expit if is_logistic else np.asarray, 100 if solver == "gd" else size
    want = loop(X, y, predict, solver, 0.02, l2, size, momentum, 3, weight, intercept)
    assert_near(theta_of(model), want, xp.by_width(1e-11, 1e-5))
    assert len(model.loss_curve_) == 3


@pytest.mark.parametrize(
    ("name", "exercise", "steps"),
    [("ex1data1", "ex1_linear", 1500), ("ex1data2", "ex1_multivariate", 400)],
)
def test_course_iterates(xp, name, exercise, steps):
    X, y = datasets.course_table(name)
    X = X if X.shape[1] == 1 else (X - X.mean(0)) / X.std(0, ddof=1)
    model = xpml.LinearRegression(solver="gd", learning_rate=0.01, max_iter=steps)
    with pytest.warns(xpml.ConvergenceWarning, match="max_iter"):
        model.fit(xp(X), xp(y))
    assert_near(
        theta_of(model)[:, 0], datasets.answer(exercise, "theta_gd"), xp.by_width(1e-12, 1e-5)
    )


def areas():
    area = np.linspace(500, 4000, 200)
    return area[:, None], 150 * area


@pytest.mark.parametrize("solver", SOLVERS)
def test_unscaled_areas_give_the_right_slope(xp, solver):
    model = xpml.LinearRegression(solver=solver, random_state=0).fit(*map(xp, areas()))
    assert_close(model.coef_, [150.0], rtol=1e-4)


@pytest.mark.parametrize(
    ("solver", "rate", "steps"),
    [
        ("sgd", 0.01, 1000),
        ("gd", 0.01, 1000),
        ("gd", 0.01, 1),
        ("gd", 3.4e-7, 30),
        ("adam", 1e6, 5),
    ],
)
def test_divergence_is_an_error_with_a_remedy(xp, solver, rate, steps):
    model = xpml.LinearRegression(solver=solver, learning_rate=rate, max_iter=steps)
    with pytest.raises(xpml.DivergenceError, match="learning_rate='auto'"):
        model.fit(*map(xp, areas()))
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_a_logistic_cost_that_blows_up_without_overflowing(solver):
    X, y = datasets.classification()
    with pytest.raises(xpml.DivergenceError):
        xpml.LogisticRegression(solver=solver, learning_rate=0.1, max_iter=50).fit(X * 1e3, y)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_rate_that_barely_moves_is_not_convergence(solver):
    X, y = datasets.regression()
    model = xpml.LinearRegression(solver=solver, learning_rate=1e-13, max_iter=30)
    with pytest.warns(xpml.ConvergenceWarning):
        model.fit(X, y)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_a_good_rate_converges(xp, solver):
    X, y = datasets.regression()
    model = xpml.LinearRegression(
        solver=solver, learning_rate=0.1 if solver == "gd" else 0.01, random_state=0
    ).fit(xp(X), xp(y))
    assert model.converged_
    assert_near(theta_of(model), ridge(X, y), 1e-3 if solver == "gd" else 3e-2)


def awkward_units(m, classes):
    X, y = datasets.classification(m, 6, classes) if classes else datasets.regression(m, 6)
    X[:, 1] += 30 * X[:, 0]
    X[:, 2] = np.arange(m) % 97 == 0
    order = np.argsort(y)
    return (X[order] + 5) * np.logspace(-3, 5, 6), y[order]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("m", [300, 40_000])
@pytest.mark.parametrize("kind", ["linear", "binary", "softmax", "one_vs_all"])
def test_the_automatic_rate_gets_within_tol_on_sorted_unscaled_data(xp, solver, m, kind):
    X, y = awkward_units(m, {"linear": 0, "binary": 2}.get(kind, 3))
    estimator = xpml.LinearRegression if kind == "linear" else xpml.LogisticRegression
    settings = {"l2": 1.0} | ({"multiclass": kind} if kind == "one_vs_all" else {})
    least = estimator(solver="lbfgs", **settings).fit(xp(X), xp(y)).loss_curve_[-1]
    model = estimator(solver=solver, random_state=0, **settings).fit(xp(X), xp(y))
    assert model.n_iter_ < 100
    assert model.loss_curve_[-1] == pytest.approx(least, rel=1e-6 if solver == "gd" else 2e-3)
    if kind != "linear":
        cost = logistic_cost(
            theta_of(model), xp.rounded(X), targets_of(y), 1, None, kind == "softmax"
        )
        assert cost == pytest.approx(model.loss_curve_[-1], rel=1e-5)


@pytest.mark.parametrize(
    "settings", [{"batch_size": 1}, {"momentum": 0.9}, {"shuffle": False}], ids=str
)
def test_the_automatic_rate_suits_other_settings(settings):
    X, y = datasets.regression(100)
    model = xpml.LinearRegression(solver="sgd", random_state=0, **settings).fit(X * 1e3, y)
    assert_near(model.predict(X * 1e3), ridge(X, y)[0] + X @ ridge(X, y)[1:, 0], 0.02)


def test_one_seed_is_one_batch_order_on_every_backend(xp):
    X, y = datasets.regression()

    def fit(X, y, seed):
        model = xpml.LinearRegression(solver="sgd", learning_rate=0.05, batch_size=4)
        return model.set_params(max_iter=2, tol=0, random_state=seed).fit(X, y).coef_

    assert_near(fit(xp(X), xp(y), 1), fit(X, y, 1), 1e-5)
    assert np.abs(fit(X, y, 1) - fit(X, y, 2)).max() > 1e-2


def test_a_warm_start_continues_the_descent():
    X, y = datasets.regression()
    settings = {"solver": "gd", "learning_rate": 0.05, "tol": 0}
    twice = xpml.LinearRegression(max_iter=5, warm_start=True, **settings).fit(X, y).fit(X, y)
    assert_near(twice.coef_, xpml.LinearRegression(max_iter=10, **settings).fit(X, y).coef_, 1e-12)


@pytest.mark.parametrize("solver", ["auto", "sgd"])
@pytest.mark.parametrize(("classes", "batch", "m"), [(2, 1, 600), (3, 20, 4000), (2, 1000, 20_000)])
def test_logistic_partial_fit_learns_from_an_unscaled_stream(xp, solver, classes, batch, m):
    X, y = datasets.classification(m, 4, classes)
    X = (X + 3) * [1e4, 1, 0.1, 100]
    model = xpml.LogisticRegression(solver=solver, random_state=0)
    for start in range(0, m, batch):
        part = slice(start, start + batch)
        model.partial_fit(xp(X[part]), xp(y[part]), classes=range(classes))
    cost = logistic_cost(theta_of(model), X, targets_of(y), 1, None, classes > 2)
    assert cost < 1.05 * xpml.LogisticRegression().fit(X, y).loss_curve_[-1]
    assert model.n_iter_ == m // batch


def test_partial_fit_with_a_given_rate_is_one_epoch_of_fit(xp):
    X, y = map(xp, datasets.classification())
    settings = {"solver": "sgd", "learning_rate": 0.1, "random_state": 0, "tol": 0}
    once = xpml.LogisticRegression(**settings).partial_fit(X, y, classes=[0, 1])
    assert_close(once.coef_, xpml.LogisticRegression(max_iter=1, **settings).fit(X, y).coef_)


def test_partial_fit_after_fit_keeps_what_was_learnt(xp):
    X, y = datasets.classification(2000)
    model = xpml.LogisticRegression().fit(xp(X * 100), xp(y))
    before = host(model.predict_proba(xp(X * 100)))
    for row in range(20):
        model.partial_fit(xp(X[[row]] * 100), xp(y[[row]]))
    assert np.abs(host(model.predict_proba(xp(X * 100))) - before).mean() < 0.03


@pytest.mark.parametrize("estimator", [xpml.LogisticRegression, xpml.MLPClassifier])
def test_partial_fit_refusals(estimator):
    with pytest.raises(ValueError, match="classes must be passed"):
        estimator().partial_fit([[0]], [0])
    with pytest.raises(ValueError, match="label 2, which is not among"):
        estimator().partial_fit([[0]], [2], classes=[0, 1])
    with pytest.raises(ValueError, match="partial_fit needs solver"):
        estimator(solver="lbfgs").partial_fit([[0]], [0], classes=[0, 1])
    with pytest.raises(ValueError, match="make class_weight a dict"):
        estimator(class_weight="balanced").partial_fit([[0]], [0], classes=[0, 1])
    with pytest.raises(ValueError, match="not those of the last fit"):
        estimator().partial_fit([[0]], [0], classes=[0, 1]).partial_fit([[0]], [0], classes=[0, 2])


def test_a_first_epoch_that_is_just_too_short_to_cut():
    X, y = datasets.classification(16 * 600, 1)
    assert xpml.LogisticRegression(solver="sgd", random_state=0).fit(X, y).converged_


@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_an_absent_intercept_stays_absent(xp, solver):
    X, y = datasets.regression()
    model = xpml.LinearRegression(solver=solver, fit_intercept=False, random_state=0)
    assert float(model.fit(xp(X), xp(y)).intercept_) == 0
