import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_softmax

import xpml
from tests import datasets
from tests.backends import assert_close, host
from xpml import objectives

ACTIVATIONS = {"sigmoid": expit, "tanh": np.tanh, "relu": lambda z: np.maximum(z, 0)}
LOSSES = {
    "sigmoid": lambda z, y: -np.sum(y * np.log(expit(z)) + (1 - y) * np.log(expit(-z))),
    "softmax": lambda z, y: -y @ log_softmax(z),
    "identity": lambda z, y: np.sum((z - y) ** 2) / 2,
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("output", LOSSES)
@given(hidden=st.lists(st.integers(1, 3), max_size=3), l2=st.sampled_from([0, 2]))
def test_cost_equals_a_loop_and_the_gradient_checks(xp64, activation, output, hidden, l2):
    rng, sizes = np.random.default_rng(hidden), [2, *hidden, 2]
    thetas = [rng.normal(size=(sizes[j + 1], 1 + sizes[j])) for j in range(len(sizes) - 1)]
    X, Y = rng.normal(size=(4, 2)), np.eye(2)[[0, 1, 1, 0]]
    total = l2 / 2 * sum(np.sum(theta[:, 1:] ** 2) for theta in thetas)
    for a, y in zip(X, Y, strict=True):
        for theta in thetas:
            z = theta @ np.r_[1, a]
            a = ACTIVATIONS[activation](z)
        total += LOSSES[output](z, y)

    def cost(thetas):
        return objectives.network(
            thetas, xp64(X), xp64(Y), l2, activation=activation, output=output
        )

    assert_close(cost(list(map(xp64, thetas)))[0], total / 4, rtol=1e-12)
    assert xpml.check_gradient(cost, list(map(xp64, thetas)), step=1e-5) < 1e-9


@pytest.mark.parametrize("l2", [0, 3])
def test_the_courses_gradient_check(xp64, any_size, l2):
    def filler(rows, columns):
        return xp64(np.sin(np.arange(1, rows * columns + 1)).reshape(columns, rows).T / 10)

    def cost(thetas):
        return objectives.network(thetas, filler(5, 3), np.eye(3)[np.arange(1, 6) % 3], l2)

    thetas = [filler(5, 4), filler(3, 6)]
    assert xpml.check_gradient(cost, thetas) < 1e-9
    assert_close(
        cost(thetas)[0], datasets.answer("ex4_gradient_check", f"cost_lambda{l2}"), rtol=1e-13
    )


@pytest.mark.parametrize(("l2", "published"), [(0, 0.287629), (1, 0.383770)])
def test_the_courses_costs_with_its_weights(xp, l2, published):
    (X, y), weights = datasets.course_digits(), datasets.course_matrices("ex4weights")
    thetas = [xp(weights["Theta1"]), xp(weights["Theta2"])]
    cost, gradients = objectives.network(thetas, xp(X), xp(np.eye(10)[y - 1]), l2)
    assert_close(cost, published, atol=5e-7)
    assert [g.shape for g in gradients] == [(25, 401), (10, 26)]
    want = datasets.answer("ex3_ex4_network_given_weights", f"gradient_sum_lambda{l2}")
    assert_close(sum(host(g).sum() for g in gradients), want, atol=xp.by_width(1e-13, 1e-6))


def test_layers_that_do_not_fit_together():
    with pytest.raises(ValueError, match=r"thetas\[1\] has 2 columns, but needs 3"):
        objectives.network([np.ones((2, 2)), np.ones((1, 2))], [[1]], [[1]])
    with pytest.raises(ValueError, match="map 1 features to 1 outputs, but X has 2"):
        objectives.network([np.ones((1, 2))], [[1, 5]], [[1]])
