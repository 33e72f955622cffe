"""The iterative solvers, applied to a linear model."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from xpml.backend import Array
from xpml.backend.random import generator
from xpml.linalg.columns import require_tame
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.networks import Network, NetworkObjective
from xpml.optimize.coordinates import centred_and_scaled
from xpml.optimize.descent import Descent, DivergenceGuard, GapTest, gradient_descent
from xpml.optimize.epochs import Epochs
from xpml.optimize.lbfgs import STALLED_STEPS
from xpml.optimize.monitor import Monitor
from xpml.optimize.updates import Updater
from xpml.solvers.linear import newton
from xpml.solvers.linear.check import Fit, Proposal, Route, decided
from xpml.solvers.linear.curvature import Curvature
from xpml.solvers.linear.preconditioned import Describe, Method, Preconditioned
from xpml.solvers.linear.sampled_start import sample_of, started_search

# Epochs after which the noise of the batches, not the distance left, is what holds a fit back.
_STALLED_EPOCHS = 100


def descend(objective: LinearObjective, theta: Array, descent: Descent, monitor: Monitor) -> Fit:
    """Minimise the objective from θ of shape (1 + features, outputs)."""
    if descent.is_stochastic:
        objective.rows.require_local(f"solver={descent.solver!r}, unlike 'auto',")
    if objective.loss.couples_outputs:  # Two classes' weights would have to agree past any float.
        require_tame(objective.rows, "softmax")
    if descent.rate is None:
        return decided(objective, theta, _routes(objective, descent, monitor), monitor)
    textbook = partial(_textbook, objective, descent, monitor)
    return decided(objective, theta, [textbook], monitor)


def _routes(objective: LinearObjective, descent: Descent, monitor: Monitor) -> Iterator[Route]:
    if descent.solver == "lbfgs" and monitor.tol and newton.is_small(objective):
        yield lambda theta: newton.newton(objective, theta, monitor)
    method = _method(descent)
    last_resort = _method(Descent("lbfgs")) if monitor.tol else method
    yield from Preconditioned(objective, method, last_resort, monitor).routes()


def _method(descent: Descent) -> Method:
    if descent.is_stochastic:
        return Method(descent.name, partial(_adaptive_epochs, descent), _STALLED_EPOCHS)
    return Method(descent.name, partial(_line_searches, descent), STALLED_STEPS)


def _textbook(
    objective: LinearObjective, descent: Descent, monitor: Monitor, theta: Array
) -> Proposal:
    xp, curvature = objective.rows.xp, Curvature(objective, monitor)
    costs, gradient = objective(xp.zeros_like(theta))
    objective.rows.require_finite(gradient)
    reference, x = float(xp.sum(costs)), curvature.packed(theta)
    if descent.is_stochastic:
        x = _textbook_epochs(descent, curvature, theta, monitor, reference)
    else:
        x = gradient_descent(
            xp,
            curvature.evaluate,
            x,
            curvature,
            descent,
            monitor,
            describe=curvature.theta,
            reference=reference,
        )
    measured = curvature.measured_at(x, xp.zeros_like(theta[1:, 0]))
    return Proposal(curvature.theta(x), f"{descent.name}, given rate", measured)


def linear_epochs(
    objective: LinearObjective,
    theta: Array,
    descent: Descent,
    stream: int = 0,
    known_weight: float = 0.0,
) -> Epochs:
    """Mini-batch training of θ, as a network without hidden layers."""
    rows, xp = objective.rows, objective.rows.xp
    network = Network((rows.n_features, rows.n_outputs), objective.loss)
    epochs = Epochs(
        NetworkObjective(rows, network, network.penalties(xp, objective.l2)),
        xp.reshape(theta, (-1,)),
        descent,
        generator(descent.random_state, stream),
        largest_batch=256 if descent.rate else min(max(rows.n_rows // 500, 1024), 16384),
        known_weight=known_weight,
    )
    usual_momentum = 0.9 if descent.solver == "adam" else 0.0
    momentum = usual_momentum if descent.momentum is None else descent.momentum
    epochs.updater = Updater.fresh(xp, descent.solver, momentum, epochs.x)
    if not objective.intercept:
        epochs.coordinates = centred_and_scaled(xp, 0.0, 1.0, level=0.0)
    return epochs


def theta_of(epochs: Epochs) -> Array:
    """A copy of the θ that `linear_epochs` has reached."""
    xp = epochs.xp
    return epochs.network.layers(xp, xp.astype(epochs.x, xp.double))[0]


def _line_searches(
    descent: Descent,
    curvature: Curvature,
    x: Array,
    monitor: Monitor,
    describe: Describe,
) -> Array:
    return started_search(curvature, x, descent.memory).run(monitor, describe)


def _textbook_epochs(
    descent: Descent, curvature: Curvature, theta: Array, monitor: Monitor, reference: float
) -> Array:
    xp, epochs = curvature.xp, linear_epochs(curvature.objective, theta, descent)
    watch, test = DivergenceGuard(descent, reference), GapTest(xp, curvature, monitor)
    rates = xp.full(epochs.n_steps, descent.rate, dtype=xp.double)
    while monitor.allows_step() and not monitor.is_settled:
        epochs.run(epochs.order(), rates)
        x = curvature.packed(theta_of(epochs))
        costs, gradient = curvature.evaluate(x)
        costs = xp.floats(costs)
        watch.add(sum(costs))
        monitor.record(sum(costs), x, curvature.theta)
        monitor.is_settled = test.passes(x, costs, gradient, watch)
    watch.finish()
    monitor.advice = (
        "use learning_rate='auto', whose steps shrink to settle, or raise max_iter or tol"
    )
    return x


def _adaptive_epochs(
    descent: Descent,
    curvature: Curvature,
    x: Array,
    monitor: Monitor,
    describe: Describe,
) -> Array:
    """Stochastic descent in coordinates that whiten the Hessian, checked on the exact cost.

    The first epoch's rate falls as 2 / t, which is close to the best use of rows seen once. Later
    epochs each have one rate, set by `reach`, the share of a Newton step that they add up to. An
    epoch that raises the cost is undone and halves the reach.
    """
    state = _Adaptive(descent, curvature, x, monitor)
    epochs, size = state.epochs, state.epochs.batch_size
    reach = None if state.is_cold else 1.0
    while monitor.allows_step(curvature.limit) and not monitor.is_settled:
        order, cuts = epochs.order(), [0, epochs.n_steps]
        # Rows seen once leave a relative gap of about parameters / rows, so fewer may do.
        enough = 2 * epochs.x.shape[0] / monitor.tol / size if monitor.tol else math.inf
        if reach is None and descent.shuffle and max(2 * enough, 16) < epochs.n_steps:
            cuts.insert(1, max(math.ceil(enough), 16))
        for first, last in pairwise(cuts):
            t = curvature.xp.arange(first + 1, last + 1, dtype=curvature.xp.double)
            rates = 2 / t if reach is None else reach / epochs.n_steps + 0 * t
            is_better = state.attempt(order[first * size : min(last * size, epochs.n_rows)], rates)
            if monitor.is_settled or not is_better:
                break
        most = state.stable_rate * epochs.n_steps
        reach = min(reach or 1.0, most) * (1.25 if is_better else 0.5)
        monitor.record(state.cost, state.x, describe)
    return state.x


class _Adaptive:
    """The best point so far, with its cost, its estimated gap and its coordinates."""

    def __init__(self, descent: Descent, curvature: Curvature, x: Array, monitor: Monitor) -> None:
        self.xp, self.whole, self.monitor = curvature.xp, curvature, monitor
        self.epochs = linear_epochs(curvature.objective, curvature.theta(x), descent)
        self.is_cold = not self.xp.any(curvature.theta(x)[1:, :] != 0)
        #: A larger rate would overshoot on a typical batch.
        self.stable_rate = 1 / (1 + 2 * curvature.rows.n_features / self.epochs.batch_size)
        sample, is_whole = sample_of(curvature.objective) if self.is_cold else (None, False)
        self.guide = Curvature(sample, monitor) if sample and is_whole else curvature
        self._accept(x, *self.guide.evaluate(x))
        self._negligible = max(sum(curvature.floors), 1e-9 * monitor.tol * self.cost)

    def _accept(self, x: Array, costs: Array, gradient: Array) -> None:
        self.x, self.costs = x, self.xp.floats(costs)
        self.cost = sum(self.costs)
        self.guide.refresh(x, [True] * len(self.costs))
        self.epochs.coordinates = self.guide.coordinates()
        self.step = -self.guide.solve(gradient)
        self.gap = -float(self.xp.sum(gradient * self.step)) / 2

    def attempt(self, order: Array, rates: Array) -> bool:
        """Train on these rows, and keep the result if it is better."""
        xp, epochs, updater = self.xp, self.epochs, self.epochs.updater
        rates = xp.minimum(rates, self.stable_rate)
        if updater.solver == "adam":  # It divides by the gradient's size, so multiply by that.
            noise = 2 * self.cost / len(self.costs) / epochs.batch_size
            rates = rates * (noise + 2 * self.gap / epochs.x.shape[0]) ** 0.5
        else:
            rates = rates * (1 - updater.momentum)
        epochs.run(order, rates)
        x = self.whole.packed(theta_of(epochs))
        costs, gradient = self.whole.evaluate(x)
        is_better = bool(xp.sum(costs) <= self.cost)
        if not is_better or self.monitor.n_iter:
            was_guess, self.guide = self.guide is not self.whole, self.whole
            if was_guess and not is_better:
                self._accept(self.x, *self.whole.evaluate(self.x))
        if is_better:
            self._accept(x, costs, gradient)
        else:
            epochs.x[...] = xp.cast(xp.reshape(self.whole.theta(self.x), (-1,)), epochs.x.dtype)
            epochs.updater = Updater.fresh(xp, updater.solver, updater.momentum, epochs.x)
        tol, everything = self.monitor.tol, [True] * len(self.costs)
        # A rough Hessian understates the gap.
        is_near = tol > 0 and self.gap * (1 + self.guide.patience) <= max(
            tol * self.cost, self._negligible
        )
        self.monitor.is_settled = is_near and all(
            self.guide.confirms(self.x, self.step, self.costs, everything)
        )
        return is_better
