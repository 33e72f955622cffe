"""Fitting a linear model by an iterative method that adapts to the data's units and shape.

The data is moved near the origin, wide data goes to its row space, and the method gets the cost's
`Curvature`. None of that changes the objective, so λ stays in the user's units.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from xpml.backend import Array
from xpml.columns import impression
from xpml.data.blocks import Block
from xpml.moments import centred_targets
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT, LinearObjective, logits
from xpml.objectives.losses import SQUARED
from xpml.solvers.curvature import Curvature
from xpml.solvers.kernel import Kernel
from xpml.solvers.monitor import Monitor
from xpml.solvers.reduction import Reduction
from xpml.solvers.spectrum import feature_summary, rank, spectrum, without_null_part

Describe = Callable[[Array], Array]
#: `(curvature, x, monitor, describe)` to a better x, as in `LBFGS.run`.
Method = Callable[[Curvature, Array, Monitor, Describe], Array]

_NO_OPTIMUM = (
    "No optimum exists: some or all rows are perfectly separable, so with l2=0 the coefficients "
    "could grow without limit. The predictions are usable; set l2 > 0 for meaningful coefficients."
)
_WEAK = 1e-4
_QUICK_ROW_SPACE = 2048  # With more rows than this, first see whether the diagonal will do.


def preconditioned(
    objective: LinearObjective, theta: Array, method: Method, monitor: Monitor
) -> Array:
    """Minimise the objective from θ of shape (1 + features, outputs)."""
    m, n = objective.rows.n_rows, objective.rows.n_features
    fit = _Fit(objective, method, monitor, lambda theta: theta)
    if not objective.rows.is_wide:
        return fit.solve(theta)
    if m > _QUICK_ROW_SPACE and objective.l2:
        theta, _ = fit.run(theta, limit=m / 30 + m * m / (5 * n))  # The row space's price.
        if not fit.is_open:
            return theta
    space = Reduction(Kernel(objective.rows, centre=objective.intercept))
    fit = _Fit(replace(objective, rows=space.rows), method, monitor, space.lift)
    return space.lift(fit.solve(space.project(theta)))


@dataclass(frozen=True)
class _Fit:
    objective: LinearObjective
    method: Method
    monitor: Monitor
    describe: Describe

    @property
    def is_open(self) -> bool:
        monitor = self.monitor
        return monitor.allows_step() and not monitor.is_settled and monitor.complaint != _NO_OPTIMUM

    def solve(self, theta: Array) -> Array:
        """Run the method; if it meets a singular Hessian, look into why and finish with care."""
        objective, xp = self.objective, self.objective.rows.xp
        theta, is_hard = self.run(theta, is_last=False)
        if not is_hard:
            return theta
        rows = objective.rows.but(dtype=xp.wide)
        summary = feature_summary(rows, objective.intercept)
        found = spectrum(summary, objective.l2 > 0)
        turn = None
        is_uneven = found.sizes.shape[0] and xp.min(found.sizes) < _WEAK * xp.max(found.sizes)
        if is_uneven and rows.is_dense:
            # On X's singular vectors, scaling the columns brings out even the weakest direction.
            turn = xp.linalg.svd(summary.square_root())[2].T
        if (turn is not None or objective.rows.dtype != xp.wide) and self.monitor.allows_step():
            self.monitor.is_settled = False
        if self.is_open:
            theta, _ = replace(self, objective=replace(objective, rows=rows)).run(theta, turn)
        return without_null_part(summary, found, theta)

    def run(
        self, theta: Array, turn: Array | None = None, limit: float = math.inf, is_last: bool = True
    ) -> tuple[Array, bool]:
        """The method on X moved near the origin, and times the orthogonal `turn`.

        Returns θ, and whether the problem proved hard, which ends a run early unless `is_last`.
        """
        objective, monitor = self.objective, self.monitor
        rows, xp = objective.rows, objective.rows.xp
        shift, level = None, 0.0
        if objective.intercept:
            is_dear = rows.dtype == xp.wide and rows.nbytes > xp.cache_bytes and turn is None
            shift = impression(rows).offset(xp, 300.0 if is_dear else 4.0)
            if objective.loss is SQUARED:
                rows, level = centred_targets(rows)
        if shift is not None or turn is not None:
            rows = rows.but(shift=shift, transform=None if turn is None else lambda X: X @ turn)

        def offset(slopes: Array) -> Array:
            return -level if shift is None else xp.matmul(shift, slopes) - level

        def original(x: Array) -> Array:
            moved = curvature.theta(x)
            slopes = moved[1:, :] if turn is None else xp.matmul(turn, moved[1:, :])
            return xp.concat([moved[:1, :] - offset(slopes), slopes])

        curvature = Curvature(replace(objective, rows=rows), monitor, limit, is_last)
        slopes = theta[1:, :] if turn is None else xp.matmul(turn.T, theta[1:, :])
        x = curvature.packed(xp.concat([theta[:1, :] + offset(theta[1:, :]), slopes]))
        monitor.is_settled, monitor.complaint = False, None
        x = self.method(curvature, x, monitor, lambda x: self.describe(original(x)))
        is_suspect = monitor.is_settled and curvature.is_singular and not objective.l2
        if curvature.is_unbounded or (is_suspect and _is_held_by_nothing(objective, original(x))):
            x = curvature.before_tails(x)
            monitor.is_settled, monitor.complaint = False, _NO_OPTIMUM
        return original(x), curvature.is_singular or curvature.limit <= monitor.n_iter


def _is_held_by_nothing(objective: LinearObjective, theta: Array) -> bool:
    """Whether some direction of θ affects only rows that are already classified with certainty."""
    rows, xp = objective.rows.but(dtype=objective.rows.xp.wide), objective.rows.xp
    loss, full = objective.loss, None

    def doubt(j: int, block: Block) -> Array:
        in_doubt = xp.astype(loss.curvature(xp, logits(xp, theta, block.X))[:, j] > 1e-8, xp.wide)
        return in_doubt if block.weight is None else in_doubt * block.weight

    for j in range(theta.shape[1]):
        scratch = SCRATCH_PER_LOGIT * theta.shape[1]
        doubted = rows.but(weight=rows.map(partial(doubt, j), scratch=scratch))
        if doubted.total_weight == rows.total_weight:
            continue
        full = full or rank(rows, objective.intercept)
        if not doubted.total_weight or rank(doubted, objective.intercept) < full:
            return True
    return False
