"""Making frames from arrays."""

from typing import Any

from xpml.backend import HOST, Array, move
from xpml.data import chunks
from xpml.data.native import as_frame

OUTPUTS = "default", "pandas", "polars"


def make_frame(library: str, values: Array, names: list[str], like: Any) -> Any:
    """A "pandas" or "polars" frame of these values, with the index of `like` if that has one."""
    if chunks.is_chunked(values):
        raise TypeError("A frame would collect the Dask array: set_output(transform='default').")
    values = move(values, HOST)
    if library == "polars":
        import polars as pl

        return pl.DataFrame(values, schema=names, orient="row")
    import pandas as pd

    index = like.index if isinstance(like, pd.DataFrame) else None
    return pd.DataFrame(values, index, names, copy=False)


def frame_like(X: Any, values: Array) -> Any:
    """Other rows under X's column names and in its library, if X is a frame."""
    if (frame := as_frame(X, "X")) is None:
        return values
    import narwhals as nw

    columns = dict(zip(frame.columns, values.T, strict=True))
    return nw.from_dict(columns, backend=frame.implementation).to_native()
