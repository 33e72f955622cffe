"""`partial_fit` of the stochastic models and the detector, after whatever came before."""

from pathlib import Path

import numpy as np
import pytest

import xpml
from tests.backends import assert_close, assert_near, host
from tests.files import specimens
from tests.files.test_round_trips import reloaded
from tests.models.test_networks import assert_learnt_both_groups, two_groups

CLASSIFIERS = {
    "logistic": lambda **settings: xpml.LogisticRegression(random_state=0, **settings),
    "network": lambda **settings: xpml.MLPClassifier(16, random_state=0, **settings),
}
classifiers = pytest.mark.parametrize("make", CLASSIFIERS.values(), ids=list(CLASSIFIERS))


def log_book(m=3000, classes=2):
    """A row a minute, with its time, a rare flag and a code; labels that drift with the time."""
    rng = np.random.default_rng(0)
    Z, minutes = rng.normal(size=(m, 3)), np.arange(m)
    X = np.c_[Z, 1.7e9 + 60 * minutes, 5000 * (minutes % 100 == 7)]
    X[minutes % 40 == 3, 2] = 99999999
    z = 2 * (Z[:, 0] + Z[:, 1] + minutes / m) + rng.logistic(size=m)
    return X, np.digitize(z, [0, 2][: classes - 1])


def by_hand(model):
    if isinstance(model, xpml.MLPClassifier):
        return model.from_weights(model.thetas_, model.classes_, "relu", "softmax")
    twin = xpml.LogisticRegression()
    for name in ("coef_", "intercept_", "classes_", "n_features_in_"):
        setattr(twin, name, getattr(model, name))
    return twin


def stream(model, X, y, size, passes=1, weight=None, **options):
    for start in passes * list(range(0, len(y), size)):
        part = slice(start, start + size)
        model.partial_fit(X[part], y[part], sample_weight=weight, **options)
    return model


@classifiers
@pytest.mark.parametrize("classes", [2, 3])
def test_a_few_more_rows_change_little(make, classes):
    X, y = log_book(classes=classes)
    fitted = make().fit(X[:-20], y[:-20])
    before = fitted.predict_proba(X)
    for solver, size in [("auto", 5), ("auto", 1), ("sgd", 5)]:
        for model in (fitted.to("numpy"), reloaded(fitted), by_hand(fitted)):
            stream(model.set_params(solver=solver, random_state=0), X[-20:], y[-20:], size)
            change = np.abs(model.predict_proba(X) - before).mean()
            assert 0 < change < 0.02


@classifiers
def test_a_few_more_rows_on_any_backend(xp, make):
    X, y = log_book(400)
    model = make(max_iter=20, tol=0).fit(xp(X[:-5]), xp(y[:-5]))
    before = host(model.predict_proba(xp(X)))
    after = host(model.partial_fit(xp(X[-5:]), xp(y[-5:])).predict_proba(xp(X)))
    assert np.abs(after - before).mean() < 0.02


@pytest.mark.parametrize("name", ["logistic", "classifier", "classifier-from-weights", "regressor"])
def test_a_few_rows_change_a_model_of_format_1_little(name):
    model = xpml.load(Path(specimens.__file__).parent / "v1" / f"{name}.npz")
    X, before = specimens.X, specimens.predictions(model, specimens.X)
    model.partial_fit(X[:3] * [1, 1e-4, 1] + [0, 50, 0], model.predict(X[:3]))
    assert np.abs(specimens.predictions(model, X) - before).mean() < 0.2 * before.std()


def test_a_logistic_fit_follows_a_changed_stream():
    X, y = log_book()
    X = X[:, :2] * [1e3, 1] + [0, 2000]
    model = xpml.LogisticRegression(random_state=0).fit(X[:300], y[:300])
    assert stream(model, X, 1 - y, 50, passes=3).score(X, 1 - y) > 0.8


