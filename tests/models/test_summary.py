import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import xpml
from tests import datasets
from tests.backends import assert_close, host

FIELDS = {"coef": "params", "stderr": "bse", "statistic": "tvalues", "pvalue": "pvalues"}


def assert_matches(summary, peer, alpha=0.05, rtol=1e-7):
    for ours, theirs in FIELDS.items():
        assert_close(
            getattr(summary, ours),
            getattr(peer, theirs),
            rtol * (1 + 300 * (ours == "pvalue")),
            1e-12,
        )
    assert_close(summary.conf_int, peer.conf_int(alpha), rtol, rtol)
    assert (summary.log_likelihood, summary.aic) == pytest.approx((peer.llf, peer.aic), rel=rtol)


def with_ones(X, intercept=True):
    return np.column_stack([np.ones(len(X)), X]) if intercept else X


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("robust", [False, True])
def test_linear_matches_statsmodels(xp, any_size, intercept, robust):
    X, y = map(xp.rounded, datasets.regression(80))
    model = xpml.LinearRegression(fit_intercept=intercept).fit(xp(X), xp(y))
    summary = model.summary(xp(X), xp(y), alpha=0.1, robust=robust)
    peer = sm.OLS(y, with_ones(X, intercept)).fit(
        cov_type="HC1" if robust else "nonrobust", use_t=True
    )
    assert xp.holds(summary.stderr)
    assert_matches(summary, peer, 0.1, xp.by_width(1e-9, 1e-4))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("robust", [False, True])
def test_logistic_matches_statsmodels(xp64, any_size, intercept, robust):
    X, y = datasets.classification()
    X, labels = X * [1e4, 1, 1e-3, 1], np.array(["no", "yes"])[y]
    model = xpml.LogisticRegression(0, fit_intercept=intercept, tol=1e-15).fit(xp64(X), labels)
    peer = sm.Logit(y, with_ones(X, intercept)).fit(
        disp=0, cov_type="HC0" if robust else "nonrobust"
    )
    assert_matches(model.summary(xp64(X), labels, robust=robust), peer, rtol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        "Norris",
        "Pontius",
        "NoInt1",
        "NoInt2",
        "Filip",
        "Longley",
        *(f"Wampler{i}" for i in range(1, 6)),
    ],
)
def test_nists_certified_deviations(xp64, name):
    X, y, intercept, facts = datasets.nist(name)
    summary = xpml.LinearRegression(fit_intercept=intercept).fit(xp64(X), y).summary(xp64(X), y)
    certified = np.array(facts["certified_coefficient_std"])
    # Filip's powers lose eight digits on being rounded to float64. Two sets fit exactly.
    assert_close(
        summary.stderr, certified, 1e-6 if name == "Filip" else 1e-9, 0 if certified.any() else 1e-8
    )


@given(st.integers(0, 999), st.booleans(), st.booleans())
def test_weights_are_repeated_rows(seed, is_linear, robust):
    X, y = (datasets.regression if is_linear else datasets.classification)(120, 3, seed=seed)
    weight = np.random.default_rng(seed).integers(0, 4, len(X))
    model = xpml.LinearRegression() if is_linear else xpml.LogisticRegression()
    weighted = model.fit(X, y, weight).summary(X, y, weight, robust=robust)
    repeated = model.summary(X.repeat(weight, 0), y.repeat(weight), robust=robust)
    assert_close(weighted.conf_int, repeated.conf_int, 1e-8, 1e-10)
    assert weighted.aic == pytest.approx(repeated.aic)


@pytest.mark.parametrize("has_twin", [False, True])
def test_a_penalised_fit_uses_the_penalised_hessian_and_says_so(xp64, has_twin):
    X, y = datasets.classification()
    X = np.column_stack([X, X[:, 0]]) if has_twin else X
    summary = xpml.LogisticRegression(l2=5).fit(xp64(X), y).summary(xp64(X), y)
    A = with_ones(X)
    p = expit(A @ host(summary.coef))
    plain = A.T * (p * (1 - p)) @ A
    inverse = np.linalg.inv(plain + np.diag([0] + [5] * X.shape[1]))
    assert_close(summary.stderr, np.sqrt(inverse.diagonal()), 1e-9)
    assert summary.aic == pytest.approx(2 * np.trace(inverse @ plain) - 2 * summary.log_likelihood)
    assert "penalised Hessian" in str(summary)


