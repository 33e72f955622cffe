import itertools

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_digits

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from xpml.backend import HOST
from xpml.backend.random import generator, held_out, scattered_indices
from xpml.data.rows import Rows
from xpml.linalg.scaling import Scaling
from xpml.objectives.losses import SQUARED
from xpml.objectives.networks import ACTIVATIONS, Network, NetworkObjective
from xpml.optimize.epochs import Epochs
from xpml.solvers.network.two_scales import TwoScales
from xpml.solvers.network.units import Units

SOLVERS = ["adam", "sgd", "lbfgs", "gd"]


def rings(m=400, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y, angle = np.arange(m) % classes, rng.uniform(0, 2 * np.pi, m)
    return (1 + y + rng.normal(0, 0.08, m))[:, None] * np.c_[np.cos(angle), np.sin(angle)], y


def waves(m=400, seed=0):
    X = np.random.default_rng(seed).uniform(-2, 2, (m, 2))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2


def flat(model):
    return np.concatenate([host(theta).ravel() for theta in model.thetas_])


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh"])
def test_every_solver_and_activation_learns_with_defaults(solver, activation):
    settings = {"solver": solver, "activation": activation, "random_state": 0}
    assert xpml.MLPClassifier(30, **settings).fit(*rings()).score(*rings(seed=1)) > 0.97
    assert xpml.MLPRegressor(30, **settings).fit(*waves()).score(*waves(seed=1)) > 0.95


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("classes", "multiclass"), [(2, "softmax"), (3, "softmax"), (3, "one_vs_all")]
)
def test_one_seed_is_one_fit_on_every_backend(xp, solver, classes, multiclass):
    X, y = rings(100, classes)
    settings = {"solver": solver, "multiclass": multiclass, "activation": "tanh", "batch_size": 7}
    settings |= {
        "dropout": 0.2 * (solver in ("adam", "sgd")),
        "random_state": 0,
        "max_iter": 4,
        "tol": 0,
    }
    here, there = (
        xpml.MLPClassifier((5, 4), **settings).fit(*data) for data in [(X, y), (xp(X), xp(y))]
    )
    assert_near(flat(there), flat(here), xp.by_width(1e-9, 1e-3))
    assert_near(there.loss_curve_, here.loss_curve_, xp.by_width(1e-9, 1e-4))
    assert_close(host(there.predict_proba(xp(X))).sum(1), 1.0, atol=1e-6)


@pytest.mark.parametrize(("solver", "size"), [("gd", 30), ("sgd", 1), ("sgd", 8)])
def test_a_given_rate_steps_down_the_public_gradient(xp, solver, size):
    X, y = rings(30)
    model = xpml.MLPClassifier(4, standardize=False, l2=2.0, warm_start=True, max_iter=1, tol=0)
    thetas = [host(theta) for theta in model.fit(xp(X), xp(y)).thetas_]
    for start in range(0, 30, size):
        part = slice(start, start + size)
        l2 = 2.0 * len(X[part]) / 30
        _, gradients = xpml.objectives.network(
            thetas, X[part], np.eye(3)[y[part]], l2, activation="relu", output="softmax"
        )
        thetas = [theta - 0.1 * gradient for theta, gradient in zip(thetas, gradients, strict=True)]
    model.set_params(solver=solver, learning_rate=0.1, batch_size=size, shuffle=False)
    for found, want in zip(model.fit(xp(X), xp(y)).thetas_, thetas, strict=True):
        assert_near(found, want, xp.by_width(1e-12, 1e-5))


def test_the_courses_weights(xp):
    (X, y), weights = datasets.course_digits(), datasets.course_matrices("ex3weights")
    model = xpml.MLPClassifier.from_weights(
        [xp(weights["Theta1"]), xp(weights["Theta2"])], range(1, 11)
    )
    assert model.score(xp(X), xp(y)) == pytest.approx(0.9752, abs=1e-9)
    assert_near(model.thetas_[1], weights["Theta2"], 1e-7)


