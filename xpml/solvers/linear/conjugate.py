"""Least squares and ridge by conjugate gradients (Hestenes and Stiefel, 1952).

Each step is one pass over X and needs no n × n matrix. The columns are centred, which frees the
slopes from the intercept, and scaled to equal spread, which makes the steps few. The few columns in
far larger units than the rest are solved for exactly at every step, as the intercept is (deflation:
Saad et al., 2000).
"""

from collections.abc import Iterator

from xpml.backend import Array, Namespace
from xpml.data import Rows
from xpml.linalg.moments import centred_targets, moments
from xpml.linalg.scatter_product import scatter_times
from xpml.objectives.centring import slopes_gradient, through
from xpml.objectives.linear_model import LinearObjective
from xpml.optimize.monitor import Monitor
from xpml.optimize.stopping import PROOF_SLACK
from xpml.solvers.linear.check import Proposal
from xpml.solvers.linear.heavy_columns import HEAVY, heavy_columns, usual_square
from xpml.solvers.linear.hessian import least_curvature
from xpml.solvers.linear.task import Task

_DEEPER = 1e-10  # On the least curvature: its gradient is 1e-8 of a usual one's, not 1e-3.
_FLAT = 1e-12  # The share of a direction's curvature that a blurred whitening can leave.
# Shares of a usual column's scatter. A smaller λ cannot pull the slopes out of a null space.
_NEGLIGIBLE, _WEAK_IF_WIDE = 1e-8, 0.05
_LOOK_BACK = 4  # Steps, at least. A single one can gain little by chance.


def proposals(task: Task) -> Iterator[Proposal]:
    """Each attempt starts again from the true residuals, which undoes any drift of the updates."""
    objective, monitor = task.objective, task.monitor
    limit = min(monitor.max_iter, task.patience)
    search = _Search(objective, task.start()[1:, :])
    is_wide = objective.rows.n_rows < objective.rows.n_features
    weakest = _WEAK_IF_WIDE if is_wide else _NEGLIGIBLE
    if not search.l2 or search.l2 < weakest * usual_square(search.xp, search.squares):
        # A singular system can run off, so the bolder attempts leave steps for the plainer.
        yield _shortest(search, objective, monitor, 0.8 * limit)
        attempts = [(0.9, True), (1.0, False)]
    else:
        yield search.run(search.squares + search.l2, monitor, limit)
        attempts = [(1.0, False)]
    for share, with_filled in attempts:
        if monitor.allows_step(limit):
            search = _Search(objective, task.start()[1:, :], with_filled)
            yield search.run(search.squares + search.l2, monitor, share * limit)


def _shortest(
    first: "_Search", objective: LinearObjective, monitor: Monitor, limit: float
) -> Proposal:
    """With no penalty to speak of: first towards the least ‖θ'‖, then to the least cost.

    Scaled columns would lead to the shortest θ' in their units, not in the user's, and solving
    exactly for the well-filled ones would move it along the null space. So both come second.
    """
    xp, squares = first.xp, first.squares
    # Only huge columns are scaled, and just enough for the others to show beside them.
    first.run(xp.maximum(squares / HEAVY, usual_square(xp, squares)), monitor, 0.75 * limit)
    second = _Search(objective, first.slopes, with_filled=True)
    # Where dummies mark out the rows of a code, its column's other values are a plateau.
    depth = _DEEPER if first.has_huge_column else 1.0
    return second.run(second.squares + second.l2, monitor, limit, depth)


