"""Which combinations of the features the data determines."""

from dataclasses import dataclass
from typing import NamedTuple

from xpml.backend import Array, Namespace
from xpml.linalg.moments import Cutoff
from xpml.linalg.square_roots import ScatterRoot

# The most of a unit vector that is put down to rounding: about a hundred times float32's.
_MOST_BLUR = 1e-5


@dataclass(frozen=True)
class NullSpace:
    """The directions in which the data does not vary."""

    directions: Array  # (n, count), in the features' own units.
    scale: Array  # (n,) The lengths of the centred columns.
    slack: Array  # (count,) How far along each direction rounding may put a row.

    def leaves_open(self, xp: Namespace, X: Array) -> Array:
        """Whether each centred row lies outside the data's span, so that no fit determines Xθ."""
        squares = xp.matmul(X * X, (1 / self.scale**2)[:, None])
        allowed = self.slack + _MOST_BLUR * xp.sqrt(xp.abs(squares))
        return xp.any(xp.abs(xp.matmul(X, self.directions)) > allowed, axis=1)


class Spectrum(NamedTuple):
    """The identifiable part of the features: root @ (basis @ a) = left @ (sizes * a)."""

    left: Array
    sizes: Array
    basis: Array
    null: Array  # Its rows span the null space, on columns divided by `scale`.
    scale: Array
    blur: float  # An entry of `null` that is smaller than this is rounding.
    noise: Array  # The length of a change to each column that counts as rounding.

    def null_space(self, xp: Namespace) -> NullSpace | None:
        if not self.null.shape[0]:
            return None
        directions = self.null / self.scale
        slack = xp.linalg.vector_norm(directions * self.noise, axis=1)
        return NullSpace(directions.T, self.scale, slack)


def spectrum(summary: ScatterRoot, ridge: Array | None = None) -> Spectrum:
    """Split the features of a square root into what the data determines and what it does not.

    `ridge`, of shape (n,), is added to the diagonal of the scatter.
    """
    xp, n = summary.xp, summary.rounding.shape[0]
    added = xp.zeros((n, n), dtype=xp.double) if ridge is None else xp.diag(xp.sqrt(ridge))
    root = xp.concat([summary.root[:, :n], added])
    root = root[:n, :] if ridge is None else xp.qr_triangle(root)  # Square either way.
    scale = xp.linalg.vector_norm(root, axis=0)
    varies = xp.astype(scale > 0, xp.double)
    noise = summary.diagonal().noise(scale, Cutoff.usual(ridge is not None))
    scale = xp.where(scale > 0, scale, 1.0)
    left, sizes, right = xp.linalg.svd(root / scale)
    floor = xp.linalg.vector_norm(right * xp.where(varies > 0, noise / scale, 1.0), axis=1)
    kept, dropped = xp.nonzero(sizes > floor)[0], xp.nonzero(sizes <= floor)[0]
    basis = xp.take(right, kept, axis=0).T
    null, blur = xp.take(right, dropped, axis=0), 0.0
    if kept.shape[0] and dropped.shape[0]:
        largest_dropped = xp.max(xp.take(sizes, dropped)) + n * xp.eps(xp.double)
        blur = min(8 * float(largest_dropped / xp.min(xp.take(sizes, kept))), _MOST_BLUR)
    basis = basis * (varies / scale)[:, None]
    left, sizes = xp.take(left, kept, axis=1), xp.take(sizes, kept)
    return Spectrum(left, sizes, basis, null, scale, blur, noise)