@pytest.mark.parametrize("standardize", [True, False])
def test_the_courses_network_trains_in_fifty_steps(xp, standardize):
    X, y = map(xp, datasets.course_digits())
    model = xpml.MLPClassifier(
        25, activation="sigmoid", multiclass="one_vs_all", l2=1, solver="lbfgs"
    )
    model.set_params(max_iter=50, tol=0, random_state=0, standardize=standardize)
    assert model.fit(X, y).score(X, y) >= 0.95


def test_raw_mnist_pixels(xp32):
    table = np.loadtxt(datasets.outside("mnist/mnist_5k.csv.gz"), delimiter=",", dtype=np.uint8)
    X, y, is_test = table[:, :-1], table[:, -1], np.arange(5000) % 5 == 0
    model = xpml.MLPClassifier(random_state=0, dtype="float32").fit(
        xp32(X[~is_test]), xp32(y[~is_test])
    )
    assert model.score(xp32(X[is_test]), xp32(y[is_test])) >= 0.93


def test_bundled_digits_sorted_by_label():
    X, y = load_digits(return_X_y=True)
    order = np.argsort(y[::2])
    assert (
        xpml.MLPClassifier(random_state=0).fit(X[::2][order], y[::2][order]).score(X[1::2], y[1::2])
        > 0.95
    )


def test_from_weights_keeps_the_order_of_its_classes_and_can_train_on():
    model = xpml.MLPClassifier.from_weights([[[0, 5], [0, -5]]], ["plus", "minus"])
    assert model.predict([[1], [-1]]).tolist() == ["plus", "minus"]
    assert model.partial_fit([[2], [-2]], ["plus", "minus"]).predict([[1]]).tolist() == ["plus"]
    with pytest.raises(ValueError, match="classes must be 2 distinct labels"):
        xpml.MLPClassifier.from_weights([[[0, 5], [0, -5]]], ["a", "a"])


