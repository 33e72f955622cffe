"""`l2="auto"`, against tuned linear models, known noise and derivatives by differences."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

import xpml
from tests import datasets
from tests.backends import assert_near, host
from xpml.backend import HOST
from xpml.backend.random import generator, held_out
from xpml.data.rows import Rows
from xpml.objectives.losses import LOGISTIC, SQUARED
from xpml.objectives.networks import ACTIVATIONS, Network
from xpml.solvers.network.penalty import _curvature


def noisy(m=300, seed=0):
    """A plane under noise of variance 1, which is then the least possible squared error."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(m, 10))
    return X, X[:, 0] - X[:, 1] / 2 + rng.normal(size=m)


def error(model):
    X, y = noisy(2000, seed=1)
    return np.mean((host(model.predict(X)) - y) ** 2)


def test_diabetes_is_as_good_as_tuned_ridge():
    X, y = load_diabetes(return_X_y=True)
    models = xpml.MLPRegressor(random_state=0), RidgeCV(np.logspace(-4, 2, 13))
    ours, ridge = (1 - model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) for model in models)
    assert ours < 1.1 * ridge


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_telco_is_as_good_as_tuned_logistic_regression():
    frame = pd.read_csv(datasets.outside("tables/telco.csv"))
    y, frame = frame.pop("Churn").to_numpy(str), frame.drop(columns=["customerID", "TotalCharges"])
    X = scale(pd.get_dummies(frame).to_numpy(float))
    models = xpml.MLPClassifier(random_state=0), LogisticRegressionCV(scoring="neg_log_loss")
    ours, linear = (log_loss(y[1::2], m.fit(X[::2], y[::2]).predict_proba(X[1::2])) for m in models)
    assert ours < 1.1 * linear


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"solver": "sgd"},
        {"solver": "lbfgs"},
        {"solver": "gd"},
        {"learning_rate": 0.01, "max_iter": 60, "tol": 0},
        {"max_iter": 25, "tol": 0},
        {"standardize": False},
        {"early_stopping": True, "patience": 30},
        {"activation": "tanh", "hidden_layer_sizes": (30, 30)},
    ],
    ids=str,
)
def test_noise_is_not_learnt_under_any_settings(settings):
    assert error(xpml.MLPRegressor(random_state=0, **settings).fit(*noisy())) < 1.25


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_noisy_labels_that_could_be_separated_are_not():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2300, 50))
    y = X.sum(axis=1) / 7 + rng.normal(size=2300) > 0
    models = xpml.MLPClassifier(random_state=0), LogisticRegressionCV(scoring="neg_log_loss")
    ours, linear = (
        log_loss(y[300:], m.fit(X[:300], y[:300]).predict_proba(X[300:])) for m in models
    )
    assert ours < 1.15 * linear


def test_a_light_penalty_does_learn_that_noise():
    model = xpml.MLPRegressor(l2=0.1, random_state=0).fit(*noisy())
    assert model.l2_ == 0.1
    assert error(model) > 1.5


def test_a_hard_function_is_not_taken_for_noise():
    X = np.random.default_rng(0).uniform(0, 4, (2000, 2))
    y = X.astype(int).sum(axis=1) % 2
    assert xpml.MLPClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9