@pytest.mark.parametrize(("kind", "size"), [("code", 10), ("code", 100), ("large customers", 100)])
def test_a_stream_with_wild_rows_is_learnt(kind, size):
    model = xpml.MLPRegressor(random_state=0)
    stream(model, *two_groups(kind, 3000)[:2], size, passes=size // 25 + 1)
    assert_learnt_both_groups(model, kind, usual=0.05, far=0.5)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_trained_network_makes_room_for_wild_rows_once_they_are_a_group(xp64, activation):
    X, y, is_far = two_groups("code")
    usual, far = (X[~is_far], y[~is_far]), (X[is_far], y[is_far])
    model = xpml.MLPRegressor(30, activation=activation, random_state=0).fit(*usual)
    before = model.predict(X)
    model.partial_fit(xp64(far[0][:2]), xp64(far[1][:2]))
    assert_near(model.predict(X), before, 1e-9)
    cost = np.mean((before - y)[is_far][:2] ** 2) / 2 / usual[1].var()
    assert model.loss_curve_[-1] == pytest.approx(cost, rel=0.1)
    model.partial_fit(xp64(X[:200]), xp64(y[:200]))
    assert model.score(*usual) > 0.95
    assert_learnt_both_groups(stream(reloaded(model), X, y, 100, 8), "code", usual=0.05, far=0.5)


def test_a_warm_start_on_wild_rows():
    X, y, is_far = two_groups("code")
    model = xpml.MLPRegressor(24, warm_start=True, random_state=0).fit(X[~is_far], y[~is_far])
    assert_learnt_both_groups(model.fit(X, y), "code")


@classifiers
@pytest.mark.parametrize("weight", [5, 1e-6, np.float32(1 / 600)])
def test_only_the_penalty_depends_on_the_size_of_the_weights(make, weight):
    X, y = log_book(600)
    plain, weighted = (
        stream(make(l2=0), X[:, :2], y, 50, weight=w, classes=[0, 1]).predict_proba(X[:, :2])
        for w in (None, weight)
    )
    assert np.abs(weighted - plain).mean() < 0.01


def test_a_logistic_stream_of_tiny_weights_nears_the_optimum_of_fit():
    X, y = log_book()
    mixed = np.random.default_rng(0).permutation(3000)
    X, y = X[mixed, :2], y[mixed]
    model = stream(xpml.LogisticRegression(random_state=0), X, y, 100, 1, 1e-6, classes=[0, 1])
    assert_near(model.coef_, xpml.LogisticRegression().fit(X, y, 1e-6).coef_, 0.4)


@classifiers
def test_weights_count_across_batches_of_one_row(make):
    model = make(class_weight={1: 4})
    stream(model, np.ones((600, 1)), np.arange(600) % 2, 1, classes=[0, 1])
    assert model.predict_proba([[1]])[0, 1] == pytest.approx(0.8, abs=0.07)


def test_a_logistic_stream_of_float32_dates_gives_the_float64_answer(xp32):
    rng = np.random.default_rng(0)
    X = xp32.rounded(np.c_[20240102 + 2 * rng.integers(3, size=600), rng.normal(size=600)])
    y = (X[:, 0] - 20240104 + rng.logistic(size=600) > 0).astype(int)
    single, double = (xpml.LogisticRegression(random_state=0) for _ in range(2))
    for part in np.split(np.arange(600), 6):
        single.partial_fit(xp32(X[part]), y[part], [0, 1])
        double.partial_fit(X[part], y[part], [0, 1])
    assert_close(single.predict_proba(xp32(X)), double.predict_proba(X), atol=1e-6)
    assert double.score(X, y) > 0.7


@pytest.mark.parametrize("threshold", [-20.0, -np.inf])
@pytest.mark.parametrize("name", ["detector", "detector-streamed"])
def test_a_threshold_set_by_hand_stays(name, threshold):
    old = xpml.load(Path(specimens.__file__).parent / "v1" / f"{name}.npz")
    for model in (specimens.SPECIMENS[name](), old):
        calibrated = model.threshold_
        assert model.partial_fit(specimens.X[:5] + 1).threshold_ != calibrated
        model.threshold_ = threshold
        model = reloaded(model.partial_fit(specimens.X[:5])).partial_fit(specimens.X[5:9])
        assert model.threshold_ == threshold


def test_a_new_false_alarm_rate_is_not_taken_for_a_threshold_set_by_hand():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    model = xpml.GaussianAnomalyDetector().fit(X).set_params(false_alarm_rate=0.2)
    assert model.partial_fit(X[:5]).is_anomaly(X).mean() == pytest.approx(0.2, abs=0.01)