def test_units_change_nothing(xp):
    X, y = waves(100)
    Y, scaled = np.c_[y, -y], (X + np.array([0, 4])) * [1e5, 1e-4]
    settings = {"random_state": 0, "max_iter": 10, "tol": 0, "activation": "tanh"}
    plain = xpml.MLPRegressor(8, **settings).fit(X, Y).predict(X)
    model = xpml.MLPRegressor(8, **settings).fit(xp(scaled), xp(Y * [5e4, 1e-3] + [3e5, 0]))
    assert_near(
        (host(model.predict(xp(scaled))) - [3e5, 0]) / [5e4, 1e-3], plain, xp.by_width(1e-9, 1e-4)
    )


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_without_standardizing_the_objective_is_in_raw_units_and_is_still_learnt(solver):
    X, y = waves()
    X, y = X * [1e3, 1] + 500, 3e5 + 1e4 * y
    model = xpml.MLPRegressor(30, standardize=False, l2=10.0, solver=solver, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.95
    cost, _ = xpml.objectives.network(
        model.thetas_, X, y, 10.0, activation="relu", output="identity"
    )
    assert model.loss_curve_[-1] == pytest.approx(cost, rel=1e-9 if solver == "lbfgs" else 0.1)


def test_constant_and_nearly_constant_columns_are_not_amplified():
    X, y = waves()
    padded = np.column_stack([X, np.full(400, 7.0), np.arange(400) == 3])
    model = xpml.MLPRegressor(random_state=0).fit(padded, y)
    assert not model.coefs_[0][2].any()
    assert np.abs(model.coefs_[0][3]).max() < 6
    assert model.score(padded + np.array([0, 0, 1e6, 0]), y) > 0.99


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_early_stopping_restores_the_best_weights(xp, solver):
    X, y = datasets.classification(120, 10, 3)
    seen = []
    model = xpml.MLPClassifier(early_stopping=True, patience=4, solver=solver, random_state=0, l2=0)
    model.set_params(callback=lambda progress: seen.append(progress.theta))
    model.fit(xp(X), np.array(["a", "b", "c"])[y])
    assert model.converged_
    assert model.best_iteration_ == 1 + np.argmin(model.validation_curve_) == model.n_iter_ - 4
    assert_near(model.thetas_[0], seen[model.best_iteration_ - 1][0], 1e-6)
    assert set(model.predict(xp(X))) <= {"a", "b", "c"}


@pytest.mark.parametrize("fraction", [0.1, 0.9])
def test_held_out_rows_are_a_share_of_each_class_and_never_all_of_one(fraction):
    groups = np.repeat([0, -1, 1, 2], [100, 50, 1, 20])
    taken = groups[held_out(np.random.default_rng(0), groups, fraction)]
    assert_close(np.bincount(taken), [100 * fraction, 0, 20 * fraction], atol=1)
    assert 1 not in taken


def test_partial_fit_on_single_rows(xp):
    y = np.arange(300) % 5
    X = (np.eye(5)[y] + datasets.correlated(300, 5) / 10) * 255
    model = xpml.MLPClassifier(20, random_state=0)
    for row in range(300):
        model.partial_fit(xp(X[[row]]), xp(y[[row]]), classes=range(5))
        assert row or model.predict_proba(xp(X[:1])).shape == (1, 5)
    assert model.score(xp(X), xp(y)) > 0.95


@pytest.mark.parametrize("batch", [1, 100])
def test_partial_fit_on_a_target_near_300000(batch):
    X, y = waves(1500 if batch == 1 else 20_000)
    X, y, model = X * [1e4, 1e-2], 3e5 + 5e4 * y, xpml.MLPRegressor(random_state=0)
    for start in range(0, len(X), batch):
        model.partial_fit(X[start : start + batch], y[start : start + batch])
    assert model.score(X, y) > 0.9


def test_weights_repeat_rows(xp64):
    X, y = rings(60)
    counts = np.arange(60) % 4
    settings = {"solver": "lbfgs", "max_iter": 8, "tol": 0, "random_state": 0, "activation": "tanh"}
    repeated = xpml.MLPClassifier(5, **settings).fit(X.repeat(counts, 0), y.repeat(counts))
    X[counts == 0] = 1e9
    weighted = xpml.MLPClassifier(5, **settings).fit(xp64(X), xp64(y), xp64(counts))
    assert_near(flat(weighted), flat(repeated), 1e-8)


def test_class_weights_set_the_odds_where_features_say_nothing():
    model = xpml.MLPClassifier(class_weight={1: 3}, random_state=0)
    model.fit(np.ones((400, 1)), np.arange(400) % 2)
    assert model.predict_proba([[1]])[0, 1] == pytest.approx(0.75, abs=0.02)


def test_dropout_is_unbiased_and_only_for_training():
    X, y = waves(2000)
    plain, dropped = (xpml.MLPRegressor(dropout=p, random_state=0).fit(X, y) for p in (0.0, 0.3))
    assert dropped.loss_curve_[-1] > 5 * plain.loss_curve_[-1]
    assert dropped.score(X, y) > 0.95
    assert_close(dropped.predict(X), dropped.predict(X))


@pytest.mark.parametrize("solver", ["sgd", "gd"])
def test_divergence(xp, solver):
    with pytest.raises(xpml.DivergenceError, match="learning_rate=30"):
        xpml.MLPRegressor(solver=solver, learning_rate=30, random_state=0).fit(*map(xp, waves()))


def test_stopping_short_warns():
    with pytest.warns(xpml.ConvergenceWarning, match="max_iter=3"):
        xpml.MLPRegressor(max_iter=3).fit(*waves())


def test_a_warm_start_begins_where_the_last_fit_ended():
    model = xpml.MLPRegressor(warm_start=True, random_state=0, solver="lbfgs", max_iter=30, tol=0)
    first = model.fit(*waves()).loss_curve_
    assert model.fit(*waves()).loss_curve_[0] <= first[-1]
    with pytest.raises(ValueError, match="must be those of the last fit"):
        model.set_params(hidden_layer_sizes=3).fit(*waves())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes must be"),
        ({"hidden_layer_sizes": (10**5, 10**5)}, "above the limit"),
        ({"activation": "logistic"}, "activation must be"),
        ({"dropout": 1}, "dropout must be"),
        ({"dropout": 0.5, "solver": "lbfgs"}, "dropout needs"),
        ({"learning_rate": "constant"}, "learning_rate must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"momentum": 1}, "momentum must be"),
        ({"early_stopping": True, "validation_fraction": 1e-4}, "holds none out"),
    ],
)
def test_bad_settings(setting, message):
    with pytest.raises(ValueError, match=message):
        xpml.MLPRegressor(**setting).fit(*waves())


