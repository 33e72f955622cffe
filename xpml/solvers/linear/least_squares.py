"""Ridge and least squares by direct methods, as accurate as the data allows.

Well-conditioned data takes one pass and the normal equations. Anything else is solved from a square
root of the scatter and refined on its residuals. Of several solutions, that with the least ‖θ'‖ in
the user's units is returned.
"""

from collections.abc import Iterator
from dataclasses import replace

from xpml import speed
from xpml.backend import Array, Namespace, elementwise, namespace_of
from xpml.linalg import square_roots
from xpml.linalg.moments import (
    DOUBLE_CONDITION,
    Cutoff,
    Moments,
    centred_targets,
    correlations,
    moments,
)
from xpml.linalg.row_space import row_basis
from xpml.linalg.square_roots import ScatterRoot, Summary, by_qr, scatter_root, summarise
from xpml.objectives.centring import centred, slopes_gradient, through, uncentred
from xpml.objectives.linear_model import LinearObjective
from xpml.optimize.result import Stop
from xpml.solvers.linear.check import Proposal
from xpml.solvers.linear.task import Task, cutoffs


def proposals(task: Task) -> Iterator[Proposal]:
    """First in the user's float, and then in float64 with each way of judging the rank."""
    objective, rows, monitor = task.objective, task.objective.rows, task.monitor
    first, *others = cutoffs(objective)
    retries = [first] * (rows.uses_float32 and first is Cutoff.EXACT) + others
    for i, cutoff in enumerate([first, *retries]):
        found = _direct(objective.in_float64() if i else objective, cutoff, task.moments)
        if monitor.n_iter:  # It finishes an iterative fit, on columns too many to keep squared.
            found.rank = found.summary = None
            monitor.record(float(rows.xp.sum(objective(found.x)[0])), found.x, task.describe)
        yield found


def _direct(objective: LinearObjective, cutoff: Cutoff, known: Moments | None) -> Proposal:
    rows, xp = objective.rows, objective.rows.xp
    is_large = rows.nbytes > speed.FREE_REFINEMENT_BYTES
    goal = 2e-5 if rows.uses_float32 else 1e-13 if is_large else 2e-14  # A relative error.
    first = None if rows.is_wide else known or moments(rows)
    if first and first.is_conditioned(min(goal / first.eps, DOUBLE_CONDITION)):
        found = solved(first, objective, cutoff)[0]
        # An intercept that is a small difference of large means has lost digits all the same.
        if is_large or xp.all(abs(first.mean[rows.n_features :]) <= 10 * abs(found.x[0, :])):
            return found
    summary = summarise(rows, first)
    return _refined(*solved(summary, objective, cutoff), summary, objective)


def solved(summary: Summary, objective: LinearObjective, cutoff: Cutoff) -> tuple[Proposal, Array]:
    """θ from a summary; and after QR, the B for which BBᵀ is the pseudo-inverse of scatter + λI."""
    xp, n, l2 = namespace_of(summary.mean), summary.rounding.shape[0], objective.penalty.l2
    used = summary if objective.intercept else scatter_root(summary).for_model(False)
    if isinstance(used, ScatterRoot) and used.root.shape[0] == n:
        squared = used.squared()
        used = squared if squared.is_conditioned(square_roots.STREAM_CONDITION) else used
    if isinstance(used, Moments):
        slopes, root = _by_normal_equations(xp, used, l2, used.scatter[:, n:]), None
        route, rank = "normal equations", int(xp.count_nonzero(used.squares))
    else:
        slopes, root = by_qr(used, l2, row_basis(used, cutoff))
        route, rank = "QR", root.shape[1]
    proof = summary if root is None and isinstance(summary, Moments) else None
    theta = through(xp, used.mean[:n], used.mean[n:], slopes)
    return Proposal(theta, Stop.SOLVED, route, None, proof, rank, summary), root


def _by_normal_equations(xp: Namespace, summary: Moments, l2: float, values: Array) -> Array:
    """(scatter + λI)⁻¹ values, with 0 for constant columns."""
    scale, system = correlations(xp, summary.scatter[:, : summary.scatter.shape[0]])
    if l2:
        system = xp.add_diagonal(system, l2 / scale / scale)
    unscale = _unless_constant(xp, scale, summary.squares)[:, None]
    return unscale * xp.linalg.solve(system, unscale * values)


@elementwise
def _unless_constant(xp: Namespace, scale: Array, squares: Array) -> Array:
    return xp.where(squares > 0, 1 / scale, 0.0)


def _refined(
    found: Proposal, B: Array | None, summary: Summary, objective: LinearObjective
) -> Proposal:
    """Correct θ by Newton steps on the true residuals."""
    rows, xp, n = objective.rows, objective.rows.xp, objective.rows.n_features
    steps, dtype = 2, xp.double
    if isinstance(summary, Moments):
        steps, dtype = 1, xp.double if summary.eps == xp.eps(xp.double) else xp.float32
    is_precise_enough = dtype != rows.dtype == xp.float32 and isinstance(summary, Moments)
    if is_precise_enough or not found.rank:
        return found

    mean = origin = xp.zeros(n, dtype=xp.double)
    rows, level = rows.but(dtype=dtype), None
    if objective.intercept:
        mean, squares = summary.mean[:n], summary.diagonal().scatter
        if xp.any(mean**2 * summary.weight > (1e4 if dtype == xp.double else 4) * squares):
            origin = xp.cast(xp.cast(mean, dtype), xp.double)
            rows, mean = rows.but(shift=origin), mean - origin
        if dtype != xp.double:
            rows, level = centred_targets(rows)

    def inverse(values: Array) -> Array:
        if B is not None:
            return xp.matmul(B, xp.matmul(B.T, values))
        about = summary if objective.intercept else scatter_root(summary).for_model(False)
        squared = about if isinstance(about, Moments) else about.squared()
        return _by_normal_equations(xp, squared, objective.penalty.l2, values)

    theta = centred(xp, found.x, origin, level)
    for _ in range(steps):
        gradient = objective.on(rows)(theta)[1]
        step = inverse(slopes_gradient(gradient, mean)) * summary.weight
        theta = theta - through(xp, mean, gradient[:1, :], step)
    theta = uncentred(xp, theta, origin, level)
    refined = replace(found, x=theta, route=f"{found.route}, refined")
    return refined if xp.all_finite(theta) else found
