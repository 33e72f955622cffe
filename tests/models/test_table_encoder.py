"""What each kind of column becomes, whichever library holds it and however it is spelled."""

import csv
import datetime as dt
import io
import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import OneHotEncoder

import xpml
from tests.backends import assert_close, host
from tests.routes import as_if

START = dt.datetime(2021, 1, 1)


def table(m=400, seed=0):
    rng = np.random.default_rng(seed)

    def with_gaps(cells):
        return [None if rng.random() < 0.1 else cell for cell in cells]

    return {
        "id": [f"c-{i}" for i in range(m)],
        "age": with_gaps(rng.integers(18, 90, m).tolist()),
        "price": rng.normal(50, 10, m).round(3).tolist(),
        "member": with_gaps((rng.random(m) < 0.3).tolist()),
        "city": with_gaps(rng.choice(["Zürich", "New York", "Oslo"], m).tolist()),
        "seen": with_gaps(
            [START + dt.timedelta(minutes=n) for n in rng.integers(1e6, size=m).tolist()]
        ),
        "born": [dt.date(1990, 1, 1) + dt.timedelta(n) for n in rng.integers(4e3, size=m).tolist()],
    }


def records_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def as_csv(columns):
    return io.StringIO(pd.DataFrame(columns).to_csv(index=False))


HOLDERS = {
    "dict": lambda columns: columns,
    "records": records_of,
    "arrays": lambda columns: {name: np.array(cells) for name, cells in columns.items()},
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "categorical": lambda columns: pd.DataFrame(columns).astype({"city": "category"}),
    "pandas on Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars enum": lambda columns: pl.DataFrame(columns).cast({"city": pl.Categorical}),
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "pandas from text": lambda columns: pd.read_csv(as_csv(columns)),
    "polars from text": lambda columns: pl.read_csv(as_csv(columns)),
    "all text": lambda columns: list(csv.DictReader(as_csv(columns))),
    "json": lambda columns: json.loads(json.dumps(records_of(columns), default=str)),
}


def features(encoder, X):
    return dict(zip(encoder.get_feature_names_out(), encoder.transform(X).T.tolist(), strict=True))


def encoded(cells, later=None, **settings):
    encoder = xpml.TableEncoder(**settings).fit({"x": cells})
    return features(encoder, {"x": cells if later is None else later})


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=list(HOLDERS))
def test_the_same_table_gives_the_same_features_from_every_library(holder):
    columns = table()
    reference = xpml.TableEncoder().fit(columns)
    want, encoder = reference.transform(columns), xpml.TableEncoder()
    assert_close(encoder.fit_transform(holder(columns)), want)
    assert list(encoder.kinds_.values()) == ["dropped", *["number"] * 3, "category", "date", "date"]
    assert str(encoder) == str(reference)
    with as_if("long"):
        assert_close(reference.transform(holder(columns)), want)
    for count in (1, 5):  # Few rows go cell by cell, and one has columns that are all null.
        few = {name: cells[:count] for name, cells in columns.items()}
        assert_close(reference.transform(holder(few)), want[:count], atol=1e-12)


def test_numbers_and_levels_are_those_of_pandas_and_scikit_learn():
    frame = pd.DataFrame(table())[["age", "price", "city"]]
    found = features(xpml.TableEncoder().fit(frame), frame)
    assert list(found) == [
        "age",
        "price",
        "age_missing",
        *(f"city_{level}" for level in ("New York", "Oslo", "Zürich", "missing")),
    ]
    levels = OneHotEncoder(sparse_output=False).fit_transform(frame[["city"]])
    want = [frame.age.fillna(frame.age.median()), frame.price, frame.age.isna(), *levels.T]
    assert_close(list(found.values()), np.array(want, float))


def test_it_learns_only_from_the_rows_of_the_fit():
    encoder = xpml.TableEncoder().fit({"n": [1, 2, 9], "c": ["a", "b", "a"]})
    assert features(encoder, {"n": [None, 1000.0], "c": ["z", None]}) == {
        "n": [2, 1000], "c_a": [0, 0], "c_b": [0, 0],
    }  # fmt: skip


