import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import decomposition

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.models.test_linear_regression import awkward_float32


def by_svd(X, weight=None):
    """The variances and the signed components."""
    weight = np.ones(len(X)) if weight is None else weight
    centred = np.sqrt(weight)[:, None] * (X - np.average(X, 0, weight))
    _, sizes, vectors = np.linalg.svd(centred, full_matrices=False)
    leaders = np.take_along_axis(vectors, np.abs(vectors).argmax(1)[:, None], 1)
    return sizes**2 / (weight.sum() - 1), vectors * np.sign(leaders)


def assert_orthonormal(components, tolerance):
    assert_close(host(components) @ host(components).T, np.eye(components.shape[0]), atol=tolerance)


@given(
    m=st.integers(3, 40),
    n=st.integers(1, 40),
    offset=st.sampled_from([0, 100]),
    weighted=st.booleans(),
)
def test_matches_a_float64_svd(xp, any_size, m, n, offset, weighted):
    X = xp.rounded(datasets.correlated(m, n, m * n) * np.geomspace(10, 0.1, n) + offset)
    weight = np.r_[2.0, 1, 1, np.arange(m - 3) % 3] if weighted else None
    model = xpml.PCA().fit(xp(X), sample_weight=weight)
    variances, components = by_svd(X, weight)
    real = int(np.sum(variances > 1e-12 * variances[0]))
    assert model.n_components_ == min(n, weight.sum() if weighted else m)
    assert_close(
        host(model.explained_variance_)[:real], variances[:real], rtol=xp.by_width(1e-9, 1e-3)
    )
    assert_close(host(model.components_)[:real], components[:real], atol=xp.by_width(1e-8, 1e-3))
    assert_close(host(model.explained_variance_ratio_).sum(), 1.0, atol=1e-5)
    assert_orthonormal(model.components_, xp.by_width(1e-9, 1e-5))


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("shape", [(200, 8), (12, 50)])
@pytest.mark.parametrize(("n_components", "offset"), [(3, 0), (0.8, 50)])
def test_agrees_with_scikit_learn(xp, shape, whiten, n_components, offset):
    X, tolerance = datasets.correlated(*shape) + offset, xp.by_width(1e-10, 1e-4)
    peer = decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    model = xpml.PCA(n_components, whiten=whiten)
    Z = model.fit_transform(xp(X))
    assert_near(Z, peer.transform(X), tolerance)
    back = peer.inverse_transform(peer.transform(X))
    assert_near(model.inverse_transform(Z), back, tolerance)
    assert_near(model.reconstruction_error(xp(X)), ((X - back) ** 2).sum(1), tolerance)
    assert list(model.get_feature_names_out()) == list(peer.get_feature_names_out())


def test_course_values(xp):
    Z = xpml.StandardScaler(ddof=1).fit_transform(xp(datasets.course_matrices("ex7data1")["X"]))
    model, tolerance = xpml.PCA(1, ddof=0).fit(Z), xp.by_width(1e-12, 1e-5)
    assert_near(model.components_[0, :], -datasets.answer("ex7_pca", "top_eigenvector"), tolerance)
    assert_near(model.transform(Z)[0, 0], -datasets.answer("ex7_pca", "projection_row0"), tolerance)
    recovered = model.inverse_transform(model.transform(Z))[0, :]
    assert_near(recovered, datasets.answer("ex7_pca", "recovery_row0"), tolerance)
    assert_near(
        xpml.PCA(ddof=0).fit(Z).explained_variance_,
        datasets.answer("ex7_pca", "eigenvalues"),
        tolerance,
    )


def test_float32_far_from_the_origin(xp32, any_size):
    X = np.random.default_rng(0).normal(size=(5000, 3)) * [3, 2, 1] + 10_000
    assert_close(xpml.PCA().fit(xp32(X)).explained_variance_, [9.0, 4, 1], rtol=0.05)


@pytest.mark.parametrize("kind", ["drift", "offset", "wild row", "wilder row", 0.03, 1e-4])
@pytest.mark.parametrize("count", [2, 6])
def test_float32_gives_the_float64_answer(xp32, kind, count):
    X = awkward_float32(kind)
    model, (variances, components) = xpml.PCA(count).fit(xp32(X)), by_svd(X)
    assert_close(model.explained_variance_, variances[:count], rtol=1e-3)
    assert_close(np.abs((host(model.components_) * components[:count]).sum(1)), 1.0, atol=1e-6)


