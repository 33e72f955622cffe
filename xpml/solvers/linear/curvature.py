"""The geometry of a linear model's cost: which Hessian to buy, and when to stop."""

import math
from dataclasses import replace
from functools import cached_property

from xpml import speed
from xpml.backend import Array
from xpml.data import Block, Largest, Rows
from xpml.linalg.moments import moments
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT, LinearObjective, logits
from xpml.optimize.coordinates import Coordinates
from xpml.optimize.geometry import Geometry
from xpml.optimize.monitor import Monitor
from xpml.solvers.linear.check import USUAL_TOL, Measures
from xpml.solvers.linear.hessian import Hessians
from xpml.solvers.linear.sampling import Form, sample_size

# A float32 fit that takes longer is probably lost in its rounding.
_SINGLE_STEPS = {Form.JOINT: 60, Form.EACH: 60, Form.SHARED: 200}
_EASY_STEPS = 9  # After these, samples are drawn with more care, and cheap Hessians at every step.
_SAME_CURVATURE = 1.5  # A logit that moves this far changes its curvature at most 4.5 times.
_MOST_PROBED_FEATURES = 512  # Their probe takes some 30 ms.
_PLATEAU_CONDITION = 1e5  # Ordinary correlated columns stay under a tenth of this in a probe.
_TAIL_STEPS = 25  # Enough to get past one wild value; a longer tail has no end.


