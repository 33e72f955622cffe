"""The iterative solvers, applied to a network."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from xpml.backend import Array, Namespace, move
from xpml.data.rows import Rows
from xpml.linalg.scaling import Units
from xpml.objectives.losses import SQUARED
from xpml.objectives.networks import Network, NetworkObjective
from xpml.optimize.descent import Descent, DivergenceGuard, gradient_descent
from xpml.optimize.epochs import Epochs
from xpml.optimize.lbfgs import LBFGS, Geometry
from xpml.optimize.monitor import Monitor
from xpml.optimize.updates import Updater

_WINDOW_STEPS = 100  # The cost is judged over at least this many updates.
_PLATEAUS = 4
_RATE_CUT = 0.4
FINAL_CUT = _RATE_CUT**_PLATEAUS  # What is left of the rate when a fit ends.
_FIXED_RATE_TOL = 0.02  # Slow progress under a given rate may only mean that the rate is small.
_FLOOR = 0.02  # Below this share of the first cost, progress is measured against the share.


def first_weights(xp: Namespace, network: Network, rng: Any) -> list[Array]:
    """Uniform weights whose variance keeps each layer's signal alive; the output biases are 0."""
    layers = []
    for j, (inputs, units) in enumerate(pairwise(network.sizes)):
        is_output = j == len(network.sizes) - 2
        bound = math.sqrt(3 * (0.5 if is_output else network.activation.gain) / inputs)
        theta = rng.uniform(-bound, bound, (1 + inputs, units))
        theta[0] *= not is_output
        layers.append(move(theta, xp))
    return layers


def revived(xp: Namespace, layers: list[Array], fresh: list[Array], before: Units) -> list[Array]:
    """The layers with fresh weights for features and targets that were constant under `before`."""
    weights = xp.where(before.unscale[:, None] > 0, layers[0][1:, :], fresh[0][1:, :])
    layers = [xp.concat([layers[0][:1, :], weights]), *layers[1:]]
    return [*layers[:-1], xp.where(before.spread > 0, layers[-1], fresh[-1])]


def untrained_cost(rows: Rows, network: Network) -> float:
    """The cost with all weights 0."""
    if network.loss is SQUARED:
        return float(rows.xp.sum(rows.targets().mean(2))) / 2
    outputs = network.sizes[-1]
    return math.log(outputs) if network.loss.couples_outputs else outputs * math.log(2)


def reference_costs(rows: Rows, network: Network) -> Callable[[Array], float]:
    """From x to the larger of the cost there, on a few rows, and the untrained one on all."""
    few, untrained = NetworkObjective(rows.sample(512), network, 0.0), untrained_cost(rows, network)
    return lambda x: max(few.mean_loss(x), untrained)


def train_on_all_rows(
    objective: NetworkObjective,
    x: Array,
    descent: Descent,
    monitor: Monitor,
    describe: Callable[[Array], Any],
) -> Array:
    """L-BFGS or batch gradient descent."""
    xp, reference = objective.rows.xp, reference_costs(objective.rows, objective.network)(x)

    def evaluate(x: Array) -> tuple[Array, Array]:
        cost, gradient = objective(x[0, :])
        return xp.reshape(cost, (1,)), gradient[None, :]

    def described(x: Array) -> Any:
        return describe(x[0, :])

    geometry = Geometry([_FLOOR * monitor.tol * reference])
    geometry.patience = 10
    if descent.rate:
        return gradient_descent(
            xp,
            evaluate,
            x[None, :],
            geometry,
            descent,
            monitor,
            describe=described,
            reference=reference,
        )[0, :]
    eps = xp.eps(objective.rows.dtype)
    search = LBFGS(xp, evaluate, x[None, :], geometry, eps, descent.memory)
    return search.run(monitor, described)[0, :]


