"""The covariance, R², the F test, intervals and cluster-robust errors."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.models.test_summary import assert_matches, with_ones
from xpml.backend import namespace_of
from xpml.data import Rows
from xpml.metrics.summary import summary_of
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.losses import LOGISTIC, SQUARED
from xpml.objectives.penalties import Penalty
from xpml.solvers.linear.inference import Errors, infer

every_kind = pytest.mark.parametrize("errors", ["classical", "robust", "groups"])


def options(errors, m, is_linear=True):
    """Those of `summary`, and of statsmodels' `fit`."""
    if errors != "groups":
        robust = errors == "robust"
        return {"robust": robust}, {"cov_type": f"HC{int(is_linear)}" if robust else "nonrobust"}
    groups = np.random.default_rng(0).integers(20, size=m) * 7
    return {"groups": groups}, {"cov_type": "cluster", "cov_kwds": {"groups": groups}}


def fit_of(summary):
    return summary.r_squared, summary.adjusted_r_squared, summary.f_pvalue


def assert_same_fit(summary, peer, rtol=1e-7):
    assert peer.fvalue > 0  # Only once this is read, as for its table, does its p count the groups.
    assert_close(np.array(fit_of(summary)), [peer.rsquared, peer.rsquared_adj, peer.f_pvalue], rtol)


@every_kind
@pytest.mark.parametrize("intercept", [True, False])
def test_linear_matches_statsmodels(xp, any_size, intercept, errors):
    X, y = map(xp.rounded, datasets.regression(120, 3))
    ours, theirs = options(errors, len(X))
    model = xpml.LinearRegression(fit_intercept=intercept).fit(xp(X), xp(y))
    summary = model.summary(xp(X), xp(y), alpha=0.1, **ours)
    peer = sm.OLS(y, with_ones(X, intercept)).fit(use_t=True, **theirs)
    tolerance, new = xp.by_width(1e-9, 1e-4), xp.rounded(3 * X[:7])
    assert_matches(summary, peer, 0.1, tolerance)
    assert_same_fit(summary, peer, 10 * tolerance)
    assert_near(summary.covariance, peer.cov_params(), tolerance)
    A = with_ones(new, intercept)
    want = peer.get_prediction(A).conf_int(obs=True, alpha=0.1)
    assert_near(summary.interval(xp(new)), want, tolerance)
    assert_near(summary.interval(xp(new), "mean"), peer.t_test(A).conf_int(0.1), tolerance)
    assert xp.holds(summary.covariance)
    assert xp.holds(summary.interval(xp(new)))


@every_kind
@pytest.mark.parametrize("intercept", [True, False])
def test_logistic_matches_statsmodels(xp64, intercept, errors):
    X, y = datasets.classification()
    ours, theirs = options(errors, len(X), False)
    model = xpml.LogisticRegression(0, fit_intercept=intercept, tol=1e-15).fit(xp64(X), y)
    summary = model.summary(xp64(X), y, **ours)
    peer = sm.Logit(y, with_ones(X, intercept)).fit(disp=0, **theirs)
    assert_matches(summary, peer, rtol=1e-6)
    assert_near(summary.covariance, peer.cov_params(), 1e-6)
    want = peer.get_prediction(with_ones(3 * X[:7], intercept)).conf_int()
    for kind in ("prediction", "mean"):
        assert_close(summary.interval(xp64(3 * X[:7]), kind), want, 1e-5)
    assert np.isnan(fit_of(summary)).all()


@given(st.integers(0, 999), st.booleans(), st.booleans(), st.integers(0, 2))
def test_weights_are_repeated_rows(seed, is_linear, intercept, kind):
    X, y = (datasets.regression if is_linear else datasets.classification)(120, 3, seed=seed)
    rng = np.random.default_rng(seed)
    weight, groups = rng.integers(0, 4, len(X)), rng.integers(60, size=len(X))
    model = (xpml.LinearRegression if is_linear else xpml.LogisticRegression)(0)
    model.set_params(fit_intercept=intercept).fit(X, y, weight)
    given = [{"groups": one if kind == 2 else None} for one in (groups, groups.repeat(weight))]
    weighted = model.summary(X, y, weight, robust=kind == 1, **given[0])
    repeated = model.summary(X.repeat(weight, 0), y.repeat(weight), robust=kind == 1, **given[1])
    assert_near(weighted.covariance, repeated.covariance, 1e-9)
    assert_near(weighted.interval(X, "mean"), repeated.interval(X, "mean"), 1e-9)
    assert fit_of(weighted) == pytest.approx(fit_of(repeated), rel=1e-7, abs=0, nan_ok=True)


def test_class_weights_add_no_rows_to_groups():
    X, y = datasets.classification()
    model = xpml.LogisticRegression(0, class_weight={0: 0.01, 1: 0.05}).fit(X, y)
    alone = model.summary(X, y, groups=np.arange(300)).covariance
    assert_near(alone, model.summary(X, y).covariance * 300 / 295, 1e-9)


