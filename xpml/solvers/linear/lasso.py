"""The routes of a fit with an L1 penalty."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

from xpml import speed
from xpml.backend import Array
from xpml.linalg.columns import quantiles
from xpml.linalg.moments import Moments, centred_targets, moments
from xpml.objectives.centring import centred, uncentred
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.penalties import Penalty
from xpml.optimize.active_set import elastic_net_minimum
from xpml.optimize.result import Stop
from xpml.solvers.linear.check import CERTAIN, EXACT_FIT, Proposal, target_unit
from xpml.solvers.linear.proximal_newton import ProximalNewton
from xpml.solvers.linear.quasi_newton import preconditioned_steps
from xpml.solvers.linear.sampled_start import sample_of
from xpml.solvers.linear.task import Task
from xpml.solvers.linear.variants import Variants

_FAR_SPREADS = 10.0  # Further from 0, a column's products would lose over two digits.
_RUN_STEPS = 100  # After these, the diagonal is measured again.
_NEWTON_STEPS = 300  # A fit that takes so many has a plateau, and is worth a large Hessian.


def near_origin(objective: LinearObjective) -> LinearObjective:
    """In float64, with far columns and the targets moved to 0 if an intercept can follow."""
    rows = objective.rows.in_float64()
    if objective.intercept:
        rows = rows.but(shift=quantiles(rows.features()).offset(rows.xp, _FAR_SPREADS))
        rows = rows if objective.loss.has_classes else centred_targets(rows)[0]
    return objective.on(rows)


def newton_for(objective: LinearObjective, most_parameters: int = 0) -> ProximalNewton:
    """A pass over sparse X is so cheap that a Hessian pays only for fewer parameters."""
    share = 1 if objective.rows.n_features <= objective.rows.square_limit else 4
    return ProximalNewton(most_parameters or speed.WORKING_SET_PARAMETERS // share)


def newton_proposals(task: Task, most_parameters: int = 0) -> Iterator[Proposal]:
    """Proximal Newton steps, if the coefficients in use are few enough; then more tightly."""
    if task.moments and not task.monitor.n_iter:
        yield _from_moments(task, task.moments)
    variants, describe, x = _restated(task)
    x = x if task.monitor.n_iter else _from_a_sample(variants, x)
    monitor, solver, floor = task.monitor, newton_for(task.objective, most_parameters), _floor(task)
    for tightening in (1, 1e-2, 1e-4):
        first_step, tol = monitor.n_iter, (monitor.tol or 1e-12) * tightening
        for x, costs in solver.steps(variants, x, tol, tol * floor):  # noqa: B020
            _record(task, costs, x, describe)
            if not monitor.allows_step():
                break
        if solver.is_settled:
            monitor.run_out(monitor.history[-1], x, lambda x: task.describe(describe(x)))
        if monitor.n_iter > first_step:
            yield Proposal(describe(x), monitor.stop(solver.is_settled), "proximal Newton")
        if not solver.is_settled:
            return


def _from_moments(task: Task, known: Moments) -> Proposal:
    """After a search for least squares, one step ends the fit, and needs no pass."""
    xp, penalty, n = task.objective.rows.xp, task.objective.penalty, task.objective.rows.n_features
    scatter, cross, start = known.scatter[:, :n], known.scatter[:, n:], task.start()[1:, :]
    ridge, threshold = (
        part + xp.zeros((n, 1), dtype=xp.double) for part in (penalty.curvature, penalty.threshold)
    )
    gradient = xp.matmul(scatter, start) - cross + ridge * start
    slopes = xp.stack(
        [
            elastic_net_minimum(
                xp, scatter, ridge[:, 0], gradient[:, j], start[:, j], threshold[:, 0], 0.0
            )
            for j in range(start.shape[1])
        ],
        axis=1,
    )
    theta = xp.concat([(known.mean[n:] - xp.matmul(known.mean[:n], slopes))[None, :], slopes])
    return Proposal(theta, Stop.SOLVED, "proximal Newton")


def _from_a_sample(variants: Variants, x: Array) -> Array:
    """A nearer start for many rows, if a few steps on a sample of them find one."""
    objective = variants.objective
    if objective.loss.is_quadratic or not (sample := sample_of(objective)[0]):
        return x
    share = sample.rows.total_weight / objective.rows.total_weight
    squares, weight = variants.squares * share, variants.weight * share
    few = Variants(sample, variants.penalty * share, None, variants.mean, squares, weight)
    steps = list(islice(newton_for(objective).steps(few, x, 1e-3, 0 * weight), 8))
    return steps[-1][0] if steps and variants(x)[0][0] > variants(steps[-1][0])[0][0] else x


def orthant_proposals(task: Task) -> Iterator[Proposal]:
    """For more coefficients in use than a Hessian could hold. It goes on until the check passes."""
    (variants, describe, x), monitor, floor = _restated(task), task.monitor, _floor(task)
    xp, tol = variants.xp, monitor.tol
    while True:
        limit, is_settled = monitor.n_iter + _RUN_STEPS, False
        steps = preconditioned_steps(variants, x, has_l1=True)
        next(steps)
        while monitor.allows_step(limit) and not is_settled:
            x, costs, gaps, *_ = next(steps)
            _record(task, costs, x, describe)
            gained = (
                math.inf if monitor.n_iter <= 10 else monitor.history[-11] - monitor.history[-1]
            )
            gap = xp.maximum(gaps, gained * task.objective.rows.total_weight)
            is_settled = tol > 0 and bool(xp.all(gap <= tol * (costs + floor)))
        if (stop := monitor.stop(is_settled)) is not Stop.STALLED:
            yield Proposal(describe(x), stop, "orthant-wise L-BFGS")
            tol /= 10
        elif monitor.n_iter % _NEWTON_STEPS < _RUN_STEPS:
            yield Proposal(describe(x), stop, "orthant-wise L-BFGS")
            yield from newton_proposals(task, 2 * speed.WORKING_SET_PARAMETERS)
            x = _restated(task)[2]


def _record(task: Task, costs: Array, x: Array, describe: Callable[[Array], Array]) -> None:
    cost = float(costs[0]) / task.objective.rows.total_weight
    task.monitor.record(cost, x, lambda x: task.describe(describe(x)))


def _floor(task: Task) -> Array:
    """m times a cost that counts as the least there is."""
    rows, xp = task.objective.rows, task.objective.rows.xp
    least = CERTAIN if task.objective.loss.has_classes else EXACT_FIT * xp.min(target_unit(rows))
    return rows.total_weight * least


def _restated(task: Task) -> tuple[Variants, Callable[[Array], Array], Array]:
    """The task as a single variant, the way from its x to θ, and its start."""
    objective, xp = near_origin(task.objective), task.objective.rows.xp
    rows, given = objective.rows, objective.penalty
    origin = xp.zeros(rows.n_features, dtype=xp.double) if rows.shift is None else rows.shift
    columns = task.moments or moments(task.objective.rows.features().in_float64(), diagonal=True)
    mean, squares = columns.mean[: rows.n_features] - origin, columns.squares
    if not objective.intercept:
        mean, squares = 0 * mean, squares + columns.weight * mean * mean
    penalty = Penalty(given.l2, given.l1, None if given.scale is None else given.scale.T)
    weight = xp.full(1, rows.total_weight, dtype=xp.double)
    variants = Variants(
        objective, penalty, None, mean[None, None, :], squares[None, None, :], weight
    )
    x = centred(xp, task.start(), origin, rows.y_shift).T[None, ...]
    return variants, lambda x: uncentred(xp, x[0, ...].T, origin, rows.y_shift), x
