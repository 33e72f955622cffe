"""Leading eigenpairs by subspace iteration, against spectra that are known by construction."""

import numpy as np
import pytest

import xpml
from tests.backends import assert_close, assert_near, host
from xpml.linalg.subspace import filtered_eigenpairs

N = 200
RANKS = np.arange(1.0, N + 1)
TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(N, N)))[0]


@pytest.fixture(autouse=True)
def _on_any_device(monkeypatch):
    monkeypatch.setattr("xpml.speed.SUBSPACE_FEATURES", 0)


def solved(xp64, spectrum, count):
    return filtered_eigenpairs(xp64(TURN * spectrum @ TURN.T), count, 2.0**-52)


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
@pytest.mark.parametrize(
    "spectrum",
    [1 / RANKS, 0.5**RANKS, np.r_[1e5, 1 / RANKS[1:] ** 2 * 4], np.maximum(6 - RANKS, 0)],
    ids=["slow", "quick", "one huge", "of rank 5"],
)
def test_it_finds_the_leading_pairs(xp64, spectrum, unit):
    vectors, values = solved(xp64, unit * spectrum, 3)
    assert_close(values, unit * spectrum[:3], rtol=1e-9)
    assert_near(np.abs(host(vectors) @ TURN), np.eye(3, N), 1e-7)


def test_it_finds_each_copy_of_a_repeated_eigenvalue(xp64):
    vectors, values = solved(xp64, np.r_[[3.0] * 4, 1 / RANKS[4:]], 4)
    assert_close(values, [3] * 4, rtol=1e-12)
    assert_close(np.linalg.svdvals(host(vectors) @ TURN[:, :4]), [1] * 4, rtol=1e-12)


@pytest.mark.parametrize(
    "spectrum", [2 - RANKS / N, 1e-5**RANKS, 0 * RANKS], ids=["flat", "graded", "zero"]
)
def test_it_leaves_a_spectrum_to_eigh_that_is(xp64, spectrum):
    assert solved(xp64, spectrum, 3) is None


@pytest.mark.parametrize("m", [600, 150], ids=["tall", "wide"])
def test_pca_of_many_columns_is_that_of_an_svd(xp, m):
    X = xp.rounded(np.random.default_rng(1).normal(size=(m, N)) / RANKS**0.5 @ TURN + 3)
    _, sizes, vectors = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    model, tolerance = xpml.PCA(4).fit(xp(X)), xp.by_width(1e-11, 1e-5)
    assert_close(model.explained_variance_, sizes[:4] ** 2 / (m - 1), rtol=tolerance)
    assert_near(np.abs(host(model.components_)), np.abs(vectors[:4]), 10 * tolerance)
