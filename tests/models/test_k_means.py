"""K-means, against the course, scikit-learn and plain loops."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from xpml import KMeans


def blobs(m, n, k, spread=6.0, seed=0):
    rng = np.random.default_rng(seed)
    return (spread * rng.normal(size=(k, n)))[rng.integers(k, size=m)] + rng.normal(size=(m, n))


def test_the_courses_centroids(xp):
    X, start = xp(datasets.course_matrices("ex7data2")["X"]), [[3, 3], [6, 2], [8, 5]]
    model = KMeans(3, start, max_iter=1).fit(X)
    want = datasets.answer("ex7_kmeans", "centroids_after_one_step")
    assert_near(model.cluster_centers_, want, xp.by_width(1e-12, 1e-6))
    model.cluster_centers_ = xp(np.array(start) * 1.0)
    assert_close(
        model.predict(X)[:3] + 1, datasets.answer("ex7_kmeans", "nearest_centroid_first3_from_1")
    )


@given(
    seed=st.integers(0, 999),
    k=st.integers(1, 7),
    offset=st.sampled_from([0, 1000]),
    weighted=st.booleans(),
)
def test_steps_are_scikit_learns(xp, any_size, seed, k, offset, weighted):
    X, weight = (
        xp.rounded(blobs(150, 3, 4, 2, seed) + offset),
        np.arange(150) % 3 + 1.0 if weighted else None,
    )
    model = KMeans(k, X[:k]).fit(xp(X), sample_weight=weight)
    peer = cluster.KMeans(k, init=X[:k], tol=0).fit(X, sample_weight=weight)
    assert_close(model.labels_, peer.labels_)
    assert_close(model.cluster_centers_, peer.cluster_centers_, atol=xp.by_width(1e-9, 1e-4))
    assert_close(model.predict(xp(X)), peer.labels_)
    assert_near(model.transform(xp(X)), cdist(X, peer.cluster_centers_), xp.by_width(1e-7, 1e-4))
    assert model.inertia_ == pytest.approx(peer.inertia_, 1e-5) == -model.score(xp(X), None, weight)


@pytest.mark.parametrize(
    ("X", "k"),
    [(load_digits().data, 10), (blobs(2000, 2, 30), 30), (blobs(60_000, 8, 20, 2), 20)],
    ids=["digits", "plane", "sampled"],
)
def test_inertia_is_as_good_as_scikit_learns(X, k):
    peer = np.median([cluster.KMeans(k, random_state=seed).fit(X).inertia_ for seed in range(3)])
    assert KMeans(k).fit(X).inertia_ < 1.002 * peer


@pytest.mark.parametrize("m", [500, 30_000])
def test_every_backend_gives_the_same_result(xp, m):
    X = xp.rounded(blobs(m, 4, 6))
    model, want = KMeans(6).fit(xp(X)), KMeans(6).fit(X)
    assert_close(model.labels_, want.labels_)
    assert_near(model.cluster_centers_, want.cluster_centers_, xp.by_width(1e-10, 1e-6))


def test_a_small_far_cluster_is_not_lost_in_the_sample():
    X = np.insert(blobs(150_000, 2, 3), 70_000, np.full((3, 2), 5000.0), axis=0)
    assert np.bincount(KMeans(4).fit(X).labels_).min() == 3


@pytest.mark.parametrize(("offset", "gap"), [(1e6, 0), (0, 1e5), (-3e4, 1e4)])
def test_float32_far_from_the_origin(xp32, offset, gap):
    corners = np.array([[0, 0], [6, 0], [gap, gap + 6], [gap + 6, gap + 6]]) + offset
    X = xp32.rounded(np.random.default_rng(0).normal(0, 0.5, (400, 2)) + corners.repeat(100, 0))
    model = KMeans(4).fit(xp32(X))
    labels = host(model.predict(xp32(X)))
    assert (labels.reshape(4, 100) == labels[::100, None]).all()
    assert_close(
        host(model.cluster_centers_)[labels[::100]], X.reshape(4, 100, 2).mean(1), atol=1e-4
    )
    assert model.inertia_ == pytest.approx(100 * X.reshape(4, 100, 2).var(1).sum(), 1e-5)


def test_a_wild_row_spoils_no_other_cluster():
    X = blobs(300, 2, 3, 20)
    model = KMeans(4).fit(np.r_[X, [[1e20, 0]]])
    assert model.inertia_ == pytest.approx(KMeans(3).fit(X).inertia_)


def test_empty_clusters_are_reseeded(xp):
    X = xp(np.array([[0.0], [1], [10], [11], [20], [21]]))
    model = KMeans(3, [[5], [100], [200]]).fit(X)
    assert sorted(host(model.cluster_centers_)[:, 0]) == [0.5, 10.5, 20.5]
    with pytest.warns(xpml.ConvergenceWarning, match="only 2 distinct"):
        assert KMeans(3).fit(xp([[1.0], [1], [2], [2]])).inertia_ == 0
    for seed in range(5):
        with pytest.warns(xpml.ConvergenceWarning, match="only 5 distinct"):
            assert KMeans(8).fit(xp(blobs(5, 2, 5, seed=seed).repeat(50, 0))).n_iter_ < 10


def test_a_stream_keeps_each_centre_the_mean_of_its_rows(xp):
    X, weight = xp.rounded(blobs(600, 3, 3, 30) + 500), np.arange(600) % 3 * 1.0
    model = KMeans(3)
    for part in np.split(np.arange(600), [100, 101, 102, 350]):
        model.partial_fit(xp(X[part]), sample_weight=weight[part])
    labels = model.predict(X)
    want = [np.average(X[labels == j], 0, weight[labels == j]) for j in range(3)]
    assert_near(model.cluster_centers_, want, xp.by_width(1e-12, 1e-6))
    assert KMeans(2, [[0], [9]]).partial_fit([[1]]).partial_fit(
        [[8]]
    ).cluster_centers_.tolist() == [[1], [8]]


def test_given_centres_wait_for_their_rows_in_a_sorted_stream():
    centres = np.array([[0, 0], [8, 0], [0, 8]])
    X, model = (
        np.random.default_rng(0).normal(size=(900, 2)) + centres.repeat(300, 0),
        KMeans(3, centres),
    )
    for batch in np.split(X, 9):
        model.partial_fit(batch)
    assert_close(model.cluster_centers_, centres, atol=0.2)


def test_a_frame_of_centres_is_matched_by_name():
    X = pd.DataFrame({"a": [0, 1, 10, 11], "b": [50, 50, 0, 0]})
    model = KMeans(2, pd.DataFrame({"b": [0, 50], "a": [10, 0]}), max_iter=1).fit(X)
    assert model.labels_.tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_clusters": 9}, "too few for n_clusters=9"),
        ({"n_clusters": 0}, "n_clusters must be"),
        ({"init": "random"}, "init must be"),
        ({"init": [[1, 2]]}, "init has shape"),
        ({"init": [[1], [np.nan]]}, "init has a missing value"),
        ({"n_init": 0}, "n_init must be"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**{"n_clusters": 2} | settings).fit([[1], [2], [3]])


def test_a_stream_from_given_centres_keeps_the_rows_float(xp):
    model = xpml.KMeans(2, init=[[0], [5]]).partial_fit(X := xp(np.array([[1.0], [2], [8], [9]])))
    assert model.cluster_centers_.dtype == X.dtype
    assert host(model.cluster_centers_).tolist() == [[1.5], [8.5]]