@every_kind
def test_dependent_columns_leave_open_only_what_breaks_their_dependence(xp, errors):
    X, y = datasets.regression(90, 2)
    X = xp.rounded(X + 20)
    full = np.column_stack([X, np.eye(3)[np.arange(90) % 3], np.full(90, 0.1), X @ [1, 1]])
    ours, theirs = options(errors, 90)
    summary = xpml.LinearRegression().fit(xp(full), y).summary(xp(full), y, **ours)
    peer = sm.OLS(y, A := with_ones(full[:, :4])).fit(use_t=True, **theirs)
    assert_same_fit(summary, peer, xp.by_width(1e-7, 1e-2))
    want = peer.get_prediction(A).conf_int(obs=True)
    assert_near(summary.interval(xp(full)), want, xp.by_width(1e-9, 1e-4))
    assert np.isnan(host(summary.interval(xp(full[:7] + 0.1 * np.eye(7))))).all()
    assert np.isnan(host(summary.covariance)).all()


def test_the_covariance_of_what_is_identified_is_kept():
    X, y = datasets.regression(90, 3)
    full = np.column_stack([X, 2 * X[:, 2]])
    covariance = xpml.LinearRegression().fit(full, y).summary(full, y).covariance
    assert_near(covariance[:3, :3], sm.OLS(y, with_ones(X)).fit().cov_params()[:3, :3], 1e-9)
    assert np.isnan([covariance[3:], covariance.T[3:]]).all()


@every_kind
@pytest.mark.parametrize("constant", [np.full((90, 1), 3), np.eye(3)[np.arange(90) % 3]])
def test_columns_that_make_a_constant_count_as_an_intercept(constant, errors):
    X, y = datasets.regression(90, 2)
    X, (ours, theirs) = np.column_stack([X, constant]), options(errors, 90)
    summary = xpml.LinearRegression(fit_intercept=False).fit(X, y).summary(X, y, **ours)
    assert_same_fit(summary, sm.OLS(y, with_ones(X[:, :-1])).fit(use_t=True, **theirs))


def test_intervals_keep_their_digits_on_a_polynomial_far_from_zero(xp64):
    t = np.arange(1000.0, 1040)
    X, y = t[:, None] ** np.arange(1, 5), np.random.default_rng(0).normal(size=40)
    A = ((t[:, None] - 1020) / 20) ** np.arange(5)  # The same span, well conditioned.
    summary = xpml.LinearRegression().fit(xp64(X), y).summary(xp64(X), y, robust=True)
    peer = sm.OLS(y, A).fit(cov_type="HC1", use_t=True)
    assert_near(summary.interval(xp64(X), "mean"), peer.get_prediction(A).conf_int(), 1e-6)
    assert_same_fit(summary, peer, 1e-6)


@pytest.mark.parametrize("name", ["Norris", "NoInt1", "Filip", "Longley", "Wampler4"])
def test_nists_certified_r_squared(name):
    X, y, intercept, facts = datasets.nist(name)
    summary = xpml.LinearRegression(fit_intercept=intercept).fit(X, y).summary(X, y)
    text = datasets.outside(facts["file"]).read_text()
    assert summary.r_squared == pytest.approx(float(text.split("R-Squared")[1].split()[0]), 1e-9)


@pytest.mark.parametrize("storage", ["sparse", "memmap", "dask"])
@pytest.mark.parametrize("n_groups", [3, 400])
def test_every_source(as_if_large, storage, n_groups, tmp_path):
    X, y = datasets.regression(1200, 3)
    X = np.column_stack([X * (X > 0), np.eye(2)[np.arange(1200) % 2]])
    rng = np.random.default_rng(0)
    groups, weight = rng.integers(n_groups, size=1200).astype(str), rng.integers(3, size=1200)
    np.save(tmp_path / "X.npy", X)
    stored = {
        "sparse": scipy.sparse.csr_array(X),
        "memmap": np.load(tmp_path / "X.npy", mmap_mode="r"),
        "dask": da.from_array(X, (500, 2)),
    }[storage]
    labels = da.from_array(groups, 700) if storage == "dask" and n_groups > 3 else groups
    summary = xpml.LinearRegression().fit(X, y, weight).summary(stored, y, weight, groups=labels)
    A, clusters = with_ones(X[:, :-1]), {"groups": groups.astype(int).repeat(weight)}
    peer = sm.OLS(y.repeat(weight), A.repeat(weight, 0)).fit("qr", "cluster", clusters, True)
    assert_near(np.asarray(summary.interval(stored, "mean")), peer.t_test(A).conf_int(), 1e-9)
    if n_groups > 3:
        assert_same_fit(summary, peer)
    else:
        assert np.isnan(summary.f_pvalue)
        assert "in 3 groups, cluster-robust" in str(summary)
        assert "fewer than 40 groups" in str(summary)


