"""A route that is wrong, and says that it is done, costs time but not the answer."""

import numpy as np
import pytest

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.models.test_logistic_regression import assert_optimal
from tests.models.test_pca import by_svd
from tests.reference import ridge, theta_of
from xpml.linalg import principal_axes
from xpml.optimize.result import Stop
from xpml.solvers.linear import least_squares, plan, preconditioned
from xpml.solvers.linear.check import Proposal

X, y = datasets.classification()
X = X * [1e6, 1, 1e-3, 1] + [1.7e9, 0, 0, 0]


def spoilt(theta, by):
    """With the slope of the column in the smallest units off by a factor."""
    theta = theta * 1
    theta[3, :] *= by
    return theta


def test_a_shortcut_that_misses_a_small_column_is_overruled(xp64, monkeypatch):
    def careless(task, run=plan.NEWTON.proposals):
        yield Proposal(spoilt(next(run(task)).x, 0.99), Stop.SETTLED, "careless")

    routes = [plan.Route("careless", careless), plan.DESCENT]
    monkeypatch.setattr(plan, "TABLE", [("any", "any", "any", routes)])
    model = xpml.LogisticRegression(0).fit(xp64(X), xp64(y))
    assert model.method_.startswith("L-BFGS")
    assert_optimal(model, X, y, gap=1e-10)


@pytest.mark.parametrize("by", [0.9, 1e6])
def test_if_every_route_fails_the_user_is_told_and_no_worse_off(xp64, monkeypatch, by):
    def careless(*arguments, run=preconditioned._run, **options):
        found = run(*arguments, **options)
        return Proposal(spoilt(found.x, by), found.stop, found.route)

    monkeypatch.setattr(preconditioned, "_run", careless)
    message = "stopped short of its optimum" if by < 1 else "higher cost than it began"
    with pytest.warns(xpml.ConvergenceWarning, match=message):
        model = xpml.LinearRegression(solver="lbfgs").fit(xp64(X), xp64(y))
    assert not model.converged_
    assert model.score(xp64(X), xp64(y)) > -1e-12


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_direct_solution_is_checked_too(xp64, monkeypatch, method):
    def careless(*arguments, solve=least_squares.by_qr):
        slopes, root = solve(*arguments)
        return slopes * 50, 0 * root

    dependent = np.column_stack([X, X[:, 1]])
    monkeypatch.setattr(least_squares, "by_qr", careless)
    with pytest.warns(xpml.ConvergenceWarning, match="the cost still falls along column"):
        model = getattr(xpml.LinearRegression(), method)(xp64(dependent), xp64(y))
    assert not model.converged_
    assert model.score(xp64(dependent), xp64(y)) > -1e-12


def test_a_given_rate_that_ends_above_its_start_keeps_the_start(xp64):
    noise = np.tile([1.0, -1.0], 20)
    model = xpml.LinearRegression(
        solver="sgd", learning_rate=0.1, batch_size=1, shuffle=False, max_iter=2, tol=0
    )
    with pytest.warns(xpml.ConvergenceWarning, match="higher cost than it began"):
        model.fit(xp64(np.ones((40, 1))), xp64(noise))
    assert not theta_of(model).any()


def test_leaving_out_float32s_rounding_must_not_cost_an_exact_column(xp32):
    rng = np.random.default_rng(0)
    start, length = (1.7e9 + 3e8 * rng.random(500)).round(), rng.integers(2000, size=500)
    trips = xp32.rounded(np.column_stack([start, start + length, length]))
    model = xpml.LinearRegression().fit(xp32(trips), xp32(length / 60))
    assert_near(theta_of(model)[1:], ridge(trips, length / 60)[1:], 1e-5)


def test_wrong_weak_components_are_overruled(xp64, monkeypatch):
    def careless(*arguments, solve=principal_axes._from_scatter):
        axes = solve(*arguments)
        return axes._replace(squares=axes.squares * xp64([1, 1, 1, 1.01]))

    monkeypatch.setattr(principal_axes, "_from_scatter", careless)
    model = xpml.PCA().fit(xp64(X))
    assert model.method_ == "graded SVD"
    assert_close(model.explained_variance_, by_svd(X)[0], rtol=1e-6)

    monkeypatch.setattr(principal_axes, "_graded", lambda *_: careless(model._summary_, 4))
    with pytest.warns(xpml.ConvergenceWarning, match="weakest components are lost"):
        assert host(xpml.PCA().fit(xp64(X)).components_).shape == (4, 4)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("shape", [(500, 1), (5, 40)])
def test_an_offset_that_float64_cannot_cancel_is_named(xp64, shape, method):
    ticks = np.random.default_rng(0).integers(9, size=shape)
    with pytest.warns(xpml.ConvergenceWarning, match="subtract an offset"):
        getattr(xpml.LinearRegression(), method)(xp64(1e15 + ticks), xp64(1.0 * ticks.sum(axis=1)))


def test_a_given_rate_does_not_spoil_a_warm_start():
    X, y = datasets.regression()
    model = xpml.LinearRegression(solver="lbfgs", warm_start=True).fit(X, y)
    model.set_params(solver="sgd", learning_rate=0.05, batch_size=4, max_iter=2, tol=0)
    with pytest.warns(xpml.ConvergenceWarning, match="higher cost than it began"):
        model.fit(X, y)
    assert_near(theta_of(model), ridge(X, y), 1e-7)
