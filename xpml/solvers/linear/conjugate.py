"""Least squares and ridge by conjugate gradients (Hestenes and Stiefel, 1952).

Each step is one pass over X and needs no n × n matrix. The columns are centred, which frees the
slopes from the intercept, and scaled to equal spread, which makes the steps few. The few columns in
far larger units than the rest are solved for exactly at every step, as the intercept is (deflation:
Saad et al., 2000).
"""

from collections.abc import Iterator
from functools import partial

from xpml.backend import Array, Namespace
from xpml.data.blocks import Block
from xpml.data.rows import Rows
from xpml.linalg.moments import centred_targets, moments
from xpml.objectives.linear_model import LinearObjective
from xpml.optimize.lbfgs import PROOF_SLACK, STALLED_STEPS
from xpml.optimize.monitor import Monitor
from xpml.solvers.linear.check import Proposal, Route
from xpml.solvers.linear.heavy_columns import HEAVY, heavy_columns, usual_square
from xpml.solvers.linear.hessian import least_curvature
from xpml.solvers.linear.least_squares import MOST_FEATURES_RESCUED, least_squares

_DEEPER = 1e-10  # On the least curvature: its gradient is 1e-8 of a usual one's, not 1e-3.
_FLAT = 1e-12  # The share of a direction's curvature that a blurred whitening can leave.
_LOOK_BACK = 4


def broad_routes(objective: LinearObjective, monitor: Monitor) -> Iterator[Route]:
    """For a squared loss on too many columns to square at once."""
    is_rescued = objective.rows.n_features <= MOST_FEATURES_RESCUED and monitor.tol
    limit = min(monitor.max_iter, STALLED_STEPS) if is_rescued else monitor.max_iter
    if objective.l2:  # Starting again from the true residuals undoes any drift of the updates.
        attempts = [partial(_polished, objective, monitor, limit, False)] * 2
    else:  # A singular system can also run off, so the bolder attempts leave steps for the plainer.
        attempts = [
            partial(_shortest, objective, monitor, 0.8 * limit),
            partial(_polished, objective, monitor, 0.9 * limit, True),
            partial(_polished, objective, monitor, limit, False),
        ]
    yield from (attempt for attempt in attempts if monitor.allows_step(limit))

    def directly(_: Array) -> Proposal:
        theta, _, method, _ = least_squares(objective)[0]
        monitor.is_settled = True
        monitor.record(float(objective.rows.xp.sum(objective(theta)[0])), theta, lambda x: x)
        return Proposal(theta, method)

    if is_rescued:
        yield directly


def _shortest(objective: LinearObjective, monitor: Monitor, limit: float, theta: Array) -> Proposal:
    """Without a penalty: first towards the least ‖θ'‖, then to the least cost.

    Scaled columns would lead to the shortest θ' in their units, not in the user's, and solving
    exactly for the well-filled ones would move it along the null space. So both come second.
    """
    search = _Search(objective, theta[1:, :])
    xp, squares = search.xp, search.squares
    # Only huge columns are scaled, and just enough for the others to show beside them.
    search.run(xp.maximum(squares / HEAVY, usual_square(xp, squares)), monitor, 0.75 * limit)
    monitor.is_settled = False
    # Where dummies mark out the rows of a code, its column's other values are a plateau.
    depth = _DEEPER if search.has_huge_column else 1.0
    return _polished(objective, monitor, limit, True, search.theta(search.slopes), depth)


def _polished(
    objective: LinearObjective,
    monitor: Monitor,
    limit: float,
    with_filled: bool,
    theta: Array,
    depth: float = 1.0,
) -> Proposal:
    search = _Search(objective, theta[1:, :], with_filled)
    search.run(search.squares + objective.l2, monitor, limit, depth)
    return Proposal(search.theta(search.slopes), "conjugate gradients")


def _normal_product(xp: Namespace, slopes: Array, centre: Array, block: Block) -> tuple[Array, ...]:
    """XᵀWr, ΣWr and rᵀWr for r = X slopes − centre − y."""
    z = xp.matmul(block.X, slopes) - centre
    z = z if block.y is None else z - block.y
    weighted = z if block.weight is None else z * block.weight[:, None]
    return xp.matmul(block.X.T, weighted), xp.sum(weighted, axis=0), xp.sum(weighted * z, axis=0)


