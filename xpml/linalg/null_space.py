"""Which combinations of the features the data determines."""

from typing import NamedTuple

from xpml.backend import Array
from xpml.linalg.moments import Cutoff
from xpml.linalg.square_roots import ScatterRoot


class Spectrum(NamedTuple):
    """The identifiable part of the features: root @ (basis @ a) = left @ (sizes * a)."""

    left: Array
    sizes: Array
    basis: Array
    null: Array  # Its rows span the null space, on columns divided by `scale`.
    scale: Array
    blur: float  # An entry of `null` that is smaller than this is rounding.


def spectrum(summary: ScatterRoot, l2: float) -> Spectrum:
    """Split the features of a square root into what the data determines and what it does not."""
    xp, n = summary.xp, summary.rounding.shape[0]
    root = xp.concat([summary.root[:, :n], l2**0.5 * xp.eye(n, dtype=xp.double)])
    root = xp.qr_triangle(root) if l2 else root[:n, :]  # Square, with λ added to the scatter.
    scale = xp.linalg.vector_norm(root, axis=0)
    varies = xp.astype(scale > 0, xp.double)
    noise = summary.diagonal().noise(scale, Cutoff.usual(l2))
    scale = xp.where(scale > 0, scale, 1.0)
    left, sizes, right = xp.linalg.svd(root / scale)
    floor = xp.linalg.vector_norm(right * xp.where(varies > 0, noise / scale, 1.0), axis=1)
    kept, dropped = xp.nonzero(sizes > floor)[0], xp.nonzero(sizes <= floor)[0]
    basis = xp.take(right, kept, axis=0).T
    null, blur = xp.take(right, dropped, axis=0), 0.0
    if kept.shape[0] and dropped.shape[0]:
        largest_dropped = xp.max(xp.take(sizes, dropped)) + n * xp.eps(xp.double)
        blur = min(8 * float(largest_dropped / xp.min(xp.take(sizes, kept))), 1e-5)
    basis = basis * (varies / scale)[:, None]
    return Spectrum(xp.take(left, kept, axis=1), xp.take(sizes, kept), basis, null, scale, blur)
