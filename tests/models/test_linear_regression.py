import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.reference import exact_ridge, ridge, theta_of

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{i}" for i in range(1, 6)]
solvers = pytest.mark.parametrize("solver", ["auto", "lbfgs"])


def fit(xp, X, y, weight=None, **settings):
    weight = None if weight is None else xp(weight)
    return xpml.LinearRegression(tol=1e-20, **settings).fit(xp(X), xp(y), weight)


@given(
    m=st.integers(2, 60),
    n=st.integers(1, 12),
    targets=st.sampled_from([None, 1, 3]),
    l2=st.sampled_from([0.0, 0.01, 30.0]),
    intercept=st.booleans(),
    weighted=st.booleans(),
    seed=st.integers(0, 1000),
)
@solvers
def test_matches_the_pseudo_inverse(
    xp, any_size, solver, m, n, targets, l2, intercept, weighted, seed
):
    X, y = map(xp.rounded, datasets.regression(m, n, targets, seed))
    weight = np.r_[1.0, np.random.default_rng(seed).integers(0, 4, m - 1)] if weighted else None
    model = fit(xp, X, y, weight, l2=l2, fit_intercept=intercept, solver=solver)
    tolerance = xp.by_width(1e-9, 1e-4)
    assert_near(theta_of(model), ridge(X, y, l2, weight, intercept), tolerance)
    assert model.predict(xp(X)).shape == y.shape


def test_l2_is_the_alpha_of_scikit_learn(xp):
    X, y = datasets.regression(targets=2)
    model, peer = fit(xp, X, y, l2=7.0), Ridge(alpha=7.0).fit(X, y)
    assert_near(model.coef_, peer.coef_, xp.by_width(1e-12, 1e-5))
    assert_near(model.predict(xp(X)), peer.predict(X), xp.by_width(1e-12, 1e-5))
    assert model.score(xp(X), xp(y)) == pytest.approx(peer.score(X, y), 1e-6)


@pytest.mark.parametrize("name", NIST)
def test_nist_is_as_accurate_as_qr(xp64, name):
    X, y, intercept, facts = datasets.nist(name)
    theta = theta_of(fit(xp64, X, y, fit_intercept=intercept))[int(not intercept) :, 0]
    digits = facts["correct_digits_float64"]["qr"] - 1.5
    assert_close(theta, facts["certified_coefficients"], rtol=10**-digits)


@pytest.mark.parametrize("l2", [0.0, 1e-9, 1.0])
def test_a_polynomial_beyond_the_normal_equations(xp64, any_size, l2):
    x = np.linspace(3, 9, 80)
    X, y = x[:, None] ** np.arange(1, 10), np.sin(x)
    model = fit(xp64, X, y, l2=l2)
    assert model.rank_ == 9
    assert_close(theta_of(model), exact_ridge(X, y, l2), rtol=1e-5)


@pytest.mark.parametrize("exercise", ["ex1data1", "ex1data2"])
@solvers
def test_course_optima(xp, exercise, solver):
    key = {"ex1data1": "ex1_linear", "ex1data2": "ex1_multivariate"}[exercise]
    model = fit(xp, *datasets.course_table(exercise), solver=solver)
    want = datasets.answer(key, "theta_least_squares")
    assert_close(theta_of(model)[:, 0], want, rtol=xp.by_width(1e-10, 1e-4))


def test_course_polynomial_ridge(xp):
    data = datasets.course_matrices("ex5data1")
    powers = {split: data[f"X{split}"] ** np.arange(1, 9) for split in ("", "val", "test")}
    X = {s: (p - powers[""].mean(0)) / powers[""].std(0, ddof=1) for s, p in powers.items()}

    def error(l2, split):
        predicted = host(fit(xp, X[""], data["y"], l2=l2).predict(xp(X[split])))
        return np.mean((predicted - data[f"y{split}"]) ** 2) / 2

    errors = [error(l2, "val") for l2 in [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]]
    want = datasets.answer("ex5_polynomial", "validation_error_per_lambda")
    assert_close(errors, want, rtol=xp.by_width(1e-9, 1e-3))
    assert error(3, "test") == pytest.approx(3.8599, abs=5e-5)
    theta = theta_of(fit(xp, X[""], data["y"], l2=3))[:, 0]
    assert_near(theta, datasets.answer("ex5_polynomial", "theta_lambda3"), 1e-6)


@solvers
def test_a_price_beside_a_rate(xp, any_size, solver):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(5e5, 2e5, 500), rng.normal(0.05, 0.01, 500)])
    y = X @ [1e-5, 300]
    model = fit(xp, X, y, solver=solver)
    assert_close(model.coef_, [1e-5, 300], rtol=xp.by_width(1e-11, 1e-5))
    assert model.score(xp(X), xp(y)) == pytest.approx(1)


