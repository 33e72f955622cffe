"""Descent with the cost's `Curvature` as its preconditioner, and more careful ways to run it.

None of this changes the objective, so λ stays in the user's units.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from xpml import speed
from xpml.backend import Array
from xpml.data import Block, Rows
from xpml.data.arrays import is_float32
from xpml.exceptions import TooLargeError
from xpml.linalg.columns import quantiles
from xpml.linalg.graded_svd import graded_svd
from xpml.linalg.moments import Cutoff, centred_targets
from xpml.linalg.row_space import rank_of, row_basis
from xpml.linalg.square_roots import ScatterRoot, by_qr, scatter_root, summarise
from xpml.objectives.centring import centred, uncentred
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT, LinearObjective, logits
from xpml.optimize.descent import Descent
from xpml.optimize.result import Stop
from xpml.solvers.linear.check import CERTAIN, USUAL_TOL, Proposal
from xpml.solvers.linear.curvature import Curvature
from xpml.solvers.linear.low_rank import LowRankCurvature
from xpml.solvers.linear.sampled_start import started_search
from xpml.solvers.linear.stochastic import adaptive_epochs
from xpml.solvers.linear.task import Rotation, Task, cutoffs

_UNEVEN = 1e-4  # A direction this much weaker than the strongest is near the Hessian's damping.


def proposals(task: Task) -> Iterator[Proposal]:
    """The user's solver, in the user's float."""
    yield _run_warily(task, task.patience)


def brief_proposals(task: Task) -> Iterator[Proposal]:
    """The same, for as many steps as the row space of wide data would cost."""
    yield _run_warily(task, _row_space_steps(task.objective.rows))


def low_rank_proposals(task: Task) -> Iterator[Proposal]:
    """Under a low-rank Hessian, for as long as the row space or two dense Hessians would take."""
    rows = task.objective.rows
    steps = max(speed.LOW_RANK_STEPS, _row_space_steps(rows) * rows.is_wide)
    yield _run_warily(task, steps, LowRankCurvature)


def _row_space_steps(rows: Rows) -> float:
    m, n = rows.n_rows, rows.n_features
    return m / 30 + m * m / (5 * n)


def restarted_proposals(task: Task) -> Iterator[Proposal]:
    """A diagonal's forecast is rough, so a result that fails may need only more steps."""
    exact = _by_lbfgs(task)
    for _ in range(4):
        yield _run(exact, exact.start(), tol=USUAL_TOL)


def careful_proposals(task: Task) -> Iterator[Proposal]:
    """In float64 and aware of X's rank; then by L-BFGS; then on X's singular vectors."""
    exact, xp = _by_lbfgs(task), task.objective.rows.xp
    summary = feature_summary(exact.objective.rows, task.objective.intercept)
    for cutoff in cutoffs(task.objective):
        basis = row_basis(summary, cutoff)
        if _is_even(summary, basis.shape[1]):
            if (steps := task.first_step + task.patience - task.monitor.n_iter) > 0:
                yield _shortest(replace(exact, descent=task.descent), summary, basis, steps)
            if task.descent.solver != "lbfgs":
                yield _shortest(exact, summary, basis, exact.patience, USUAL_TOL)
        if basis.shape[1]:
            # On X's singular vectors, scaling the columns brings out the weakest direction.
            basis = xp.matmul(basis, graded_svd(xp, xp.matmul(summary.padded_root(), basis))[2])
        rotation = Rotation.to_basis(task.objective.rows, "singular vectors", summary.mean, basis)
        yield from exact.rotated(rotation, _afresh)
    # The exact optimum may lie where no float can follow. A damped Hessian stops short of that.
    yield _run(exact, exact.start(), tol=USUAL_TOL)


def _by_lbfgs(task: Task) -> Task:
    return replace(task, objective=task.objective.in_float64(), descent=Descent("lbfgs"))


def _run_warily(task: Task, steps: float, kind: type[Curvature] = Curvature) -> Proposal:
    """Run for so many steps, or until the problem proves too hard for this arithmetic."""
    try:
        return _run(task, task.start(), steps, nullity=0, kind=kind)
    except TooLargeError:
        if not task.objective.rows.uses_float32:
            raise
        return Proposal(task.start(), Stop.STALLED, task.descent.name)


def _afresh(task: Task) -> Iterator[Proposal]:
    """From zeros, if restating the problem has spoilt θ."""
    xp, objective, theta = task.objective.rows.xp, task.objective, task.start()
    zeros = xp.zeros_like(theta)
    theta = xp.where(objective(theta)[0] <= objective(zeros)[0], theta, zeros)
    # A wild value's long tail no longer shows in any one column, so only slow gains reveal it.
    yield _run(task, theta, task.patience, tol=USUAL_TOL / (100 if objective.penalty else 1))


