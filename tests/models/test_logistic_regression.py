import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import linear_model

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.reference import logistic_cost, newton, targets_of, theta_of
from xpml.backend import namespace_of
from xpml.solvers.linear.sampling import Form

kinds = pytest.mark.parametrize(
    ("classes", "multiclass"), [(2, "softmax"), (3, "softmax"), (3, "one_vs_all")]
)


def fit(xp, X, y, weight=None, **settings):
    weight = None if weight is None else xp(weight)
    return xpml.LogisticRegression(**settings).fit(xp(X), xp(y), weight)


def assert_optimal(model, X, y, weight=None, gap=1e-6, steps=30):
    Y = targets_of(y)
    is_softmax = Y.shape[1] > 1 and model.multiclass == "softmax"
    best = newton(X, Y, model.l2, weight, is_softmax, model.fit_intercept, steps)
    found, least = (
        logistic_cost(theta, X, Y, model.l2, weight, is_softmax)
        for theta in (theta_of(model), best)
    )
    assert model.converged_
    assert found == pytest.approx(least, rel=gap)
    return best


@given(
    m=st.integers(10, 120),
    n=st.integers(1, 20),
    l2=st.sampled_from([1e-3, 1.0, 100.0]),
    intercept=st.booleans(),
    weighted=st.booleans(),
    seed=st.integers(0, 1000),
)
@kinds
def test_reaches_newtons_optimum(xp, classes, multiclass, m, n, l2, intercept, weighted, seed):
    X, y = datasets.classification(m, n, classes, seed)
    X = xp.rounded(X)
    weight = xp.rounded(np.random.default_rng(seed).uniform(0.1, 3, m)) if weighted else None
    model = fit(xp, X, y, weight, l2=l2, fit_intercept=intercept, multiclass=multiclass)
    assert_near(theta_of(model), assert_optimal(model, X, y, weight), xp.by_width(1e-5, 1e-4))


@pytest.mark.parametrize(
    ("classes", "multiclass", "form"),
    [
        *((2, "softmax", form) for form in (Form.EACH, Form.DIAGONAL)),
        *((3, "softmax", form) for form in Form if form is not Form.LOW_RANK),
        *((3, "one_vs_all", form) for form in (Form.EACH, Form.SHARED, Form.DIAGONAL)),
    ],
)
def test_every_form_of_hessian_reaches_the_optimum(
    xp, as_if_large, monkeypatch, classes, multiclass, form
):
    monkeypatch.setattr(
        "xpml.solvers.linear.curvature.price", lambda rows, asked: 9 if asked is form else np.inf
    )
    X, y = datasets.classification(500, 8, classes)
    X = xp.rounded((X + 1) * np.logspace(-2, 3, 8))
    model = fit(xp, X, y, multiclass=multiclass)
    assert model.method_.startswith(f"L-BFGS, {form.value}")
    assert_optimal(model, X, y)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}])
@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_agrees_with_scikit_learn(xp, classes, class_weight):
    X, y = datasets.classification(classes=classes)
    weight = 1.0 + np.arange(len(y)) % 3
    peer = linear_model.LogisticRegression(
        C=0.5, solver="newton-cg", tol=1e-11, class_weight=class_weight
    )
    peer.fit(X.repeat(weight.astype(int), 0), y.repeat(weight.astype(int)))
    model = fit(xp, X, y, weight, l2=2.0, class_weight=class_weight)
    for method in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_near(getattr(model, method)(xp(X)), getattr(peer, method)(X), 1e-5)
    assert_close(model.predict(xp(X)), peer.predict(X))
    assert_near(model.coef_, peer.coef_, 1e-5)


def test_one_vs_all_is_a_binary_fit_for_each_class(xp):
    X, y = datasets.classification(classes=4)
    model = fit(xp, X, y, multiclass="one_vs_all")
    each = np.hstack([theta_of(fit(xp, X, y == label)) for label in range(4)])
    assert_near(theta_of(model), each, 1e-5)
    chances = expit(each[0] + X @ each[1:])
    assert_near(model.predict_proba(xp(X)), chances / chances.sum(1, keepdims=True), 1e-5)


