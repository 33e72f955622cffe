"""Ridge and least squares by direct methods, as accurate as the data allows.

Well-conditioned data takes one pass and the normal equations. Anything else is solved from a square
root of the scatter and refined on its residuals. Of several solutions, that with the least ‖θ'‖ in
the user's units is returned.
"""

from collections.abc import Callable
from typing import NamedTuple

from xpml.backend import Array, Namespace, namespace_of
from xpml.data.rows import Rows
from xpml.moments import (
    DOUBLE_CONDITION,
    Moments,
    centred_targets,
    correlations,
    relative_rounding,
)
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.losses import SQUARED
from xpml.solvers.factored import Factored, factored, summarise
from xpml.solvers.row_space import RowSpace

_RANK_CUTOFF = 1e-12
_SMALL_BYTES = 1 << 21


class Solution(NamedTuple):
    """θ of shape (1 + features, targets), and what was learnt on the way."""

    theta: Array
    rank: int
    #: Multiplies by the (pseudo-)inverse of scatter + λI; `None` for wide data.
    inverse: Callable[[Array], Array] | None = None


class Spectrum(NamedTuple):
    """The identifiable part of the features: root @ (basis @ a) = left @ (sizes * a)."""

    left: Array
    sizes: Array
    basis: Array  # Its columns are orthogonal, in the user's units, to the null space.


def least_squares(
    rows: Rows, l2: float, intercept: bool
) -> tuple[Solution, Moments | Factored | None]:
    """Minimise ‖Xθ − y‖² + λ‖θ'‖². The summary is `None` if it would be as large as big X."""
    with rows.parallel():
        if rows.n_features > rows.n_rows:
            is_small = rows.n_rows * rows.n_features * 8 <= _SMALL_BYTES
            return _in_row_space(rows, l2, intercept), summarise(rows) if is_small else None
        summary = summarise(rows)
        solution = solve(summary, l2, intercept)
        return _refined(solution, summary, LinearObjective(rows, SQUARED, l2, intercept)), summary


def solve(summary: Moments | Factored, l2: float, intercept: bool) -> Solution:
    """The solution for the rows behind a summary."""
    xp, n = namespace_of(summary.mean), summary.rounding.shape[0]
    if not intercept:
        summary = factored(summary).about_origin()
    if isinstance(summary, Factored) and summary.root.shape[0] == n:
        squared = summary.squared()
        summary = squared if squared.is_conditioned(DOUBLE_CONDITION / 100) else summary
    if isinstance(summary, Moments):
        slopes, rank, inverse = _by_normal_equations(xp, summary, l2)
    elif summary.root.shape[0] == n:
        slopes, rank, inverse = _by_svd(xp, summary, l2)
    else:
        root = xp.concat([summary.root, xp.zeros_like(summary.mean)[None, :]])  # Never empty.
        theta, rank, inverse = _in_row_space(
            Rows(xp, root[:, :n], xp.wide, y=root[:, n:]), l2, False
        )
        slopes = theta[1:, :]
    intercepts = summary.mean[n:] - xp.matmul(summary.mean[:n], slopes)
    return Solution(xp.concat([intercepts[None, :], slopes]), rank, inverse)


def _by_normal_equations(xp: Namespace, summary: Moments, l2: float) -> Solution:
    n = summary.scatter.shape[0]
    scale, system = correlations(xp, summary.scatter[:, :n])
    if l2:
        system = system + xp.diag(l2 / scale / scale)
    varies = summary.squares > 0
    unscale = (xp.astype(varies, xp.wide) / scale)[:, None]

    def inverse(values: Array) -> Array:
        return unscale * xp.linalg.solve(system, unscale * values)

    return Solution(inverse(summary.scatter[:, n:]), int(xp.count_nonzero(varies)), inverse)


def _by_svd(xp: Namespace, summary: Factored, l2: float) -> Solution:
    left, sizes, basis = spectrum(summary)
    rank = sizes.shape[0]
    if l2 and rank:
        # QR of the stacked problem, with its heaviest rows first, copes with any mix of units.
        stack = xp.concat([xp.diag(sizes), l2**0.5 * basis])
        order = xp.argsort(-xp.max(xp.abs(stack), axis=1))
        Q, R = xp.linalg.qr(xp.take(stack, order, axis=0))
        left = xp.matmul(left, xp.take(Q, xp.argsort(order)[:rank], axis=0))
        basis = xp.matmul(basis, xp.linalg.inv(R))
    else:
        basis = basis / sizes
    slopes = xp.matmul(basis, xp.matmul(left.T, summary.root[:, basis.shape[0] :]))
    return Solution(slopes, rank, lambda values: xp.matmul(basis, xp.matmul(basis.T, values)))


