"""A GPU waits for every launch and host read, so the common fits have a budget of each."""

import numpy as np
import pytest

import xpml
from tests import datasets
from tests.backends import Backend

pytestmark = pytest.mark.gpu
FOUR_SWEEPS = {"max_iter": 4, "tol": 0, "random_state": 0}


def rows():
    X = datasets.correlated(200_000, 64)
    return X, datasets.labels_for(X)


def ratings():
    """With a long tail of users and of items, as real ones have."""
    rng, chances = np.random.default_rng(0), 1 / np.outer(30 + np.arange(943), 20 + np.arange(1682))
    cells = rng.choice(chances.size, 100_000, replace=False, p=chances.ravel() / chances.sum())
    return np.column_stack(np.divmod(cells, 1682)), rng.integers(1, 6, 100_000)


@pytest.mark.parametrize(
    ("model", "data", "launches", "reads"),
    [
        (xpml.LogisticRegression(), rows, 350, 25),
        (xpml.LinearRegression(), rows, 90, 6),
        (xpml.PCA(10), rows, 55, 4),
        (xpml.CollaborativeFilter(rank_by="rating", **FOUR_SWEEPS), ratings, 600, 15),
        (xpml.CollaborativeFilter(**FOUR_SWEEPS), ratings, 900, 15),
    ],
    ids=["logistic", "linear", "pca", "ratings", "ratings and interest"],
)
def test_a_fit_keeps_to_its_budget(model, data, launches, reads):
    counter = pytest.importorskip("cupy_on_cpu", reason="only CuPy on the CPU counts launches")
    X, y = data()
    y = y if isinstance(model, xpml.LogisticRegression) else y.astype(np.float64)
    X, y = map(Backend("cupy", "float32"), (X, y))
    with counter.counting() as counts:
        model.fit(X, y)
    assert counts.kernel_launches + counts.cublas_calls <= launches
    assert counts.device_reads <= reads


@pytest.mark.parametrize("name", ["l1", "l2"])
@pytest.mark.parametrize("kind", [xpml.LinearRegression, xpml.LogisticRegression])
def test_more_penalties_take_no_more_launches(kind, name):
    counter = pytest.importorskip("cupy_on_cpu", reason="only CuPy on the CPU counts launches")
    X, y = map(Backend("cupy", "float64"), datasets.classification(500, 8))
    launches = []
    for count in 4, 40:
        with counter.counting() as counts:
            kind(**{name: np.geomspace(0.1, 30, count)}).fit(X, y)
        launches.append(counts.kernel_launches + counts.cublas_calls)
    assert launches[1] <= 1.3 * launches[0]  # The slowest of more candidates takes longer.
