import os
import sys
import threading

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import wait

import xpml
from tests import datasets
from tests.backends import assert_near
from tests.estimators import SUBJECTS, every_estimator
from tests.sources.conftest import uneven
from xpml.data import chunks

# Sockets of a killed worker are closed by the collector, which pytest would turn into errors.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


def refuse_to_compute(*_, **__):
    raise AssertionError("something was computed")


def generated(rows_in_chunk, n=20):
    X = da.random.default_rng(0).normal(size=(6 * rows_in_chunk, n), chunks=(rows_in_chunk, n))
    noise = da.random.default_rng(1).logistic(size=X.shape[0], chunks=rows_in_chunk)
    return X, (X[:, 0] - X[:, 1] + noise > 0).astype(int)


@every_estimator
def test_answers_are_lazy_and_frozen(subject):
    X, y = subject.data()
    model = subject().fit(X, y)
    names = (
        "predict",
        "decision_function",
        "predict_proba",
        "transform",
        "score_samples",
        "is_anomaly",
        "explain",
        "reconstruction_error",
    )
    methods = [getattr(model, name) for name in names if hasattr(model, name)]
    with dask.config.set(scheduler=refuse_to_compute):
        answers = [method(uneven(X, is_known=False)) for method in methods]
    wanted = [method(X) for method in methods]
    model.fit(X[::2] + 9, y[::2])
    for answer, want in zip(answers, wanted, strict=True):
        assert (answer.dtype, answer.shape[1:]) == (want.dtype, want.shape[1:])
        assert_near(answer.compute() * 1.0, want * 1.0, 1e-12)


def test_a_chain_stays_lazy_from_end_to_end():
    X, y = datasets.regression()

    def chain(X):
        scaler = xpml.StandardScaler().fit(X)
        Z = xpml.PolynomialFeatures().fit_transform(scaler.inverse_transform(scaler.transform(X)))
        Z = xpml.PCA(8).fit_transform(Z)
        return xpml.LinearRegression().fit(Z, y).predict(Z)

    assert_near(chain(uneven(X)).compute(), chain(X), 1e-9)


def test_very_many_columns_need_no_square_summary(monkeypatch):
    monkeypatch.setattr("xpml.speed.BROAD_CHUNKS_FEATURES", 10)
    X, y = datasets.classification(150, 200)
    for model in (xpml.LinearRegression(5, tol=1e-13), xpml.LogisticRegression(tol=1e-13)):
        assert_near(model.fit(uneven(X), y).coef_, model.fit(X, y).coef_, 1e-5)
        assert model.fit(uneven(X), y).method_ in (
            "conjugate gradients",
            "L-BFGS, diagonal Hessian",
        )
    assert_near(xpml.PCA(2).fit(uneven(X)).components_, xpml.PCA(2).fit(X).components_, 1e-6)
    with pytest.raises(TypeError, match="PCA of 200 features"):
        xpml.PCA(0.9).fit(uneven(X))


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: xpml.LogisticRegression().partial_fit(X, y, [0, 1]),
        lambda X, y: xpml.MLPClassifier(early_stopping=True).fit(X, y),
        lambda X, y: xpml.GaussianAnomalyDetector().partial_fit(X),
        lambda X, y: xpml.GaussianAnomalyDetector().fit(X).tune_threshold(X, y),
        lambda X, y: xpml.CollaborativeFilter().fit(X[:, :2], y),
        lambda X, y: xpml.LinearRegression().fit(X.compute(), y),
        lambda X, y: xpml.PCA().set_output(transform="pandas").fit_transform(X),
        lambda X, y: xpml.PCA().fit(X).transform(X, out=np.empty(X.shape)),
        lambda X, y: xpml.LinearRegression().fit(X.map_blocks(scipy.sparse.csr_array), y),
        lambda X, y: xpml.LinearRegression().fit(da.ma.masked_less(X, 0), y),
        lambda X, y: xpml.metrics.roc_auc(y, X[:, 0]),
    ],
)
def test_nothing_is_collected_in_silence(call):
    with pytest.raises(TypeError, match=r"Dask|dask\.array"):
        call(*generated(50))


@pytest.mark.parametrize(
    "name", ["linear", "logistic", "softmax", "pca", "GaussianAnomalyDetector", "StandardScaler"]
)
def test_on_two_processes(cluster, name):
    subject = SUBJECTS[name]
    X, y = subject.data(400)
    model = subject().fit(uneven(X), da.from_array(y, 70))
    assert_near(subject.answer(model, uneven(X)).compute(), subject.outcome(X, y), 1e-7)


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_only_the_cluster_in_use_keeps_the_chunks(cluster):
    X, _ = generated(10)
    assert chunks.is_on_workers(chunks.kept_on_workers(X))
    with dask.config.set(scheduler="threads"):
        assert chunks.kept_on_workers(X) is X


def test_a_callback_stays_on_the_client(cluster):
    lock = threading.Lock()  # It cannot be pickled.
    model = xpml.LogisticRegression(l2=0, callback=lambda _: lock.locked()).fit(*generated(100))
    assert model.converged_


def bytes_sent():
    """By this process, in Dask's messages, since the first call."""
    from distributed.comm import tcp

    if not hasattr(tcp, "counted"):
        tcp.counted, to_frames = [0], tcp.to_frames

        async def counting(*arguments, **options):
            frames = await to_frames(*arguments, **options)
            tcp.counted[0] += sum(memoryview(frame).nbytes for frame in frames)
            return frames

        tcp.to_frames = counting
    return tcp.counted[0]


def test_traffic_does_not_grow_with_the_rows(cluster):
    def per_step(rows_in_chunk):
        X, y = generated(rows_in_chunk)
        X = X.persist()
        wait([X, y := (X[:, 0] + da.sin(99 * X[:, 1]) > 0).persist()])
        before = bytes_sent() + sum(cluster.run(bytes_sent).values())
        model = xpml.LogisticRegression(max_iter=5, tol=0).fit(X, y)
        xpml.LinearRegression().fit(X, y)
        return (bytes_sent() + sum(cluster.run(bytes_sent).values()) - before) / model.n_iter_

    few, many = per_step(2_000), per_step(100_000)
    assert 1000 < many < 1.5 * few
    assert many < 600_000  # A byte for each row.


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_worker_is_killed_in_mid_fit(cluster):
    X, y = generated(5000)
    victim = min(cluster.run(os.getpid).values())

    def kill(progress):
        if progress.n_iter == 2:
            os.kill(victim, 9)

    model = xpml.LogisticRegression(tol=1e-13, callback=kill).fit(X, y)
    cluster.wait_for_workers(2)
    assert model.n_iter_ > 2
    assert victim not in cluster.run(os.getpid).values()
    assert_near(
        model.coef_, xpml.LogisticRegression(tol=1e-13).fit(*dask.compute(X, y)).coef_, 1e-7
    )
