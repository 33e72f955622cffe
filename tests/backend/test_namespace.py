"""Every tuned primitive against plain NumPy."""

import numpy as np
import pytest

from tests import datasets
from tests.backends import assert_close, assert_near, host
from xpml.backend import HOST, namespace_of, panels
from xpml.objectives.losses import LOGISTIC, SQUARED, log_sigmoid, sigmoid


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(7, 3), (5003, 1), (5003, 10), (4100, 300)])
def test_reductions_and_products(xp, shape, order):
    X = np.asarray(xp.rounded(datasets.correlated(*shape) + 1), order=order)
    on_device, tolerance = xp(X), xp.by_width(1e-13, 1e-5)
    space = namespace_of(on_device)
    for name in ("sum", "max", "min"):
        for axis in (0, 1, None):
            for keepdims in (False, True):
                found = getattr(space, name)(on_device, axis=axis, keepdims=keepdims)
                assert_near(found, getattr(np, name)(X, axis=axis, keepdims=keepdims), tolerance)
    assert_near(space.matmul(on_device.T, on_device), X.T @ X, tolerance)
    assert_near(space.matmul(on_device, on_device[:2, :].T), X @ X[:2].T, tolerance)
    upper = np.triu(X[: shape[1]])
    lengths = ((X @ upper - X[0]) ** 2).sum(1)
    assert_near(space.squared_lengths(on_device, xp(upper), xp(X[0])), lengths, tolerance)
    assert_near(space.vecdot(on_device, on_device), np.vecdot(X, X), tolerance)
    assert_close(space.take(on_device, xp(np.array([5, 0])), axis=0), X[[5, 0]])


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(5, 2), (128, 3), (1500, 33), (1025, 64), (1100, 101)])
def test_a_gram_matrix_by_panels_is_the_product_and_is_symmetric(shape, order):
    X = np.asarray(datasets.correlated(*shape) + 1, order=order)[1:]
    found = panels.gram(X)
    assert_near(found, np.einsum("ki,kj->ij", X, X), 1e-14)
    assert np.array_equal(found, found.T)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_diagonal_is_added_in_any_layout(xp64, transposed):
    A, values = np.arange(9.0).reshape(3, 3), np.array([1.0, 2, 4])
    space = namespace_of(copy := xp64(A) + 0)
    found = space.add_diagonal(copy.T if transposed else copy, xp64(values))
    assert_close(space.add_diagonal(found, 0.5), (A.T if transposed else A) + np.diag(values + 0.5))


@pytest.mark.parametrize("inner", [1, 63, 64, 5003])
@pytest.mark.parametrize("left", [(), (1,), (90,)])
@pytest.mark.parametrize("right", [(), (1,), (8,), (32,), (33,)])
def test_products_of_every_shape(xp, left, inner, right):
    rng = np.random.default_rng(0)
    a, b = xp.rounded(rng.random((*left, inner))), xp.rounded(rng.random((inner, *right)))
    found = namespace_of(xp(a)).matmul(xp(a), xp(b))
    assert_near(found, a @ b, xp.by_width(1e-13, 1e-5))


@pytest.mark.parametrize("count", [2, 3, 1000])
@pytest.mark.parametrize("weighted", [False, True])
def test_counting_codes(xp64, count, weighted):
    rng = np.random.default_rng(0)
    codes, weight = rng.integers(count, size=3000, dtype=np.int32), rng.random(3000)
    space = namespace_of(xp64(codes))
    found = space.bincount(xp64(codes), xp64(weight) if weighted else None, count)
    assert_close(found, np.bincount(codes, weight if weighted else None, count), rtol=1e-12)


def test_only_a_positive_definite_matrix_has_a_cholesky_factor(xp):
    space = namespace_of(xp([0.0]))
    A = np.cov(datasets.correlated(900, 150).T)
    root = space.invert_triangle(space.cholesky(xp(A)))
    assert_near(root.T @ root, np.linalg.inv(A), xp.by_width(1e-12, 1e-4))
    assert space.cholesky(xp([[1.0, 2], [2, 1]])) is None


def test_fused_formulas_keep_the_float_width(xp):
    z = xp(np.linspace(-3, 3, 6).reshape(3, 2))
    space = namespace_of(z)
    results = [sigmoid(space, z), log_sigmoid(space, z), LOGISTIC.curvature(space, z)]
    results += [*LOGISTIC.evaluate(space, z, z), *SQUARED.evaluate(space, z, z)]
    assert {host(result).dtype for result in results} == {xp.width}


def test_the_next_part_is_on_its_way_while_one_is_worked_on(monkeypatch):
    events = []

    def begin_upload(part):
        events.append(f"send {part}")
        return lambda: part

    monkeypatch.setattr(HOST, "begin_upload", begin_upload)
    for part in HOST.streamed("abc"):
        events.append(f"use {part}")
    assert events == ["send a", "send b", "use a", "send c", "use b", "use c"]
