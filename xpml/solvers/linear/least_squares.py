"""Ridge and least squares by direct methods, as accurate as the data allows.

Well-conditioned data takes one pass and the normal equations. Anything else is solved from a square
root of the scatter and refined on its residuals. Of several solutions, that with the least ‖θ'‖ in
the user's units is returned.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from xpml.backend import Array, Namespace, elementwise, namespace_of
from xpml.data.arrays import is_single
from xpml.data.rows import Rows
from xpml.linalg.moments import (
    DOUBLE_CONDITION,
    Cutoff,
    Moments,
    centred_targets,
    correlations,
    moments,
)
from xpml.linalg.row_space import row_basis
from xpml.linalg.square_roots import (
    STREAM_CONDITION,
    ScatterRoot,
    by_qr,
    is_worth_keeping,
    scatter_root,
    summarise,
)
from xpml.linalg.wide_matrix import WideMatrix
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.losses import SQUARED
from xpml.solvers.linear.check import (
    EXACT_FIT,
    USUAL_TOL,
    Best,
    Proposal,
    Verdict,
    check,
    constant_fit,
    has_far_intercept,
    offset_verdict,
    proven,
    target_unit,
)
from xpml.solvers.linear.variables import to_row_space

#: Where a method for very many columns fails, up to so many are squared after all: in a minute.
MOST_FEATURES_RESCUED = 4096
_SMALL_BYTES = 1 << 21
_NORMAL, _DUAL = "normal equations", "dual normal equations"

Summary = Moments | ScatterRoot


class Solution(NamedTuple):
    """θ of shape (1 + features, targets), and what was learnt on the way."""

    theta: Array
    rank: int
    method: str
    #: After QR, the B for which BBᵀ is the (pseudo-)inverse of scatter + λI.
    inverse_root: Array | None = None


def cutoffs(objective: LinearObjective) -> list[Cutoff]:
    """The ways to judge X's rank, each for when the fit by the one before has failed its check.

    Leaving out float32's rounding lets a and a + 7 share their weight, but can cost the fit a
    small, exact column. Keeping all that float64 resolves can need coefficients that cancel.
    """
    is_rounded = is_single(objective.rows.X) and not objective.l2
    return [Cutoff.ROUNDED] * is_rounded + [Cutoff.EXACT, Cutoff.COARSE]


def least_squares(objective: LinearObjective) -> tuple[Solution, Verdict, Summary | None]:
    """Minimise ‖Xθ − y‖² + λ‖θ'‖². The summary is `None` if it would be as large as big X."""
    rows, xp, summary, best = objective.rows, objective.rows.xp, None, None
    is_wide = rows.is_wide and rows.n_features > rows.n_rows
    if is_wide and is_worth_keeping(rows):
        summary = summarise(rows)
    for attempt, cutoff in _attempts(objective):
        if is_wide:
            solution = _in_row_space(attempt, cutoff)
            if solution.method == _DUAL and rows.dtype == xp.double:
                return solution, offset_verdict(rows, solution.theta, rows.y[0, :]), summary
        else:
            solution, summary = _in_feature_space(attempt, cutoff)
            if isinstance(summary, Moments) and solution.method.startswith(_NORMAL):
                return solution, proven(rows, solution.theta, summary), summary
        verdict = check(objective, proposal := Proposal(solution.theta, solution.method), USUAL_TOL)
        if verdict.objection is None:
            return solution, verdict, summary
        best = best or Best(objective, constant_fit(objective))
        best.consider(proposal)
        solution = solution._replace(theta=best.theta)
    return solution, verdict._replace(needs_float64=True), summary


def _attempts(objective: LinearObjective) -> Iterator[tuple[LinearObjective, Cutoff]]:
    rows, ways = objective.rows, cutoffs(objective)
    yield objective, ways[0]
    in_float64 = replace(objective, rows=rows.but(dtype=rows.xp.double))
    for cutoff in ways[rows.dtype == rows.xp.double or ways[0] is Cutoff.ROUNDED :]:
        yield in_float64, cutoff


