"""Reading the user's numbers: lists, frames and arrays of any library, dtype and layout.

Arrays are never copied or converted here. X is not searched for NaN either, because the first pass
over its rows reveals one for free.
"""

import math
import numbers
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from xpml.backend import HOST, Array, DType, Namespace, is_array, move, namespace_of
from xpml.backend.sparse import SparseMatrix
from xpml.data.native import cells
from xpml.data.records import PlainFrame, is_plain_table

Names = Sequence[Any] | None
_LISTS = list, tuple
ENCODER_HINT = " A Pipeline that starts with a TableEncoder takes such tables."
_RAGGED = "{} is not rectangular: its rows differ in length."


class Table(NamedTuple):
    """A matrix of numbers, and its column names if it came from a frame."""

    values: Array
    names: Names = None


def as_array(data: Any, name: str) -> Array:
    """`data` as an array of any dtype; a missing entry of a masked array becomes `None`."""
    if type(data) is np.ndarray:
        return data
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    if is_array(data) and not isinstance(data, np.ndarray):
        if "sparse" in str(getattr(data, "layout", "")):
            raise TypeError(f"{name} is a sparse tensor: pass a dense one, or a SciPy matrix.")
        return data.detach() if getattr(data, "requires_grad", False) else data
    if hasattr(type(data), "nnz"):
        raise TypeError(
            f"{name} is sparse, but only the X of the linear models, the networks, PCA, k-means "
            f"and the detector may be: pass {name}.toarray()."
        )
    if is_plain_table(data):
        return _from_columns(PlainFrame.of(data, name).to_native(), name)
    if isinstance(data, Set | Iterator):
        raise TypeError(f"{name} is a {type(data).__name__}: pass a list, an array or a frame.")
    if hasattr(data, "__dask_graph__"):
        raise TypeError(
            f"{name} is a Dask collection, which xpml never collects: pass {name}.compute(). The "
            "dense estimators take Dask arrays as X, and then as y; .to_dask_array() makes one."
        )
    return _from_lists(data, name) if isinstance(data, _LISTS) else cells(data, name)


def _from_columns(columns: dict[Any, Any], name: str) -> Array:
    arrays = [move(as_array(cells, name), HOST) for cells in columns.values()]
    for key, array in zip(columns, arrays, strict=True):
        if array.ndim != 1:
            raise ValueError(f"Column {key!r} of {name} has several values in a cell: drop it.")
    # Joining them would turn numbers beside text into text.
    is_mixed = len({array.dtype for array in arrays}) > 1
    has_others = any(array.dtype.kind not in "biuf" for array in arrays)
    arrays = [array.astype(object) for array in arrays] if is_mixed and has_others else arrays
    return np.array(arrays).T if arrays else np.empty((0, 0))


def _from_lists(data: Sequence[Any], name: str) -> Array:
    is_nested = bool(data) and isinstance(data[0], _LISTS)
    kinds: set[type] = set()
    with suppress(TypeError):  # A number among the rows, which is refused below.
        kinds.update(map(type, chain.from_iterable(data) if is_nested else data))
    # NumPy would pad every text to the longest, and turn 1 or NaN beside it into text.
    has_text = str in kinds or bytes in kinds or np.str_ in kinds
    try:
        array = np.asarray(data, dtype=object if has_text else None)
    except ValueError as error:
        raise ValueError(_RAGGED.format(name)) from error
    if is_nested and array.ndim == 1:
        raise ValueError(_RAGGED.format(name))
    # It also rounds huge integers to floats.
    if array.dtype.kind in "US" or (array.dtype.kind == "f" and (abs(array) > 2.0**53).any()):
        return np.asarray(data, dtype=object)
    return array


def as_numbers(data: Any, name: str, names: Names = None) -> Array:
    """`data` as an array of booleans, integers or real floats."""
    array = as_array(data, name)
    xp = namespace_of(array)
    if xp is HOST and array.dtype.kind in "biuf":
        return array
    if xp is HOST and array.dtype.kind in "OUST":
        return _objects_to_floats(array.astype(object), name, names)
    if xp is HOST and array.dtype.kind != "c":
        raise TypeError(f"{name} has dtype {array.dtype}: convert it to numbers first.")
    if xp.isdtype(array.dtype, "complex floating"):
        raise ValueError(f"Complex data not supported: split {name} into real and imaginary parts.")
    return array


