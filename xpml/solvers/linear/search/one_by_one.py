"""The last resort for a candidate that a batch leaves open: an ordinary fit for each fold."""

from dataclasses import replace

from xpml.backend import Array
from xpml.objectives.centring import centred, uncentred
from xpml.objectives.penalties import Penalty
from xpml.optimize.descent import Descent
from xpml.optimize.monitor import Monitor
from xpml.solvers.linear.check import USUAL_TOL
from xpml.solvers.linear.plan import fitted
from xpml.solvers.linear.search.folded import Folded

_MOST_STEPS = 2000  # Twice those of a default fit, as users cannot raise this.


def separately(folded: Folded, folds: slice, l1: float, l2: float) -> Array:
    """x of shape (folds, outputs, 1 + features). `folded` notes any failure of the check."""
    xp, level, blank = folded.xp, folded.objective.rows.y_shift, folded.start()

    def fit(fold: int) -> Array:
        rows, share = folded.folds.training(fold, folded.given.rows), float(folded.share[fold])
        scale = folded.scale[fold, :][:, None] if folded.is_standardised else None
        penalty = Penalty(l2, l1, scale) * share
        objective = replace(folded.given, rows=rows.in_float64(), penalty=penalty)
        monitor, descent = Monitor(_MOST_STEPS, USUAL_TOL), Descent("lbfgs", is_automatic=True)
        theta = uncentred(xp, blank[fold, 0, ...].T, folded.origin, level)
        found, _ = fitted(objective, descent, monitor, lambda: theta)
        if not monitor.converged:
            folded.unsettled.add((l1, l2))
        return centred(xp, found.x, folded.origin, level).T

    return xp.stack([fit(fold) for fold in range(blank.shape[0])[folds]])
