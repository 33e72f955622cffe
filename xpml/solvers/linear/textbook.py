"""θ ← θ − rate · gradient, on the user's own columns and with the user's own rate."""

from collections.abc import Iterator

from xpml.backend import Array
from xpml.optimize.descent import gradient_descent
from xpml.optimize.result import Result, Stop
from xpml.optimize.stopping import DivergenceGuard, FixedRateTest
from xpml.solvers.linear.check import Proposal
from xpml.solvers.linear.curvature import Curvature
from xpml.solvers.linear.stochastic import linear_epochs, theta_of
from xpml.solvers.linear.task import Task


def proposals(task: Task) -> Iterator[Proposal]:
    """The curvature only says when to stop."""
    objective, descent, monitor, theta = task.objective, task.descent, task.monitor, task.start()
    xp, curvature = objective.rows.xp, Curvature(objective, monitor)
    costs, gradient = objective(xp.zeros_like(theta))
    objective.rows.require_finite(gradient)
    reference, x, describe = float(xp.sum(costs)), curvature.packed(theta), curvature.theta
    if descent.is_stochastic:
        end = _in_batches(task, curvature, theta, reference)
    else:
        fun = curvature.evaluate
        end = gradient_descent(xp, fun, x, curvature, descent, monitor, describe, reference)
    measured = curvature.measured_at(end.x, xp.zeros_like(theta[1:, 0]))
    yield Proposal(curvature.theta(end.x), end.stop, f"{end.route}, given rate", measured)


def _in_batches(task: Task, curvature: Curvature, theta: Array, reference: float) -> Result:
    xp, descent, monitor = curvature.xp, task.descent, task.monitor
    epochs = linear_epochs(task.objective, theta, descent)
    guard = DivergenceGuard(descent.rate, reference)
    test, is_settled = FixedRateTest(xp, curvature, monitor, guard), False
    rates = xp.full(epochs.n_steps, descent.rate, dtype=xp.double)
    while monitor.allows_step() and not is_settled:
        epochs.run(epochs.order(), rates)
        x = curvature.packed(theta_of(epochs))
        costs, gradient = curvature.evaluate(x)
        guard.add(sum(costs := xp.floats(costs)))
        monitor.record(sum(costs), x, curvature.theta)
        is_settled = test.passes(x, costs, gradient)
    guard.finish()
    stop = monitor.stop(is_settled)
    return Result(x, Stop.NOISY if stop is Stop.OUT_OF_STEPS else stop, descent.name)