def test_course_admissions(xp):
    X, y = datasets.course_table("ex2data1")
    model = fit(xp, X, y, l2=0)
    want = datasets.answer("ex2_logistic", "theta_optimum")
    assert_close(theta_of(model)[:, 0], want, rtol=xp.by_width(1e-7, 1e-5))
    assert model.loss_curve_[-1] == pytest.approx(datasets.answer("ex2_logistic", "cost_optimum"))
    assert host(model.predict_proba(xp([[45.0, 85.0]])))[0, 1] == pytest.approx(0.776, abs=5e-4)
    assert model.score(xp(X), xp(y)) == 0.89


def test_course_microchips(xp):
    X, y = datasets.course_table("ex2data2")
    X = datasets.degree_six(X)
    model = fit(xp, X, y, l2=1)
    want = datasets.answer("ex2_logistic_regularised", "theta_optimum_lambda1")
    assert_near(theta_of(model)[:, 0], want, xp.by_width(1e-7, 1e-5))
    assert model.score(xp(X), xp(y)) == pytest.approx(0.831, abs=5e-4)


def test_course_digits_one_vs_all(xp):
    X, y = datasets.course_digits()
    model = fit(xp, X, y, l2=0.1, multiclass="one_vs_all")
    assert model.score(xp(X), xp(y)) == pytest.approx(0.9646, abs=1e-9)
    theta, Y = theta_of(model), targets_of(y)
    costs = [logistic_cost(theta[:, [j]], X, Y[:, [j]], 0.1) for j in range(10)]
    assert_close(costs, datasets.answer("ex3_one_vs_all", "cost_optimum_per_class"), rtol=1e-7)


@kinds
def test_units_do_not_change_an_unpenalised_fit(xp, any_size, classes, multiclass):
    X, y = datasets.classification(n=3, classes=classes)
    scaled = X * [1e5, 1, 1e-3]
    plain, other = (fit(xp, data, y, l2=0, multiclass=multiclass) for data in (X, scaled))
    assert_close(other.predict_proba(xp(scaled)), plain.predict_proba(xp(X)), atol=1e-5)


@pytest.mark.parametrize("multiclass", ["softmax", "one_vs_all"])
@pytest.mark.parametrize(
    "labels", [[-5, 10, 42], ["cat", "dog"], [False, True], [2.0, -1.0], [2**62, 2**62 + 1, 0]]
)
def test_distant_blobs_keep_their_labels(xp, labels, multiclass):
    which = np.arange(90) % len(labels)
    X = datasets.correlated(90, 2) + np.array([[0, 0], [500, 0], [0, 500]])[which]
    y = np.array(labels)[which]
    is_text = y.dtype.kind == "U"
    model = xpml.LogisticRegression(multiclass=multiclass)
    predicted = model.fit(xp(X), y if is_text else xp.unchanged(y)).predict(xp(X))
    assert isinstance(predicted, np.ndarray) if is_text else xp.holds(predicted)
    assert host(predicted).dtype == y.dtype
    assert host(predicted).tolist() == y.tolist()
    assert host(model.classes_).tolist() == sorted(labels)


def awkward(kind, classes, m=30_000):
    rng = np.random.default_rng(3)
    X, y = datasets.classification(m, 8, classes)
    if kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif kind == "rare class":
        y[y == classes - 1] = 0
        y[np.argsort(X[:, 0])[[-5, -50, -400]]] = classes - 1
    elif kind == "rare columns":
        rare = np.zeros((m, 30))
        for column in rare.T:
            column[rng.choice(m, 6, replace=False)] = rng.normal(0, 1e4, 6)
        X = np.column_stack([X, rare])
    elif kind == "offset":
        X += 10_000
    elif kind == "collinear":
        X[:, 1] = 100 * X[:, 0] + 1e-2 * X[:, 1]
    else:
        row = {"wild cell": 0, "wild cell of the other class": 1}[kind]
        X[row, 2] = 999999999
    return X, y


