"""Dicts of columns and lists of records, wherever a frame will do."""

import numpy as np
import pandas as pd
import pytest

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near
from tests.estimators import every_estimator

HOLDERS = {
    "lists": lambda frame: frame.to_dict("list"),
    "series": lambda frame: frame.to_dict("series"),
    "records": lambda frame: frame.to_dict("records"),
}
holders = pytest.mark.parametrize("holder", HOLDERS.values(), ids=list(HOLDERS))


@holders
@every_estimator
def test_every_estimator_matches_them_by_name(subject, holder):
    X, y = subject.data()
    frame = pd.DataFrame(X, columns=list("abcd"))
    model, want = subject().fit(holder(frame), y), subject.outcome(X, y)
    assert model.feature_names_in_.tolist() == list("abcd")
    other = frame[list("dcba")].assign(note="text")
    assert_near(subject.answer(model, holder(other)), want, 1e-9)
    assert_near(subject.answer(model, other.iloc[3].to_dict()), want[3:4], 1e-9)


@holders
def test_targets_metrics_and_pairs(holder):
    X, Y = datasets.regression(targets=2)
    Y = pd.DataFrame(Y, columns=["u", "v"])
    model = xpml.LinearRegression().fit(X, holder(Y))
    assert model.score(X, holder(Y[["v", "u"]])) == pytest.approx(model.score(X, Y))
    assert xpml.metrics.rmse(holder(Y), holder(Y[["v", "u"]])) == 0
    pairs, stars = datasets.ratings()
    log = pd.DataFrame({"user": [f"u{u}" for u in pairs[:, 0]], "item": pairs[:, 1] + 2**60})
    model = xpml.CollaborativeFilter(2, random_state=0).fit(holder(log), stars)
    assert_close(model.predict(holder(log[["item", "user"]])), model.predict(log))
    assert_close(model.predict(log.to_dict("records")[0]), model.predict(log[:1]), 1e-6)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "'b' of X has 1 rows, but 'a' has 2"),
        ({"a": [1, 2], "b": ["x", "y"]}, r"text 'x' at row 0, column 1 \('b'\).*TableEncoder"),
        ([{"a": 1, "b": 2}, {"a": 3}], r"missing value \(NaN\) at row 1, column 1 \('b'\)"),
        ([{"a": 1}, {"A": 3}], "spell it in one way"),
        ([{"a": 1}, [3]], "row 1 is"),
        ({"a": [1, 2], "b": 3}, "'a' of X has several values"),
        ({"a": np.ones((2, 2))}, "'a' of X has 2 axes"),
        ({"a": {0: 1, 1: 2}}, "dict of dicts"),
        ({"a": pd.Series([1, 2]), "b": pd.Series([1, 2], [1, 0])}, "different indexes"),
        ({"a": pd.Series([1, 2], [1, 0])}, "another order"),
        ({}, "no rows"),
    ],
)
def test_what_is_no_table(X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xpml.LinearRegression().fit(X, pd.Series([1, 2]))
