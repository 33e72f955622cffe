"""Fitting a linear model of any loss by L-BFGS, preconditioned with its own Hessian."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace

from xpml.backend import Array
from xpml.data.rows import Rows
from xpml.moments import centred_targets, impression
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT, LinearObjective, logits
from xpml.objectives.losses import SQUARED
from xpml.solvers.curvature import Curvature
from xpml.solvers.lbfgs import LBFGS
from xpml.solvers.monitor import Monitor
from xpml.solvers.row_space import RowSpace
from xpml.solvers.spectrum import rank, without_null_part

Describe = Callable[[Array], Array]

_NO_OPTIMUM = (
    "No optimum exists: some or all rows are perfectly separable, so with l2=0 the coefficients "
    "could grow without limit. The predictions are usable; set l2 > 0 for meaningful coefficients."
)
_LEAST_HEAD_START_ROWS = 2000
_QUICK_ROW_SPACE = 2048  # With more rows than this, first see whether the diagonal will do.


def quasi_newton(objective: LinearObjective, theta: Array, monitor: Monitor) -> Array:
    """Minimise the objective from θ of shape (1 + features, outputs)."""
    rows = objective.rows
    m, n = rows.n_rows, rows.n_features
    if n < m:
        return _minimise(objective, theta, monitor, lambda theta: theta)
    if m > _QUICK_ROW_SPACE and objective.l2:
        price = m / 30 + m * m / (5 * n)
        theta = _minimise(objective, theta, monitor, lambda theta: theta, price)
        if monitor.converged or monitor.complaint or not monitor.allows_step():
            return theta
    space = RowSpace(rows, centre=objective.intercept)
    if rows.xp.any(theta[1:, :] != 0):
        theta = space.project_theta(theta)
    else:
        theta = theta[: 1 + max(space.rank, 1), :]
    reduced = replace(objective, rows=space.rows())
    return space.lift_theta(_minimise(reduced, theta, monitor, space.lift_theta))


def _minimise(
    objective: LinearObjective,
    theta: Array,
    monitor: Monitor,
    describe: Describe,
    limit: float = math.inf,
) -> Array:
    rows, xp = objective.rows, objective.rows.xp
    theta, is_singular = _run(objective, theta, monitor, describe, limit)
    can_go_on = monitor.allows_step(limit) and monitor.complaint != _NO_OPTIMUM
    if is_singular and rows.dtype != xp.wide and can_go_on:
        monitor.complaint = None
        in_float64 = replace(objective, rows=rows.but(dtype=xp.wide))
        theta, is_singular = _run(in_float64, theta, monitor, describe, limit)
    if is_singular and rows.n_features < rows.n_rows:
        return without_null_part(rows, theta, objective.intercept)
    return theta


def _is_held_by_nothing(objective: LinearObjective, theta: Array) -> bool:
    """Whether some direction of θ affects only rows that are already classified with certainty."""
    rows, xp = objective.rows.but(dtype=objective.rows.xp.wide), objective.rows.xp
    in_doubt = rows.map(
        lambda block: objective.loss.curvature(xp, logits(xp, theta, block.X)) > 1e-8,
        scratch=SCRATCH_PER_LOGIT * theta.shape[1],
    )
    if xp.all(in_doubt) or rows.n_features >= rows.n_rows:
        return not xp.all(in_doubt)
    full = rank(rows, objective.intercept)
    for j in range(theta.shape[1]):
        weight = xp.astype(in_doubt[:, j], xp.wide) * (1.0 if rows.weight is None else rows.weight)
        if not xp.any(weight > 0) or rank(rows.but(weight=weight), objective.intercept) < full:
            return True
    return False


def _run(
    objective: LinearObjective, theta: Array, monitor: Monitor, describe: Describe, limit: float
) -> tuple[Array, bool]:
    """L-BFGS on data moved near the origin. Returns θ, and whether the Hessian was singular."""
    rows, xp = objective.rows, objective.rows.xp
    shift, level = None, 0.0
    if objective.intercept:
        shift = impression(rows).offset(xp, 4.0 if rows.dtype == xp.float32 else 300.0)
        rows = rows if shift is None else rows.but(shift=shift)
        if objective.loss is SQUARED:
            rows, level = centred_targets(rows)

    def moved(theta: Array, sign: int) -> Array:
        change = -level if shift is None else xp.matmul(shift, theta[1:, :]) - level
        return xp.concat([theta[:1, :] + sign * change, theta[1:, :]])

    centred = replace(objective, rows=rows)
    curvature = Curvature(centred, monitor, _floors(centred))
    x, search = curvature.packed(moved(theta, 1)), None
    if objective.loss is not SQUARED and not xp.any(theta[1:, :] != 0):
        search = _with_head_start(curvature, x)
    search = search or _search(curvature, x)
    x = search.run(monitor, lambda x: describe(moved(curvature.theta(x), -1)), limit)
    is_suspect = monitor.converged and curvature.is_singular and not objective.l2
    if curvature.is_unbounded or (
        is_suspect and _is_held_by_nothing(objective, moved(curvature.theta(x), -1))
    ):
        x = curvature.before_tails(x)
        monitor.converged, monitor.complaint = False, _NO_OPTIMUM
    return moved(curvature.theta(x), -1), curvature.is_singular


def _search(curvature: Curvature, x: Array) -> LBFGS:
    xp = curvature.xp
    return LBFGS(xp, curvature.evaluate, x, curvature, xp.eps(curvature.rows.dtype))


def _with_head_start(whole: Curvature, x: Array) -> LBFGS | None:
    """On many rows, a search that has taken its first rough steps on a sample of them."""
    rows, xp = whole.rows, whole.xp
    count = min(rows.n_rows // 16, max(200 * rows.n_features, 20_000))
    if count < max(20 * rows.n_features, _LEAST_HEAD_START_ROWS):
        return None
    X, y, weight, _, _ = rows.probe(count)
    # A class or column that the sample barely shows would be fitted to noise.
    counted = xp.ones_like(y[:, :1]) if weight is None else xp.sign(weight)[:, None]
    if xp.any(xp.minimum(xp.sum(counted * y, axis=0), xp.sum(counted * (1 - y), axis=0)) < 50):
        return None
    X = X * xp.astype(xp.sum(xp.astype(X != 0, X.dtype), axis=0) >= 50, X.dtype)
    if not xp.all_finite(xp.sum(X, axis=0)):
        return None
    sample = Rows(
        xp, X, rows.dtype, y=y, weight=None if weight is None else xp.cast(weight, xp.wide)
    )
    objective = replace(whole.objective, rows=sample, l2=whole.objective.l2 * count / rows.n_rows)
    monitor = Monitor(max_iter=4, tol=0)
    part = Curvature(objective, monitor, whole.floors)
    rough = _search(part, x)
    before = rough.costs
    search = _search(whole, rough.run(monitor, part.theta))
    # A wild value outside the sample can make that start far worse than none.
    return search if all(map(operator.lt, search.costs, before)) else None


def _floors(objective: LinearObjective) -> list[float]:
    """For each problem, a gap that is negligible even where the cost tends to zero."""
    rows, xp = objective.rows, objective.rows.xp
    if objective.loss is SQUARED:
        y = xp.cast(rows.y, xp.wide)
        return xp.floats((8 * xp.eps(rows.dtype)) ** 2 * rows.average(y * y))
    floor = 0.0
    if not objective.l2:
        weight = rows.weight
        lightest = 1.0 if weight is None else float(xp.min(xp.where(weight > 0, weight, xp.inf)))
        floor = 1e-6 * lightest / rows.total_weight
    return [floor] * (1 if objective.loss.couples_outputs else rows.n_outputs)