@pytest.mark.parametrize("wild", [9999, 999999999])
@pytest.mark.parametrize("standardize", [True, False])
def test_one_wild_cell_does_not_erase_its_feature(xp32, wild, standardize):
    X, y = rings(600)
    X[0, 0] = wild
    model = xpml.MLPClassifier(30, standardize=standardize, random_state=0).fit(xp32(X), xp32(y))
    assert model.score(*rings(seed=1)) > 0.95


@pytest.mark.parametrize(("spoilt", "least"), [("X", 0.95), ("y", 0.8)])
def test_one_wild_value_in_a_batch_does_not_wreck_a_trained_network(spoilt, least):
    X, y = waves(1000)
    batch = {"X": X[:20].copy(), "y": y[:20].copy()}
    batch[spoilt][0] = 1000
    assert xpml.MLPRegressor(random_state=0).fit(X, y).partial_fit(**batch).score(X, y) > least


def test_given_weights_survive_a_batch_of_one_row():
    X, y = rings()
    thetas = xpml.MLPClassifier(random_state=0).fit(X, y).thetas_
    model = xpml.MLPClassifier.from_weights(thetas, [0, 1, 2], "relu", "softmax")
    assert model.partial_fit(X[:1], y[:1]).partial_fit(X[1:2], y[1:2]).score(X, y) > 0.9


def test_a_fitted_network_follows_a_changed_stream():
    X, y = rings(600, 2)
    model = xpml.MLPClassifier(random_state=0).fit(X, y)
    for part in 25 * np.split(np.arange(600), 6):
        model.partial_fit(X[part], 1 - y[part])
    assert model.score(X, 1 - y) > 0.95


def test_a_stream_that_diverges_slowly_is_stopped():
    (X, y), model = (
        waves(16),
        xpml.MLPRegressor(solver="sgd", learning_rate=0.4, activation="tanh", random_state=0),
    )
    with pytest.raises(xpml.DivergenceError):
        [model.partial_fit(X, y) for _ in range(100)]
    assert max(model.loss_curve_) < 200


def test_ending_no_better_than_a_constant_warns():
    with pytest.warns(xpml.ConvergenceWarning, match="no better than a constant"):
        xpml.MLPClassifier(l2=1e6, solver="lbfgs", random_state=0).fit(*rings())


def test_small_units_without_standardizing():
    X, y = (part * 1e-3 for part in waves())
    assert xpml.MLPRegressor(standardize=False, l2=0, random_state=0).fit(X, y).score(X, y) > 0.99


def two_groups(kind, m=1500, seed=0):
    """Rows of which a few lie wildly far out, a target that both groups follow, and the few."""
    rng = np.random.default_rng(seed)
    Z, is_far = rng.normal(size=(m, 3)), rng.random(m) < (0.15 if kind == "common code" else 0.04)
    X, y = Z * [10, 1, 3] + [40, 0, 5], Z[:, 0] + Z[:, 1] + 2 * is_far
    if kind == "large customers":
        X[:, :2] = np.exp(Z[:, :2] / 2) * np.where(is_far, 3e5, 100)[:, None]
    elif kind == "heavy tails":
        X[:, 0] = rng.standard_cauchy(m)
        y, is_far = 2 * np.tanh(X[:, 0]) + Z[:, 1], np.abs(X[:, 0]) > 20
    else:
        codes = {"two codes": [-99999, 99999], "mild code": [-999]}.get(kind, [-99999])
        X[is_far, 0] = rng.choice(codes, is_far.sum())
        y -= Z[:, 0] * is_far
    return X, y, is_far