def test_rare_and_unseen_levels_share_a_feature():
    cells = ["a"] * 3 + ["b"] * 2 + ["c", "d"]
    assert encoded(cells, ["a", "c", "new", None], min_count=2) == {
        "x_a": [1, 0, 0, 0], "x_b": [0, 0, 0, 0], "x_other": [0, 1, 1, 1],
    }  # fmt: skip
    assert list(encoded(cells, min_count=2, drop_first=True)) == ["x_b", "x_other"]
    assert list(encoded(["a"] * 190 + ["b"] * 5 + [*"ccccd"])) == ["x_a", "x_b", "x_other"]


def test_rare_levels_that_add_up_to_too_few_rows_have_no_feature():
    cells = ["a"] * 3 + ["b"] * 2 + ["c"]
    assert encoded(cells, ["c", "new", None], min_count=2) == {"x_a": [0] * 3, "x_b": [0] * 3}
    assert "1 rare, without a feature" in str(xpml.TableEncoder(min_count=2).fit({"x": cells}))


def test_errors_for_a_record_give_the_right_remedy():
    encoder = xpml.TableEncoder(drop="id").fit({"id": [1, 2], "age": [3, 4], "pet": ["a", "b"]})
    with pytest.raises(ValueError, match=r"'age' seen in fit\.$"):
        encoder.transform({"id": 1, "pet": "a"})
    with pytest.raises(TypeError, match=r"json\.loads"):
        encoder.transform('{"age": 3, "pet": "a"}')


def test_spellings_of_one_level():
    cells = ["Café Noir"] * 2 + [" café  noir\t", "CAFE\u0301\u00a0NOIR", "Ｃafé Noir", "tea", " "]
    assert encoded(cells) == {
        "x_Café Noir": [1, 1, 1, 1, 1, 0, 0], "x_tea": [0] * 5 + [1, 0], "x_missing": [0] * 6 + [1],
    }  # fmt: skip


def test_a_word_for_nothing_is_a_level_that_matches_what_pandas_makes_of_it():
    assert encoded(["NA", "EU", None]) == {
        "x_EU": [0, 1, 0],
        "x_NA": [1, 0, 0],
        "x_missing": [0, 0, 1],
    }
    assert encoded(["brick", None], ["None"])["x_missing"] == [1]
    assert encoded(["brick", "None"], [float("nan")])["x_None"] == [1]
    assert encoded(["1.5", "NA", " ", "?", "2.5"]) == {
        "x": [1.5, 2, 2, 2, 2.5],
        "x_missing": [0, 1, 1, 1, 0],
    }


@pytest.mark.parametrize("later", [7, 7.0, "7", " 7.0", np.int8(7), Decimal(7)], ids=repr)
def test_integers_may_arrive_as_floats_or_text(later):
    assert encoded([7, 10, 2], [later]) == {"x": [7]}
    assert encoded([7, 10, 2], [later], categorical="x") == {"x_2": [0], "x_7": [1], "x_10": [0]}
    assert encoded(["007", "010"], [later]) == {"x_007": [1], "x_010": [0]}


def test_huge_codes_stay_apart():
    for holder in (dict, pd.DataFrame, pl.DataFrame, pa.table):
        encoder = xpml.TableEncoder(["x"]).fit(holder({"x": [2**60, 2**60 + 1]}))
        assert encoder.transform({"x": str(2**60 + 1)}).tolist() == [[0, 1]]