@pytest.mark.parametrize(
    "kind",
    [
        "sorted",
        "rare class",
        "rare columns",
        "offset",
        "collinear",
        "wild cell",
        "wild cell of the other class",
    ],
)
@kinds
def test_awkward_data_reaches_the_optimum_in_tens_of_steps(xp, classes, multiclass, kind):
    X, y = awkward(kind, classes, 30_000 if kind.startswith("rare") else 3000)
    X = xp.rounded(X)
    model = fit(xp, X, y, multiclass=multiclass)
    assert_optimal(model, X, y, steps=70 if kind.startswith("wild") else 35)
    assert model.n_iter_ < 80


@pytest.mark.parametrize(
    "kind", ["rare class", "rare columns", "wild cell", "wild cell of the other class"]
)
def test_a_head_start_on_a_sample_is_not_misled(xp, monkeypatch, kind):
    # A GPU would take so few rows by Newton's method, or at least without a sample.
    monkeypatch.setattr(namespace_of(xp([0.0])), "work_per_call", 1)
    monkeypatch.setattr(namespace_of(xp([0.0])), "least_sampled_bytes", 0)
    X, y = awkward(kind, 2, 40_000)
    model = fit(xp, X, y)
    assert model.method_.startswith("L-BFGS")
    assert_optimal(model, xp.rounded(X), y, steps=60 if kind.startswith("wild") else 35)
    assert model.n_iter_ < 50


@pytest.mark.parametrize("row", [0, 1])
def test_a_wild_cell_without_a_penalty(xp, any_size, row):
    X, y = datasets.classification(2000)
    X[row, 2] = 999999999
    assert_optimal(fit(xp, X, y, l2=0), xp.rounded(X), y, steps=70)


@kinds
def test_wide_data_in_mixed_units(xp, classes, multiclass):
    X, y = datasets.classification(300, 10_000, classes)
    X = xp.rounded(X * 10.0 ** np.random.default_rng(0).uniform(-3, 3, 10_000))
    model = fit(xp, X, y, multiclass=multiclass)
    assert model.n_iter_ < 80
    # The optimum lies in the span of the rows, where Newton's method is affordable.
    basis = np.linalg.qr(X.T)[0]
    Y, is_softmax = targets_of(y), classes > 2 and multiclass == "softmax"
    theta = theta_of(model)
    z = theta[0] + X @ theta[1:]
    p = np.exp(z) / np.exp(z).sum(1, keepdims=True) if is_softmax else expit(z)
    assert_near(basis @ (basis.T @ theta[1:]), theta[1:], 1e-6)
    assert_near(X.T @ (Y - p), theta[1:], 1e-3)


@kinds
def test_separable_data_warns_that_no_optimum_exists(xp, classes, multiclass):
    X, y = np.array([[-2.0], [-1], [1], [2], [5], [6]]), np.array([0, 0, 1, 1, 2, 2])
    X, y = X[: 2 * classes], y[: 2 * classes]
    with pytest.warns(xpml.ConvergenceWarning, match="No optimum exists"):
        model = fit(xp, X, y, l2=0, multiclass=multiclass)
    assert not model.converged_
    assert np.isfinite(host(model.predict_log_proba(xp(X)))).all()
    assert model.score(xp(X), xp(y)) == 1


@pytest.mark.parametrize("drop_first", [False, True])
def test_one_pure_category_warns_too(xp, any_size, drop_first):
    X, y = datasets.classification(600)
    group = np.arange(600) % 4
    y[group == 0] = 0
    X = np.column_stack([X, np.eye(4)[group][:, int(drop_first) :]])
    with pytest.warns(xpml.ConvergenceWarning, match="No optimum exists"):
        model = fit(xp, X, y, l2=0)
    rest = group > 0
    best = newton(X[rest], targets_of(y[rest]), 0)
    assert_close(
        host(model.predict_proba(xp(X[rest])))[:, 1:],
        expit(best[0] + X[rest] @ best[1:]),
        atol=1e-4,
    )
    assert np.abs(theta_of(model)).max() < 100


