"""Judges of the Gaussian anomaly detector."""

from dataclasses import replace

import numpy as np

import xpml
from tests.backends import host
from tests.rig import tables
from tests.rig.cases import SOURCES, WEIGHTS
from tests.rig.oracles import EXTENDED


def density(draw):
    """The estimates and scores are the textbook's, whatever the units, row order and source."""
    case = draw.case(SOURCES, least_rows=4, most_values=30_000, most_columns=200)
    model = case.fit(
        xpml.GaussianAnomalyDetector(draw.pick("auto", "auto", "diagonal"), robust=False)
    )
    X, shares = case.X[case.weights > 0], case.weights[case.weights > 0] / case.weights.sum()
    offsets = X.astype(EXTENDED) - X[0]
    centred = (offsets - shares @ offsets).astype(float)
    deviation, eps = np.sqrt(shares @ centred**2), np.finfo(case.xp.width).eps
    mean, tolerance = X[0] + (shares @ offsets).astype(float), case.xp.by_width(1e-7, 1e-3)
    errors = np.abs(host(model.mean_) - mean)
    assert np.all(errors <= tolerance * deviation + 4 * eps * np.abs(mean)), "mean"
    is_whole = np.all(X == X.round(), axis=0) & (np.abs(mean) < 1 / eps)
    is_clear = deviation > np.where(is_whole, 0, 100 * eps * np.abs(X).max(axis=0))
    if not is_clear.any():
        return
    Z, unit = centred[:, is_clear] / deviation[is_clear], deviation[is_clear]
    correlation, found = Z.T @ (Z * shares[:, None]), host(model.covariance_).astype(float)
    if found.ndim == 1:
        correlation, found = np.eye(len(unit)), np.diag(found)
    found = found[np.ix_(is_clear, is_clear)] / unit / unit[:, None]
    assert np.abs(found - correlation).max() < 10 * tolerance, "covariance"

    scores = case.answer(model.score_samples)[case.weights > 0]
    assert np.isfinite(scores).all()
    assert np.isfinite(model.threshold_)
    if not is_clear.all() or np.linalg.cond(correlation) > 1e6:
        return  # The density then depends on its floors.
    distances = np.sum(Z * np.linalg.solve(correlation, Z.T).T, axis=1)
    volume = np.linalg.slogdet(correlation)[1] + 2 * np.log(unit).sum()
    want = -(distances + volume + len(unit) * np.log(2 * np.pi)) / 2
    errors = np.abs(scores - want) - 4 * eps * np.abs(want)
    assert np.all(errors < 10 * tolerance * (distances + len(unit))), "log density"
    if len(X) <= 1000:  # Beyond that a stream calibrates on a sample.
        _assert_same_flags_otherwise(case, model)


def _assert_same_flags_otherwise(case, model):
    rng, (m, n) = case.draw.rng, case.X.shape
    order, units = rng.permutation(m), 2.0 ** rng.integers(-10, 11, n)
    order = np.roll(order, -np.argmax(case.weights[order] > 0))  # A first batch needs some weight.
    weight = None if case.weight is None else case.weight[order]
    twin = replace(case, X=case.X[order] * units, weight=weight, source=case.draw.pick(*SOURCES))
    other = twin.fit(xpml.GaussianAnomalyDetector(model.covariance, robust=False))
    rows = case.xp.rounded(np.r_[case.X, 2 * case.X - case.X[order]])
    ours = case.answer(model.decision_function, rows)
    theirs = twin.answer(other.decision_function, rows * units)
    is_plain = np.abs(ours) > 0.02 * (n + case.answer(model.mahalanobis, rows))
    assert np.all((ours < 0)[is_plain] == (theirs < 0)[is_plain]), "flags differ"


def false_alarms(draw):
    """About `false_alarm_rate` of fresh rows are flagged, however rows are weighed or repeated."""
    rng, m = draw.rng, round(tables.log_uniform(draw.rng, 150, 1000))
    X, kinds = tables.made_up(rng, m + 1000, round(tables.log_uniform(rng, 1, 60)))
    case = draw.case(SOURCES, most_values=10)
    X, copies = case.xp.rounded(rng.permutation(X)), draw.pick(1, 1, 5)
    # Unevenly weighted copies of dummy rows cannot be told from a table of their frequencies.
    uneven = ["counts", "uniform"] if copies == 1 else []
    weight = WEIGHTS[draw.pick("none", "shares", "fives", *uneven)](rng, m)
    rows = np.tile(np.arange(m), copies)
    case = replace(case, X=X[rows], weight=None if weight is None else weight[rows])
    draw.facts += [X.shape, kinds, f"{copies} copies", weight if weight is None else weight[:3]]
    model = case.fit(xpml.GaussianAnomalyDetector(false_alarm_rate=0.05))
    flagged = case.answer(model.is_anomaly, X[m:]).mean()
    # Rows with a wild code are left out of the fit, and fresh ones like them are no false alarms.
    expected = 0.05 + model.n_excluded_ / len(rows)
    assert flagged < expected + 6 * np.sqrt(expected * (1 / m + 1e-3)), f"{flagged:.1%} flagged"
    # Tied distances and rare levels can only make fewer rows flagged.
    distances = case.answer(model.mahalanobis, X[:m])
    tail = np.quantile(distances, [0.93, 0.95, 0.97, 0.99])
    is_spread = np.all(tail[1:] > 1.02 * tail[:-1])
    if m > 400 and is_spread and len(np.unique(distances)) > 0.99 * m:
        assert flagged > 0.005, f"{flagged:.1%} flagged"
