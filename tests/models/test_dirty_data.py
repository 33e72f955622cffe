"""The detector on training rows that hold anomalies: a few wild ones, or a fifth of them."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xpml
from bench.anomaly_quality import SETS, halves
from tests import datasets
from tests.backends import assert_close, assert_near, host
from xpml import GaussianAnomalyDetector as Detector

ODD = [[20, 20, 500], [60, 20, 20], [20, 27, 20]]


def readings(m, seed=0):
    return np.random.default_rng(seed).normal(20, 1, (m, 3))


def streamed(model, X, size):
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
    return model


def assert_textbook_fit_of(model, X, tolerance):
    assert_near(model.mean_, X.mean(0), tolerance)
    assert_near(model.covariance_, np.cov(X.T, ddof=0), tolerance)


@pytest.mark.parametrize(("m", "count"), [(30, 1), (100, 1), (100, 4), (3000, 30), (300_000, 1)])
def test_wild_cells_are_left_out(xp, m, count):
    X = xp.rounded(readings(m))
    X[7 : 7 + count, 0] = [999, -1e5, 1e15, 999][:count] if count < 5 else 999
    model = Detector().fit(xp(X))
    assert model.n_excluded_ == count
    assert_textbook_fit_of(model, np.delete(X, range(7, 7 + count), 0), xp.by_width(1e-9, 1e-4))
    assert host(model.is_anomaly(xp(np.array(ODD) * 1.0))).all()
    assert Detector(robust=False).fit(xp(X)).n_excluded_ == 0


@pytest.mark.parametrize(("m", "count"), [(100, 3), (1000, 10), (10_000, 20)])
def test_a_mild_wild_value_does_not_shield_the_huge_ones(m, count):
    missed = 0
    for seed in range(20):
        X = readings(m, seed)
        X[:count, 2] += 10 ** np.random.default_rng(seed).uniform(1, 4, count)
        missed += not Detector().fit(X).is_anomaly([[20, 20, 45]])[0]
    assert missed <= 2  # Values that thin out evenly are a heavy tail.


@pytest.mark.parametrize("size", [10, 100])
def test_a_short_glitch_is_no_shift(size):
    X = readings(3000)
    X[2000:2040, 2] = -999
    assert streamed(Detector(), X, size).n_excluded_ == 40 == Detector().fit(X).n_excluded_


def test_a_heavy_row_is_a_mode_and_the_callers_weights_are_not_kept():
    X, weight = readings(1000), np.r_[500.0, np.ones(999)]
    X[0] = 1000
    assert Detector().fit(X, sample_weight=weight).n_excluded_ == 0
    model = Detector(robust=True).fit(X[1:], sample_weight=(ones := np.ones(999)))
    ones[:] = X[1:, 0] > 20
    assert_near(model.partial_fit(readings(100, 1)).mean_, np.full(3, 20), 0.01)


def test_a_wild_row_of_a_wide_table_and_a_wild_value_in_a_sparse_column():
    X = datasets.correlated(50, 600)
    X[3] = 99999
    assert Detector().fit(X).n_excluded_ == 1
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 4)) * (rng.random((5000, 4)) < 0.01)
    X[9, 2] = 999
    assert Detector().fit(X).n_excluded_ == 1


TAME = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.lognormal(size=shape),
    "counts": lambda rng, shape: rng.poisson(0.2, shape) * 1.0,
    "rare levels": lambda rng, shape: (rng.random(shape) < 0.003) * 1e3,
    "two modes": lambda rng, shape: (
        rng.normal(size=shape) + 500 * (np.arange(shape[0]) % 3 == 0)[:, None]
    ),
}


@pytest.mark.parametrize("kind", TAME)
@given(m=st.sampled_from([3, 5, 8, 40, 3000]), seed=st.integers(0, 999))
def test_the_default_changes_nothing_on_data_without_any(kind, m, seed):
    X = TAME[kind](np.random.default_rng(seed), (m + 24 * (kind != "normal"), 4))
    textbook = Detector(robust=False).fit(X)
    assert_close(Detector().fit(X).decision_function(X), textbook.decision_function(X))
    assert_near(streamed(Detector(), X, 1 + m // 7).mean_, textbook.mean_, 1e-9)


@pytest.mark.parametrize("place", [0, 3, 150, 399])
@pytest.mark.parametrize("size", [1, 50, 400])
def test_wild_rows_in_a_stream(place, size):
    X = readings(400)
    X[place, 0], X[200, 2] = 999, -1e9
    model = streamed(Detector(), X, size)
    assert model.n_excluded_ == 2
    assert_textbook_fit_of(model, np.delete(X, [place, 200], 0), 1e-9)
    assert model.is_anomaly(ODD).all()


def test_a_stream_after_fit_and_through_a_file(xp):
    X = xp.rounded(readings(5000))
    X[::100, 1] = 999
    model = Detector().fit(xp(X[:1000])).partial_fit(xp(X[1000:1001]))
    model.save(stream := io.BytesIO())
    model = xpml.load(stream).partial_fit(xp(X[1001:3000])).partial_fit(xp(X[3000:]))
    assert model.n_excluded_ == 50
    assert_textbook_fit_of(model, X[X[:, 1] < 999], xp.by_width(1e-9, 1e-4))


@pytest.mark.parametrize("size", [1, 30, 3000])
def test_a_lasting_shift_is_not_thrown_away(size):
    X = readings(max(2 * size, 600))
    X[len(X) // 2 :, 0] += 1000
    X[[len(X) // 2 - 5, len(X) // 2 + 5], 1] = 1e7
    model = streamed(Detector(), X, size)
    assert model.n_excluded_ == 2
    assert_textbook_fit_of(model, X[X[:, 1] < 1e7], 1e-9)


@pytest.mark.parametrize("level", [0, 20, 3000])
def test_dependent_columns_may_come_back_in_float32(level):
    X = np.random.default_rng(0).normal(level, 1, (3000, 2))
    X = np.column_stack([X, X.sum(axis=1)])
    model = Detector().fit(X)
    assert 0.005 < model.is_anomaly(X.astype("f4")).mean() < 0.02
    assert model.is_anomaly(X + np.array([0, 0, 0.1])).all()


ANOMALIES = {
    "scattered": lambda rng, m: rng.uniform(-30, 30, (m, 5)),
    "a tight cluster": lambda rng, m: rng.normal(0, 0.1, (m, 5)) + np.array([7, -7, 0, 0, 0]),
    "a broken relation": lambda rng, m: rng.normal(size=(m, 5)) + np.array([0, 2, 0, 0, 0]),
}


def related(m, seed):
    X = np.random.default_rng(seed).normal(size=(m, 5))
    X[:, 1] = X[:, 0] + 0.02 * X[:, 1]
    return X


@pytest.mark.parametrize("kind", ANOMALIES)
def test_robust_withstands_a_fifth(xp, kind):
    odd, units = ANOMALIES[kind](np.random.default_rng(1), 400), np.geomspace(1e-3, 1e4, 5)
    X = np.r_[odd, related(1600, 2)] * units
    model = Detector(robust=True).fit(xp(X))
    assert 385 <= model.n_excluded_ <= 405
    assert_near(host(model.covariance_) / units / units[:, None], np.cov(related(1600, 2).T), 0.1)
    assert host(model.is_anomaly(xp(odd * units))).mean() > 0.96
    assert 0.003 < host(model.is_anomaly(xp(related(4000, 3) * units))).mean() < 0.02
    other = Detector(robust=True, random_state=5).fit(xp(X[::-1] / units))
    assert_close(other.mahalanobis(X / units), model.mahalanobis(X), xp.by_width(1e-6, 1e-2))


@pytest.mark.parametrize(("m", "n"), [(30, 2), (100, 8), (60, 40), (30_000, 3)])
def test_robust_keeps_the_rate_on_clean_rows(m, n):
    fits = (
        Detector(robust=True, false_alarm_rate=0.05).fit(datasets.correlated(m + 2000, n, seed)[:m])
        for seed in range(1 + 600 // m)
    )
    rates = [
        model.is_anomaly(datasets.correlated(m + 2000, n, seed)[m:]).mean()
        for seed, model in enumerate(fits)
    ]
    assert 0.03 < np.mean(rates) < 0.075


def test_robust_copes_with_discrete_and_constant_columns(xp):
    def rows(m, seed):
        rng = np.random.default_rng(seed)
        levels = np.eye(3)[rng.choice(3, m, p=[0.85, 0.1, 0.05])]
        return np.column_stack(
            [rng.normal(size=(m, 2)), levels, rng.poisson(0.3, m), np.full(m, 7.0)]
        )

    X = rows(2000, 0)
    X[:200, :2] += 10
    model = Detector(robust=True).fit(xp(X))
    assert host(model.is_anomaly(xp(X[:200]))).all()
    assert host(model.is_anomaly(xp(rows(3000, 1)))).mean() < 0.04
    assert not host(Detector(robust=True).fit(xp(X[:, 6:])).is_anomaly(xp(X[:, 6:]))).any()


def test_robust_keeps_the_values_of_a_column_that_is_mostly_zero():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 3)) * (rng.random((8000, 3)) < [1, 1, 0.15])
    assert Detector(robust=True).fit(X[:3000]).is_anomaly(X[3000:]).mean() < 0.03


def test_a_robust_stream():
    X = np.random.default_rng(0).permutation(np.r_[related(2500, 0), np.full((500, 5), 6.0)])
    for model in Detector(robust=True), Detector(robust=True).fit(X[:500]):
        assert_near(streamed(model, X, 250).covariance_, np.cov(related(2500, 0).T), 0.1)
    assert model.n_excluded_ == pytest.approx(3500 / 6, rel=0.05)
    with pytest.raises(ValueError, match="fit again"):
        Detector().fit(X).set_params(robust=True).partial_fit(X)


@pytest.mark.parametrize(
    ("settings", "is_clean", "floor"),
    [({"robust": True}, False, 0.65), ({"n_components": "auto"}, True, 0.67)],
)
def test_mean_average_precision_on_real_sets(settings, is_clean, floor):
    datasets.outside("anomaly/cardio.npz")
    scores = []
    for name in SETS:
        for X, X_test, y, y_test in halves(name, 2):
            model = Detector(**settings).fit(X[y == 0] if is_clean else X)
            scores.append(xpml.metrics.average_precision(y_test, model.anomaly_score(X_test)))
    assert np.mean(scores) > floor


def test_a_threshold_follows_the_stream_after_a_long_fit_that_forgets():
    X = np.random.default_rng(0).normal(size=(101_000, 2))
    detector = xpml.GaussianAnomalyDetector(half_life=1000, false_alarm_rate=1e-3).fit(X)
    detector.partial_fit(5 * X[:20_000])
    assert detector.is_anomaly(5 * X[20_000:]).mean() < 0.01
