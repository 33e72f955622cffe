"""Reading X, with its column names when it is a pandas, Polars or Arrow frame."""

from typing import Any

import numpy as np

from xpml.backend import HOST, Array, is_array, namespace_of
from xpml.backend.csr import CsrMatrix
from xpml.backend.sparse import SparseMatrix
from xpml.data import chunks
from xpml.data.arrays import ENCODER_HINT, Names, Table, as_numbers, require_matrix
from xpml.data.headers import column_positions
from xpml.data.native import as_frame
from xpml.data.records import PlainFrame


def read_table(
    X: Any, name: str = "X", expected: Names = None, *, sparse: bool = False, lazy: bool = False
) -> Table:
    """X as a matrix of numbers. A frame's columns are picked by name if some are `expected`.

    `sparse` and `lazy` allow sparse matrices and Dask arrays.
    """
    if type(X) is np.ndarray:
        table = Table(as_numbers(X, name))
    elif isinstance(X, Table):  # From the step before, in a pipeline.
        table = X
    elif sparse and hasattr(type(X), "nnz"):
        table = Table(_read_sparse(X, name))
    elif lazy and chunks.is_chunked(X):
        table = Table(_read_chunked(X, name))
    elif (frame := as_frame(X, name, expected or ())) is not None:
        table = _read_frame(frame, name, expected)
    else:
        table = Table(as_numbers(X, name))
    require_matrix(table.values, name)
    return table


def is_sparse(X: Any) -> bool:
    """Whether `read_table` would give a sparse matrix."""
    return isinstance(X.values, SparseMatrix) if isinstance(X, Table) else hasattr(type(X), "nnz")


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


def _read_sparse(X: Any, name: str) -> CsrMatrix:
    """A SciPy or CuPy matrix. It is copied only if it is not CSR with sorted, distinct columns."""
    require_matrix(X, name)
    if not hasattr(X, "tocsr"):
        raise TypeError(f"{name} is a sparse {type(X).__name__}: pass SciPy's or CuPy's CSR.")
    stored = getattr(X, "data", None)  # Not an array in SciPy's dictionary format.
    with (xp := namespace_of(stored) if is_array(stored) else HOST).active():
        rows = X.tocsr()
        if not rows.has_canonical_format:
            rows = rows.copy() if rows is X else rows
            rows.sum_duplicates()
    values = as_numbers(rows.data[: rows.nnz], name)
    return CsrMatrix(xp, values, rows.indices[: rows.nnz], rows.indptr, X.shape[1])


def names_array(names: Names) -> Array:
    """Column names in the form that scikit-learn exposes them."""
    return np.asarray(names, dtype=object)


def _read_frame(frame: Any, name: str, expected: Names) -> Table:
    import narwhals as nw

    names = frame.columns
    if (order := column_positions(names, expected, name)) is not None:
        frame = frame[:, order]
        names = frame.columns
    if 0 in frame.shape:
        return Table(np.empty(frame.shape), names)
    if isinstance(frame, PlainFrame):
        return Table(as_numbers(frame.to_native(), name, names), names)

    if frame.implementation.is_pandas():  # Asking pandas itself takes a tenth of the time.
        kinds = set((native := frame.to_native()).dtypes.array)
        if len(kinds) == 1 and isinstance(kind := kinds.pop(), np.dtype) and kind.kind in "biuf":
            return Table(native.to_numpy(), names)
    schema = frame.schema
    dtypes = set(schema.values())
    is_plain = all(dtype.is_float() or dtype.is_integer() for dtype in dtypes)
    if len(dtypes) == 1 and is_plain and not dtypes & {nw.Int128(), nw.UInt128()}:
        return Table(as_numbers(frame.to_numpy(), name, names), names)  # Often without a copy.
    is_float32 = nw.Float32() in dtypes and dtypes <= {nw.Float32(), nw.Boolean()}
    values = np.empty(frame.shape, np.float32 if is_float32 else np.float64, order="F")
    for j, (column, dtype) in enumerate(schema.items()):
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown, nw.String)):
            raise ValueError(
                f"Column {column!r} of {name} has type {dtype}: encode it as numbers or drop it."
                f"{ENCODER_HINT * (name == 'X')}"
            )
        cells = frame.get_column(column).to_native()
        values[:, j] = as_numbers(cells, f"Column {column!r} of {name}")
    return Table(values, names)
