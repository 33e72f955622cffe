"""What differs between pandas, Polars and Arrow: names, stored indexes and the way to NumPy."""

import re
import sys
from collections import Counter
from collections.abc import Container
from typing import Any

import numpy as np

from xpml.backend import Array, is_array
from xpml.data.records import PlainFrame, is_plain_table, plain_names

# What an unnamed pandas index is called in Arrow and Parquet, and by whatever reads those.
_INDEX_NAME = re.compile(r"__index_level_\d+__")


def _all_names(data: Any) -> list[Any] | None:
    if is_plain_table(data):
        return plain_names(data)
    kind = type(data)  # A pandas frame itself would answer with any column of such a name.
    if hasattr(kind, "column_names"):
        return data.column_names
    if not (hasattr(kind, "columns") and hasattr(kind, "shape")):
        return None
    return names if isinstance(names := data.columns, list) else names.tolist()


def stored_index(data: Any) -> list[str]:
    """The columns of a frame that only hold the index that it had in pandas."""
    names = None if is_plain_table(data) else _all_names(data)
    return _index_among(names, data) if names else []


def _index_among(names: list[Any], data: Any) -> list[str]:
    metadata = data.schema.pandas_metadata if _is_arrow_frame(data) else None
    declared = metadata["index_columns"] if metadata else []
    return [n for n in names if type(n) is str and (n in declared or _INDEX_NAME.fullmatch(n))]


def _is_arrow_frame(data: Any) -> bool:
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(data, arrow.Table | arrow.RecordBatch)


def column_names(data: Any) -> list[Any] | None:
    """The labels of a frame's columns of data, or `None` if it is not a frame."""
    if type(data) is np.ndarray or (names := _all_names(data)) is None:
        return None
    index = _index_among(names, data)
    return [name for name in names if name not in index] if index else names


def as_frame(data: Any, name: str, wanted: Container[str] = ()) -> Any:
    """`data` as a narwhals frame or a `PlainFrame`, or `None`. A stored index stays if `wanted`."""
    is_plain = is_plain_table(data)
    if not is_plain and (isinstance(data, np.ndarray | list | tuple) or is_array(data)):
        return None
    texts = [str(column) for column in _all_names(data) or ()]
    if len(set(texts)) < len(texts):
        [(twin, count)] = Counter(texts).most_common(1)
        raise ValueError(
            f"{name} has {count} columns called {twin!r:.80}, and columns are matched by name: "
            "rename them, or drop the copies."
        )
    if is_plain:
        return PlainFrame.of(data, name)
    import narwhals as nw

    if _is_arrow_frame(data):
        data = sys.modules["pyarrow"].table(data)  # narwhals does not know batches.
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            f"{name} is a lazy frame, with no rows to read yet: collect it, or for Dask pass "
            ".to_dask_array()."
        )
    if not isinstance(frame, nw.DataFrame):
        return None
    index = [column for column in _index_among(texts, data) if column not in wanted]
    return frame.drop(index) if index else frame


def native_columns(frame: Any) -> list[Any]:
    """The columns of a result of `as_frame`, each in its own library's type."""
    native = frame.to_native()
    if isinstance(frame, PlainFrame) or frame.implementation.is_pandas():
        return [column for _, column in native.items()]
    return [column.to_native() for column in frame.iter_columns()]


def cells(data: Any, name: str) -> Array:
    """A column or a frame as a NumPy array, with each text at its own length."""
    if stored_index(data):
        data = as_frame(data, name).to_native()
    polars = sys.modules.get("polars")
    if polars is None or not isinstance(data, polars.Series | polars.DataFrame):
        return np.asarray(data)
    is_column = isinstance(data, polars.Series)
    dtypes = {data.dtype} if is_column else set(data.dtypes)
    if any("Int128" in str(dtype) for dtype in dtypes):  # NumPy has no such type.
        return np.array(data.to_list() if is_column else data.rows(), dtype=object)
    return data.to_numpy()  # `np.asarray` would pad every string to the longest.
