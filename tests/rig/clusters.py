"""Judges of k-means, and of the detector's fits that leave rows out or have several components."""

import warnings

import numpy as np
from scipy.spatial.distance import cdist

import xpml
from tests.backends import host
from tests.rig.cases import SOURCES

_AT_ONCE = [source for source in SOURCES if source != "partial_fit"]


def k_means(draw):
    """Each row has its nearest centre, and each centre is the mean of its rows."""
    case = draw.case(_AT_ONCE, least_rows=6, most_values=30_000, most_columns=100)
    X, weight = case.X[case.weights > 0], case.weights[case.weights > 0]
    k = min(draw.pick(1, 2, 5, 12), len(np.unique(X, axis=0)))
    with draw.perhaps_as_if("large", "worth sampling"), warnings.catch_warnings():
        # Rows that differ only in the last digits of huge distances cannot be told apart.
        warnings.filterwarnings("ignore", "X has only")
        model = case.fit(xpml.KMeans(k, tol=0))
    centres, labels = host(model.cluster_centers_).astype(float), case.answer(model.predict)
    squares, labels = cdist(X, centres, "sqeuclidean"), labels[case.weights > 0].astype(int)
    own = squares[np.arange(len(X)), labels]
    middle = np.median(X, axis=0)
    rounding = 1e-13 * weight @ np.sum((X - middle) ** 2, axis=1) + 1e-28 * weight @ np.sum(
        X * X, axis=1
    )
    slack = case.xp.by_width(1e-9, 1e-3) * weight @ own + rounding
    assert weight @ own <= weight @ squares.min(axis=1) + slack, "a row is not with its nearest"
    assert abs(model.inertia_ - weight @ own) <= slack, "inertia"
    for j in np.unique(labels) if model.converged_ else ():
        gap = np.average(X[labels == j] - centres[j], 0, weight[labels == j])
        assert weight[labels == j].sum() * gap @ gap <= slack, "a centre is not its rows' mean"


def dirty(draw):
    """Scores are finite, most rows are kept and pass, and a very far row is flagged."""
    case = draw.case(SOURCES, least_rows=60, most_values=20_000, most_columns=40)
    X, weight = case.X[case.weights > 0], case.weights[case.weights > 0]
    how = draw.pick(
        {},
        {"robust": True},
        {"n_components": 3},
        {"n_components": "auto"},
        {"robust": True, "n_components": 2},
        {"half_life": 500},
    )
    model = case.fit(xpml.GaussianAnomalyDetector(**how))
    flags = case.answer(model.is_anomaly)[case.weights > 0]
    assert np.isfinite(case.answer(model.score_samples)).all()
    assert np.isfinite(host(model.covariances_)).all()
    assert abs(host(model.weights_).sum() - 1) < 1e-5
    if how.get("robust") or model.n_excluded_ < len(X) / 5:  # Or codes in many columns are wild.
        assert np.average(flags, weights=weight) < (0.5 if how.get("robust") else 0.3), "flagged"
    if model.score_samples(X).max() - model.threshold_ > 1e5:
        return  # Levels that are seen once promise fresh rows that are infinitely far.
    far = X[:1] + 1e3 * (np.ptp(X, axis=0) + 1e-3 * np.abs(X[0]) + 1e-3)
    assert case.answer(model.is_anomaly, case.xp.rounded(np.r_[far, X[:2]]))[0], "a far row passes"