@pytest.mark.parametrize(
    ("extra", "unidentified"),
    [
        (lambda X: X[:, :1] * 1e6, [1, 4]),
        (lambda X: X[:, :1] + 7, [0, 1, 4]),
        (lambda X: 0 * X[:, :1], [4]),
        (lambda X: 0 * X[:, :1] + 3, [0, 4]),
        (lambda X: np.eye(3)[np.arange(len(X)) % 3], [0, 4, 5, 6]),
    ],
    ids=["multiple", "shifted", "zeros", "constant", "dummies"],
)
def test_only_what_the_data_cannot_identify_is_nan(xp, extra, unidentified):
    X, y = datasets.regression(90, 3)
    X = (8 * X).round() + 20
    full = np.column_stack([X, extra(X)])
    summary = xpml.LinearRegression().fit(xp(full), y).summary(xp(full), y)
    is_open = np.isnan(host(summary.pvalue))
    assert np.flatnonzero(is_open).tolist() == unidentified
    peer = sm.OLS(y, with_ones(full[:, :-1])).fit()
    assert_close(host(summary.stderr)[~is_open], peer.bse[~is_open[:-1]], xp.by_width(1e-8, 1e-4))
    assert summary.aic == pytest.approx(peer.aic)
    assert "cannot identify" in str(summary)


@pytest.mark.parametrize("m", [4, 6])
def test_no_residual_freedom_gives_nan(m):
    X, y = datasets.regression(m, 5)
    assert np.isnan(xpml.LinearRegression().fit(X, y).summary(X, y).stderr).all()


@pytest.mark.parametrize("slope", [0, 3], ids=["constant", "exact"])
@pytest.mark.parametrize(("l2", "robust"), [(0, False), (0, True), (1e-30, False)])
def test_rounding_makes_nothing_significant(xp, slope, l2, robust):
    X = xp.rounded(np.random.default_rng(0).normal(size=(150, 3)) * [1, 100, 0.01])
    y = 7.3 + slope * X[:, 0]
    summary = xpml.LinearRegression(l2).fit(xp(X), y).summary(xp(X), y, robust=robust)
    assert np.isnan(host(summary.pvalue)).tolist() == [False, not slope, True, True]
    assert np.isnan([summary.log_likelihood, summary.aic]).all()


def test_faint_noise_far_from_zero_is_still_noise():
    X, noise = np.random.default_rng(0).normal(size=(2, 150, 1))
    y = 1e9 + 1e-4 * noise[:, 0]
    stderr = xpml.LinearRegression().fit(X, y).summary(X, y).stderr
    assert_close(stderr, sm.OLS(y - 1e9, with_ones(X)).fit().bse, 1e-3)


def test_the_table_has_the_names_as_plain_text():
    X, y = datasets.regression(50, 2)
    frame = pd.DataFrame(X, columns=["âge", "two\nlines\x1b[31m"])
    summary = xpml.LinearRegression().fit(frame, y).summary(frame.iloc[:, ::-1], y)
    lines = str(summary).splitlines()
    assert [line.split()[0] for line in lines[2:5]] == ["intercept", "âge", r"'two\nlines\x1b[31m'"]
    assert_close(
        pd.DataFrame(summary.to_dict())["stderr"].to_numpy(),
        sm.OLS(y, with_ones(X)).fit().bse,
        1e-9,
    )


def test_class_weights_do_not_make_noise_significant():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        X, y = rng.normal(size=(1000, 1)), rng.random(1000) < 0.06
        alarms += (
            xpml.LogisticRegression(0, class_weight="balanced").fit(X, y).summary(X, y).pvalue[1]
            < 0.05
        )
    assert 3 <= alarms <= 20  # 10 are expected.


@pytest.mark.parametrize("y", [[0, 0, 0, 0, 1, 1], [0, 1, 0, 1, 1, 1]], ids=["all", "some"])
def test_separable_rows_have_no_standard_errors(y):
    X = [[0], [0], [0], [0], [1], [1]]
    with pytest.warns(xpml.ConvergenceWarning):
        model = xpml.LogisticRegression(0).fit(X, y)
    with pytest.raises(ValueError, match="perfectly separable"):
        model.summary(X, y, robust=True)


def test_the_separating_column_is_named():
    rng = np.random.default_rng(0)
    X = {"age": rng.normal(40, 10, 200), "rare": np.arange(200) < 4, "fee": rng.random(200) / 1e3}
    y = (rng.random(200) < 0.4) | X["rare"]
    with pytest.warns(xpml.ConvergenceWarning):
        model = xpml.LogisticRegression(0).fit(X, y)
    with pytest.raises(ValueError, match="by column 'rare'"):
        model.summary(X, y)


def test_what_has_no_summary():
    X, y = datasets.regression()
    model = xpml.LinearRegression().fit(X, y)
    with pytest.raises(ValueError, match="not the optimum for these rows"):
        model.summary(X, y + X[:, 0])
    with pytest.raises(ValueError, match="alpha must be"):
        model.summary(X, y, alpha=95)
    with pytest.raises(ValueError, match="one target or two classes"):
        xpml.LogisticRegression().fit(X, labels := datasets.labels_for(X, 3)).summary(X, labels)
    with pytest.raises(xpml.NotFittedError):
        xpml.LinearRegression().summary(X, y)