def price(rows: Rows, form: Form) -> float:
    """What a dense Hessian costs, in gradient passes; infinite if it would not fit in memory."""
    n, k = 1 + rows.n_features, rows.n_outputs
    width, count = (n * k, 1) if form is Form.JOINT else (n, k if form is Form.EACH else 1)
    stored = 8 * count * width**2
    if rows.n_features > rows.square_limit and rows.rotation is None:
        return math.inf
    if stored > (2 << 30 if form is Form.SHARED or k == 1 else max(rows.nbytes // 32, 64 << 20)):
        return math.inf
    per_row = (1 + rows.row_size) * (40 + 6 * k) * (1 if rows.is_dense else 3) + 800 * k
    one_pass = rows.n_rows * per_row + 1e7
    return 1 + count * (sample_size(rows, form) * width**2 + 3 * width**3 + 3e6) / one_pass


class Curvature(Geometry):
    """Works on x = θᵀ: a row for each output, or all of them in one row for softmax.

    Given the `nullity` that X is known to have, it sets a `limit` once the problem proves too hard
    for this arithmetic.
    """

    is_convex = True

    def __init__(
        self,
        objective: LinearObjective,
        monitor: Monitor,
        limit: float = math.inf,
        nullity: int | None = None,
    ) -> None:
        floors = _floors(objective)
        self._separated = 1e5 * floors[0]  # Less than one misclassified row would cost.
        if objective.loss.has_classes and monitor.tol:
            floors = [floor * min(monitor.tol / 1e-8, 1) for floor in floors]
        super().__init__(floors)
        self.limit, self._nullity = limit, nullity
        self.objective, self.rows, self.xp = objective, objective.rows, objective.rows.xp
        self.is_singular = self.is_too_hard = False
        self.is_unbounded = False
        self._monitor, self._first_step = monitor, monitor.n_iter
        self._hessians = Hessians(objective)
        self.sees_rounding = self._hessians.sharpens
        self._k, self._is_coupled = self.rows.n_outputs, objective.loss.couples_outputs
        self.form = Form.DIAGONAL
        self._measured: Array | None = None  # The θ of the last Hessian.
        self._latest: tuple[Array, tuple[Array, Array]] | None = None
        self._tails: dict[int, tuple[Array, float, int]] = {}
        self._prices = {form: price(self.rows, form) for form in self._forms()}

    def _forms(self) -> list[Form]:
        """The dense forms that apply, from the exact one down."""
        if self._k == 1:
            return [Form.EACH]
        if self.objective.loss.is_quadratic:
            return [Form.SHARED]
        return [Form.JOINT] * self._is_coupled + [Form.EACH, Form.SHARED]

    def theta(self, x: Array) -> Array:
        """x in the objective's layout."""
        return self.xp.reshape(x, (self._k, -1)).T

    def packed(self, theta: Array) -> Array:
        """The inverse of `theta`."""
        return self.xp.reshape(theta.T, (1, -1)) if self._is_coupled else theta.T

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """The costs and the gradient."""
        costs, gradient = self.objective(self.theta(x))
        self._latest = x, (costs, gradient)
        return costs, self.packed(gradient)

    def measured_at(self, x: Array, centre: Array) -> Measures | None:
        """The objective's result, if x is where it was last run."""
        if self._latest is None or self._latest[0] is not x:
            return None
        return Measures.of(self.rows, *self._latest[1], centre)

    def refresh(self, x: Array, is_open: list[bool]) -> bool:
        steps, form, theta = self._monitor.n_iter, self._affordable_form(), self.theta(x)
        if self._still_holds(form, theta, is_open):
            return False
        self.form, self._measured = form, theta
        careful = steps > _EASY_STEPS or self._prices.get(form, 0) > speed.DEAR_HESSIAN_PASSES
        self._whitening = self._hessians.whitening(theta, form, is_open, careful)
        self.is_singular = self._hessians.is_singular
        self.look_back, self.refresh_every = self._trust(form)
        if self._nullity is not None:
            most = self._first_step + _SINGLE_STEPS.get(form, math.inf)
            is_lost = self.rows.uses_float32 and steps > most
            is_flat = self._hessians.n_flat > self._nullity if self._nullity else self.is_singular
            if is_flat or is_lost:
                self.is_too_hard, self.limit = True, min(self.limit, steps)
        return True

    def _affordable_form(self) -> Form:
        """Rent, then buy: a dearer Hessian is taken once the steps so far have cost as much."""
        steps = self._monitor.n_iter
        budget = speed.FIRST_HESSIAN_PASSES + steps
        affordable = [form for form, cost in self._prices.items() if cost <= budget]
        if not affordable:
            cheapest = min(self._prices, key=self._prices.__getitem__)
            is_owed = self._prices[cheapest] < math.inf and self._may_hide_a_plateau
            return cheapest if is_owed else Form.DIAGONAL
        is_dear = self._prices[affordable[0]] > speed.DEAR_HESSIAN_PASSES
        if steps == 0 and Form.SHARED in affordable and is_dear:
            return Form.SHARED  # At the start all rows have the same curvature.
        return affordable[0]

    @cached_property
    def _may_hide_a_plateau(self) -> bool:
        """Whether a diagonal's forecast needs a dense Hessian behind it.

        A tight `tol` is proven by λ. A loose one is not, so a few rows must show no near ties.
        """
        rows, n, tol = self.rows, self.rows.n_features, self._monitor.tol or self._monitor.usual_tol
        if tol <= USUAL_TOL:
            return tol > 0 and not self.objective.penalty
        if n > _MOST_PROBED_FEATURES or not rows.is_local:
            return False
        few = rows.features().but(shift=None).sample(max(8 * n, 64))
        found = moments(few.in_float64())
        if not self.objective.intercept:
            uncentred = found.scatter + found.weight * found.mean[:, None] * found.mean
            found = replace(found, scatter=uncentred)
        return not found.is_conditioned(min(_PLATEAU_CONDITION, 500 * n))

    def _trust(self, form: Form) -> tuple[int, float]:
        """How many steps must gain under `tol` to stop, and for how many one Hessian serves."""
        ripe = self._monitor.n_iter // 4  # Late in a long fit, a rough Hessian hardly changes.
        if form is Form.DIAGONAL:
            return 4 if self._hessians.is_by_category else 10, max(10, ripe)
        if self.objective.loss.is_quadratic:
            return 0, math.inf
        is_exact, cost = form is self._forms()[0], self._prices[form]
        is_cheap = cost < speed.DEAR_HESSIAN_PASSES / 2 and self.rows.nbytes <= self.xp.cache_bytes
        is_due = self._monitor.n_iter > _EASY_STEPS or self.rows.nbytes <= speed.EVERY_STEP_BYTES
        if is_exact and is_cheap and is_due:
            return 0, 1
        return 0 if is_exact else 3, max(
            3 + cost // speed.DEAR_HESSIAN_PASSES, 4, 0 if is_exact else 2 * ripe
        )

    def _still_holds(self, form: Form, theta: Array, is_open: list[bool]) -> bool:
        """Whether no logit has moved far since the last Hessian, which is cheaper to find out."""
        rows, xp = self.rows, self.xp
        if self._measured is None or self.form is not form or self.refresh_every == 1:
            return False
        if form is Form.DIAGONAL or self._monitor.n_iter > _EASY_STEPS + 10 * self._prices[form]:
            return False
        moved = (theta - self._measured) * xp.asarray(is_open, dtype=xp.double)
        if (reach := max(self._hessians.sampler.reach(moved))) < _SAME_CURVATURE:
            return True
        # That bound is seldom more than √n too large, and a cluster's passes are too dear to waste.
        if not rows.is_local and reach > _SAME_CURVATURE * rows.n_features**0.5:
            return False
        moved = xp.cast(moved, rows.dtype)
        scratch = 2 * self._k
        farthest = rows.sum(lambda b: Largest(xp.max(abs(logits(xp, moved, b.X)))), scratch=scratch)
        return bool(farthest.values < _SAME_CURVATURE)

    def solve(self, gradient: Array) -> Array:
        xp, (pull, push) = self.xp, self.coordinates()
        return xp.reshape(push(pull(xp.reshape(gradient, (self._k, -1)))), gradient.shape)

    def proven_gaps(self, gradient: Array, costs: list[float]) -> list[float]:
        if not self.look_back:  # The Hessian is exact, and hides nothing.
            return super().proven_gaps(gradient, costs)
        xp, rows, squares = self.xp, self.rows, self._hessians.squares
        slopes = xp.reshape(gradient, (self._k, -1))[:, 1:] * rows.total_weight
        total = max(sum(costs) * rows.total_weight, 0)
        rounding = 30 * xp.eps(rows.dtype) * xp.sqrt(squares * total)
        slopes = xp.maximum(xp.abs(slopes) - rounding, 0.0) * self._hessians.is_rough
        gaps = xp.floats(xp.vecdot(slopes, slopes) / (2 * self._hessians.least * rows.total_weight))
        return [sum(gaps)] if self._is_coupled else gaps

    def coordinates(self) -> Coordinates:
        """Those that whiten the last Hessian."""
        pull, push = self._whitening

        def balanced(move: Array) -> Array:
            # Softmax ignores what all classes share, so steps keep their sum at zero.
            step = push(move)
            return step - self.xp.sum(step, axis=0) / self._k

        return Coordinates(pull, balanced) if self._is_coupled else self._whitening

    def confirms(self, x: Array, step: Array, costs: list[float], ask: list[bool]) -> list[bool]:
        if self.objective.loss.is_quadratic:
            return ask
        is_local = self._is_local(self.theta(x), self.theta(step), ask)
        if self.objective.penalty:
            return [asked and local for asked, local in zip(ask, is_local, strict=True)]
        return [asked and self._ends(i, x, costs[i], is_local[i]) for i, asked in enumerate(ask)]

    def _ends(self, i: int, x: Array, cost: float, is_local: bool) -> bool:
        """Without a penalty, a flat tail ends either at an optimum or nowhere."""
        start, its_cost, steps = self._tails.get(i, (x[i, :], cost, 0))
        if its_cost - cost > 10 * self._monitor.tol * cost:
            start, its_cost, steps = x[i, :], cost, 0
        is_endless = cost < self._separated or steps == _TAIL_STEPS
        self.is_unbounded |= is_endless
        if steps or not is_local:
            self._tails[i] = start, its_cost, steps + 1
        else:
            self._tails.pop(i, None)
        return is_local or is_endless

    def before_tails(self, x: Array) -> Array:
        """x, with each problem taken back to where its cost last fell, before weights ran away."""
        tails = self._tails
        return self.xp.stack([tails[i][0] if i in tails else x[i, :] for i in range(x.shape[0])])

    def _is_local(self, theta: Array, step: Array, ask: list[bool]) -> list[bool]:
        """Whether the Hessian stays much the same over the step, so that its forecast holds.

        A row's curvature changes by up to e^|Δz|. That must be small along the step, and in every
        column, where one wild value could otherwise hide how far its weight has yet to go.
        """
        xp, rows, l2 = self.xp, self.rows, self.objective.penalty.l2
        sampler, k = self._hessians.sampler, self._k
        reach = sampler.reach(step)
        reach = [max(reach)] if self._is_coupled else reach
        if all(far < 0.1 for far, asked in zip(reach, ask, strict=True) if asked):
            return ask
        both = xp.cast(xp.concat([theta, step], axis=1), rows.dtype)

        def excess(block: Block) -> Array:
            z = logits(xp, both, block.X)
            c = sampler.curvature(z[:, :k], block)
            moved = xp.abs(z[:, k:])
            along = xp.sum(c * moved * moved * (moved - 0.1), axis=0)
            if not l2:  # Nothing else would show that a group of rows is drifting away.
                is_drifting = xp.astype((moved > 0.5) & (c > 0), c.dtype)
                along = xp.maximum(along, 0) + xp.sum(is_drifting, axis=0)
            by_column = xp.matmul((block.X * block.X).T, c * (xp.minimum(moved, 1.0) - 0.1))
            return xp.cast(xp.concat([along[None, :], by_column]), xp.double)

        total = rows.sum(excess, scratch=rows.row_size + 2 * SCRATCH_PER_LOGIT * k)
        along = total[0, :] - 0.1 * l2 * xp.sum(step[1:, :] ** 2, axis=0)
        worst = xp.floats(xp.maximum(along, xp.max(total[1:, :], axis=0) - 0.1 * l2))
        return [not value > 0 for value in ([max(worst)] if self._is_coupled else worst)]


def _floors(objective: LinearObjective) -> list[float]:
    """For each problem, a gap that is negligible even where the cost tends to zero."""
    rows, xp = objective.rows, objective.rows.xp
    if not objective.loss.has_classes:
        return xp.floats((8 * xp.eps(rows.dtype)) ** 2 * rows.targets().mean(2))
    floor = 0.0 if objective.penalty else 1e-6 * rows.lightest / rows.total_weight
    return [floor] * (1 if objective.loss.couples_outputs else rows.n_outputs)
