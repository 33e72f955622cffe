"""Which combinations of the features the data determines, and the shortest θ' that has them."""

from typing import NamedTuple

from xpml.backend import Array, Namespace, namespace_of
from xpml.data.rows import Rows
from xpml.moments import relative_rounding
from xpml.solvers.factored import Factored, factored, summarise

_RANK_CUTOFF = 1e-12


class Spectrum(NamedTuple):
    """The identifiable part of the features: root @ (basis @ a) = left @ (sizes * a)."""

    left: Array
    sizes: Array
    basis: Array  # Its columns are orthogonal, in the user's units, to the null space.
    null: Array  # Its rows span the null space, on columns divided by `scale`.
    scale: Array
    blur: float  # An entry of `null` that is smaller than this is rounding.


def spectrum(summary: Factored, is_penalised: bool = False) -> Spectrum:
    """Split the features of a square root into what the data determines and what it does not."""
    xp, n = namespace_of(summary.mean), summary.rounding.shape[0]
    root = summary.square_root()[:, :n]
    scale = xp.linalg.vector_norm(root, axis=0)
    varies = xp.astype(scale > 0, xp.wide)
    scale = xp.where(scale > 0, scale, 1.0)
    left, sizes, right = xp.linalg.svd(root / scale)
    # A direction no larger than the rounding of the stored values is not in the data. A penalty
    # tames such directions by itself.
    noise = (
        relative_rounding(xp, summary.rounding, summary.weight, scale)
        * varies
        * float(not is_penalised)
    )
    floor = xp.maximum(xp.linalg.vector_norm(right * noise, axis=1), _RANK_CUTOFF * sizes[0])
    kept, dropped = xp.nonzero(sizes > floor)[0], xp.nonzero(sizes <= floor)[0]
    basis = xp.take(right, kept, axis=0).T
    null, blur = xp.take(right, dropped, axis=0), 0.0
    if kept.shape[0] and dropped.shape[0]:
        largest_dropped = xp.max(xp.take(sizes, dropped)) + n * xp.eps(xp.wide)
        blur = min(8 * float(largest_dropped / xp.min(xp.take(sizes, kept))), 1e-5)
        basis = _least_norm(xp, basis, null, scale, blur)
    basis = basis * (varies / scale)[:, None]
    return Spectrum(xp.take(left, kept, axis=1), xp.take(sizes, kept), basis, null, scale, blur)


def _least_norm(xp: Namespace, basis: Array, null: Array, scale: Array, blur: float) -> Array:
    """Slide each scaled vector along the null space to where its unscaled norm is least.

    Rounding ties the null space faintly to every column, and a wide range of units would magnify
    that. So ties below `blur` are cut, and each group of dependent columns is treated on its own.
    """
    projector = xp.matmul(null.T, null)
    projector = xp.where(xp.abs(projector) > blur, projector, 0.0)
    pull = projector / scale / scale
    pull = pull / xp.maximum(xp.max(xp.abs(pull), axis=1, keepdims=True), 1e-300)
    return xp.linalg.solve(xp.eye(scale.shape[0], dtype=xp.wide) - projector + pull, basis)


def feature_summary(rows: Rows, intercept: bool) -> Factored:
    """The features alone, centred if the model has an intercept."""
    summary = factored(summarise(rows.but(y=None, n_classes=0)))
    return summary if intercept else summary.about_origin()


def rank(rows: Rows, intercept: bool) -> int:
    """The rank of X."""
    return spectrum(feature_summary(rows, intercept)).sizes.shape[0]


def without_null_part(summary: Factored, found: Spectrum, theta: Array) -> Array:
    """The θ of least ‖θ'‖ among those that give the same logits on the summarised rows."""
    xp, (left, sizes, basis, *_) = namespace_of(theta), found
    if sizes.shape[0] == basis.shape[0]:
        return theta
    image = xp.matmul(left.T, xp.matmul(summary.square_root(), theta[1:, :]))
    slopes = xp.matmul(basis / sizes, image)
    moved = xp.matmul(summary.mean[None, :], theta[1:, :] - slopes)
    return xp.concat([theta[:1, :] + moved, slopes])