def from_summary(summary: Summary, objective: LinearObjective) -> tuple[Solution, Verdict]:
    """The same for rows that are gone, of which the objective has the last batch."""
    rows, xp, n, l2 = objective.rows, objective.rows.xp, objective.rows.n_features, objective.l2
    solution = _solve(summary, l2, objective.intercept, Cutoff.usual(l2))
    is_near = solution.method == _NORMAL and not has_far_intercept(
        xp, solution.theta, summary.mean[n:]
    )
    if is_near and rows.dtype == xp.double:
        return solution, Verdict(None, False)
    # A batch may show little of the targets' variance, but the part that X explains is known.
    if isinstance(summary, Moments):
        explained = xp.sum(solution.theta[1:, :] * summary.scatter[:, n:], axis=0)
    else:
        explained = xp.sum(summary.root[:, n:] ** 2, axis=0)
    unit, objection = xp.maximum(target_unit(rows), explained / summary.weight), None
    if solution.method != _NORMAL:
        rooted, others = scatter_root(summary), cutoffs(objective)[1:]
        while (objection := _objection(rooted, objective, solution.theta, unit)) and others:
            solution = _solve(summary, l2, objective.intercept, others.pop(0))
        if objection:
            solution = solution._replace(theta=_no_worse(rooted, objective, solution.theta))
    verdict = proven(rows, solution.theta, summary.diagonal(), unit)
    return solution, verdict._replace(objection=objection or verdict.objection)


def _stand_in(summary: ScatterRoot, objective: LinearObjective) -> LinearObjective:
    """The objective on a square root, whose gradients for the slopes are those of its rows."""
    n = objective.rows.n_features
    root = (summary if objective.intercept else summary.about_origin()).padded_root()
    share = root.shape[0] / summary.weight
    root = root * share**0.5
    rows = Rows(summary.xp, root[:, :n], summary.xp.double, objective.rows.names, y=root[:, n:])
    return LinearObjective(rows, SQUARED, objective.l2 * share, intercept=False)


def _objection(
    summary: ScatterRoot, objective: LinearObjective, theta: Array, unit: Array
) -> str | None:
    slopes = Proposal(summary.xp.concat([0 * theta[:1, :], theta[1:, :]]), "")
    # The root lacks the part of y that X cannot explain, so its cost is near 0 and no measure.
    return check(_stand_in(summary, objective), slopes, USUAL_TOL / EXACT_FIT, unit).objection


def _no_worse(summary: ScatterRoot, objective: LinearObjective, theta: Array) -> Array:
    """θ, or the best constant if that is better."""
    xp, n = summary.xp, objective.rows.n_features
    best = Best(_stand_in(summary, objective), xp.zeros_like(theta))
    best.consider(Proposal(xp.concat([0 * theta[:1, :], theta[1:, :]]), ""))
    mean, slopes = summary.mean * float(objective.intercept), best.theta[1:, :]
    return xp.concat([mean[n:] - xp.matmul(mean[None, :n], slopes), slopes])


def _in_feature_space(objective: LinearObjective, cutoff: Cutoff) -> tuple[Solution, Summary]:
    rows, l2, intercept = objective.rows, objective.l2, objective.intercept
    first = None if rows.is_wide else moments(rows)
    if first and first.is_conditioned(min(_goal(rows) / first.eps, DOUBLE_CONDITION)):
        solution = _solve(first, l2, intercept, cutoff)
        # An intercept that is a small difference of large means has lost digits all the same.
        level, intercepts = first.mean[rows.n_features :], solution.theta[0, :]
        if rows.nbytes > _SMALL_BYTES or rows.xp.all(abs(level) <= 10 * abs(intercepts)):
            return solution, first
    summary = summarise(rows, first)
    return _refined(_solve(summary, l2, intercept, cutoff), summary, objective), summary


def _goal(rows: Rows) -> float:
    """The relative error that needs no correction. On small data, correcting costs little."""
    return 2e-5 if rows.dtype != rows.xp.double else 1e-13 if rows.nbytes > _SMALL_BYTES else 2e-14


def _solve(summary: Summary, l2: float, intercept: bool, cutoff: Cutoff) -> Solution:
    xp, n = namespace_of(summary.mean), summary.rounding.shape[0]
    if not intercept:
        summary = scatter_root(summary).about_origin()
    if isinstance(summary, ScatterRoot) and summary.root.shape[0] == n:
        squared = summary.squared()
        summary = squared if squared.is_conditioned(STREAM_CONDITION) else summary
    if isinstance(summary, Moments):
        slopes = _by_normal_equations(xp, summary, l2, summary.scatter[:, n:])
        solution = Solution(slopes, int(xp.count_nonzero(summary.squares)), _NORMAL)
    else:
        slopes, root = by_qr(summary, l2, row_basis(summary, cutoff))
        solution = Solution(slopes, root.shape[1], "QR", root)
    intercepts = summary.mean[n:] - xp.matmul(summary.mean[:n], solution.theta)
    return Solution(xp.concat([intercepts[None, :], solution.theta]), *solution[1:])


