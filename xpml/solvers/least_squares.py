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
    moments,
)
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.losses import SQUARED
from xpml.solvers.factored import STREAM_CONDITION, Factored, factored, is_worth_keeping, summarise
from xpml.solvers.kernel import Kernel
from xpml.solvers.reduction import Reduction
from xpml.solvers.spectrum import spectrum

_SMALL_BYTES = 1 << 21


class Solution(NamedTuple):
    """θ of shape (1 + features, targets), and what was learnt on the way."""

    theta: Array
    rank: int
    #: Multiplies by the (pseudo-)inverse of scatter + λI; `None` for wide data.
    inverse: Callable[[Array], Array] | None = None


def least_squares(
    rows: Rows, l2: float, intercept: bool
) -> tuple[Solution, Moments | Factored | None]:
    """Minimise ‖Xθ − y‖² + λ‖θ'‖². The summary is `None` if it would be as large as big X."""
    if rows.is_wide and rows.n_features > rows.n_rows:
        summary = summarise(rows) if is_worth_keeping(rows) else None
        return _in_row_space(rows, l2, intercept), summary
    return _in_feature_space(rows, l2, intercept)


def _in_feature_space(
    rows: Rows, l2: float, intercept: bool
) -> tuple[Solution, Moments | Factored]:
    first = None if rows.is_wide else moments(rows)
    if first and first.is_conditioned(min(_goal(rows) / first.eps, DOUBLE_CONDITION)):
        solution = solve(first, l2, intercept, may_reduce=False)
        # An intercept that is a small difference of large means has lost digits all the same.
        level, intercepts = first.mean[rows.n_features :], solution.theta[0, :]
        if rows.nbytes > _SMALL_BYTES or rows.xp.all(abs(level) <= 10 * abs(intercepts)):
            return solution, first
    summary = summarise(rows, first)
    solution = solve(summary, l2, intercept, may_reduce=False)
    return _refined(solution, summary, LinearObjective(rows, SQUARED, l2, intercept)), summary


def _goal(rows: Rows) -> float:
    """The relative error that needs no correction. On small data, correcting costs little."""
    return 2e-5 if rows.dtype != rows.xp.wide else 1e-13 if rows.nbytes > _SMALL_BYTES else 2e-14


def solve(
    summary: Moments | Factored, l2: float, intercept: bool, may_reduce: bool = True
) -> Solution:
    """The solution for the rows behind a summary; if they are few, in their row space."""
    xp, n = namespace_of(summary.mean), summary.rounding.shape[0]
    if not intercept:
        summary = factored(summary).about_origin()
    if isinstance(summary, Factored) and summary.root.shape[0] == n:
        squared = summary.squared()
        summary = squared if squared.is_conditioned(STREAM_CONDITION) else summary
    if isinstance(summary, Moments):
        slopes, rank, inverse = _by_normal_equations(xp, summary, l2)
    elif summary.root.shape[0] == n or not may_reduce:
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
    left, sizes, basis, *_ = spectrum(summary, l2 > 0)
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
    slopes = xp.matmul(basis, xp.matmul(left.T, summary.square_root()[:, basis.shape[0] :]))
    return Solution(slopes, rank, lambda values: xp.matmul(basis, xp.matmul(basis.T, values)))


def _in_row_space(rows: Rows, l2: float, intercept: bool) -> Solution:
    xp, kernel = rows.xp, Kernel(rows, centre=intercept)
    # Filling in the direction that centring took out changes no solution.
    system = (
        kernel.matrix + xp.mean(xp.linalg.diagonal(kernel.matrix)) * kernel.level * kernel.level.T
    )
    identity, largest = xp.eye(rows.n_rows, dtype=xp.wide), xp.linalg.vector_norm(system)
    if xp.cholesky(system - largest / DOUBLE_CONDITION * identity) is not None:
        level = xp.matmul(kernel.level.T**2, y := xp.cast(rows.y, xp.wide))
        slopes = kernel.mixed(
            xp.linalg.solve(system + l2 * identity, (y - level) * kernel.root_weight)
        )
        intercepts = level - xp.matmul(kernel.mean()[None, :], slopes)
        return Solution(xp.concat([intercepts, slopes]), kernel.largest_rank)
    space = Reduction(kernel)
    solution, _ = _in_feature_space(space.rows, l2, intercept)
    return Solution(space.lift(solution.theta), solution.rank)


def _refined(solution: Solution, summary: Moments | Factored, cost: LinearObjective) -> Solution:
    """Correct θ by Newton steps on the true residuals."""
    rows, xp, n = cost.rows, cost.rows.xp, cost.rows.n_features
    steps, dtype = 2, xp.wide
    if isinstance(summary, Moments):
        steps, dtype = 1, xp.wide if summary.eps == xp.eps(xp.wide) else xp.float32
    is_precise_enough = dtype != rows.dtype == xp.float32 and isinstance(summary, Moments)
    if is_precise_enough or solution.inverse is None:
        return solution

    zero = xp.zeros(n, dtype=xp.wide)
    mean = summary.mean[:n] if cost.intercept else zero
    shift, level = None, 0.0
    if cost.intercept:
        squares = summary.diagonal().scatter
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
