import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.estimators import every_estimator
from xpml.backend import HOST
from xpml.data.rows import Rows
from xpml.data.shuffling import gathered, shuffled

TRANSFORMERS = [xpml.PCA(2), xpml.StandardScaler(), xpml.PolynomialFeatures()]


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr("xpml.data.shuffling._WINDOW_BYTES", 1 << 16)
    monkeypatch.setattr("xpml.data.shuffling._RUNS_PER_WINDOW", 64)


@every_estimator
def test_memory_does_not_follow_the_file(subject, memmap):
    X, y = subject.data(10_000, 200)
    X, y = memmap(np.tile(X.astype(np.uint8), (25, 1))), np.tile(y, 25)
    model = subject().set_params(**{"max_iter": 1} if subject.settings.get("tol") == 0 else {})
    with threadpool_limits(2):
        tracemalloc.start()
        subject.answer(model.fit(X, y), X[:20_000])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 * X.size / 5


@pytest.mark.parametrize("dtype", [">f8", "<f2", ">i2", np.longdouble])
@pytest.mark.parametrize("order", ["C", "F"])
def test_files_of_other_dtypes_and_orders(memmap, any_size, dtype, order):
    X, y = datasets.regression()
    X = (10 * X).round()
    model = xpml.LinearRegression().fit(stored := memmap(X.astype(dtype, order)), y)
    assert_near(model.predict(stored), xpml.LinearRegression().fit(X, y).predict(X), 1e-12)


@pytest.mark.parametrize("model", TRANSFORMERS, ids=repr)
def test_transform_writes_into_a_file(xp, any_size, model, tmp_path):
    X = xp(datasets.correlated(50, 3))
    want = host(model.fit(X).transform(X))
    out = np.lib.format.open_memmap(tmp_path / "Z.npy", "w+", np.float32, want.shape)
    assert model.transform(X, out=out) is out
    assert_close(np.load(tmp_path / "Z.npy"), want.astype(np.float32))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda X: np.empty((50, 2)),
            r"out has shape \(50, 2\), but the result has shape \(50, 3\)",
        ),
        (lambda X: np.empty((50, 3), int), "of float32 or float64, not of int"),
        (lambda X: "Z.npy", "of float32 or float64, not of str"),
        (lambda X: np.broadcast_to(0.0, (50, 3)), "read-only"),
        (lambda X: X[::-1], "shares memory with X"),
    ],
)
def test_an_unfit_destination(make, message):
    X = datasets.correlated(50, 3)
    with pytest.raises((ValueError, TypeError), match=message):
        xpml.StandardScaler().fit(X).transform(X, out=make(X))
    assert_close(X, datasets.correlated(50, 3))


@given(st.integers(1, 30_000), st.integers(100, 900), st.booleans())
def test_an_epoch_on_a_file_has_every_row_once(memmap, small_windows, m, size, is_weighted):
    numbers = np.arange(m, dtype=float)
    weight = 1.0 * (numbers % 3 == 0) if is_weighted else None
    rows = Rows(HOST, memmap(numbers[:, None]), np.float64, y=-numbers[:, None], weight=weight)
    order = shuffled(rows, np.random.default_rng(m), size)
    blocks = list(gathered(rows, order, size))
    assert_close(np.sort(order), numbers[:: 3 if is_weighted else 1])
    assert_close(np.concatenate([block.X[:, 0] for block in blocks]), order)
    assert_close(np.concatenate([block.y[:, 0] for block in blocks]), -order)
    assert {len(block.X) for block in blocks[:-1]} <= {size}


@pytest.mark.parametrize(
    "model",
    [
        xpml.LogisticRegression(solver="sgd", learning_rate=0.1, max_iter=1, tol=0, random_state=0),
        xpml.MLPClassifier(16, early_stopping=True, max_iter=2, tol=0, random_state=0),
    ],
    ids=["sgd", "network"],
)
def test_a_file_sorted_by_label_is_learnt_from_long_reads(
    memmap, small_windows, monkeypatch, model
):
    X, y = datasets.classification(30_000, classes=5)
    X, y = X[np.argsort(y)], np.sort(y)
    stored, reads = memmap(X), []

    def take(values, numbers, axis=0):
        if np.may_share_memory(values, stored):
            reads.append(1 + np.count_nonzero(np.diff(numbers) != 1))
        return np.take(values, numbers, axis)

    monkeypatch.setattr(HOST, "take", take)
    best = xpml.LogisticRegression().fit(X, y).score(X, y)
    assert model.fit(stored, y).score(X, y) > best - 0.02
    assert 0 < sum(reads) < model.n_iter_ * len(X) / 5
