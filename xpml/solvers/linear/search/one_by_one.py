"""An ordinary fit for each fold: on long tables of level codes, and for a batch's leftovers."""

from collections.abc import Callable
from dataclasses import replace

from xpml.backend import Array
from xpml.objectives.centring import centred, uncentred
from xpml.objectives.penalties import Penalty
from xpml.optimize.descent import Descent
from xpml.optimize.monitor import Monitor
from xpml.solvers.linear.check import USUAL_TOL
from xpml.solvers.linear.plan import fitted
from xpml.solvers.linear.search.folded import Folded

_LONG_TOL = 1e-6  # Far below what the chance of 50,000 rows does to a held-out loss.
_MOST_STEPS = 2000  # Twice those of a default fit, as users cannot raise this.


def in_turn() -> Callable[[Folded, Array, Array], Array]:
    """A method for ridge, in which each fold starts from its own fit for the nearest λ so far."""
    known: dict[float, Array] = {}

    def solve(folded: Folded, l1: Array, l2: Array) -> Array:
        found = []
        for strength in folded.xp.floats(l2):
            nearest = min(
                known, key=lambda other: abs(other - strength) / (other + strength), default=None
            )
            start = None if nearest is None or not strength else known[nearest]
            found.append(separately(folded, slice(None), 0.0, strength, start, _LONG_TOL))
            known[strength] = found[-1]
        return folded.xp.stack(found, axis=1)

    return solve


def separately(
    folded: Folded, folds: slice, l1: float, l2: float, start: Array = None, tol: float = USUAL_TOL
) -> Array:
    """x of shape (folds, outputs, 1 + features). `folded` notes any failure of the check."""
    xp, level = folded.xp, folded.objective.rows.y_shift
    start = folded.start()[:, 0, ...] if start is None else start

    def fit(fold: int) -> Array:
        rows, share = folded.folds.training(fold, folded.given.rows), float(folded.share[fold])
        scale = folded.scale[fold, :][:, None] if folded.is_standardised else None
        penalty = Penalty(l2, l1, scale) * share
        objective = replace(folded.given, rows=rows.in_float64(), penalty=penalty)
        monitor, descent = Monitor(_MOST_STEPS, tol), Descent("lbfgs", is_automatic=True)
        theta = uncentred(xp, start[fold, ...].T, folded.origin, level)
        found, _ = fitted(objective, descent, monitor, lambda: theta)
        if not monitor.converged:
            folded.unsettled.add((l1, l2))
        return centred(xp, found.x, folded.origin, level).T

    return xp.stack([fit(fold) for fold in range(start.shape[0])[folds]])
