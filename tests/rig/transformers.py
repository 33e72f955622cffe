"""Judges of PCA and the feature transformers."""

import numpy as np
import scipy.linalg
from sklearn import preprocessing

import xpml
from tests.backends import host
from tests.rig.cases import SOURCES
from tests.rig.oracles import EXTENDED, Problem

DENSE = [source for source in SOURCES if source != "sparse"]


def _ddof(case):
    return int(np.maximum(case.weights, np.sign(case.weights)).sum() > 1)


def _freedom(case, ddof):
    """A weight above 1 is that many observations, and a smaller one is one."""
    weights = case.weights[case.weights > 0]
    return weights.sum() * (1 - ddof / np.maximum(weights, 1).sum())


def pca(draw):
    """The components are orthonormal, and each is an eigenvector on its own scale."""
    case = draw.case(SOURCES)
    most = min(np.count_nonzero(case.weights), case.X.shape[1])
    count = draw.pick(int(most), int(min(most, 1 + draw.rng.integers(8))), 0.99)
    with draw.perhaps_as_if("large", "worth iterating", "too broad to decompose"):
        model = case.fit(xpml.PCA(count, ddof=_ddof(case)))
    problem, tolerance = Problem(case, case.X[:, :1]), case.xp.by_width(1e-5, 2e-3)
    V = host(model.components_).astype(float).T
    assert np.abs(V.T @ V - np.eye(V.shape[1])).max() < case.xp.by_width(1e-7, 1e-5)

    root_weight = np.sqrt(problem.w)[:, None]
    A, scores = problem.X * root_weight, (problem.exact @ V.astype(EXTENDED)).astype(float)
    Z = scores * root_weight
    sizes = np.sqrt(host(model.explained_variance_).astype(float) * _freedom(case, model.ddof))
    # A component is only as exact as the columns that cancel in it.
    blur = (
        np.minimum(case.xp.by_width(20, 4) * problem.rounding, 1e-3 * problem.norms)
        + 1e-11 * problem.norms
    )
    # Below 1e-14 of the smallest column's variance, an axis is as good as null.
    noise = np.abs(V.T) @ blur + 1e-7 * _least(problem.norms)
    found = np.linalg.norm(Z, axis=0)
    assert np.all(np.abs(found - sizes) <= tolerance * sizes + noise), (
        "a variance is not that of its scores"
    )
    is_clear = sizes > noise / tolerance
    if not is_clear.any():
        return
    U = Z[:, is_clear] / found[is_clear]
    images = V[:, is_clear] * sizes[is_clear]
    # An eigenvector's scores explain each column by just that column's entry in it.
    allowed = 10 * tolerance * np.maximum(problem.norms[:, None], sizes[is_clear])
    assert np.all(np.abs(A.T @ U - images) <= allowed), "not eigenvectors"
    assert np.abs(U.T @ U - np.eye(U.shape[1])).max() < 10 * tolerance, "correlated scores"

    basis = np.linalg.qr(Z[:, sizes > 3 * noise])[0]
    rest = A - basis @ (basis.T @ A)
    rest *= np.linalg.norm(rest, axis=0) > 10 * tolerance * problem.norms
    # A component that is only rounding must not take the place of a real one.
    is_real = sizes > case.xp.by_width(3e-3, 0) * noise
    bar = max(sizes[-1] * is_real.all(), *(3 * noise[is_real & (sizes <= 3 * noise)]), 0)
    assert scipy.linalg.svdvals(rest)[0] <= 1.01 * bar, "a larger component was missed"

    errors = np.abs(case.answer(model.transform)[case.weights > 0] - scores)[:, is_clear]
    assert np.all(np.linalg.norm(errors * root_weight, axis=0) < 1e-2 * sizes[is_clear]), (
        "transform"
    )


def _least(norms):
    return norms[norms > 0].min(initial=np.inf) if norms.any() else 0.0


def scaler(draw):
    case = draw.case(DENSE)
    model = case.fit(xpml.StandardScaler(ddof=_ddof(case)))
    problem = Problem(case, case.X[:, :1])
    deviation = problem.norms / np.sqrt(_freedom(case, model.ddof))
    # Fractions that differ only by their rounding may count as constant.
    is_whole = np.all(case.X == case.X.round(), axis=0) & (np.abs(case.X).max(axis=0) < 2**53)
    is_clear = problem.norms > np.where(is_whole, 0, 2 * problem.rounding)
    found = case.answer(model.transform)[case.weights > 0]
    want = problem.X[:, is_clear] / deviation[is_clear]
    tolerance = case.xp.by_width(1e-6, 1e-3)
    np.testing.assert_allclose(found[:, is_clear], want, rtol=tolerance, atol=tolerance)
    assert np.abs(found[:, problem.norms == 0]).max(initial=0) < 1e-5


def polynomials(draw):
    case = draw.case(DENSE, most_values=3000, most_columns=12)
    case.X = case.xp.rounded(np.clip(case.X[:, :12], -1e12, 1e12))  # So that cubes fit a float32.
    settings = {"degree": draw.pick(2, 3), "interaction_only": draw.pick(False, True)}
    model = case.fit(xpml.PolynomialFeatures(**settings))
    want = preprocessing.PolynomialFeatures(include_bias=False, **settings).fit_transform(case.X)
    np.testing.assert_allclose(case.answer(model.transform), want, rtol=1e-6, atol=1e-30)
