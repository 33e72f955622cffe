"""A linear model restated on the columns of (X − mean) V, for an orthonormal V.

The costs stay the same, and ‖θ'‖ too. So the optimum lifts to the user's, and to the shortest one.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from xpml.backend import Array
from xpml.data.rows import Rows
from xpml.linalg.moments import Cutoff
from xpml.linalg.row_space import row_space
from xpml.linalg.wide_matrix import WideMatrix


class Reduction(NamedTuple):
    """The new rows, with V as `expand` and Vᵀ as `contract`."""

    rows: Rows
    name: str
    mean: Array
    expand: Callable[[Array], Array]
    contract: Callable[[Array], Array]

    def lift(self, theta: Array) -> Array:
        """θ for the original features."""
        xp, slopes = self.rows.xp, self.expand(theta[1:, :])
        return xp.concat([theta[:1, :] - xp.matmul(self.mean[None, :], slopes), slopes])

    def project(self, theta: Array) -> Array:
        """The inverse of `lift`."""
        xp, slopes = self.rows.xp, theta[1:, :]
        reduced = xp.zeros((1 + self.rows.n_features, theta.shape[1]), dtype=xp.double)
        reduced[0, :] = theta[0, :] + xp.matmul(self.mean, slopes)
        if xp.any(slopes != 0):
            reduced[1:, :] = self.contract(slopes)
        return reduced


def to_row_space(wide: WideMatrix, cutoff: Cutoff) -> Reduction:
    """Wide data, with no more features than rows."""
    rows, xp, space = wide.rows, wide.xp, row_space(wide, cutoff)
    if not space.rank:
        nothing = to_basis(rows, space.name, wide.mean(), xp.zeros((rows.n_features, 0)))
        return nothing._replace(rows=rows.but(X=0 * wide.root_weight, dtype=xp.double, names=None))
    X = xp.where(wide.root_weight > 0, space.image() / wide.root_weight, 0.0)
    reduced = rows.but(X=X, dtype=xp.double, names=None)
    return Reduction(reduced, space.name, wide.mean(), space.lift, space.project)


def to_basis(rows: Rows, name: str, mean: Array, basis: Array) -> Reduction:
    """Any rows, turned a block at a time to a V that is known."""
    xp = rows.xp
    if not basis.shape[1]:  # A column of zeros stands in where nothing varies.
        basis = xp.zeros((rows.n_features, 1), dtype=xp.double)
    turned = rows.but(dtype=xp.double, rotation=(mean, basis), names=None)
    return Reduction(turned, name, mean, partial(xp.matmul, basis), partial(xp.matmul, basis.T))
