"""A raw table's columns, from any library, in the few shapes that the encoder works on."""

import difflib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from xpml.backend import HOST, Array, is_array, move
from xpml.data.arrays import Names, as_array, require_matrix
from xpml.data.encoding.text import MICROSECONDS_A_DAY, Form
from xpml.data.headers import column_positions
from xpml.data.native import as_frame, native_columns
from xpml.data.records import PlainFrame, is_plain_table, plain_names

_PLAIN_NUMBERS = {float, int, bool}


class Quantities(NamedTuple):
    """A column whose type says what it holds, as `read_cell` would give it. A gap is NaN."""

    form: Form
    values: Array


class Distinct(NamedTuple):
    """A column as its different cells, and each row's place among those."""

    cells: list[Any]
    places: Array

    def mapped(self, function: Callable[[Any], Any], dtype: Any) -> Array:
        """`function` of each row's cell."""
        return np.array(list(map(function, self.cells)), dtype).take(self.places)


class RawTable:
    """X, in whatever form it came. A matrix has no `names`."""

    def __init__(self, X: Any, expected: Names = None) -> None:
        if isinstance(X, list | tuple) and X and hasattr(X[0], "_asdict"):
            X = [row._asdict() for row in X]
        elif isinstance(X, np.ndarray) and X.dtype.names:
            X = {name: X[name] for name in X.dtype.names}
        elif isinstance(X, str | bytes):
            raise TypeError("X is text: parse it with json.loads, or read its file into a frame.")
        elif isinstance(X, list | tuple) and not X:
            raise ValueError("X has no rows, but needs at least 1.")
        if expected and isinstance(X, list | tuple) and is_plain_table(X):
            _refuse_misspelt_keys(X, expected)
        self._frame, self.names = as_frame(X, "X", expected or ()), None
        if self._frame is not None:
            self.names = self._frame.columns
        elif hasattr(X, "to_dict") and hasattr(X, "index"):
            raise ValueError("X is a series: pass X.to_dict() for a row, or X.to_frame().")
        else:
            self._matrix = move(as_array(X, "X"), HOST)
        require_matrix(table := self._matrix if self._frame is None else self._frame, "X")
        self.n_rows, self.width = table.shape

    def columns(self) -> list[Any]:
        """Each as it is stored."""
        return list(self._matrix.T) if self._frame is None else native_columns(self._frame)

    def rows(self) -> list[Any]:
        """As Python values, for a short table."""
        if self._frame is None:
            return list(self._matrix)
        if isinstance(self._frame, PlainFrame):
            columns = (
                one.tolist() if is_array(one) and one.dtype.kind not in "mM" else one
                for one in self.columns()
            )
            return list(zip(*columns, strict=True))
        if self._frame.implementation.is_pandas():  # Far quicker than asking column by column.
            return self._frame.to_native().to_numpy(dtype=object).tolist()
        return self._frame.rows()

    def places(self, expected: Names, used: list[int]) -> list[int] | None:
        """Where each `used` one of the fit's columns is, by name; `None` to go by position."""
        if self.names is None or expected is None:
            return None
        given, wanted = [str(name) for name in self.names], [expected[j] for j in used]
        is_numbered = given == [str(j) for j in range(self.width)]
        if given == expected or (is_numbered and not set(wanted) <= set(given)):
            return None
        order = column_positions(given, wanted, "X", known=expected) or range(len(wanted))
        place_of = dict(zip(used, order, strict=True))
        return [place_of.get(j, 0) for j in range(len(expected))]  # Any will do for a dropped one.


def _refuse_misspelt_keys(records: Any, expected: Sequence[str]) -> None:
    """A key that only some records have is a gap in the others, which could hide a slip."""
    keys = plain_names(records)
    known = [key for key in keys if key in expected]
    for key in (key for key in keys if isinstance(key, str) and key not in expected):
        for meant in difflib.get_close_matches(key, known, cutoff=0.8):
            if any(key in record and meant not in record for record in records):
                raise ValueError(f"A record of X has the key {key!r:.80}, but lacks {meant!r:.80}.")


def is_categorical(column: Any) -> bool:
    """Whether a column's own type says that it holds categories."""
    kind = column.dtype if hasattr(column, "dtype") else getattr(column, "type", None)
    name = type(getattr(kind, "pyarrow_dtype", kind)).__name__
    return name.startswith(("Categorical", "Enum", "Dictionary"))


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Put a column's name into any complaint about its cells."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise complaint(name, error) from None


