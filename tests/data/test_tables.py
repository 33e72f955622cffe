import datetime
import io
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

import xpml
from tests.backends import assert_near
from tests.estimators import every_estimator
from xpml.data.tables import read_table

libraries = pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]
)
NAMES = ["âge", "b c", "d", "e"]


@every_estimator
@libraries
def test_columns_are_matched_by_name(subject, frame):
    X, y = subject.data()
    columns = dict(zip(NAMES, X.T.copy(), strict=True))
    model = subject().fit(frame(columns), y)
    assert model.feature_names_in_.tolist() == NAMES
    shuffled = frame({"id": ["row"] * len(X), **dict(reversed(columns.items()))})
    assert_near(np.asarray(subject.answer(model, shuffled)), subject.outcome(X, y), 1e-9)
    del columns["d"]
    with pytest.raises(ValueError, match=r"lacks the column\(s\) 'd'"):
        subject.answer(model, frame(columns))


@libraries
def test_booleans_and_decimals_are_numbers(frame):
    table = read_table(frame({"a": [True, False], "b": [Decimal("1.5"), Decimal(2)], "c": [3, 4]}))
    assert table.values.tolist() == [[1, 1.5, 3], [0, 2, 4]]


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "boolean", "int8[pyarrow]", "object"])
def test_nullable_columns(dtype):
    full, holed = (pd.DataFrame({"a": pd.array([1, 0, last], dtype)}) for last in (1, None))
    assert read_table(full).values.tolist() == [[1], [0], [1]]
    with pytest.raises(ValueError, match=r"missing value \(NaN\) at row 2, column 0 \('a'\)"):
        xpml.LinearRegression().fit(holed, [1, 2, 3])


@libraries
@pytest.mark.parametrize("cells", [["1,5", "2"], [datetime.date(2020, 1, 1)] * 2])
def test_a_text_or_date_column_is_named(frame, cells):
    with pytest.raises((ValueError, TypeError), match="Column 'odd' of X"):
        read_table(frame({"a": [1.0, 2.0], "odd": cells}))


@libraries
def test_float32_frames_stay_float32(frame):
    columns = {"a": np.ones(2, np.float32), "b": np.array([True, False])}
    assert read_table(frame(columns)).values.dtype == np.float32


@pytest.mark.parametrize("y", [pl.Series(["b", "a"], dtype=pl.Categorical), pa.array(["b", "a"])])
def test_labels_from_a_column(y):
    assert xpml.LogisticRegression().fit([[0], [1]], y).predict([[-5]]).tolist() == ["b"]


@pytest.mark.parametrize("labels", [[0, 1, 2], [10, 20, 30], [("a", 1), ("a", 2), ("b", 1)]])
def test_columns_with_labels_that_are_not_text_are_matched_too(labels):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), columns=pd.Index(labels))
    y = frame.to_numpy() @ [1, 2, 3]
    model = xpml.LinearRegression().fit(frame, y)
    assert_near(model.predict(frame.iloc[:, ::-1]), y, 1e-12)
    assert not hasattr(model, "feature_names_in_")


CLEAN = "âge,prix,achat\n20,1.5,non\n30,2.5,oui\n40,0.5,non\n50,3.5,oui\n"
READERS = [pd.read_csv, pl.read_csv, pyarrow.csv.read_csv]


def from_csv(read, text):
    frame = nw.from_native(read(io.BytesIO(text.encode())))
    return frame[:, :2].to_native(), frame[:, 2].to_native()


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("header", ["a\u0302ge,prix", " âge , prix", "\ufeffâge,prix"])
def test_headers_match_however_they_are_spelled(read, header):
    X, y = from_csv(read, CLEAN)
    model = xpml.LogisticRegression().fit(X, y)
    respelled, _ = from_csv(read, CLEAN.replace("âge,prix", header))
    assert_near(model.predict_proba(respelled), model.predict_proba(X), 0)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.5", '"2,5"', "'prix'"),
        ("2.5", "", r"row 1, column 1 \('prix'\)"),
        ("2.5", "2.5 €", "'prix' of X has the text '2.5 €' at row 1"),
        ("2.5,oui", "2.5,oui ", "both 'oui' and 'oui '"),
        ("2.5,oui", "2.5,", "missing value|blank label"),
    ],
)
def test_a_messy_cell_is_named(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        xpml.LogisticRegression().fit(*from_csv(read, CLEAN.replace(old, new)))


def test_a_target_column_is_named():
    with pytest.raises(ValueError, match=r"y \(column 'prix'\) has the text '1,5' at row 0"):
        xpml.LinearRegression().fit([[0], [1]], pd.Series(["1,5", "2"], name="prix"))


def test_ids_that_differ_only_in_spaces_are_refused():
    pairs = pd.DataFrame({"user": ["ann", "ann "], "film": ["Up", "Big"]})
    with pytest.raises(ValueError, match="Column 'user' of pairs has both 'ann' and 'ann '"):
        xpml.CollaborativeFilter().fit(pairs, [1, 2])