@pytest.mark.parametrize("holder", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_durations_are_in_seconds_and_zoned_times_in_utc(holder):
    zone, hours = dt.timezone(dt.timedelta(hours=2)), range(100)
    instants = [START.replace(tzinfo=zone) + dt.timedelta(hours=h) for h in hours]
    columns = {"took": [dt.timedelta(minutes=h) for h in hours], "at": instants}
    found = features(encoder := xpml.TableEncoder().fit(holder(columns)), holder(columns))
    assert found["took"] == [60 * h for h in hours]
    assert_close(found["at_day_sin"], np.sin(2 * np.pi * (np.arange(100) - 2) / 24), atol=1e-9)
    later = {"took": 60, "at": "2020-12-31T23:00:00Z"}
    assert_close(encoder.transform(later)[0], np.array(list(found.values()))[:, 1], atol=1e-12)
    with pytest.raises(ValueError, match=r"'at'.*a time with a zone"):
        encoder.transform(later | {"at": "2020-12-31 23:00"})


@pytest.mark.parametrize(
    ("step", "count", "cycles"),
    [
        ("h", 20, set()),
        ("h", 72, {"day"}),
        ("D", 60, {"week"}),
        ("D", 365, {"week", "year"}),
        ("7h", 2000, {"day", "week", "year"}),
        ("MS", 36, {"year"}),
        ("YS", 30, set()),
    ],
)
def test_a_date_has_the_cycles_that_it_spans_and_resolves(step, count, cycles):
    times = pd.Series(pd.date_range(START, periods=count, freq=step))
    found = encoded(times)
    assert_close(found.pop("x_days"), (times - START) / pd.Timedelta(days=1), atol=1e-9)
    assert {name.split("_")[1] for name in found} == cycles


def test_the_weekly_waves_tell_all_days_apart_without_depending_on_each_other():
    for step in "DB":
        days = pd.Series(pd.date_range(START, periods=200, freq=step))
        Z, y = xpml.TableEncoder().fit_transform({"x": days}), days.dt.day_of_week**2
        model = xpml.LinearRegression().fit(Z, y)
        assert (model.rank_, model.score(Z, y)) == (Z.shape[1], pytest.approx(1))


def test_summer_time_is_no_daily_cycle():
    midnights = pd.Series(pd.date_range(START, periods=400, tz="Europe/Oslo"))
    assert not [name for name in encoded(midnights) if "_day_" in name]


@pytest.mark.parametrize(
    "cells",
    [
        ["1,234", "999"], ["$5", "$7"], ["12,5", "3,0"], ["5%", "7%"], ["1 234", "5"], ["(5)", "3"],
        ["1.234,50 €", "3,00 €"], ["−5", "3"], ["03/04/2021", "05/06/2021"], ["3.4.2021 9:30"],
        ["4 Mar 2021"], ["March 4, 2021"], ["2021/03/04"], ["2021-03-04", "04-03-2021"],
        ["0 days 00:05:00"], ["9:30 PM"], ["1.5", "2.5", "unknown", "4"], ["1", "2", "inf"],
        ["2021-03-04", "2021-03-05", "soon"], ["2021-03-04 10:00", "2021-03-04 10:00Z"],
        ["$5k"], ["Wed Jan 01 07:00:00 2020"], ["2021-03-04", "2021-03-05", "00000000"],
        [*(f"{n} km" for n in range(15)), "far"], [*map(str, list(range(20)) * 50), *"abcd"],
        [f"{n} kg" for n in range(30)], [*map(str, range(30)), "-"], [1.0, float("inf")],
    ],
    ids=lambda cells: str(cells[-1]),
)  # fmt: skip
def test_what_could_be_misread_is_an_error_that_names_the_column(cells):
    with pytest.raises(ValueError, match="Column 'x' of X: "):
        encoded(cells)
    assert len(encoded(cells, categorical=["x"], min_count=1)) == len(set(cells))


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3+"],
        ["01234", "90210"],
        ["10-20", "20-30"],
        ["36 months", "60 months"],
        ["1Fam", "2fmCon"],
        ["May", "June"],
    ],
    ids=str,
)
def test_codes_and_grades_are_categories(cells):
    assert sorted(encoded(cells)) == sorted(f"x_{cell}" for cell in cells)


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize(
    ("name", "cell", "error"),
    [
        ("age", "old", ValueError),
        ("age", "1,234", ValueError),
        ("age", float("inf"), ValueError),
        ("age", START, ValueError),
        ("seen", 1.6e12, ValueError),
        ("seen", "03/04/2021", ValueError),
        ("seen", "10:30", ValueError),
        ("city", True, ValueError),
        ("city", ["Oslo"], TypeError),
        ("price", {"net": 3}, TypeError),
    ],
)
def test_a_cell_of_another_kind_is_named(name, cell, error, count):
    encoder, record = xpml.TableEncoder().fit(table()), records_of(table())[0]
    with pytest.raises(error, match=f"Column '{name}' of X: "):
        encoder.transform([record | {name: cell}] * count)


