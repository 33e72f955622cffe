import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import datasets
from tests.backends import assert_close, assert_near
from xpml.backend import namespace_of
from xpml.data.rows import Rows
from xpml.linalg.moments import moments, precise_moments


def rows_of(xp, X, weight=None):
    X = xp(X)
    return Rows(
        namespace_of(X), X, X.dtype, weight=None if weight is None else xp.unchanged(weight)
    )


@pytest.mark.parametrize("diagonal", [False, True])
@given(cut=st.integers(1, 59), offset=st.sampled_from([0, 1e4]), seed=st.integers(0, 99))
def test_merged_moments_are_those_of_all_rows(xp, any_size, diagonal, cut, offset, seed):
    X = xp.rounded(datasets.correlated(60, 3, seed) + offset)
    weight = np.random.default_rng(seed).uniform(0.1, 2, 60)
    first, second = (
        moments(rows_of(xp, X[part], weight[part]), diagonal=diagonal)
        for part in (slice(cut), slice(cut, None))
    )
    both, scatter = first + second, np.cov(X.T, aweights=weight, ddof=0) * weight.sum()
    assert_close(both.mean, np.average(X, 0, weight), atol=xp.by_width(1e-11, 1e-6))
    assert_near(both.scatter, np.diag(scatter) if diagonal else scatter, xp.by_width(1e-11, 1e-5))


@pytest.mark.parametrize(("noise", "is_repeated"), [(1.0, False), (1e-3, True)])
def test_only_ill_conditioned_float32_is_repeated_in_float64(xp32, as_if_large, noise, is_repeated):
    X = datasets.correlated(500, 2) @ [[1, 1], [0, noise]] * [1e6, 1e-4]
    assert (precise_moments(rows_of(xp32, X)).eps < 1e-15) == is_repeated
