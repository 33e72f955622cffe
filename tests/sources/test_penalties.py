"""L1 fits and searches give the same answer however X is stored."""

from unittest.mock import patch

import numpy as np
import pytest

import xpml
from tests import datasets
from tests.backends import assert_near
from tests.sources.conftest import uneven

PENALTIES = [{"l1": 5}, {"l2": [1, 30]}, {"l1": [1, 10]}]


@pytest.mark.parametrize("penalties", PENALTIES, ids=str)
@pytest.mark.parametrize("kind", [xpml.LinearRegression, xpml.LogisticRegression])
def test_every_source_gives_the_dense_fit(source, kind, penalties):
    X, y = datasets.classification(120, 5)
    X, weight = X * (X > -0.5), np.random.default_rng(0).random(120)
    model, dense = (kind(**penalties, standardize=True, cv=3) for _ in range(2))
    model.fit(source(X), source.column(y), sample_weight=source.column(weight))
    assert_near(model.coef_, dense.fit(X, y, sample_weight=weight).coef_, 1e-4)
    if hasattr(dense, "path_"):
        assert_near(model.path_.loss, dense.path_.loss, 1e-5)


def test_many_rows_start_on_a_sample_and_end_the_same(source):
    X, y = datasets.classification(4000, 3)
    weight, model = np.arange(4000) % 3, xpml.LogisticRegression(l1=20)
    expected = model.fit(X, y, sample_weight=weight).coef_
    with patch("xpml.speed.SAMPLED_START_ROWS", 0):
        model.fit(source(X), source.column(y), sample_weight=source.column(weight))
    assert_near(model.coef_, expected, 1e-6)


def test_a_search_runs_on_a_cluster(cluster):
    X, y = datasets.regression()
    model, dense = (xpml.LinearRegression(l1="auto").fit(A, y) for A in (uneven(X), X))
    assert_near(model.path_.loss, dense.path_.loss, 1e-6)