@kinds
def test_dependent_columns_get_the_least_norm(xp, any_size, classes, multiclass):
    X, y = datasets.classification(n=2, classes=classes)
    plain = theta_of(fit(xp, X, y, l2=0, multiclass=multiclass))
    padded = np.column_stack([X, 2 * X[:, 1], np.full(len(X), 0.3)])
    want = np.vstack([plain[:2], plain[2] / 5, 2 * plain[2] / 5, 0 * plain[0]])
    assert_near(theta_of(fit(xp, padded, y, l2=0, multiclass=multiclass)), want, 1e-4)


def test_weights_repeat_rows_and_zero_drops_a_class(xp):
    X, y = datasets.classification(classes=4)
    counts = np.arange(len(y)) % 3 * (y != 1)
    repeated = fit(xp, X.repeat(counts, 0), y.repeat(counts))
    X[counts == 0] = 1e12
    weighted = fit(xp, X, y, counts)
    assert host(weighted.classes_).tolist() == [0, 2, 3]
    assert_near(theta_of(weighted), theta_of(repeated), 1e-5)


@pytest.mark.parametrize(
    ("y", "message"),
    [([1, 1, 1], "only one class"), ([0.5, 1.0, 2.0], r"continuous \(0.5 at row 0\)")],
)
def test_unusable_targets_are_refused(xp, y, message):
    with pytest.raises(ValueError, match=message):
        fit(xp, np.eye(3), y)


def test_log_probabilities_stay_finite_far_from_the_data(xp):
    X, y = datasets.classification(classes=3)
    for multiclass in ("softmax", "one_vs_all"):
        model = fit(xp, X, y, multiclass=multiclass)
        assert np.isfinite(host(model.predict_log_proba(xp(X * 1e6)))).all()
        assert_close(host(model.predict_proba(xp(X * 1e6))).sum(1), 1.0, atol=1e-6)


@pytest.mark.parametrize("count", [1, 20])
@kinds
def test_rows_of_sentinels(xp, any_size, classes, multiclass, count):
    X, y = datasets.classification(2000, 4, classes)
    X[:count] = -1e9
    model = fit(xp, X, y, multiclass=multiclass)
    assert model.n_iter_ < 100
    # A reflection puts the sentinels in one column, where plain Newton copes. The cost is the same.
    turned = xp.rounded(X) @ np.linalg.qr(np.ones((4, 1)), "complete")[0]
    Y, is_softmax = targets_of(y), classes > 2 and multiclass == "softmax"
    least = logistic_cost(
        newton(turned, Y, 1, None, is_softmax, steps=80), turned, Y, 1, None, is_softmax
    )
    assert model.loss_curve_[-1] == pytest.approx(least, rel=1e-6)


def test_wide_data_with_a_timestamp(xp64):
    X, y = datasets.classification(30, 60)
    X[:, -1] = 1e15 * (1.7 + X[:, -1] / 100)
    assert_optimal(fit(xp64, X, y), X, y)


@pytest.mark.parametrize("size", [1e-50, 1e40])
def test_weights_of_any_size(xp, size):
    X, y = datasets.classification()
    model = xpml.LogisticRegression(l2=size).fit(xp(X), xp(y), np.full(len(y), size))
    assert_near(theta_of(model), theta_of(fit(xp, X, y)), 1e-5)


def test_a_warm_start_from_one_vs_all_to_softmax():
    X, y = datasets.classification(classes=3)
    model = xpml.LogisticRegression(multiclass="one_vs_all", warm_start=True).fit(X, y)
    assert_optimal(model.set_params(multiclass="softmax").fit(X, y), X, y)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_softmax_with_a_wild_cell_is_as_good_as_with_a_large_one(seed, store):
    X, y = datasets.classification(100, 3, classes=3, seed=seed)
    costs = []
    for wild in (1e6, 1e10):
        X[7, 0] = wild
        costs.append(xpml.LogisticRegression().fit(store(X), y).loss_curve_[-1])
    assert costs[1] == pytest.approx(costs[0], rel=1e-4)
    X[7, 0] = 9.97e36
    with pytest.raises(ValueError, match=r"Column 0 of X has the value 9\.97e\+36"):
        xpml.LogisticRegression().fit(store(X), y)
