"""Ridge and least squares on wide X from one m × m system: θ' = Aᵀ (AAᵀ + λI)⁻¹ y."""

from collections.abc import Iterator

from xpml.backend import Array
from xpml.linalg.moments import DOUBLE_CONDITION, Moments
from xpml.linalg.wide_matrix import WideMatrix
from xpml.objectives.centring import through
from xpml.optimize.result import Stop
from xpml.solvers.linear.check import Proposal
from xpml.solvers.linear.task import Task


def proposals(task: Task) -> Iterator[Proposal]:
    """Nothing, unless the rows are far from dependent."""
    objective, wide = task.objective, task.wide
    rows, xp, anchor = objective.rows, objective.rows.xp, wide.anchor
    if (system := _regular_gram(wide)) is None:
        return
    y = xp.cast(rows.y, xp.double)
    level = rows.targets().mean() * float(objective.intercept)
    system = xp.add_diagonal(system, objective.penalty.l2)
    mix = xp.linalg.solve(system, wide.root_weight * (y - level))
    origin, at_origin = xp.zeros(rows.n_features, dtype=xp.double), level
    if objective.intercept:  # The fit at one row fixes θ₀ without a pass for the mean row.
        origin = wide.anchor_row()
        at_origin = level + xp.matmul(wide.gram[anchor, :], mix) / wide.root_weight[anchor, 0]
    theta = through(xp, origin, at_origin, wide.mixed(mix))
    # In float64, the system's condition proves θ, and only the targets' level is left to judge by.
    proof = Moments(rows.total_weight, level, level[:0], level[:0], xp.eps(xp.double))
    yield task.with_summary(
        Proposal(
            theta,
            Stop.SOLVED,
            "dual normal equations",
            proof=None if rows.uses_float32 else proof,
            rank=wide.largest_rank,
        )
    )


def _regular_gram(wide: WideMatrix) -> Array | None:
    """AAᵀ with the null space of centring and of weightless rows filled, if it is conditioned."""
    xp, gram = wide.xp, wide.gram
    # No eigenvalue exceeds the largest sum of a row.
    size = float(xp.max(xp.sum(xp.abs(gram), axis=1)))
    if not 1e-290 < size < 1e290:
        return None
    system = gram + size * wide.level * wide.level.T
    system = xp.add_diagonal(system, size * xp.astype(wide.root_weight[:, 0] == 0, xp.double))
    lowered = xp.add_diagonal(xp.asarray(system, copy=True), -size / DOUBLE_CONDITION)
    return None if xp.cholesky(lowered) is None else system