def test_a_few_exact_points_are_not_taken_for_noise():
    X = np.linspace(-3, 3, 79)[:, None]
    y = np.sin(2 * X[:, 0])
    assert xpml.MLPRegressor(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs", "gd"])
def test_four_rows_of_xor_are_learnt(solver):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    model = xpml.MLPClassifier(solver=solver, random_state=0).fit(X, y)
    assert model.predict_proba(X)[range(4), y].min() > 0.7


@pytest.mark.parametrize("settings", [{}, {"solver": "lbfgs"}, {"early_stopping": True}], ids=str)
def test_the_reported_cost_is_that_of_the_weights_under_the_reported_penalty(xp, settings):
    X, y = map(xp.rounded, noisy(200))
    model = xpml.MLPRegressor(8, standardize=False, max_iter=20, tol=0, random_state=0, **settings)
    model.fit(xp(X), xp(y))
    rows = np.arange(200)
    if model.early_stopping:
        rows = np.setdiff1d(rows, held_out(generator(0), np.zeros(200, int), 0.1))
    squares = sum((host(weights).astype(float) ** 2).sum() for weights in model.coefs_)
    errors = (host(model.predict(xp(X))) - y)[rows]
    reported = model.loss_curve_[getattr(model, "best_iteration_", 0) - 1]
    assert model.early_stopping or model.l2_ > 0.2  # The best epoch may precede every change.
    assert reported == pytest.approx((errors @ errors + model.l2_ * squares) / 2 / len(rows), 1e-4)


def test_every_source_and_backend_finds_the_same_penalty(xp, tmp_path):
    X, y = map(xp.rounded, noisy(200))
    np.save(tmp_path / "X.npy", X)
    model = xpml.MLPRegressor(8, activation="tanh", max_iter=14, tol=0, random_state=0)
    l2, predictions = model.fit(X, y).l2_, model.predict(X)
    assert l2 > 1
    for given in (xp(X), scipy.sparse.csr_array(X), np.load(tmp_path / "X.npy", mmap_mode="r")):
        assert model.fit(given, y).l2_ == pytest.approx(l2, xp.by_width(1e-9, 1e-3))
        assert_near(model.predict(X), predictions, xp.by_width(1e-9, 1e-3))


def test_a_weight_is_a_repeated_row():
    (X, y), counts = noisy(100), np.arange(100) % 4
    model = xpml.MLPRegressor(5, activation="tanh", solver="lbfgs", max_iter=40, tol=0)
    repeated = model.set_params(random_state=0).fit(X.repeat(counts, 0), y.repeat(counts)).l2_
    assert 0.15 < repeated == pytest.approx(model.fit(X, y, counts).l2_, 1e-6)


def test_short_warm_fits_find_the_penalty_too():
    model = xpml.MLPRegressor(warm_start=True, max_iter=2, tol=0, random_state=0)
    for _ in range(20):
        model.fit(*noisy())
    assert error(model) < 1.25


def test_a_stream_finds_a_penalty():
    model = xpml.MLPRegressor(random_state=0)
    for seed in range(2, 42):
        model.partial_fit(*noisy(50, seed))
    assert model.l2_ > 1
    assert error(model) < 1.25


def test_a_saved_fit_goes_on_from_its_penalty(tmp_path):
    model = xpml.MLPRegressor(20, random_state=0).fit(*noisy())
    model.save(tmp_path / "model.npz")
    loaded, l2, batch = xpml.load(tmp_path / "model.npz"), model.l2_, noisy(5, seed=2)
    assert loaded.l2_ == l2
    assert loaded.partial_fit(*batch).l2_ == model.partial_fit(*batch).l2_ == pytest.approx(l2, 0.1)


@pytest.mark.parametrize("size", [1e-100, 1e100])
def test_extreme_raw_units(size):
    X, y = noisy()
    model = xpml.MLPRegressor(20, standardize=False, random_state=0).fit(X * size, y)
    assert model.score(X * size, y) > 0.4


def test_a_misspelt_penalty():
    with pytest.raises(ValueError, match="l2 must be 'auto' or a number"):
        xpml.MLPRegressor(l2="best").fit(*noisy())


@pytest.mark.parametrize("loss", [SQUARED, LOGISTIC])
def test_the_curvature_has_the_eigenvalues_of_gauss_newton(loss):
    rng, network = np.random.default_rng(0), Network((3, 4, 2, 1), loss, ACTIVATIONS["tanh"])
    X = rng.choice([-1.0, 1.0], (20, 3))  # With equal squares, the Kronecker product is exact.
    y, weight, x = rng.integers(2, size=(20, 1)) * 1.0, rng.random(20), rng.normal(size=29)

    def logits(x):
        return network.forward(HOST, network.layers(HOST, x), X)[0][:, 0]

    slopes = np.array([logits(x + h) - logits(x - h) for h in 1e-6 * np.eye(29)]) / 2e-6
    second = 1 / (2 + 2 * np.cosh(logits(x))) if loss.has_classes else 1
    hessian = (slopes * second * weight) @ slopes.T / weight.sum()
    found, _ = _curvature(Rows(HOST, X, np.float64, y=y, weight=weight), network, x)
    first_input, last_layer = slice(4, 8), slice(27, 29)
    for part in [first_input] if loss.has_classes else [first_input, last_layer]:
        assert_near(found[part], np.linalg.eigvalsh(hessian[part, part]), 1e-7)