class _Search:
    """The slopes so far, with m times their cost and gradient for each target."""

    def __init__(
        self, objective: LinearObjective, slopes: Array, with_filled: bool = False
    ) -> None:
        self.xp = xp = objective.rows.xp
        rows, self.l2 = objective.rows.in_float64(), objective.penalty.l2
        self._objective, self._m = objective, rows.total_weight
        self.features = rows.features()
        columns = moments(self.features, diagonal=True)
        self.mean, self.squares, self.level = columns.mean, columns.scatter, 0.0
        if objective.intercept:
            rows, self.level = centred_targets(rows)
        else:
            self.mean, self.squares = 0 * self.mean, self.squares + columns.weight * self.mean**2
        self.slopes, self._centre = slopes, self.mean
        self.gradient, self.costs = self._measured(rows)
        self._constant_costs = rows.targets().mean(2) * (rows.total_weight / 2)
        #: Slopes on the heavy columns with an orthonormal image, and the normal equations at them.
        self._heavy: Array = None
        self._heavy_images: Array = None
        self.has_huge_column = xp.max(self.squares) > HEAVY**2 * usual_square(xp, self.squares)
        if found := heavy_columns(rows, self.squares, self.l2, objective.intercept, with_filled):
            if objective.intercept and (shift := columns.shift()) is not None:
                # Whitening magnifies what centring afterwards would leave of an offset.
                rows, self.features = (part.but(shift=shift) for part in (rows, self.features))
                self._centre = 0 * self.mean
            heavy, self.squares = found.root, self.squares * found.others(xp)
            self._heavy, self._heavy_images = heavy, self._product(heavy)[0]
            self.gradient = self._measured(rows)[0]
            for _ in range(2):  # The second time mends what nearly equal columns have cancelled.
                self.slopes = self.slopes - xp.matmul(heavy, xp.matmul(heavy.T, self.gradient))
                self.gradient, self.costs = self._measured(rows)

    def _deflated(self, direction: Array) -> Array:
        """With the move of the heavy columns that keeps them at their best."""
        if self._heavy is None:
            return direction
        along = self.xp.matmul(self._heavy_images.T, direction)
        return direction - self.xp.matmul(self._heavy, along)

    def _measured(self, rows: Rows) -> tuple[Array, Array]:
        """m times the objective's gradient for the slopes, and its cost."""
        costs, gradient = self._objective.on(rows)(through(self.xp, self._centre, 0.0, self.slopes))
        return self._m * slopes_gradient(gradient, self._centre), self._m * costs

    def _product(self, move: Array) -> tuple[Array, Array]:
        """(scatter + λI) times a move, and the curvature along it."""
        product, squares = scatter_times(self.features, self._centre, move, at_least=256)
        product += self.l2 * move
        return product, squares + self.l2 * _dots(self.xp, move, move)

    def theta(self, slopes: Array) -> Array:
        return through(self.xp, self.mean, self.level, slopes)

    def run(self, scale: Array, monitor: Monitor, limit: float, depth: float = 1.0) -> Proposal:
        """Step with the preconditioner 1 / scale, until the gains show that little is left."""
        xp = self.xp
        unscale = xp.where(self.squares > 0, 1 / scale, 0.0)[:, None]
        varies, least = xp.sign(unscale), depth * least_curvature(xp, self.squares, self.l2)
        direction = -unscale * self.gradient
        size, history = -_dots(xp, self.gradient, direction), [self.costs]
        # A fit can be exact, so a gap also counts as closed if it is tiny beside a constant's.
        floors = max(1e-4 * monitor.tol, 1e-16) * self._constant_costs
        is_open, is_settled = (size > 0) & (self.costs > floors), False
        while monitor.allows_step(limit) and not is_settled:
            move = self._deflated(direction)
            product, curvature = self._product(move)
            # A direction that the heavy columns can undo has only rounding for a curvature.
            is_real = curvature > depth * _FLAT * xp.matmul(self.squares, direction * direction)
            is_open = is_open & is_real & (size > 1e-12 * floors)  # Or rounding.
            length = xp.where(is_open, size / curvature, 0.0)
            self.slopes = self.slopes + length * move
            self.gradient += length * product
            self.costs = xp.maximum(self.costs - length * size / 2, 0.0)
            history.append(self.costs)
            monitor.record(float(xp.sum(self.costs)) / self._m, self.slopes, self.theta)

            # The last few gains estimate the gap. A plateau fools that, but not the bound by λ.
            back = max(_LOOK_BACK, len(history) // 8)
            if monitor.tol and len(history) > back:
                bound = _dots(xp, gradient := self.gradient * varies, gradient) / (2 * least)
                gap = xp.maximum(history[-1 - back] - self.costs, bound / PROOF_SLACK)
                is_open &= (gap > monitor.tol * self.costs + floors) & (self.costs > floors)
            is_settled = monitor.tol > 0 and not xp.any(is_open)
            scaled, last = unscale * self.gradient, size
            size = _dots(xp, self.gradient, scaled)
            direction = xp.where(is_open, size / last, 0.0) * direction - scaled
        return Proposal(self.theta(self.slopes), monitor.stop(is_settled), "conjugate gradients")


def _dots(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.vecdot(a.T, b.T)
