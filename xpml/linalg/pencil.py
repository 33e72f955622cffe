"""Solving (cG + λD) x = b for any c and λ, from one eigendecomposition. D is diagonal.

G + λ₀D is scaled and whitened first. So columns in any units keep their digits, which the
eigenvectors of G itself would lose.
"""

from typing import NamedTuple

from xpml.backend import Array, Namespace
from xpml.exceptions import TooLargeError

_DAMPING = 1e-13  # The least ridge on a unit diagonal: some hundred roundings of the products.


class Pencil(NamedTuple):
    """A stack of R with RᵀGR = diag(a) and RᵀDR = diag(b)."""

    xp: Namespace
    R: Array  # (stack, n, n)
    a: Array  # (stack, 1, n)
    b: Array

    @classmethod
    def of(cls, xp: Namespace, G: Array, D: Array, middle: float) -> "Pencil":
        """For G of (stack, n, n) and D of (stack, n). It is most exact for λ near `middle`."""

        def one(i: int) -> tuple[Array, Array]:
            ridge = middle * D[i, :]
            unscale = 1 / xp.sqrt(xp.linalg.diagonal(G[i, ...]) + ridge)
            share, damping = ridge * unscale * unscale, _DAMPING
            scaled = G[i, ...] * unscale[:, None] * unscale
            if not xp.all_finite(scaled + share):
                raise TooLargeError("l2 and the columns' sizes are too far apart for a float64.")
            while (L := xp.cholesky(scaled + xp.diag(xp.maximum(share, damping)))) is None:
                damping *= 100
            T = xp.invert_triangle(L)
            shares, U = xp.linalg.eigh(xp.matmul(T * share, T.T))
            return unscale[:, None] * xp.matmul(T.T, U), shares

        R, shares = (xp.stack(part) for part in zip(*xp.each(one, range(G.shape[0])), strict=True))
        shares = xp.minimum(xp.maximum(shares, 0.0), 1.0)[:, None, :]
        return cls(xp, R, 1 - shares, shares / middle)

    def part(self, some: slice) -> "Pencil":
        return Pencil(self.xp, self.R[some, ...], self.a[some, ...], self.b[some, ...])

    def solve(self, b: Array, c: Array | float, l2: Array) -> Array:
        """For b of shape (stack, problems, n). Where the matrix is singular, the shortest x."""
        xp, sizes = self.xp, c * self.a + l2 * self.b
        along = xp.where(sizes > 1e-9 * c, xp.matmul(b, self.R) / sizes, 0.0)
        return xp.matmul(along, self.R.mT)