def spectrum(summary: Factored) -> Spectrum:
    """Split the features of a square root into what the data determines and what it does not."""
    xp, n = namespace_of(summary.mean), summary.rounding.shape[0]
    root = summary.root[:, :n]
    scale = xp.linalg.vector_norm(root, axis=0)
    varies = xp.astype(scale > 0, xp.wide)
    scale = xp.where(scale > 0, scale, 1.0)
    left, sizes, right = xp.linalg.svd(root / scale)
    # A direction no larger than the rounding of the stored values is not in the data.
    noise = relative_rounding(xp, summary.rounding, summary.weight, scale) * varies
    floor = xp.maximum(xp.linalg.vector_norm(right * noise, axis=1), _RANK_CUTOFF * sizes[0])
    kept, dropped = xp.nonzero(sizes > floor)[0], xp.nonzero(sizes <= floor)[0]
    basis = xp.take(right, kept, axis=0).T
    if kept.shape[0] and dropped.shape[0]:
        null = xp.take(right, dropped, axis=0)
        blur = (xp.max(xp.take(sizes, dropped)) + n * xp.eps(xp.wide)) / xp.min(
            xp.take(sizes, kept)
        )
        basis = _least_norm(xp, basis, null, scale, min(8 * float(blur), 1e-5))
    basis = basis * (varies / scale)[:, None]
    return Spectrum(xp.take(left, kept, axis=1), xp.take(sizes, kept), basis)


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


def without_null_part(rows: Rows, theta: Array, intercept: bool) -> Array:
    """The θ of least ‖θ'‖ among those that give the same logits on `rows`."""
    xp = rows.xp
    summary = factored(summarise(rows.but(y=None, n_classes=0)))
    summary = summary if intercept else summary.about_origin()
    if summary.root.shape[0] < rows.n_features:
        return theta
    left, sizes, basis = spectrum(summary)
    if sizes.shape[0] == rows.n_features:
        return theta
    slopes = xp.matmul(basis / sizes, xp.matmul(left.T, xp.matmul(summary.root, theta[1:, :])))
    moved = xp.matmul(summary.mean[None, :], theta[1:, :] - slopes)
    return xp.concat([theta[:1, :] + moved, slopes])


def _in_row_space(rows: Rows, l2: float, intercept: bool) -> Solution:
    space = RowSpace(rows, centre=intercept)
    solution, _ = least_squares(space.rows(), l2, intercept)
    return Solution(space.lift_theta(solution.theta), space.rank)


def _refined(solution: Solution, summary: Moments | Factored, cost: LinearObjective) -> Solution:
    """Correct θ by Newton steps on the true residuals, if it may have lost digits that matter."""
    rows, xp, n = cost.rows, cost.rows.xp, cost.rows.n_features
    steps, dtype = 2, xp.wide
    if isinstance(summary, Moments):
        goal = 1e-5 if rows.dtype == xp.float32 else 1e-13 if rows.nbytes > _SMALL_BYTES else 0
        steps = 0 if goal and summary.is_conditioned(goal / summary.eps) else 1
        dtype = xp.wide if summary.eps == xp.eps(xp.wide) else xp.float32
    if not steps or solution.inverse is None:
        return solution

    zero = xp.zeros(n, dtype=xp.wide)
    mean = summary.mean[:n] if cost.intercept else zero
    shift, level = None, 0.0
    if cost.intercept:
        squares = summary.squares if isinstance(summary, Moments) else summary.squared().squares
        if xp.any(mean**2 * summary.weight > (1e4 if dtype == xp.wide else 4) * squares):
            shift = xp.cast(xp.cast(mean, dtype), xp.wide)
        if dtype != xp.wide:
            rows, level = centred_targets(rows)
    cost = LinearObjective(rows.but(dtype=dtype, shift=shift), SQUARED, cost.l2, cost.intercept)
    origin = zero if shift is None else shift
    mean = mean - origin

    slopes = solution.theta[1:, :]
    intercepts = solution.theta[0, :] + xp.matmul(origin, slopes) - level
    for _ in range(steps):
        gradient = cost(xp.concat([intercepts[None, :], slopes]))[1]
        step = solution.inverse(gradient[1:, :] - mean[:, None] * gradient[0, :]) * summary.weight
        slopes, intercepts = slopes - step, intercepts - (gradient[0, :] - xp.matmul(mean, step))
    intercepts = intercepts + level - xp.matmul(origin, slopes)
    theta = xp.concat([intercepts[None, :], slopes])
    return solution._replace(theta=theta) if xp.all_finite(theta) else solution