def assert_learnt_both_groups(model, kind, usual=0.02, far=0.25):
    X, y, is_far = two_groups(kind, seed=1)
    errors = (host(model.predict(X)) - y) ** 2 / y.var()
    assert errors[~is_far].mean() < usual
    assert errors[is_far].mean() < far


@pytest.mark.parametrize(
    "kind", ["code", "mild code", "common code", "two codes", "large customers", "heavy tails"]
)
def test_both_usual_and_wild_rows_are_learnt(kind):
    assert_learnt_both_groups(xpml.MLPRegressor(random_state=0).fit(*two_groups(kind)[:2]), kind)


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "sgd"},
        {"solver": "lbfgs", "max_iter": 100, "tol": 0},
        {"activation": "tanh"},
        {"hidden_layer_sizes": (24, 8)},
        {"standardize": False},
        {"early_stopping": True},
    ],
    ids=str,
)
def test_a_code_is_learnt_under_any_settings(settings):
    model = xpml.MLPRegressor(**{"hidden_layer_sizes": 24, "random_state": 0} | settings)
    assert_learnt_both_groups(model.fit(*two_groups("code")[:2]), "code")


def test_a_wild_cell_among_the_held_out_rows_gets_a_sane_prediction():
    X, y = waves()
    X[held_out(generator(0), np.zeros(400, int), 0.1)[0], 0] = 1e9
    assert xpml.MLPRegressor(early_stopping=True, random_state=0).fit(X, y).score(X, y) > 0.6


def test_a_few_huge_targets_are_not_taken_for_a_blow_up():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    X[:, 1] = np.arange(2000) == np.setdiff1d(np.arange(2000), scattered_indices(2000, 512))[0]
    y = X[:, 0] + 1000 * X[:, 1]
    assert xpml.MLPRegressor(10, max_iter=30, tol=0, random_state=0).fit(X, y).score(X, y) > 0.9


def test_a_code_in_a_column_that_is_mostly_zeros():
    X, y, is_far = two_groups("code")
    is_set = np.arange(1500) % 5 == 0
    X[~is_far, 0], y = is_set[~is_far], X[:, 1] + 3 * (is_set & ~is_far) - 2 * is_far
    sparse = scipy.sparse.csr_array(X)
    assert xpml.MLPRegressor(24, random_state=0).fit(sparse, y).score(sparse, y) > 0.99


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_the_last_cost_is_that_of_the_plain_weights_on_raw_rows(xp, solver, activation):
    X, y = map(xp.rounded, two_groups("large customers", 200)[:2])
    model = xpml.MLPRegressor(9, activation=activation, l2=3.0, standardize=False, solver=solver)
    model.set_params(max_iter=4, tol=0, random_state=0).fit(xp(X), xp(y))
    thetas = [host(theta) for theta in model.thetas_]
    assert [theta.shape for theta in thetas] == [(9, 4), (1, 10)]
    cost, _ = xpml.objectives.network(thetas, X, y, 3.0, activation=activation, output="identity")
    assert model.loss_curve_[-1] == pytest.approx(cost, rel=1e-6)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_the_gradient_of_a_layer_on_two_scales(activation):
    X, y, _ = two_groups("mild code", 100)
    network = Network((3, 6, 4, 1), SQUARED, ACTIVATIONS[activation])
    network = TwoScales.of(HOST, network, np.array([1000.0, 3, 3])).trained(np.float64)
    objective = NetworkObjective(Rows(HOST, X / 10, np.float64, y=y[:, None]), network, 0.0)
    x, step = np.random.default_rng(0).normal(size=(2, network.n_parameters)) * [[1], [1e-7]]
    change = (objective(x + step)[0] - objective(x - step)[0]) / 2
    assert change == pytest.approx(objective(x)[1] @ step, rel=1e-5)


