import copy
import datetime
import re
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xpml
from tests.backends import host
from xpml.backend import HOST, namespace_of
from xpml.data.labels import read_labels


@given(st.lists(st.integers(-5, 5) | st.integers(-(2**63), 2**63 - 1), min_size=1))
def test_integer_codes_point_back_to_their_labels(xp64, values):
    y = xp64(np.array(values))
    labels = read_labels(y, namespace_of(y))
    assert labels.classes.tolist() == sorted(set(values))
    assert labels.classes[host(labels.codes)].tolist() == values


@pytest.mark.parametrize(
    "y",
    [
        np.array([127, -128, 127], np.int8),
        np.array([2**64 - 1, 0, 5], np.uint64),
        np.array([b"x", b"y", b"x"]),
        ["é", "", "é"],
        [2**70, 2**70 + 1, 0],
        [datetime.date(2020, 1, 2), datetime.date(2019, 1, 1)],
        np.array(["2020-01-02", "2019-01-01"], "datetime64[ns]"),
        pd.Series(["b", "a", "b"], dtype="category"),
        pd.Series([3, 1, 3], dtype="Int64"),
        pd.Series([True, False], dtype="boolean"),
    ],
    ids=lambda y: str(getattr(y, "dtype", y)),
)
def test_labels_of_any_type_come_back(y):
    labels = read_labels(y, HOST)
    assert list(labels.classes[labels.codes]) == list(y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", 1], "labels of type int and str"),
        (["a", float("nan")], "missing value.* at row 1"),
        (pd.Series(["a", None], dtype="string"), "missing value.* at row 1"),
        (pd.Series([[1], [2, 3]]), "cells that are no labels"),
        ([["a"], ["b", "c"]], "not rectangular"),
        ([["a"], 1], "not rectangular"),
        (np.eye(2), "one label for each row"),
    ],
)
def test_ambiguous_labels_are_refused(y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_labels(y, HOST)


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [
        ({"1": 5}, "names '1'"),
        ({0: -1}, "0 or more"),
        ("even", "'balanced'"),
        ({0: 0}, "one class"),
    ],
)
def test_bad_class_weights(class_weight, message):
    with pytest.raises(ValueError, match=message):
        xpml.LogisticRegression(class_weight=class_weight).fit([[0], [1]], [0, 1])


def test_dates_are_the_same_labels_in_any_unit():
    y = np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]")
    model = xpml.LogisticRegression(class_weight={np.datetime64("2020-01-01"): 9}).fit(
        [[0], [1]], y
    )
    assert model.score([[0], [1]], y.astype("datetime64[s]")) == 0.5


@pytest.mark.parametrize(
    "model", [xpml.LogisticRegression(), xpml.MLPClassifier(2, max_iter=1, tol=0)], ids=repr
)
def test_labels_that_differ_in_letter_case_are_named(model):
    X, y = np.eye(5), ["won", "lost", "Won", "won", "lost"]
    with pytest.warns(UserWarning, match="'Won' and 'won'"):
        copy.copy(model).partial_fit(X[:2], y[:2], classes=y)
    with pytest.warns(UserWarning, match="'Won' and 'won'"):
        assert copy.copy(model).fit(X, y).classes_.tolist() == ["Won", "lost", "won"]


@pytest.mark.parametrize("twin", ["won.", "ｗｏｎ", "won\0", "w\u200bon"], ids=ascii)
def test_other_near_spellings_are_named_and_kept_apart(twin):
    y = ["won", twin, "C", "C++"]
    with pytest.warns(UserWarning, match=re.escape(f"class: 'won' and {twin!r}. If")):
        assert xpml.LogisticRegression().fit(np.eye(4), y).predict(np.eye(4)).tolist() == y


def test_a_score_does_not_count_another_spelling_as_a_miss_in_silence():
    model = xpml.LogisticRegression().fit(X := [[0], [1]], ["lost", "won"])
    with pytest.warns(UserWarning, match="'WON' and 'won'"):
        model.score(X, ["lost", "WON"])
    with pytest.raises(ValueError, match="both 'won' and 'won '"):
        model.score(X, ["lost", "won "])
    with pytest.warns(UserWarning, match="'WON' and 'won'"):
        xpml.metrics.roc_auc(["lost", "won", "WON"], [1, 2, 3], positive="won")


@pytest.mark.parametrize("container", [list, pl.Series, pd.Series])
def test_one_long_label_takes_only_its_own_memory(container):
    texts = ["x" * 5000] + [f"{i % 1000}" for i in range(1999)]  # 40 MB if padded.
    few = container([text if len(text) > 9 else text[-1] for text in texts])
    pairs = [[text, "item"] for text in texts]
    pairs = pairs if container is list else pl.DataFrame(pairs, ["user", "item"], orient="row")
    X, recommender = np.zeros((2000, 1)), xpml.CollaborativeFilter(1)
    tracemalloc.start()
    try:
        assert xpml.LogisticRegression().fit(X, few).score(X, few) == 0.1
        assert texts[0] in recommender.fit(pairs, X[:, 0]).users_
        assert texts[0] in recommender.fit(pairs[1:], X[1:, 0]).fold_in(pairs[:1], [0]).users_
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()
