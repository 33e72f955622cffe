"""The iterative solvers, applied to a network."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from xpml.backend import Array, Namespace, move
from xpml.objectives.networks import Network, NetworkObjective
from xpml.optimize.descent import Descent
from xpml.optimize.epochs import Epochs
from xpml.optimize.geometry import Geometry
from xpml.optimize.lbfgs import LBFGS
from xpml.optimize.monitor import Monitor
from xpml.optimize.result import Result
from xpml.optimize.stopping import DivergenceGuard, Plateaus
from xpml.optimize.updates import Updater
from xpml.solvers.network.penalty import REVIEW_STEPS, AutoPenalty
from xpml.solvers.network.problem import NetworkProblem
from xpml.solvers.network.units import Units

_PLATEAUS = 4  # The fit ends at the last of these,
_RATE_CUT = 0.4  # and each multiplies the rate by this: to a fortieth in all.
FINAL_CUT = _RATE_CUT**_PLATEAUS  # What is left of the rate when a fit ends.
_FIXED_RATE_TOL = 0.02  # Slow progress under a given rate may only mean that the rate is small.
_FLOOR = 0.02  # Below this share of the first cost, progress is measured against the share.
# A step on all rows gains about as much as five on batches. Ten estimates let λ cross its range.
_PILOT_STEPS, _PILOT_ROUNDS = REVIEW_STEPS // 5, 10
_CALM_ROUNDS = 3  # Overfitting can take twenty steps to show in the estimate.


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


def train_on_all_rows(
    objective: NetworkObjective,
    x: Array,
    descent: Descent,
    monitor: Monitor,
    describe: Callable[[Array], Any],
) -> Result:
    """L-BFGS or batch gradient descent."""
    xp, reference = objective.rows.xp, objective.reference_loss()(x)

    def evaluate(x: Array) -> tuple[Array, Array]:
        cost, gradient = objective(x[0, :])
        return xp.reshape(cost, (1,)), gradient[None, :]

    geometry = Geometry([_FLOOR * monitor.tol * reference])
    geometry.look_back = 10
    search = LBFGS(xp, evaluate, x[None, :], geometry, xp.eps(objective.rows.dtype), descent)
    end = search.run(monitor, lambda x: describe(x[0, :]), reference)
    return Result(end.x[0, :], end.stop, end.route)


def prepare_penalty(
    auto: AutoPenalty,
    problem: NetworkProblem,
    x: Array,
    descent: Descent,
    max_iter: int,
    is_warm: bool,
) -> None:
    """Set the λ of a run from x. Steps on all rows need one cost, so a pilot run finds it."""
    if is_warm:  # Or a series of fits of one epoch each would never move it.
        auto.review(problem, x)
    if descent.is_stochastic:
        return
    calm = 0
    for _ in range(min(max_iter // _PILOT_STEPS, _PILOT_ROUNDS)):
        problem, monitor = auto.applied(problem), Monitor(_PILOT_STEPS, tol=0)
        x = train_on_all_rows(problem.objective, x, Descent("lbfgs"), monitor, lambda x: x).x
        calm = calm + 1 if auto.review(problem, x) == 1 else 0
        if calm == _CALM_ROUNDS:
            break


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
    problem: NetworkProblem,
    epochs: Epochs,
    descent: Descent,
    rate: float,
    monitor: Monitor,
    describe: Callable[[Array], Any],
    auto: AutoPenalty | None,
) -> tuple[Result, float]:
    """Run epochs until the cost levels off. The second result is the last learning rate.

    An automatic rate is cut at each plateau and after an epoch that blew up, which is undone. It
    also sinks to 0 over the second half of `max_iter`, so that a short budget ends well too.
    `auto` may move λ between epochs.
    """
    xp, n_steps = epochs.xp, epochs.n_steps
    reference = epochs.objective.reference_loss()(epochs.x)
    worst = reference + float(epochs.penalty())
    guard, tol = DivergenceGuard(descent.rate, worst), monitor.tol
    levelling = tol * (_FIXED_RATE_TOL if descent.rate else 1), _FLOOR * reference, n_steps
    plateaus, review_every = Plateaus(*levelling), math.ceil(REVIEW_STEPS / n_steps)
    progress = xp.arange(n_steps, dtype=xp.double) / n_steps
    order, cost, sound, was_undone = epochs.order(), worst, None, False
    while monitor.allows_step() and plateaus.count < _PLATEAUS:
        is_due = sound is not None and not was_undone and monitor.n_iter % review_every == 0
        if auto and is_due and (factor := auto.review(problem, epochs.x)) != 1:
            epochs.scale_penalty(factor)
            # Costs under another λ are no guide to progress, or to a blow-up.
            worst = max(worst, reference + float(epochs.penalty()))
            guard, count = DivergenceGuard(descent.rate, worst), plateaus.count
            plateaus = Plateaus(*levelling)
            plateaus.count = count
        if auto:
            auto.history.append(auto.l2)
        rates = xp.full(n_steps, rate, dtype=xp.double)
        if not descent.rate:
            left = 1 - (monitor.n_iter + progress) / monitor.max_iter
            rates = rates * xp.minimum(2 * left, 1.0)
        before = xp.asarray(epochs.x, copy=True)
        pending = epochs.run(order, rates)
        order = epochs.order()  # Drawn while a GPU is still at work.
        if descent.rate or float(pending) <= 2 * max(cost, worst):
            cost, sound, was_undone = float(pending), before, False
        else:
            # An epoch's mean cost can hide that its last steps blew up, which the next ones show.
            before, was_undone = sound if was_undone and sound is not None else before, True
            epochs.roll_back(before)
            rate /= 4
            monitor.record(cost, before, describe)
            continue
        guard.add(cost)
        if plateaus.is_reached(cost, resets=bool(descent.rate)) and not descent.rate:
            rate *= _RATE_CUT
        monitor.record(cost, xp.asarray(epochs.x, copy=True), describe)
    if descent.rate:
        guard.finish()
    return Result(epochs.x, monitor.stop(plateaus.count >= _PLATEAUS), descent.name), rate