@solvers
def test_a_shifted_copy_of_a_column_shares_its_weight(xp, any_size, solver):
    a = np.random.default_rng(0).normal(size=300)
    model = fit(xp, np.column_stack([a, a + 7]), 4 * a, solver=solver)
    assert_close(theta_of(model)[:, 0], [-14, 2, 2], rtol=xp.by_width(1e-11, 1e-5))
    assert model.rank_ == (1 if solver == "auto" else None)


@pytest.mark.parametrize("l2", [0.0, 1e-12, 2.0])
@solvers
def test_a_full_set_of_dummy_columns(xp, any_size, solver, l2):
    X, y = map(xp.rounded, datasets.regression(600, 3))
    X = np.column_stack([X, np.eye(5)[np.arange(600) % 7 % 5]])
    model = fit(xp, X, y, l2=l2, solver=solver)
    assert_near(theta_of(model), ridge(X, y, l2 * (l2 > 1e-9)), xp.by_width(1e-8, 1e-4))
    assert model.rank_ in (7, None)


def test_the_least_norm_is_in_the_users_units(xp64, any_size):
    rng = np.random.default_rng(0)
    price, tiny, group = rng.normal(0, 1e8, 200), rng.normal(0, 1e-8, 200), np.arange(200) % 2
    X = np.column_stack([price, 3 * price, tiny, group, 1 - group])
    model = fit(xp64, X, 1e-8 * price + 1e8 * tiny + 2 * group)
    assert_close(model.coef_, [1e-9, 3e-9, 1e8, 1, -1], rtol=1e-8)
    assert model.rank_ == 3


@pytest.mark.parametrize("weighted", [False, True])
def test_constant_columns_get_no_weight(xp, any_size, weighted):
    X, y = datasets.regression()
    padded = np.column_stack([X, np.full(200, 0.1), np.zeros(200), np.full(200, 1e6 / 3)])
    weight = np.r_[np.zeros(150), np.linspace(0.1, 1, 50)] if weighted else None
    padded[:150] += weighted * 77.7
    model = fit(xp, padded, y, weight)
    assert model.rank_ == 5
    want = np.vstack([ridge(X, y, 0, weight), np.zeros((3, 1))])
    assert_near(theta_of(model), want, xp.by_width(1e-11, 1e-5))


def test_nothing_varies(xp):
    for shape in [(1, 1), (1, 3), (2, 5), (6, 2)]:
        model = fit(xp, np.full(shape, 0.3), np.arange(shape[0]) + 1.0)
        assert model.rank_ == 0
        assert_close(theta_of(model)[:, 0], [(shape[0] + 1) / 2] + [0] * shape[1], atol=1e-6)


@pytest.mark.parametrize("l2", [0.0, 5.0])
@solvers
def test_wide_data(xp, any_size, solver, l2):
    X, y = map(xp.rounded, datasets.regression(40, 300, targets=2))
    X[7], y[7] = X[3], y[3] + 1
    X = xp.rounded(X + 100)
    model = fit(xp, X, y, l2=l2, solver=solver)
    assert_near(theta_of(model), ridge(X, y, l2), xp.by_width(1e-9, 1e-5))
    assert model.rank_ in (38, None)


def test_wide_data_in_mixed_units_is_interpolated(xp64, any_size):
    X, y = datasets.regression(40, 300)
    X *= np.r_[1e6, 1e4, 1.0, np.full(297, 1e-3)]
    model = fit(xp64, X, y)
    assert model.rank_ == 39
    assert_near(model.predict(xp64(X)), y, 1e-10)
    assert_near(model.coef_, ridge(X, y)[1:, 0], 1e-5)


def awkward_float32(kind, m=20_000):
    X = datasets.correlated(m, 6)
    if kind == "drift":
        X += np.linspace(0, 1000, m)[:, None]
    elif kind == "offset":
        X += 10_000
    elif kind == "wild row":
        X[123] = 99999
    elif kind == "wilder row":
        X[123] = 999999999
    elif isinstance(kind, float):
        X[:, 1] = X[:, 0] + kind * X[:, 1]
    else:
        X *= {"huge": 1e25, "minute": 1e-25}[kind]
    return X.astype(np.float32).astype(np.float64)


AWKWARD = ["drift", "offset", "wild row", "wilder row", "huge", "minute", 0.1, 0.03, 1e-3, 1e-4]


@pytest.mark.parametrize("kind", AWKWARD)
def test_float32_gives_the_float64_answer(xp32, kind):
    X = awkward_float32(kind)
    noise = np.random.default_rng(5).normal(size=len(X))
    y = xp32.rounded(X / np.median(np.abs(X - np.median(X))) @ np.arange(1, 7) + noise)
    model = fit(xp32, X, y)
    assert host(model.coef_).dtype == (np.float64 if kind == "offset" else np.float32)
    assert_close(model.coef_, ridge(X, y)[1:, 0], rtol=1e-3)


@solvers
def test_a_float64_target_far_from_zero_keeps_its_digits(xp32, any_size, solver):
    X, y = datasets.regression()
    model = xpml.LinearRegression(solver=solver).fit(xp32(X), xp32.unchanged(y + 1e9))
    assert_near(model.coef_, ridge(X, y)[1:, 0], 1e-5)