def _by_normal_equations(xp: Namespace, summary: Moments, l2: float, values: Array) -> Array:
    """(scatter + λI)⁻¹ values, with 0 for constant columns."""
    scale, system = correlations(xp, summary.scatter[:, : summary.scatter.shape[0]])
    if l2:
        system = system + xp.diag(l2 / scale / scale)
    unscale = _unless_constant(xp, scale, summary.squares)[:, None]
    return unscale * xp.linalg.solve(system, unscale * values)


@elementwise
def _unless_constant(xp: Namespace, scale: Array, squares: Array) -> Array:
    return xp.where(squares > 0, 1 / scale, 0.0)


def _in_row_space(objective: LinearObjective, cutoff: Cutoff) -> Solution:
    rows, xp, l2 = objective.rows, objective.rows.xp, objective.l2
    wide = WideMatrix(rows, centre=objective.intercept)
    # Filling in the direction that centring took out changes no solution.
    system = wide.gram + xp.mean(xp.linalg.diagonal(wide.gram)) * wide.level * wide.level.T
    identity, largest = xp.eye(rows.n_rows, dtype=xp.double), xp.linalg.vector_norm(system)
    if xp.cholesky(system - largest / DOUBLE_CONDITION * identity) is not None:
        level = xp.matmul(wide.level.T**2, y := xp.cast(rows.y, xp.double))
        slopes = wide.mixed(xp.linalg.solve(system + l2 * identity, (y - level) * wide.root_weight))
        theta = xp.concat([level - xp.matmul(wide.mean()[None, :], slopes), slopes])
        return Solution(theta, wide.largest_rank, _DUAL)
    space = to_row_space(wide, cutoff)
    inner, _ = _in_feature_space(replace(objective, rows=space.rows), cutoff)
    return Solution(space.lift(inner.theta), inner.rank, f"{space.name}, {inner.method}")


def _refined(solution: Solution, summary: Summary, cost: LinearObjective) -> Solution:
    """Correct θ by Newton steps on the true residuals."""
    rows, xp, n = cost.rows, cost.rows.xp, cost.rows.n_features
    steps, dtype = 2, xp.double
    if isinstance(summary, Moments):
        steps, dtype = 1, xp.double if summary.eps == xp.eps(xp.double) else xp.float32
    is_precise_enough = dtype != rows.dtype == xp.float32 and isinstance(summary, Moments)
    if is_precise_enough or not solution.rank:
        return solution

    zero = xp.zeros(n, dtype=xp.double)
    mean = summary.mean[:n] if cost.intercept else zero
    shift, level = None, 0.0
    if cost.intercept:
        squares = summary.diagonal().scatter
        if xp.any(mean**2 * summary.weight > (1e4 if dtype == xp.double else 4) * squares):
            shift = xp.cast(xp.cast(mean, dtype), xp.double)
        if dtype != xp.double:
            rows, level = centred_targets(rows)
    cost = LinearObjective(rows.but(dtype=dtype, shift=shift), SQUARED, cost.l2, cost.intercept)
    origin = zero if shift is None else shift
    mean = mean - origin

    def inverse(values: Array) -> Array:
        if (B := solution.inverse_root) is not None:
            return xp.matmul(B, xp.matmul(B.T, values))
        about = summary if cost.intercept else scatter_root(summary).about_origin()
        squared = about if isinstance(about, Moments) else about.squared()
        return _by_normal_equations(xp, squared, cost.l2, values)

    slopes = solution.theta[1:, :]
    intercepts = solution.theta[0, :] + xp.matmul(origin, slopes) - level
    for _ in range(steps):
        gradient = cost(xp.concat([intercepts[None, :], slopes]))[1]
        step = inverse(gradient[1:, :] - mean[:, None] * gradient[0, :]) * summary.weight
        slopes, intercepts = slopes - step, intercepts - (gradient[0, :] - xp.matmul(mean, step))
    intercepts = intercepts + level - xp.matmul(origin, slopes)
    theta = xp.concat([intercepts[None, :], slopes])
    if not xp.all_finite(theta):
        return solution
    return solution._replace(theta=theta, method=f"{solution.method}, refined")
