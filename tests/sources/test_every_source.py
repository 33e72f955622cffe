"""However X is stored, the result is that of the array in memory; or there is a clear refusal."""

import numpy as np
import pytest

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.estimators import every_estimator
from tests.reference import exact_ridge, theta_of
from tests.sources.conftest import collected


def refusal(source, model):
    """What the error says if this model cannot be fitted on this source."""
    if "sparse" in source.name and isinstance(model, xpml.StandardScaler | xpml.PolynomialFeatures):
        return "X is sparse, but only"
    is_in_batches = hasattr(model, "dropout") or getattr(model, "solver", "") == "sgd"
    return "cannot run on a Dask array" if "dask" in source.name and is_in_batches else None


def with_zeros(X):
    return X * (np.random.default_rng(1).random(X.shape) < np.linspace(0.2, 1.2, X.shape[1]))


@every_estimator
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_fit_and_its_answers(source, subject, any_size, is_weighted):
    X, y = subject.data(300)
    X = with_zeros(X)
    weight = np.arange(300) % 3 * (np.arange(300) != 150) * 1.0 if is_weighted else None
    data = source(X), source.column(y), weight if weight is None else source.column(weight)
    if message := refusal(source, subject()):
        with pytest.raises(TypeError, match=message):
            subject().fit(*data)
        return
    model = subject(tol=1e-16) if subject.settings.get("tol") else subject()
    want = subject.answer(model.fit(X, y, weight), X)
    assert_near(collected(subject.answer(model.fit(*data), source(X))), want, 1e-7)


@every_estimator
def test_a_model_from_memory_answers_for_any_source(source, subject):
    X, y = subject.data()
    model = subject().fit(X, y)
    if refusal(source, model) == "X is sparse, but only":
        with pytest.raises(TypeError, match="X is sparse"):
            subject.answer(model, source(X))
        return
    answer = collected(subject.answer(model, source(X.astype("f4"))))
    assert answer.dtype == np.float32
    assert_near(answer, subject.answer(model, X), 1e-6)
    if hasattr(model, "score"):
        assert model.score(source(X), source.column(y)) == pytest.approx(model.score(X, y))


@every_estimator
def test_a_missing_value_is_located(source, subject, as_if_large):
    X, y = subject.data()
    model, refused = subject().fit(X, y), refusal(source, subject())
    X[[97, 110], [2, 0]] = np.nan
    with pytest.raises((ValueError, TypeError), match=refused or r"\(NaN\) at row 97, column 2"):
        subject().fit(source(X), y)
    with pytest.raises((ValueError, TypeError), match=r"\(NaN\) at row \d+, column 2|X is sparse"):
        collected(subject.answer(model, source(X)))


@pytest.mark.parametrize("estimator", [xpml.LinearRegression, xpml.LogisticRegression])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y, w: (np.where(np.arange(120) > 96, np.nan, y), w), "y has a missing .* row 97"),
        (lambda y, w: (y[1:], w), r"y has shape \(119,\), but X has 120"),
        (lambda y, w: (y, w - 2 * (np.arange(120) > 96)), "negative at row 97"),
        (lambda y, w: (y, 0 * w), "zero for every row"),
    ],
)
def test_bad_targets_and_weights(source, estimator, spoil, message):
    X, y = datasets.classification(120)
    with pytest.raises(ValueError, match=message):
        estimator().fit(source(X), *map(source.column, spoil(y, np.ones(120))))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "bool", "float32"])
def test_any_dtype(source, dtype):
    X, y = datasets.regression()
    X = np.clip(X * 60, 0, 255).astype(dtype)
    if source.name == "cupy-sparse":
        X = X.astype("float32")  # CuPy's sparse matrices hold no integers.
    want = xpml.LinearRegression().fit(X.astype(float), y)
    assert_near(xpml.LinearRegression().fit(source(X), y).coef_, want.coef_, 1e-5)


@pytest.mark.parametrize("shape", [(200, 8), (12, 30)], ids=["dependent", "wide"])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_least_norm_solution_in_any_units(source, any_size, shape, intercept):
    X, Y = datasets.regression(*shape, targets=2)
    X = np.column_stack([with_zeros(X), np.eye(3)[np.arange(len(X)) % 3], 1e3 * X[:, 0] ** 2])
    model = xpml.LinearRegression(fit_intercept=intercept).fit(source(X), source.column(Y))
    centred = X - X.mean(0) * intercept
    assert_near(model.coef_, (np.linalg.pinv(centred, 1e-11) @ Y).T, 1e-7)


def test_a_timestamp_keeps_its_digits(source, any_size):
    X, y = datasets.regression(n=3)
    X = with_zeros(X)
    X[:, 2] = (1000 * X[:, 2]).round()
    want = np.linalg.lstsq(X - X.mean(0), y)[0]
    assert_close(
        xpml.LinearRegression().fit(source(X + np.array([0, 0, 1.7e9])), y).coef_, want, 1e-8
    )


@pytest.mark.parametrize("multiclass", ["softmax", "one_vs_all"])
def test_sorted_text_labels_with_class_weights(source, multiclass):
    X, y = datasets.classification(classes=3)
    X, y = X[np.argsort(y)] * [1e4, 1, 1e-2, 1], np.array(["a", "bb", "ccc"])[np.sort(y)]
    settings = {"multiclass": multiclass, "class_weight": "balanced", "tol": 1e-13}
    want = xpml.LogisticRegression(**settings).fit(X, y)
    model = xpml.LogisticRegression(**settings).fit(source(X), source.column(y))
    assert_close(host(model.coef_), want.coef_, 1e-5)
    assert collected(model.predict(source(X))).tolist() == want.predict(X).tolist()


def test_separable_rows_are_noticed(source):
    X, y = datasets.classification()
    X[:, 0] = (y == 1) & (np.arange(len(y)) % 9 == 0)
    with pytest.warns(xpml.ConvergenceWarning, match="No optimum"):
        xpml.LogisticRegression(l2=0).fit(source(X), source.column(y))


@pytest.mark.parametrize(
    "model", [xpml.LinearRegression(), xpml.LogisticRegression(0, tol=1e-13)], ids=repr
)
def test_summary(source, model):
    X, y = datasets.classification()
    X = with_zeros(X)
    want = model.fit(X, y).summary(X, y, robust=True)
    assert_close(model.summary(source(X), source.column(y), robust=True).stderr, want.stderr, 1e-8)


def test_exact_partial_fits(source):
    X, y = datasets.regression()
    model = xpml.LinearRegression().partial_fit(source(X[:70]), y[:70])
    assert_near(
        model.partial_fit(source(X[70:]), y[70:]).coef_,
        xpml.LinearRegression().fit(X, y).coef_,
        1e-10,
    )


def test_wide_ridge_in_units_ten_orders_apart(source):
    X, y = datasets.regression(8, 20)
    X *= np.geomspace(1e-4, 1e6, 20)
    model = xpml.LinearRegression(1).fit(source(X), y)
    assert_close(theta_of(model), exact_ridge(X, y, 1), rtol=1e-7)