def test_weights_that_do_not_predict_as_they_were_trained_have_not_converged(monkeypatch):
    folded = Units.folded
    monkeypatch.setattr(Units, "folded", lambda *given: [0.7 * theta for theta in folded(*given)])
    X, y = waves()
    with pytest.warns(xpml.ConvergenceWarning, match="cost on the raw rows"):
        model = xpml.MLPRegressor(10, l2=0, random_state=0).fit(X, y)
    assert not model.converged_
    assert model.loss_curve_[-1] == pytest.approx((1 - model.score(X, y)) / 2)


def test_weights_that_float32_spoils_are_kept_in_float64(monkeypatch):
    monkeypatch.setattr(Scaling, "needs_float64", False)
    X, y, _ = two_groups("code")
    X[X == -99999] = -1e12
    model = xpml.MLPRegressor(24, random_state=0).fit(X.astype("f4"), y)
    assert model.coefs_[0].dtype == np.float64
    assert model.score(X.astype("f4"), y) > 0.97


def test_no_fit_ends_worse_than_it_started():
    X, y = waves()
    model = xpml.MLPRegressor(10, solver="lbfgs", warm_start=True, random_state=0).fit(X, y)
    cost, before = model.loss_curve_[-1], model.predict(X)
    model.set_params(solver="adam", learning_rate=0.1, max_iter=1, tol=0).fit(X, y)
    assert_near(model.predict(X), before, 1e-12)
    assert model.loss_curve_ == [pytest.approx(cost)]


def test_a_fill_value_that_no_float_can_cancel_is_named():
    X, y = waves()
    X[3, 1] = 9.97e36
    with pytest.raises(ValueError, match=r"Column 1 of X has the value 9.97e\+36"):
        xpml.MLPRegressor().fit(X, y)


@pytest.mark.parametrize("weight", [1e-6, 1 / 400, 1e-30])
def test_weights_below_one_are_shares_and_do_not_add_to_the_penalty(xp, weight):
    X, y = waves()
    model = xpml.MLPRegressor(8, activation="tanh", max_iter=3, tol=0, random_state=0)
    plain = model.fit(X, y).predict(X)
    found = model.fit(xp(X), xp(y), xp(np.full(400, weight))).predict(xp(X))
    assert_near(found, plain, xp.by_width(1e-9, 1e-4))


@pytest.mark.parametrize("place", ["X", "y"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_float32_dates_give_the_float64_answer(xp32, place, method):
    X, y = waves(200)
    X, y = xp32.rounded(X), xp32.rounded(y)
    if place == "X":
        X[:, 0] = 20240104 + 2 * np.clip(X[:, 0].round(), -1, 1)
    else:
        y = 20240104 + 2 * np.clip(y.round(), -1, 1)
    single, double = (xpml.MLPRegressor(8, max_iter=5, tol=0, random_state=0) for _ in range(2))
    found = getattr(single, method)(xp32(X), xp32(y)).predict(xp32(X))
    assert_close(found, getattr(double, method)(X, y).predict(X), atol=1e-6)


def test_an_epoch_that_blows_up_at_its_very_end_is_undone_too(monkeypatch):
    def spoiling(epochs, *arguments, run=Epochs.run):
        cost = run(epochs, *arguments)
        if next(calls) == 5:
            epochs.x *= 50
        return cost

    calls, (X, y) = itertools.count(), datasets.regression()
    monkeypatch.setattr(Epochs, "run", spoiling)
    model = xpml.MLPRegressor(16, random_state=0).fit(X, y)
    assert model.score(X, y) > xpml.LinearRegression().fit(X, y).score(X, y) - 0.02


def test_two_classes_with_an_output_each_refuse_a_threshold():
    model = xpml.MLPClassifier.from_weights([[[0, 1], [0, -1]]], classes=["a", "b"])
    with pytest.raises(ValueError, match="one output"):
        model.threshold_ = 0.9
    with pytest.raises(ValueError, match="one output"):
        model.tune_threshold([[-1], [1]], ["b", "a"])
