"""Rows are paired by position, unless their labels show that this would be wrong."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import xpml
from tests.backends import assert_near
from tests.estimators import every_estimator
from xpml import metrics, objectives

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(40, 2)), RNG.permutation(40), ["a", "b"])
Y = (X["a"] + RNG.normal(size=40) > 0).astype(int)
WEIGHT = pd.Series(RNG.integers(1, 4, 40), X.index)
PAIRS = pd.DataFrame({"user": np.arange(40) % 8, "item": np.arange(40) // 8}, X.index)


def fitted(kind):
    return kind().fit(PAIRS if kind is xpml.CollaborativeFilter else X, Y)


def network(kind):
    return kind(2, max_iter=1, tol=0)


# Each takes y and the weights, and pairs them with X or with each other.
WEIGHTED = {
    "linear fit": lambda y, w: xpml.LinearRegression().fit(X, y, w),
    "linear fit on an array": lambda y, w: xpml.LinearRegression().fit(X.to_numpy(), y, w),
    "linear fit on Dask": lambda y, w: xpml.LinearRegression().fit(da.from_array(X.values), y, w),
    "linear partial_fit": lambda y, w: fitted(xpml.LinearRegression).partial_fit(X, y, w),
    "linear score": lambda y, w: fitted(xpml.LinearRegression).score(X, y, w),
    "linear summary": lambda y, w: xpml.LinearRegression().fit(X, Y, WEIGHT).summary(X, y, w),
    "logistic fit": lambda y, w: xpml.LogisticRegression().fit(X, y, w),
    "logistic partial_fit": lambda y, w: xpml.LogisticRegression().partial_fit(X, y, [0, 1], w),
    "logistic score": lambda y, w: fitted(xpml.LogisticRegression).score(X, y, w),
    "logistic summary": lambda y, w: xpml.LogisticRegression().fit(X, Y, WEIGHT).summary(X, y, w),
    "network classifier": lambda y, w: network(xpml.MLPClassifier).fit(X, y, w),
    "network regressor": lambda y, w: network(xpml.MLPRegressor).partial_fit(X, y, w),
    "tune_threshold": lambda y, w: fitted(xpml.GaussianAnomalyDetector).tune_threshold(X, y, 1, w),
    "recommender score": lambda y, w: fitted(xpml.CollaborativeFilter).score(PAIRS, y, w),
    **{
        name: lambda y, w, name=name: getattr(metrics, name)(Y, y, w)
        for name in ("accuracy", "precision_recall_f1", "log_loss", "roc_auc", "rmse", "r2")
    },
}
UNWEIGHTED = {
    "pipeline": lambda y: make_pipeline(xpml.StandardScaler(), xpml.LinearRegression()).fit(X, y),
    "detector score": lambda w: fitted(xpml.GaussianAnomalyDetector).score(X, None, w),
    "recommender fit": lambda y: xpml.CollaborativeFilter().fit(PAIRS, y),
    "fold_in": lambda y: fitted(xpml.CollaborativeFilter).fold_in(PAIRS, y),
    "gains": lambda y: metrics.ndcg_at_k(PAIRS, PAIRS, gains=y),
    "linear objective": lambda y: objectives.linear(np.zeros(3), X, y),
    "logistic objective": lambda y: objectives.logistic(np.zeros(3), X, y),
    "network objective": lambda y: objectives.network([np.zeros((1, 3))], X, y),
    "mask": lambda y: xpml.ratings_from_matrix(WEIGHT.to_frame("a"), y.to_frame()),
}


def refused():
    return pytest.raises(
        ValueError, match=r"index of \w+ in another order.*(\.loc\[|sort_index).*to_numpy"
    )


@pytest.mark.parametrize("call", WEIGHTED.values(), ids=list(WEIGHTED))
def test_reordered_targets_or_weights_are_refused(call):
    call(Y, WEIGHT)
    with refused():
        call(Y.sort_index(), WEIGHT)
    with refused():
        call(Y, WEIGHT.sort_index())


@pytest.mark.parametrize("call", UNWEIGHTED.values(), ids=list(UNWEIGHTED))
def test_any_other_reordered_argument_is_refused(call):
    call(Y)
    with refused():
        call(Y.sort_index())


@every_estimator
def test_every_fit_checks_its_weights(subject):
    with refused():
        subject().fit(X, Y, WEIGHT.sort_index())


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["c", "a", "b"]),
        pd.Index([1, 1, 0]),
        pd.Index([2, None, 0], dtype="Int64"),
        pd.Index([1, "a", None]),
        pd.date_range("2020", periods=3, tz="UTC"),
        pd.CategoricalIndex(["c", "a", "b"]),
        pd.MultiIndex.from_tuples([(1, "a"), (0, "b"), (0, "a")]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_an_index_of_any_type(index):
    y = pd.Series([1.0, 2.0, 4.0], index)
    assert metrics.rmse(y, y.set_axis(index.to_flat_index().astype(object))) == 0
    assert metrics.rmse(y, y.reset_index(drop=True)) == 0
    with refused():
        metrics.rmse(y, y.iloc[::-1])


def test_other_labels_altogether_are_paired_by_position():
    kept = X[X["a"] > 0]
    rebuilt = pd.Series(kept.to_numpy() @ [1, 2])
    assert_near(xpml.LinearRegression().fit(kept, rebuilt).coef_, np.array([1.0, 2.0]), 1e-12)
    steps = pd.Series(np.arange(9.0))
    forecast = xpml.LinearRegression().fit(steps[:-1].to_frame(), steps[1:])
    assert forecast.intercept_ == pytest.approx(1)


def test_both_remedies_work():
    X_sorted, y = X.sort_values("b"), X @ [1, 2]
    for target in y.loc[X_sorted.index], (X_sorted @ [1, 2]).to_numpy():
        assert xpml.LinearRegression().fit(X_sorted, target).coef_ == pytest.approx([1, 2])


def test_the_remedy_for_repeated_labels_pairs_the_rows():
    X = pd.DataFrame({"x": [1.0, 2, 1, 4]}, index=[7, 3, 7, 5])
    y = (2 * X["x"]).sort_index()
    with pytest.raises(ValueError, match="sort_index"):
        xpml.LinearRegression().fit(X, y)
    model = xpml.LinearRegression().fit(X.sort_index(kind="stable"), y.sort_index(kind="stable"))
    assert model.coef_ == pytest.approx([2])
