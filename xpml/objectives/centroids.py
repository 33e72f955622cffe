"""Rows' distances from centres, on one block. Several sets of centres are one product."""

from typing import NamedTuple

from xpml.backend import Array, DType, Namespace
from xpml.backend.sparse import SparseMatrix


class Centroids(NamedTuple):
    """‖x − c‖² = ‖x‖² + x · `doubled` + `lengths`, which is accurate only near the origin."""

    points: Array  # (sets, k, n)
    doubled: Array  # (n, sets × k)
    lengths: Array

    @classmethod
    def of(cls, xp: Namespace, points: Array, dtype: DType) -> "Centroids":
        flat = xp.reshape(points, (-1, points.shape[2]))
        return cls(points, xp.cast(-2 * flat.T, dtype), xp.cast(xp.vecdot(flat, flat), dtype))

    def excesses(self, xp: Namespace, X: Array) -> Array:
        """Each row's squared distances less its own squared length: (rows, sets × k)."""
        found = X @ self.doubled
        found += self.lengths
        return found

    def nearest(self, xp: Namespace, X: Array) -> Array:
        """Each row's centre in each set: (rows, sets)."""
        return xp.argmin(xp.reshape(self.excesses(xp, X), (-1, *self.points.shape[:2])), axis=2)

    def squared_distances(self, xp: Namespace, X: Array) -> Array:
        """(rows, sets × k)"""
        return xp.maximum(self.excesses(xp, X) + squared_norms(xp, X)[:, None], 0.0)

    def misses(self, xp: Namespace, X: Array, labels: Array, which: int = 0) -> Array:
        """Each row's squared distance from its own centre in one set, without any cancelling."""
        if isinstance(X, SparseMatrix):
            places = labels[:, None] + which * self.points.shape[1]
            return xp.take_along_axis(self.squared_distances(xp, X), places, axis=1)[:, 0]
        gaps = xp.take(self.points[which, ...], labels, axis=0)
        gaps -= xp.cast(X, gaps.dtype)
        return xp.vecdot(gaps, gaps)


def squared_norms(xp: Namespace, X: Array) -> Array:
    """Those of a block's rows."""
    is_sparse = isinstance(X, SparseMatrix)
    return (X * X) @ xp.ones(X.shape[1], dtype=X.dtype) if is_sparse else xp.vecdot(X, X)
