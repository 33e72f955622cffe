import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import fractional_matrix_power
from scipy.stats import multivariate_normal

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.models.test_linear_regression import awkward_float32
from xpml import GaussianAnomalyDetector as Detector

kinds = pytest.mark.parametrize("kind", ["full", "diagonal"])


def scipy_gaussian(X, kind, weight=None):
    covariance = np.atleast_2d(np.cov(X.T, aweights=weight, ddof=0))
    covariance = covariance if kind == "full" else np.diag(np.diag(covariance))
    return multivariate_normal(np.average(X, 0, weight), covariance)


@kinds
@given(
    m=st.integers(90, 200),
    n=st.sampled_from([1, 3, 40]),
    offset=st.sampled_from([0, 50]),
    weighted=st.booleans(),
)
def test_matches_scipys_density(xp, any_size, kind, m, n, offset, weighted):
    X = xp.rounded(datasets.correlated(m, n, m) * np.geomspace(0.3, 10, n) + offset)
    weight = np.arange(m) % 4 / 2 if weighted else None
    model, peer = Detector(kind).fit(xp(X), sample_weight=weight), scipy_gaussian(X, kind, weight)
    scores, tolerance = peer.logpdf(X), xp.by_width(1e-11, 1e-4)
    assert_close(model.score_samples(xp(X)), scores, atol=tolerance * np.abs(scores).max())
    assert_near(model.anomaly_score(xp(X)), -scores, tolerance)
    assert_near(model.mahalanobis(xp(X)), 2 * (peer.logpdf(peer.mean) - scores), tolerance)
    assert_near(model.covariance_, peer.cov if kind == "full" else np.diag(peer.cov), tolerance)


def test_the_decision_methods_agree(xp):
    X = datasets.correlated(500, 3)
    model = Detector(false_alarm_rate=0.2).fit(xp(X))
    flags = host(model.is_anomaly(xp(X)))
    assert flags.dtype == bool
    assert flags.mean() == pytest.approx(0.2, abs=0.02)
    assert_close(model.fit_predict(xp(X)), np.where(flags, -1, 1))
    assert_close(model.decision_function(xp(X)), host(model.score_samples(xp(X))) - model.offset_)
    assert model.score(xp(X)) == pytest.approx(scipy_gaussian(X, "full").logpdf(X).mean(), 1e-5)
    assert model.score(xp(X), None, np.arange(500) < 9) == pytest.approx(model.score(X[:9]), 1e-5)


@kinds
def test_the_threshold_comes_from_leaving_each_row_out(xp64, kind):
    X = datasets.correlated(39, 4)
    fits = [scipy_gaussian(np.delete(X, row, 0), kind) for row in range(39)]
    drops = sorted(fit.logpdf(fit.mean) - fit.logpdf(x) for fit, x in zip(fits, X, strict=True))
    whole = scipy_gaussian(X, kind)
    model = Detector(kind, false_alarm_rate=0.1).fit(xp64(X))
    assert model.threshold_ == pytest.approx(whole.logpdf(whole.mean) - drops[-4], abs=1e-4)


@pytest.mark.parametrize(
    ("shape", "kind", "fits"),
    [
        ((5000, 2000), "auto", 1),
        ((500, 100), "full", 8),
        ((40, 3), "full", 60),
        ((60_000, 4), "auto", 1),
    ],
)
def test_about_one_percent_of_fresh_rows_are_flagged(xp32, shape, kind, fits):
    rng, rates = np.random.default_rng(0), []
    fresh = xp32(rng.standard_normal((5000, shape[1]), "f4"))
    for _ in range(fits):
        model = Detector(kind).fit(xp32(rng.standard_normal(shape, "f4")))
        rates.append(host(model.is_anomaly(fresh)).mean())
    assert np.isfinite(host(model.score_samples(fresh))).all()
    assert 0.005 < np.mean(rates) < 0.017


def test_auto_is_full_from_ten_rows_for_each_feature():
    shapes = [Detector().fit(datasets.correlated(m, 3)).covariance_.shape for m in (29, 30)]
    assert shapes == [(3,), (3, 3)]


