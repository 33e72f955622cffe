"""The routes of an iterative linear fit, from the quickest to the most careful.

The data is moved near the origin, wide data goes to its row space, and the method gets the cost's
`Curvature`. None of that changes the objective, so λ stays in the user's units.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from xpml.backend import Array
from xpml.data.arrays import is_single
from xpml.data.blocks import Block
from xpml.data.rows import Rows
from xpml.exceptions import TooLargeError
from xpml.linalg.columns import quantiles
from xpml.linalg.graded_svd import graded_svd
from xpml.linalg.moments import Cutoff, centred_targets
from xpml.linalg.row_space import rank_of, row_basis
from xpml.linalg.square_roots import ScatterRoot, by_qr, scatter_root, summarise
from xpml.linalg.wide_matrix import WideMatrix
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT, LinearObjective, logits
from xpml.objectives.losses import SQUARED
from xpml.optimize.monitor import Monitor
from xpml.solvers.linear.check import USUAL_TOL, Proposal, Route
from xpml.solvers.linear.curvature import Curvature
from xpml.solvers.linear.least_squares import MOST_FEATURES_RESCUED, cutoffs
from xpml.solvers.linear.variables import Reduction, to_basis, to_row_space

Describe = Callable[[Array], Array]

_NO_OPTIMUM = (
    "No optimum exists: some or all rows are perfectly separable, so with l2=0 the coefficients "
    "could grow without limit. The predictions are usable; set l2 > 0 for meaningful coefficients."
)
_WEAK = 1e-4  # A direction this much weaker than the strongest is near the Hessian's damping.
_QUICK_ROW_SPACE = 2048  # With more rows than this, first see whether the diagonal will do.


@dataclass(frozen=True)
class Method:
    """`improve(curvature, x, monitor, describe)` gives a better x, as `LBFGS.run` does."""

    name: str
    improve: Callable[[Curvature, Array, Monitor, Describe], Array]
    #: The steps after which it has stalled, and a more careful route should take over.
    patience: float


@dataclass(frozen=True)
class Preconditioned:
    """The routes for one objective. `describe` turns its θ into the user's."""

    objective: LinearObjective
    method: Method
    last_resort: Method
    monitor: Monitor
    describe: Describe = lambda theta: theta

    def routes(self) -> Iterator[Route]:
        """Each is prepared only once the one before it has failed."""
        objective, rows = self.objective, self.objective.rows
        if not rows.is_wide:
            yield from self._tall_routes()
            return
        m, n = rows.n_rows, rows.n_features
        if m > _QUICK_ROW_SPACE and objective.l2:
            yield partial(self._run_warily, m / 30 + m * m / (5 * n))  # The row space's price.
        wide = WideMatrix(rows, centre=objective.intercept)
        for cutoff in cutoffs(objective):
            space = to_row_space(wide, cutoff)
            for route in self._within(space)._tall_routes():
                yield partial(_lifted, space, route)

    def _tall_routes(self) -> Iterator[Route]:
        objective, rows, xp = self.objective, self.objective.rows, self.objective.rows.xp
        is_rescued = rows.n_features <= MOST_FEATURES_RESCUED and self.monitor.tol
        steps = self.method.patience if is_rescued else math.inf
        stalled = self.monitor.n_iter + steps
        yield partial(self._run_warily, steps)

        wide = replace(self, objective=replace(objective, rows=rows.but(dtype=xp.double)))
        exact = replace(wide, method=self.last_resort)
        if rows.n_features > max(rows.square_limit, MOST_FEATURES_RESCUED):
            # A diagonal's forecast is rough, so a result that fails may need only more steps.
            yield from [exact._run] * 4
            return
        summary = feature_summary(wide.objective.rows, objective.intercept)
        for cutoff in cutoffs(objective):
            basis = row_basis(summary, cutoff)
            if _is_even(summary, basis.shape[1]):
                if (steps := stalled - self.monitor.n_iter) > 0:
                    yield partial(wide._run_to_shortest, summary, basis, steps)
                if self.method.name != self.last_resort.name:
                    yield partial(exact._run_to_shortest, summary, basis, exact.method.patience)
            if basis.shape[1]:
                # On X's singular vectors, scaling the columns brings out the weakest direction.
                turn = graded_svd(xp, xp.matmul(summary.padded_root(), basis))[2]
                basis = xp.matmul(basis, turn)
            space = to_basis(rows, "singular vectors", summary.mean, basis)
            careful = replace(self._within(space), method=self.last_resort)
            yield partial(_lifted, space, careful._run_afresh)
        # The exact optimum may lie where no float can follow. A damped Hessian stops short of that.
        yield exact._run

    def _within(self, space: Reduction) -> "Preconditioned":
        return replace(
            self,
            objective=replace(self.objective, rows=space.rows),
            describe=lambda theta: self.describe(space.lift(theta)),
        )

    def _run_warily(self, steps: float, theta: Array) -> Proposal:
        """Run for so many steps, or until the problem proves too hard for this arithmetic."""
        try:
            return self._run(theta, steps, nullity=0)
        except TooLargeError:
            if self.objective.rows.dtype == self.objective.rows.xp.double:
                raise
            return Proposal(theta, self.method.name)

    def _run_afresh(self, theta: Array) -> Proposal:
        """From zeros, if restating the problem has spoilt θ."""
        xp, objective = self.objective.rows.xp, self.objective
        zeros = xp.zeros_like(theta)
        theta = xp.where(objective(theta)[0] <= objective(zeros)[0], theta, zeros)
        return self._run(theta, self.method.patience if self.monitor.tol else math.inf)

    def _run_to_shortest(
        self, summary: ScatterRoot, basis: Array, steps: float, theta: Array
    ) -> Proposal:
        """Run despite dependent columns, then take the least ‖θ'‖ that has the same logits."""
        xp = summary.xp
        nullity = int(xp.count_nonzero(summary.diagonal().squares)) - basis.shape[1]
        theta, name, _ = self._run(theta, steps, nullity)
        if nullity and is_single(self.objective.rows.X):
            self.monitor.is_hopeless = False  # It may have separated the classes by their rounding.
        if basis.shape[1] == basis.shape[0]:
            return Proposal(theta, f"{name}, in float64")
        root = summary.padded_root()
        with_logits = replace(
            summary, root=xp.concat([root, xp.matmul(root, theta[1:, :])], axis=1)
        )
        slopes = by_qr(with_logits, 0.0, basis)[0]
        moved = xp.matmul(summary.mean[None, :], theta[1:, :] - slopes)
        return Proposal(xp.concat([theta[:1, :] + moved, slopes]), f"{name}, least norm")

    def _run(self, theta: Array, steps: float = math.inf, nullity: int | None = None) -> Proposal:
        """The method on X moved near the origin."""
        objective, monitor = self.objective, self.monitor
        rows, xp = objective.rows, objective.rows.xp
        asked = monitor.tol
        if self.method is self.last_resort:  # It is quick to be exact.
            monitor.tol = min(asked, USUAL_TOL)
        shift, level, centre = None, 0.0, xp.zeros(rows.n_features, dtype=xp.double)
        if objective.intercept:
            is_dear = rows.dtype == xp.double and rows.nbytes > xp.cache_bytes
            seen = quantiles(rows)
            shift, centre = seen.offset(xp, 300.0 if is_dear else 4.0), seen.median
            if objective.loss is SQUARED:
                rows, level = centred_targets(rows)
        moved = replace(objective, rows=rows if shift is None else rows.but(shift=shift))

        def offset(theta: Array) -> Array:
            return -level if shift is None else xp.matmul(shift, theta[1:, :]) - level

        def original(x: Array) -> Array:
            theta = curvature.theta(x)
            return xp.concat([theta[:1, :] - offset(theta), theta[1:, :]])

        curvature = Curvature(moved, monitor, monitor.n_iter + steps, nullity)
        x = curvature.packed(xp.concat([theta[:1, :] + offset(theta), theta[1:, :]]))
        x = self.method.improve(curvature, x, monitor, lambda x: self.describe(original(x)))
        monitor.tol = asked
        has_ended = monitor.is_settled or (
            rows.rotation is not None and monitor.n_iter >= curvature.limit
        )
        is_suspect = has_ended and curvature.is_singular and not objective.l2
        if curvature.is_too_hard:
            monitor.is_settled = False  # A singular Hessian forecasts nothing.
        elif curvature.is_unbounded or (is_suspect and _is_held_by_nothing(objective, original(x))):
            x, monitor.is_settled = curvature.before_tails(x), False
            if self.method.name == self.last_resort.name:  # Shorter steps can mistake a long tail.
                monitor.give_up(_NO_OPTIMUM)
        measured = curvature.measured_at(x, centre)
        return Proposal(original(x), f"{self.method.name}, {curvature.form.value}", measured)


