"""Making frames from arrays."""

from typing import Any

from xpml.backend import HOST, Array, move
from xpml.data import chunks
from xpml.data.indexes import row_index
from xpml.data.native import as_frame
from xpml.data.records import PlainFrame

OUTPUTS = "default", "pandas", "polars"


def make_frame(library: Any, values: Array, names: list[str], like: Any) -> Any:
    """A "pandas" or "polars" frame of these values, with the index of `like` if that has one."""
    if chunks.is_chunked(values):
        raise TypeError("A frame would collect the Dask array: set_output(transform='default').")
    if library == "pandas":  # narwhals would copy the values, and refuse repeated names.
        import pandas as pd

        return pd.DataFrame(move(values, HOST), row_index(like), names, copy=False)
    import narwhals as nw

    # Older versions take a square array in Fortran order for its transpose.
    rows = HOST.contiguous(move(values, HOST))
    return nw.from_numpy(rows, names, backend=library).to_native()


def frame_like(X: Any, values: Array, names: list[str] | None = None) -> Any:
    """Values in the kind of table that X is, if any: other rows, or other `names` for its own."""
    if (frame := as_frame(X, "X")) is None:
        return values
    if names and hasattr(X, "iloc"):
        return make_frame("pandas", values, names, like=X)
    columns = dict(zip(names or frame.columns, move(values, HOST).T, strict=True))
    if isinstance(frame, PlainFrame):
        return columns
    import narwhals as nw

    return nw.from_dict(columns, backend=frame.implementation).to_native()