def complaint(name: str, error: Exception) -> Exception:
    cause = str(error).rstrip(".")
    if "unhashable" in cause:
        cause = f"a cell's argument must be a string, a number or a date, not {cause.split()[-1]}"
    if isinstance(error, TypeError):
        return TypeError(f"Column {name!r:.80} of X: {cause}. Convert it, or name it in drop.")
    return ValueError(f"Column {name!r:.80} of X: {cause}.")


def quantities(column: Any) -> Quantities | None:
    """The column, if its type is that of numbers, durations or dates."""
    if isinstance(column, list | tuple | range):
        if not set(map(type, column)) <= _PLAIN_NUMBERS:
            return None
        column = np.array(column)
    if is_array(column):
        return _from_array(move(as_array(column, "X"), HOST))
    import narwhals as nw

    series = nw.from_native(column, pass_through=True, allow_series=True)
    if not isinstance(series, nw.Series):
        return None
    kind = series.dtype
    if kind.is_nested():
        raise TypeError(f"its cells are of type {kind}, but each must be one value")
    if kind.is_float() or kind.is_integer() or kind == nw.Boolean:
        return Quantities(Form.NUMBER, np.asarray(series.cast(nw.Float64).to_numpy(), np.float64))
    if kind == nw.Datetime and getattr(kind, "time_zone", None):
        in_utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        found = _from_array(in_utc.to_numpy())
        return found and found._replace(form=Form.ZONED_DATE)
    return _from_array(series.to_numpy()) if kind in (nw.Datetime, nw.Date, nw.Duration) else None


def _from_array(values: Array) -> Quantities | None:
    if (kind := values.dtype.kind) in "biuf":
        return Quantities(Form.NUMBER, values.astype(np.float64, copy=False))
    if kind not in "mM":
        return None
    ticks = values.astype(f"{kind}8[us]").view(np.int64)
    form, unit = (Form.DATE, MICROSECONDS_A_DAY) if kind == "M" else (Form.DURATION, 1e6)
    return Quantities(form, np.where(np.isnat(values), np.nan, ticks / unit))


def distinct(column: Any) -> Distinct:
    """By the column's own library, which makes no Python object for each row."""
    pandas, polars, arrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    if pandas and isinstance(column, pandas.Series | pandas.Categorical | pandas.Index):
        places, cells = pandas.factorize(column)
        return Distinct([*cells.tolist(), None], places)  # A gap's place is −1.
    if polars and isinstance(column, polars.Series):
        if column.dtype.base_type() not in (polars.String, polars.Categorical, polars.Enum):
            return distinct(column.to_list())
        cells = (column := column.cast(polars.String)).unique().drop_nulls()
        places = column.cast(polars.Enum(cells)).to_physical().cast(polars.Int32).fill_null(-1)
        return Distinct([*cells.to_list(), None], places.to_numpy())
    if arrow and isinstance(column, arrow.Array | arrow.ChunkedArray):
        if arrow.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        coded = arrow.chunked_array(column if hasattr(column, "chunks") else [column])
        coded = coded.dictionary_encode().combine_chunks()
        places = coded.indices.fill_null(-1).to_numpy()
        return Distinct([*coded.dictionary.to_pylist(), None], places)
    if not isinstance(column, list | tuple):
        column = move(as_array(column, "X"), HOST)
        column = list(column) if column.dtype.kind in "mM" else column.tolist()
    # No NaN equals another, so each is a key of its own. They all go to a last, empty cell.
    cells = [cell for cell in dict.fromkeys(column) if not _is_nan(cell)]
    place_of = {cell: place for place, cell in enumerate(cells)}
    places = np.fromiter(map(place_of.get, column, repeat(-1)), np.intp, len(column))
    return Distinct([*cells, None], places)


def _is_nan(cell: Any) -> bool:
    return isinstance(cell, float | np.generic) and bool(cell != cell)


def totals(found: Distinct, weight: Array | None) -> Array:
    """The weight of the rows that have each of the cells."""
    # Counted from −1, which is the last cell.
    counts = np.bincount(found.places + 1, weight, len(found.cells) + 1)
    counts[-1] += counts[0]
    return counts[1:]