def test_columns_are_matched_by_name_and_dropped_ones_may_be_absent():
    columns = table()
    encoder = xpml.TableEncoder(drop=["Born"]).fit(columns)
    want = encoder.transform(columns)
    other = {
        name.upper(): columns[name] for name in reversed(columns) if name not in ("id", "born")
    }
    assert_close(encoder.transform(pd.DataFrame(other).assign(extra=1)), want)
    assert_close(encoder.transform(records_of(other)[3] | {"tags": [1]}), want[3:4], atol=1e-12)
    with pytest.raises(ValueError, match=r"lacks the column.*'age'"):
        encoder.transform({name: cells[0] for name, cells in columns.items() if name != "age"})
    with pytest.raises(ValueError, match="drop names the column 'nope'"):
        xpml.TableEncoder(drop=["nope"]).fit(columns)


def test_empty_constant_and_index_columns():
    frame = pd.DataFrame({"none": [None] * 3, "same": 4, "word": "a", "n": [1, 2, 3]})
    for read in (pd.read_csv, pl.read_csv):
        encoder = xpml.TableEncoder().fit(read(io.StringIO(frame.to_csv())))
        assert features(encoder, frame) == {"same": [4] * 3, "n": [1, 2, 3], "word_a": [1] * 3}
    with pytest.raises(ValueError, match=r"No column of X makes a feature.*'none': 'empty'"):
        xpml.TableEncoder().fit(frame[["none"]])


def test_names_are_distinct_and_print_as_text():
    columns = {
        "a": ["b", "missing", None],
        "a_b": [1, 2, 3],
        "a_b_2": [1, 2, 3],
        "\x1b[2J": ["\x07"] * 3,
    }
    encoder = xpml.TableEncoder().fit(columns).set_output(transform="polars")
    assert encoder.transform(columns).columns[:5] == [
        "a_b",
        "a_b_2",
        "a_b_3",
        "a_missing",
        "a_missing_2",
    ]
    assert str(encoder).replace("\n", "").isprintable()


def test_the_printed_form():
    assert str(xpml.TableEncoder(drop="born").fit(table())).splitlines() == [
        "TableEncoder(drop='born'): 7 columns to 25 features",
        "  id      dropped   nearly all distinct",
        f"  age     number    gaps marked, and filled with {pd.Series(table()['age']).median():g}",
        "  price   number",
        "  member  number    gaps marked, and filled with 0",
        "  city    category  'New York', 'Oslo', 'Zürich', missing",
        "  seen    date      a trend in days; cycles: yearly, weekly, daily; gaps marked",
        "  born    dropped   named in drop",
    ]


@given(
    st.lists(
        st.tuples(
            st.sampled_from([*"abc", None]), st.none() | st.integers(0, 9), st.integers(0, 3)
        ),
        min_size=1,
    )
)
def test_a_weight_is_that_many_rows(rows):
    rows = [("a", 1, 1), *rows]
    weighted = xpml.TableEncoder(min_count=2).fit(
        [row[:2] for row in rows], None, [row[2] for row in rows]
    )
    repeated = xpml.TableEncoder(min_count=2).fit([row[:2] for row in rows for _ in range(row[2])])
    assert features(weighted, [["b", None]]) == features(repeated, [["b", None]])


def test_sparse_and_dense_results_agree():
    rng = np.random.default_rng(0)
    columns = {"n": rng.normal(size=30_000), "c": rng.integers(2000, size=30_000)}
    encoder = xpml.TableEncoder(["c"], drop_first=True, dtype="float32")
    Z = encoder.fit_transform(columns)
    assert (scipy.sparse.issparse(Z), Z.dtype, Z.has_canonical_format) == (True, np.float32, True)
    for count in (3, 100):
        few = {name: cells[:count] for name, cells in columns.items()}
        assert_close(
            encoder.set_params(sparse="auto").transform(few).toarray(), Z[:count].toarray()
        )
        assert_close(encoder.set_params(sparse=False).transform(few), Z[:count].toarray())


