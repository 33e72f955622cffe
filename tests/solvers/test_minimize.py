import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from xpml.backend import namespace_of
from xpml.optimize.directions import CurvaturePairs


def rosenbrock(x):
    x = host(x).astype(float)
    return rosen(x), rosen_der(x)


@pytest.mark.parametrize("size", [2, 12])
def test_rosenbrock(xp, size):
    found = xpml.minimize(rosenbrock, xp(np.full(size, -0.3)))
    assert xp.holds(found.x)
    assert host(found.x).dtype == xp.width
    assert_close(found.x, 1.0, atol=xp.by_width(1e-9, 1e-3))
    assert found.converged
    assert (found.n_iter, found.cost) == (len(found.history), found.history[-1])


def test_the_course_optimum_on_unscaled_data(xp64):
    X, y = map(xp64, datasets.course_table("ex2data1"))
    found = xpml.minimize(lambda theta: xpml.objectives.logistic(theta, X, y), xp64(np.zeros(3)))
    assert_close(found.x, datasets.answer("ex2_logistic", "theta_optimum"), rtol=1e-6)


def test_a_list_of_arrays(xp):
    goal = [xp(np.arange(6.0).reshape(2, 3)), xp([7.0])]

    def distance(parts):
        gaps = [part - aim for part, aim in zip(parts, goal, strict=True)]
        return sum(np.sum(host(gap) ** 2) for gap in gaps) / 2, gaps

    found = xpml.minimize(distance, [0 * aim for aim in goal])
    for part, aim in zip(found.x, goal, strict=True):
        assert_close(part, aim, atol=1e-5)
    assert xpml.check_gradient(distance, [2 * aim for aim in goal]) < 1e-9


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_the_units_of_the_cost_do_not_matter(scale):
    found = xpml.minimize(lambda x: tuple(scale * part for part in rosenbrock(x)), [-1.2, 1.0])
    assert_close(found.x, 1.0, atol=1e-8)


def test_a_region_without_a_finite_cost_is_avoided():
    found = xpml.minimize(lambda x: (np.sum(50 * x - np.log(x)), 50 - 1 / x), [1.0])
    assert_close(found.x, 0.02, rtol=1e-8)


def test_starting_at_the_minimum():
    found = xpml.minimize(rosenbrock, [1.0, 1.0])
    assert (found.converged, found.cost) == (True, 0)


def test_a_wrong_gradient_warns():
    with pytest.warns(xpml.ConvergenceWarning, match="test it with check_gradient"):
        found = xpml.minimize(lambda x: (np.sum(x**2), -x), [1.0])
    assert not found.converged


@pytest.mark.parametrize(
    ("fun", "message"),
    [
        (lambda x: 1.0, "must return a pair"),
        (lambda x: (1.0, np.ones(3)), "gradient has shapes"),
        (lambda x: (np.nan, x), "not finite at theta"),
    ],
)
def test_bad_functions(fun, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xpml.minimize(fun, [1.0, 2.0])


@given(count=st.integers(1, 25))
def test_the_compact_form_equals_plain_bfgs_updates(xp64, count):
    rng = np.random.default_rng(count)
    s = rng.normal(size=(count, 6))
    y = s * rng.uniform(0.5, 2, 6) * np.where(np.arange(count) % 4 == 1, -1, 1)[:, None]
    gradient = rng.normal(size=(1, 6))
    pairs = CurvaturePairs(namespace_of(xp64(s)), xp64(gradient))
    for i in range(count):
        pairs.add(xp64(s[[i]]), xp64(y[[i]]), lambda vector: vector)

    usable = [(a, b) for a, b in zip(s[-10:], y[-10:], strict=True) if a @ b > 0]
    inverse = np.eye(6) * (usable[-1][0] @ usable[-1][1]) / (usable[-1][1] @ usable[-1][1])
    for a, b in usable:
        turn = np.eye(6) - np.outer(a, b) / (a @ b)
        inverse = turn @ inverse @ turn.T + np.outer(a, a) / (a @ b)
    assert_near(pairs.times(xp64(gradient), lambda vector: vector), gradient @ inverse, 1e-10)


def test_parameters_of_very_different_sizes(xp64):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(5e5, 2e5, 1000), rng.normal(0.05, 0.01, 1000)])
    y = X @ [1e-5, 300] + rng.logistic(size=1000) > 20
    found = xpml.minimize(
        lambda theta: xpml.objectives.logistic(theta, xp64(X), y), xp64(np.zeros(3))
    )
    assert found.cost == pytest.approx(xpml.LogisticRegression(l2=0).fit(X, y).loss_curve_[-1])


def test_a_start_whose_cost_dwarfs_the_minimum():
    assert xpml.minimize(
        lambda x: (np.cosh(x).sum(), np.sinh(x)), [100.0, 3]
    ).cost == pytest.approx(2)


def test_a_cost_without_a_minimum():
    with pytest.raises(xpml.DivergenceError, match="no minimum"):
        xpml.minimize(lambda x: (x.sum(), np.ones(2)), [0.0, 0.0])


@pytest.mark.parametrize("settings", [{}, {"momentum": 0.5}, {"learning_rate": 0.5}], ids=str)
def test_gradient_descent(xp, settings):
    X, y = map(xp, datasets.classification())
    found = xpml.minimize(
        lambda theta: xpml.objectives.logistic(theta, X, y, 1), xp(np.zeros(5)), "gd", **settings
    )
    assert found.converged
    assert found.cost == pytest.approx(xpml.LogisticRegression().fit(X, y).loss_curve_[-1], 1e-5)


def test_stochastic_solvers_need_an_estimator():
    with pytest.raises(ValueError, match="needs rows"):
        xpml.minimize(rosenbrock, [0.0, 0.0], "adam")
