"""On many rows, the rough early work of a linear fit can be done on a sample of them."""

import math
import operator
from dataclasses import replace

from xpml import speed
from xpml.backend import Array
from xpml.backend.matrices import count_filled
from xpml.objectives.linear_model import LinearObjective
from xpml.optimize.descent import Descent
from xpml.optimize.lbfgs import LBFGS
from xpml.optimize.monitor import Monitor
from xpml.solvers.linear.curvature import Curvature

_MOST_BYTES = 32 << 20  # Of a file.
_LEAST_SIGHTINGS = 50  # A class or column that shows less often would be fitted to noise.


def sample_of(objective: LinearObjective) -> tuple[LinearObjective | None, bool]:
    """The objective on a sample, if that is worthwhile, and whether it has kept every column."""
    rows, xp = objective.rows, objective.rows.xp
    if not (rows.is_dense and rows.is_local):
        return None, False
    room = min(rows.stored_bytes / 16, _MOST_BYTES if rows.is_on_disk else math.inf)
    most = rows.n_rows * min(room / rows.nbytes, 1 / 16)
    count = int(min(most, max(200 * rows.n_features, 20_000)))
    if count < max(20 * rows.n_features, speed.SAMPLED_START_ROWS):
        return None, False
    sample = rows.sample(count)
    X, y, count = sample.X, sample.y, sample.n_rows
    sightings = count
    if objective.loss.has_classes:
        positives = xp.sum(y, axis=0)
        sightings = xp.min(xp.minimum(positives, count - positives))
    if sightings < _LEAST_SIGHTINGS or not xp.all_finite(xp.sum(X, axis=0)):
        return None, False
    filled = sample.sum(lambda block: count_filled(xp, block.X), scratch=2 * X.shape[1])
    is_seen = filled >= _LEAST_SIGHTINGS
    if not (is_whole := bool(xp.all(is_seen))):
        X *= xp.astype(is_seen, X.dtype)
    penalty = objective.penalty * (sample.total_weight / rows.total_weight)
    return replace(objective, rows=sample, penalty=penalty), is_whole


def started_search(whole: Curvature, x: Array, descent: Descent) -> LBFGS:
    """A line-search method at x, or further on if a few steps on a sample lead anywhere better."""
    xp, eps = whole.xp, whole.xp.eps(whole.rows.dtype)
    is_large = whole.rows.nbytes > xp.least_sampled_bytes
    is_worthwhile = is_large and not whole.objective.loss.is_quadratic
    is_cold = is_worthwhile and not xp.any(whole.theta(x)[1:, :] != 0)
    if sample := is_cold and sample_of(whole.objective)[0]:
        monitor = Monitor(max_iter=4, tol=0)
        part = type(whole)(sample, monitor)
        rough = LBFGS(xp, part.evaluate, x, part, eps, descent)
        before = rough.costs
        search = LBFGS(xp, whole.evaluate, rough.run(monitor, part.theta).x, whole, eps, descent)
        # A wild value outside the sample can make that start far worse than none.
        if all(map(operator.lt, search.costs, before)):
            return search
    return LBFGS(xp, whole.evaluate, x, whole, eps, descent)