def test_scales_ten_orders_apart(xp64, any_size):
    Z = np.linalg.qr(np.c_[np.ones(500), datasets.correlated(500, 6)])[0][:, 1:]
    scales = np.array([1e-4, 1e6, 1e-2, 1e4, 1, 1e2])
    assert_close(
        xpml.PCA().fit(xp64(Z * scales)).explained_variance_,
        np.sort(scales)[::-1] ** 2 / 499,
        rtol=1e-8,
    )


@given(seed=st.integers(0, 99))
def test_signs_survive_another_row_order_and_tied_entries(xp, seed):
    X = xpml.StandardScaler().fit_transform(datasets.correlated(50, 2, seed))
    shuffled = xp(np.random.default_rng(seed).permutation(X))
    assert_close(xpml.PCA().fit(shuffled).components_, xpml.PCA().fit(X).components_, atol=1e-4)


@pytest.mark.parametrize("shape", [(100, 5), (6, 20)])
def test_whitening_does_not_amplify_a_null_direction(xp, any_size, shape):
    X = (datasets.correlated(shape[0], 2) + 5) @ datasets.correlated(2, shape[1], 1)
    X[:, -1] = 3
    model = xpml.PCA(whiten=True).fit(xp(X))
    assert not host(model.transform(xp(X + 1)))[:, 2:].any()
    assert_close(host(model.transform(xp(X)))[:, :2].std(0, ddof=1), 1.0, rtol=1e-4)
    assert_near(model.inverse_transform(model.transform(xp(X))), X, 1e-5)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
@pytest.mark.parametrize("n_components", [None, 0.9])
def test_constant_data(xp, shape, n_components):
    model = xpml.PCA(n_components, whiten=True).fit(xp(np.full(shape, 0.1)))
    assert not host(model.explained_variance_ratio_).any()
    assert_orthonormal(model.components_, 1e-6)


@given(
    cuts=st.sets(st.integers(1, 29), max_size=8),
    n=st.sampled_from([4, 45]),
    count=st.sampled_from([3, 0.9]),
)
def test_partial_fit_equals_fit(xp, cuts, n, count):
    X, weight = datasets.correlated(30, n) + np.arange(30)[:, None], 1.0 + np.arange(30) % 3
    model, whole = (
        xpml.PCA(count, whiten=True),
        xpml.PCA(count, whiten=True).fit(xp(X), None, weight),
    )
    for part in np.split(np.arange(30), sorted(cuts)):
        method = model.fit if part[0] == 0 and len(part) > 4 else model.partial_fit
        method(xp(X[part]), None, weight[part])
    assert_near(model.transform(xp(X)), whole.transform(xp(X)), xp.by_width(1e-9, 1e-4))


@pytest.mark.parametrize("shape", [(900, 520), (520, 900)])
@pytest.mark.parametrize("kind", ["decaying", "noise", "one giant", "rank 2"])
def test_few_components_of_a_large_matrix(xp, shape, kind):
    X = np.random.default_rng(0).normal(size=shape)
    X *= 1 if kind == "noise" else 1 / np.arange(1, shape[1] + 1)
    X[:, 0] *= 1e4 if kind == "one giant" else 1
    X[:, 2:] *= kind != "rank 2"
    X, weight = xp.rounded(X + 20 * (kind == "decaying")), 1.0 + np.arange(len(X)) % 2
    model, (variances, components) = xpml.PCA(4).fit(xp(X), None, weight), by_svd(X, weight)
    real = 2 if kind == "rank 2" else 4
    assert (model.method_ == "block Lanczos") == (kind != "rank 2")
    assert_close(
        host(model.explained_variance_)[:real], variances[:real], rtol=xp.by_width(1e-7, 1e-5)
    )
    assert_close(host(model.components_)[:real], components[:real], atol=xp.by_width(1e-5, 1e-3))
    assert_close(model.explained_variance_ratio_[0], variances[0] / variances.sum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("count", "X", "message"),
    [
        (3, np.eye(2), "n_components=3 is more than the 2"),
        (1.5, np.eye(2), "n_components must be a number in"),
        (0, np.eye(2), "n_components must be an integer"),
        (None, [[1, 2]], r"1 sample\(s\)"),
        (None, np.broadcast_to(0.0, (10**6, 10**6)), "GiB of memory.*whole number of components"),
    ],
)
def test_refusals(count, X, message):
    with pytest.raises(ValueError, match=message):
        xpml.PCA(count).fit(X)
