"""Reading the numbers that come with each row: targets and weights."""

from typing import Any

from xpml.backend import Array, Namespace, move
from xpml.data.arrays import as_numbers, require_finite, require_rows
from xpml.data.native import column_names


def header_of(column: Any) -> str | None:
    """The text that names a series, or a frame's only column."""
    if names := column_names(column):
        label = names[0] if len(names) == 1 else None
    else:
        label = None if hasattr(column, "dask") else getattr(column, "name", None)
    return label if isinstance(label, str) and label else None


def called(column: Any, name: str) -> str:
    """An argument's name for messages, with that of the frame's column if it is one."""
    return f"{name} (column {label!r})" if (label := header_of(column)) else name


def require_given(y: Any, name: str) -> None:
    """Raise if a supervised method got no targets."""
    if y is None:
        raise ValueError(
            f"This method requires {name} to be passed, but the target {name} is None."
        )


def require_target_shape(values: Array, name: str) -> None:
    """Raise unless there is a vector, or a matrix with a column for each target."""
    if values.ndim not in (1, 2) or 0 in values.shape:
        raise ValueError(
            f"{name} must be a non-empty vector or matrix, but has shape {tuple(values.shape)}."
        )


def read_targets(
    y: Any, xp: Namespace, n_rows: int | None, name: str = "y", other: str = "X"
) -> Array:
    """Finite real targets on `xp`: a vector, or a matrix with a column for each target."""
    require_given(y, name)
    name = called(y, name)
    names = column_names(y)
    values = as_numbers(y, name, names)
    if n_rows is not None:
        require_rows(values, name, n_rows, other)
    require_target_shape(values, name)
    values = move(values, xp)
    require_finite(values, name, names)
    return values


def read_weights(sample_weight: Any, xp: Namespace, n_rows: int, other: str = "X") -> Array | None:
    """Finite, non-negative row weights on `xp`. One number applies to every row."""
    if sample_weight is None:
        return None
    weight = as_numbers(sample_weight, "sample_weight")
    if weight.ndim == 0:
        weight = xp.full(n_rows, float(weight), dtype=xp.double)
    require_rows(weight, "sample_weight", n_rows, other)
    weight = weights_of(weight, xp)
    require_some_weight(float(xp.max(weight)))
    return weight


def weights_of(values: Array, xp: Namespace, first_row: int = 0) -> Array:
    """Some rows' weights, as a checked vector on `xp`."""
    name = "sample_weight"
    if values.ndim > 1 and tuple(values.shape[1:]) != (1,):
        raise ValueError(f"{name} must be a vector, but has shape {tuple(values.shape)}.")
    weight = xp.reshape(xp.cast(move(as_numbers(values, name), xp), xp.double), (-1,))
    require_finite(weight, name, None, first_row)
    if float(xp.min(weight)) < 0:
        row = first_row + int(xp.nonzero(weight < 0)[0][0])
        raise ValueError(f"{name} is negative at row {row}: weights count rows, so use 0 or more.")
    return weight


def require_some_weight(heaviest: float) -> None:
    """Raise if no row counts."""
    if not heaviest:
        raise ValueError(
            "sample_weight is zero for every row: at least one weight must be non-zero."
        )
