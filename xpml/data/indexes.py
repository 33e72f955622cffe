"""Refusing arguments whose row labels show that pairing them by position would be wrong.

The rows are not put in order, because a shuffled X beside a y that was rebuilt from its values has
the same indexes as a shuffled X beside the original y. Only the user knows which it is.
"""

import sys
from typing import Any

import numpy as np

from xpml.data.arrays import Names
from xpml.data.native import column_names, stored_index

#: The pandas index of each argument that has one, by the argument's name.
Indexes = dict[str, Any]


def row_index(data: Any) -> Any:
    """The pandas index of a frame or a series, even if it is stored as columns; or `None`."""
    if type(data) is np.ndarray or data is None or (pandas := sys.modules.get("pandas")) is None:
        return None
    if isinstance(data, pandas.Series | pandas.DataFrame):
        return data.index
    if type(data) is dict:  # Any series among its columns have one index.
        return next((one.index for one in data.values() if isinstance(one, pandas.Series)), None)
    if not (levels := [np.asarray(data[column]) for column in stored_index(data)]):
        return None
    return pandas.Index(levels[0]) if len(levels) == 1 else pandas.MultiIndex.from_arrays(levels)


def require_aligned(earlier: Indexes | None = None, /, **arguments: Any) -> Indexes:
    """Raise if two arguments have the same row labels in different orders. Return all indexes."""
    indexes = dict(earlier or ())
    for name, data in arguments.items():
        if (index := row_index(data)) is None:
            continue
        for other, known in indexes.items():
            if (row := _first_moved(known, index)) is not None:
                here, there = (labels[row : row + 1].tolist()[0] for labels in (index, known))
                remedy = f"Pass {name}.loc[{other}.index]"
                if not index.is_unique:  # Looking repeated labels up would multiply their rows.
                    remedy = "Pass both after .sort_index(kind='stable')"
                raise ValueError(
                    f"{name} has the index of {other} in another order: row {row} is {here!r:.80} "
                    f"in {name} but {there!r:.80} in {other}. {remedy} to pair the rows by "
                    f"label, or {name}.to_numpy() to pair them by position."
                )
        indexes[name] = index
    return indexes


def _first_moved(first: Any, second: Any) -> int | None:
    """The first row at which two indexes differ, if they hold the same labels equally often."""
    if len(first) != len(second) or first.equals(second):
        return None
    if first.is_monotonic_increasing and second.is_monotonic_increasing:
        return None
    # Codes compare labels of any type, missing ones included.
    both = first.to_flat_index().append(second.to_flat_index())
    ours, theirs = np.split(both.factorize(use_na_sentinel=False)[0], 2)
    moved = np.flatnonzero(ours != theirs)
    is_reordered = len(moved) and np.array_equal(np.bincount(ours), np.bincount(theirs))
    return int(moved[0]) if is_reordered else None


def require_order_of_columns(labels: Names, name: str, frame: Any, frame_name: str) -> None:
    """Raise if the labels along an axis of some parameters are a frame's columns, reordered."""
    if labels is None or (columns := column_names(frame)) is None:
        return
    given, wanted = [str(label) for label in labels], [str(column) for column in columns]
    if given != wanted and sorted(given) == sorted(wanted):
        raise ValueError(
            f"{name} is labelled with the columns of {frame_name} in another order: put them in "
            f"the same order, or pass {name}.to_numpy() to pair them by position."
        )