def test_timestamps(xp64, any_size):
    X, y = datasets.regression(60, 2)
    X[:, 0] += 1.7e9
    assert_close(theta_of(fit(xp64, X, y)), exact_ridge(X, y, 0), rtol=1e-10)


@solvers
def test_weights_repeat_rows(xp, solver):
    X, y = datasets.regression(50)
    counts = np.arange(50) % 4
    repeated = fit(xp, X.repeat(counts, 0), y.repeat(counts), l2=3.0, solver=solver)
    X[counts == 0] = 1e15
    weighted = fit(xp, X, y, counts, l2=3.0, solver=solver)
    assert_near(theta_of(weighted), theta_of(repeated), xp.by_width(1e-10, 1e-5))


@given(
    cuts=st.sets(st.integers(1, 39), max_size=8),
    n=st.sampled_from([1, 6, 50]),
    l2=st.sampled_from([0.0, 2.0]),
    intercept=st.booleans(),
    first=st.sampled_from(["fit", "partial_fit"]),
)
def test_partial_fit_equals_fit(xp, cuts, n, l2, intercept, first):
    X, y = map(xp.rounded, datasets.regression(40, n, targets=2))
    X[:, -1] = np.arange(40) >= 20  # Constant in the early batches.
    weight = 1.0 + np.arange(40) % 3
    model = xpml.LinearRegression(l2, fit_intercept=intercept)
    for i, part in enumerate(np.split(np.arange(40), sorted(cuts))):
        getattr(model, "partial_fit" if i else first)(xp(X[part]), xp(y[part]), xp(weight[part]))
    assert_near(theta_of(model), ridge(X, y, l2, weight, intercept), xp.by_width(1e-9, 1e-5))
    assert model.rank_ == min(n, 40 - intercept)


@pytest.mark.parametrize("batch", [1, 7, 40])
def test_partial_fit_keeps_the_digits_of_an_ill_conditioned_fit(xp64, batch):
    x = np.linspace(3, 9, 80)
    X, y = x[:, None] ** np.arange(1, 9), np.sin(x)
    model = xpml.LinearRegression()
    for start in range(0, 80, batch):
        model.partial_fit(xp64(X[start : start + batch]), xp64(y[start : start + batch]))
    assert_close(theta_of(model), exact_ridge(X, y, 0), rtol=1e-5)


def test_partial_fit_refuses_what_it_cannot_continue():
    X, y = datasets.regression()
    with pytest.raises(ValueError, match="kept no summary"):
        xpml.LinearRegression(solver="lbfgs").fit(X, y).partial_fit(X, y)
    with pytest.raises(ValueError, match="y has 2 targets, but the model has 1"):
        xpml.LinearRegression().fit(X, y).partial_fit(X, np.c_[y, y])


def test_a_batch_without_weight_changes_nothing():
    X, y = datasets.regression()
    model = xpml.LinearRegression().fit(X, y).partial_fit(X, -y, np.zeros(len(y)))
    assert_near(theta_of(model), ridge(X, y), 1e-12)


@pytest.mark.parametrize("l2", [0.0, 1.0])
@pytest.mark.parametrize("unit", [1e9, 1e15, 1e18])
@solvers
def test_wide_data_with_a_timestamp(xp64, solver, unit, l2):
    X, y = datasets.regression(12, 20)
    X[:, -1] = unit * (1.7 + X[:, -1] / 100)
    model, want = fit(xp64, X, y, l2=l2, solver=solver), exact_ridge(X, y, l2 or 1e-30)
    assert_close(theta_of(model), want, rtol=1e-7)


@pytest.mark.parametrize(("start", "length"), [(1.7e9, 3000), (8e6, 2)])
@solvers
def test_float32_columns_that_differ_only_in_their_last_digits(
    xp32, any_size, solver, start, length
):
    rng = np.random.default_rng(0)
    begin = np.floor(start * (1 + rng.random(2000) / 50))
    X = xp32.rounded(np.column_stack([begin, begin + rng.integers(length, size=2000)]))
    assert_close(fit(xp32, X, X[:, 1] - X[:, 0], solver=solver).coef_, [-1.0, 1.0], rtol=1e-3)


@solvers
def test_computing_in_float32_keeps_the_digits_of_float64_data(xp64, any_size, solver):
    X, y = datasets.regression()
    model = fit(xp64, X + 1.7e9, y, solver=solver, dtype="float32")
    assert_near(model.coef_, ridge(X, y)[1:, 0], 1e-5)


def test_a_row_that_would_drown_wide_data_is_named():
    X, y = datasets.regression(20, 200)
    X[3] *= 1e9
    assert xpml.LinearRegression(1).fit(X, y).score(X[4:], y[4:]) > 0.999
    X[3] *= 1e5
    with pytest.raises(ValueError, match="Row 3 of X is over"):
        xpml.LinearRegression(1).fit(X, y)