def fresh_updater(epochs: Epochs, descent: Descent) -> Updater:
    """A given rate comes with the textbook's momentum. Adam learns sooner with less."""
    with_given_rate, with_automatic_rate = {"sgd": (0.0, 0.9), "adam": (0.9, 0.7)}[descent.solver]
    usual = with_given_rate if descent.rate else with_automatic_rate
    momentum = usual if descent.momentum is None else descent.momentum
    return Updater.fresh(epochs.xp, descent.solver, momentum, epochs.x)


def automatic_rate(epochs: Epochs) -> float:
    """A learning rate for standardised data."""
    sizes, updater = epochs.network.sizes, epochs.updater
    widest = max(sizes[:-1])
    noise = min((epochs.batch_size if epochs.n_steps > 1 else epochs.rows.count) / 64, 1.0)
    if updater.solver == "adam":
        return min(0.02, 0.25 / widest**0.5) / max(len(sizes) - 2, 1) * noise**0.25
    if epochs.n_steps > 1:  # Adam scales its steps by the noise itself.
        noise = min(epochs.batch_size * epochs.evenness / 64, 1.0)
    return min(1.0, 20 / widest**0.5) * (1 - updater.momentum) * noise


def train_in_batches(
    epochs: Epochs,
    descent: Descent,
    rate: float,
    monitor: Monitor,
    describe: Callable[[Array], Any],
) -> float:
    """Run epochs until the cost levels off. Returns the last learning rate.

    An automatic rate is cut at each plateau and after an epoch that blew up, which is undone. It
    also sinks to 0 over the second half of `max_iter`, so that a short budget ends well too.
    """
    xp, n_steps = epochs.xp, epochs.n_steps
    reference = reference_costs(epochs.rows, epochs.network)(epochs.x)
    worst = reference + float(epochs.penalty())
    watch = DivergenceGuard(descent, worst)
    plateaus = _Plateaus(monitor.tol * (_FIXED_RATE_TOL if descent.rate else 1), reference, n_steps)
    progress = xp.arange(n_steps, dtype=xp.double) / n_steps
    order, cost, sound, was_undone = epochs.order(), worst, None, False
    while monitor.allows_step() and not monitor.is_settled:
        rates = xp.full(n_steps, rate, dtype=xp.double)
        if not descent.rate:
            rates = rates * xp.minimum(
                2 * (1 - (monitor.n_iter + progress) / monitor.max_iter), 1.0
            )
        before = xp.asarray(epochs.x, copy=True)
        pending = epochs.run(order, rates)
        order = epochs.order()  # Drawn while a GPU is still at work.
        if descent.rate or float(pending) <= 2 * max(cost, worst):
            cost, sound, was_undone = float(pending), before, False
        else:
            # An epoch's mean cost can hide that its last steps blew up, which the next ones show.
            before, was_undone = sound if was_undone and sound is not None else before, True
            for values in epochs.updater.sums:
                values[...] = 0.0
            epochs.x[...], epochs.updater.steps, rate = before, 0, rate / 4
            monitor.record(cost, before, describe)
            continue
        watch.add(cost)
        if plateaus.is_reached(cost, resets=bool(descent.rate)) and not descent.rate:
            rate *= _RATE_CUT
        monitor.is_settled = plateaus.count >= _PLATEAUS
        monitor.record(cost, xp.asarray(epochs.x, copy=True), describe)
    if descent.rate:
        watch.finish()
    return rate


class _Plateaus:
    """Counts the windows of epochs whose mean cost did not beat the best by `tol`."""

    def __init__(self, tol: float, reference: float, n_steps: int) -> None:
        self.count = 0
        self._tol, self._floor = tol, _FLOOR * reference
        self._width = min(math.ceil(_WINDOW_STEPS / n_steps), 25)
        self._window: list[float] = []
        self._best = math.inf

    def is_reached(self, cost: float, resets: bool) -> bool:
        self._window.append(cost)
        if not self._tol or len(self._window) < self._width:
            return False
        mean, self._window = sum(self._window) / self._width, []
        is_flat = self._best - mean < self._tol * max(mean, self._floor)
        self._best = min(self._best, mean)
        self.count = self.count + 1 if is_flat else 0 if resets else self.count
        return is_flat