class _Search:
    """The slopes so far, with m times their cost and gradient for each target."""

    def __init__(
        self, objective: LinearObjective, slopes: Array, with_filled: bool = False
    ) -> None:
        self.xp = xp = objective.rows.xp
        rows, self.l2 = objective.rows.but(dtype=xp.double), objective.l2
        self.features = rows.but(y=None)
        columns = moments(self.features, diagonal=True)
        self.mean, self.squares, self.level = columns.mean, columns.scatter, 0.0
        if objective.intercept:
            rows, self.level = centred_targets(rows)
        else:
            self.mean, self.squares = 0 * self.mean, self.squares + columns.weight * self.mean**2
        self.slopes, self._centre = slopes, self.mean
        self.gradient, doubled = self._product(rows, self.slopes)
        self._constant_costs = rows.targets().mean(2) * (rows.total_weight / 2)
        #: Slopes on the heavy columns with an orthonormal image, and the normal equations at them.
        self._heavy: Array = None
        self._heavy_images: Array = None
        self.has_huge_column = bool(
            xp.max(self.squares) > HEAVY**2 * usual_square(xp, self.squares)
        )
        if found := heavy_columns(rows, self.squares, self.l2, objective.intercept, with_filled):
            if objective.intercept and (shift := columns.shift()) is not None:
                # Whitening magnifies what centring afterwards would leave of an offset.
                rows, self.features = (part.but(shift=shift) for part in (rows, self.features))
                self._centre = 0 * self.mean
            heavy, self.squares = found.root, self.squares * found.others(xp)
            self._heavy, self._heavy_images = heavy, self._product(self.features, heavy)[0]
            self.gradient = self._product(rows, self.slopes)[0]
            for _ in range(2):  # The second time mends what nearly equal columns have cancelled.
                self.slopes = self.slopes - xp.matmul(heavy, xp.matmul(heavy.T, self.gradient))
                self.gradient, doubled = self._product(rows, self.slopes)
        self.costs = doubled / 2

    def _deflated(self, direction: Array) -> Array:
        """With the move of the heavy columns that keeps them at their best."""
        if self._heavy is None:
            return direction
        return direction - self.xp.matmul(
            self._heavy, self.xp.matmul(self._heavy_images.T, direction)
        )

    def _product(self, rows: Rows, slopes: Array) -> tuple[Array, Array]:
        """The penalised normal equations at these slopes, and twice the cost; on centred X."""
        xp = self.xp
        terms = partial(_normal_product, xp, slopes, xp.matmul(self._centre, slopes))
        product, total, squares = rows.sum(terms, scratch=3 * slopes.shape[1], at_least=256)
        product += self.l2 * slopes - self._centre[:, None] * total
        return product, squares + self.l2 * _dots(xp, slopes, slopes)

    def theta(self, slopes: Array) -> Array:
        """With the intercepts that go with these slopes."""
        return self.xp.concat([self.level - self.xp.matmul(self.mean[None, :], slopes), slopes])

    def run(self, scale: Array, monitor: Monitor, limit: float, depth: float = 1.0) -> None:
        """Step with the preconditioner 1 / scale, until the gains show that little is left."""
        xp = self.xp
        unscale = xp.where(self.squares > 0, 1 / scale, 0.0)[:, None]
        varies, least = xp.sign(unscale), depth * least_curvature(xp, self.squares, self.l2)
        direction = -unscale * self.gradient
        size, history = -_dots(xp, self.gradient, direction), [self.costs]
        # A fit can be exact, so a gap also counts as closed if it is tiny beside a constant's.
        floors = max(1e-4 * monitor.tol, 1e-16) * self._constant_costs
        is_open = (size > 0) & (self.costs > floors)
        while monitor.allows_step(limit) and not monitor.is_settled:
            move = self._deflated(direction)
            product, curvature = self._product(self.features, move)
            # A direction that the heavy columns can undo has only rounding for a curvature.
            is_real = curvature > depth * _FLAT * xp.matmul(self.squares, direction * direction)
            is_open = is_open & is_real & (size > 1e-12 * floors)  # Or rounding.
            length = xp.where(is_open, size / curvature, 0.0)
            self.slopes = self.slopes + length * move
            self.gradient += length * product
            self.costs = xp.maximum(self.costs - length * size / 2, 0.0)
            history.append(self.costs)
            monitor.record(
                float(xp.sum(self.costs)) / self.features.total_weight, self.slopes, self.theta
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
