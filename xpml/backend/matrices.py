"""Operations on a block of X that are spelled differently when it is sparse."""

import operator
from collections.abc import Callable
from functools import reduce

from xpml.backend.namespace import Array, DType, Namespace
from xpml.backend.sparse import SparseMatrix


def minus(xp: Namespace, X: Array, shift: Array, dtype: DType) -> Array:
    """Each row less a vector, as `dtype`."""
    return X.minus(shift, dtype) if isinstance(X, SparseMatrix) else xp.subtract_as(X, shift, dtype)


def take_columns(xp: Namespace, X: Array, numbers: Array) -> Array:
    """Some columns of stored rows, by rising numbers."""
    return X.take_columns(numbers) if isinstance(X, SparseMatrix) else xp.take(X, numbers, axis=1)


def times_rows(xp: Namespace, vectors: Array, X: Array) -> Array:
    """vectors @ Xᵀ, with each vector's results side by side in memory where that is free."""
    return xp.matmul(X, vectors.T).T if isinstance(X, SparseMatrix) else xp.matmul(vectors, X.T)


def count_filled(xp: Namespace, X: Array) -> Array:
    """For each column of stored rows, how many of its values are not 0, or are stored at all."""
    if isinstance(X, SparseMatrix):
        return X.count_stored()
    return xp.sum(xp.astype(X != 0, xp.double), axis=0)


def by_column(summarise: Callable[[Array], list[Array]], X: Array) -> list[Array]:
    """Vectors with a summary of each column of a few rows."""
    return X.by_column(summarise) if isinstance(X, SparseMatrix) else summarise(X)


def written_out(X: Array) -> Array:
    """A few rows as a dense array."""
    return X.written_out() if isinstance(X, SparseMatrix) else X


def squared_lengths(xp: Namespace, X: Array, upper: Array, offset: Array) -> Array:
    """‖x @ upper − offset‖² for each row x, where `upper` is upper triangular."""
    if not isinstance(X, SparseMatrix):
        return xp.squared_lengths(X, upper, offset)
    m, n = X.shape
    size = xp.block_rows(m, 0, 16 * n, n)  # The products are dense.
    images = (X[start : start + size, :] @ upper - offset for start in range(0, m, size))
    return xp.concat([xp.vecdot(Z, Z) for Z in images])


def extremes(xp: Namespace, X: Array) -> tuple[Array, Array]:
    """The least and the greatest value of each column."""
    return X.extremes() if isinstance(X, SparseMatrix) else (xp.min(X, axis=0), xp.max(X, axis=0))


def weighted_design(xp: Namespace, X: Array, weight: Array, constant: float) -> Array:
    """[constant, X] with each row times its entry in the column `weight`."""
    if isinstance(X, SparseMatrix):
        return X.after_constant(constant) * weight
    return xp.concat([constant * weight, X * weight], axis=1)


def gram(xp: Namespace, parts: list[Array]) -> Array:
    """AᵀA in float64, where A has the rows of all the parts."""
    if len(parts) > 1 and not isinstance(parts[0], SparseMatrix):
        parts = [xp.concat(parts)]  # One long product is quicker than many short ones.
    return reduce(operator.add, (xp.cast(xp.gram(part), xp.double) for part in parts))
