import datetime

import numpy as np
import pandas as pd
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