def is_missing(value: object) -> bool:
    """Whether an object stands for no value: None, NaN, NaT or pandas' NA."""
    same: object = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def _objects_to_floats(array: Array, name: str, names: Names) -> Array:
    kinds = set(map(type, array.flat))
    if all(issubclass(kind, numbers.Real | np.bool_) for kind in kinds):
        with suppress(OverflowError):  # The loop below finds the cell.
            return array.astype(np.float64)
    if any(issubclass(kind, str | bytes) for kind in kinds):
        # One bad cell makes a reader take its whole column for text, so look for that cell.
        texts = partial(filter, lambda cell: isinstance(cell[1], str | bytes))
        culprits = (cell for cell in texts(np.ndenumerate(array)) if not _spells_number(cell[1]))
        index, value = next(chain(culprits, texts(np.ndenumerate(array))))
        raise ValueError(
            f"{name} has the text {value!r:.80} at {place(index, names)}: convert it to a "
            f"number, encode it or drop it.{ENCODER_HINT * (name == 'X' or name.endswith('of X'))}"
        )
    floats = np.empty(array.shape)
    for index, value in np.ndenumerate(array):
        try:
            floats[index] = math.nan if np.ndim(value) == 0 and is_missing(value) else float(value)
        except TypeError as error:
            raise TypeError(f"{name} has no number at {place(index, names)}: {error}.") from None
        except OverflowError:
            raise ValueError(
                f"{name} has a number too large for a float at {place(index, names)}: rescale it."
            ) from None
    return floats


def _spells_number(text: str | bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def place(index: Sequence[int], names: Names = None) -> str:
    """A position in words, such as "row 3, column 1 ('age')"."""
    words = ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False))
    return f"{words} ({names[index[1]]!r})" if names is not None and len(index) > 1 else words


def require_finite(values: Array, name: str, names: Names = None, first_row: int = 0) -> None:
    """Raise an error that locates the first NaN or infinity, if there is one."""
    xp = namespace_of(values)
    stored = values.values if isinstance(values, SparseMatrix) else values
    with xp.active():
        if not is_float(stored) or xp.all_finite(stored):
            return
        if stored is values:
            on_host = np.atleast_1d(xp.to_host(stored))
            row, *rest = np.argwhere(~np.isfinite(on_host))[0].tolist()
            value = on_host[row, *rest]
        else:
            row, *rest, value = values.first_not_finite()
    what = "a missing value (NaN)" if np.isnan(value) else f"an infinite value ({value})"
    raise ValueError(
        f"{name} has {what} at {place([first_row + row, *rest], names)}: "
        f"fill it in or drop that row.{ENCODER_HINT * (name == 'X' and bool(np.isnan(value)))}"
    )


def is_float(values: Array) -> bool:
    """Whether an array's dtype is a real float."""
    if isinstance(values.dtype, np.dtype):
        return values.dtype.kind == "f"
    return bool(namespace_of(values).isdtype(values.dtype, "real floating"))


def is_float32(values: Array) -> bool:
    """Whether an array is float32, in either byte order."""
    if isinstance(values.dtype, np.dtype):
        return values.dtype.char == "f"
    return bool(values.dtype == namespace_of(values).float32)


def stored_size(values: Array) -> int:
    """The bytes that an array takes, or would if it were computed."""
    return int(getattr(values, "nbytes", 0)) or 8 * math.prod(values.shape)


def working_dtype(xp: Namespace, requested: Any, *inputs: Array) -> DType:
    """The float to compute in: as requested, else float32 only if all inputs are."""
    if requested is None:
        return xp.float32 if all(map(is_float32, inputs)) else xp.double
    return xp.float32 if float_name(requested) == "float32" else xp.double


def float_name(dtype: Any) -> str:
    """Either "float32" or "float64", however the `dtype` argument spells it."""
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    if name not in ("float32", "float64", "float"):
        raise ValueError(f"dtype must be None, 'float32' or 'float64', not {dtype!r}.")
    return "float32" if name == "float32" else "float64"


def require_matrix(values: Array, name: str) -> None:
    """Raise unless there are two axes, with at least one row and one column."""
    shape = tuple(values.shape)
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be a matrix of rows by features, but has shape {shape}. Reshape your "
            f"data with {name}.reshape(-1, 1) for one feature or {name}.reshape(1, -1) for one row."
        )
    if shape[0] == 0:
        raise ValueError(f"{name} has no rows: 0 sample(s) (shape={shape}), but needs at least 1.")
    if shape[1] == 0:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )


def require_destination(out: Any, shape: tuple[int, ...], X: Array) -> None:
    """Raise unless results of this shape can be written to `out` while X is being read."""
    if not is_array(out) or not is_float(out) or namespace_of(out).finfo(out.dtype).bits < 32:
        found = getattr(out, "dtype", type(out).__name__)
        raise TypeError(f"out must be an array or memmap of float32 or float64, not of {found}.")
    if tuple(out.shape) != shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has shape {shape}.")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only: open a memmap with mode='r+' or 'w+'.")
    # Failing half way would leave X half overwritten.
    if out is X or (namespace_of(out) is namespace_of(X) is HOST and np.may_share_memory(out, X)):
        raise ValueError("out shares memory with X, which is never modified: pass another array.")


def require_rows(values: Array, name: str, n_rows: int, other: str = "X") -> None:
    """Raise unless `values` has one entry for each of the `n_rows` rows of `other`."""
    if values.ndim == 0 or values.shape[0] != n_rows:
        raise ValueError(
            f"{name} has shape {tuple(values.shape)}, but {other} has {n_rows} rows: "
            "give one entry for each row."
        )
