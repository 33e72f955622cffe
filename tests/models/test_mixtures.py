"""The detector on data with several modes, and on data that drifts."""

import io

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

import xpml
from tests.backends import assert_close, assert_near, host
from tests.models.test_dirty_data import streamed
from xpml import GaussianAnomalyDetector as Detector
from xpml.linalg.moments import Moments
from xpml.objectives.gaussian import Gaussian

MEANS, SHARES = np.array([[0.0, 0, 0], [12, 0, 3], [0, 15, -8]]), [0.5, 0.3, 0.2]
ROOTS = np.array([np.eye(3), [[2, 1, 0], [0, 0.5, 0], [0, 0, 1]], 0.2 * np.eye(3)])


def modes(m, seed=0, shares=SHARES):
    rng = np.random.default_rng(seed)
    which = rng.choice(len(shares), m, p=shares)
    return MEANS[which] + (rng.normal(size=(m, 1, 3)) @ ROOTS[which])[:, 0]


@pytest.mark.parametrize("kind", ["full", "diagonal"])
def test_the_density_is_scipys_and_as_likely_as_scikit_learns(xp, any_size, kind):
    X = xp.rounded(modes(1500) + 100)
    model = Detector(kind, n_components=3).fit(xp(X))
    weights, means, covariances = (
        host(x).astype(float) for x in (model.weights_, model.means_, model.covariances_)
    )
    assert covariances.shape == ((3, 3, 3) if kind == "full" else (3, 3))
    assert_close(np.sort(weights), sorted(SHARES), atol=0.03)
    parts = np.array(
        [multivariate_normal(*pair).logpdf(X) for pair in zip(means, covariances, strict=True)]
    )
    parts += np.log(weights)[:, None]
    assert_near(model.score_samples(xp(X)), logsumexp(parts, axis=0), xp.by_width(1e-10, 1e-4))
    peer = GaussianMixture(3, covariance_type=kind[:4], random_state=0).fit(X)
    assert model.score(xp(X)) > peer.score(X) - 0.01
    peaks = [
        multivariate_normal(None, np.diag(C) if C.ndim == 1 else C).logpdf(np.zeros(3))
        for C in covariances
    ]
    own = 2 * ((peaks + np.log(weights))[parts.argmax(0)] - parts.max(0))
    assert_near(model.mahalanobis(xp(X)), own, xp.by_width(1e-10, 1e-3))


def test_the_gap_between_modes_is_flagged_and_explained(xp):
    X, odd = xp(modes(2000)), xp([[6.0, 7, -2], [0, 15, -6], [1e30, 0, 0]])
    model = Detector(n_components=3).fit(X)
    assert host(model.is_anomaly(odd)).all()
    assert not host(Detector().fit(X).is_anomaly(odd))[0]
    assert host(model.explain(odd))[1, 2] > 0.95
    assert np.isfinite(host(model.score_samples(odd))).all()


@pytest.mark.parametrize(("m", "k", "fits"), [(150, 3, 12), (600, 8, 4), (40_000, 3, 1)])
def test_the_rate_holds_on_fresh_rows(m, k, fits):
    models = (
        Detector(n_components=k, false_alarm_rate=0.05).fit(modes(m, seed)) for seed in range(fits)
    )
    assert 0.035 < np.mean([model.is_anomaly(modes(3000, 99)).mean() for model in models]) < 0.07


def test_units_and_weights_change_nothing(xp):
    X, units = modes(900), np.array([1e-5, 1, 1e6])
    want = Detector(n_components=4).fit(X).decision_function(X)
    model = Detector(n_components=4).fit(xp(X * units), sample_weight=7)
    assert_near(model.decision_function(X * units), want, xp.by_width(1e-6, 1e-3))


@pytest.mark.parametrize("shares", [[1], [0.5, 0.5], SHARES])
def test_auto_finds_the_number_of_modes(shares):
    model = Detector(n_components="auto").fit(modes(2000, 0, shares))
    assert model.n_components_ == len(shares) == len(model.weights_) == len(model.covariances_)


def test_no_component_collapses():
    rng = np.random.default_rng(0)

    def rows(m):
        X = np.column_stack([rng.normal(size=(m, 2)), rng.random(m) < 0.3, np.full(m, 5)])
        return np.where(rng.random((m, 1)) < 0.1, [3, 3, 0, 5], X)

    model = Detector(n_components=6).fit(rows(1000))
    assert np.linalg.eigvalsh(model.covariances_[:, :3, :3]).min() > 1e-7
    assert model.is_anomaly(rows(5000)).mean() < 0.025
    assert Detector(n_components=5).fit(np.eye(2).repeat(10, 0)).n_components_ == 2
    with pytest.raises(ValueError, match="too few for n_components=5"):
        Detector(n_components=5).fit(rows(6))


