"""Reading X, with its column names when it is a pandas, Polars or Arrow frame."""

import sys
from typing import Any

import numpy as np

from xpml.backend import Array, is_array, namespace_of
from xpml.backend.sparse import SparseMatrix
from xpml.data import chunks
from xpml.data.arrays import Names, Table, as_numbers, require_matrix
from xpml.data.labels import plain_text


def read_table(
    X: Any, name: str = "X", expected: Names = None, *, sparse: bool = False, lazy: bool = False
) -> Table:
    """X as a matrix of numbers. A frame's columns are picked by name if some are `expected`.

    `sparse` and `lazy` allow sparse matrices and Dask arrays.
    """
    if type(X) is np.ndarray:
        table = Table(as_numbers(X, name))
    elif sparse and hasattr(type(X), "nnz"):
        table = Table(_read_sparse(X, name))
    elif lazy and chunks.is_chunked(X):
        table = Table(_read_chunked(X, name))
    elif (frame := as_frame(X)) is not None:
        table = _read_frame(frame, name, expected)
    else:
        table = Table(as_numbers(X, name))
    require_matrix(table.values, name)
    return table


def _read_chunked(X: Array, name: str) -> Array:
    """A Dask array whose chunks are plain arrays of whole rows."""
    require_matrix(X, name)
    example = chunks.example(X)
    if X.dtype.kind not in "biuf":
        raise TypeError(f"{name} has dtype {X.dtype}: convert it to real numbers first.")
    if isinstance(example, np.ma.MaskedArray) or not is_array(example):
        raise TypeError(
            f"{name} is a Dask array of {type(example).__name__}: make its chunks NumPy or CuPy."
        )
    return chunks.by_rows(X if X.shape[1] > 0 else chunks.measured(X))


def _read_sparse(X: Any, name: str) -> SparseMatrix:
    """A SciPy or CuPy matrix. It is copied only if it is not CSR with sorted, distinct columns."""
    require_matrix(X, name)
    if not hasattr(X, "tocsr"):
        raise TypeError(f"{name} is a sparse {type(X).__name__}: pass SciPy's or CuPy's CSR.")
    rows = X.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy() if rows is X else rows
        rows.sum_duplicates()
    values = as_numbers(rows.data[: rows.nnz], name)
    xp = namespace_of(values)
    return SparseMatrix(xp, values, rows.indices[: rows.nnz], rows.indptr, X.shape[1])


def as_frame(data: Any) -> Any:
    """`data` as a narwhals frame, or `None` if it is not a frame."""
    if isinstance(data, np.ndarray | list | tuple) or is_array(data):
        return None
    import narwhals as nw

    if (arrow := sys.modules.get("pyarrow")) and isinstance(data, arrow.RecordBatch):
        data = arrow.table(data)  # narwhals does not know batches, and the names would be lost.
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            "A lazy frame has no rows to read yet: collect it, or for Dask pass .to_dask_array()."
        )
    return frame if isinstance(frame, nw.DataFrame) else None


def names_array(names: Names) -> Array:
    """Column names in the form that scikit-learn exposes them."""
    return np.asarray(names, dtype=object)


def _read_frame(frame: Any, name: str, expected: Names) -> Table:
    import narwhals as nw

    names = frame.columns
    texts = [str(column) for column in names]
    if expected is not None and texts != list(expected):
        # A frame made from an array has its positions for labels, and says nothing by them.
        is_unlabelled = [str(j) for j in range(len(texts))] in (texts, list(expected))
        if not is_unlabelled or set(texts) == set(expected):
            frame = frame[:, _positions(texts, expected, name)]
            names = frame.columns
    if 0 in frame.shape:
        return Table(np.empty(frame.shape), names)

    if frame.implementation.is_pandas():  # Asking pandas itself takes a tenth of the time.
        kinds = set((native := frame.to_native()).dtypes.array)
        if len(kinds) == 1 and isinstance(kind := kinds.pop(), np.dtype) and kind.kind in "biuf":
            return Table(native.to_numpy(), names)
    schema = frame.schema
    dtypes = set(schema.values())
    if len(dtypes) == 1 and all(dtype.is_float() or dtype.is_integer() for dtype in dtypes):
        return Table(as_numbers(frame.to_numpy(), name, names), names)  # Often without a copy.
    is_single = nw.Float32() in dtypes and dtypes <= {nw.Float32(), nw.Boolean()}
    values = np.empty(frame.shape, np.float32 if is_single else np.float64, order="F")
    for j, (column, dtype) in enumerate(schema.items()):
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown, nw.String)):
            raise ValueError(
                f"Column {column!r} of {name} has type {dtype}: encode it as numbers or drop it."
            )
        cells = frame.get_column(column).to_numpy()
        values[:, j] = as_numbers(cells, f"Column {column!r} of {name}")
    return Table(values, names)


def _positions(names: list[str], expected: Any, name: str) -> list[int]:
    position = {column: j for j, column in enumerate(names)}
    if absent := set(expected) - position.keys():
        # Files differ in stray spaces, and in how they spell an accent.
        spare = {
            plain_text(column): position[column]
            for column in sorted(position.keys() - set(expected))
        }
        position |= {
            column: spare.pop(key) for column in absent if (key := plain_text(column)) in spare
        }
    if missing := [column for column in expected if column not in position]:
        unseen = sorted(position.keys() - set(expected))
        instead = f" It has {_some(unseen)} instead." if unseen else ""
        raise ValueError(f"{name} lacks the column(s) {_some(missing)} seen in fit.{instead}")
    return [position[column] for column in expected]


def _some(columns: list[str]) -> str:
    return ", ".join(map(repr, columns[:5])) + (", ..." if len(columns) > 5 else "")