def test_a_point_off_a_line_is_an_anomaly(xp, any_size):
    line = np.arange(5.0)[:, None] * [1, 3]
    model, new = Detector("full").fit(xp(line)), xp([[302.0, -94], [2.5, 7.5], [2.5, 7.6]])
    assert np.isfinite(host(model.score_samples(new))).all()
    assert host(model.is_anomaly(new)).tolist() == [True, False, True]


@kinds
@pytest.mark.parametrize("level", [0.0, 0.1, 1e6])
def test_a_constant_column_that_changes(xp, any_size, kind, level):
    X = np.column_stack([datasets.correlated(200, 2), np.full(200, level)])
    model = Detector(kind).fit(xp(X))
    new = xp([[0, 0, level], [0, 0, 1.001 * level + 0.001], [0, 0, 1e35]])
    assert np.isfinite(host(model.score_samples(new))).all()
    assert host(model.is_anomaly(new)).tolist() == [False, True, True]
    assert host(model.explain(new))[1:, 2].min() > 0.99
    assert not host(Detector(kind).fit(xp(X[:, 2:])).is_anomaly(xp(X[:, 2:]))).any()


@pytest.mark.parametrize("kind", ["drift", "offset", "wild row", 0.03, 1e-4])
def test_float32_gives_the_float64_answer(xp32, kind):
    X = awkward_float32(kind)
    Q = np.linalg.qr(X - X.mean(0))[0]
    for robust, want in (False, len(X) * (Q**2).sum(1)), ("auto", Detector().fit(X).mahalanobis(X)):
        assert_close(Detector(robust=robust).fit(xp32(X)).mahalanobis(xp32(X)), want, rtol=1e-3)


@kinds
def test_explain(xp, kind):
    X = datasets.correlated(300, 4) * [1, 1e3, 1e-3, 5]
    model, z = Detector(kind).fit(xp(X)), (X - X.mean(0)) / X.std(0)
    parts = (z @ fractional_matrix_power(np.corrcoef(X.T), -0.5) if kind == "full" else z) ** 2
    assert_close(model.explain(xp(X)), parts / parts.sum(1, keepdims=True), atol=1e-4)
    assert_close(host(model.explain(model.mean_[None, :])).sum(), 1.0, atol=1e-6)


@given(
    seed=st.integers(0, 999),
    beta=st.sampled_from([0.5, 1.0, 2.0]),
    labels=st.sampled_from([(False, True), (0, 1), (1, -1)]),
)
def test_tuning_finds_the_best_of_all_cuts(xp, seed, beta, labels):
    rng = np.random.default_rng(seed)
    X, y = xp(rng.integers(-4, 5, (30, 1)) * 1.0), np.r_[0, 1, rng.random(28) < 0.3].astype(int)
    model = Detector().fit(xp(rng.normal(size=(50, 1))))
    scores = host(model.score_samples(X))

    def f_score(flags):
        return (1 + beta**2) * (flags & (y == 1)).sum() / (beta**2 * y.sum() + flags.sum())

    assert model.tune_threshold(X, xp(np.array(labels)[y]), beta) is model
    assert model.f1_ == pytest.approx(max(f_score(scores <= cut) for cut in scores))
    assert model.f1_ == pytest.approx(f_score(host(model.is_anomaly(X))))


@pytest.mark.parametrize("number", [1, 2])
def test_course_values(xp, number):
    data, exercise = datasets.course_matrices(f"ex8data{number}"), f"ex8_anomaly_{number}"
    model = Detector("diagonal").fit(xp(data["X"]))
    assert_close(model.mean_, datasets.answer(exercise, "mean"), rtol=xp.by_width(1e-12, 1e-6))
    assert_close(
        model.covariance_, datasets.answer(exercise, "variance"), rtol=xp.by_width(1e-12, 1e-6)
    )
    flagged = host(model.score_samples(xp(data["X"]))) < np.log(
        datasets.answer(exercise, "epsilon")
    )
    assert flagged.sum() == datasets.answer(exercise, "outliers_in_X")
    assert model.tune_threshold(xp(data["Xval"]), data["yval"]).f1_ == [0.875, 0.75][number - 1]