@pytest.mark.parametrize("k", [2, 4, "auto"])
@pytest.mark.parametrize(("spread", "count"), [(0.3, 100), (0.3, 330), (30, 330), (0, 0)])
def test_a_cluster_of_anomalies_gets_no_component(k, spread, count):
    odd = np.random.default_rng(0).normal([-10, 10, 10], spread, (count, 3))
    model = Detector(robust=True, n_components=k).fit(np.r_[modes(1500, 0, [0.6, 0.4]), odd])
    assert model.n_excluded_ == pytest.approx(count, abs=12)
    assert not count or model.is_anomaly(odd).mean() > 0.97
    assert model.is_anomaly(modes(4000, 1, [0.6, 0.4])).mean() < 0.025


def test_a_robust_mixture_keeps_modes_of_like_size(xp):
    centres = 20 * np.array([[i, j] for i in range(3) for j in range(2)])
    X = np.random.default_rng(0).normal(size=(1800, 2)) + centres.repeat(300, 0)
    assert Detector(robust=True, n_components=6).fit(xp(X)).n_excluded_ < 10


def test_a_mixture_in_a_stream_finds_a_new_mode(xp):
    model = Detector(n_components=3).fit(xp(modes(1000, 0, [0.5, 0.5])))
    model.save(stream := io.BytesIO())
    model = xpml.load(stream)
    for seed in range(3):
        model.partial_fit(xp(modes(400, seed + 1)))
    assert 0.003 < host(model.is_anomaly(modes(5000, 9))).mean() < 0.025


@pytest.mark.parametrize("size", [1, 37, 500])
def test_a_half_life_is_weights_that_halve(xp, size):
    X, model = xp.rounded(modes(250 if size == 1 else 500)), Detector(half_life=60)
    for start in range(0, len(X), size):
        model.partial_fit(xp(X[start : start + size]))
    weight = 0.5 ** (np.arange(len(X))[::-1] / 60)
    assert_near(model.covariance_, np.cov(X.T, aweights=weight, ddof=0), xp.by_width(1e-9, 1e-5))


@pytest.mark.parametrize("speed", [0, 0.001, 0.02])
@pytest.mark.parametrize("half_life", [100, 1000])
def test_a_drifting_stream_keeps_its_rate(speed, half_life):
    X = np.random.default_rng(0).normal(size=(16_000, 3)) + speed * np.arange(16_000)[:, None] * [
        1,
        0,
        0,
    ]
    model, flags = Detector(half_life=half_life, false_alarm_rate=0.02).fit(X[:400]), []
    for batch in np.split(X[400:], len(X[400:]) // 25):
        flags.append(model.is_anomaly(batch))
        model.partial_fit(batch)
    assert 0.013 < np.mean(flags[320:]) < 0.03
    assert model.is_anomaly(X[-1:] + np.array([0, 8, 0]))


@pytest.mark.parametrize("settings", [{}, {"robust": True}, {"n_components": 2}], ids=str)
@pytest.mark.parametrize("size", [200, 6000])
def test_after_a_jump_the_old_level_is_forgotten(settings, size):
    rng = np.random.default_rng(0)
    model = Detector(half_life=200, **settings).fit(rng.normal(size=(30_000, 2)))
    streamed(model, rng.normal(100, 1, (6000, 2)), size)
    assert model.is_anomaly(rng.normal(100, 1, (5000, 2))).mean() < 0.04
    assert model.is_anomaly([[0, 0], [107, 100]]).all()


def test_a_change_does_not_blind_the_other_columns():
    rng = np.random.default_rng(0)
    model = Detector(half_life=1000).partial_fit(np.c_[rng.normal(size=3000), np.zeros(3000)])
    model.partial_fit(np.c_[rng.normal(size=100), np.arange(100) < 30])
    assert model.is_anomaly([[15, 0]])


@pytest.mark.parametrize("settings", [{}, {"robust": True}], ids=str)
def test_a_half_life_counts_rows_whatever_their_weights(settings):
    X = np.random.default_rng(0).normal(size=(2400, 1)) + (np.arange(2400) >= 2000)[:, None]
    plain, heavy = (Detector(half_life=1000, **settings) for _ in range(2))
    for batch in np.split(X, 24):
        plain.partial_fit(batch), heavy.partial_fit(batch, sample_weight=100)
    assert_close(heavy.mean_, plain.mean_, atol=0.07)
    heavy.set_params(half_life=50).partial_fit(X[:1000], sample_weight=np.arange(1000) < 100)
    assert abs(heavy.mean_[0]) < 0.8


@pytest.mark.parametrize(
    "setting",
    [{"robust": "yes"}, {"n_components": 0}, {"half_life": 0}, {"n_components": 1.5}],
    ids=str,
)
def test_a_bad_setting_is_named(setting):
    for method in "fit", "partial_fit":
        with pytest.raises((TypeError, ValueError), match=f"^{next(iter(setting))} must be"):
            getattr(Detector(**setting), method)(modes(50))


def test_a_scatter_that_rounding_has_left_indefinite_still_has_a_density(xp64):
    scatter, zeros = xp64(np.array([[1, 1 + 1e-9], [1 + 1e-9, 1]])), xp64(np.zeros(2))
    distances = Gaussian.of(Moments(1.0, zeros, scatter, zeros, 2.0**-52)).distances(zeros.dtype)
    along, across = host(distances(xp64(np.array([[1.0, 1], [1, -1]]))))
    assert along == pytest.approx(1, rel=1e-7)
    assert across > 1e7