@pytest.mark.parametrize("loss", [SQUARED, LOGISTIC], ids=["linear", "logistic"])
@pytest.mark.parametrize("case", ["plain", "twin", "no intercept"])
def test_a_penalty_with_a_scale_for_each_column(xp64, loss, case):
    X, y = datasets.classification()
    X = (np.column_stack([X, X[:, 0]]) if case == "twin" else X) + 1
    X[:, 1] *= 1000
    intercept, scale = case != "no intercept", X.std(axis=0)
    A, ridge = with_ones(X, intercept), np.diag([0] * intercept + list(30 * scale**2))
    theta = np.zeros(len(ridge))
    for _ in range(20):
        p = A @ theta if loss is SQUARED else expit(A @ theta)
        plain = A.T * (1 if loss is SQUARED else p * (1 - p)) @ A
        theta -= np.linalg.solve(plain + ridge, A.T @ (p - y) + ridge @ theta)
    inverse = np.linalg.inv(plain + ridge)
    count = np.trace(inverse @ plain)
    noise = np.sum((p - y) ** 2) / (300 - count) if loss is SQUARED else 1

    with (xp := namespace_of(xp64(X))).active():
        rows = Rows(xp, xp64(X), xp.double, y=xp64(y[:, None] * 1.0))
        objective = LinearObjective(rows, loss, Penalty(30.0, 0.0, xp64(scale[:, None])), intercept)
        at = xp64(np.r_[[0.0] * (not intercept), theta][:, None])
        found = infer(objective, at, 2**-52, Errors(False, [1, 1]))
        summary = summary_of(found, objective, None, 0.05, xp)
    assert_close(summary.covariance, noise * inverse, 1e-7)
    assert found.n_parameters == pytest.approx(count)
    if loss is SQUARED:
        slopes, tested = theta[intercept:], count - intercept
        wald = slopes @ np.linalg.solve(noise * inverse[intercept:, intercept:], slopes)
        assert summary.f_pvalue == pytest.approx(
            stats.f.sf(wald / tested, tested, 300 - count), abs=0, rel=1e-6
        )


def test_l1_has_no_summary(monkeypatch):
    model = xpml.LinearRegression().fit(*(data := datasets.regression()))
    monkeypatch.setattr(
        model, "_fitted_objective", lambda rows: LinearObjective(rows, SQUARED, Penalty(l1=2.0))
    )
    with pytest.raises(ValueError, match="l1=2 has no summary: the penalty chose its columns"):
        model.summary(*data)


@every_kind
def test_nothing_to_explain_and_nothing_to_explain_it_with(xp, errors):
    X, y = datasets.regression(60, 2)
    ours, constant = options(errors, 60)[0], np.full(60, 2.8)
    summary = xpml.LinearRegression().fit(xp(X), constant).summary(xp(X), constant, **ours)
    assert np.isnan(fit_of(summary)).all()
    for intercept in (True, False):
        model = xpml.LinearRegression(fit_intercept=intercept).fit(xp(0 * X), y)
        found = fit_of(model.summary(xp(0 * X), y, **ours))
        assert found == pytest.approx((0, 0, np.nan), abs=1e-9, nan_ok=True)


def test_an_exact_fit_explains_everything():
    X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    summary = xpml.LinearRegression().fit(X, y).summary(X, y)
    assert fit_of(summary) == pytest.approx((1, 1, 0))
    assert_close(summary.interval([[4]]), 9.0, 1e-12)


def test_intervals_match_columns_by_name_and_outlive_the_fit():
    X, y = datasets.regression(50, 2)
    frame, model = pd.DataFrame(X, columns=["a", "b"]), xpml.LinearRegression()
    summary = model.fit(frame, y).summary(frame, y)
    want = summary.interval(X)
    model.fit(X[:, :1], -y)
    assert_near(pickle.loads(pickle.dumps(summary)).interval(frame[["b", "a"]]), want, 1e-14)
    for bad, kind, message in [
        (frame[["a"]], "mean", "'b'"),
        (X[:, :1], "mean", "X has 1 features"),
        (frame.assign(b=np.nan), "mean", r"missing value \(NaN\) at row 0, column 1 \('b'\)"),
        (X, "confidence", "kind must be one of 'prediction', 'mean'"),
    ]:
        with pytest.raises(ValueError, match=message):
            summary.interval(bad, kind)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (np.ones(6), "only one group"),
        ([1, 2], "X has 6 rows"),
        (np.ones((6, 2)), "one way only"),
        (np.arange(6) / 4, "give ids as integers or strings"),
        (["a", "b", None] * 2, "missing value .* row 2"),
        (["a", "b", "a "] * 2, "'a '"),
        (pd.Series([1, 2, 3] * 2)[::-1], "groups has the index of y in another order"),
    ],
)
def test_bad_groups(groups, message):
    X, y = datasets.regression(6, 1)
    with pytest.raises(ValueError, match=message):
        xpml.LinearRegression().fit(X, y).summary(X, pd.Series(y), groups=groups)
