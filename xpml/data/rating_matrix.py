"""From a matrix of ratings to the list that the recommender takes."""

from typing import Any

import numpy as np

from xpml.backend import HOST, Array, is_array, move, namespace_of
from xpml.data.arrays import require_finite
from xpml.data.headers import with_columns_like
from xpml.data.indexes import require_aligned
from xpml.data.tables import read_table
from xpml.exceptions import warn


def ratings_from_matrix(Y: Any, R: Any = None) -> tuple[Array, Array]:
    """(user, item) pairs and their ratings, from an items × users matrix.

    The ratings are where the mask R is non-zero; or without R, the stored entries of a sparse Y or
    the entries of a dense Y that are not NaN. Ids count from 0. The order is shuffled, always in
    the same way, so that consecutive folds are fair.

    >>> import xpml
    >>> pairs, ratings = xpml.ratings_from_matrix([[0, 4, 0]], R=[[0, 1, 0]])
    >>> pairs.tolist(), ratings.tolist()
    ([[1, 0]], [4])
    """
    home = namespace_of(Y) if is_array(Y) else HOST
    require_aligned(Y=Y, R=R)
    Y, R = _on_host(Y, "Y"), with_columns_like(R, "R", Y, "Y")
    if R is not None:
        R = _on_host(R, "R")
        if R.shape != Y.shape:
            raise ValueError(f"R has shape {R.shape}, but Y has {Y.shape}: they must match.")
        require_finite(R.data if hasattr(R, "nnz") else R, "R")
        things, users = R.nonzero()
    elif hasattr(Y, "nnz"):
        things, users = Y.tocoo().coords
    else:
        things, users = np.nonzero(~np.isnan(Y))
        if len(users) == Y.size > 2 * np.count_nonzero(Y):
            message = "Most of Y is 0, and 0 counts as a rating: if it means none, pass R=(Y != 0)."
            warn(message, UserWarning)
    order = np.lexsort((users, things))
    order = order[np.random.default_rng(0).permutation(len(order))]
    things, users = things[order], users[order]
    ratings = np.asarray(Y[things, users]).ravel()
    if not (is_finite := np.isfinite(ratings)).all():
        row, column = min(zip(things[~is_finite], users[~is_finite], strict=True))
        raise ValueError(
            f"Y has NaN or infinity at row {row}, column {column}, where it has a rating."
        )
    return move((np.column_stack([users, things]).astype(np.int64), ratings), home)


def _on_host(matrix: Any, name: str) -> Any:
    if not hasattr(matrix, "nnz"):
        return move(read_table(matrix, name).values, HOST)
    entries = matrix.tocoo()
    entries = entries.get() if hasattr(entries, "get") else entries  # CuPy's has `get`.
    # Converting would add up the ratings of a repeated pair, so first keep only the last of each.
    keys = entries.row.astype(np.int64) * entries.shape[1] + entries.col
    last = len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]
    places = entries.row[last], entries.col[last]
    return type(entries)((entries.data[last], places), shape=entries.shape).tocsr()
