"""The check of a network: the cost that it reports is that of the function that it predicts by.

A solver works on scaled data, in free weights and perhaps in float32. This runs the stored weights
on the user's rows by the formula of `predict`, which takes one forward pass.
"""

import math
from dataclasses import replace

from xpml.backend import Array
from xpml.data import Block
from xpml.linalg.moments import centred_targets
from xpml.objectives.networks import logit_formula
from xpml.optimize.descent import Descent
from xpml.optimize.monitor import Monitor
from xpml.optimize.result import Result, Stop
from xpml.solvers.network.problem import NetworkProblem

# The factors by which a cost may exceed the solver's: that of all rows differs only by rounding,
# but an epoch's is a mean over weights that were still moving.
_EXACT_SLACK, _EPOCH_SLACK = 1.01, 2.0
_NEGLIGIBLE = 0.01  # A share of the constant prediction's cost, which is so much of R².
_SOMETHING_LEARNT = 0.999  # A loss above this share of a constant's is within `tol` of it.
_LEARNT_NOTHING = (
    "The network ended no better than a constant prediction. If the features do say something "
    "about y, try l2=0.1, with the default learning_rate and activation."
)
_ENDED_HIGHER = (
    "The cost ended higher than it began, so the network keeps the weights that it started from: "
    "use learning_rate='auto', or raise max_iter."
)
_NOT_AS_TRAINED = (
    "The network's cost on the raw rows is {:.3g}, but training reported {:.3g}: use "
    "learning_rate='auto', or centre the columns that lie far from 0 and fill in any wild values."
)


def checked_layers(
    problem: NetworkProblem,
    descent: Descent,
    start: Array,
    result: Result,
    step: int,
    monitor: Monitor,
    *,
    is_warm: bool,
) -> list[Array]:
    """The layers to store for a run from `start` to the point reached at `step`, from 1.

    This concludes the monitor, and puts those layers' own cost in its history at that step.
    """
    constant, claimed = _constant_loss(problem), monitor.history[step - 1] / problem.unit
    slack = _EPOCH_SLACK if descent.is_stochastic else _EXACT_SLACK
    allowed = slack * claimed + _NEGLIGIBLE * constant
    layers, loss, cost = _measured(problem, result.x)
    if cost > allowed and problem.rows.uses_float32:
        problem = replace(problem, rows=problem.rows.in_float64())
        layers, loss, cost = _measured(problem, result.x)

    objection, is_validated = None, monitor.is_over is not None
    is_useless = 0 < _SOMETHING_LEARNT * constant < loss and problem.has_features
    if result.stop is Stop.SETTLED and cost > allowed > 0:
        objection = _NOT_AS_TRAINED.format(cost * problem.unit, claimed * problem.unit)
    elif result.stop is Stop.SETTLED and is_useless and not is_validated:
        objection = _LEARNT_NOTHING
    # Random weights do no better than a constant, so mostly they need no pass of their own.
    if (is_warm and not is_validated) or loss > constant:
        first_layers, _, first_cost = _measured(problem, start)
        if first_cost < cost:
            is_far = cost > (1 + monitor.tol) * first_cost and not is_warm
            layers, cost = first_layers, first_cost
            objection = objection or (_ENDED_HIGHER if is_far else None)
    monitor.history[step - 1] = cost * problem.unit
    monitor.conclude(result.stop, objection)
    return layers


def has_died(problem: NetworkProblem, result: Result, monitor: Monitor) -> bool:
    """Whether a run settled on a constant early, for no better reason than ReLUs that are off."""
    is_early = result.stop is Stop.SETTLED and monitor.allows_step(monitor.max_iter / 2)
    if not is_early or problem.network.activation.saturates or problem.l2 > _NEGLIGIBLE:
        return False
    return monitor.history[-1] / problem.unit > _SOMETHING_LEARNT * _constant_loss(problem) > 0


def _measured(problem: NetworkProblem, x: Array) -> tuple[list[Array], float, float]:
    """The stored layers for x, their mean loss, and that plus the penalty; in the solver's unit."""
    objective, units, layers = problem.objective, problem.units, problem.stored(x)
    xp, network = problem.rows.xp, objective.network
    rows = problem.rows.but(y=objective.rows.y)  # Raw features, and the targets as they are scaled.
    weights, biases = [theta[1:, :] for theta in layers], [theta[0, :] for theta in layers]
    logits = logit_formula(rows, weights, biases, network.activation)
    unspread = xp.where(units.spread > 0, 1 / units.spread, 0.0)

    def total(block: Block) -> Array:
        z = xp.cast((xp.cast(logits(block.X), xp.double) - units.level) * unspread, rows.dtype)
        return network.total_loss(xp, z, block.y, block.shares(xp))

    loss = float(rows.sum(total, scratch=network.scratch, at_least=256)) / rows.total_weight
    return layers, loss, loss + objective.penalty(x)


def _constant_loss(problem: NetworkProblem) -> float:
    """The mean loss of always predicting the mean target."""
    rows, xp, loss = problem.objective.rows, problem.rows.xp, problem.network.loss
    if not loss.has_classes:
        return float(xp.sum(centred_targets(rows)[0].targets().mean(2))) / 2
    codes = xp.reshape(rows.y, (-1,))
    shares = xp.floats(xp.bincount(codes, rows.weight, max(rows.n_classes, 2)) / rows.total_weight)
    shares += [1 - share for share in shares if rows.n_classes and not loss.couples_outputs]
    return -sum(share * math.log(share) for share in shares if share > 0)
