import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from xpml import objectives


def loop_cost(name, theta, X, Y, l2):
    total = l2 / 2 * sum(value**2 for value in theta[1:].flat)
    for x, y in zip(X, Y, strict=True):
        z = [theta[0, j] + sum(x * theta[1:, j]) for j in range(len(y))]
        for zj, yj in zip(z, y, strict=True):
            if name == "linear":
                total += (zj - yj) ** 2 / 2
            elif name == "logistic":
                total -= math.log(1 / (1 + math.exp(-zj if yj else zj)))
            else:
                total -= yj * math.log(math.exp(zj) / sum(map(math.exp, z)))
    return total / len(X)


@pytest.mark.parametrize("name", ["linear", "logistic", "softmax"])
@given(m=st.integers(1, 12), n=st.integers(1, 3), k=st.integers(2, 3), l2=st.sampled_from([0, 2.5]))
def test_cost_equals_a_loop_and_gradient_its_differences(xp, any_size, name, m, n, k, l2):
    rng = np.random.default_rng([m, n, k])
    X, theta = rng.normal(size=(m, n)), rng.normal(size=(n + 1, k))
    Y = np.eye(k)[rng.integers(k, size=m)]
    cost, gradient = getattr(objectives, name)(xp(theta), xp(X), xp(Y), l2)
    assert xp.holds(gradient)
    assert host(gradient).dtype == host(cost).dtype == xp.width
    assert_close(cost, loop_cost(name, theta, X, Y, l2), rtol=xp.by_width(1e-12, 1e-5))
    nudges = 1e-5 * np.eye(theta.size).reshape(-1, *theta.shape)
    rises = [
        loop_cost(name, theta + d, X, Y, l2) - loop_cost(name, theta - d, X, Y, l2) for d in nudges
    ]
    assert_near(gradient, np.reshape(rises, theta.shape) / 2e-5, xp.by_width(1e-8, 1e-5))


def microchips():
    X, y = datasets.course_table("ex2data2")
    return datasets.degree_six(X), y


def reservoir():
    data = datasets.course_matrices("ex5data1")
    return data["X"], data["y"].ravel()


def ex3_small_case():
    return np.arange(1, 16).reshape(3, 5).T / 10, np.array([1, 0, 1, 0, 1])


def table(name):
    return lambda: datasets.course_table(name)


@pytest.mark.parametrize(
    ("name", "data", "theta", "l2", "exercise", "cost_key", "gradient_key"),
    [
        ("linear", table("ex1data1"), [0, 0], 0, "ex1_linear", "cost_at_0_0", None),
        ("linear", table("ex1data1"), [-1, 2], 0, "ex1_linear", "cost_at_minus1_2", None),
        ("linear", reservoir, [1, 1], 1, "ex5_ridge", "cost", "gradient"),
        (
            "logistic",
            table("ex2data1"),
            [0, 0, 0],
            0,
            "ex2_logistic",
            "cost_at_zeros",
            "gradient_at_zeros",
        ),
        (
            "logistic",
            table("ex2data1"),
            [-24, 0.2, 0.2],
            0,
            "ex2_logistic",
            "cost_at_test_theta",
            "gradient_at_test_theta",
        ),
        (
            "logistic",
            microchips,
            [0] * 28,
            1,
            "ex2_logistic_regularised",
            "cost_at_zeros_lambda1",
            "gradient_first5_at_zeros_lambda1",
        ),
        (
            "logistic",
            microchips,
            [1] * 28,
            10,
            "ex2_logistic_regularised",
            "cost_at_ones_lambda10",
            "gradient_first5_at_ones_lambda10",
        ),
        (
            "logistic",
            ex3_small_case,
            [-2, -1, 1, 2],
            3,
            "ex3_logistic_small_case",
            "cost",
            "gradient",
        ),
    ],
)
def test_course_values(xp, name, data, theta, l2, exercise, cost_key, gradient_key):
    X, y = data()
    cost, gradient = getattr(objectives, name)(xp(np.array(theta, float)), xp(X), xp(y), l2=l2)
    assert_close(cost, datasets.answer(exercise, cost_key), rtol=xp.by_width(1e-13, 1e-5))
    if gradient_key:
        want = datasets.answer(exercise, gradient_key)
        assert_near(host(gradient)[:5], want, xp.by_width(1e-13, 1e-5))


def test_extreme_logits_give_exact_costs(xp):
    X = xp([[1000.0], [-1000.0]])
    assert_close(objectives.logistic(xp([0.0, 1.0]), X, xp([0, 1]))[0], 1000.0)
    assert_close(objectives.softmax(xp([[0.0, 0], [0, 1]]), X, xp(np.eye(2)))[0], 1000.0)
    tiny = objectives.logistic(xp([0.0, 1.0]), xp([[50.0]]), xp([1]))[1]
    assert_close(tiny, [-math.exp(-50), -50 * math.exp(-50)], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: objectives.linear([1, 2], [[1, 5]], [1]), "no column of ones"),
        (lambda: objectives.logistic([1, 2], [[1]], [2]), "between 0 and 1"),
        (lambda: objectives.softmax(np.eye(2), [[1]], [[1, 1]]), "one-hot"),
        (lambda: objectives.linear([1, 2], [[np.nan]], [1]), "X has .* at row 0, column 0"),
        (lambda: objectives.linear([1, np.nan], [[1]], [1]), "theta has .* at row 1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_check_gradient_tells_right_from_wrong(xp):
    X, y = map(xp, datasets.classification(20))
    theta = xp(np.linspace(-1, 1, 5))

    def halved(theta):
        cost, gradient = objectives.logistic(theta, X, y, 1)
        return cost, gradient / 2

    assert xpml.check_gradient(lambda theta: objectives.logistic(theta, X, y, 1), theta) < 1e-8
    assert xpml.check_gradient(halved, theta) == pytest.approx(1 / 3)