def _lifted(space: Reduction, route: Route, theta: Array) -> Proposal:
    found = route(space.project(theta))
    return Proposal(space.lift(found.theta), f"{space.name}, {found.method}")


def feature_summary(rows: Rows, intercept: bool) -> ScatterRoot:
    """The features alone, centred if the model has an intercept."""
    summary = scatter_root(summarise(rows.but(y=None, n_classes=0, y_shift=None)))
    return summary if intercept else summary.about_origin()


def _is_even(summary: ScatterRoot, rank: int) -> bool:
    """Whether every direction that the scaled columns have is strong."""
    xp, root = summary.xp, summary.padded_root()
    sizes = xp.linalg.svdvals(root / xp.maximum(xp.linalg.vector_norm(root, axis=0), 1e-300))
    return rank > 0 and bool(sizes[rank - 1] >= _WEAK * sizes[0])


def _is_held_by_nothing(objective: LinearObjective, theta: Array) -> bool:
    """Whether some direction of θ affects only rows that are already classified with certainty."""
    rows, xp = objective.rows.but(dtype=objective.rows.xp.double), objective.rows.xp
    loss, full = objective.loss, None

    def doubt(j: int, block: Block) -> Array:
        in_doubt = xp.astype(loss.curvature(xp, logits(xp, theta, block.X))[:, j] > 1e-8, xp.double)
        return in_doubt if block.weight is None else in_doubt * block.weight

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
