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


@libraries
@pytest.mark.parametrize("header", [str.upper, str.title, lambda text: text.replace(" ", "  ")])
def test_a_header_matches_in_any_letter_case(frame, header):
    X = np.random.default_rng(0).normal(size=(9, 4))
    columns, y = dict(zip(NAMES, X.T.copy(), strict=True)), X @ [1, 2, 3, 4]
    model = xpml.LinearRegression().fit(frame(columns), y)
    respelled = frame({header(name): columns[name] for name in reversed(NAMES)})
    assert_near(model.predict(respelled), y, 1e-12)


@pytest.mark.parametrize(
    ("fitted", "given"),
    [(["ab", "c"], ["AB", "Ab", "c"]), (["ab", "c"], ["ab ", " ab", "c"]), (["ab", "Ab"], ["AB"])],
)
def test_a_header_that_could_mean_two_columns_matches_neither(fitted, given):
    with pytest.raises(ValueError, match=r"lacks the column\(s\) 'ab'.* instead"):
        read_table(pd.DataFrame(np.eye(len(given)), columns=given), expected=fitted)


def test_the_nearest_spelling_of_a_header_wins():
    frame = pd.DataFrame({"T ": [1], "t ": [2]})
    assert read_table(frame, expected=["t", "T"]).values.tolist() == [[2, 1]]


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame(np.eye(2), columns=["1", "1"]),
        pd.DataFrame(np.eye(2), columns=[1, "1"]),
        pa.table([[1, 2], [3, 4]], names=["1", "1"]),
    ],
)
def test_a_repeated_header_is_named(X):
    with pytest.raises(ValueError, match=r"X has 2 columns called '1'.*rename"):
        xpml.PCA().fit(X)
    with pytest.raises(ValueError, match="pairs has 2 columns called '1'"):
        xpml.CollaborativeFilter().fit(X, [1, 2])


def test_integers_that_numpy_lacks():
    big = pl.Series([2**100, 0, 2**101], dtype=pl.Int128)
    assert read_table(big.to_frame()).values.tolist() == [[2.0**100], [0], [2.0**101]]
    mixed = pl.DataFrame({"big": big, "small": [1, 2, 3]})
    assert read_table(mixed).values[:, 0].tolist() == big.to_list()
    assert xpml.metrics.rmse(big, big.to_list()) == xpml.metrics.rmse(mixed, mixed) == 0
    assert xpml.LogisticRegression().fit(np.eye(3), big).classes_.tolist() == sorted(big)
    assert xpml.CollaborativeFilter(1).fit(mixed, [1, 2, 3]).users_.tolist() == sorted(big)
    with pytest.raises(ValueError, match="too large for a float at row 1, column 0"):
        read_table([[1], [10**400]])


def stored(frame, how):
    table = pa.Table.from_pandas(frame)
    return {"table": table, "batch": table.to_batches()[0], "polars": pl.from_arrow(table)}[how]


@pytest.mark.parametrize(
    ("how", "index_name"), [("table", None), ("table", "id"), ("batch", "id"), ("polars", None)]
)
def test_a_stored_index_is_no_data(how, index_name):
    homes = pd.DataFrame(
        {"rooms": [1, 2, 3, 5], "floor": [0, 4, 1, 1], "price": [2, 8, 7, 11]},
        pd.Index([30, 10, 40, 20], name=index_name),
    )
    X, y = stored(homes[["rooms", "floor"]], how), stored(homes[["price"]], how)
    model = xpml.LinearRegression().fit(X, y)
    assert model.feature_names_in_.tolist() == ["rooms", "floor"]
    assert_near(model.coef_, np.array([[2.0, 1.0]]), 1e-12)
    assert xpml.CollaborativeFilter(1).fit(X, y).users_.tolist() == [1, 2, 3, 5]
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        model.fit(X, homes["price"].sort_index())


def test_a_feature_that_became_the_stored_index_is_found():
    frame = pd.DataFrame({"a": [5, 1, 2], "b": [3, 4, 9]})
    table = pa.Table.from_pandas(frame.set_index("a"))
    assert read_table(table, expected=["a", "b"]).values.tolist() == frame.to_numpy().tolist()


@pytest.mark.parametrize("read", READERS)
def test_the_row_numbers_of_a_csv_file_are_doubted(read):
    text = pd.DataFrame({"a": [5, 1, 2]}).to_csv()
    with pytest.warns(UserWarning, match="first column of X has no header"):
        xpml.PCA().fit(read(io.BytesIO(text.encode())))
