"""Mini-batch descent on a linear model, with a rate that needs no tuning."""

import math
from collections.abc import Callable
from itertools import pairwise

from xpml.backend import Array
from xpml.backend.random import generator
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.networks import Network, NetworkObjective
from xpml.optimize.coordinates import centred_and_scaled
from xpml.optimize.descent import Descent
from xpml.optimize.epochs import Epochs
from xpml.optimize.monitor import Monitor
from xpml.optimize.result import Result
from xpml.optimize.stopping import Forecast, allowed_gap
from xpml.optimize.updates import Updater
from xpml.solvers.linear.curvature import Curvature
from xpml.solvers.linear.sampled_start import sample_of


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
    ridge = xp.concat([0 * theta[:1, :], objective.penalty.curvature + 0 * theta[1:, :]])
    as_network = NetworkObjective(rows, network, xp.reshape(ridge, (-1,)))
    batch = 256 if descent.rate else min(max(rows.n_rows // 500, 1024), 16384)
    rng = generator(descent.random_state, stream)
    epochs = Epochs(as_network, xp.reshape(theta, (-1,)), descent, rng, batch, 0.0, known_weight)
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


def adaptive_epochs(
    curvature: Curvature,
    x: Array,
    descent: Descent,
    monitor: Monitor,
    describe: Callable[[Array], Array],
) -> Result:
    """Stochastic descent in coordinates that whiten the Hessian, checked on the exact cost.

    The first epoch's rate falls as 2 / t, which is close to the best use of rows seen once. Later
    epochs each have one rate, set by `reach`, the share of a Newton step that they add up to. An
    epoch that raises the cost is undone and halves the reach.
    """
    state = _Adaptive(descent, curvature, x, monitor)
    epochs, size = state.epochs, state.epochs.batch_size
    reach = None if state.is_cold else 1.0
    while monitor.allows_step(curvature.limit) and not state.is_settled:
        order, cuts = epochs.order(), [0, epochs.n_steps]
        # Rows seen once leave a relative gap of about parameters / rows, so fewer may do.
        enough = 2 * epochs.x.shape[0] / monitor.tol / size if monitor.tol else math.inf
        if reach is None and descent.shuffle and max(2 * enough, 16) < epochs.n_steps:
            cuts.insert(1, max(math.ceil(enough), 16))
        for first, last in pairwise(cuts):
            t = curvature.xp.arange(first + 1, last + 1, dtype=curvature.xp.double)
            rates = 2 / t if reach is None else reach / epochs.n_steps + 0 * t
            is_better = state.attempt(order[first * size : min(last * size, epochs.n_rows)], rates)
            if state.is_settled or not is_better:
                break
        most = state.stable_rate * epochs.n_steps
        reach = min(reach or 1.0, most) * (1.25 if is_better else 0.5)
        monitor.record(state.cost, state.best.x, describe)
    return Result(state.best.x, monitor.stop(state.is_settled), descent.name)


class _Adaptive:
    """The best point so far, with its forecast and its coordinates."""

    def __init__(self, descent: Descent, curvature: Curvature, x: Array, monitor: Monitor) -> None:
        self.xp, self.whole, self.monitor = curvature.xp, curvature, monitor
        self.epochs = linear_epochs(curvature.objective, curvature.theta(x), descent)
        self.is_cold, self.is_settled = not self.xp.any(curvature.theta(x)[1:, :] != 0), False
        #: A larger rate would overshoot on a typical batch.
        self.stable_rate = 1 / (1 + 2 * curvature.rows.n_features / self.epochs.batch_size)
        sample, is_whole = sample_of(curvature.objective) if self.is_cold else (None, False)
        self.guide = Curvature(sample, monitor) if sample and is_whole else curvature
        self._accept(x, *self.guide.evaluate(x))
        self._floor = max(sum(curvature.floors), 1e-9 * monitor.tol * self.cost)

    def _accept(self, x: Array, costs: Array, gradient: Array) -> None:
        self.best = Forecast.at(self.xp, self.guide, x, self.xp.floats(costs), gradient)
        self.cost, self.epochs.coordinates = sum(self.best.costs), self.guide.coordinates()

    def attempt(self, order: Array, rates: Array) -> bool:
        """Train on these rows, and keep the result if it is better."""
        xp, epochs, best, tol = self.xp, self.epochs, self.best, self.monitor.tol
        rates = xp.minimum(rates, self.stable_rate)
        if epochs.updater.solver == "adam":  # It divides by the gradient's size, so multiply by it.
            noise = 2 * self.cost / len(best.costs) / epochs.batch_size
            rates = rates * (noise + 2 * best.gap / epochs.x.shape[0]) ** 0.5
        else:
            rates = rates * (1 - epochs.updater.momentum)
        epochs.run(order, rates)
        x = self.whole.packed(theta_of(epochs))
        costs, gradient = self.whole.evaluate(x)
        is_better = bool(xp.sum(costs) <= self.cost)
        if not is_better or self.monitor.n_iter:
            was_guess, self.guide = self.guide is not self.whole, self.whole
            if was_guess and not is_better:
                self._accept(best.x, *self.whole.evaluate(best.x))
        if is_better:
            self._accept(x, costs, gradient)
        else:
            epochs.roll_back(xp.reshape(self.whole.theta(best.x), (-1,)))
        # A rough Hessian understates the gap.
        allowed = allowed_gap(tol, self.cost, self._floor) / (1 + self.guide.look_back)
        self.is_settled = tol > 0 and self.best.is_within(allowed)
        return is_better