@pytest.mark.parametrize("name", ["thyroid", "cardio", "satimage-2", "shuttle", "mammography"])
@kinds
def test_real_aucs(xp64, name, kind):
    facts = datasets.expected()["anomaly"][name]
    with np.load(datasets.outside(facts["file"])) as data:
        X, y = data["X"], data["y"].ravel()
    model = Detector(kind).fit(xp64(X[::2][y[::2] == 0]))
    auc = xpml.metrics.roc_auc(y[1::2], model.anomaly_score(xp64(X[1::2])))
    want = facts["computed"]["roc_auc_full_covariance" if kind == "full" else "roc_auc_diagonal"]
    assert auc > 0.93 if want is None else auc == pytest.approx(want, abs=1e-6)


@pytest.mark.parametrize("kind", ["auto", "full", "diagonal"])
@given(cuts=st.sets(st.integers(1, 59), max_size=8))
def test_partial_fit_equals_fit_and_weights_repeat_rows(xp, kind, cuts):
    X, counts = datasets.correlated(60, 4) + 100, 1 + np.arange(60) % 2
    whole = Detector(kind, false_alarm_rate=0.05).fit(xp(X.repeat(counts, 0)))
    model = Detector(kind, false_alarm_rate=0.05)
    for part in np.split(np.arange(60), sorted(cuts)):
        model.partial_fit(xp(X[part]), sample_weight=counts[part])
    assert_near(
        model.decision_function(xp(X)), whole.decision_function(xp(X)), xp.by_width(1e-10, 1e-4)
    )


def test_a_long_stream_keeps_a_bounded_sample_and_its_rate():
    X, model, sizes = datasets.correlated(150_000, 3), Detector(), []
    for batch in np.split(X[np.argsort(X[:, 0])], 6):
        sizes.append(len(pickle.dumps(model.partial_fit(batch))))
    assert sizes[-1] < 1.01 * sizes[0]
    assert model.is_anomaly(X).mean() == pytest.approx(0.01, abs=0.002)


def test_fit_keeps_no_rows():
    X = datasets.correlated(100, 3)
    assert X[17].tobytes() not in pickle.dumps(Detector().fit(X))


def test_partial_fit_keeps_the_tuned_false_alarm_rate():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20_000, 2)), np.arange(2000) < 400
    model = Detector().fit(X[:2000]).tune_threshold(X[-2000:] * (1 + y[:, None]), y)
    tuned = model.is_anomaly(X).mean()
    assert tuned > 0.025
    model.partial_fit(X[2000:10_000])
    assert model.is_anomaly(X).mean() == pytest.approx(tuned, rel=0.25)


def test_refusals():
    with pytest.raises(ValueError, match=r"too few.*covariance='diagonal'"):
        Detector("full").fit(np.eye(5))
    with pytest.raises(ValueError, match=r"GiB of memory.*covariance='diagonal'"):
        Detector("full").fit(np.broadcast_to(0.0, (2 * 10**6, 10**6)))
    model = Detector().fit(np.eye(3))
    for y in ([0, 0, 0], [1, 1, 1], [1, 2, 2], ["ok", "bad", "ok"]):
        with pytest.raises(ValueError, match="needs both anomalies and normal rows"):
            model.tune_threshold(np.eye(3), y)


@pytest.mark.parametrize(
    ("kind", "first", "more"), [("auto", 999, 1), ("full", 120, 5000), ("full", 500, 400)]
)
def test_the_rate_holds_when_a_fit_is_continued(kind, first, more):
    rng, rates = np.random.default_rng(0), []
    for _ in range(4):
        model = (
            Detector(kind)
            .fit(rng.normal(size=(first, 100)))
            .partial_fit(rng.normal(size=(more, 100)))
        )
        rates.append(model.is_anomaly(rng.normal(size=(5000, 100))).mean())
    assert 0.004 < np.mean(rates) < 0.025