def _shortest(
    task: Task, summary: ScatterRoot, basis: Array, steps: float, tol: float = math.inf
) -> Proposal:
    """Run despite dependent columns, then take the least ‖θ'‖ that has the same logits."""
    xp, root = summary.xp, summary.padded_root()
    nullity = int(xp.count_nonzero(summary.diagonal().squares)) - basis.shape[1]
    found = _run(task, task.start(), steps, nullity, tol)
    theta, stop = found.x, found.stop
    if stop is Stop.NO_OPTIMUM and nullity and is_float32(task.objective.rows.X):
        stop = Stop.STALLED  # It may have separated the classes by their rounding.
    if basis.shape[1] == basis.shape[0]:
        return Proposal(theta, stop, f"{found.route}, in float64")
    with_logits = replace(summary, root=xp.concat([root, xp.matmul(root, theta[1:, :])], axis=1))
    slopes = by_qr(with_logits, 0.0, basis)[0]
    moved = xp.matmul(summary.mean[None, :], theta[1:, :] - slopes)
    return Proposal(xp.concat([theta[:1, :] + moved, slopes]), stop, f"{found.route}, least norm")


def _run(
    task: Task,
    theta: Array,
    steps: float = math.inf,
    nullity: int | None = None,
    tol: float = math.inf,
    kind: type[Curvature] = Curvature,
) -> Proposal:
    """The task's solver on X moved near the origin, to the user's tolerance or a tighter `tol`."""
    objective, descent, monitor = task.objective, task.descent, task.monitor
    rows, xp = objective.rows, objective.rows.xp
    origin = centre = xp.zeros(rows.n_features, dtype=xp.double)
    level = None
    if objective.intercept:
        is_dear = not rows.uses_float32 and rows.nbytes > xp.cache_bytes
        seen = quantiles(rows)
        shift, centre = seen.offset(xp, 300.0 if is_dear else 4.0), seen.median
        if not objective.loss.has_classes:
            rows, level = centred_targets(rows)
        if shift is not None:
            rows, origin = rows.but(shift=shift), shift

    def original(x: Array) -> Array:
        return uncentred(xp, curvature.theta(x), origin, level)

    def describe(x: Array) -> Array:
        return task.describe(original(x))

    with monitor.tightened(tol):
        curvature = kind(objective.on(rows), monitor, monitor.n_iter + steps, nullity)
        x = curvature.packed(centred(xp, theta, origin, level))
        if descent.is_stochastic:
            end = adaptive_epochs(curvature, x, descent, monitor, describe)
        else:
            end = started_search(curvature, x, descent).run(monitor, describe)
    x, stop = end.x, end.stop
    is_spent = rows.rotation is not None and monitor.n_iter >= curvature.limit
    has_ended = stop is Stop.SETTLED or is_spent
    is_suspect = has_ended and curvature.is_singular and not objective.penalty
    if curvature.is_too_hard:
        stop = monitor.stop()  # A singular Hessian forecasts nothing.
    elif curvature.is_unbounded or (is_suspect and _is_held_by_nothing(objective, original(x))):
        # Shorter steps than those of L-BFGS can mistake a long tail for an endless one.
        x = curvature.before_tails(x)
        stop = Stop.NO_OPTIMUM if descent.solver == "lbfgs" else monitor.stop()
    elif is_spent and objective.penalty and monitor.history[-1] < USUAL_TOL * CERTAIN:
        stop = Stop.SETTLED  # No cost is below 0, so the gap is smaller still.
    measured = curvature.measured_at(x, centre)
    return Proposal(original(x), stop, f"{end.route}, {curvature.form.value}", measured)


def feature_summary(rows: Rows, intercept: bool) -> ScatterRoot:
    """The features alone, centred if the model has an intercept."""
    return scatter_root(summarise(rows.features())).for_model(intercept)


def _is_even(summary: ScatterRoot, rank: int) -> bool:
    """Whether every direction that the scaled columns have is strong."""
    xp, root = summary.xp, summary.padded_root()
    sizes = xp.linalg.svdvals(root / xp.maximum(xp.linalg.vector_norm(root, axis=0), 1e-300))
    return rank > 0 and bool(sizes[rank - 1] >= _UNEVEN * sizes[0])


def _is_held_by_nothing(objective: LinearObjective, theta: Array) -> bool:
    """Whether some direction of θ affects only rows that are already classified with certainty."""
    rows, xp = objective.rows.in_float64(), objective.rows.xp
    loss, full = objective.loss, None

    def doubt(j: int, block: Block) -> Array:
        in_doubt = loss.curvature(xp, logits(xp, theta, block.X)) > 1e-8
        return block.weighted(xp.astype(in_doubt, xp.double))[:, j]

    def rank(rows: Rows) -> int:
        return rank_of(feature_summary(rows, objective.intercept), Cutoff.ROUNDED)

    for j in range(theta.shape[1]):
        scratch = SCRATCH_PER_LOGIT * theta.shape[1]
        doubted = rows.but(weight=rows.map(partial(doubt, j), scratch=scratch))
        if doubted.total_weight == rows.total_weight:
            continue
        full = full or rank(rows)
        if not doubted.total_weight or rank(doubted) < full:
            return True
    return False
