"""Least squares on rows that are gone, of which a summary and the last batch are left."""

from dataclasses import replace

from xpml.data import Rows
from xpml.linalg.moments import Cutoff, Moments
from xpml.linalg.square_roots import ScatterRoot, Summary, scatter_root
from xpml.objectives.centring import through
from xpml.objectives.linear_model import LinearObjective
from xpml.solvers.linear.check import (
    EXACT_FIT,
    USUAL_TOL,
    Best,
    Proposal,
    Verdict,
    check,
    has_far_intercept,
    proven,
    target_unit,
)
from xpml.solvers.linear.least_squares import solved
from xpml.solvers.linear.task import cutoffs


def from_summary(summary: Summary, objective: LinearObjective) -> tuple[Proposal, Verdict]:
    """The objective has the rows of the last batch."""
    rows, xp, n = objective.rows, objective.rows.xp, objective.rows.n_features
    if (scale := objective.penalty.scale) is not None:
        found, verdict = from_summary(summary.scaled(1 / scale[:, 0]), objective.standardised())
        return replace(found, x=xp.concat([found.x[:1, :], found.x[1:, :] / scale])), verdict
    found, root = solved(summary, objective, Cutoff.usual(objective.penalty.l2))
    is_near = root is None and not has_far_intercept(xp, found.x, summary.mean[n:])
    if is_near and not rows.uses_float32:
        return found, Verdict(None, False)
    # A batch may show little of the targets' variance, but the part that X explains is known.
    if isinstance(summary, Moments):
        explained = xp.sum(found.x[1:, :] * summary.scatter[:, n:], axis=0)
    else:
        explained = xp.sum(summary.root[:, n:] ** 2, axis=0)
    unit, objection = xp.maximum(target_unit(rows), explained / summary.weight), None
    if root is not None:
        stand_in, others = _stand_in(scatter_root(summary), objective), cutoffs(objective)[1:]
        # The root lacks the part of y that X cannot explain, so its cost is near 0 and no measure.
        tol = USUAL_TOL / EXACT_FIT
        while True:
            slopes = xp.concat([0 * found.x[:1, :], found.x[1:, :]])
            if not ((objection := check(stand_in, slopes, tol, None, unit).objection) and others):
                break
            found = solved(summary, objective, others.pop(0))[0]
        if objection:  # The best constant may be better.
            (best := Best(stand_in, lambda: xp.zeros_like(slopes))).consider(slopes)
            mean = summary.mean * float(objective.intercept)
            found.x = through(xp, mean[:n], mean[n:], best.theta[1:, :])
    verdict = proven(rows, found.x, summary.diagonal(), unit)
    return found, verdict._replace(objection=objection or verdict.objection)


def _stand_in(summary: ScatterRoot, objective: LinearObjective) -> LinearObjective:
    """The objective on a square root, whose gradients for the slopes are those of its rows."""
    n = objective.rows.n_features
    root = summary.for_model(objective.intercept).padded_root()
    share = root.shape[0] / summary.weight
    root = root * share**0.5
    rows = Rows(summary.xp, root[:, :n], summary.xp.double, objective.rows.names, y=root[:, n:])
    return replace(objective, rows=rows, penalty=objective.penalty * share, intercept=False)