def test_a_very_wide_stream_stays_diagonal():
    assert Detector().partial_fit(datasets.correlated(5, 50_000)).covariance_.shape == (50_000,)


def weighed(X, way):
    """The rows and their weights, for a way of writing the same information."""
    m, rng = len(X), np.random.default_rng(1)
    if way in ("repeated", "resampled"):
        return rng.permutation(X.repeat(5, 0)) if way == "repeated" else rng.choice(X, 3 * m), None
    weights = {"fives": 5, "tiny": 1e-6, "shares": 1 / m, "counts": rng.integers(1, 20, m)}
    return X, np.full(m, weights[way], "f4")


@pytest.mark.parametrize("way", ["fives", "tiny", "shares", "counts", "repeated", "resampled"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("m", [40, 200])
def test_the_rate_holds_for_any_weights_and_for_repeated_rows(way, method, m):
    rng, rates = np.random.default_rng(0), []
    for _ in range(8):
        X, weight = weighed(rng.normal(size=(m, 50)), way)
        model = getattr(Detector(false_alarm_rate=0.05), method)(X, sample_weight=weight)
        rates.append(model.is_anomaly(rng.normal(size=(500, 50))).mean())
    assert 0.025 < np.mean(rates) < 0.085


@pytest.mark.parametrize("way", ["fives", "tiny", "shares", "repeated"])
@kinds
def test_equal_weights_or_copies_leave_the_threshold_alone(xp, way, kind):
    X = datasets.correlated(60, 12)
    rows, weight = weighed(X, way)
    model = Detector(kind).fit(xp(rows), sample_weight=weight)
    assert model.threshold_ == pytest.approx(Detector(kind).fit(X).threshold_, rel=1e-4)


@pytest.mark.parametrize("way", ["fives", "shares", "repeated"])
def test_the_same_for_dummy_columns_whose_rows_also_recur_by_chance(way):
    X = (np.random.default_rng(0).random((300, 24)) < 0.05) * 1.0
    rows, weight = weighed(X, way)
    model = Detector().fit(rows, sample_weight=weight)
    assert model.threshold_ == pytest.approx(Detector().fit(X).threshold_, rel=1e-4)


def test_copies_of_too_few_rows_are_no_full_covariance():
    with pytest.raises(ValueError, match=r"40 distinct sample.*covariance='diagonal'"):
        Detector("full").fit(datasets.correlated(40, 50), sample_weight=20)


@pytest.mark.parametrize("kind", ["counts", "levels", "mostly zeros"])
def test_rows_that_recur_by_chance_do_not_blind_the_detector(kind):
    rng = np.random.default_rng(0)
    X = {
        "counts": rng.poisson(3, (5000, 2)),
        "levels": np.eye(30)[rng.integers(30, size=5000)],
        "mostly zeros": rng.normal(size=(5000, 20)) * (rng.random((5000, 1)) < 0.2),
    }[kind]
    model = Detector().fit(X)
    cut = 2 * (model.score_samples(X[:1]) - model.threshold_) + model.mahalanobis(X[:1])
    assert cut[0] == pytest.approx(np.quantile(model.mahalanobis(X), 0.99), rel=0.1)


@kinds
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_float32_dates_give_the_float64_answer(xp32, any_size, kind, method):
    rng = np.random.default_rng(0)
    days = 2 * rng.choice(3, 500, p=[0.6, 0.3, 0.1])
    X = xp32.rounded(np.c_[20240102 + days, days + rng.normal(size=500)])
    single, double = getattr(Detector(kind), method)(xp32(X)), Detector(kind).fit(X)
    assert_close(single.mean_, double.mean_, atol=1e-5)
    assert_close(single.decision_function(xp32(X)), double.decision_function(X), atol=1e-3)
    assert_close(single.explain(xp32(X)), double.explain(X), atol=1e-3)