def test_an_array_is_answered_in_its_own_type(xp):
    X = xp([[1.0, 5], [np.nan, 6], [3, 5]])
    Z = xpml.TableEncoder(categorical=[1]).fit_transform(X)
    assert xp.holds(Z)
    assert host(Z).dtype == xp.width
    assert host(Z).tolist() == [[1, 0, 1, 0], [2, 1, 0, 1], [3, 0, 1, 0]]


def test_files_pickles_and_a_failed_fit():
    frame = pd.DataFrame(table())
    encoder = xpml.TableEncoder(categorical={"member"}, drop=frame.columns[:1]).fit(frame)
    want = encoder.transform(frame)
    with pytest.raises(ValueError, match="'price'"):
        encoder.fit(frame.assign(price="$5"))
    encoder.save(stream := io.BytesIO())
    for copy in (encoder, xpml.load(stream), pickle.loads(pickle.dumps(encoder))):
        assert_close(copy.transform(frame), want)
        assert copy.kinds_["member"] == "category"


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([1, 2, 10]),
        pl.Series(["1", "2", "10"], dtype=pl.Enum(["2", "1", "10"])),
        pa.array([1, 2, 10]).dictionary_encode(),
    ],
    ids=["pandas", "polars", "arrow"],
)
def test_a_categorical_type_is_a_category_whatever_it_holds(column):
    assert encoded(column) == {"x_1": [1, 0, 0], "x_2": [0, 1, 0], "x_10": [0, 0, 1]}


def test_other_spellings_of_numbers_and_times():
    assert encoded(["1.5", "07"]) == {"x": [1.5, 7]}
    assert encoded([7, "7.0", "8"], categorical="x") == {"x_7": [1, 1, 0], "x_8": [0, 0, 1]}
    assert encoded(pd.period_range("2021-01", periods=3, freq="M")) == {"x_days": [0, 31, 59]}
    assert encoded(["06:00", dt.time(18)]) == {"x_days": [0.25, 0.75]}
    assert encoded(["20210101T060000Z"], ["2021-01-02T02:00+02:00"]) == {"x_days": [1]}
    found = encoded(
        ["2021-01-01T00:00:00", "9999-12-31"], [START, dt.datetime.max], categorical="x"
    )
    assert list(found.values()) == [[1, 0], [0, 0]]


def test_a_rare_level_is_not_taken_for_a_common_one():
    for common, rare in (None, "None"), ("1.1", "1.10"):
        found = encoded([common] * 3 + [rare, "tea"], categorical="x", min_count=2)
        assert found["x_other"] == [0, 0, 0, 1, 1]
        assert list(encoded([common] * 3 + [rare], categorical="x", min_count=2).values()) == [
            [1, 1, 1, 0]
        ]


def test_rows_without_weight_are_still_transformed():
    Z = xpml.TableEncoder().fit_transform({"a": ["1", "2", "100"]}, sample_weight=[1, 1, 0])
    assert Z.tolist() == [[1], [2], [100]]


def test_named_tuples_and_record_arrays_go_by_name_and_slips_are_refused():
    frame = pd.DataFrame({"age": [1, 2], "size": [10, 20]})
    encoder, turned = xpml.TableEncoder().fit(frame), frame[["size", "age"]]
    for X in list(turned.itertuples()), turned.to_records():
        assert_close(encoder.transform(X), frame)
    with pytest.raises(ValueError, match="'agee', but lacks 'age'"):
        encoder.transform([{"age": 1, "size": 1}, {"agee": 2, "size": 1}])


@pytest.mark.parametrize(
    "gap", [lambda: float("nan"), lambda: np.float32("nan"), lambda: np.datetime64("NaT", "s")]
)
def test_gaps_that_are_each_their_own_object_make_no_id(gap):
    gaps = [gap() for _ in range(190)]
    encoder = xpml.TableEncoder().fit({"c": gaps + ["a"] * 5 + ["b"] * 5})
    assert encoder.get_feature_names_out().tolist() == ["c_a", "c_b", "c_missing"]


def test_a_rare_truth_value_among_the_fits_words_is_a_rare_level():
    Z = xpml.TableEncoder().fit_transform({"c": ["yes"] * 50 + ["no"] * 50 + [True]})
    assert Z[[0, 50, 100]].tolist() == [[0, 1], [1, 0], [0, 0]]
