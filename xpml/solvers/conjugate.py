"""Least squares and ridge by conjugate gradients (Hestenes and Stiefel, 1952).

Each step is one pass over X and needs no n × n matrix. The columns are centred, which frees the
slopes from the intercept, and scaled to equal spread, which makes the steps few.
"""

from functools import partial

from xpml.backend import Array, Namespace
from xpml.data.blocks import Block
from xpml.data.rows import Rows
from xpml.moments import centred_targets, moments
from xpml.objectives.linear_model import LinearObjective
from xpml.solvers.hessian import least_curvature, usual_square
from xpml.solvers.lbfgs import PROOF_SLACK
from xpml.solvers.monitor import Monitor

_WIDEST_RATIO = 1e7  # Of a column's variance to the usual one.
_LOOK_BACK = 4


def conjugate_gradients(objective: LinearObjective, monitor: Monitor) -> Array:
    """The θ, of shape (1 + features, targets), that minimises a squared loss."""
    search = _Search(objective)
    xp, squares = search.xp, search.squares
    if not objective.l2:
        # Scaled columns would lead to the shortest θ' in their units, not in the user's. So first
        # only huge columns are scaled, and just enough for the others to show beside them.
        usual = usual_square(xp, squares)
        search.run(xp.maximum(squares / _WIDEST_RATIO, usual), monitor, 0.8 * monitor.max_iter)
        monitor.is_settled = False
    search.run(squares + objective.l2, monitor, monitor.max_iter)
    return search.theta(search.slopes)


def _normal_product(xp: Namespace, slopes: Array, centre: Array, block: Block) -> tuple[Array, ...]:
    """XᵀWr, ΣWr and rᵀWr for r = X slopes − centre − y."""
    z = xp.matmul(block.X, slopes) - centre
    z = z if block.y is None else z - block.y
    weighted = z if block.weight is None else z * block.weight[:, None]
    return xp.matmul(block.X.T, weighted), xp.sum(weighted, axis=0), xp.sum(weighted * z, axis=0)


class _Search:
    """The slopes so far, with m times their cost and gradient for each target."""

    def __init__(self, objective: LinearObjective) -> None:
        self.xp = xp = objective.rows.xp
        rows, self.l2 = objective.rows.but(dtype=xp.wide), objective.l2
        columns = moments(rows.but(y=None), diagonal=True)
        self.mean, self.squares, self.level = columns.mean, columns.scatter, 0.0
        if objective.intercept:
            rows, self.level = centred_targets(rows)
        else:
            self.mean, self.squares = 0 * self.mean, self.squares + columns.weight * self.mean**2
        self.rows = rows
        self.slopes = xp.zeros((rows.n_features, rows.n_outputs), dtype=xp.wide)
        self.gradient, doubled = self._product(rows, self.slopes)
        self.costs = doubled / 2
        self._first_costs = self.costs

    def _product(self, rows: Rows, slopes: Array) -> tuple[Array, Array]:
        """The penalised normal equations at these slopes, and twice the cost; on centred X."""
        xp = self.xp
        terms = partial(_normal_product, xp, slopes, xp.matmul(self.mean, slopes))
        product, total, squares = rows.sum(terms, scratch=3 * slopes.shape[1], at_least=256)
        product += self.l2 * slopes - self.mean[:, None] * total
        return product, squares + self.l2 * _dots(xp, slopes, slopes)

    def theta(self, slopes: Array) -> Array:
        """With the intercepts that go with these slopes."""
        return self.xp.concat([self.level - self.xp.matmul(self.mean[None, :], slopes), slopes])

    def run(self, scale: Array, monitor: Monitor, limit: float) -> None:
        """Step with the preconditioner 1 / scale, until the gains show that little is left."""
        xp, features = self.xp, self.rows.but(y=None, y_shift=None)
        unscale = xp.where(self.squares > 0, 1 / scale, 0.0)[:, None]
        varies, least = xp.sign(unscale), least_curvature(xp, self.squares, self.l2)
        direction = -unscale * self.gradient
        size, history = -_dots(xp, self.gradient, direction), [self.costs]
        # A fit can be exact, so a gap also counts as closed if it is tiny beside the first cost.
        floors, is_open = max(1e-4 * monitor.tol, 1e-16) * self._first_costs, size > 0
        while monitor.allows_step(limit) and not monitor.is_settled:
            product, curvature = self._product(features, direction)
            is_open = is_open & (curvature > 0) & (size > 1e-24 * floors)
            length = xp.where(is_open, size / curvature, 0.0)
            self.slopes = self.slopes + length * direction
            self.gradient += length * product
            self.costs = xp.maximum(self.costs - length * size / 2, 0.0)
            history.append(self.costs)
            monitor.record(
                float(xp.sum(self.costs)) / self.rows.total_weight, self.slopes, self.theta
            )

            # The last few gains estimate the gap. A plateau fools that, but not the bound by λ.
            back = max(_LOOK_BACK, len(history) // 8)
            if monitor.tol and len(history) > back:
                bound = _dots(xp, gradient := self.gradient * varies, gradient) / (2 * least)
                gap = xp.maximum(history[-1 - back] - self.costs, bound / PROOF_SLACK)
                is_open = (
                    is_open & (gap > monitor.tol * self.costs + floors) & (self.costs > floors)
                )
            monitor.is_settled = monitor.tol > 0 and not xp.any(is_open)
            scaled, last = unscale * self.gradient, size
            size = _dots(xp, self.gradient, scaled)
            direction = xp.where(is_open, size / last, 0.0) * direction - scaled


def _dots(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.vecdot(a.T, b.T)
